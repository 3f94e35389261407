"""Handlers for Polars frames, and for the column expressions of `pd.col` and `pl.col`.

An expression is a recorded chain of operations. Repeating them on the frame's columns, with
tracking, separates the statistics that it learns from its row-wise arithmetic.
"""

from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import indexing, row_selection, rowwise
from leakguard.runtime.audit.shadow.operation import (
    AccessorTag,
    TrackedOperation,
    UntrackableOperationError,
)
from leakguard.runtime.audit.shadow.tags import ShadowRows, ValueTag
from leakguard.runtime.data import containers

_INDEX_COLUMN = "_leakguard_index_"
_REORDER_METHODS = frozenset(
    {"sample", "sort", "unique", "head", "tail", "slice", "limit", "reverse"}
)
_NAMESPACES = frozenset({"str", "dt", "cat", "list"})


@dataclass(frozen=True, eq=False)
class ExpressionTag(ValueTag):
    operation: TrackedOperation


def is_expression(value: object) -> bool:
    return type(value).__name__ in ("Expr", "Expression") and type(value).__module__.startswith(
        ("pandas", "polars")
    )


def is_column_reference(operation: TrackedOperation) -> bool:
    return operation.name == "col" or type(operation.function).__name__ == "Col"


def handle_expression(operation: TrackedOperation) -> bool:
    """Record an operation that builds an expression."""
    is_derived = any(isinstance(tag, ExpressionTag) for _, tag in operation.tagged_inputs)
    if operation.row_inputs or not (is_derived or is_column_reference(operation)):
        return False
    return is_expression(operation.compute_result()) and operation.tag_result(
        ExpressionTag(operation.input_taints, operation)
    )


def evaluate_expression(operation: TrackedOperation, value: Any, frame: Any) -> Any:
    """Return the tracked value of `value` on `frame`, or `value` if it is not an expression."""
    if type(value) in (list, tuple):
        items = [evaluate_expression(operation, item, frame) for item in value]
        return (
            type(value)(items)
            if any(new is not old for new, old in zip(items, value, strict=True))
            else value
        )
    if not is_expression(value):
        return value
    tag = operation.tags.get_tag(value)
    if not isinstance(tag, ExpressionTag):
        raise UntrackableOperationError("this column expression is not followed")
    step = tag.operation
    if is_column_reference(step):
        call = step.derive_operation("__getitem__", getitem, frame, step.first_argument)
        call.syntax_form = "operator"
    else:
        args = [evaluate_expression(operation, argument, frame) for argument in step.args]
        kwargs = {
            key: evaluate_expression(operation, item, frame) for key, item in step.kwargs.items()
        }
        call = step.derive_operation(step.name, step.function, *args, **kwargs)
        call.syntax_form = step.syntax_form
        if step.syntax_form == "method":
            call.catalog_entry = operation.tracker.catalog.get_method_entry(step.name)
    return operation.tracker.track_operation(call)


def handle_frame_expressions(operation: TrackedOperation) -> bool:
    """Replace the `pd.col` expressions in a subscript or `assign` with their tracked values."""
    table = containers.unwrap_indexer(operation.first_argument)
    if containers.is_dataframe(table) and operation.name in ("__getitem__", "__setitem__"):
        for index, argument in enumerate(operation.args[1:], 1):
            if (value := evaluate_expression(operation, argument, table)) is not argument:
                operation.set_argument(index, "", value)
    return False


