"""Counting, slicing, shuffling and subtracting row sets."""

from collections.abc import Sequence
from dataclasses import replace

from leakguard.analysis.domain.data_sources import DataSource, Provenance
from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    Interval,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import ZERO, Polynomial
from leakguard.analysis.domain.row_sets import RowOrder, RowSet, RowSubset
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_identity_key, get_polynomial
from leakguard.analysis.state.values import AbstractValue

_MAX_SUBSETS = 12
_MAX_PARTITIONS = 40


def to_polynomial(context: Context, value: AbstractValue) -> Polynomial:
    """Convert `value` to a count or position. Equal unknown values yield the same symbol."""
    return get_polynomial(value) or Polynomial.from_symbol(
        context.intern_key("amount", get_identity_key(value))
    )


def get_row_count(context: Context, rows: RowSet) -> Polynomial:
    if any(subset.has_partition_kind(PartitionKind.BRANCH) for subset in rows.subsets):
        return Polynomial.from_symbol(context.intern_key("size", rows.subsets))
    return sum((_get_subset_row_count(context, subset) for subset in rows.subsets), ZERO)


def _get_subset_row_count(context: Context, subset: RowSubset) -> Polynomial:
    return subset.row_count or Polynomial.from_symbol(context.intern_key("size", subset))


def create_row_indices(context: Context, row_count: Polynomial | None = None) -> RowSet:
    """Return the indices from 0 to `row_count`, which denote rows of any table that they index."""
    source = DataSource(context.current_site, Provenance.ROW_INDICES, row_count)
    return RowSet.from_source(
        context.storage.data_sources.setdefault(("positions", row_count), source)
    )


def is_row_indices(rows: RowSet) -> bool:
    return rows.source.provenance is Provenance.ROW_INDICES


def get_slice_axis(context: Context, rows: RowSet) -> int:
    """Return the axis of slices of `rows`. It omits the source, so features and labels share it."""
    if rows.order.is_reshuffled_on_read:
        return context.next_timestamp()
    return context.intern_key(
        "axis", tuple(subset.partitions for subset in rows.subsets), rows.order
    )


def get_initial_axis(context: Context) -> int:
    return context.intern_key("axis", ((),), RowOrder())


def shuffle_rows(context: Context, rows: RowSet, seed: object = None) -> RowSet:
    return RowSet(
        rows.subsets,
        RowOrder(
            context.intern_key("shuffle", seed) if seed else context.next_timestamp(),
            is_shuffled=True,
        ),
    )


def slice_rows(
    context: Context, rows: RowSet, start: Polynomial | None, stop: Polynomial | None
) -> RowSet:
    row_count = get_row_count(context, rows)
    low, high = (
        bound + row_count if bound and bound.sign == -1 else bound for bound in (start, stop)
    )
    low, high = None if low == ZERO else low, None if high == row_count else high
    if low is None and high is None:
        return rows
    if high == ZERO:  # No rows, as when a validation fraction is 0, so nothing is known to overlap.
        return select_unknown_subset(context, rows, "empty", kind=PartitionKind.OPAQUE_CALL)
    if complete_subsets := _slice_at_subset_boundaries(context, rows, low, high):
        return complete_subsets
    kind = PartitionKind.RANDOM if rows.order.is_shuffled else PartitionKind.POSITION
    split = SplitInfo(
        context.current_site,
        is_newest_first=rows.order.is_newest_first,
        sorted_at=rows.order.sorted_at,
    )
    result = restrict_rows(
        context,
        rows,
        Partition(
            kind, get_slice_axis(context, rows), Interval(low, high), False, split, high is None
        ),
    )
    if len(result.subsets) > 1:
        return result
    return RowSet(
        (replace(result.subsets[0], row_count=(high or row_count) - (low or ZERO)),), rows.order
    )


