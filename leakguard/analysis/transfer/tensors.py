"""Operations on tensors: batches, graphs and the outputs of networks.

No operation on a batch can bring in rows that its loader does not have, so any call, known or
not, returns a tensor of the same rows. Predictions that meet other data are compared with labels,
and reducing the result to a number gives a score.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    filter_selection_taints,
    find_tables,
    get_constant,
    get_identity_key,
    resolve_value,
    set_application_site,
)
from leakguard.analysis.state.table_state import (
    NO_COLUMNS,
    ContainerKind,
    SourceColumnSet,
    TableState,
    merge_columns,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    DictValue,
    InstanceValue,
    SliceValue,
    Statistic,
    SymbolicNumber,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.indexing import SubscriptTuple
from leakguard.analysis.transfer.positions import (
    is_row_indices,
    restrict_rows,
    select_rows_by_index,
    select_unknown_subset,
    widen_rows,
)
from leakguard.analysis.transfer.scoring import record_evaluations
from leakguard.analysis.transfer.tables import (
    accumulate_loop_table,
    get_table_state,
    to_table_value,
)
from leakguard.catalog.networks import SPLIT_WORDS, is_loss_name, is_size_name

_ORDERING_OPERATORS = ("<", "<=", ">", ">=")


def is_tensor(value: AbstractValue | None) -> bool:
    return type(value) is TableValue and value.state.is_tensor


def find_tensors(context: Context, *values: AbstractValue) -> list[TableState]:
    if not context.networks.has_tensors:
        return []
    return [table.state for table in find_tables(*values) if table.state.is_tensor]


def is_in_batch_loop(context: Context) -> bool:
    return any(loop.is_over_batches for loop in context.control.loop_stack)


def create_tensor(context: Context, state: TableState) -> TableValue:
    context.networks.has_tensors = True
    return context.create_table(state._replace(is_tensor=True, mask_partitions=()))


def create_batch(context: Context, state: TableState) -> TableValue:
    """Return a batch of `state`. A batch of row indices remains an index."""
    if is_row_indices(state.rows) and not state.named_columns:
        return context.create_table(state._replace(container_kind=ContainerKind.INDEX))
    return create_tensor(context, state._replace(container_kind=ContainerKind.LABELLED_DATASET))


def rename_tensor(context: Context, state: TableState, *identity: Hashable) -> TableState:
    """Return `state` as a new column, which no longer depends on its source columns."""
    column = state.merged_column
    columns = state.create_source_columns(
        context.intern_key("field", column.equivalent_columns, *identity)
    )
    return state.replace_columns(
        column._replace(equivalent_columns=columns, input_columns=columns, assigned_at=None),
        ContainerKind.ARRAY,
    )


def _get_narrowest_rows(context: Context, states: Sequence[TableState]) -> RowSet:
    rows = states[0].rows
    for state in states[1:]:
        if state.rows != rows and rows.is_superset_of(state.rows):
            rows = state.rows
        elif rows.source in context.networks.graph_sources and not state.rows.is_superset_of(rows):
            rows = widen_rows(context, rows.intersect_rows(state.rows))
    return rows


def find_labels(context: Context, values: Sequence[AbstractValue]) -> list[TableState]:
    """Return the tables in `values` that hold data, as opposed to predictions or noise."""
    states = [
        state
        for value in values
        for state in (
            [get_table_state(context, value)]
            if isinstance(value, UnknownValue) and not find_tensors(context, value)
            else [table.state for table in find_tables(value)]
        )
        if state and not state.merged_column.predictions and not state.is_synthetic
    ]
    return sorted(states, key=lambda state: not state.is_tensor)


def combine_tensors(
    context: Context, values: Sequence[AbstractValue], is_union: bool = False
) -> TableState:
    """Return the result of any operation on `values`, of which at least one contains a tensor.

    The result has the rows of all tensors if `is_union`, as for a concatenation.
    """
    tensors = find_tensors(context, *values)
    if is_union:
        tensors = [accumulate_loop_table(context, state) for state in tensors]
    predicted = [state for state in tensors if state.merged_column.predictions]
    primary = (predicted or tensors)[0]
    column = merge_columns(state.merged_column for state in tensors)
    column = column.add_taints(
        set_application_site(collect_taints(*values) - column.taints, context.current_site)
    )
    if len(tensors) == 1:
        return primary.add_taints(column.taints)
    rows = _get_narrowest_rows(context, [primary, *tensors])
    if is_union and any(state.rows != primary.rows for state in tensors):
        rows = widen_rows(context, RowSet.union(state.rows for state in predicted or tensors))
    if all(state.columns == primary.columns for state in tensors):
        return primary.add_taints(column.taints).replace_rows(rows)
    result = primary.replace_columns(column, ContainerKind.ARRAY).replace_rows(rows)
    if context.networks.forward_sites:
        record_first_uses(context, tensors)
        return result
    is_one_field = len({state.merged_column.equivalent_columns for state in tensors}) == 1
    return result if is_one_field else rename_tensor(context, result)


def record_first_uses(context: Context, tensors: Sequence[TableState]) -> None:
    for state in tensors:
        for column in state.merged_column.equivalent_columns:
            context.networks.first_uses.setdefault(column, context.current_site)


def compare_tensors(
    context: Context, values: Sequence[AbstractValue], is_exact: bool = False
) -> TableState:
    """Combine `values`, and mark predictions that meet other data as compared with labels.

    `is_exact` means that the other data certainly are the labels, not a mask or a weight.
    """
    state = combine_tensors(context, values)
    column = state.merged_column
    labels = find_labels(context, values) if column.predictions else []
    if not labels or (column.compared_labels and not is_exact):
        return state
    if not (is_exact or labels[0].is_tensor) and is_in_batch_loop(context):
        return state  # A table beside the batch, such as class weights.
    label_state = labels[0] if is_exact else rename_tensor(context, labels[0], "operand")
    label_columns = label_state.merged_column.equivalent_columns
    return state.replace_columns(
        column._replace(compared_labels=label_columns), ContainerKind.ARRAY
    )


def mark_label_inputs(context: Context, state: TableState) -> TableState:
    """Mark the predictions in `state` that were computed from the labels they are compared with."""
    column = state.merged_column

    def mark_prediction(prediction: Prediction) -> Prediction:
        first_uses = context.networks.extra_inputs.get(prediction, {})
        sites = [
            site for name, site in first_uses.items() if name in (column.compared_labels or ())
        ]
        if not sites or prediction in context.facts.consumed_predictions:
            return prediction
        context.facts.consumed_predictions.add(prediction)
        return copy_prediction(context, replace(prediction, label_leak_site=sites[0]), prediction)

    predictions = frozenset(map(mark_prediction, column.predictions))
    return state.replace_columns(column._replace(predictions=predictions), ContainerKind.ARRAY)


def copy_prediction(context: Context, copy: Prediction, original: Prediction) -> Prediction:
    if inputs := context.idioms.prediction_inputs.get(original):
        context.idioms.prediction_inputs[copy] = inputs
    return copy


def score_tensor(context: Context, state: TableState, is_curve: bool = False) -> Statistic:
    """Record the predictions in `state` as scored against its compared labels, if it has any."""
    column = state.merged_column

    def reuse_prediction(prediction: Prediction) -> Prediction:
        # One output for a whole graph gives both the training loss and the held-out scores.
        loss_rows = context.networks.loss_rows.get(prediction)
        if loss_rows is None or not loss_rows.is_disjoint_from(state.rows):
            return prediction
        if prediction.rows.is_disjoint_from(state.rows):
            return prediction  # `state` sums the losses of outputs for different rows.
        taints = context.idioms.prediction_inputs[prediction][0].state.fit_taints
        return copy_prediction(
            context, replace(prediction, taints=prediction.taints | taints), prediction
        )

    predictions = frozenset(map(reuse_prediction, column.predictions))
    state = state.replace_columns(column._replace(predictions=predictions))
    labels: SourceColumnSet = column.compared_labels or NO_COLUMNS
    is_graph = state.rows.source in context.networks.graph_sources
    if is_graph and not state.rows.partitions and not labels & context.networks.graph_labels:
        # The code may have selected nodes or edges in a way that was not followed.
        state = state.replace_rows(select_unknown_subset(context, state.rows, "graph"))
    score = record_evaluations(context, state, labels, is_curve=is_curve)
    if not labels:
        context.networks.unlabelled_losses.update(score.scores)
    return score


def is_compared(value: AbstractValue) -> bool:
    return (
        isinstance(value, TableValue)
        and value.state.is_tensor
        and value.state.merged_column.compared_labels is not None
    )


def convert_to_score(context: Context, value: AbstractValue) -> AbstractValue:
    """Return the score in `value`, which the program uses as a number, or else `value` itself."""
    if isinstance(value, TableValue) and (
        is_compared(value)
        or value.state.merged_column.equivalent_columns in context.networks.possible_losses
    ):
        return score_tensor(context, value.state)
    return value


def convert_to_printed_score(context: Context, value: AbstractValue) -> AbstractValue:
    """Return the scores that formatting `value` shows, which may be a meter, or else `value`."""
    if isinstance(value, InstanceValue) and not value.base_estimator:
        attributes = value.attributes.values()
        if scores := collect_scores(*attributes):
            return Statistic(filter_selection_taints(collect_taints(*attributes)), scores)
    return convert_to_score(context, value) if is_compared(value) else value


def apply_tensor_operator(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    """Apply a binary or comparison `operator`. Return None unless an operand is a tensor."""
    if not (is_tensor(left) or is_tensor(right)):
        if operator == "/" and isinstance(left, Statistic) and isinstance(right, TableValue):
            # A network's score, divided by a count that was mistaken for a table.
            return left if left.scores and context.networks.has_tensors else None
        return None
    operands = [left, right]
    if any(isinstance(get_constant(operand), str) for operand in operands) and operator == "%":
        return None
    has_scores = any(collect_scores(operand) for operand in operands)
    if operator in _ORDERING_OPERATORS and all(
        is_compared(operand) or collect_scores(operand) for operand in operands
    ):
        scores = [convert_to_score(context, operand) for operand in operands]
        return Statistic(collect_taints(*scores), collect_scores(*scores), is_comparison=True)
    if has_scores and operator not in (*_ORDERING_OPERATORS, "==", "!="):
        scores = [convert_to_score(context, operand) for operand in operands]
        statistics = [score for score in scores if not isinstance(score, TableValue)]
        return Statistic(collect_taints(*statistics), collect_scores(*statistics))
    if operator in ("|", "+") and not any(
        state.merged_column.predictions for state in find_tensors(context, *operands)
    ):
        # Masks are united by `|`, and data sets are concatenated by `+`.
        return create_tensor(context, combine_tensors(context, operands, is_union=True))
    if operator in ("==", "!=") and any(
        state.merged_column.predictions for state in find_tensors(context, *operands)
    ):
        operands = [
            to_table_value(context, operand) if isinstance(operand, UnknownValue) else operand
            for operand in operands
        ]
    state = compare_tensors(context, operands, is_exact=operator in ("==", "!=", "-"))
    return create_tensor(context, mark_label_inputs(context, state) if operator == "==" else state)


def invert_tensor(context: Context, state: TableState) -> TableValue:
    """Return `~mask`, which selects the other splits if `state` is the mask of a graph's split."""
    axis = context.intern_key("graph split")
    partitions = [partition for partition in state.rows.partitions if partition.axis == axis]
    rows = state.rows.remove_partitions(partitions).apply_partitions(
        *(~partition for partition in partitions)
    )
    return create_tensor(context, state.replace_rows(rows))


