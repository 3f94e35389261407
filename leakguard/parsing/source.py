"""Parses the cells of a script or notebook with libcst."""

import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import libcst

from leakguard.documents import CellText, Diagnostic, Document, read_document
from leakguard.documents.document import find_merge_conflict
from leakguard.documents.limits import find_exceeded_limit
from leakguard.documents.syntax import find_syntax_error, format_syntax_error
from leakguard.model.findings import Location
from leakguard.parsing.positions import SourceSpan, compute_spans

_PARSE_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True, eq=False)
class ParsedCell:
    content: CellText
    tree: libcst.Module
    spans: dict[libcst.CSTNode, SourceSpan] = field(default_factory=dict)
    """The positions in `content.code` that have been computed."""

    @property
    def number(self) -> int | None:
        return self.content.number


@dataclass(frozen=True, slots=True, eq=False)
class SourceFile:
    """The cells of a file that parse, and a diagnostic for each cell that does not."""

    path: str
    cells: Sequence[ParsedCell] = ()
    """Only an interactive session appends to it."""
    is_package: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()

    def locate_nodes(
        self,
        cell: ParsedCell,
        nodes: Collection[libcst.CSTNode],
        enclosing_statements: Collection[libcst.CSTNode] = (),
    ) -> dict[libcst.CSTNode, Location]:
        """Return the location of each of `nodes` in the original text.

        A call with new nodes scans `cell`, so pass them all at once. It is faster with
        `enclosing_statements`, the set of top-level statements that contain `nodes`.
        """
        if new_nodes := {node for node in nodes if node not in cell.spans}:
            cell.spans.update(
                compute_spans(cell.tree, cell.content.code, new_nodes, enclosing_statements)
            )
        locations = {}
        for node in filter(cell.spans.__contains__, nodes):
            start, end = cell.spans[node]
            line, column = cell.content.get_original_position(*start)
            end_line, end_column = cell.content.get_original_position(*end, is_end=True)
            locations[node] = Location(self.path, line, column, end_line, end_column, cell.number)
        return locations


def read_source(path: Path, data: bytes | None = None) -> SourceFile:
    """Parse the file at `path`, or `data` instead of its bytes.

    Raises `UnreadableFileError` if the content cannot be read as Python text.
    """
    return parse_document(read_document(path, data))


def parse_document(document: Document) -> SourceFile:
    with _disable_node_validation():
        results = [
            _parse_cell(document.path, cell.convert_runs_to_imports()) for cell in document.cells
        ]
    return SourceFile(
        document.path,
        cells=tuple(cell for cell in results if isinstance(cell, ParsedCell)),
        is_package=Path(document.path).name == "__init__.py",
        diagnostics=tuple(
            diagnostic for diagnostic in results if isinstance(diagnostic, Diagnostic)
        ),
    )


@contextmanager
def _disable_node_validation() -> Iterator[None]:
    """Disable libcst's validation of new nodes, which is meant to catch errors in codemods.

    On nodes from libcst's own parser, it takes a fifth of the time and rejects some valid Python.
    """
    with _PARSE_LOCK:
        original_post_init = vars(libcst.CSTNode)["__post_init__"]
        libcst.CSTNode.__post_init__ = lambda self: None  # type: ignore[method-assign]
        try:
            yield
        finally:
            libcst.CSTNode.__post_init__ = original_post_init  # type: ignore[method-assign]


def _parse_cell(path: str, cell: CellText) -> ParsedCell | Diagnostic:
    if limit_message := find_exceeded_limit(cell.code):
        return Diagnostic(path, f"limit exceeded: {limit_message}", cell=cell.number)
    try:
        return ParsedCell(cell, libcst.parse_module(cell.code))
    except RecursionError:
        return Diagnostic(path, "limit exceeded: the code is nested too deeply", cell=cell.number)
    except (libcst.ParserSyntaxError, SyntaxError, ValueError) as error:
        return _create_syntax_diagnostic(path, cell, error)


def _create_syntax_diagnostic(path: str, cell: CellText, error: Exception) -> Diagnostic:
    if conflict_message := find_merge_conflict(cell.text):
        return Diagnostic(path, conflict_message, cell=cell.number)
    # Prefer Python's error: libcst lists every expected token, and puts tokenizer errors on line 1.
    if syntax_error := find_syntax_error(cell.code):
        line, message = syntax_error.lineno or 1, format_syntax_error(syntax_error)
    else:
        line = getattr(error, "raw_line", 1)
        message = re.sub(r"\s+", " ", getattr(error, "message", str(error)))
    return Diagnostic(
        path, f"syntax error: {message}", cell.get_original_position(line, 1)[0], cell.number
    )
