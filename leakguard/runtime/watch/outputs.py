"""The record of a transformer's output, by which its rows are recognised later."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.tables import (
    Array,
    Codes,
    DenseTable,
    Mask,
    RowIndices,
    SparseTable,
    TableView,
    encode_values,
    is_numeric,
    sample_row_indices,
)
from leakguard.runtime.watch.fits import RowTaint
from leakguard.runtime.watch.sites import BytecodeSite

MAX_PROBES = 1024
_HEAD_ROW_COUNT = 4
_MAX_MISSING_VALUE_COLUMNS = 3


class RowCodeIndex:
    """An index that finds the rows of an output by their codes."""

    def __init__(self, codes: Codes) -> None:
        self.codes = codes

    @cached_property
    def _runs(self) -> tuple[RowIndices, RowIndices, Codes]:
        order = np.argsort(self.codes)
        sorted_codes = self.codes[order]
        starts = np.flatnonzero(np.concatenate([[True], sorted_codes[1:] != sorted_codes[:-1]]))
        return order, starts, sorted_codes[starts]

    @cached_property
    def probes(self) -> frozenset[int]:
        """The lowest codes. Those that a subset contains are also among the subset's lowest."""
        return frozenset(get_lowest_codes(self.codes, MAX_PROBES))

    def find_codes(self, codes: Codes) -> RowLookup:
        order, starts, distinct = self._runs
        run_indices = np.minimum(distinct.searchsorted(codes), len(distinct) - 1)
        return RowLookup(order, starts, run_indices, distinct[run_indices] == codes)


@dataclass(frozen=True, slots=True)
class RowLookup:
    """For each row of a table, the run of sorted output rows that have its code."""

    order: RowIndices
    run_starts: RowIndices
    run_indices: RowIndices
    found_mask: Mask

    @property
    def row_indices(self) -> RowIndices:
        return self.order[self.run_starts[self.run_indices]]

    def find_fully_flagged_rows(self, flags: Mask) -> Mask:
        """Return the mask of the rows for which `flags` is set on every matching output row."""
        return (
            self.found_mask
            & np.logical_and.reduceat(flags[self.order], self.run_starts)[self.run_indices]
        )

    def find_unambiguous_rows(self, ids: Codes) -> Mask:
        ordered_ids = ids[self.order]
        min_ids = np.minimum.reduceat(ordered_ids, self.run_starts)
        return (
            self.found_mask
            & (min_ids == np.maximum.reduceat(ordered_ids, self.run_starts))[self.run_indices]
        )


@dataclass(frozen=True, slots=True)
class SignatureColumn:
    """One column of an output, which identifies it after other columns are added or dropped."""

    code_index: RowCodeIndex
    name: object
    changed_mask: Mask


@dataclass(frozen=True, eq=False)
class TransformOutput:
    site: BytecodeSite
    rows: HashedRows[RowTaint]
    code_index: RowCodeIndex
    column_count: int
    taint: RowTaint | None
    changed_mask: Mask
    """The mask of the rows that differ from the input. Only these prove that the step ran."""
    signature_columns: Sequence[SignatureColumn] = ()
    input_column_count: int = 0

    @cached_property
    def signature_codes(self) -> frozenset[int]:
        return frozenset().union(
            *(signature.code_index.probes for signature in self.signature_columns)
        )

    @cached_property
    def digest(self) -> int:
        return compute_digest(self.code_index.codes)


def compute_digest(codes: Codes) -> int:
    return hash(codes.tobytes())


def create_signature_columns(
    input_table: TableView, output_table: TableView
) -> list[SignatureColumn]:
    """Index a few columns of `output_table`, each with the mask of the values the step computed."""
    if isinstance(output_table, SparseTable) or isinstance(input_table, SparseTable):
        return []
    has_same_width = input_table.column_count == output_table.column_count
    head = (
        None
        if has_same_width
        else set(input_table.take_rows(slice(_HEAD_ROW_COUNT)).encode_cells().ravel().tolist())
    )
    signatures = []
    for index in _select_signature_indices(input_table, output_table):
        codes = encode_values(output_table.get_column(index))
        if head is None:
            changed_mask = _find_changed_rows(codes, input_table.get_column(index))
        else:
            changed_mask = np.full(
                len(codes), not head.issuperset(codes[:_HEAD_ROW_COUNT].tolist())
            )
        names = output_table.column_names or (input_table.column_names if has_same_width else None)
        signatures.append(
            SignatureColumn(RowCodeIndex(codes), names[index] if names else None, changed_mask)
        )
    return signatures


def _find_changed_rows(codes: Codes, input_column: Array) -> Mask:
    rows = sample_row_indices(len(codes), MAX_PROBES)
    if len(codes) > MAX_PROBES and (codes[rows] != encode_values(input_column[rows])).all():
        return np.ones(len(codes), bool)
    return codes != encode_values(input_column)


def _select_signature_indices(input_table: TableView, output_table: TableView) -> list[int]:
    """Select the first and middle columns, and some with missing inputs, keeping numeric ones.

    The selection is the same for every output of a step, except for the columns that show an
    imputer's effect.
    """
    columns = sorted({0, output_table.column_count // 2})
    if (
        input_table.column_count == output_table.column_count
        and isinstance(input_table, DenseTable)
        and input_table.cells.dtype.kind == "f"
    ):
        missing_mask = np.isnan(
            input_table.cells[sample_row_indices(input_table.row_count, MAX_PROBES)]
        )
        if missing_mask.any():
            columns = sorted(
                {*np.flatnonzero(missing_mask.any(axis=0))[:_MAX_MISSING_VALUE_COLUMNS], *columns}
            )
    return [index for index in columns if is_numeric(output_table.get_column(index))]


def get_lowest_codes(codes: Codes, count: int) -> list[int]:
    return (codes if len(codes) <= count else np.partition(codes, count)[:count]).tolist()  # type: ignore[no-any-return]
