"""Builds lint `Options` from pytest's configuration and a test's marker."""

from collections.abc import Mapping
from typing import Any

import pytest

from leakguard.lint import ConfigError, Options, triage_findings
from leakguard.pytest_plugin.activation import WATCH_MARKER, get_setting

_MARKER_KEYWORDS = ("select", "ignore", "fail_on", "watch")


def get_configured_options(config: pytest.Config) -> Options:
    try:
        return _build_options(config, {})
    except ConfigError as error:
        raise pytest.UsageError(f"leakguard: {error}") from error


def get_marker_options(config: pytest.Config, marker: pytest.Mark) -> Options:
    """Return the options for `marker`. Its `ignore` extends the configuration; others override."""
    try:
        if marker.args or not set(marker.kwargs) <= set(_MARKER_KEYWORDS):
            raise ConfigError(f"it takes only {', '.join(_MARKER_KEYWORDS)}, by keyword")
        return _build_options(config, marker.kwargs)
    except ConfigError as error:
        raise pytest.fail.Exception(
            f"the `{WATCH_MARKER}` marker: {error}", pytrace=False
        ) from None


def _build_options(config: pytest.Config, marker_keywords: Mapping[str, Any]) -> Options:
    options = Options(
        select=_parse_selectors(marker_keywords.get("select") or config.getini("leakguard_select"))
        or None,
        ignore=_parse_selectors(config.getini("leakguard_ignore"))
        + _parse_selectors(marker_keywords.get("ignore", ())),
        fail_on=marker_keywords.get("fail_on") or config.getini("leakguard_fail_on") or None,
        extend_select=_parse_selectors(config.getini("leakguard_extend_select")),
        severity=dict(
            pair.partition("=")[::2]
            for pair in _parse_selectors(config.getini("leakguard_severity"))
        ),
        fail_on_unfollowed=get_setting(config, "leakguard_fail_on_unfollowed") or None,
    )
    triage_findings((), options)  # Raises for an unknown rule code before any test runs.
    return options


def _parse_selectors(selectors: Any) -> tuple[str, ...]:
    return tuple(
        (selectors if isinstance(selectors, str) else " ".join(selectors)).replace(",", " ").split()
    )
