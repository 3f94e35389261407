"""Statement execution: one handler for each node type."""

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from leakguard.analysis.interpreter.branches import ExitKind, execute_branches, is_score_comparison
from leakguard.analysis.interpreter.containers import extend_sequence
from leakguard.analysis.interpreter.frameworks.registry import register_definition
from leakguard.analysis.interpreter.functions import define_class, define_function
from leakguard.analysis.interpreter.iteration import unpack_value
from leakguard.analysis.interpreter.loops import execute_loop, find_loop_counter
from leakguard.analysis.interpreter.modules import bind_name
from leakguard.analysis.interpreter.targets import assign_target, delete_target
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    filter_selection_taints,
    resolve_value,
)
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    DeferredImport,
    InstanceValue,
    SequenceValue,
)
from leakguard.analysis.transfer import operators
from leakguard.analysis.transfer.imprecision import record_unhandled_node
from leakguard.analysis.transfer.scoring import record_score_reports


def execute_block(context: Context, statements: Sequence[cst.CSTNode]) -> ExitKind:
    for index, statement in enumerate(statements):
        context.current_node = statement
        if type(statement) is cst.If:
            exit_kind, has_executed_remainder = _execute_if_statement(
                context, statement, statements, index + 1
            )
            if has_executed_remainder:
                return exit_kind
        else:
            handler = STATEMENT_HANDLERS.get(type(statement), _handle_unknown_statement)
            exit_kind = handler(context, statement) or ExitKind.NORMAL
        if exit_kind is not ExitKind.NORMAL:
            return exit_kind
    return ExitKind.NORMAL


def _execute_if_statement(
    context: Context, node: cst.If, block: Sequence[cst.CSTNode], next_index: int
) -> tuple[ExitKind, bool]:
    condition = context.evaluate_expression(node.test)
    else_statements: Sequence[cst.CSTNode] = ()
    if node.orelse:
        else_statements = (
            [node.orelse] if isinstance(node.orelse, cst.If) else node.orelse.body.body
        )
    # After `if ...: continue`, the remainder of the block is the else branch.
    last_statement = _get_last_statement(node.body)
    is_remainder_else_branch = not node.orelse and (
        isinstance(last_statement, cst.Continue)
        or (is_score_comparison(condition) and isinstance(last_statement, cst.Break | cst.Return))
    )
    if is_remainder_else_branch:
        else_statements = block[next_index:]
    context.current_node = node.test
    exit_kind = execute_branches(
        context,
        condition,
        lambda: execute_block(context, node.body.body),
        lambda: execute_block(context, else_statements),
    )
    return exit_kind, is_remainder_else_branch


def _get_last_statement(suite: cst.BaseSuite) -> cst.CSTNode | None:
    last = suite.body[-1] if suite.body else None
    return last.body[-1] if isinstance(last, cst.SimpleStatementLine) else last


def _handle_unknown_statement(context: Context, node: cst.CSTNode) -> None:
    record_unhandled_node(context, node)


def _skip_statement(context: Context, node: cst.CSTNode) -> None:
    return None


def _handle_expression_statement(context: Context, node: cst.Expr) -> None:
    context.calls.discarded_node = node.value
    value = context.evaluate_expression(node.value)
    if context.current_frame.caller is None:
        # A notebook displays a top-level expression, and a script may be an exported notebook.
        context.current_node = node.value
        record_score_reports(context, value)


def _handle_assignment(context: Context, node: cst.Assign) -> None:
    value = context.evaluate_expression(node.value)
    for target in node.targets:
        context.current_node = node
        assign_target(context, target.target, value)


def _handle_annotated_assignment(context: Context, node: cst.AnnAssign) -> None:
    if node.value:
        value = context.evaluate_expression(node.value)
        context.current_node = node
        assign_target(context, node.target, value)


def _handle_augmented_assignment(context: Context, node: cst.AugAssign) -> None:
    left, right = context.evaluate_expression(node.target), context.evaluate_expression(node.value)
    context.current_node = node
    operator = operators.get_operator_symbol(node.operator)
    if operator == "+" and isinstance(left, SequenceValue):
        extend_sequence(context, left, right)
    elif isinstance(left, Constant) and any(
        loop.is_symbolic for loop in context.control.loop_stack
    ):
        # A counter in a symbolic loop has no constant value.
        assign_target(
            context,
            node.target,
            operators.apply_binary_operator(
                context, operator, context.create_unknown(), resolve_value(right)
            ),
        )
    else:
        assign_target(
            context,
            node.target,
            operators.apply_binary_operator(
                context, operator, resolve_value(left), resolve_value(right)
            ),
        )


