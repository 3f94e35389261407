"""Computes the positions of selected nodes, much faster than libcst's `PositionProvider`.

Like the provider, it regenerates the code. Unlike it, it records only token indices, only for the
requested nodes, and stops after the last of them. A test asserts that both give the same positions.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from libcst import CSTNode, Module
from libcst._nodes.internal import CodegenState

from leakguard.documents.scanning import NEWLINE_PATTERN, find_top_level_lines

SourceSpan = tuple[tuple[int, int], tuple[int, int]]

_NULL_CONTEXT = nullcontext()


class _AllNodesFoundError(Exception):
    """Stops code generation once every requested node is recorded."""


class _PositionRecorder(CodegenState):
    def __init__(self, tree: Module, pending_nodes: set[CSTNode]) -> None:
        """Record the nodes in `pending_nodes`, removing each from that set once it is found."""
        super().__init__(tree.default_indent, tree.default_newline)
        self.pending_nodes = pending_nodes
        self.start_indices: dict[CSTNode, int] = {}
        self.token_ranges: dict[CSTNode, tuple[int, int]] = {}
        self.add_token = self.tokens.append  # type: ignore[method-assign, assignment]

    def before_codegen(self, node: CSTNode) -> None:
        if node in self.pending_nodes:
            self.start_indices[node] = len(self.tokens)

    def after_codegen(self, node: CSTNode) -> None:
        if node in self.pending_nodes:
            self.token_ranges.setdefault(node, (self.start_indices[node], len(self.tokens)))
            self.pending_nodes.remove(node)
            if not self.pending_nodes:
                raise _AllNodesFoundError

    def record_syntactic_position(  # type: ignore[override]
        self, node: CSTNode, *, start_node: CSTNode | None = None, end_node: CSTNode | None = None
    ) -> AbstractContextManager[None]:
        return self._record_token_range(node) if node in self.pending_nodes else _NULL_CONTEXT

    @contextmanager
    def _record_token_range(self, node: CSTNode) -> Iterator[None]:
        start = len(self.tokens)
        yield
        end = len(self.tokens)
        while end > start + 1 and not self.tokens[end - 1].strip():
            end -= 1
        self.token_ranges[node] = start, end


def compute_spans(
    tree: Module,
    code: str,
    nodes: Collection[CSTNode],
    enclosing_statements: Collection[CSTNode] = (),
) -> dict[CSTNode, SourceSpan]:
    """Return the start and exclusive end of each of `nodes`, as 1-based (line, column) pairs.

    If `enclosing_statements` lists the top-level statements that contain `nodes`, only those
    statements are regenerated.
    """
    spans: dict[CSTNode, SourceSpan] = {}
    pending_nodes = set(nodes)
    # The scanner can miscount on rare input, such as a form feed before a statement.
    if enclosing_statements and len(lines := find_top_level_lines(code)) == len(tree.body):
        for statement, line in zip(tree.body, lines, strict=True):
            if statement in enclosing_statements and pending_nodes:
                leading_line_count = len(getattr(statement, "leading_lines", ()))
                spans |= _compute_subtree_spans(
                    statement, line - leading_line_count, _PositionRecorder(tree, pending_nodes)
                )
    if pending_nodes:
        spans |= _compute_subtree_spans(tree, 1, _PositionRecorder(tree, pending_nodes))
    return spans


def _compute_subtree_spans(
    node: CSTNode, line: int, recorder: _PositionRecorder
) -> dict[CSTNode, SourceSpan]:
    with suppress(_AllNodesFoundError):
        node._codegen(recorder)
    positions, column, previous_index = {}, 1, 0
    for index in sorted(
        {index for token_range in recorder.token_ranges.values() for index in token_range}
    ):
        *complete_lines, last_line = NEWLINE_PATTERN.split(
            "".join(recorder.tokens[previous_index:index])
        )
        line += len(complete_lines)
        column = len(last_line) + (1 if complete_lines else column)
        positions[index], previous_index = (line, column), index
    return {
        recorded_node: (positions[start], positions[end])
        for recorded_node, (start, end) in recorder.token_ranges.items()
    }
