"""Tags: metadata about values, stored separately so that the script sees only its own objects."""

import sys
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from leakguard.runtime.audit.messages import ObservedLeak, RowIds
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.data import containers

PERMUTED_ID_OFFSET = 1 << 40
"""The offset from a row's id to the id of its label-permuted copy."""
SYNTHETIC_ROW_ID = -1
"""The id of a synthetic row."""

RuntimeTaintKind = Literal[
    # These can be leaks.
    "statistic", "feature_selection", "model", "model_selection", "duplicates", "filter",
    # These cannot.
    "vocabulary", "count", "random", "time_series", "lookahead", "dispersion",
    "prediction", "comparison", "untracked",
]  # fmt: skip
LEARNED_KINDS: tuple[RuntimeTaintKind, ...] = (
    "statistic",
    "feature_selection",
    "model",
    "model_selection",
)


@dataclass(frozen=True, eq=False)
class RuntimeTaint:
    """A record of an operation that a value was derived from."""

    site: InstrumentationSite
    kind: RuntimeTaintKind
    description: str = ""
    row_ids: RowIds | None = None
    uses_labels: bool = False
    leaks: frozenset[ObservedLeak] = frozenset()
    """For a prediction or a comparison, the operations that had learned from the same rows."""
    help: str = ""


RuntimeTaintSet = frozenset[RuntimeTaint]


def filter_taints(taints: Iterable[RuntimeTaint], *kinds: RuntimeTaintKind) -> RuntimeTaintSet:
    return frozenset(taint for taint in taints if taint.kind in kinds)


def exclude_taints(taints: RuntimeTaintSet, *kinds: RuntimeTaintKind) -> RuntimeTaintSet:
    return taints - filter_taints(taints, *kinds)


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """The rows of a shadow value, sorted by id, so that label-permuted rows come last."""

    row_ids: RowIds
    weight: float
    """The number of real rows per held-out row, which scales shadow sums to match real sums."""
    is_exempt: bool = False
    """Whether the last selection of real rows, such as a split, did not apply to these rows."""

    def __len__(self) -> int:
        return len(self.row_ids)

    @cached_property
    def original_count(self) -> int:
        return int(np.searchsorted(self.row_ids, PERMUTED_ID_OFFSET))

    @cached_property
    def pair_indices(self) -> tuple[RowIds, RowIds]:
        """The indices of the original rows that have a label-permuted copy, and of the copies."""
        original_ids, permuted_ids = (
            self.row_ids[: self.original_count],
            self.row_ids[self.original_count :] - PERMUTED_ID_OFFSET,
        )
        _, original_indices, permuted_indices = np.intersect1d(
            original_ids, permuted_ids, assume_unique=True, return_indices=True
        )
        return original_indices, permuted_indices + self.original_count

    @property
    def is_filtered_by_label(self) -> bool:
        return 2 * len(self.pair_indices[0]) != len(self)

    def reweight_rows(self, real_row_count: int) -> HeldOutRows:
        return HeldOutRows(
            self.row_ids, real_row_count / max(self.original_count, 1), is_exempt=True
        )


@dataclass(frozen=True, eq=False)
class ValueTag:
    """The base tag. A value with only this tag has no shadow value, and replays use it as is."""

    taints: RuntimeTaintSet

    @property
    def all_taints(self) -> RuntimeTaintSet:
        return self.taints

    def has_taint(self, *kinds: RuntimeTaintKind) -> bool:
        return any(taint.kind in kinds for taint in self.all_taints)

    def add_taints(self, taints: Iterable[RuntimeTaint]) -> Self:
        return replace(self, taints=self.taints.union(taints))


@dataclass(frozen=True, eq=False)
class ShadowRows(ValueTag):
    shadow_value: Any
    held_out: HeldOutRows
    row_ids: RowIds
    """The ids of the real rows."""
    row_axis: int = 0
    column_taints: Mapping[Any, RuntimeTaintSet] = field(default_factory=dict)
    """The taints that apply to individual columns of a data frame."""
    holds_indices: bool = False
    """Whether the values are row numbers or index labels."""
    components: tuple[ShadowRows, ...] = ()
    """The tags of the iterables that `zip` or a similar function combined."""

    @cached_property
    def all_taints(self) -> RuntimeTaintSet:
        return self.taints.union(*self.column_taints.values())

    @cached_property
    def label_dependent_cells(self) -> containers.BooleanMask:
        """A mask, by row pair and column, of the cells that change when the label is permuted."""
        shadow = (
            self.shadow_value
            if self.row_axis == 0
            else np.moveaxis(np.asarray(self.shadow_value), self.row_axis, 0)
        )
        return containers.find_differences(
            *(
                containers.take_and_renumber(shadow, indices)
                for indices in self.held_out.pair_indices
            )
        )

    @property
    def is_label_dependent(self) -> bool:
        return bool(len(self.held_out.pair_indices[0]) and self.label_dependent_cells.any())

    @property
    def original_rows(self) -> Any:
        return containers.take_and_renumber(
            self.shadow_value, np.arange(self.held_out.original_count), self.row_axis
        )

    def filter_shadow_rows(self, mask: containers.BooleanMask) -> ShadowRows:
        """Return a copy whose shadow value has only the rows in `mask`."""
        shadow = containers.take_and_renumber(
            self.shadow_value, np.flatnonzero(mask), self.row_axis
        )
        return replace(
            self,
            shadow_value=shadow,
            held_out=replace(self.held_out, row_ids=self.held_out.row_ids[mask]),
        )

    def get_shadow_rows(self, row_ids: RowIds) -> Any:
        """Return the shadow value's rows with `row_ids`. Raise `LookupError` if any is missing."""
        if row_ids is self.held_out.row_ids or np.array_equal(row_ids, self.held_out.row_ids):
            return self.shadow_value
        if not np.isin(row_ids, self.held_out.row_ids).all():
            raise LookupError("it combines values that come from different rows")
        return containers.take_and_renumber(
            self.shadow_value, np.searchsorted(self.held_out.row_ids, row_ids), self.row_axis
        )


