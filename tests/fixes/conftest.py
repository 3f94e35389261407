"""Repair cases, and fixtures that run the checker and the repairs.

Each file in `cases/` holds the model-written cases of one repair. A case has a `name` and a
`leaky` program. A repaired case has an independently written `honest` program, whose `score` the
repaired program must match. A declined case has a `reason`, a substring of the expected message.
`unsafe` is a substring of the reason why the repair needs `--unsafe-fixes`.
`expected_code` is text that the repaired program must contain, and `leaky_fails` means that the
original cannot run. The output before the score must be the same after the repair, unless
`changes_output` is set because the program prints the new fitted state.
"""

import tomllib
from pathlib import Path

import pytest

from leakguard.fixes import apply_fixes, plan_fixes
from leakguard.lint import Options, lint

CASES = [
    pytest.param(case, id=f"{path.stem}-{case['name']}")
    for path in sorted(Path(__file__).with_name("cases").glob("*.toml"))
    for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]
]


def pytest_generate_tests(metafunc):
    for fixture_name, key in (("repaired_case", "honest"), ("declined_case", "reason")):
        if fixture_name in metafunc.fixturenames:
            metafunc.parametrize(fixture_name, [case for case in CASES if key in case.values[0]])


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    """Return a function that lints `tmp_path`, which becomes the working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *paths, **options: lint(paths or ["."], Options(cache=False, **options))


@pytest.fixture
def run_fix(run_check):
    """Return a function that repairs the files in `tmp_path` and returns the `FixPlan`."""

    def repair_files(*paths, unsafe=False, **options):
        plan = plan_fixes(run_check(*paths, **options), unsafe=unsafe)
        assert not apply_fixes(plan)
        return plan

    return repair_files
