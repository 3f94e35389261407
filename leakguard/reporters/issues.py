"""Findings and unfollowed evaluations in the form that the CI formats share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leakguard.documents import to_absolute_path
from leakguard.lint.fingerprints import Fingerprinter
from leakguard.lint.report import Report
from leakguard.model.findings import EvaluationVerdict, Finding, Location
from leakguard.model.rules import Severity
from leakguard.project.codes import UNFOLLOWED_CODE
from leakguard.project.imports import compute_digest
from leakguard.project.repository import find_repository_root
from leakguard.reporters.terminal import escape_terminal_text, format_location

UNFOLLOWED_MESSAGE = "an evaluation could not be followed, so it is not known to be clean"


@dataclass(frozen=True, slots=True)
class ReportedIssue:
    origin: Finding | EvaluationVerdict
    code: str
    severity: Severity
    is_failure: bool
    location: Location
    message: str
    details: tuple[str, ...]
    """Escaped lines that explain the issue and give the next step."""


def iter_issues(report: Report) -> Iterator[ReportedIssue]:
    failures = {*report.failures, *report.unfollowed_failures}
    for finding in report.findings:
        details = (
            *(
                f"{format_location(step.location)}: {escape_terminal_text(step.label)}"
                for step in (finding.cause, *finding.evaluations)
            ),
            f"help: {finding.help}",
        )
        yield ReportedIssue(
            finding,
            finding.code,
            finding.severity,
            finding in failures,
            finding.place,
            finding.message,
            details,
        )
    for verdict in report.unfollowed:
        lines = (
            f"{format_location(verdict.location)}: {verdict.reason}",
            *verdict.help.splitlines(),
        )
        is_failure = verdict in failures
        yield ReportedIssue(
            verdict,
            UNFOLLOWED_CODE,
            "error" if is_failure else "note",
            is_failure,
            verdict.location,
            UNFOLLOWED_MESSAGE,
            tuple(map(escape_terminal_text, lines)),
        )


def iter_fingerprinted_issues(report: Report) -> Iterator[tuple[ReportedIssue, str]]:
    """Yield each issue with a fingerprint that is stable under unrelated edits.

    Copies of one leak are distinguished by an occurrence number.
    """
    fingerprinter = Fingerprinter()
    occurrence_counts: Counter[str] = Counter()
    for issue in iter_issues(report):
        fingerprint = fingerprinter.compute_fingerprint(issue.origin)
        path = to_repository_path(issue.location.path)
        digest = compute_digest(
            ascii((path, issue.code, fingerprint.scope, fingerprint.cause)).encode()
        )
        occurrence_counts[digest] += 1
        yield issue, f"{digest}:{occurrence_counts[digest]}"


def to_repository_path(display_path: str) -> str:
    """Return `display_path` relative to the repository root, which is how code hosts read it.

    The working directory's repository comes first, so a submodule's file keeps its prefix.
    """
    path = to_absolute_path(display_path)
    for directory in (Path.cwd(), path.parent):
        if (root := find_repository_root(directory)) and path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return display_path
