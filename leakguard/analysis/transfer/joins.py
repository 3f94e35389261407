"""Joins of abstract values after a branch, and propagation of model selection taints."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind
from leakguard.analysis.domain.row_sets import RowSet, RowSubset
from leakguard.analysis.domain.taints import TaintSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.heap import MISSING
from leakguard.analysis.state.inspection import collect_taints, merge_into_statistic, resolve_value
from leakguard.analysis.state.table_state import TableState, merge_table_states
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    ColumnExpression,
    ColumnNames,
    Constant,
    DeferredImport,
    DictValue,
    EstimatorState,
    EstimatorValue,
    ExternalSymbol,
    FunctionValue,
    InstanceValue,
    ModuleValue,
    PartialFunction,
    SequenceItems,
    SequenceValue,
    Statistic,
    SymbolicFolds,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer.positions import widen_rows

_UNION_MEMBER_TYPES = (
    EstimatorValue,
    InstanceValue,
    FunctionValue,
    PartialFunction,
    ClassValue,
    ExternalSymbol,
    UnionValue,
)
_MAX_ALTERNATIVES = 6
_MAX_NESTING_DEPTH = 4


class BranchJoin:
    """The join of a conditional's two branches.

    All joined tables share `branch_id`, so rows from the same branch remain correlated.
    """

    def __init__(self, context: Context, branch_id: int | None = None) -> None:
        self.context = context
        self.branch_id = branch_id or context.next_timestamp()
        self._depth = 0

    def join_slots(self, left: Any, right: Any) -> Any:
        """Join two values of one heap slot, either of which may be `MISSING`."""
        if left is right or right is MISSING:
            return left
        if left is MISSING:
            return right
        if isinstance(left, TableState):
            return self.join_table_states(left, right)
        if isinstance(left, SequenceItems):
            return self.join_items(left, right)
        if isinstance(left, EstimatorState):
            return self._join_estimator_states(left, right)
        return self.join_values(left, right)

    def join_values(self, left: AbstractValue, right: AbstractValue) -> AbstractValue:
        left, right = resolve_value(left), resolve_value(right)
        if left is right or right == NONE or (type(left) is type(right) and left == right):
            return left
        if left == NONE:
            return right
        self._depth += 1
        try:
            return (
                self._join_unequal_values(left, right)
                if self._depth <= _MAX_NESTING_DEPTH
                else left
            )
        finally:
            self._depth -= 1

    def _join_unequal_values(self, left: AbstractValue, right: AbstractValue) -> AbstractValue:
        context = self.context
        match left, right:
            case TableValue(), TableValue():
                return context.create_table(self.join_table_states(left.state, right.state))
            case (TableValue() as table, non_table) | (non_table, TableValue() as table):
                return context.create_table(table.state.add_taints(collect_taints(non_table)))
            case SequenceValue(), SequenceValue():
                return SequenceValue(
                    context.next_timestamp(), self.join_items(left.items, right.items)
                )
            case DictValue(), DictValue():
                entries = {
                    key: self.join_slots(
                        left.entries.get(key, MISSING), right.entries.get(key, MISSING)
                    )
                    for key in {**left.entries, **right.entries}
                }
                return DictValue(
                    context.next_timestamp(),
                    entries,
                    self.join_items(left.unknown_key_items, right.unknown_key_items),
                )
            case ColumnNames(), ColumnNames():
                return ColumnNames(
                    context.next_timestamp(),
                    merge_table_states(
                        left.table_state.rows, [left.table_state, right.table_state]
                    ),
                )
        if any(isinstance(value, Statistic) for value in (left, right)):
            left, right = (
                NONE if isinstance(value, ExternalSymbol) else value for value in (left, right)
            )
        members = [value for value in (left, right) if isinstance(value, _UNION_MEMBER_TYPES)]
        if members:
            alternatives = (
                alternative
                for member in members
                for alternative in (
                    member.alternatives if isinstance(member, UnionValue) else (member,)
                )
            )
            unique = tuple(dict.fromkeys(alternatives))[-_MAX_ALTERNATIVES:]
            return UnionValue(unique) if len(unique) > 1 else unique[0]
        for candidate in (left, right):
            if isinstance(
                candidate, SymbolicFolds | ModuleValue | DeferredImport | ColumnExpression
            ):
                return candidate
        if not isinstance(left, Statistic) and not isinstance(right, Statistic):
            for candidate in (left, right):
                if isinstance(candidate, SequenceValue):
                    return SequenceValue(
                        context.next_timestamp(), candidate.items._replace(is_exact=False)
                    )
                if isinstance(candidate, DictValue) or (
                    isinstance(candidate, UnknownValue) and candidate.inputs
                ):
                    return candidate
        return merge_into_statistic(left, right) or context.create_unknown()

    def join_table_states(self, left: TableState, right: TableState) -> TableState:
        rows = (
            left.rows
            if left.rows.subsets == right.rows.subsets
            else self._join_row_sets(left.rows, right.rows)
        )
        joined = merge_table_states(rows, [left, right])
        return (
            joined
            if left.mask_partitions == right.mask_partitions
            else joined._replace(mask_partitions=())
        )

    def _join_row_sets(self, left: RowSet, right: RowSet) -> RowSet:
        subsets: list[RowSubset] = [subset for subset in left.subsets if subset in right.subsets]
        shared = set(subsets)
        for branch_index, rows in enumerate((left, right)):
            guard = Partition(
                PartitionKind.BRANCH, self.branch_id, CategorySet(branch_index), can_be_empty=True
            )
            subsets += [
                subset.apply_partitions([guard]) for subset in rows.subsets if subset not in shared
            ]
        return widen_rows(self.context, RowSet(tuple(subsets), left.order))

    def join_items(self, left: SequenceItems, right: SequenceItems) -> SequenceItems:
        taints = left.taints | right.taints
        shorter, longer = left.values, right.values
        if len(shorter) == len(longer):
            values = tuple(map(self.join_values, shorter, longer, strict=True))
            return SequenceItems(values, left.is_exact and right.is_exact, taints)
        shorter, longer = sorted((shorter, longer), key=len)
        present_ids = set(map(id, longer))
        values = longer + tuple(value for value in shorter if id(value) not in present_ids)
        return SequenceItems(values, False, taints).widen_items()

    def _join_estimator_states(self, left: EstimatorState, right: EstimatorState) -> EstimatorState:
        return EstimatorState(
            left.fit_taints | right.fit_taints,
            left.selection_taints | right.selection_taints,
            max(left.initialised_at, right.initialised_at),
            left.label_columns | right.label_columns,
            left.label_table or right.label_table,
            left.label_leak_site or right.label_leak_site,
            self.join_values(left.best_result or NONE, right.best_result or NONE)
            if left.best_result or right.best_result
            else None,
            left.search_run or right.search_run,
        )


def join_alternatives(context: Context, values: Iterable[AbstractValue]) -> AbstractValue:
    alternatives = list(values)
    if (
        all(type(value) is Constant for value in alternatives)
        and len(set(alternatives) - {NONE}) > 1
    ):
        return context.create_unknown()
    return (
        reduce(lambda left, right: BranchJoin(context).join_values(left, right), alternatives)
        if alternatives
        else context.create_unknown()
    )


def add_selection_taints(context: Context, value: Any, taints: TaintSet, depth: int = 0) -> Any:
    """Return `value`, an abstract value or a heap slot's content, with `taints` added.

    This records that `value` is the result of model selection.
    """
    if not taints or value is MISSING or depth > _MAX_NESTING_DEPTH:
        return value

    def add_nested_taints(child: AbstractValue) -> AbstractValue:
        result: AbstractValue = add_selection_taints(context, child, taints, depth + 1)
        return result

    match resolve_value(value):
        case EstimatorState() as state:
            return state._replace(selection_taints=state.selection_taints | taints)
        case SequenceItems() as items:
            return items._replace(
                values=tuple(map(add_nested_taints, items.values)), taints=items.taints | taints
            )
        case TableState() as table_state:
            return table_state.add_taints(taints)
        case TableValue(state=table_state):
            return context.create_table(table_state.add_taints(taints))
        case EstimatorValue() as estimator:
            return replace(
                estimator,
                created_at=context.next_timestamp(),
                state=add_selection_taints(context, estimator.state, taints),
            )
        case InstanceValue() as instance:
            attributes = {
                name: add_nested_taints(child) for name, child in instance.attributes.items()
            }
            base = instance.base_estimator and add_selection_taints(
                context, instance.base_estimator, taints
            )
            return InstanceValue(context.next_timestamp(), instance.class_value, attributes, base)
        case SequenceValue(items=items):
            return SequenceValue(
                context.next_timestamp(), add_selection_taints(context, items, taints, depth)
            )
        case DictValue(entries=entries, unknown_key_items=unknown_key_items):
            tainted_entries = {key: add_nested_taints(child) for key, child in entries.items()}
            return DictValue(
                context.next_timestamp(),
                tainted_entries,
                add_selection_taints(context, unknown_key_items, taints, depth),
            )
        case UnionValue(alternatives):
            return UnionValue(tuple(map(add_nested_taints, alternatives)))
        case Statistic() as statistic:
            return Statistic(statistic.taints | taints, statistic.scores)
        case FunctionValue() | ClassValue() | ExternalSymbol() | PartialFunction():
            return PartialFunction(value, (), {"**": Statistic(taints)})
    return Statistic(taints | collect_taints(value))
