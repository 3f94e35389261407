"""Intervals, pooled scores, several metrics, time-series gaps and routed weights."""

import numpy as np
import pytest
from scipy import stats
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

import leakguard
from leakguard import HarnessError, k_fold, leave_one_out
from leakguard.runtime.base.intervals import compute_wilson_interval

X, y = make_classification(30, 4, flip_y=0.2, random_state=0)
X_regression, y_regression = make_regression(30, 3, noise=30, random_state=0)


class FirstColumnClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize(
    ("options", "expected_trial_count"),
    [
        ({"scoring": "accuracy"}, 300),
        ({"scoring": "recall"}, 15),
        ({"scoring": "precision"}, 15),
        ({"scoring": "matthews_corrcoef"}, 15),
        ({"scoring": metrics.make_scorer(metrics.recall_score, pos_label=0)}, 285),
        ({"scoring": lambda model, X, y: model.score(X, y)}, 15),
        ({"groups": np.arange(300) // 20}, 15),
    ],
)
def test_perfect_score_has_interval_of_effective_sample_size(options, expected_trial_count):
    labels = (np.arange(300) % 20 == 0).astype(int)
    result = k_fold(FirstColumnClassifier(), labels[:, None], labels, **options)
    assert result.interval == pytest.approx(compute_wilson_interval(1, expected_trial_count))


def test_leave_one_out_balanced_accuracy_of_constant_classifier_is_one_half():
    labels = np.repeat([0, 1], [27, 3])
    result = leave_one_out(DummyClassifier(), X, labels, scoring="balanced_accuracy")
    assert result.score == pytest.approx(0.5)


@pytest.mark.parametrize("model", [LinearRegression(), DecisionTreeRegressor(random_state=0)])
def test_leave_one_out_pools_root_mean_squared_error(model):
    predictions = cross_val_predict(model, X_regression, y_regression, cv=LeaveOneOut())
    result = leave_one_out(model, X_regression, y_regression, scoring="neg_root_mean_squared_error")
    assert -result.score == pytest.approx(
        metrics.root_mean_squared_error(y_regression, predictions)
    )
    np.testing.assert_allclose(result.predictions.y_pred, predictions)


def test_one_fit_and_pooling_give_same_pseudo_values():
    targets = np.column_stack([y_regression, X_regression[:, 0] ** 2])
    one_fit, pooled = (
        leave_one_out(
            Ridge(), X_regression, targets, scoring=["neg_root_mean_squared_error", *more]
        )
        for more in ([], ["r2"])
    )
    assert one_fit.scheme.endswith("from one fit") and pooled.scheme.endswith("pooled")
    np.testing.assert_allclose(one_fit.fold_scores, pooled.fold_scores)


def test_leave_one_out_pools_probabilities_and_groups_but_not_rankings():
    probabilities = cross_val_predict(GaussianNB(), X, y, cv=LeaveOneOut(), method="predict_proba")
    result = leave_one_out(GaussianNB(), X, y, scoring="neg_log_loss")
    np.testing.assert_allclose(result.fold_scores, np.log(probabilities[range(30), y]), atol=1e-4)
    groups = np.arange(30) // 3
    predictions = cross_val_predict(GaussianNB(), X, y, groups=groups, cv=LeaveOneGroupOut())
    result = leave_one_out(GaussianNB(), X, y, groups=groups, scoring="f1")
    assert result.score == pytest.approx(metrics.f1_score(y, predictions))
    with pytest.raises(HarnessError, match="roc_auc is undefined on a single test row"):
        leave_one_out(GaussianNB(), X, y, scoring="roc_auc")


def test_balanced_accuracy_of_fold_with_one_class_is_rejected():
    with pytest.raises(HarnessError, match="all have one class"):
        k_fold(GaussianNB(), X, np.sort(y), cv=KFold(5), scoring="balanced_accuracy")


@pytest.mark.parametrize("function", [k_fold, leakguard.hold_out, leakguard.train_validation_test])
def test_each_of_several_metrics_equals_its_own_run(function):
    result = function(GaussianNB(), X, y, scoring={"auc": "roc_auc", "f1": "f1"})
    frame = result.to_frame().set_index("metric")
    for label, scoring in ("auc", "roc_auc"), ("f1", "f1"):
        expected = function(GaussianNB(), X, y, scoring=scoring)
        assert result.by_metric[label].interval == expected.interval
        assert frame.score[label] == expected.score
        assert result.to_frame(by="fold")[label].tolist() == expected.fold_scores.tolist()
        assert label in repr(result)


def test_compare_reports_each_metric():
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1]}, cv=2)
    result = leakguard.compare(search, X, y, scoring=["accuracy", "neg_log_loss"], cv=2)
    expected = leakguard.compare(search, X, y, scoring="neg_log_loss", cv=2)
    assert result.by_metric["neg_log_loss"].steps == expected.steps
    assert result.to_frame().optimism.tolist() == [result.optimism, expected.optimism]


