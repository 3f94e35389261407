"""Snapshots of the objects that a block of code mutates, so that they can be restored."""

import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from leakguard.runtime.data import containers


class ReplayUndoLog:
    def __init__(self) -> None:
        self._snapshots: dict[int, tuple[Any, Any]] = {}

    def save_state(self, value: Any) -> None:
        """Take a snapshot of `value`, unless it has one. Call this before mutating `value`."""
        if id(value) not in self._snapshots:
            self._snapshots[id(value)] = value, _capture_state(value)

    def iter_snapshots(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._snapshots.values())

    def iter_list_snapshots(self) -> Iterator[tuple[list[Any], list[Any]]]:
        return (snapshot for snapshot in self._snapshots.values() if isinstance(snapshot[0], list))

    def discard_unreferenced_values(self) -> list[int]:
        """Drop the snapshots of values that only this log references, and return their ids.

        These are temporaries of the loop body, which would otherwise be scanned for every row.
        """
        unreferenced_ids = [
            key for key, snapshot in self._snapshots.items() if sys.getrefcount(snapshot[0]) <= 2
        ]
        for key in unreferenced_ids:
            del self._snapshots[key]
        return unreferenced_ids

    def undo_changes(self) -> None:
        for value, state in self._snapshots.values():
            _restore_state(value, state)


def _capture_state(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, list | dict | set | np.ndarray) or containers.is_frame_or_series(value):
        return value.copy()
    return dict(getattr(value, "__dict__", {}))


def _restore_state(value: Any, state: Any) -> None:
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, np.random.RandomState):
        value.set_state(state)
    elif isinstance(value, random.Random):
        value.setstate(state)
    elif isinstance(value, list | np.ndarray):
        value[:] = state
    elif containers.is_frame_or_series(value):
        value._update_inplace(state)
    else:
        content = value if isinstance(value, dict | set) else getattr(value, "__dict__", {})
        content.clear()
        content.update(state)
