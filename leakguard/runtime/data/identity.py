"""Associates values with objects by identity, without modifying them or keeping them alive."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

_MAX_SEQUENCES = 256


class WeakIdentityMap[Value]:
    """A `WeakKeyDictionary` for keys that cannot be hashed or compared."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[object], Value]] = {}

    def get_value(self, key: object) -> Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def set_value(self, key: object, value: Value) -> None:
        address = id(key)
        with suppress(TypeError):  # Lists and slotted objects have no weak references.
            reference = weakref.ref(key, lambda _: self._entries.pop(address, None))
            self._entries[address] = reference, value

    def discard_key(self, key: object) -> None:
        self._entries.pop(id(key), None)


@dataclass(frozen=True, slots=True, eq=False)
class TableIdentity:
    """The identity of one table. It proves overlap where row values are too common to prove it."""

    parent: TableIdentity | None = None
    has_all_parent_rows: bool = False
    """Whether the table has all the rows of `parent`, as the output of a transform does."""

    def iter_ancestors(self) -> Iterator[TableIdentity]:
        identity: TableIdentity | None = self
        while identity is not None:
            yield identity
            identity = identity.parent

    def is_superset_of(self, other: TableIdentity) -> bool:
        root = next(
            identity for identity in self.iter_ancestors() if not identity.has_all_parent_rows
        )
        return root in other.iter_ancestors()


class TableIdentityMap(WeakIdentityMap[TableIdentity]):
    """Lists and tuples have no weak references, so the latest are keyed by their items' ids."""

    def __init__(self) -> None:
        super().__init__()
        self._sequence_identities: dict[int, TableIdentity] = {}

    def get_value(self, key: object) -> TableIdentity | None:
        if isinstance(key, list | tuple):
            return self._sequence_identities.get(_hash_item_ids(key))
        return super().get_value(key)

    def set_value(self, key: object, value: TableIdentity) -> None:
        if not isinstance(key, list | tuple):
            super().set_value(key, value)
            return
        self._sequence_identities[_hash_item_ids(key)] = value
        if len(self._sequence_identities) > _MAX_SEQUENCES:
            self._sequence_identities.pop(next(iter(self._sequence_identities)), None)

    def resolve_identity(self, data: object) -> TableIdentity:
        identity = self.get_value(data)
        if identity is None:
            base = data.base if isinstance(data, np.ndarray) else None
            identity = TableIdentity(self.get_value(base))
            self.set_value(data, identity)
        return identity


def _hash_item_ids(sequence: Sequence[object]) -> int:
    return hash((id(sequence), *map(id, sequence)))
