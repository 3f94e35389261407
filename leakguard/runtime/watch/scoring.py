"""Handlers for the calls that apply a model and score it."""

import weakref
from dataclasses import replace
from itertools import groupby

from leakguard.catalog.methods import FIT_METHODS
from leakguard.runtime.base.estimators import get_steps
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.tables import Codes, create_table_view
from leakguard.runtime.watch import estimators
from leakguard.runtime.watch.calls import (
    THREAD_STATE,
    UNWATCHED,
    WATCHED,
    HandlerGenerator,
    InterceptedCall,
)
from leakguard.runtime.watch.classification import WatchEvaluation, WatchLeak, classify_evaluation
from leakguard.runtime.watch.def_use import has_matching_use
from leakguard.runtime.watch.predictions import ObservedPrediction, find_scored_predictions
from leakguard.runtime.watch.registry import (
    FIT_RECORDS,
    USED_MODELS,
    encode_labels,
    find_fit_record,
    measure_shared_rows,
    resolve_rows,
)
from leakguard.runtime.watch.use_queries import (
    CURVE_STATE,
    BestScoreAssertionQuery,
    PartialScoringQuery,
    ScoreEqualityQuery,
    ScoringQuery,
    TunedThresholdQuery,
)

UNOBSERVED_FIT_REASON = (
    "the model's training was not seen: it was loaded, or fitted by an unwatched call"
)
_UNOBSERVED_ROWS_REASON = (
    "the predicted rows include training rows, and the scored subset was not seen"
)
_UNOBSERVED_PREDICTION_REASON = "the scored values do not come from a `predict` that was seen"


def handle_predict(call: InterceptedCall) -> HandlerGenerator:
    """Handle a prediction method, or `score`, which is also an evaluation."""
    is_score = call.name == "score"
    labels = call.get_argument(2) if is_score else None
    return observe_prediction(call, call.get_argument(1), labels, is_score=is_score)


def observe_prediction(
    call: InterceptedCall, data: object, label_data: object, *, is_score: bool
) -> HandlerGenerator:
    model = call.args[0]
    fit, table = find_fit_record(model, call.recording), create_table_view(data)
    if fit is None and _has_fitted_components(model):
        yield from _handle_wrapper_predict(call)
        return
    labels = create_table_view(label_data) if is_score else None
    if table is None or (is_score and labels is None):
        return
    prediction = ObservedPrediction(call.site, fit, resolve_rows(data, table, call.recording))
    if fit is not None:
        measure_shared_rows(model, table, prediction.rows, fit.rows, call.recording)
    result = yield UNWATCHED
    USED_MODELS.set_value(model, True)
    if is_score or has_matching_use(call.frame, ScoringQuery):
        _evaluate_predictions(call, [prediction], encode_labels(labels, table.row_count))
    elif has_matching_use(call.frame, PartialScoringQuery):
        _evaluate_partial_prediction(call, prediction)
    if not is_score:
        prediction.store_result(result)
        call.recording.add_prediction(prediction)


def _has_fitted_components(model: object) -> bool:
    return estimators.is_user_estimator(model) or any(map(FIT_RECORDS.get_value, get_steps(model)))


def _handle_wrapper_predict(call: InterceptedCall) -> HandlerGenerator:
    """Handle a wrapper that has no fit record, by watching the estimators inside it."""
    recording = call.recording
    previous_state = (
        len(recording.evaluations),
        recording.predictions[-1] if recording.predictions else None,
    )
    yield WATCHED
    if call.name == "score" and len(recording.evaluations) == previous_state[0]:
        latest = recording.predictions[-1] if recording.predictions else None
        if latest is None or latest is previous_state[1]:
            recording.add_unobserved_call(call.site, UNOBSERVED_FIT_REASON)
        else:
            _evaluate_predictions(call, [latest], None)


def handle_metric(call: InterceptedCall) -> HandlerGenerator:
    yield UNWATCHED
    y_true, y_pred = call.get_argument(0), call.get_argument(1)
    observed = call.recording.predictions
    predictions = find_scored_predictions(y_true, y_pred, observed)
    if predictions:
        is_direct = len(predictions) == 1 and not predictions[0].is_source_of(y_true)
        labels = (
            encode_labels(create_table_view(y_true), len(predictions[0].rows))
            if is_direct
            else None
        )
        _evaluate_predictions(call, predictions, labels)
        _record_threshold_selection(call, predictions, y_pred)
    elif predictions is not None and not any(
        prediction.is_partly_scored for prediction in observed
    ):
        call.recording.add_unobserved_call(call.site, _UNOBSERVED_PREDICTION_REASON)


