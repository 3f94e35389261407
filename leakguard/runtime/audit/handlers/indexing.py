"""Handlers for `table[key]`.

A predicate on rows also filters the shadow value. Any other selection keeps the held-out rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import comparisons
from leakguard.runtime.audit.messages import RowIds
from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import (
    LEARNED_KINDS,
    RuntimeTaintSet,
    ShadowRows,
    SingleRowTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.data import containers

FULL_SLICE = slice(None)
_MAX_CLASSES = 30


@dataclass
class TableSubscript:
    """A parsed subscript of a table that has a shadow value."""

    operation: TrackedOperation
    table: Any
    rows: ShadowRows
    accessor: str
    """`loc`, `iloc`, or empty for a plain subscript."""

    @classmethod
    def from_operation(cls, operation: TrackedOperation) -> TableSubscript | None:
        accessors = operation.accessor_chain
        if accessors and accessors[-1].name not in ("loc", "iloc", "at", "iat"):
            return None
        table = accessors[-1].first_argument if accessors else operation.first_argument
        rows = operation.tags.get_row_tag(table)
        accessor = accessors[-1].name.replace("at", "loc") if accessors else ""
        return cls(operation, table, rows, accessor) if rows else None

    @property
    def key_parts(self) -> list[Any]:
        key = self.operation.args[1]
        if containers.is_dataframe(self.table) and not self.accessor:
            return [key] if isinstance(key, slice) or containers.is_mask(key) else [FULL_SLICE, key]
        return list(key) if isinstance(key, tuple) else [key]

    @property
    def row_key(self) -> Any:
        parts, axis = self.key_parts, self.rows.row_axis
        if len(parts) <= axis or any(part is None or part is ... for part in parts[: axis + 1]):
            return FULL_SLICE
        return parts[axis]

    @property
    def is_row_selection(self) -> bool:
        return not (isinstance(self.row_key, slice) and self.row_key == FULL_SLICE)

    @property
    def is_label_based(self) -> bool:
        is_series_lookup = containers.is_series(self.table) and not isinstance(self.row_key, slice)
        return self.accessor == "loc" or (not self.accessor and is_series_lookup)

    def replace_row_key(self, row_key: Any) -> Any:
        parts = self.key_parts
        parts[self.rows.row_axis] = row_key
        return tuple(parts) if len(parts) > 1 else parts[0]

    def get_indexer(self, table: Any) -> Any:
        return getattr(table, self.accessor) if self.accessor else table

    def compute_row_indices(self) -> Any:
        indices = np.arange(len(self.rows.row_ids))
        key = containers.from_tensor(self.row_key)
        if containers.is_frame_or_series(self.table) and (
            self.is_label_based or containers.is_series(key)
        ):
            indices_by_label = containers.get_pandas().Series(
                indices, self.table.axes[self.rows.row_axis]
            )
            if self.is_label_based or containers.is_mask(key):
                return np.asarray(indices_by_label.loc[key])
        return indices[key if isinstance(key, slice) or np.size(key) else indices[:0]]

    def rescale_row_key(self) -> None:
        """Rescale literal row indices, which refer to the full data, to the real rows."""
        fraction = self.operation.tracker.sources.compute_training_fraction(self.rows.row_ids)
        key = self.row_key
        if fraction == 1 or (self.is_label_based and not isinstance(key, slice)):
            return
        if isinstance(key, slice):
            rescaled: Any = self._rescale_slice(key, fraction)
        elif (
            containers.get_shape(key)
            and not self.operation.tags.get_row_tag(key)
            and not containers.is_tensor(key)
            and np.asarray(key).dtype.kind in "iu"
        ):
            out_of_bounds = np.asarray(key) >= len(self.rows.row_ids)
            rescaled = (
                np.asarray(key)[~out_of_bounds]
                if out_of_bounds.any() and np.ndim(key) == 1
                else key
            )
        else:
            return
        if rescaled is not key:
            self.operation.set_argument(1, "", self.replace_row_key(rescaled))

    def _rescale_slice(self, key: slice, fraction: float) -> slice:
        bounds = [bound for bound in (key.start, key.stop) if bound is not None]
        tags = [self.operation.tags.get_tag(bound) for bound in bounds]
        if not all(isinstance(bound, int | np.integer) for bound in bounds) or any(tags):
            return key
        if not bounds or max(map(abs, bounds)) < len(self.rows.row_ids) / 10:
            return key  # A small offset, such as a lag, and not a fraction of the data.
        fold_plan = self.operation.tracker.request.fold_plan
        is_horizon = -len(self.rows.row_ids) / 2 < min(bounds) <= max(bounds) < 0
        if is_horizon and fold_plan and fold_plan.is_ordered:
            return key
        start, stop = (
            bound and rescale_boundary(self.operation, self.rows, bound)
            for bound in (key.start, key.stop)
        )
        return slice(start, stop, key.step)


def rescale_boundary(operation: TrackedOperation, rows: ShadowRows, boundary: int) -> int:
    """Convert `boundary`, a row index in the full data, to an index in the real rows.

    The result is exact if `boundary` is between two sources.
    """
    sources = operation.tracker.sources
    source_indices = sources.get_source_indices(rows.row_ids)
    fractions = np.array(
        [*(len(source.training_indices) / source.row_count for source in sources), np.nan]
    )[source_indices]
    fractions = np.nan_to_num(fractions, nan=sources.compute_training_fraction(rows.row_ids))
    cumulative_counts = np.cumsum(1 / fractions[:: np.sign(boundary)])
    return int(np.sign(boundary) * np.searchsorted(cumulative_counts, abs(boundary) + 1e-6))


def handle_getitem(operation: TrackedOperation) -> bool:
    subscript = TableSubscript.from_operation(operation)
    if subscript is None or not subscript.is_row_selection:
        return False
    key, key_rows = subscript.row_key, operation.tags.get_row_tag(subscript.row_key)
    is_mask = containers.is_mask(key)
    if key_rows and not (is_mask or key_rows.holds_indices):
        return False  # A lookup, or a mask of cells.
    if (
        is_mask
        and key_rows
        and (rescaled_mask := _rescale_cutoff_mask(operation, containers.to_mask(key))) is not None
    ):
        operation.set_argument(1, "", subscript.replace_row_key(key := rescaled_mask))
    subscript.rescale_row_key()
    operation.compute_result()
    indices = subscript.compute_row_indices()
    column_keys = [
        rows
        for part in subscript.key_parts
        if part is not key and (rows := operation.tags.get_row_tag(part))
    ]
    rows = subscript.rows
    if (isinstance(key, slice) or is_mask) and len(indices) and indices[0] == 0:
        operation.tracker.sliced_tables[operation.site.site_id] = subscript.table, rows
    if column_keys:
        shadow = rows.shadow_value[
            np.arange(len(rows.held_out)), column_keys[0].get_shadow_rows(rows.held_out.row_ids)
        ]
        cell_rows = replace(rows, shadow_value=shadow, taints=operation.input_taints)
        taints = comparisons.create_comparison_taints(
            operation.tracker, operation.site, "score", [rows, column_keys[0]]
        )
        return operation.tag_result(cell_rows.add_taints(taints))
    selected_rows = select_rows(operation, rows, np.ravel(indices), key)
    if len(subscript.key_parts) > 1:
        parts = [np.ravel(part) if np.ndim(indices) == 2 else part for part in subscript.key_parts]
        parts[rows.row_axis] = FULL_SLICE
        selected_rows = _select_columns(
            operation,
            selected_rows,
            subscript.get_indexer(selected_rows.shadow_value)[tuple(parts)],
            parts,
        )
    if np.ndim(indices) == 0:
        return _tag_single_row(operation, selected_rows)
    if (
        containers.get_shape(operation.result)[1:]
        != containers.get_shape(selected_rows.shadow_value)[1:]
        and rows.row_axis == 0
    ):
        raise UntrackableOperationError("this subscript selects cells, not rows")
    return operation.tag_result(selected_rows)


def _rescale_cutoff_mask(
    operation: TrackedOperation, mask: containers.BooleanMask
) -> containers.BooleanMask | None:
    """Return `mask` with its cutoff moved to the profiled fraction of the rows, or None.

    This applies to ordered outer folds, where a fixed date may be later than every training row.
    """
    tracker, site_id = operation.tracker, operation.site.site_id
    if tracker.is_profiling:
        transitions = np.flatnonzero(mask[1:] != mask[:-1])
        if len(transitions) == 1 and not tracker.visit_counts["cutoff", site_id]:
            tracker.profile.cutoffs[site_id] = (transitions[0] + 1) / len(mask), bool(mask[0])
        else:
            tracker.profile.cutoffs.pop(site_id, None)  # Not a single cutoff, as in a loop.
        tracker.visit_counts["cutoff", site_id] += 1
    fold_plan = tracker.request.fold_plan
    if not (
        tracker.has_permuted_rows
        and fold_plan
        and fold_plan.is_ordered
        and site_id in fold_plan.cutoffs
    ):
        return None
    fraction, first_value = fold_plan.cutoffs[site_id]
    return np.asarray((np.arange(len(mask)) < fraction * len(mask)) == first_value)


def _tag_single_row(operation: TrackedOperation, selected_rows: ShadowRows) -> bool:
    if selected_rows.holds_indices or selected_rows.row_axis:
        return False
    return operation.tag_result(
        SingleRowTag(
            operation.create_learned_taints("statistic", row_tags=[selected_rows]), selected_rows
        )
    )


def _select_columns(
    operation: TrackedOperation, rows: ShadowRows, shadow: Any, key_parts: list[Any]
) -> ShadowRows:
    names = [shadow.name] if containers.is_series(shadow) else getattr(shadow, "columns", ())
    column_taints = {name: taints for name, taints in rows.column_taints.items() if name in names}
    taints = rows.taints.union(
        *(tag.all_taints for _, tag in operation.tags.find_tagged_values(key_parts))
    )
    if not containers.is_dataframe(shadow):
        taints, column_taints = taints.union(*column_taints.values()), {}
    return replace(rows, shadow_value=shadow, taints=taints, column_taints=column_taints)


def select_rows(
    operation: TrackedOperation, rows: ShadowRows, indices: RowIds, key: Any = None
) -> ShadowRows:
    """Return the tag of the real rows at `indices`, which `key` selected."""
    key_rows, tag = operation.tags.get_row_tag(key), operation.tags.get_tag(key)
    taints: RuntimeTaintSet = tag.all_taints if tag else frozenset()
    if key_rows is None:
        if (
            rows.has_taint("prediction")
            and tag
            and tag.has_taint("statistic")
            and filter_taints(taints, "model")
        ):
            raise UntrackableOperationError(
                "the scored rows are selected by the rank of their predictions"
            )
        return select_training_rows(operation, rows, indices).add_taints(
            filter_taints(taints, "untracked", "filter")
        )
    if key_rows.holds_indices:
        matching_rows = rows.filter_shadow_rows(
            np.isin(rows.held_out.row_ids, key_rows.held_out.row_ids)
        )
        if key_rows.held_out.is_exempt or len(indices) != len(key_rows.row_ids):
            return select_training_rows(operation, matching_rows, indices).add_taints(
                filter_taints(taints, "filter", "untracked")
            )
        return replace(matching_rows, row_ids=rows.row_ids[indices])
    return apply_row_filter(operation, rows, indices, key_rows)


def apply_row_filter(
    operation: TrackedOperation, rows: ShadowRows, indices: RowIds, mask: ShadowRows
) -> ShadowRows:
    keep_mask = np.isin(
        rows.held_out.row_ids, mask.held_out.row_ids[containers.to_mask(mask.shadow_value)]
    )
    filtered_rows = replace(rows.filter_shadow_rows(keep_mask), row_ids=rows.row_ids[indices])
    filtered_rows = replace(
        filtered_rows, held_out=replace(filtered_rows.held_out, is_exempt=False)
    )
    mask_taints = filter_taints(mask.all_taints, "untracked", "time_series")
    if rows.has_taint("prediction") != mask.has_taint("prediction") and _is_binary_vector(rows):
        mask_taints |= comparisons.create_comparison_taints(
            operation.tracker, operation.site, "score", [rows, mask]
        )
    if rows.has_taint("prediction") and not mask.has_taint("prediction", "random"):
        return filtered_rows.add_taints(mask_taints)
    if mask.has_taint("random") and not mask.is_label_dependent:
        return select_training_rows(operation, rows, indices).add_taints(mask_taints)
    if mask.is_label_dependent and not _is_class_filter(operation, mask):
        description = "rows are dropped by a rule that reads their labels"
        filter_taint = operation.create_taint(
            "filter", description, row_ids=rows.row_ids, uses_labels=True
        )
        return select_training_rows(operation, rows, indices).add_taints({filter_taint})
    fold_plan = operation.tracker.request.fold_plan
    has_structured_folds = fold_plan is not None and (
        fold_plan.is_ordered or fold_plan.groups is not None
    )
    if (
        has_structured_folds
        and not mask.is_label_dependent
        and (_is_group_mask(mask) or not filtered_rows.held_out.original_count)
    ):
        # The script's own split by group or time.
        return select_training_rows(operation, rows, indices).add_taints(mask_taints)
    return filtered_rows.add_taints(mask_taints)


def _is_group_mask(mask: ShadowRows) -> bool:
    return mask.has_taint("vocabulary") and not mask.has_taint(*LEARNED_KINDS)


def _is_binary_vector(rows: ShadowRows) -> bool:
    return (
        containers.is_vector(rows.shadow_value)
        and len(set(containers.to_vector(rows.shadow_value).tolist())) <= 2
    )


def _is_class_filter(operation: TrackedOperation, mask: ShadowRows) -> bool:
    """Return whether `mask` depends only on the label, and so selects the task's classes."""
    labels = [
        operation.tracker.sources.labels_by_id.get(row_id)
        for row_id in mask.held_out.row_ids.tolist()
    ]
    label_mask_pairs = set(zip(labels, containers.to_mask(mask.shadow_value).tolist(), strict=True))
    if len(label_mask_pairs) > len(set(labels)):
        return False
    return len(label_mask_pairs) <= _MAX_CLASSES or not mask.has_taint(*LEARNED_KINDS)


