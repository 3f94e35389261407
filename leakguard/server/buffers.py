"""Immutable copies of the editor's open files, and their contents as `lint` reads them."""

import io
import json
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import override

from lsprotocol import types
from pygls.uris import to_fs_path, urlparse
from pygls.workspace import TextDocument, Workspace

from leakguard.documents import UnreadableFileError, is_notebook, read_document, to_absolute_path
from leakguard.documents.document import SOURCE_SUFFIXES
from leakguard.documents.scanning import split_lines
from leakguard.documents.syntax import find_syntax_error


@dataclass(frozen=True, slots=True)
class Buffer:
    """A text document or a notebook cell."""

    uri: str
    version: int | None
    text: str
    is_python: bool = True


@dataclass(frozen=True, slots=True)
class OpenFile:
    path: Path
    buffers: dict[int | None, Buffer]
    """The cells by number, or one buffer with the whole file under the key None."""

    def encode_content(self) -> bytes:
        if buffer := self.buffers.get(None):
            return _encode_text(buffer.text)
        cells = [
            {"cell_type": "code" if cell.is_python else "raw", "source": cell.text}
            for cell in self.buffers.values()
        ]
        return json.dumps({"cells": cells}).encode()

    def replace_text(self, cell: int | None, text: str) -> OpenFile:
        return replace(self, buffers={**self.buffers, cell: replace(self.buffers[cell], text=text)})

    def has_syntax_error(self, cell: int | None) -> bool:
        """Return whether the buffer `cell` is malformed, as it is in the middle of an edit."""
        from leakguard.parsing.source import parse_document

        data = replace(self, buffers={cell: self.buffers[cell]}).encode_content()
        try:
            document = read_document(self.path, data)
        except UnreadableFileError as error:
            return isinstance(error.__cause__, json.JSONDecodeError)
        # `ast` is faster, but libcst also accepts the syntax of newer versions of Python.
        return any(find_syntax_error(each.code) for each in document.cells) and bool(
            parse_document(document).diagnostics
        )


def _encode_text(text: str) -> bytes:
    """Encode `text` as the editor would save it: in the encoding that it declares, or UTF-8."""
    data = text.encode("utf-8", "replace")
    with suppress(SyntaxError, LookupError, UnicodeError):  # `lint` reports a bad declaration.
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data if encoding == "utf-8-sig" else text.encode(encoding, "replace")
    return data


class _ProtocolLinesDocument(TextDocument):
    """pygls also ends a line at a form feed or U+2028, and so misplaces the edits after one."""

    @property
    @override
    def lines(self) -> Sequence[str]:
        return split_lines(self.source)


def correct_line_splitting(workspace: Workspace) -> None:
    """Make every document split lines as the protocol specifies. Call it after one is opened."""
    for document in workspace.text_documents.values():
        document.__class__ = _ProtocolLinesDocument


def collect_open_files(workspace: Workspace) -> dict[Path, OpenFile]:
    return {file.path: file for file in _iter_open_files(workspace)}


def _iter_open_files(workspace: Workspace) -> Iterator[OpenFile]:
    for document in workspace.text_documents.values():
        path = _find_path(document.uri)
        if path is None or workspace.get_notebook_document(cell_uri=document.uri):
            continue
        is_python = document.language_id == "python"
        if is_python or path.name.lower().endswith(SOURCE_SUFFIXES):
            # Jupytext's editor plugins show an `.ipynb` file as a script.
            cell = 1 if is_python and is_notebook(path) else None
            yield OpenFile(path, {cell: Buffer(document.uri, document.version, document.source)})
    for notebook in workspace.notebook_documents.values():
        if path := _find_path(notebook.uri):
            yield OpenFile(
                path if is_notebook(path) else path.with_name(f"{path.name}.ipynb"),
                {n: _copy_cell(workspace, cell) for n, cell in enumerate(notebook.cells, 1)},
            )


def _copy_cell(workspace: Workspace, cell: types.NotebookCell) -> Buffer:
    document = workspace.get_text_document(cell.document)
    is_python = cell.kind == types.NotebookCellKind.Code and document.language_id == "python"
    return Buffer(cell.document, document.version, document.source if is_python else "", is_python)


def _find_path(uri: str) -> Path | None:
    """Return the path of `uri`, or None for a virtual document, such as an old Git revision."""
    scheme, _, path, *_ = urlparse(uri)
    file = PurePosixPath(path).name if scheme == "untitled" else to_fs_path(uri)
    return to_absolute_path(file) if file else None
