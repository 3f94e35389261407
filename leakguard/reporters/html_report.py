"""Renders a report as one HTML page that shows each leak's trail from the data to the score."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from leakguard.documents import Diagnostic, LineCache
from leakguard.lint.report import Report
from leakguard.model.findings import Finding, Location, TrailStep
from leakguard.reporters.page import escape_html, render_html_page, render_inline_html
from leakguard.reporters.snippet import extract_snippet
from leakguard.reporters.summary import format_summary
from leakguard.reporters.terminal import format_location


def render_html(report: Report) -> str:
    line_cache = LineCache()
    numbered_findings = list(enumerate(report.findings, 1))
    parts = [
        f"<p>{'<br>'.join(map(escape_html, format_summary(report)))}</p>",
        _render_table(
            "Could not be checked",
            ((diagnostic, diagnostic.message) for diagnostic in report.errors),
        ),
        _render_index(numbered_findings) if len(numbered_findings) > 1 else "",
        *(
            render_finding_card(number, finding, line_cache)
            for number, finding in numbered_findings
        ),
        _render_unfollowed(report, line_cache),
        _render_table(
            "Notices",
            ((diagnostic, diagnostic.message) for diagnostic in (*report.skipped, *report.notices)),
        ),
    ]
    style = Path(__file__).with_name("trail.css").read_text(encoding="utf-8")
    title = "leakguard data" if report.data_summary else "leakguard check"
    return render_html_page(title, "\n".join(filter(None, parts)), style=style)


def _render_index(numbered_findings: Sequence[tuple[int, Finding]]) -> str:
    rows = (
        f'<tr><td class="rule-code {finding.severity}">{finding.code}</td>'
        f'<td><a href="#finding-{number}">{escape_html(format_location(finding.place))}</a></td>'
        f"<td>{render_inline_html(finding.message)}</td></tr>\n"
        for number, finding in numbered_findings
    )
    return f"<table>\n{''.join(rows)}</table>"


def _render_table(heading: str, rows: Iterable[tuple[Location | Diagnostic, str]]) -> str:
    body = "".join(
        f"<tr><td>{escape_html(format_location(location))}</td>"
        f"<td>{render_inline_html(message)}</td></tr>\n"
        for location, message in rows
    )
    return body and f'<section class="card"><h2>{heading}</h2><table>\n{body}</table></section>'


def _render_unfollowed(report: Report, line_cache: LineCache) -> str:
    items = "".join(
        _render_step(
            TrailStep(verdict.location, verdict.reason), "score", False, line_cache, verdict.help
        )
        for verdict in report.unfollowed
    )
    heading = "<h2>Not followed, so not known to be clean</h2>"
    return (
        items
        and f'<section class="card">{heading}<ul class="trail unlinked">\n{items}</ul></section>'
    )


def render_finding_card(number: int, finding: Finding, line_cache: LineCache) -> str:
    steps: dict[Location, TrailStep] = {}
    for step in (*finding.trail, finding.cause, *finding.evaluations):
        steps.setdefault(step.location, step)
    cause_index = list(steps).index(finding.place)
    evaluation_locations = {step.location for step in finding.evaluations}
    items = []
    for index, step in enumerate(steps.values()):
        is_score = step.location in evaluation_locations
        role = (
            "leak" if index == cause_index else "score" if is_score else "step" if index else "data"
        )
        items.append(_render_step(step, role, index >= cause_index, line_cache))
    inline_style = f"--severity-colour: var(--{finding.severity})"
    return f"""<section class="card" id="finding-{number}" style="{inline_style}">
<h2><span class="{finding.severity}">{finding.severity} {finding.code}</span>
{render_inline_html(finding.message)}</h2>
<ol class="trail">
{"".join(items)}</ol>
<p><strong>Repair:</strong> {render_inline_html(finding.help)}.</p>
</section>"""


def _render_step(
    step: TrailStep, role: str, is_tainted: bool, line_cache: LineCache, help_text: str = ""
) -> str:
    code = ""
    if snippet := extract_snippet(step.location, line_cache):
        prefix, highlighted_text, suffix = map(escape_html, snippet)
        code = f"<pre>{prefix.lstrip()}<mark>{highlighted_text}</mark>{suffix}</pre>"
    if help_text:
        first_line, *example_lines = help_text.splitlines()
        code += f"<strong>Next step:</strong> {render_inline_html(first_line)}"
        if example_lines:
            code += f"<pre>{'\n'.join(map(escape_html, example_lines))}</pre>"
    return (
        f'<li class="{role}{" tainted" * is_tainted}"><span class="role-badge">{role}</span>'
        f'<div><span class="muted">{escape_html(format_location(step.location))}</span>'
        f" {render_inline_html(step.label)}{code}</div></li>\n"
    )
