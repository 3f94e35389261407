"""The proof that `clean` needs, and the reason and next step of an unfollowed evaluation."""

import tomllib

import pytest

import leakguard
from leakguard.catalog import LIBRARY_DIRECTORY

SETUP = """
import acme, keras, leakguard, numpy as np, pandas as pd
from sklearn.compose import make_column_selector
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
rows = pd.read_csv("rows.csv")
X, y = rows.drop(columns="y"), rows["y"]
"""
HOLD_OUT = """
X_train, X_test, y_train, y_test = train_test_split(X, y)
model = Ridge().fit(X_train, y_train)
"""
SCORE = "print(model.score(X_test, y_test))\n"
SELECTION = "X = SelectKBest().fit_transform(X, y)\n"


@pytest.fixture
def get_outcome(analyse_code):
    """Return a function from a program to its failing codes and its set of statuses."""

    def analyse_program(code, calls=()):
        result = analyse_code(SETUP + code, calls)
        codes = [finding.code for finding in result.findings if finding.severity != "note"]
        return codes, {verdict.status for verdict in result.verdicts}

    return analyse_program


@pytest.fixture
def get_unfollowed(analyse_code):
    """Return a function from a program to its only unfollowed verdict."""

    def analyse_program(code):
        verdicts = analyse_code(SETUP + code).verdicts
        (verdict,) = (verdict for verdict in verdicts if verdict.status == "unfollowed")
        return verdict

    return analyse_program


@pytest.mark.parametrize(
    ("code", "expected_argument"),
    [
        ("X = X.head(900, step=2)\n" + HOLD_OUT, "`step` on `X.head`"),
        (HOLD_OUT.replace("(X, y)", "(X, y, overlap=0.1)"), "`overlap` on `train_test_split`"),
        (HOLD_OUT.replace("y_train)", "y_train, pool=X_test)"), "`pool` on "),
    ],
)
def test_unread_argument_is_named(get_unfollowed, code, expected_argument):
    assert expected_argument in get_unfollowed(code + SCORE).reason


def test_harmless_argument_is_clean(get_outcome):
    code = "X = X.sort_values('day', kind='stable', na_position='first')\n" + HOLD_OUT + SCORE
    assert get_outcome(code) == ([], {"clean"})


@pytest.mark.parametrize(
    ("code", "expected_reason"),
    [
        (HOLD_OUT + "if False:\n    " + SCORE, "cannot follow `model.score`: it is not reached"),
        ("print(acme.evaluate(acme.load()))\n", "cannot link `acme.evaluate`"),
        ("acme.train(acme.load())\n", "whether `acme.train` scores the model"),
        (HOLD_OUT + "print('rmse', acme.latest())\n", "though the file names a metric"),
    ],
)
def test_model_call_outside_any_evaluation_is_unfollowed(get_unfollowed, code, expected_reason):
    assert expected_reason in get_unfollowed(code).reason


def test_metric_of_random_numbers_is_no_evaluation(get_outcome):
    code = "print(mean_absolute_error(np.random.rand(9), np.random.rand(9)))\n"
    assert get_outcome(code) == ([], set())


@pytest.mark.parametrize(
    ("code", "expected_kind", "expected_outcome"),
    [
        ("X = acme.standardise(X)\n" + HOLD_OUT + SCORE, "fit_transform", (["LG201"], {"leaky"})),
        (
            HOLD_OUT.replace("train_test_split", "acme.split_rows") + SCORE,
            "split",
            ([], {"clean"}),
        ),
    ],
)
def test_entry_in_help_resolves_evaluation(
    get_unfollowed, get_outcome, code, expected_kind, expected_outcome
):
    _, _, entry_text = get_unfollowed(code).help.partition("\n")
    calls = tomllib.loads(entry_text)["tool"]["leakguard"]["calls"]
    assert [call["kind"] for call in calls] == [expected_kind]
    assert get_outcome(code, calls) == expected_outcome


@pytest.mark.parametrize(
    "call",
    [
        "acme.score_folds(X, y, Ridge())",
        "acme.score_folds(learner=Ridge(), features=X, y=y)",
        "leakguard.k_fold(Ridge(), X, y).score",
        "leakguard.k_fold(Ridge(), X, y, groups=rows['site'])",
        "leakguard.hold_out(Ridge(), X, y, train_size=0.5)",
        "leakguard.nested_cv(GridSearchCV(Ridge(), {'alpha': [1, 2]}), X, y)",
        "leakguard.nested_cv(search=GridSearchCV(Ridge(), {'alpha': [1, 2]}), X=X, y=y)",
    ],
)
def test_described_cross_validation_is_evaluation(get_outcome, call):
    arguments = ["features:X", "y", "learner:estimator"]
    calls = [{"names": ["acme.score_folds"], "kind": "cross_validate", "arguments": arguments}]
    assert get_outcome(f"print({call})\n", calls) == ([], {"clean"})
    assert get_outcome(f"{SELECTION}print({call})\n", calls) == (["LG101"], {"leaky"})


def test_column_selector_learns_nothing(get_outcome):
    code = "X = X[make_column_selector(dtype_include=float)(X)]\n" + HOLD_OUT + SCORE
    assert get_outcome(code) == ([], {"clean"})


def test_features_from_unknown_report_on_model_are_selected(get_outcome):
    code = "X = X[[name for name in acme.explain(Ridge().fit(X, y)).feature][:9]]\n"
    assert get_outcome(code + HOLD_OUT + SCORE) == (["LG101"], {"leaky"})


