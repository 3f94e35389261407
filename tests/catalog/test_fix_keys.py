"""`--fix` reads the properties of a class from the catalog, not from the class name."""

from click.testing import CliRunner

from leakguard.cli import main

SELECTOR_DESCRIPTION = """
[[tool.leakguard.calls]]
module = "inhouse"
names = ["Shortlist"]
kind = "transformer"
learns = "selection"
"""
LEAKY_SELECTION = """
import pandas as pd
from inhouse import Shortlist
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split

X = pd.read_csv("data.csv")
y = X.pop("y")
X = Shortlist().fit_transform(X, y)
X_train, X_test, y_train, y_test = train_test_split(X, y)
print(Ridge().fit(X_train, y_train).score(X_test, y_test))
"""


def run_fix(directory, extra_keys):
    """Fix `LEAKY_SELECTION`, and return the new source and the command's output."""
    (directory / "pyproject.toml").write_text(SELECTOR_DESCRIPTION + extra_keys)
    script = directory / "train.py"
    script.write_text(LEAKY_SELECTION)
    result = CliRunner().invoke(
        main, ["check", str(script), "--fix", "--unsafe-fixes", "--no-cache"]
    )
    return script.read_text(), result.output


def test_role_sets_new_variable_name(tmp_path):
    source, _ = run_fix(tmp_path, 'role = "selector"')
    assert "selector = Shortlist()" in source


def test_transductive_transformer_is_not_moved(tmp_path):
    source, output = run_fix(tmp_path, "transductive = true")
    assert source == LEAKY_SELECTION
    assert "`Shortlist` cannot transform rows" in output