def select_graph_split(context: Context, state: TableState, split: str) -> TableState:
    info = SplitInfo(context.current_site, is_stratified=True, is_grouped=True)
    partition = Partition(
        PartitionKind.MASK,
        context.intern_key("graph split"),
        CategorySet(split),
        split=info,
        is_held_out=split != "train",
    )
    if any(other.axis == partition.axis for other in state.rows.partitions):
        return state
    return state.replace_rows(restrict_rows(context, state.rows, partition))


def is_whole_graph(context: Context, rows: RowSet) -> bool:
    return (
        rows.source in context.networks.graph_sources
        and not rows.partitions
        and not is_in_batch_loop(context)
    )


def get_tensor_field(context: Context, tensor: TableValue, name: Hashable) -> AbstractValue:
    """Return an attribute or item of a batch, of a graph, or of a network's output."""
    state, assigned = tensor.state, context.networks.assigned_fields.get(tensor)
    if assigned and name in assigned.entries:
        return assigned.entries[name]
    if isinstance(name, str) and is_size_name(name):
        return SymbolicNumber(Polynomial.from_symbol(context.intern_key(name, state.rows)))
    if state.merged_column.predictions:
        if isinstance(name, str) and is_loss_name(name):
            return score_tensor(context, compare_with_own_labels(context, state))
        return tensor
    is_graph = state.rows.source in context.networks.graph_sources
    if name in ("data", "_data", "T") or (is_graph and isinstance(name, int)):
        return context.create_table(state) if name == 0 else tensor
    if str(name) in state.named_columns:
        field = state.replace_columns(state.named_columns[str(name)], ContainerKind.ARRAY)
    else:
        field = rename_tensor(context, state, name)
    if is_graph and name in ("y", "label"):
        context.networks.graph_labels.update(field.merged_column.equivalent_columns)
    splits = [SPLIT_WORDS[word] for word in str(name).split("_") if word in SPLIT_WORDS]
    return create_tensor(
        context, select_graph_split(context, field, splits[0]) if splits else field
    )


