"""Handlers for calls of PyTorch and Keras networks, their losses and metrics, and `backward`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.handlers import aggregates, comparisons, estimators
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaint,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    ShadowScores,
    ValueTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers

TRAINING_DESCRIPTION = "the network is trained on the scored rows"

_UPDATE_METHODS = frozenset({"__call__", "update", "update_state"})
_RESULT_METHODS = frozenset({"result", "compute"})


@dataclass
class NetworkState:
    forward_passes: dict[RuntimeTaint, tuple[Any, ShadowRows]] = field(default_factory=dict)
    """By prediction taint, the network and the input of the latest call that created it."""
    scorer_copies: dict[int, tuple[Any, Any, AggregateTag]] = field(default_factory=dict)
    """By `id`, a stateful metric, its copy for the held-out rows, and the tag of its result."""
    is_entering_training_loop: bool = False


@cache
def get_network_state(tracker: ShadowTracker) -> NetworkState:
    return NetworkState()


def is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of the class, without importing its module."""
    class_ = getattr(sys.modules.get(module_name), class_name, None)
    return isinstance(class_, type) and isinstance(value, class_)


def _is_loss(value: object) -> bool:
    return is_instance(value, "torch.nn.modules.loss", "_Loss") or is_instance(
        value, "keras", "Loss"
    )


def _is_stateful_metric(value: object) -> bool:
    return is_instance(value, "keras", "Metric") or is_instance(value, "torchmetrics", "Metric")


def is_network_object(value: object) -> bool:
    """Return whether `value` is a network, a layer, a loss or a metric object."""
    return (
        is_instance(value, "torch.nn", "Module")
        or is_instance(value, "keras", "Layer")
        or _is_loss(value)
        or _is_stateful_metric(value)
    )


def is_network_call(operation: TrackedOperation) -> bool:
    return operation.syntax_form == "method" and is_network_object(operation.first_argument)


def handle_network_operation(operation: TrackedOperation) -> bool:
    if operation.name == "backward" and containers.is_tensor(operation.first_argument):
        return _handle_backward(operation)
    if operation.kind == "metric" and any(map(containers.is_tensor, operation.args)):
        module = str(getattr(operation.function, "__module__", ""))
        if module.startswith(("torch", "keras")):
            return _handle_loss(operation, operation.name)
    if not is_network_call(operation):
        return False
    network = operation.first_argument
    if _is_stateful_metric(network):
        return _handle_stateful_metric(operation)
    if operation.name == "evaluate" and len(operation.args) < 3 and "y" not in operation.kwargs:
        operation.score_metadata = ScoreMetadata(operation.site, "loss", np.arange(0))
        raise UntrackableOperationError(
            "audit cannot trace the rows of this data set back to the data", "pass arrays"
        )
    if operation.name not in ("__call__", "forward"):
        return False
    has_predictions = any(rows.has_taint("prediction") for _, rows in operation.row_inputs)
    is_custom_loss = has_predictions and not containers.get_shape(operation.compute_result())
    if _is_loss(network) or (is_custom_loss and len(operation.row_inputs) > 1):
        return _handle_loss(operation, "loss")
    return _handle_forward_pass(operation)


@contextmanager
def isolate_network(network: Any) -> Iterator[None]:
    """Call `network` without changing its running statistics or any random generator."""
    modules = network.modules() if is_instance(network, "torch.nn", "Module") else ()
    updating_modules = [
        module
        for module in modules
        if module.training and getattr(module, "track_running_stats", False)
    ]
    torch = sys.modules.get("torch")
    was_grad_enabled = torch and torch.is_grad_enabled()
    try:
        for module in updating_modules:
            module.training = False
        if torch:
            torch.set_grad_enabled(False)
        with preserve_random_state():
            yield
    finally:
        for module in updating_modules:
            module.training = True
        if torch:
            torch.set_grad_enabled(was_grad_enabled)


