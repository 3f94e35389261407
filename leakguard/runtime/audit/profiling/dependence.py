"""Statistical tests for dependence between rows: groups, time order and duplicates."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.data import containers

FloatArray = NDArray[np.float64]

_SUBJECT_WORDS = (
    r"subj(ect)?|patient|participant|person|user|customer|client|speaker|session|donor|animal"
    r"|device|author|writer|student|group|family|household"
)
_SUBJECT_NAME_PATTERN = re.compile(rf"(^|[\W_])({_SUBJECT_WORDS})s?(id)?($|[\W_])")
_ID_NAME_PATTERN = re.compile(r"(^|[\W_])(?i:ids?)($|[\W_])|[a-z]I[dD]$|^(?i:[a-z]id)$")
_TIME_NAME_PATTERN = re.compile(
    r"(^|[\W_])(date|datetime|time|timestamp|day|week|month|period|t|ds)($|[\W_])"
)
_DATE_PATTERN = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}")
_IDENTIFIER_PATTERN = re.compile(r"\S{3,200}")
_MAX_IDENTIFIER_PARTS = 6
_MIN_GROUPS = 8
_SIGNIFICANCE_LEVEL = 1e-4
_MAX_NEIGHBORS = 60
_MAX_SAMPLED_ROWS = 500


def is_subject_name(name: str) -> bool:
    """Return whether `name` suggests a person or object that is measured several times."""
    return bool(_SUBJECT_NAME_PATTERN.search(name.lower()))


def is_entity_name(name: str) -> bool:
    return is_subject_name(name) or bool(_ID_NAME_PATTERN.search(name))


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME_PATTERN.search(name.lower()))


def list_identifier_patterns(values: NDArray[Any]) -> list[str]:
    """Return regular expressions for the parts of string ids, such as `S01` in `S01_trial3`."""
    sample = values[:: max(len(values) // 50, 1)]
    if values.dtype.kind not in "OUT" or not all(
        isinstance(value, str) and _IDENTIFIER_PATTERN.fullmatch(value) for value in sample
    ):
        return []
    if _DATE_PATTERN.match(sample[0]) or len(set(values.tolist())) <= 0.75 * len(values):
        return []
    patterns = [r"^\D*\d+"]
    for separator in "_-/.:":
        field = f"[^{separator}]*"
        for index in range(min(_MAX_IDENTIFIER_PARTS, *(v.count(separator) + 1 for v in sample))):
            prefix = f"^(?:{field}{re.escape(separator)}){{{index}}}"
            patterns += [prefix + field, f"{prefix}({field})"] if index else [f"^{field}"]
    return patterns


def extract_matches(values: NDArray[Any], pattern: str) -> NDArray[Any] | None:
    """Return the first group, or else the match, of `pattern` in each value; None if one fails."""
    expression = re.compile(pattern)
    matches = [expression.search(str(value)) for value in values]
    parts = [match[min(expression.groups, 1)] or "" for match in matches if match]
    return np.array(parts, dtype=object) if len(parts) == len(values) else None


def is_smooth_feature(groups: RowIds, labels: FloatArray) -> bool:
    """Return whether close values of a number have similar labels, as prices do but not ids.

    Ids that are numbered by class also do, but their rows are contiguous.
    """
    sizes = np.bincount(groups)
    if np.count_nonzero(np.diff(groups)) < len(sizes):
        return False
    means = np.stack([np.bincount(groups, column) for column in labels.T], axis=1) / sizes[:, None]
    return bool((np.diff(means, axis=0) ** 2).mean() < means.var(axis=0).mean())


def find_value_groups(values: NDArray[Any]) -> RowIds | None:
    """Return each row's group id, or None unless `values` has many distinct, repeated values."""
    if values.dtype.kind == "f" and not (values == values.round()).all():
        return None
    groups = containers.encode_values(values)
    sizes = np.bincount(groups)
    is_balanced = sizes.max() <= len(groups) / 4
    return groups if _MIN_GROUPS <= len(sizes) <= 0.75 * len(groups) and is_balanced else None


