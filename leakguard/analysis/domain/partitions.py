"""Partitions: the constraints that select a subset of a data source's rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import SourceColumn
from leakguard.analysis.domain.polynomials import Polynomial

IntervalBound = Polynomial | str | None
"""A bound of an interval: a position or value, a date string, or None if unbounded."""


class PartitionKind(Enum):
    RANDOM = auto()
    POSITION = auto()
    MASK = auto()
    MEMBER = auto()
    """A member of an unknown value, which may be a column or a separate set of rows."""
    UNKNOWN_SUBSET = auto()
    """A subset whose rows cannot be determined."""
    OPAQUE_CALL = auto()
    """The result of a call that cannot be analysed."""
    BRANCH = auto()
    """The rows after one branch of an `if`."""
    DUPLICATION = auto()
    """An expansion, not a restriction: after this step, a row has duplicates."""
    SEGMENTATION = auto()
    """An expansion: after this step, one entity has several rows."""
    WINDOWING = auto()
    """An expansion: after this step, a row is a window over neighbouring rows."""


EXPANSION_KINDS = (PartitionKind.DUPLICATION, PartitionKind.SEGMENTATION, PartitionKind.WINDOWING)


@dataclass(frozen=True, slots=True)
class Interval:
    """The half-open interval from `low` (inclusive) to `high` (exclusive)."""

    low: IntervalBound = None
    high: IntervalBound = None

    def is_disjoint_from(self, other: Interval) -> bool:
        return _is_less_or_equal(self.high, other.low) or _is_less_or_equal(other.high, self.low)

    def has_overlap_with(self, other: Interval) -> bool:
        return _is_less_than(self.low, other.high) and _is_less_than(other.low, self.high)

    def is_subset_of(self, other: Interval) -> bool:
        return (other.low is None or _is_less_or_equal(other.low, self.low)) and (
            other.high is None or _is_less_or_equal(self.high, other.high)
        )


@dataclass(frozen=True, slots=True)
class CategorySet:
    """The rows with one value, or any value of a frozenset: a split side, a class or a key."""

    value: Hashable
    is_known: bool = True

    def is_disjoint_from(self, other: CategorySet) -> bool:
        return self.is_known and other.is_known and self.categories.isdisjoint(other.categories)

    @property
    def categories(self) -> frozenset[Hashable]:
        return self.value if isinstance(self.value, frozenset) else frozenset({self.value})


GRAPH_SAMPLE = CategorySet("graph sample")
"""The extent of the unknown subset of nodes that a graph sampler yields."""


@dataclass(frozen=True, slots=True)
class SplitInfo:
    """The properties of the split that created a partition."""

    site: CallSite
    is_stratified: bool = False
    is_grouped: bool = False
    is_chronological: bool = False
    ignores_groups: bool = False
    is_newest_first: bool = False
    is_cross_validation: bool = False
    """Whether each row is held out in one of the folds, as in k-fold."""
    sorted_at: CallSite | None = None
    """The site that sorted the rows, if the split follows that order."""


@dataclass(frozen=True, slots=True)
class Partition:
    """The rows inside `extent` on `axis`, or outside it if `is_negated`.

    An axis identifies a shuffle, a table's row order or a column. Only partitions on the same axis
    can be compared.
    """

    kind: PartitionKind
    axis: int
    extent: Interval | CategorySet = CategorySet(True)
    is_negated: bool = False
    split: SplitInfo | None = field(default=None, compare=False)
    is_held_out: bool = field(default=False, compare=False)
    can_be_empty: bool = field(default=False, compare=False)
    loop_started_at: int = field(default=0, compare=False)
    """The start timestamp of the loop whose iterations vary this partition, or 0."""
    group_columns: frozenset[SourceColumn] = field(default=frozenset(), compare=False)
    """For the rows of one class or group: the columns that contain its key."""

    def __invert__(self) -> Partition:
        if isinstance(interval := self.extent, Interval) and not self.is_negated:
            if interval.low is None and interval.high is not None:
                return replace(
                    self, extent=Interval(interval.high, None), is_held_out=not self.is_held_out
                )
            if interval.high is None and interval.low is not None:
                return replace(
                    self, extent=Interval(None, interval.low), is_held_out=not self.is_held_out
                )
        return replace(self, is_negated=not self.is_negated, is_held_out=not self.is_held_out)

    def is_disjoint_from(self, other: Partition) -> bool:
        if self.axis != other.axis or (self.is_negated and other.is_negated):
            return False
        if self.is_negated or other.is_negated:
            inner, outer = (other, self) if self.is_negated else (self, other)
            return _is_extent_subset(inner.extent, outer.extent)
        match self.extent, other.extent:
            case Interval() as left_interval, Interval() as right_interval:
                return left_interval.is_disjoint_from(right_interval)
            case CategorySet() as left_categories, CategorySet() as right_categories:
                return left_categories.is_disjoint_from(right_categories)
        return False

    def has_overlap_with(self, other: Partition) -> bool:
        intervals = self._get_comparable_intervals(other)
        return intervals is not None and intervals[0].has_overlap_with(intervals[1])

    def is_after(self, other: Partition) -> bool:
        intervals = self._get_comparable_intervals(other)
        return intervals is not None and _is_less_or_equal(intervals[1].high, intervals[0].low)

    def _get_comparable_intervals(self, other: Partition) -> tuple[Interval, Interval] | None:
        left, right = self.extent, other.extent
        is_comparable = self.axis == other.axis and not self.is_negated and not other.is_negated
        return (
            (left, right)
            if is_comparable and isinstance(left, Interval) and isinstance(right, Interval)
            else None
        )

    def is_subset_of(self, other: Partition) -> bool:
        is_comparable = self.axis == other.axis and not self.is_negated and not other.is_negated
        return self == other or (is_comparable and _is_extent_subset(self.extent, other.extent))


def _is_extent_subset(inner: Interval | CategorySet, outer: Interval | CategorySet) -> bool:
    if isinstance(inner, Interval) and isinstance(outer, Interval):
        return inner.is_subset_of(outer)
    if isinstance(inner, CategorySet) and isinstance(outer, CategorySet):
        return inner.categories <= outer.categories
    return False


def _compare_bounds(left: IntervalBound, right: IntervalBound) -> int | None:
    if isinstance(left, Polynomial) and isinstance(right, Polynomial):
        return (right - left).sign
    if isinstance(left, str) and isinstance(right, str):
        return (right > left) - (right < left)
    return None


def _is_less_or_equal(left: IntervalBound, right: IntervalBound) -> bool:
    return _compare_bounds(left, right) in (0, 1)


def _is_less_than(low: IntervalBound, high: IntervalBound) -> bool:
    return low is None or high is None or _compare_bounds(low, high) == 1
