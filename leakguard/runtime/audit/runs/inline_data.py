"""Splits data that the script generates inline.

After the split point, each hook receives the training rows of a table instead of the whole table.
"""

import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.sites import SiteRegistry
from leakguard.runtime.audit.shadow.sources import RowSource
from leakguard.runtime.audit.shadow.tags import ShadowRows
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

_MAX_SEARCH_DEPTH = 3
_MAX_SEARCHED_ITEMS = 64


class InlineDataSplitter:
    def __init__(self, tracker: ShadowTracker, sites: SiteRegistry) -> None:
        assert tracker.request.split_point
        self._tracker, self._sites, self._split_point = tracker, sites, tracker.request.split_point
        self._visit_count = 0
        self._source: RowSource | None = None
        self._split_tables: dict[int, tuple[Any, Any]] = {}
        """Each whole table and its split copy, by `id`. The reference prevents reuse of the id."""

    def prepare_arguments(self, operation: TrackedOperation) -> None:
        if self._source is None:
            self._visit_count += operation.site.site_id == self._split_point.site_id
            if (
                operation.site.site_id != self._split_point.site_id
                or self._visit_count != self._split_point.visit_number
            ):
                return
            self._source = self._tracker.sources.add_source(
                self._split_point.row_count, operation.site
            )
            for name, value in [
                *self._iter_user_variables(),
                *(("", argument) for argument in operation.args),
            ]:
                self._split_reachable_tables(operation, name, value, _MAX_SEARCH_DEPTH)
            if containers.unwrap_indexer(operation.first_argument) is not operation.first_argument:
                self._rebuild_indexer(operation)
        operation.args = list(self.replace_tables(operation.args))
        operation.kwargs = dict(
            zip(operation.kwargs, self.replace_tables(list(operation.kwargs.values())), strict=True)
        )
        unsplit_tables = [
            argument
            for argument in (*operation.args, *operation.kwargs.values())
            if self._is_unsplit_table(argument)
        ]
        has_row_argument = any(
            self._tracker.tags.get_row_tag(argument)
            for argument in (*operation.args, *operation.kwargs.values())
        )
        if unsplit_tables := [
            argument
            for argument in unsplit_tables
            if has_row_argument or len(containers.get_shape(argument)) > 1
        ]:
            for value in unsplit_tables:
                self._split_table(operation, "", value)
            self.prepare_arguments(operation)

    def _rebuild_indexer(self, operation: TrackedOperation) -> None:
        """Recreate an indexer, such as `df.loc`, that was obtained just before the split point."""
        name, table = operation.first_argument.name, operation.first_argument.obj
        self._split_reachable_tables(operation, "", table, 0)
        indexer_operation = operation.derive_operation(
            name, lambda frame: getattr(frame, name), self.get_split_table(table)
        )
        indexer_operation.syntax_form = "attribute"
        operation.args[0] = self._tracker.track_operation(indexer_operation)

    def get_split_table(self, value: Any) -> Any:
        return self._split_tables.get(id(value), (value, value))[1]

    def replace_tables(self, values: Sequence[Any], depth: int = 2) -> Sequence[Any]:
        if not self._split_tables:
            return values
        replaced = [self._replace_nested_tables(value, depth) for value in values]
        return (
            values
            if all(left is right for left, right in zip(replaced, values, strict=True))
            else replaced
        )

    def _replace_nested_tables(self, value: Any, depth: int) -> Any:
        if id(value) in self._split_tables or not depth or type(value) not in (list, tuple, dict):
            return self.get_split_table(value)
        if len(value) > _MAX_SEARCHED_ITEMS:
            return value
        items = list(value.values() if isinstance(value, dict) else value)
        replaced = self.replace_tables(items, depth - 1)
        if replaced is items:
            return value
        if isinstance(value, tuple):
            return tuple(replaced)
        for key, item in zip(
            value if isinstance(value, dict) else range(len(replaced)), replaced, strict=True
        ):
            value[key] = item
        return value

    def _iter_user_variables(self) -> Iterator[tuple[str, Any]]:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_filename in self._sites.files:
                yield from {**frame.f_globals, **frame.f_locals}.items()
            frame = frame.f_back

    def _split_reachable_tables(
        self, operation: TrackedOperation, name: str, value: Any, depth: int
    ) -> None:
        if self._is_unsplit_table(value):
            if not _is_parameter_grid(value):
                self._split_table(operation, name, value)
            return
        is_user_defined = type(value).__module__ == "__main__" and hasattr(value, "__dict__")
        container = vars(value) if is_user_defined else value
        if depth and isinstance(container, dict | list | tuple) and not name.startswith("__"):
            items = (
                container.items()
                if isinstance(container, dict)
                else ((name, element) for element in container)
            )
            for key, item in list(items):
                self._split_reachable_tables(operation, str(key), item, depth - 1)

    def _is_unsplit_table(self, value: Any) -> bool:
        if containers.get_table_length(value) != self._split_point.row_count or isinstance(
            value, range
        ):
            return False
        return id(value) not in self._split_tables and self._tracker.tags.get_tag(value) is None

    def _split_table(self, operation: TrackedOperation, name: str, value: Any) -> None:
        source = self._source
        assert source
        if isinstance(value, np.ndarray) and _is_permutation(value):
            training_order = np.searchsorted(
                source.training_indices, value[np.isin(value, source.training_indices)]
            )
            shadow_rows = source.create_shadow_rows(
                np.tile(np.searchsorted(source.training_indices, source.held_out_indices), 2)
            )
            tag = ShadowRows(
                frozenset(),
                shadow_rows.shadow_value,
                shadow_rows.held_out,
                shadow_rows.row_ids[training_order],
                holds_indices=True,
            )
            split_table = self._tracker.tags.set_tag(training_order, tag)
        else:
            split_table = self._tracker.sources.register_table(value, operation.site, name, source)
        self._split_tables[id(value)] = value, split_table


def _is_permutation(values: Any) -> bool:
    return values.dtype.kind == "i" and np.array_equal(np.sort(values), np.arange(len(values)))


def _is_parameter_grid(values: Any) -> bool:
    """Return whether `values` is a linear or logarithmic grid, and so parameters, not data."""
    if not isinstance(values, np.ndarray) or values.ndim != 1 or values.dtype.kind != "f":
        return False
    scales = [values, np.log(values)] if (values > 0).all() else [values]
    return any(np.ptp(scaled) > 0 and np.allclose(np.diff(scaled, 2), 0) for scaled in scales)
