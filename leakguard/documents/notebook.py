"""Extracts the code cells of a notebook in nbformat 3 or 4."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from leakguard.documents.magics import is_valid_python

_SOURCE_KEY_PATTERN = re.compile(r'"(?:source|input)"\s*:\s*')
_NON_PYTHON_KERNEL_PATTERN = re.compile(r"(?:ir|julia|scala|octave|matlab|bash)\b")


class InvalidNotebookError(ValueError):
    """The JSON is valid, but does not have the structure of a notebook."""


def get_language(notebook: object) -> str:
    """Return the language of `notebook` in lower case, or "python" if it declares none."""
    kernel_match = _NON_PYTHON_KERNEL_PATTERN.match(
        str(_get_nested_value(notebook, "metadata", "kernelspec", "name"))
    )
    candidates = (
        _get_nested_value(notebook, "metadata", "kernelspec", "language"),
        _get_nested_value(notebook, "metadata", "language_info", "name"),
        _get_nested_value(notebook, "metadata", "language"),
        kernel_match and kernel_match[0].replace("ir", "r"),
        # nbformat 3 declares the language per cell.
        *(_get_nested_value(cell, "language") for cell in _collect_cells(notebook)),
    )
    names = (name.lower() for name in candidates if isinstance(name, str))
    # Without a kernel, VS Code saves the language as `plaintext`.
    return next((name for name in names if name not in ("", "plaintext")), "python")


def find_out_of_order_cell(notebook: object) -> tuple[int, int] | None:
    """Return the numbers of the first cell that ran before an earlier cell, and of that cell."""
    counts = [
        (number, count)
        for number, cell in enumerate(_collect_cells(notebook), 1)
        if isinstance(count := cell.get("execution_count", cell.get("prompt_number")), int)
    ]
    inversions = (
        (later[0], earlier[0]) for earlier, later in pairwise(counts) if later[1] < earlier[1]
    )
    return next(inversions, None)


def iter_code_cells(notebook: object) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each Python cell. Numbers count cells of every type."""
    for number, cell in enumerate(_collect_cells(notebook), 1):
        if not isinstance(cell, dict) or not isinstance(cell.get("cell_type"), str):
            raise InvalidNotebookError(f"cell {number} has no `cell_type`")
        if cell["cell_type"] != "code":
            continue
        text = _join_cell_source(cell.get("source", cell.get("input")), number)
        language_id = _get_nested_value(cell, "metadata", "vscode", "languageId")
        # Without a kernel, VS Code labels Python cells as `plaintext`.
        if language_id in (None, "python") or is_valid_python(text):
            yield number, text


def iter_json_line_ranges(text: str) -> Iterator[tuple[int, range]]:
    """Yield each code cell's number and the lines of the JSON `text` that contain its source.

    `text` must be a valid notebook.
    """
    key_matches, decoder = _SOURCE_KEY_PATTERN.finditer(text), json.JSONDecoder()
    line, offset = 1, 0
    for number, source in iter_code_cells(json.loads(text)):
        for key_match in key_matches:
            value, end = decoder.raw_decode(text, key_match.end())
            if source == ("".join(map(str, value)) if isinstance(value, list) else value):
                line += text.count("\n", offset, key_match.end())
                offset = key_match.end()
                newline_count = text.count("\n", offset, end)
                yield number, range(line + 1, line + newline_count) or range(line, line + 1)
                break


def _collect_cells(notebook: object) -> list[Any]:
    worksheets = _get_nested_value(notebook, "worksheets")
    sheets = worksheets if isinstance(worksheets, list) else [notebook]
    cells = []
    for sheet in sheets:
        sheet_cells = _get_nested_value(sheet, "cells")
        if not isinstance(sheet_cells, list):
            raise InvalidNotebookError("the JSON has no list of `cells`")
        cells += sheet_cells
    return cells


def _join_cell_source(source: object, number: int) -> str:
    if isinstance(source, str):
        return source
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "".join(source)
    raise InvalidNotebookError(f"the source of cell {number} is not a string or list of strings")


def _get_nested_value(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
