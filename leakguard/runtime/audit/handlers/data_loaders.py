"""Handlers for PyTorch's data sets and loaders.

A data set's shadow value is a copy whose tables are replaced by their shadow values. Every batch
has all the held-out rows, weighted by the batch's size.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.handlers import constructors, networks
from leakguard.runtime.audit.handlers.indexing import select_training_rows
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.tags import ShadowRows, ValueTag
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers

_DATA_MODULE = "torch.utils.data"
_UNTRACEABLE_REASON = "audit cannot trace the rows of this data set back to the data"


def is_loader(value: object) -> bool:
    return networks.is_instance(value, _DATA_MODULE, "DataLoader")


def _is_dataset(value: object) -> bool:
    return networks.is_instance(value, _DATA_MODULE, "Dataset")


def is_dataset_operation(operation: TrackedOperation) -> bool:
    value = operation.first_argument
    module = getattr(operation.function, "__module__", None)
    return is_loader(value) or _is_dataset(value) or str(module).startswith(_DATA_MODULE)


def handle_dataset_operation(operation: TrackedOperation) -> bool:
    if not is_dataset_operation(operation):
        return False
    value = operation.first_argument
    if operation.name == "len" and _is_dataset(value):
        operation.compute_result()
        try:
            rows = _create_shadow_dataset(operation, value)
        except UntrackableOperationError:
            return True
        stand_in = operation.tags.set_tag(np.empty(len(rows.row_ids)), rows)
        count_operation = operation.derive_operation("len", len, stand_in)
        constructors.handle_row_count(count_operation)
        operation.result = count_operation.result
        return True
    if operation.name == "random_split":
        _rescale_lengths(operation)
    if is_loader(value) and operation.syntax_form == "function" and operation.name != "len":
        return False  # An iterator constructor, such as `enumerate`.
    operation.compute_result()
    return True


def _rescale_lengths(operation: TrackedOperation) -> None:
    """Rescale literal lengths, which refer to the full data, to the real rows."""
    lengths, row_count = operation.get_argument(1, "lengths"), len(operation.first_argument)
    if sum(lengths) > row_count:
        boundaries = np.cumsum([0, *lengths]) * row_count // sum(lengths)
        operation.set_argument(1, "lengths", np.diff(boundaries).tolist())


def _create_shadow_dataset(operation: TrackedOperation, dataset: Any) -> ShadowRows:
    """Return the tag that `dataset` would have, with a data set as its shadow value."""
    if networks.is_instance(dataset, _DATA_MODULE, "Subset"):
        return _select_items(
            operation, _create_shadow_dataset(operation, dataset.dataset), dataset.indices
        )
    if rows := operation.tags.get_row_tag(dataset):
        return rows
    attributes = getattr(dataset, "__dict__", {})
    nested_rows = {
        name: _create_shadow_dataset(operation, value)
        for name, value in attributes.items()
        if _is_dataset(value)
    }
    reading = operation.derive_operation("vars", dict, **attributes)
    inputs = [*(rows for _, rows in reading.row_inputs), *nested_rows.values()]
    row_count = len(dataset) if hasattr(dataset, "__len__") else -1
    has_untraced_table = any(
        containers.get_table_length(table) == row_count and not operation.tags.get_row_tag(table)
        for value in attributes.values()
        for table in (value if isinstance(value, tuple) else [value])
    )
    if (
        not inputs
        or has_untraced_table
        or len(inputs[0].row_ids) != row_count
        or not all(has_same_rows(rows, inputs[0]) for rows in inputs)
    ):
        raise UntrackableOperationError(_UNTRACEABLE_REASON, "build it from arrays or tensors")
    held_out, shadow_dataset = intersect_held_out_rows(inputs), copy(dataset)
    vars(shadow_dataset).update(
        reading.replay_on_shadows(inputs, held_out.row_ids),
        **{name: rows.shadow_value for name, rows in nested_rows.items()},
    )
    taints = reading.input_taints.union(*(rows.all_taints for rows in nested_rows.values()))
    return ShadowRows(taints, shadow_dataset, held_out, inputs[0].row_ids)


def _select_items(operation: TrackedOperation, rows: ShadowRows, indices: Any) -> ShadowRows:
    row_ids = rows.row_ids[np.asarray(indices)]
    return replace(rows, row_ids=row_ids, held_out=rows.held_out.reweight_rows(len(row_ids)))


@dataclass
class TrackedLoader:
    """An iterable over the tagged batches of the loader that is `operation`'s argument."""

    operation: TrackedOperation

    def __len__(self) -> int:
        return len(self.operation.first_argument)

    def __iter__(self) -> Iterator[Any]:
        operation, tracker = self.operation, self.operation.tracker
        is_training = networks.get_network_state(tracker).is_entering_training_loop
        loader, batch_indices = copy(operation.first_argument), list[Any]()
        rows: ShadowRows | None
        with tracker.suspend_tracking():
            try:
                rows, shadow_batch = self._load_shadow_batch(loader, is_training=is_training)
                taints = rows.all_taints
            except Exception as error:
                is_explained = isinstance(error, UntrackableOperationError)
                reason = str(error) if is_explained else f"{_UNTRACEABLE_REASON} ({error})"
                rows = shadow_batch = None
                taints = frozenset({tracker.create_untracked_taint(operation.site, reason)})
            if is_training:
                # A sampler other than these draws only some rows, which are not known in advance.
                indices = getattr(loader.sampler, "indices", slice(None))
                row_ids = None if rows is None else np.sort(rows.row_ids[indices])
                taints = networks.collect_training_taints(operation, taints, row_ids)
            elif rows is not None:
                vars(loader)["batch_sampler"] = _record_items(loader.batch_sampler, batch_indices)
            vars(loader).update(num_workers=0, timeout=0, persistent_workers=False)
            batches = iter(loader)
        while True:
            with tracker.suspend_tracking():
                if (batch := next(batches, None)) is None:
                    return
            if is_training or rows is None:
                for item, _ in networks.iter_paired_items(batch, batch):
                    tracker.tags.set_tag(item, ValueTag(taints))
            else:
                for item, shadow in networks.iter_paired_items(batch, shadow_batch):
                    item_rows = replace(rows, shadow_value=shadow, column_taints={}, taints=taints)
                    if containers.get_shape(item):
                        indices = np.asarray(batch_indices[-1])
                        tracker.tags.set_tag(
                            item, select_training_rows(operation, item_rows, indices)
                        )
            yield batch

    def _load_shadow_batch(self, loader: Any, *, is_training: bool) -> tuple[ShadowRows, Any]:
        rows = _create_shadow_dataset(self.operation, loader.dataset)
        if is_training:
            return rows, None
        if loader.batch_sampler is None:
            raise UntrackableOperationError("a loader with `batch_size=None` is not followed")
        with preserve_random_state():
            items = [rows.shadow_value[index] for index in range(len(rows.held_out))]
            return rows, loader.collate_fn(items)


def _record_items(iterable: Any, items: list[Any]) -> Iterator[Any]:
    for item in iterable:
        items[:] = [item]
        yield item
