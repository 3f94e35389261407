"""The markers, settings and report keys that activate the lint and watch plugins."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

WATCH_MARKER = "leakguard"
LINT_MARKER = "leakguard_lint"
# The attributes of a test report that hold its data for the terminal summary.
LINT_REPORT_ATTRIBUTE = "leakguard_lint_notes"
WATCH_REPORT_ATTRIBUTE = "leakguard_watch_statistics"


def get_setting(config: pytest.Config, name: str) -> Any:
    return config.getoption(name, None) or config.getini(name)


def has_watch_marker(path: Path) -> bool:
    with suppress(OSError):  # pytest reports the error when it imports the file.
        return f"mark.{WATCH_MARKER}".encode() in path.read_bytes()
    return False
