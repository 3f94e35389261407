"""Writes edited cells into a file's bytes, and formats the diff between two versions."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import unified_diff
from pathlib import Path

from leakguard.documents.document import read_cell_texts
from leakguard.documents.scanning import split_lines
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.parsing import ParsedCell

_JSON_STRING_PATTERN = r'"(?:[^"\\]++|\\.)*+"'
_CELL_SOURCE_PATTERN = re.compile(
    rf'"(?:source|input)"\s*:\s*({_JSON_STRING_PATTERN}|\[(?:\s*+{_JSON_STRING_PATTERN}\s*+,?)*+\s*+\])'
)


def rewrite_cells(path: Path, content: bytes, code_by_cell: Mapping[ParsedCell, str]) -> bytes:
    for cell, code in code_by_cell.items():
        text = cell.content.restore_magics(code)
        if text is None:
            raise RepairDeclinedError("the repair would change a line that contains a magic")
        if text == cell.content.text:
            continue
        if cell.number is None:
            content = _encode_script(path, content, text)
        else:
            content = _replace_cell_source(path, content, cell.number, text)
    return content


def _encode_script(path: Path, content: bytes, text: str) -> bytes:
    texts, encoding = read_cell_texts(path, content)
    if texts[None].encode(encoding) != content:
        raise RepairDeclinedError(f"writing the file in {encoding} would change other lines")
    return text.encode(encoding)


def _replace_cell_source(path: Path, content: bytes, cell_number: int, text: str) -> bytes:
    """Replace the source of cell `cell_number` with `text`, preserving every other byte."""
    texts, _ = read_cell_texts(path, content)
    encoding = json.detect_encoding(content)
    notebook = content.decode(encoding, "surrogatepass")
    for match in _CELL_SOURCE_PATTERN.finditer(notebook):
        if "".join(json.loads(match[1])) == texts[cell_number]:
            source = _serialise_cell_source(match[1], text, ensure_ascii=notebook.isascii())
            edited = notebook[: match.start(1)] + source + notebook[match.end(1) :]
            candidate = edited.encode(encoding, "surrogatepass")
            if read_cell_texts(path, candidate)[0] == {**texts, cell_number: text}:
                return candidate
    raise RepairDeclinedError(
        f"the source of cell {cell_number} cannot be found in the notebook's JSON"
    )


def _serialise_cell_source(old_json: str, text: str, *, ensure_ascii: bool) -> str:
    """Return `text` as JSON, with the same formatting and escapes as `old_json`."""
    if old_json.startswith('"'):
        return json.dumps(text, ensure_ascii=ensure_ascii)
    literals_by_line = {
        json.loads(literal): literal for literal in re.findall(_JSON_STRING_PATTERN, old_json)
    }
    lines = [
        literals_by_line.get(line) or json.dumps(line, ensure_ascii=ensure_ascii)
        for line in split_lines(text)
    ]
    opening, *separators, closing = re.split(_JSON_STRING_PATTERN, old_json)
    separator = separators[0] if separators else "," + opening[1:]
    return opening + separator.join(lines) + closing if lines else "[]"


def format_diff(name: str, old_content: bytes, new_content: bytes) -> str:
    """Return a unified diff. A notebook has one diff for each changed cell."""
    (old_texts, _), (new_texts, _) = (
        read_cell_texts(Path(name), old_content),
        read_cell_texts(Path(name), new_content),
    )
    return "".join(
        line
        for cell_number in old_texts
        for line in _iter_diff_lines(
            name, cell_number, old_texts[cell_number], new_texts[cell_number]
        )
    )


def _iter_diff_lines(
    name: str, cell_number: int | None, old_text: str, new_text: str
) -> Iterator[str]:
    if cell_number is not None:
        name, old_text, new_text = (
            f"{name}:cell {cell_number}",
            old_text and f"{old_text}\n",
            new_text and f"{new_text}\n",
        )
    for line in unified_diff(split_lines(old_text), split_lines(new_text), name, name):
        yield line if line.endswith(("\r", "\n")) else f"{line}\n\\ No newline at end of file\n"
