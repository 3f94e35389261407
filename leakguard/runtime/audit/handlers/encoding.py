"""Handlers for mappings learned from the real rows: categories, ranks, bins and imputation."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.tags import LEARNED_KINDS, ShadowRows
from leakguard.runtime.data import containers

_UNSEEN_CATEGORY_NOTE = (
    "a held-out row with a category that the training rows lack got their mean or mode"
)
_LABEL_IMPUTATION_NOTE = (
    "a held-out row cannot be imputed by its own label, so it got the training rows' mean"
)


def handle_get_dummies(operation: TrackedOperation) -> bool:
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None:
        return False
    result = operation.compute_result()
    shadow = operation.replay_on_shadows([rows], rows.held_out.row_ids, drop_first=False)
    missing_columns = result.columns.difference(shadow.columns)
    shadow = shadow.reindex(columns=result.columns, fill_value=0).astype(
        result.dtypes[missing_columns].to_dict()
    )
    column_taints = {
        name: taint_set for name, taint_set in rows.column_taints.items() if name in result.columns
    }
    taints = rows.taints.union(
        *(taint_set for name, taint_set in rows.column_taints.items() if name not in column_taints)
    )
    return operation.tag_result(
        replace(rows, shadow_value=shadow, taints=taints, column_taints=column_taints)
    )


def handle_lookup(operation: TrackedOperation) -> bool:
    """Handle `column.map(mapping)` and `column.replace(mapping)`."""
    rows = operation.tags.get_row_tag(operation.first_argument)
    mapping = operation.get_argument(1, "arg", operation.kwargs.get("func"))
    if (
        rows is None
        or not containers.is_series(operation.first_argument)
        or not isinstance(mapping, dict | type(operation.first_argument))
    ):
        return False
    result = operation.compute_result()
    shadow = operation.replay_on_shadows([rows], rows.held_out.row_ids)
    if operation.name == "replace":  # `replace` keeps values that are not in the mapping.
        shadow = shadow.where(
            rows.shadow_value.isin(operation.first_argument)
            | rows.shadow_value.isna()
            | (rows.shadow_value.dtype.kind in "fi")
        )
        shadow = shadow.infer_objects()
    frozen_inputs = [tag for _, tag in operation.row_inputs if tag is not rows]
    shadow = impute_unseen_values(
        operation,
        shadow,
        result,
        row_mask=~rows.shadow_value.isin(operation.first_argument).to_numpy(),
    )
    return operation.tag_result(
        replace(
            rows,
            shadow_value=shadow,
            taints=operation.create_learned_taints("statistic", row_tags=frozen_inputs)
            | rows.taints,
        )
    )


def impute_unseen_values(
    operation: TrackedOperation, shadow: Any, real: Any, names: Any = None, row_mask: Any = True
) -> Any:
    """Impute missing values in the columns of `shadow` that have none in `real`."""
    column_pairs = zip(containers.iter_columns(shadow), containers.iter_columns(real), strict=True)
    for index, ((name, shadow_column), (_, real_column)) in enumerate(list(column_pairs)):
        missing_mask = containers.find_missing(shadow_column) & row_mask
        if (
            (names is None or name in names)
            and missing_mask.any()
            and not containers.find_missing(real_column).any()
        ):
            shadow = containers.replace_cells(
                shadow, missing_mask, index, containers.compute_mean_or_mode(real_column)
            )
            operation.tracker.add_note(operation.site, _UNSEEN_CATEGORY_NOTE)
    return shadow


def replace_unseen_categories(operation: TrackedOperation, shadow: Any, real: Any) -> Any:
    """Replace categories in `shadow` that `real` lacks, which encoders reject, with the mode."""
    column_pairs = zip(containers.iter_columns(shadow), containers.iter_columns(real), strict=True)
    for index, ((_, shadow_column), (_, real_column)) in enumerate(list(column_pairs)):
        categories = set(map(str, real_column))
        unseen_mask = np.array([str(value) not in categories for value in shadow_column])
        if unseen_mask.any() and (
            real_column.dtype.kind != "f" or (real_column == real_column.round()).all()
        ):
            codes = containers.encode_values(real_column)
            mode = real_column[codes == np.bincount(codes).argmax()][0]
            shadow = containers.replace_cells(shadow, unseen_mask, index, mode)
            operation.tracker.add_note(operation.site, _UNSEEN_CATEGORY_NOTE)
    return shadow


def handle_column_mapping(operation: TrackedOperation) -> bool:
    """If each output column is a function of one input column, apply it to the shadow value.

    The function is learned from the real rows. This freezes `zscore`, `rank`, `qcut`, `factorize`
    and the script's own equivalents.
    """
    if (
        len(operation.row_inputs) != 1
        or operation.row_inputs[0][1].has_taint("prediction")
        or operation.row_inputs[0][1].row_axis
    ):
        return False
    (value, rows), result = operation.row_inputs[0], operation.compute_result()
    if (
        containers.get_table_length(result) != len(rows.row_ids)
        or containers.to_matrix(result).shape != containers.to_matrix(value).shape
    ):
        return False
    column_triples = zip(
        *map(containers.iter_columns, (value, result, rows.shadow_value)), strict=True
    )
    mapped_columns = [
        _map_held_out_values(inputs, outputs, shadow_inputs)
        for (_, inputs), (_, outputs), (_, shadow_inputs) in column_triples
    ]
    if not mapped_columns or any(column is None for column in mapped_columns):
        return False
    shadow = containers.take_and_renumber(result, np.zeros(len(rows.held_out), int))
    if isinstance(shadow, np.ndarray):
        shadow = np.column_stack(mapped_columns).astype(shadow.dtype).reshape(shadow.shape)
    else:
        for index, column in enumerate(mapped_columns):
            shadow = containers.replace_cells(
                shadow, np.ones(len(rows.held_out), bool), index, column
            )
    if containers.is_frame_or_series(shadow) and containers.is_frame_or_series(rows.shadow_value):
        shadow.index = rows.shadow_value.index
    is_categorical = containers.to_matrix(value).dtype.kind not in "f"
    taints = operation.create_learned_taints("vocabulary" if is_categorical else "statistic")
    return operation.tag_result(
        replace(rows, shadow_value=shadow, taints=taints, column_taints={}, holds_indices=False)
    )


def _map_held_out_values(
    inputs: NDArray[Any], outputs: NDArray[Any], shadow_inputs: NDArray[Any]
) -> Any:
    if not containers.find_differences(inputs, outputs).any():
        return shadow_inputs
    present_mask = ~containers.find_missing(inputs)
    keys, first_indices, inverse = np.unique(
        inputs[present_mask].astype(str) if inputs.dtype == object else inputs[present_mask],
        True,
        True,
    )
    values = outputs[present_mask][first_indices]
    if containers.find_differences(values[inverse], outputs[present_mask]).any():
        return None
    queries = shadow_inputs.astype(str) if inputs.dtype == object else shadow_inputs
    nearest = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
    result = values[nearest]
    if keys.dtype.kind in "fiu" and _is_monotone(values):
        result = _interpolate_values(keys, values, queries) if values.dtype.kind == "f" else result
    elif len(keys) > len(inverse) / 2 and keys.dtype.kind == "f":
        return None  # Any column is trivially a function of a column of unique values.
    else:
        result[keys[nearest] != queries] = containers.compute_mean_or_mode(outputs)
    if not present_mask.all():
        result[containers.find_missing(shadow_inputs)] = outputs[~present_mask][0]
    return result


def _is_monotone(values: NDArray[Any]) -> bool:
    if values.dtype.kind in "fiu":
        steps = np.diff(values.astype(float))
        return bool((steps >= 0).all() or (steps <= 0).all())
    return bool((values[1:] != values[:-1]).sum() == len(set(values)) - 1)


def _interpolate_values(keys: NDArray[Any], values: NDArray[Any], queries: NDArray[Any]) -> Any:
    slope = (values[-1] - values[0]) / ((keys[-1] - keys[0]) or 1)
    if np.allclose(values, values[0] + slope * (keys - keys[0])):
        return values[0] + slope * (queries - keys[0])
    return np.interp(queries, keys, values)


def handle_fillna(operation: TrackedOperation) -> bool:
    rows = operation.tags.get_row_tag(operation.first_argument)
    if rows is None or not any(input_rows is not rows for _, input_rows in operation.row_inputs):
        return False
    result = operation.compute_result()
    shadow = operation.replay_on_shadows(
        [tag for _, tag in operation.row_inputs], rows.held_out.row_ids
    )
    filled_rows = replace(rows, shadow_value=shadow).add_taints(
        operation.input_taints - rows.all_taints
    )
    return operation.tag_result(
        impute_without_labels(operation, operation.first_argument, rows, filled_rows)
        if can_impute_by_label(operation, rows) and result is not None
        else filled_rows
    )


def can_impute_by_label(operation: TrackedOperation, rows: ShadowRows) -> bool:
    """Return whether `operation` writes a learned value by a rule that depends on the label."""
    other_tags = [tag for _, tag in operation.tagged_inputs if tag is not rows]
    if (
        not operation.tracker.has_permuted_rows
        or rows.row_axis
        or len(containers.get_shape(rows.shadow_value)) > 2
    ):
        return False
    has_label_dependency = any(
        isinstance(tag, ShadowRows)
        and (tag.held_out.is_filtered_by_label or tag.is_label_dependent)
        for tag in other_tags
    )
    return has_label_dependency and any(tag.has_taint(*LEARNED_KINDS) for tag in other_tags)


def impute_without_labels(
    operation: TrackedOperation, real: Any, before: ShadowRows, after: ShadowRows
) -> ShadowRows:
    """Replace the cells of `after` that were imputed by label with the mean or mode in `real`."""
    if containers.get_shape(before.shadow_value) != containers.get_shape(after.shadow_value):
        return after
    was_dependent = before.label_dependent_cells.any(axis=0)
    newly_dependent = after.label_dependent_cells.any(axis=0) & ~was_dependent
    shadow, (original_indices, permuted_indices) = after.shadow_value, after.held_out.pair_indices
    old_columns, new_columns, real_columns = (
        list(containers.iter_columns(table)) for table in (before.shadow_value, shadow, real)
    )
    for index in np.flatnonzero(newly_dependent):
        old_column, new_column = old_columns[index][1], new_columns[index][1]
        imputed_mask = containers.find_missing(old_column) & ~containers.find_missing(new_column)
        imputed_mask[original_indices] = imputed_mask[permuted_indices] = (
            imputed_mask[original_indices] | imputed_mask[permuted_indices]
        )
        if imputed_mask.any():
            shadow = containers.replace_cells(
                shadow,
                imputed_mask,
                int(index),
                containers.compute_mean_or_mode(real_columns[index][1]),
            )
            operation.tracker.add_note(operation.site, _LABEL_IMPUTATION_NOTE)
    return replace(after, shadow_value=shadow)
