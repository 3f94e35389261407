"""Renders one finding as text: its source lines, an underline for each span, and the help."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakguard.documents import LineCache
from leakguard.model.findings import Finding, Location, TrailStep
from leakguard.reporters.snippet import extract_snippet
from leakguard.reporters.terminal import (
    apply_style,
    compute_display_width,
    escape_terminal_text,
    format_count,
    format_location,
)

_MAX_DISPLAYED_EVALUATIONS = 3


def render_finding(
    finding: Finding,
    *,
    use_colour: bool = False,
    notes: Sequence[str] = (),
    line_cache: LineCache | None = None,
) -> str:
    """Render `finding` without a final newline. Each of `notes` becomes a trailing `= ...` line."""
    steps = _select_displayed_steps(finding)
    gutter_width = max(2, *(len(str(step.location.line)) for step in steps))
    frame = _CodeFrame(finding, gutter_width, use_colour, line_cache or LineCache())
    footer_lines = [*_format_omitted_evaluations(finding), f"help: {finding.help}", *notes]
    lines = [
        apply_style(f"{finding.severity}[{finding.code}]", finding.severity, use_colour)
        + apply_style(f": {finding.message}", "strong", use_colour),
        *frame.render_steps(steps),
        *(f"{frame.render_gutter('', '=')} {escape_terminal_text(note)}" for note in footer_lines),
    ]
    return "\n".join(lines)


def _select_displayed_steps(finding: Finding) -> list[TrailStep]:
    """Return the steps to display: the cause's file or cell first, the others in trail order."""
    evaluations = finding.evaluations[:_MAX_DISPLAYED_EVALUATIONS]
    is_cross_file = any(step.location.path != finding.place.path for step in finding.trail)
    steps: dict[Location, TrailStep] = {}
    for step in (finding.cause, *(finding.trail if is_cross_file else ()), *evaluations):
        steps.setdefault(step.location, step)
    sections = list(dict.fromkeys(map(_get_section_key, steps)))
    return sorted(
        steps.values(),
        key=lambda step: (sections.index(_get_section_key(step.location)), step.location.sort_key),
    )


def _get_section_key(location: Location) -> tuple[str, int | None]:
    return location.path, location.cell


def _format_omitted_evaluations(finding: Finding) -> list[str]:
    omitted = finding.evaluations[_MAX_DISPLAYED_EVALUATIONS:]
    if not omitted:
        return []
    count = format_count(len(omitted), "more evaluation")
    return [f"reaches {count}, from {format_location(omitted[0].location)}"]


@dataclass(frozen=True, slots=True)
class _CodeFrame:
    finding: Finding
    gutter_width: int
    use_colour: bool
    line_cache: LineCache

    def render_gutter(self, line_number: object, separator: str = "|") -> str:
        return apply_style(
            f"{line_number:>{self.gutter_width}} {separator}", "frame", self.use_colour
        )

    def render_steps(self, steps: Sequence[TrailStep]) -> Iterator[str]:
        previous: Location | None = None
        for step in steps:
            location = step.location
            if previous is None or _get_section_key(previous) != _get_section_key(location):
                arrow, header_location = (
                    ("-->", self.finding.place) if previous is None else (":::", location)
                )
                styled_arrow = apply_style(arrow, "frame", self.use_colour)
                yield f"{' ' * self.gutter_width}{styled_arrow} {format_location(header_location)}"
                yield self.render_gutter("")
                previous = None
            yield from self._render_step(
                step, is_new_line=previous is None or previous.line != location.line
            )
            previous = location

    def _render_step(self, step: TrailStep, is_new_line: bool) -> Iterator[str]:
        label = escape_terminal_text(step.label)
        snippet = extract_snippet(step.location, self.line_cache)
        if snippet is None:
            yield f"{self.render_gutter(step.location.line)} {label}"
            return
        prefix, highlighted_text, _ = map(escape_terminal_text, snippet)
        if is_new_line or prefix.startswith("..."):
            source_line = escape_terminal_text("".join(snippet))
            yield f"{self.render_gutter(step.location.line)} {source_line}"
        is_cause = step == self.finding.cause
        underline = ("^" if is_cause else "-") * max(compute_display_width(highlighted_text), 1)
        style = self.finding.severity if is_cause else "frame"
        annotation = apply_style(f"{underline} {label}".rstrip(), style, self.use_colour)
        yield f"{self.render_gutter('')} {' ' * compute_display_width(prefix)}{annotation}"
