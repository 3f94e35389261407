"""The example scripts and the docstring examples run and print the expected output."""

import doctest
import importlib
import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
EXPECTED_OUTPUT = {
    "bias_variance": "noise       0.249",
    "bootstrap": ".632+        0.49",
    "compare": "inflated by select",
    "hold_out": "114 test rows",
    "k_fold": "5 x 10 stratified folds",
    "leave_one_out": "442 rows, from one fit",
    "nested_cv": "selected in 5 of 5 folds",
    "permutation_test": "better than chance",
}
DOCTEST_MODULES = [
    "comparison",
    "cross_validation",
    "decomposition",
    "one_standard_error",
    "out_of_bag",
    "paired",
    "permutation",
    "resampling",
    "tuning",
]


@pytest.mark.parametrize("library", ["sklearn", "numpy"])
@pytest.mark.parametrize(("variant", "low", "high"), [("wrong", 0.9, 1), ("right", 0.35, 0.65)])
def test_only_leaky_example_prints_inflated_accuracy(library, variant, low, high, capsys):
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{variant}_way_{library}.py"))
    assert low <= float(capsys.readouterr().out.removeprefix("accuracy: ")) <= high


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES_DIRECTORY.glob("harness/*.py")), ids=lambda path: path.stem
)
def test_harness_example_prints_expected_output(path, capsys):
    runpy.run_path(str(path))
    assert EXPECTED_OUTPUT[path.stem] in capsys.readouterr().out


@pytest.mark.parametrize("name", DOCTEST_MODULES)
def test_docstring_examples_pass(name):
    result = doctest.testmod(importlib.import_module(f"leakguard.runtime.harness.{name}"))
    assert result.attempted and not result.failed
