"""Which numbers are scores, what their gaps are attributed to, and how many repeats that takes."""

import json
import textwrap

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from leakguard.cli import main
from leakguard.runtime.audit import audit

pytestmark = pytest.mark.integration

PRELUDE = """
import numpy as np, pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import *
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier
rng = np.random.default_rng(0)
"""
SIGNAL_DATA = """
X = rng.normal(size=(500, 3))
y = (X[:, 0] + rng.normal(size=500) > 0).astype(int)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
"""
PREDICTIONS = "model = LogisticRegression().fit(X_train, y_train)\np = model.predict(X_test)\n"


@pytest.fixture
def audit_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def audit_code(*fragments, **options):
        (tmp_path / "train.py").write_text(PRELUDE + "".join(map(textwrap.dedent, fragments)))
        return audit("train.py", jobs=1, **options)

    return audit_code


def test_clean_script_has_named_scores_with_directions_and_no_counts(audit_code):
    code = """
    print(classification_report(y_test, p, output_dict=True, target_names=["ham", "spam"]))
    print(zero_one_loss(y_test, p, normalize=False))
    print("errors avoided", ((p == 1) & (y_test == 1)).mean())
    print("quality", ((p == 1) & (y_test == 0)).mean())
    print(model.predict_proba([[0.5, 0, 0]])[0][1], model.score(X_train, y_train))
    """
    result = audit_code(SIGNAL_DATA, PREDICTIONS, code, repeats=1)

    assert result.exit_status == 0
    frame = result.to_frame()
    assert {"precision[ham]", "f1[spam]"} <= set(frame.metric)
    assert set(frame.model) == {"LogisticRegression"}
    assert frame.low.min() >= 0
    assert frame.high.max() <= 1
    *_, true_positives, false_positives, training_score = result.estimates
    assert (true_positives.higher_is_better, false_positives.higher_is_better) == (True, False)
    assert training_score.gap == "training"
    assert frame.gap[:-1].nunique() == 1
    assert "precision[ham]" in result._repr_html_()


def test_model_trained_on_test_rows_fails_beside_held_out_score(audit_code):
    code = """
    print(KNeighborsClassifier(1).fit(X_train, y_train).score(X_test, y_test))
    print(KNeighborsClassifier(1).fit(X, y).score(X_test, y_test))
    """
    result = audit_code(SIGNAL_DATA, code)

    assert [cause.code for cause in result.estimates[-1].causes] == ["LG301"]
    assert (result.exit_status, result.folds) == (1, "2 x 5 folds")
    assert "<mark>" in result.to_html()


def test_leave_one_out_rmse_is_the_mean_absolute_error(audit_code):
    code = """
    X, y = rng.normal(size=(100, 1)), rng.laplace(size=100)
    scoring = "neg_root_mean_squared_error"
    print(-cross_val_score(Ridge(), X, y, cv=LeaveOneOut(), scoring=scoring).mean())
    """
    (estimate,) = audit_code(code, repeats=1).estimates

    assert estimate.honest == pytest.approx(estimate.reported, rel=0.05)


def test_multi_metric_search_names_each_metric(audit_code):
    code = """
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=["f1", "recall"], refit="f1")
    results = search.fit(X, y).cv_results_
    print(results["mean_test_f1"], results["mean_test_recall"])
    """
    result = audit_code(SIGNAL_DATA, code, folds=2, repeats=1)

    assert [estimate.metric for estimate in result.estimates] == ["f1", "recall"]


def test_search_score_that_is_never_output_is_measured(audit_code):
    code = """
    search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}).fit(X_train, y_train)
    best_score = search.best_score_
    print(search.score(X_test, y_test))
    """
    assert audit_code(SIGNAL_DATA, code, folds=2, repeats=1).refusals == ()


