import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import BaggingClassifier, GradientBoostingRegressor, VotingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from leakguard import (
    HarnessError,
    bootstrap_error,
    nested_cv,
    one_standard_error,
    train_validation_test,
    validation_curve,
)

ROW_INDICES = np.arange(48)[:, None]
BINARY_LABELS = np.arange(48) % 2
RECORDED_SPLITS = []
DEGREE = "polynomialfeatures__degree"


class SplitRecorder(ClassifierMixin, BaseEstimator):
    """Records the rows on each side of every split. A row's only feature is its index."""

    def __init__(self, dummy_parameter=0):
        self.dummy_parameter = dummy_parameter

    def fit(self, X, y):
        self.train_indices_, self.classes_ = X[:, 0], np.unique(y)
        return self

    def predict(self, X):
        RECORDED_SPLITS.append((self.train_indices_, X[:, 0]))
        return np.zeros(len(X), dtype=int)

    def predict_proba(self, X):
        return np.column_stack([1 - self.predict(X), np.zeros(len(X))])


@pytest.fixture
def recorded_splits():
    RECORDED_SPLITS.clear()
    return RECORDED_SPLITS


def build_searches(cv):
    grid = GridSearchCV(SplitRecorder(), {"dummy_parameter": [0, 1]}, cv=cv)
    halving = HalvingGridSearchCV(SplitRecorder(), {"dummy_parameter": [0, 1]}, cv=cv)
    return [grid, halving, make_pipeline(FunctionTransformer(), grid)]


def generate_quadratic_data(row_count=200):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(row_count, 1))
    return X, X[:, 0] ** 2 + rng.normal(size=row_count)


def build_degree_search(**options):
    model = make_pipeline(PolynomialFeatures(), LinearRegression())
    grid = {DEGREE: [5, 1, 2, 3]}
    return GridSearchCV(model, grid, scoring="neg_mean_squared_error", **options)


@pytest.mark.parametrize(
    "inner",
    [
        2,
        GroupKFold(2),
        KFold(2, shuffle=True),
        RepeatedKFold(n_splits=2, n_repeats=2),
        ShuffleSplit(2, test_size=0.5),
    ],
)
@pytest.mark.parametrize("outer", [3, GroupKFold(3), KFold(3)])
def test_inner_and_outer_splits_keep_groups_disjoint(outer, inner, recorded_splits):
    groups = np.arange(48) // 2 % 12
    for search in build_searches(inner):
        nested_cv(search, ROW_INDICES, BINARY_LABELS, groups=groups, cv=outer)
    assert len(recorded_splits) >= 3 * 3 * (2 * 2 + 1)
    assert not any(set(groups[train]) & set(groups[test]) for train, test in recorded_splits)


def test_grouped_scores_match_sklearn():
    X, y = generate_quadratic_data(60)
    groups = np.array(list("abcdef") * 10)
    search = build_degree_search(cv=GroupKFold(2))
    options = {"groups": groups, "cv": LeaveOneGroupOut()}
    expected = cross_val_score(search, X, y, params={"groups": groups}, **options)
    np.testing.assert_array_equal(nested_cv(search, X, y, **options).fold_scores, expected)


def test_folds_that_split_group_are_rejected():
    with pytest.raises(HarnessError, match="same groups"):
        nested_cv(
            build_searches(2)[0],
            ROW_INDICES,
            BINARY_LABELS,
            groups=ROW_INDICES[:, 0] // 4,
            cv=PredefinedSplit(BINARY_LABELS),
        )


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (TimeSeriesSplit(2), 2),
        (TimeSeriesSplit(2), KFold(2, shuffle=True)),
        (2, TimeSeriesSplit(2)),
        (list(TimeSeriesSplit(2).split(ROW_INDICES)), 2),
    ],
)
def test_inner_and_outer_splits_respect_time_order(outer, inner, recorded_splits):
    for search in build_searches(inner):
        nested_cv(search, ROW_INDICES, BINARY_LABELS, cv=outer)
    assert len(recorded_splits) >= 3 * 2 * (2 * 2 + 1)
    assert all(train.max() < test.min() for train, test in recorded_splits)


@pytest.mark.parametrize(
    "model",
    [
        *build_searches(2),
        *build_searches(ShuffleSplit(2)),
        CalibratedClassifierCV(SplitRecorder(), cv=2),
    ],
)
def test_inner_splits_keep_bootstrap_copies_together(model, recorded_splits):
    bootstrap_error(model, ROW_INDICES[:24], BINARY_LABELS[:24], resamples=12)
    inner = [(train, test) for train, test in recorded_splits if len(test) < 24]
    assert len(inner) >= 12 * 2
    assert any(len(set(train)) < len(train) for train, _ in inner)
    assert not any(set(train) & set(test) for train, test in inner)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: make_pipeline(SelectFromModel(model), Ridge())]
)
def test_early_stopping_model_receives_copies_as_weights(wrap):
    fits = []

    class RecordingRegressor(GradientBoostingRegressor):
        def fit(self, X, y, sample_weight=None):
            fits.append((len(X), len(np.unique(X)), sample_weight))
            return super().fit(X, y, sample_weight)

    model = wrap(RecordingRegressor(n_estimators=1, n_iter_no_change=1))
    bootstrap_error(model, ROW_INDICES[:24], BINARY_LABELS[:24], resamples=12)
    *resampled, on_all_rows = fits
    assert len(resampled) == 12 and on_all_rows == (24, 24, None)
    assert all(
        row_count == distinct_count and weights.sum() == 24
        for row_count, distinct_count, weights in resampled
    )