def _slice_at_subset_boundaries(
    context: Context, rows: RowSet, low: Polynomial | None, high: Polynomial | None
) -> RowSet | None:
    """Return the concatenated subsets that the slice `low:high` selects exactly, or None."""
    subsets = rows.subsets
    if (
        len(subsets) == 1
        or rows.order != RowOrder()
        or any(subset.has_partition_kind(PartitionKind.BRANCH) for subset in subsets)
    ):
        return None
    boundaries: list[Polynomial | None] = [None]
    for subset in subsets[:-1]:
        boundaries.append((boundaries[-1] or ZERO) + _get_subset_row_count(context, subset))
    if low in boundaries and (high is None or high in boundaries):
        selected = subsets[boundaries.index(low) : boundaries.index(high) if high else None]
        return RowSet(selected) if selected else None
    # Slicing a concatenation of two sources at one unscaled bound is assumed to separate them.
    bound = None if low and high else low or high
    if bound and len(subsets) == 2 and subsets[0].source is not subsets[1].source:
        coefficients = [coefficient for symbols, coefficient in bound.terms if symbols]
        if (
            all(abs(coefficient) == 1 for coefficient in coefficients)
            and not bound.symbols & context.control.induction_variables.keys()
        ):
            return RowSet(subsets[1:] if low else subsets[:1])
    return None


def restrict_rows(context: Context, rows: RowSet, *partitions: Partition) -> RowSet:
    return widen_rows(context, rows.apply_partitions(*partitions))


def select_unknown_subset(
    context: Context,
    rows: RowSet,
    *identity: object,
    kind: PartitionKind = PartitionKind.UNKNOWN_SUBSET,
) -> RowSet:
    axis = context.intern_key("subset", *identity) if identity else context.next_timestamp()
    return restrict_rows(
        context, rows, Partition(kind, axis, split=SplitInfo(context.current_site))
    )


def expand_rows(context: Context, rows: RowSet, kind: PartitionKind) -> RowSet:
    expansion = Partition(
        kind,
        context.intern_key("multiply", context.current_node, context.current_frame.caller),
        split=SplitInfo(context.current_site),
    )
    return restrict_rows(context, rows, expansion)


