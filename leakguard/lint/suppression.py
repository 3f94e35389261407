"""Parses and applies `# leakguard: ignore[LG101]` comments."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from leakguard.documents import CellText, Diagnostic, UnreadableFileError, read_bytes, read_document
from leakguard.documents.outline import LogicalLine, Outline
from leakguard.documents.scanning import iter_comments
from leakguard.model.findings import Location
from leakguard.model.rules import RULES
from leakguard.project.codes import UNFOLLOWED_CODE, create_unknown_rule_error

_SUPPRESSION_PATTERN = re.compile(r"#\s*leakguard\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?")


@dataclass(frozen=True, slots=True)
class _SuppressionComment:
    code: str
    line: int
    cell: int | None
    statement: LogicalLine

    def can_suppress_code(self, code: str, location: Location) -> bool:
        return (
            (self.code, self.cell) == (code, location.cell)
            and self.statement.first_line <= location.line <= self.statement.last_line
        )  # fmt: skip


class FileSuppressions:
    """One file's suppression comments. Each applies to the findings that begin in its statement."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._comments = [
            comment
            for cell in _read_cells(Path(path))
            for comment in _iter_suppression_comments(cell)
        ]
        self._used_comments: set[_SuppressionComment] = set()

    def apply_comments(self, code: str, location: Location) -> bool:
        """Return whether a comment suppresses `code` at `location`, and mark it as used."""
        matching_comments = [
            comment for comment in self._comments if comment.can_suppress_code(code, location)
        ]
        self._used_comments.update(matching_comments)
        return bool(matching_comments)

    def find_unused_comments(self, enabled_codes: Collection[str]) -> Iterator[Diagnostic]:
        """Yield a diagnostic for each invalid or unused comment.

        Call this after every `apply_comments` call. A comment for a rule that is not in
        `enabled_codes` is not reported.
        """
        for comment in self._comments:
            if not comment.code:
                message = "this comment must name a code, as in `# leakguard: ignore[LG101]`"
            elif comment.code not in RULES and comment.code != UNFOLLOWED_CODE:
                message = f"unused `ignore` comment: {create_unknown_rule_error(comment.code)}"
            elif comment.code in enabled_codes and comment not in self._used_comments:
                message = f"unused `ignore` comment: no {comment.code} begins in this statement"
            else:
                continue
            yield Diagnostic(self._path, message, comment.line, comment.cell)


def _read_cells(path: Path) -> tuple[CellText, ...]:
    try:
        data = read_bytes(path)
        return read_document(path, data).cells if b"leakguard" in data else ()
    except UnreadableFileError:
        return ()


def _iter_suppression_comments(cell: CellText) -> Iterator[_SuppressionComment]:
    comments = [
        (cell.get_original_position(line, 1)[0], text) for line, text in iter_comments(cell.code)
    ]
    # The comment after an exported `%%time` cell is not part of the mask's replacement code.
    exported_masks = (
        mask for mask in cell.masks if mask.original.lstrip().startswith("get_ipython")
    )
    comments += (
        (mask.line, text) for mask in exported_masks for _, text in iter_comments(mask.original)
    )
    matches = [
        (line, match) for line, text in comments for match in _SUPPRESSION_PATTERN.finditer(text)
    ]
    if not matches:
        return
    outline = Outline(cell)
    for line, match in matches:
        for code in re.findall(r"[^,\s]+", match[1] or "") or [""]:
            yield _SuppressionComment(
                UNFOLLOWED_CODE if code.lower() == UNFOLLOWED_CODE else code.upper(),
                line,
                cell.number,
                outline.get_statement_at(line),
            )
