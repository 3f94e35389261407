"""The catalog's metric properties agree with scikit-learn."""

import inspect
from math import inf

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin

from leakguard.catalog.metrics import get_metric

ROW_COUNT = 200
TASKS_BY_MODULE = {
    "_classification": "classification",
    "_ranking": "classification",
    "_scorer": "classification",
    "_regression": "regression",
    "_supervised": "clustering",
}
FUNCTIONS_WITHOUT_SCORER = [
    "cohen_kappa_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "hamming_loss",
    "hinge_loss",
    "mean_pinball_loss",
    "mean_tweedie_deviance",
    "zero_one_loss",
]
SCORERS = {name: metrics.get_scorer(name) for name in metrics.get_scorer_names()} | {
    name: metrics.make_scorer(getattr(metrics, name)) for name in FUNCTIONS_WITHOUT_SCORER
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
for_each_scorer = pytest.mark.parametrize("name", SCORERS)


class IdentityModel(ClassifierMixin, BaseEstimator):
    """Returns `X` as its predictions."""

    def __init__(self, class_count):
        self.class_count = class_count
        self.classes_ = np.arange(class_count)

    def predict(self, X):
        return X

    def predict_proba(self, X):
        return 0.9 * np.eye(self.class_count)[X] + 0.1 / self.class_count


def compute_score(name, error_rate, rows=slice(None), seed=0):
    """Score predictions whose errors grow with `error_rate`; 0.5 is uninformed."""
    generator = np.random.default_rng(seed)
    class_count = 3 if name == "top_k_accuracy" else 2
    shape = (ROW_COUNT, 4) if name.endswith("_samples") else ROW_COUNT
    labels = generator.integers(class_count, size=shape)
    predictions = (labels + (generator.random(shape) < error_rate)) % class_count
    if name == "top_k_accuracy":  # The label is in the top 2 unless it is class 0 and mispredicted.
        labels, predictions = labels[rows], predictions[rows]
        scores = np.eye(3)[predictions] + [0, 0.1, 0.2]
        return metrics.top_k_accuracy_score(labels, scores)
    if get_metric(name).task == "regression":  # The deviances require positive values.
        labels = labels + 1
        predictions = labels + 4 * error_rate * generator.random(shape)
    return SCORERS[name](IdentityModel(2), predictions[rows], labels[rows])


@pytest.mark.parametrize("name", metrics.get_scorer_names())
def test_scorer_and_function_names_have_matching_properties(name):
    scorer = SCORERS[name]
    by_scorer, by_function = get_metric(name), get_metric(scorer._score_func.__name__)
    assert by_scorer.greater_is_better
    assert by_function.greater_is_better == (scorer._sign > 0)
    assert sorted(scorer._sign * bound for bound in by_function.bounds) == list(by_scorer.bounds)
    assert by_scorer.is_loss == by_function.is_loss == (scorer._sign < 0)


@for_each_scorer
def test_task_matches_defining_module(name):
    module = inspect.getmodule(SCORERS[name]._score_func).__name__
    assert get_metric(name).task == TASKS_BY_MODULE[module.rpartition(".")[2]]


@for_each_scorer
def test_scores_follow_direction_and_bounds(name):
    metric = get_metric(name)
    scores = [compute_score(name, error_rate) for error_rate in (0.05, 0.5, 0.95)]
    assert all(metric.bounds[0] <= score <= metric.bounds[1] for score in scores)
    assert (scores[0] > scores[1]) == metric.greater_is_better


@pytest.mark.parametrize("name", [n for n in SCORERS if get_metric(n).chance is not None])
def test_uninformed_predictions_do_not_exceed_chance(name):
    assert compute_score(name, 0.5) < get_metric(name).chance + 0.1 < compute_score(name, 0.05)


@pytest.mark.parametrize("name", [n for n in SCORERS if get_metric(n).is_row_mean])
def test_row_mean_decomposes_over_subsets(name):
    head, tail = (compute_score(name, 0.3, rows) for rows in (slice(50), slice(50, None)))
    assert compute_score(name, 0.3) == pytest.approx((head + 3 * tail) / 4)


@pytest.mark.parametrize(
    ("text", "greater_is_better", "bounds"),
    [
        ("macro F1", True, (0, 1)),
        ("Test error rate:", False, (0, 1)),
        ("Recall with entropy criterion:", True, (0, 1)),
        ("cross-entropy", False, (0, inf)),
        ("val_mae", False, (0, inf)),
        ("neg_custom_loss", True, (-inf, 0)),
        ("score", True, (-inf, inf)),
    ],
)
def test_unlisted_name_is_inferred_from_its_words(text, greater_is_better, bounds):
    metric = get_metric(text)
    assert (metric.task, metric.greater_is_better, metric.bounds) == (
        None,
        greater_is_better,
        bounds,
    )


def test_zero_one_loss_count_is_within_bounds():
    count = metrics.zero_one_loss([0] * 200, [1] * 200, normalize=False)
    assert count == 200 <= get_metric("zero_one_loss").bounds[1]
