"""Loops that cut a series into sliding windows."""

import textwrap

import numpy as np
import pandas as pd
import pytest

from leakguard.runtime.audit import audit

pytestmark = pytest.mark.integration

PRELUDE = """
import numpy as np, pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, mean_absolute_error
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
walk = pd.read_csv("walk.csv").price
"""
STEP_MAE = np.sqrt(2 / np.pi)
"""The best possible error for a random walk with standard normal steps."""
ORDERED_SPLIT = """
model = Ridge().fit(X[:700], y[:700])
print(mean_absolute_error(y[700:], model.predict(X[700:])))
"""
FORECASTS = {
    "comprehension": "X = np.array([walk.iloc[i - 5 : i].values for i in range(5, len(walk))])\n"
    f"y = walk.values[5:]{ORDERED_SPLIT}",
    "split before the windows": """
        def create_windows(values):
            X, y = [], []
            for i in range(len(values) - 6):
                X.append(values[i : i + 5])
                y.append(values[i + 5])
            return np.array(X), np.array(y)
        size = int(0.7 * len(walk))
        model = Ridge().fit(*create_windows(walk.values[:size]))
        X, y = create_windows(walk.values[size:])
        print(mean_absolute_error(y, model.predict(X)))
    """,
}


@pytest.fixture
def audit_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = np.random.default_rng(0).normal(size=1000).cumsum()
    pd.DataFrame({"price": prices}).to_csv("walk.csv", index=False)

    def audit_code(code, **options):
        (tmp_path / "train.py").write_text(PRELUDE + textwrap.dedent(code))
        return audit("train.py", jobs=1, **options)

    return audit_code


@pytest.mark.parametrize("name", FORECASTS)
def test_forecast_of_random_walk_has_the_error_of_one_step(audit_code, name):
    result = audit_code(FORECASTS[name])

    assert result.exit_status == 0
    assert result.estimates[0].honest == pytest.approx(STEP_MAE, abs=0.08)


def test_window_that_contains_its_label_is_refused(audit_code):
    result = audit_code(FORECASTS["comprehension"].replace("i - 5 : i]", "i - 5 : i + 1]"))

    assert "is the label" in result.refusals[0].reason


def test_windows_with_independent_folds_are_refused(audit_code):
    result = audit_code(FORECASTS["split before the windows"], independent=True)

    assert "time order" in result.refusals[0].reason


def test_shuffled_windows_blame_the_split(audit_code):
    code = """
    values, X, y = walk.to_numpy(), [], []
    for end in range(20, len(values) - 10):
        X.append(values[end - 20 : end])
        y.append(int(values[end + 10] > values[end]))
    X_train, X_test, y_train, y_test = train_test_split(np.array(X), np.array(y), random_state=0)
    print(accuracy_score(y_test, KNeighborsClassifier(1).fit(X_train, y_train).predict(X_test)))
    """
    (estimate,) = audit_code(code).estimates

    assert estimate.honest == pytest.approx(0.5, abs=0.1)
    assert [cause.code for cause in estimate.causes] == ["LG602"]
