"""Uniform operations on arrays, tensors, sparse matrices, data frames, series and lists."""

import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing

BooleanMask = NDArray[np.bool_]

# Equal rows may round differently at different row indices of a matrix product.
_TOLERANCE = {"rtol": 1e-4, "atol": 1e-7}


def get_pandas() -> Any:
    """Return the pandas module, or None if it has not been imported."""
    return sys.modules.get("pandas")


def is_dataframe(value: object) -> bool:
    return get_pandas() is not None and isinstance(value, get_pandas().DataFrame)


def is_series(value: object) -> bool:
    return get_pandas() is not None and isinstance(value, get_pandas().Series)


def is_frame_or_series(value: object) -> bool:
    return is_dataframe(value) or is_series(value)


def get_polars() -> Any:
    """Return the polars module, or None if it has not been imported."""
    return sys.modules.get("polars")


def is_polars_table(value: object) -> bool:
    polars = get_polars()
    return polars is not None and isinstance(value, (polars.DataFrame, polars.Series))


def is_tensor(value: object) -> bool:
    """Return whether `value` is a tensor of PyTorch, or an eager tensor of TensorFlow."""
    torch = sys.modules.get("torch")
    return type(value).__name__ == "EagerTensor" or (
        torch is not None and isinstance(value, torch.Tensor)
    )


def from_tensor(value: Any) -> Any:
    """Return a tensor as an array, and any other value as it is."""
    if not is_tensor(value):
        return value
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def _to_tensor(array: Any, template: Any) -> Any:
    """Convert `array` to a tensor of the same library, dtype and device as `template`."""
    if hasattr(template, "new_tensor"):
        return template.new_tensor(array)
    return sys.modules["tensorflow"].convert_to_tensor(array, template.dtype)


def get_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of `value`, or `()` if it is not a table."""
    if isinstance(value, np.ndarray) or sparse.issparse(value) or is_frame_or_series(value):
        return tuple(value.shape)
    if isinstance(value, list | range) or _is_pandas_array(value):
        return (len(value),)
    return tuple(value.shape) if is_tensor(value) or is_polars_table(value) else ()


def _is_pandas_array(value: object) -> bool:
    module = get_pandas()
    return bool(module) and isinstance(value, module.Index | module.api.extensions.ExtensionArray)


def unwrap_indexer(value: Any) -> Any:
    """Return the object behind an indexer such as `frame.loc`, or else `value` itself."""
    return (
        value.obj if type(value).__name__.endswith("Indexer") and hasattr(value, "obj") else value
    )


def count_rows(value: Any) -> int:
    """Return the length of the first axis of any array-like."""
    return int(value.shape[0]) if hasattr(value, "shape") else len(value)


def get_table_length(value: Any) -> int:
    """Return the row count, or -1 if `value` is not a table to `get_shape` (a tuple, a string)."""
    return next(iter(get_shape(value)), -1)


def is_vector(value: Any) -> bool:
    shape = get_shape(value)
    if isinstance(value, list):
        return bool(value) and np.ndim(value[0]) == 0
    return len(shape) == 1 or shape[1:] == (1,)


def is_mask(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], bool | np.bool_)
    return len(get_shape(value)) == 1 and (
        getattr(dtype := getattr(value, "dtype", None), "kind", "") == "b"
        or str(dtype) in ("torch.bool", "Boolean")
    )


def to_mask(value: Any) -> BooleanMask:
    return np.asarray(value.fillna(False) if is_series(value) else value, dtype=bool)


def take_rows(value: Any, indices: Any) -> Any:
    """Return a copy of the rows at `indices`, with their pandas labels, or None for None."""
    if value is None:
        return None
    if isinstance(value, np.ndarray) or _is_pandas_array(value):
        return value[indices]
    if is_frame_or_series(value):
        return value.take(indices)
    if is_tensor(value):
        return _to_tensor(from_tensor(value)[np.asarray(indices, int)], value)
    if is_polars_table(value):
        return value[np.asarray(indices, int)]
    if isinstance(value, list | range):
        return [value[index] for index in indices]
    return value.tocsr()[indices] if sparse.issparse(value) else _safe_indexing(value, indices)


def take_and_renumber(value: Any, indices: Any, axis: int = 0) -> Any:
    """Take `indices` along `axis`. Unlike `take_rows`, restart an unnamed integer index at 0."""
    if axis == 0 or isinstance(value, list | range):
        return reset_integer_index(take_rows(value, indices))
    if is_tensor(value):
        return _to_tensor(from_tensor(value).take(indices, axis=axis), value)
    return value.tocsc()[:, indices] if sparse.issparse(value) else value.take(indices, axis=axis)


def has_integer_index(value: Any) -> bool:
    """Return whether the pandas index of `value` is unnamed and has an integer dtype."""
    return bool(value.index.name is None and value.index.dtype.kind in "iu")


def reset_integer_index(value: Any) -> Any:
    """Restart an unnamed integer index at 0, in place.

    The audit matches shadow rows by row id, so an index that only numbers the rows is not needed.
    """
    if is_frame_or_series(value) and has_integer_index(value):
        value.index = get_pandas().RangeIndex(len(value))
    return value


def concatenate_rows(parts: Sequence[Any]) -> Any:
    """Concatenate the rows of `parts` into the container type of the first."""
    first = parts[0]
    if is_frame_or_series(first):
        return reset_integer_index(get_pandas().concat(parts))
    if isinstance(first, list | range):
        return list(chain.from_iterable(parts))
    if is_tensor(first):
        return _to_tensor(np.concatenate([from_tensor(part) for part in parts]), first)
    if is_polars_table(first):
        return get_polars().concat(parts)
    if sparse.issparse(first):
        return sparse.vstack(parts, format="csr")
    if _is_pandas_array(first):
        joined = concatenate_rows([get_pandas().Series(part) for part in parts])
        return get_pandas().Index(joined) if isinstance(first, get_pandas().Index) else joined.array
    return np.concatenate(parts)


def copy_container(value: Any) -> Any:
    if hasattr(value, "clone") and get_shape(value):
        return value.clone()
    return value.copy() if hasattr(value, "copy") else value


def to_matrix(value: Any) -> NDArray[Any]:
    """Convert `value` to a dense two-dimensional array with the same row count."""
    if sparse.issparse(value):
        return np.asarray(value.toarray())
    try:
        array = np.asarray(from_tensor(value))
    except ValueError:  # Rows of different lengths.
        array = np.array([repr(row) for row in value], dtype=object)
    return array.reshape(len(array), array.size // max(len(array), 1))


def to_vector(value: Any) -> NDArray[Any]:
    return to_matrix(value)[:, 0]


def iter_columns(value: Any) -> Iterator[tuple[Any, NDArray[Any]]]:
    """Yield the name (or the index) and the values of each column."""
    if is_dataframe(value):
        yield from ((name, column.to_numpy()) for name, column in value.items())
    elif is_polars_table(value) and len(value.shape) == 2:
        yield from ((column.name, column.to_numpy()) for column in value)
    elif not sparse.issparse(value) and len(get_shape(value)) <= 2:
        yield from enumerate(to_matrix(value).T)


def find_missing(values: NDArray[Any]) -> BooleanMask:
    """Return the mask of cells that are None, NaN, NaT or `pandas.NA`."""
    if get_pandas() is not None:
        return np.asarray(get_pandas().isna(values))
    if values.dtype == object:
        return np.asarray(np.frompyfunc(_is_missing, 1, 1)(values), dtype=bool)
    return np.asarray(values != values)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, Number | np.generic) and bool(value != value))


def encode_values(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return the rank of each value among the sorted distinct values."""
    sortable = values.astype(str) if values.dtype == object else values
    return np.unique(sortable, return_inverse=True)[1].astype(np.int64)


