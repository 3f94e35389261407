"""Handlers for lags and windows: held-out rows extend the series, and lookahead is detected."""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import PERMUTED_ID_OFFSET, ShadowRows
from leakguard.runtime.data import containers

_WINDOW_METHODS = frozenset({"rolling", "ewm", "expanding"})
_FILL_METHODS = frozenset({"ffill", "bfill", "interpolate"})


def is_window_operation(operation: TrackedOperation) -> bool:
    return any(accessor.name in _WINDOW_METHODS for accessor in operation.accessor_chain)


def handle_window(operation: TrackedOperation) -> bool:
    return is_window_operation(operation) and handle_time_series(operation)


def handle_time_series(operation: TrackedOperation) -> bool:
    if not operation.row_inputs or operation.kwargs.get("axis") in (1, -1, "columns"):
        return False
    table, rows = operation.row_inputs[0]
    result = operation.compute_result()
    if not containers.is_frame_or_series(table) and not containers.is_vector(table):
        return False
    if containers.get_table_length(result) != len(rows.row_ids):
        raise UntrackableOperationError(
            f"{operation.display_name} changes the length of a series",
            "use pandas' `rolling` and `shift`",
        )
    taints = operation.input_taints
    if operation.name not in _FILL_METHODS:
        taints |= {
            operation.create_taint("time_series", operation.display_name, row_ids=rows.row_ids)
        }
    rows = replace(rows, taints=taints, column_taints={}, holds_indices=False)
    if np.isin(rows.held_out.row_ids[: rows.held_out.original_count], rows.row_ids).all():
        order = np.argsort(rows.row_ids)  # No row is held out: the shadow rows are copies.
        indices = order[
            np.searchsorted(rows.row_ids, rows.held_out.row_ids % PERMUTED_ID_OFFSET, sorter=order)
        ]
        return operation.tag_result(
            replace(rows, shadow_value=containers.take_and_renumber(result, indices))
        )
    fold_plan = operation.tracker.request.fold_plan
    is_grouped = bool(operation.accessor_chain) and operation.accessor_chain[0].name == "groupby"
    if not (operation.name in _FILL_METHODS or is_grouped or (fold_plan and fold_plan.is_ordered)):
        raise UntrackableOperationError(
            f"{operation.display_name} treats the rows as a series, but the outer folds do not",
            "pass --time COLUMN",
        )
    return operation.tag_result(_extend_series(operation, rows))


def _extend_series(operation: TrackedOperation, rows: ShadowRows) -> ShadowRows:
    original_ids, permuted_ids = np.split(rows.held_out.row_ids, [rows.held_out.original_count])
    original_shadow = _replay_with_appended_rows(operation, original_ids)
    permuted_shadow = _replay_with_appended_rows(operation, permuted_ids)
    lookahead_mask = (
        np.zeros(1, bool)
        if operation.name in _FILL_METHODS
        else _find_lookahead_columns(operation, original_ids, original_shadow)
    )
    if operation.name == "shift":  # The labels of earlier rows are known.
        permuted_shadow = containers.take_and_renumber(
            original_shadow,
            np.searchsorted(original_ids, permuted_ids - PERMUTED_ID_OFFSET).clip(
                max=len(original_ids) - 1
            ),
        )
    for index, (_, values) in enumerate(list(containers.iter_columns(permuted_shadow))):
        if lookahead_mask.any() and lookahead_mask[index]:
            # Future values are as unavailable as the label, so they are permuted like it.
            present_mask = ~containers.find_missing(values)
            permuted_shadow = containers.replace_cells(
                permuted_shadow,
                present_mask,
                index,
                np.roll(values[present_mask], present_mask.sum() // 2),
            )
            rows = rows.add_taints({operation.create_taint("lookahead")})
    return replace(
        rows, shadow_value=containers.concatenate_rows([original_shadow, permuted_shadow])
    )


def _replay_with_appended_rows(operation: TrackedOperation, row_ids: RowIds) -> Any:
    """Return the result for the held-out `row_ids`, appended to the real rows in time order."""
    order = np.argsort(
        operation.tracker.get_time_ranks(row_ids % PERMUTED_ID_OFFSET), kind="stable"
    )

    def append_shadow_rows(value: Any, tag: Any) -> Any:
        if not isinstance(tag, ShadowRows):
            return value
        return containers.concatenate_rows(
            [value, containers.take_and_renumber(tag.get_shadow_rows(row_ids), order)]
        )

    combined = operation.replay_call(append_shadow_rows)
    real_count = len(operation.row_inputs[0][1].row_ids)
    if is_window_operation(operation) and operation.accessor_chain[0].name == "groupby":
        raise UntrackableOperationError(
            "a window within groups reorders the rows",
            "use `transform(lambda s: s.rolling(...)...)`",
        )
    return containers.take_and_renumber(combined, real_count + np.argsort(order))


def _find_lookahead_columns(
    operation: TrackedOperation, row_ids: RowIds, shadow: Any
) -> containers.BooleanMask:
    """Return the mask of the columns whose earlier rows change when later rows are removed."""
    earlier_indices = np.sort(
        np.argsort(operation.tracker.get_time_ranks(row_ids))[: max(len(row_ids) // 2, 1)]
    )
    truncated_result = _replay_with_appended_rows(operation, row_ids[earlier_indices])
    return np.asarray(
        containers.find_differences(
            truncated_result, containers.take_and_renumber(shadow, earlier_indices)
        ).any(axis=0)
    )
