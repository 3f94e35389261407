"""Attribute reads and writes on abstract values."""

from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.interpreter.builtins import handle_len
from leakguard.analysis.interpreter.functions import get_class_attribute
from leakguard.analysis.interpreter.modules import get_module_attribute
from leakguard.analysis.interpreter.paths import get_path_attribute
from leakguard.analysis.interpreter.subscripts import get_unknown_member
from leakguard.analysis.library.estimators import get_estimator_attribute
from leakguard.analysis.library.networks.loaders import get_parent_dataset
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_taints, get_identity_key, resolve_value
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    AbstractValue,
    BoundMethod,
    ClassValue,
    ColumnExpression,
    ColumnNames,
    Constant,
    EstimatorValue,
    ExternalSymbol,
    GroupedTable,
    InstanceValue,
    ModuleValue,
    Statistic,
    SuperProxy,
    SymbolicNumber,
    SymbolicString,
    TableIndexer,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer import indexing, tensors
from leakguard.analysis.transfer.joins import join_alternatives
from leakguard.analysis.transfer.mutation import rename_columns, write_subscript
from leakguard.analysis.transfer.statistics import get_statistic_field, relate_named_columns
from leakguard.analysis.transfer.tables import to_table_value

_IS_POSITIONAL_BY_INDEXER = {"loc": False, "at": False, "ix": False, "iloc": True, "iat": True}
_ROW_PRESERVING_ATTRIBUTES = frozenset(
    {"values", "str", "dt", "cat", "codes", "array", "A", "real", "na", "list", "stat"}
)
_TABLE_ATTRIBUTES = frozenset(
    {*_IS_POSITIONAL_BY_INDEXER, "T", "columns", "index", "str", "dt", "na", "stat"}
)
_METADATA_ATTRIBUTES = frozenset({"dtype", "dtypes", "ndim", "name", "empty", "device", "classes"})


def get_attribute(
    context: Context, value: AbstractValue, name: str, is_called: bool = False
) -> AbstractValue:
    """Return `value.name`. `is_called` distinguishes a method from a column or field."""
    value = resolve_value(value)
    match value:
        case ExternalSymbol(dotted):
            return ExternalSymbol(f"{dotted}.{name}")
        case ModuleValue():
            return get_module_attribute(context, value, name)
        case InstanceValue() | ClassValue() | SuperProxy():
            return get_class_attribute(context, value, name, is_called)
        case UnionValue(alternatives):
            attribute_values = [
                get_attribute(context, alternative, name, is_called) for alternative in alternatives
            ]
            return (
                UnionValue(tuple(attribute_values))
                if is_called
                else join_alternatives(context, attribute_values)
            )
    if is_called and not (isinstance(value, UnknownValue) and _has_known_member(value, name)):
        return BoundMethod(value, name)
    match value:
        case TableValue() if value.state.is_tensor and name != "shape":
            return tensors.get_tensor_field(context, value, name)
        case TableValue():
            return _get_table_attribute(context, value, name)
        case EstimatorValue():
            return get_estimator_attribute(context, value, name)
        case UnknownValue():
            return _get_unknown_attribute(context, value, name)
        case Statistic():
            return get_statistic_field(
                relate_named_columns(value, [] if name in _TABLE_ATTRIBUTES else [Constant(name)]),
                name,
            )
        case GroupedTable():
            return context.get_item(value, Constant(name))
        case ColumnNames() | ColumnExpression():
            return value
        case Constant() | SymbolicString() if name in ("parent", "stem", "name"):
            return get_path_attribute(context, value, name)
    if name in _IS_POSITIONAL_BY_INDEXER or name == "T":
        return _get_table_attribute(context, to_table_value(context, value), name)
    return BoundMethod(value, name)


def _has_known_member(unknown: UnknownValue, name: str) -> bool:
    return not isinstance(unknown.members.get(name, unknown), UnknownValue)