def _handle_forward_pass(operation: TrackedOperation) -> bool:
    network = operation.first_argument
    if not operation.row_inputs:
        return _handle_untraced_forward_pass(operation)
    result, inputs = operation.compute_result(), [rows for _, rows in operation.row_inputs]
    features = inputs[0]
    if features.row_axis or not all(has_same_rows(rows, features) for rows in inputs):
        raise UntrackableOperationError("the network's inputs do not have one row for each sample")
    held_out = intersect_held_out_rows(inputs)
    features = features.filter_shadow_rows(np.isin(features.held_out.row_ids, held_out.row_ids))
    overrides = {"training": False} if operation.kwargs.get("training") else {}
    with isolate_network(network):
        shadow = operation.replay_on_shadows(inputs, held_out.row_ids, **overrides)
    taints = exclude_taints(operation.input_taints, "prediction", "comparison")
    for output, shadow_output in iter_paired_items(result, shadow):
        if containers.get_table_length(shadow_output) != len(held_out):
            continue
        if containers.get_table_length(output) < 0:  # `squeeze` removed the axis of a single row.
            raise UntrackableOperationError("the network's output has no axis of rows")
        rows = estimators.create_prediction_tag(operation, features, shadow_output, taints)
        for taint in filter_taints(rows.taints, "prediction"):
            get_network_state(operation.tracker).forward_passes[taint] = network, features
        operation.tags.set_tag(output, rows)
    return True


