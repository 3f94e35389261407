"""Cached access to the original source lines, for snippets and fingerprints."""

from functools import lru_cache
from pathlib import Path

from leakguard.documents.document import UnreadableFileError, read_bytes, read_cell_texts
from leakguard.documents.notebook import iter_json_line_ranges
from leakguard.documents.scanning import NEWLINE_PATTERN

_MAX_CACHED_FILES = 16


class LineCache:
    """An LRU cache of source lines that reads files on demand."""

    def __init__(self) -> None:
        self._get_cell_lines = lru_cache(_MAX_CACHED_FILES)(_read_cell_lines)
        self._get_json_line_ranges = lru_cache(_MAX_CACHED_FILES)(_read_json_line_ranges)

    def get_lines(self, path: str, cell: int | None) -> list[str]:
        """Return the lines of `cell` without line endings, or [] if `path` cannot be read."""
        return self._get_cell_lines(path).get(cell, [])

    def get_file_line_number(self, path: str, cell: int | None, line: int) -> int:
        """Convert `line` of `cell` to a line number in the file, for tools that ignore cells."""
        if cell is None:
            return line
        json_lines = self._get_json_line_ranges(path).get(cell, range(1, 2))
        return json_lines[min(line, len(json_lines)) - 1]


def _read_cell_lines(path: str) -> dict[int | None, list[str]]:
    try:
        texts, _ = read_cell_texts(Path(path))
    except UnreadableFileError:
        return {}
    return {number: NEWLINE_PATTERN.split(text) for number, text in texts.items()}


def _read_json_line_ranges(path: str) -> dict[int, range]:
    try:
        return dict(iter_json_line_ranges(read_bytes(Path(path)).decode("utf-8-sig")))
    except UnreadableFileError, ValueError:
        return {}