def compute_explained_variance(groups: RowIds, labels: FloatArray) -> float:
    """Return the fraction of label variance between `groups`, or 0 if it is not significant."""
    sizes = np.bincount(groups)
    means = np.stack([np.bincount(groups, column) for column in labels.T], axis=1) / sizes[:, None]
    row_count, group_count = len(groups), len(sizes)
    total_squares = ((labels - labels.mean(axis=0)) ** 2).sum()
    within_variance = ((labels - means[groups]) ** 2).sum() / (row_count - group_count)
    if total_squares == 0:
        return 0.0
    f_statistic = (
        (total_squares - within_variance * (row_count - group_count))
        / (group_count - 1)
        / max(within_variance, 1e-12 * total_squares)
    )
    is_significant = (
        stats.f.sf(f_statistic, group_count - 1, row_count - group_count) < _SIGNIFICANCE_LEVEL
    )
    return float(1 - within_variance / (total_squares / (row_count - 1))) if is_significant else 0.0


def compute_date_ranks(values: NDArray[Any]) -> RowIds | None:
    """Return the rank of each row's date, or None unless `values` are many distinct dates."""
    if values.dtype.kind != "M" and not _is_date_text(values) and not _is_integer_date(values):
        return None
    ranks = compute_time_ranks(values)
    return ranks if ranks.max() >= _MIN_GROUPS else None


def compute_time_ranks(values: NDArray[Any]) -> RowIds:
    if _is_date_text(values):
        with warnings.catch_warnings(action="ignore"):
            dates = containers.get_pandas().to_datetime(values, errors="coerce", utc=True)
            if dates.isna().any():  # The first date was ambiguous, and read with its month first.
                day_first = containers.get_pandas().to_datetime(
                    values, errors="coerce", utc=True, dayfirst=True
                )
                dates = min(dates, day_first, key=lambda parsed: parsed.isna().sum())
        values = dates.asi8
    return containers.encode_values(values)


def _is_date_text(values: NDArray[Any]) -> bool:
    return bool(
        values.dtype == object and _DATE_PATTERN.match(str(values[0])) and containers.get_pandas()
    )


def _is_integer_date(values: NDArray[Any]) -> bool:
    """Return whether every value has the form YYYYMMDD."""
    if values.dtype.kind not in "iu" or not 19000101 <= values.min() <= values.max() <= 21001231:
        return False
    months, days = values // 100 % 100, values % 100
    return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())


def has_autocorrelated_labels(times: RowIds, labels: FloatArray) -> bool:
    """Return whether labels are correlated in time. The order of equal `times` is no evidence."""
    tie_breakers = np.random.Generator(np.random.PCG64(0)).random(len(times))
    return bool(find_autocorrelated_columns(labels[np.lexsort((tie_breakers, times))], 0.2).any())


def find_autocorrelated_columns(values: FloatArray, min_correlation: float) -> NDArray[np.bool_]:
    """Return a mask of the columns whose lag-1 autocorrelation exceeds `min_correlation`.

    The threshold is higher for short columns, whose estimate is noisy.
    """
    centered = values - values.mean(axis=0)
    with np.errstate(invalid="ignore"):
        correlations = (centered[1:] * centered[:-1]).sum(axis=0) / (centered**2).sum(axis=0)
    return np.asarray(correlations > max(min_correlation, 5 / np.sqrt(len(values))))


def has_temporal_drift(features: FloatArray, labels: FloatArray) -> bool:
    """Return whether both labels and features are autocorrelated, other than by being sorted."""
    label_differences = np.diff(labels, axis=0)
    if (label_differences != 0).any(axis=1).sum() < 2 * _MIN_GROUPS and labels.shape[1] > 1:
        return False
    if (
        (label_differences >= 0).all()
        or (label_differences <= 0).all()
        or not find_autocorrelated_columns(labels, 0.3).any()
    ):
        return False
    feature_differences = np.diff(features, axis=0)
    unsorted_mask = (feature_differences > 0).any(axis=0) & (feature_differences < 0).any(axis=0)
    return bool(find_autocorrelated_columns(features[:, unsorted_mask], 0.7).any())