def test_fold_correlation_determines_standard_error():
    result = k_fold(Ridge(), X_regression, y_regression)
    assert result.fold_correlation == pytest.approx(1 / 5)
    assert result.compute_standard_error(1 / 5) == pytest.approx(result.standard_error)
    assert result.compute_standard_error(0) == pytest.approx(
        result.fold_scores.std(ddof=1) / 5**0.5
    )


@pytest.mark.parametrize("function", [leakguard.nested_cv, leakguard.hold_out])
def test_outer_folds_keep_gap_of_inner_time_series_split(function):
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=TimeSeriesSplit(2, gap=4))
    folds = function(search, *make_regression(200, 2, random_state=0)).folds
    assert {test.min() - train.max() - 1 for train, test in folds} == {4}


def test_inner_folds_keep_gap_of_outer_time_series_split():
    data, outer_cv = make_regression(200, 2, random_state=0), TimeSeriesSplit(2, gap=4)
    implicit, explicit = (
        leakguard.nested_cv(GridSearchCV(Ridge(), {"alpha": [1]}, cv=cv), *data, cv=outer_cv)
        for cv in (2, outer_cv)
    )
    assert implicit.curves[0].scores == explicit.curves[0].scores


@pytest.mark.parametrize("is_fit_weighted", [False, True])
def test_metadata_routing_honours_declined_weights(is_fit_weighted, rng):
    weights, data = rng.exponential(size=30), (X_regression, y_regression)
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=is_fit_weighted)
        model.set_score_request(sample_weight=not is_fit_weighted)
        expected = cross_val_score(model, *data, cv=KFold(3), params={"sample_weight": weights})
        result = k_fold(model, *data, cv=KFold(3), sample_weight=weights)
    np.testing.assert_allclose(result.fold_scores, expected)


@pytest.mark.parametrize(
    ("scoring", "exponent"), [("neg_mean_squared_error", 1), ("neg_root_mean_squared_error", 0.5)]
)
def test_grouped_hold_out_of_equal_losses_has_exponential_interval(scoring, exponent):
    model, rows = DummyRegressor(strategy="constant", constant=0), np.ones((30, 1))
    groups = np.arange(30) // 3
    result = leakguard.hold_out(model, rows, np.ones(30), groups=groups, scoring=scoring)
    degrees_of_freedom = 2 * len(set(groups[result.folds[0].test]))
    expected = degrees_of_freedom / stats.chi2.ppf([0.025, 0.975], degrees_of_freedom)
    np.testing.assert_allclose(result.interval, -(expected**exponent))


def test_one_standard_error_band_does_not_shrink_with_repeats():
    data = make_regression(100, 5, noise=60, random_state=0)
    cv = RepeatedKFold(n_splits=5, n_repeats=10, random_state=0)
    refit = leakguard.one_standard_error("alpha", simplest="largest")
    search = GridSearchCV(Ridge(), {"alpha": [1, 15]}, refit=refit, cv=cv).fit(*data)
    curve = leakguard.validation_curve(search, *data)
    expected = search.cv_results_["std_test_score"] * np.sqrt(50 / 49 / 5)
    np.testing.assert_allclose(curve.standard_errors, expected)
    assert curve.scores[0] - curve.scores[1] > expected[0] / np.sqrt(10)
    assert curve.winner == search.best_params_ == {"alpha": 15}


def test_one_standard_error_ignores_cv_of_unrelated_search():
    cv_results = {"params": [{"depth": 1}, {"depth": 2}], "mean_test_score": [0.75, 0.9]}
    cv_results |= {"split0_test_score": [0.75, 0.8], "split1_test_score": [0.75, 1.0]}
    rule, indices = leakguard.one_standard_error("depth"), []

    def call_rule_on_other_results(results):
        indices.append(rule(cv_results))
        return 0

    cv = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)
    search = GridSearchCV(Ridge(), {}, refit=call_rule_on_other_results, cv=cv)
    search.fit(X_regression, y_regression)
    leakguard.validation_curve(search, X_regression, y_regression)
    assert indices == [1, 1]


@pytest.mark.parametrize("unlimited_depth", [None, 0, -1])
def test_one_standard_error_ranks_unlimited_depth_as_most_complex(unlimited_depth):
    cv_results = {f"{prefix}_test_score": [1, 1] for prefix in ("split0", "split1", "mean")}
    cv_results["params"] = [{"model__max_depth": depth} for depth in (unlimited_depth, 2)]
    assert leakguard.one_standard_error("model__max_depth")(cv_results) == 1


def test_bootstrap_error_of_function_that_regresses_on_integer_labels(rng):
    labels = np.arange(100) % 5
    features = (labels + rng.normal(scale=0.2, size=100))[:, None]
    result = leakguard.bootstrap_error(
        lambda X, y: LinearRegression().fit(X, y).predict, features, labels, resamples=30
    )
    assert result.loss == "squared error" and result.out_of_bag < 0.1