def find_differences(left: Any, right: Any) -> BooleanMask:
    """Return the mask of differing cells. A sparse matrix counts as one column."""
    if sparse.issparse(left):
        distances = abs(left.astype(float) - right.astype(float)).sum(axis=1)
        return np.asarray(distances > _TOLERANCE["atol"]).reshape(-1, 1)
    if is_dataframe(left) and any(dtype.kind not in "fiu" for dtype in set(left.dtypes)):
        pairs = zip(iter_columns(left), iter_columns(right), strict=True)
        return np.column_stack(
            [
                _compare_arrays(left_column, right_column)
                for (_, left_column), (_, right_column) in pairs
            ]
        )
    return _compare_arrays(to_matrix(left), to_matrix(right))


def _compare_arrays(left: NDArray[Any], right: NDArray[Any]) -> BooleanMask:
    if left.dtype.kind == "f" and right.dtype.kind in "fiub":
        return np.asarray(~np.isclose(left, right, equal_nan=True, **_TOLERANCE))
    if object in (left.dtype, right.dtype):
        return np.asarray(np.frompyfunc(_is_different_object, 2, 1)(left, right), dtype=bool)
    return np.asarray((left != right) & ~(find_missing(left) & find_missing(right)))


def _is_different_object(left: Any, right: Any) -> bool:
    if left is right:
        return False
    if isinstance(left, float) and isinstance(right, float):
        return not np.isclose(left, right, equal_nan=True, **_TOLERANCE)
    return str(left) != str(right)


def compute_mean_or_mode(values: NDArray[Any]) -> Any:
    """Return the mean of floats, or the mode of any other dtype, ignoring missing values."""
    present = values[~find_missing(values)]
    if present.dtype.kind == "f":
        return present.mean()
    codes = encode_values(present)
    return present[codes == np.bincount(codes).argmax()][0]


def replace_cells(table: Any, row_mask: BooleanMask, column_index: int, values: Any) -> Any:
    """Return a copy of `table` with `values` at `row_mask` in the column at `column_index`."""
    if is_dataframe(table):
        result = table.copy()
        result.isetitem(
            column_index, replace_cells(table.iloc[:, column_index], row_mask, 0, values).array
        )
        return result
    if is_series(table):
        result = table.copy()
        result.iloc[np.flatnonzero(row_mask)] = values
        return result
    if is_polars_table(table) and len(table.shape) == 2:
        return table.with_columns(replace_cells(table.to_series(column_index), row_mask, 0, values))
    result = np.array(from_tensor(table))
    result.reshape(len(result), -1)[row_mask, column_index] = values
    if is_tensor(table):
        return _to_tensor(result, table)
    if is_polars_table(table):
        return get_polars().Series(table.name, result.tolist(), table.dtype, strict=False)
    return result.tolist() if isinstance(table, list) else result
