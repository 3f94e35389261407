"""Label proxies and searches."""

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier, early_stopping
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_blobs, make_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier
from xgboost.callback import EarlyStopping

import leakguard
from leakguard.testing import LeakError


def score_hold_out(X, y, model=None):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    return (model or Ridge()).fit(X_train, y_train).score(X_test, y_test)


def create_search():
    return GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [3, 9]}, cv=2)


@pytest.mark.parametrize(
    "derive_proxy",
    [
        lambda y, noise: y,
        lambda y, noise: 7 - 3.5 * y,
        lambda y, noise: y + 0.01 * noise,
        lambda y, noise: y + 0.05 * noise,
        lambda y, noise: np.where(np.arange(len(y)) == 5, 1 - y, y),
        lambda y, noise: y * np.exp(noise),
        lambda y, noise: y * np.exp(noise) - 0.3,
    ],
)
def test_reports_feature_derived_from_class_label(derive_proxy, X, y, rng, assert_findings):
    with assert_findings("LG501"):
        score_hold_out(np.c_[X, derive_proxy(y, rng.normal(size=len(y)))], y)


@pytest.mark.parametrize(
    "derive_proxy",
    [
        lambda y, noise: y,
        lambda y, noise: 1.2 * y + 3,
        lambda y, noise: np.log(y),
        lambda y, noise: 1 / y,
        lambda y, noise: (y - 48) ** 2,
        lambda y, noise: np.round(y, 1),
        lambda y, noise: y + 0.02 * y.std() * noise,
    ],
)
def test_reports_feature_derived_from_regression_target(derive_proxy, X, rng, assert_findings):
    with assert_findings("LG501"):
        price = 50 + 5 * X[:, 0] + 4 * X[:, 1] + 3 * rng.normal(size=len(X))
        cross_val_score(Ridge(), np.c_[X, derive_proxy(price, rng.normal(size=len(X)))], price)


def test_label_proxy_finding_names_column(customers):
    customers["status"] = customers.churn.map({0: "active", 1: "closed"})
    columns = make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["status"]))
    model = make_pipeline(columns, Ridge())
    with pytest.raises(LeakError, match="column `status` has one value"), leakguard.watch():
        score_hold_out(customers.drop(columns="churn"), customers.churn, model)


def test_reports_label_among_many_sparse_columns(y, rng, assert_findings):
    with assert_findings("LG501"):
        words = sparse.random(len(y), 3000, density=0.01, random_state=rng)
        score_hold_out(sparse.hstack([words, y[:, None]]).tocsr(), y)


def test_reports_label_column_of_rare_class(rng, assert_findings):
    with assert_findings("LG501"):
        y = (np.arange(9000) % 600 == 0) * 1
        score_hold_out(np.c_[rng.normal(size=(9000, 3)), y], y)


def test_label_column_dropped_by_pipeline_is_clean(customers, assert_findings):
    with assert_findings():
        columns = make_column_transformer((StandardScaler(), ["age", "tenure"]))
        score_hold_out(customers, customers.churn, make_pipeline(columns, Ridge()))
        cross_val_score(make_pipeline(columns, Ridge()), customers, customers.churn, cv=2)


def test_labels_computed_from_features_are_clean(X, rng, assert_findings):
    with assert_findings():
        score_hold_out(X, (X[:, 0] > 0) * 1)
        score_hold_out(X[:, :1], 2 * X[:, 0] + 1)
        score_hold_out(X[:, :1] ** [1, 2, 3], 2 * X[:, 0] + 0.01 * rng.normal(size=len(X)))
        score_hold_out(X, 100 * X[:, 0] + X[:, 1])
        score_hold_out(X, 3 * X[:, 0] + 0.1 * rng.normal(size=len(X)))
        score_hold_out(*make_regression(100, 4, random_state=0))
        score_hold_out(*make_regression(100, 4, n_informative=1, noise=0.1, random_state=0))


def test_well_separated_classes_are_clean(assert_findings):
    with assert_findings():
        X, y = load_iris(return_X_y=True)
        score_hold_out(X[y != 1], y[y != 1])
        for seed in range(10):
            score_hold_out(
                *make_blobs(100, 2 + seed % 4, centers=2, cluster_std=0.5, random_state=seed)
            )


def test_lagged_values_of_random_walk_are_clean(rng, assert_findings):
    with assert_findings():
        walk = rng.normal(size=3000).cumsum()
        lags = np.c_[walk[1:-1], walk[:-2]]
        Ridge().fit(lags[:2500], walk[2:2502]).score(lags[2500:], walk[2502:])


def test_search_on_training_rows_is_clean(split, assert_findings):
    with assert_findings():
        search = create_search().fit(split.X_train, split.y_train)
        assert search.best_score_ > 0.1
        cross_val_score(search.best_estimator_, split.X_train, split.y_train, cv=2)
        search.score(split.X_train, split.y_train)
        search.best_estimator_.score(split.X_test, split.y_test)


def test_nested_cross_validation_before_final_search_is_clean(X, y, assert_findings):
    with assert_findings():
        cross_val_score(create_search(), X, y, cv=2)
        assert create_search().fit(X, y).best_score_ > 0.1


def test_search_with_threading_backend_is_clean(split, assert_findings):
    with assert_findings(), joblib.parallel_config("threading"):
        create_search().set_params(n_jobs=2).fit(split.X_train, split.y_train).score(
            split.X_test, split.y_test
        )


def test_reports_search_fitted_on_all_rows(X, y, split, assert_findings):
    with assert_findings("LG401"):
        create_search().fit(X, y).score(split.X_test, split.y_test)


def test_reports_best_estimator_cross_validated_on_search_rows(X, y, assert_findings):
    with assert_findings("LG401"):
        cross_val_score(create_search().fit(X, y).best_estimator_, X, y)


