import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    ShuffleSplit,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from leakguard import HarnessError, compare

NOISE = np.random.default_rng(0).normal(size=(60, 600))
BINARY_LABELS = np.arange(60) % 2
IMBALANCED_LABELS = (np.arange(60) % 4 == 0).astype(int)
X, y = make_classification(90, 8, n_informative=4, flip_y=0.1, random_state=0)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def build_selection_pipeline(model=None):
    return Pipeline(
        [("scale", MaxAbsScaler()), ("select", SelectKBest(k=20)), ("model", model or GaussianNB())]
    )


def assert_scores(estimate, estimator, X, y, **options):
    expected = cross_val_score(estimator, X, y, **{"cv": FOLDS, **options})
    np.testing.assert_allclose(estimate.fold_scores, expected, rtol=1e-12)


def get_cause_names(result):
    return [step.name for step in result.causes]


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_naive_and_honest_scores_match_sklearn(convert):
    model, X = build_selection_pipeline(LogisticRegression()), convert(NOISE)
    result = compare(model, X, BINARY_LABELS)
    assert_scores(result.honest, model, X, BINARY_LABELS)
    assert_scores(
        result.naive, model[-1], model[:-1].fit_transform(X, BINARY_LABELS), BINARY_LABELS
    )
    assert result.optimism == result.naive.score - result.honest.score
    assert get_cause_names(result) == ["select"]


@pytest.mark.parametrize("estimator_class", [GridSearchCV, HalvingGridSearchCV])
def test_search_is_tuned_on_all_rows_before_steps_are_hoisted(estimator_class):
    search = estimator_class(build_selection_pipeline(), {"select__k": [5, 30]}, cv=2)
    if estimator_class is HalvingGridSearchCV:
        search.set_params(min_resources=40, random_state=0)
    result = compare(search, NOISE, BINARY_LABELS)
    best = clone(search).fit(NOISE, BINARY_LABELS).best_estimator_
    assert_scores(result.honest, search, NOISE, BINARY_LABELS)
    assert_scores(result.naive, best[-1], best[:-1].transform(NOISE), BINARY_LABELS)
    assert [step.name for step in result.steps] == ["tuning", "scale", "select"]
    assert sum(step.optimism for step in result.steps) == pytest.approx(result.optimism)


def test_search_as_last_step_is_hoisted_last():
    model = build_selection_pipeline(
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 7]}, cv=2)
    )
    result = compare(model, NOISE, BINARY_LABELS)
    fitted = clone(model).fit(NOISE, BINARY_LABELS)
    assert_scores(result.honest, model, NOISE, BINARY_LABELS)
    assert_scores(
        result.naive, fitted[-1].best_estimator_, fitted[:-1].transform(NOISE), BINARY_LABELS
    )
    assert [step.name for step in result.steps] == ["scale", "select", "tuning"]


def test_seed_selection_optimism_is_attributed_to_tuning():
    tree = DecisionTreeClassifier(max_features=1, max_depth=2)
    search = GridSearchCV(tree, {"random_state": range(25)}, cv=FOLDS)
    result = compare(search, NOISE[:, :40], BINARY_LABELS)
    assert result.naive.score == pytest.approx(search.fit(NOISE[:, :40], BINARY_LABELS).best_score_)
    assert [(step.name, step.optimism) for step in result.steps] == [("tuning", result.optimism)]
    assert result.optimism > 0.05


def test_optimism_is_positive_when_error_is_underestimated():
    model = make_pipeline(SelectKBest(f_regression, k=15), Ridge())
    result = compare(model, NOISE[:, 1:], NOISE[:, 0], scoring="neg_mean_squared_error")
    assert result.honest.score < result.naive.score < 0 < result.optimism
    assert result.leaks