def group_exact_duplicates(
    columns: list[NDArray[Any]], max_distinct_fraction: float = 0.97
) -> RowIds | None:
    """Return group ids of identical rows, or None if duplicates are rare or likely by chance."""
    groups, collision_probability = np.zeros(len(columns[0]), np.int64), 1.0
    for values in columns:
        codes = containers.encode_values(values)
        collision_probability *= float(((np.bincount(codes) / len(codes)) ** 2).sum())
        groups = containers.encode_values(groups * (codes.max() + 1) + codes)
        if groups.max() + 1 > max_distinct_fraction * len(groups):
            return None
    is_text = any(values.dtype == object and len(str(values[0])) > 40 for values in columns)
    return groups if is_text or collision_probability * len(groups) < 0.01 else None


def group_near_duplicates(features: FloatArray, labels: FloatArray) -> RowIds | None:
    """Return group ids of near-duplicate rows, or None if there are no such clusters.

    Clusters count only if a row's label agrees more with its nearest neighbour's than with that of
    the nearest row outside its cluster.
    """
    row_count, column_count = features.shape
    if column_count < 2 or row_count < 40:
        return None
    index = NearestNeighbors(
        n_neighbors=min(_MAX_NEIGHBORS, row_count // _MIN_GROUPS) + 2, algorithm="brute"
    )
    index.fit(features)
    sample = np.random.Generator(np.random.PCG64(0)).permutation(row_count)[:_MAX_SAMPLED_ROWS]
    neighbors, cluster_sizes = _find_neighbor_clusters(index, features[sample])
    clustered_indices = np.flatnonzero(cluster_sizes > 1)
    if len(clustered_indices) < len(sample) / 10:
        return None
    rows, clustered_neighbors = sample[clustered_indices], neighbors[clustered_indices]
    nearest = np.where(
        clustered_neighbors[:, 0] == rows, clustered_neighbors[:, 1], clustered_neighbors[:, 0]
    )
    nearest_outside = clustered_neighbors[
        np.arange(len(clustered_indices)), cluster_sizes[clustered_indices]
    ]
    label_distances = [
        ((labels[rows] - labels[neighbor_indices]) ** 2).sum(axis=1)
        for neighbor_indices in (nearest, nearest_outside)
    ]
    gain = label_distances[1] - label_distances[0]
    if gain.mean() <= max(4 * gain.std() / np.sqrt(len(gain)), label_distances[1].mean() / 3):
        return None
    neighbors, cluster_sizes = _find_neighbor_clusters(index, features)
    rows, ranks = np.nonzero(np.arange(neighbors.shape[1]) < cluster_sizes[:, None])
    adjacency = sparse.coo_array(
        (np.ones(len(rows)), (rows, neighbors[rows, ranks])), (row_count,) * 2
    )
    group_count, groups = connected_components(adjacency, directed=False)
    return groups.astype(np.int64) if group_count >= max(_MIN_GROUPS, 3 * labels.shape[1]) else None


def _find_neighbor_clusters(index: Any, rows: FloatArray) -> tuple[RowIds, RowIds]:
    """Return each row's neighbour indices and cluster size.

    The cluster consists of the row itself and its neighbours before the last large gap in distance.
    """
    distances, neighbors = index.kneighbors(rows)
    # Distances between unrelated rows concentrate as the column count grows.
    min_ratio = np.clip(np.exp(6 / rows.shape[1]), 1.25, 4)
    distance_ratios = distances[:, 2:] / np.maximum(distances[:, 1:-1], 1e-3)
    gap_mask = distance_ratios > min_ratio
    return neighbors, np.where(
        gap_mask.any(axis=1), gap_mask.shape[1] + 1 - gap_mask[:, ::-1].argmax(axis=1), 1
    )
