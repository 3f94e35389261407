"""Converts locations and text changes to the client's ranges."""

from difflib import SequenceMatcher
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from leakguard.documents import LineCache, to_absolute_path
from leakguard.documents.scanning import NEWLINE_PATTERN, split_lines
from leakguard.model.findings import Location
from leakguard.server.checking import WorkspaceCheck


class LocationConverter:
    """Must be used inside the overlay of the check's report."""

    def __init__(self, check: WorkspaceCheck, codec: PositionCodec) -> None:
        self._check, self._codec = check, codec
        self._line_cache = LineCache()
        self._line_maps: dict[str, _LineMap] = {}

    def convert_location(self, location: Location) -> types.Location:
        """Return `location` in the current text. Without an end, it extends to the line's end."""
        path = to_absolute_path(location.path)
        file = self._check.open_files.get(path)
        uri = next(iter(file.buffers.values())).uri if file and file.buffers else path.as_uri()
        if file and location.cell in file.buffers:
            uri = file.buffers[location.cell].uri
            line_map = self._get_line_map(path, location.cell)
        elif location.cell is None:
            line_map = _LineMap(self._line_cache.get_lines(location.path, None))
        else:  # The client shows the notebook's JSON, if anything.
            line = self._line_cache.get_file_line_number(
                location.path, location.cell, location.line
            )
            start, end = types.Position(line - 1, 0), types.Position(line, 0)
            return types.Location(uri, types.Range(start, end))
        start, end = (
            types.Position(index, _count_code_units(prefix, self._codec))
            for index, prefix in sorted(
                [
                    line_map.map_position(location.line, location.column),
                    line_map.map_position(location.end_line or location.line, location.end_column),
                ]
            )
        )
        return types.Location(uri, types.Range(start, end))

    def _get_line_map(self, path: Path, cell: int | None) -> _LineMap:
        buffer = self._check.open_files[path].buffers[cell]
        if buffer.uri not in self._line_maps:
            analysed_text = self._check.analysed_files[path].buffers[cell].text
            self._line_maps[buffer.uri] = _LineMap(
                NEWLINE_PATTERN.split(buffer.text),
                None if analysed_text == buffer.text else NEWLINE_PATTERN.split(analysed_text),
            )
        return self._line_maps[buffer.uri]


class _LineMap:
    """Maps positions in `old_lines` to `lines`."""

    def __init__(self, lines: list[str], old_lines: list[str] | None = None) -> None:
        self._lines = lines or [""]
        opcodes = SequenceMatcher(None, old_lines, lines).get_opcodes() if old_lines else []
        self._new_indices = {
            old_start + offset: new_start + min(offset, max(new_end - new_start - 1, 0))
            for _, old_start, old_end, new_start, new_end in opcodes
            for offset in range(old_end - old_start)
        }

    def map_position(self, line: int, column: int | None) -> tuple[int, str]:
        """Return the line's new index and its text before `column`. Both arguments count from 1."""
        index = min(self._new_indices.get(line - 1, line - 1), len(self._lines) - 1)
        return index, self._lines[index][: column and column - 1]


def _count_code_units(text: str, codec: PositionCodec) -> int:
    return len(text) if text.isascii() else codec.client_num_units(text)


def compute_text_edits(old_text: str, new_text: str, codec: PositionCodec) -> list[types.TextEdit]:
    """Return edits that replace only the changed lines."""
    old_lines, new_lines = split_lines(old_text), split_lines(new_text)

    def get_line_start(index: int) -> types.Position:
        if index and not old_lines[index - 1].endswith(("\r", "\n")):
            return types.Position(index - 1, _count_code_units(old_lines[index - 1], codec))
        return types.Position(index, 0)

    opcodes = SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    return [
        types.TextEdit(
            types.Range(get_line_start(old_start), get_line_start(old_end)),
            "".join(new_lines[new_start:new_end]),
        )
        for tag, old_start, old_end, new_start, new_end in opcodes
        if tag != "equal"
    ]
