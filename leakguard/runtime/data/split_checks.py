"""Checks of a train/test split. Each returns a message with counts and examples, or None."""

from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, Never

import numpy as np

from leakguard.runtime.data.collisions import CollisionProbabilities
from leakguard.runtime.data.examples import MAX_EXAMPLES, RowFormatter, format_truncated_list
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.near_duplicates import NearDuplicatePairs, find_near_duplicates
from leakguard.runtime.data.overlap import find_overlap
from leakguard.runtime.data.tables import Array, Codes, Mask, TableView, is_numeric

DEFAULT_TOLERANCE = 0.02
_MIN_SIGNIFICANT_MATCHES = 3
_MAX_CLASS_PROPORTION_GAP = 0.05
_CLASS_PROPORTION_ALPHA = 0.01


@dataclass(frozen=True)
class SplitTables:
    """Two tables with the same columns in the same order."""

    train_table: TableView
    test_table: TableView
    format_train_row: RowFormatter
    format_test_row: RowFormatter
    train_index: Codes | None = None
    test_index: Codes | None = None

    def check_shared_rows(self) -> str | None:
        return self.describe_shared_rows(self.compute_shared_row_mask())

    def describe_shared_rows(self, shared_mask: Mask) -> str | None:
        row_indices = np.flatnonzero(shared_mask)
        if not len(row_indices):
            return None
        train_indices = (
            np.argmax(self.train_table.row_hashes == self.test_table.row_hashes[index])
            for index in row_indices[:MAX_EXAMPLES]
        )
        pairs = (
            self._format_row_pair(int(index), int(train_index), "is")
            for index, train_index in zip(row_indices, train_indices, strict=False)
        )
        summary = f"{len(row_indices):,} of {self.test_table.row_count:,} test rows"
        examples = format_truncated_list(pairs, total=len(row_indices))
        return f"{summary} are also training rows: {examples}"

    @np.errstate(all="ignore")
    def compute_shared_row_mask(self) -> Mask:
        train = HashedRows[Never](self.train_table.row_hashes, index=self.train_index)
        test = HashedRows[Never](self.test_table.row_hashes, index=self.test_index)
        equal_mask = train.match_ids(test.ids)
        # Rows that collide by chance also collide within each subset.
        is_significant = np.count_nonzero(equal_mask) >= min(
            _MIN_SIGNIFICANT_MATCHES, len(equal_mask) / 10
        )
        if not equal_mask.any() or (
            is_significant and not len(train.duplicate_ids) + len(test.duplicate_ids)
        ):
            return equal_mask
        larger_table, larger_rows, smaller_rows = (
            (self.train_table, train, test)
            if len(train) > len(test)
            else (self.test_table, test, train)
        )
        probabilities = CollisionProbabilities()
        probabilities.measure_rows(
            larger_table, larger_table.row_hashes, smaller_rows.match_ids(larger_rows.ids)
        )
        overlap = find_overlap(train, test, probabilities)
        return np.zeros(len(test), bool) if overlap is None else overlap.shared_mask

    def check_near_duplicates(
        self, tolerance: float, reported_mask: Mask | None = None
    ) -> str | None:
        """Describe the near-duplicates, except for the test rows in `reported_mask`."""
        if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
            raise ValueError(f"tolerance must be at least 0 and below 1, not {tolerance!r}")
        with np.errstate(all="ignore"):
            duplicates = find_near_duplicates(self.train_table, self.test_table, tolerance)
        if reported_mask is not None:
            is_new = ~reported_mask[duplicates.test_indices]
            duplicates = NearDuplicatePairs(
                duplicates.test_indices[is_new],
                duplicates.train_indices[is_new],
                duplicates.distances[is_new],
            )
        if not len(duplicates.test_indices):
            return None
        pairs = (
            self._format_row_pair(index, train_index, f"is {distance:.2g} from")
            for index, train_index, distance in zip(
                duplicates.test_indices[:MAX_EXAMPLES],
                duplicates.train_indices,
                duplicates.distances,
                strict=False,
            )
        )
        summary = f"{len(duplicates.test_indices):,} of {self.test_table.row_count:,} test rows"
        examples = format_truncated_list(pairs, total=len(duplicates.test_indices))
        return f"{summary} are near-duplicates of training rows: {examples}"

    def _format_row_pair(self, test_row: int, train_row: int, relation: str) -> str:
        test, train = self.format_test_row(test_row), self.format_train_row(train_row)
        return f"test {test} {relation} training {train}"


@dataclass(frozen=True)
class SplitCategories:
    """The distinct values of one column in both subsets, and each row's index among them."""

    values: list[Any]
    train_codes: Array
    test_codes: Array

    @property
    def is_continuous(self) -> bool:
        row_count = len(self.train_codes) + len(self.test_codes)
        return len(self.values) > min(20, row_count / 2) and any(
            isinstance(value, float) and not value.is_integer() for value in self.values
        )

    def count_rows(self) -> tuple[Array, Array]:
        """Return the training and test row counts of each value."""
        return np.bincount(self.train_codes, minlength=len(self.values)), np.bincount(
            self.test_codes, minlength=len(self.values)
        )


