"""Renders the extension's output as MIME bundles, with both text and HTML."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files

from leakguard.documents import LineCache
from leakguard.lint import Report
from leakguard.model.findings import Finding, Location
from leakguard.reporters import (
    escape_html,
    escape_terminal_text,
    format_location,
    render_finding,
    render_inline_html,
)
from leakguard.reporters.html_report import render_finding_card
from leakguard.reporters.terminal import format_count

type MimeBundle = dict[str, str]

_OUTDATED_REASON = "its leak was corrected afterwards; run it again"


@cache
def _read_stylesheet() -> str:
    resources = ("jupyter/output.css", "reporters/trail.css")
    rules = "".join(files("leakguard").joinpath(name).read_text("utf-8") for name in resources)
    return f"<style>.leakguard-output {{\n{rules}}}</style>"


def create_bundle(
    text: str, html: str, notebook_path: str, counts: Mapping[int, int]
) -> MimeBundle:
    """Bundle `text` and `html`, with each cell of `notebook_path` named by its `In [n]` prompt.

    `counts` maps cell numbers to execution counts.
    """

    def format_prompt(match: re.Match[str]) -> str:
        return f"In [{counts[int(match[1])]}]" if int(match[1]) in counts else match[0]

    def replace_path(content: str, path: str) -> str:
        content = re.sub(rf"{re.escape(path)}:cell (\d+)", format_prompt, content)
        # A location has no path if it is in the file that the message is about.
        content = re.sub(r"(?<![\w:])cell (\d+)(?=:\d|, line \d)", format_prompt, content)
        return re.sub(rf"{re.escape(path)}(?::1\b)?", "this session", content)

    html = replace_path(html, escape_html(notebook_path))
    return {
        "text/plain": replace_path(text, escape_terminal_text(notebook_path)),
        # The classes stop MathJax from typesetting the `$` signs in the user's code.
        "text/html": f'{_read_stylesheet()}<div class="leakguard-output tex2jax_ignore'
        f' mathjax_ignore">{html}</div>',
    }


def render_message(message: str) -> tuple[str, str]:
    message = f"leakguard: {message}"
    return escape_terminal_text(message), f'<p class="muted">{render_inline_html(message)}</p>'


def render_leak(finding: Finding, notes: Sequence[str], use_colour: bool) -> tuple[str, str]:
    line_cache = LineCache()
    return (
        render_finding(finding, use_colour=use_colour, notes=notes, line_cache=line_cache),
        render_finding_card(1, finding, line_cache).replace(' id="finding-1"', "", 1)
        + "".join(f"<p>{render_inline_html(note[0].upper() + note[1:])}.</p>" for note in notes),
    )


def render_evaluations(
    report: Report, outdated_locations: Container[Location], line_cache: LineCache
) -> tuple[str, str]:
    """Render a row for each evaluation, then for each finding and each unchecked cell."""
    rows = []
    for verdict in report.verdicts:
        location = verdict.location
        status, reason = str(verdict.status), verdict.reason
        if status == "leaky" and location in outdated_locations:
            status, reason = "outdated", _OUTDATED_REASON
        elif status == "leaky":
            reason = ", ".join(_iter_causes(report.findings, location))
        lines = line_cache.get_lines(location.path, location.cell)
        code = "".join(lines[location.line - 1 : location.line]).strip()
        rows.append((format_location(location), status, code, reason))
    text_lines = [
        f"{location}: {status}{escape_terminal_text(reason and f': {reason}')}"
        for location, status, _, reason in rows
    ]
    table = "".join(
        f'<tr><td>{escape_html(location)}</td><td class="{status}">{status}</td>'
        f"<td><code>{escape_html(code)}</code></td><td>{render_inline_html(reason)}</td></tr>"
        for location, status, code, reason in rows
    )
    footer = [
        *(
            f"{format_location(each.place)}: {each.severity}[{each.code}] {each.message}"
            for each in report.findings
        ),
        *(f"{format_location(each)}: not checked: {each.message}" for each in report.errors),
        f"Found {format_count(len(rows), 'evaluation')}." if rows else "Found no evaluations.",
    ]
    return (
        "\n".join([*text_lines, *map(escape_terminal_text, footer)]),
        f"<table>{table}</table><p>{'<br>'.join(map(render_inline_html, footer))}</p>",
    )


def _iter_causes(findings: Iterable[Finding], location: Location) -> Iterable[str]:
    for finding in findings:
        if any(step.location == location for step in finding.evaluations):
            yield f"{finding.code} at {format_location(finding.place)}"
