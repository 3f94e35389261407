"""Dispatches a report to the renderer of an output format."""

from collections.abc import Callable

from leakguard.documents.overlay import use_overlay
from leakguard.lint.report import Report
from leakguard.reporters.text import render_concise_text, render_text


def render_report(
    report: Report, format_name: str, *, use_colour: bool = False, is_quiet: bool = False
) -> str:
    """Render `report` as `format_name`. With `is_quiet`, text has no summary or notices."""
    with use_overlay(report.overlay):
        if format_name == "text":
            return render_text(report, use_colour, is_quiet)
        if format_name == "concise":
            return render_concise_text(report, use_colour, is_quiet)
        return _import_renderer(format_name)(report)


def _import_renderer(format_name: str) -> Callable[[Report], str]:
    match format_name:
        case "json":
            from leakguard.reporters.json_report import render_json as render_format
        case "sarif":
            from leakguard.reporters.sarif import render_sarif as render_format
        case "github":
            from leakguard.reporters.github import render_github_annotations as render_format
        case "gitlab":
            from leakguard.reporters.gitlab import render_gitlab as render_format
        case "junit":
            from leakguard.reporters.junit import render_junit as render_format
        case "html":
            from leakguard.reporters.html_report import render_html as render_format
        case _:
            raise ValueError(f"unknown format {format_name!r}")
    return render_format
