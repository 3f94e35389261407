"""Overlap between the scored rows and the training rows."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_score, cross_validate, train_test_split
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import resample
from xgboost import XGBClassifier

import leakguard

MODELS = {
    "xgboost": lambda: XGBClassifier(n_estimators=3, n_jobs=1),
    "lightgbm": lambda: LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1),
    "forest": lambda: RandomForestClassifier(3, n_jobs=2),
    "pipeline": lambda: make_pipeline(StandardScaler(with_mean=False), LogisticRegression()),
}
CONTAINERS = [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_matrix, sparse.csc_array]


def score_hold_out(X, y, model=None, seed=0):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
    return (GaussianNB() if model is None else model).fit(X_train, y_train).score(X_test, y_test)


@pytest.mark.parametrize("model", MODELS)
def test_hold_out_evaluation_is_clean(model, X, y, assert_findings):
    with assert_findings():
        score_hold_out(X, y, MODELS[model]())


@pytest.mark.parametrize("model", MODELS)
def test_reports_model_trained_on_all_rows(model, X, y, split, assert_findings):
    with assert_findings("LG301"):
        accuracy_score(split.y_test, MODELS[model]().fit(X, y).predict(split.X_test))


@pytest.mark.parametrize("container", CONTAINERS)
def test_reports_overlap_across_containers_and_dtypes(container, X, y, assert_findings):
    with assert_findings("LG301"):
        LogisticRegression().fit(container(X), y).score(X[::3].astype(np.float32), y[::3])


@pytest.mark.parametrize("count", [1, 2, 7, 25])
def test_finding_counts_shared_rows(count, X, y):
    with leakguard.watch(raises=False) as watched:
        GaussianNB().fit(X[: 90 + count], y[: 90 + count]).score(X[90:], y[90:])
    (finding,) = watched.findings
    assert finding.family == "overlap"
    assert finding.evaluations[0].label.startswith(f"{count} of the 30 rows")


def test_reports_training_score_without_held_out_score(X, y, assert_findings):
    with assert_findings("LG301"):
        GaussianNB().fit(X, y).score(X, y)


def test_reports_score_on_training_and_test_rows_combined(X, y, split, assert_findings):
    with assert_findings("LG301"):
        GaussianNB().fit(split.X_train, split.y_train).score(X, y)


def test_reports_overlap_between_two_splits(X, y, split, assert_findings):
    with assert_findings("LG301"):
        _, X_test, _, y_test = train_test_split(X, y, test_size=0.05, random_state=4)
        GaussianNB().fit(np.vstack([split.X_train, X_test]), [*split.y_train, *y_test]).score(
            X_test, y_test
        )


def test_training_score_with_held_out_score_is_clean(split, assert_findings):
    with assert_findings():
        model = make_pipeline(StandardScaler(), GaussianNB()).fit(split.X_train, split.y_train)
        model.score(split.X_train, split.y_train)
        model.score(split.X_train[:20], split.y_train[:20])
        model.score(split.X_test, split.y_test)


def test_reports_test_overlap_despite_clean_validation_score(X, y, assert_findings):
    with assert_findings("LG301"):
        model = GaussianNB().fit(np.vstack([X[:60], X[90:]]), np.r_[y[:60], y[90:]])
        model.score(X[60:90], y[60:90])
        model.score(X[90:], y[90:])


def test_final_refit_on_all_rows_is_clean(X, y, split, assert_findings):
    with assert_findings():
        model = GaussianNB().fit(split.X_train, split.y_train)
        predicted = model.predict(split.X_test)
        assert model.fit(StandardScaler().fit_transform(X), y).predict(X).shape == y.shape
        accuracy_score(split.y_test, predicted)


def test_cross_validation_with_training_scores_is_clean(X, y, assert_findings):
    with assert_findings():
        cross_validate(GaussianNB(), X, y, return_train_score=True, scoring=["f1", "roc_auc"])
        GaussianNB().fit(X, y).score(X, y)


def test_reports_rows_shared_by_two_files(customers, assert_findings):
    with assert_findings("LG302"):
        table = customers.drop(columns=["city", "plan"]).fillna(0)
        files = table[:150], pd.concat([table[150:], table[:6]])
        train, test = (pd.read_csv(io.StringIO(part.to_csv(index=False))) for part in files)
        model = GaussianNB().fit(train.drop(columns="churn"), train.churn)
        model.score(test.drop(columns="churn"), test.churn)


@pytest.mark.parametrize("copies", [2, 5, 10])
def test_reports_rows_duplicated_before_cross_validation(copies, X, y, assert_findings):
    with assert_findings("LG302"):
        rows = np.r_[np.tile(np.arange(60), copies), np.arange(60, 120)]
        cross_val_score(GaussianNB(), X[rows], y[rows], cv=KFold(3, shuffle=True, random_state=0))


def test_reports_iris_resampled_before_split(assert_findings):
    with assert_findings("LG302"):
        X, y = load_iris(return_X_y=True)
        score_hold_out(*resample(X, y, n_samples=250, random_state=0))


def test_reports_duplicate_texts(reviews, assert_findings):
    with assert_findings("LG302"):
        texts, labels = reviews
        model = make_pipeline(TfidfVectorizer(), MultinomialNB())
        score_hold_out(texts + texts[:40], np.r_[labels, labels[:40]], model)


def test_reports_duplicate_rows_after_pca_fitted_on_training_rows(X, y, assert_findings):
    with assert_findings("LG302"):
        X_train, X_test, y_train, y_test = train_test_split(
            np.r_[X, X[:40]], np.r_[y, y[:40]], random_state=0
        )
        pca = PCA(2)
        GaussianNB().fit(pca.fit_transform(X_train), y_train).score(pca.transform(X_test), y_test)


@pytest.mark.parametrize(
    "sampler_class", ["over_sampling.SMOTE", "over_sampling.RandomOverSampler"], indirect=True
)
def test_reports_oversampling_before_split(sampler_class, X, y, assert_findings):
    with assert_findings("LG302"):
        score_hold_out(*sampler_class(random_state=0).fit_resample(X, y))


def test_reports_dataframe_oversampled_before_cross_validation(imblearn, X, y, assert_findings):
    with assert_findings("LG302"):
        cross_val_score(
            GaussianNB(),
            *imblearn.over_sampling.SMOTE().fit_resample(pd.DataFrame(X), pd.Series(y)),
        )


def test_reports_oversampling_of_low_cardinality_rows(imblearn, binary_dataset, assert_findings):
    with assert_findings("LG302"):
        score_hold_out(
            *imblearn.over_sampling.RandomOverSampler(random_state=0).fit_resample(*binary_dataset)
        )


@pytest.mark.parametrize(
    "sampler_class",
    ["over_sampling.SMOTE", "over_sampling.RandomOverSampler", "under_sampling.RandomUnderSampler"],
    indirect=True,
)
def test_resampling_after_split_is_clean(sampler_class, imblearn, X, y, split, assert_findings):
    with assert_findings():
        model = GaussianNB().fit(*sampler_class().fit_resample(split.X_train, split.y_train))
        model.score(split.X_train, split.y_train)
        model.score(split.X_test, split.y_test)
        cross_val_score(imblearn.pipeline.make_pipeline(sampler_class(), GaussianNB()), X, y, cv=3)


def test_undersampling_before_split_is_clean(imblearn, X, y, assert_findings):
    with assert_findings():
        score_hold_out(*imblearn.under_sampling.RandomUnderSampler().fit_resample(X, y))


def test_single_duplicate_pair_in_iris_is_clean(assert_findings):
    with assert_findings():
        X, y = load_iris(return_X_y=True)
        for seed in range(12):
            score_hold_out(X, y, seed=seed)
            score_hold_out(X[:, 2:], y, seed=seed)


def test_reports_overlap_in_digits_dataset(assert_findings):
    with assert_findings("LG301"):
        X, y = load_digits(return_X_y=True)
        GaussianNB().fit(X, y).score(X[::50].copy(), y[::50])


@pytest.mark.parametrize(
    ("rows", "columns", "levels"), [(60, 2, 2), (500, 10, 2), (2000, 18, 2), (800, 4, 12)]
)
def test_chance_duplicates_with_deterministic_label_are_clean(
    rows, columns, levels, rng, assert_findings
):
    with assert_findings():
        X = rng.integers(levels, size=(rows, columns))
        y = X.sum(axis=1) > np.median(X.sum(axis=1))
        score_hold_out(X, y)
        score_hold_out(pd.get_dummies(pd.DataFrame(X).astype(str)), y)
        score_hold_out(np.c_[X, X**2, np.sqrt(X + 1)], y)
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
        pca = PCA()
        GaussianNB().fit(pca.fit_transform(X_train), y_train).score(pca.transform(X_test), y_test)


def test_repeated_all_zero_rows_are_clean(X, y, rng, assert_findings):
    with assert_findings():
        is_zero_row = rng.random(len(X)) < 0.3
        score_hold_out(X * ~is_zero_row[:, None], y * ~is_zero_row)


def test_repeated_product_features_are_clean(rng, assert_findings):
    with assert_findings():
        products = rng.normal(size=(50, 6))[rng.integers(50, size=400)]
        score_hold_out(products, products[:, 0] + rng.normal(size=400) > 0)
        score_hold_out(products, products[:, 0] > 0)


def test_float32_collisions_in_single_column_are_clean(rng, assert_findings):
    with assert_findings():
        X = rng.normal(size=(100_000, 1))
        score_hold_out(X, X[:, 0] > 0)


def test_reports_overlap_of_low_cardinality_rows_from_split(binary_dataset, assert_findings):
    with assert_findings("LG301"):
        X, y = binary_dataset
        _, X_test, _, y_test = train_test_split(X, y)
        GaussianNB().fit(X, y).score(X_test, y_test)


def test_reports_overlap_of_low_cardinality_dataframes(binary_dataset, assert_findings):
    with assert_findings("LG301"):
        X, y = pd.DataFrame(binary_dataset[0]), binary_dataset[1]
        GaussianNB().fit(X[:300], y[:300]).score(X[250:], y[250:])


def test_disjoint_low_cardinality_dataframes_with_reset_index_are_clean(
    binary_dataset, assert_findings
):
    with assert_findings():
        X, y = pd.DataFrame(binary_dataset[0]), binary_dataset[1]
        GaussianNB().fit(X[:300], y[:300]).score(X[300:].reset_index(drop=True), y[300:])


def test_reports_overlapping_folds(X, y, assert_findings):
    with assert_findings("LG301"):
        cross_val_score(GaussianNB(), X, y, cv=[(np.arange(120), np.arange(80, 120))])


def test_reports_warm_started_model_reused_across_folds(X, y, assert_findings):
    with assert_findings("LG303"):
        model = SGDClassifier(warm_start=True, random_state=0)
        for train, test in KFold(3).split(X):
            model.fit(X[train], y[train]).score(X[test], y[test])


def test_prequential_evaluation_is_clean(X, y, assert_findings):
    with assert_findings():
        model = GaussianNB().partial_fit(X[:30], y[:30], classes=[0, 1])
        for start in 30, 60, 90:
            batch = slice(start, start + 30)
            model.score(X[batch], y[batch])
            model.partial_fit(X[batch], y[batch])


def test_reports_score_on_earlier_partial_fit_batch(X, y, assert_findings):
    with assert_findings("LG301"):
        model = GaussianNB()
        for start in 0, 40, 80:
            model.partial_fit(X[start : start + 40], y[start : start + 40], classes=[0, 1])
        model.score(X[:20], y[:20])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_reports_overlap_after_model_is_copied(model, copy_model, X, y, assert_findings):
    with assert_findings("LG301"):
        copy_model(MODELS[model]().fit(X, y)).score(X[:30], y[:30])


def test_unsupervised_and_dummy_models_are_clean(X, y, assert_findings):
    with assert_findings():
        roc_auc_score(y, -IsolationForest(n_estimators=3).fit(X).decision_function(X))
        accuracy_score(y, KMeans(2, n_init=1).fit(X, y).predict(X))
        DummyClassifier().fit(X, y).score(X, y)


def test_dummy_score_does_not_exempt_training_score(X, y, assert_findings):
    with assert_findings("LG301"):
        assert GaussianNB().fit(X, y).score(X, y) > DummyClassifier().fit(X, y).score(X, y)


def test_reports_fold_estimator_scored_on_its_training_rows(X, y, assert_findings):
    with assert_findings("LG301"):
        cross_validate(GaussianNB(), X, y, return_estimator=True)["estimator"][0].score(
            X[20:], y[20:]
        )


def test_reports_overlap_through_calibrated_frozen_estimator(X, y, assert_findings):
    with assert_findings("LG301"):
        calibrated = CalibratedClassifierCV(FrozenEstimator(GaussianNB().fit(X, y)))
        calibrated.fit(X[:90], y[:90]).score(X[90:], y[90:])


def test_permutation_importance_on_training_rows_is_clean(X, y, assert_findings):
    with assert_findings():
        cross_val_score(GaussianNB(), X, y, cv=2)
        permutation_importance(DecisionTreeClassifier().fit(X, y), X[:50], y[:50], n_repeats=1)
