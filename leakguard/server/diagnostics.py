"""Converts a report to the protocol's diagnostics."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lsprotocol import types
from pygls.workspace import PositionCodec

from leakguard.documents import to_absolute_path
from leakguard.documents.overlay import use_overlay
from leakguard.model.findings import Finding, Location, TrailStep
from leakguard.reporters import format_location
from leakguard.reporters.issues import ReportedIssue, iter_issues
from leakguard.server.checking import WorkspaceCheck
from leakguard.server.positions import LocationConverter

_SOURCE = "leakguard"
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class IssueDiagnostic(NamedTuple):
    diagnostic: types.Diagnostic
    issue: ReportedIssue | None
    """None for a notice, or for a file that could not be checked."""


def build_diagnostics(
    check: WorkspaceCheck, codec: PositionCodec
) -> dict[str, list[IssueDiagnostic]]:
    """Return the diagnostics of `check` by document URI."""
    converter, report = LocationConverter(check, codec), check.report
    diagnostics = defaultdict(list)
    with use_overlay(report.overlay):
        for issue in iter_issues(report):
            for uri, diagnostic in _iter_issue_diagnostics(issue, converter):
                diagnostics[uri].append(IssueDiagnostic(diagnostic, issue))
        for messages, prefix, severity in (
            (report.errors, "not checked: ", types.DiagnosticSeverity.Warning),
            (report.notices, "", types.DiagnosticSeverity.Information),
        ):
            for each in messages:
                if to_absolute_path(each.path) in check.open_files:
                    location = Location(each.path, each.line or 1, cell=each.cell)
                    target = converter.convert_location(location)
                    diagnostic = types.Diagnostic(
                        target.range, prefix + each.message, severity, source=_SOURCE
                    )
                    diagnostics[target.uri].append(IssueDiagnostic(diagnostic, None))
    return dict(diagnostics)


def _iter_issue_diagnostics(
    issue: ReportedIssue, converter: LocationConverter
) -> Iterator[tuple[str, types.Diagnostic]]:
    """Yield a diagnostic at the cause, and one at the first evaluation in each other file."""
    origin, severity = issue.origin, _SEVERITIES[issue.severity]
    if isinstance(origin, Finding):
        primary_steps = [origin.cause, *origin.evaluations]
        trail = [*origin.trail, *primary_steps]
        help_text = f"help: {origin.help}"
    else:
        primary_steps, trail = [TrailStep(origin.location, origin.reason)], []
        help_text = origin.help
        severity = severity if issue.is_failure else types.DiagnosticSeverity.Hint
    related_information: dict[Location, types.DiagnosticRelatedInformation] = {}
    for step in trail:
        if step.location not in related_information:
            related_information[step.location] = types.DiagnosticRelatedInformation(
                converter.convert_location(step.location), step.label
            )
    for step in {step.location.path: step for step in reversed(primary_steps)}.values():
        target = converter.convert_location(step.location)
        label = primary_steps[0].label
        if step is not primary_steps[0]:
            label = f"{format_location(issue.location)}: {label}"
        yield (
            target.uri,
            types.Diagnostic(
                target.range,
                "\n".join(filter(None, [issue.message, label, help_text])),
                severity,
                code=issue.code,
                source=_SOURCE,
                related_information=list(related_information.values()) or None,
            ),
        )
