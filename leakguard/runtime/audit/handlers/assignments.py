"""Handlers for writes to a table: columns, rows, attributes and `inplace=True`."""

from collections.abc import Callable
from dataclasses import replace
from operator import setitem
from typing import Any

import numpy as np

from leakguard.catalog.in_place import RETURNS_SELF_IN_PLACE, SERIES_RETURNS_SELF_IN_PLACE
from leakguard.runtime.audit.handlers import aggregates, encoding, expressions
from leakguard.runtime.audit.handlers.indexing import TableSubscript
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
)
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    RuntimeTaintSet,
    ShadowRows,
    SingleRowTag,
    ValueTag,
    filter_taints,
)
from leakguard.runtime.data import containers


def handle_setitem(operation: TrackedOperation) -> bool:
    if operation.name == "insert":
        return _handle_insert(operation)
    target = (
        operation.accessor_chain[-1].first_argument
        if operation.accessor_chain
        else operation.first_argument
    )
    if isinstance(target, dict) or (
        isinstance(target, list) and not operation.tags.get_row_tag(target)
    ):
        return True  # Its items keep their own tags.
    if not operation.tags.get_row_tag(target) and not _initialize_empty_frame(operation, target):
        return aggregates.handle_score_assignment(operation) or _taint_target(operation, target)
    subscript = TableSubscript.from_operation(operation)
    if subscript is None:
        return False
    if subscript.is_row_selection and containers.get_shape(subscript.row_key)[1:] == ():
        subscript.rescale_row_key()
    previous_table = (
        containers.copy_container(target)
        if encoding.can_impute_by_label(operation, subscript.rows)
        else None
    )
    previous_rows = (
        replace(subscript.rows, shadow_value=containers.copy_container(subscript.rows.shadow_value))
        if previous_table is not None
        else None
    )
    operation.compute_result()
    rows = _write_rows(subscript) if subscript.is_row_selection else _write_columns(subscript)
    rows = replace(rows)  # Discards the properties cached before the shadow value changed.
    if previous_rows is not None:
        rows = encoding.impute_without_labels(operation, previous_table, previous_rows, rows)
    operation.tags.set_tag(target, _add_write_taints(operation, subscript, rows))
    return True


def _taint_target(operation: TrackedOperation, target: Any) -> bool:
    operation.compute_result()
    if operation.input_taints or operation.row_inputs:
        operation.tags.set_tag(target, ValueTag(operation.create_learned_taints("statistic")))
    return True


def _initialize_empty_frame(operation: TrackedOperation, target: Any) -> bool:
    """If `target` is an empty DataFrame, tag it with its first column's rows and return True."""
    rows = operation.tags.get_row_tag(operation.args[2])
    if (
        rows is None
        or not containers.is_dataframe(target)
        or operation.accessor_chain
        or len(target.columns)
    ):
        return False
    operation.tags.set_tag(
        target, ShadowRows(frozenset(), type(target)(), rows.held_out, rows.row_ids)
    )
    operation.set_argument(0, "", target)
    return True


def _write_columns(subscript: TableSubscript) -> ShadowRows:
    operation, rows, value = subscript.operation, subscript.rows, subscript.operation.args[2]
    value_rows = operation.tags.get_row_tag(value)
    if value_rows is None and _is_full_column(subscript, value):
        return _write_untracked_column(subscript)
    if value_rows is not None:
        if containers.is_frame_or_series(value) and len(value_rows.row_ids) < len(rows.row_ids):
            reindexed = value_rows.shadow_value.set_axis(value_rows.held_out.row_ids).reindex(
                rows.held_out.row_ids
            )
            value_rows = replace(value_rows, shadow_value=reindexed, held_out=rows.held_out)
        elif not containers.is_frame_or_series(value) and not has_same_rows(value_rows, rows):
            raise UntrackableOperationError("this assignment pairs each row with a different row")
        elif len(value_rows.held_out) < len(rows.held_out):
            rows = rows.filter_shadow_rows(
                np.isin(rows.held_out.row_ids, value_rows.held_out.row_ids)
            )
        value = _align_index(value_rows.get_shadow_rows(rows.held_out.row_ids), rows.shadow_value)
    subscript.get_indexer(rows.shadow_value)[operation.args[1]] = value
    return rows


def _is_full_column(subscript: TableSubscript, value: Any) -> bool:
    if containers.get_table_length(value) != len(subscript.rows.row_ids):
        return False
    if containers.is_frame_or_series(subscript.table):
        return True
    target_shape: tuple[int, ...] = np.shape(subscript.table[subscript.operation.args[1]])
    return containers.get_shape(value) == target_shape


