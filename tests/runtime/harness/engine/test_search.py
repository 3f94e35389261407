"""`nested_cv` matches scikit-learn's scores and best parameters bit for bit, for any search."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse, stats
from sklearn import config_context, ensemble
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import KernelCenterer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from leakguard import FoldError, HarnessError, nested_cv, one_standard_error

X, y = make_classification(72, 8, n_informative=4, flip_y=0.15, random_state=0)
_, y_regression = make_regression(72, 8, noise=30, random_state=0)
y_regression += 40 * X[:, 0]
FRAME = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(72)[::-1])
DOCUMENTS = [" ".join(f"w{i}{round(value)}" for i, value in enumerate(row)) for row in X]
STRING_LABELS = pd.Series(np.array(["no", "yes"])[y], index=FRAME.index)
# scikit-learn 1.10 replaces `C` with `alpha`.
PENALTY = "model__alpha" if hasattr(LogisticRegression(), "alpha") else "model__C"
PENALTY_GRID = {PENALTY: [0.01, 1]}
SVM_GRID = {"model__C": [0.01, 1]}
LIGHTGBM_OPTIONS = {"min_child_samples": 2, "colsample_bytree": 0.6, "n_jobs": 1, "verbose": -1}


class InPlacePowerTransformer(TransformerMixin, BaseEstimator):
    """Mutates its input in place, which must not affect other candidates."""

    def __init__(self, power=1):
        self.power = power

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        X[:, :4] **= self.power
        return X


class NegatingPipeline(Pipeline):
    def fit(self, X, y):
        return super().fit(-X, y)


def build_pipeline(*steps, estimator_class=Pipeline):
    *transformers, model = steps
    return estimator_class(
        [*((f"step{i}", step) for i, step in enumerate(transformers)), ("model", model)]
    )


def build_grid_search(estimator, parameters, **options):
    return GridSearchCV(estimator, parameters, **{"cv": 2, **options})


def build_selection_search(**options):
    model = build_pipeline(StandardScaler(), SelectKBest(), LogisticRegression())
    return build_grid_search(model, {"step1__k": [1, 4, "all"], **PENALTY_GRID}, **options)


def score_with_feature_penalty(model, X, y):
    pipeline = getattr(model, "best_estimator_", model)
    return model.score(X, y) - 0.01 * pipeline[:-1].transform(X).shape[1]


def compute_score_dict(model, X, y):
    return {"plain": model.score(X, y), "penalised": score_with_feature_penalty(model, X, y)}


def select_smallest_penalty_near_best(results):
    assert results["mean_fit_time"].min() > 0
    near_best_mask = (
        results["mean_test_score"] >= results["mean_test_score"].max() - results["std_test_score"]
    )
    return int(np.ma.masked_where(~near_best_mask, results[f"param_{PENALTY}"]).argmin())


def build_ridge_search():
    return build_grid_search(
        Ridge(), {"alpha": [1e-9, 1e22, 30, 1], "fit_intercept": [True, False]}
    )


def build_size_search(estimator_class, size_parameter="n_estimators", **parameters):
    return build_grid_search(
        estimator_class(random_state=0, **parameters), {size_parameter: [3, 1, 6]}
    )


CASES = {
    "selector sizes": (build_selection_search(), X, y),
    "DataFrame with string labels": (
        build_selection_search(scoring="roc_auc"),
        FRAME,
        STRING_LABELS,
    ),
    "lists": (build_selection_search(scoring="neg_log_loss"), X.tolist(), y.tolist()),
    "single precision": (build_selection_search(scoring="f1"), X.astype(np.float32), y),
    "make_scorer": (build_selection_search(scoring=make_scorer(fbeta_score, beta=2)), X, y),
    "scorer that reads steps": (build_selection_search(scoring=score_with_feature_penalty), X, y),
    "scorer that returns a dict": (
        build_selection_search(scoring=compute_score_dict, refit="penalised"),
        X,
        y,
    ),
    "several metrics": (
        build_selection_search(scoring=["accuracy", "roc_auc"], refit="roc_auc"),
        X,
        y,
    ),
    "callable refit": (build_selection_search(refit=select_smallest_penalty_near_best), X, y),
    "one standard error": (build_selection_search(refit=one_standard_error("step1__k")), X, y),
    "refit on training scores": (
        build_selection_search(
            refit=lambda r: int(r["mean_train_score"].argmin()), return_train_score=True
        ),
        X,
        y,
    ),
    "random state object": (
        build_selection_search(
            cv=ShuffleSplit(2, test_size=0.4, random_state=np.random.RandomState(1))
        ),
        X,
        y,
    ),
    "replaced steps": (
        build_grid_search(
            build_pipeline(StandardScaler(), PCA(), GaussianNB()),
            [
                {"step0": ["passthrough", MinMaxScaler()], "step1__n_components": [2, 3]},
                {"step1": [None, SelectKBest(k=2)], "model": [SVC(C=0.5), SVC(C=5)]},
                {"steps": [[("model", KNeighborsClassifier())]]},
            ],
        ),
        X,
        y,
    ),
    "nested pipelines": (
        build_grid_search(
            build_pipeline(
                build_pipeline(StandardScaler(), SelectKBest()), build_pipeline(PCA(), SVC())
            ),
            {"step0__model__k": [3, 6], "model__step0__n_components": [1, 3]},
        ),
        X,
        y,
    ),
    "search as the last step": (
        build_pipeline(StandardScaler(), build_grid_search(SVC(), {"C": [0.1, 3]})),
        X,
        y,
    ),
    "search of a search": (
        build_grid_search(
            build_pipeline(SelectKBest(), build_grid_search(SVC(), {"C": [0.1, 3]})),
            {"step0__k": [1, 5]},
        ),
        X,
        y,
    ),
    "randomized": (
        RandomizedSearchCV(SVC(), {"C": stats.loguniform(0.1, 9)}, n_iter=3, cv=2, random_state=0),
        X,
        y,
    ),
    "halving": (HalvingGridSearchCV(SVC(), {"C": [0.1, 1, 9]}, cv=2, random_state=0), X, y),
    "ignored kernel parameters": (
        build_grid_search(SVC(), {"kernel": ["linear", "rbf"], "gamma": [0.01, 1]}),
        X,
        y,
    ),
    "precomputed": (build_grid_search(SVC(kernel="precomputed"), {"C": [0.001, 1]}), X @ X.T, y),
    "precomputed pipeline": (
        build_grid_search(build_pipeline(KernelCenterer(), SVC(kernel="precomputed")), SVM_GRID),
        X @ X.T,
        y,
    ),
    "steps that mutate their input": (
        build_grid_search(
            build_pipeline(StandardScaler(copy=False), InPlacePowerTransformer(), SVC()),
            {"step0__with_std": [True, False], "step1__power": [2, 1, 3]},
        ),
        X,
        y,
    ),
    "pipeline subclass": (
        build_grid_search(
            build_pipeline(StandardScaler(), SVC(), estimator_class=NegatingPipeline), SVM_GRID
        ),
        X,
        y,
    ),
    "columns": (
        build_grid_search(
            build_pipeline(
                ColumnTransformer([("a", PCA(), list("abc")), ("b", OneHotEncoder(), ["sign"])]),
                LogisticRegression(),
            ),
            {"step0__a__n_components": [1, 2], **PENALTY_GRID},
        ),
        FRAME.assign(sign=X[:, 5] > 0),
        y,
    ),
    "text": (
        build_grid_search(
            build_pipeline(TfidfVectorizer(), MultinomialNB()), {"step0__min_df": [1, 9]}
        ),
        DOCUMENTS,
        y,
    ),
    "sparse": (
        build_grid_search(
            build_pipeline(SelectPercentile(f_regression), Ridge()), {"step0__percentile": [20, 80]}
        ),
        sparse.coo_matrix(X),
        y_regression,
    ),
    "ridge": (build_ridge_search(), FRAME, y_regression),
    "wide ridge": (
        build_ridge_search(),
        np.random.default_rng(0).normal(size=(72, 50)),
        y_regression.astype(int),
    ),
    "singular ridge": (build_ridge_search(), np.column_stack([X, X]) * 1e9, y_regression),
    "single precision ridge": (build_ridge_search(), X.astype(np.float32), y_regression),
    "two targets": (
        build_grid_search(Ridge(), {"alpha": [1, 99]}),
        X,
        np.column_stack([y_regression, X[:, 1]]),
    ),
    "no labels": (
        build_grid_search(KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}),
        X,
        None,
    ),
    "neighbours": (
        build_grid_search(
            KNeighborsClassifier(), {"n_neighbors": [1, 4, 9], "weights": ["uniform", "distance"]}
        ),
        X,
        y,
    ),
    "tied neighbours": (
        build_grid_search(KNeighborsRegressor(), {"n_neighbors": [1, 2, 7]}),
        X.round(),
        y_regression,
    ),
    "most rows as neighbours": (
        build_grid_search(KNeighborsRegressor(), {"n_neighbors": [2, 18]}),
        X,
        y_regression,
    ),
    "forest": (build_size_search(ensemble.RandomForestClassifier), FRAME, y),
    "forest regressor": (build_size_search(ensemble.RandomForestRegressor), X, y_regression),
    "extra trees": (build_size_search(ensemble.ExtraTreesClassifier), X, y),
    "extra trees regressor": (build_size_search(ensemble.ExtraTreesRegressor), X, y_regression),
    "boosting": (build_size_search(ensemble.GradientBoostingClassifier, subsample=0.7), X, y),
    "early stopping": (
        build_size_search(ensemble.GradientBoostingRegressor, n_iter_no_change=1),
        X,
        y_regression,
    ),
    "adaptive boosting": (
        build_size_search(ensemble.AdaBoostClassifier).set_params(scoring="neg_log_loss"),
        X,
        y,
    ),
    "histogram boosting": (
        build_size_search(ensemble.HistGradientBoostingRegressor, "max_iter", min_samples_leaf=3),
        X,
        y_regression,
    ),
    "xgboost": (
        build_size_search(XGBClassifier, n_jobs=1, subsample=0.7).set_params(scoring="recall"),
        X,
        y,
    ),
    "xgboost's dart": (
        build_size_search(XGBRegressor, n_jobs=1, booster="dart", rate_drop=0.5),
        X,
        y_regression,
    ),
    "lightgbm": (
        build_size_search(LGBMClassifier, **LIGHTGBM_OPTIONS).set_params(scoring="roc_auc"),
        FRAME,
        y,
    ),
    "lightgbm with an alias": (
        build_size_search(LGBMRegressor, **LIGHTGBM_OPTIONS, num_trees=4),
        X,
        y_regression,
    ),
    "histogram classifier": (
        build_size_search(ensemble.HistGradientBoostingClassifier, "max_iter", min_samples_leaf=3),
        X,
        y,
    ),
}


def assert_same_as_scikit_learn(search, X, y, **options):
    options = {"cv": KFold(2, shuffle=True, random_state=0), **options}
    result = nested_cv(search, X, y, **options)
    expected = cross_validate(search, X, y, return_estimator=True, error_score="raise", **options)
    np.testing.assert_array_equal(result.fold_scores, expected["test_score"])
    for curve, fitted in zip(result.curves, expected["estimator"], strict=True):
        fitted = fitted[-1] if isinstance(fitted, Pipeline) else fitted
        key = fitted.refit if isinstance(fitted.refit, str) else "score"
        means = fitted.cv_results_[f"mean_test_{key}"]
        np.testing.assert_array_equal(curve.scores, means[-len(curve.scores) :])
        assert repr(dict(curve.winner)) == repr(fitted.best_params_)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("name", CASES)
def test_scores_and_best_parameters_match_sklearn(name):
    assert_same_as_scikit_learn(*CASES[name])


def test_search_with_sampler_matches_scikit_learn(imblearn):
    sampler = imblearn.over_sampling.SMOTE(random_state=0)
    model = build_pipeline(sampler, SVC(), estimator_class=imblearn.pipeline.Pipeline)
    assert_same_as_scikit_learn(build_grid_search(model, PENALTY_GRID), X, X[:, 0] > 0.4)


@pytest.mark.parametrize(
    "scoring", ["average_precision", "balanced_accuracy", score_with_feature_penalty]
)
def test_outer_metric_can_differ_from_inner_metric(scoring):
    assert_same_as_scikit_learn(build_selection_search(), X, y, scoring=scoring)


def test_integer_cv_matches_sklearn():
    assert_same_as_scikit_learn(build_selection_search(), X, y, cv=3)


def test_pandas_output_preserves_column_names():
    column_selector = ColumnTransformer([("kept", "passthrough", ["a", "b"])])
    search = build_grid_search(
        build_pipeline(StandardScaler(), column_selector, LogisticRegression()), PENALTY_GRID
    )
    with config_context(transform_output="pandas"):
        assert_same_as_scikit_learn(search, FRAME, y)
    search.estimator.set_output(transform="pandas")
    assert_same_as_scikit_learn(search, FRAME, y)


def test_shared_prefix_is_fitted_once_per_fold(monkeypatch):
    fits, fit = [], SelectKBest.fit
    monkeypatch.setattr(SelectKBest, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    model = build_pipeline(StandardScaler(), SelectKBest(), LogisticRegression())
    nested_cv(build_grid_search(model, {"step1__k": [1, 2, 4], **PENALTY_GRID}, cv=4), X, y, cv=3)
    assert len(fits) == 3 * (4 + 1)


@pytest.mark.parametrize(
    ("model", "parameter", "column_count"),
    [
        (Ridge(), "alpha", 8),
        (Ridge(), "alpha", 99),
        (KNeighborsRegressor(), "n_neighbors", 8),
        (ensemble.ExtraTreesRegressor(random_state=0), "n_estimators", 8),
    ],
)
def test_parameter_path_is_fitted_once_per_fold(model, parameter, column_count, monkeypatch):
    fits, fit = [], type(model).fit
    monkeypatch.setattr(type(model), "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    X = np.random.default_rng(0).normal(size=(72, column_count))
    nested_cv(build_grid_search(model, {parameter: [1, 2, 3]}), X, y_regression, cv=3)
    assert len(fits) == 3 + 3  # The six inner folds have three distinct training sets.


def test_failing_candidate_raises_error_naming_its_parameters():
    search = build_grid_search(DecisionTreeClassifier(), {"max_depth": [2, -1]})
    with pytest.raises(
        FoldError, match=r"fold 1 of 5, inner fold 1, candidate \{'max_depth': -1\}"
    ):
        nested_cv(search, X, y)
    with pytest.raises(FoldError, match="max_depth"):
        nested_cv(HalvingGridSearchCV(search.estimator, search.param_grid, cv=2), X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("error_score", [0, -np.inf])
def test_numeric_error_score_applies_to_failing_candidate(error_score):
    search = build_grid_search(
        KNeighborsClassifier(), {"n_neighbors": [500, 3, 5]}, error_score=error_score
    )
    assert_same_as_scikit_learn(search, X, y)


def test_candidate_with_nan_inner_score_raises_or_is_never_selected():
    def score_nan_for_small_c(model, X, y):
        return np.nan if getattr(model, "C", 1) < 1 else model.score(X, y) - 1

    search = build_grid_search(SVC(), {"C": [0.5, 2]}, scoring=score_nan_for_small_c)
    with pytest.raises(FoldError, match="undefined"):
        nested_cv(search, X, y)
    assert nested_cv(search.set_params(error_score=0), X, y).winners == ({"C": 2},) * 5


def test_search_raises_when_every_candidate_fails():
    with pytest.raises(FoldError, match="every candidate"):
        nested_cv(build_grid_search(SVC(), {"C": [-1, -2]}, error_score=0), X, y)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"param_grid": {"model__nope": [1]}}, "cannot set"),
        ({"scoring": ["accuracy", "f1"], "refit": False}, "refit="),
        ({"refit": lambda results: 99}, "refit returned 99"),
        ({"cv": 40}, "inner cv: class . has 2. rows, fewer than the 40 folds"),
        ({"cv": [(np.arange(60), np.arange(60, 72))]}, "inner cv: cv cannot split"),
    ],
)
def test_invalid_search_is_rejected(overrides, message):
    with pytest.raises(HarnessError, match=message):
        nested_cv(clone(build_selection_search()).set_params(**overrides), X, y)


@pytest.mark.parametrize(
    ("name", "estimator_class"), [("xgboost", XGBClassifier), ("lightgbm", LGBMClassifier)]
)
def test_booster_is_fitted_once_for_all_sizes(name, estimator_class, monkeypatch):
    fitted, fit = [], estimator_class.fit
    monkeypatch.setattr(estimator_class, "fit", lambda self, X, y: fitted.append(fit(self, X, y)))
    nested_cv(*CASES[name], cv=2)
    assert len(fitted) == 2 * (2 + 1)
