"""Runs tests under the watch, and fails those whose scores leak."""

from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from leakguard.lint import Options
from leakguard.pytest_plugin.activation import (
    LINT_MARKER,
    WATCH_MARKER,
    WATCH_REPORT_ATTRIBUTE,
    get_setting,
    has_watch_marker,
)
from leakguard.pytest_plugin.options import get_configured_options, get_marker_options
from leakguard.pytest_plugin.summary import WatchStatistics
from leakguard.runtime.watch.calls import ACTIVE_RECORDINGS
from leakguard.runtime.watch.recording import Recording
from leakguard.runtime.watch.result import WatchResult
from leakguard.runtime.watch.session import PATCHES, activate_recording

_RECORDING_KEY = pytest.StashKey[Recording]()
_STATISTICS_KEY = pytest.StashKey[WatchStatistics]()
_NO_EVALUATION_MESSAGE = (
    "this test is marked `leakguard`, but no evaluation was seen, so nothing was checked\n"
    "An evaluation is `score`, a metric of `predict`'s result, or cross-validation."
)

HookWrapper = Generator[None, Any, Any]


class WatchPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._watches_all_tests = bool(get_setting(config, "leakguard_watch"))
        self._config = config
        self._watched_fixture_names: set[str] = set()
        self._fixture_recordings: dict[pytest.FixtureDef[object], Recording] = {}
        self._module_recordings: dict[str, Recording] = {}
        self._uncounted_recordings: list[Recording] = []
        self._test_exit_stack = ExitStack()
        self._session_exit_stack = ExitStack()
        config.add_cleanup(self._session_exit_stack.close)
        config.add_cleanup(self._test_exit_stack.close)
        self._options = get_configured_options(config)

    @contextmanager
    def _record_calls(self, fixture_names: Collection[str] = ()) -> Iterator[Recording]:
        """Start a recording that inherits from those of test modules and active fixtures."""
        recording = Recording(
            [*self._module_recordings.values(), *self._fixture_recordings.values()]
        )
        # Exclude unrelated searches: their best parameters may equal another model's defaults.
        related_recordings = [
            fixture_recording
            for fixture, fixture_recording in self._fixture_recordings.items()
            if fixture.argname in fixture_names
        ]
        recording.best_candidates = Recording(
            [*self._module_recordings.values(), *related_recordings]
        ).best_candidates
        self._uncounted_recordings.append(recording)
        with activate_recording(recording):
            yield recording

    def pytest_collection(self) -> None:
        if self._watches_all_tests:
            self._session_exit_stack.enter_context(PATCHES)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> HookWrapper:
        if not isinstance(collector, pytest.Module) or not (
            self._watches_all_tests or has_watch_marker(collector.path)
        ):
            return (yield)
        with self._record_calls() as recording:
            report = yield
        if recording.fit_count or recording.evaluations:
            self._module_recordings[collector.nodeid] = recording
        return report

    def register_watched_fixtures(self, items: list[pytest.Item]) -> None:
        """Watch the fixtures of `items`, even if an unmarked test requests them first."""
        self._watched_fixture_names = {
            name for item in items for name in getattr(item, "fixturenames", ())
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> HookWrapper:
        is_watched = (
            self._watches_all_tests
            or ACTIVE_RECORDINGS
            or fixturedef.argname in self._watched_fixture_names
        )
        if fixturedef.scope == "function" or not is_watched:
            return (yield)
        with self._record_calls(fixturedef.argnames) as recording:
            value = yield
        self._fixture_recordings[fixturedef] = recording
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        self._fixture_recordings.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> HookWrapper:
        marker = item.get_closest_marker(WATCH_MARKER)
        is_watched = marker.kwargs.get("watch", True) if marker else self._watches_all_tests
        if is_watched and not item.get_closest_marker(LINT_MARKER):
            fixture_names = getattr(item, "fixturenames", ())
            item.stash[_RECORDING_KEY] = self._test_exit_stack.enter_context(
                self._record_calls(fixture_names)
            )
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> HookWrapper:
        if _RECORDING_KEY not in item.stash:
            return (yield)
        marker = item.get_closest_marker(WATCH_MARKER)
        options = get_marker_options(self._config, marker) if marker else self._options
        try:
            result = yield
        except BaseException:
            watch_result = self._collect_test_result(item, options)
            if watch_result.findings:
                item.add_report_section("call", "leakguard", str(watch_result))
            raise
        watch_result = self._collect_test_result(item, options)
        if watch_result.failures:
            pytest.fail(str(watch_result), pytrace=False)
        if marker and not item.stash[_STATISTICS_KEY]["is_checked"]:
            pytest.fail(f"{_NO_EVALUATION_MESSAGE}\n{watch_result}", pytrace=False)
        return result

    def _collect_test_result(self, item: pytest.Item, options: Options) -> WatchResult:
        """Combine the recordings of `item`, its fixtures and its module's import."""
        request = getattr(item, "_request", None)
        fixture_names = request.fixturenames if request else ()
        module = item.getparent(pytest.Module)
        module_recording = self._module_recordings.get(module.nodeid) if module else None
        recordings = [
            *([] if module_recording is None else [module_recording]),
            *(
                recording
                for fixture, recording in self._fixture_recordings.items()
                if fixture.argname in fixture_names
            ),
            item.stash[_RECORDING_KEY],
        ]
        watch_result = WatchResult.from_recordings(
            recordings, options, allows_training_scores=not item.get_closest_marker(WATCH_MARKER)
        )
        new_recordings, self._uncounted_recordings = self._uncounted_recordings, []
        item.stash[_STATISTICS_KEY] = WatchStatistics(
            fit_count=sum(recording.fit_count for recording in new_recordings),
            evaluation_count=sum(
                len(recording.evaluations or recording.inner_evaluations)
                for recording in new_recordings
            ),
            is_checked=bool(
                watch_result.evaluations
                or any(recording.assertion_count for recording in recordings)
            ),
            has_leak=bool(watch_result.failures),
            unobserved_calls=watch_result.unseen_lines,
            notes=watch_result.non_failing_lines,
        )
        return watch_result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> HookWrapper:
        try:
            return (yield)
        finally:
            self._test_exit_stack.close()
            if _RECORDING_KEY in item.stash:
                del item.stash[_RECORDING_KEY]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> HookWrapper:
        report = yield
        if call.when == "call" and _STATISTICS_KEY in item.stash:
            # xdist sends the report's attributes to the controller.
            setattr(report, WATCH_REPORT_ATTRIBUTE, item.stash[_STATISTICS_KEY])
        return report
