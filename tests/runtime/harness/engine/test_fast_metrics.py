import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from leakguard.runtime.harness.engine.fast_metrics import FAST_METRICS

REGRESSION_METRICS = [name for name in FAST_METRICS if name == "r2" or name.endswith("_error")]
CLASS_LISTS = [[0, 1], [False, True], [0.0, 1.0], [1, 2], ["a", "b"], [0, 1, 2], list("abcdefghij")]


class IdentityProbabilityClassifier(ClassifierMixin, BaseEstimator):
    def predict_proba(self, X):
        return X.copy()

    def predict(self, X):
        return self.classes_[X.argmax(axis=1)]


class FirstColumnRegressor(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return X[:, 0]


def assert_matches_sklearn_or_none(name, model, X, y):
    fast_score = FAST_METRICS[name](model, X, y)
    if fast_score is not None:
        with warnings.catch_warnings(action="error"):
            assert fast_score == get_scorer(name)(model, X, y)
    return fast_score


def generate_classifier_and_data(labels, row_count, seed, has_ties=False):
    rng, model = np.random.default_rng(seed), IdentityProbabilityClassifier()
    model.classes_ = np.array(labels)
    X = (
        rng.integers(3, size=(row_count, len(labels)))
        if has_ties
        else rng.random((row_count, len(labels)))
    )
    X[X.sum(axis=1) == 0] = 1
    return model, X / X.sum(axis=1, keepdims=True), rng.choice(model.classes_, row_count)


@pytest.mark.parametrize("name", sorted(FAST_METRICS.keys() - set(REGRESSION_METRICS)))
@settings(max_examples=40)
@given(st.sampled_from(CLASS_LISTS), st.integers(1, 300), st.integers(0, 999), st.booleans())
def test_classification_metric_matches_sklearn_exactly(name, labels, row_count, seed, has_ties):
    assert_matches_sklearn_or_none(
        name, *generate_classifier_and_data(labels, row_count, seed, has_ties)
    )


@pytest.mark.parametrize("name", REGRESSION_METRICS)
@settings(max_examples=30)
@given(st.integers(1, 3000), st.integers(0, 999), st.sampled_from([float, int, np.float32]))
def test_regression_metric_matches_sklearn_exactly(name, row_count, seed, dtype):
    X = 10 * np.random.default_rng(seed).normal(size=(row_count, 2))
    assert_matches_sklearn_or_none(name, FirstColumnRegressor(), X, X[:, 1].astype(dtype))


@pytest.mark.parametrize("name", FAST_METRICS)
def test_fast_metric_supports_typical_input(name):
    model, X, y = generate_classifier_and_data([0, 1], 50, seed=0)
    assert (
        assert_matches_sklearn_or_none(
            name, FirstColumnRegressor() if name in REGRESSION_METRICS else model, X, y
        )
        is not None
    )
