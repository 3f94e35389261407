"""Common metrics without scikit-learn's input validation, which costs more than a small fit.

Each performs scikit-learn's arithmetic in the same order, because the last bit can break a tie
between candidates. Each returns None for unusual input, so that the caller uses scikit-learn.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import trapezoid
from scipy.special import xlogy

Array = NDArray[Any]
FastMetric = Callable[[Any, Any, Array], float | None]


def _get_classes(model: Any) -> Array | None:
    classes = getattr(model, "classes_", None)
    return classes if isinstance(classes, np.ndarray) and classes.ndim == 1 else None


def _score_classifier(metric: Callable[[Array, Array], Any], model: Any, X: Any, y: Array) -> Any:
    if _get_classes(model) is None or (y.dtype.kind == "f" and (y % 1).any()):
        return None
    predictions = np.asarray(model.predict(X))
    is_comparable = predictions.shape == y.shape and predictions.dtype.kind == y.dtype.kind
    return metric(y, predictions) if is_comparable else None


def _compute_accuracy(y: Array, predictions: Array) -> Any:
    return np.count_nonzero(y == predictions) / len(y)


def _count_class_predictions(y: Array, predictions: Array) -> tuple[Array, Array, Array, Array]:
    """Return the classes, and per-class counts of correct predictions, labels and predictions."""
    labels, codes = np.unique(np.concatenate([y, predictions]), return_inverse=True)
    label_codes, prediction_codes = codes[: len(y)], codes[len(y) :]
    count_codes = partial(np.bincount, minlength=len(labels))
    return (
        labels,
        count_codes(label_codes[label_codes == prediction_codes]),
        count_codes(label_codes),
        count_codes(prediction_codes),
    )


def _compute_balanced_accuracy(y: Array, predictions: Array) -> Any:
    labels, correct_counts, label_counts, _ = _count_class_predictions(y, predictions)
    return (
        np.mean(correct_counts / label_counts) if label_counts.all() and len(labels) > 1 else None
    )


def _compute_f1(average: str, y: Array, predictions: Array) -> Any:
    labels, correct_counts, label_counts, prediction_counts = _count_class_predictions(
        y, predictions
    )
    scores = 2.0 * correct_counts / (label_counts + prediction_counts)
    if average == "binary":
        return scores[1] if labels.tolist() == [0, 1] else None
    return np.average(scores, weights=label_counts if average == "weighted" else None)


def _compute_roc_auc(model: Any, X: Any, y: Array) -> Any:
    classes = _get_classes(model)
    if classes is None or len(classes) != 2 or not np.array_equal(np.unique(y), classes):
        return None
    if hasattr(model, "decision_function"):
        scores = np.asarray(model.decision_function(X))
    else:
        scores = np.asarray(model.predict_proba(X))[:, 1]
    if scores.shape != y.shape or not np.isfinite(scores).all():
        return None
    order = np.argsort(scores)[::-1]
    threshold_indices = np.append(np.flatnonzero(np.diff(scores[order])), len(y) - 1)
    true_positives = np.cumsum(y[order] == classes[1], dtype=float)[threshold_indices]
    false_positives = 1 + threshold_indices - true_positives
    if len(threshold_indices) > 2:
        corner_mask = np.concatenate(
            [[True], np.logical_or(np.diff(false_positives, 2), np.diff(true_positives, 2)), [True]]
        )
        true_positives, false_positives = true_positives[corner_mask], false_positives[corner_mask]
    return trapezoid(
        np.append(0, true_positives) / true_positives[-1],
        np.append(0, false_positives) / false_positives[-1],
    )


def _compute_neg_log_loss(model: Any, X: Any, y: Array) -> Any:
    classes = _get_classes(model)
    if classes is None or len(classes) < 2 or not np.array_equal(np.unique(y), classes):
        return None
    probabilities = np.asarray(model.predict_proba(X))
    if probabilities.dtype != np.float64 or not ((probabilities >= 0) & (probabilities <= 1)).all():
        return None
    if len(classes) == 2:
        probabilities = np.column_stack([1 - probabilities[:, 1], probabilities[:, 1]])
    epsilon = np.finfo(float).eps
    label_probabilities = probabilities[np.arange(len(y)), np.searchsorted(classes, y)]
    return xlogy(1.0, np.clip(label_probabilities, epsilon, 1 - epsilon)).mean()


def _score_regressor(metric: Callable[[Array, Array], Any], model: Any, X: Any, y: Array) -> Any:
    if y.dtype != np.float64 and y.dtype.kind != "i":
        return None
    predictions = np.asarray(model.predict(X))
    if predictions.shape != y.shape or predictions.dtype != np.float64:
        return None
    return metric(y.astype(float), predictions) if np.isfinite(predictions).all() else None


def _compute_r2(y: Array, predictions: Array) -> Any:
    total_sum_of_squares = ((y - y.mean()) ** 2).sum()
    return (
        1 - ((y - predictions) ** 2).sum() / total_sum_of_squares if total_sum_of_squares else None
    )


FAST_METRICS: dict[str, FastMetric] = {
    "accuracy": partial(_score_classifier, _compute_accuracy),
    "balanced_accuracy": partial(_score_classifier, _compute_balanced_accuracy),
    "f1": partial(_score_classifier, partial(_compute_f1, "binary")),
    "f1_macro": partial(_score_classifier, partial(_compute_f1, "macro")),
    "f1_weighted": partial(_score_classifier, partial(_compute_f1, "weighted")),
    "roc_auc": _compute_roc_auc,
    "neg_log_loss": _compute_neg_log_loss,
    "r2": partial(_score_regressor, _compute_r2),
    "neg_mean_squared_error": partial(
        _score_regressor, lambda y, y_pred: -((y - y_pred) ** 2).mean()
    ),
    "neg_root_mean_squared_error": partial(
        _score_regressor, lambda y, y_pred: -np.sqrt(((y - y_pred) ** 2).mean())
    ),
    "neg_mean_absolute_error": partial(
        _score_regressor, lambda y, y_pred: -np.abs(y_pred - y).mean()
    ),
}
