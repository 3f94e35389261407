import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from leakguard.cli import main
from leakguard.model.findings import Location
from leakguard.runtime.audit import Refusal, audit
from leakguard.runtime.audit.results import RefusalError
from leakguard.runtime.audit.runs import pool

IDIOMS = tomllib.loads(Path(__file__).with_name("idioms.toml").read_text())
SCRIPTS = IDIOMS["scripts"]
REFUSED_SCRIPTS = [name for name, idiom in SCRIPTS.items() if "refusal" in idiom]
SLOW_SCRIPTS = ("csv-module", "forward-selection", "leave-one-out-by-counter", "upsample-by-class")
MEASURED_SCRIPTS = [
    pytest.param(name, marks=[pytest.mark.integration] if name in SLOW_SCRIPTS else [])
    for name in SCRIPTS
    if name not in REFUSED_SCRIPTS
]
FAST_OPTIONS = {"folds": 3, "repeats": 1, "jobs": 1}
SELECTION_LEAK_CODE = """
X, y = load("wide")
X = SelectKBest(k=25).fit_transform(X, y)
print(cross_val_score(LR(), X, y, cv=3).mean())
"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A directory of data files, with one worker pool for all audits so that imports run once."""
    directory = tmp_path_factory.mktemp("audit")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        exec(IDIOMS["data"], {})
        (directory / "prelude.py").write_text(IDIOMS["prelude"])
        with pool.RunPool(directory / "prelude.py", None) as shared_pool:
            patch.setattr(pool.RunPool, "shared_pool", shared_pool, raising=False)
            yield directory


@pytest.fixture
def audit_code(data_directory, monkeypatch, request):
    shared_pool, run_request = pool.RunPool.shared_pool, pool.RunPool.run_request
    monkeypatch.setattr(
        pool.RunPool, "run_request", lambda _, message: run_request(shared_pool, message)
    )

    def audit_code(code, *args, **options):
        script = data_directory / f"{request.node.name}.py"
        script.write_text("from prelude import *\n" + code.lstrip())
        return audit(script.name, args, **FAST_OPTIONS, **options)

    return audit_code


def get_code_lines(items):
    """Return each item's line in an idiom's `code`, which follows the prelude's import line."""
    return [item.place.line - 1 for item in items]


@pytest.mark.parametrize("name", MEASURED_SCRIPTS)
def test_idiom_has_expected_honest_score_and_causes(audit_code, name):
    idiom = SCRIPTS[name]
    result = audit_code(idiom["code"])
    assert not result.refusals
    estimate = result.estimates[-1]
    assert estimate.honest == pytest.approx(idiom["honest"], abs=0.08)
    assert get_code_lines(estimate.causes) == idiom.get("blamed_lines", [])
    assert get_code_lines(estimate.harmless) == idiom.get("harmless_lines", [])


@pytest.mark.parametrize("name", REFUSED_SCRIPTS)
def test_script_without_honest_score_is_refused(audit_code, name):
    expected = SCRIPTS[name]["refusal"]
    result = audit_code(SCRIPTS[name]["code"])
    assert not result.estimates
    assert get_code_lines(result.refusals) == [expected["line"]]
    assert expected["reason"] in result.refusals[0].reason


def test_cross_row_operation_is_refused_and_shuffled_score_exceeds_chance(audit_code):
    embedding_line = "X = np.linalg.svd(X, full_matrices=False)[0]"
    result = audit_code(SELECTION_LEAK_CODE.replace("print", f"{embedding_line}\nprint"))
    assert (result.exit_status, result.estimates) == (2, ())
    assert result.shuffled[0].shuffled > result.shuffled[0].chance + 0.1


def test_inline_data_is_split_before_first_learning_operation(audit_code):
    example = Path(__file__).parents[3] / "examples/wrong_way_numpy.py"
    (estimate,) = audit_code(example.read_text()).estimates
    assert estimate.reported > 0.9 > 0.7 > estimate.honest


