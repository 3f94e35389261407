"""The handler for calls of `torch.nn.Module`, and the classification of their scores.

Whether a call is a training step is known only after its backward pass, and one score spans many
batches. So the scored calls are collected, and classified when the result is requested.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.identity import WeakIdentityMap
from leakguard.runtime.data.tables import Array, Codes, DenseTable
from leakguard.runtime.watch.calls import UNWATCHED, WATCHED, HandlerGenerator, InterceptedCall
from leakguard.runtime.watch.classification import classify_evaluation
from leakguard.runtime.watch.def_use import has_matching_use
from leakguard.runtime.watch.fits import FitRecord
from leakguard.runtime.watch.lineage import trace_row_hashes
from leakguard.runtime.watch.network_history import GradientBatch, NetworkState, NetworkTracker
from leakguard.runtime.watch.predictions import ObservedPrediction
from leakguard.runtime.watch.recording import Recording
from leakguard.runtime.watch.registry import FIT_RECORDS
from leakguard.runtime.watch.scoring import UNOBSERVED_FIT_REASON, handle_predict, is_inside_fit
from leakguard.runtime.watch.sites import BytecodeSite
from leakguard.runtime.watch.use_queries import TensorScoringQuery

# Past this count, a state is kept only if the module's next call is not a training step.
_MAX_TRAINING_STATES = 10_000
_TRACKERS: WeakIdentityMap[NetworkTracker] = WeakIdentityMap()


@dataclass(eq=False, slots=True, kw_only=True)
class NetworkPrediction(ObservedPrediction):
    state: NetworkState
    caller_site: BytecodeSite | None
    """The call of the function that contains `site`, such as `evaluate(model, test_loader)`."""
    column_count: int
    has_rare_rows: bool
    is_deferred: bool = True
    is_backpropagated: bool = False


def is_compiling() -> bool:
    """Return whether torch is tracing a module, in which case tensors have no values."""
    torch = sys.modules["torch"]
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


def handle_forward(call: InterceptedCall) -> HandlerGenerator:
    module, recording = call.args[0], call.recording
    if FIT_RECORDS.get_value(module) and not is_inside_fit():
        yield from handle_predict(call)
        return
    if (tracker := _TRACKERS.get_value(module)) is None:
        _TRACKERS.set_value(module, tracker := NetworkTracker(module))
    inputs = list(_iter_tensors([*call.args[1:], *call.kwargs.values()]))
    if not tracker.parameters or not inputs or not inputs[0].ndim or not inputs[0].numel():
        yield WATCHED
        return
    # The module may change its input in place.
    table = _create_input_table(inputs)
    hashes = table.row_hashes
    outputs = list(_iter_tensors([(yield UNWATCHED)]))
    output = next((tensor for tensor in outputs if tensor.ndim), None)
    if output is not None and inputs[0].ndim == 1 and len(output) != len(hashes):
        table = DenseTable(table.cells.reshape(1, -1))  # One row without a batch axis.
        hashes = table.row_hashes
    nodes = [tensor.grad_fn for tensor in outputs if tensor.grad_fn is not None]
    if tracker.fingerprint is None:
        tracker.measure_input(table)
    _update_tracker(tracker, recording)
    caller = call.frame and call.frame.f_back
    prediction = NetworkPrediction(
        call.site,
        None,
        HashedRows(hashes),
        state=tracker.state,
        caller_site=BytecodeSite.from_frame(caller) if caller else None,
        column_count=table.column_count,
        has_rare_rows=tracker.has_rare_rows,
    )
    if nodes:
        has_input_gradient = inputs[0].requires_grad and inputs[0].is_leaf

        def record_backward_pass(_: object) -> None:
            if not prediction.is_backpropagated:
                prediction.is_backpropagated = True
                recording.deferred_predictions.pop(prediction, None)
                if len(recording.network_states) > _MAX_TRAINING_STATES:
                    recording.network_states.pop(tracker.fingerprint or 0, None)
                tracker.gradient_batches.append(
                    GradientBatch(hashes, prediction.site, has_input_gradient)
                )

        for node in nodes:
            node.register_prehook(record_backward_pass)
    if is_inside_fit():
        return
    if has_matching_use(call.frame, TensorScoringQuery):
        recording.deferred_predictions[prediction] = None
    if output is not None and len(output) == len(hashes):
        prediction.store_result(_convert_tensor(output))
        recording.add_prediction(prediction)


def _update_tracker(tracker: NetworkTracker, recording: Recording) -> None:
    if tracker not in recording.network_trackers:
        # The module may be a copy of another one, made after that one's latest call.
        for other in list(recording.network_trackers):
            if other.gradient_batches:
                _update_tracker(other, recording)
        recording.network_trackers[tracker] = None
    is_first_step = bool(tracker.gradient_batches) and not tracker.state.step_count
    tracker.update_state(recording.network_states)
    if tracker.state.step_count and tracker.fingerprint is not None:
        recording.fit_count += is_first_step
        recording.network_states[tracker.fingerprint] = tracker.state


def _iter_tensors(values: list[Any]) -> Iterator[Any]:
    """Yield the tensors in `values`, and in its lists, tuples and mappings."""
    tensor_class = sys.modules["torch"].Tensor
    for value in values:
        if isinstance(value, tensor_class):
            yield value
        elif isinstance(value, list | tuple | Mapping):
            items = value.values() if isinstance(value, Mapping) else value
            yield from (item for item in items if isinstance(item, tensor_class))


def _convert_tensor(tensor: Any) -> Array:
    is_reduced_precision = tensor.is_floating_point() and tensor.itemsize < 4
    array: Array = (tensor.detach().float() if is_reduced_precision else tensor).numpy(force=True)
    return array


def _create_input_table(inputs: list[Any]) -> DenseTable:
    """Return the first input or, for vectors such as user ids and item ids, all of them."""
    first = inputs[0]
    if first.ndim > 1:
        return DenseTable(_convert_tensor(first).reshape(len(first), -1))
    vectors = [_convert_tensor(tensor) for tensor in inputs if tensor.shape == first.shape]
    return DenseTable(np.column_stack(vectors))


def classify_network_predictions(recording: Recording) -> None:
    """Add an evaluation for each pass of a module over scored batches."""
    passes: dict[object, list[NetworkPrediction]] = defaultdict(list)
    for prediction in recording.deferred_predictions:
        if isinstance(prediction, NetworkPrediction) and not prediction.is_backpropagated:
            key = prediction.state, prediction.site, prediction.caller_site, prediction.column_count
            passes[key].append(prediction)
    recording.deferred_predictions.clear()
    for predictions in passes.values():
        _classify_pass(predictions, recording)


def _classify_pass(predictions: list[NetworkPrediction], recording: Recording) -> None:
    first, state = predictions[0], predictions[0].state
    if state.site is None:
        # A score before the first training step is a baseline.
        if not state.log.step_count:
            recording.add_unobserved_call(first.site, UNOBSERVED_FIT_REASON)
        return
    batches = list({each.rows.ids.tobytes(): each.rows.ids for each in predictions}.values())
    trained = state.log.estimate_epoch(
        state.step_count, np.concatenate(batches), has_rare_rows=first.has_rare_rows
    )
    rows = trace_row_hashes(trained, first.column_count, recording.outputs)
    fit = FitRecord(state.site, state.module_name, rows, sequence_number=state.sequence_number)
    for hashes in _separate_training_pass(batches, trained):
        scored = trace_row_hashes(hashes, first.column_count, recording.outputs)
        recording.evaluations.append(
            classify_evaluation(fit, scored, None, first.site, recording.collision_probabilities)
        )


def _separate_training_pass(batches: list[Codes], trained: Codes) -> list[Codes]:
    """Concatenate `batches`. One loop may score the training set, then other sets: split those."""
    hashes = np.concatenate(batches)
    boundaries = np.cumsum(list(map(len, batches)))
    if len(trained) in boundaries[:-1] and (np.sort(hashes[: len(trained)]) == trained).all():
        return np.split(hashes, [len(trained)])
    return [hashes]