@dataclass(frozen=True, eq=False)
class SingleRowTag(ValueTag):
    """The tag of one row selected from a table. Its shadow value contains all held-out rows."""

    rows: ShadowRows


@dataclass(frozen=True, eq=False)
class ScoreMetadata:
    site: InstrumentationSite
    metric: str
    row_ids: RowIds
    """The ids of the real rows that were scored."""
    leaks: frozenset[ObservedLeak] = frozenset()
    has_direction: bool = True
    is_per_fold: bool = False
    model: str = ""
    """The class name of the model, if it is known."""
    cell_name: str = ""
    """The name of one score among several that a call returns, such as `recall[spam]`."""
    attribute_site: InstrumentationSite | None = None
    """Where the script reads a score that `site` computed, such as `best_score_`."""


class ShadowScores(NamedTuple):
    """An aggregate of the held-out rows, and two probes that undergo the same arithmetic."""

    held_out: Any
    improved: Any
    """The value for a slightly better model, which identifies scores and their direction."""
    doubled: Any
    """The value for twice as many rows, which identifies totals."""


@dataclass(frozen=True, eq=False)
class AggregateTag(ValueTag):
    """The tag of an aggregate over rows: a score, or a count or total that a score is built on."""

    shadow_scores: ShadowScores | None
    score_metadata: ScoreMetadata | None = None
    counted_rows: ShadowRows | None = None
    """The rows that were counted, if the value is a row count."""


@dataclass(frozen=True, eq=False)
class IteratorTag(ValueTag):
    """The tag of an iterator over a list that has a shadow value."""

    items: list[Any]


class TaggedInt(int):
    """An integer with an identity of its own, so that it can be tagged."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


_INTERNED_TYPES = (bool, np.bool_, str, bytes, int, type(None), type, np.dtype)
_CONTAINER_TYPES: tuple[type[Any], ...] = (list, tuple, dict, type({}.values()), type({}.items()))
_MAX_FULL_SCAN_ITEMS = 64
_MAX_DEPTH = 4


class TagRegistry:
    """The tags of live values, by `id`. A tag is removed when its value is garbage-collected."""

    def __init__(self) -> None:
        self.by_id: dict[int, ValueTag] = {}
        self._weak_references: dict[int, weakref.ref[Any]] = {}
        self._strong_references: dict[int, Any] = {}
        self._sweep_threshold = 1024

    def get_tag(self, value: object) -> ValueTag | None:
        return self.by_id.get(id(value))

    def get_row_tag(self, value: object) -> ShadowRows | None:
        tag = self.by_id.get(id(value))
        return tag if isinstance(tag, ShadowRows) else None

    def set_tag(self, value: Any, tag: ValueTag) -> Any:
        """Tag `value`, and return the object to use instead of it.

        Interned values are not tagged, except that an `int` is copied to a `TaggedInt` if it is an
        aggregate, a single row or derived from a count.
        """
        if type(value) is int and (
            isinstance(tag, AggregateTag | SingleRowTag) or tag.has_taint("count")
        ):
            value = TaggedInt(value)
        elif isinstance(value, _INTERNED_TYPES) and not isinstance(value, TaggedInt):
            return value
        key = id(value)
        if key not in self.by_id:
            try:
                self._weak_references[key] = weakref.ref(value, lambda _: self._remove_tag(key))
            except TypeError:
                self._retain_value(value)
        self.by_id[key] = tag
        return value

    def find_tagged_values(
        self, values: Iterable[Any], depth: int = _MAX_DEPTH
    ) -> list[tuple[Any, ValueTag]]:
        """Return the tagged values and their tags, searching nested containers to `depth`."""
        tagged_values = []
        for value in values:
            tag = self.by_id.get(id(value))
            if tag is not None:
                tagged_values.append((value, tag))
            if depth and isinstance(value, _CONTAINER_TYPES) and not isinstance(tag, ShadowRows):
                tagged_values += self._find_tagged_items(value, depth - 1)
        return tagged_values

    def _find_tagged_items(self, container: Any, depth: int) -> list[tuple[Any, ValueTag]]:
        items = container.values() if isinstance(container, dict) else container
        if len(items) > _MAX_FULL_SCAN_ITEMS and isinstance(items, list | tuple):
            sampled_items = (items[0], items[len(items) // 2], items[-1])
            if not self.find_tagged_values(sampled_items, depth):
                return []
        return self.find_tagged_values(items, depth)

    def _remove_tag(self, key: int) -> None:
        for table in (self.by_id, self._weak_references, self._strong_references):
            table.pop(key, None)

    def _retain_value(self, value: Any) -> None:
        """Hold a strong reference to `value`, so that its id is not reused while it is tagged.

        A periodic sweep removes the tags of values that nothing else references.
        """
        if len(self._strong_references) >= self._sweep_threshold:
            self._strong_references[0] = object()
            baseline_refcount = sys.getrefcount(self._strong_references[0])
            for key in [
                value_id
                for value_id in self._strong_references
                if sys.getrefcount(self._strong_references[value_id]) <= baseline_refcount
            ]:
                self._remove_tag(key)
            self._sweep_threshold = 2 * len(self._strong_references) + 1024
        self._strong_references[id(value)] = value