def iter_paired_items(real: Any, shadow: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the corresponding leaves of two outputs or batches that are nested identically."""
    if isinstance(real, dict):
        for key in real:
            yield from iter_paired_items(real[key], shadow[key])
    elif isinstance(real, list | tuple) and any(map(_is_nested_or_table, real)):
        for items in zip(real, shadow, strict=True):
            yield from iter_paired_items(*items)
    else:
        yield real, shadow


def _is_nested_or_table(value: object) -> bool:
    return isinstance(value, dict | tuple) or bool(containers.get_shape(value))


def _handle_untraced_forward_pass(operation: TrackedOperation) -> bool:
    """Handle a call on a batch of a training loop, on symbolic input, or on untraceable rows."""
    network, value = operation.first_argument, operation.get_argument(1, "inputs")
    operation.result = operation.call_as_script(
        operation.function, *operation.args, **operation.kwargs
    )
    value_tag = operation.tags.get_tag(value) or ValueTag(frozenset())
    if any(taint.description == TRAINING_DESCRIPTION for taint in value_tag.taints):
        network_tag = operation.tags.get_tag(network) or ValueTag(frozenset())
        learned_taints = exclude_taints(value_tag.taints, "untracked", "prediction", "lookahead")
        operation.tags.set_tag(network, network_tag.add_taints(learned_taints))
        return operation.tag_result(value_tag)
    if not containers.get_shape(value):
        return True
    taints = {
        operation.create_taint("prediction"),
        *estimators.get_untracked_taints(operation, value),
    }
    return operation.tag_result(ValueTag(operation.input_taints | taints))


def _handle_backward(operation: TrackedOperation) -> bool:
    """Mark the networks behind a loss as trained on its rows. The loss itself is no score."""
    operation.compute_result()
    loss, forward_passes = (
        operation.first_argument,
        get_network_state(operation.tracker).forward_passes,
    )
    for taint in filter_taints(operation.input_taints, "prediction"):
        if taint in forward_passes:
            _record_training(operation.tracker, operation.site, *forward_passes[taint])
    operation.tags.set_tag(loss, ValueTag(frozenset()))
    return True


def _record_training(
    tracker: ShadowTracker, site: InstrumentationSite, network: Any, rows: ShadowRows
) -> None:
    taints = (tracker.tags.get_tag(network) or ValueTag(frozenset())).taints
    previous_taints = {taint for taint in filter_taints(taints, "model") if taint.site is site}
    row_ids = np.unique(
        np.concatenate(
            [
                rows.row_ids,
                *(taint.row_ids for taint in previous_taints if taint.row_ids is not None),
            ]
        )
    )
    if not any(np.array_equal(taint.row_ids, row_ids) for taint in previous_taints):  # type: ignore[arg-type]
        training_taint = RuntimeTaint(site, "model", TRAINING_DESCRIPTION, row_ids, True)
        taints = taints - previous_taints | {training_taint}
    taints |= exclude_taints(rows.all_taints, "untracked", "prediction", "comparison", "lookahead")
    tracker.tags.set_tag(network, ValueTag(taints))


def _prepare_score(operation: TrackedOperation, metric: str) -> tuple[list[ShadowRows], Any] | None:
    """Return the row inputs of a score and their held-out ids, or None in a training loop."""
    inputs = [rows for _, rows in operation.row_inputs]
    if not filter_taints(operation.input_taints, "prediction"):
        return None
    operation.score_metadata = ScoreMetadata(operation.site, metric, np.arange(0))
    if len(inputs) < 2 or not all(has_same_rows(rows, inputs[0]) for rows in inputs):
        raise UntrackableOperationError("the score cannot be computed on held-out rows")
    label_inputs = [rows for rows in inputs if not rows.has_taint("prediction")]
    comparisons.record_label_candidates(operation.tracker, operation.site, 0, label_inputs[:1])
    leaks = comparisons.find_prediction_leaks(operation.tracker, operation.input_taints, inputs[0])
    operation.score_metadata = ScoreMetadata(operation.site, metric, inputs[0].row_ids, leaks)
    held_out = intersect_held_out_rows(inputs)
    return inputs, held_out.row_ids[: held_out.original_count]


def create_shadow_scores(
    metric: str, shadow: Any, doubled: Any = None, weight: float = 1
) -> ShadowScores:
    """Return the shadow scores of `metric`, a total if `doubled` is twice `shadow`."""
    sign = 1 if get_metric(metric).greater_is_better else -1
    return aggregates.scale_shadow_scores(
        shadow,
        shadow if doubled is None else doubled,
        weight,
        sign * comparisons.SCORE_PERTURBATION,
    )


def _handle_loss(operation: TrackedOperation, metric: str) -> bool:
    result = operation.compute_result()
    if (prepared := _prepare_score(operation, metric)) is None:
        return True
    inputs, row_ids = prepared
    if containers.get_table_length(result) == len(inputs[0].row_ids):  # One loss for each row.
        operation.score_metadata, held_out = None, intersect_held_out_rows(inputs)
        taints = comparisons.create_comparison_taints(
            operation.tracker, operation.site, "error", inputs[:2]
        )
        shadow = operation.replay_on_shadows(inputs, held_out.row_ids)
        return operation.tag_result(
            ShadowRows(operation.input_taints | taints, shadow, held_out, inputs[0].row_ids)
        )
    is_loss = not str(getattr(operation.function, "__module__", "")).startswith("torchmetrics")
    with isolate_network(None):
        shadow, doubled = (
            operation.replay_on_shadows(inputs, np.tile(row_ids, count)) for count in (1, 2)
        )
    scores = create_shadow_scores(
        "loss" if is_loss else metric, shadow, doubled, len(inputs[0].row_ids) / len(row_ids)
    )
    return _tag_score(
        operation, AggregateTag(operation.input_taints, scores, operation.score_metadata)
    )


def _tag_score(operation: TrackedOperation, tag: AggregateTag) -> bool:
    operation.result = aggregates.attach_aggregate_tag(operation.tags, operation.result, tag)
    return True


def _handle_stateful_metric(operation: TrackedOperation) -> bool:
    """Repeat each update on a copy of the metric object, with the held-out rows."""
    scorer, copies = operation.first_argument, get_network_state(operation.tracker).scorer_copies
    if operation.name.startswith("reset"):
        copies.pop(id(scorer), None)
    is_keras = hasattr(scorer, "get_config")
    name = scorer.name.rstrip("_0123456789") if is_keras else type(scorer).__name__.lower()
    _, copy, tag = copies.get(id(scorer), (None, None, AggregateTag(frozenset(), None)))
    shadow = None
    if operation.name in _UPDATE_METHODS and filter_taints(operation.input_taints, "prediction"):
        if copy is None:
            copy = scorer.from_config(scorer.get_config()) if is_keras else deepcopy(scorer)
        try:
            inputs, row_ids = _prepare_score(operation, name) or ([], np.arange(0))
        except UntrackableOperationError as error:
            taint = operation.tracker.create_untracked_taint(operation.site, str(error))
            tag = AggregateTag(operation.input_taints | {taint}, None, operation.score_metadata)
        else:
            method = getattr(copy, operation.name)
            shadow = operation.derive_operation(
                operation.name, method, *operation.args[1:], **operation.kwargs
            ).replay_on_shadows(inputs, row_ids)
            previous_tags = [tag] if tag.score_metadata else []
            tag = AggregateTag(tag.taints | operation.input_taints, None, operation.score_metadata)
            tag = replace(
                tag, score_metadata=aggregates.merge_score_metadata([*previous_tags, tag])
            )
        copies[id(scorer)] = scorer, copy, tag
    elif operation.name in _RESULT_METHODS and copy is not None:
        shadow = getattr(copy, operation.name)()
    if operation.compute_result() is None or copy is None or name.startswith(("true_", "false_")):
        return True
    scores = None if shadow is None else create_shadow_scores(name, shadow)
    return _tag_score(operation, replace(tag, shadow_scores=scores))


def collect_training_taints(
    operation: TrackedOperation, taints: RuntimeTaintSet, row_ids: Any
) -> RuntimeTaintSet:
    return taints | {
        operation.create_taint("model", TRAINING_DESCRIPTION, row_ids=row_ids, uses_labels=True)
    }