def widen_rows(context: Context, rows: RowSet) -> RowSet:
    """Replace partitions with an unknown subset if `rows` exceeds a subset or partition limit."""
    if len(rows.subsets) <= _MAX_SUBSETS and all(
        len(subset.partitions) <= _MAX_PARTITIONS for subset in rows.subsets
    ):
        return rows
    subsets_by_source: dict[DataSource, list[RowSubset]] = {}
    for subset in rows.subsets:
        subsets_by_source.setdefault(subset.source, []).append(subset)
    unknown_partition = Partition(
        PartitionKind.UNKNOWN_SUBSET,
        context.intern_key("bounded", rows.subsets),
        split=SplitInfo(context.current_site),
    )
    subsets = []
    for source, (first, *others) in list(subsets_by_source.items())[:_MAX_SUBSETS]:
        shared = [
            partition
            for partition in first.partitions
            if all(partition in subset.partitions for subset in others)
        ]
        subsets.append(RowSubset(source, (*shared[: _MAX_PARTITIONS // 2], unknown_partition)))
    return RowSet(tuple(subsets), rows.order)


def select_rows_by_index(context: Context, rows: RowSet, index: RowSet) -> RowSet:
    """Return the subset of `rows` that `index` selects."""
    if any(
        subset.source is index_subset.source
        for subset in rows.subsets
        for index_subset in index.subsets
    ):
        return widen_rows(context, rows.intersect_rows(index))
    if is_row_indices(index) and not index.partitions and not index.order.is_shuffled:
        return slice_rows(context, rows, None, index.source.row_count)
    selections = [
        _apply_rebased_partitions(context, rows, subset.partitions) for subset in index.subsets
    ]
    order = rows.order if index.order == RowOrder() else index.order
    if len(selections) == 1:
        return RowSet(selections[0].subsets, order)
    return widen_rows(context, RowSet(RowSet.union(selections).subsets, order))


def select_rows_by_mask(context: Context, rows: RowSet, mask: Sequence[Partition]) -> RowSet:
    return _apply_rebased_partitions(context, rows, mask)


def _apply_rebased_partitions(
    context: Context, rows: RowSet, partitions: Sequence[Partition]
) -> RowSet:
    initial_axis, axis = get_initial_axis(context), get_slice_axis(context, rows)
    kind = PartitionKind.RANDOM if rows.order.is_shuffled else PartitionKind.POSITION
    rebased = (
        replace(partition, axis=axis, kind=kind) if partition.axis == initial_axis else partition
        for partition in partitions
    )
    return restrict_rows(context, rows, *rebased)


def find_extra_partitions(rows: RowSet, selected: RowSet) -> list[Partition]:
    """Return the partitions that restrict `selected` but not every subset of `rows`."""
    partitions = (
        partition
        for partition in dict.fromkeys(selected.partitions)
        if partition.kind not in (*EXPANSION_KINDS, PartitionKind.MEMBER)
    )
    return [
        partition
        for partition in partitions
        if not all(partition in subset.partitions for subset in rows.subsets)
    ]


def subtract_rows(context: Context, rows: RowSet, removed: RowSet) -> RowSet:
    """Return `rows` without `removed`, the rows of an index or of a table derived from `rows`."""
    extra_partitions = find_extra_partitions(rows, removed)
    if not extra_partitions and is_row_indices(removed):
        return slice_rows(context, rows, get_row_count(context, removed), None)
    if len(extra_partitions) == 1 or (
        extra_partitions
        and extra_partitions[0].kind is PartitionKind.MASK
        and extra_partitions[0].split
    ):
        # The first partition of a mask represents the entire mask.
        return select_rows_by_mask(context, rows, [~extra_partitions[0]])
    return select_unknown_subset(context, rows, "without", removed)


def accumulate_loop_rows(context: Context, rows: RowSet, since: int | None = None) -> RowSet:
    """Return the union of one iteration's `rows` over all iterations.

    This applies to the loops that have ended, and to those that started at or after `since`.
    """
    active_loops = {
        loop.started_at
        for loop in context.control.loop_stack
        if since is None or loop.started_at < since
    }
    subsets = []
    for subset in rows.subsets:
        partitions = (
            _accumulate_loop_partition(context, partition, active_loops)
            for partition in subset.partitions
            if partition.loop_started_at in (0, *active_loops)
        )
        retained = tuple(partition for partition in partitions if partition)
        subsets.append(
            subset if retained == subset.partitions else RowSubset(subset.source, retained)
        )
    return RowSet(tuple(dict.fromkeys(subsets)), rows.order)


def _accumulate_loop_partition(
    context: Context, partition: Partition, active_loops: set[int]
) -> Partition | None:
    interval = partition.extent
    if not isinstance(interval, Interval) or not isinstance(interval.low, Polynomial):
        return partition
    ended_symbols = [
        symbol
        for symbol in interval.low.symbols
        if symbol in context.control.induction_variables
        and context.control.induction_variables[symbol].loop.started_at not in active_loops
    ]
    if not ended_symbols or not isinstance(interval.high, Polynomial):
        return partition
    loop_range = context.control.induction_variables[ended_symbols[0]].loop_range
    low = interval.low.substitute_symbol(ended_symbols[0], ZERO)
    high = interval.low.substitute_symbol(ended_symbols[0], loop_range.stop - loop_range.start)
    if _is_near_boundary(low) and any(
        coefficient == 1 for symbols, coefficient in high.terms if symbols
    ):
        return None
    return replace(partition, extent=Interval(None if low == ZERO else low, high))


def _is_near_boundary(position: Polynomial) -> bool:
    """Return whether `position` is at most a window length, rather than a fraction of the rows."""
    return all(abs(coefficient) == 1 for symbols, coefficient in position.terms if symbols) and (
        position.constant_value is None or position.constant_value < 400
    )
