"""Finds label proxies: features that equal the label, or are a near-exact function of it.

The converse is not a leak: a label may be a function of a feature, as in `y = x > 0`.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from leakguard.runtime.data.tables import (
    Array,
    Codes,
    FloatArray,
    RowIndices,
    SparseTable,
    TableView,
    convert_to_floats,
    encode_values,
    is_numeric,
    is_zero_or_missing,
    sample_row_indices,
)

_MIN_ROWS = 20
_MIN_CLASS_SIZE = 5
_MAX_ROWS = 2048
_MAX_CELLS = 500_000
_MAX_SPARSE_COLUMNS = 128
_MAX_CLASSES = 50
_MIN_AGREEMENT = 0.97
_LAGS = (1, 2, 4, 8, 16, 32)
_MAX_LAGGED_ROWS = 20_000

# Limits on the fraction of a feature's variance that the label leaves unexplained.
_MAX_EXACT_RESIDUAL = 1e-9
_MAX_STRICT_RESIDUAL = 1e-4
_MAX_NEAR_COPY_RESIDUAL = 4e-4
_MAX_PROXY_RESIDUAL = 2e-3
_MAX_RELAXED_RESIDUAL = 0.015
_MAX_INFORMATIVE_RESIDUAL = 0.2


def find_label_proxies(features: TableView, labels: TableView) -> dict[int, str]:
    """Map the index of each proxy column to a description of its relation to the label."""
    if features.row_count < _MIN_ROWS or features.row_count != labels.row_count:
        return {}
    if isinstance(features, SparseTable) and features.column_count > _MAX_SPARSE_COLUMNS:
        nonzero_counts = np.bincount(features.matrix.indices, minlength=features.column_count)
        densest_columns = np.argsort(-nonzero_counts, kind="stable")[:_MAX_SPARSE_COLUMNS]
        proxies = find_label_proxies(features.select_columns(densest_columns), labels)
        return {
            int(densest_columns[column_index]): description
            for column_index, description in proxies.items()
        }
    proxies = _find_proxies_in_sample(features, labels)
    return {
        column_index: description
        for column_index, description in proxies.items()
        if labels.column_count > 1
        or not _is_lagged_label(features.get_column(column_index), labels.get_column(0))
    }


def _is_lagged_label(column: Array, label: Array) -> bool:
    """Return whether `column` matches an earlier row's label better than its own row's.

    In an autocorrelated series, a lagged label nearly equals the label, but is a valid feature.
    """
    if not is_numeric(column) or not is_numeric(label):
        return False
    finite_indices = np.flatnonzero(np.isfinite(column))[:_MAX_LAGGED_ROWS]
    rows = finite_indices[min(_LAGS[-1], len(finite_indices) // 4) :]
    if len(rows) < _MIN_ROWS:
        return False
    ranks = _compute_mean_ranks(column[rows])
    unlagged_variance = _compute_unexplained_variance(ranks, _compute_mean_ranks(label[rows]))
    lagged_variances = (
        _compute_unexplained_variance(ranks, _compute_mean_ranks(label[rows - lag]))
        for lag in _LAGS
        if lag <= rows[0]
    )
    return (
        unlagged_variance > _MAX_EXACT_RESIDUAL
        and min(lagged_variances, default=unlagged_variance) < 0.7 * unlagged_variance
    )


def _find_proxies_in_sample(features: TableView, labels: TableView) -> dict[int, str]:
    max_count = min(_MAX_ROWS, max(2 * _MIN_ROWS, _MAX_CELLS // features.column_count))
    if features.row_count > max_count:
        rows = _sample_row_indices(labels.get_column(0), max_count)
        features, labels = features.take_rows(rows), labels.take_rows(rows)
    proxies: dict[int, str] = {}
    for column_index in range(min(labels.column_count, 8)):
        proxies.update(_iter_label_proxies(features, labels.get_column(column_index)))
    return proxies


def _sample_row_indices(label: Array, max_count: int) -> RowIndices:
    """Sample `max_count` rows, plus rows of the minority classes if one class has 90% or more."""
    rows = np.arange(len(label))[sample_row_indices(len(label), max_count)]
    codes = encode_values(label[rows])
    median_index = np.argsort(codes)[len(codes) // 2]
    if (codes == codes[median_index]).mean() < 0.9:
        return rows
    minority_indices = np.flatnonzero(label != label[rows[median_index]])
    return np.union1d(
        rows, minority_indices[sample_row_indices(len(minority_indices), max_count // 8)]
    )


def _iter_label_proxies(features: TableView, label: Array) -> Iterator[tuple[int, str]]:
    keys = label if is_numeric(label) else encode_values(label)
    order = keys.argsort(kind="stable")
    sorted_keys = keys[order]
    class_starts = (sorted_keys[1:] != sorted_keys[:-1]).nonzero()[0] + 1
    if not len(class_starts):
        return
    features = features.take_rows(order)
    if len(class_starts) < min(_MAX_CLASSES, len(label) / _MIN_CLASS_SIZE):
        if _can_have_class_proxy(features, class_starts):
            yield from _find_classification_proxies(features, class_starts)
    # A single feature that fits exactly is toy data, not a leak.
    elif features.column_count > 1:
        yield from _find_regression_proxies(
            features.to_float_array(), convert_to_floats(label[order])
        )


def _can_have_class_proxy(features: TableView, class_starts: RowIndices) -> bool:
    """Return False if no column can be a proxy, from the differences between adjacent rows.

    The rows are sorted by class. This cheap filter rejects nearly all tables.
    """
    numbers = features.to_float_array()
    differences = numbers[1:] - numbers[:-1]
    differences[class_starts - 1] = 0
    ones = np.ones(len(numbers))  # Matrix products are faster than sums along axis 0.
    centred = numbers - ones @ numbers / len(numbers)
    if not (
        ones[1:] @ (differences * differences)
        > 4 * _MAX_RELAXED_RESIDUAL * (ones @ (centred * centred))
    ).all():
        return True
    boundaries = [0, *class_starts.tolist(), len(numbers)]
    min_class_size = min(end - start for start, end in pairwise(boundaries))
    max_equal_count = (ones[1:] @ (differences == 0)).max()
    return bool(max_equal_count >= max(min_class_size, 2 * _MIN_CLASS_SIZE))


def _find_classification_proxies(
    features: TableView, class_starts: RowIndices
) -> Iterator[tuple[int, str]]:
    classes = [
        rows
        for rows in np.split(features.encode_cells(), class_starts)
        if len(rows) >= _MIN_CLASS_SIZE
    ]
    if len(classes) < 2:
        return
    median_codes = np.array(
        [np.partition(rows, len(rows) // 2, axis=0)[len(rows) // 2] for rows in classes]
    )
    agreement = np.array(
        [(rows == code).mean(axis=0) for rows, code in zip(classes, median_codes, strict=True)]
    )
    is_class_dependent = (median_codes != median_codes[0]).any(axis=0)
    is_constant_per_class = (agreement.min(axis=0) >= _MIN_AGREEMENT) & is_class_dependent
    for column_index in np.flatnonzero(is_constant_per_class).tolist():
        yield (
            column_index,
            f"has one value for each class in {agreement[:, column_index].mean():.0%} of rows",
        )
    if len(classes) == 2:
        single_class_mask = _find_single_class_columns(*classes) & ~is_constant_per_class
        for column_index in np.flatnonzero(single_class_mask).tolist():
            yield column_index, "is filled in for one class, and blank or constant for the other"
    unexplained = _compute_within_class_variance(features.to_float_array(), class_starts)
    for column_index in _find_outlier_columns(unexplained):
        if not is_constant_per_class[column_index]:
            yield column_index, _format_explained_variance(unexplained[column_index])


def _find_single_class_columns(left: Codes, right: Codes) -> Array:
    if min(len(left), len(right)) < 2 * _MIN_CLASS_SIZE:
        return np.zeros(left.shape[1], bool)
    return _find_placeholder_columns(left, right) | _find_placeholder_columns(right, left)


def _find_placeholder_columns(class_codes: Codes, other_codes: Codes) -> Array:
    """Return the mask of columns with one value in all of `class_codes` and none of `other_codes`.

    The value must be a placeholder: zero, missing, or a scaler's output for one of those.
    """
    first_row = class_codes[0]
    is_exclusive = (class_codes == first_row).all(axis=0) & (other_codes != first_row).all(axis=0)
    is_varied = (
        np.count_nonzero(np.diff(np.sort(other_codes, axis=0), axis=0), axis=0)
        > len(other_codes) / 2
    )
    return is_exclusive & (is_zero_or_missing(first_row) | is_varied)  # type: ignore[no-any-return]


def _compute_within_class_variance(numbers: FloatArray, class_starts: RowIndices) -> FloatArray:
    centred = numbers - numbers.mean(axis=0)
    boundaries = np.concatenate([[0], class_starts])
    sizes = np.diff(boundaries, append=len(numbers))[:, None]
    between = (np.add.reduceat(centred, boundaries) ** 2 / sizes).sum(axis=0)
    is_varied = (numbers != numbers[0]).any(axis=0)
    within: FloatArray = np.nan_to_num(1 - between / (centred**2).sum(axis=0), nan=1)
    return np.where(is_varied, within, 1)


def _find_outlier_columns(unexplained: FloatArray) -> list[int]:
    """Return the indices of the columns whose unexplained variance is low enough for a proxy.

    In well-separated clusters the label explains many columns, whereas a proxy is an outlier. So
    the more columns it explains, the stricter the limit.
    """
    column_count = len(unexplained)
    moderate_count = np.count_nonzero(
        (unexplained < _MAX_INFORMATIVE_RESIDUAL) & (unexplained >= _MAX_RELAXED_RESIDUAL)
    )
    informative_count = np.count_nonzero(unexplained < _MAX_INFORMATIVE_RESIDUAL)
    if column_count >= 4 and not moderate_count and 2 * informative_count < column_count:
        limit = _MAX_RELAXED_RESIDUAL
    else:
        limit = (
            _MAX_PROXY_RESIDUAL
            if 2 * informative_count <= column_count
            else _MAX_STRICT_RESIDUAL
            if informative_count == 1
            else _MAX_EXACT_RESIDUAL
        )
    return np.flatnonzero(unexplained < limit).tolist()


def _find_regression_proxies(numbers: FloatArray, label: FloatArray) -> Iterator[tuple[int, str]]:
    if not np.isfinite(label).all():
        return
    for column_index in np.flatnonzero(_find_smooth_columns(numbers)).tolist():
        column = numbers[:, column_index]
        standardised = (label - label.mean()) / label.std()
        unexplained = min(
            _compute_adjusted_unexplained_variance(
                np.column_stack([standardised, standardised**2]), column
            ),
            _compute_unexplained_variance(_compute_mean_ranks(column), _compute_mean_ranks(label)),
        )
        if np.allclose(column, label, rtol=1e-6, atol=0):
            yield column_index, "is the label"
        elif unexplained < _MAX_PROXY_RESIDUAL and _is_derived_from_label(
            numbers, column_index, label, unexplained
        ):
            yield column_index, _format_explained_variance(unexplained)


def _find_smooth_columns(numbers: FloatArray) -> Array:
    """Return the mask of columns that change in small steps, or nearly monotonically.

    The rows are sorted by label, so a function of the label does one or the other.
    """
    differences = numbers[1:] - numbers[:-1]
    centred = numbers - numbers.sum(axis=0) / len(numbers)
    is_smooth = np.einsum("ij,ij->j", differences, differences) < 0.2 * np.einsum(
        "ij,ij->j", centred, centred
    )
    return is_smooth | (np.abs(np.sign(differences).sum(axis=0)) > 0.8 * len(differences))


def _is_derived_from_label(
    numbers: FloatArray, column_index: int, label: FloatArray, unexplained: float
) -> bool:
    """Return whether the column is derived from `label`, not the main term of its formula.

    The main term of a formula with little noise is as closely correlated as a proxy.
    """
    other_columns = np.delete(numbers, column_index, axis=1)
    other_columns = other_columns[:, np.isfinite(other_columns).all(axis=0)][:, : len(label) // 4]
    single_residual = _compute_adjusted_unexplained_variance(numbers[:, [column_index]], label)
    joint_residual = _compute_adjusted_unexplained_variance(
        np.column_stack([numbers[:, column_index], other_columns]), label
    )
    if (
        _MAX_EXACT_RESIDUAL < single_residual < _MAX_PROXY_RESIDUAL
        and joint_residual < single_residual / 2
    ):
        return False
    has_same_scale = (
        np.mean((numbers[:, column_index] - label) ** 2) < _MAX_PROXY_RESIDUAL * label.var()
    )
    if unexplained < _MAX_EXACT_RESIDUAL or (
        has_same_scale and single_residual < _MAX_NEAR_COPY_RESIDUAL
    ):
        return True
    has_other_strong_predictor = any(
        _MAX_PROXY_RESIDUAL <= _compute_unexplained_variance(column, label) < 0.1
        for column in other_columns.T
    )
    # A table with a proxy also has the real causes, which predict the label but are not functions
    # of it.
    causal_columns = other_columns[:, ~_find_smooth_columns(other_columns)]
    return (
        unexplained < _MAX_STRICT_RESIDUAL or not has_other_strong_predictor
    ) and _compute_adjusted_unexplained_variance(causal_columns, label) < 0.7


def _compute_mean_ranks(values: Array) -> FloatArray:
    from scipy.stats import rankdata  # Slow to import, and most tables need no ranks.

    return rankdata(values)  # type: ignore[no-any-return]


def _compute_residuals(columns: FloatArray, target: FloatArray) -> FloatArray:
    design = np.column_stack([np.ones(len(target)), columns])
    return target - design @ np.linalg.lstsq(design, target, rcond=None)[0]  # type: ignore[no-any-return]


def _compute_adjusted_unexplained_variance(columns: FloatArray, target: FloatArray) -> float:
    """Return 1 - adjusted R2 for a linear fit of `target` on `columns`."""
    adjustment = len(target) / (len(target) - columns.shape[1] - 1)
    return float(_compute_residuals(columns, target).var() / target.var() * adjustment)


def _compute_unexplained_variance(column: Array, label: Array) -> float:
    return float(np.nan_to_num(1 - np.corrcoef(column, label)[0, 1] ** 2, nan=1))


def _format_explained_variance(unexplained: float) -> str:
    return f"is a function of the label, which explains {1 - max(unexplained, 0):.2%} of it"
