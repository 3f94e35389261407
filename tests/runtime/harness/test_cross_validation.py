import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler

from leakguard import HarnessError, hold_out, k_fold, leave_one_out

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 3))
REGRESSION_TARGET = X[:, 0] ** 2 + RNG.normal(size=20)
BINARY_LABELS = np.arange(20) % 2
BAYES_ACCURACY = 0.8413  # Unit normals whose means are 2 apart.


def generate_gaussian_classes(row_count):
    y = np.arange(row_count) % 2
    return np.random.default_rng(1).normal(size=(row_count, 1)) + 2 * y[:, None], y


def test_hold_out_preserves_class_proportions():
    y = np.array([0] * 24 + [1] * 4)
    for train, test in hold_out(DummyClassifier(), np.zeros((28, 1)), y, repeats=5).folds:
        assert (np.bincount(y[train]).tolist(), np.bincount(y[test]).tolist()) == ([17, 3], [7, 1])


@pytest.mark.parametrize(
    ("scheme", "repeats"), [(hold_out, 1), (hold_out, 9), (k_fold, 1), (k_fold, 3)]
)
def test_interval_contains_bayes_accuracy(scheme, repeats):
    result = scheme(GaussianNB(), *generate_gaussian_classes(4000), repeats=repeats)
    assert result.interval[0] < BAYES_ACCURACY < result.interval[1] < result.interval[0] + 0.06


def test_single_split_standard_error_matches_test_set_size():
    y = np.random.default_rng(0).normal(size=10_000)
    result = hold_out(DummyRegressor(), y[:, None], y, scoring="neg_mean_squared_error")
    assert result.standard_error == pytest.approx(np.sqrt(2 / 3000), rel=0.35)


def test_interval_spans_metric_bounds_when_score_depends_on_one_row():
    y = np.array([0] * 24 + [1] * 4)
    assert hold_out(GaussianNB(), np.arange(28)[:, None], y, scoring="roc_auc").interval == (0, 1)


def test_unshuffled_hold_out_tests_on_last_rows():
    [(_, test)] = hold_out(Ridge(), X, REGRESSION_TARGET, shuffle=False).folds
    assert test.tolist() == list(range(14, 20))


def test_repeated_folds_match_sklearn():
    folds = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=7)
    result = k_fold(GaussianNB(), X, BINARY_LABELS, cv=4, repeats=3, random_state=7)
    assert (
        result.fold_scores.tolist()
        == cross_val_score(GaussianNB(), X, BINARY_LABELS, cv=folds).tolist()
    )


def test_leave_one_out_error_of_mean_is_variance_times_n_over_n_minus_one():
    result = leave_one_out(DummyRegressor(), X, REGRESSION_TARGET)
    assert -result.score == pytest.approx(REGRESSION_TARGET.var(ddof=1) * 20 / 19)


def assert_matches_refitting(model, X, y, scoring="neg_mean_squared_error"):
    result = leave_one_out(model, X, y, scoring=scoring)
    expected = cross_val_score(model, X, y, cv=LeaveOneOut(), scoring=scoring)
    np.testing.assert_allclose(result.fold_scores, expected, rtol=1e-6, atol=1e-12)
    return "from one fit" in result.scheme


@settings(max_examples=25)
@given(st.integers(1, 14), st.sampled_from([None, 0.01, 30]), st.booleans(), st.integers(0, 99))
def test_leverage_formula_matches_refitting(column_count, alpha, has_intercept, seed):
    X = np.random.default_rng(seed).normal(size=(10, column_count))
    model = (Ridge(alpha) if alpha else LinearRegression()).set_params(fit_intercept=has_intercept)
    uses_leverage = assert_matches_refitting(model, X, REGRESSION_TARGET[:10])
    assert uses_leverage or (alpha is None and column_count + has_intercept >= 9)


