"""Handlers for concatenations, which combine shadow values by row id, and for merges."""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import encoding, rowwise
from leakguard.runtime.audit.handlers.indexing import create_duplicate_taints
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    SYNTHETIC_ROW_ID,
    HeldOutRows,
    ShadowRows,
    SingleRowTag,
    exclude_taints,
)
from leakguard.runtime.data import containers

_ROW_ID_COLUMN = "_leakguard_id_"


def handle_stack(operation: TrackedOperation) -> bool:
    parts = operation.args[:2] if operation.name == "append" else operation.first_argument
    if (
        not operation.row_inputs
        or not isinstance(parts, list | tuple)
        or operation.tags.get_row_tag(parts)
    ):
        return False
    result = operation.compute_result()
    sizes = [containers.get_table_length(part) for part in parts]
    is_horizontal = operation.kwargs.get("axis") in (1, -1, "columns") or any(
        rows.row_axis for _, rows in operation.row_inputs
    )
    if is_horizontal or sum(sizes) != containers.get_table_length(result):
        return False
    if any(
        np.ndim(value) != np.ndim(result)
        for value, _ in operation.row_inputs
        if isinstance(value, np.ndarray)
    ):
        return False
    tagged_parts = [
        (operation.tags.get_row_tag(part), size) for part, size in zip(parts, sizes, strict=True)
    ]
    return operation.tag_result(stack_shadow_rows(operation, tagged_parts, result))


def stack_shadow_rows(
    operation: TrackedOperation, parts: list[tuple[ShadowRows | None, int]], result: Any
) -> ShadowRows:
    """Concatenate the tags of `parts`. Each held-out row comes from the first part that has it."""
    row_tags = [rows for rows, _ in parts if rows]
    row_ids = np.concatenate(
        [rows.row_ids if rows else np.full(size, SYNTHETIC_ROW_ID) for rows, size in parts]
    )
    held_out_ids, first_indices = np.unique(
        np.concatenate([rows.held_out.row_ids for rows in row_tags]), return_index=True
    )
    shadows = [_convert_container(rows.shadow_value, result) for rows in row_tags]
    shadow = rowwise.align_categories(
        containers.take_and_renumber(containers.concatenate_rows(shadows), first_indices), result
    )
    column_taints: dict[Any, Any] = {}
    for name, taints in (item for rows in row_tags for item in rows.column_taints.items()):
        column_taints[name] = column_taints.get(name, frozenset()) | taints
    input_taints = (
        tag.taints for _, tag in operation.tagged_inputs if not isinstance(tag, SingleRowTag)
    )
    taints = create_duplicate_taints(operation, row_ids, row_tags).union(
        *input_taints, *(rows.taints for rows in row_tags)
    )
    if _has_all_held_out_rows(operation, held_out_ids):
        # An untracked part then adds only training rows.
        taints = exclude_taints(taints, "untracked").union(*(rows.taints for rows in row_tags))
    if not containers.is_dataframe(result):
        taints, column_taints = taints.union(*column_taints.values()), {}
    held_out = HeldOutRows(held_out_ids, 1).reweight_rows(len(row_ids))
    held_out = replace(held_out, is_exempt=any(rows.held_out.is_exempt for rows in row_tags))
    return ShadowRows(
        taints,
        shadow,
        held_out,
        row_ids,
        0,
        column_taints,
        all(rows.holds_indices for rows in row_tags),
    )


def _has_all_held_out_rows(operation: TrackedOperation, held_out_ids: RowIds) -> bool:
    sources = operation.tracker.sources
    return len(held_out_ids) == sum(
        2 * len(sources[index].held_out_indices)
        for index in np.unique(sources.get_source_indices(held_out_ids))
    )


def _convert_container(shadow: Any, result: Any) -> Any:
    if containers.is_dataframe(result):
        return (
            shadow.reindex(columns=result.columns)
            if containers.is_dataframe(shadow)
            else shadow.to_frame()
        )
    if isinstance(result, list):
        return (
            list(containers.to_matrix(shadow)) if containers.is_dataframe(shadow) else list(shadow)
        )
    return np.asarray(shadow) if isinstance(result, np.ndarray) else shadow


def handle_list_extension(operation: TrackedOperation) -> bool:
    """Handle `+`, `+=`, `extend` and `append` on lists."""
    if (
        operation.syntax_form == "function"
        or not isinstance(operation.first_argument, list)
        or len(operation.args) != 2
    ):
        return False
    items, added = operation.args
    tag = operation.tags.get_tag(added)
    added_rows = (
        tag.rows
        if isinstance(tag, SingleRowTag)
        else None
        if operation.name == "append"
        else operation.tags.get_row_tag(added)
    )
    list_rows, previous_length = operation.tags.get_row_tag(items), len(items)
    result = operation.compute_result()
    extended = items if result is None else result
    if not isinstance(extended, list):
        return False
    if list_rows or added_rows:
        parts = [(list_rows, previous_length), (added_rows, len(extended) - previous_length)]
        operation.tags.set_tag(extended, stack_shadow_rows(operation, parts, extended))
    return True


