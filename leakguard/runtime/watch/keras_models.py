"""Handlers for the training and evaluation methods of `keras.Model`, on any backend."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.catalog import Catalog
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.identity import WeakIdentityMap
from leakguard.runtime.data.tables import Codes, create_table_view
from leakguard.runtime.watch.calls import UNWATCHED, HandlerGenerator, InterceptedCall
from leakguard.runtime.watch.classification import classify_evaluation
from leakguard.runtime.watch.estimators import get_class_name
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.registry import (
    FIT_RECORDS,
    USED_MODELS,
    encode_labels,
    measure_shared_rows,
    resolve_rows,
)
from leakguard.runtime.watch.scoring import observe_prediction, record_evaluation
from leakguard.runtime.watch.training import LabelProxyCheck, merge_fit_records

_INITIAL_WEIGHTS: WeakIdentityMap[bytes] = WeakIdentityMap()


def handle_keras_fit(call: InterceptedCall) -> HandlerGenerator:
    """Handle `fit`, which continues from the earlier fits unless the weights were reset."""
    model, recording = call.args[0], call.recording
    arguments = inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments
    data = _get_first_array(arguments.get("x"))
    table, labels = create_table_view(data), create_table_view(_get_first_array(arguments.get("y")))
    previous, weights = FIT_RECORDS.get_value(model), _sample_weights(model)
    if previous is None or weights == _INITIAL_WEIGHTS.get_value(model):
        previous = None
        _INITIAL_WEIGHTS.set_value(model, weights)
    if table is None:
        FIT_RECORDS.discard_key(model)
        reason = f"`x`, a `{type(data).__name__}`, cannot be read without side effects"
        recording.add_unobserved_call(call.site, reason)
        return
    rows = resolve_rows(data, table, recording)
    is_single_label = labels is not None and labels.column_count == 1
    fit = FitRecord(
        call.site,
        get_class_name(model),
        rows,
        encode_labels(labels, table.row_count),
        label_proxies=LabelProxyCheck(model, table, rows, labels).proxies
        if is_single_label
        else (),
    )
    fit, validation = _split_validation_rows(call, fit, arguments)
    yield UNWATCHED
    recording.fit_count += 1
    if previous is not None:
        fit = merge_fit_records(previous, fit, is_used=bool(USED_MODELS.get_value(model)))
        fit = replace(fit, selection_taints=previous.selection_taints)
    if validation is not None:
        probabilities = recording.collision_probabilities
        record_evaluation(call, classify_evaluation(fit, *validation, call.site, probabilities))
        if any(map(_is_selecting_epoch, arguments.get("callbacks") or ())):
            taint = RowTaint(call.site, fit.estimator_name, "stopping", validation[0])
            fit = replace(fit, selection_taints=(*fit.selection_taints, taint))
    FIT_RECORDS.set_value(model, fit)


def handle_keras_predict(call: InterceptedCall) -> HandlerGenerator:
    """Handle `predict`, or `evaluate`, which is also an evaluation."""
    data, labels = _get_first_array(call.get_argument(1)), None
    if is_score := call.name == "keras_evaluate":
        labels = _get_first_array(call.get_argument(2))
        if create_table_view(data) is None:
            reason = f"`x`, a `{type(data).__name__}`, cannot be read without side effects"
            call.recording.add_unobserved_call(call.site, reason)
    yield from observe_prediction(call, data, labels, is_score=is_score)


def _split_validation_rows(
    call: InterceptedCall, fit: FitRecord, arguments: Mapping[str, Any]
) -> tuple[FitRecord, tuple[HashedRows[RowTaint], Codes | None] | None]:
    """Return `fit` without its validation rows, and those rows with their labels."""
    match arguments.get("validation_data"):
        case (features, labels, *_) if table := create_table_view(_get_first_array(features)):
            rows = resolve_rows(_get_first_array(features), table, call.recording)
            measure_shared_rows(call.args[0], table, rows, fit.rows, call.recording)
            label_table = create_table_view(_get_first_array(labels))
            return fit, (rows, encode_labels(label_table, table.row_count))
        case None if fraction := arguments.get("validation_split"):
            # Keras holds out the last rows, before it shuffles.
            train, test = np.split(np.arange(len(fit.rows)), [int(len(fit.rows) * (1 - fraction))])
            train_labels, test_labels = (
                (None, None) if fit.labels is None else (fit.labels[train], fit.labels[test])
            )
            return (
                replace(fit, rows=fit.rows.take_rows(train), labels=train_labels),
                (fit.rows.take_rows(test), test_labels),
            )
    return fit, None


def _is_selecting_epoch(callback: Any) -> bool:
    cls = type(callback)
    entry = Catalog().get_entry(f"keras.callbacks.{cls.__name__}")
    return bool(
        entry
        and entry.kind == "stopper"
        and str(callback.monitor).startswith("val_")
        and (not entry.picks or callback.save_best_only)
    )


def _get_first_array(data: Any) -> Any:
    """Return the first input or output of a model that has several, else `data`."""
    if isinstance(data, Mapping) and data:
        return data[min(data)]
    is_nested = isinstance(data, list | tuple) and data and hasattr(data[0], "shape")
    return data[0] if is_nested else data


def _sample_weights(model: Any) -> bytes:
    weights = model.trainable_weights[-2:] if model.built else ()
    return b"".join(np.ravel(weight.numpy())[:64].tobytes() for weight in weights)