def encode_categories(name: str, train_values: Array, test_values: Array) -> SplitCategories:
    if isinstance(train_values[0], str) != isinstance(test_values[0], str):
        raise ValueError(
            f"{name} is text in only one of train and test:"
            f" {train_values.item(0)!r} and {test_values.item(0)!r}"
        )
    if is_numeric(train_values) and is_numeric(test_values):
        distinct, codes = np.unique(
            np.concatenate([train_values, test_values]), return_inverse=True
        )
        return SplitCategories(
            distinct.tolist(), codes[: len(train_values)], codes[len(train_values) :]
        )
    cells = train_values.tolist() + test_values.tolist()
    code_by_cell = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(code_by_cell.__getitem__, cells), np.intp, len(cells))
    return SplitCategories(
        list(code_by_cell), codes[: len(train_values)], codes[len(train_values) :]
    )


def check_shared_groups(groups: SplitCategories) -> str | None:
    train_counts, test_counts = groups.count_rows()
    shared = np.flatnonzero((train_counts > 0) & (test_counts > 0))
    if not len(shared):
        return None
    examples = (
        f"{groups.values[index]!r} ({train_counts[index]} training and"
        f" {test_counts[index]} test rows)"
        for index in shared[:MAX_EXAMPLES]
    )
    return (
        f"{len(shared):,} of {np.count_nonzero(test_counts):,} test groups, with"
        f" {test_counts[shared].sum():,} of {test_counts.sum():,} test rows, are also in the"
        f" training set: {format_truncated_list(examples, total=len(shared))}"
    )


def check_time_order(
    train: Array, test: Array, format_train_row: RowFormatter, gap: Any = None
) -> str | None:
    if is_numeric(train) != is_numeric(test):
        raise ValueError("time is a number in one of train and test, and a date in the other")
    test_start = test.min()
    if gap is not None and not is_numeric(train):
        if not isinstance(gap, timedelta | np.timedelta64):
            raise ValueError(f"gap must be a timedelta when the times are dates, not {gap!r}")
        gap = np.timedelta64(gap)
    late_indices = np.flatnonzero(train >= (test_start if gap is None else test_start - gap))
    if not len(late_indices):
        return None
    example_indices = late_indices[
        np.argsort(train[late_indices], kind="stable")[::-1][:MAX_EXAMPLES]
    ]
    examples = (
        f"training {format_train_row(index)} at {_format_timestamp(train[index])}"
        for index in example_indices
    )
    relation = (
        "before"
        if gap is None
        else f"more than {gap if is_numeric(train) else gap.astype('m8[us]').item()} before"
    )
    return (
        f"{len(late_indices):,} of {len(train):,} training rows are not {relation} the first test"
        f" row, at {_format_timestamp(test_start)}:"
        f" {format_truncated_list(examples, total=len(late_indices))}"
    )


def _format_timestamp(time: Any) -> str:
    return str(np.datetime_as_string(time, "auto") if isinstance(time, np.datetime64) else time)


def check_class_proportions(
    categories: SplitCategories, tolerance: float | None = None
) -> str | None:
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and below 1, not {tolerance!r}")
    classes, train, test = categories.values, categories.train_codes, categories.test_codes
    if categories.is_continuous:
        raise ValueError(f"y must hold classes, but is continuous ({len(classes):,} values)")
    train_counts, test_counts = categories.count_rows()
    train_proportions, test_proportions = train_counts / len(train), test_counts / len(test)
    differences = np.abs(train_proportions - test_proportions)
    if tolerance is None:
        is_over_limit = differences > _MAX_CLASS_PROPORTION_GAP
        is_large = is_over_limit | (differences > np.minimum(train_proportions, test_proportions))
        if not is_large.any():
            return None
        from scipy.stats import hypergeom  # Slow to import.

        distribution = hypergeom(len(train) + len(test), train_counts + test_counts, len(test))
        p_values = 2 * np.minimum(distribution.cdf(test_counts), distribution.sf(test_counts - 1))
        is_missing = is_over_limit & (np.minimum(train_counts, test_counts) == 0)
        differing_indices = np.flatnonzero(
            is_missing | is_large & (p_values < _CLASS_PROPORTION_ALPHA / len(classes))
        )
    else:
        differing_indices = np.flatnonzero(differences > tolerance + 1e-12)
    if not len(differing_indices):
        return None
    examples = (
        f"class {classes[index]!r} is {train_proportions[index]:.1%} of training and"
        f" {test_proportions[index]:.1%} of test rows"
        for index in sorted(differing_indices, key=lambda index: -differences[index])
    )
    return f"class shares differ: {format_truncated_list(examples)}"
