"""Renders a report as workflow commands, which GitHub Actions shows as annotations."""

from collections.abc import Mapping

from leakguard.documents import Diagnostic, LineCache
from leakguard.lint.report import Report
from leakguard.reporters.issues import ReportedIssue, iter_issues, to_repository_path
from leakguard.reporters.summary import format_summary
from leakguard.reporters.terminal import escape_terminal_text, format_location

_ANNOTATION_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def render_github_annotations(report: Report) -> str:
    line_cache = LineCache()
    lines = [
        *(_format_issue(issue, line_cache) for issue in iter_issues(report)),
        *(
            _format_diagnostic("notice", diagnostic, line_cache)
            for diagnostic in (*report.skipped, *report.notices)
        ),
        *(_format_diagnostic("error", diagnostic, line_cache) for diagnostic in report.errors),
        *format_summary(report),
    ]
    return "\n".join(lines) + "\n"


def _format_issue(issue: ReportedIssue, line_cache: LineCache) -> str:
    location = issue.location
    properties: dict[str, object] = {
        "file": to_repository_path(location.path),
        "line": line_cache.get_file_line_number(location.path, location.cell, location.line),
    }
    if location.cell is None and location.end_line == location.line:
        properties |= {"col": location.column, "endColumn": location.end_column}
    elif location.cell is None:
        properties["endLine"] = location.end_line
    properties["title"] = f"leakguard {issue.code}"
    return _format_workflow_command(
        _ANNOTATION_LEVELS[issue.severity], properties, "\n".join((issue.message, *issue.details))
    )


def _format_diagnostic(level: str, diagnostic: Diagnostic, line_cache: LineCache) -> str:
    line = diagnostic.line and line_cache.get_file_line_number(
        diagnostic.path, diagnostic.cell, diagnostic.line
    )
    properties = {"file": to_repository_path(diagnostic.path), "line": line, "title": "leakguard"}
    return _format_workflow_command(
        level,
        properties,
        f"{format_location(diagnostic)}: {escape_terminal_text(diagnostic.message)}",
    )


def _format_workflow_command(level: str, properties: Mapping[str, object], message: str) -> str:
    property_list = ",".join(
        f"{key}={escape_terminal_text(str(value).translate(_PROPERTY_ESCAPES))}"
        for key, value in properties.items()
        if value is not None
    )
    return f"::{level} {property_list}::{message.translate(_MESSAGE_ESCAPES)}"
