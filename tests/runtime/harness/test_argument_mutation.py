"""No harness function mutates the caller's data, even if the estimator works in place."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leakguard

MODEL = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
SEARCH = GridSearchCV(MODEL, {"ridge__alpha": [1, 10]}, cv=2)


@pytest.mark.parametrize(
    ("function_name", "estimator", "options"),
    [
        ("bias_variance", MODEL, {"resamples": 10}),
        ("bootstrap_error", MODEL, {"resamples": 10}),
        ("compare", SEARCH, {}),
        ("hold_out", MODEL, {}),
        ("k_fold", MODEL, {}),
        ("leave_one_out", MODEL, {}),
        ("nested_cv", SEARCH, {}),
        ("permutation_test", MODEL, {"permutations": 19}),
        ("train_validation_test", SEARCH, {}),
        ("validation_curve", SEARCH, {}),
    ],
)
def test_in_place_estimator_does_not_mutate_data(function_name, estimator, options, rng):
    X, y = rng.normal(5, 3, size=(30, 3)), rng.normal(size=30)
    expected_X, expected_y = X.copy(), y.copy()
    getattr(leakguard, function_name)(estimator, X, y, **options)
    np.testing.assert_array_equal(X, expected_X)
    np.testing.assert_array_equal(y, expected_y)
