"""Which uses of a prediction are evaluations. Most models here predict their training rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import leakguard


@pytest.fixture
def fit_model(X, y):
    return lambda: LogisticRegression().fit(X, y)


def compute_accuracy(labels, predicted):
    return np.mean(labels == predicted)


def get_labels_and_predictions(model, X, y):
    return y, model.predict(X)


def count_correct_in_loop(model, X, y):
    correct = 0
    for predicted, labels in zip(model.predict(X), y, strict=True):
        if predicted == labels:
            correct += 1
    return correct


def compute_rmse(model, X, y):
    probabilities = model.predict_proba(X)[:, 1]
    errors = probabilities - y
    return float(np.sqrt((errors**2).mean()))


def compute_error_rate_from_tuple(model, X, y):
    labels, predicted = get_labels_and_predictions(model, X, y)
    return (labels != predicted).sum() / len(labels)


def compute_accuracy_in_dataframe(model, X, y):
    frame = pd.DataFrame({"labels": y})
    frame["predicted"] = model.predict(X)
    return (frame.predicted == frame["labels"]).mean()


SCORING_IDIOMS = [
    lambda model, X, y: model.score(X=X, y=y),
    lambda model, X, y: metrics.f1_score(y_true=y, y_pred=model.predict(X)),
    lambda model, X, y: metrics.accuracy_score(model.predict(X), y),
    lambda model, X, y: metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]),
    lambda model, X, y: metrics.recall_score(y, (model.predict_proba(X)[:, 1] > 0.2).astype(int)),
    lambda model, X, y: metrics.confusion_matrix(y, model.predict_proba(X).argmax(axis=1)),
    lambda model, X, y: metrics.classification_report(y, list(model.predict(X))),
    lambda model, X, y: metrics.accuracy_score(
        y.astype(str), pd.Series(model.predict(X)).astype(str)
    ),
    lambda model, X, y: metrics.mean_absolute_error(y, np.expm1(model.decision_function(X))),
    lambda model, X, y: metrics.accuracy_score(y, [model.predict([row])[0] for row in X]),
    lambda model, X, y: metrics.get_scorer("roc_auc")(model, X, y),
    lambda model, X, y: (model.predict(X) == y).mean(),
    lambda model, X, y: compute_accuracy(y, model.predict(X)),
    lambda model, X, y: (
        sum(left == right for left, right in zip(model.predict(X), y, strict=True)) / len(y)
    ),
    lambda model, X, y: np.corrcoef(model.decision_function(X), y)[0, 1],
    lambda model, X, y: pd.Series(y).eq(model.predict(X)).mean(),
    lambda model, X, y: (y - model.predict(X)).var(),
    count_correct_in_loop,
    compute_rmse,
    compute_error_rate_from_tuple,
    compute_accuracy_in_dataframe,
]


@pytest.mark.parametrize("score", SCORING_IDIOMS)
def test_reports_overlap_for_each_scoring_idiom(score, fit_model, X, y, assert_findings):
    with assert_findings("LG301"):
        score(fit_model(), X, y)


def compare_two_predictions(model, X, y):
    before = model.predict(X)
    after = model.predict(X.copy())
    return (
        (before == after).mean(),
        compute_accuracy(before, after),
        metrics.accuracy_score(before, after),
    )


def compute_class_proportions(model, X, y):
    predicted = model.predict(X)
    return [(predicted == label).mean() for label in (0, 1)], (predicted == 1).sum()


NON_SCORING_IDIOMS = [
    lambda model, X, y: model.predict(X).shape == y.shape,
    lambda model, X, y: len(model.predict(X)) - len(y),
    lambda model, X, y: set(model.predict(X)) == set(y),
    lambda model, X, y: np.abs(model.predict_proba(X).sum(axis=1) - 1).mean(),
    lambda model, X, y: np.abs(model.predict_proba(X).sum(axis=1) - np.ones(len(X))).mean(),
    lambda model, X, y: abs(model.predict(X).mean() - y.mean()),
    lambda model, X, y: np.abs(model.predict(X) - model.predict(X + 1e-9)).mean(),
    lambda model, X, y: (model.predict(X), metrics.accuracy_score(y, np.zeros_like(y))),
    lambda model, X, y: (model.predict(X[:4]), metrics.f1_score([0, 1, 1, 0], [0, 1, 0, 0])),
    lambda model, X, y: metrics.r2_score(*(list(model.predict_proba(x)[:, 1]) for x in (X + 1, X))),
    lambda model, X, y: abs((y - model.predict_proba(X)[:, 1]).mean()),
    compare_two_predictions,
    compute_class_proportions,
]


@pytest.mark.parametrize("use_predictions", NON_SCORING_IDIOMS)
def test_unscored_prediction_is_not_evaluation(use_predictions, fit_model, X, y):
    with leakguard.watch(raises=False) as watched:
        use_predictions(fit_model(), X, y)
    assert (watched.findings, watched.outcome.evaluations) == ((), 0)


def test_variable_reassigned_to_held_out_predictions_is_clean(X, y, assert_findings):
    with assert_findings():
        predicted = Ridge().fit(X, y).predict(X[:60])
        assert np.isfinite(predicted).all()
        predicted = Ridge().fit(X[60:], y[60:]).predict(X[:60])
        assert np.abs(predicted - y[:60]).mean() < 1


def test_reports_scaler_leak_when_fold_predictions_are_pooled(X, y, assert_findings):
    with assert_findings("LG201"):
        X, pooled = StandardScaler().fit_transform(X), np.empty(len(y))
        for train, test in KFold(4, shuffle=True, random_state=0).split(X):
            pooled[test] = Ridge().fit(X[train], y[train]).predict(X[test])
        metrics.r2_score(y, pooled)


def test_reports_scaler_leak_when_scored_row_by_row(X, y, assert_findings):
    with assert_findings("LG201"):
        X, error = StandardScaler().fit_transform(X), 0
        model = Ridge().fit(X[:100], y[:100])
        for row, labels in zip(X[100:], y[100:], strict=True):
            error += abs(model.predict([row])[0] - labels)


def test_reports_overlap_for_multioutput_model(X, y, assert_findings):
    with assert_findings("LG301"):
        labels = np.c_[y, X[:, 2] > 0]
        probabilities = KNeighborsClassifier().fit(X, labels).predict_proba(X)
        metrics.roc_auc_score(labels, np.column_stack([output[:, 1] for output in probabilities]))


def test_reports_overlap_for_subset_of_predictions(fit_model, X, y, assert_findings):
    with assert_findings("LG301"):
        mask = X[:, 3] > 0
        metrics.accuracy_score(y[mask], fit_model().predict(X)[mask])


def test_subset_of_held_out_predictions_is_clean(X, y, assert_findings):
    with assert_findings():
        predicted, mask = LogisticRegression().fit(X[:60], y[:60]).predict(X[60:]), X[60:, 3] > 0
        metrics.accuracy_score(y[60:][mask], predicted[mask])


def test_scored_subset_of_partly_overlapping_predictions_is_unobserved(X, y):
    with leakguard.watch(raises=False) as watched:
        predicted = LogisticRegression().fit(X[:60], y[:60]).predict(X)
        (predicted[60:] == y[60:]).mean()
    assert watched.findings == ()
    assert "the scored subset was not seen" in str(watched)


def test_equality_check_of_training_scores_is_clean(fit_model, X, y, assert_findings):
    with assert_findings():
        before = fit_model().score(X, y)
        assert fit_model().score(X, y) == pytest.approx(before)
        np.testing.assert_allclose(
            metrics.f1_score(y, fit_model().predict(X)), metrics.f1_score(y, fit_model().predict(X))
        )


def test_reports_training_score_compared_with_constant(fit_model, X, y, assert_findings):
    with assert_findings("LG301"):
        assert fit_model().score(X, y) == pytest.approx(0.8, abs=0.2)


class NearestMean:
    def fit(self, features, labels):
        self.means = np.array([features[labels == label].mean(axis=0) for label in (0, 1)])

    def predict(self, features):
        return np.linalg.norm(features[:, None] - self.means, axis=2).argmin(axis=1)


class ScaledClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.scaler_ = StandardScaler()
        scaled = self.scaler_.fit_transform(X)
        self.model_ = LogisticRegression().fit(scaled, y)
        self.training_accuracy_ = self.model_.score(scaled, y)
        return self

    def predict(self, X):
        return self.model_.predict(self.scaler_.transform(X))


class TanhClassifier(LogisticRegression):
    def fit(self, X, y):
        return super().fit(np.tanh(X), y)

    def predict(self, X):
        return super().predict(np.tanh(X))


@pytest.mark.parametrize("cls", [NearestMean, ScaledClassifier, TanhClassifier])
def test_reports_overlap_for_user_defined_model(cls, X, y, assert_findings):
    with assert_findings("LG301"):
        model = cls()
        model.fit(X, y)
        metrics.accuracy_score(y[:30], model.predict(X[:30]))


@pytest.mark.parametrize("cls", [NearestMean, ScaledClassifier, TanhClassifier])
def test_user_defined_model_scored_on_held_out_rows_is_clean(cls, split, assert_findings):
    with assert_findings():
        model = cls()
        model.fit(split.X_train, split.y_train)
        metrics.accuracy_score(split.y_test, model.predict(split.X_test))


class DataFrameRegressor:
    def fit(self, frame):
        self.model = Ridge().fit(frame[["age", "income"]].fillna(0), frame.churn)
        return self

    def predict(self, frame):
        return pd.Series(self.model.predict(frame[["age", "income"]].fillna(0)))


def test_reports_overlap_for_wrapper_that_extracts_label_column(customers, assert_findings):
    with assert_findings("LG301"):
        metrics.r2_score(
            customers.churn[:50], DataFrameRegressor().fit(customers).predict(customers[:50])
        )


class Experiment:
    def fit(self, X, y):
        X_train, X_test, y_train, y_test = train_test_split(StandardScaler().fit_transform(X), y)
        self.model = Ridge().fit(X_train, y_train)
        self.r2 = self.model.score(X_test, y_test)

    def predict(self, X):
        return self.model.predict(X)


def test_reports_scaler_leak_inside_user_defined_fit(X, y, assert_findings):
    with assert_findings("LG201"):
        Experiment().fit(X, y)
