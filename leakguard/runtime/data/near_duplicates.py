"""Finds test rows that are much closer to a training row than the data's density explains."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from leakguard.runtime.data.hashed_rows import match_sorted_codes
from leakguard.runtime.data.tables import (
    Array,
    Codes,
    FloatArray,
    Mask,
    RowIndices,
    SparseTable,
    TableView,
    convert_to_floats,
    encode_values,
    is_numeric,
    mix_bits,
    sample_row_indices,
)

_MAX_TREE_DIMENSIONS = 8
_SPARSE_DIMENSIONS = 64
_MAX_REFERENCE_ROWS = 512
_MAX_NEIGHBOURS = 16
_CHUNK_SIZE = 4096
_MAX_EXPECTED_FALSE_POSITIVES = 1e-3
_MIN_DISTANCE = 1e-6
_CELL_WIDTH_IN_RADII = 8
_SLOTS_PER_QUERY = 64
_TEXT_DIMENSIONS = 3
_CATEGORY_DISTANCE = 1e3
"""The distance between two categories, or between a value and a missing value."""
_WORD_PATTERN = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class NearDuplicatePairs:
    test_indices: RowIndices
    train_indices: RowIndices
    distances: FloatArray
    """Root-mean-square distances, in units of each column's spread."""


def find_near_duplicates(train: TableView, test: TableView, tolerance: float) -> NearDuplicatePairs:
    """Return the unequal pairs within `tolerance` that are too close to be explained by chance."""
    points, degrees_of_freedom = _embed_rows(train, test)
    train_points, test_points = points[: train.row_count], points[train.row_count :]
    radius = tolerance * np.sqrt(points.shape[1])
    distinct_hashes, distinct_indices = np.unique(train.row_hashes, return_index=True)
    unmatched_indices = np.flatnonzero(~match_sorted_codes(test.row_hashes, distinct_hashes))
    nearest = _find_nearest_neighbours(
        train_points, np.sort(distinct_indices), test_points[unmatched_indices], radius
    )
    test_indices, train_indices = unmatched_indices[nearest >= 0], nearest[nearest >= 0]
    distances = np.linalg.norm(test_points[test_indices] - train_points[train_indices], axis=1)
    is_near = distances <= radius
    test_indices, train_indices, distances = (
        test_indices[is_near],
        train_indices[is_near],
        distances[is_near],
    )

    reference = train_points[
        distinct_indices[sample_row_indices(len(distinct_indices), _MAX_REFERENCE_ROWS)]
    ]
    expected_counts = np.empty(len(test_indices))
    for start in range(0, len(test_indices), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        probabilities = _estimate_proximity_probabilities(
            test_points[test_indices[chunk]],
            distances[chunk],
            degrees_of_freedom[test_indices[chunk]],
            reference,
        )
        expected_counts[chunk] = probabilities * len(distinct_indices) * test.row_count
    # Once some pairs are significant, relax the threshold in proportion to their count.
    is_significant = expected_counts < 0.05 * np.count_nonzero(
        expected_counts < _MAX_EXPECTED_FALSE_POSITIVES
    )
    scale = np.sqrt(points.shape[1])
    return NearDuplicatePairs(
        test_indices[is_significant],
        train_indices[is_significant],
        distances[is_significant] / scale,
    )


def _find_nearest_neighbours(
    train_points: Array, train_indices: RowIndices, queries: Array, radius: float
) -> RowIndices:
    """Return each query's nearest point among `train_indices`, or -1 if none is within `radius`.

    Distances are measured in an orthonormal projection. That shrinks them, so it loses no pair
    within `radius`.
    """
    dimension_count = train_points.shape[1]
    if dimension_count > _MAX_TREE_DIMENSIONS:
        gaussian = np.random.default_rng(0).normal(size=(dimension_count, _MAX_TREE_DIMENSIONS))
        basis = np.linalg.qr(gaussian)[0].astype(train_points.dtype)
        train_points, queries = train_points @ basis, queries @ basis
        # A random projection scales distances by about this square root; 3 is a safety factor.
        radius *= min(1.0, 3 * np.sqrt(_MAX_TREE_DIMENSIONS / dimension_count))
    radius += _MIN_DISTANCE
    train_indices = train_indices[
        _find_points_in_marked_cells(train_points, queries, radius)[train_indices]
    ]
    train_order = train_indices[_argsort_by_grid_cell(train_points[train_indices])]
    query_indices = np.flatnonzero(
        _find_points_in_marked_cells(queries, train_points[train_order], radius)
    )
    query_order = query_indices[_argsort_by_grid_cell(queries[query_indices])]
    tree = KDTree(train_points[train_order], leafsize=32, balanced_tree=False, compact_nodes=False)
    nearest = np.full(len(queries), -1)
    nearest[query_order] = tree.query(queries[query_order], distance_upper_bound=radius)[1]
    return np.append(train_order, -1)[nearest]


def _find_points_in_marked_cells(points: Array, queries: Array, radius: float) -> Mask:
    """Return a mask that includes each of `points` that is within `radius` of a query.

    Each query marks the grid cells that its bounding box touches, in a hash table. Most points of
    a sound split are in no marked cell, which keeps the k-d tree small.
    """
    cell_width = _CELL_WIDTH_IN_RADII * radius
    weights = mix_bits(np.arange(1, points.shape[1] + 1, dtype=np.uint64))
    bit_count = (_SLOTS_PER_QUERY * len(queries) + 1).bit_length()
    shift, is_marked = np.uint64(64 - bit_count), np.zeros(2**bit_count, bool)

    def get_cells(chunk: Array, offset: float) -> Codes:
        # The 0.5 centres a cell on 0, which is the coordinate of a column's median.
        positions = chunk.astype(np.float64) / cell_width + (offset / cell_width + 0.5)
        return np.floor(positions).astype(np.int64).view(np.uint64)

    for start in range(0, len(queries), _CHUNK_SIZE):
        chunk = queries[start : start + _CHUNK_SIZE]
        low_cells = get_cells(chunk, -radius)
        is_on_boundary = low_cells != get_cells(chunk, radius)
        keys, rows = low_cells @ weights, np.arange(len(chunk))
        for column, weight in zip(is_on_boundary.T, weights, strict=True):
            indices = np.flatnonzero(column[rows])
            keys, rows = np.append(keys, keys[indices] + weight), np.append(rows, rows[indices])
        is_marked[mix_bits(keys) >> shift] = True
    chunks = (
        points[start : start + _CHUNK_SIZE] for start in range(0, len(points) + 1, _CHUNK_SIZE)
    )
    return np.concatenate(
        [is_marked[mix_bits(get_cells(chunk, 0) @ weights) >> shift] for chunk in chunks]
    )


def _argsort_by_grid_cell(points: Array) -> RowIndices:
    """Return an order that keeps neighbours adjacent, for cache locality in the k-d tree."""
    signs = np.packbits(np.hstack([points > 0, np.abs(points) > 0.7]), axis=1)
    return np.lexsort(signs.T[::-1])


def _estimate_proximity_probabilities(
    points: Array, distances: Array, degrees_of_freedom: Array, reference: Array
) -> FloatArray:
    """Estimate the probability of a new training row within `distances`, from the local density."""
    points, reference = points.astype(np.float64), reference.astype(np.float64)
    squared_distances = (
        (points**2).sum(axis=1)[:, None] - 2 * points @ reference.T + (reference**2).sum(axis=1)
    )
    neighbour_count = min(_MAX_NEIGHBOURS, len(reference))
    closest = np.sort(
        np.partition(squared_distances, neighbour_count - 1, axis=1)[:, :neighbour_count], axis=1
    )
    inner_radius, outer_radius = np.sqrt(
        np.maximum(closest[:, [neighbour_count // 2 - 1, -1]], 1e-24)
    ).T
    growth = np.log(2) / np.maximum(np.log(outer_radius / inner_radius), 1e-9)
    dimensions = np.minimum(np.maximum(0.7 * growth, 1), degrees_of_freedom)
    ratios = np.minimum(
        np.maximum(distances, _MIN_DISTANCE) / np.minimum(outer_radius, np.sqrt(points.shape[1])), 1
    )
    return neighbour_count / len(reference) * ratios**dimensions  # type: ignore[no-any-return]


def _embed_rows(train: TableView, test: TableView) -> tuple[Array, Array]:
    """Return all rows as points, and the count of uncommon values in each test row."""
    if isinstance(train, SparseTable) and isinstance(test, SparseTable):
        rows = sparse.vstack([train.matrix, test.matrix])
        points = rows @ np.random.default_rng(0).normal(
            size=(train.column_count, _SPARSE_DIMENSIONS)
        )
        return points / (points.std() or 1), np.diff(test.matrix.indptr)
    columns, degrees_of_freedom = [], np.zeros(test.row_count)
    for column_index in range(train.column_count):
        for column, is_uncommon in _embed_column(
            _concatenate_columns(train.get_column(column_index), test.get_column(column_index))
        ):
            columns.append(column.astype(np.float32))
            degrees_of_freedom += is_uncommon[train.row_count :]
    return np.array(columns).T, degrees_of_freedom


def _concatenate_columns(left: Array, right: Array) -> Array:
    has_compatible_dtypes = left.dtype.kind == right.dtype.kind or (
        is_numeric(left) and is_numeric(right)
    )
    return np.concatenate([left, right], dtype=None if has_compatible_dtypes else object)


def _embed_column(values: Array) -> list[tuple[Array, Mask]]:
    sample = values[sample_row_indices(len(values), 2048)]
    if not is_numeric(values) and np.isnan(convert_to_floats(sample)).all():
        return _embed_categorical_column(values, sample)
    return [_embed_numeric_column(values, sample)]


def _embed_numeric_column(values: Array, sample: Array) -> tuple[Array, Mask]:
    numbers = convert_to_floats(values)
    finite_sample = convert_to_floats(sample)
    finite_sample = finite_sample[np.isfinite(finite_sample)]
    if not len(finite_sample):
        return np.isfinite(numbers) * _CATEGORY_DISTANCE, np.zeros(len(values), bool)
    distinct, counts = np.unique(finite_sample, return_counts=True)
    low, centre, high = np.percentile(distinct, [16, 50, 84])
    scaled, finite_mask = (numbers - centre) / ((high - low) / 2 or 1), np.isfinite(numbers)
    scaled[~finite_mask] = np.where(numbers[~finite_mask] < 0, -1, 1) * _CATEGORY_DISTANCE
    is_varied = len(distinct) > min(50, len(finite_sample) / 2)
    return scaled, is_varied & finite_mask & (numbers != distinct[counts.argmax()])


def _embed_categorical_column(values: Array, sample: Array) -> list[tuple[Array, Mask]]:
    """Embed categories as distant points, ignoring case, whitespace and punctuation."""
    codes = encode_values(values, _normalise_text)
    is_varied = 2 * len(np.unique(encode_values(sample))) > len(sample)
    # One float32 coordinate cannot separate a million distinct strings.
    coordinates = []
    for _ in range(_TEXT_DIMENSIONS if is_varied else 1):
        codes = mix_bits(codes)
        coordinates.append((codes / 2.0**64 * _CATEGORY_DISTANCE, np.full(len(values), is_varied)))
    return coordinates


def _normalise_text(text: str) -> str:
    return " ".join(_WORD_PATTERN.findall(text.casefold()))
