"""Escapes, styles and formats text for a terminal."""

import os
import re
import unicodedata
from typing import IO

from leakguard.documents import Diagnostic
from leakguard.model.findings import Location

# Control and bidirectional characters, line separators, and surrogates from undecodable paths.
_UNSAFE_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_ANSI_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "note": "1;36",
    "frame": "1;34",
    "strong": "1",
    "added": "32",
    "removed": "31",
}


def escape_terminal_text(text: str) -> str:
    """Return `text` on one line, with control characters and CI runner commands escaped."""
    escaped = _UNSAFE_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
    # A CI runner executes `##[command]` anywhere in a log line, and `::command` at the start.
    return re.sub(r"^(\s*)::", r"\1\\x3a:", escaped.replace("##[", "#\\x23["))


def has_colour_support(stream: IO[str]) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def apply_style(text: str, style: str, use_colour: bool) -> str:
    return f"\x1b[{_ANSI_STYLES[style]}m{text}\x1b[0m" if use_colour else text


def compute_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )


def format_location(location: Location | Diagnostic) -> str:
    """Format `location` as escaped text: `train.py:9:5` or `train.ipynb:cell 3:9:5`."""
    cell = None if location.cell is None else f"cell {location.cell}"
    column = location.column if isinstance(location, Location) else None
    parts = (location.path, cell, location.line, column)
    return escape_terminal_text(":".join(str(part) for part in parts if part is not None))


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
