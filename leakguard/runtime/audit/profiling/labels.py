"""Identifies the labels: the source column that matches a score's target, up to recoding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.audit.messages import LabelOrigins
from leakguard.runtime.audit.shadow.sources import RowSource, compute_checksum
from leakguard.runtime.audit.shadow.tracker import ColumnSample, ShadowTracker
from leakguard.runtime.data import containers

_EXACT_MATCH, _DERIVED_MATCH = 2, 1
_MIN_MATCHED_ROWS = 8


@dataclass(frozen=True, eq=False)
class ProfiledColumn:
    source: RowSource
    name: str
    index: int
    values: NDArray[Any]
    is_named: bool
    """Whether it has its own column or variable name, unlike a column of a 2-D array."""

    @property
    def key(self) -> tuple[int, int]:
        return self.index, compute_checksum(self.values)


def iter_source_columns(source: RowSource) -> Iterator[ProfiledColumn]:
    for variable, table in source.tables:
        for index, (name, values) in enumerate(containers.iter_columns(table)):
            if containers.is_dataframe(table):
                yield ProfiledColumn(source, str(name), index, values, True)
            elif containers.is_vector(table):
                yield ProfiledColumn(source, variable, index, values, True)
            else:
                yield ProfiledColumn(source, f"{variable}[:, {index}]", index, values, False)


def get_target_samples(tracker: ShadowTracker) -> list[ColumnSample]:
    """Return the values that the reported scores compare predictions with.

    Only the scores with the best confidence rank are used. If there are none, return the labels
    that were passed to `fit`.
    """
    profile = tracker.profile
    site_ids = {record.score_metadata.site.site_id for record in tracker.score_recorder.records}
    candidates = [
        candidate for site_id, candidate in profile.targets.items() if site_id in site_ids
    ]
    candidates = candidates or list(profile.targets.values())
    best_rank = min((rank for rank, _ in candidates), default=0)
    return [
        sample for rank, samples in candidates if rank == best_rank for sample in samples
    ] or profile.training_labels


def find_labels(
    tracker: ShadowTracker, columns: list[ProfiledColumn]
) -> tuple[LabelOrigins, list[ProfiledColumn]]:
    label_columns: dict[ProfiledColumn, None] = {}
    computation_sites = set()
    samples = [
        sample for sample in get_target_samples(tracker) if len(sample.row_ids) >= _MIN_MATCHED_ROWS
    ]
    distinct_samples = {
        (sample.row_ids.tobytes(), compute_checksum(sample.values)): sample for sample in samples
    }
    for sample in distinct_samples.values():
        matches = _find_matching_columns(_to_single_column(sample), columns)
        label_columns.update(dict.fromkeys(matches))
        if (
            not matches
            and (site_id := _find_computation_site(tracker, _to_single_column(sample))) is not None
        ):
            computation_sites.add(site_id)
    return LabelOrigins(
        frozenset(column.key for column in label_columns), frozenset(computation_sites)
    ), list(label_columns)


def _to_single_column(sample: ColumnSample) -> ColumnSample:
    values = sample.values
    is_one_hot = (
        values.shape[1] > 1 and values.dtype.kind in "fiub" and (values.sum(axis=1) == 1).all()
    )
    return ColumnSample(sample.row_ids, values.argmax(axis=1) if is_one_hot else values[:, 0])


def _find_matching_columns(
    target: ColumnSample, columns: list[ProfiledColumn]
) -> list[ProfiledColumn]:
    strengths = {}
    for column in columns:
        indices = target.row_ids - column.source.first_id
        in_source_mask = (indices >= 0) & (indices < column.source.row_count)
        if in_source_mask.sum() >= _MIN_MATCHED_ROWS:
            strengths[column] = _compute_match_strength(
                target.values[in_source_mask], column.values[indices[in_source_mask]]
            )
    best = max(strengths.values(), default=0)
    return [column for column, strength in strengths.items() if strength == best > 0]


def _compute_match_strength(target: NDArray[Any], values: NDArray[Any]) -> int:
    """Return how closely `target` matches `values`.

    The result is `_EXACT_MATCH` for a one-to-one recoding, `_DERIVED_MATCH` if `target` is computed
    from `values`, and 0 otherwise.
    """
    present_mask = ~containers.find_missing(values) & ~containers.find_missing(target)
    if present_mask.sum() < _MIN_MATCHED_ROWS:
        return 0
    labels, keys = (
        containers.encode_values(target[present_mask]),
        containers.encode_values(values[present_mask]),
    )
    label_count, key_count = labels.max() + 1, keys.max() + 1
    if label_count < 2 or len(np.unique(keys * label_count + labels)) > key_count:
        return 0
    label_differences = np.diff(labels[np.argsort(keys, kind="stable")])
    is_numeric = values.dtype.kind in "fiub"
    is_monotonic = is_numeric and ((label_differences >= 0).all() or (label_differences <= 0).all())
    if key_count == label_count and (is_monotonic or key_count <= len(keys) / 2):
        return _EXACT_MATCH
    is_step_function = (
        is_numeric
        and np.count_nonzero(label_differences) == label_count - 1
        and label_count < len(keys) / 8
    )
    return (
        _DERIVED_MATCH
        if is_monotonic or is_step_function or key_count <= min(30, len(keys) / 5)
        else 0
    )


def _find_computation_site(tracker: ShadowTracker, target: ColumnSample) -> int | None:
    """Return the id of the first site that computes `target`, or None."""
    for site_id, sample in tracker.profile.computed_columns.items():
        _, left, right = np.intersect1d(target.row_ids, sample.row_ids, return_indices=True)
        if (
            len(left)
            and _compute_match_strength(target.values[left], sample.values[right, 0])
            == _EXACT_MATCH
        ):
            return site_id
    return None
