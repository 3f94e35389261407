"""Transformers that are fitted on scored rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest, chi2
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    LabelEncoder,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
    TargetEncoder,
    minmax_scale,
    scale,
)

import leakguard

NUMERIC_COLUMNS = ["age", "tenure"]


def score_hold_out(X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    return fit_and_score(X_train, X_test, y_train, y_test)


def fit_and_score(X_train, X_test, y_train, y_test):
    return Ridge().fit(X_train, y_train).score(X_test, y_test)


def score_manual_folds(X, y):
    for train, test in KFold(3, shuffle=True, random_state=0).split(X):
        fit_and_score(X[train], X[test], y[train], y[test])


def score_sliced_hold_out(X, y):
    fit_and_score(X[:-30].copy(), X[-30:].copy(), y[:-30], y[-30:])


def score_cross_validation(X, y):
    cross_val_score(Ridge(), X, y, cv=3)


def score_pooled_predictions(X, y):
    r2_score(y, cross_val_predict(Ridge(), X, y, cv=3))


parametrize_evaluation = pytest.mark.parametrize(
    "evaluate_model",
    [
        score_hold_out,
        score_manual_folds,
        score_sliced_hold_out,
        score_cross_validation,
        score_pooled_predictions,
    ],
)


@parametrize_evaluation
def test_reports_feature_selection_before_split(evaluate_model, X, y, assert_findings):
    with assert_findings("LG101"):
        evaluate_model(SelectKBest(k=3).fit_transform(X, y), y)


@parametrize_evaluation
def test_reports_feature_selection_on_low_cardinality_rows(
    evaluate_model, binary_dataset, assert_findings
):
    with assert_findings("LG101"):
        evaluate_model(SelectKBest(k=2).fit_transform(*binary_dataset), binary_dataset[1])


@parametrize_evaluation
def test_reports_scaling_before_split(evaluate_model, X, y, assert_findings):
    with assert_findings("LG201"):
        evaluate_model(StandardScaler().fit(X).transform(X), y)


@parametrize_evaluation
def test_reports_each_leak_in_chain_of_transformers(evaluate_model, X, y, assert_findings):
    with assert_findings("LG101", "LG201"):
        selected = SelectKBest(k=4).fit_transform(StandardScaler().fit_transform(X), y)
        evaluate_model(PolynomialFeatures().fit_transform(Normalizer().fit_transform(selected)), y)


@parametrize_evaluation
def test_stateless_transformers_are_clean(evaluate_model, X, y, assert_findings):
    with assert_findings():
        evaluate_model(PolynomialFeatures().fit_transform(Normalizer().fit_transform(X)), y)


@parametrize_evaluation
def test_unused_transformer_output_is_clean(evaluate_model, X, y, assert_findings):
    with assert_findings():
        SelectKBest(k=3).fit_transform(X, y)
        PCA(2).fit_transform(StandardScaler().fit_transform(X))
        SimpleImputer().fit_transform(X)
        evaluate_model(X, y)


@pytest.mark.parametrize("function", [scale, minmax_scale])
def test_reports_scaling_function_before_split(function, X, y, assert_findings):
    with assert_findings("LG201"):
        score_hold_out(function(X), y)


def test_dataset_scaled_by_its_loader_is_clean(assert_findings):
    with assert_findings():
        score_hold_out(*load_diabetes(return_X_y=True))


def test_reports_columns_indexed_by_support_mask(X, y, assert_findings):
    with assert_findings("LG101"):
        frame = pd.DataFrame(X).add_prefix("x")
        score_hold_out(
            frame.loc[:, RFE(Ridge(), n_features_to_select=3).fit(frame, y).get_support()], y
        )


def test_support_mask_from_low_cardinality_training_rows_is_clean(binary_dataset, assert_findings):
    with assert_findings():
        X_train, X_test, y_train, y_test = train_test_split(*binary_dataset, random_state=0)
        support_mask = SelectKBest(k=2).fit(X_train, y_train).get_support()
        fit_and_score(X_train[:, support_mask], X_test[:, support_mask], y_train, y_test)


@pytest.mark.parametrize("folds", [2, 4])
def test_identical_support_masks_fitted_per_fold_are_clean(folds, X, y, assert_findings):
    with assert_findings():
        for train, test in KFold(folds).split(X):
            support_mask = SelectKBest(k=2).fit(X[train], y[train]).get_support()
            fit_and_score(X[train][:, support_mask], X[test][:, support_mask], y[train], y[test])


def test_reports_selector_refitted_on_test_rows(split, assert_findings):
    with assert_findings("LG101"):
        step = SelectKBest(k=2)
        train = step.fit_transform(split.X_train, split.y_train)
        fit_and_score(train, step.fit_transform(split.X_test, split.y_test), *split[2:])


def test_reports_selection_from_prefit_model(X, y, assert_findings):
    with assert_findings("LG101"):
        score_hold_out(SelectFromModel(Ridge().fit(X, y), prefit=True).transform(X), y)


def test_reports_supervised_projection_before_split(X, y, assert_findings):
    with assert_findings("LG101"):
        score_hold_out(LinearDiscriminantAnalysis().fit_transform(X, y), y)


def test_reports_frozen_selector_in_pipeline(X, y, assert_findings):
    with assert_findings("LG101"):
        cross_val_score(make_pipeline(FrozenEstimator(SelectKBest(k=3).fit(X, y)), Ridge()), X, y)


def test_reports_selector_in_slice_of_fitted_pipeline(X, y, assert_findings):
    with assert_findings("LG101"):
        pipeline = make_pipeline(SelectKBest(k=3), LogisticRegression()).fit(X, y)
        score_hold_out(pipeline[:-1].transform(X), y)


def test_reports_feature_selection_outside_pipeline(X, y, assert_findings):
    with assert_findings("LG101"):
        selected = SelectKBest(k=3).fit_transform(X, y)
        cross_val_score(make_pipeline(StandardScaler(), Ridge()), selected, y)


def test_reports_scaler_fitted_on_all_rows_and_applied_per_subset(X, split, assert_findings):
    with assert_findings("LG201"):
        scaler = MinMaxScaler().fit(X)
        fit_and_score(scaler.transform(split.X_train), scaler.transform(split.X_test), *split[2:])


def test_reports_scaler_fitted_on_stacked_low_cardinality_subsets(binary_dataset, assert_findings):
    with assert_findings("LG201"):
        X_train, X_test, *labels = train_test_split(*binary_dataset)
        scaler = StandardScaler().fit(np.vstack([X_train, X_test]))
        fit_and_score(scaler.transform(X_train), scaler.transform(X_test), *labels)


def test_reports_scaler_refitted_on_test_rows(split, assert_findings):
    with assert_findings("LG202"):
        scaler = StandardScaler()
        fit_and_score(
            scaler.fit_transform(split.X_train), scaler.fit_transform(split.X_test), *split[2:]
        )


@pytest.mark.parametrize("data", ["X", "binary_dataset", "iris"])
def test_transformers_fitted_on_training_rows_are_clean(
    data, X, y, binary_dataset, assert_findings
):
    with assert_findings():
        X, y = {"X": (X, y), "binary_dataset": binary_dataset, "iris": load_iris(return_X_y=True)}[
            data
        ]
        for train, test in KFold(3, shuffle=True, random_state=0).split(X):
            X_train, X_test = X[train], X[test]
            for step in StandardScaler(copy=False), SelectKBest(k=2), PCA(2):
                X_train, X_test = step.fit_transform(X_train, y[train]), step.transform(X_test)
            fit_and_score(X_train, X_test, y[train], y[test])
            fit_and_score(X_train, X_test[::2].copy(), y[train], y[test][::2])


def test_scaler_fitted_on_training_rows_and_applied_to_all_is_clean(X, y, assert_findings):
    with assert_findings():
        score_sliced_hold_out(StandardScaler().fit(X[:-30]).transform(X), y)


def test_reports_scaler_fitted_on_different_split(X, y, assert_findings):
    with assert_findings("LG201"):
        score_hold_out(StandardScaler().fit(X[:-30]).transform(X), y)


def test_reports_in_place_scaling(X, y, assert_findings):
    with assert_findings("LG201"):
        StandardScaler(copy=False).fit_transform(X)
        score_hold_out(X, y)


def test_reports_scaled_columns_assigned_to_dataframe(customers, assert_findings):
    with assert_findings("LG201"):
        y = customers.pop("churn")
        customers[NUMERIC_COLUMNS] = StandardScaler().fit_transform(customers[NUMERIC_COLUMNS])
        score_hold_out(pd.get_dummies(customers.drop(columns="income")).to_numpy(float), y)


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_reports_imputed_columns_assigned_to_dataframe(strategy, customers, assert_findings):
    with assert_findings("LG201"):
        y, columns = customers.pop("churn"), ["age", "income", "tenure"]
        customers[columns] = SimpleImputer(strategy=strategy).fit_transform(customers[columns])
        score_hold_out(pd.get_dummies(customers), y)


@pytest.mark.parametrize(
    "step", [StandardScaler(), MinMaxScaler(), SimpleImputer(strategy="median")]
)
def test_transformed_columns_assigned_per_subset_are_clean(step, customers, assert_findings):
    with assert_findings():
        y = customers.pop("churn")
        table = pd.get_dummies(customers.drop(columns="income")).astype(float)
        table.loc[:3, "age"] = np.nan
        train, test, *labels = train_test_split(table, y, shuffle=False)
        train, test = train.copy(), test.copy()
        train[NUMERIC_COLUMNS], test[NUMERIC_COLUMNS] = (
            step.fit_transform(train[NUMERIC_COLUMNS]),
            step.transform(test[NUMERIC_COLUMNS]),
        )
        fit_and_score(train.fillna(0), test, *labels)


def test_reports_scaling_before_label_column_is_separated(X, y, assert_findings):
    with assert_findings("LG201"):
        scaled = MinMaxScaler().fit_transform(np.c_[X, y])
        score_hold_out(scaled[:, :-1], scaled[:, -1])


def test_constant_imputation_is_clean(customers, assert_findings):
    with assert_findings():
        filled = SimpleImputer(strategy="constant").fit_transform(customers[["age", "income"]])
        score_hold_out(filled, customers.churn)


def test_reports_selected_columns_concatenated_with_others(X, y, rng, assert_findings):
    with assert_findings("LG101"):
        score_hold_out(np.c_[SelectKBest(k=3).fit_transform(X, y), rng.normal(size=len(y))], y)


def test_reports_column_transformer_fitted_before_split(customers, assert_findings):
    with assert_findings("LG201"):
        columns = make_column_transformer(
            (StandardScaler(), NUMERIC_COLUMNS), (OneHotEncoder(), ["city"])
        )
        score_hold_out(columns.fit_transform(customers), customers.churn)


def test_reports_target_encoding_before_split(customers, assert_findings):
    with assert_findings("LG502"):
        encoded = TargetEncoder().fit_transform(customers[["city"]], customers.churn)
        score_hold_out(customers[NUMERIC_COLUMNS].assign(city=encoded), customers.churn)


def test_reports_target_encoder_fitted_on_all_rows(customers, assert_findings):
    with assert_findings("LG502"):
        train, test = train_test_split(customers, random_state=0)
        encoder = TargetEncoder().fit(customers[["city"]], customers.churn)
        encoded = (
            part[NUMERIC_COLUMNS].assign(city=encoder.transform(part[["city"]]))
            for part in (train, test)
        )
        fit_and_score(*encoded, train.churn, test.churn)


def test_target_encoder_fitted_on_training_rows_is_clean(customers, assert_findings):
    with assert_findings():
        train, test = train_test_split(customers, random_state=0)
        encoder = TargetEncoder().fit(train[["city"]], train.churn)
        encoded = (
            part[NUMERIC_COLUMNS].assign(city=encoder.transform(part[["city"]]))
            for part in (train, test)
        )
        fit_and_score(*encoded, train.churn, test.churn)


def test_vocabulary_fitted_on_all_rows_is_note(customers):
    with leakguard.watch(select="ALL") as watched:
        labels = LabelEncoder().fit_transform(customers.churn.map({0: "no", 1: "yes"}))
        score_hold_out(OneHotEncoder().fit_transform(customers[["city", "plan"]]), labels)
    assert [finding.code for finding in watched.findings] == ["LG203"]


def test_reports_tfidf_and_feature_selection_before_split(reviews, assert_findings):
    with assert_findings("LG101", "LG201"):
        texts, y = reviews
        score_hold_out(
            SelectKBest(chi2, k=20).fit_transform(TfidfVectorizer().fit_transform(texts), y), y
        )


def test_reports_tfidf_concatenated_with_other_features(reviews, X, assert_findings):
    with assert_findings("LG201"):
        texts, y = reviews
        score_hold_out(sparse.hstack([TfidfVectorizer().fit_transform(texts), X]).tocsr(), y)


def test_reports_tfidf_converted_to_dense(reviews, assert_findings):
    with assert_findings("LG201"):
        score_hold_out(TfidfVectorizer().fit_transform(reviews[0]).toarray(), reviews[1])


def test_text_transformers_fitted_on_training_rows_are_clean(reviews, assert_findings):
    with assert_findings():
        train, test, *labels = train_test_split(*reviews, random_state=0)
        for step in TfidfVectorizer(), TruncatedSVD(5):
            train, test = step.fit_transform(train), step.transform(test)
        fit_and_score(train, test, *labels)


class MeanCentrer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return X - self.mean_


class TanhTransformer(TransformerMixin, BaseEstimator):
    def __init__(self, width=2.0):
        self.width = width

    def fit(self, X, y=None):
        self.n_features_in_, self.is_fitted_, self.columns_ = X.shape[1], True, ["a", "b"]
        return self

    def transform(self, X):
        return np.tanh(X / self.width)


class CorrelationSelector:
    def fit(self, X, y):
        self.selected_indices = np.argsort(np.abs(X.T @ (y - y.mean())))[-3:]
        return self

    def transform(self, X):
        return X[:, self.selected_indices]


def test_reports_user_defined_scaler(X, y, assert_findings):
    with assert_findings("LG201"):
        score_hold_out(MeanCentrer().fit_transform(X, y), y)


def test_user_defined_stateless_transformer_is_clean(X, y, assert_findings):
    with assert_findings():
        score_hold_out(TanhTransformer().fit_transform(X, y), y)


def test_reports_user_defined_selector_without_base_class(X, y, assert_findings):
    with assert_findings("LG101"):
        score_hold_out(CorrelationSelector().fit(X, y).transform(X), y)
