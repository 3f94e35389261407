"""Handlers for polars and PySpark column expressions, and for PySpark estimators."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library import composites
from leakguard.analysis.library.aggregations import create_grouped_table
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import (
    apply_transformer,
    copy_value,
    fit_transformer,
    record_prediction,
    train_model,
)
from leakguard.analysis.library.groupby import add_group_keys
from leakguard.analysis.library.metrics import score_predictions
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_column_names, get_constant, get_polynomial
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnExpression,
    Constant,
    EstimatorValue,
    ExternalSymbol,
    Statistic,
    UnknownValue,
)
from leakguard.analysis.transfer.arithmetic import apply_elementwise, apply_window
from leakguard.analysis.transfer.deferred import defer_operation, evaluate_on_frame
from leakguard.analysis.transfer.indexing import select_columns
from leakguard.analysis.transfer.mutation import drop_columns
from leakguard.analysis.transfer.operators import apply_unary_operator
from leakguard.analysis.transfer.tables import create_opaque_result, to_table_state

_ROWWISE_FUNCTIONS = frozenset({"when", "then", "otherwise", "lit", "coalesce", "split"})


def handle_column_expression(call: LibraryCall) -> AbstractValue:
    context, name, first = call.context, call.short_name, call.get_argument(0)

    def evaluate_columns(frame: AbstractValue) -> AbstractValue:
        state = to_table_state(context, frame)
        if name == "exclude":
            return context.create_table(drop_columns(context, state, first or NONE))
        key = context.create_sequence(call.args) if name == "col" and len(call.args) > 1 else first
        return context.create_table(select_columns(context, state, key) if key else state)

    column_name = get_constant(first)
    column_reference = ColumnExpression(
        column_name if isinstance(column_name, str) and name != "exclude" else None,
        evaluate_columns,
    )
    if name in ("col", "all", "exclude"):
        return column_reference
    if name.endswith("_horizontal"):
        return ColumnExpression(
            None, lambda frame: context.get_item(frame, context.create_sequence(call.args))
        )
    if name in _ROWWISE_FUNCTIONS:
        return defer_operation(lambda *values: apply_elementwise(context, values), *call.args)
    args = list(call.args[1:])
    if name == "corr" and args and not isinstance(other_key := args[0], ColumnExpression):
        args = [ColumnExpression(None, lambda frame: context.get_item(frame, other_key))]
    if name in ("lag", "lead"):
        offset = call.get_argument(1, "offset") or Constant(1)
        name, args = (
            "shift",
            [offset if name == "lag" else apply_unary_operator(context, "-", offset)],
        )
    method = {"len": "count", "avg": "mean", "stddev": "std"}.get(name, name)
    return call_expression_method(
        context,
        first if isinstance(first, ColumnExpression) else column_reference,
        method,
        args,
        {},
    )


def call_expression_method(
    context: Context,
    expression: ColumnExpression,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    node = context.current_node
    if name == "alias":
        alias = get_constant(args[0]) if args else None
        return ColumnExpression(alias if isinstance(alias, str) else None, expression.evaluator)

    def evaluate_method(frame: AbstractValue) -> AbstractValue:
        receiver = expression.evaluator(frame)
        values = [evaluate_on_frame(arg, frame) for arg in args]
        outer_node, context.current_node = context.current_node, node
        if name == "over":
            result = _evaluate_window_expression(
                context, to_table_state(context, frame), receiver, values
            )
        elif name in _ROWWISE_FUNCTIONS:
            result = apply_elementwise(context, [receiver, *values])
        elif name == "exclude":
            result = context.create_table(
                drop_columns(
                    context, to_table_state(context, receiver), context.create_sequence(values)
                )
            )
        elif name == "not_":
            result = apply_unary_operator(context, "~", receiver)
        else:
            result = context.call_method(receiver, name, *values, **kwargs)
        context.current_node = outer_node
        return result

    return ColumnExpression(expression.name, evaluate_method)


def _evaluate_window_expression(
    context: Context, state: TableState, value: AbstractValue, keys: list[AbstractValue]
) -> AbstractValue:
    window = keys[0] if keys and isinstance(keys[0], EstimatorValue) else None
    if keys and isinstance(keys[0], UnknownValue):
        site = context.facts.receiver_sites.get(keys[0].site, keys[0].site)
        if site in context.facts.wrapper_sites:
            with context.enter_call_site(site):
                return create_opaque_result(context, context.create_table(state))
    if window is None:
        return add_group_keys(context, create_grouped_table(context, state, keys), value)
    bounds = window.params.get("rowsBetween") or window.params.get("rangeBetween")
    is_ordered = bounds or "orderBy" in window.params or window.entry.chronological
    if not is_ordered or not isinstance(value, Statistic):
        return add_group_keys(
            context, create_grouped_table(context, state, list(window.args)), value
        )
    end = context.get_item(bounds, Constant(1)) if bounds else Constant(0)
    is_lookahead = (isinstance(end, ExternalSymbol) and end.name.endswith("Following")) or (
        (offset := get_polynomial(end)) is not None and not offset.symbols and offset.sign == 1
    )
    kind = TaintKind.LOOKAHEAD if is_lookahead else TaintKind.LOOKBACK
    return context.create_table(
        apply_window(context, state.replace_columns(ColumnState()), kind, has_own_row=False)
    )


def call_spark_method(call: LibraryCall, estimator: EstimatorValue) -> AbstractValue | None:
    """Call a PySpark estimator's method: `fit` returns a new model, `transform` adds a column."""
    context, kind = call.context, estimator.entry.kind
    if call.name.startswith("set") and call.name[3:4].isupper() and call.args:
        context.heap.set_item(
            estimator, estimator.params, call.name[3].lower() + call.name[4:], call.args[0]
        )
        return estimator
    if call.name not in ("fit", "transform", "predict", "evaluate") or not call.all_arguments:
        return None
    state = call.input_table
    if kind == "scorer":
        return score_predictions(context, [state])
    if call.name == "fit":
        return _fit_spark_estimator(call, copy_value(context, estimator, keeps_state=False), state)
    if kind == "search":
        return context.call_method(
            estimator.state.best_result or context.create_unknown(),
            "transform",
            call.first_argument,
        )
    if kind == "pipeline":
        frame = call.first_argument
        for stage in composites.get_steps(estimator):
            frame = context.call_method(stage, "transform", frame)
        return frame
    inputs = _select_input_columns(context, estimator, state)
    if kind == "model" and call.name == "evaluate":
        return score_predictions(context, [record_prediction(context, estimator, inputs)])
    if kind == "model":
        return context.create_table(
            state.set_column(
                "prediction", record_prediction(context, estimator, inputs).merged_column
            )
        )
    output = apply_transformer(context, estimator, inputs).merged_column
    for name in (
        get_column_names(estimator.params.get("outputCol") or estimator.params.get("outputCols"))
        or ()
    ):
        state = state.set_column(
            name,
            output._replace(
                assigned_at=context.current_site, assembled_from=output.assembled_from or inputs
            ),
        )
    return context.create_table(state)


