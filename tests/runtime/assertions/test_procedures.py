"""The assertions that rerun a procedure: chance level, optimism and audit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from leakguard import testing

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 400)), np.arange(60) % 2


def compute_held_out_scores(X, y, *, is_leaky):
    """Fit the class means on the even rows, and return the odd rows' scores and labels."""
    X, y = np.asarray(X), np.asarray(y)
    fitted_rows = slice(None) if is_leaky else slice(0, None, 2)
    selected = np.argsort(np.abs(X[fitted_rows].T @ (y[fitted_rows] - y[fitted_rows].mean())))[-20:]
    return X[1::2, selected] @ (X[::2, selected].T @ (y[::2] - y[::2].mean())), y[1::2]


def compute_accuracy(X, y, is_leaky=False):
    scores, labels = compute_held_out_scores(X, y, is_leaky=is_leaky)
    return np.mean((scores > 0) == labels)


def compute_leaky_accuracy(X, y):
    return compute_accuracy(X, y, is_leaky=True)


def test_leak_free_function_scores_at_chance():
    null_result = testing.assert_chance_on_null_data(compute_accuracy, predictors=500)
    assert null_result.chance == pytest.approx(0.5, abs=0.02)
    result = testing.assert_chance_on_shuffled_labels(
        compute_accuracy, pd.DataFrame(X), pd.Series(Y)
    )
    assert len(result.scores) == 20
    assert 0.4 < result.score < result.limit < 0.6


def test_leaky_function_fails_with_score_and_chance_level():
    message = r"5,000 predictors\), the mean accuracy of 20 runs is 0\.9.* chance is 0\.5"
    with pytest.raises(AssertionError, match=message):
        testing.assert_chance_on_null_data(compute_leaky_accuracy)
    with pytest.raises(AssertionError, match="on shuffled labels"):
        testing.assert_chance_on_shuffled_labels(compute_leaky_accuracy, X, Y)


def test_leaky_error_rate_fails_as_below_chance():
    with pytest.raises(AssertionError, match="far below chance"):
        testing.assert_chance_on_null_data(lambda X, y: 1 - compute_leaky_accuracy(X, y), runs=5)


def test_chance_level_depends_on_metric():
    def compute_auc(X, y):
        scores, labels = compute_held_out_scores(X, y, is_leaky=True)
        return roc_auc_score(labels, scores)

    imbalanced_labels = (np.arange(60) % 4 == 0) * 1
    for custom_metric in compute_accuracy, lambda X, y: 2 * compute_auc(X, y) - 1:
        with pytest.raises(ValueError, match="pass the metric that the function returns"):
            testing.assert_chance_on_shuffled_labels(custom_metric, X, imbalanced_labels)
    for options in {}, {"scoring": "roc_auc"}, {"chance": 0.5}:
        with pytest.raises(AssertionError, match=r"chance is 0\.5"):
            testing.assert_chance_on_shuffled_labels(
                compute_auc, X, imbalanced_labels, runs=8, **options
            )


@pytest.mark.parametrize("metric", ["accuracy", "f1", "f1_macro", "neg_log_loss", "r2"])
def test_detects_metric_returned_by_function(metric):
    def compute_score(X, y):
        return cross_val_score(
            Ridge() if metric == "r2" else GaussianNB(), X, y, scoring=metric, cv=2
        )

    labels = X[:, 9] if metric == "r2" else (np.arange(60) % 3 > 0) * 1
    assert (
        testing.assert_chance_on_shuffled_labels(compute_score, X[:, :2], labels, runs=3).metric
        == metric
    )


def test_average_precision_on_few_rows_passes():
    def compute_score(X, y):
        return average_precision_score(y[:6], X[:6, 0]) if y[:6].any() else 0.5

    result = testing.assert_chance_on_null_data(compute_score, predictors=1, runs=100)
    assert result.metric == "average_precision" and result.score > 0.6


def test_estimators_are_cross_validated():
    classifier = make_pipeline(SelectKBest(k=5), GaussianNB())
    regressor = make_pipeline(SelectKBest(f_regression, k=5), Ridge())
    assert testing.assert_chance_on_shuffled_labels(classifier, X, Y, runs=4).metric == "accuracy"
    assert testing.assert_chance_on_null_data(regressor, predictors=50, runs=4).metric == "r2"


def test_leaky_regression_fails():
    def compute_r2(X, y):
        X = SelectKBest(f_regression, k=30).fit_transform(X, y)
        return Ridge(10).fit(X[:35], y[:35]).score(X[35:], y[35:])

    with pytest.raises(AssertionError, match="mean r2"):
        testing.assert_chance_on_null_data(compute_r2, task="regression", scoring="r2", runs=5)


def test_failure_rate_matches_false_alarm_rate():
    def count_false_alarms(seed):
        rng = np.random.default_rng(seed)
        try:
            testing.assert_chance_on_null_data(
                lambda X, y: rng.binomial(15, 0.5) / 15,
                predictors=1, chance=0.5, runs=5, false_alarm_rate=0.1,
            )  # fmt: skip
        except AssertionError:
            return 1
        return 0

    assert 5 <= sum(map(count_false_alarms, range(200))) <= 24


def test_procedure_cannot_mutate_input_data():
    def overwrite_inputs(X, y):
        X[:], y[:] = 0, 0
        return 0.5

    features, labels = X.copy(), Y.copy()
    testing.assert_chance_on_shuffled_labels(overwrite_inputs, features, labels, runs=3)
    assert (features == X).all() and (labels == Y).all()


@pytest.mark.parametrize(
    ("procedure", "expected_message"),
    [(lambda X, y: None, "finite score"), (lambda X, y: np.nan, "finite score"), (3, "a function")],
)
def test_procedure_without_finite_score_raises_value_error(procedure, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        testing.assert_chance_on_shuffled_labels(procedure, X, Y)


def test_assert_low_optimism_enforces_max_optimism():
    pipeline = make_pipeline(SelectKBest(k=10), GaussianNB())
    with pytest.raises(
        AssertionError, match=r"(?s)optimism is \+0\.\d+, above the bound.*SelectKBest"
    ):
        testing.assert_low_optimism(pipeline, X, Y)
    assert testing.assert_low_optimism(pipeline, X, Y, max_optimism=0.9, cv=3).optimism > 0.1


SCRIPT = """\
import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

rng = np.random.default_rng(0)
X, y = rng.normal(size=(60, 1000)), rng.integers(0, 2, 60)
selector = SelectKBest(k=40)
selected = selector.fit_transform(X, y)
print(cross_val_score(GaussianNB(), selected, y, cv=2).mean())
"""


def test_assert_audit_passes_fails_for_leaky_script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with pytest.raises(AssertionError, match=r"(?s)honest.* 0\.\d+.*train\.py:9"):
        testing.assert_audit_passes(tmp_path / "train.py", repeats=1, jobs=1)


def test_assert_audit_passes_fails_for_missing_script(tmp_path):
    with pytest.raises(AssertionError, match=r"missing\.py"):
        testing.assert_audit_passes(tmp_path / "missing.py")
