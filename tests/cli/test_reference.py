import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from leakguard.cli import main
from leakguard.runtime.harness import reference

SMALL_SCENARIO_ARGUMENTS = ["--simulations", "4", "--predictors", "1000", "--keep", "50"]


def run_reference_command(*arguments):
    return CliRunner().invoke(main, ["reference", *map(str, arguments)])


def test_default_scenario_reproduces_textbook_results():
    result = run_reference_command("--format", "json", "--simulations", 15)
    measurements = json.loads(result.stdout)
    assert result.exit_code == 0 and "simulations" in result.stderr
    assert measurements["wrong"]["error"] == pytest.approx(0.034, abs=0.02)
    assert measurements["wrong"]["correlation"] == pytest.approx(0.35, abs=0.02)
    for method in ("right", "screening"):
        assert measurements[method]["error"] == pytest.approx(0.5, abs=0.06)
        assert measurements[method]["correlation"] == pytest.approx(0, abs=0.02)


def test_text_and_html_show_both_distributions(tmp_path):
    result = run_reference_command(*SMALL_SCENARIO_ARGUMENTS, "--html", tmp_path / "page.html")
    assert "Passed" in result.stdout
    assert "wrong way" in result.stdout and "right way" in result.stdout and "#" in result.stdout
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<svg") == 2


def test_seed_determines_output():
    first, repeated, other_seed = (
        run_reference_command(*SMALL_SCENARIO_ARGUMENTS, "--seed", seed).stdout
        for seed in (1, 1, 2)
    )
    assert first == repeated != other_seed


def test_reference_fails_when_selection_cannot_inflate_score():
    result = run_reference_command("--simulations", 4, "--predictors", 20, "--keep", 20)
    assert result.exit_code == 1 and "the wrong way's error is not below" in result.stdout


def test_reference_fails_when_harness_leaks(monkeypatch):
    def compare_with_leak(*arguments, compare=reference.compare, **options):
        result = compare(*arguments, **options)
        return replace(result, honest=result.naive)

    monkeypatch.setattr(reference, "compare", compare_with_leak)
    result = run_reference_command(*SMALL_SCENARIO_ARGUMENTS)
    assert result.exit_code == 1 and "the right way's error is not within" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--keep", 6000], "cannot keep 6000 of 5000"),
        (["--samples", 8], "at least 10"),
        (["--simulations", 0], "simulations must be"),
        (["--seed", -1], "seed must be"),
        (["--predictors", 10**9], "limited to"),
        (["--html", "no/such/directory/page.html"], "directory 'no/such/directory' does not exist"),
    ],
)
def test_invalid_options_exit_with_usage_error(arguments, message):
    result = run_reference_command(*arguments)
    assert result.exit_code == 2 and message in result.stderr
