"""Matches a metric's argument to a prediction, through thresholds, slices and transforms."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakguard.runtime.data.containers import count_rows
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.tables import (
    Array,
    FloatArray,
    create_table_view,
    encode_values,
    is_numeric,
    sample_row_indices,
)
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.sites import BytecodeSite

_SAMPLE_SIZE = 64
_MAX_COLUMNS = 32
_MIN_CORRELATION = 0.6
_MIN_CORRELATION_Z_SCORE = 2.6
"""In standard errors of a correlation."""


@dataclass(eq=False, slots=True)
class ObservedPrediction:
    site: BytecodeSite
    fit: FitRecord | None
    rows: HashedRows[RowTaint]
    sample: Array | None = None
    result_ref: weakref.ref[Array] | None = None
    recording_ref: Callable[[], object] = lambda: None
    """A weak reference to the `Recording` that last classified this prediction."""

    is_partly_scored: bool = False
    is_deferred: bool = False
    """Whether it is classified when the result is requested, and has no `fit` until then."""
    metric_sites: frozenset[BytecodeSite] = frozenset()
    """The sites of the metrics that scored values derived from this prediction."""

    def store_result(self, result: Any) -> None:
        # Multiple outputs, or a mean and a standard deviation, are a sequence of arrays.
        is_multioutput = isinstance(result, list | tuple) and result and np.ndim(result[0]) > 0
        if is_multioutput and len(result[0]) == len(self.rows):
            result = result[0]
        self.sample = _sample_values(result)
        if isinstance(result, np.ndarray):
            self.result_ref = weakref.ref(result)

    def is_source_of(self, values: object) -> bool:
        result = self.result_ref() if self.result_ref else None
        return result is not None and (values is result or getattr(values, "base", None) is result)


def find_scored_predictions(
    y_true: Any, y_pred: Any, predictions: Sequence[ObservedPrediction]
) -> list[ObservedPrediction] | None:
    """Return the `predictions` that a metric scores, or None if it compares two predictions."""
    row_count = count_rows(y_pred)
    candidates = [
        prediction for prediction in reversed(predictions) if len(prediction.rows) == row_count
    ][:16]
    y_pred_source = next(
        (prediction for prediction in candidates if prediction.is_source_of(y_pred)), None
    )
    y_true_source = next(
        (prediction for prediction in candidates if prediction.is_source_of(y_true)), None
    )
    if y_pred_source and y_true_source:
        return None
    if source := y_pred_source or y_true_source:
        return [source]
    sample = _sample_values(y_pred)
    if sample is None:
        return []
    if _is_another_prediction(_sample_values(y_true), candidates):
        return None
    if sample.dtype == bool and candidates and (sample == sample[0]).all():
        return None  # A threshold outside the range of the prediction.
    similarities = [_compute_similarity(prediction.sample, sample) for prediction in candidates]
    max_similarity = max(similarities, default=0.0)
    if max_similarity >= max(_MIN_CORRELATION, _MIN_CORRELATION_Z_SCORE / len(sample) ** 0.5):
        # Among the candidates that match about equally well, use the latest.
        return [
            next(
                prediction
                for prediction, similarity in zip(candidates, similarities, strict=True)
                if similarity >= max_similarity - 0.02
            )
        ]
    return (
        _find_batched_predictions(predictions, row_count)
        if len(np.unique(encode_values(sample[:, 0]))) > 1
        else []
    )


def _is_another_prediction(y_true: Array | None, candidates: Sequence[ObservedPrediction]) -> bool:
    if y_true is None or len(candidates) < 2 or y_true.dtype.kind != "f" or not (y_true % 1).any():
        return False
    samples = (prediction.sample for prediction in candidates if prediction.sample is not None)
    return any(np.array_equal(column, y_true[:, 0]) for sample in samples for column in sample.T)


def _find_batched_predictions(
    predictions: Sequence[ObservedPrediction], row_count: int
) -> list[ObservedPrediction]:
    """Return the latest per-fold or per-batch predictions of one site that total `row_count`."""
    batches_by_site: dict[BytecodeSite, list[ObservedPrediction]] = {}
    row_counts: dict[BytecodeSite, int] = {}
    for prediction in reversed(predictions):
        batches = batches_by_site.setdefault(prediction.site, [])
        batches.append(prediction)
        row_counts[prediction.site] = row_counts.get(prediction.site, 0) + len(prediction.rows)
        if row_counts[prediction.site] == row_count and len(batches) > 1:
            return batches[::-1]
    return []


def _sample_values(values: Any) -> Array | None:
    if type(values) is not np.ndarray or not values.size or not values.ndim:
        table = create_table_view(values)
        if table is None:
            return None
        table = table.take_rows(sample_row_indices(table.row_count, _SAMPLE_SIZE))
        return np.column_stack(
            [table.get_column(index) for index in range(min(table.column_count, _MAX_COLUMNS))]
        )
    rows = values[sample_row_indices(len(values), _SAMPLE_SIZE)]
    return rows.reshape(len(rows), -1)[:, :_MAX_COLUMNS].copy()


def _compute_similarity(predicted: Array | None, scored: Array) -> float:
    if predicted is None or len(predicted) != len(scored):
        return 0.0
    if predicted.shape == scored.shape and np.array_equal(predicted, scored):
        return 1.1
    if _is_thresholded(predicted, scored):
        return 1.0
    left, right = _derive_prediction_conversions(predicted), _derive_prediction_conversions(scored)
    correlations = np.corrcoef(left.T, right.T)[: left.shape[1], left.shape[1] :]
    return float(np.nan_to_num(np.abs(correlations)).max())


def _is_thresholded(predicted: Array, scored: Array) -> bool:
    """Return whether `scored` is binary, and a threshold on a column of `predicted` gives it."""
    if predicted.dtype.kind != "f" or scored.dtype.kind not in "biu" or scored.shape[1] != 1:
        return False
    is_positive = scored[:, 0] == 1
    return bool(
        0 < np.count_nonzero(is_positive) == np.count_nonzero(scored) < len(scored)
        and (predicted[is_positive].min(axis=0) > predicted[~is_positive].max(axis=0)).any()
    )


def _derive_prediction_conversions(sample: Array) -> FloatArray:
    """Return `sample` with common conversions of it: argmax, ranks and a class indicator."""
    if not is_numeric(sample):
        sample = np.unique(sample.astype(str), return_inverse=True)[1].reshape(sample.shape)
    first_column = sample[:, 0]
    columns = [
        *sample.T,
        sample.argmax(axis=1),
        np.searchsorted(np.sort(first_column), first_column),
    ]
    return np.column_stack([*columns, first_column == first_column[0]]).astype(np.float64)