def compare_with_own_labels(context: Context, state: TableState) -> TableState:
    """Mark `state` as compared with labels that only the network has read."""
    labels = state.create_source_columns(context.intern_key("labels"))
    return state.replace_columns(
        state.merged_column._replace(compared_labels=labels), ContainerKind.ARRAY
    )


def set_tensor_field(
    context: Context, tensor: TableValue, name: Hashable, value: AbstractValue
) -> None:
    fields = context.networks.assigned_fields.setdefault(tensor, DictValue(tensor.created_at))
    context.heap.set_item(fields, fields.entries, name, value)


def unpack_tensor(context: Context, tensor: TableValue, count: int) -> list[AbstractValue]:
    state = tensor.state
    is_graph = state.container_kind is ContainerKind.LABELLED_DATASET
    if is_graph and is_whole_graph(context, state.rows) and count == 3:
        # The result of a transform such as `RandomLinkSplit`.
        return [
            create_tensor(context, select_graph_split(context, state, split))
            for split in ("train", "val", "test")
        ]
    return [get_tensor_field(context, tensor, index) for index in range(count)]


def subscript_tensor(
    context: Context, value: AbstractValue, key: AbstractValue
) -> AbstractValue | None:
    """Return `value[key]` if either is a tensor, or None if it selects rows as in any table."""
    keys = key.items.values if isinstance(key, SubscriptTuple) else (resolve_value(key),)
    has_tensor_key = any(map(is_tensor, keys))
    if not isinstance(value, TableValue) or not value.state.is_tensor:
        if not has_tensor_key or isinstance(value, DictValue) or collect_scores(value):
            return None
        return _subscript_by_tensor(context, value, keys)
    state, row_key = value.state, keys[0]
    if isinstance(key, Constant) and isinstance(key.value, str | int):
        return get_tensor_field(context, value, key.value)
    if has_tensor_key:
        result = combine_tensors(context, [value, *keys])
        if not state.merged_column.predictions and not context.networks.forward_sites:
            result = state.replace_rows(result.rows)
        elif row_key is not keys[-1] and is_tensor(keys[-1]):  # `scores[rows, labels]`
            result = compare_tensors(context, [value, *keys])
        if is_whole_graph(context, result.rows) and isinstance(row_key, TableValue):
            mask_columns = row_key.state.merged_column.equivalent_columns
            result = result.replace_rows(select_unknown_subset(context, result.rows, mask_columns))
        return create_tensor(context, result)
    index = get_table_state(context, row_key)
    is_row_slice = isinstance(row_key, SliceValue) and not row_key.is_unbounded and len(keys) < 3
    if index and index.container_kind is ContainerKind.INDEX and index.rows.partitions:
        rows = select_rows_by_index(context, state.rows, index.rows)
        if not is_in_batch_loop(context) or all(
            partition.split and partition.split.site.timestamp < _get_batch_loop_start(context)
            for partition in index.rows.partitions
        ):
            return create_tensor(context, state.replace_rows(rows))
    is_whole_axis = isinstance(row_key, Constant) or (
        isinstance(row_key, SliceValue) and not is_row_slice
    )
    if not is_in_batch_loop(context) and not is_whole_axis:
        return None
    # A slice of a sequence, as in teacher forcing, is not the sequence itself.
    return create_tensor(context, rename_tensor(context, state, *map(get_identity_key, keys)))


