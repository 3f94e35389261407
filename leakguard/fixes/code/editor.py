"""Collects text edits for nodes and applies them, leaving all other text unchanged."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, takewhile
from keyword import iskeyword
from typing import NamedTuple

import libcst as cst

from leakguard.documents.scanning import NEWLINE_PATTERN, iter_comments, split_lines
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import Expression, Node
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.parsing import ParsedCell

_MAX_LINE_LENGTH = 88
_COMMENT_LINE_PATTERN = re.compile(r"\s*#(?!\s*(?:%%|In ?\[|<codecell>|COMMAND -))")
_FILE_HEADER_PATTERN = re.compile(r"#!|#.*coding[:=]")


class _TextEdit(NamedTuple):
    start: int
    end: int
    text: str


class SourceEditor:
    def __init__(self, program: ProgramIndex) -> None:
        self.program = program
        self._text_edits: dict[ParsedCell, list[_TextEdit]] = defaultdict(list)
        self._generated_names: set[str] = set()
        self.added_imports: dict[str, str] = {}
        """The local name of each added import, by qualified name."""
        self.unsafe_reason: str | None = None
        """Why the edits may break the program for some data, or None if they are safe."""

    def mark_unsafe(self, reason: str) -> None:
        self.unsafe_reason = self.unsafe_reason or reason

    def generate_unique_name(self, base_name: str) -> str:
        """Return a variable name derived from `base_name` that the file does not use."""
        base_name = re.sub(r"\W+", "_", base_name).strip("_")
        base_name = (
            base_name if base_name.isidentifier() and not iskeyword(base_name) else f"_{base_name}"
        )
        candidates = (base_name if number == 1 else f"{base_name}_{number}" for number in count(1))
        name = next(
            candidate
            for candidate in candidates
            if not self.program.get_occurrences(candidate)
            and candidate not in self._generated_names
        )
        self._generated_names.add(name)
        return name

    def format_string_literal(self, text: str) -> str:
        """Return a literal for `text`. An identifier gets the file's most common quote style."""
        quotes = [literal.quote for literal in self.program.find_nodes(cst.SimpleString)]
        quote = "'" if quotes.count("'") > quotes.count('"') else '"'
        return f"{quote}{text}{quote}" if text.isidentifier() else repr(text)

    def replace_range(self, node: Node, start: int, end: int, text: str) -> None:
        """Replace the offsets from `start` to `end` with `text`, in the cell containing `node`."""
        edits = self._text_edits[self.program.get_cell(node)]
        if _TextEdit(start, end, text) not in edits:
            edits.append(_TextEdit(start, end, text))

    def replace_node(self, node: Node, text: str) -> None:
        """Replace `node` with `text`, discarding earlier edits inside it."""
        start, end = self.program.get_start_offset(node), self.program.get_end_offset(node)
        text = self._convert_fstring_quotes(node, text)
        edits = self._text_edits[self.program.get_cell(node)]
        edits[:] = (edit for edit in edits if not start <= edit.start < edit.end <= end)
        self.replace_range(node, start, end, text)

    def prepend_text(self, node: Node, text: str) -> None:
        self.replace_range(
            node, self.program.get_start_offset(node), self.program.get_start_offset(node), text
        )

    def prepend_items(self, first_item: Expression, items: Iterable[str]) -> None:
        """Insert `items` before `first_item` in a list or call, with the same line layout."""
        start = self.program.get_start_offset(self.program.get_parent(first_item) or first_item)
        line_prefix = self._get_surrounding_lines(first_item, start, start)[0][-1]
        separator = ", " if line_prefix.strip() else f",{self.get_newline(first_item)}{line_prefix}"
        self.replace_range(first_item, start, start, "".join(item + separator for item in items))

    def add_argument(self, call: cst.Call, text: str) -> None:
        last_argument = call.args[-1]
        end = self.program.get_end_offset(
            last_argument if last_argument.value.rpar else last_argument.value
        )
        self.replace_range(call, end, end, self._convert_fstring_quotes(call, f", {text}"))

    def _convert_fstring_quotes(self, node: Node, text: str) -> str:
        """Change the quotes in `text` to differ from those of any f-string enclosing `node`.

        The edited program may run on Python before 3.12, where reusing them is a syntax error.
        """
        for ancestor in self.program.iter_ancestors(node):
            if isinstance(ancestor, cst.FormattedString) and ancestor.end in text:
                other_quote = "'" if ancestor.end[0] == '"' else '"'
                if other_quote in text:
                    raise RepairDeclinedError(
                        "the new code's quotes conflict with the f-string at"
                        f" {self.program.format_location(ancestor)}"
                    )
                text = text.replace(ancestor.end[0], other_quote)
        return text

    def insert_lines_before(self, statement: Node, lines: Iterable[str]) -> None:
        start, _, indent = self._get_statement_extent(statement)
        newline = self.get_newline(statement)
        self.replace_range(
            statement, start, start, "".join(indent + line + newline for line in lines)
        )

    def insert_lines_above_comments(self, statement: Node, lines: Iterable[str]) -> None:
        """Insert `lines` before `statement` and its leading comments."""
        start, end, indent = self._get_statement_extent(statement)
        lines_before, _ = self._get_surrounding_lines(statement, start, end)
        start -= sum(map(len, _get_leading_comments(lines_before)))
        newline = self.get_newline(statement)
        self.replace_range(
            statement, start, start, "".join(indent + line + newline for line in lines)
        )

    def insert_lines_after(self, statement: Node, lines: Iterable[str]) -> None:
        _, end, indent = self._get_statement_extent(statement)
        newline = self.get_newline(statement)
        has_newline = self.program.code[end - 1] in "\r\n"
        new_lines = (
            indent + line + newline if has_newline else newline + indent + line for line in lines
        )
        self.replace_range(statement, end, end, "".join(new_lines))

    def replace_lines(self, statement: Node, lines: Iterable[str]) -> None:
        self.replace_node(
            statement,
            (self.get_newline(statement) + self._get_statement_extent(statement)[2]).join(lines),
        )

    def remove_statements(self, *statements: Node) -> list[str]:
        """Remove the lines of `statements`. Return their comments, for the caller to reinsert."""
        ranges: list[tuple[Node, int, int]] = []
        for statement in sorted(statements, key=self.program.get_start_offset):
            start, end = self.get_line_span(statement)
            cell = self.program.get_cell(statement)
            is_same_cell = ranges and self.program.get_cell(ranges[-1][0]) is cell
            if is_same_cell and ranges[-1][2] == start:
                start = ranges.pop()[1]
            ranges.append((statement, start, end))
        return [comment for line_range in ranges for comment in self._remove_lines(*line_range)]

    def _remove_lines(self, node: Node, start: int, end: int) -> list[str]:
        lines_before, lines_after = self._get_surrounding_lines(node, start, end)
        is_paragraph_end = not lines_after or not lines_after[0].strip()
        # Leading comments stay if the paragraph continues after the removed lines.
        leading_comments = _get_leading_comments(lines_before) if is_paragraph_end else []
        start -= sum(map(len, leading_comments))
        lines_before = lines_before[: len(lines_before) - len(leading_comments)]
        comments = [text for _, text in iter_comments(self.program.code[start:end])]
        if is_paragraph_end and lines_before and not lines_before[-1].strip():
            start -= len(lines_before[-1])
        elif lines_after and not lines_after[0].strip() and not lines_before:
            end += len(lines_after[0])
        self.replace_range(node, start, end, "")
        return comments

    def _get_surrounding_lines(
        self, node: Node, start: int, end: int
    ) -> tuple[list[str], list[str]]:
        cell = self.program.get_cell(node)
        code, offset = cell.content.code, self.program.cell_offsets[cell]
        return split_lines(code[: start - offset]), split_lines(code[end - offset :])

    def _get_statement_extent(self, statement: Node) -> tuple[int, int, str]:
        """Return the start and end offsets of the lines of `statement`, and its indentation."""
        program = self.program
        if not self.has_own_lines(statement):
            raise RepairDeclinedError(
                f"{program.format_location(statement)} contains more than one statement"
            )
        start, end = program.get_start_offset(statement), program.get_end_offset(statement)
        lines_before, lines_after = self._get_surrounding_lines(statement, start, end)
        indent = (
            lines_before[-1]
            if lines_before and not NEWLINE_PATTERN.search(lines_before[-1])
            else ""
        )
        return start - len(indent), end + len(lines_after[0] if lines_after else ""), indent

    def get_line_span(self, statement: Node) -> tuple[int, int]:
        return self._get_statement_extent(statement)[:2]

    def is_unedited(self, node: Node) -> bool:
        start, edits = (
            self.program.get_start_offset(node),
            self._text_edits[self.program.get_cell(node)],
        )
        return not any(edit.start <= start < edit.end for edit in edits)

    def has_own_lines(self, statement: Node) -> bool:
        line = self.program.get_parent(statement)
        if isinstance(statement, cst.BaseCompoundStatement):
            return isinstance(line, cst.Module | cst.IndentedBlock)
        return isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1

    def get_newline(self, node: Node) -> str:
        return self.program.get_cell(node).tree.default_newline

    def get_indent_unit(self, node: Node) -> str:
        """Return one level of indentation in the cell containing `node`."""
        return self.program.get_cell(node).tree.default_indent

    def format_multiline_items(
        self, anchor: Node, prefix: str, items: Sequence[str], suffix: str
    ) -> list[str]:
        return [prefix, *(f"{self.get_indent_unit(anchor)}{item}," for item in items), suffix]

    def wrap_items(self, anchor: Node, prefix: str, items: Sequence[str], suffix: str) -> list[str]:
        """Format `items` on one line if it fits at the indentation of `anchor`, else one each."""
        line = prefix + ", ".join(items) + suffix
        can_fit = len(self._get_statement_extent(anchor)[2] + line) <= _MAX_LINE_LENGTH
        return [line] if can_fit else self.format_multiline_items(anchor, prefix, items, suffix)

    def render_edited_cells(self) -> dict[ParsedCell, str]:
        """Return the new code of each edited cell."""
        return {cell: self._apply_text_edits(cell) for cell in self._text_edits}

    def _apply_text_edits(self, cell: ParsedCell) -> str:
        code, offset = cell.content.code, self.program.cell_offsets[cell]
        if cell.tree.code.rstrip() != code.rstrip():
            raise RepairDeclinedError(
                "the file has whitespace, such as a form feed, that libcst does not preserve"
            )
        parts: list[str] = []
        cursor, previous_text = 0, ""
        for start, end, text in sorted(self._text_edits[cell], key=lambda edit: edit[:2]):
            if start - offset < cursor and (previous_text or (text and end > start)):
                raise RepairDeclinedError("two edits of the repair overlap")
            parts += code[cursor : start - offset], text
            cursor, previous_text = (
                max(cursor, end - offset),
                text if end > start else previous_text,
            )
        edited = "".join(parts) + code[cursor:]
        return edited if code.endswith(("\r", "\n")) else edited.rstrip("\r\n")


def _get_leading_comments(lines: list[str]) -> list[str]:
    """Return the comments at the end of `lines`, excluding a file header and cell markers."""
    comments = list(takewhile(_COMMENT_LINE_PATTERN.match, reversed(lines)))[::-1]
    return (
        []
        if len(comments) == len(lines) and any(map(_FILE_HEADER_PATTERN.match, comments))
        else comments
    )
