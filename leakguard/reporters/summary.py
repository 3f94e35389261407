"""Formats the summary of a report: counts of files, findings and evaluations by status."""

from collections import Counter
from collections.abc import Iterator

from leakguard.lint.report import Report
from leakguard.reporters.terminal import format_count


def format_summary(report: Report) -> list[str]:
    if not report.files and not report.errors:
        return ["No Python files or notebooks were found."]
    return [
        *_format_unchecked_counts(report),
        _format_finding_counts(report),
        *(() if report.data_summary else [_format_evaluation_counts(report)]),
        *_format_unfollowed_gate(report),
    ]


def _format_finding_counts(report: Report) -> str:
    severity_counts = Counter(finding.severity for finding in report.findings)
    parts = [
        format_count(severity_counts[severity], severity)
        for severity in ("error", "warning", "note")
        if severity_counts[severity]
    ]
    filtered_counts = [
        f"{len(findings):,} {label}"
        for findings, label in (
            (report.baselined, "in the baseline"),
            (report.suppressed, "ignored"),
        )
        if findings
    ]
    unchecked_paths = {
        diagnostic.path for diagnostic in (*report.errors, *report.skipped) if not diagnostic.cell
    }
    file_count = format_count(len(set(report.files) - unchecked_paths), "file")
    subject = report.data_summary or f"Checked {file_count}"
    description = ", ".join(parts) or ("no new findings" if report.baselined else "no findings")
    return f"{subject}: {description}" + (
        f" ({', '.join(filtered_counts)})." if filtered_counts else "."
    )


def _format_evaluation_counts(report: Report) -> str:
    if not report.verdicts:
        return "Found no evaluations."
    counts = Counter(verdict.status for verdict in report.verdicts)
    return (
        f"Found {format_count(len(report.verdicts), 'evaluation')}: {counts['clean']:,} clean,"
        f" {counts['leaky']:,} leaky, {counts['unfollowed']:,} could not be followed."
    )


def _format_unfollowed_gate(report: Report) -> Iterator[str]:
    if report.unfollowed_failures or report.accepted_unfollowed:
        yield (
            f"Unfollowed evaluations: {len(report.unfollowed_failures):,} failing,"
            f" {len(report.accepted_unfollowed):,} in the baseline or ignored."
        )


def _format_unchecked_counts(report: Report) -> Iterator[str]:
    if report.errors:
        file_count = format_count(len({diagnostic.path for diagnostic in report.errors}), "file")
        yield f"{file_count} could not be checked in full."
    if report.skipped:
        yield f"Skipped {format_count(len(report.skipped), 'notebook')} in another language."
