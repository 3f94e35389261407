"""Baselines across programs, `fail-on-unfollowed`, overrides and in-memory sources."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from leakguard.cli import main
from leakguard.lint import Options, lint
from leakguard.reporters.formats import render_report

BASELINE_FILE = Path("leaks.json")
STORED_DIRECTORY = Path(__file__).with_name("stored_format")
LOST_ROWS = "import acme\ntop, y = acme.prepare_rows(X, y)\n"


def run_check(*arguments, stdin=None):
    return CliRunner().invoke(main, ["check", "--no-cache", "-j1", *arguments], input=stdin)


@pytest.fixture
def shared_project(project):
    """`first.py` is baselined. Its leak and its evaluation are both in `features.py`."""
    features = f"{project.imports}{project.features}def score(top, y):\n    {project.score}"
    project.script = f"{project.imports}from features import *\nscore(best(X, y), y)\n"
    project.write_files({"features.py": features, "first.py": project.script})
    assert len(project.run_lint(write_baseline=BASELINE_FILE).baselined) == 1
    return project


def test_new_program_is_reported_until_it_is_added(shared_project):
    shared_project.write_files({"second.py": shared_project.script})
    report = shared_project.run_lint(baseline=BASELINE_FILE)
    assert [report.programs[finding] for finding in report.findings] == [("second.py",)]
    shared_project.run_lint("second.py", write_baseline=BASELINE_FILE)
    assert shared_project.run_lint(baseline=BASELINE_FILE).exit_status == 0


def test_rewrite_keeps_entry_of_broken_program(shared_project):
    expected = BASELINE_FILE.read_text()
    shared_project.write_files({"first.py": "def broken(:\n"})
    shared_project.run_lint(write_baseline=BASELINE_FILE)
    assert BASELINE_FILE.read_text() == expected


def test_rewrite_keeps_entry_whose_evaluation_is_unfollowed(project):
    project.write_files({"a.py": project.leaky})
    project.run_lint(write_baseline=BASELINE_FILE)
    project.write_files({"a.py": project.imports + LOST_ROWS + project.score})
    project.run_lint(write_baseline=BASELINE_FILE)
    project.write_files({"a.py": project.leaky})
    assert project.run_lint(baseline=BASELINE_FILE).exit_status == 0


def test_new_importer_of_accepted_script_is_not_reported(project):
    project.write_files({"a.py": project.leaky})
    project.run_lint(write_baseline=BASELINE_FILE)
    project.write_files({"b.py": "from a import top\nprint(top.shape)\n"})
    assert project.list_findings(baseline=BASELINE_FILE) == []


def test_files_stored_by_first_release_are_read_whole(project):
    files = (path for path in STORED_DIRECTORY.rglob("*") if path.is_file())
    project.write_files(
        {
            str(path.relative_to(STORED_DIRECTORY)).removesuffix(".txt"): path.read_bytes()
            for path in files
        }
    )
    for options in ({}, {"write_baseline": Path("leakguard-baseline.json")}):
        report = project.run_lint(**options)
        assert (report.exit_status, report.findings, report.notices) == (0, (), ())
        assert len(report.baselined) == 5
    assert project.run_lint(use_baseline=False).exit_status == 1


def test_only_new_unfollowed_evaluation_fails(project):
    script = project.imports + LOST_ROWS + project.score
    project.write_files({"a.py": script})
    assert [run_check(*flags).exit_code for flags in ([], ["--fail-on-unfollowed"])] == [0, 1]
    project.run_lint(write_baseline=BASELINE_FILE)
    project.write_files(
        {"b.py": script, "c.py": script.rstrip() + "  # leakguard: ignore[unfollowed]\n"}
    )
    report = project.run_lint(baseline=BASELINE_FILE, fail_on_unfollowed=True)
    assert [verdict.location.path for verdict in report.unfollowed_failures] == ["b.py"]


@pytest.mark.parametrize(
    ("arguments", "exit_status"),
    [
        ([], 1),
        (["--exit-zero"], 0),
        (["--exit-zero", "missing.py"], 2),
        (["--severity", "LG101=note"], 0),
        (["--severity", "LG101=fatal"], 2),
        (["--config", "severity.selection = 'note'"], 0),
        (["--config", "quiet.toml"], 0),
        (["--config", "quiet.toml", "--extend-select", "LG101"], 1),
        (["--config", "missing.toml"], 2),
        (["--exclude", "sub/a.py"], 0),
        (["--extend-exclude", "sub"], 0),
        (["--exclude", "other"], 1),
    ],
)
def test_options_determine_exit_status(project, arguments, exit_status):
    project.write_files({"sub/a.py": project.leaky, "quiet.toml": "ignore = ['LG1']"})
    assert run_check(*arguments).exit_code == exit_status


def test_summary_options_change_output(project):
    project.write_files({"a.py": project.leaky})
    assert run_check("--statistics").stdout.split()[:2] == ["1", "LG101"]
    assert "a.py:7:7: leaky\n" in run_check("--show-evaluations").stdout
    assert len(run_check("-q", "--format", "concise").output.splitlines()) == 1


def test_stdin_replaces_imported_file(project):
    project.write_files(
        {"features.py": "def best(X, y): return X", "train.py": project.uses_features}
    )
    assert run_check().exit_code == 0
    result = run_check("--stdin-filename", "features.py", stdin=project.features)
    assert result.exit_code == 1
    assert "return SelectKBest(k=2)" in result.stdout


def test_sources_need_not_exist(project):
    sources = {
        Path("features.py"): project.features.encode(),
        Path("train.py"): project.uses_features.encode(),
    }
    (finding,) = lint(["train.py"], Options(cache=False), sources=sources).findings
    assert finding.place.path == "features.py"


def test_only_tracked_files_override_gitignore(project):
    project.write_files({".gitignore": "models/", "models/a.py": "", "models/b.py": ""})
    for arguments in (["init", "-q"], ["add", "-f", "models/a.py"]):
        subprocess.run(["git", *arguments], check=True)
    assert project.run_lint().files == ("models/a.py",)


def test_ci_formats_locate_issues_from_repository_root(project, monkeypatch):
    unfollowed_script = project.imports + LOST_ROWS + project.score
    project.write_files({".git/HEAD": "", "sub/a.py": project.leaky, "sub/b.py": unfollowed_script})
    monkeypatch.chdir("sub")
    report = project.run_lint()
    entries = json.loads(render_report(report, "gitlab"))
    assert [(each["check_name"], each["location"]["path"]) for each in entries] == [
        ("LG101", "sub/a.py"),
        ("unfollowed", "sub/b.py"),
    ]
    cases = ElementTree.fromstring(render_report(report, "junit")).iter("testcase")
    assert [(case.get("classname"), case[0].tag) for case in cases] == [
        ("sub/a.py", "failure"),
        ("sub/b.py", "skipped"),
    ]
    assert "::notice file=sub/b.py,line=8" in render_report(report, "github")
    assert '"uri": "sub/b.py"' in render_report(report, "sarif")
