"""Sources, seeds, described methods and conventions, on the preamble of `idioms.toml`."""

import pytest

SCORE_FRAMES = 'print(Ridge().fit(a[["x"]], a.y).score(b[["x"]], b.y))'
DARTS_IMPORTS = """
from darts.datasets import AirPassengersDataset
from darts.metrics import mape
from darts.models import RNNModel
series = AirPassengersDataset().load()
train, val = series.split_after(pd.Timestamp("1959-01-01"))
model = RNNModel(model_name="air")
"""


def summarise_analysis(analysis):
    """Return the codes of the failing findings, or else the statuses of the evaluations."""
    codes = {finding.code for finding in analysis.findings if finding.severity != "note"}
    return " ".join(sorted(codes or {verdict.status for verdict in analysis.verdicts}))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ('read_csv("f", nrows=900)', 'read_csv("f", skiprows=900)', "clean"),
        ('read_csv("f", nrows=900)', 'read_csv("f", skiprows=800, nrows=500)', "LG301"),
        ('read_csv("f", skiprows=1)', 'read_csv(filepath_or_buffer="f", sep=";")', "LG301"),
        ('read_csv("f")', 'read_csv("f", skiprows=lambda line: line % 2)', "unfollowed"),
        ('read_excel("f")', 'read_excel("f", sheet_name=0)', "LG301"),
        ('read_excel("f", "old")', 'read_excel("f", sheet_name="new")', "clean"),
    ],
)
def test_reads_of_one_file_overlap_by_their_arguments(first, second, expected, analyse_code):
    analysis = analyse_code(f"a, b = pd.{first}, pd.{second}\n{SCORE_FRAMES}")
    assert summarise_analysis(analysis) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("random_state=0", "random_state=np.random.RandomState(0)", "clean"),
        ("random_state=0", "random_state=1", "LG301"),
        ("", "random_state=7", "clean"),
        ("", "", "LG301"),
        ("random_state=0, stratify=y", "random_state=0, stratify=y, test_size=0.1", "LG301"),
    ],
)
def test_splits_are_equal_only_for_equal_generator_states(first, second, expected, analyse_code):
    analysis = analyse_code(
        "np.random.seed(7)\n"
        f"a, _ = train_test_split(df, {first})\n"
        f"_, b = train_test_split(df, {second})\n{SCORE_FRAMES}"
    )
    assert summarise_analysis(analysis) == expected


def test_seeded_split_of_reordered_rows_differs(analyse_code):
    analysis = analyse_code(
        "a, _ = train_test_split(df, random_state=0)\n"
        f"_, b = train_test_split(df.sample(frac=1), random_state=0)\n{SCORE_FRAMES}"
    )
    assert summarise_analysis(analysis) == "LG301"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("X = acme.Step().fit_transform(X, y)", "LG101"),
        ("X = acme.Step().fit(X, y).transform(X)", "LG101"),
        ("X = acme.Step().fit_transform(X)", "unfollowed"),
        ("X, y = acme.Step().fit_resample(X, y)", "LG302"),
        ("X, y = acme.Step().fit_sample(X, y)", "LG302"),
    ],
)
def test_unknown_object_follows_scikit_learn_protocol(statement, expected, analyse_code):
    analysis = analyse_code(f"import acme\n{statement}\nprint(cross_val_score(Ridge(), X, y))")
    assert summarise_analysis(analysis) == expected


def test_sparse_hstack_of_one_column_does_not_copy_rows(analyse_code):
    analysis = analyse_code("""
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
parts = [HashingVectorizer(analyzer=unit).transform(df["text"]) for unit in ("word", "char")]
print(cross_val_score(Ridge(), sparse.hstack(parts), y))
""")
    assert summarise_analysis(analysis) == "clean"


@pytest.mark.parametrize(("end", "expected"), [("", "LG601"), (":-100", "clean")])
def test_lagged_decomposition_of_scored_rows_leaks(end, expected, analyse_code):
    analysis = analyse_code(f"""
from PyEMD import EEMD
history = df.iloc[{end or ":"}].copy()
history["mode"] = EEMD()(history["y"].values)[0]
history["mode"] = history["mode"].shift(1)
a, b = history.iloc[:-100], df.iloc[-100:].assign(mode=0) if {bool(end)} else history.iloc[-100:]
print(Ridge().fit(a[["mode"]], a.y).score(b[["mode"]], b.y))
""")
    assert summarise_analysis(analysis) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("model.fit(train)\nprint(mape(series, model.predict(24)))", "clean"),
        ("model.fit(series)\nprint(mape(val, model.predict(24, series=train)))", "LG301"),
        ("model.fit(series)\nprint(model.backtest(series, start=0.8))", "clean"),
        (
            "model.fit(train)\nbest = RNNModel.load_from_checkpoint('air')\n"
            "print(best.backtest(series, start=pd.Timestamp('19600101'), retrain=False))",
            "clean",
        ),
        (
            "model.fit(train)\n"
            "print(model.backtest(series, start=pd.Timestamp('19580101'), retrain=False))",
            "LG301",
        ),
    ],
)
def test_forecast_starts_after_its_input_series(code, expected, analyse_code):
    assert summarise_analysis(analyse_code(DARTS_IMPORTS + code)) == expected


@pytest.mark.parametrize(("frame", "expected"), [("df", "LG301"), ("a", "clean")])
def test_mlflow_evaluate_scores_model(frame, expected, analyse_code):
    analysis = analyse_code(f"""
import mlflow
a, b = train_test_split(df)
model = Ridge().fit({frame}.drop(columns="y"), {frame}["y"])
mlflow.models.evaluate(lambda rows: model.predict(rows), b, targets="y")
""")
    assert summarise_analysis(analysis) == expected


@pytest.mark.parametrize(
    ("options", "expected"), [("", "LG501"), (", ignore_features=['z']", "clean")]
)
def test_experiment_features_exclude_ignored_columns(options, expected, analyse_code):
    analysis = analyse_code(f"""
from pycaret.regression import RegressionExperiment
experiment = RegressionExperiment()
experiment.setup(df.assign(z=df["y"] * 2), target="y"{options})
best = experiment.blend_models(experiment.compare_models(n_select=3))
experiment.predict_model(best)
""")
    assert summarise_analysis(analysis) == expected
