"""Subscript reads and writes on abstract values."""

from dataclasses import replace
from typing import cast

from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.composites import get_step
from leakguard.analysis.library.networks.modules import get_network
from leakguard.analysis.library.splits import create_fold_value
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    find_tables,
    get_column_names,
    get_constant,
    get_identity_key,
    merge_into_statistic,
    resolve_value,
)
from leakguard.analysis.state.strings import create_command_option, create_option
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnExpression,
    ColumnNames,
    Constant,
    DictValue,
    EstimatorValue,
    ExternalSymbol,
    GroupedTable,
    InstanceValue,
    RangeValue,
    SequenceItems,
    SequenceValue,
    SliceValue,
    Statistic,
    SymbolicFolds,
    SymbolicNumber,
    SymbolicString,
    TableIndexer,
    TableValue,
    UnionValue,
    UnknownValue,
    WindowedTable,
)
from leakguard.analysis.transfer import indexing, tensors
from leakguard.analysis.transfer.joins import add_selection_taints, join_alternatives
from leakguard.analysis.transfer.mutation import write_subscript
from leakguard.analysis.transfer.positions import accumulate_loop_rows
from leakguard.analysis.transfer.scoring import select_best_candidate
from leakguard.analysis.transfer.statistics import get_statistic_item
from leakguard.analysis.transfer.tables import (
    UNKNOWN_KEY_PREFIX,
    create_opaque_result,
    get_table_state,
    map_row_sets,
    remove_out_of_fold_taints,
    to_table_value,
)
from leakguard.catalog.networks import ANY_VALIDATION_METRIC

_CONCATENATION_FUNCTIONS = {"numpy.c_": "numpy.column_stack", "numpy.r_": "numpy.concatenate"}


def get_item(context: Context, value: AbstractValue, key: AbstractValue) -> AbstractValue:
    if context.networks.has_tensors and (
        item := tensors.subscript_tensor(context, resolve_value(value), key)
    ):
        return item
    match resolve_value(value):
        case TableValue() as table:
            return _subscript_table(context, table, key, is_indexer=False)
        case TableIndexer(table):
            return _subscript_table(context, table, key, is_indexer=True)
        case SequenceValue() as sequence:
            return _subscript_list(context, sequence, key)
        case DictValue() as mapping:
            return get_dict_item(context, mapping, key) or _create_default_item(
                context, mapping, key
            )
        case Statistic() as statistic:
            return _subscript_statistic(context, statistic, key)
        case ColumnNames(table_state=state):
            is_single_name = isinstance(key, Constant | SymbolicNumber)
            return merge_into_statistic(key) or (
                context.create_unknown()
                if is_single_name
                else ColumnNames(
                    context.next_timestamp(), state.widen_columns(context.next_timestamp())
                )
            )
        case GroupedTable(state, key_column):
            return GroupedTable(
                indexing.select_columns(context, state, key), key_column, has_selected_columns=True
            )
        case WindowedTable(state):
            return WindowedTable(indexing.select_columns(context, state, key))
        case UnknownValue() as unknown:
            return _subscript_unknown_value(context, unknown, key)
        case UnionValue(alternatives):
            return join_alternatives(
                context, [get_item(context, alternative, key) for alternative in alternatives]
            )
        case InstanceValue() as instance:
            return context.call_method(instance, "__getitem__", key)
        case EstimatorValue() as network if get_network(network):
            return network  # A layer of a `Sequential` or a `ModuleList`.
        case EstimatorValue() as estimator:
            return get_step(context, estimator, key)
        case SymbolicFolds() as folds:
            partition = replace(
                folds.held_out_partition,
                extent=CategorySet(get_identity_key(key), isinstance(key, Constant)),
            )
            return (
                context.create_unknown()
                if isinstance(key, SliceValue)
                else create_fold_value(context, SymbolicFolds(partition, folds.chunked_table))
            )
        case ExternalSymbol(name):
            return _subscript_external_symbol(context, value, name, key)
        case ColumnExpression():
            return value
        case RangeValue():
            return merge_into_statistic(key) or get_item(
                context, to_table_value(context, value), key
            )
    return create_opaque_result(context, value, key)


def _subscript_table(
    context: Context, table: TableValue, key: AbstractValue, is_indexer: bool
) -> AbstractValue:
    state = indexing.read_subscript(context, table.state, key, is_indexer)
    is_column = (
        not is_indexer
        and state.container_kind in (ContainerKind.COLUMN, ContainerKind.DATA_FRAME)
        and state.rows == table.state.rows
    )
    return TableValue(context.next_timestamp(), state, (table, key) if is_column else None)


def _subscript_statistic(
    context: Context, statistic: Statistic, key: AbstractValue
) -> AbstractValue:
    key_state = get_table_state(context, key)
    is_distinct = {taint.kind for taint in statistic.taints} == {TaintKind.VOCABULARY}
    if is_distinct and (
        isinstance(key, SliceValue)
        or (key_state and key_state.container_kind is ContainerKind.INDEX)
    ):
        return get_item(
            context, to_table_value(context, statistic), key
        )  # Distinct ids, to be split.
    if (
        key_state
        and not key_state.is_group_aggregate
        and not key_state.mask_partitions
        and key_state.container_kind is not ContainerKind.UNKNOWN
    ):
        return context.call_value(ExternalSymbol("numpy.add"), [key, statistic])
    return get_statistic_item(context, statistic, key)