def _handle_return(context: Context, node: cst.Return) -> ExitKind:
    context.current_frame.return_values.append(
        context.evaluate_expression(node.value) if node.value else NONE
    )
    return ExitKind.RETURN


def _handle_for_loop(context: Context, node: cst.For) -> ExitKind:
    def execute_body(element: AbstractValue) -> ExitKind:
        context.current_node = node.target
        assign_target(context, node.target, element)
        return execute_block(context, node.body.body)

    iterable = context.evaluate_expression(node.iter)
    context.current_node = node.iter
    return _execute_else_clause(context, node, execute_loop(context, iterable, execute_body))


def _execute_else_clause(
    context: Context, node: cst.For | cst.While, loop_exit_kind: ExitKind
) -> ExitKind:
    """Execute a loop's `else` clause as a branch, since a `break` may skip it."""
    if not (else_clause := node.orelse) or loop_exit_kind is not ExitKind.NORMAL:
        return loop_exit_kind
    return execute_branches(
        context,
        context.create_unknown(),
        lambda: execute_block(context, else_clause.body.body),
        lambda: ExitKind.NORMAL,
    )


def _handle_while_loop(context: Context, node: cst.While) -> ExitKind:
    counter_name, counter_range = find_loop_counter(context, node) or ("", None)

    def execute_body(counter: AbstractValue) -> ExitKind:
        if counter_name:
            bind_name(context, counter_name, counter)
        condition = context.evaluate_expression(node.test)
        context.current_node = node.test
        exit_kind = execute_branches(
            context,
            condition,
            lambda: execute_block(context, node.body.body),
            lambda: ExitKind.BREAK,
        )
        if context.control.is_second_iteration:
            context.control.loop_stack[-1].exit_taints |= filter_selection_taints(
                collect_taints(context.evaluate_expression(node.test))
            )
        return exit_kind

    return _execute_else_clause(context, node, execute_loop(context, counter_range, execute_body))


def _handle_with_statement(context: Context, node: cst.With) -> ExitKind:
    for item in node.items:
        value = context.evaluate_expression(item.item)
        if isinstance(value, InstanceValue):
            value = context.call_method(value, "__enter__")
        if item.asname:
            assign_target(context, item.asname.name, value)
    return execute_block(context, node.body.body)


def _handle_try_statement(context: Context, node: cst.Try | cst.TryStar) -> ExitKind:
    exit_kind = execute_block(context, node.body.body)
    if exit_kind is ExitKind.NORMAL and node.orelse:
        exit_kind = execute_block(context, node.orelse.body.body)
    for handler in node.handlers:
        if exit_kind is ExitKind.RAISE:
            exit_kind = execute_block(context, handler.body.body)
            continue
        # Assume that the body succeeds; interpret the handler only to find leaks inside it.
        return_values = list(context.current_frame.return_values)
        with context.heap.begin_transaction(context.next_timestamp()):
            execute_block(context, handler.body.body)
        context.current_frame.return_values[:] = return_values
    finally_exit_kind = (
        execute_block(context, node.finalbody.body.body) if node.finalbody else ExitKind.NORMAL
    )
    return exit_kind if finally_exit_kind is ExitKind.NORMAL else finally_exit_kind


def _bind_pattern(context: Context, pattern: cst.CSTNode, subject: AbstractValue) -> None:
    """Bind the names that `pattern` captures from `subject`."""
    match pattern:
        case cst.MatchAs(pattern=inner_pattern, name=name):
            if inner_pattern:
                _bind_pattern(context, inner_pattern, subject)
            if name:
                assign_target(context, name, subject)
        case cst.MatchStar(name=cst.Name() as name):
            assign_target(context, name, subject)
        case cst.MatchOr(patterns=elements):
            _bind_pattern(context, elements[0].pattern, subject)
        case cst.MatchList(patterns=items) | cst.MatchTuple(patterns=items) if items:
            star_indices = (i for i, item in enumerate(items) if isinstance(item, cst.MatchStar))
            values = unpack_value(context, subject, len(items), next(star_indices, None))
            for item, value in zip(items, values, strict=True):
                _bind_pattern(
                    context, item if isinstance(item, cst.MatchStar) else item.value, value
                )
        case cst.MatchMapping(elements=entries):
            for entry in entries:
                key = context.evaluate_expression(entry.key)
                _bind_pattern(context, entry.pattern, context.get_item(subject, key))
        case cst.MatchClass(kwds=keywords):
            for keyword in keywords:
                attribute = context.get_attribute(subject, keyword.key.value)
                _bind_pattern(context, keyword.pattern, attribute)


