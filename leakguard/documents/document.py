"""Reads and decodes a script or notebook into cells of text."""

import codecs
import io
import json
import os
import re
import stat
import tokenize
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from leakguard.documents import notebook
from leakguard.documents.magics import CellText
from leakguard.documents.overlay import get_overlay
from leakguard.documents.text_notebooks import has_notebook_front_matter, read_markdown, read_script

MAX_CODE_CHARACTERS = 1_200_000
MAX_NOTEBOOK_BYTES = 500_000_000
MAX_SCRIPT_BYTES = 4 * MAX_CODE_CHARACTERS

_MARKDOWN_SUFFIXES = (".qmd", ".rmd", ".md")
SOURCE_SUFFIXES = (".py", ".ipynb", *_MARKDOWN_SUFFIXES)
_MAX_FRONT_MATTER_BYTES = 16_384

_LFS_POINTER_PREFIX = b"version https://git-lfs.github.com/spec/"
_CONFLICT_MARKER_PATTERN = re.compile(r"^<{7}(?: |\r?$)", re.MULTILINE)


class UnreadableFileError(Exception):
    """The file cannot be checked; the message names the cause."""


class UnsupportedLanguageError(UnreadableFileError):
    """The notebook is valid, but its language is not Python."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A message about a file that is not a finding, such as why it could not be checked."""

    path: str
    message: str
    line: int | None = None
    cell: int | None = None

    @property
    def sort_key(self) -> tuple[str, int, int, str]:
        return self.path, self.cell or 0, self.line or 0, self.message


@dataclass(frozen=True, slots=True)
class Document:
    path: str
    cells: tuple[CellText, ...]
    encoding: str = "utf-8"
    """A script's encoding: `text.encode(encoding)` restores its bytes, including any BOM."""
    notices: tuple[Diagnostic, ...] = ()
    """Reasons that the results for this file may not describe how it was run."""


class _DecodedFile(NamedTuple):
    texts: dict[int | None, str]
    encoding: str
    out_of_order_cells: tuple[int, int] | None = None


def to_absolute_path(path: Path | str) -> Path:
    """Return `path` as an absolute path without `..`. Unlike `Path.resolve`, keep symlinks."""
    return Path(os.path.normpath(Path(path).absolute()))


def to_display_path(path: Path) -> str:
    """Return `path` as findings show it: relative to the working directory if it is below it."""
    working_directory_prefix = str(Path.cwd()).rstrip(os.sep) + os.sep
    return str(to_absolute_path(path)).removeprefix(working_directory_prefix).replace(os.sep, "/")


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def is_source_file(path: Path) -> bool:
    """Return whether `path` is a script or a notebook, and so is checked as part of a directory."""
    if path.suffix.lower() != ".md":
        return path.name.lower().endswith(SOURCE_SUFFIXES)
    try:
        head = read_bytes(path)[:_MAX_FRONT_MATTER_BYTES]
    except UnreadableFileError:
        return False
    return has_notebook_front_matter(head.decode("utf-8-sig", "replace"))


def read_bytes(path: Path) -> bytes:
    """Return the content of `path` from the current overlay, or else from the disk."""
    if (overlay := get_overlay()) and (data := overlay.get(to_absolute_path(path))) is not None:
        return data
    try:
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):
            raise UnreadableFileError("not a regular file")
        max_bytes = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SCRIPT_BYTES
        if file_status.st_size > max_bytes:
            raise UnreadableFileError(
                f"too large: {file_status.st_size:,} bytes; the limit is {max_bytes:,}"
            )
        return path.read_bytes()
    except OSError as error:
        raise UnreadableFileError(f"cannot be read: {error.strerror}") from error


def read_document(path: Path, data: bytes | None = None) -> Document:
    """Read a script or notebook. If `data` is given, use it instead of the bytes at `path`."""
    texts, encoding, inversion = _decode_file(path, data)
    display_path, suffix = to_display_path(path), path.suffix.lower()
    if is_notebook(path):
        cells = tuple(CellText.from_text(text, number) for number, text in texts.items())
    elif suffix in _MARKDOWN_SUFFIXES:
        cells = (read_markdown(texts[None], suffix),)
    else:
        cells = (read_script(texts[None]),)
    if inversion is None:
        return Document(display_path, cells, encoding)
    message = (
        f"this cell was executed before cell {inversion[1]}, but the notebook is checked from top"
        " to bottom; restart the kernel and run all cells, so that its outputs match this result"
    )
    return Document(
        display_path, cells, encoding, (Diagnostic(display_path, message, 1, inversion[0]),)
    )


def read_cell_texts(path: Path, data: bytes | None = None) -> tuple[dict[int | None, str], str]:
    """Return the original text of each code cell by cell number, and the file's encoding."""
    return _decode_file(path, data)[:2]


def _decode_file(path: Path, data: bytes | None) -> _DecodedFile:
    data = read_bytes(path) if data is None else data
    if data.startswith(_LFS_POINTER_PREFIX):
        raise UnreadableFileError("this is a Git LFS pointer, not the file; run `git lfs pull`")
    decoded = _decode_notebook(data) if is_notebook(path) else _decode_script(data)
    character_count = sum(map(len, decoded.texts.values()))
    if character_count > MAX_CODE_CHARACTERS:
        raise UnreadableFileError(
            f"too large: {character_count:,} characters of code;"
            f" the limit is {MAX_CODE_CHARACTERS:,}"
        )
    return decoded


def find_merge_conflict(text: str) -> str | None:
    """Return an error message if `text` contains a Git conflict marker, else None."""
    marker = _CONFLICT_MARKER_PATTERN.search(text)
    if marker is None:
        return None
    line = text.count("\n", 0, marker.start()) + 1
    return f"unresolved merge conflict at line {line}"


def _decode_script(data: bytes) -> _DecodedFile:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnreadableFileError("the file is UTF-16, which Python cannot run; save it as UTF-8")
    # A notebook's JSON can parse as a Python expression, which would produce no findings.
    if data.lstrip().startswith(b"{") and b'"nbformat"' in data:
        raise UnreadableFileError("this is a notebook; its name must end in `.ipynb`")
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return _DecodedFile({None: data.decode(encoding)}, encoding)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UnreadableFileError(
            f"cannot be decoded ({error}); save it as UTF-8 or declare its encoding"
        ) from error


def _decode_notebook(data: bytes) -> _DecodedFile:
    try:
        content = json.loads(data)
        language = notebook.get_language(content)
        if "python" not in language and language != "pyspark":
            raise UnsupportedLanguageError(f"the notebook's language is {language}, not Python")
        return _DecodedFile(
            dict(notebook.iter_code_cells(content)),
            "utf-8",
            notebook.find_out_of_order_cell(content),
        )
    except json.JSONDecodeError as error:
        raise UnreadableFileError(
            find_merge_conflict(error.doc) or _format_json_error(error)
        ) from error
    except UnicodeError as error:
        raise UnreadableFileError(f"cannot be decoded ({error}); save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(f"not a notebook: {error}") from error


def _format_json_error(error: json.JSONDecodeError) -> str:
    content = error.doc.strip()
    if not content:
        return "not a notebook: the file is empty"
    is_incomplete = error.msg.startswith("Unterminated") or not error.doc[error.pos :].strip()
    if content.startswith("{") and (is_incomplete or not content.endswith("}")):
        return f"the notebook's JSON is truncated at line {error.lineno}"
    return f"not a notebook: invalid JSON at line {error.lineno} ({error.msg})"
