"""Indexes each node of a file by its parent, its text offsets and its execution order."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import libcst as cst

from leakguard.documents.scanning import split_lines
from leakguard.fixes.code.syntax import Node, iter_children
from leakguard.model.findings import Location
from leakguard.parsing import ParsedCell, SourceFile
from leakguard.parsing.positions import compute_spans

_LOOP_NODE_TYPES = (cst.For, cst.While)
_MAX_SNIPPET_LENGTH = 40


class NodeIndex:
    """An index of a file's nodes. Offsets refer to the code of all cells, concatenated in order."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.code = "".join(cell.content.code for cell in source.cells)
        sizes = (len(cell.content.code) for cell in source.cells)
        self.cell_offsets = dict(zip(source.cells, accumulate(sizes, initial=0), strict=False))
        self._parents: dict[Node, Node] = {}
        self._spans: dict[Node, tuple[int, int]] = {}
        self._locations: dict[Node, tuple[ParsedCell, tuple[int, int], tuple[int, int]]] = {}
        self._nodes_by_type: dict[type, list[Any]] = {}
        for cell in source.cells:
            self._index_cell(cell)
        self._nodes = sorted(self._spans, key=self.get_start_offset)

    def _index_cell(self, cell: ParsedCell) -> None:
        nodes: list[Node] = [cell.tree]
        for node in nodes:
            for child in iter_children(node):
                self._parents[child] = node
                nodes.append(child)
        line_offsets = [*accumulate(map(len, split_lines(cell.content.code)), initial=0)]
        size, offset = line_offsets[-1], self.cell_offsets[cell]
        for node, span in compute_spans(cell.tree, cell.content.code, nodes[1:]).items():
            start, end = (
                min(size, line_offsets[min(line, len(line_offsets)) - 1] + column - 1)
                for line, column in span
            )
            self._spans[node] = offset + start, offset + end
            self._locations[node] = cell, *span

    def find_nodes[N: Node](self, node_type: type[N]) -> list[N]:
        if node_type not in self._nodes_by_type:
            self._nodes_by_type[node_type] = [
                node for node in self._nodes if isinstance(node, node_type)
            ]
        return self._nodes_by_type[node_type]

    def find_expression_at(self, location: Location) -> Node | None:
        """Return the expression whose span equals `location`, or None."""
        expected_span = (location.line, location.column), (location.end_line, location.end_column)
        for node, (cell, start, end) in self._locations.items():
            if cell.number == location.cell and isinstance(node, cst.BaseExpression):
                get_position = cell.content.get_original_position
                if (get_position(*start), get_position(*end, is_end=True)) == expected_span:
                    return node
        return None

    def get_start_offset(self, node: Node) -> int:
        return self._spans[node][0]

    def get_end_offset(self, node: Node) -> int:
        return self._spans[node][1]

    def get_cell(self, node: Node) -> ParsedCell:
        return self._locations[node][0]

    def format_location(self, node: Node) -> str:
        cell, start, _ = self._locations[node]
        line = f"line {cell.content.get_original_position(*start)[0]}"
        return line if cell.number is None else f"cell {cell.number}, {line}"

    def render_source(self, node: Node, replacements: Mapping[Any, str] | None = None) -> str:
        """Return the source text of `node`, with `replacements` applied to it and descendants."""
        replacements = replacements or {}
        if node in replacements:
            return replacements[node]
        parts: list[str] = []
        offset = self.get_start_offset(node)
        descendants = (
            descendant for descendant in replacements if self.is_ancestor_or_self(node, descendant)
        )
        for descendant in sorted(
            descendants,
            key=lambda descendant: (
                self.get_start_offset(descendant),
                -self.get_end_offset(descendant),
            ),
        ):
            if self.get_start_offset(descendant) >= offset:
                parts += (
                    self.code[offset : self.get_start_offset(descendant)],
                    replacements[descendant],
                )
                offset = self.get_end_offset(descendant)
        text = "".join(parts) + self.code[offset : self.get_end_offset(node)]
        needs_parentheses = getattr(node, "lpar", ()) and not isinstance(node, cst.Name)
        return f"({text})" if needs_parentheses else text

    def format_snippet(self, node: Node) -> str:
        text = " ".join(self.render_source(node).split())
        return (
            f"`{text}`"
            if len(text) <= _MAX_SNIPPET_LENGTH
            else f"`{text[:_MAX_SNIPPET_LENGTH]}...`"
        )

    def get_parent(self, node: Node) -> Node | None:
        return self._parents.get(node)

    def iter_ancestors(self, node: Node) -> Iterator[Node]:
        while node in self._parents:
            yield (node := self._parents[node])

    def is_ancestor_or_self(self, outer: Node, node: Node) -> bool:
        return node is outer or outer in self.iter_ancestors(node)

    def get_statement(self, node: Node) -> Node:
        statement_types = cst.BaseSmallStatement | cst.BaseCompoundStatement
        return next(
            candidate
            for candidate in (node, *self.iter_ancestors(node))
            if isinstance(candidate, statement_types)
        )

    def get_enclosing_call(self, node: Node) -> cst.Call | None:
        """Return the call that has `node` as an unstarred argument, or None."""
        parent = self.get_parent(node)
        call = self.get_parent(parent) if isinstance(parent, cst.Arg) and not parent.star else None
        return call if isinstance(call, cst.Call) else None

    def get_attribute_access(self, node: Node, *names: str) -> cst.Attribute | None:
        """Return the parent `node.name`, or None. If `names` are given, `name` must be one."""
        parent = self.get_parent(node)
        if isinstance(parent, cst.Attribute) and parent.value is node:
            return parent if not names or parent.attr.value in names else None
        return None

    def get_method_call(self, node: Node, *names: str) -> cst.Call | None:
        """Return the call `node.name(...)`, or None. If `names` are given, `name` must be one."""
        attribute = self.get_attribute_access(node, *names)
        call = self.get_parent(attribute) if attribute else None
        return call if isinstance(call, cst.Call) else None

    def get_subscript(self, node: Node) -> cst.Subscript | None:
        parent = self.get_parent(node)
        return parent if isinstance(parent, cst.Subscript) and parent.value is node else None

    def get_enclosing_block(self, node: Node) -> Node | None:
        """Return the innermost block around `node`, or None at the top level.

        The body of a `with` statement is skipped, because it runs whenever the code around it runs.
        """
        blocks = (
            ancestor
            for ancestor in self.iter_ancestors(node)
            if isinstance(ancestor, cst.BaseSuite)
        )
        return next(
            (block for block in blocks if not isinstance(self.get_parent(block), cst.With)), None
        )

    def is_dominator(self, first: Node, second: Node) -> bool:
        """Return whether `first` runs before `second` on every path that reaches `second`."""
        block = self.get_enclosing_block(first)
        return self.get_end_offset(first) <= self.get_start_offset(second) and (
            not block or self.is_ancestor_or_self(block, second)
        )

    def get_enclosing_loops(self, node: Node) -> list[Node]:
        return [
            ancestor
            for ancestor in self.iter_ancestors(node)
            if isinstance(ancestor, _LOOP_NODE_TYPES)
        ]

    def can_run_between(self, node: Node, start: Node, end: Node) -> bool:
        """Return whether `node` may run between `start` and `end`, in any loop iteration."""
        if self.get_end_offset(start) <= self.get_start_offset(node) < self.get_start_offset(end):
            return True
        loops = (
            loop
            for loop in self.get_enclosing_loops(end)
            if not self.is_ancestor_or_self(loop, start)
        )
        return any(self.is_ancestor_or_self(loop, node) for loop in loops)