def _handle_match_statement(context: Context, node: cst.Match) -> ExitKind:
    subject = context.evaluate_expression(node.subject)

    def execute_cases_from(index: int) -> ExitKind:
        if index == len(node.cases):
            return ExitKind.NORMAL
        case = node.cases[index]
        condition: AbstractValue = context.create_unknown()
        _bind_pattern(context, case.pattern, subject)
        if isinstance(case.pattern, cst.MatchValue) and not case.guard:
            condition = operators.apply_comparison(
                context, "==", subject, context.evaluate_expression(case.pattern.value)
            )
        elif isinstance(case.pattern, cst.MatchAs) and not case.pattern.pattern and not case.guard:
            condition = Constant(True)
        return execute_branches(
            context,
            condition,
            lambda: execute_block(context, case.body.body),
            lambda: execute_cases_from(index + 1),
        )

    return execute_cases_from(0)


def _handle_definition(context: Context, node: cst.FunctionDef | cst.ClassDef) -> None:
    is_function = isinstance(node, cst.FunctionDef)
    value = (
        define_function(context, node)
        if isinstance(node, cst.FunctionDef)
        else define_class(context, node)
    )
    if is_function and getattr(value, "decorators", frozenset()) & {"setter", "deleter"}:
        return
    if not context.current_frame.is_class_body:
        context.calls.pending_definitions.append(value)
    bind_name(context, node.name.value, register_definition(context, value))


def _get_dotted_name(node: cst.BaseExpression | None) -> str:
    if isinstance(node, cst.Attribute):
        return f"{_get_dotted_name(node.value)}.{node.attr.value}"
    return node.value if isinstance(node, cst.Name) else ""


def _handle_import(context: Context, node: cst.Import | cst.LazyImport) -> None:
    for alias in node.names:
        name = (
            _get_dotted_name(alias.name)
            if alias.asname
            else _get_dotted_name(alias.name).partition(".")[0]
        )
        bind_name(
            context,
            _get_dotted_name(alias.asname.name) if alias.asname else name,
            DeferredImport(context.current_frame.unit.source, name),
        )


def _handle_import_from(context: Context, node: cst.ImportFrom | cst.LazyImportFrom) -> None:
    module = context.current_frame.unit.source, _get_dotted_name(node.module), len(node.relative)
    if isinstance(node.names, cst.ImportStar):
        context.current_frame.scope.star_imports.append(DeferredImport(*module))
        return
    for alias in node.names:
        name = _get_dotted_name(alias.name)
        bind_name(
            context,
            _get_dotted_name(alias.asname.name) if alias.asname else name,
            DeferredImport(*module, name),
        )


def _handle_scope_declaration(context: Context, node: cst.Global | cst.Nonlocal) -> None:
    scope, *outer_scopes = context.current_frame.scope.iter_scope_chain()
    for name in (item.name.value for item in node.names):
        defining_scopes = (
            []
            if isinstance(node, cst.Global)
            else [outer_scope for outer_scope in outer_scopes if name in outer_scope.bindings]
        )
        scope.nonlocal_scopes[name] = (defining_scopes or outer_scopes[-1:] or [scope])[0]


def _handle_assert(context: Context, node: cst.Assert) -> None:
    report_count = len(context.facts.score_reports)
    context.evaluate_expression(node.test)
    del context.facts.score_reports[report_count:]


STATEMENT_HANDLERS: dict[type, Callable[[Context, Any], ExitKind | None]] = {
    cst.SimpleStatementLine: lambda context, node: execute_block(context, node.body),
    cst.Expr: _handle_expression_statement,
    cst.Assign: _handle_assignment,
    cst.AnnAssign: _handle_annotated_assignment,
    cst.AugAssign: _handle_augmented_assignment,
    cst.Return: _handle_return,
    cst.Raise: lambda context, node: ExitKind.RAISE if context.current_frame.caller else None,
    cst.Break: lambda context, node: ExitKind.BREAK,
    cst.Continue: lambda context, node: ExitKind.CONTINUE,
    cst.Del: lambda context, node: delete_target(context, node.target),
    cst.For: _handle_for_loop,
    cst.While: _handle_while_loop,
    cst.With: _handle_with_statement,
    cst.Try: _handle_try_statement,
    cst.TryStar: _handle_try_statement,
    cst.Match: _handle_match_statement,
    cst.FunctionDef: _handle_definition,
    cst.ClassDef: _handle_definition,
    cst.Import: _handle_import,
    cst.LazyImport: _handle_import,
    cst.ImportFrom: _handle_import_from,
    cst.LazyImportFrom: _handle_import_from,
    cst.If: lambda context, node: execute_block(context, [node]),
    cst.Pass: _skip_statement,
    cst.TypeAlias: _skip_statement,
    cst.Global: _handle_scope_declaration,
    cst.Nonlocal: _handle_scope_declaration,
    cst.Assert: _handle_assert,
}
