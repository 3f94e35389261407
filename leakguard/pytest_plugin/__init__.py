"""The pytest entry point. It adds the options, and imports each plugin only if it is enabled.

The package imports `lint`, `reporters`, `runtime.watch` and `testing`, each lazily.
"""

from typing import TYPE_CHECKING, Any

import pytest

from leakguard.pytest_plugin.activation import (
    LINT_MARKER,
    LINT_REPORT_ATTRIBUTE,
    WATCH_MARKER,
    WATCH_REPORT_ATTRIBUTE,
    get_setting,
    has_watch_marker,
)

if TYPE_CHECKING:
    from leakguard.pytest_plugin.fixture import LeakguardFixture
    from leakguard.pytest_plugin.watch_plugin import WatchPlugin

_WATCH_PLUGIN_NAME = "leakguard-watch"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakguard", "data leaks in machine-learning code")
    for flag, name, help_text in (
        ("--leakguard", "leakguard_lint", "lint source files and notebooks, each as a test"),
        ("--leakguard-watch", "leakguard_watch", "watch the fits and scores of every test"),
        (
            "--leakguard-fail-on-unfollowed",
            "leakguard_fail_on_unfollowed",
            "with --leakguard, fail on an evaluation that cannot be followed",
        ),
    ):
        group.addoption(flag, dest=name, action="store_true", help=help_text)
        parser.addini(name, help_text, type="bool", default=False)
    parser.addini("leakguard_select", "report only these codes or families", type="args")
    parser.addini("leakguard_extend_select", "also report these codes or families", type="args")
    parser.addini("leakguard_severity", "the severity of rules, as in LG201=error", type="args")
    parser.addini("leakguard_ignore", "never report these codes or families", type="args")
    parser.addini("leakguard_fail_on", "the lowest severity that fails: error, warning or note")
    parser.addini("leakguard_max_optimism", "the fixture's default max_optimism", "float", None)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{WATCH_MARKER}(select=None, ignore=(), fail_on=None, watch=True): watch this test's"
        " fits and scores; the test fails if a score leaks, or if no score is observed",
    )
    config.addinivalue_line("markers", f"{LINT_MARKER}: the items that --leakguard collects")
    if get_setting(config, "leakguard_lint"):
        from leakguard.pytest_plugin.lint_plugin import LintPlugin

        config.pluginmanager.register(LintPlugin(config), "leakguard-lint")
    if get_setting(config, "leakguard_watch"):
        _ensure_watch_plugin(config)


def pytest_collectstart(collector: pytest.Collector) -> None:
    # A module may fit a model during import, before pytest can read its markers.
    if isinstance(collector, pytest.Module) and has_watch_marker(collector.path):
        _ensure_watch_plugin(collector.config)


def pytest_collection_finish(session: pytest.Session) -> None:
    if marked_items := [item for item in session.items if item.get_closest_marker(WATCH_MARKER)]:
        _ensure_watch_plugin(session.config).register_watched_fixtures(marked_items)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    notes = [note for report in reports for note in getattr(report, LINT_REPORT_ATTRIBUTE, ())]
    test_statistics = [
        getattr(report, WATCH_REPORT_ATTRIBUTE)
        for report in reports
        if hasattr(report, WATCH_REPORT_ATTRIBUTE)
    ]
    is_watching = bool(test_statistics or get_setting(config, "leakguard_watch"))
    if notes or is_watching:
        from leakguard.pytest_plugin.summary import format_truncated_lines, format_watch_summary

        terminalreporter.section("leakguard")
        for line in [
            *format_truncated_lines("lint", notes),
            *(format_watch_summary(test_statistics) if is_watching else ()),
        ]:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def leakguard(pytestconfig: pytest.Config) -> LeakguardFixture:
    """Assertions about data leaks: the functions of `leakguard.testing`, and `watch`."""
    from leakguard.pytest_plugin.fixture import LeakguardFixture

    return LeakguardFixture(pytestconfig)


def _ensure_watch_plugin(config: pytest.Config) -> WatchPlugin:
    from leakguard.pytest_plugin.watch_plugin import WatchPlugin

    plugin = config.pluginmanager.get_plugin(_WATCH_PLUGIN_NAME)
    if not isinstance(plugin, WatchPlugin):
        plugin = WatchPlugin(config)
        config.pluginmanager.register(plugin, _WATCH_PLUGIN_NAME)
    return plugin
