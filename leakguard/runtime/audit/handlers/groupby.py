"""Handlers for `groupby` methods: a held-out row gets its group's training statistic."""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import encoding, rowwise, time_series
from leakguard.runtime.audit.handlers.indexing import select_training_rows
from leakguard.runtime.audit.handlers.row_selection import find_row_indices
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import (
    AccessorTag,
    TrackedOperation,
    UntrackableOperationError,
)
from leakguard.runtime.audit.shadow.tags import ShadowRows
from leakguard.runtime.data import containers

_ROW_SELECTION_METHODS = frozenset({"sample", "head", "tail", "nth", "filter"})
_ORDER_DEPENDENT_KINDS = frozenset({"lag", "window", "fill_backward"})


def handle_groupby(operation: TrackedOperation) -> bool:
    accessors = operation.accessor_chain
    rows = (
        operation.tags.get_row_tag(accessors[0].first_argument)
        if accessors and accessors[0].name == "groupby"
        else None
    )
    if rows is None:
        return False
    table = accessors[0].first_argument
    if operation.name == "__iter__":
        return _handle_group_iteration(operation, table, rows)
    result = operation.compute_result()
    if (
        operation.kind in _ORDER_DEPENDENT_KINDS
        or operation.name in ("ffill", "cumcount")
        or time_series.is_window_operation(operation)
    ):
        return time_series.handle_time_series(operation)
    if operation.name in _ROW_SELECTION_METHODS:
        return operation.tag_result(
            select_training_rows(operation, rows, find_row_indices(result, table))
        )
    has_same_index = containers.is_frame_or_series(result) and result.index.equals(table.index)
    if operation.name == "transform" or (operation.name == "apply" and has_same_index):
        return operation.tag_result(_transform_shadow_rows(operation, rows))
    if operation.name in ("rank", "ngroup"):
        raise UntrackableOperationError(
            f"{operation.display_name} within groups cannot be applied to new rows"
        )
    operation.result = rowwise.tag_frozen_result(
        operation, result, operation.create_learned_taints("statistic")
    )
    return True


def _compute_group_ids(operation: TrackedOperation, rows: ShadowRows) -> tuple[Any, RowIds, RowIds]:
    """Return the selected columns, and the group ids of the real and of the held-out rows.

    The columns hold the real rows followed by the shadow rows.
    """
    combined_groupby = operation.substitute_values(
        operation.first_argument,
        lambda value, tag: (
            containers.concatenate_rows([value, tag.get_shadow_rows(rows.held_out.row_ids)])
            if isinstance(tag, ShadowRows)
            else value
        ),
    )
    group_ids = combined_groupby.ngroup().fillna(-1).to_numpy(np.int64)
    return (
        combined_groupby._selected_obj,
        group_ids[: len(rows.row_ids)],
        group_ids[len(rows.row_ids) :],
    )


def _transform_shadow_rows(operation: TrackedOperation, rows: ShadowRows) -> ShadowRows:
    result = operation.result
    selected, real_groups, held_out_groups = _compute_group_ids(operation, rows)
    groups, first_indices, inverse = np.unique(real_groups, return_index=True, return_inverse=True)
    taints = operation.create_learned_taints(
        "statistic", "a statistic of each group is learned from the scored rows"
    )
    if containers.find_differences(
        containers.take_and_renumber(result, first_indices[inverse]), result
    ).any():
        shadow = _apply_to_groups(operation, rows, selected, real_groups, held_out_groups)
        if shadow is None:
            time_series.handle_time_series(operation)
            return operation.tags.get_row_tag(operation.result)  # type: ignore[return-value]
    else:
        group_indices = np.searchsorted(groups, held_out_groups).clip(max=len(groups) - 1)
        shadow = containers.take_and_renumber(result, first_indices[group_indices])
        unseen_mask = groups[group_indices] != held_out_groups
        shadow = encoding.impute_unseen_values(
            operation, shadow.mask(_broadcast_row_mask(unseen_mask, shadow)), result
        )
    return replace(
        rows, shadow_value=shadow.set_axis(rows.shadow_value.index), taints=taints, column_taints={}
    )


def _broadcast_row_mask(mask: containers.BooleanMask, table: Any) -> containers.BooleanMask:
    return np.broadcast_to(mask.reshape(-1, *[1] * (table.ndim - 1)), table.shape)


def _apply_to_groups(
    operation: TrackedOperation,
    rows: ShadowRows,
    selected: Any,
    real_groups: RowIds,
    held_out_groups: RowIds,
) -> Any:
    """Track the user's function on each group, and return the shadow value of the result.

    Return None if the function is a time-series operation.
    """
    function, real_count = operation.get_argument(1, "func"), len(rows.row_ids)
    if containers.is_dataframe(selected) and operation.name == "transform":
        columns = {
            name: _apply_to_groups(operation, rows, selected[name], real_groups, held_out_groups)
            for name in operation.result
        }
        return (
            None if any(column is None for column in columns.values()) else type(selected)(columns)
        )
    group_shadows, shadow_indices = [], []
    for group in np.unique(held_out_groups):
        # A group with no real rows uses all the real rows.
        real_indices = (
            np.flatnonzero(real_groups == group) if group in real_groups else np.arange(real_count)
        )
        group_mask = held_out_groups == group
        shadow = containers.take_and_renumber(selected, real_count + np.flatnonzero(group_mask))
        tag = ShadowRows(
            frozenset(),
            shadow,
            rows.filter_shadow_rows(group_mask).held_out,
            rows.row_ids[real_indices],
        )
        with operation.tracker.resume_tracking():
            result = function(
                operation.tags.set_tag(containers.take_and_renumber(selected, real_indices), tag),
                *operation.args[2:],
            )
        result_tag = operation.tags.get_tag(result)
        if result_tag is not None and result_tag.has_taint("time_series"):
            return None
        if not isinstance(result_tag, ShadowRows) or result_tag.has_taint("untracked"):
            raise UntrackableOperationError(
                "the function that is applied to each group cannot be followed"
            )
        group_shadows.append(result_tag.shadow_value)
        shadow_indices.append(np.flatnonzero(group_mask))
    return containers.take_and_renumber(
        containers.concatenate_rows(group_shadows), np.argsort(np.concatenate(shadow_indices))
    )


def _handle_group_iteration(operation: TrackedOperation, table: Any, rows: ShadowRows) -> bool:
    """Handle `for key, group in df.groupby(...)`."""
    _, real_groups, held_out_groups = _compute_group_ids(operation, rows)
    operation.result = pairs = list(operation.compute_result())
    for (_, group), group_id in zip(pairs, np.unique(real_groups[real_groups >= 0]), strict=True):
        group_rows = rows.filter_shadow_rows(held_out_groups == group_id)
        shadow = (
            group_rows.shadow_value[group.columns if containers.is_dataframe(group) else group.name]
            if containers.is_dataframe(table)
            else group_rows.shadow_value
        )
        operation.tags.set_tag(
            group,
            replace(group_rows, shadow_value=shadow, row_ids=rows.row_ids[real_groups == group_id]),
        )
    return isinstance(operation.tags.get_tag(operation.first_argument), AccessorTag)