def test_score_in_another_thread_is_refused(audit_code):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    print(accuracy_score(y_test, p))
    with ThreadPoolExecutor(1) as pool:
        print(pool.submit(cross_val_score, LogisticRegression(), X, y).result().mean())
    """
    result = audit_code(SIGNAL_DATA, PREDICTIONS, code, folds=2, repeats=1)

    assert "cross_val_score" in result.refusals[0].reason


def test_duration_named_time_is_measured_both_ways(audit_code):
    code = """
    df = pd.DataFrame({"x": rng.normal(size=400), "time": np.sort(rng.integers(0, 300, 400))})
    df["y"] = (df.x + 6 * (df.time < 100) + rng.normal(size=400) > 2).astype(int)
    train, test = train_test_split(df, random_state=0)
    model = KNeighborsClassifier().fit(train[["x", "time"]], train.y)
    print(f1_score(test.y, model.predict(test[["x", "time"]])))
    """
    result = audit_code(code, repeats=1)

    (estimate,) = result.estimates
    assert (estimate.gap, estimate.causes, result.exit_status) == ("structure", (), 0)
    assert "if the rows are independent" in str(result)
    assert estimate.alternative.option == "--time time"
    assert estimate.honest > 0.8 > 0.3 > estimate.alternative.honest


@pytest.mark.parametrize("groups", [None, r"name:S(\d+)"])
def test_subject_inside_identifier_groups_the_folds(audit_code, groups):
    generator, subjects = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    columns = {
        "x": generator.normal(size=100)[subjects] + 0.001 * generator.normal(size=400),
        "name": [f"rec_S{subject}_{index % 4}" for index, subject in enumerate(subjects)],
        "y": generator.integers(0, 2, 100)[subjects],
    }
    pd.DataFrame(columns).to_csv("recordings.csv", index=False)
    code = """
    df = pd.read_csv("recordings.csv")
    train, test = train_test_split(df, random_state=0)
    print(KNeighborsClassifier(1).fit(train[["x"]], train.y).score(test[["x"]], test.y))
    """
    result = audit_code(code, groups=groups, repeats=1)

    assert "name" in result.structure
    assert result.estimates[0].honest == pytest.approx(0.5, abs=0.15)
    assert result.exit_status == 1


def test_manual_stacking_is_measured(audit_code):
    code = """
    models = [LogisticRegression(), KNeighborsClassifier()]
    models = [model.fit(X_train, y_train) for model in models]
    def stack_predictions(rows):
        predictions = np.zeros((len(models), len(rows)))
        for index, model in enumerate(models):
            predictions[index] = model.predict_proba(rows)[:, 1]
        return predictions.T
    stack = LogisticRegression().fit(stack_predictions(X_train), y_train)
    print(stack.score(stack_predictions(X_test), y_test))
    """
    (estimate,) = audit_code(SIGNAL_DATA, code, folds=3, repeats=1).estimates

    assert estimate.honest == pytest.approx(0.72, abs=0.06)


def test_forecast_keeps_its_horizon(audit_code):
    code = """
    from statsmodels.tsa.holtwinters import ExponentialSmoothing
    series = pd.Series(8 * np.sin(np.arange(400) * np.pi / 6) + rng.normal(size=400))
    train, test = series.iloc[:-30], series.iloc[-30:]
    model = ExponentialSmoothing(train, seasonal="add", seasonal_periods=12).fit()
    print(root_mean_squared_error(test, model.forecast(30)))
    """
    result = audit_code(code)

    assert (result.exit_status, result.folds) == (0, "5 time-ordered folds")
    assert result.estimates[0].honest == pytest.approx(1, abs=0.15)


def test_column_expression_on_inline_data_is_measured(audit_code):
    code = """
    df = pd.DataFrame({"group": rng.integers(0, 200, 400), "y": rng.integers(0, 2, 400)})
    df = df.assign(mean=pd.col("y").groupby(pd.col("group")).transform("mean"))
    print(cross_val_score(LogisticRegression(), df[["mean"]], df.y).mean())
    """
    result = audit_code(code, repeats=1)

    assert result.estimates[0].honest == pytest.approx(0.5, abs=0.08)
    assert result.exit_status == 1


def test_internal_error_exits_2_with_json(monkeypatch):
    monkeypatch.setattr("leakguard.runtime.audit.driver.read_document", lambda path: 1 / 0)

    result = CliRunner().invoke(main, ["audit", "train.py", "--format=json"])

    assert result.exit_code == 2
    assert "ZeroDivisionError" in json.loads(result.stdout)["refusals"][0]["traceback"]