def _subscript_list(context: Context, sequence: SequenceValue, key: AbstractValue) -> AbstractValue:
    items, index = sequence.items, get_constant(key)
    is_selection = isinstance(key, Statistic) or (items.is_sorted and isinstance(index, int))
    if not items.is_exact and not is_selection:
        state = get_table_state(context, sequence)
        if state and all(table.state.single_row_since for table in find_tables(sequence)):
            return _subscript_table(context, context.create_table(state), key, is_indexer=True)
    if isinstance(key, SliceValue):
        sliced = SequenceValue(context.next_timestamp(), _slice_items(items, key))
        is_partial = not items.is_exact and not key.is_unbounded
        return _restrict_rows_to_key(context, sliced, sequence, key) if is_partial else sliced
    if items.is_sorted and index in (0, -1):
        best_candidate: AbstractValue = add_selection_taints(
            context,
            join_alternatives(context, items.values),
            items.taints | select_best_candidate(context, sequence),
        )
        return best_candidate
    if isinstance(index, int) and items.is_exact and -len(items.values) <= index:
        matches = items.values[index : index + 1 or None]
        element = matches[0] if matches else context.create_unknown()
    elif index == -1 and items.values:
        element = items.values[-1]
    else:
        element = _restrict_rows_to_key(
            context, join_alternatives(context, items.values), sequence, key
        )
    result: AbstractValue = add_selection_taints(
        context, element, items.taints | collect_taints(key)
    )
    return result


def _restrict_rows_to_key(
    context: Context, value: AbstractValue, container: SequenceValue | DictValue, key: AbstractValue
) -> AbstractValue:
    """Give each `key` its own rows of `value`, which represents all tables stored by a loop."""
    extent = CategorySet(get_identity_key(key), isinstance(key, Constant))
    partition = Partition(
        PartitionKind.UNKNOWN_SUBSET, context.intern_key("entry", container), extent
    )
    return (
        map_row_sets(context, value, lambda rows: rows.apply_partitions(partition))
        if find_tables(value) and not tensors.find_tensors(context, value)
        else value
    )


def _slice_items(items: SequenceItems, key: SliceValue) -> SequenceItems:
    bound_values = (key.start, key.stop, key.step)
    bounds = [get_constant(value) for value in bound_values]
    is_known = all(
        value == NONE or type(bound) is int
        for value, bound in zip(bound_values, bounds, strict=True)
    )
    if items.is_exact and is_known and bounds[2] != 0:
        return items._replace(values=items.values[slice(*cast("list[int | None]", bounds))])
    return items._replace(is_exact=False, taints=items.taints | collect_taints(key.start, key.stop))


def get_dict_item(context: Context, mapping: DictValue, key: AbstractValue) -> AbstractValue | None:
    item = mapping.entries.get(key.value) if isinstance(key, Constant) else None
    if item is None and str(get_constant(key)).startswith("val_"):
        item = mapping.entries.get(ANY_VALIDATION_METRIC)
    if item is None:
        pairs = [
            pair.items.values
            for pair in mapping.unknown_key_items.values
            if isinstance(pair, SequenceValue)
        ]
        exact_matches = [value for stored_key, value in pairs if stored_key == key]
        known_values = () if isinstance(key, Constant) else mapping.entries.values()
        candidates = exact_matches[-1:] or [*known_values, *(value for _, value in pairs)]
        if not candidates:
            return None
        item = (
            exact_matches[-1]
            if exact_matches
            else _restrict_rows_to_key(
                context, join_alternatives(context, candidates), mapping, key
            )
        )
    if (
        isinstance(key, TableValue)
        and key.state.single_row_since
        and isinstance(item, Constant | Statistic | UnknownValue)
    ):
        return context.create_table(key.state.add_taints(collect_taints(mapping)))
    result: AbstractValue = add_selection_taints(
        context, item, collect_taints(key) if isinstance(key, Statistic) else frozenset()
    )
    return result


def _create_default_item(context: Context, mapping: DictValue, key: AbstractValue) -> AbstractValue:
    if mapping.default_factory is None:
        return context.create_unknown()
    value = context.call_value(mapping.default_factory, [])
    if isinstance(value, SequenceValue):
        value.created_at = mapping.created_at
    set_dict_item(context, mapping, key, value)
    return value


def _subscript_unknown_value(
    context: Context, unknown: UnknownValue, key: AbstractValue
) -> AbstractValue:
    name = get_constant(key)
    if isinstance(name, str | int) or (
        unknown.is_empty_container and not isinstance(key, SliceValue | TableValue)
    ):
        return get_unknown_member(context, unknown, str(name))
    if isinstance(key, Statistic) and not find_tables(unknown) and not unknown.is_parameter:
        return Statistic(key.taints | collect_taints(unknown))
    if isinstance(key, UnknownValue | SymbolicString) and not find_tables(key):
        return get_unknown_member(
            context,
            unknown,
            f"{UNKNOWN_KEY_PREFIX}{context.intern_key('member', get_identity_key(key))}",
        )
    if (
        isinstance(key, SymbolicNumber)
        and not key.polynomial.symbols & context.control.induction_variables.keys()
    ):
        return create_opaque_result(context, unknown)
    return _subscript_table(context, to_table_value(context, unknown), key, is_indexer=False)


