"""Handlers for arithmetic on scores and for model selection.

The shadow value of a selected score is that of the candidate with the best real score.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    ScoreMetadata,
    ShadowScores,
    TaggedInt,
    TagRegistry,
    ValueTag,
    exclude_taints,
)
from leakguard.runtime.data import containers

_SORT_FUNCTIONS = frozenset({"sort", "sorted", "sort_values", "nlargest", "nsmallest"})
_SELECTION_FUNCTIONS = _SORT_FUNCTIONS | {
    "max",
    "min",
    "amax",
    "amin",
    "nanmax",
    "nanmin",
    "maximum",
    "minimum",
}
_POSSIBLE_SELECTION_FUNCTIONS = _SELECTION_FUNCTIONS | {
    "agg",
    "aggregate",
    "apply",
    "describe",
    "median",
    "pivot_table",
    "quantile",
}
_RANKING_FUNCTIONS = frozenset(
    {"argmax", "argmin", "nanargmax", "nanargmin", "argsort", "idxmax", "idxmin", "index", "rank"}
    | {"__gt__", "__ge__", "__lt__", "__le__"}
)
_ROUNDING_FUNCTIONS = frozenset({"round", "around", "int"})
_DISPERSION_FUNCTIONS = frozenset({"std", "nanstd", "var", "sem", "stdev", "pstdev", "ptp"})
_COUNT_ARITHMETIC_FUNCTIONS = _ROUNDING_FUNCTIONS | {"float", "sqrt", "max", "min"}
_TIE_BREAK_EPSILON = 1e-12


def is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fiu"
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return is_number or containers.is_frame_or_series(value) or containers.is_tensor(value)


def _map_numeric_values(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to the numbers and arrays in `values`, which are nested identically."""
    first = values[0]
    if isinstance(first, dict):
        return {
            key: _map_numeric_values(function, *(value[key] for value in values)) for key in first
        }
    if isinstance(first, list | tuple):
        return [_map_numeric_values(function, *items) for items in zip(*values, strict=True)]
    if hasattr(first, "detach"):  # Single precision would round off the perturbations.
        return function(*(value.detach().double() for value in values))
    if containers.is_tensor(first):
        return function(*(np.asarray(value, float) for value in values))
    return function(*values) if is_numeric(first) else first


def scale_shadow_scores(
    aggregate: Any, doubled_aggregate: Any, weight: float, perturbation: float
) -> ShadowScores:
    """Scale `aggregate` of the held-out rows to the real row count, as `ShadowScores`.

    `doubled_aggregate` is the same aggregate with every row duplicated. Their ratio shows how it
    grows with the row count: not at all for a mean, and linearly for a sum.
    """

    def compute_exponent(single: Any, doubled: Any) -> Any:
        with np.errstate(all="ignore"):
            exponent = np.nan_to_num(
                np.log2(np.asarray(doubled, float) / np.asarray(single, float))
            )
        return np.clip(np.round(2 * exponent) / 2, 0, 1)

    scaled = _map_numeric_values(
        lambda value, doubled: value * weight ** compute_exponent(value, doubled),
        aggregate,
        doubled_aggregate,
    )
    return ShadowScores(
        scaled,
        _map_numeric_values(lambda value: value + perturbation * (abs(value) + 1), scaled),
        _map_numeric_values(
            lambda value, doubled: value * (2 * weight) ** compute_exponent(value, doubled),
            aggregate,
            doubled_aggregate,
        ),
    )


def attach_aggregate_tag(
    tags: TagRegistry, value: Any, tag: AggregateTag, *, first_only: bool = False
) -> Any:
    """Tag the numbers in `value` at any depth, and return the value that replaces it."""
    if not isinstance(value, dict | list | tuple):
        has_numbers = is_numeric(value) or isinstance(value, np.ndarray)
        return tags.set_tag(value, tag) if has_numbers else value
    keys = list(value) if isinstance(value, dict) else range(len(value))
    items = {}
    for key in keys:
        item_scores = tag.shadow_scores and ShadowScores(
            *(variant[key] for variant in tag.shadow_scores)
        )
        is_skipped = (first_only and key != keys[0]) or isinstance(
            tags.get_tag(value[key]), AggregateTag
        )
        items[key] = (
            value[key]
            if is_skipped
            else attach_aggregate_tag(tags, value[key], replace(tag, shadow_scores=item_scores))
        )
    if not isinstance(value, tuple):
        for key, item in items.items():
            value[key] = item
    elif any(item is not value[key] for key, item in items.items()):
        return getattr(value, "_make", tuple)(items.values())
    return value


def _get_shadow_score(index: int, value: Any, tag: ValueTag) -> Any:
    return (
        tag.shadow_scores[index] if isinstance(tag, AggregateTag) and tag.shadow_scores else value
    )


def replay_on_shadow_scores(operation: TrackedOperation) -> ShadowScores:
    def replay_variant(index: int) -> Any:
        if operation.name == "__getitem__":
            return operation.substitute_values(
                operation.first_argument, partial(_get_shadow_score, index)
            )[operation.args[1]]
        return operation.replay_call(partial(_get_shadow_score, index))

    with np.errstate(all="ignore"):
        return ShadowScores(*map(replay_variant, range(len(ShadowScores._fields))))


