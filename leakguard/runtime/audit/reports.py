"""Renders an audit as text and as JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from leakguard.documents import Diagnostic
from leakguard.model.findings import Location
from leakguard.reporters import escape_terminal_text, format_location
from leakguard.runtime.audit.results import (
    AuditData,
    Cause,
    GapKind,
    Refusal,
    Shuffled,
)
from leakguard.runtime.audit.summary import SummaryRow, summarize_estimates
from leakguard.runtime.base.results import format_number

_MIN_MARGIN_ABOVE_CHANCE = 0.1
_VERDICT_LABELS: dict[GapKind, str] = {
    "leak": "leak",
    "inconclusive": "inconclusive",
    "structure": "depends on the rows",
    "unexplained": "unexplained gap",
    "pessimistic": "pessimistic",
    "luck": "ok, luck of the split",
    "noise": "ok, within noise",
    "none": "ok",
    "training": "training score",
    "unreported": "not output",
}
_EXPLANATIONS: dict[GapKind, str] = {
    "leak": "the outer folds reproduce a gap of {bias}",
    "inconclusive": "the outer folds show a gap of {bias}, but are too noisy to decide: repair the"
    " leak, or raise --repeats or --folds",
    "structure": "{evidence}: pass {options}, whichever describes future rows",
    "unexplained": "the outer folds reproduce a gap of {bias}, but no line was found to cause it",
    "pessimistic": "the outer folds reproduce a gap of {bias}: the script's own split is harder"
    " than a random one, or trains on fewer rows",
}


class GapDetail(NamedTuple):
    title: str
    explanation: str
    causes: tuple[Cause, ...]


def format_line_location(location: Location) -> str:
    return format_location(Diagnostic(location.path, "", location.line, location.cell))


def format_score(value: float, scale: float, sign: str = "-") -> str:
    return (
        f"{value:{sign}z.2f}" if 0.1 <= abs(scale) < 10 else format_number(value, scale, sign=sign)
    )


def format_cause(cause: Cause) -> str:
    return f"{format_line_location(cause.place)}, {cause.reason}" + (
        f" ({cause.code})" if cause.code else ""
    )


def build_table(result: AuditData, rows: Sequence[SummaryRow]) -> list[list[str]]:
    """Return the header and the rows of the summary. A column with no content is omitted."""
    alternative = next((row.estimate.alternative for row in rows if row.estimate.alternative), None)
    table = [
        [
            "location", "model", "metric", "reported",
            f"with {result.structure_option}" if alternative else "honest",
            "95% interval",
            f"with {alternative.option}" if alternative else "",
            "verdict",
        ]
    ]  # fmt: skip
    for row in rows:
        estimate = row.estimate
        scale = max(abs(estimate.reported), abs(estimate.honest))
        table.append(
            [
                format_short_location(estimate.place, result),
                estimate.model,
                row.metric,
                format_score(estimate.reported, scale),
                format_score(estimate.honest, scale),
                " to ".join(format_score(bound, scale) for bound in estimate.interval),
                format_score(estimate.alternative.honest, scale) if estimate.alternative else "",
                _VERDICT_LABELS[estimate.gap],
            ]
        )
    return [
        *map(
            list,
            zip(*(column for column in zip(*table, strict=True) if any(column[1:])), strict=True),
        )
    ]


def format_short_location(location: Location, result: AuditData) -> str:
    if location.path != result.script:
        return format_line_location(location)
    return (
        f"line {location.line}"
        if location.cell is None
        else f"cell {location.cell}:{location.line}"
    )


def build_details(result: AuditData, rows: Sequence[SummaryRow]) -> list[GapDetail]:
    """Return one explanation for each distinct verdict and set of causes that needs action."""
    rows_by_verdict: dict[tuple[GapKind, tuple[Cause, ...]], list[SummaryRow]] = defaultdict(list)
    for row in rows:
        if row.estimate.gap in _EXPLANATIONS:
            rows_by_verdict[row.estimate.gap, row.estimate.causes].append(row)
    details = []
    for (gap, causes), members in rows_by_verdict.items():
        row = max(members, key=lambda member: member.estimate.too_optimistic)
        estimate = row.estimate
        scale = max(abs(estimate.reported), abs(estimate.honest))
        title = (
            f"{_VERDICT_LABELS[gap]}: {estimate.metric} at {format_line_location(estimate.place)}"
        )
        if gap != "structure":
            title += f" has optimism {format_score(estimate.optimism, scale, '+')}"
        if len(members) > 1:
            title += f" ({len(members) - 1} more in the table)"
        explanation = _EXPLANATIONS[gap].format(
            bias=format_score(estimate.bias, scale, "+"),
            evidence=result.structure,
            options=estimate.alternative
            and f"{result.structure_option} or {estimate.alternative.option}",
        )
        details.append(GapDetail(title, explanation, causes))
    return details


def format_shuffled_score(result: Shuffled) -> str:
    value = format_score(result.shuffled, result.reported)
    text = f"reported {format_score(result.reported, result.reported)}; on shuffled labels, {value}"
    if result.chance is None:
        return f"{text}. Without a leak, that score would be at chance level"
    if result.shuffled > result.chance + _MIN_MARGIN_ABOVE_CHANCE:
        return f"{text}, where chance is {result.chance:.2f}: the script leaks"
    return f"{text}, no better than chance: no sign of a leak in the code"


def format_notes(result: AuditData) -> list[str]:
    lines = []
    if result.structure and not any(estimate.gap == "structure" for estimate in result.estimates):
        subject = (
            "two fold plans are measured"
            if result.structure_option
            else "the outer folds are grouped or time-ordered"
        )
        lines.append(f"{subject}: {result.structure}")
    blamed = {cause.place for estimate in result.estimates for cause in estimate.causes}
    harmless = {cause for estimate in result.estimates for cause in estimate.harmless}
    lines += [
        f"no measurable cost: {format_cause(cause)}"
        for cause in sorted(harmless, key=lambda cause: (cause.place.sort_key, cause.reason))
        if cause.place not in blamed
    ]
    return lines + [format_cause(note) for note in result.notes]


def format_verdict(result: AuditData) -> str:
    """Return the sentence that explains the exit status, unless a refusal explains it."""
    limit = f"--max-optimism {result.max_optimism:g}"
    if count := sum(estimate.too_optimistic for estimate in result.estimates):
        return f"{_format_subject(count)} clearly more optimistic than {limit} allows"
    if result.undecided_count:
        return f"{_format_subject(result.undecided_count)} undecided"
    if not result.passed:
        return ""
    is_conditional = any(estimate.gap == "structure" for estimate in result.estimates)
    condition = "if the rows are independent, " if is_conditional else ""
    return f"{condition}no score is clearly more optimistic than {limit} allows"


def _format_subject(count: int) -> str:
    return "1 score is" if count == 1 else f"{count} scores are"


def render_text(result: AuditData) -> str:
    rows = summarize_estimates(result.estimates)
    blocks = []
    if rows:
        blocks.append([f"{result.script}: nested CV, {result.folds}"])
        blocks.append(format_text_table(build_table(result, rows)))
    blocks += [
        [
            detail.title,
            f"  {detail.explanation}",
            *(f"  from {format_cause(cause)}" for cause in detail.causes),
        ]
        for detail in build_details(result, rows)
    ]
    blocks += [_format_refusal(refusal) for refusal in result.refusals]
    blocks += [
        [
            f"{format_line_location(shuffled.place)}  {shuffled.metric}",
            f"  {format_shuffled_score(shuffled)}",
        ]
        for shuffled in result.shuffled
    ]
    blocks += [
        [f"note: {line}" for line in format_notes(result)],
        [format_verdict(result)] if format_verdict(result) else [],
    ]
    return "\n\n".join("\n".join(map(escape_terminal_text, block)) for block in blocks if block)


def format_text_table(table: Sequence[Sequence[str]]) -> list[str]:
    cells = [[escape_terminal_text(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def _format_refusal(refusal: Refusal) -> list[str]:
    lines = [
        *refusal.traceback.splitlines(),
        f"{format_line_location(refusal.place)}  no honest score",
        f"  {refusal.reason}",
    ]
    return [*lines, f"  help: {refusal.help}"] if refusal.help else lines


def render_json(result: AuditData) -> str:
    return json.dumps({**_to_json_value(result), "passed": result.passed}, indent=2)


def _to_json_value(value: Any) -> Any:
    """Convert dataclasses to dicts recursively, with each `place` field flattened into its dict."""
    if isinstance(value, Location):
        return {"path": value.path, "line": value.line, "cell": value.cell}
    if isinstance(value, tuple):
        return [_to_json_value(item) for item in value]
    if not hasattr(value, "__dataclass_fields__"):
        return None if isinstance(value, float) and not math.isfinite(value) else value
    fields = {name: _to_json_value(item) for name, item in vars(value).items()}
    return {**fields.pop("place", {}), **fields}
