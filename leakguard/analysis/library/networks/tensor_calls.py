"""Functions and methods that receive tensors, whether or not the catalog describes them."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    find_tables,
    get_column_names,
    resolve_value,
)
from leakguard.analysis.state.table_state import NO_COLUMNS, ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    FALSE,
    NONE,
    AbstractValue,
    Constant,
    ExternalSymbol,
    Statistic,
    SymbolicNumber,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.inferred_scores import find_recent_output
from leakguard.analysis.transfer.positions import select_unknown_subset
from leakguard.analysis.transfer.scoring import record_score_reports
from leakguard.analysis.transfer.tables import to_table_value
from leakguard.catalog import Entry
from leakguard.catalog.networks import (
    ACCUMULATOR_METHODS,
    TENSOR_LIBRARIES,
    is_loss_name,
    is_size_name,
)

_ELEMENTWISE_KINDS = frozenset(
    "rowwise operator table list transpose matmul stack beside fill lookup member where".split()
)
_REDUCING_KINDS = frozenset({"statistic", "count", "association"})
_WITHIN_BATCH_KINDS = frozenset(
    "apply assign bins chunks delete difference distinct drop explode filter fit_transform head "
    "lag permutation pop repeat sample select shuffle slice smooth sort tail take window windows"
    .split()
)  # fmt: skip
"""On a batch or on predictions, these rearrange values and define no split or time series."""

_OPERATORS_BY_NAME = {
    **dict.fromkeys(("eq", "equal", "isclose"), "=="),
    **dict.fromkeys(("ne", "not_equal"), "!="),
    **dict.fromkeys(("sub", "subtract"), "-"),
    "logical_or": "|",
}
_NUMBER_CONVERSIONS = ("item", "builtins.float", "builtins.int", "builtins.round")
_BUILTIN_KINDS = {
    **dict.fromkeys(("abs", "float", "int", "list", "round", "sorted", "tuple"), "rowwise"),
    **dict.fromkeys(("all", "any", "max", "min", "sum"), "statistic"),
}


def call_tensor_function(
    context: Context, name: str, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> AbstractValue | None:
    """Call the library function `name`. Return None if no argument makes it a tensor operation."""
    library, _, short_name = name.partition(".")
    if name == "torch.is_tensor" and args and isinstance(args[0], SymbolicNumber):
        return FALSE
    if name == "builtins.next" and args:
        return get_next_batch(context, args[0])
    if name == "builtins.print" and any(map(tensors.is_compared, args)):
        record_score_reports(context, *(tensors.convert_to_score(context, arg) for arg in args))
    if library == "builtins":
        kind = _BUILTIN_KINDS.get(short_name)
        if kind is None or not any(map(tensors.is_tensor, args)):
            return None
        if short_name in ("max", "min") and len(args) > 1:
            scores = [tensors.convert_to_score(context, arg) for arg in args]
            if not any(map(tensors.is_tensor, scores)):
                return context.call_value(ExternalSymbol(name), scores, kwargs)
        return _apply_operation(context, Entry(kind), name, args, kwargs)  # type: ignore[arg-type]
    entry = context.catalog.get_entry(name)
    if entry and entry.kind not in _ELEMENTWISE_KINDS | _REDUCING_KINDS | _WITHIN_BATCH_KINDS:
        return None
    if not tensors.find_tensors(context, *args, *kwargs.values()):
        return None
    if entry is None and (library not in TENSOR_LIBRARIES or is_loss_name(name)):
        return call_unknown_on_tensors(context, [*args, *kwargs.values()])
    return _apply_operation(context, entry, name, args, kwargs)


def get_next_batch(context: Context, iterator: AbstractValue) -> AbstractValue | None:
    """Return the next batch of a loader. Repeated calls are assumed to reach all of its rows."""
    state = iterator.state if isinstance(iterator, TableValue) else None
    if state is None or state.container_kind is not ContainerKind.DATA_LOADER:
        return None
    if not context.control.loop_stack:
        state = state.replace_rows(select_unknown_subset(context, state.rows))
    for loop in context.control.loop_stack[-1:]:
        loop.is_over_batches = True
    return tensors.create_batch(context, state)


def call_tensor_method(
    context: Context,
    tensor: TableValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    if name in ("nelement", "numel"):
        return context.get_attribute(tensor, name)  # Each call gives the same symbol.
    if is_size_name(name):
        return context.create_unknown()
    if name in ("size", "__len__"):
        shape = context.get_attribute(tensor, "shape")
        return (
            context.get_item(shape, args[0] if args else Constant(0))
            if args or name != "size"
            else shape
        )
    if name in ("get", "pop") and args:
        return context.get_item(tensor, args[0])
    if name in ("items", "keys", "values") and not args:
        key = context.create_unknown()
        element = {"keys": key, "values": tensor}.get(name) or context.create_sequence(
            [key, tensor]
        )
        return context.create_sequence([element], is_exact=False)
    if name in ("to", "cuda", "cpu", "pin_memory"):
        return tensor
    if name in ("append", "extend", "add_", "copy_") and tensors.find_tensors(context, *args):
        state = tensors.combine_tensors(context, [tensor, *args], is_union=True)
        context.heap.set_attribute(tensor, "state", state)
        return tensor
    entry = context.catalog.get_method_entry(name)
    if entry and entry.kind not in _ELEMENTWISE_KINDS | _REDUCING_KINDS | _WITHIN_BATCH_KINDS:
        entry = entry if entry.kind in ("split", "batches", "save") else None
        if entry:
            return None
    return _apply_operation(context, entry, name, [tensor, *args], kwargs)


def _apply_operation(
    context: Context,
    entry: Entry | None,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    values, short_name = [*args, *kwargs.values()], name.rpartition(".")[2]
    kind = entry.kind if entry else "rowwise"
    states = tensors.find_tensors(context, *values)
    has_predictions = any(state.merged_column.predictions for state in states)
    is_batch = tensors.is_in_batch_loop(context)
    if entry and (entry.frame or not (kind in _ELEMENTWISE_KINDS or has_predictions or is_batch)):
        is_graph = states[0].rows.source in context.networks.graph_sources
        if not is_graph or kind in ("shuffle", "sample", "take", "chunks") or entry.frame:
            return None
    if not is_batch and kind in ("fit_transform", "sample", "shuffle"):
        return None
    if name in _NUMBER_CONVERSIONS and args:
        return tensors.convert_to_score(context, args[0])
    if short_name in _OPERATORS_BY_NAME and len(args) > 1:
        operator = _OPERATORS_BY_NAME[short_name]
        if result := tensors.apply_tensor_operator(context, operator, args[0], args[1]):
            return result
    if args and collect_scores(args[0]) and kind != "where":
        return Statistic(collect_taints(args[0]), collect_scores(*values))
    if kind in ("stack", "beside", "table"):
        is_mixed = any(not table.state.is_tensor for table in find_tables(*values))
        if is_mixed and not is_batch and not has_predictions:
            return None
        return tensors.create_tensor(context, tensors.combine_tensors(context, values, True))
    if short_name in ("view_as", "expand_as", "type_as", "reshape_as"):
        values = values[:1]
    state = tensors.compare_tensors(context, values)
    if entry and kind in _REDUCING_KINDS:
        axis = kwargs.get("dim") or kwargs.get("axis") or (*args[1:], NONE)[0]
        return _reduce_tensor(context, entry, state, axis)
    return tensors.create_tensor(context, state)


def _reduce_tensor(
    context: Context, entry: Entry, state: TableState, axis: AbstractValue
) -> AbstractValue:
    column = state.merged_column
    is_across_rows = axis in (NONE, Constant(0)) or entry.kind == "association"
    if column.compared_labels and not entry.picks:
        is_score = is_across_rows and not context.networks.forward_sites
        return (
            tensors.score_tensor(context, state)
            if is_score
            else tensors.create_tensor(context, state)
        )
    if entry.picks or not column.predictions:
        state = tensors.rename_tensor(context, state, "reduced")
    elif is_across_rows and tensors.is_in_batch_loop(context):
        # A loss without labels, which becomes a score if the program uses it as a number.
        state = state.replace_columns(
            column._replace(compared_labels=NO_COLUMNS), ContainerKind.ARRAY
        )
    return tensors.create_tensor(context, state)


def call_unknown_on_tensors(context: Context, values: Sequence[AbstractValue]) -> AbstractValue:
    """Call an unknown function, which is a metric if `values` hold predictions and labels."""
    states = tensors.find_tensors(context, *values)
    if states[0].rows.is_disjoint_from(states[-1].rows) and states[0].merged_column.predictions:
        # As in `probe(train_outputs, train_labels, test_outputs, test_labels)`.
        values = [context.create_table(state) for state in states if state.rows == states[-1].rows]
    state = tensors.compare_tensors(context, values)
    scores = collect_scores(*values)
    if state.merged_column.compared_labels and not context.networks.forward_sites:
        scores |= tensors.score_tensor(context, state).scores
    if not scores:
        return tensors.create_tensor(context, state)
    score = Statistic(collect_taints(*(v for v in values if isinstance(v, Statistic))), scores)
    record_score_reports(context, score)
    return score


def call_unknown_callee(
    context: Context, callee: AbstractValue, values: Sequence[AbstractValue]
) -> AbstractValue | None:
    if tensors.is_tensor(callee) and (names := get_column_names(context.create_sequence(values))):
        # A PyG graph returns the pairs of these names and their fields.
        return context.create_sequence(
            context.create_sequence([Constant(name), context.get_attribute(callee, name)])
            for name in names
        )
    has_tensors = tensors.find_tensors(context, *values)
    return call_unknown_on_tensors(context, values) if has_tensors else None


def call_unknown_method(
    context: Context, owner: UnknownValue, name: str, values: Sequence[AbstractValue]
) -> AbstractValue | None:
    """Call a method of an unknown object, which may be a meter or a metric that keeps its score."""
    if tensors.find_tensors(context, *values):
        result = call_unknown_on_tensors(context, values)
    elif name in ACCUMULATOR_METHODS and collect_scores(*values):
        result = Statistic(collect_taints(*values), collect_scores(*values))
    else:
        return None
    if name in ACCUMULATOR_METHODS and isinstance(result, Statistic):
        owner.inputs, owner.members = (result,), {}
    return result


def score_tensors(
    context: Context, values: Sequence[AbstractValue], name: str, is_curve: bool, is_reduced: bool
) -> AbstractValue | None:
    """Return the metric `name` of `values`, or None unless one is the output of a network."""
    values = [_restore_predictions(context, value) for value in values]
    predicted = [
        value
        for value in values
        if any(state.merged_column.predictions for state in tensors.find_tensors(context, value))
    ]
    if not predicted and not is_loss_name(name) and not tensors.is_in_batch_loop(context):
        # The labels were collected from batches, and the predictions passed through unknown code.
        collected = [value for value in values if tensors.find_tensors(context, value)]
        has_predictions = any(
            table.state.merged_column.predictions for table in find_tables(*values)
        )
        if len(collected) == 1 < len(values) and not has_predictions:
            rows = tensors.combine_tensors(context, collected, is_union=True).rows
            if output := find_recent_output(context, rows):
                predicted, values = [output], collected
    if not predicted:
        return None
    labels = [
        to_table_value(context, value) if isinstance(value, UnknownValue) else value
        for value in values
        if value not in predicted
        and not (isinstance(value, UnknownValue) and value.is_empty_container)
    ]
    state = tensors.combine_tensors(context, predicted[:1], is_union=True)
    state = tensors.compare_tensors(
        context, [tensors.create_tensor(context, state), *predicted[1:], *labels[:1]], True
    )
    if not is_reduced:
        return tensors.create_tensor(context, state)
    if name.endswith("_score"):
        state = tensors.mark_label_inputs(context, state)
    return tensors.score_tensor(context, state, is_curve)


def _restore_predictions(context: Context, value: AbstractValue) -> AbstractValue:
    """Return the predictions behind per-row scores, such as reconstruction errors."""
    scores = sorted(collect_scores(value), key=lambda score: score.scored_at.timestamp)
    if not scores or find_tables(value):
        return resolve_value(value)
    column = ColumnState(
        collect_taints(value), predictions=frozenset(score.prediction for score in scores)
    )
    rows = RowSet.union(score.rows for score in scores)
    return tensors.create_tensor(context, TableState(rows, unnamed_columns=column))
