"""Identifies a finding across edits by its source code, independently of its position."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from leakguard.documents import LineCache, UnreadableFileError, read_document, to_absolute_path
from leakguard.documents.outline import Outline
from leakguard.documents.scanning import find_statement_end, strip_comments
from leakguard.documents.syntax import canonicalise_source
from leakguard.model.findings import EvaluationVerdict, Finding, Location
from leakguard.project.codes import UNFOLLOWED_CODE


@dataclass(frozen=True, slots=True)
class Fingerprint:
    path: Path
    code: str
    scope: str
    """The function or class that encloses the cause; empty at the top level."""
    cause: str
    evaluations: tuple[tuple[Path, str], ...]
    """The path and source of each evaluation. The path distinguishes a script from its copy."""
    program: Path | None = None
    """The entry file of the program. None, as in baseline format 1, stands for any program."""

    @property
    def cause_key(self) -> tuple[Path, str, str, str]:
        return self.path, self.code, self.scope, self.cause


class Fingerprinter:
    def __init__(self) -> None:
        self._line_cache = LineCache()
        self._get_outlines = lru_cache(16)(_read_outlines)

    def compute_fingerprint(self, item: Finding | EvaluationVerdict) -> Fingerprint:
        if isinstance(item, Finding):
            code, location, steps = item.code, item.place, item.evaluations
        else:
            code, location, steps = UNFOLLOWED_CODE, item.location, ()
        outline = self._get_outlines(location.path).get(location.cell)
        evaluation_locations = (step.location for step in steps)
        return Fingerprint(
            to_absolute_path(location.path),
            code,
            outline.get_statement_at(location.line).scope if outline else "",
            self._get_normalised_source(location),
            tuple(
                sorted(
                    (to_absolute_path(evaluation.path), self._get_normalised_source(evaluation))
                    for evaluation in evaluation_locations
                )
            ),
        )

    def _get_normalised_source(self, location: Location) -> str:
        lines = self._line_cache.get_lines(location.path, location.cell)
        lines = lines[location.line - 1 : location.end_line or location.line]
        if lines and location.end_column:
            lines[-1] = lines[-1][: location.end_column - 1]
        return normalise_source("\n".join(lines)[location.column - 1 :].strip())


def normalise_source(code: str) -> str:
    """Return a formatting-independent form of an expression, a statement or a block header."""
    header = strip_comments(code[: find_statement_end(code, 0)]).strip()
    return (
        canonicalise_source(f"({code}\n)")
        or canonicalise_source(header)
        or (canonicalise_source(f"{header} pass") or "").removesuffix("\n    pass")
        or re.sub(r"\s+", "", strip_comments(code))
    )


def _read_outlines(path: str) -> dict[int | None, Outline]:
    try:
        return {cell.number: Outline(cell) for cell in read_document(Path(path)).cells}
    except UnreadableFileError:
        return {}