@pytest.mark.parametrize(
    ("split", "expected_outcome"),
    [
        ("train_test_split(X, y, shuffle=False)", ([], {"clean"})),
        ("train_test_split(X, y)", (["LG602"], {"leaky"})),
    ],
)
def test_while_loop_with_counter_builds_windows(get_outcome, split, expected_outcome):
    code = """
series, X, y, offset = np.load("series.npy"), [], [], 0
while offset + 30 < len(series):
    X.append(series[offset : offset + 30])
    y.append(series[offset + 30])
    offset += 2
"""
    code += HOLD_OUT.replace("train_test_split(X, y)", split) + SCORE
    assert get_outcome(code) == expected_outcome


@pytest.mark.parametrize(
    ("feature", "expected_outcome"),
    [
        ("EMD()(series[: index + 1])[:, -1]", ([], {"clean"})),
        ("EMD()(series)[:, index]", (["LG601"], {"leaky"})),
    ],
)
def test_last_row_of_prefix_is_causal(get_outcome, feature, expected_outcome):
    code = f"""
from PyEMD import EMD
series = rows["level"].to_numpy()
X, y = np.array([{feature} for index in range(500, len(series) - 1)]), series[501:]
"""
    code += HOLD_OUT.replace("(X, y)", "(X, y, shuffle=False)") + SCORE
    assert get_outcome(code) == expected_outcome


@pytest.mark.parametrize(
    ("header", "directory", "expected_status"),
    [
        ("{create}\nfor fold in range(4):", "{fold}", "unfollowed"),
        ("{create}\nfor fold in ['a', 'b']:", "{fold}", "unfollowed"),
        ("for fold in range(4):\n    {create}", "{fold}", "clean"),
        ("{create}\nfor epoch in range(4):", "data", "clean"),
    ],
)
def test_network_that_trains_across_fold_files(get_outcome, header, directory, expected_status):
    code = f"""{header.format(create="model = keras.Sequential([])")}
    train, test = pd.read_csv(f"{directory}/train.csv"), pd.read_csv(f"{directory}/test.csv")
    model.fit(train.drop(columns="y"), train["y"])
    print(model.evaluate(test.drop(columns="y"), test["y"]))
"""
    assert get_outcome(code) == ([], {expected_status})


@pytest.mark.parametrize(
    ("train", "test", "expected_outcome"),
    [
        ("PPI('d')", "PPI('d', split='test')", ([], {"clean"})),
        ("ModelNet('d', '10', True)", "ModelNet('d', '10', False)", ([], {"clean"})),
        ("ModelNet('d', '10', True)", "ModelNet('d', '10')", (["LG301"], {"leaky"})),
        ("ShapeNet('d')", "ShapeNet('d', split='test')", ([], {"clean"})),
        ("ShapeNet('d')", "ShapeNet('d', split='val')", (["LG301"], {"leaky"})),
    ],
)
def test_parts_of_graph_dataset(get_outcome, train, test, expected_outcome):
    code = f"""
import torch.nn.functional as F
from torch_geometric.datasets import PPI, ModelNet, ShapeNet
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN
model = GIN(3, 3, 3)
for batch in DataLoader({train}):
    F.nll_loss(model(batch.x), batch.y).backward()
test_loader = DataLoader({test})
for batch in test_loader:
    print("test", F.nll_loss(model(batch.x), batch.y))
"""
    assert get_outcome(code) == expected_outcome


GRAPH_SETUP = """
import torch, torch.nn.functional as F
from torch_geometric.datasets import Reddit
from torch_geometric.loader import RandomNodeLoader
from torch_geometric.nn import GCN
"""


@pytest.mark.parametrize(
    ("training_mask", "expected_outcome"),
    [("train_mask", ([], {"clean"})), ("test_mask", (["LG301"], {"leaky"}))],
)
def test_spawned_training_on_graph_samples(get_outcome, training_mask, expected_outcome):
    code = f"""{GRAPH_SETUP}
def run_process(rank, data):
    model = GCN(3, 3, 3)
    for batch in RandomNodeLoader(data, num_parts=9):
        mask = batch.{training_mask}
        F.nll_loss(model(batch.x)[mask], batch.y[mask]).backward()
    test_loader = RandomNodeLoader(data, num_parts=2)
    for batch in test_loader:
        output = model(batch.x)
        print(F.nll_loss(output[batch.train_mask], batch.y[batch.train_mask]))
        print("test", F.nll_loss(output[batch.test_mask], batch.y[batch.test_mask]))
torch.multiprocessing.spawn(run_process, args=(Reddit("d")[0],), nprocs=2)
"""
    assert get_outcome(code) == expected_outcome


@pytest.mark.parametrize(
    ("fitted_rows", "expected_outcome"),
    [("weather[:-30]", ([], {"clean"})), ("weather", (["LG201"], {"leaky"}))],
)
def test_covariates_carry_their_taints(get_outcome, fitted_rows, expected_outcome):
    code = f"""
from darts import TimeSeries
from darts.dataprocessing.transformers import Scaler
from darts.metrics import mape
from darts.models import TFTModel
series, weather = TimeSeries.from_series(rows["y"]), TimeSeries.from_series(rows["rain"])
scaler, model = Scaler(), TFTModel()
scaler.fit({fitted_rows})
model.fit(series[:-30], future_covariates=scaler.transform(weather))
print(mape(series[-30:], model.predict(30)))
"""
    assert get_outcome(code) == expected_outcome


def test_harness_entries_name_public_functions():
    tables = tomllib.loads((LIBRARY_DIRECTORY / "leakguard.toml").read_text(encoding="utf-8"))
    assert {name for table in tables["calls"] for name in table["names"]} <= set(leakguard.__all__)
