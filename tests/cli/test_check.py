import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from leakguard import __version__
from leakguard.cli import main
from leakguard.reporters.rule_pages import read_rule_page

LEAKY_SOURCE = read_rule_page("LG101").split("```python\n")[1].split("```")[0]


@pytest.fixture(autouse=True)
def _leaky_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(LEAKY_SOURCE)


def run_cli(command, **options):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False, **options)


@pytest.mark.parametrize(
    ("command", "status", "expected_output"),
    [
        ("check", 1, "Found 1 evaluation: 0 clean, 1 leaky, 0 could not be followed."),
        ("check --select tuning,LG2 --select LG101", 1, "error[LG101]"),
        ("check --ignore selection", 0, "no findings"),
        ("check train.py missing.py", 2, "missing.py: error: cannot be read"),
        ("check --select selction", 2, "did you mean `selection`?"),
        ("check --select ,", 2, "expected a rule code"),
        ("check --baseline none.json", 2, "cannot be read"),
        ("check --baseline a.json --no-baseline", 2, "cannot be used together"),
        ("check -o train.py", 2, "would overwrite it"),
        ("check -o no/such/directory.txt", 2, "cannot write"),
        ("check --write-baseline leaks.json", 0, "1 in the baseline"),
        ("rule lg101", 0, "## Leaky"),
        ("rule tuning", 0, "LG401  error"),
        ("rule LG100", 2, "did you mean `LG101`?"),
        ("--version", 0, f"leakguard {__version__}"),
    ],
)
def test_command_returns_expected_status_and_message(command, status, expected_output):
    result = run_cli(command)
    assert (result.exit_code, expected_output in result.output) == (status, True), result.output


@pytest.mark.parametrize("format_name", ["json", "sarif"])
def test_json_formats_write_diagnostics_to_stderr(format_name):
    result = run_cli(f"check . missing.py --format {format_name}")
    assert "LG101" in json.dumps(json.loads(result.stdout))
    assert "missing.py" in result.stderr


def test_output_option_writes_report_to_file():
    result = run_cli("check --format html -o leaks.html")
    assert (result.exit_code, result.stdout) == (1, "")
    assert Path("leaks.html").read_text().startswith("<!DOCTYPE html>")


def test_diff_matches_changes_written_by_fix():
    diff_result = run_cli("check --diff")
    assert (diff_result.exit_code, Path("train.py").read_text()) == (1, LEAKY_SOURCE)
    added_lines = [line[1:] for line in diff_result.stdout.splitlines()[2:] if line.startswith("+")]

    fix_result = run_cli("check --fix")

    assert (fix_result.exit_code, "Fixed 1 finding." in fix_result.stderr) == (0, True)
    assert added_lines
    assert set(added_lines) <= set(Path("train.py").read_text().splitlines())


def test_fix_reports_reason_for_unfixed_finding():
    Path("train.py").write_text(read_rule_page("LG501").split("```python\n")[1].split("```")[0])
    result = run_cli("check --fix")
    assert (result.exit_code, "= not fixed: " in result.stdout) == (1, True)


def test_pre_commit_hook_applies_exclude_setting():
    hooks = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    command = hooks.partition("entry: leakguard ")[2].splitlines()[0] + " train.py"
    assert run_cli(command).exit_code == 1
    Path("pyproject.toml").write_text("tool.leakguard.exclude = ['train.py']")
    assert run_cli(command).exit_code == 0


def test_shell_completion_lists_rule_codes():
    completion_environment = {"COMP_WORDS": "leakguard check --select LG101,LG7", "COMP_CWORD": "3"}
    result = run_cli(
        "",
        env={"_LEAKGUARD_COMPLETE": "bash_complete", **completion_environment},
        prog_name="leakguard",
    )
    assert result.output.split() == ["plain,LG101,LG701", "plain,LG101,LG702"]


def get_heavy_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "leakguard", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.stdout, process.stderr[-500:]
    lines = process.stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines} & {"libcst", "numpy", "sklearn"}


def test_check_imports_libcst_only_on_cache_miss_and_never_numpy():
    assert get_heavy_imports("--help") == set()
    assert get_heavy_imports("check") == {"libcst"}
    assert get_heavy_imports("check") == set()


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_terminal_output_is_coloured_unless_no_color_is_set(no_color, is_coloured):
    assert "\x1b[" not in run_cli("check").output
    controller_fd, terminal_fd = os.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    command = [sys.executable, "-m", "leakguard", "check", "--format", "concise"]
    subprocess.run(command, stdout=terminal_fd, env=environment, check=False)
    output = os.read(controller_fd, 4096)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert (b"LG101" in output, b"\x1b[" in output) == (True, is_coloured)
