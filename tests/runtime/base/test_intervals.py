import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakguard import HarnessError
from leakguard.runtime.base.folds import LeaveOneOutFolds, create_outer_folds
from leakguard.runtime.base.intervals import (
    compute_corrected_interval,
    compute_corrected_standard_error,
    compute_wilson_interval,
    count_independent_folds,
)

FIVE_FOLDS = create_outer_folds(100)


def test_corrected_standard_error_matches_nadeau_bengio_formula():
    scores = [1, 2, 3, 4, 5]
    error = math.sqrt((1 / 5 + 20 / 80) * 2.5)
    assert compute_corrected_standard_error(scores, FIVE_FOLDS) == pytest.approx(error)
    assert compute_corrected_interval(scores, FIVE_FOLDS)[1] == pytest.approx(
        3 + 2.7764 * error, abs=1e-3
    )


def test_corrected_variance_matches_variance_of_correlated_folds():
    k, correlation, rng = 5, 1 / 5, np.random.default_rng(0)
    shared_noise, fold_noise = rng.normal(size=(4000, 1)), rng.normal(size=(4000, k))
    scores = math.sqrt(correlation) * shared_noise + math.sqrt(1 - correlation) * fold_noise
    estimated = np.mean([compute_corrected_standard_error(row, FIVE_FOLDS) ** 2 for row in scores])
    assert estimated == pytest.approx(correlation + (1 - correlation) / k, rel=0.05)


def test_repeats_add_no_degrees_of_freedom():
    assert count_independent_folds(create_outer_folds(100, fold_count=10, repeats=7)) == 10
    assert count_independent_folds(create_outer_folds(100, fold_count=2, repeats=7)) == 5
    assert count_independent_folds(LeaveOneOutFolds(100)) == 100


def test_equal_fold_scores_give_wilson_interval_for_proportion():
    assert compute_wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    interval = compute_corrected_interval([1] * 5, FIVE_FOLDS, bounds=(0, 1), is_proportion=True)
    assert interval == pytest.approx((0.963, 1), abs=1e-3)
    interval = compute_corrected_interval(
        [1] * 5, FIVE_FOLDS, bounds=(0, 1), is_proportion=True, sample_size=15
    )
    assert interval == pytest.approx((0.796, 1), abs=1e-3)


@given(st.lists(st.floats(0, 1), min_size=5, max_size=5))
def test_interval_contains_mean_and_respects_metric_bounds(scores):
    low, high = compute_corrected_interval(scores, FIVE_FOLDS, bounds=(0, 1), is_proportion=True)
    assert 0 <= low <= np.mean(scores) <= high <= 1
    low, high = compute_corrected_interval(np.negative(scores), FIVE_FOLDS, bounds=(-math.inf, 0))
    assert low <= -np.mean(scores) <= high <= 0


@settings(max_examples=30)
@given(st.integers(2, 5), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_each_repeat_tests_every_row_once_without_splitting_groups(k, repeats, is_stratified, seed):
    groups, labels = np.arange(60) // 4, np.arange(60) % 2 if is_stratified else None
    folds = create_outer_folds(
        60, labels=labels, groups=groups, fold_count=k, repeats=repeats, random_state=seed
    )
    assert np.bincount(np.concatenate([fold.test for fold in folds])).tolist() == [repeats] * 60
    assert not any(set(groups[train]) & set(groups[test]) for train, test in folds)


def test_time_ordered_folds_train_on_earlier_rows_and_reject_repeats():
    assert all(
        train.max() < test.min() for train, test in create_outer_folds(30, is_time_ordered=True)
    )
    with pytest.raises(HarnessError, match="same in every repeat"):
        create_outer_folds(30, is_time_ordered=True, repeats=2)


def test_interval_clipped_to_integer_bounds_contains_floats():
    interval = compute_corrected_interval([0, 1, 0, 1, 1], FIVE_FOLDS, bounds=(0, 1))
    assert repr(interval) == "(0.0, 1.0)"