@pytest.mark.parametrize(
    ("model", "X", "uses_leverage"),
    [
        (make_pipeline(PolynomialFeatures(2), LinearRegression()), X, True),
        (
            LinearRegression(),
            pd.DataFrame(np.column_stack([X, BINARY_LABELS, 1 - BINARY_LABELS])),
            True,
        ),
        (make_pipeline(StandardScaler(), Ridge()), X, False),
        (make_pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0)), Ridge()), X, False),
        (LinearRegression(), np.column_stack([X, np.arange(20) == 3]), False),
        (make_pipeline(PolynomialFeatures(6), LinearRegression()), 150 + 40 * X[:, :1], False),
        (LinearRegression(positive=True), X, False),
        (Ridge(), sparse.csr_matrix(X), False),
    ],
)
def test_leverage_formula_is_used_only_when_exact(model, X, uses_leverage):
    assert assert_matches_refitting(model, X, REGRESSION_TARGET) == uses_leverage


def test_leverage_formula_supports_absolute_error_and_multiple_targets():
    assert assert_matches_refitting(
        Ridge(), X, np.column_stack([REGRESSION_TARGET, BINARY_LABELS]), "neg_mean_absolute_error"
    )


def test_leverage_formula_does_not_materialise_folds():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    assert leave_one_out(LinearRegression(), X[:, :1], X[:, 1]).score == pytest.approx(-1, abs=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": BINARY_LABELS[:-1]}, "X has 20 rows, y has 19 rows"),
        ({"groups": [1, 2]}, "groups has 2 rows"),
        (
            {"y": np.where(np.arange(20) == 4, np.nan, BINARY_LABELS)},
            r"y is missing \(NaN\).* row 4",
        ),
        ({"y": ["a", "b", None, "a"] * 5}, "y is missing"),
        ({"y": ["a", "b", np.nan, "a"] * 5}, "y is missing"),
        ({"y": pd.Series(["a", "b", pd.NA, "a"] * 5, dtype="string")}, "y is missing"),
        ({"y": [0] * 17 + [1] * 3}, "class 1 has 3 rows, fewer than the 5 folds"),
        ({"y": [0] * 17 + [1] * 3, "cv": StratifiedKFold(4)}, "class 1 has 3 rows"),
        ({"y": [1] * 20}, "only one class"),
        ({"y": REGRESSION_TARGET}, "fold 1 of 5: fitting LogisticRegression failed.*continuous"),
        ({"y": None}, "needs labels"),
        ({"X": np.where(X > 1, np.nan, X)}, "fold . of 5: .*NaN"),
        ({"X": [], "y": []}, "at least 2 rows"),
        ({"X": "data.csv"}, "X must be an array"),
        ({"groups": BINARY_LABELS}, "2 groups, fewer than the 5 folds"),
        ({"cv": GroupKFold(2)}, "needs groups"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 0.2}, "cv must be"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": [(range(12), range(10, 20))]}, "same rows"),
        ({"cv": KFold(2), "repeats": 2}, "repeats"),
        (
            {"y": sorted(BINARY_LABELS), "cv": KFold(5), "scoring": "roc_auc"},
            "roc_auc is undefined.*one class",
        ),
        ({"estimator": DummyClassifier(), "scoring": "precision"}, "precision is undefined"),
        ({"scoring": "roc_auc", "cv": LeaveOneOut()}, "undefined on a single test row"),
        ({"scoring": lambda model, X, y: np.nan}, "the scorer returned nan"),
        ({"scoring": "mse"}, "not a scoring name"),
        ({"scoring": ["f1", "f1"]}, "distinct names"),
        ({"scoring": accuracy_score}, r"make_scorer\(accuracy_score\)"),
        ({"sample_weight": -np.ones(20)}, "non-negative"),
        ({"sample_weight": np.ones(20), "estimator": KNeighborsClassifier()}, "no sample_weight"),
        ({"estimator": GaussianNB}, "pass an instance"),
        ({"estimator": "svm"}, "must be a scikit-learn estimator"),
        ({"estimator": StandardScaler()}, "no score method"),
        ({"estimator": lambda X, y: None}, "must return a model"),
        ({"random_state": -1}, "random_state"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_input_raises_error_naming_cause(overrides, message):
    with pytest.raises(HarnessError, match=message):
        k_fold(**{"estimator": LogisticRegression(), "X": X, "y": BINARY_LABELS, **overrides})
