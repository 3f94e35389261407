"""Rows identified by their hashes, with taints of a type that the caller chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from leakguard.runtime.data.identity import TableIdentity
from leakguard.runtime.data.tables import Codes, Mask, RowIndices

_MAX_UNSORTED_QUERIES = 2048


@dataclass(eq=False)
class HashedRows[TaintT]:
    ids: Codes
    """The hash of each row before any transform that the watch observed."""
    identity: TableIdentity = field(default_factory=TableIdentity)
    index: Codes | None = None
    taints: Mapping[TaintT, Mask] = field(default_factory=dict)
    """For each step that transformed these rows, the mask of the rows that it was fitted on."""
    has_ambiguous_taints: bool = False
    """Whether `taints` was inferred from values so common that other rows could have them too."""
    _last_lookup: tuple[Codes, Mask] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def sorted_ids(self) -> Codes:
        return np.sort(self.ids)

    @cached_property
    def duplicate_ids(self) -> Codes:
        """The sorted ids that repeat, once for each occurrence after the first."""
        return self.sorted_ids[1:][self.sorted_ids[1:] == self.sorted_ids[:-1]]

    @property
    def checksum(self) -> int:
        """A checksum of `ids` that does not depend on their order."""
        return int(self.ids.sum())

    def match_ids(self, ids: Codes) -> Mask:
        if self._last_lookup is None or self._last_lookup[0] is not ids:
            self._last_lookup = ids, match_sorted_codes(ids, self.sorted_ids)
        return self._last_lookup[1]

    def has_same_rows(self, other: HashedRows[TaintT]) -> bool:
        return len(self) == len(other) and bool((self.sorted_ids == other.sorted_ids).all())

    def take_rows(self, indices: RowIndices) -> HashedRows[TaintT]:
        index = None if self.index is None else self.index[indices]
        taints = {taint: fitted_mask[indices] for taint, fitted_mask in self.taints.items()}
        return HashedRows(
            self.ids[indices],
            TableIdentity(self.identity),
            index,
            taints,
            self.has_ambiguous_taints,
        )

    @staticmethod
    def concatenate_rows(parts: Sequence[HashedRows[TaintT]]) -> HashedRows[TaintT]:
        if len(parts) == 1:
            return parts[0]
        taints = {
            taint: np.concatenate(
                [part.taints.get(taint, np.zeros(len(part), bool)) for part in parts]
            )
            for taint in dict.fromkeys(taint for part in parts for taint in part.taints)
        }
        ids = np.concatenate([part.ids for part in parts])
        return HashedRows(
            ids,
            taints=taints,
            has_ambiguous_taints=any(part.has_ambiguous_taints for part in parts),
        )


def match_sorted_codes(codes: Codes, sorted_codes: Codes) -> Mask:
    # `searchsorted` is several times faster on sorted queries.
    if len(codes) > _MAX_UNSORTED_QUERIES:
        queries = np.sort(codes)
        sorted_codes = queries[
            sorted_codes.take(sorted_codes.searchsorted(queries), mode="clip") == queries
        ]
        if len(sorted_codes) in (0, len(codes)):
            return np.full(len(codes), bool(len(sorted_codes)))
    return sorted_codes.take(sorted_codes.searchsorted(codes), mode="clip") == codes