def get_unknown_member(context: Context, unknown: UnknownValue, name: str) -> AbstractValue:
    if name not in unknown.members:
        unknown.members[name] = UnknownValue(context.current_site, unknown.inputs, (unknown, name))
    return resolve_value(unknown.members[name])


def _subscript_external_symbol(
    context: Context, value: AbstractValue, name: str, key: AbstractValue
) -> AbstractValue:
    if function_name := _CONCATENATION_FUNCTIONS.get(name):
        return context.call_value(
            ExternalSymbol(function_name),
            [key if isinstance(key, SequenceValue) else context.create_sequence([key])],
        )
    if name not in ("os.environ", "sys.argv"):
        return value
    string = SymbolicString(
        context.intern_key(context.modules.entry_source, name, get_identity_key(key))
    )
    if string not in context.storage.string_parts:
        index = get_constant(key)
        context.storage.string_parts[string] = [
            create_command_option(context, "", None, position=index - 1)
            if isinstance(index, int)
            else create_option(context, str(index or ""), None)
        ]
    return string


def set_item(
    context: Context, container: AbstractValue, key: AbstractValue, value: AbstractValue
) -> AbstractValue | None:
    """Execute `container[key] = value`. Return the container's replacement value, if any."""
    if context.networks.has_tensors and (
        tensor := tensors.write_tensor(context, resolve_value(container), key, value)
    ):
        return tensor
    match resolve_value(container):
        case TableValue() as table:
            write_subscript(context, table, key, value)
        case TableIndexer(table):
            write_subscript(context, table, key, value, is_indexer=True)
        case DictValue() as mapping:
            set_dict_item(context, mapping, key, value)
        case SequenceValue(items=items) as sequence:
            context.heap.set_attribute(sequence, "items", _replace_item(items, key, value))
        case InstanceValue() as instance:
            context.call_method(instance, "__setitem__", key, value)
        case Statistic() as statistic:
            return _fill_empty_container(context, key, value, statistic) or merge_into_statistic(
                statistic, key, value
            )
        case UnknownValue() as unknown:
            return _set_unknown_item(context, unknown, key, value)
    return None


def set_dict_item(
    context: Context, mapping: DictValue, key: AbstractValue, value: AbstractValue
) -> None:
    if isinstance(key, Constant):
        context.heap.set_item(mapping, mapping.entries, key.value, value)
    else:
        context.heap.set_attribute(
            mapping,
            "unknown_key_items",
            mapping.unknown_key_items.add_unordered_item(context.create_sequence([key, value])),
        )


def _replace_item(items: SequenceItems, key: AbstractValue, value: AbstractValue) -> SequenceItems:
    index, values = get_constant(key), list(items.values)
    if items.is_exact and isinstance(index, int) and -len(values) <= index < len(values):
        values[index] = value
        return items._replace(values=tuple(values))
    return items.add_unordered_item(value)


def _set_unknown_item(
    context: Context, unknown: UnknownValue, key: AbstractValue, value: AbstractValue
) -> AbstractValue | None:
    names = get_column_names(key)
    if names and isinstance(key, Constant) and not unknown.is_empty_container:
        context.heap.set_item(unknown, unknown.members, names[0], value)
    elif unknown.is_empty_container and (
        table := _fill_empty_container(context, key, value, unknown)
    ):
        context.heap.set_attribute(unknown, "refined_value", table)
    elif find_tables(key, value) and not isinstance(value, Statistic):
        write_subscript(context, to_table_value(context, unknown), key, value)
    elif unknown.is_empty_container:
        return merge_into_statistic(key, value)
    return None


def _fill_empty_container(
    context: Context, key: AbstractValue, value: AbstractValue, container: AbstractValue
) -> TableValue | None:
    """Return the table that an empty `container` becomes, with the rows of its first `value`."""
    state = get_table_state(context, value)
    if state is None or state.is_group_aggregate:
        return None
    if isinstance(name := get_constant(key), str):
        return context.create_table(
            state.keep_columns([])
            .set_column(name, state.merged_column)
            ._replace(container_kind=ContainerKind.DATA_FRAME)
        )
    created_at = container.created_at if isinstance(container, UnknownValue) else 0
    rows = accumulate_loop_rows(context, state.rows, since=created_at)
    stored_state = remove_out_of_fold_taints(state) if rows != state.rows else state
    column = stored_state.merged_column.add_taints(collect_taints(container))
    return context.create_table(
        state.replace_columns(column, ContainerKind.ARRAY)
        .replace_rows(rows)
        ._replace(
            single_row_since=state.single_row_since if state.single_row_since < created_at else 0
        )
    )
