"""Shared work never changes a result: random searches match scikit-learn bit for bit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, svm
from sklearn.base import BaseEstimator, is_classifier
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression, mutual_info_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from leakguard import nested_cv
from leakguard.runtime.harness.engine.fit_caches import kernels
from leakguard.runtime.harness.engine.fit_caches.tokens import TokenCache

# scikit-learn 1.10 replaces `C` with its reciprocal, `alpha`.
LOGISTIC_PENALTY = "alpha" if hasattr(LogisticRegression(), "alpha") else "C"
FOREST_GRID = {"n_estimators": [1, 3, 4], "max_depth": [1, 3, 4, 5, None], "max_features": [1, 2]}
MODELS = {
    "svc": (svm.SVC(), {"C": [0.3, 3, 30], "gamma": ["scale", 0.05, 2]}),
    "svr": (svm.SVR(), {"C": [0.3, 3, 30], "epsilon": [0.01, 0.5]}),
    "nu_svr": (svm.NuSVR(), {"nu": [0.2, 0.6], "gamma": ["auto", 0.5]}),
    "forest": (ensemble.RandomForestClassifier(random_state=0), FOREST_GRID),
    "extra_trees": (ensemble.ExtraTreesRegressor(random_state=0), FOREST_GRID),
    "histogram": (
        ensemble.HistGradientBoostingRegressor(min_samples_leaf=3, random_state=0),
        {"max_iter": [1, 3], "learning_rate": [0.1, 0.5], "max_bins": [4, 30]},
    ),
    "xgboost": (
        XGBRegressor(n_jobs=1),
        {"n_estimators": [1, 3], "subsample": [0.6, 1], "max_bin": [4, 30]},
    ),
    "logistic": (LogisticRegression(), {LOGISTIC_PENALTY: [0.1, 1, 10]}),
    "ridge": (Ridge(), {"alpha": [0.1, 1, 10]}),
    "neighbours": (KNeighborsRegressor(), {"n_neighbors": [1, 2, 5]}),
}
TRANSFORMERS = {
    "none": ("passthrough", {}),
    "scaler": (StandardScaler(), {"with_std": [True, False]}),
    "selector": (SelectKBest(f_regression), {"k": [2, 3]}),
    "pca": (PCA(), {"n_components": [2, 3], "whiten": [True, False]}),
    "eigenvectors": (PCA(svd_solver="covariance_eigh"), {"n_components": [2, 3]}),
}


def assert_same_as_sklearn(search, X, y, *, cv=2, sample_weight=None):
    result = nested_cv(search, X, y, cv=KFold(cv), sample_weight=sample_weight)
    for (train, test), curve in zip(result.folds, result.curves, strict=True):
        if sample_weight is None:
            fitted = cross_validate(search, X, y, cv=[(train, test)], return_estimator=True)
            [model] = fitted["estimator"]
        else:
            model = search.fit(X[train], y[train], sample_weight=sample_weight[train])
        np.testing.assert_array_equal(curve.scores, model.cv_results_["mean_test_score"])
        expected = model.predict(
            [X[i] for i in test] if isinstance(X, list) else take_rows(X, test)
        )
        np.testing.assert_array_equal(result.predictions.y_pred[test], expected)


def take_rows(X, indices):
    return getattr(X, "iloc", X)[indices]


def draw_grid(data, prefix, grid):
    return {
        f"{prefix}__{name}": data.draw(
            st.lists(st.sampled_from(values), min_size=size, max_size=size, unique=True)
        )
        for (name, values), size in zip(grid.items(), [2, 2, 1], strict=False)
    }


def check_random_search(model_name, data):
    model, model_grid = MODELS[model_name]
    transformer, transformer_grid = TRANSFORMERS[data.draw(st.sampled_from([*TRANSFORMERS]))]
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    X = rng.normal(size=(48, data.draw(st.sampled_from([4, 30]))))
    X = X.round(data.draw(st.sampled_from([15, 1]))).astype(data.draw(st.sampled_from("df")))
    y = X[:, 0] + rng.normal(size=48)
    scoring = "neg_mean_squared_error"
    if is_classifier(model):
        y = np.arange(48) % 2
        X[:, 0] += y
        scoring = "roc_auc" if model_name == "svc" else "neg_log_loss"
    if data.draw(st.booleans()):
        X = pd.DataFrame(X).add_prefix("x")
    transformer_grid = dict(list(transformer_grid.items())[: 1 + (model_name == "ridge")])
    grid = draw_grid(data, "model", model_grid) | draw_grid(data, "step", transformer_grid)
    pipeline = Pipeline([("step", transformer), ("model", model)])
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=KFold(2), error_score="raise")
    assert_same_as_sklearn(search, X, y, cv=data.draw(st.sampled_from([2, 3])))


@settings(max_examples=3)
@given(st.sampled_from([*MODELS]), st.data())
def test_random_search_matches_sklearn(model_name, data):
    check_random_search(model_name, data)


@pytest.mark.integration
@pytest.mark.parametrize("model_name", MODELS)
@settings(max_examples=10)
@given(data=st.data())
def test_random_searches_of_each_model_match_sklearn(model_name, data):
    check_random_search(model_name, data)


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (svm.SVR(), {"C": [0.3, 30]}),
        (ensemble.RandomForestRegressor(3, random_state=0), {"max_depth": [2, 5, 6, None]}),
        (MODELS["histogram"][0], {"max_iter": [2], "learning_rate": [0.1, 0.5]}),
        (MODELS["xgboost"][0], {"n_estimators": [2], "subsample": [0.6, 1]}),
    ],
)
def test_cached_fit_matches_sklearn_with_weights(model, grid, rng):
    X = rng.normal(size=(60, 3))
    weights = rng.exponential(size=60)
    weights[0] = 0
    search = GridSearchCV(model, grid, cv=2)
    assert_same_as_sklearn(search, X, X[:, 0] + rng.normal(size=60), sample_weight=weights)


@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "randomized"])
def test_truncated_pca_matches_sklearn(solver, rng):
    pipeline = Pipeline([("pca", PCA(svd_solver=solver, random_state=0)), ("model", Ridge())])
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 3, 8]}, cv=2)
    assert_same_as_sklearn(search, rng.normal(size=(48, 30)), rng.normal(size=48))


@pytest.mark.parametrize("vectoriser_class", [CountVectorizer, TfidfVectorizer])
def test_cached_tokens_match_sklearn(vectoriser_class, rng):
    documents = [" ".join(f"w{i}" for i in rng.zipf(1.5, rng.integers(20)) % 99) for _ in range(40)]
    grid = [
        {"text__ngram_range": [(1, 1), (1, 2)], "text__min_df": [1, 2]},
        {"text__max_features": [5], "text__binary": [True], "text__analyzer": ["char_wb"]},
        {"text__vocabulary": [["w2", "w1", "absent"]]},
    ]
    pipeline = Pipeline([("text", vectoriser_class()), ("model", Ridge())])
    assert_same_as_sklearn(GridSearchCV(pipeline, grid, cv=2), documents, rng.normal(size=40))


def test_token_cache_adds_no_terms_of_other_documents_and_is_not_pickled():
    cache, first, second = TokenCache(), CountVectorizer(), CountVectorizer()
    for model, documents in (first, ["aa bb"]), (second, ["bb cc"]):
        with cache.override_method(model):
            model.fit(documents)
    assert second.vocabulary_ == {"bb": 0, "cc": 1}
    assert b"aa" not in pickle.dumps(cache)


@pytest.mark.parametrize("is_grid", [False, True])
def test_predictions_from_shared_kernel_match_sklearn(is_grid, rng):
    """On a grid of points, many decision values are 0 up to rounding error."""
    X = rng.integers(2, size=(60, 2)).astype(float) if is_grid else rng.normal(size=(60, 2))
    scoring = make_scorer(cohen_kappa_score)
    search = GridSearchCV(svm.SVC(), {"C": [0.01, 1, 30]}, scoring=scoring, cv=KFold(2))
    assert_same_as_sklearn(search, X, np.arange(60) % 3)


def test_kernel_entries_near_a_rounding_boundary_are_recomputed(rng, monkeypatch):
    compute_kernel = kernels._compute_kernel
    monkeypatch.setattr(kernels, "_MAX_RELATIVE_ERROR", 1)
    monkeypatch.setattr(kernels, "_bound_relative_error", lambda *arguments: 2e-8)
    monkeypatch.setattr(
        kernels, "_compute_kernel", lambda *args: compute_kernel(*args) * (1 + 1e-8)
    )
    X = rng.normal(size=(60, 3))
    assert_same_as_sklearn(GridSearchCV(svm.SVR(), {"C": [1, 30]}, cv=2), X, X[:, 0])


def test_trees_that_do_not_reach_max_depth_are_fitted_once(rng, monkeypatch):
    fits, fit = [], DecisionTreeRegressor._fit
    monkeypatch.setattr(
        DecisionTreeRegressor,
        "_fit",
        lambda *args, **kwargs: fits.append(1) or fit(*args, **kwargs),
    )
    search = GridSearchCV(ensemble.RandomForestRegressor(2), {"max_depth": [30, 40, None]}, cv=2)
    nested_cv(search, rng.normal(size=(40, 2)), rng.normal(size=40), cv=2)
    assert len(fits) == 2 * (2 + 1) * 2


def test_run_leaves_sklearn_and_final_model_unpatched(rng):
    original = vars(BaseEstimator)["_get_param_names"]
    pipeline = Pipeline([("text", TfidfVectorizer()), ("model", Ridge())])
    documents = [f"w{i % 5} w{i % 3}" for i in range(20)]
    search = GridSearchCV(pipeline, {"model__alpha": [1, 2]}, cv=2)
    model = nested_cv(search, documents, rng.normal(size=20), cv=2, refit=True).model
    assert vars(BaseEstimator)["_get_param_names"] is original
    assert b"leakguard" not in pickle.dumps(model)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_failing_largest_candidate_does_not_fail_smaller_candidates(rng):
    search = GridSearchCV(Ridge(), {"alpha": [1.0, np.inf]}, error_score=-1000.0, cv=2)
    assert_same_as_sklearn(search, rng.normal(size=(40, 2)), rng.normal(size=40))


def test_custom_refit_sees_a_fit_for_each_candidate(rng, monkeypatch):
    sizes, fit = [], ensemble.ExtraTreesRegressor.fit
    monkeypatch.setattr(
        ensemble.ExtraTreesRegressor,
        "fit",
        lambda self, X, y: sizes.append(self.n_estimators) or fit(self, X, y),
    )
    search = GridSearchCV(
        ensemble.ExtraTreesRegressor(), {"n_estimators": [1, 2]}, refit=lambda results: 1, cv=2
    )
    nested_cv(search, rng.normal(size=(40, 2)), rng.normal(size=40), cv=2)
    assert sizes.count(1) == 4


@pytest.mark.parametrize("create_generator", [np.random.RandomState, np.random.default_rng])
def test_xgboost_with_generator_matches_sklearn_and_does_not_advance_it(create_generator, rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    model = XGBRegressor(subsample=0.5, n_jobs=1, random_state=create_generator(0))
    search = GridSearchCV(Pipeline([("model", model)]), {"model__n_estimators": [1, 2]}, cv=2)
    scores = nested_cv(search, X, y, cv=2).fold_scores
    np.testing.assert_allclose(scores, cross_validate(search, X, y, cv=2)["test_score"])


@pytest.mark.parametrize(
    ("step", "is_shared"),
    [
        (PCA(1, svd_solver="full"), True),
        (GaussianRandomProjection(1, random_state=0), True),
        (GaussianRandomProjection(1), False),
        (SelectKBest(mutual_info_regression, k=1), False),
    ],
)
def test_folds_with_equal_training_rows_share_only_deterministic_fits(
    step, is_shared, rng, monkeypatch
):
    fits, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    search = GridSearchCV(Pipeline([("step", step), ("model", Ridge())]), {}, cv=2)
    nested_cv(search, rng.normal(size=(36, 2)), rng.normal(size=36), cv=3)
    assert len(fits) == (3 if is_shared else 6) + 3
