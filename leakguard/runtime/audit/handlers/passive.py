"""Execution without tracking: in a library's callback, in a loop over rows, or on a container."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leakguard.catalog.methods import (
    MUTATING_METHODS,
    PRINT_CALLS,
    WRITE_CALLS,
    is_fit_method,
    is_predict_method,
)
from leakguard.runtime.audit.handlers.loops import RowLoopState, RowReplayError
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import ShadowRows, SingleRowTag, ValueTag
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

_ITEM_ACCESS_METHODS = frozenset(
    {"__getitem__", "get", "setdefault", "pop", "append", "len", "keys"}
)
_RANDOM_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


def record_reads(tracker: ShadowTracker, site: InstrumentationSite, values: Sequence[Any]) -> None:
    """Record that the current callback or loop depends on `values`, which it reads frozen."""
    for value in values if tracker.passive_taints is not None else ():
        if (tag := tracker.tags.get_tag(value)) is not None and tracker.passive_taints is not None:
            tracker.passive_taints |= tag.all_taints
            if isinstance(tag, ShadowRows) and tracker.current_loop is not None:
                tracker.current_loop.fully_read_tables.setdefault(site.site_id, (site, tag))


def execute_operation(
    tracker: ShadowTracker,
    site: InstrumentationSite,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    loop: RowLoopState | None = tracker.current_loop
    if loop is None:
        record_reads(tracker, site, args)
        return function(*args, **kwargs)
    if name in ("__getitem__", "__setitem__") and (
        resolved_args := _resolve_loop_row_arguments(loop, name, args)
    ):
        return function(*resolved_args)
    if (
        name not in ("loc", "iloc", "at", "iat", "len", "shape", "values")
        and not (name == "__getitem__" and isinstance(args[1], str))
        and name not in MUTATING_METHODS
    ):
        record_reads(tracker, site, args)
    if is_fit_method(name):
        loop.failure_reason = "it fits a model"
    if loop.is_replaying and loop.failure_reason:
        raise RowReplayError
    if loop.is_replaying and name in PRINT_CALLS | WRITE_CALLS:
        return None
    is_mutation = name in MUTATING_METHODS and bool(args)
    if is_mutation and not isinstance(args[0], int | float | np.generic | str):
        loop.undo_log.save_state(containers.unwrap_indexer(args[0]))
    if loop.is_replaying and isinstance(
        owner := getattr(function, "__self__", args and args[0]), _RANDOM_GENERATOR_TYPES
    ):
        loop.undo_log.save_state(owner)
    result = function(*args, **kwargs)
    if is_predict_method(name):
        loop.record_prediction(site, result)
    elif (
        args
        and (rows := tracker.tags.get_row_tag(args[0]))
        and (name == "values" or _is_column_access(name, args))
    ):
        key = args[1] if name == "__getitem__" else name
        tracker.tags.set_tag(
            result,
            _create_column_tag(
                rows, rows.shadow_value[key] if name != "values" else rows.shadow_value.values, key
            ),
        )
    return result


def _is_column_access(name: str, args: Sequence[Any]) -> bool:
    key = args[1] if name == "__getitem__" else name
    return isinstance(key, str) and key in getattr(args[0], "columns", ()) and name != "__setitem__"


def _create_column_tag(rows: ShadowRows, shadow: Any, name: Any) -> ShadowRows:
    return ShadowRows(
        rows.taints | rows.column_taints.get(name, frozenset()), shadow, rows.held_out, rows.row_ids
    )


def _resolve_loop_row_arguments(
    loop: RowLoopState, name: str, args: Sequence[Any]
) -> tuple[Any, ...] | None:
    owner, key, *value = args
    table = containers.unwrap_indexer(owner)
    accessor = "" if table is owner else owner.name
    resolved = loop.resolve_subscript(table, accessor, key, is_write=bool(value))
    if resolved is None:
        return None
    return getattr(resolved[0], accessor) if accessor else resolved[0], resolved[1], *value


def is_item_access(operation: TrackedOperation) -> bool:
    """Return whether `operation` accesses an item of a list, dict or tuple with no shadow value.

    The items keep their own tags, so the container need not be scanned.
    """
    if operation.name not in _ITEM_ACCESS_METHODS or not isinstance(
        operation.first_argument, list | dict | tuple
    ):
        return False
    adds_row = operation.name == "append" and isinstance(
        operation.tags.get_tag(operation.args[1]), SingleRowTag
    )
    return not operation.tags.get_row_tag(operation.first_argument) and not adds_row


def execute_item_access(operation: TrackedOperation) -> Any:
    result = operation.function(*operation.args, **operation.kwargs)
    tags = [tag for argument in operation.args[:2] if (tag := operation.tags.get_tag(argument))]
    if not tags or operation.name == "len":
        return result
    taints = tags[0].taints.union(*(tag.taints for tag in tags))
    result_tag = operation.tags.get_tag(result)
    return operation.tags.set_tag(result, ValueTag(taints)) if result_tag is None else result
