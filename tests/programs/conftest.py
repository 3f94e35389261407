"""Whole programs as test cases, and fixtures that lint one.

Each TOML file here holds the model-written, model-labelled cases of one family. A case has a
`name`, a sentence on `why`, the expected `code`, the leaky program's `files`, and a `repair`:
`[path, old, new]` replacements, applied in order, that give its clean variant. The cases of
`none.toml` only look leaky, and have no code and no repair.

Three keys mark a known defect of the analyser as a strict expected failure:

- `missed = true`: it reports no finding of the leak's family.
- `misreported_as = "LGnnn"`: it reports this code of the same family instead of `code`.
- `inconclusive = true`: it gives no evaluation in the clean program a `clean` verdict.

Set LEAKGUARD_PROGRAMS to take the cases from another directory.
"""

import os
import random
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from leakguard import lint


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    why: str
    files: dict[str, str] = field(repr=False)
    code: str | None = None
    missed: bool = False
    misreported_as: str | None = None
    inconclusive: bool = False
    repair: list[list[str]] = field(default_factory=list, repr=False)

    @property
    def clean_files(self):
        files = dict(self.files)
        for path, old, new in self.repair:
            assert files[path].count(old) == 1, f"{old!r} must occur once in {path}"
            files[path] = files[path].replace(old, new)
        return files


def read_cases(directory):
    cases = [
        Case(**{"family": path.stem, **table})
        for path in sorted(directory.glob("*.toml"))
        for table in tomllib.loads(path.read_text(encoding="utf-8"))["case"]
    ]
    if not cases:
        raise pytest.UsageError(f"no cases in {directory}")
    return cases


CASES = read_cases(Path(os.environ.get("LEAKGUARD_PROGRAMS") or Path(__file__).parent))
SAMPLE_FRACTION = 1 if os.environ.get("LEAKGUARD_ALL_REWRITES") else 0.15
SAMPLED_SCRIPTS = [
    case
    for case in CASES
    if len(case.files) == 1 and random.Random(f"sample {case.name}").random() < SAMPLE_FRACTION
]
PARAMETERS = {
    "case": CASES,
    "leaky_case": [case for case in CASES if case.code],
    "script_case": [case for case in CASES if len(case.files) == 1],
    "sampled_script": SAMPLED_SCRIPTS,
    "sampled_leaky_script": [case for case in SAMPLED_SCRIPTS if case.code and not case.missed],
}


def pytest_generate_tests(metafunc):
    for name, cases in PARAMETERS.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, cases, ids=lambda case: case.name)


@pytest.fixture
def lint_program(tmp_path_factory, monkeypatch):
    """Return a function that writes `files` to a new directory and returns its lint report."""

    def lint_files(files, select=None):
        directory = tmp_path_factory.mktemp("program")
        for name, source in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(source, encoding="utf-8")
        monkeypatch.chdir(directory)
        report = lint.lint(["."], lint.Options(select=select, cache=False))
        assert not report.errors
        assert len(report.files) == len(files)
        return report

    return lint_files


@pytest.fixture
def collect_findings(lint_program):
    """Like `lint_program`, but the function returns only the report's findings."""
    return lambda files, select=None: lint_program(files, select).findings
