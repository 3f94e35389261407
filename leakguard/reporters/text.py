"""Renders the human-readable formats: `text`, and `concise` with one line per finding."""

import shlex
from collections import Counter
from collections.abc import Iterator

from leakguard.documents import LineCache
from leakguard.lint.report import Report
from leakguard.model.findings import EvaluationVerdict, Finding
from leakguard.model.rules import RULES
from leakguard.reporters.finding import render_finding
from leakguard.reporters.summary import format_summary
from leakguard.reporters.terminal import apply_style, escape_terminal_text, format_location

_MAX_DISPLAYED_INCONCLUSIVE = 10


def render_text(report: Report, use_colour: bool = False, is_quiet: bool = False) -> str:
    line_cache = LineCache()
    blocks = [
        render_finding(
            finding,
            use_colour=use_colour,
            notes=_format_notes(finding, report),
            line_cache=line_cache,
        )
        for finding in report.findings
    ]
    blocks += (
        "\n".join(lines)
        for lines in (
            _format_inconclusive_verdicts(report, is_quiet),
            format_diagnostics(report, use_colour, is_quiet),
            () if is_quiet else format_summary(report),
        )
    )
    return "\n".join(f"{block}\n" for block in blocks if block)


def render_concise_text(report: Report, use_colour: bool = False, is_quiet: bool = False) -> str:
    finding_lines = (
        f"{format_location(finding.place)}:"
        f" {apply_style(f'{finding.severity}[{finding.code}]', finding.severity, use_colour)}"
        f" {escape_terminal_text(finding.cause.label) if report.data_summary else finding.message}"
        for finding in report.findings
    )
    failures = set(report.unfollowed_failures)
    unfollowed_lines = (
        f"{format_location(verdict.location)}: {'error' if verdict in failures else 'note'}"
        f"[unfollowed] {escape_terminal_text(verdict.reason)}"
        for verdict in (report.unfollowed_failures if is_quiet else report.unfollowed)
    )
    lines = [
        *finding_lines,
        *unfollowed_lines,
        *format_diagnostics(report, use_colour, is_quiet),
        *(() if is_quiet else format_summary(report)),
    ]
    return "".join(f"{line}\n" for line in lines)


def render_statistics(report: Report) -> str:
    """Render the number of findings of each rule, most frequent first."""
    counts = Counter((finding.code, RULES[finding.code].message) for finding in report.findings)
    counts["unfollowed", "not known to be clean"] = len(report.unfollowed)
    return "".join(
        f"{count:>5}  {code}  {message}\n"
        for (code, message), count in counts.most_common()
        if count
    )


def render_evaluations(report: Report) -> str:
    """Render one line for each evaluation, with its status."""
    return "".join(
        f"{format_location(verdict.location)}: {verdict.status}"
        f"{escape_terminal_text(verdict.reason and f': {verdict.reason}')}\n"
        for verdict in report.verdicts
    )


def format_diagnostics(
    report: Report, use_colour: bool = False, is_quiet: bool = False
) -> list[str]:
    groups = (
        (() if is_quiet else report.skipped, apply_style("skipped", "note", use_colour)),
        (() if is_quiet else report.notices, apply_style("notice", "note", use_colour)),
        (report.errors, apply_style("error", "error", use_colour)),
    )
    return [
        f"{format_location(diagnostic)}: {label}: {escape_terminal_text(diagnostic.message)}"
        for diagnostics, label in groups
        for diagnostic in diagnostics
    ]


def _format_notes(finding: Finding, report: Report) -> list[str]:
    reason = report.unfixed.get(finding)
    return [*([f"not fixed: {reason}"] if reason else []), *_format_audit_hint(finding, report)]


def _format_audit_hint(finding: Finding, report: Report) -> list[str]:
    programs = report.programs.get(finding)
    # `audit` runs one script, so it would not rerun the stages that write its input.
    if finding.severity == "note" or finding.spans_programs or not programs:
        return []
    # Prefer an importer: the imported module also produces the finding, but computes no score.
    program = next((path for path in programs if path != finding.place.path), programs[0])
    return [f"measure it: leakguard audit {shlex.quote(program)}"]


def _format_inconclusive_verdicts(report: Report, is_quiet: bool) -> Iterator[str]:
    """Yield every failing evaluation and the first of the others, with each distinct help once."""
    failures = dict.fromkeys(report.unfollowed_failures)
    others = [] if is_quiet else [each for each in report.unfollowed if each not in failures]
    verdicts: list[EvaluationVerdict] = [*failures, *others[:_MAX_DISPLAYED_INCONCLUSIVE]]
    if verdicts:
        yield "Not followed, so not known to be clean:"
    displayed_helps = {""}
    for verdict in verdicts:
        label = "error: " if verdict in failures else ""
        reason = escape_terminal_text(verdict.reason)
        yield f"  {format_location(verdict.location)}: {label}{reason}"
        if verdict.help not in displayed_helps:
            displayed_helps.add(verdict.help)
            lines = f"help: {verdict.help}".splitlines()
            yield from (f"    {escape_terminal_text(line)}" for line in lines)
    if omitted := others[_MAX_DISPLAYED_INCONCLUSIVE:]:
        yield f"  and {len(omitted):,} more; `--show-evaluations` lists them all"
