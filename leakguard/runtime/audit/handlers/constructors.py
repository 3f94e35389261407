"""Handlers for row counts, and for the allocations, ranges and random draws that they size."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers.indexing import select_training_rows
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    AggregateTag,
    ShadowRows,
    ShadowScores,
    ValueTag,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers


def handle_row_count(operation: TrackedOperation) -> bool:
    rows, result = operation.tags.get_row_tag(operation.first_argument), operation.compute_result()
    if operation.name == "count" or operation.accessor_chain:
        return False
    if rows is None:
        return True  # The size of a value with no shadow rows is frozen.
    weighted_count = rows.held_out.original_count * rows.held_out.weight
    comparison_taints = (
        filter_taints(rows.all_taints, "comparison")
        if rows.held_out.is_filtered_by_label
        else frozenset()
    )
    tag = AggregateTag(
        frozenset({operation.create_taint("count")}),
        ShadowScores(weighted_count, weighted_count, 2 * weighted_count),
        counted_rows=rows,
    )
    if comparison_taints and operation.name == "len":
        ones = operation.tags.set_tag(
            np.ones(len(rows.row_ids)),
            replace(rows, shadow_value=np.ones(len(rows.held_out)), row_axis=0),
        )
        total = operation.tracker.track_operation(operation.derive_operation("sum", np.sum, ones))
        tag = operation.tags.get_tag(total)  # type: ignore[assignment]
    if isinstance(result, tuple):
        operation.result = tuple(
            operation.tags.set_tag(size, tag) if axis == rows.row_axis else size
            for axis, size in enumerate(result)
        )
    elif result == len(rows.row_ids):
        operation.tag_result(tag)
    return True


def _find_counted_rows(operation: TrackedOperation, number: Any) -> ShadowRows | None:
    """Return the rows that `number` counts, whether it is a tagged count or a literal."""
    tag = operation.tags.get_tag(number)
    if isinstance(tag, AggregateTag):
        return tag.counted_rows
    source = operation.tracker.sources.find_by_row_count(number)
    return source.create_shadow_rows() if source else None


def _resolve_size_argument(
    operation: TrackedOperation, position: int, name: str
) -> ShadowRows | None:
    """Return the rows that a size argument counts, and set it to the number of real rows."""
    size = operation.get_argument(position, name)
    is_shape = isinstance(size, tuple | list) and len(size) > 0
    rows = _find_counted_rows(operation, size[0] if is_shape else size)
    if rows is not None:
        operation.set_argument(
            position, name, (len(rows.row_ids), *size[1:]) if is_shape else len(rows.row_ids)
        )
    return rows


def _create_shadow_rows(
    rows: ShadowRows, shadow: Any, taints: Any = frozenset(), holds_indices: bool = False
) -> ShadowRows:
    return ShadowRows(
        frozenset(taints), shadow, rows.held_out, rows.row_ids, holds_indices=holds_indices
    )


def handle_array_allocation(operation: TrackedOperation) -> bool:
    rows = (
        operation.tags.get_row_tag(operation.first_argument)
        if operation.name.endswith("_like")
        else _resolve_size_argument(operation, 0, "shape")
    )
    axis, shape = 0, operation.first_argument
    if rows is None and isinstance(shape, tuple) and len(shape) == 2:
        # One row for each model and one column for each sample, as in manual stacking.
        size_tag = operation.tags.get_tag(shape[1])
        axis, rows = 1, size_tag.counted_rows if isinstance(size_tag, AggregateTag) else None
    if rows is None or rows.row_axis:
        return False
    result = operation.compute_result()
    if operation.name.startswith("empty") and result.dtype != object:
        result.fill(0)
    placeholder = (
        result[:, :1]
        if axis
        else result[:1]
        if len(result)
        else np.zeros((1, *result.shape[1:]), result.dtype)
    )
    taints = [
        taint
        for value, tag in operation.tagged_inputs
        if value is not operation.first_argument
        for taint in tag.taints
    ]
    shadow = placeholder.repeat(len(rows.held_out), axis=axis)
    tag = _create_shadow_rows(rows, shadow, filter_taints(taints, "statistic"))
    return operation.tag_result(replace(tag, row_axis=axis))


def handle_list_repetition(operation: TrackedOperation) -> bool:
    """Handle `[0] * len(y)`."""
    items = operation.first_argument
    if (
        not isinstance(items, list)
        or len(items) != 1
        or (rows := _resolve_size_argument(operation, 1, "")) is None
    ):
        return False
    return operation.tag_result(_create_shadow_rows(rows, items * len(rows.held_out)))


def handle_range(operation: TrackedOperation) -> bool:
    """Handle `np.arange(len(X))`. A held-out row gets the index of the nearest real row."""
    if len(operation.args) != 1 or (
        operation.name == "range" and type(operation.first_argument) is int
    ):
        return False
    rows = _resolve_size_argument(operation, 0, "")
    if rows is None:
        return False
    ranks = operation.tracker.get_time_ranks(rows.held_out.row_ids % PERMUTED_ID_OFFSET)
    shadow = np.searchsorted(np.sort(operation.tracker.get_time_ranks(rows.row_ids)), ranks)
    if (fold_plan := operation.tracker.request.fold_plan) and fold_plan.is_ordered and len(ranks):
        shadow += ranks - ranks.min()
    else:
        shadow = shadow.clip(max=len(rows.row_ids) - 1)
    return operation.tag_result(
        _create_shadow_rows(
            rows, shadow.tolist() if operation.name == "range" else shadow, holds_indices=True
        )
    )


def rescale_literal_range(tracker: ShadowTracker, index_range: range) -> range:
    """Rescale `range(n)` to the real rows, if the literal `n` is the row count of a source."""
    source = (
        tracker.sources.find_by_row_count(index_range.stop)
        if index_range == range(index_range.stop)
        else None
    )
    if source is None:
        return index_range
    nearest_indices = np.searchsorted(source.training_indices, source.held_out_indices)
    shadow = 2 * nearest_indices.clip(max=len(source.training_indices) - 1).tolist()
    rescaled: range = tracker.tags.set_tag(
        range(len(source.training_indices)),
        replace(source.create_shadow_rows(shadow), holds_indices=True),
    )
    return rescaled


def handle_random_draw(operation: TrackedOperation) -> bool:
    if operation.name in ("permutation", "choice") and _handle_row_sampling(operation):
        return True
    if operation.row_inputs:
        return _handle_rowwise_draw(operation)
    position = 0 if operation.name in ("rand", "randn") else len(operation.args) - 1
    size_parameter = (
        (len(operation.args), "size")
        if "size" in operation.kwargs or not operation.args
        else (position, "")
    )
    size = operation.get_argument(*size_parameter)
    is_size = (
        size_parameter[1]
        or operation.name in ("rand", "randn", "random", "standard_normal")
        or len(operation.args) > 2
    )
    row_count, *other_dimensions = size if isinstance(size, tuple | list) and size else (size,)
    if not is_size or (rows := _find_counted_rows(operation, row_count)) is None:
        return False
    source = operation.tracker.sources.find_by_row_ids(rows.row_ids)
    if source is not None:  # Draw for all the source's rows, so that every run has the same data.
        operation.set_argument(
            *size_parameter,
            (source.row_count, *other_dimensions)
            if isinstance(size, tuple | list)
            else source.row_count,
        )
        full_table = operation.compute_result()
        operation.result = operation.tracker.sources.register_table(
            full_table, operation.site, source=source
        )
        drawn_rows = operation.tags.get_row_tag(operation.result)
        assert drawn_rows
        return operation.tag_result(drawn_rows.add_taints({operation.create_taint("random")}))
    result = operation.compute_result()
    shadow = result[rows.held_out.row_ids % PERMUTED_ID_OFFSET * 7919 % len(rows.row_ids)]
    return operation.tag_result(
        _create_shadow_rows(rows, shadow, {operation.create_taint("random")})
    )


def _handle_row_sampling(operation: TrackedOperation) -> bool:
    """Handle a permutation or sample of rows or of row indices."""
    rows = operation.tags.get_row_tag(operation.first_argument)
    is_index_sample = rows is None
    population = operation.first_argument
    rows = rows or _resolve_size_argument(operation, 0, "a")
    if rows is None:
        return False
    if type(size := operation.get_argument(1, "size")) is int and operation.name == "choice":
        operation.set_argument(
            1,
            "size",
            max(int(size * operation.tracker.sources.compute_training_fraction(rows.row_ids)), 1),
        )
    indices = operation.call_as_script(
        operation.function, len(rows.row_ids), *operation.args[1:], **operation.kwargs
    )
    operation.result = indices if is_index_sample else np.asarray(population)[indices]
    if np.ndim(indices) != 1:
        return True
    rows = (
        _create_shadow_rows(
            rows,
            rows.held_out.row_ids % PERMUTED_ID_OFFSET % len(rows.row_ids),
            {operation.create_taint("random")},
            holds_indices=True,
        )
        if is_index_sample
        else replace(rows, shadow_value=np.asarray(rows.shadow_value))
    )
    return operation.tag_result(select_training_rows(operation, rows, indices))


def _get_shadow_argument(row_ids: RowIds, value: Any, tag: ValueTag) -> Any:
    if isinstance(tag, ShadowRows):
        return tag.get_shadow_rows(row_ids)
    return len(row_ids) if isinstance(tag, AggregateTag) and tag.counted_rows else value


def _handle_rowwise_draw(operation: TrackedOperation) -> bool:
    """Handle `rng.binomial(1, p)`.

    The original and the label-permuted rows each draw from their own copy of the generator.
    """
    primary_rows = operation.row_inputs[0][1]
    if containers.get_table_length(operation.compute_result()) != len(primary_rows.row_ids):
        return False
    generator = getattr(operation.function, "__self__", None) or np.random.mtrand._rand
    draws = []
    for row_ids in np.split(primary_rows.held_out.row_ids, [primary_rows.held_out.original_count]):
        copied_draw = operation.derive_operation(
            operation.name,
            getattr(copy.deepcopy(generator), operation.name),
            *operation.args,
            **operation.kwargs,
        )
        draws.append(copied_draw.replay_call(partial(_get_shadow_argument, row_ids)))
    return operation.tag_result(
        _create_shadow_rows(
            primary_rows,
            np.concatenate(draws),
            operation.input_taints | {operation.create_taint("random")},
        )
    )
