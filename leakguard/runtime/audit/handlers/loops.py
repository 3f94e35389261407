"""Tracking of loops over rows.

After the real rows, the body is replayed on the shadow rows, and the replay's effects are undone.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import aggregates, comparisons
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import (
    LEARNED_KINDS,
    AggregateTag,
    HeldOutRows,
    RuntimeTaint,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    ShadowScores,
    ValueTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.audit.shadow.undo_log import ReplayUndoLog
from leakguard.runtime.data import containers


class RowCounter(int):
    """A loop index that carries the id of its row."""

    row_id: int

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _create_row_counter(number: Any, row_id: int) -> Any:
    if not isinstance(number, int | np.integer):
        return number
    counter = RowCounter(number)
    counter.row_id = row_id
    return counter


def attach_row_counters(pairs: list[Any], row_ids: RowIds) -> list[Any]:
    return [
        (_create_row_counter(number, row_id), item)
        for (number, item), row_id in zip(pairs, row_ids.tolist(), strict=True)
    ]


class RowReplayError(Exception):
    """The loop body cannot be replayed on a held-out row."""


@dataclass
class RowLoopState:
    """The state of a loop over rows. While it runs, hooks are passive and record effects here."""

    tracker: ShadowTracker
    site: InstrumentationSite
    table: Any
    rows: ShadowRows
    is_replaying: bool = False
    undo_log: ReplayUndoLog = field(default_factory=ReplayUndoLog)
    passive_taints: set[RuntimeTaint] = field(default_factory=set)
    indexed_tables: dict[int, ShadowRows] = field(default_factory=dict)
    fully_read_tables: dict[int, tuple[InstrumentationSite, ShadowRows]] = field(
        default_factory=dict
    )
    """The tables that the body reads in full, by site id."""
    written_tables: dict[int, Any] = field(default_factory=dict)
    predictions: dict[int, list[Any]] = field(default_factory=dict)
    prediction_site: InstrumentationSite | None = None
    failure_reason: str = ""
    current_row_id: int = -1

    def iter_items(self, is_replaying: bool) -> Iterator[Any]:
        self.is_replaying = is_replaying
        table, row_ids = (
            (self.rows.shadow_value, self.rows.held_out.row_ids)
            if is_replaying
            else (self.table, self.rows.row_ids)
        )
        for item, self.current_row_id in zip(table, row_ids.tolist(), strict=True):
            yield (
                _create_row_counter(item, self.current_row_id) if self.rows.holds_indices else item
            )

    def resolve_subscript(
        self, table: Any, accessor: str, key: Any, *, is_write: bool
    ) -> tuple[Any, Any] | None:
        """Return the table and key to use if `key` selects the current row, and otherwise None.

        Examples are `X[i]` and `X[i : i + 1]`. A replay gets the shadow value and an index in it.
        """
        row_key, *other_keys = key if isinstance(key, tuple) and key else (key,)
        counter = (
            row_key.start
            if isinstance(row_key, slice)
            else row_key[0]
            if isinstance(row_key, list) and len(row_key) == 1
            else row_key
        )
        rows = self.tracker.tags.get_row_tag(table)
        if not isinstance(counter, RowCounter):
            return None
        if (
            rows is None
            or rows.row_axis
            or (isinstance(row_key, slice) and row_key.stop != counter + 1)
        ):
            self.failure_reason = "it uses its index for more than selecting the current row"
            return None
        (self.written_tables if is_write else self.indexed_tables)[id(table)] = (
            table if is_write else rows
        )
        if not self.is_replaying:
            return table, key
        index = int(np.searchsorted(rows.held_out.row_ids, counter.row_id))
        if index == len(rows.held_out) or rows.held_out.row_ids[index] != counter.row_id:
            raise RowReplayError
        shadow = rows.shadow_value
        if (
            containers.is_frame_or_series(shadow)
            and accessor not in ("iloc", "iat")
            and not containers.has_integer_index(shadow)
        ):
            raise RowReplayError
        shadow_key = (
            slice(index, index + 1)
            if isinstance(row_key, slice)
            else [index]
            if isinstance(row_key, list)
            else index
        )
        return shadow, (shadow_key, *other_keys) if other_keys else shadow_key

    def record_prediction(self, site: InstrumentationSite, prediction: Any) -> None:
        self.prediction_site = site
        if self.is_replaying:
            self.predictions.setdefault(self.current_row_id, []).append(
                np.ravel(prediction).tolist()
            )

    def collect_taints(self) -> RuntimeTaintSet:
        """Return the taints that apply to every value that the loop produces."""
        tracker, inputs = self.tracker, self._get_input_rows()
        taints = frozenset(self.passive_taints).union(
            *(rows.all_taints for rows in [self.rows, *inputs])
        )
        description = "this loop learns from the scored rows"
        taints |= {
            tracker.create_taint(site, "statistic", description, rows.row_ids)
            for site, rows in self.fully_read_tables.values()
        }
        if self.failure_reason:
            return taints | {
                tracker.create_untracked_taint(
                    self.site,
                    f"this loop cannot be repeated on held-out rows: {self.failure_reason}",
                )
            }
        if self.prediction_site is None:
            return taints
        leaks = tracker.find_leaks(taints, self.rows.row_ids)
        taints = exclude_taints(taints, "prediction") | {
            tracker.create_taint(self.prediction_site, "prediction", leaks=leaks)
        }
        row_ids = self.rows.held_out.row_ids
        id_pairs = zip(
            *(row_ids[indices].tolist() for indices in self.rows.held_out.pair_indices), strict=True
        )
        if any(
            self.predictions.get(original_id) != self.predictions.get(permuted_id)
            for original_id, permuted_id in id_pairs
            if original_id in self.predictions and permuted_id in self.predictions
        ):
            features = next(
                (rows for rows in inputs if not containers.is_vector(rows.shadow_value)), self.rows
            )
            taints |= {
                comparisons.create_target_leak_taint(tracker, self.prediction_site, features)
            }
        return taints

    def _get_input_rows(self) -> list[ShadowRows]:
        return [
            rows
            for rows in (*(self.rows.components or (self.rows,)), *self.indexed_tables.values())
            if not rows.holds_indices
        ]

    def infer_metric(self, original_total: Any, permuted_total: Any) -> str:
        return comparisons.infer_loop_metric(self._get_input_rows(), original_total, permuted_total)

    def create_comparison_taints(
        self, taints: RuntimeTaintSet, is_label_dependent: bool, metric: str
    ) -> RuntimeTaintSet:
        """Return a comparison taint if the output `is_label_dependent` and derives from a model."""
        if not filter_taints(taints, "prediction", *LEARNED_KINDS) or (
            self.tracker.has_permuted_rows and not is_label_dependent
        ):
            return frozenset()
        label_inputs = [rows for rows in self._get_input_rows() if not rows.has_taint("prediction")]
        label_inputs = [rows for rows in label_inputs if containers.is_vector(rows.shadow_value)]
        comparisons.record_label_candidates(
            self.tracker, self.site, 2 - bool(filter_taints(taints, "prediction")), label_inputs
        )
        leaks = comparisons.find_prediction_leaks(self.tracker, taints, self.rows)
        return frozenset({self.tracker.create_taint(self.site, "comparison", metric, leaks=leaks)})

    def create_list_tag(
        self,
        real_ids: list[int],
        shadow: list[Any],
        held_out_ids: list[int],
        taints: RuntimeTaintSet,
    ) -> ValueTag:
        """Return the tag of a list that the loop filled for the rows `real_ids`.

        `shadow` holds the items that the replay produced for the rows `held_out_ids`.
        """
        if self.failure_reason:
            return ValueTag(taints)
        held_out = replace(self.rows.held_out, row_ids=np.array(held_out_ids, dtype=np.int64))
        rows = ShadowRows(taints, shadow, held_out, np.array(real_ids, dtype=np.int64))
        rows = replace(rows, holds_indices=bool(shadow) and isinstance(shadow[0], RowCounter))
        for input_rows in self._get_input_rows():
            is_comparable = (
                len(held_out) == len(input_rows.held_out)
                and containers.is_vector(shadow)
                and containers.is_vector(input_rows.shadow_value)
            )
            if (
                is_comparable
                and not containers.find_differences(shadow, input_rows.shadow_value).any()
            ):
                # The list is a copy of that column.
                return replace(rows, taints=input_rows.all_taints)
        is_label_dependent = held_out.is_filtered_by_label or rows.is_label_dependent
        has_scalar_items = not shadow or (
            np.ndim(shadow[0]) == 0 and not isinstance(shadow[0], str | dict)
        )
        if has_scalar_items and (self.tracker.has_permuted_rows or len(self._get_input_rows()) > 1):
            values, metric = np.asarray(shadow), "score"
            if values.dtype.kind in "fiub":
                totals = map(np.sum, np.split(values, [held_out.original_count]))
                metric = self.infer_metric(*totals)
            return rows.add_taints(
                self.create_comparison_taints(taints, is_label_dependent, metric)
            )
        if held_out.is_filtered_by_label and filter_taints(taints, "prediction", *LEARNED_KINDS):
            reason = "this loop filters rows by their labels"
            return ValueTag(taints | {self.tracker.create_untracked_taint(self.site, reason)})
        return rows


def evaluate_comprehension(
    loop: RowLoopState, function: Callable[[Any], Iterable[Any]]
) -> list[Any]:
    tracker = loop.tracker
    result, real_ids, shadow, held_out_ids = [], [], [], []
    with tracker.enter_row_loop(loop):
        for item in loop.iter_items(is_replaying=False):
            outputs = list(function([item]))
            result += outputs
            real_ids += [loop.current_row_id] * len(outputs)
        loop.undo_log = ReplayUndoLog()
        try:
            for item in () if loop.failure_reason else loop.iter_items(is_replaying=True):
                for output in list(function([item]))[:1]:
                    shadow.append(output)
                    held_out_ids.append(loop.current_row_id)
        except Exception as error:
            loop.failure_reason = loop.failure_reason or f"{type(error).__name__}: {error}"
        loop.undo_log.undo_changes()
    tag = loop.create_list_tag(real_ids, shadow, held_out_ids, loop.collect_taints())
    return tracker.tags.set_tag(result, tag)  # type: ignore[no-any-return]


class RowLoopContext:
    """The context manager and iterable of a `for` statement over rows."""

    def __init__(self, loop: RowLoopState, frame: FrameType) -> None:
        self._loop, self._frame = loop, frame
        self._context_manager = loop.tracker.enter_row_loop(loop)
        self._accumulator_names = (
            loop.site.loop.accumulator_names if loop.site.loop else frozenset()
        )
        self._accumulator_snapshots: dict[str, dict[str, Any]] = {}
        self._saved_variables: dict[str, Any] | None = None
        self._item_row_ids: list[dict[int, list[int]]] = [{}, {}]
        """For the real pass and the replay: by `id(list)`, the row id of each appended item."""
        self._training_undo_log = loop.undo_log

    def __enter__(self) -> None:
        self._context_manager.__enter__()

    def __iter__(self) -> Iterator[Any]:
        loop = self._loop
        self._record_accumulators("start")
        yield from self._iter_tracked_items(is_replaying=False)
        self._record_accumulators("real")
        self._saved_variables, loop.undo_log = dict(self._frame.f_locals), ReplayUndoLog()
        self._record_accumulators("original")
        for index, item in enumerate(
            () if loop.failure_reason else self._iter_tracked_items(is_replaying=True)
        ):
            if index == loop.rows.held_out.original_count:
                self._record_accumulators("original")
            yield item
        self._record_accumulators("permuted")

    def _iter_tracked_items(self, is_replaying: bool) -> Iterator[Any]:
        loop, row_ids_by_list = self._loop, self._item_row_ids[is_replaying]
        for item in loop.iter_items(is_replaying):
            yield item
            for key in loop.undo_log.discard_unreferenced_values():
                row_ids_by_list.pop(key, None)
            for items, snapshot in loop.undo_log.iter_list_snapshots():
                row_ids = row_ids_by_list.setdefault(id(items), [])
                row_ids += [loop.current_row_id] * (len(items) - len(snapshot) - len(row_ids))

    def _record_accumulators(self, phase: str) -> None:
        variables = self._frame.f_locals
        self._accumulator_snapshots[phase] = {
            name: variables.get(name) for name in self._accumulator_names
        }

    def __exit__(self, error_type: Any, error: BaseException | None, traceback: Any) -> bool:
        loop = self._loop
        self._context_manager.__exit__(None, None, None)
        if self._saved_variables is None:
            return False
        if error is not None:
            loop.failure_reason = loop.failure_reason or f"{type(error).__name__}: {error}"
        appended_items = {
            id(items): items[len(snapshot) :]
            for items, snapshot in loop.undo_log.iter_list_snapshots()
        }
        loop.undo_log.undo_changes()
        taints = loop.collect_taints()
        self._tag_mutated_values(appended_items, taints)
        set_frame_variables(
            self._frame, {**self._saved_variables, **self._tag_accumulators(taints)}
        )
        return isinstance(error, Exception)

    def _tag_mutated_values(
        self, appended_items: dict[int, list[Any]], taints: RuntimeTaintSet
    ) -> None:
        loop, tags = self._loop, self._loop.tracker.tags
        learned_taints = taints | {
            loop.tracker.create_taint(
                loop.site,
                "statistic",
                "this loop learns from the scored rows",
                loop.rows.row_ids,
                uses_labels=True,
            )
        }
        for value, snapshot in self._training_undo_log.iter_snapshots():
            if isinstance(value, list) and len(value) > len(snapshot):
                row_ids, first_indices = np.unique(
                    self._item_row_ids[True].get(id(value), []), return_index=True
                )
                shadow = [appended_items[id(value)][index] for index in first_indices]
                tag = loop.create_list_tag(
                    self._item_row_ids[False][id(value)], shadow, row_ids.tolist(), taints
                )
                tags.set_tag(value, _extend_list_tag(tags.get_row_tag(value), len(snapshot), tag))
            elif tags.get_row_tag(value):
                reason = "this loop modifies rows other than the current one"
                tags.set_tag(
                    value,
                    ValueTag(taints | {loop.tracker.create_untracked_taint(loop.site, reason)}),
                )
            else:
                tags.set_tag(value, ValueTag(learned_taints))
        for value in loop.written_tables.values():
            if rows := tags.get_row_tag(value):
                tags.set_tag(value, rows.add_taints(taints))

    def _tag_accumulators(self, taints: RuntimeTaintSet) -> dict[str, Any]:
        loop, accumulators = self._loop, {}
        for name in self._accumulator_names:
            initial_total = self._accumulator_snapshots["start"][name]
            real_total = self._accumulator_snapshots["real"][name]
            if (
                not aggregates.is_numeric(real_total)
                or initial_total is None
                or containers.get_shape(real_total)
            ):
                continue
            initial_tag = loop.tracker.tags.get_tag(initial_total)
            if loop.failure_reason:
                metadata = (
                    ScoreMetadata(loop.site, "score", loop.rows.row_ids)
                    if loop.prediction_site or filter_taints(taints, "prediction")
                    else None
                )
                accumulators[name] = loop.tracker.tags.set_tag(
                    real_total + 0, AggregateTag(taints, None, metadata)
                )
                continue
            original_total = self._accumulator_snapshots["original"][name] - real_total
            permuted_total = (
                self._accumulator_snapshots["permuted"][name] - real_total - original_total
            )
            is_row_count = (
                original_total == permuted_total == loop.rows.held_out.original_count
                and real_total - initial_total == len(loop.rows.row_ids)
            )
            comparison_taints = (
                frozenset()
                if is_row_count
                else loop.create_comparison_taints(taints, True, "score")
            )
            metric = loop.infer_metric(original_total, permuted_total)
            metadata = next(
                (
                    ScoreMetadata(
                        loop.site, metric, loop.rows.row_ids, taint.leaks, metric != "score"
                    )
                    for taint in comparison_taints
                ),
                None,
            )
            perturbation = (
                comparisons.get_perturbation(metric, 1 + len(accumulators) / 7) if metadata else 0
            )
            loop_scores = aggregates.scale_shadow_scores(
                float(original_total), 2.0 * original_total, loop.rows.held_out.weight, perturbation
            )
            initial_scores = (
                initial_tag.shadow_scores
                if isinstance(initial_tag, AggregateTag) and initial_tag.shadow_scores
                else [initial_total] * 3
            )
            shadow_scores = ShadowScores(
                *(left + right for left, right in zip(loop_scores, initial_scores, strict=True))
            )
            all_taints = taints | (initial_tag.taints if initial_tag else frozenset())
            accumulators[name] = loop.tracker.tags.set_tag(
                real_total + 0, AggregateTag(all_taints, shadow_scores, metadata)
            )
        return accumulators


def _extend_list_tag(
    previous_rows: ShadowRows | None, previous_length: int, tag: ValueTag
) -> ValueTag:
    """Extend `tag` to the `previous_length` earlier items of a list, as when each fold appends."""
    if not isinstance(tag, ShadowRows) or not previous_length:
        return tag
    row_ids = np.concatenate(
        [previous_rows.row_ids if previous_rows else np.full(previous_length, -1), tag.row_ids]
    )
    if previous_rows is None:
        return replace(tag, row_ids=row_ids)
    held_out_ids, first_indices = np.unique(
        np.concatenate([previous_rows.held_out.row_ids, tag.held_out.row_ids]), return_index=True
    )
    shadow = containers.take_and_renumber(
        [*previous_rows.shadow_value, *tag.shadow_value], first_indices
    )
    return ShadowRows(
        previous_rows.taints | tag.taints,
        shadow,
        HeldOutRows(held_out_ids, 1).reweight_rows(len(row_ids)),
        row_ids,
    )


def set_frame_variables(frame: FrameType, variables: dict[str, Any]) -> None:
    """Set the variables of a running function or module."""
    frame_locals = frame.f_locals
    for name, value in variables.items():
        frame_locals[name] = value
