"""Splits the source line at a location into the text before, inside and after the span."""

from typing import NamedTuple

from leakguard.documents import LineCache
from leakguard.model.findings import Location

_MAX_CONTEXT_LENGTH = 100
_MAX_SPAN_LENGTH = 160


class Snippet(NamedTuple):
    prefix: str
    highlighted_text: str
    suffix: str


def extract_snippet(location: Location, line_cache: LineCache) -> Snippet | None:
    """Return the snippet at `location`, or None if its line is unavailable.

    A multi-line span is highlighted to the end of its first line. Long parts are truncated.
    """
    lines = line_cache.get_lines(location.path, location.cell)
    if not 1 <= location.line <= len(lines) or not any(lines):
        return None
    line = lines[location.line - 1].rstrip()
    start = max(location.column - 1, len(line) - len(line.lstrip()))
    is_single_line = location.end_line in (None, location.line)
    end = location.end_column - 1 if location.end_column and is_single_line else len(line)
    prefix, highlighted, suffix = (
        part.replace("\t", "    ") for part in (line[:start], line[start:end], line[end:])
    )
    return Snippet(
        prefix if len(prefix) <= _MAX_CONTEXT_LENGTH else "..." + prefix[-_MAX_CONTEXT_LENGTH:],
        highlighted
        if len(highlighted) <= _MAX_SPAN_LENGTH
        else highlighted[:_MAX_SPAN_LENGTH] + "...",
        suffix if len(suffix) <= _MAX_CONTEXT_LENGTH else suffix[:_MAX_CONTEXT_LENGTH] + "...",
    )
