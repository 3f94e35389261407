"""Indexes the statements of a cell by line, with their enclosing functions and classes."""

import re
from bisect import bisect_right
from dataclasses import dataclass

from leakguard.documents.magics import CellText
from leakguard.documents.scanning import iter_logical_lines

_STATEMENT_START_PATTERN = re.compile(r"([ \t\f]*+)(?:(?:async\s+)?(?:def|class)\s+(\w+)|[^#\s])")


@dataclass(frozen=True, slots=True)
class LogicalLine:
    """A simple statement or a block header, with its line range in the original text."""

    first_line: int
    last_line: int
    scope: str


class Outline:
    def __init__(self, cell: CellText) -> None:
        self._statements: list[LogicalLine] = []
        scopes: list[tuple[int, str]] = []
        for first_line, last_line, code in iter_logical_lines(cell.code):
            start_match = _STATEMENT_START_PATTERN.match(code)
            while start_match and scopes and scopes[-1][0] >= len(start_match[1]):
                scopes.pop()
            scope = ".".join(name for _, name in scopes)
            line_range = (
                cell.get_original_position(first_line, 1)[0],
                cell.get_original_position(last_line, 1)[0],
            )
            self._statements.append(LogicalLine(*line_range, scope))
            if start_match and start_match[2]:
                scopes.append((len(start_match[1]), start_match[2]))
        self._statements.sort(key=lambda statement: statement.first_line)

    def get_statement_at(self, line: int) -> LogicalLine:
        index = bisect_right(self._statements, line, key=lambda statement: statement.first_line)
        return self._statements[index - 1] if index else LogicalLine(line, line, "")
