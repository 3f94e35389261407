"""A heap with an undo log, so that both branches of an `if` start from the same state."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

MISSING: Any = object()


class HeapObject(Protocol):
    @property
    def created_at(self) -> int: ...


class HeapWrite(NamedTuple):
    owner: HeapObject
    slots: dict[Any, Any]
    key: Hashable
    value: Any


WriteSet = dict[tuple[int, Hashable], HeapWrite]


@dataclass(slots=True)
class _UndoLog:
    opened_at: int
    previous_values: WriteSet = field(default_factory=dict)


class Heap:
    def __init__(self) -> None:
        self._undo_logs: list[_UndoLog] = []

    def set_item(
        self, owner: HeapObject, slots: dict[Any, Any], key: Hashable, value: object
    ) -> None:
        # An object created inside the transaction does not exist outside it, so needs no undo.
        if self._undo_logs and owner.created_at < self._undo_logs[-1].opened_at:
            previous_values = self._undo_logs[-1].previous_values
            if (id(slots), key) not in previous_values:
                previous_values[id(slots), key] = HeapWrite(
                    owner, slots, key, slots.get(key, MISSING)
                )
        _store_slot(slots, key, value)

    def set_attribute(self, owner: HeapObject, attribute: str, value: object) -> None:
        self.set_item(owner, vars(owner), attribute, value)

    @contextmanager
    def begin_transaction(self, timestamp: int) -> Iterator[WriteSet]:
        """Roll back the body's writes on exit, and record them in the yielded `WriteSet`."""
        undo_log = _UndoLog(timestamp)
        writes: WriteSet = {}
        self._undo_logs.append(undo_log)
        try:
            yield writes
        finally:
            self._undo_logs.pop()
            for slot, previous in undo_log.previous_values.items():
                writes[slot] = previous._replace(value=previous.slots.get(previous.key, MISSING))
                _store_slot(previous.slots, previous.key, previous.value)


def _store_slot(slots: dict[Any, Any], key: Hashable, value: object) -> None:
    if value is MISSING:
        slots.pop(key, None)
    else:
        slots[key] = value