def _get_unknown_attribute(context: Context, unknown: UnknownValue, name: str) -> AbstractValue:
    if name == "shape":
        return _get_shape(context, unknown)
    if name in _TABLE_ATTRIBUTES and not unknown.is_empty_container:
        return _get_table_attribute(context, to_table_value(context, unknown), name)
    if name == "values" or name in _IS_POSITIONAL_BY_INDEXER:
        return unknown
    return get_unknown_member(context, unknown, name)


def _get_table_attribute(context: Context, table: TableValue, name: str) -> AbstractValue:
    state = table.state
    if name in _IS_POSITIONAL_BY_INDEXER:
        return TableIndexer(table, _IS_POSITIONAL_BY_INDEXER[name])
    if name == "index" and state.is_group_aggregate:
        return Statistic(collect_taints(table))
    match name:
        case "shape":
            return _get_shape(context, table)
        case "size" | "height" | "num_rows":
            return handle_len(context, [table], {})
        case "T":
            return context.create_table(
                state._replace(is_transposed=not state.is_transposed and not state.single_row_since)
            )
        case "index":
            return context.create_table(indexing.get_table_index(context, state))
        case "columns" | "column_names":
            if state.unnamed_columns is None and not state.merged_column.taints:
                return context.create_sequence(map(Constant, state.named_columns))
            return ColumnNames(context.next_timestamp(), state)
        case "name" if (
            state.container_kind is ContainerKind.COLUMN and len(state.named_columns) == 1
        ):
            return Constant(*state.named_columns)
        case "dataset" if state.container_kind is not ContainerKind.DATA_LOADER:
            return context.create_table(get_parent_dataset(table))
        case "dataset" | "indices" | "predictions" | "predicted_mean":
            return context.create_table(
                state._replace(container_kind=ContainerKind.INDEX) if name == "indices" else state
            )
        case "values":
            return context.create_table(
                state._replace(container_kind=ContainerKind.ARRAY)
                if state.container_kind is ContainerKind.DATA_FRAME
                else state
            )
    if name in _METADATA_ATTRIBUTES and name not in state.named_columns:
        return Statistic()
    if state.container_kind is ContainerKind.INDEX and name not in _ROW_PRESERVING_ATTRIBUTES:
        return context.create_table(
            state.select_unknown_columns(context.intern_key("index", name))._replace(
                container_kind=ContainerKind.COLUMN
            )
        )
    is_column = (
        state.container_kind not in (ContainerKind.ARRAY, ContainerKind.COLUMN, ContainerKind.INDEX)
        or name in state.named_columns
    )
    if (
        name in _ROW_PRESERVING_ATTRIBUTES
        or not is_column
        or (name == "data" and state.container_kind is not ContainerKind.UNKNOWN)
    ):
        return context.create_table(state)
    return context.get_item(table, Constant(name))


def _get_shape(context: Context, value: AbstractValue) -> AbstractValue:
    column_count = SymbolicNumber(
        Polynomial.from_symbol(context.intern_key("width", get_identity_key(value)))
    )
    return context.create_sequence([handle_len(context, [value], {}), column_count])


def set_attribute(context: Context, owner: AbstractValue, name: str, value: AbstractValue) -> None:
    match resolve_value(owner):
        case InstanceValue() as instance:
            context.heap.set_item(instance, instance.attributes, name, value)
        case ClassValue(scope=scope) | ModuleValue(scope=scope) if scope:
            context.heap.set_item(scope, scope.bindings, name, value)
        case UnknownValue() as unknown:
            context.heap.set_item(unknown, unknown.members, name, value)
        case EstimatorValue() as estimator:
            context.call_method(estimator, "set_params", **{name: value})
        case TableValue() as table if table.state.is_tensor:
            tensors.set_tensor_field(context, table, name, value)
        case TableValue() as table if name == "columns":
            context.heap.set_attribute(table, "state", rename_columns(context, table.state, value))
        case TableValue() as table if name not in ("index", "name", "dataset", "transform"):
            write_subscript(context, table, Constant(name), value)