def _fit_spark_estimator(
    call: LibraryCall, estimator: AbstractValue, state: TableState
) -> AbstractValue:
    context = call.context
    if not isinstance(estimator, EstimatorValue):
        return estimator
    kind = estimator.entry.kind
    if kind == "search":
        composites.fit_search(call, estimator, context.create_table(state), None)
    elif kind == "pipeline":
        frame: AbstractValue = context.create_table(state)
        stages = []
        for stage in composites.get_steps(estimator):
            stages.append(context.call_method(stage, "fit", frame))
            if len(stages) < len(composites.get_steps(estimator)):
                frame = context.call_method(stages[-1], "transform", frame)
        estimator.params = {"stages": context.create_sequence(stages)}
    elif kind == "model":
        labels = select_columns(context, state, estimator.params.get("labelCol", Constant("label")))
        train_model(context, estimator, _select_input_columns(context, estimator, state), labels)
    else:
        fit_transformer(context, estimator, _select_input_columns(context, estimator, state))
    return estimator


def _select_input_columns(
    context: Context, estimator: EstimatorValue, state: TableState
) -> TableState:
    params = estimator.params
    key = params.get("inputCol") or params.get("inputCols") or params.get("featuresCol")
    return select_columns(
        context,
        state._replace(container_kind=ContainerKind.DATA_FRAME),
        key or Constant("features"),
    )
