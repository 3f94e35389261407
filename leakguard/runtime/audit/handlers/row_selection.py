"""Handlers for calls that select, reorder or duplicate rows: splits, samples, sorts, filters."""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers.indexing import (
    apply_row_filter,
    rescale_boundary,
    select_rows,
    select_training_rows,
)
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import (
    SYNTHETIC_ROW_ID,
    ShadowRows,
    ValueTag,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ColumnSample
from leakguard.runtime.base.estimators import get_catalog_entry
from leakguard.runtime.data import containers

_SIZE_PARAMETERS = ("test_size", "train_size", "n_samples", "n")


def handle_split(operation: TrackedOperation) -> bool:
    """Handle `train_test_split`, `shuffle`, `resample` and `sample`."""
    row_tags = [operation.tags.get_row_tag(argument) for argument in operation.args]
    if not any(row_tags):
        return False
    rescale_size_arguments(operation, next(filter(None, row_tags)))
    if operation.catalog_entry and operation.catalog_entry.in_place:
        return _handle_in_place_shuffle(operation)
    if operation.syntax_form == "method" or operation.name in ("sample", "choices"):
        return handle_reorder(operation)
    # An extra array of row indices identifies the rows of each part.
    array_count, parts_per_array = len(operation.args), 2 if operation.kind == "split" else 1
    parts = operation.call_as_script(
        operation.function,
        *operation.args,
        np.arange(containers.get_table_length(operation.first_argument)),
        **operation.kwargs,
    )
    operation.result = parts[0] if array_count * parts_per_array == 1 else parts[:-parts_per_array]
    if operation.kind == "split":
        operation.tracker.profile.split_site = operation.site
    for index, part in enumerate(parts[:-parts_per_array]):
        if rows := row_tags[index // parts_per_array]:
            indices = parts[index % parts_per_array - parts_per_array]
            operation.tags.set_tag(part, select_training_rows(operation, rows, indices))
        elif tag := operation.tags.get_tag(operation.args[index // parts_per_array]):
            operation.tags.set_tag(part, tag)
    return True


def rescale_size_arguments(operation: TrackedOperation, rows: ShadowRows) -> None:
    fraction = operation.tracker.sources.compute_training_fraction(rows.row_ids)
    for name in _SIZE_PARAMETERS:
        if type(size := operation.kwargs.get(name)) is int:
            operation.kwargs[name] = max(int(size * fraction), 1)
    if (
        operation.name == "sample"
        and operation.syntax_form == "method"
        and type(operation.get_argument(1, "")) is int
    ):
        operation.args[1] = max(int(operation.args[1] * fraction), 1)


def _handle_in_place_shuffle(operation: TrackedOperation) -> bool:
    table, rows = operation.row_inputs[0]
    permutation: Any = (
        list(range(len(rows.row_ids))) if isinstance(table, list) else np.arange(len(rows.row_ids))
    )
    operation.result = operation.call_as_script(operation.function, permutation)
    table[:] = containers.take_and_renumber(table, permutation)
    operation.tags.set_tag(table, select_training_rows(operation, rows, np.asarray(permutation)))
    return True


def handle_reorder(operation: TrackedOperation) -> bool:
    """Handle a call that returns some of a table's rows unmodified, in any order."""
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None or operation.kwargs.get("axis") in (1, "columns"):
        return False
    if (
        operation.name in ("head", "tail")
        and type(row_count := operation.get_argument(1, "n")) is int
        and row_count > len(rows.row_ids) / 10
    ):
        operation.set_argument(1, "n", rescale_boundary(operation, rows, row_count))
    if (
        operation.name == "sort_values"
        and (sort_key := operation.get_argument(1, "by")) is not None
    ):
        operation.tracker.profile.sort_columns += (
            [sort_key] if isinstance(sort_key, str) else list(sort_key)
        )
    if operation.name in ("nlargest", "nsmallest", "head", "tail") and rows.has_taint("prediction"):
        operation.compute_result()
        raise UntrackableOperationError("the scored rows are selected by their rank")
    return operation.tag_result(
        select_training_rows(
            operation, rows, find_row_indices(operation.compute_result(), operation.first_argument)
        )
    )


def find_row_indices(subset: Any, table: Any) -> RowIds:
    """Return the index in `table` of each row of `subset`, or `SYNTHETIC_ROW_ID` if it has none."""
    if (
        containers.is_frame_or_series(table)
        and table.index.is_unique
        and not _has_default_index(subset)
    ):
        return np.asarray(table.index.get_indexer(subset.index))
    if (
        len(containers.get_shape(table)) > 1
        and not containers.is_dataframe(table)
        and not isinstance(table, np.ndarray)
    ):
        return np.full(containers.get_table_length(subset), SYNTHETIC_ROW_ID)
    indices_by_fingerprint = {
        fingerprint: index for index, fingerprint in enumerate(_compute_row_fingerprints(table))
    }
    return np.array(
        [
            indices_by_fingerprint.get(fingerprint, SYNTHETIC_ROW_ID)
            for fingerprint in _compute_row_fingerprints(subset)
        ],
        dtype=np.int64,
    )


def _has_default_index(table: Any) -> bool:
    return bool(table.index.equals(containers.get_pandas().RangeIndex(len(table))))


def _compute_row_fingerprints(table: Any) -> list[Any]:
    if containers.is_frame_or_series(table):
        return list(containers.get_pandas().util.hash_pandas_object(table, index=False))
    return [
        repr(row.tolist()) if row.dtype == object else row.tobytes()
        for row in containers.to_matrix(table)
    ]


def handle_row_filter(operation: TrackedOperation) -> bool:
    """Handle `dropna` and `query`."""
    rows, table = operation.tags.get_row_tag(operation.first_argument), operation.first_argument
    if rows is None or not containers.is_frame_or_series(table):
        return False
    result = operation.compute_result()
    if operation.kwargs.get("axis") in (1, "columns"):
        column_taints = {
            name: taints for name, taints in rows.column_taints.items() if name in result.columns
        }
        return operation.tag_result(
            replace(
                rows, shadow_value=rows.shadow_value[result.columns], column_taints=column_taints
            )
        )

    def find_remaining_indices(frame: Any) -> RowIds:
        options = {key: value for key, value in operation.kwargs.items() if key != "ignore_index"}
        return np.asarray(
            operation.function(frame.reset_index(drop=True), *operation.args[1:], **options).index
        )

    keep_mask = np.isin(np.arange(len(rows.held_out)), find_remaining_indices(rows.shadow_value))
    if operation.name == "dropna":
        return operation.tag_result(
            replace(
                rows.filter_shadow_rows(keep_mask),
                row_ids=rows.row_ids[find_remaining_indices(table)],
            )
        )
    mask = ShadowRows(operation.input_taints, keep_mask, rows.held_out, rows.row_ids)
    return operation.tag_result(
        apply_row_filter(operation, rows, find_remaining_indices(table), mask)
    )


def handle_drop(operation: TrackedOperation) -> bool:
    rows = operation.tags.get_row_tag(operation.first_argument)
    labels = operation.kwargs.get("index")
    if labels is None and operation.get_argument(2, "axis", 0) in (0, "index"):
        labels = operation.get_argument(1, "labels")
    if rows is None or labels is None or rows.row_axis or "columns" in operation.kwargs:
        return False
    if not operation.tags.get_row_tag(labels):
        operation.kwargs["errors"] = "ignore"  # Literal index labels may name held-out rows.
    operation.compute_result()
    indices = np.flatnonzero(~operation.first_argument.index.isin(np.ravel(labels)))
    return operation.tag_result(_exclude_dropped_rows(operation, rows, indices, labels))


def _exclude_dropped_rows(
    operation: TrackedOperation, rows: ShadowRows, indices: RowIds, dropped: Any
) -> ShadowRows:
    """Return the tag of the rows at `indices`, which remain after `dropped` is removed."""
    dropped_rows = operation.tags.get_row_tag(dropped)
    if dropped_rows is None or dropped_rows.held_out.is_exempt:
        return select_training_rows(operation, rows, indices).add_taints(
            filter_taints(operation.input_taints, "filter")
        )
    return replace(
        rows.filter_shadow_rows(~np.isin(rows.held_out.row_ids, dropped_rows.held_out.row_ids)),
        row_ids=rows.row_ids[indices],
    )


def handle_index_selection(operation: TrackedOperation) -> bool:
    """Handle `take`, `delete`, `repeat` and `array_split` by applying them to the row indices."""
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None or (
        operation.name == "tile" and not containers.is_vector(operation.first_argument)
    ):
        return False
    is_flattened = (
        operation.kind != "chunks"
        and not containers.is_frame_or_series(operation.first_argument)
        and np.ndim(operation.first_argument) > 1
    )
    axis = operation.get_argument(2, "axis", None if is_flattened else 0)
    if axis != rows.row_axis:
        return False
    result, key = operation.compute_result(), operation.args[1] if len(operation.args) > 1 else None
    all_indices = np.arange(len(rows.row_ids))
    options = {name: value for name, value in operation.kwargs.items() if name != "axis"}
    selected_indices = operation.function(all_indices, *operation.args[1:2], **options)
    if operation.kind == "chunks":
        for chunk, indices in zip(result, selected_indices, strict=True):
            operation.tags.set_tag(chunk, select_training_rows(operation, rows, indices))
        return True
    if operation.kind == "delete":
        return operation.tag_result(_exclude_dropped_rows(operation, rows, selected_indices, key))
    return operation.tag_result(
        select_rows(operation, rows, selected_indices, key if operation.kind == "take" else None)
    )


def handle_resample(operation: TrackedOperation) -> bool:
    """Handle a sampler's `fit_resample`, and `make_imbalance`."""
    features_position = int(operation.syntax_form == "method")
    inputs = [
        operation.get_argument(features_position, "X"),
        operation.get_argument(features_position + 1, "y"),
    ]
    result = operation.compute_result()
    indices = getattr(operation.first_argument, "sample_indices_", None)
    if indices is None or len(indices) != containers.get_table_length(result[0]):
        features = (
            result[0].reset_index(drop=True)
            if containers.is_frame_or_series(result[0])
            else result[0]
        )
        indices = find_row_indices(features, inputs[0])
    name = type(operation.first_argument).__name__ if features_position else operation.name
    for table, resampled in zip(inputs, result, strict=False):
        if (rows := operation.tags.get_row_tag(table)) is None:
            operation.tags.set_tag(resampled, ValueTag(operation.input_taints))
            continue
        has_new_rows = len(indices) > len(rows.row_ids) or (indices == SYNTHETIC_ROW_ID).any()
        description = (
            f"{name} generates training rows from the scored rows"
            if has_new_rows
            else f"{name} selects the scored rows by their labels"
        )
        taint = operation.create_taint(
            "duplicates" if has_new_rows else "filter",
            description,
            row_ids=rows.row_ids,
            uses_labels=True,
        )
        operation.tags.set_tag(
            resampled,
            select_training_rows(operation, rows.add_taints({taint}), np.asarray(indices)),
        )
    return True


def handle_fold_indices(operation: TrackedOperation) -> bool:
    """Handle a splitter's `split`."""
    rows = operation.tags.get_row_tag(operation.get_argument(1, "X"))
    if (
        operation.syntax_form != "method"
        or not hasattr(operation.first_argument, "get_n_splits")
        or rows is None
    ):
        return False
    record_split_structure(
        operation, operation.first_argument, rows, operation.get_argument(3, "groups")
    )
    index_rows = ShadowRows(
        frozenset(), np.arange(len(rows.held_out)), rows.held_out, rows.row_ids, holds_indices=True
    )
    operation.result = (
        tuple(
            operation.tags.set_tag(
                indices.copy(), select_training_rows(operation, index_rows, indices)
            )
            for indices in fold
        )
        for fold in operation.compute_result()
    )
    return True


def record_split_structure(
    operation: TrackedOperation, splitter: Any, rows: ShadowRows, groups: Any
) -> None:
    """Record a split by group or by time, so that the outer folds get the same structure."""
    profile = operation.tracker.profile
    if not operation.tracker.is_profiling:
        return
    profile.split_site = operation.site
    entry = get_catalog_entry(type(splitter), operation.tracker.catalog)
    if (
        groups is not None
        and profile.group_split is None
        and containers.get_table_length(groups) == len(rows.row_ids)
    ):
        profile.group_split = (
            operation.site,
            ColumnSample(rows.row_ids, containers.to_vector(groups)),
        )
    if entry and entry.chronological and profile.time_split is None:
        profile.time_split = operation.site, rows.row_ids
