"""Method calls on tables, groups, windows, statistics and duck-typed unknown values."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.column_expressions import call_expression_method
from leakguard.analysis.library.conventions import call_sampler_accessor, infer_estimator_entry
from leakguard.analysis.library.dispatch import dispatch_call, handle_unknown_call
from leakguard.analysis.library.fitting import create_estimator
from leakguard.analysis.library.groupby import call_group_method
from leakguard.analysis.library.networks import protocol
from leakguard.analysis.library.splits import build_held_out_partition
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_taints, find_tables
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnExpression,
    DictValue,
    ExternalSymbol,
    FunctionValue,
    GroupedTable,
    RangeValue,
    Statistic,
    SymbolicFolds,
    TableValue,
    UnknownValue,
    WindowedTable,
)
from leakguard.analysis.transfer.arithmetic import apply_elementwise
from leakguard.analysis.transfer.statistics import apply_statistic_function
from leakguard.analysis.transfer.tables import (
    concatenate_rows,
    get_table_state,
    to_table_state,
    to_table_value,
)
from leakguard.catalog.methods import FIT_METHODS, PREDICT_METHODS, RESAMPLE_METHODS

_SELF_RETURNING_METHODS = frozenset({"to", "cuda", "cpu", "eval", "float", "double", "half"})
_RANDOM_GENERATOR_METHODS = frozenset(
    {"permutation", "choice", "integers", "randint", "normal", "shuffle"}
)
# On an unknown receiver, these are more likely methods of a string, a list or a logger.
_AMBIGUOUS_TABLE_METHODS = frozenset(
    "add append apply compute count filter first "
    "info insert join plot hist boxplot pop replace select show "
    "sort difference values".split()
)


def call_library_method(
    context: Context,
    owner: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    arguments = [*args, *kwargs.values()]
    if output := protocol.call_protocol_method(context, owner, name, args, kwargs):
        return output
    match owner:
        case ColumnExpression():
            return call_expression_method(context, owner, name, args, kwargs)
        case GroupedTable():
            return call_group_method(context, owner, name, args, kwargs)
        case WindowedTable(state):
            is_filling = name in ("bfill", "interpolate")
            return (
                context.call_method(context.create_table(state), name)
                if is_filling
                else context.create_table(state)
            )
        case Statistic():
            return _call_statistic_method(context, owner, name, args, kwargs)
        case UnknownValue():
            if result := _call_duck_typed_method(context, owner, name, args, kwargs):
                return result
        case DictValue(entries=entries) if context.catalog.get_method_entry(name) and find_tables(
            owner
        ):
            # The entries are the splits of a Hugging Face data set.
            splits = {
                key: call_library_method(context, split, name, args, kwargs)
                for key, split in entries.items()
            }
            return DictValue(context.next_timestamp(), splits)
        case TableValue(state=state) if (
            state.container_kind is ContainerKind.UNKNOWN and name in PREDICT_METHODS | FIT_METHODS
        ):
            # The value was inferred to be a table, but is an element of a collection of models.
            return (
                _call_duck_typed_method(context, context.create_unknown(), name, args, kwargs)
                or context.create_unknown()
            )
        case TableValue() | RangeValue():
            return _call_table_method(context, to_table_value(context, owner), name, args, kwargs)
    return handle_unknown_call(context, [*arguments, owner])


def _call_table_method(
    context: Context,
    table: TableValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    state = table.state
    if state.container_kind is ContainerKind.LIST and name in ("append", "extend"):
        appended = [
            value_state for value in args if (value_state := get_table_state(context, value))
        ]
        context.heap.set_attribute(table, "state", concatenate_rows(context, [state, *appended]))
        return NONE
    is_string_method = state.single_row_since and name in ("replace", "count", "join", "split")
    entry = context.catalog.get_method_entry(name)
    if entry and not is_string_method:
        return dispatch_call(LibraryCall(context, entry, name, [table, *args], kwargs))
    if sampled := call_sampler_accessor(context, table, name, args, kwargs):
        return sampled
    if state.single_row_since or state.container_kind in (
        ContainerKind.COLUMN,
        ContainerKind.INDEX,
    ):
        # String and date methods, called through `.str` or `.dt` or on a single value.
        result = to_table_state(context, apply_elementwise(context, [table, *args]))
        return context.create_table(
            result.select_unknown_columns(context.next_timestamp())
            if state.container_kind is ContainerKind.INDEX
            else result
        )
    if state.is_group_aggregate:
        return context.create_table(state)
    return handle_unknown_call(context, [table, *args, *kwargs.values()])


def _call_statistic_method(
    context: Context,
    statistic: Statistic,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    entry, arguments = context.catalog.get_method_entry(name), [*args, *kwargs.values()]
    if (
        entry
        and entry.kind != "inert"
        and (entry.kind in ("matmul", "join") or not find_tables(*arguments))
    ):
        return dispatch_call(LibraryCall(context, entry, name, [statistic, *args], kwargs))
    if any(not table.state.is_group_aggregate for table in find_tables(*arguments)):
        return apply_elementwise(context, [statistic, *arguments])
    return apply_statistic_function(context, None, name, [statistic, *arguments])


def _call_duck_typed_method(
    context: Context,
    unknown: UnknownValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """Infer the type of `unknown` from the method `name`, and call that method.

    For example, `fit` implies an estimator and `dropna` a table. Return None if no type is implied.
    """
    has_rows = bool(find_tables(*args, *kwargs.values())) or any(
        isinstance(arg, UnknownValue) for arg in args
    )
    is_apply_method = name in ("transform", "fit_transform", "score") or name in PREDICT_METHODS - {
        "__call__"
    }
    if name == "parameters" or (
        has_rows and (name in FIT_METHODS | RESAMPLE_METHODS or is_apply_method)
    ):
        entry = infer_estimator_entry(unknown, name)
        unknown.refined_value = create_estimator(
            context, entry, "", [Statistic(collect_taints(unknown))], {}
        )
        return context.call_method(unknown.refined_value, name, *args, **kwargs)
    if name == "split" and find_tables(*args):
        return SymbolicFolds(
            build_held_out_partition(context, unknown, to_table_state(context, args[0]).rows, None)
        )
    if name in _RANDOM_GENERATOR_METHODS and (name != "shuffle" or find_tables(*args)):
        return context.call_value(ExternalSymbol(f"numpy.random.{name}"), args, kwargs)
    if name in _SELF_RETURNING_METHODS:
        return unknown
    if context.catalog.get_method_entry(name) and (
        name not in _AMBIGUOUS_TABLE_METHODS or _has_frame_arguments(name, args)
    ):
        return _call_table_method(context, to_table_value(context, unknown), name, args, kwargs)
    return None


def _has_frame_arguments(name: str, args: Sequence[AbstractValue]) -> bool:
    is_expression = any(isinstance(arg, ColumnExpression | FunctionValue) for arg in args)
    is_frame = any(isinstance(arg, TableValue) and not arg.state.single_row_since for arg in args)
    return is_expression or (is_frame and name in ("join", "filter", "select"))
