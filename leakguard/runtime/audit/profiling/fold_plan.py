"""Chooses the kind of outer folds from the user's options, the script's splits, or the data."""

import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.model.findings import Location
from leakguard.runtime.audit.messages import FoldPlan, RowIds, RunResult
from leakguard.runtime.audit.profiling import dependence
from leakguard.runtime.audit.profiling.labels import (
    ProfiledColumn,
    find_labels,
    get_target_samples,
    iter_source_columns,
)
from leakguard.runtime.audit.results import Cause, Refusal, RefusalError
from leakguard.runtime.audit.shadow.reported_scores import has_common_ids
from leakguard.runtime.audit.shadow.sources import RowSource
from leakguard.runtime.audit.shadow.tags import RuntimeTaintSet, filter_taints
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

ROW_ORDER_KEYWORD = "index"
"""The value of `--time` that means that the rows are already in time order."""

_MAX_CLASSES = 20
_MIN_TIME_STEPS = 8
_MIN_TEST_PERIOD_ROWS = 100
_MAX_SPLIT_CANDIDATES = 50
_FIXED_LABEL_THRESHOLD = 0.9
_SIMILAR_LABEL_THRESHOLD = 0.1


@dataclass(frozen=True)
class _GroupCandidate:
    """A column, or the part of it that matches `pattern`, whose values repeat."""

    column: ProfiledColumn
    groups: RowIds
    pattern: str = ""

    @property
    def name(self) -> str:
        return f"{self.column.name}:{self.pattern}" if self.pattern else self.column.name

    @property
    def description(self) -> str:
        if not self.pattern:
            return f"`{self.column.name}`"
        parts = dependence.extract_matches(self.column.values[:1], self.pattern)
        assert parts is not None
        return f"part of `{self.column.name}` (`{parts[0]}` in `{self.column.values[0]}`)"

    @property
    def is_entity(self) -> bool:
        return bool(self.pattern) or dependence.is_entity_name(self.column.name)


def add_fold_plan(tracker: ShadowTracker, run_result: RunResult) -> RunResult:
    row_ids = [sample.row_ids for sample in get_target_samples(tracker)]
    if not row_ids:
        return run_result
    sources = [
        tracker.sources[i]
        for i in np.unique(tracker.sources.get_source_indices(np.concatenate(row_ids)))
    ]
    planner = _FoldPlanner(tracker, sources)
    try:
        return replace(run_result, fold_plan=planner.create_plan())
    except RefusalError as error:
        return replace(run_result, fold_plan=planner.default_plan, refusal=error.refusal)


