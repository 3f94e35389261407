"""Symbolic row sets and their overlap test."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import product

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    GRAPH_SAMPLE,
    Partition,
    PartitionKind,
)
from leakguard.analysis.domain.polynomials import Polynomial


class OverlapResult(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class RowSubset:
    """The rows of `source` that satisfy all `partitions`, which are in order of application."""

    source: DataSource
    partitions: tuple[Partition, ...] = ()
    row_count: Polynomial | None = field(default=None, compare=False)

    def apply_partitions(self, partitions: Iterable[Partition]) -> RowSubset:
        added = tuple(partition for partition in partitions if partition not in self.partitions)
        return RowSubset(self.source, self.partitions + added) if added else self

    def find_disjoint_partitions(self, other: RowSubset) -> list[Partition]:
        """Return the partitions of this subset that are disjoint from a partition of `other`."""
        return [
            partition
            for partition in self.partitions
            if any(
                partition.is_disjoint_from(other_partition) for other_partition in other.partitions
            )
        ]

    def find_unimplied_partitions(self, other: RowSubset) -> list[Partition]:
        """Return the partitions of this subset that the rows of `other` need not satisfy."""
        return [
            partition
            for partition in self.partitions
            if partition.kind not in EXPANSION_KINDS
            and not any(
                other_partition.is_subset_of(partition) for other_partition in other.partitions
            )
            # Over an epoch, a graph sampler covers every node of a mask.
            and not (
                partition.extent is GRAPH_SAMPLE
                and any(
                    mask.kind is PartitionKind.MASK and mask in other.partitions
                    for mask in self.partitions
                )
            )
        ]

    def has_partition_kind(self, kind: PartitionKind) -> bool:
        return any(partition.kind is kind for partition in self.partitions)


@dataclass(frozen=True, slots=True)
class RowOrder:
    """The identity of a row ordering, which determines whether two slices are comparable."""

    permutation_id: int = 0
    is_shuffled: bool = False
    is_reshuffled_on_read: bool = False
    """Whether every read reshuffles, as in `tf.data`, so no two slices share an ordering."""
    is_newest_first: bool = False
    sorted_at: CallSite | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class RowSet:
    """A union of subsets, in concatenation order."""

    subsets: tuple[RowSubset, ...]
    order: RowOrder = RowOrder()

    @staticmethod
    def from_source(source: DataSource) -> RowSet:
        return RowSet((RowSubset(source, row_count=source.row_count),))

    @staticmethod
    def union(row_sets: Iterable[RowSet]) -> RowSet:
        return RowSet(tuple(dict.fromkeys(subset for rows in row_sets for subset in rows.subsets)))

    @property
    def source(self) -> DataSource:
        return self.subsets[0].source

    @property
    def partitions(self) -> list[Partition]:
        return [partition for subset in self.subsets for partition in subset.partitions]

    def apply_partitions(self, *partitions: Partition) -> RowSet:
        if len(self.subsets) > 1:
            # A mask or slice of a concatenation may select no rows from one of its subsets.
            partitions = tuple(
                replace(partition, can_be_empty=True)
                if partition.kind
                in (PartitionKind.MASK, PartitionKind.POSITION, PartitionKind.UNKNOWN_SUBSET)
                else partition
                for partition in partitions
            )
        subsets = (subset.apply_partitions(partitions) for subset in self.subsets)
        satisfiable = tuple(
            subset for subset in subsets if not subset.find_disjoint_partitions(subset)
        )
        # An empty selection is almost certainly an analysis error, so treat the result as opaque.
        opaque_partitions = (
            replace(partition, kind=PartitionKind.OPAQUE_CALL, axis=-partition.axis)
            for partition in partitions
        )
        return RowSet(
            satisfiable or (RowSubset(self.source, tuple(opaque_partitions)),), self.order
        )

    def remove_partitions(self, partitions: Collection[Partition]) -> RowSet:
        """Return the row set as it would be if `partitions` had not been applied."""
        subsets = (
            RowSubset(
                subset.source,
                tuple(partition for partition in subset.partitions if partition not in partitions),
            )
            for subset in self.subsets
        )
        return RowSet(tuple(subsets), self.order)

    def intersect_rows(self, other: RowSet) -> RowSet:
        """Return the intersection with `other`, or this set if no pair of subsets can overlap."""
        subsets = [
            left.apply_partitions(right.partitions)
            for left, right in _iter_same_source_pairs(self, other)
            if not left.find_disjoint_partitions(right)
        ]
        return RowSet(tuple(dict.fromkeys(subsets)), other.order) if subsets else self

    def compute_overlap(self, other: RowSet) -> OverlapResult:
        overlap = self._compute_same_source_overlap(other)
        if overlap is OverlapResult.NO:
            for left, right in product(self.subsets, other.subsets):
                origin = left.source.origin
                if left.source is not right.source and origin and origin == right.source.origin:
                    return OverlapResult.UNKNOWN
        return overlap

    def _compute_same_source_overlap(self, other: RowSet) -> OverlapResult:
        if len(self.subsets) == 1 == len(other.subsets):
            left, right = self.subsets[0], other.subsets[0]
            return (
                _compute_subset_overlap(left, right)
                if left.source is right.source
                else OverlapResult.NO
            )
        overlaps = {
            (left, right): _compute_subset_overlap(left, right)
            for left, right in _iter_same_source_pairs(self, other)
        }
        overlapping_pairs = [
            pair for pair, overlap in overlaps.items() if overlap is OverlapResult.YES
        ]
        if _has_definite_overlap(overlapping_pairs, other) or _has_definite_overlap(
            [(right, left) for left, right in overlapping_pairs], self
        ):
            return OverlapResult.YES
        return (
            OverlapResult.NO
            if set(overlaps.values()) <= {OverlapResult.NO}
            else OverlapResult.UNKNOWN
        )

    def overlaps(self, other: RowSet) -> bool:
        return self.compute_overlap(other) is OverlapResult.YES

    def is_disjoint_from(self, other: RowSet) -> bool:
        return self.compute_overlap(other) is OverlapResult.NO

    def is_split_from(self, other: RowSet) -> bool:
        """Return whether a split separates this set from `other`.

        The two may have different sources, as features and labels can.
        """
        return any(
            partition.split
            for partition in self.subsets[0].find_disjoint_partitions(other.subsets[0])
        )

    def is_superset_of(self, other: RowSet) -> bool:
        return all(
            any(
                left.source is right.source and not left.find_unimplied_partitions(right)
                for left in self.subsets
            )
            for right in other.subsets
        )

    def iter_disjoint_pairs(
        self, other: RowSet
    ) -> Iterator[tuple[RowSubset, RowSubset, list[Partition]]]:
        """Yield each disjoint pair of subsets of one source, and the partitions separating them."""
        for left, right in _iter_same_source_pairs(self, other):
            partitions = left.find_disjoint_partitions(right)
            if partitions and not any(
                partition.kind is PartitionKind.BRANCH for partition in partitions
            ):
                yield left, right, partitions


def _iter_same_source_pairs(
    left_rows: RowSet, right_rows: RowSet
) -> Iterator[tuple[RowSubset, RowSubset]]:
    return (
        (left, right)
        for left, right in product(left_rows.subsets, right_rows.subsets)
        if left.source is right.source
    )


def _has_definite_overlap(
    overlapping_pairs: list[tuple[RowSubset, RowSubset]], right_rows: RowSet
) -> bool:
    """Return whether `overlapping_pairs` proves an overlap with `right_rows`.

    A subset that can be empty proves nothing, unless every subset of `right_rows` overlaps.
    """
    left_by_right = {
        right: left for left, right in overlapping_pairs if not _can_be_empty(left, right)
    }
    return len(left_by_right) == len(set(right_rows.subsets)) or any(
        not _can_be_empty(right, left) for right, left in left_by_right.items()
    )


def _can_be_empty(subset: RowSubset, other: RowSubset) -> bool:
    return any(
        partition.can_be_empty and partition not in other.partitions
        for partition in subset.partitions
    )


def _compute_subset_overlap(left: RowSubset, right: RowSubset) -> OverlapResult:
    """Return whether two subsets of one source share rows, assuming that neither is empty."""
    if left.find_disjoint_partitions(right):
        return OverlapResult.NO
    left_only = left.find_unimplied_partitions(right)
    right_only = right.find_unimplied_partitions(left)
    if any(partition.kind is PartitionKind.OPAQUE_CALL for partition in left_only + right_only):
        return OverlapResult.UNKNOWN
    same_axis_pairs = [
        (left_partition, right_partition)
        for left_partition, right_partition in product(left_only, right_only)
        if left_partition.axis == right_partition.axis
    ]
    if same_axis_pairs:
        # A slice that is converted to windows legitimately starts one window early.
        if right.has_partition_kind(PartitionKind.WINDOWING) or not all(
            left_partition.has_overlap_with(right_partition)
            for left_partition, right_partition in same_axis_pairs
        ):
            return OverlapResult.UNKNOWN
        shared_axes = {left_partition.axis for left_partition, _ in same_axis_pairs}
        left_only, right_only = (
            [partition for partition in partitions if partition.axis not in shared_axes]
            for partitions in (left_only, right_only)
        )
    if (
        left_only
        and right_only
        and any(
            partition.kind is PartitionKind.UNKNOWN_SUBSET for partition in left_only + right_only
        )
    ):
        return OverlapResult.UNKNOWN  # It may be the complement of the other subset.
    if all(map(_is_independent_partition, left_only)) or all(
        map(_is_independent_partition, right_only)
    ):
        return OverlapResult.YES
    return OverlapResult.UNKNOWN


def _is_independent_partition(partition: Partition) -> bool:
    """Return whether `partition` is assumed to intersect any other, as a random one does."""
    return partition.kind in (PartitionKind.RANDOM, PartitionKind.MEMBER, PartitionKind.BRANCH)
