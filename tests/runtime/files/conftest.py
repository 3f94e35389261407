import json

import pytest
from click.testing import CliRunner

from leakguard.cli import main


@pytest.fixture
def invoke_data(tmp_path, monkeypatch):
    """Run `leakguard data` in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["data", *arguments], catch_exceptions=False)


@pytest.fixture
def run_data(invoke_data):
    """Return the JSON report, with `status` and with `counts`, the first number of each finding."""

    def run_command(*arguments):
        result = invoke_data(*arguments, "--format", "json")
        report = json.loads(result.stdout)
        counts = [(each["code"], each["label"].split(" of ")[0]) for each in report["findings"]]
        error_text = "\n".join(error["message"] for error in report["errors"])
        return report | {"status": result.exit_code, "counts": counts, "error_text": error_text}

    return run_command
