"""Tracking of loops that cut a series into sliding windows, as in `X.append(series[i - 12 : i])`.

Each iteration stands for its *anchor*: the latest row that it reads, or the row that follows its
window. The replay continues the loop into the held-out rows, which extend the series.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers.loops import RowLoopState, RowReplayError
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.sites import LoopMetadata
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    HeldOutRows,
    RuntimeTaintSet,
    ShadowRows,
)
from leakguard.runtime.data import containers

_MIN_WINDOW_COUNT = 10


def find_windowed_tables(loop: LoopMetadata, iterable: Any, frame: FrameType) -> list[Any]:
    """Return the tables in `frame` that a loop over `iterable` cuts into sliding windows."""
    if not (loop.windowed_names and loop.is_replayable and isinstance(iterable, range)):
        return []
    if iterable.step != 1 or len(iterable) < _MIN_WINDOW_COUNT:
        return []
    values = (frame.f_locals.get(name, frame.f_globals.get(name)) for name in loop.windowed_names)
    return [value for value in values if containers.get_table_length(value) > _MIN_WINDOW_COUNT]


@dataclass
class WindowLoopState(RowLoopState):
    """`table` is the loop's range. `rows` is the series, and after the real pass the anchors."""

    series: ShadowRows = field(init=False)
    _read_offsets: set[int] = field(default_factory=set)
    """For each subscript, the index of the row that it anchors at, minus the loop index."""
    _loop_index: int = 0
    _appended_ids: RowIds = field(default_factory=lambda: np.arange(0))
    """The ids of the held-out rows that extend the series, in time order."""
    _extended_tables: dict[tuple[int, bool], tuple[Any, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.series = self.rows

    def iter_items(self, is_replaying: bool) -> Iterator[int]:
        self.is_replaying = is_replaying
        if not is_replaying:
            for index in self.table:
                self._loop_index = index
                yield index
            self._select_anchors()
            return
        for row_id, index in zip(self.rows.held_out.row_ids, self.rows.shadow_value, strict=True):
            self.current_row_id, self._loop_index = int(row_id), index
            yield index

    def resolve_subscript(
        self, table: Any, accessor: str, key: Any, *, is_write: bool
    ) -> tuple[Any, Any] | None:
        rows = self.tracker.tags.get_row_tag(table)
        row_key = key[0] if isinstance(key, tuple) and key else key
        if rows is None or isinstance(row_key, str):
            return None
        bounds = _get_row_bounds(table, accessor, row_key)
        if is_write or bounds is None or not np.array_equal(rows.row_ids, self.series.row_ids):
            self.failure_reason = "it does more than read windows and rows of one series"
            return None
        self.indexed_tables[id(table)] = rows
        if not self.is_replaying:
            self._record_read(bounds[1], is_window=isinstance(row_key, slice))
            return table, key
        anchor_index = self._loop_index + max(self._read_offsets)
        is_permuted = self.current_row_id >= PERMUTED_ID_OFFSET and bounds[1] > anchor_index
        extended_table = self._extend_table(table, rows, is_permuted=is_permuted)
        if bounds[1] > len(extended_table):
            raise RowReplayError
        return extended_table, key

    def _record_read(self, stop: int, *, is_window: bool) -> None:
        row_ids = self.series.row_ids
        has_next_row = stop + self.table[-1] - self._loop_index < len(row_ids)
        offset = stop - (not (is_window and has_next_row)) - self._loop_index
        if self._loop_index == self.table[0]:
            self._read_offsets.add(offset)
        elif offset not in self._read_offsets:
            self.failure_reason = "its windows do not advance by one row"
        anchor_index = self._loop_index + max(self._read_offsets, default=0)
        self.current_row_id = int(row_ids[min(anchor_index, len(row_ids) - 1)])

    def _select_anchors(self) -> None:
        """Set `rows` to the anchors. Its shadow value is the loop index of each held-out anchor."""
        if self.fully_read_tables or not self._read_offsets:
            self.failure_reason = self.failure_reason or "it reads the whole series"
        if self.failure_reason:
            return
        offset, series = max(self._read_offsets), self.series
        real_indices = np.array(self.table) + offset
        real_indices = real_indices[real_indices < len(series.row_ids)]
        held_out_ids = series.held_out.row_ids[: series.held_out.original_count]
        fold = self.tracker.request.fold
        if fold is not None and np.isin(held_out_ids, fold[1]).any():
            indices = self._append_held_out_rows(held_out_ids)
        else:  # No row is held out: the shadow rows are copies.
            indices = real_indices[np.isin(series.row_ids[real_indices], held_out_ids)]
        anchor_ids = np.concatenate([series.row_ids, self._appended_ids])[indices]
        order = np.argsort(anchor_ids)
        row_ids = np.concatenate([anchor_ids[order], anchor_ids[order] + PERMUTED_ID_OFFSET])
        self.rows = ShadowRows(
            frozenset(),
            2 * (indices[order] - offset).tolist(),
            HeldOutRows(row_ids, 1).reweight_rows(len(real_indices)),
            series.row_ids[real_indices],
            holds_indices=True,
        )

    def _append_held_out_rows(self, held_out_ids: RowIds) -> RowIds:
        """Extend the series with `held_out_ids`, and return the indices of their anchors."""
        fold_plan, fold = self.tracker.request.fold_plan, self.tracker.request.fold
        assert fold
        real_ranks = self.tracker.get_time_ranks(self.series.row_ids)
        if not (fold_plan and fold_plan.is_ordered) or (np.diff(real_ranks) <= 0).any():
            self.failure_reason = "its rows are not in the time order of the outer folds"
            return np.arange(0)
        self._appended_ids = held_out_ids[np.argsort(self.tracker.get_time_ranks(held_out_ids))]
        # A forecast that starts inside the real rows overlaps the training labels.
        skipped_count = max(self._read_offsets) - min(self._read_offsets)
        span = self.table[0] + max(self._read_offsets)
        has_gap = self.tracker.get_time_ranks(fold[0]).max() - real_ranks[-1] > span
        if has_gap and span < len(held_out_ids):  # No window may bridge the missing rows.
            skipped_count = max(skipped_count, span)
        return len(real_ranks) + np.arange(skipped_count, len(held_out_ids))

    def _extend_table(self, table: Any, rows: ShadowRows, *, is_permuted: bool) -> Any:
        if not len(self._appended_ids):
            return table
        key = id(table), is_permuted
        if key not in self._extended_tables:
            row_ids = self._appended_ids + is_permuted * PERMUTED_ID_OFFSET
            parts = [table, rows.get_shadow_rows(row_ids)]
            # The reference to `table` prevents reuse of its id.
            self._extended_tables[key] = table, containers.concatenate_rows(parts)
        return self._extended_tables[key][1]

    def collect_taints(self) -> RuntimeTaintSet:
        taint = self.tracker.create_taint(
            self.site, "time_series", "this loop", self.series.row_ids
        )
        return super().collect_taints() | {taint}

    def create_comparison_taints(
        self, taints: RuntimeTaintSet, is_label_dependent: bool, metric: str
    ) -> RuntimeTaintSet:
        """Return no taint unless the loop predicts: a list of scaled labels is no comparison."""
        if self.prediction_site is None and not self.series.has_taint("prediction"):
            return frozenset()
        return super().create_comparison_taints(taints, is_label_dependent, metric)


def _get_row_bounds(table: Any, accessor: str, key: Any) -> tuple[int, int] | None:
    """Return the start and stop of the rows that `key` selects by index, or None."""
    if isinstance(key, slice):
        bounds, is_supported = (key.start, key.stop), key.step is None and accessor != "loc"
    elif isinstance(key, int | np.integer):
        bounds = (key, key + 1)
        is_label = containers.is_frame_or_series(table) and accessor not in ("iloc", "iat")
        is_supported = not is_label or (
            containers.is_series(table)
            and table.index.equals(containers.get_pandas().RangeIndex(len(table)))
        )
    else:
        return None
    is_valid = all(isinstance(bound, int | np.integer) and bound >= 0 for bound in bounds)
    return (int(bounds[0]), int(bounds[1])) if is_supported and is_valid else None
