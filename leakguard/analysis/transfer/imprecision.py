"""Taints for what the analysis cannot follow. One that reaches a score prevents a clean verdict."""

from collections.abc import Iterable

import libcst

from leakguard.analysis.domain.facts import Inconclusive
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, TaintKind, TaintSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import AbstractValue, EstimatorValue, InstanceValue, TableValue


def create_imprecision_taints(
    context: Context, tables: Iterable[TableState], reason: str = "", help: str = ""
) -> TaintSet:
    """Return the taints of a step at the current site that may learn anything from `tables`.

    `reason` and `help` replace those for an unknown call; see `Inconclusive` for their format.
    A step that receives one row at a time cannot combine rows, and has no taints.
    """
    row_sets = [table.rows for table in tables if not table.single_row_since]
    if not row_sets:
        return NO_TAINTS
    if reason:
        site = context.current_site
        context.facts.imprecisions[site] = Inconclusive(site, reason, help)
    return context.create_taints(TaintKind.IMPRECISION, RowSet.union(row_sets))


def filter_imprecision_taints(taints: TaintSet) -> TaintSet:
    return frozenset(taint for taint in taints if taint.kind is TaintKind.IMPRECISION)


def taint_in_place(context: Context, value: AbstractValue, taints: TaintSet) -> None:
    """Add `taints` to `value` if it is a table or an estimator."""
    target = value.base_estimator if isinstance(value, InstanceValue) else value
    if isinstance(target, TableValue):
        context.heap.set_attribute(target, "state", target.state.add_taints(taints))
    elif isinstance(target, EstimatorValue) and taints:
        state = target.state._replace(selection_taints=target.state.selection_taints | taints)
        context.heap.set_attribute(target, "state", state)


def record_unhandled_node(context: Context, node: libcst.CSTNode) -> AbstractValue:
    """Make every evaluation unfollowed, since `node` is syntax that may assign any variable."""
    context.current_node = node
    context.facts.unhandled_syntax = Inconclusive(
        context.current_site,
        f"cannot interpret the `{type(node).__name__}` syntax ({{location}})",
        "upgrade leakguard, or write that line with older syntax",
    )
    return context.create_unknown()
