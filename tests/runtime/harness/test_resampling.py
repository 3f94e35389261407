"""The bootstrap, the decomposition and the permutation test, against values known from theory."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from leakguard import (
    HarnessError,
    bias_variance,
    bootstrap,
    bootstrap_error,
    permutation_test,
    simulate_bias_variance,
)
from leakguard.runtime.harness.out_of_bag import BootstrapError
from leakguard.runtime.harness.permutation import PermutationTest, generate_label_permutation

NOISE = np.random.default_rng(0).normal(size=(600, 5))
BINARY_LABELS = np.arange(600) % 2


def compute_portfolio_weight(x, y):
    (var_x, covariance), (_, var_y) = np.cov(x, y)
    return (var_y - covariance) / (var_x + var_y - 2 * covariance)


def generate_linear_data(rng, row_count):
    X = rng.normal(size=(row_count, 1))
    return X, 2 * X[:, 0] + rng.normal(size=row_count)


def test_portfolio_weight_standard_error_matches_theory():
    datasets = np.random.default_rng(0).multivariate_normal(
        [0, 0], [[1, 0.5], [0.5, 1.25]], (20, 100)
    )
    results = [
        bootstrap(compute_portfolio_weight, *returns.T, resamples=150) for returns in datasets
    ]
    assert np.mean([result.estimate for result in results]) == pytest.approx(0.6, abs=0.04)
    assert np.mean([result.standard_error for result in results]) == pytest.approx(0.083, abs=0.007)
    assert sum(low < 0.6 < high for low, high in (result.interval for result in results)) >= 17


def test_vector_statistic_has_standard_error_per_component():
    result = bootstrap(pd.DataFrame.mean, pd.DataFrame(NOISE[:100, :2] * [1, 10]), resamples=200)
    assert result.standard_error == pytest.approx([0.1, 1], rel=0.2)
    low, high = result.interval
    assert (low < result.estimate).all() and (result.estimate < high).all()
    assert str(result).count(" to ") == 2 and "<svg" in result.to_html()


def test_duplicates_within_group_do_not_reduce_standard_error():
    values = pd.Series(np.repeat(NOISE[:40, 0], 9))
    result = bootstrap(pd.Series.mean, values, groups=np.arange(360) // 9, resamples=400)
    assert result.standard_error == pytest.approx(values.std() / np.sqrt(40), rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((compute_portfolio_weight, [1, 2, 3], [1, 2]), "argument 2 has 2 rows"),
        ((np.unique, [1, 2, 3]), "the same shape on every resample"),
        ((np.mean, [1, np.nan]), "undefined on the data"),
        ((lambda v: 1 / (max(v) - min(v)), [1, 2]), "failed on resample .*ZeroDivisionError"),
        (([1, 2], np.mean), "pass a function and its data"),
    ],
)
def test_invalid_statistic_or_data_is_rejected(arguments, message):
    with pytest.raises(HarnessError, match=message):
        bootstrap(*arguments)


def test_one_neighbour_errors_on_noise_match_theory():
    result = bootstrap_error(KNeighborsClassifier(1), NOISE, BINARY_LABELS, resamples=30)
    assert (result.training, result.no_information) == (0, 0.5)
    assert result.in_bag == pytest.approx(0.5 * 0.368, abs=0.015)
    assert result.point_632 == pytest.approx(0.5 * 0.632, abs=0.025)
    assert result.point_632_plus == pytest.approx(0.5, abs=0.05)
    assert result.interval[0] < 0.5 < result.interval[1]


def test_point_632_plus_matches_weighted_mean_formula():
    result = BootstrapError("", 1, 0.1, 0.2, out_of_bag=0.3, interval=(0, 1), no_information=0.5)
    weight = 0.632 / (1 - 0.368 * 0.5)
    assert result.point_632_plus == pytest.approx((1 - weight) * 0.1 + weight * 0.3)


def test_regressor_uses_squared_error_or_custom_loss():
    X, y = generate_linear_data(np.random.default_rng(0), 2000)
    squared = bootstrap_error(LinearRegression(), X, y, resamples=40)
    assert squared.point_632_plus == pytest.approx(1, abs=0.1)
    assert squared.no_information == pytest.approx(5 + 4, rel=0.1)
    absolute = bootstrap_error(LinearRegression(), X, y, loss=lambda a, b: abs(a - b), resamples=40)
    assert absolute.out_of_bag == pytest.approx(np.sqrt(2 / np.pi), abs=0.05)


def test_row_never_out_of_bag_raises_error():
    with pytest.raises(HarnessError, match="never tested"):
        bootstrap_error(GaussianNB(), NOISE, BINARY_LABELS, resamples=3)


@pytest.mark.parametrize(
    ("model", "bias_squared", "variance"),
    [(DummyRegressor(), 4, 5 / 50), (LinearRegression(), 0, 2 / 50)],
)
def test_noise_bias_and_variance_sum_to_error(model, bias_squared, variance):
    result = simulate_bias_variance(model, generate_linear_data, lambda X: 2 * X[:, 0], n_train=50)
    assert result.noise == pytest.approx(1, rel=0.05)
    assert result.bias_squared == pytest.approx(bias_squared, rel=0.05, abs=0.002)
    assert result.variance == pytest.approx(variance, rel=0.25)
    assert result.noise + result.bias_squared + result.variance == pytest.approx(
        result.error, rel=0.02
    )


def test_more_neighbours_reduce_out_of_bag_variance():
    X, y = generate_linear_data(np.random.default_rng(0), 100)
    one_neighbour, many_neighbours = (
        bias_variance(KNeighborsRegressor(k), X, y, resamples=30) for k in (1, 20)
    )
    assert one_neighbour.noise is None and one_neighbour.variance > 3 * many_neighbours.variance
    assert one_neighbour.bias_squared + one_neighbour.variance == pytest.approx(one_neighbour.error)


def test_permutation_test_repeats_feature_selection_per_permutation():
    X = np.random.default_rng(0).normal(size=(40, 300))
    model = make_pipeline(SelectKBest(k=10), GaussianNB())
    null = permutation_test(model, X, BINARY_LABELS[:40], permutations=19, cv=2)
    assert null.chance == pytest.approx(0.5, abs=0.06) and null.p_value > 0.05
    real = permutation_test(
        model, X + BINARY_LABELS[:40, None], pd.Series(BINARY_LABELS[:40]), permutations=19, cv=2
    )
    assert real.p_value == 1 / 20


def test_tied_null_score_increases_p_value():
    assert PermutationTest("accuracy", 0.1 + 0.2, [0.3, 0.2, 0.4]).p_value == 3 / 4


@given(st.lists(st.integers(0, 4), min_size=2), st.integers(0, 99))
def test_label_permutation_preserves_group_and_time_structure(groups, seed):
    groups, rows, rng = np.array(groups), np.arange(len(groups)), np.random.default_rng(seed)
    within_group_order = generate_label_permutation(rows, rng, groups=groups)
    assert sorted(within_group_order) == rows.tolist()
    assert (groups[within_group_order] == groups).all() or len(set(groups)) == len(groups)
    permuted_groups = groups[generate_label_permutation(groups, rng, groups=groups)]
    assert (
        len(set(zip(groups, permuted_groups, strict=True)))
        == len(set(groups))
        == len(set(permuted_groups))
    )
    assert (
        np.diff(generate_label_permutation(rows, rng, is_time_ordered=True)) % len(rows) == 1
    ).all()
