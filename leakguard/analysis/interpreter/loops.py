"""Loop execution: unrolled over a few known values, or symbolically for all values at once."""

from collections.abc import Callable

import libcst as cst

from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.interpreter.branches import ExitKind
from leakguard.analysis.library.networks.training import filter_held_out_scores
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import convert_taint_kinds, get_polynomial
from leakguard.analysis.state.values import AbstractValue, RangeValue
from leakguard.analysis.transfer.joins import join_alternatives

MAX_UNROLLED_ITERATIONS = 120
"""The limit on the product of the iteration counts of nested unrolled loops."""


def execute_loop(
    context: Context,
    iterable: AbstractValue | None,
    execute_body: Callable[[AbstractValue], ExitKind],
) -> ExitKind:
    """Execute a loop over `iterable`, which is None for a `while` loop without a counter."""
    loop = LoopState(context.next_timestamp())
    if iterable is None:
        values: tuple[AbstractValue, ...] = (context.create_unknown(),)
    else:
        items = context.get_elements(iterable, loop)
        values, loop.is_symbolic = items.values, not items.is_exact
    if len(values) * context.control.unroll_factor > MAX_UNROLLED_ITERATIONS and len(values) > 1:
        values = (join_alternatives(context, values[:MAX_UNROLLED_ITERATIONS]),)
        loop.is_symbolic = True
    outer_unroll_factor = context.control.unroll_factor
    context.control.unroll_factor *= max(len(values), 1)
    with context.enter_loop(loop):
        exit_kind = _execute_iterations(context, loop, values, execute_body)
    context.control.unroll_factor = outer_unroll_factor
    early_stopping_taints = convert_taint_kinds(
        loop.exit_taints, [TaintKind.MODEL_SELECTION], TaintKind.EARLY_STOPPING
    )
    for model in loop.trained_models if early_stopping_taints else ():
        context.heap.set_attribute(
            model,
            "state",
            model.state._replace(fit_taints=model.state.fit_taints | early_stopping_taints),
        )
    is_definite_exit = exit_kind in (ExitKind.RETURN, ExitKind.RAISE) and not loop.is_symbolic
    return exit_kind if is_definite_exit else ExitKind.NORMAL


def _execute_iterations(
    context: Context,
    loop: LoopState,
    values: tuple[AbstractValue, ...],
    execute_body: Callable[[AbstractValue], ExitKind],
) -> ExitKind:
    evaluation_count = len(context.facts.evaluations)
    prediction_count = len(context.facts.predictions)
    for value in values:
        exit_kind = execute_body(value)
        loop.iteration += 1
        if exit_kind not in (ExitKind.NORMAL, ExitKind.CONTINUE):
            return exit_kind
    # A second iteration exposes the comparison of a score with the running best.
    is_scoring = len(context.facts.evaluations) > evaluation_count and not loop.is_over_rows
    is_scoring |= len(context.facts.predictions) > prediction_count and loop.is_over_folds
    # A loop over training batches may evaluate the network every few steps.
    is_scoring |= (
        loop.is_over_batches
        and bool(loop.trained_models)
        and bool(filter_held_out_scores(context, context.facts.evaluations[evaluation_count:]))
    )
    if (
        len(values) == 1
        and loop.is_symbolic
        and is_scoring
        and not context.control.is_second_iteration
    ):
        context.control.is_second_iteration = True
        loop.iteration_started_at = context.next_timestamp()
        execute_body(values[0])
        context.control.is_second_iteration = False
    return ExitKind.NORMAL


def find_loop_counter(context: Context, node: cst.While) -> tuple[str, RangeValue] | None:
    """Return the name and range of `i` in `while i + offset < limit: ...; i += step`."""
    match node.test:
        case cst.Comparison(
            left=(cst.Name() as counter)
            | cst.BinaryOperation(left=cst.Name() as counter, operator=cst.Add()) as left,
            comparisons=[
                cst.ComparisonTarget(cst.LessThan() | cst.LessThanEqual(), comparator=right)
            ],
        ) if increment := _find_increment(node, counter.value):
            start, position, limit, step = (
                get_polynomial(context.evaluate_expression(expression))
                for expression in (counter, left, right, increment)
            )
            if start and position and limit and step:
                return counter.value, RangeValue(start, limit - position + start, step)
    return None


def _find_increment(node: cst.While, name: str) -> cst.BaseExpression | None:
    """Return the amount that every iteration adds to the variable `name`."""
    for line in node.body.body:
        for statement in line.body if isinstance(line, cst.SimpleStatementLine) else [line]:
            match statement:
                case cst.AugAssign(
                    cst.Name(target),
                    cst.AddAssign(),
                    cst.Integer() | cst.Name() | cst.Attribute() as increment,
                ) if target == name:
                    return increment
    return None