def _write_untracked_column(subscript: TableSubscript) -> ShadowRows:
    """Write a column with no shadow value, so that only scores that use it are refused."""
    operation, rows, value = subscript.operation, subscript.rows, subscript.operation.args[2]
    placeholder = containers.take_and_renumber(value, np.zeros(len(rows.held_out), int))
    subscript.get_indexer(rows.shadow_value)[operation.args[1]] = _align_index(
        placeholder, rows.shadow_value
    )
    tag = operation.tags.get_tag(value)
    if (
        not (tag and tag.has_taint("untracked"))
        and len(set(map(str, containers.to_vector(value)))) > 1
    ):
        operation.callback_taints |= {
            operation.tracker.create_untracked_taint(
                operation.site,
                "this column is computed in a way that audit cannot repeat on held-out rows",
            )
        }
    return rows


def _align_index(value: Any, target: Any) -> Any:
    can_align = (
        containers.is_frame_or_series(value)
        and containers.is_frame_or_series(target)
        and len(target) == len(value)
    )
    return value.set_axis(target.index) if can_align else value


def _write_rows(subscript: TableSubscript) -> ShadowRows:
    operation = subscript.operation
    rows = subscript.rows
    key = subscript.row_key
    value = subscript.operation.args[2]
    key_rows = operation.tags.get_row_tag(key)
    if key_rows and containers.get_shape(key)[1:] and not operation.tags.get_row_tag(value):
        cell_mask = key_rows.get_shadow_rows(rows.held_out.row_ids)
        rows.shadow_value[cell_mask] = value
        return rows
    tag = operation.tags.get_tag(value)
    value_rows = tag.rows if isinstance(tag, SingleRowTag) else operation.tags.get_row_tag(value)
    indices = np.ravel(subscript.compute_row_indices())
    write_mask = _compute_write_mask(rows, key_rows, key, indices)
    if value_rows is not None:
        write_mask &= np.isin(rows.held_out.row_ids, value_rows.held_out.row_ids)
        value = value_rows.get_shadow_rows(rows.held_out.row_ids[write_mask])
        value = value.to_numpy() if containers.is_frame_or_series(value) else value
    elif containers.get_table_length(value) == len(indices) > 1 and np.ndim(value) == np.ndim(
        subscript.get_indexer(subscript.table)[operation.args[1]]
    ):
        raise UntrackableOperationError(
            "these rows are assigned values that audit cannot repeat on held-out rows"
        )
    subscript.get_indexer(rows.shadow_value)[subscript.replace_row_key(write_mask)] = value
    return rows


def _compute_write_mask(
    rows: ShadowRows, key_rows: ShadowRows | None, key: Any, indices: Any
) -> containers.BooleanMask:
    """Return the mask of the shadow rows that an assignment to `key` modifies."""
    if key_rows is not None and containers.is_mask(key):
        return np.isin(
            rows.held_out.row_ids,
            key_rows.held_out.row_ids[containers.to_mask(key_rows.shadow_value)],
        )
    candidate_mask = np.isin(
        rows.held_out.row_ids, key_rows.held_out.row_ids if key_rows else rows.held_out.row_ids
    )
    if key_rows is not None and not key_rows.held_out.is_exempt:
        return candidate_mask
    # Each held-out row is paired with one real row, so exactly one of the script's folds writes it.
    paired_indices = rows.held_out.row_ids % PERMUTED_ID_OFFSET * 7919 % len(rows.row_ids)
    return candidate_mask & np.isin(paired_indices, indices)


def _add_write_taints(
    operation: TrackedOperation, subscript: TableSubscript, rows: ShadowRows
) -> ShadowRows:
    tags = [tag for _, tag in operation.tags.find_tagged_values(operation.args[1:])]
    input_tags = [tag.rows if isinstance(tag, SingleRowTag) else tag for tag in tags]
    taints: RuntimeTaintSet = operation.callback_taints.union(
        *(tag.all_taints for tag in input_tags)
    )
    names = _get_column_names(subscript)
    if operation.tracker.has_permuted_rows and any(
        isinstance(tag, ShadowRows) and tag.is_label_dependent for tag in input_tags
    ):
        for name in names or [None]:
            operation.tracker.label_dependency_sites.setdefault(name, operation.site)
    if names is None:
        return rows.add_taints(taints)
    retained_taints = {} if not subscript.is_row_selection else rows.column_taints
    written_taints = {name: retained_taints.get(name, frozenset()) | taints for name in names}
    return replace(rows, column_taints={**rows.column_taints, **written_taints})


