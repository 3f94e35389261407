"""Estimates the probability that a row recurs by chance, from the table that contains it.

Where rows collide by chance, many more pairs match partially: they agree in all but one or two
columns. Copied rows produce no such partial matches. So the estimate adds one column at a time, and
counts the pairs of distinct rows that still agree. It does not assume that the columns are
independent.
"""

import numpy as np
from scipy import sparse

from leakguard.runtime.data.tables import (
    Array,
    Codes,
    FloatArray,
    Mask,
    MixedTable,
    RowIndices,
    SparseTable,
    TableView,
    convert_to_floats,
    encode_values,
    is_zero_or_missing,
    mix_bits,
    sample_row_indices,
)

_MAX_ROWS = 256
_MAX_REFERENCE_ROWS = 2048
_MAX_COLUMNS = 64
_MAX_WORDS = 16
_COMMON_ROW_PROBABILITY = 0.99
_CONTINUOUS_COLLISION_PROBABILITY = 1e-4
"""The probability that two continuous values with many significant digits are equal."""
_SMALL_SAMPLE_SIZE = 20
_MIN_EXPECTED_REPEATS = 12
_MAX_EXPECTED_TIES = 1.5
_INFORMATION_PENALTY_NATS = 4.0
"""Subtracted from the information of the columns that no partial match is left to verify."""


class CollisionProbabilities:
    """By row id, the probability that a new row from the same distribution equals that row."""

    def __init__(self) -> None:
        self._probability_by_id: dict[int, float] = {}

    def merge_probabilities(self, other: CollisionProbabilities) -> None:
        self._probability_by_id = other._probability_by_id | self._probability_by_id

    def measure_rows(self, table: TableView, ids: Codes, candidate_mask: Mask) -> None:
        """Estimate the probabilities of the rows in `candidate_mask`, while `table` is available.

        A row keeps its first estimate.
        """
        distinct_ids, first_indices = np.unique(ids[candidate_mask], return_index=True)
        if (
            ids is not table.row_hashes
            and (self.get_probabilities(distinct_ids[:_MAX_ROWS]) < 1).any()
        ):
            # A projection makes common rows look rare, so prefer the untransformed estimates.
            return
        unmeasured = [
            (row_id, index)
            for row_id, index in zip(distinct_ids[:_MAX_ROWS].tolist(), first_indices, strict=False)
            if row_id not in self._probability_by_id
        ]
        if unmeasured:
            row_indices = np.flatnonzero(candidate_mask)[[index for _, index in unmeasured]]
            probabilities = _estimate_collision_probabilities(table, row_indices).tolist()
            self._probability_by_id.update(
                zip((row_id for row_id, _ in unmeasured), probabilities, strict=True)
            )

    def get_probabilities(self, ids: Codes) -> FloatArray:
        """Return the probability for each of `ids`, or 1 for a row that was not measured."""
        return np.array([self._probability_by_id.get(row_id, 1.0) for row_id in ids.tolist()])


def _estimate_collision_probabilities(table: TableView, row_indices: RowIndices) -> FloatArray:
    if _has_serial_numbers(table):
        return np.zeros(len(row_indices))
    reference_indices = np.arange(table.row_count)[
        sample_row_indices(table.row_count, _MAX_REFERENCE_ROWS)
    ]
    reference_indices = np.concatenate([row_indices, reference_indices])
    first_indices = np.unique(table.row_hashes[reference_indices], return_index=True)[1]
    distinct_indices = reference_indices[np.sort(first_indices)]
    sample = _select_informative_columns(table.take_rows(distinct_indices))
    codes = sample.encode_cells()
    probability, free_columns = _estimate_probability_from_partial_matches(codes)
    pair_count = len(codes) ** 2 / 2
    continuous_mask = _find_continuous_cells(
        codes[:, free_columns], sample.to_float_array()[:, free_columns]
    )
    continuous_counts = continuous_mask.sum(axis=1)
    # The partial matches already account for one continuous value, down to 1 / `pair_count`.
    probabilities = probability * np.minimum(
        1, pair_count * _CONTINUOUS_COLLISION_PROBABILITY ** np.minimum(continuous_counts, 5)
    )
    # A row of default values recurs, however much the continuous rows around it vary.
    is_discrete_outlier = (continuous_counts == 0) & (np.median(continuous_counts) > 0)
    probabilities[is_zero_or_missing(codes).all(axis=1) | is_discrete_outlier] = (
        _COMMON_ROW_PROBABILITY
    )
    probability_by_hash = dict(
        zip(table.row_hashes[distinct_indices].tolist(), probabilities.tolist(), strict=True)
    )
    return np.array(
        [probability_by_hash[row_hash] for row_hash in table.row_hashes[row_indices].tolist()]
    )