def test_refusal_names_feature_derived_from_label(audit_code):
    result = audit_code("""
df = pd.read_csv("signal.csv")
df["ratio"] = df.y * 2 + df.x1
print(cross_val_score(LR(), df.drop(columns="y"), df.y, cv=2).mean())
""")
    (refusal,) = result.refusals
    assert refusal.place.line == 3
    assert "`ratio`" in refusal.reason


def test_script_failure_traceback_excludes_leakguard_frames(audit_code):
    (refusal,) = audit_code("\nimport sys\nprint(1 / int(sys.argv[1]))\n", "0").refusals
    assert refusal.place.line == 3
    assert "print(1 / int(sys.argv[1]))" in refusal.traceback
    assert "leakguard/runtime" not in refusal.traceback


def test_runs_do_not_create_modify_or_delete_user_files(audit_code, data_directory):
    (data_directory / "keep.txt").write_text("mine")
    code = f"""
import os, shutil, sqlite3, pathlib
pd.DataFrame([1]).to_csv({str(data_directory / "wide.csv")!r})
with open("keep.txt", "a") as file:
    file.write(" and more")
assert pathlib.Path("keep.txt").read_text() == "mine and more"
os.makedirs("out/deep")
os.rename("keep.txt", "out/deep/moved.txt")
assert os.listdir("out/deep") == ["moved.txt"] and not os.path.exists("keep.txt")
shutil.rmtree("out")
os.remove("prices.csv")
sqlite3.connect("runs.db").execute("create table t (x)")
"""

    def read_data_files():
        return {
            path.name: path.read_bytes()
            for path in data_directory.iterdir()
            if path.suffix != ".py"
        }

    expected_files = read_data_files()
    (refusal,) = audit_code(code).refusals
    assert "reports no score" in refusal.reason
    assert read_data_files() == expected_files


def test_last_expression_of_notebook_cell_is_reported_score(audit_code, data_directory):
    cells = [
        "%matplotlib inline\nfrom prelude import *",
        SELECTION_LEAK_CODE.strip().replace("print", ""),
    ]
    cells = [{"cell_type": "code", "source": source} for source in cells]
    (data_directory / "study.ipynb").write_text(
        json.dumps({"nbformat": 4, "cells": cells, "metadata": {}})
    )
    (estimate,) = audit("study.ipynb", **FAST_OPTIONS).estimates
    assert [(cause.place.cell, cause.place.line) for cause in estimate.causes] == [(2, 2)]


def test_command_exits_1_on_leak_and_writes_json_and_html(audit_code, data_directory):
    (data_directory / "<b>.py").write_text(f"from prelude import *{SELECTION_LEAK_CODE}")
    arguments = ["audit", "<b>.py", "--repeats=1", "-j1", "--format=json", "--html=page.html"]
    result = CliRunner().invoke(main, arguments)
    (estimate,) = json.loads(result.stdout)["estimates"]
    assert result.exit_code == 1
    assert (estimate["line"], estimate["metric"]) == (4, "accuracy")
    assert estimate["interval"][0] < 0.55 < estimate["interval"][1] < estimate["reported"]
    assert [(cause["line"], cause["code"]) for cause in estimate["causes"]] == [(3, "LG101")]
    assert "<b>" not in (data_directory / "page.html").read_text()


def test_unknown_group_column_refusal_lists_available_columns(audit_code):
    (refusal,) = audit_code(SCRIPTS["total-over-folds"]["code"], groups="who").refusals
    assert "x0" in refusal.help