def _get_column_names(subscript: TableSubscript) -> list[Any] | None:
    if not containers.is_dataframe(subscript.table) or len(subscript.key_parts) < 2:
        return None
    key, columns = subscript.key_parts[1], subscript.table.columns
    if subscript.accessor == "iloc" or containers.is_mask(key):
        return list(np.atleast_1d(columns[key]))
    if isinstance(key, slice):
        return list(columns[columns.slice_indexer(key.start, key.stop)])
    return list(key) if containers.get_shape(key) else [key]


def _handle_insert(operation: TrackedOperation) -> bool:
    frame = operation.first_argument
    if (
        operation.syntax_form != "method"
        or not containers.is_dataframe(frame)
        or not operation.tags.get_row_tag(frame)
    ):
        return False
    name, value = operation.get_argument(2, "column"), operation.get_argument(3, "value")
    operation.compute_result()
    handle_setitem(operation.derive_operation("__setitem__", setitem, frame, name, value))
    rows = operation.tags.get_row_tag(frame)
    assert rows
    operation.tags.set_tag(frame, replace(rows, shadow_value=rows.shadow_value[frame.columns]))
    return True


def handle_assign(operation: TrackedOperation) -> bool:
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None or not containers.is_dataframe(operation.first_argument):
        return False
    frame = operation.tags.set_tag(
        operation.first_argument.copy(), replace(rows, shadow_value=rows.shadow_value.copy())
    )
    with operation.tracker.resume_tracking():
        for name, value in operation.kwargs.items():
            if expressions.is_expression(value):
                value = expressions.evaluate_expression(operation, value, frame)
            elif callable(value):
                value = operation.call_as_script(value, frame)
            operation.tracker.track_operation(
                operation.derive_operation("__setitem__", setitem, frame, name, value)
            )
    operation.result = frame
    return True


def handle_setattr(operation: TrackedOperation) -> bool:
    table, name, value = operation.args
    rows = operation.tags.get_row_tag(table)
    if rows is None:
        return aggregates.handle_score_assignment(operation) or True
    if containers.is_dataframe(table) and name in table.columns:
        operation.result = operation.tracker.track_operation(
            operation.derive_operation("__setitem__", setitem, table, name, value)
        )
        return True
    previous_columns = list(getattr(table, "columns", ()))
    operation.compute_result()
    if name == "index" and not operation.tags.get_row_tag(value):
        rows.shadow_value.reset_index(drop=True, inplace=True)
    else:
        value_rows = operation.tags.get_row_tag(value)
        setattr(
            rows.shadow_value,
            name,
            value_rows.get_shadow_rows(rows.held_out.row_ids) if value_rows else value,
        )
    new_names = dict(zip(previous_columns, getattr(table, "columns", ()), strict=True))
    column_taints = {
        new_names[old_name]: taints
        for old_name, taints in rows.column_taints.items()
        if old_name in new_names
    }
    operation.tags.set_tag(
        table,
        replace(
            rows,
            shadow_value=containers.reset_integer_index(rows.shadow_value),
            column_taints=column_taints,
        ),
    )
    return True


def handle_item_removal(operation: TrackedOperation) -> bool:
    """Handle `del frame[name]` and `frame.pop(name)`."""
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None:
        return False
    operation.compute_result()
    if not containers.is_dataframe(operation.first_argument):
        operation.tags.set_tag(
            operation.first_argument, ValueTag(operation.create_learned_taints("statistic"))
        )
        return True
    name, column_taints = operation.get_argument(1, "item"), dict(rows.column_taints)
    column_tag = ShadowRows(
        rows.taints | column_taints.pop(name, frozenset()),
        rows.shadow_value.pop(name),
        rows.held_out,
        rows.row_ids,
    )
    operation.tags.set_tag(operation.first_argument, replace(rows, column_taints=column_taints))
    return operation.tag_result(column_tag)


def handle_in_place_call(
    operation: TrackedOperation, track_operation: Callable[[TrackedOperation], Any]
) -> None:
    """Track the call with `inplace=False`, then update the table with its result."""
    table = operation.first_argument
    operation.kwargs["inplace"] = False
    result = track_operation(operation)
    tag = operation.tags.get_tag(result)
    table._update_inplace(result)
    if containers.is_series(table):
        table.name = result.name
    returns_self = operation.name in RETURNS_SELF_IN_PLACE or (
        operation.name in SERIES_RETURNS_SELF_IN_PLACE
        and containers.is_series(table)
        and not (callable(mapper := operation.get_argument(1, "index")) or hasattr(mapper, "keys"))
    )
    operation.result = table if returns_self else None
    operation.tags.set_tag(
        table, tag or ValueTag(filter_taints(operation.input_taints, "untracked"))
    )
