"""Handlers for hold-out splits, and the partitions of cross-validation folds."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise

from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    CategorySet,
    Interval,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import ONE, Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.columns import flatten_arguments
from leakguard.analysis.library.seeds import draw_seed_key
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    filter_selection_taints,
    get_constant,
    get_identity_key,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    EstimatorValue,
    SequenceValue,
    SymbolicFolds,
)
from leakguard.analysis.transfer.positions import (
    create_row_indices,
    get_row_count,
    get_slice_axis,
    restrict_rows,
    shuffle_rows,
    slice_rows,
    to_polynomial,
)
from leakguard.analysis.transfer.tables import get_table_state, to_table_state
from leakguard.catalog import Entry

_DEFAULT_TEST_FRACTION = Polynomial.from_constant(0.25)


def get_split_history(rows: RowSet) -> Hashable:
    """Return the partitions that distinguish a seeded split of `rows` from that of other rows."""
    kinds = (PartitionKind.RANDOM, PartitionKind.POSITION, PartitionKind.MASK, *EXPANSION_KINDS)
    partitions = rows.subsets[0].partitions
    return rows.order, *(partition for partition in partitions if partition.kind in kinds)


def handle_split(call: LibraryCall) -> AbstractValue:
    context = call.context
    sizes = call.get_catalog_argument("lengths") or call.get_catalog_argument("weights")
    if ratios := call.get_catalog_argument("ratios"):
        # The last subset has the remaining rows.
        sizes = context.create_sequence([*flatten_arguments([ratios]), NONE])
    has_single_input = sizes is not None or call.entry.by_name
    arrays = [
        *(call.args[:1] if has_single_input else call.args),
        *filter(None, (call.get_argument(None, role) for role in ("dataset", "X", "second_table"))),
    ]
    tables = [to_table_state(context, array) for array in arrays]
    if not tables:
        return context.create_unknown()
    partitions = (
        _build_random_partitions(call, sizes, tables[0].rows)
        if sizes
        else _build_train_test_partitions(call, tables[0].rows)
    )
    # Selecting a seed by the score that it yields is model selection.
    seed_taints = filter_selection_taints(
        collect_taints(call.get_argument(None, "random_state") or NONE)
    )
    outputs = [
        context.create_table(
            _select_split_subset(context, state.add_taints(seed_taints), partition)
        )
        for state in tables
        for partition in partitions
    ]
    return (
        context.create_dict({"train": outputs[0], "test": outputs[1]})
        if call.entry.by_name
        else context.create_sequence(outputs)
    )


def _select_split_subset(context: Context, state: TableState, partition: Partition) -> TableState:
    rows = restrict_rows(context, state.rows, partition)
    return state.replace_rows(
        shuffle_rows(context, rows, partition.axis)
        if partition.kind is PartitionKind.RANDOM
        else rows
    )


def _build_train_test_partitions(call: LibraryCall, rows: RowSet) -> list[Partition]:
    context = call.context
    test_size = _to_optional_polynomial(
        context, call.get_argument(1 if call.entry.by_name else None, "test_size")
    )
    train_size = _to_optional_polynomial(context, call.get_argument(None, "train_size"))
    test_fraction = test_size or (ONE - train_size if train_size else _DEFAULT_TEST_FRACTION)
    stratify = call.get_argument(None, "stratify", "stratify_by_column")
    shuffle = call.get_argument(None, "shuffle", "**")
    if shuffle is not None and not isinstance(shuffle, Constant):
        # `shuffle` is unknown, so the split may be stratified or chronological.
        split = SplitInfo(context.current_site, is_stratified=True, is_chronological=True)
    else:
        split = SplitInfo(
            context.current_site,
            is_stratified=stratify is not None,
            is_newest_first=rows.order.is_newest_first,
            sorted_at=rows.order.sorted_at,
        )
    if get_constant(shuffle) is False or (shuffle is None and not call.entry.shuffles):
        kind = PartitionKind.RANDOM if rows.order.is_shuffled else PartitionKind.POSITION
        interval = Interval(get_row_count(context, rows) * (ONE - test_fraction), None)
        held_out = Partition(
            kind, get_slice_axis(context, rows), interval, split=split, is_held_out=True
        )
    else:
        seed = draw_seed_key(call)
        # A stratified split depends on the classes and on the number of rows drawn from each.
        strata = stratify and (_get_strata_key(context, stratify), test_fraction)
        axis = context.intern_key("split", seed, strata, get_split_history(rows))
        split = replace(split, sorted_at=None, is_grouped=call.entry.groups)
        held_out = Partition(
            PartitionKind.RANDOM,
            axis if seed else context.next_timestamp(),
            Interval(None, test_fraction),
            False,
            split,
            True,
        )
    return [~held_out, held_out]


def _get_strata_key(context: Context, stratify: AbstractValue) -> Hashable:
    if state := get_table_state(context, stratify):
        return frozenset(column.name for column in state.merged_column.equivalent_columns)
    return get_identity_key(stratify)


def _to_optional_polynomial(context: Context, value: AbstractValue | None) -> Polynomial | None:
    return None if value is None else to_polynomial(context, value)


def _build_random_partitions(
    call: LibraryCall, sizes: AbstractValue, rows: RowSet
) -> list[Partition]:
    context = call.context
    subset_count = (
        len(sizes.items.values) if isinstance(sizes, SequenceValue) and sizes.items.is_exact else 2
    )
    seed = draw_seed_key(call)
    axis = (
        context.intern_key("parts", seed, get_split_history(rows))
        if seed
        else context.next_timestamp()
    )
    # These functions cannot stratify, so missing stratification is not reported.
    split = SplitInfo(context.current_site, is_stratified=True)
    return [
        Partition(PartitionKind.RANDOM, axis, CategorySet(i), split=split, is_held_out=i > 0)
        for i in range(subset_count)
    ]


def build_held_out_partition(
    context: Context, cv: AbstractValue | None, rows: RowSet, groups: AbstractValue | None
) -> Partition:
    """Return the held-out partition of one symbolic fold of `cv`."""
    if isinstance(cv, SymbolicFolds):
        return replace(cv.held_out_partition, loop_started_at=0)
    entry, params = Entry("splitter", stratifies=True), {}
    splitter_key: Hashable = get_identity_key(cv)
    if isinstance(cv, EstimatorValue):
        entry, params = cv.entry, cv.params
        splitter_key = cv.name, *map(get_identity_key, [*cv.args, *params.values()])
    elif cv is not None and not isinstance(get_constant(cv), int):
        # The splitter is unknown, so assume every property that prevents a finding.
        entry = Entry("splitter", stratifies=True, groups=True, chronological=True)
    is_shuffled = entry.shuffles or get_constant(params.get("shuffle")) is True
    split = SplitInfo(
        context.current_site,
        is_stratified=entry.stratifies or entry.exhaustive,
        is_grouped=entry.groups,
        is_chronological=entry.chronological,
        ignores_groups=groups is not None and not entry.groups,
        is_cross_validation=True,
        sorted_at=None if is_shuffled or entry.groups else rows.order.sorted_at,
    )
    seed = params.get("random_state", NONE)
    is_deterministic = not is_shuffled or (seed != NONE and not isinstance(seed, EstimatorValue))
    axis = (
        context.intern_key("folds", splitter_key, get_split_history(rows))
        if is_deterministic
        else context.next_timestamp()
    )
    kind = (
        PartitionKind.RANDOM
        if is_shuffled or entry.groups or rows.order.is_shuffled
        else PartitionKind.POSITION
    )
    partition = Partition(kind, axis, split=split, is_held_out=True)
    if isinstance(cv, EstimatorValue) and entry.chronological:
        context.facts.time_series_sources.update(subset.source for subset in rows.subsets)
    if isinstance(cv, EstimatorValue) and entry.groups and groups is not None:
        context.facts.group_splits.append((rows, partition))
    return partition


def create_fold_value(context: Context, folds: SymbolicFolds) -> AbstractValue:
    """Return the value that one iteration of a loop over `folds` receives."""
    partition = folds.held_out_partition
    if folds.chunked_table:
        return context.create_table(
            folds.chunked_table.replace_rows(
                restrict_rows(context, folds.chunked_table.rows, partition)
            )
        )
    return context.create_sequence(
        context.create_table(
            TableState.from_rows(
                create_row_indices(context).apply_partitions(fold_partition), ContainerKind.INDEX
            )
        )
        for fold_partition in (~partition, partition)
    )


def handle_chunks(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = call.input_table
    sections = call.get_argument(1, "indices_or_sections")
    if state.single_row_since:
        return context.create_table(state)
    if call.get_constant_argument(2, "axis") not in (None, 0):
        return context.create_unknown(call.first_argument)
    if not isinstance(sections, SequenceValue):
        return SymbolicFolds(
            build_held_out_partition(context, Constant(0), state.rows, None), state
        )
    boundaries = [
        None,
        *(_to_optional_polynomial(context, boundary) for boundary in sections.items.values),
        None,
    ]
    intervals = pairwise(boundaries)
    return context.create_sequence(
        context.create_table(state.replace_rows(slice_rows(context, state.rows, *interval)))
        for interval in intervals
    )
