"""Finds the definitions and uses of variables in a running function.

This uses `ast`, not libcst: the code is known to compile, and `ast` positions match those of the
bytecode.
"""

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_VariableNode = ast.Name | ast.Attribute | ast.Subscript


class AstScope:
    """A function, or a module's top level."""

    def __init__(self, root: ast.AST, parents: dict[ast.AST, ast.AST]) -> None:
        self._root = root
        self._parents = parents
        self._variables: dict[str, list[_VariableNode]] = {}
        for node in ast.walk(root):
            if isinstance(node, _VariableNode):
                self._variables.setdefault(_normalize_variable_name(node), []).append(node)

    @classmethod
    def from_function(cls, function: FunctionType) -> AstScope | None:
        code = function.__code__
        parents = _build_parent_map("".join(linecache.getlines(code.co_filename)))
        for node in parents:
            if isinstance(node, _FunctionNode):
                first_line = min(
                    part.lineno for part in [node, *getattr(node, "decorator_list", [])]
                )
                if first_line == code.co_firstlineno:
                    return cls(node, parents)
        return None

    def get_parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def resolve_parameter(self, call: ast.Call, argument: ast.AST) -> ast.expr:
        """Return a name node for the parameter that receives `argument` of `call`."""
        assert isinstance(self._root, _FunctionNode)
        positional = [
            parameter.arg for parameter in [*self._root.args.posonlyargs, *self._root.args.args]
        ]
        names = dict(zip(call.args, (name for name in positional if name != "self"), strict=False))
        names |= {keyword.value: keyword.arg for keyword in call.keywords if keyword.arg}
        name = next((name for node, name in names.items() if node is argument), "")
        return ast.Name(name, ast.Store(), lineno=self._root.lineno, col_offset=0)

    def iter_uses(self, target: ast.expr) -> Iterator[ast.expr]:
        """Yield the later reads of `target`, up to the statement that reassigns it."""
        while isinstance(target, ast.Subscript) and not _has_string_key(target):
            target = target.value
        nodes = self._variables.get(_normalize_variable_name(target), [])
        assignment = self.get_parent(target)
        if isinstance(assignment, ast.Tuple):
            assignment = self.get_parent(assignment)
        start = (
            _get_end_position(assignment)
            if isinstance(assignment, ast.Assign)
            else (target.lineno, 0)
        )
        reassignment_ends = (
            _get_end_position(self._parents[node])
            for node in nodes
            if isinstance(self._parents[node], ast.Assign)
            and isinstance(node.ctx, ast.Store)
            and _get_end_position(node) > start
            and not self._is_conditional_assignment(node, target)
        )
        stop = min(reassignment_ends, default=_get_end_position(None))
        for node in nodes:
            is_in_comprehension = self._is_in_same_comprehension(node, target)
            if isinstance(node.ctx, ast.Load) and (
                start <= _get_end_position(node) <= stop or is_in_comprehension
            ):
                yield node

    def iter_source_nodes(self, expression: ast.expr) -> Iterator[ast.AST]:
        """Yield the nodes of `expression` and, transitively, of the values of its variables."""
        pending, visited = [expression], set()
        while pending:
            for node in ast.walk(pending.pop()):
                yield node
                if (
                    isinstance(node, _VariableNode)
                    and (name := _normalize_variable_name(node)) not in visited
                ):
                    visited.add(name)
                    parents = map(self.get_parent, self._variables.get(name, []))
                    pending += [
                        parent.value
                        for parent in parents
                        if isinstance(parent, ast.Assign)
                        and any(
                            _normalize_variable_name(target) == name for target in parent.targets
                        )
                    ]

    def has_assignment(self, name: str) -> bool:
        return any(isinstance(node.ctx, ast.Store) for node in self._variables.get(name, []))

    def is_scalar(self, name: str) -> bool:
        """Return whether `name` is a loop variable or a literal, and no attribute of it is used."""
        nodes = self._variables.get(name, [])
        if any(isinstance(self.get_parent(node), ast.Attribute) for node in nodes):
            return False
        for node in nodes:
            match self.get_parent(node):
                case ast.For(target=target) | ast.comprehension(target=target) if target is node:
                    return True
                case ast.Assign(value=ast.Constant(value=int() | float() | str())):
                    return True
        return False

    def find_callee_scope(self, callee: ast.expr) -> AstScope | None:
        """Return the scope of the nested function, or the method of `self`, that `callee` names."""
        match callee:
            case ast.Name(id=name):
                owner: ast.AST | None = self._root
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                owner = self.get_parent(self._root)
            case _:
                return None
        for node in ast.iter_child_nodes(owner) if owner else ():
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return AstScope(node, self._parents)
        return None

    def _iter_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while (parent := self.get_parent(node)) is not None:
            yield parent
            node = parent

    def _is_conditional_assignment(self, reassigned: ast.AST, target: ast.AST) -> bool:
        """Return whether the assignment to `reassigned` is in a branch, so that it may not run."""
        statement = self._parents[reassigned]
        return isinstance(self.get_parent(statement), ast.If | ast.ExceptHandler) and (
            statement not in self._iter_ancestors(target)
        )

    def _is_in_same_comprehension(self, use: ast.AST, target: ast.AST) -> bool:
        loop = next(
            (node for node in self._iter_ancestors(target) if isinstance(node, ast.comprehension)),
            None,
        )
        return loop is not None and self._parents[loop] in self._iter_ancestors(use)


def find_scope(source: str, span: tuple[int | None, ...]) -> tuple[AstScope, ast.expr] | None:
    """Return the enclosing scope and the expression of the instruction at `span`, or None."""
    parents = _build_parent_map(source)
    _, last_line, _, end = span
    # Only the end is reliable: the span of a method call starts on the line of the method's name.
    candidates = (
        candidate for candidate in parents if isinstance(candidate, ast.Call | ast.Attribute)
    )
    node = next(
        (
            candidate
            for candidate in reversed(list(candidates))
            if _get_end_position(candidate) == (last_line, end)
        ),
        None,
    )
    if node is None:
        return None
    root = parents[node]
    while not isinstance(root, _FunctionNode | ast.Module):
        root = parents[root]
    return AstScope(root, parents), node


def get_callee_name(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", "") or getattr(function, "id", "")


@lru_cache(maxsize=16)
def _build_parent_map(source: str) -> dict[ast.AST, ast.AST]:
    try:
        # Python already issued these warnings at compile time.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError:  # The file was edited after it was imported.
        return {}
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def _normalize_variable_name(node: ast.expr) -> str:
    """Return the source of `node`, with `frame["p"]` normalised to `frame.p`."""
    match node:
        case ast.Subscript(value=owner, slice=ast.Constant(value=str(key))):
            return f"{_normalize_variable_name(owner)}.{key}"
    return ast.unparse(node)


def _has_string_key(node: ast.Subscript) -> bool:
    return isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)


def _get_end_position(node: ast.AST | None) -> tuple[float, int]:
    return getattr(node, "end_lineno", float("inf")), getattr(node, "end_col_offset", 0)
