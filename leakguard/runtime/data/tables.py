"""A temporary view of an array, a sparse matrix or a data frame, with a hash for each row.

Numbers are compared in single precision, so a row's hash survives a change of dtype or container, a
round trip through a CSV file and the rounding error of a matrix product.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from hashlib import blake2b
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Codes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
RowIndices = NDArray[np.intp]
FloatArray = NDArray[np.float64]
Array = NDArray[Any]

_MAX_CHUNK_CELLS = 100_000
_MISSING_CODE = int(np.float32("nan").view(np.uint32))
_MISSING_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType"})


class TableView(ABC):
    """A view that references the caller's data, so it must not outlive the call that uses it."""

    def __init__(
        self, row_count: int, column_count: int, column_names: Sequence[object] | None = None
    ) -> None:
        self.row_count = row_count
        self.column_count = column_count
        self.column_names = column_names

    @cached_property
    def row_hashes(self) -> Codes:
        return self._hash_rows()

    @abstractmethod
    def _hash_rows(self) -> Codes: ...

    @abstractmethod
    def get_column(self, column_index: int) -> Array: ...

    @abstractmethod
    def take_rows(self, rows: RowIndices | slice) -> TableView: ...

    @abstractmethod
    def select_columns(self, columns: RowIndices | slice) -> TableView: ...

    def encode_cells(self) -> Codes:
        """Return a code for each cell. Equal cells have equal codes, and the code of 0 is 0."""
        return np.column_stack(
            [encode_values(self.get_column(index)) for index in range(self.column_count)]
        )

    def to_float_array(self) -> FloatArray:
        """Return the cells as floats, with NaN for those that are not numbers."""
        return np.column_stack(
            [convert_to_floats(self.get_column(index)) for index in range(self.column_count)]
        )

    def describe_column(self, column_index: int) -> str:
        return (
            f"column {column_index}"
            if self.column_names is None
            else f"column `{self.column_names[column_index]}`"
        )


class DenseTable(TableView):
    def __init__(self, cells: Array, column_names: Sequence[object] | None = None) -> None:
        super().__init__(len(cells), cells.shape[1], column_names)
        self.cells = cells

    def _hash_rows(self) -> Codes:
        weights = _generate_hash_weights(self.column_count)
        chunk_size = max(1, _MAX_CHUNK_CELLS // self.column_count)
        if self.row_count <= chunk_size:
            return np.dot(_get_float32_bits(self.cells), weights)  # type: ignore[no-any-return]
        starts = range(0, self.row_count, chunk_size)
        chunks = (_get_float32_bits(self.cells[start : start + chunk_size]) for start in starts)
        return np.concatenate([np.einsum("ij,j->i", chunk, weights) for chunk in chunks])

    def get_column(self, column_index: int) -> Array:
        return self.cells[:, column_index]

    def take_rows(self, rows: RowIndices | slice) -> TableView:
        return DenseTable(self.cells[rows], self.column_names)

    def select_columns(self, columns: RowIndices | slice) -> TableView:
        return DenseTable(self.cells[:, columns])

    def encode_cells(self) -> Codes:
        return encode_values(self.cells)

    def to_float_array(self) -> FloatArray:
        return self.cells.astype(np.float64, copy=False)


class SparseTable(TableView):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape[0], matrix.shape[1])
        self.matrix = matrix.tocsr()

    def _hash_rows(self) -> Codes:
        weights = _generate_hash_weights(self.column_count)
        terms = weights[self.matrix.indices] * _get_float32_bits(self.matrix.data)
        cumulative_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        hashes: Codes = np.diff(cumulative_sums[self.matrix.indptr])
        return hashes

    def get_column(self, column_index: int) -> Array:
        return np.ravel(self.matrix[:, [column_index]].toarray())

    def take_rows(self, rows: RowIndices | slice) -> TableView:
        return SparseTable(self.matrix[rows])

    def select_columns(self, columns: RowIndices | slice) -> TableView:
        return SparseTable(self.matrix[:, columns])

    def encode_cells(self) -> Codes:
        return encode_values(self.matrix.toarray())

    def to_float_array(self) -> FloatArray:
        return np.asarray(self.matrix.toarray(), dtype=np.float64)


class MixedTable(TableView):
    def __init__(
        self, columns: Sequence[Array], column_names: Sequence[object] | None = None
    ) -> None:
        super().__init__(len(columns[0]), len(columns), column_names)
        self.columns = columns

    def _hash_rows(self) -> Codes:
        hashes = np.zeros(self.row_count, np.uint64)
        for column, weight in zip(
            self.columns, _generate_hash_weights(self.column_count), strict=True
        ):
            hashes += encode_values(column) * weight
        return hashes

    def get_column(self, column_index: int) -> Array:
        return self.columns[column_index]

    def take_rows(self, rows: RowIndices | slice) -> TableView:
        return MixedTable([column[rows] for column in self.columns], self.column_names)

    def select_columns(self, columns: RowIndices | slice) -> TableView:
        return MixedTable([self.columns[index] for index in np.arange(self.column_count)[columns]])


