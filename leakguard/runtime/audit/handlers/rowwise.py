"""The fallback handler for operations on rows, which either are row-wise or learn from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.catalog.methods import MUTATING_FUNCTIONS
from leakguard.runtime.audit.handlers import comparisons, encoding
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ShadowRows,
    ValueTag,
    exclude_taints,
)
from leakguard.runtime.data import containers

_RESHAPE_FUNCTIONS = frozenset({"reshape", "resize", "broadcast_to", "tile", "view"})
_IN_PLACE_METHODS = {"sort", "fill", "update", "reverse"}
_IN_PLACE_FUNCTIONS = _IN_PLACE_METHODS | MUTATING_FUNCTIONS - {"shuffle", "fill_diagonal"}
_AGGREGATION_KINDS = frozenset({"statistic", "association", "sort", "difference", "importance"})
_RANKING_FUNCTIONS = frozenset({"sorted", "argmax", "argmin"})
_ROWWISE_FUNCTIONS = (
    _RESHAPE_FUNCTIONS
    | {"astype", "copy", "drop", "DataFrame"}
    | frozenset("cpu detach float long numpy squeeze to unsqueeze".split())
)
_MAX_PROBED_ROWS = 50


def handle_row_operation(operation: TrackedOperation) -> bool:
    if not operation.row_inputs:
        return False
    result = operation.compute_result()
    if (
        result is None
        and operation.name in _IN_PLACE_FUNCTIONS
        and operation.tags.get_row_tag(operation.first_argument)
    ):
        raise UntrackableOperationError(
            f"{operation.display_name} modifies rows in place", "assign a new value instead"
        )
    if (
        isinstance(result, tuple)
        and any(_find_primary_input(operation, element) for element in result)
        and not _is_aggregation(operation)
    ):
        elements = [_tag_tuple_element(operation, result, index) for index in range(len(result))]
        if any(new is not old for new, old in zip(elements, result, strict=True)):
            operation.result = getattr(result, "_make", tuple)(elements)
    elif not _tag_rows(operation):
        _tag_learned_result(operation)
    return True


def _tag_tuple_element(operation: TrackedOperation, result: tuple[Any, ...], index: int) -> Any:
    element_operation = operation.derive_operation(
        operation.name,
        lambda *args, **kwargs: operation.function(*args, **kwargs)[index],
        *operation.args,
        **operation.kwargs,
    )
    element_operation.result = result[index]
    if operation.tags.get_tag(element_operation.result) is None and not _tag_rows(
        element_operation
    ):
        _tag_learned_result(element_operation)
    return element_operation.result


def _is_aggregation(operation: TrackedOperation) -> bool:
    """Return whether `operation` is known to aggregate rows, whatever the length of its result."""
    if operation.name in ("unique", "dict", "set", "Counter"):
        return not operation.kwargs.get("return_inverse")
    if operation.kind not in _AGGREGATION_KINDS and operation.name not in _RANKING_FUNCTIONS:
        return False
    axes = (
        *(operation.kwargs[name] for name in ("axis", "dim") if name in operation.kwargs),
        *(argument for argument in operation.args[1:] if type(argument) is int),
    )
    axis = next(iter(axes), None)
    return axis in (None, 0, "index") and all(
        rows.row_axis == 0 for _, rows in operation.row_inputs
    )


def _find_primary_input(operation: TrackedOperation, result: Any) -> tuple[Any, ShadowRows] | None:
    """Return the first input whose row count matches a dimension of `result`."""
    sizes = containers.get_shape(result)
    return next(
        (
            row_input
            for size in sizes
            for row_input in operation.row_inputs
            if len(row_input[1].row_ids) == size
        ),
        None,
    )


def _tag_rows(operation: TrackedOperation) -> bool:
    result = operation.result
    primary_input = _find_primary_input(operation, result)
    if primary_input is None or _is_aggregation(operation):
        return False
    value, primary_rows = primary_input
    if operation.name == "__getitem__" and primary_rows is not operation.row_inputs[0][1]:
        primary_rows = operation.row_inputs[-1][1]  # A lookup, such as `y_train[nearest]`.
    aligned_inputs = _find_aligned_inputs(operation, value, primary_rows)
    held_out = intersect_held_out_rows(aligned_inputs)
    if not len(held_out):
        empty_shadow = containers.take_and_renumber(result, [])
        rows = replace(primary_rows, shadow_value=empty_shadow, held_out=held_out)
        return operation.tag_result(add_input_taints(operation, rows, aligned_inputs))
    dependence = (
        _classify_row_dependence(operation, aligned_inputs)
        if _is_probe_required(operation, primary_rows, len(held_out))
        else "rowwise"
    )
    if dependence == "aggregate":
        return False
    if dependence == "cross_row":
        return encoding.handle_column_mapping(operation) or _reject_cross_row_operation(operation)
    shadow = compute_shadow_value(operation, aligned_inputs, held_out.row_ids)
    axis = _find_row_axis(result, shadow, len(primary_rows.row_ids), len(held_out))
    if axis is None:
        return (
            False
            if containers.get_shape(shadow) == containers.get_shape(result)
            else _reject_cross_row_operation(operation)
        )
    shadow = align_categories(shadow, result) if axis == 0 else shadow
    holds_indices = (
        primary_rows.holds_indices
        and len(aligned_inputs) == 1
        and operation.syntax_form != "operator"
    )
    rows = replace(
        primary_rows,
        shadow_value=shadow,
        held_out=held_out,
        row_axis=axis,
        holds_indices=holds_indices,
        components=(),
    )
    return operation.tag_result(
        comparisons.add_comparison_taints(
            operation, add_input_taints(operation, rows, aligned_inputs), aligned_inputs
        )
    )


def _reject_cross_row_operation(operation: TrackedOperation) -> bool:
    raise UntrackableOperationError(
        f"{operation.display_name} computes each row from other rows, and cannot be applied to"
        " new ones",
        "use a step that has `fit` and `transform`",
    )


def _find_aligned_inputs(
    operation: TrackedOperation, value: Any, primary_rows: ShadowRows
) -> list[ShadowRows]:
    """Return the inputs whose rows align with `primary_rows`. The others are frozen lookups."""
    aligned_inputs = [primary_rows]
    for other_value, rows in operation.row_inputs:
        is_label_aligned = (
            containers.is_frame_or_series(value)
            and containers.is_frame_or_series(other_value)
            and operation.kind != "member"
        )
        if rows is primary_rows:
            continue
        if has_same_rows(rows, primary_rows) or (
            is_label_aligned and np.isin(rows.row_ids, primary_rows.row_ids).all()
        ):
            aligned_inputs.append(rows)
        elif is_label_aligned or (
            len(rows.row_ids) == len(primary_rows.row_ids)
            and _is_elementwise(operation, primary_rows, rows)
        ):
            raise UntrackableOperationError(
                f"{operation.display_name} pairs each row with a different row",
                "for a series, make lagged columns with `shift`",
            )
    return aligned_inputs


def _is_elementwise(
    operation: TrackedOperation, primary_rows: ShadowRows, other_rows: ShadowRows
) -> bool:
    is_lookup = operation.name in ("__getitem__", "__matmul__") or operation.kind in (
        "matmul",
        "member",
    )
    return (
        primary_rows.row_axis == other_rows.row_axis
        and not is_lookup
        and containers.get_shape(operation.result)[1:2] != (len(primary_rows.row_ids),)
    )


def _is_probe_required(
    operation: TrackedOperation, primary_rows: ShadowRows, held_out_count: int
) -> bool:
    if held_out_count == len(primary_rows.row_ids):
        return True
    is_elementwise = operation.syntax_form in ("operator", "attribute") or isinstance(
        operation.function, np.ufunc
    )
    is_known_rowwise = is_elementwise or operation.name in _ROWWISE_FUNCTIONS
    return not is_known_rowwise and len(primary_rows.row_ids) > 2


def _classify_row_dependence(operation: TrackedOperation, aligned_inputs: list[ShadowRows]) -> str:
    """Replay `operation` on two subsets of the real rows, and compare with its full result.

    Return "rowwise" if they match, "aggregate" if the shape does not depend on the row count, and
    otherwise "cross_row".
    """
    row_count, result = len(aligned_inputs[0].row_ids), operation.result
    probe_count = min(max(row_count // 3, 1), _MAX_PROBED_ROWS)
    for indices in (
        np.arange(probe_count) * 2 % row_count,
        np.arange(row_count - probe_count, row_count),
    ):
        try:
            probe_result = _replay_operation_on_rows(
                operation,
                aligned_inputs,
                probe_count,
                lambda value, rows, selected=indices: _take_indexed_rows(
                    value, selected, rows.row_axis
                ),
            )
        except Exception:
            return "cross_row"
        if (
            containers.get_shape(probe_result) == containers.get_shape(result)
            and probe_count != row_count
        ):
            return "aggregate"
        axis = _find_row_axis(result, probe_result, row_count, probe_count)
        if axis is None:
            return "cross_row"
        expected = containers.take_and_renumber(result, indices, axis)
        if containers.find_differences(
            expected, align_categories(probe_result, result) if axis == 0 else probe_result
        ).any():
            return "cross_row"
    return "rowwise"


def _take_indexed_rows(value: Any, indices: RowIds, axis: int) -> Any:
    return (
        value.take(indices, axis=axis)
        if containers.is_frame_or_series(value)
        else containers.take_and_renumber(value, indices, axis)
    )


def _replay_operation_on_rows(
    operation: TrackedOperation, aligned_inputs: list[ShadowRows], row_count: int, get_rows: Any
) -> Any:
    def substitute_value(value: Any, tag: ValueTag) -> Any:
        if any(tag is rows for rows in aligned_inputs):
            return get_rows(value, tag)
        is_row_count = (
            isinstance(tag, AggregateTag)
            and tag.counted_rows
            and value == len(aligned_inputs[0].row_ids)
        )
        return row_count if is_row_count and operation.name in _RESHAPE_FUNCTIONS else value

    return operation.replay_call(substitute_value)


def compute_shadow_value(
    operation: TrackedOperation, aligned_inputs: list[ShadowRows], row_ids: RowIds
) -> Any:
    try:
        return _replay_operation_on_rows(
            operation, aligned_inputs, len(row_ids), lambda _, rows: rows.get_shadow_rows(row_ids)
        )
    except KeyError:  # The user's function looks up a category that the real rows lack.
        return _replay_operation_on_rows(
            operation,
            aligned_inputs,
            len(row_ids),
            lambda real, rows: encoding.replace_unseen_categories(
                operation, rows.get_shadow_rows(row_ids), real
            ),
        )


def _find_row_axis(result: Any, other: Any, result_count: int, other_count: int) -> int | None:
    """Return the axis of size `result_count` in `result` and `other_count` in `other`.

    Return None if there is no such axis, or if the shapes also differ along another.
    """
    result_shape, other_shape = containers.get_shape(result), containers.get_shape(other)
    matching_axes = (
        axis
        for axis, size in enumerate(result_shape)
        if size == result_count
        and other_shape == (*result_shape[:axis], other_count, *result_shape[axis + 1 :])
    )
    return next(matching_axes, None)


def align_categories(shadow: Any, real: Any) -> Any:
    """Return `shadow` with the columns and categories of `real`."""
    if containers.is_dataframe(real):
        if not shadow.columns.equals(real.columns):
            shadow = shadow[real.columns]
        category_dtypes = {
            name: dtype for name, dtype in real.dtypes.items() if dtype.name == "category"
        }
        shadow = (
            shadow.astype(dict.fromkeys(category_dtypes, object)).astype(category_dtypes)
            if category_dtypes
            else shadow
        )
    elif getattr(getattr(real, "dtype", None), "name", "") == "category":
        categories = real.cat.categories if containers.is_series(real) else real.categories
        shadow = (shadow.cat if containers.is_series(shadow) else shadow).set_categories(categories)
    return containers.reset_integer_index(shadow)


def add_input_taints(
    operation: TrackedOperation, rows: ShadowRows, aligned_inputs: list[ShadowRows]
) -> ShadowRows:
    """Return `rows` with the taints of the inputs, per column if the result is a DataFrame."""
    frozen_inputs = [
        tag
        for _, tag in operation.row_inputs
        if not any(tag is aligned for aligned in aligned_inputs)
    ]
    if not containers.is_dataframe(operation.result):
        taints = (
            operation.create_learned_taints("statistic", row_tags=frozen_inputs)
            if frozen_inputs
            else operation.input_taints
        )
        return replace(rows, taints=taints, column_taints={})
    column_taints: dict[Any, RuntimeTaintSet] = {}
    taints = operation.callback_taints.union(
        operation.create_learned_taints("statistic", row_tags=frozen_inputs)
        if frozen_inputs
        else ()
    )
    for value, tag in operation.tagged_inputs:
        name = (
            value.name
            if containers.is_series(value) and operation.syntax_form != "operator"
            else None
        )
        if isinstance(tag, ShadowRows) and name is not None and name in operation.result.columns:
            column_taints[name] = column_taints.get(name, frozenset()) | tag.taints
            continue
        taints |= tag.taints
        for column, taint_set in tag.column_taints.items() if isinstance(tag, ShadowRows) else ():
            if column in operation.result.columns:
                column_taints[column] = column_taints.get(column, frozenset()) | taint_set
            elif operation.name not in ("__getitem__", "drop", "select_dtypes", "filter"):
                taints |= taint_set
    return replace(rows, taints=taints, column_taints=column_taints)


def _tag_learned_result(operation: TrackedOperation) -> None:
    if operation.tags.get_tag(operation.result) is not None or comparisons.tag_aggregate(operation):
        return
    if all(rows.holds_indices for _, rows in operation.row_inputs):
        taints = operation.input_taints
    else:
        is_vocabulary = (
            operation.catalog_entry is not None and operation.catalog_entry.learns == "vocabulary"
        )
        taints = operation.create_learned_taints(
            "vocabulary" if is_vocabulary or operation.name == "set" else "statistic"
        )
    operation.result = tag_frozen_result(operation, operation.result, taints)


def tag_frozen_result(operation: TrackedOperation, result: Any, taints: RuntimeTaintSet) -> Any:
    """Tag a `result` that has no shadow value, and its elements, since it may be unpacked."""
    if not isinstance(result, int):
        taints = taints if isinstance(result, range | float) else exclude_taints(taints, "count")
    if isinstance(result, tuple):
        for element in result:
            if operation.tags.get_tag(element) is None:
                operation.tags.set_tag(element, ValueTag(taints))
    return (
        operation.tags.set_tag(result, ValueTag(taints))
        if taints and not (isinstance(result, tuple) and not result)
        else result
    )
