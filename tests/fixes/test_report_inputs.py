"""Repairs are planned on the contents and settings that the report was computed from."""

from pathlib import Path

import pytest

from leakguard.fixes import plan_fixes
from leakguard.lint import Options, lint
from leakguard.project.settings import SettingsOverrides

PROGRAM = """\
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
df = pd.read_csv("rows.csv")
X, y = df.drop(columns="y"), df["y"]
X = SelectKBest().fit_transform(X, y)
print(cross_val_score(Ridge(), X, y))
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").touch()


def test_plan_uses_the_overlay():
    Path("train.py").touch()
    (edit,) = plan_fixes(lint(["train.py"], sources={Path("train.py"): PROGRAM.encode()})).edits
    assert edit.old_content == PROGRAM.encode()
    assert b"cross_val_score(pipeline, X, y)" in edit.new_content


def test_plan_uses_the_settings_overrides():
    Path("train.py").write_text(
        PROGRAM.replace("sklearn.feature_selection", "acme").replace("SelectKBest", "Picker")
    )
    table = "{ kind = 'transformer', learns = 'selection', names = ['acme.Picker'] }"
    overrides = SettingsOverrides(config=(f"calls = [{table}]",))
    report = lint(["train.py"], Options(overrides=overrides))
    assert [finding.code for finding in report.findings] == ["LG101"]
    plan = plan_fixes(report, unsafe=True)
    assert list(plan.fixed) == list(report.findings)