def create_table_view(data: Any) -> TableView | None:
    """Return a view of `data`, or None if it is empty or reading would consume or compute it."""
    if type(data) is not np.ndarray:
        if sparse.issparse(data):
            return SparseTable(data) if data.ndim == 2 and all(data.shape) else None
        if hasattr(data, "dask") or not isinstance(data, list | tuple) | hasattr(data, "__array__"):
            return None
        if hasattr(data, "columns") and hasattr(data, "dtypes"):
            return _wrap_dataframe(data) if all(data.shape) else None
        data = _convert_to_array(data)
    if not data.ndim or not data.size:
        return None
    cells = data if data.ndim == 2 else data.reshape(len(data), -1)
    return DenseTable(cells) if is_numeric(cells) else MixedTable(list(cells.T))


def _convert_to_array(data: Any) -> Array:
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    cells = np.array(data, dtype=object)
    is_all_numbers = all(
        issubclass(cell_type, Real | np.bool_) for cell_type in set(map(type, cells.flat))
    )
    return np.array(data) if is_all_numbers else cells


def _wrap_dataframe(frame: Any) -> TableView:
    column_names = list(frame.columns)
    dtype, *other_dtypes = set(frame.dtypes)
    if not other_dtypes and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return DenseTable(frame.to_numpy(), column_names)
    columns = (column for _, column in frame.items()) if hasattr(frame, "items") else frame
    return MixedTable([np.asarray(column) for column in columns], column_names)


def encode_row_index(data: Any) -> Codes | None:
    """Return the row labels of a pandas object if they are integers or timestamps, else None."""
    if not hasattr(data, "iloc"):
        return None
    labels = np.asarray(data.index) if data.index.dtype.kind in "iuM" else None
    if labels is None or labels.dtype == object:
        return None
    return _count_nanoseconds(labels) if labels.dtype.kind == "M" else labels.astype(np.uint64)


def is_numeric(values: Array) -> bool:
    return values.dtype.kind in "biuf"


def encode_values(values: Array, normalise_text: Callable[[str], str] | None = None) -> Codes:
    if is_numeric(values):
        return _get_float32_bits(values).astype(np.uint64)
    if values.dtype.kind in "mM":
        return mix_bits(_count_nanoseconds(values))
    cells = values.tolist()
    try:
        distinct = set(cells)
    except TypeError:
        return np.fromiter(
            (_encode_cell(cell, normalise_text) for cell in cells), np.uint64, len(cells)
        )
    code_by_cell = {cell: _encode_cell(cell, normalise_text) for cell in distinct}
    return np.fromiter(map(code_by_cell.__getitem__, cells), np.uint64, len(cells))


def convert_to_floats(values: Array) -> FloatArray:
    if is_numeric(values):
        return values.astype(np.float64)
    if values.dtype.kind in "mM":
        seconds, nanoseconds = _split_seconds(values)
        return np.asarray(np.where(np.isnat(values), np.nan, seconds * 1e9 + nanoseconds))
    return np.array([cell if isinstance(cell, Real) else np.nan for cell in values], np.float64)


def _split_seconds(times: Array) -> tuple[Array, Array]:
    """Return the whole seconds and remaining nanoseconds of timestamps or durations of any unit."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64), (times - seconds).astype("m8[ns]").astype(np.int64)


def _count_nanoseconds(times: Array) -> Codes:
    """Return `times` in nanoseconds, modulo 2**64."""
    seconds, nanoseconds = (part.astype(np.uint64) for part in _split_seconds(times))
    return np.asarray(seconds * np.uint64(10**9) + nanoseconds)


def is_zero_or_missing(codes: Codes) -> Mask:
    """Return the mask of the codes of 0 and of missing values, which empty rows have in common."""
    return (codes == 0) | (codes == _MISSING_CODE)


def mix_bits(codes: Codes) -> Codes:
    """Diffuse each bit over the 64-bit word, so that sums of codes do not collide."""
    codes = codes * np.uint64(0x9E3779B97F4A7C15)
    return (codes ^ (codes >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


def sample_row_indices(row_count: int, max_count: int) -> RowIndices | slice:
    """Select at most `max_count` rows, in order, with a fixed seed.

    Unlike a fixed stride, a random sample cannot align with a period in the data.
    """
    return slice(None) if row_count <= max_count else _sample_sorted_indices(row_count, max_count)


@lru_cache(maxsize=64)
def _sample_sorted_indices(row_count: int, count: int) -> RowIndices:
    return np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))


def _encode_cell(cell: object, normalise_text: Callable[[str], str] | None) -> int:
    if not isinstance(cell, str):
        if isinstance(cell, Real | np.bool_):
            return int(np.float32(float(cell) + 0.0).view(np.uint32))
        if type(cell).__name__ in _MISSING_TYPE_NAMES:
            return _MISSING_CODE
        cell = repr(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    elif normalise_text:
        cell = normalise_text(cell)
    return int.from_bytes(blake2b(cell.encode(errors="replace"), digest_size=8).digest())


def _get_float32_bits(numbers: Array) -> NDArray[np.uint32]:
    floats = numbers.astype(np.float32)
    floats += 0  # Normalises -0.0 to 0.0.
    return floats.view(np.uint32)


@lru_cache(maxsize=16)
def _generate_hash_weights(column_count: int) -> Codes:
    return np.random.default_rng(0).integers(2**64, size=column_count, dtype=np.uint64) | np.uint64(
        1
    )