class _FoldPlanner:
    def __init__(self, tracker: ShadowTracker, sources: list[RowSource]) -> None:
        self._tracker, self._sources = tracker, sources
        self._all_columns = [
            column for source in tracker.sources for column in iter_source_columns(source)
        ]
        label_origins, self._label_columns = find_labels(tracker, self._all_columns)
        self._row_ids = np.concatenate([source.row_ids for source in sources])
        self._labels = self._collect_label_values()
        self.default_plan = FoldPlan(
            self._row_ids, label_origins, self._classes, cutoffs=tracker.profile.cutoffs
        )

    def create_plan(self) -> FoldPlan:
        structure = self._tracker.request.structure
        if structure.time_column is not None:
            return self._create_ordered_plan(
                self._resolve_time_option(structure.time_column), f"--time {structure.time_column}"
            )
        if structure.group_column is not None:
            return self._create_grouped_plan(
                self._resolve_groups_option(structure.group_column),
                f"--groups {structure.group_column}",
            )
        if structure.is_independent:
            return self.default_plan
        self._require_disjoint_sources()
        return self._infer_plan_from_script() or self._infer_plan_from_data() or self.default_plan

    def _collect_label_values(self) -> NDArray[Any] | None:
        label_columns = [
            next((column for column in self._label_columns if column.source is source), None)
            for source in self._sources
        ]
        if all(label_columns):
            return np.concatenate([column.values for column in label_columns if column])
        full_samples = [
            sample
            for sample in get_target_samples(self._tracker)
            if np.array_equal(sample.row_ids, self._row_ids)
        ]
        return full_samples[0].values[:, 0] if full_samples else None

    @cached_property
    def _classes(self) -> RowIds | None:
        classes = None if self._labels is None else containers.encode_values(self._labels)
        return classes if classes is not None and classes.max() < _MAX_CLASSES else None

    @cached_property
    def _label_matrix(self) -> dependence.FloatArray | None:
        if self._classes is not None:
            return np.eye(self._classes.max() + 1)[self._classes]
        return (
            None
            if self._labels is None
            else containers.encode_values(self._labels)[:, None].astype(float)
        )

    @cached_property
    def _non_label_columns(self) -> list[ProfiledColumn]:
        """The non-label columns that all scored sources share, concatenated across the sources."""
        columns_by_source = [
            [column for column in self._all_columns if column.source is source]
            for source in self._sources
        ]
        if len({len(columns) for columns in columns_by_source}) > 1:
            shared_names = set.intersection(
                *({column.name for column in columns} for columns in columns_by_source)
            )
            columns_by_source = [
                sorted(
                    {
                        column.name: column for column in columns if column.name in shared_names
                    }.values(),
                    key=lambda column: column.name,
                )
                for columns in columns_by_source
            ]
        return [
            replace(parts[0], values=np.concatenate([part.values for part in parts]))
            for parts in zip(*columns_by_source, strict=True)
            if parts[0] not in self._label_columns
        ]

    @cached_property
    def _feature_matrix(self) -> dependence.FloatArray:
        """The standardised numeric columns, without row counters and identifiers."""
        numeric_columns = [
            column.values
            for column in self._non_label_columns
            if column.values.dtype.kind in "fiu" and not _is_identifier_column(column)
        ]
        matrix = (
            np.array(numeric_columns, dtype=float)
            .reshape(len(numeric_columns), len(self._row_ids))
            .T
        )
        matrix = matrix[:, np.isfinite(matrix).sum(axis=0) > 1]
        matrix[np.isinf(matrix)] = np.nan
        deviations = np.nanstd(matrix, axis=0)
        return np.asarray(
            np.nan_to_num(
                (matrix - np.nanmean(matrix, axis=0))[:, deviations > 0]
                / deviations[deviations > 0]
            )
        )

    @cached_property
    def _time_column(self) -> tuple[str, RowIds] | None:
        """A column of dates, or else a sorted number whose name suggests a time."""
        counters = (
            (column.name, containers.encode_values(column.values))
            for column in self._non_label_columns
            if column.values.dtype.kind in "fiu"
            and dependence.is_time_name(column.name)
            and (np.diff(column.values.astype(float)) >= 0).all()
        )
        return self._date_column or next(
            ((name, ranks) for name, ranks in counters if ranks.max() >= _MIN_TIME_STEPS), None
        )

    @cached_property
    def _date_column(self) -> tuple[str, RowIds] | None:
        sort_columns = self._tracker.profile.sort_columns
        named_columns = sorted(
            (column for column in self._non_label_columns if column.is_named),
            key=lambda column: column.name not in sort_columns,
        )
        times = (
            (column.name, dependence.compute_date_ranks(column.values)) for column in named_columns
        )
        return next(((name, ranks) for name, ranks in times if ranks is not None), None)

    @cached_property
    def _train_test_indices(self) -> tuple[RowIds, RowIds] | None:
        """The indices of the training rows and the test rows of the last held-out score."""
        records = [
            record
            for record in self._tracker.score_recorder.records
            if len(record.score_metadata.row_ids)
        ]
        splits = (
            self._find_train_test_indices(record.score_metadata.row_ids, record.taints)
            for record in reversed(records[-_MAX_SPLIT_CANDIDATES:])
        )
        return next(filter(None, splits), None)

    def _find_train_test_indices(
        self, scored_ids: RowIds, taints: RuntimeTaintSet
    ) -> tuple[RowIds, RowIds] | None:
        test_mask = np.isin(self._row_ids, scored_ids)
        fitted_id_sets = [
            taint.row_ids for taint in filter_taints(taints, "model") if taint.row_ids is not None
        ]
        disjoint_id_sets = [
            row_ids for row_ids in fitted_id_sets if not np.isin(row_ids, scored_ids).any()
        ]
        if any(np.array_equal(row_ids, scored_ids) for row_ids in fitted_id_sets):
            return None
        train_mask = (
            np.isin(self._row_ids, max(disjoint_id_sets, key=len))
            if disjoint_id_sets
            else ~test_mask
        )
        return (
            (np.flatnonzero(train_mask), np.flatnonzero(test_mask))
            if train_mask.any() and test_mask.any()
            else None
        )

    def _get_column_values(self, name: str) -> NDArray[Any]:
        for column in self._non_label_columns:
            if column.name == name:
                return column.values
        names = [
            column.name for column in self._non_label_columns if column.is_named and column.name
        ]
        listed_names = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        reason = f"the data has no column or variable `{name}`"
        raise RefusalError(
            Refusal(self._source_location, reason, f"choose from: {listed_names}" if names else "")
        )

    def _resolve_time_option(self, name: str) -> RowIds:
        if name == ROW_ORDER_KEYWORD and not any(
            column.name == name for column in self._non_label_columns
        ):
            return np.arange(len(self._row_ids))
        return dependence.compute_time_ranks(self._get_column_values(name))

    def _resolve_groups_option(self, option: str) -> RowIds:
        """Return the groups for `COLUMN` or `COLUMN:REGEX`. A column's name may contain a colon."""
        names = [
            column.name
            for column in self._non_label_columns
            if option == column.name or option.startswith(f"{column.name}:")
        ]
        name = max(names, key=len, default=option.partition(":")[0])
        values, pattern = self._get_column_values(name), option[len(name) + 1 :]
        if not pattern:
            return containers.encode_values(values)
        try:
            parts = dependence.extract_matches(values, pattern)
        except re.PatternError as error:
            reason = f"`{pattern}` in --groups is not a regular expression: {error}"
            raise RefusalError(Refusal(self._source_location, reason)) from None
        if parts is None:
            value = next(value for value in values if not re.search(pattern, str(value)))
            reason = f"`{pattern}` in --groups does not match `{value}` in `{name}`"
            raise RefusalError(Refusal(self._source_location, reason))
        return containers.encode_values(parts)

    @property
    def _source_location(self) -> Location:
        return self._sources[0].site.location

    def _infer_plan_from_script(self) -> FoldPlan | None:
        profile = self._tracker.profile
        taints = [
            taint
            for record in self._tracker.score_recorder.records
            for taint in filter_taints(record.taints, "time_series")
        ]
        lags = [(taint.site, taint.row_ids) for taint in taints if taint.row_ids is not None]
        series = profile.time_split or min(
            lags, key=lambda lag: lag[0].location.sort_key, default=None
        )
        if profile.group_split is not None and profile.time_split is None:
            site, sample = profile.group_split
            groups = len(sample.row_ids) + np.arange(len(self._row_ids))
            known_mask = np.isin(sample.row_ids, self._row_ids)
            groups[np.searchsorted(self._row_ids, sample.row_ids[known_mask])] = (
                containers.encode_values(sample.values)[known_mask]
            )
            return self._create_grouped_plan(
                groups, f"the script splits by group at line {site.location.line}"
            )
        if series is not None:
            reason = f"the script treats the rows as a series at line {series[0].location.line}"
            return self._create_ordered_plan(self._infer_time_ranks(series[1]), reason)
        if self._train_test_indices is None:
            return None
        train_indices, test_indices = self._train_test_indices
        if (
            self._time_column
            and self._time_column[1][train_indices].max()
            <= self._time_column[1][test_indices].min()
        ):
            plan = self._create_ordered_plan(
                self._time_column[1], f"the script splits by `{self._time_column[0]}`"
            )
            return replace(plan, test_start=self._find_test_start(plan, test_indices))
        for candidate in self._group_candidates:
            groups = candidate.groups
            if (
                len(test_indices) >= 20
                and not np.isin(groups[test_indices], groups[train_indices]).any()
            ):
                return self._create_grouped_plan(
                    groups, f"the script's training and test rows share no {candidate.description}"
                )
        return None

    def _find_test_start(self, plan: FoldPlan, test_indices: RowIds) -> int | None:
        """Return where the script's test period starts, if every held-out score is on that period.

        Later blocks would be further from the training rows than the script's test rows are.
        """
        test_ids = self._row_ids[test_indices]
        for record in self._tracker.score_recorder.records:
            row_ids = record.score_metadata.row_ids
            is_training_score = any(
                taint.row_ids is not None and np.array_equal(taint.row_ids, row_ids)
                for taint in filter_taints(record.taints, "model")
            )
            if not (is_training_score or np.isin(row_ids, test_ids).all()):
                return None
        if len(test_ids) < _MIN_TEST_PERIOD_ROWS:
            return None
        return int(np.isin(plan.row_ids, test_ids).argmax())

    def _infer_time_ranks(self, row_ids: RowIds) -> RowIds:
        if self._time_column:
            return self._time_column[1]
        if sort_columns := [
            name
            for name in self._tracker.profile.sort_columns
            if any(column.name == name for column in self._non_label_columns)
        ]:
            return self._resolve_time_option(sort_columns[-1])
        is_reversed = row_ids[0] > row_ids[-1] >= 0
        return np.arange(len(self._row_ids))[:: -1 if is_reversed else 1]

    @cached_property
    def _group_candidates(self) -> list[_GroupCandidate]:
        candidates = []
        for column in self._non_label_columns:
            if not (column.is_named or column.values.dtype.kind != "f" or column.index == 0):
                continue
            for pattern in ("", *dependence.list_identifier_patterns(column.values)):
                values = (
                    dependence.extract_matches(column.values, pattern) if pattern else column.values
                )
                groups = None if values is None else dependence.find_value_groups(values)
                if groups is not None:
                    candidates.append(_GroupCandidate(column, groups, pattern))
        return candidates

    def _infer_plan_from_data(self) -> FoldPlan | None:
        """Return the plan that the data proves, or a plan with an alternative if it only hints."""
        labels = self._label_matrix
        if labels is None or not self._non_label_columns:
            return None
        candidates = [
            (round(dependence.compute_explained_variance(candidate.groups, labels), 2), candidate)
            for candidate in self._group_candidates
            if candidate.is_entity
            or candidate.column.values.dtype.kind not in "fiu"
            or not dependence.is_smooth_feature(candidate.groups, labels)
        ]
        candidates.sort(key=lambda pair: (-pair[0], pair[1].groups.max()))
        for explained_variance, candidate in candidates:
            if (
                explained_variance > _FIXED_LABEL_THRESHOLD
                and candidate.is_entity
                and candidate.groups.max() + 1 >= 3 * labels.shape[1]  # Or it encodes the class.
            ):
                reason = f"{candidate.description} repeats with a fixed label"
                return self._create_grouped_plan(candidate.groups, reason)
        if self._date_column and dependence.has_autocorrelated_labels(self._date_column[1], labels):
            name, times = self._date_column
            return self._create_ordered_plan(times, f"the labels follow a series in `{name}`")
        duplicate_groups = dependence.group_exact_duplicates(
            [
                column.values
                for column in self._non_label_columns
                if not _is_identifier_column(column)
            ]
            or [self._row_ids]
        )
        if duplicate_groups is None:
            duplicate_groups = dependence.group_near_duplicates(self._feature_matrix, labels)
        has_drift = dependence.has_temporal_drift(self._feature_matrix, labels)
        if duplicate_groups is not None and not (
            has_drift and np.bincount(duplicate_groups).mean() < 2
        ):
            return self._create_grouped_plan(
                duplicate_groups, "some rows are duplicates or near-duplicates"
            )
        for explained_variance, candidate in candidates:
            threshold = _SIMILAR_LABEL_THRESHOLD if candidate.is_entity else _FIXED_LABEL_THRESHOLD
            if explained_variance > threshold:
                return self._create_uncertain_grouped_plan(candidate, explained_variance)
        row_order = np.arange(len(self._row_ids))
        if (
            has_drift
            and self._train_test_indices
            and self._train_test_indices[0].max() < self._train_test_indices[1].min()
        ):
            return self._create_ordered_plan(
                row_order, "the rows are a series, and the script splits them in order"
            )
        if self._time_column and dependence.has_autocorrelated_labels(self._time_column[1], labels):
            name, times = self._time_column
            reason = f"the labels change with `{name}`, which may be a time or a duration"
            return self._create_uncertain_ordered_plan(times, reason, name)
        if has_drift:
            reason = "consecutive rows are correlated, as in a time series or in sorted rows"
            return self._create_uncertain_ordered_plan(row_order, reason, ROW_ORDER_KEYWORD)
        return None

    def _create_uncertain_grouped_plan(
        self, candidate: _GroupCandidate, explained_variance: float
    ) -> FoldPlan:
        reason = (
            f"{candidate.description} has {candidate.groups.max() + 1} values, which explain "
            f"{explained_variance:.0%} of the labels' variance"
        )
        independent_plan = replace(self.default_plan, reason=reason)
        grouped_plan = replace(
            independent_plan,
            groups=candidate.groups,
            option=f"--groups {shlex.quote(candidate.name)}",
        )
        # The name decides only which of the two scores is listed first.
        if dependence.is_subject_name(candidate.column.name):
            return replace(grouped_plan, alternative=independent_plan)
        return replace(independent_plan, alternative=grouped_plan)

    def _create_uncertain_ordered_plan(self, times: RowIds, reason: str, name: str) -> FoldPlan:
        ordered_plan = replace(
            self._create_ordered_plan(times, reason),
            dependence_cause=None,
            option=f"--time {shlex.quote(name)}",
        )
        return replace(self.default_plan, reason=reason, alternative=ordered_plan)

    def _require_disjoint_sources(self) -> None:
        """Raise `RefusalError` if an unscored training source duplicates the scored rows.

        Only scored sources are split into outer folds, so the duplicates could not be held out.
        """
        model_taints = (
            filter_taints(record.taints, "model") for record in self._tracker.score_recorder.records
        )
        fitted_id_sets = [
            taint.row_ids
            for taints in model_taints
            for taint in taints
            if taint.row_ids is not None
        ]
        for unscored_source in (
            source for source in self._tracker.sources if source not in self._sources
        ):
            if not any(
                has_common_ids(row_ids, unscored_source.row_ids) for row_ids in fitted_id_sets
            ):
                continue
            unscored_columns = {
                column.name if column.is_named else column.index: column
                for column in self._all_columns
                if column.source is unscored_source
            }
            scored_columns = {
                column.name if column.is_named else column.index: column
                for column in self._non_label_columns
                if not _is_identifier_column(column)
            }
            shared_names = [name for name in scored_columns if name in unscored_columns]
            if not shared_names or len(shared_names) < len(scored_columns) / 2:
                continue
            groups = dependence.group_exact_duplicates(
                [
                    np.concatenate([scored_columns[name].values, unscored_columns[name].values])
                    for name in shared_names
                ],
                0.995,
            )
            if groups is None:
                continue
            row_count = len(self._row_ids)
            duplicate_count = np.isin(groups[:row_count], groups[row_count:]).sum()
            if duplicate_count > 0.02 * row_count:
                reason = (
                    f"{duplicate_count} of {row_count} scored rows are also in the data loaded here"
                )
                raise RefusalError(
                    Refusal(
                        unscored_source.site.location, reason, "remove them from one of the files"
                    )
                )

    def _create_grouped_plan(self, groups: RowIds, reason: str) -> FoldPlan:
        has_group_overlap = self._tracker.profile.group_split is None and (
            self._train_test_indices is None
            or np.isin(
                groups[self._train_test_indices[1]], groups[self._train_test_indices[0]]
            ).any()
        )
        cause = (
            self._create_split_cause("related rows fall on both sides of the split", "LG701")
            if has_group_overlap
            else None
        )
        return replace(self.default_plan, groups=groups, reason=reason, dependence_cause=cause)

    def _create_ordered_plan(self, times: RowIds, reason: str) -> FoldPlan:
        has_time_overlap = self._tracker.profile.time_split is None and (
            self._train_test_indices is None
            or times[self._train_test_indices[0]].max() > times[self._train_test_indices[1]].min()
        )
        cause = (
            self._create_split_cause(
                "the series is split out of order, so the model trains on the future", "LG602"
            )
            if has_time_overlap
            else None
        )
        row_ids = self._row_ids[np.argsort(times, kind="stable")]
        return replace(
            self.default_plan,
            row_ids=row_ids,
            classes=None,
            is_ordered=True,
            reason=reason,
            dependence_cause=cause,
        )

    def _create_split_cause(self, reason: str, code: str) -> Cause | None:
        site = self._tracker.profile.split_site
        return Cause(site.location, reason, code) if site else None


def _is_identifier_column(column: ProfiledColumn) -> bool:
    values = column.values
    is_consecutive = values.dtype.kind in "iu" and (np.diff(values) == 1).all()
    return bool(is_consecutive) or dependence.is_entity_name(column.name)
