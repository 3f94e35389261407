"""Symbolic row-set operations, compared with concrete sets of row numbers."""

import random

from hypothesis import given
from hypothesis import strategies as st

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.partitions import CategorySet, Interval, Partition, PartitionKind
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.row_sets import OverlapResult, RowSet

ROW_COUNT = 2_000
N = Polynomial.from_symbol(1)
SOURCE = DataSource(CallSite("source", None, 0, None))
PERMUTATIONS = {axis: random.Random(axis).sample(range(ROW_COUNT), ROW_COUNT) for axis in (1, 2, 3)}


@st.composite
def draw_partition(draw):
    """Draw a partition and the row numbers that it selects."""
    axis = draw(st.sampled_from([0, *PERMUTATIONS]))
    low, high = sorted(draw(st.sets(st.integers(0, 4), min_size=2, max_size=2)))
    bounds = [
        None if quarter in (0, 4) else N * Polynomial.from_constant(quarter / 4)
        for quarter in (low, high)
    ]
    partition = Partition(
        PartitionKind.RANDOM if axis else PartitionKind.POSITION, axis, Interval(*bounds)
    )
    row_numbers = set(
        PERMUTATIONS.get(axis, range(ROW_COUNT))[low * ROW_COUNT // 4 : high * ROW_COUNT // 4]
    )
    if (low, high) != (0, 4) and draw(st.booleans()):
        return ~partition, set(range(ROW_COUNT)) - row_numbers
    return partition, row_numbers


@st.composite
def draw_row_set(draw):
    drawn = draw(st.lists(draw_partition(), max_size=2, unique_by=lambda pair: pair[0].axis))
    rows = RowSet.from_source(SOURCE).apply_partitions(*(partition for partition, _ in drawn))
    return rows, set(range(ROW_COUNT)).intersection(*(row_numbers for _, row_numbers in drawn))


@given(draw_row_set(), draw_row_set())
def test_definite_overlap_results_match_concrete_rows(left, right):
    overlap = left[0].compute_overlap(right[0])
    assert overlap is right[0].compute_overlap(left[0])
    if overlap is not OverlapResult.UNKNOWN:
        assert (overlap is OverlapResult.YES) == bool(left[1] & right[1])
    if left[0].is_superset_of(right[0]):
        assert left[1] >= right[1]


@given(draw_row_set(), st.integers(10, 20))
def test_split_sides_are_disjoint_subsets_of_input(generated, axis):
    partition = Partition(PartitionKind.RANDOM, axis, Interval(None, Polynomial.from_constant(0.2)))
    test, train = (
        generated[0].apply_partitions(partition),
        generated[0].apply_partitions(~partition),
    )
    assert test.is_disjoint_from(train)
    assert generated[0].overlaps(test)
    assert RowSet.union([train, test]).is_superset_of(test)


def test_overlap_of_unknown_and_random_subsets_is_unknown():
    rows = RowSet.from_source(SOURCE)
    subset = rows.apply_partitions(Partition(PartitionKind.UNKNOWN_SUBSET, 1))
    assert (
        subset.compute_overlap(rows.apply_partitions(Partition(PartitionKind.RANDOM, 2)))
        is OverlapResult.UNKNOWN
    )
    assert subset.compute_overlap(rows) is OverlapResult.YES


def test_mask_may_select_no_rows_from_one_concatenated_subset():
    first, second = RowSet.from_source(SOURCE), RowSet.from_source(DataSource(SOURCE.site))
    concatenated = RowSet.union([first, second])
    masked = concatenated.apply_partitions(Partition(PartitionKind.MASK, 1, CategorySet("test")))
    assert masked.compute_overlap(first) is OverlapResult.UNKNOWN
    assert masked.compute_overlap(concatenated) is OverlapResult.YES


@given(*[st.tuples(st.integers(-5, 5), st.integers(-5, 5))] * 2, st.integers(1, 50))
def test_polynomial_arithmetic_matches_integer_arithmetic(left, right, n):
    left_polynomial, right_polynomial = (
        N * Polynomial.from_constant(slope) + Polynomial.from_constant(offset)
        for slope, offset in (left, right)
    )
    left_value, right_value = (slope * n + offset for slope, offset in (left, right))
    difference = left_polynomial - right_polynomial
    assert (
        difference.substitute_symbol(1, Polynomial.from_constant(n)).constant_value
        == left_value - right_value
    )
    assert difference.sign in (None, (left_value > right_value) - (left_value < right_value))