def test_early_stopping_model_without_sample_weight_is_rejected():
    inner = make_pipeline(GradientBoostingRegressor(n_iter_no_change=1))
    with pytest.raises(HarnessError, match="holds out its own rows for early stopping"):
        bootstrap_error(VotingRegressor([("only", inner)]), ROW_INDICES, BINARY_LABELS)


def test_uncontrollable_inner_split_is_rejected():
    with pytest.raises(HarnessError, match="copies of one row cannot be kept together"):
        bootstrap_error(BaggingClassifier(build_searches(2)[0]), ROW_INDICES, BINARY_LABELS)


def test_nested_cv_recovers_noise_variance_and_true_degree():
    result = nested_cv(
        build_degree_search(refit=one_standard_error(DEGREE)), *generate_quadratic_data()
    )
    assert result.interval[0] < -1 < result.interval[1]
    assert (result.winners, result.stability) == (({DEGREE: 2},) * 5, 1)


def test_stability_is_frequency_of_most_selected_candidate():
    search = GridSearchCV(DummyRegressor(strategy="constant"), {"constant": [0, 10]}, cv=2)
    y = np.repeat([0.0, 0, 0, 30], 4) + np.arange(16) % 2
    result = nested_cv(
        search.set_params(scoring="neg_mean_squared_error"), ROW_INDICES[:16], y, cv=4
    )
    assert [parameters["constant"] for parameters in result.winners] == [10, 10, 10, 0]
    assert result.stability == 0.75


def test_leave_one_out_outer_folds_match_sklearn():
    X, y = generate_quadratic_data(52)
    search = GridSearchCV(Ridge(), {"alpha": [1, 500]}, cv=2, scoring="neg_mean_absolute_error")
    result = nested_cv(search, X, y, cv=LeaveOneOut())
    np.testing.assert_array_equal(
        result.fold_scores, cross_val_score(search, X, y, cv=LeaveOneOut())
    )
    assert len(result.winners) == 52


def build_cv_results(scores, **columns):
    """Return a `cv_results_` with per-fold `scores` for the depths 1, 2, ... and None."""
    folds = {f"split{k}_test_score": fold for k, fold in enumerate(np.transpose(scores))}
    params = [{"depth": depth} for depth in [*range(1, len(scores)), None]]
    return {"params": params, "mean_test_score": np.mean(scores, axis=1), **folds, **columns}


def test_one_standard_error_selects_simplest_candidate_in_band():
    # The best has mean 0.8 and standard error 0.1.
    results = build_cv_results([[0.69, 0.69], [np.nan, 1], [0.71, 0.71], [0.7, 0.9], [0.75, 0.75]])
    assert one_standard_error("depth")(results) == 2
    assert one_standard_error("depth", simplest="largest")(results) == 4
    assert one_standard_error(lambda parameters: 0)(results) == 3
    assert one_standard_error("depth")({**results, "iter": [0, 0, 0, 1, 1]}) == 3


@pytest.mark.parametrize(
    ("rule", "scores", "message"),
    [
        (one_standard_error("width"), [[1, 2]], "has no 'width'"),
        (one_standard_error("depth", metric="f1"), [[1, 2]], "no metric 'f1'"),
        (one_standard_error("depth"), [[1]], "two folds"),
        (one_standard_error, [[1, 2]], "complexity must be a parameter name or a function"),
    ],
)
def test_one_standard_error_rejects_invalid_input(rule, scores, message):
    with pytest.raises(HarnessError, match=message):
        rule(build_cv_results(scores))


def test_validation_curve_matches_cv_results():
    search = build_degree_search(refit=one_standard_error(DEGREE))
    curve = validation_curve(search, *generate_quadratic_data())
    np.testing.assert_array_equal(
        curve.scores, search.fit(*generate_quadratic_data()).cv_results_["mean_test_score"]
    )
    assert curve.winner == search.best_params_ == {DEGREE: 2}


def test_three_way_split_partitions_rows(recorded_splits):
    result = train_validation_test(build_searches(5)[0], ROW_INDICES[:40], BINARY_LABELS[:40])
    (train, validation), _, (refit, test), *_ = recorded_splits
    assert (len(train), len(validation), len(test)) == (24, 8, 8)
    assert sorted([*train, *validation, *test]) == list(range(40))
    assert set(refit) == {*train, *validation}
    assert result.folds[0].test.tolist() == test.tolist()


@pytest.mark.parametrize("estimator", [build_degree_search(), build_degree_search().estimator])
def test_three_way_error_matches_noise_variance(estimator):
    result = train_validation_test(
        estimator, *generate_quadratic_data(2000), scoring="neg_mean_squared_error"
    )
    assert result.interval[0] < -1 < result.interval[1]
    assert result.validation_score == pytest.approx(-1, abs=0.2)