def test_reports_cloned_best_estimator_scored_on_search_rows(X, y, assert_findings):
    with assert_findings("LG401"):
        score_hold_out(X, y, clone(create_search().fit(X, y).best_estimator_))


def test_reports_best_params_scored_on_search_rows(X, y, assert_findings):
    with assert_findings("LG401"):
        search = RandomizedSearchCV(Ridge(), {"alpha": [0.1, 10, 30]}, n_iter=2, cv=2).fit(X, y)
        score_hold_out(X, y, Ridge(**search.best_params_))


def test_best_params_from_training_rows_are_clean(X, y, split, assert_findings):
    with assert_findings():
        best = create_search().fit(split.X_train, split.y_train).best_params_
        score_hold_out(X, y, KNeighborsClassifier(**best))


def test_reports_best_score_as_only_result(X, y, assert_findings):
    with assert_findings("LG402"):
        accuracy = create_search().fit(X, y).best_score_
        assert accuracy > 0.1


def score_knn(k, X, y, rows=slice(60, 90)):
    return KNeighborsClassifier(k).fit(X[:60], y[:60]).score(X[rows], y[rows])


def test_reports_maximum_loop_score_as_only_result(X, y, assert_findings):
    with assert_findings("LG403"):
        assert max(score_knn(k, X, y) for k in (1, 3, 5)) > 0.1


def test_reports_best_candidate_scored_on_selection_rows(X, y, assert_findings):
    with assert_findings("LG403"):
        best, best_k = 0, None
        for k in 1, 3, 5:
            score = cross_val_score(KNeighborsClassifier(k), X, y, cv=2).mean()
            if score > best:
                best, best_k = score, k
        assert cross_val_score(KNeighborsClassifier(best_k), X, y, cv=2).mean() > 0.1


def test_best_candidate_scored_on_independent_rows_is_clean(X, y, assert_findings):
    with assert_findings():
        scores = {k: score_knn(k, X, y) for k in (1, 3, 5)}
        best = max(scores, key=scores.get)
        assert scores[best] > 0.1
        assert score_knn(best, X, y, rows=slice(90, None)) > 0.1


def test_model_comparison_without_selection_is_clean(X, y, assert_findings):
    with assert_findings():
        scores = [score_knn(k, X, y) for k in (1, 3, 5)]
        assert min(scores) > 0.1
        assert max(scores) - min(scores) < 0.5
        assert max(scores) <= 1
        assert np.mean(scores) > 0.1


def test_model_selection_without_asserted_score_is_clean(X, y, assert_findings):
    with assert_findings():
        assert max((1, 3, 5), key=lambda k: score_knn(k, X, y)) >= 1


def fit_with_early_stopping(library, X_train, y_train, *validation_set):
    if library == "xgboost":
        model = XGBClassifier(n_estimators=5, early_stopping_rounds=2, n_jobs=1)
        return model.fit(X_train, y_train, eval_set=[validation_set], verbose=False)
    model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    return model.fit(X_train, y_train, eval_set=[validation_set], callbacks=[early_stopping(2)])


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_reports_early_stopping_on_test_rows(library, X, y, assert_findings):
    with assert_findings("LG404"):
        fit_with_early_stopping(library, X[:90], y[:90], X[90:], y[90:]).score(X[90:], y[90:])


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_early_stopping_on_validation_rows_is_clean(library, X, y, assert_findings):
    with assert_findings():
        model = fit_with_early_stopping(library, X[:60], y[:60], X[60:90], y[60:90])
        model.score(X[60:90], y[60:90])
        model.score(X[90:], y[90:])


def test_reports_lightgbm_early_stopping_on_first_validation_set(X, y, assert_findings):
    X_train, y_train = X[:90], y[:90]
    with assert_findings("LG404"):
        model = LGBMClassifier(n_estimators=5, early_stopping_round=2, n_jobs=1, verbose=-1)
        model.fit(X_train, y_train, eval_X=(X[90:], X_train), eval_y=(y[90:], y_train))
        model.score(X[90:], y[90:])


@pytest.mark.parametrize(("data_name", "expected_codes"), [("validation_0", ["LG404"]), (None, [])])
def test_xgboost_early_stopping_uses_data_name(data_name, expected_codes, X, y, assert_findings):
    with assert_findings(*expected_codes):
        callback = EarlyStopping(rounds=2, data_name=data_name)
        model = XGBClassifier(n_estimators=5, callbacks=[callback], n_jobs=1)
        eval_set = [(X[90:], y[90:]), (X[60:90], y[60:90])]
        model.fit(X[:60], y[:60], eval_set=eval_set, verbose=False).score(X[90:], y[90:])


def test_eval_set_without_early_stopping_is_clean(X, y, assert_findings):
    with assert_findings():
        model = XGBClassifier(n_estimators=2, n_jobs=1)
        model.fit(X[:90], y[:90], eval_set=[(X[90:], y[90:])], verbose=False).score(X[90:], y[90:])


@pytest.mark.parametrize("lag", [1, 3])
def test_lagged_values_of_trending_series_are_clean(rng, lag, assert_findings):
    with assert_findings():
        series = np.cumsum(rng.normal(0.1, size=5000))
        X, y = np.column_stack([series[:-lag], rng.normal(size=5000 - lag)]), series[lag:]
        Ridge().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])


@pytest.mark.parametrize("create_series", [np.cumsum, np.sort])
def test_reports_noisy_copy_of_autocorrelated_label(rng, create_series, assert_findings):
    with assert_findings("LG501"):
        y = create_series(rng.normal(0.1, size=5000))
        X = np.column_stack([y + rng.normal(0, 0.01, 5000), rng.normal(size=5000)])
        Ridge().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