def _has_serial_numbers(table: TableView) -> bool:
    """Return whether a column holds serial numbers.

    Integers that fill most of their range with few repeats are identifiers, not random draws.
    """
    if isinstance(table, SparseTable) or table.row_count <= _SMALL_SAMPLE_SIZE:
        return False
    head = table.take_rows(slice(_MAX_ROWS)).to_float_array()
    repeat_rates = (np.diff(np.sort(head, axis=0), axis=0) == 0).mean(axis=0)
    candidate_mask = (head % 1 == 0).all(axis=0) & (repeat_rates < 0.1)
    for column_index in np.flatnonzero(candidate_mask)[:_MAX_COLUMNS]:
        values = np.unique(convert_to_floats(table.get_column(int(column_index))))
        if len(values) > _SMALL_SAMPLE_SIZE and (values % 1 == 0).all():
            slot_count = (values[-1] - values[0]) / np.diff(values).min() + 1
            expected_repeats = table.row_count + slot_count * np.expm1(
                -table.row_count / slot_count
            )
            if 4 * (table.row_count - len(values)) + _MIN_EXPECTED_REPEATS < expected_repeats:
                return True
    return False


def _estimate_probability_from_partial_matches(codes: Codes) -> tuple[float, RowIndices]:
    """Return the probability that two rows are equal, and the non-redundant column indices."""
    pair_count = max(1, len(codes) * (len(codes) - 1) // 2)
    agreement = np.array(
        [(_count_tied_pairs(column) + 0.5) / (pair_count + 0.5) for column in codes.T]
    )
    order = np.argsort(-agreement, kind="stable")
    keys, tie_counts = np.zeros(len(codes), np.uint64), [pair_count]
    for column in order:
        keys = mix_bits(keys + codes[:, column])
        if not (tie_count := _count_tied_pairs(keys)):
            break
        tie_counts.append(tie_count)
    used_count = len(tie_counts) - 1
    if used_count == len(order):
        return min(_COMMON_ROW_PROBABILITY, tie_counts[-1] / pair_count), order
    last_agreement = agreement[order[used_count]]
    agreement_bound = min(0.8, 3 * last_agreement)
    probability = min(
        _COMMON_ROW_PROBABILITY,
        (tie_counts[-1] + 1) * agreement_bound / (1 - agreement_bound) / pair_count,
    )
    if tie_counts[-1] * last_agreement > _MAX_EXPECTED_TIES:
        # These columns determine the row, so the remaining ones add no information.
        return probability, order[: used_count + 1]
    information = -np.log(agreement[order])
    remaining_information = (
        _estimate_information_ratio(tie_counts, information) * information[used_count + 1 :].sum()
    )
    penalty = _INFORMATION_PENALTY_NATS * (1 + _SMALL_SAMPLE_SIZE / len(codes))
    return probability * np.exp(-max(0.0, remaining_information - penalty)), order


def _estimate_information_ratio(tie_counts: list[int], information: FloatArray) -> float:
    """Estimate the fraction of its information that a further column adds, from the last ones."""
    middle = len(tie_counts) // 2
    nominal_information = information[middle : len(tie_counts) - 1].sum()
    return (
        float(min(0.5, np.log(tie_counts[middle] / tie_counts[-1]) / nominal_information / 2))
        if nominal_information > 2
        else 0.5
    )


def _count_tied_pairs(codes: Codes) -> int:
    counts = np.unique(codes, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def _find_continuous_cells(codes: Codes, numbers: FloatArray) -> Mask:
    """Return the mask of unique cells with over four significant digits.

    Only columns in which nearly all values are unique count.
    """
    is_unique = np.zeros(codes.shape, bool)
    for column_index, column in enumerate(codes.T):
        _, value_indices, counts = np.unique(column, return_inverse=True, return_counts=True)
        singleton_count = np.count_nonzero(counts == 1)
        if singleton_count >= max(5, 0.95 * len(counts)):
            is_unique[:, column_index] = counts[value_indices] == 1
    scaled = numbers * 10.0 ** (3 - np.floor(np.log10(np.abs(numbers))))
    return is_unique & (np.abs(scaled - np.round(scaled)) > 2e-3)  # type: ignore[no-any-return]


def _select_informative_columns(sample: TableView) -> TableView:
    """Reduce `sample` to `_MAX_COLUMNS` columns, after splitting text into its first words."""
    if isinstance(sample, MixedTable):
        sample = MixedTable(
            [words for column in sample.columns for words in _tokenize_column(column)]
        )
    if sample.column_count <= _MAX_COLUMNS:
        return sample
    if isinstance(sample, SparseTable):
        columns = np.arange(sample.column_count)
        projection = sparse.csr_array((1 + columns % 499, (columns, columns % _MAX_COLUMNS)))
        return SparseTable(sample.matrix @ projection)
    head = sample.take_rows(slice(64)).encode_cells()
    change_counts = (head[1:] != head[:-1]).sum(axis=0)
    return sample.select_columns(np.argsort(-change_counts, kind="stable")[:_MAX_COLUMNS])


def _tokenize_column(column: Array) -> list[Array]:
    if column.dtype.kind not in "OUT" or 4 * len(np.unique(encode_values(column))) < len(column):
        return [column]
    token_lists = [
        cell.split()[:_MAX_WORDS] if isinstance(cell, str) else [cell] for cell in column
    ]
    return [
        np.fromiter(
            (tokens[index] if index < len(tokens) else None for tokens in token_lists), object
        )
        for index in range(max(1, *map(len, token_lists)))
    ]