def test_timeout_returns_refusal(tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(60)")
    (refusal,) = audit(tmp_path / "slow.py", timeout=0.3, jobs=1).refusals
    assert "within 0.3 seconds" in refusal.reason


CLEAN_SCORE_CODE = """
X, y = load("signal")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = LR().fit(X_train, y_train)
print(model.score(X_test, y_test))
"""


def test_script_failure_keeps_earlier_scores(audit_code):
    result = audit_code(CLEAN_SCORE_CODE + "plot.show()")
    (estimate,), (refusal,) = result.estimates, result.refusals
    assert estimate.honest == pytest.approx(estimate.reported, abs=0.08)
    assert (get_code_lines([refusal]), result.exit_status) == ([5], 2)
    assert "NameError" in refusal.reason


@pytest.mark.parametrize("has_later_score", [False, True])
def test_failure_in_outer_folds_refuses_only_later_scores(audit_code, has_later_score):
    later_score = "print(1 - model.score(X_test, y_test))" * has_later_score
    result = audit_code(f"{CLEAN_SCORE_CODE}np.asarray(y)[599]\n{later_score}")
    assert get_code_lines(result.estimates) == [4]
    assert get_code_lines(result.refusals) == [5] * has_later_score


@pytest.mark.parametrize("finished_fold_count", [1, 2])
def test_timeout_reports_finished_folds(audit_code, monkeypatch, finished_fold_count):
    run_request, modes = pool.RunPool.run_request, []

    def run_until_timeout(self, request):
        modes.append(request.mode)
        if modes.count("fold") > finished_fold_count:
            raise RefusalError(Refusal(Location("train.py", 1), "timeout"))
        return run_request(self, request)

    monkeypatch.setattr(pool.RunPool, "run_request", run_until_timeout)
    result = audit_code(CLEAN_SCORE_CODE)
    (refusal,) = result.refusals
    if finished_fold_count == 1:
        assert "all rows (accuracy 0." in refusal.reason
        assert not result.estimates
    else:
        assert len(result.estimates[0].fold_scores) == 2
        assert result.folds == "2 finished of 3 folds"


def test_unmeasured_evaluation_is_refused_unless_it_never_runs(audit_code):
    code = """
from threading import Thread
def evaluate():
    print(LR(C=2).fit(X_train, y_train).score(X_test, y_test))
def evaluate_unused():
    print(LR(C=3).fit(X_train, y_train).score(X_test, y_test))
thread = Thread(target=evaluate)
thread.start()
thread.join()
"""
    result = audit_code(CLEAN_SCORE_CODE + code.lstrip())
    assert get_code_lines(result.refusals) == [7]
    assert get_code_lines(result.notes) == [9]


def test_missing_script_returns_refusal(tmp_path):
    assert audit(tmp_path / "gone.py").exit_status == 2


SUBJECTS_DATA_CODE = """
rng = np.random.default_rng(0)
who = np.repeat(np.arange(150), 4)
df = pd.DataFrame(rng.normal(size=(150, 5))[who] + 0.05 * rng.normal(size=(600, 5)))
df.add_prefix("x").assign(who=who, y=rng.integers(0, 2, 150)[who]).to_csv("{path}", index=False)
"""


@pytest.mark.parametrize(
    ("options", "honest"), [({"groups": "who"}, 0.5), ({"independent": True}, 1)]
)
def test_groups_and_independent_options_determine_outer_folds(
    audit_code, data_directory, options, honest
):
    exec(
        IDIOMS["prelude"]
        + SUBJECTS_DATA_CODE.format(path=(data_directory / "subjects.csv").as_posix()),
        {},
    )
    code = """
df = pd.read_csv("subjects.csv")
X = df.drop(columns=["who", "y"])
print(cross_val_score(KNN(1), X, df.y, cv=KFold(3, shuffle=True)).mean())
"""
    (estimate,) = audit_code(code, **options).estimates
    assert estimate.honest == pytest.approx(honest, abs=0.1)


def test_time_option_excludes_later_rows_from_training_folds(audit_code):
    code = """
df = pd.read_csv("prices.csv")
df["day"] = (pd.to_datetime(df.date) - pd.Timestamp("2020-01-01")).dt.days
from sklearn.neighbors import KNeighborsRegressor
folds = KFold(3, shuffle=True, random_state=0)
print(cross_val_score(KNeighborsRegressor(1), df[["day"]], df.price, cv=folds).mean())
"""
    (estimate,) = audit_code(code, time="date").estimates
    assert estimate.reported > 0.9 > 0.2 > estimate.honest
