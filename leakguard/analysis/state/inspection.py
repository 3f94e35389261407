"""Queries on abstract values that have no side effects: contents, identity and taints."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.taints import MODEL_SELECTION_KINDS, NO_TAINTS, TaintKind, TaintSet
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    ColumnNames,
    Constant,
    DictValue,
    EstimatorValue,
    FunctionValue,
    InstanceValue,
    SequenceValue,
    Statistic,
    SymbolicNumber,
    TableValue,
    UnionValue,
    UnknownValue,
    ZipValue,
)

_CONTAINER_TYPES = (UnknownValue, SequenceValue, DictValue, ZipValue, UnionValue, InstanceValue)


def resolve_value(value: AbstractValue) -> AbstractValue:
    return value.refined_value or value if isinstance(value, UnknownValue) else value


def collect_reachable_values(*values: AbstractValue) -> list[AbstractValue]:
    """Return `values` and everything that they contain, without duplicates or constants."""
    if len(values) == 1 and not isinstance(values[0], _CONTAINER_TYPES):
        return [] if type(values[0]) is Constant else [values[0]]
    visited: dict[int, AbstractValue] = {}
    pending = list(values[::-1])
    while pending:
        value = pending.pop()
        if type(value) is Constant or id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, _CONTAINER_TYPES):
            pending += _get_children(value)[::-1]
    return list(visited.values())


def _get_children(value: AbstractValue) -> Sequence[AbstractValue]:
    match value:
        case UnknownValue():
            return [value.refined_value] if value.refined_value else value.inputs
        case SequenceValue():
            return value.items.values
        case DictValue():
            return [*value.entries.values(), *value.unknown_key_items.values]
        case ZipValue(children) | UnionValue(children):
            return children
        case InstanceValue() if value.class_value.field_names:
            return list(value.attributes.values())
    return ()


def find_tables(*values: AbstractValue) -> list[TableValue]:
    return [value for value in collect_reachable_values(*values) if isinstance(value, TableValue)]


def collect_taints(*values: AbstractValue) -> TaintSet:
    taints = NO_TAINTS
    for value in collect_reachable_values(*values):
        taints |= _get_direct_taints(value)
    return taints


def _get_direct_taints(value: AbstractValue) -> TaintSet:
    match value:
        case Statistic(taints):
            return taints
        case TableValue(state=table_state):
            return frozenset().union(*(column.taints for column in table_state.columns))
        case SequenceValue(items=items) | DictValue(unknown_key_items=items):
            return items.taints
        case EstimatorValue(state=state):
            return state.selection_taints
    return frozenset()


def collect_scores(*values: AbstractValue) -> frozenset[Evaluation]:
    return frozenset().union(
        *(
            value.scores
            for value in collect_reachable_values(*values)
            if isinstance(value, Statistic)
        )
    )


def merge_into_statistic(*values: AbstractValue) -> Statistic | None:
    """Merge the taints and scores of `values` into one statistic; return None if there are none."""
    taints, scores = collect_taints(*values), collect_scores(*values)
    return Statistic(taints, scores) if taints or scores else None


def filter_selection_taints(taints: TaintSet) -> TaintSet:
    return frozenset(taint for taint in taints if taint.kind in MODEL_SELECTION_KINDS)


def set_application_site(taints: TaintSet, site: CallSite) -> TaintSet:
    unapplied = [taint for taint in taints if taint.applied_at is None]
    return (
        taints.difference(unapplied).union(replace(taint, applied_at=site) for taint in unapplied)
        if unapplied
        else taints
    )


def convert_taint_kinds(
    taints: TaintSet, old_kinds: Collection[TaintKind], new_kind: TaintKind
) -> TaintSet:
    matching = [taint for taint in taints if taint.kind in old_kinds]
    return (
        taints.difference(matching).union(replace(taint, kind=new_kind) for taint in matching)
        if matching
        else taints
    )


def to_screening_taints(taints: TaintSet, site: CallSite) -> TaintSet:
    """Convert the `taints` of a value that is used at `site` to select columns."""
    screening_taints = convert_taint_kinds(
        taints, (TaintKind.STATISTIC, TaintKind.VOCABULARY), TaintKind.FEATURE_SCREENING
    )
    return set_application_site(screening_taints, site)


def get_identity_key(value: AbstractValue | None) -> Hashable:
    """Return a key that compares equal only for values that are definitely equal."""
    match value:
        case None:
            return NONE
        case SequenceValue(items=items) if items.is_exact and all(
            type(item) is Constant for item in items.values
        ):
            return items.values
    return value


def get_truth_value(value: AbstractValue) -> bool | None:
    match value:
        case Constant(constant):
            return bool(constant)
        case SequenceValue(items=items) if items.is_exact:
            return bool(items.values)
        case FunctionValue() | ClassValue() | EstimatorValue():
            return True
    return None


def get_constant(value: AbstractValue | None) -> object:
    return value.value if isinstance(value, Constant) else None


def get_column_names(value: AbstractValue | None) -> list[str] | None:
    """Return the column names in a string or list, or None unless all are string constants."""
    values = value.items.values if isinstance(value, SequenceValue) else (value,)
    names = [name for item in values if isinstance(name := get_constant(item), str)]
    return names if len(names) == len(values) else None


def get_polynomial(value: AbstractValue | None) -> Polynomial | None:
    match value:
        case Constant(int() | float() as number) if abs(number) < 1e18:
            return Polynomial.from_constant(number)
        case SymbolicNumber(polynomial):
            return polynomial
        case UnknownValue(inputs=()):
            return Polynomial.from_symbol(value.created_at)
    return None


def create_number(polynomial: Polynomial) -> AbstractValue:
    constant = polynomial.constant_value
    if constant is None:
        return SymbolicNumber(polynomial)
    return Constant(int(constant) if constant == int(constant) else constant)


def is_column_key(value: AbstractValue | None) -> bool:
    """Return whether the subscript key `value` definitely selects columns."""
    if isinstance(value, SequenceValue):
        return any(isinstance(get_constant(item), str) for item in value.items.values)
    return isinstance(value, ColumnNames) or isinstance(get_constant(value), str)