def select_training_rows(
    operation: TrackedOperation, rows: ShadowRows, indices: RowIds
) -> ShadowRows:
    """Return the tag of the real rows at `indices`, keeping all held-out rows of their sources."""
    row_ids = np.where(indices >= 0, rows.row_ids[indices], -1) if len(rows.row_ids) else indices
    sources = operation.tracker.sources
    keep_mask = np.ones(len(rows.held_out), bool)
    if len(sources) > 1 and (row_ids >= 0).any():
        keep_mask = np.isin(
            sources.get_source_indices(rows.held_out.row_ids), sources.get_source_indices(row_ids)
        )
    filtered_rows = rows.filter_shadow_rows(keep_mask)
    if operation.tracker.profile.split_site is None and len(row_ids) < len(rows.row_ids):
        operation.tracker.profile.split_site = operation.site
    result = replace(
        filtered_rows, row_ids=row_ids, held_out=filtered_rows.held_out.reweight_rows(len(row_ids))
    )
    return result.add_taints(create_duplicate_taints(operation, row_ids, [rows]))


def create_duplicate_taints(
    operation: TrackedOperation, row_ids: RowIds, inputs: list[ShadowRows]
) -> RuntimeTaintSet:
    """Return a taint if `row_ids` has duplicate or synthetic rows, and otherwise none."""
    if not operation.tracker.request.traces_leaks or any(
        rows.has_taint("duplicates") for rows in inputs
    ):
        return frozenset()
    if (row_ids >= 0).all() and len(np.unique(row_ids)) == len(row_ids):
        return frozenset()
    input_ids = np.concatenate([rows.row_ids for rows in inputs])
    description = f"{operation.display_name} puts copies of the scored rows among the training rows"
    return frozenset({operation.create_taint("duplicates", description, row_ids=input_ids)})


def handle_where(operation: TrackedOperation) -> bool:
    """Handle `np.where(mask)`, whose row indices select the same rows as the mask."""
    mask = operation.tags.get_row_tag(operation.first_argument)
    if (
        mask is None
        or len(operation.args) > 1
        or not containers.is_mask(operation.first_argument)
        or operation.name == "argwhere"
    ):
        return False
    result = operation.compute_result()
    indices = result[0] if isinstance(result, tuple) else result
    all_rows = replace(
        mask, shadow_value=np.arange(len(mask.held_out)), taints=frozenset(), holds_indices=True
    )
    selected_rows = apply_row_filter(operation, all_rows, indices, mask)
    operation.tags.set_tag(
        indices, replace(selected_rows, taints=exclude_taints(selected_rows.taints, "comparison"))
    )
    return True
