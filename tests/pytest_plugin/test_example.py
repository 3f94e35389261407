import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "churn"


def test_example_repository_outcomes_match_readme(run_pytest, pytester):
    shutil.copytree(
        EXAMPLE, pytester.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
    )
    result = run_pytest(
        None, "--runxfail", "--deselect", "tests/test_model.py::test_the_training_script"
    )
    result.assert_outcomes(passed=14, failed=2, deselected=1)
    result.stdout.fnmatch_lines(["*6 of the 26 rows scored here*", "*column `final_bill`*"])
