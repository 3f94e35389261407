"""Boolean masks and the partitions that they define."""

from collections.abc import Sequence
from dataclasses import replace

from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    CategorySet,
    Interval,
    IntervalBound,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import ONE
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant, get_identity_key, get_polynomial
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import AbstractValue, Constant, TableValue
from leakguard.analysis.transfer.positions import get_initial_axis, is_row_indices, to_polynomial

SWAPPED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def get_mask_partitions(context: Context, value: TableValue) -> tuple[Partition, ...]:
    """Return the partitions of the mask `value`.

    A mask of unknown construction yields an unknown subset, the same one at each use.
    """
    state = value.state
    return state.mask_partitions or (
        Partition(
            PartitionKind.UNKNOWN_SUBSET,
            context.intern_key("mask", state.merged_column.equivalent_columns),
            split=SplitInfo(context.current_site),
        ),
    )


def invert_mask(context: Context, value: TableValue) -> TableValue:
    return context.create_table(
        value.state._replace(mask_partitions=(~get_mask_partitions(context, value)[0],))
    )


def intersect_masks(context: Context, left: TableValue, right: TableValue) -> tuple[Partition, ...]:
    return build_conjunction_mask(
        context, get_mask_partitions(context, left) + get_mask_partitions(context, right)
    )


def build_conjunction_mask(
    context: Context, partitions: Sequence[Partition], is_grouped: bool = False
) -> tuple[Partition, ...]:
    if is_grouped:
        partitions = [
            replace(partition, split=partition.split and replace(partition.split, is_grouped=True))
            for partition in partitions
        ]
    if len(partitions) == 1:
        return tuple(partitions)
    return Partition(
        PartitionKind.MASK,
        context.intern_key("both", *partitions),
        split=SplitInfo(context.current_site, is_grouped=True),
    ), *partitions


def build_disjunction_mask(
    context: Context, left: TableValue, right: TableValue
) -> tuple[Partition, ...]:
    axis = context.intern_key(
        "either", get_mask_partitions(context, left), get_mask_partitions(context, right)
    )
    return (Partition(PartitionKind.MASK, axis, split=SplitInfo(context.current_site)),)


def build_comparison_partition(
    context: Context, state: TableState, operator: str, operand: AbstractValue
) -> Partition:
    """Return the partition of the rows for which `column <operator> operand` holds."""
    is_index = state.container_kind is ContainerKind.INDEX
    position = get_polynomial(operand)
    if is_index and is_row_indices(state.rows) and not state.rows.order.is_shuffled and position:
        equality_extent = Interval(position, position + ONE)
        partition = Partition(
            PartitionKind.POSITION, get_initial_axis(context), split=SplitInfo(context.current_site)
        )
    else:
        axis = (
            get_index_axis(context)
            if is_index
            else context.intern_key("column", state.merged_column.equivalent_columns)
        )
        if operator in ("==", "!="):
            return _build_equality_partition(context, state, axis, operand, operator == "!=")
        equality_extent = Interval()
        partition = Partition(
            PartitionKind.RANDOM if _is_random_noise(state) else PartitionKind.MASK,
            axis,
            split=SplitInfo(context.current_site),
        )
    if operator in ("==", "!="):
        return replace(partition, extent=equality_extent, is_negated=operator == "!=")
    # Strict and non-strict comparisons are treated alike: the boundary value causes no leak.
    bound = to_interval_bound(context, operand)
    return replace(
        partition, extent=Interval(None, bound) if "<" in operator else Interval(bound, None)
    )


def _is_random_noise(state: TableState) -> bool:
    merged = state.merged_column
    return (
        state.is_synthetic
        and merged.input_columns == merged.equivalent_columns
        and not merged.taints
    )


def _build_equality_partition(
    context: Context, state: TableState, axis: int, operand: AbstractValue, is_negated: bool
) -> Partition:
    category = CategorySet(get_identity_key(operand), isinstance(operand, Constant))
    loop_started_at = 0
    if not category.is_known and context.control.loop_stack:
        context.control.loop_stack[-1].is_over_folds = True
        loop_started_at = context.control.loop_stack[-1].started_at
    if loop_started_at and _is_derived_from_row_indices(state):
        return Partition(
            PartitionKind.RANDOM,
            axis,
            category,
            is_negated,
            SplitInfo(context.current_site, is_cross_validation=True),
            not is_negated,
            loop_started_at=loop_started_at,
        )
    if state.merged_column.equivalent_columns & context.idioms.fold_id_columns:
        return Partition(
            PartitionKind.UNKNOWN_SUBSET,
            axis,
            category,
            is_negated,
            SplitInfo(context.current_site),
            loop_started_at=loop_started_at,
        )
    split = SplitInfo(context.current_site, is_grouped=True)
    return Partition(
        PartitionKind.MASK,
        axis,
        category,
        is_negated,
        split,
        loop_started_at=loop_started_at,
        group_columns=state.merged_column.equivalent_columns,
    )


def _is_derived_from_row_indices(state: TableState) -> bool:
    """Return whether a fold column was computed from row indices after the last row expansion."""
    merged = state.merged_column
    assigned_timestamp = merged.assigned_at.timestamp if merged.assigned_at else 0
    expansions = (
        partition.split
        for partition in state.rows.partitions
        if partition.kind in EXPANSION_KINDS and partition.split
    )
    is_from_row_indices = any(
        source_column.source.provenance is Provenance.ROW_INDICES
        for source_column in merged.equivalent_columns
    )
    return is_from_row_indices and all(
        expansion.site.timestamp < assigned_timestamp for expansion in expansions
    )


def build_membership_partition(
    context: Context, state: TableState, values: AbstractValue
) -> Partition:
    split, values_key = SplitInfo(context.current_site, is_grouped=True), get_identity_key(values)
    if isinstance(values_key, tuple):
        return Partition(
            PartitionKind.MASK,
            context.intern_key("column", state.merged_column.equivalent_columns),
            CategorySet(frozenset(values_key)),
            split=split,
        )
    return Partition(
        PartitionKind.UNKNOWN_SUBSET,
        context.intern_key("among", state.merged_column.equivalent_columns, values_key),
        split=split,
    )


def get_index_axis(context: Context) -> int:
    return context.intern_key("index")


def to_interval_bound(context: Context, value: AbstractValue) -> IntervalBound:
    text = get_constant(value)
    if isinstance(text, str):
        return text
    return to_polynomial(context, value)
