"""Decision thresholds that are tuned on the scored rows."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve, roc_curve
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB

THRESHOLDS = np.array([0, 0.05, 0.3, 0.6, 0.9])


def score_argmax_threshold(y_tuning, tuning, y_test, test):
    scores = [f1_score(y_tuning, tuning > threshold) for threshold in THRESHOLDS]
    return f1_score(y_test, test > THRESHOLDS[np.argmax(scores)])


def score_max_key_threshold(y_tuning, tuning, y_test, test):
    best = max(THRESHOLDS, key=lambda threshold: f1_score(y_tuning, tuning > threshold))
    return f1_score(y_test, (test >= best).astype(int))


def score_running_best_threshold(y_tuning, tuning, y_test, test):
    best_score, best_threshold = 0, 0.5
    for threshold in THRESHOLDS:
        score = f1_score(y_tuning, tuning > threshold)
        if score > best_score:
            best_score, best_threshold = score, threshold
    return f1_score(y_test, test > best_threshold)


def score_roc_threshold(y_tuning, tuning, y_test, test):
    false_positive_rates, true_positive_rates, thresholds = roc_curve(y_tuning, tuning)
    threshold = thresholds[np.argmax(true_positive_rates - false_positive_rates)]
    return f1_score(y_test, test >= threshold)


def score_precision_recall_threshold(y_tuning, tuning, y_test, test):
    precision, recall, thresholds = precision_recall_curve(y_tuning, tuning)
    threshold = thresholds[(precision * recall).argmax()]
    return f1_score(y_test, test >= threshold)


@pytest.mark.parametrize(
    "score_threshold",
    [
        score_argmax_threshold,
        score_max_key_threshold,
        score_running_best_threshold,
        score_roc_threshold,
        score_precision_recall_threshold,
    ],
)
@pytest.mark.parametrize(
    ("tuning_rows", "codes"), [(slice(90, 120), ["LG403"]), (slice(60, 90), [])]
)
def test_threshold_needs_separate_tuning_rows(
    score_threshold, tuning_rows, codes, X, y, assert_findings
):
    with assert_findings(*codes):
        model = GaussianNB().fit(X[:60], y[:60])
        tuning, test = (
            model.predict_proba(X[rows])[:, 1] for rows in (tuning_rows, slice(90, 120))
        )
        score_threshold(y[tuning_rows], tuning, y[90:], test)


def test_scores_at_fixed_thresholds_are_clean(split, assert_findings):
    with assert_findings():
        model = GaussianNB().fit(split.X_train, split.y_train)
        probabilities = model.predict_proba(split.X_test)[:, 1]
        scores = [f1_score(split.y_test, probabilities > threshold) for threshold in THRESHOLDS]
        assert min(scores) >= 0
        _, true_positive_rates, _ = roc_curve(split.y_test, probabilities)
        assert true_positive_rates.max() > 0.5
        assert f1_score(split.y_test, probabilities > 0.5) > 0.1


@pytest.mark.parametrize(
    ("tuning_rows", "codes"), [(slice(90, 120), ["LG401"]), (slice(60, 90), [])]
)
def test_prefit_threshold_tuner_is_search(tuning_rows, codes, X, y, assert_findings):
    with assert_findings(*codes):
        model = GaussianNB().fit(X[:60], y[:60])
        tuner = TunedThresholdClassifierCV(model, cv="prefit", refit=False, thresholds=3)
        tuner.fit(X[tuning_rows], y[tuning_rows]).score(X[90:], y[90:])
