"""The handler for Keras's `fit`, which scores the held-out rows after each epoch."""

import sys
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import comparisons, estimators, networks
from leakguard.runtime.audit.handlers.indexing import select_training_rows
from leakguard.runtime.audit.shadow.operation import TrackedOperation, intersect_held_out_rows
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    ValueTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.data import containers

_SELECTING_CALLBACKS = ("EarlyStopping", "ModelCheckpoint")


def handle_keras_fit(operation: TrackedOperation) -> bool:
    model = operation.first_argument
    if operation.name != "fit" or not networks.is_instance(model, "keras", "Model"):
        return False
    if len(operation.args) == 1 and "x" in operation.kwargs:
        operation.args.append(operation.kwargs.pop("x"))
    training_rows, validation = _split_validation_rows(operation)
    callbacks = list(operation.kwargs.get("callbacks") or ())
    shadow_logs: list[dict[str, float]] = []
    if validation and len(operation.args) < 7:
        operation.kwargs["callbacks"] = [
            _create_scoring_callback(model, validation, shadow_logs),
            *callbacks,
        ]
    history = operation.compute_result().history
    taints = exclude_taints(
        operation.input_taints, "untracked", "prediction", "comparison", "lookahead"
    )
    row_ids = training_rows.row_ids if training_rows else None
    taints = networks.collect_training_taints(operation, taints, row_ids)
    operation.tags.set_tag(model, ValueTag(taints))
    if validation:
        comparisons.record_label_candidates(operation.tracker, operation.site, 0, [validation[1]])
        taints |= _collect_validation_taints(operation, validation[0], taints)
    else:
        reason = "audit cannot trace the validation rows back to the data"
        taints |= {operation.tracker.create_untracked_taint(operation.site, reason, "pass arrays")}
    row_ids = validation[1].row_ids if validation else np.arange(0)
    leaks = operation.tracker.find_leaks(taints, row_ids)
    for key, values in history.items():
        name = key.removeprefix("val_")
        if name == key or name.startswith(("true_", "false_")):  # A training score, or a count.
            continue
        metric = name.rstrip("_0123456789")
        metadata = ScoreMetadata(operation.site, metric, row_ids, leaks)
        for epoch, value in enumerate(values):
            scores = (
                networks.create_shadow_scores(metric, shadow_logs[epoch][name])
                if shadow_logs
                else None
            )
            operation.tags.set_tag(value, AggregateTag(taints, scores, metadata))
        if any(
            type(callback).__name__ in _SELECTING_CALLBACKS and callback.monitor == key
            for callback in callbacks
        ):
            operation.tracker.score_recorder.record_model_selection(operation.site, [metadata])
    return True


def _split_validation_rows(
    operation: TrackedOperation,
) -> tuple[ShadowRows | None, tuple[ShadowRows, ShadowRows] | None]:
    """Return the training rows, and the validation features and labels if they are traced."""
    get_row_tag = operation.tags.get_row_tag
    features, labels = (
        get_row_tag(operation.get_argument(1, "x")),
        get_row_tag(operation.get_argument(2, "y")),
    )
    data, fraction = (
        operation.kwargs.get("validation_data"),
        operation.kwargs.get("validation_split"),
    )
    if isinstance(data, tuple | list) and len(data) == 2:
        validation_features, validation_labels = map(get_row_tag, data)
        if validation_features and validation_labels:
            return features, (validation_features, validation_labels)
    elif data is None and fraction and features and labels:
        row_count = len(features.row_ids)
        training, validation = np.split(np.arange(row_count), [int(row_count * (1.0 - fraction))])
        return select_training_rows(operation, features, training), (
            select_training_rows(operation, features, validation),
            select_training_rows(operation, labels, validation),
        )
    return features or labels, None


def _to_batch(value: Any) -> Any:
    return (
        value
        if containers.is_tensor(value)
        else np.asarray(value, dtype=None if isinstance(value, np.ndarray) else np.float32)
    )


def _create_scoring_callback(
    model: Any, validation: tuple[ShadowRows, ShadowRows], shadow_logs: list[dict[str, float]]
) -> Any:
    held_out = intersect_held_out_rows(validation)
    row_ids = held_out.row_ids[: held_out.original_count]
    batch = [_to_batch(rows.get_shadow_rows(row_ids)) for rows in validation]

    def score_held_out_rows(epoch: int, logs: dict[str, Any]) -> None:
        if "val_loss" in logs:
            with networks.isolate_network(None):
                model.reset_metrics()
                shadow_logs.append(model.test_on_batch(*batch, return_dict=True))

    return sys.modules["keras"].callbacks.LambdaCallback(on_epoch_end=score_held_out_rows)


def _collect_validation_taints(
    operation: TrackedOperation, features: ShadowRows, taints: RuntimeTaintSet
) -> RuntimeTaintSet:
    """Return the untracked taints of `features`, and one if predictions depend on their labels."""
    if features.is_label_dependent:
        with networks.isolate_network(None):
            shadow = operation.first_argument.predict_on_batch(_to_batch(features.shadow_value))
        features = estimators.create_prediction_tag(operation, features, shadow, taints)
    return filter_taints(features.all_taints, "untracked")