def merge_score_metadata(inputs: list[AggregateTag]) -> ScoreMetadata:
    all_metadata = [entry.score_metadata for entry in inputs if entry.score_metadata]
    first = all_metadata[0]
    if len(all_metadata) == 1:
        return first
    has_one_metric = all(entry.metric == first.metric for entry in all_metadata)
    return replace(
        first,
        metric=first.metric if has_one_metric else "score",
        leaks=frozenset().union(*(entry.leaks for entry in all_metadata)),
        has_direction=all(entry.has_direction for entry in all_metadata),
        is_per_fold=False,
        model=first.model if all(entry.model == first.model for entry in all_metadata) else "",
        cell_name=first.cell_name
        if all(entry.cell_name == first.cell_name for entry in all_metadata)
        else "",
    )


def handle_score_arithmetic(operation: TrackedOperation) -> bool:
    inputs = [
        (value, tag) for value, tag in operation.tagged_inputs if isinstance(tag, AggregateTag)
    ]
    score_inputs = [(value, tag) for value, tag in inputs if tag.score_metadata]
    if not inputs or not (
        score_inputs
        or operation.syntax_form == "operator"
        or operation.name in _COUNT_ARITHMETIC_FUNCTIONS
    ):
        return False
    if (
        score_inputs
        and operation.name == "sort"
        and operation.syntax_form == "method"
        and containers.get_shape(operation.first_argument)
        and not isinstance(operation.first_argument, list)
    ):
        raise ValueError("scores are sorted in place")
    result = operation.compute_result()
    if score_inputs:
        _record_model_selection(operation, score_inputs)
        operation.score_metadata = _update_metric_name(
            operation, merge_score_metadata([tag for _, tag in score_inputs])
        )
    if operation.name in _RANKING_FUNCTIONS or operation.tags.get_tag(result) is not None:
        return bool(score_inputs)
    if isinstance(result, Iterator) and operation.syntax_form == "method":
        result = list(result)
        eager_operation = operation.derive_operation(
            operation.name,
            lambda *args, **kwargs: list(operation.function(*args, **kwargs)),
            *operation.args,
            **operation.kwargs,
        )
        shadow_scores = replay_on_shadow_scores(eager_operation)
        result_tag = AggregateTag(operation.input_taints, shadow_scores, operation.score_metadata)
        operation.result = iter(attach_aggregate_tag(operation.tags, result, result_tag))
        return True
    has_arrays = any(containers.get_shape(value) for value, _ in score_inputs)
    if not (
        is_numeric(result)
        or _is_object_array(result)
        or (has_arrays and isinstance(result, list | tuple | dict))
    ):
        return bool(score_inputs)
    taints = operation.input_taints
    if operation.name in _DISPERSION_FUNCTIONS or _is_score_difference(operation, score_inputs):
        taints |= {operation.create_taint("dispersion")}
    # In a table, each cell's shadow scores determine whether it is a score.
    if containers.get_shape(result):
        taints = exclude_taints(taints, "dispersion")
    operation.result = attach_aggregate_tag(
        operation.tags,
        result,
        AggregateTag(taints, _derive_shadow_scores(operation, inputs), operation.score_metadata),
    )
    return True


def _is_score_difference(
    operation: TrackedOperation, score_inputs: list[tuple[Any, AggregateTag]]
) -> bool:
    """Return whether `operation` subtracts two values of one metric, as in an overfitting gap."""
    metrics = [tag.score_metadata.metric for _, tag in score_inputs if tag.score_metadata]
    return (
        operation.name == "__sub__"
        and len(metrics) == 2
        and metrics[0] == metrics[1] != "error"
        and get_metric(metrics[0]).task is not None
    )


def _update_metric_name(operation: TrackedOperation, metadata: ScoreMetadata) -> ScoreMetadata:
    metric = metadata.metric
    if operation.name in ("__neg__", "abs"):
        metric = metric.removeprefix("neg_")
    elif operation.name == "sqrt" or (
        operation.name == "__pow__" and np.all(operation.args[1] == 0.5)
    ):
        metric = metric.replace("mean_squared_error", "rmse")
    return replace(metadata, metric=metric)


def _is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _derive_shadow_scores(
    operation: TrackedOperation, inputs: list[tuple[Any, AggregateTag]]
) -> ShadowScores | None:
    if any(tag.shadow_scores is None for _, tag in inputs):
        return None
    if operation.name == "numpy" and inputs[0][1].shadow_scores:
        return ShadowScores(*map(containers.from_tensor, inputs[0][1].shadow_scores))
    if operation.name in _ROUNDING_FUNCTIONS and len(inputs) == 1:
        return inputs[0][1].shadow_scores
    if operation.score_metadata is not None and operation.name in _POSSIBLE_SELECTION_FUNCTIONS:
        return _select_shadow_scores(operation)
    if operation.score_metadata is not None and len(inputs) > 1:
        _record_score_metadata(operation, inputs)
    return replay_on_shadow_scores(operation)