def handle_polars_operation(operation: TrackedOperation) -> bool:
    frame, name = operation.first_argument, operation.name
    rows = operation.tags.get_row_tag(frame)
    if rows is None or not containers.is_polars_table(frame) or operation.syntax_form == "function":
        return False
    if operation.syntax_form == "attribute":
        if name in _NAMESPACES:
            return operation.tag_result(AccessorTag(frozenset(), operation))
        if name == "height":
            operation.result = operation.tracker.track_operation(
                operation.derive_operation("len", len, frame)
            )
        return name in ("height", "width", "schema")
    if name == "__getitem__":
        key = operation.args[1]
        is_column_key = isinstance(key[0] if isinstance(key, list) and key else key, str)
        return is_column_key and rowwise.handle_row_operation(operation)
    if name in ("drop", "fill_null", "fill_nan", "cast"):
        return rowwise.handle_row_operation(operation)
    if len(frame.shape) == 1:
        return False
    if name in _REORDER_METHODS:
        row_selection.rescale_size_arguments(operation, rows)
        indices = _select_row_indices(operation, frame)
        return operation.tag_result(indexing.select_training_rows(operation, rows, indices))
    if name == "drop_nulls":
        frame_indices = _select_row_indices(operation, frame)
        kept_rows = operation.function(
            rows.shadow_value.with_row_index(_INDEX_COLUMN), *operation.args[1:], **operation.kwargs
        )
        mask = np.isin(np.arange(len(rows.held_out)), kept_rows[_INDEX_COLUMN].to_numpy())
        return operation.tag_result(
            replace(rows.filter_shadow_rows(mask), row_ids=rows.row_ids[frame_indices])
        )
    if name == "filter":
        return _handle_filter(operation, frame, rows)
    return name in ("with_columns", "select") and _handle_column_expressions(operation)


def _select_row_indices(operation: TrackedOperation, frame: Any) -> Any:
    """Compute the result of a method that selects rows, and return their indices."""
    kwargs = dict(operation.kwargs)
    if operation.name == "unique" and len(operation.args) == 1:
        kwargs.setdefault("subset", frame.columns)
    indexed_frame = frame.with_row_index(_INDEX_COLUMN)
    selected = operation.call_as_script(
        operation.function, indexed_frame, *operation.args[1:], **kwargs
    )
    operation.result = selected.drop(_INDEX_COLUMN)
    return selected[_INDEX_COLUMN].to_numpy().astype(np.int64)


def _handle_filter(operation: TrackedOperation, frame: Any, rows: ShadowRows) -> bool:
    indices, polars = _select_row_indices(operation, frame), containers.get_polars()

    def compute_mask(table: Any, *predicates: Any) -> Any:
        constraints = [polars.col(name) == value for name, value in operation.kwargs.items()]
        return table.select(
            polars.all_horizontal(*predicates, *constraints).fill_null(False)
        ).to_series()

    mask_operation = _derive_frame_operation(operation, compute_mask, operation.args[1:], {})
    if not _handle_column_expressions(mask_operation) or not (
        mask := operation.tags.get_row_tag(mask_operation.result)
    ):
        raise UntrackableOperationError("this filter cannot be applied to new rows")
    return operation.tag_result(indexing.apply_row_filter(operation, rows, indices, mask))


def _derive_frame_operation(
    operation: TrackedOperation, function: Any, args: Any, kwargs: dict[str, Any]
) -> TrackedOperation:
    return operation.derive_operation(
        operation.name, function, operation.first_argument, *args, **kwargs
    )


def _handle_column_expressions(operation: TrackedOperation) -> bool:
    """Track expressions as they are if they are row-wise, and otherwise operation by operation."""
    result, frame = operation.compute_result(), operation.first_argument
    if len(result) != len(frame):
        return False
    try:
        return rowwise.handle_row_operation(operation)
    except UntrackableOperationError as error:
        try:
            args = evaluate_expression(operation, operation.args[1:], frame)
            kwargs = {
                key: evaluate_expression(operation, item, frame)
                for key, item in operation.kwargs.items()
            }
            evaluated = _derive_frame_operation(operation, operation.function, args, kwargs)
            is_equal = not containers.find_differences(evaluated.compute_result(), result).any()
        except Exception:  # A series lacks some methods of an expression, such as `over`.
            raise error from None
        if not (is_equal and rowwise.handle_row_operation(evaluated)):
            raise
    return operation.tag_result(operation.tags.get_tag(evaluated.result) or ValueTag(frozenset()))