def _get_batch_loop_start(context: Context) -> int:
    return min(loop.started_at for loop in context.control.loop_stack if loop.is_over_batches)


def _subscript_by_tensor(
    context: Context, value: AbstractValue, keys: Sequence[AbstractValue]
) -> AbstractValue | None:
    state = compare_tensors(context, keys)
    if (
        isinstance(value, TableValue)
        and not is_in_batch_loop(context)
        and (state.rows.source not in context.networks.graph_sources)
    ):
        return None
    if not state.merged_column.predictions:
        state = rename_tensor(context, state, get_identity_key(value))
    return create_tensor(context, state.add_taints(collect_taints(value)))


def write_tensor(
    context: Context, container: AbstractValue, key: AbstractValue, value: AbstractValue
) -> AbstractValue | None:
    """Return what `container` holds after `container[key] = value`, or None for other tables."""
    if isinstance(container, TableValue) and container.state.is_tensor:
        if isinstance(name := get_constant(key), str):
            set_tensor_field(context, container, name, value)
        elif any(state.merged_column.predictions for state in find_tensors(context, value)):
            return create_tensor(context, combine_tensors(context, [value, container], True))
        return container
    is_buffer = isinstance(container, UnknownValue) and container.is_empty_container
    if not is_buffer or not find_tensors(context, key, value):
        return None
    if not is_in_batch_loop(context) and not find_tensors(context, key):
        return None
    return create_tensor(context, compare_tensors(context, [value, key]))