def handle_merge(operation: TrackedOperation) -> bool:
    """Handle a merge as a lookup, in the other table, by the rows of the longer tracked table."""
    left = operation.args[0]
    right = operation.get_argument(1, "right", operation.kwargs.get("other"))
    sides = [side for side in (0, 1) if operation.tags.get_row_tag((left, right)[side])]
    if (
        not sides
        or not containers.is_frame_or_series(left)
        or not containers.is_frame_or_series(right)
    ):
        return False
    side = max(sides, key=lambda index: len((left, right)[index]))
    tables = [left, right]
    table = tables[side]
    rows = operation.tags.get_row_tag(tables[side])
    lookup_rows = operation.tags.get_row_tag(tables[1 - side])
    assert rows
    is_index_join = (
        operation.name == "join" and "on" not in operation.kwargs
    ) or operation.kwargs.get("left_index")
    if lookup_rows and is_index_join and containers.has_integer_index(table):
        return False
    options = {
        key: value for key, value in operation.kwargs.items() if key not in ("right", "other")
    }

    def merge_with_indices(primary_table: Any, lookup_table: Any, **overrides: Any) -> Any:
        indexed_table = (
            containers.get_pandas()
            .DataFrame(primary_table)
            .assign(**{_ROW_ID_COLUMN: np.arange(len(primary_table))})
        )
        operands = (indexed_table, lookup_table) if side == 0 else (lookup_table, indexed_table)
        return operation.function(*operands, *operation.args[2:], **{**options, **overrides})

    lookup = tables[1 - side]
    merged = operation.call_as_script(
        merge_with_indices,
        table,
        _restore_held_out_rows(operation, lookup, lookup_rows, is_permuted=False),
    )
    operation.result = merged.drop(columns=_ROW_ID_COLUMN)
    is_learned_lookup = lookup_rows is None and operation.tags.get_tag(lookup) is not None
    join_options = {"how": ("left", "right")[side]} if is_learned_lookup else {}
    shadow_parts = []
    for is_permuted in (False, True):
        row_ids = rows.held_out.row_ids[
            (rows.held_out.row_ids >= PERMUTED_ID_OFFSET) == is_permuted
        ]
        shadow_part = merge_with_indices(
            rows.get_shadow_rows(row_ids),
            _restore_held_out_rows(operation, lookup, lookup_rows, is_permuted=is_permuted),
            **join_options,
        ).dropna(subset=_ROW_ID_COLUMN)
        shadow_parts.append(
            shadow_part.assign(
                **{_ROW_ID_COLUMN: row_ids[shadow_part[_ROW_ID_COLUMN].to_numpy(int)]}
            ).sort_values(_ROW_ID_COLUMN)
        )
    shadow = containers.concatenate_rows(shadow_parts)
    if shadow[_ROW_ID_COLUMN].duplicated().any():
        raise UntrackableOperationError(
            f"{operation.display_name} matches one row with several",
            "aggregate the other table first",
        )
    held_out = replace(rows.held_out, row_ids=shadow.pop(_ROW_ID_COLUMN).to_numpy(np.int64))
    indices = merged[_ROW_ID_COLUMN].fillna(SYNTHETIC_ROW_ID).to_numpy(int)
    added_columns = [
        name for name in operation.result.columns if name not in getattr(table, "columns", ())
    ]
    taints = frozenset().union(
        *(tag.all_taints for value, tag in operation.tagged_inputs if value is lookup)
    )
    if is_learned_lookup:
        shadow = encoding.impute_unseen_values(operation, shadow, operation.result, added_columns)
    row_ids = np.where(indices < 0, SYNTHETIC_ROW_ID, rows.row_ids[indices])
    column_taints = {**rows.column_taints, **dict.fromkeys(added_columns, taints)}
    return operation.tag_result(
        replace(
            rows,
            shadow_value=shadow,
            held_out=held_out,
            row_ids=row_ids,
            column_taints=column_taints,
        )
    )


def _restore_held_out_rows(
    operation: TrackedOperation, lookup: Any, rows: ShadowRows | None, *, is_permuted: bool
) -> Any:
    """Return `lookup` with its held-out rows appended, so that their keys can be found."""
    if rows is None:
        return lookup
    row_ids = rows.held_out.row_ids[
        ((rows.held_out.row_ids >= PERMUTED_ID_OFFSET) == is_permuted)
        & ~np.isin(rows.held_out.row_ids % PERMUTED_ID_OFFSET, rows.row_ids)
    ]
    return (
        containers.concatenate_rows([lookup, rows.get_shadow_rows(row_ids)])
        if len(row_ids)
        else lookup
    )