def _record_threshold_selection(
    call: InterceptedCall, predictions: list[ObservedPrediction], y_pred: object
) -> None:
    """Record LG403 if the scores of `call` select a threshold on `predictions`."""
    first = predictions[0]
    if call.function.__name__.endswith("_curve"):
        is_selection = has_matching_use(call.frame, TunedThresholdQuery, CURVE_STATE)
    elif first.is_source_of(y_pred):
        return
    else:
        is_selection = call.site in first.metric_sites and (
            has_matching_use(call.frame, TunedThresholdQuery)
            or has_matching_use(call.frame, BestScoreAssertionQuery)
        )
        first.metric_sites |= {call.site}
    if is_selection and not is_inside_fit():
        rows = HashedRows.concatenate_rows([prediction.rows for prediction in predictions])
        call.recording.threshold_selections[call.site, rows.checksum] = WatchEvaluation(
            first.site,
            len(rows),
            {WatchLeak("LG403", call.site, "a threshold is selected by this score"): len(rows)},
            row_checksum=rows.checksum,
            is_held_out=False,
            is_whole_training_set=first.fit is not None and first.fit.rows.has_same_rows(rows),
        )


def is_inside_fit() -> bool:
    return any(name in FIT_METHODS for _, name in THREAD_STATE.active_calls)


def _evaluate_predictions(
    call: InterceptedCall, predictions: list[ObservedPrediction], labels: Codes | None
) -> None:
    unclassified = []
    for prediction in predictions:
        if prediction.is_deferred:
            call.recording.deferred_predictions[prediction] = None
        elif prediction.recording_ref() is not call.recording:
            unclassified.append(prediction)
    for fit, group in groupby(unclassified, key=lambda prediction: prediction.fit):
        batch = list(group)
        if fit is None:
            call.recording.add_unobserved_call(batch[0].site, UNOBSERVED_FIT_REASON)
        else:
            rows = HashedRows.concatenate_rows([prediction.rows for prediction in batch])
            record_evaluation(
                call,
                classify_evaluation(
                    fit, rows, labels, batch[0].site, call.recording.collision_probabilities
                ),
            )
    for prediction in unclassified:
        prediction.recording_ref = weakref.ref(call.recording)


def _evaluate_partial_prediction(call: InterceptedCall, prediction: ObservedPrediction) -> None:
    """Record only the leaks that affect every predicted row, as the scored subset is unknown."""
    prediction.is_partly_scored = True
    if prediction.fit is None:
        call.recording.add_unobserved_call(call.site, UNOBSERVED_FIT_REASON)
        return
    evaluation = classify_evaluation(
        prediction.fit, prediction.rows, None, call.site, call.recording.collision_probabilities
    )
    leaks = {
        leak: count for leak, count in evaluation.leaks.items() if count == evaluation.row_count
    }
    if leaks or not evaluation.leaks:
        record_evaluation(call, replace(evaluation, leaks=leaks))
    else:
        call.recording.add_unobserved_call(call.site, _UNOBSERVED_ROWS_REASON)


def record_evaluation(call: InterceptedCall, evaluation: WatchEvaluation) -> None:
    """Record `evaluation`, with its leaks adjusted for how the user's code uses the score."""
    if evaluation.is_training_score and has_matching_use(call.frame, ScoreEqualityQuery):
        evaluation = replace(evaluation, leaks={})
    first_fit_id = call.recording.first_fit_by_checksum.setdefault(
        evaluation.row_checksum, evaluation.fit_id
    )
    if first_fit_id != evaluation.fit_id and has_matching_use(call.frame, BestScoreAssertionQuery):
        leak = WatchLeak("LG403", call.site, "the best of several models is selected by this score")
        evaluation = replace(evaluation, leaks={**evaluation.leaks, leak: evaluation.row_count})
    if not is_inside_fit():
        call.recording.evaluations.append(evaluation)
    elif not evaluation.is_training_score:
        call.recording.inner_evaluations.append(evaluation)
