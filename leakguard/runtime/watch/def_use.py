"""Def-use traversal of the source, from the expression that a frame is executing.

Arithmetic cannot be intercepted without changing what `predict` and `score` return. So this module
traces a value through names, containers, calls and returns; `use_queries` defines the uses to find.
"""

import ast
import inspect
import linecache
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FrameType

from leakguard.runtime.base.user_code import is_user_file
from leakguard.runtime.watch.scopes import AstScope, find_scope, get_callee_name
from leakguard.runtime.watch.sites import BytecodeSite, iter_frames

_MAX_CALL_DEPTH = 4


@dataclass(frozen=True, slots=True)
class TrackedValue:
    state: str = ""
    """The effect of the operations so far. Each `UseQuery` subclass defines its states."""
    tuple_index: int | None = None
    """The index of the value in the tuple that contains it."""
    is_row_subset: bool = False
    """Whether a subset of the rows has been selected."""


class UseQuery(ABC):
    """Traces one value through one function. The trace methods return whether a use matches."""

    def __init__(
        self,
        scope: AstScope,
        global_variables: Mapping[str, object],
        producer_name: str,
        depth: int,
    ) -> None:
        self.scope = scope
        self.global_variables = global_variables
        self.producer_name = producer_name
        """The name of the call that produced the value."""
        self.returned_value: TrackedValue | None = None
        self._depth = depth
        self._visited: set[tuple[ast.AST, TrackedValue]] = set()

    @abstractmethod
    def handle_operand(
        self, node: ast.AST, parent: ast.AST | None, value: TrackedValue
    ) -> bool | None:
        """Handle `node` as an operand of `parent`. Return None to apply the default rules."""

    @abstractmethod
    def handle_operation(
        self, name: str, result: ast.expr, operands: list[ast.expr], value: TrackedValue
    ) -> bool:
        """Handle the library function or attribute `name`, applied to `value` and `operands`."""

    def can_enter_call(self, operands: list[ast.expr], value: TrackedValue) -> bool:
        """Return whether to trace `value`, passed with `operands`, into a user function or loop."""
        return True

    def trace_value(self, node: ast.AST, value: TrackedValue) -> bool:
        if (node, value) in self._visited:
            return False
        self._visited.add((node, value))
        parent = self.scope.get_parent(node)
        if (is_match := self.handle_operand(node, parent, value)) is not None:
            return is_match
        match parent:
            case ast.Attribute(attr=name):
                call = self.scope.get_parent(parent)
                if isinstance(call, ast.Call) and call.func is parent:
                    return self.handle_operation(name, call, _get_arguments(call), value)
                return self.handle_operation(name, parent, [], value)
            case ast.Call() if node is not parent.func:
                return self._trace_argument(node, parent, value)
            case ast.keyword() if isinstance(call := self.scope.get_parent(parent), ast.Call):
                return self._trace_argument(node, call, value)
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                return self.trace_binding(target, value)
            case ast.AugAssign(target=target):
                return self.trace_binding(target, value)
            case ast.NamedExpr(target=target):
                return self.trace_binding(target, value) or self.trace_value(parent, value)
            case ast.Return() | ast.Yield() | ast.Lambda():
                self.returned_value = value
            case ast.Tuple(elts=items) if isinstance(node, ast.expr):
                return self.trace_value(parent, replace(value, tuple_index=items.index(node)))
            case ast.expr():
                return self.trace_value(parent, value)
        return False

    def trace_binding(self, target: ast.expr, value: TrackedValue) -> bool:
        if isinstance(target, ast.Tuple):
            if value.tuple_index is None or value.tuple_index >= len(target.elts):
                return False
            target, value = target.elts[value.tuple_index], replace(value, tuple_index=None)
        return any(self.trace_value(use, value) for use in self.scope.iter_uses(target))

    def resolve_global(self, node: ast.expr) -> object:
        """Return the global object that a name or a module attribute refers to, or None."""
        match node:
            case ast.Name(id=name):
                return self.global_variables.get(name)
            case ast.Attribute(value=owner, attr=name) if inspect.ismodule(
                self.resolve_global(owner)
            ):
                return vars(self.resolve_global(owner)).get(name)
        return None

    def _trace_argument(self, node: ast.AST, call: ast.Call, value: TrackedValue) -> bool:
        name = get_callee_name(call)
        operands = [argument for argument in _get_arguments(call) if argument is not node]
        if isinstance(call.func, ast.Attribute):
            if name in ("append", "extend"):
                return self.trace_binding(call.func.value, value)
            operands.append(call.func.value)
        if self.can_enter_call(operands, value):
            loop = self.scope.get_parent(call)
            if name == "zip" and isinstance(loop, ast.For | ast.comprehension):
                tuple_index = next(
                    (index for index, argument in enumerate(call.args) if argument is node), None
                )
                return self.trace_binding(loop.target, replace(value, tuple_index=tuple_index))
            if callee_query := self._create_callee_query(call.func):
                parameter = callee_query.scope.resolve_parameter(call, node)
                return callee_query.trace_binding(parameter, value) or (
                    callee_query.returned_value is not None
                    and self.trace_value(call, callee_query.returned_value)
                )
        return self.handle_operation(name, call, operands, value)

    def _create_callee_query(self, node: ast.expr) -> UseQuery | None:
        """Create a query of this type for the user's function or method that `node` names."""
        scope, global_variables = self.scope.find_callee_scope(node), self.global_variables
        callee = self.resolve_global(node)
        if (
            scope is None
            and inspect.isfunction(callee)
            and is_user_file(callee.__code__.co_filename)
        ):
            scope, global_variables = AstScope.from_function(callee), callee.__globals__
        if scope is None or self._depth == _MAX_CALL_DEPTH:
            return None
        return type(self)(scope, global_variables, self.producer_name, self._depth + 1)


def _get_arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


_QUERY_RESULTS: dict[tuple[BytecodeSite, type[UseQuery], TrackedValue], TrackedValue | bool] = {}


def has_matching_use(frame: FrameType | None, query_type: type[UseQuery], state: str = "") -> bool:
    """Return whether the value that `frame` is computing has a use that `query_type` matches.

    A returned value is traced into the callers of `frame`.
    """
    result: TrackedValue | bool = TrackedValue(state)
    for caller in iter_frames(frame):
        if isinstance(result, bool):
            break
        if is_user_file(caller.f_code.co_filename):
            key = BytecodeSite.from_frame(caller), query_type, result
            if key not in _QUERY_RESULTS:
                _QUERY_RESULTS[key] = _evaluate_query(caller, query_type, result)
            result = _QUERY_RESULTS[key]
    return result is True


def _evaluate_query(
    frame: FrameType, query_type: type[UseQuery], value: TrackedValue
) -> TrackedValue | bool:
    """Return True if a use in `frame` matches, or else the value that it returns, or False."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    scope_and_node = find_scope(source, BytecodeSite.from_frame(frame).span)
    if scope_and_node is None:
        return False
    scope, node = scope_and_node
    # Reading `f_locals` too would keep the frame's variables alive after they are deleted.
    query = query_type(scope, frame.f_globals, get_callee_name(node), depth=0)
    return query.trace_value(node, value) or query.returned_value or False
