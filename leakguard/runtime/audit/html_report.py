"""Renders an audit as a self-contained HTML page, or as a fragment for a notebook."""

from collections import defaultdict
from collections.abc import Sequence

from leakguard.documents import LineCache
from leakguard.model.findings import Location
from leakguard.reporters import escape_html, render_html_page, render_inline_html
from leakguard.reporters.snippet import extract_snippet
from leakguard.runtime.audit import reports
from leakguard.runtime.audit.results import AuditData, AuditEstimate, Refusal
from leakguard.runtime.audit.summary import SummaryRow, summarize_estimates
from leakguard.runtime.base import plots

_STYLESHEET = f"""
main, footer {{ max-width: 76rem; }}
.scores {{ overflow-x: auto; }}
.scores td, .scores th {{ font-variant-numeric: tabular-nums; vertical-align: middle; }}
.scores td {{ white-space: nowrap; }}
.scores svg {{ display: block; width: 16rem; height: 1.3rem; overflow: visible; }}
.axis {{ stroke: var(--border); }}
.honest {{ stroke: {plots.HONEST_COLOUR}; fill: {plots.HONEST_COLOUR}; stroke-width: 2.5; }}
.alternative {{ stroke: {plots.HONEST_COLOUR}; fill: var(--background); stroke-width: 2; }}
.reported {{ stroke: var(--text); stroke-width: 2.5; }}
.inflated .reported {{ stroke: {plots.INFLATED_COLOUR}; }}
.inflated .verdict {{ color: var(--error); font-weight: 600; }}
mark {{ background: #d55e0033; color: inherit; }}
"""
_LEGEND = (
    "The bar is the honest score's 95% interval, the vertical stroke is the reported score, and a "
    "ring is the score under the other fold plan. Better is to the right. Rows with the same "
    "metric share an axis."
)
_INFLATED_GAPS = ("leak", "inconclusive", "structure", "unexplained")


def render_html(result: AuditData) -> str:
    body = _render_body(result, has_plot=True)
    return render_html_page(f"Audit of {result.script}", body, style=_STYLESHEET)


def render_html_fragment(result: AuditData) -> str:
    title = f"<p><b>Audit of {escape_html(result.script)}</b></p>"
    return f"<div>{title}{_render_body(result, has_plot=False)}</div>"


def _render_body(result: AuditData, *, has_plot: bool) -> str:
    rows, line_cache = summarize_estimates(result.estimates), LineCache()
    parts = []
    if verdict := reports.format_verdict(result):
        parts.append(
            f'<p class="{"muted" if result.passed else "error"}">'
            f"{escape_html(verdict[0].upper() + verdict[1:])}.</p>"
        )
    if rows:
        parts.append(_render_table(result, rows, has_plot=has_plot))
        legend = f" {_LEGEND}" if has_plot else ""
        parts.append(f'<p class="muted">Nested CV, {escape_html(result.folds)}.{legend}</p>')
    for detail in reports.build_details(result, rows):
        causes = "".join(
            f"<p>{render_inline_html(reports.format_cause(cause))}</p>"
            + _render_source_line(cause.place, line_cache)
            for cause in detail.causes
        )
        parts.append(
            _render_card(detail.title, f"<p>{render_inline_html(detail.explanation)}</p>{causes}")
        )
    parts += (_render_refusal(refusal, line_cache) for refusal in result.refusals)
    for shuffled in result.shuffled:
        title = f"{reports.format_line_location(shuffled.place)}: {shuffled.metric}"
        parts.append(
            _render_card(title, f"<p>{escape_html(reports.format_shuffled_score(shuffled))}.</p>")
        )
    parts += [
        f'<p class="muted">Note: {render_inline_html(line)}.</p>'
        for line in reports.format_notes(result)
    ]
    return "\n".join(parts)


def _render_table(result: AuditData, rows: Sequence[SummaryRow], *, has_plot: bool) -> str:
    headings, *table = reports.build_table(result, rows)
    axis_values: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        axis_values[_get_axis_name(row.estimate)] += _list_plotted_values(row.estimate)
    header = "".join(f"<th>{escape_html(heading)}</th>" for heading in headings)
    lines = [f"<thead><tr>{header}{'<th></th>' * has_plot}</tr></thead><tbody>"]
    for (estimate, _), (*cells, verdict) in zip(rows, table, strict=True):
        content = "".join(f"<td>{escape_html(cell)}</td>" for cell in cells)
        content += f'<td class="verdict">{escape_html(verdict)}</td>'
        if has_plot:
            values = axis_values[_get_axis_name(estimate)]
            content += f"<td>{_render_interval(estimate, min(values), max(values))}</td>"
        row_class = "inflated" if estimate.gap in _INFLATED_GAPS else ""
        lines.append(f'<tr class="{row_class}">{content}</tr>')
    return '<div class="scores"><table>{}</tbody></table></div>'.format("\n".join(lines))


def _list_plotted_values(estimate: AuditEstimate) -> list[float]:
    values = [estimate.reported, estimate.honest, *estimate.interval]
    return [*values, estimate.alternative.honest] if estimate.alternative else values


def _get_axis_name(estimate: AuditEstimate) -> str:
    """Return "" for the axis that all scores of at most 1 share, if higher values are better."""
    is_unit_score = estimate.higher_is_better and -1 <= estimate.honest <= 1 >= estimate.reported
    return "" if is_unit_score else estimate.metric


def _render_interval(estimate: AuditEstimate, low: float, high: float) -> str:
    def get_position(value: float) -> str:
        fraction = (value - low) / (high - low) if high > low else 0.5
        return f"{2 + 96 * (fraction if estimate.higher_is_better else 1 - fraction):.1f}%"

    start, end = map(get_position, estimate.interval)
    reported = get_position(estimate.reported)
    shapes = [
        '<line class="axis" x1="0" x2="100%" y1="50%" y2="50%"/>',
        f'<line class="honest" x1="{start}" x2="{end}" y1="50%" y2="50%"/>',
        f'<circle class="honest" cx="{get_position(estimate.honest)}" cy="50%" r="3"/>',
        f'<line class="reported" x1="{reported}" x2="{reported}" y1="5%" y2="95%"/>',
    ]
    if estimate.alternative:
        position = get_position(estimate.alternative.honest)
        shapes.append(f'<circle class="alternative" cx="{position}" cy="50%" r="4"/>')
    return f'<svg aria-hidden="true">{"".join(shapes)}</svg>'


def _render_card(title: str, body: str) -> str:
    return f'<section class="card"><h2>{escape_html(title)}</h2>{body}</section>'


def _render_source_line(location: Location, line_cache: LineCache) -> str:
    snippet = extract_snippet(location, line_cache)
    if snippet is None:
        return ""
    prefix, highlighted_text, suffix = map(escape_html, snippet)
    return f"<pre>{prefix.lstrip()}<mark>{highlighted_text}</mark>{suffix}</pre>"


def _render_refusal(refusal: Refusal, line_cache: LineCache) -> str:
    traceback_html = "\n".join(map(escape_html, refusal.traceback.splitlines()))
    body = f'<p class="error">{render_inline_html(refusal.reason)}</p>'
    if traceback_html:
        body += f"<pre>{traceback_html}</pre>"
    elif refusal.place.line > 1 or refusal.place.cell:  # Line 1 stands for the whole script.
        body += _render_source_line(refusal.place, line_cache)
    body += f"<p>Help: {render_inline_html(refusal.help)}</p>" if refusal.help else ""
    return _render_card(f"{reports.format_line_location(refusal.place)}: no honest score", body)
