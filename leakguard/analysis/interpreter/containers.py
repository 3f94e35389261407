"""The methods of lists, dicts, strings and column names."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.interpreter.iteration import append_item
from leakguard.analysis.interpreter.paths import call_path_method
from leakguard.analysis.interpreter.subscripts import get_dict_item, set_dict_item
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import (
    collect_taints,
    find_tables,
    get_column_names,
    get_constant,
    merge_into_statistic,
)
from leakguard.analysis.state.strings import expand_format_template
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnNames,
    Constant,
    DictValue,
    SequenceItems,
    SequenceValue,
    Statistic,
    TableValue,
)
from leakguard.analysis.transfer.joins import join_alternatives
from leakguard.analysis.transfer.mutation import drop_columns
from leakguard.analysis.transfer.operators import apply_binary_operator, concatenate_strings
from leakguard.analysis.transfer.tables import create_opaque_result, get_table_state

_PURE_STRING_METHODS = frozenset(
    {"lower", "upper", "strip", "replace", "startswith", "endswith", "split"}
)
_NAME_PRESERVING_METHODS = frozenset({"tolist", "to_list", "copy", "to_numpy", "astype", "unique"})


def call_list_method(
    context: Context, sequence: SequenceValue, name: str, args: Sequence[AbstractValue]
) -> AbstractValue | None:
    items, argument = sequence.items, args[-1] if args else NONE
    match name:
        case "append" | "add" | "insert":
            append_item(context, sequence, argument)
        case "extend" | "update":
            extend_sequence(context, sequence, argument)
        case "remove" | "discard":
            values = tuple(value for value in items.values if value != argument)
            taints = items.taints | collect_taints(argument) | context.control.taints
            is_exact = items.is_exact and isinstance(argument, Constant)
            context.heap.set_attribute(sequence, "items", SequenceItems(values, is_exact, taints))
        case "pop":
            element = context.get_item(sequence, args[0] if args else Constant(-1))
            values = tuple(value for value in items.values if value is not element)
            is_exact = items.is_exact and len(values) == len(items.values) - 1
            context.heap.set_attribute(
                sequence, "items", items._replace(values=values, is_exact=is_exact)
            )
            return element
        case "sort":
            context.heap.set_attribute(sequence, "items", items._replace(is_sorted=True))
        case "clear":
            context.heap.set_attribute(sequence, "items", SequenceItems())
        case "copy" | "tolist":
            return SequenceValue(context.next_timestamp(), items)
        case "index":
            return (
                Statistic(collect_taints(argument))
                if collect_taints(argument)
                else context.create_unknown()
            )
        case "union" | "difference":
            return apply_binary_operator(
                context, "+" if name == "union" else "-", sequence, argument
            )
        case "reverse":
            context.heap.set_attribute(sequence, "items", items._replace(values=items.values[::-1]))
        case _:
            return None
    return NONE


def extend_sequence(context: Context, sequence: SequenceValue, iterable: AbstractValue) -> None:
    state = None if isinstance(iterable, SequenceValue) else get_table_state(context, iterable)
    if (
        state
        and not state.single_row_since
        and state.container_kind is not ContainerKind.DATA_FRAME
        and not state.is_group_aggregate
    ):
        # One single-row table represents all the rows.
        append_item(
            context,
            sequence,
            context.create_table(state._replace(single_row_since=context.next_timestamp())),
        )
        context.heap.set_attribute(sequence, "items", sequence.items._replace(is_exact=False))
        return
    loop = LoopState(context.next_timestamp())
    items = context.get_elements(iterable, loop)
    loop.is_symbolic = not items.is_exact and not isinstance(iterable, SequenceValue)
    with context.enter_loop(loop):
        for value in items.values:
            append_item(context, sequence, value)
    if not items.is_exact:
        context.heap.set_attribute(sequence, "items", sequence.items._replace(is_exact=False))


def call_dict_method(
    context: Context,
    mapping: DictValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    argument, default = [*args, NONE, NONE][:2]
    pairs = [
        context.create_sequence([Constant(key), value]) for key, value in mapping.entries.items()
    ]
    pairs += [pair for pair in mapping.unknown_key_items.values if isinstance(pair, SequenceValue)]
    is_exact = mapping.unknown_key_items.is_exact
    match name:
        case "items":
            return context.create_sequence(pairs, is_exact)
        case "keys" | "values":
            return context.create_sequence(
                (pair.items.values[name == "values"] for pair in pairs), is_exact
            )
        case "get" | "pop" | "setdefault":
            item = get_dict_item(context, mapping, argument)
            if item is None and name == "setdefault":
                set_dict_item(context, mapping, argument, default)
            if item is None:
                return default if is_exact else context.create_unknown()
            return (
                item
                if isinstance(argument, Constant)
                else join_alternatives(context, [item, default])
            )
        case "update":
            update_dict(context, mapping, argument)
            update_dict(context, mapping, context.create_dict(kwargs))
            return NONE
        case "copy":
            return DictValue(
                context.next_timestamp(), dict(mapping.entries), mapping.unknown_key_items
            )
    return None


def update_dict(context: Context, mapping: DictValue, source: AbstractValue) -> None:
    """Add the entries of a dict, or of a sequence of pairs."""
    if isinstance(source, DictValue):
        source = context.call_method(source, "items")
    if source == NONE:
        return
    for pair in context.get_elements(source, LoopState(context.next_timestamp())).values:
        is_pair = isinstance(pair, SequenceValue) and len(pair.items.values) == 2
        key, value = (
            pair.items.values
            if isinstance(pair, SequenceValue) and is_pair
            else (context.create_unknown(), pair)
        )
        set_dict_item(context, mapping, key, value)


def call_string_method(
    context: Context,
    string: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    text, constants = get_constant(string), [get_constant(arg) for arg in args]
    is_known = isinstance(text, str) and all(
        isinstance(constant, str) and constant for constant in constants
    )
    if (
        is_known
        and name in _PURE_STRING_METHODS
        and len(args) == _get_expected_arity(name, len(args))
    ):
        result = getattr(text, name)(*constants)
        if isinstance(result, list):
            return context.create_sequence(map(Constant, result))
        return (
            Constant(result)
            if isinstance(result, bool)
            else concatenate_strings(context, [Constant(result)])
        )
    if (
        name == "format"
        and isinstance(text, str)
        and (parts := expand_format_template(text, args, kwargs))
    ):
        return concatenate_strings(context, parts)
    if path := call_path_method(context, string, name, args, kwargs):
        return path
    if name == "join" and find_tables(*args) and (state := get_table_state(context, args[0])):
        single_row_timestamps = [table.state.single_row_since for table in find_tables(*args)]
        return context.create_table(state._replace(single_row_since=min(single_row_timestamps)))
    if name in ("split", "startswith", "endswith"):
        return create_opaque_result(context, *args)
    return concatenate_strings(
        context, [string, context.create_sequence([Constant(name)]), *args, *kwargs.values()]
    )


def _get_expected_arity(name: str, argument_count: int) -> int:
    fixed_arities = {"lower": 0, "upper": 0, "replace": 2, "startswith": 1, "endswith": 1}
    return fixed_arities.get(name, min(argument_count, 1))


def call_column_names_method(
    context: Context, names: ColumnNames, name: str, args: Sequence[AbstractValue]
) -> AbstractValue:
    argument = args[0] if args else NONE
    if name in _NAME_PRESERVING_METHODS:
        return ColumnNames(context.next_timestamp(), names.table_state)
    if name in ("drop", "difference"):
        return ColumnNames(
            context.next_timestamp(), drop_columns(context, names.table_state, argument)
        )
    if name in ("remove", "pop", "append", "extend"):
        state = names.table_state
        if name in ("remove", "pop"):
            state = drop_columns(
                context, state, argument if name == "remove" else context.create_unknown()
            )
        else:
            state = state._replace(
                dropped_names=state.dropped_names - set(get_column_names(argument) or ())
            )
        context.heap.set_attribute(names, "table_state", state)
        return NONE
    return (
        merge_into_statistic(*(arg for arg in args if not isinstance(arg, TableValue)))
        or context.create_unknown()
    )
