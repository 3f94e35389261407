"""Handlers for iterators and unpacking, which preserve the tags of the items."""

from dataclasses import replace
from operator import getitem
from typing import Any

from leakguard.runtime.audit.handlers import data_loaders, loops
from leakguard.runtime.audit.shadow.operation import (
    AccessorTag,
    TrackedOperation,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import AggregateTag, IteratorTag, ShadowRows, ValueTag
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

_MAX_TAGGED_ITEMS = 10_000


def wrap_iterable(tracker: ShadowTracker, site: InstrumentationSite, value: Any) -> Any:
    """Return the iterable that replaces `value`, so that its items are tagged."""
    if data_loaders.is_loader(value):
        return data_loaders.TrackedLoader(TrackedOperation(tracker, site, "iter", iter, (value,)))
    tag = tracker.tags.get_tag(value)

    def get_item(key: Any, container: Any = value) -> Any:
        return tracker.track_operation(
            TrackedOperation(
                tracker, site, "__getitem__", getitem, (container, key), syntax_form="operator"
            )
        )

    if isinstance(tag, AccessorTag):
        return tracker.track_operation(
            TrackedOperation(tracker, site, "__iter__", iter, (value,), syntax_form="method")
        )
    if (
        tag is None
        or containers.is_dataframe(value)
        or containers.is_polars_table(value)
        or isinstance(value, dict | tuple)
    ):
        return value
    if isinstance(tag, AggregateTag) and containers.get_shape(value):
        array = tracker.track_operation(
            TrackedOperation(tracker, site, "array", _to_array, (value,))
        )
        return [get_item(index, array) for index in range(len(value))]
    if (
        isinstance(tag, ShadowRows)
        and (tag.row_axis or len(tag.row_ids) == 1)
        and not containers.is_frame_or_series(value)
    ):
        return [get_item(index) for index in range(len(value))]
    if type(tag) is ValueTag and 0 <= containers.get_table_length(value) <= _MAX_TAGGED_ITEMS:
        return [
            item if tracker.tags.get_tag(item) else tracker.tags.set_tag(item, tag)
            for item in value
        ]
    return value


def _to_array(table: Any) -> Any:
    return table.to_numpy() if containers.is_frame_or_series(table) else table[...]


def handle_iterator(operation: TrackedOperation) -> bool:
    """Handle iterator constructors such as `zip`, `enumerate`, `map` and `iterrows`."""
    if (
        operation.name == "map"
        and operation.syntax_form == "function"
        and len(operation.args) == 2
        and (rows := operation.tags.get_row_tag(operation.args[1]))
    ):
        function = operation.first_argument
        loop = loops.RowLoopState(operation.tracker, operation.site, operation.args[1], rows)
        mapped = loops.evaluate_comprehension(loop, lambda items: map(function, items))
        return _tag_iterator_result(operation, mapped)
    if operation.name in ("map", "items") or (
        operation.syntax_form == "method"
        and not operation.tags.get_row_tag(operation.first_argument)
    ):
        return False
    inputs = [
        operation.tags.get_row_tag(value)
        for value in (operation.args if operation.name == "zip" else operation.args[:1])
    ]
    row_tags = [rows for rows in inputs if rows]
    is_row_aligned = all(
        rows and rows.row_axis == 0 and has_same_rows(rows, row_tags[0]) for rows in inputs
    )
    if not is_row_aligned or (
        operation.syntax_form == "function" and any(map(containers.is_dataframe, operation.args))
    ):
        with operation.tracker.resume_tracking():
            operation.args = [
                wrap_iterable(operation.tracker, operation.site, value) for value in operation.args
            ]
        return not row_tags
    held_out = intersect_held_out_rows(row_tags)
    items = (
        list(operation.compute_result())
        if operation.name != "tqdm"
        else list(operation.first_argument)
    )
    shadow = (
        list(operation.replay_on_shadows(row_tags, held_out.row_ids))
        if operation.name != "tqdm"
        else list(row_tags[0].shadow_value)
    )
    if operation.name in ("enumerate", "iterrows") and operation.get_argument(1, "start", 0) == 0:
        items = loops.attach_row_counters(items, row_tags[0].row_ids)
        shadow = loops.attach_row_counters(shadow, held_out.row_ids)
    components = tuple(component for rows in row_tags for component in rows.components or (rows,))
    tag = replace(
        row_tags[0],
        shadow_value=shadow,
        held_out=held_out,
        taints=operation.input_taints,
        column_taints={},
        components=components,
    )
    return _tag_iterator_result(
        operation,
        operation.tags.set_tag(
            items, replace(tag, holds_indices=operation.name == "tqdm" and tag.holds_indices)
        ),
    )


def _tag_iterator_result(operation: TrackedOperation, items: list[Any]) -> bool:
    operation.result = iter(items)
    return operation.tag_result(IteratorTag(frozenset(), items))
