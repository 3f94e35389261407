"""Finds the columns that are a function of the label, or alone predict it almost perfectly."""

from collections.abc import Iterator

import numpy as np

from leakguard.runtime.data.label_proxies import find_label_proxies
from leakguard.runtime.data.tables import (
    Array,
    MixedTable,
    TableView,
    convert_to_floats,
    encode_values,
    is_numeric,
)

DEFAULT_THRESHOLD = 0.98
MIN_ROWS = 20
_MAX_ROWS = 10_000
_MAX_CLASSES = 50
_FOLD_COUNT = 3


def can_check_label_proxies(label: Array) -> bool:
    return len(label) >= MIN_ROWS and bool((label != label[0]).any())


def describe_label_proxies(
    table: TableView, column_indices: list[int], label: Array, threshold: float = DEFAULT_THRESHOLD
) -> list[str]:
    """Return a sentence for each proxy among `column_indices`."""
    with np.errstate(all="ignore"):
        descriptions = dict(_find_predictive_columns(table, column_indices, label, threshold))
        proxies = find_label_proxies(
            table.select_columns(np.array(column_indices)), MixedTable([label])
        )
    descriptions |= {column_indices[index]: description for index, description in proxies.items()}
    return [
        f"{table.describe_column(index)} {description}"
        for index, description in sorted(descriptions.items())
    ]


def _find_predictive_columns(
    table: TableView, column_indices: list[int], label: Array, threshold: float
) -> Iterator[tuple[int, str]]:
    classes = np.unique(encode_values(label), return_inverse=True)[1]
    has_classes = not is_numeric(label) or int(classes.max()) < min(_MAX_CLASSES, len(label) / 5)
    rows = _sample_rows_by_class(classes if has_classes else np.zeros_like(classes))
    target = classes[rows] if has_classes else convert_to_floats(label[rows])
    sample = table.take_rows(rows)
    metric = "balanced accuracy" if has_classes else "R2"
    for index in column_indices:
        values = sample.get_column(index)
        if _can_predict_target(values, target, has_classes):
            score = _cross_validate_column(values, target, has_classes)
            if score >= threshold:
                yield index, f"alone predicts the label, with {metric} {score:.3f}"


def _sample_rows_by_class(classes: Array) -> Array:
    """Return a stratified sample of row indices, sorted by class.

    This keeps rare classes in the sample, and lets every fold have rows of each class.
    """
    shuffled = np.random.default_rng(0).permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    sizes = np.bincount(classes)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    is_large_enough = np.repeat(sizes >= _FOLD_COUNT, sizes)
    return order[(rank < max(_FOLD_COUNT, _MAX_ROWS // len(sizes))) & is_large_enough]


def _can_predict_target(values: Array, target: Array, has_classes: bool) -> bool:
    """Return whether rows with adjacent `values` have similar targets.

    This cheap filter avoids fitting a tree for most columns.
    """
    shuffled = np.random.default_rng(0).permutation(len(values))
    keys = values if is_numeric(values) else _compute_ranks(values)
    sorted_target = target[shuffled[np.argsort(keys[shuffled], kind="stable")]]
    if has_classes:
        return bool(
            (np.diff(sorted_target) != 0).mean() < 0.7 * (np.diff(target[shuffled]) != 0).mean()
        )
    return bool((np.diff(sorted_target) ** 2).mean() < 1.4 * target.var())


def _compute_ranks(values: Array) -> Array:
    """Return dense ranks: missing numbers last, and categories in an arbitrary order."""
    numbers = convert_to_floats(values)
    keys = encode_values(values) if np.isnan(numbers).all() else numbers
    return np.unique(keys, return_inverse=True)[1]


def _cross_validate_column(values: Array, target: Array, has_classes: bool) -> float:
    # Slow to import, and few columns pass `_can_predict_target`.
    from sklearn.metrics import r2_score
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    column = _compute_ranks(values).reshape(-1, 1)
    folds = np.arange(len(target)) % _FOLD_COUNT
    predicted = np.empty_like(target)
    tree = (
        DecisionTreeClassifier(class_weight="balanced", random_state=0)
        if has_classes
        else DecisionTreeRegressor(random_state=0)
    )
    for fold in range(_FOLD_COUNT):
        tree.fit(column[folds != fold], target[folds != fold])
        predicted[folds == fold] = tree.predict(column[folds == fold])
    if not has_classes:
        return float(r2_score(target, predicted))
    return float(
        np.mean([np.mean(predicted[target == label] == label) for label in np.unique(target)])
    )