def _record_score_metadata(
    operation: TrackedOperation, inputs: list[tuple[Any, AggregateTag]]
) -> None:
    for value, tag in inputs:
        if tag.score_metadata and tag.shadow_scores and isinstance(value, float):
            operation.tracker.score_recorder.record_cell_metadata(
                tag.shadow_scores, tag.score_metadata
            )


def _record_model_selection(
    operation: TrackedOperation, score_inputs: list[tuple[Any, AggregateTag]]
) -> None:
    has_multiple_scores = len(score_inputs) > 1 or (
        bool(containers.get_shape(score_inputs[0][0])) and not operation.name.startswith("__")
    )
    if has_multiple_scores and operation.name in _SELECTION_FUNCTIONS | _RANKING_FUNCTIONS:
        operation.tracker.score_recorder.record_model_selection(
            operation.site, [tag.score_metadata for _, tag in score_inputs if tag.score_metadata]
        )


def _select_shadow_scores(operation: TrackedOperation) -> ShadowScores:
    """Return the shadow scores of the real scores that `operation` selects.

    It is replayed on real scores that are perturbed to be unique, so that each output identifies
    its input.
    """
    shadows_by_score: dict[float, tuple[float, ...]] = {}
    counter = count(1)

    def make_unique(score: Any, *variants: Any) -> Any:
        if not isinstance(score, float) or variants[0] == variants[1]:
            return score
        unique_score = score - next(counter) * _TIE_BREAK_EPSILON * (abs(score) or 1)
        shadows_by_score[unique_score] = variants
        return unique_score

    def substitute_unique_scores(value: Any, tag: ValueTag) -> Any:
        is_score = isinstance(tag, AggregateTag) and tag.shadow_scores
        return _map_cells(make_unique, value, *tag.shadow_scores) if is_score else value  # type: ignore[attr-defined]

    selected = operation.replay_call(substitute_unique_scores)
    replayed = (
        ShadowScores(selected, selected, selected)
        if operation.name in _SORT_FUNCTIONS
        else replay_on_shadow_scores(operation)
    )
    return ShadowScores(
        *(
            _map_cells(
                lambda score, fallback, i=i: (
                    shadows_by_score[score][i]
                    if isinstance(score, float) and score in shadows_by_score
                    else fallback
                ),
                selected,
                variant,
            )
            for i, variant in enumerate(replayed)
        )
    )


def _map_cells(function: Callable[..., Any], *values: Any) -> Any:
    first = values[0]
    if isinstance(first, dict | list | tuple):
        return _map_numeric_values(lambda *items: _map_cells(function, *items), *values)
    if not containers.get_shape(first):
        return function(
            *(
                float(value) if isinstance(value, np.floating | TaggedInt) else value
                for value in values
            )
        )
    cells = np.frompyfunc(function, len(values), 1)(
        *(np.asarray(value, dtype=object) for value in values)
    )
    if containers.is_dataframe(first):
        return type(first)(cells, first.index, first.columns).infer_objects()
    if containers.is_series(first):
        return type(first)(cells, first.index, name=first.name).infer_objects()
    return cells if first.dtype == object else cells.astype(float)


def handle_score_assignment(operation: TrackedOperation) -> bool:
    """Handle `table[key] = score`, where `table` holds no data rows."""
    target = containers.unwrap_indexer(operation.first_argument)
    inputs = [tag for _, tag in operation.tagged_inputs if isinstance(tag, AggregateTag)]
    target_tag = operation.tags.get_tag(target)
    is_table = isinstance(target, np.ndarray) or containers.is_frame_or_series(target)
    if not is_table or not (
        any(tag.score_metadata for tag in inputs) or isinstance(target_tag, AggregateTag)
    ):
        return False
    metadata = merge_score_metadata(inputs) if any(tag.score_metadata for tag in inputs) else None
    if any(tag.shadow_scores is None for tag in inputs):
        operation.compute_result()
        operation.tags.set_tag(target, AggregateTag(operation.input_taints, None, metadata))
        return True
    template = (
        target.astype(float) if getattr(target, "dtype", np.dtype("O")).kind in "iu" else target
    )
    shadow_scores = target_tag.shadow_scores if isinstance(target_tag, AggregateTag) else None
    shadow_scores = shadow_scores or ShadowScores(template.copy(), template.copy(), template.copy())
    operation.compute_result()
    _record_score_metadata(
        operation,
        [(value, tag) for value, tag in operation.tagged_inputs if isinstance(tag, AggregateTag)],
    )
    for index, variant in enumerate(shadow_scores):
        table = (
            variant
            if target is operation.first_argument
            else getattr(variant, operation.first_argument.name)
        )
        operation.function(
            table,
            operation.args[1],
            operation.substitute_values(operation.args[2], partial(_get_shadow_score, index)),
        )
    operation.tags.set_tag(
        target,
        AggregateTag(exclude_taints(operation.input_taints, "dispersion"), shadow_scores, metadata),
    )
    return True
