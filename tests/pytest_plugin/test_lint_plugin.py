import json

import pytest

from leakguard.lint import Options, lint
from leakguard.pytest_plugin import lint_plugin

LEAKY = """\
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

X = pd.read_csv("missing.csv")
y = X.pop("label")
X = SelectKBest().fit_transform(X, y)
print(cross_val_score(SVC(), X, y))
"""


def build_notebook(source, language="python"):
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": []}
    return json.dumps(
        {"nbformat": 4, "metadata": {"kernelspec": {"language": language}}, "cells": [cell]}
    )


@pytest.fixture(autouse=True)
def project(pytester):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]")
    pytester.makepyfile(train=LEAKY, settings="SEED = 0")


def test_each_file_is_one_item_of_single_lint_run(run_pytest, pytester, monkeypatch):
    runs = []
    monkeypatch.setattr(lint_plugin, "lint", lambda *args: runs.append(args) or lint(*args))
    pytester.makefile(".ipynb", explore=build_notebook(LEAKY), plots=build_notebook("x <- 1", "R"))
    result = run_pytest(None, "--leakguard", "--junitxml=report.xml")
    result.assert_outcomes(failed=2, passed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["error[[]LG101]*", "*--> train.py:8:5", "FAILED train.py::leakguard*"]
    )
    assert (pytester.path / "report.xml").read_text().count("<failure") == 2
    assert len(runs) == 1


def test_script_on_command_line_is_not_imported(run_pytest):
    run_pytest(None, "--leakguard", "train.py").assert_outcomes(failed=1, errors=0)


def test_code_outside_testpaths_is_linted(run_pytest, pytester):
    pytester.makepyprojecttoml(
        "[tool.pytest.ini_options]\ntestpaths = ['tests']\nleakguard_lint = true"
    )
    pytester.makepyfile(**{"tests/test_one": "def test_one(): pass"})
    run_pytest(None).assert_outcomes(failed=1, passed=3)
    run_pytest(None, "-m", "not leakguard_lint").assert_outcomes(passed=1, deselected=3)


@pytest.mark.parametrize(
    ("name", "content"), [("cut.ipynb", '{"cells": ['), ("broken.py", "def (")]
)
def test_unreadable_file_fails(name, content, run_pytest, pytester):
    (pytester.path / name).write_text(content)
    result = run_pytest(None, "--leakguard", name)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"{name}:*"])


@pytest.mark.parametrize(
    ("setting", "item_count"), [("ignore = ['LG101']", 2), ("exclude = ['train.py']", 1)]
)
def test_project_settings_apply(setting, item_count, run_pytest, pytester):
    pytester.makepyprojecttoml(f"[tool.leakguard]\n{setting}")
    run_pytest(None, "--leakguard").assert_outcomes(passed=item_count)


def test_baseline_applies(run_pytest, pytester):
    lint([pytester.path], Options(write_baseline=pytester.path / "baseline.json"))
    pytester.makepyprojecttoml("[tool.leakguard]\nbaseline = 'baseline.json'")
    run_pytest(None, "--leakguard").assert_outcomes(passed=2)


def test_ignore_comments_apply_and_unused_comments_are_listed(run_pytest, pytester):
    suppressed = LEAKY.replace("(X, y)\n", "(X, y)  # leakguard: ignore[LG101]\n")
    pytester.makepyfile(train=suppressed, settings="SEED = 0  # leakguard: ignore[LG201]")
    result = run_pytest(None, "--leakguard")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["lint: settings.py:1: unused `ignore` comment*"])


def test_invalid_setting_is_usage_error(run_pytest, pytester):
    pytester.makepyprojecttoml("[tool.leakguard]\nignor = []")
    result = run_pytest(None, "--leakguard")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*did you mean `ignore`*"])


def test_xdist_preserves_outcomes(run_pytest):
    run_pytest(None, "--leakguard", "-p", "xdist", "-n", "1").assert_outcomes(failed=1, passed=1)


UNFOLLOWED = """\
import pandas as pd
from sklearn.svm import SVC
from unknown_package import split_rows

X_train, X_test, y_train, y_test = split_rows(pd.read_csv("missing.csv"))
print(SVC().fit(X_train, y_train).score(X_test, y_test))
"""
VOCABULARY = LEAKY.replace("feature_selection", "preprocessing").replace(
    "SelectKBest", "OneHotEncoder"
)


@pytest.mark.parametrize(
    "arguments", [["--leakguard-fail-on-unfollowed"], ["-o", "leakguard_fail_on_unfollowed=true"]]
)
def test_fail_on_unfollowed_fails_item(arguments, run_pytest, pytester):
    pytester.makepyfile(train=UNFOLLOWED)
    result = run_pytest(None, "--leakguard", "train.py")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["lint: train.py:6*not followed*"])
    result = run_pytest(None, "--leakguard", "train.py", *arguments)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["train.py:6*not followed*"])


@pytest.mark.parametrize(
    ("source", "setting", "outcome", "expected_line"),
    [
        (LEAKY, "leakguard_severity=LG101=note", "passed", "lint: train.py:8:5: LG101*"),
        (VOCABULARY, "leakguard_severity=LG203=error", "failed", "error[[]LG203]*"),
        (VOCABULARY, "leakguard_extend_select=LG203", "passed", "lint: train.py:8:5: LG203*"),
        (LEAKY, "leakguard_extend_select=LG203", "failed", "error[[]LG101]*"),
    ],
    ids=["lower severity", "higher severity", "added rule", "default rule"],
)
def test_ini_settings_apply(source, setting, outcome, expected_line, run_pytest, pytester):
    pytester.makepyfile(train=source)
    result = run_pytest(None, "--leakguard", "train.py", "-o", setting)
    result.assert_outcomes(**{outcome: 1})
    result.stdout.fnmatch_lines([expected_line])


@pytest.mark.parametrize(
    ("setting", "expected_line"),
    [("leakguard_severity=LG101=fatal", "*fatal*"), ("leakguard_extend_select=LG999", "*LG999*")],
)
def test_invalid_ini_setting_is_usage_error(setting, expected_line, run_pytest):
    result = run_pytest(None, "--leakguard", "-o", setting)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([expected_line])
