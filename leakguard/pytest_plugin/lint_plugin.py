"""`pytest --leakguard`: one item for each source file and notebook, from a single lint run."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from leakguard.documents import Diagnostic, to_absolute_path
from leakguard.documents.document import is_source_file
from leakguard.lint import ConfigError, Report, get_involved_paths, lint
from leakguard.model.findings import Finding, Location
from leakguard.project import discover_files
from leakguard.pytest_plugin.activation import LINT_MARKER, LINT_REPORT_ATTRIBUTE
from leakguard.pytest_plugin.options import get_configured_options
from leakguard.reporters import escape_terminal_text, format_location, render_finding

_TEST_DEFINITION_PATTERN = re.compile(rb"def test|class Test|TestCase")


@dataclass
class _FileResult:
    """The part of the lint report that belongs to one item's file."""

    failures: list[Finding] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)
    skipped: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class LintPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = get_configured_options(config)
        self._item_paths: list[Path] = []
        self._file_results: dict[Path, _FileResult] | None = None

    @cached_property
    def _discovered_files(self) -> dict[Path, None]:
        """The files that `check` would read. `testpaths` is ignored: it locates only tests."""
        invocation_directory = self._config.invocation_params.dir
        paths = [
            invocation_directory / argument.partition("::")[0] for argument in self._config.args
        ]
        if self._is_whole_project:
            paths = [self._config.rootpath]
        try:
            discovery = discover_files(paths)
        except ConfigError as error:
            raise pytest.UsageError(f"leakguard: {error}") from error
        unreadable_paths = (to_absolute_path(error.path) for error in discovery.errors)
        return dict.fromkeys([*discovery.files, *unreadable_paths])

    @property
    def _is_whole_project(self) -> bool:
        return self._config.args_source is pytest.Config.ArgsSource.TESTPATHS

    def pytest_sessionstart(self) -> None:
        if self._config.getoption("pyargs"):
            raise pytest.UsageError("leakguard: give paths to lint, not --pyargs")
        # Discover now, so that an invalid setting is one usage error and not a collection error.
        self._discovered_files  # noqa: B018

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        collectors = yield
        if file_path not in self._discovered_files or not is_source_file(file_path):
            return collectors
        if parent.session.isinitpath(file_path) and not _has_test_definitions(file_path):
            # pytest imports every file on its command line, which would run a script.
            collectors = [
                collector for collector in collectors if type(collector) is not pytest.Module
            ]
        return [*collectors, LintFile.from_parent(parent, path=file_path, plugin=self)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        """Add the files that pytest does not visit, before `-k` and `-m` filter the items."""
        if self._is_whole_project:
            collected_paths = {item.path for item in items if isinstance(item, LintItem)}
            for path in self._discovered_files:
                if path not in collected_paths:
                    items += session.genitems(LintFile.from_parent(session, path=path, plugin=self))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._item_paths = [item.path for item in session.items if isinstance(item, LintItem)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """Lint before any test can change the working directory or the files."""
        if self._item_paths and not self._config.getoption("collectonly"):
            self._file_results = self._run_lint()

    def get_file_result(self, path: Path) -> _FileResult:
        if self._file_results is None:
            self._file_results = self._run_lint()
        return self._file_results[path]

    def _run_lint(self) -> dict[Path, _FileResult]:
        file_results: dict[Path, _FileResult] = defaultdict(_FileResult)
        try:
            self._group_results_by_file(lint(self._item_paths, self._options), file_results)
        except ConfigError as error:
            for path in self._item_paths:
                file_results[path].errors.append(Diagnostic(path.name, str(error)))
        return file_results

    def _group_results_by_file(self, report: Report, file_results: dict[Path, _FileResult]) -> None:
        item_paths = set(self._item_paths)

        def select_file_result(*paths: str) -> _FileResult:
            """Return the result of the first of `paths` with an item, else of the first item."""
            collected_paths = (path for path in map(to_absolute_path, paths) if path in item_paths)
            return file_results[next(collected_paths, self._item_paths[0])]

        failures = set(report.failures)
        for finding in report.findings:
            file_result = select_file_result(
                finding.place.path, *sorted(get_involved_paths(finding)), *report.programs[finding]
            )
            if finding in failures:
                file_result.failures.append(finding)
            else:
                file_result.notes.append(
                    _format_message(finding.place, f"{finding.code} {finding.message}")
                )
        for diagnostic in report.errors:
            select_file_result(diagnostic.path).errors.append(diagnostic)
        for diagnostic in report.skipped:
            select_file_result(diagnostic.path).skipped.append(diagnostic)
        for diagnostic in report.notices:
            select_file_result(diagnostic.path).notes.append(
                _format_message(diagnostic, diagnostic.message)
            )
        for verdict in report.unfollowed:
            location, message = verdict.location, f"not followed: {verdict.reason}"
            file_result = select_file_result(location.path)
            if verdict in report.unfollowed_failures:
                file_result.errors.append(
                    Diagnostic(location.path, message, location.line, location.cell)
                )
            else:
                file_result.notes.append(_format_message(location, message))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, LintItem) and call.when == "call":
            setattr(report, LINT_REPORT_ATTRIBUTE, self.get_file_result(item.path).notes)
        return report


class LintFile(pytest.File):
    def __init__(self, *, plugin: LintPlugin, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._plugin = plugin

    def collect(self) -> Iterator[LintItem]:
        yield LintItem.from_parent(self, name="leakguard", plugin=self._plugin)


class LintItem(pytest.Item):
    def __init__(self, *, plugin: LintPlugin, **kwargs: Any) -> None:
        # JUnit XML contains the node id, and cannot represent a control character.
        node_id = escape_terminal_text(f"{kwargs['parent'].nodeid}::{kwargs['name']}")
        super().__init__(nodeid=node_id, **kwargs)
        self._plugin = plugin
        self.add_marker(LINT_MARKER)

    def runtest(self) -> None:
        file_result = self._plugin.get_file_result(self.path)
        if messages := [
            *(_format_message(error, error.message) for error in file_result.errors),
            *map(render_finding, file_result.failures),
        ]:
            pytest.fail("\n\n".join(messages), pytrace=False)
        if file_result.skipped:
            pytest.skip(_format_message(file_result.skipped[0], file_result.skipped[0].message))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, escape_terminal_text(f"leakguard: {self.nodeid.rpartition('::')[0]}")


def _format_message(location: Location | Diagnostic, message: str) -> str:
    return escape_terminal_text(f"{format_location(location)}: {message}")


def _has_test_definitions(path: Path) -> bool:
    with suppress(OSError):
        return _TEST_DEFINITION_PATTERN.search(path.read_bytes()) is not None
    return False