def test_nested_pipeline_steps_are_reported_separately():
    model = Pipeline(
        [("prepare", build_selection_pipeline()[:-1]), ("skip", None), ("model", GaussianNB())]
    )
    result = compare(model, NOISE, BINARY_LABELS)
    assert [step.name for step in result.steps] == ["prepare__scale", "prepare__select"]
    assert get_cause_names(result) == ["prepare__select"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("estimator_class", [ColumnTransformer, FeatureUnion])
def test_leaking_branch_is_reported_as_cause(estimator_class, order):
    branches = [("genes", SelectKBest(k=20), slice(3, None)), ("clinic", PCA(2), [0, 1, 2])]
    columns = estimator_class(
        [branch[: 3 if estimator_class is ColumnTransformer else 2] for branch in branches[::order]]
    )
    model = Pipeline([("columns", columns), ("model", GaussianNB())])
    result = compare(model, NOISE[:, :400], BINARY_LABELS)
    assert get_cause_names(result) == ["columns__genes"]
    assert_scores(
        result.naive, model[-1], columns.fit_transform(NOISE[:, :400], BINARY_LABELS), BINARY_LABELS
    )


def test_hoisted_target_encoder_keeps_cross_fitting():
    table = pd.DataFrame({"id": np.arange(60) // 2 % 27, "x": NOISE[:, 0]})
    branches = [("id", TargetEncoder(), ["id"]), ("x", StandardScaler(), ["x"])]
    model = Pipeline([("columns", ColumnTransformer(branches)), ("model", GaussianNB())])
    result = compare(model, table, NOISE[:, 1] > 0)
    assert [step.name for step in result.steps] == ["columns__x", "columns__id"]
    assert result.steps[0].optimism == 0


@pytest.mark.parametrize("seed", range(8))
def test_label_free_steps_report_no_leak(seed):
    X, y = make_classification(80, 20, flip_y=0.2, random_state=seed)
    model = make_pipeline(StandardScaler(), PCA(5), LogisticRegression())
    result = compare(model, X, y, scoring="neg_log_loss", random_state=seed)
    assert not result.leaks and not result.causes
    assert not any(step.uses_labels for step in result.steps)
    assert "within the noise" in str(result)


def test_single_step_model_has_no_optimism():
    result = compare(GaussianNB(), X, y)
    assert (result.optimism, result.optimism_interval, result.steps) == (0, (0, 0), ())


@pytest.mark.parametrize(
    "sampler_class",
    ["over_sampling.SMOTE", "over_sampling.RandomOverSampler", "under_sampling.RandomUnderSampler"],
    indirect=True,
)
def test_hoisted_sampler_matches_resampling_before_split(sampler_class, imblearn):
    model = imblearn.pipeline.make_pipeline(sampler_class(random_state=0), KNeighborsClassifier(1))
    X = NOISE[:, :9]
    result = compare(model, X, IMBALANCED_LABELS, scoring="f1")
    assert_scores(result.honest, model, X, IMBALANCED_LABELS, scoring="f1")
    assert_scores(
        result.naive, model[-1], *model[0].fit_resample(X, IMBALANCED_LABELS), scoring="f1"
    )
    assert result.leaks or sampler_class is imblearn.under_sampling.RandomUnderSampler


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_explicit_folds_keep_test_rows_after_resampling(convert, imblearn):
    sampler = imblearn.over_sampling.SMOTE(random_state=0)
    model = imblearn.pipeline.make_pipeline(sampler, KNeighborsClassifier(1))
    result = compare(
        model,
        convert(NOISE[:, :9]),
        IMBALANCED_LABELS,
        cv=FOLDS.split(NOISE, IMBALANCED_LABELS),
        scoring="recall",
    )
    for naive, honest in zip(result.naive.folds, result.honest.folds, strict=True):
        assert naive.test.tolist() == honest.test.tolist()
        assert len(naive.train) == len(honest.train) + 30
    assert result.leaks


def test_resampled_copies_keep_weights_and_groups(imblearn):
    weights, groups = np.arange(60) % 7 + 1.0, np.arange(60) // 3
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    model, X = imblearn.pipeline.make_pipeline(sampler, GaussianNB()), NOISE[:, :4]
    result = compare(
        model, X, IMBALANCED_LABELS, sample_weight=weights, groups=groups, cv=GroupKFold(3)
    )
    train, test = result.honest.folds[0]
    model[0].fit_resample(X[train], IMBALANCED_LABELS[train])
    row_indices = train[model[0].sample_indices_]
    fitted = GaussianNB().fit(X[row_indices], IMBALANCED_LABELS[row_indices], weights[row_indices])
    assert result.honest.fold_scores[0] == fitted.score(
        X[test], IMBALANCED_LABELS[test], weights[test]
    )


def test_sample_weight_applies_to_last_fit_and_score():
    weights = np.random.default_rng(0).exponential(size=len(y))
    model = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(model[-1], {"tol": [1e-4]}, cv=2)
    expected = [
        clone(model)
        .fit(X[train], y[train], logisticregression__sample_weight=weights[train])
        .score(X[test], y[test], sample_weight=weights[test])
        for train, test in FOLDS.split(X, y)
    ]
    pipeline_search = GridSearchCV(model, {"logisticregression__tol": [1e-4]}, cv=2)
    halving = HalvingGridSearchCV(model, pipeline_search.param_grid, cv=2)
    for estimator in (model, make_pipeline(StandardScaler(), search), pipeline_search, halving):
        result = compare(estimator, X, y, sample_weight=weights)
        np.testing.assert_allclose(result.honest.fold_scores, expected)


def test_function_returning_pipeline_is_hoisted_by_step():
    result = compare(lambda X, y: build_selection_pipeline().fit(X, y), NOISE, BINARY_LABELS)
    expected = compare(build_selection_pipeline(), NOISE, BINARY_LABELS)
    assert (result.naive.score, result.honest.score) == (
        expected.naive.score,
        expected.honest.score,
    )
    assert get_cause_names(result) == ["select"]


def test_opaque_function_is_hoisted_as_one_step():
    def fit(X, y):
        top_columns = np.argsort(X.T @ (y - y.mean()))[-20:]
        return lambda X: (X[:, top_columns].sum(axis=1) > 0).astype(int)

    result = compare(fit, NOISE, BINARY_LABELS)
    expected = [
        accuracy_score(BINARY_LABELS[test], fit(NOISE[train], BINARY_LABELS[train])(NOISE[test]))
        for train, test in FOLDS.split(NOISE, BINARY_LABELS)
    ]
    assert result.honest.fold_scores.tolist() == expected
    assert result.naive.score == pytest.approx(
        accuracy_score(BINARY_LABELS, fit(NOISE, BINARY_LABELS)(NOISE))
    )
    assert "training score" in str(result)


def test_function_supports_probability_metrics_and_regression():
    result = compare(lambda X, y: GaussianNB().fit(X, y), X, y, scoring="roc_auc")
    assert_scores(result.honest, GaussianNB(), X, y, scoring="roc_auc")
    assert not result.leaks
    counts = (40 * X[:, 0]).astype(int)
    assert compare(lambda X, y: Ridge().fit(X, y), X, counts).honest.metric == "r2"


def test_pipeline_subclass_is_hoisted_by_step_only_if_equivalent():
    class EquivalentPipeline(Pipeline):
        pass

    class InvertingPipeline(Pipeline):
        def predict(self, X):
            return 1 - super().predict(X)

    assert get_cause_names(
        compare(EquivalentPipeline(build_selection_pipeline().steps), NOISE, BINARY_LABELS)
    ) == ["select"]
    assert "nothing to hoist" in str(
        compare(InvertingPipeline(build_selection_pipeline().steps), NOISE, BINARY_LABELS)
    )


def test_compare_supports_single_split():
    result = compare(
        build_selection_pipeline(),
        NOISE,
        BINARY_LABELS,
        cv=ShuffleSplit(1, test_size=0.5, random_state=0),
    )
    assert result.optimism_interval[0] < result.optimism < result.optimism_interval[1]


def test_compare_does_not_mutate_arguments():
    model = make_pipeline(StandardScaler(copy=False), SelectKBest(), GaussianNB())
    inner, outer = (ShuffleSplit(2, random_state=np.random.RandomState(0)) for _ in range(2))
    arguments = GridSearchCV(model, {"selectkbest__k": [2, 5]}, cv=inner), X.copy(), y.copy()
    options = {"cv": outer, "sample_weight": np.ones(len(y))}
    before = pickle.dumps((arguments, options, np.random.get_state()))
    compare(*arguments, **options)
    assert pickle.dumps((arguments, options, np.random.get_state())) == before


@pytest.mark.parametrize(
    ("wrap", "model", "name"),
    [
        (
            lambda inner: TunedThresholdClassifierCV(inner, cv=2, thresholds=5),
            GaussianNB(),
            "estimator",
        ),
        (lambda inner: CalibratedClassifierCV(inner, cv=2), GaussianNB(), "estimator"),
        (lambda inner: VotingClassifier([("only", inner)]), GaussianNB(), "only"),
        (
            lambda inner: TransformedTargetRegressor(inner, transformer=MaxAbsScaler()),
            Ridge(),
            "regressor",
        ),
    ],
)
def test_pipeline_inside_wrapper_is_hoisted_by_step(wrap, model, name):
    X, y = np.random.default_rng(0).normal(size=(60, 500)), np.arange(60) % 2
    selector = SelectKBest(f_regression, k=20)
    wrapper = wrap(make_pipeline(selector, model))
    result = compare(wrapper, X, y, cv=3)
    folds, selected = result.honest.folds, clone(selector).fit_transform(X, y)
    assert result.honest.score == pytest.approx(cross_val_score(wrapper, X, y, cv=folds).mean())
    assert result.naive.score == pytest.approx(
        cross_val_score(wrap(model), selected, y, cv=folds).mean()
    )
    assert [step.name for step in result.steps] == [f"{name}__selectkbest"]
    assert result.optimism > 0.2


def test_mixed_type_groups_are_rejected():
    with pytest.raises(HarnessError, match="groups mixes text"):
        compare(Ridge(), np.eye(4), np.arange(4), groups=pd.Series([1, "a", 2, "b"]), cv=2)


def test_pipeline_with_transform_input_is_hoisted_by_step():
    """A non-empty `transform_input` is the default from scikit-learn 1.10."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 1000)), np.arange(50) % 2
    steps = [("select", SelectKBest(k=50)), ("model", LogisticRegression())]
    assert compare(Pipeline(steps, transform_input=["X_val"]), X, y).optimism > 0.3
