"""Parses `[tool.leakguard]`, and finds the project that each file belongs to."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from leakguard.catalog import Catalog
from leakguard.catalog.entries import validate_entry
from leakguard.documents import to_absolute_path, to_display_path
from leakguard.model.rules import RULES, Severity
from leakguard.project.codes import (
    ConfigError,
    compute_enabled_codes,
    create_unknown_value_error,
    expand_selectors,
    parse_rule_severities,
    parse_severity,
)
from leakguard.project.patterns import PathPatterns, is_malformed_pattern
from leakguard.project.resolution import PACKAGE_FILE

_SETTING_KEYS = (
    "select",
    "extend-select",
    "ignore",
    "severity",
    "exclude",
    "per-file-ignores",
    "fail-on",
    "fail-on-unfollowed",
    "baseline",
    "src",
    "calls",
)
_PROJECT_MARKER_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True, eq=False)
class Settings:
    root: Path
    exclude: PathPatterns
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    severities: Mapping[str, Severity] = field(default_factory=dict)
    per_file_ignores: tuple[tuple[PathPatterns, frozenset[str]], ...] = ()
    fail_on: Severity = "warning"
    fail_on_unfollowed: bool = False
    baseline: Path | None = None
    source_roots: tuple[Path, ...] = ()
    calls: tuple[Mapping[str, object], ...] = ()
    overrides: SettingsOverrides | None = None
    """The changes that were applied to these settings, which also apply to nested projects."""
    has_root_marker: bool = True
    """False if `root` was inferred because no `.git` or project file identifies it."""

    def create_catalog(self) -> Catalog:
        return Catalog(self.calls)

    def get_enabled_codes(self) -> frozenset[str]:
        """Return the selected codes. Without `select`, a rule that is always a note is omitted."""
        default_codes = [
            code
            for code, rule in RULES.items()
            if self.select is None
            and {rule.severity, self.severities.get(code, "note")} != {"note"}
        ]
        return compute_enabled_codes(
            (*(self.select or ()), *self.extend_select), self.ignore, default_codes
        )

    def get_ignored_codes(self, file: Path) -> frozenset[str]:
        code_sets = (
            codes
            for patterns, codes in self.per_file_ignores
            if patterns.has_matching_path_or_ancestor(file)
        )
        return frozenset().union(*code_sets)


@dataclass(frozen=True, slots=True)
class SettingsOverrides:
    """Command-line changes to the settings of every project."""

    config: tuple[str, ...] = ()
    """At most one TOML file that replaces every project's settings, and `KEY = VALUE` strings."""
    exclude: tuple[str, ...] | None = None
    """Patterns, relative to the working directory, that replace the `exclude` setting."""
    extend_exclude: tuple[str, ...] = ()


class SettingsResolver:
    """A resolver from paths to settings that reads each `pyproject.toml` once."""

    def __init__(
        self, overrides: SettingsOverrides | None = None, *, only_calls: bool = False
    ) -> None:
        self._only_calls = only_calls
        self._overrides = overrides or SettingsOverrides()
        file_table, self._inline_table = _parse_config_arguments(self._overrides.config)
        self._file_settings = (
            None if file_table is None else self._create_settings(Path.cwd(), file_table)
        )
        self._configured_settings: dict[Path, Settings | None] = {}
        self._default_settings: dict[Path, Settings] = {}

    def resolve_settings(self, path: Path) -> Settings:
        """Return the settings nearest to `path`, or defaults at its repository or package root."""
        if self._file_settings:
            return self._file_settings
        path = to_absolute_path(path)
        directory = path if os.path.isdir(path) else path.parent  # noqa: PTH112 (never raises)
        ancestors = []
        for ancestor in (directory, *directory.parents):
            if settings := self.load_directory_settings(ancestor):
                return settings
            if not _is_shared_directory(ancestor):
                ancestors.append(ancestor)
            if _has_directory_entry(ancestor, ".git"):
                break
        root_candidates = [
            candidate for candidate in ancestors if _has_directory_entry(candidate, ".git")
        ] or [
            candidate
            for candidate in ancestors
            if any(_has_directory_entry(candidate, name) for name in _PROJECT_MARKER_FILES)
        ]
        root = root_candidates[0] if root_candidates else _infer_root(directory)
        if root not in self._default_settings:
            self._default_settings[root] = replace(
                self._create_settings(root, {}), has_root_marker=bool(root_candidates)
            )
        return self._default_settings[root]

    def load_directory_settings(self, directory: Path) -> Settings | None:
        """Return the settings defined in `directory` itself, or None."""
        if self._file_settings:
            return None
        if directory not in self._configured_settings:
            self._configured_settings[directory] = self._read_settings(directory / "pyproject.toml")
        return self._configured_settings[directory]

    def _read_settings(self, file: Path) -> Settings | None:
        try:
            data = file.read_bytes() if os.path.isfile(file) else b""  # noqa: PTH113 (never raises)
            table = _get_tool_table(_parse_toml(data)) if b"leakguard" in data else None
            if self._only_calls and table:
                table = {"calls": table.get("calls", [])}
            return None if table is None else self._create_settings(file.parent, table)
        except (OSError, ValueError, ConfigError) as error:
            raise ConfigError(f"{to_display_path(file)}: {error}") from error

    def _create_settings(self, root: Path, table: Mapping[str, Any]) -> Settings:
        settings = replace(
            _parse_settings(root, {**table, **self._inline_table}), overrides=self._overrides
        )
        exclude, extension = self._overrides.exclude, self._overrides.extend_exclude
        if exclude is None and not extension:
            return settings
        configured_lines = settings.exclude.lines if exclude is None else ()
        return replace(
            settings,
            exclude=_parse_argument_patterns(
                root, configured_lines, (*(exclude or ()), *extension)
            ),
        )


def load_catalog(path: Path) -> Catalog:
    """Return the built-in catalog with the `[[tool.leakguard.calls]]` that apply to `path`.

    The other settings are not read, so an error in one does not affect the harness.
    """
    return SettingsResolver(only_calls=True).resolve_settings(path).create_catalog()


def is_root_searchable(settings: Settings) -> bool:
    """Return whether everything below `settings.root` can be treated as one project."""
    return settings.has_root_marker or not _is_shared_directory(settings.root)


def _has_directory_entry(directory: Path, name: str) -> bool:
    return os.path.lexists(directory / name)


def _is_shared_directory(directory: Path) -> bool:
    """Return whether `directory` is the home or temporary directory, or an ancestor of either.

    These directories contain many unrelated projects.
    """
    temporary_directory = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
    shared_paths = (os.path.expanduser("~"), temporary_directory)  # noqa: PTH111 (never raises)
    return directory == directory.parent or any(
        Path(shared_path).is_relative_to(directory) for shared_path in shared_paths
    )


def _infer_root(directory: Path) -> Path:
    working_directory = Path.cwd()
    root = (
        working_directory
        if directory.is_relative_to(working_directory)
        and not _is_shared_directory(working_directory)
        else directory
    )
    while (
        _has_directory_entry(root, PACKAGE_FILE) or root.name == "src"
    ) and not _is_shared_directory(root.parent):
        root = root.parent
    return root


def _parse_toml(data: bytes) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(data.decode("utf-8-sig"))


def _get_tool_table(document: Mapping[str, Any]) -> dict[str, Any] | None:
    tools = document.get("tool")
    table = tools.get("leakguard") if isinstance(tools, dict) else None
    return None if table is None else _validate_type(table, dict, "tool.leakguard", "a table")


def _parse_config_arguments(
    arguments: tuple[str, ...],
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Return the table of the file in `arguments`, or None, and that of the inline settings."""
    file_table = None
    inline_table: dict[str, Any] = {}
    for argument in arguments:
        try:
            if "=" in argument and not os.path.isfile(argument):  # noqa: PTH113 (never raises)
                inline_table |= (table := _parse_toml(os.fsencode(argument)))
            elif file_table is not None:
                raise ConfigError("only one file can be given")
            else:
                document = _parse_toml(Path(argument).read_bytes())
                is_pyproject = "tool" in document or Path(argument).name == "pyproject.toml"
                file_table = table = (_get_tool_table(document) or {}) if is_pyproject else document
            _parse_settings(Path.cwd(), {key: table[key] for key in table if key != "src"})
        except (OSError, ValueError, ConfigError) as error:
            reason = getattr(error, "strerror", error)
            raise ConfigError(f"--config {argument}: {reason}") from error
    return file_table, inline_table


def _parse_argument_patterns(
    root: Path, configured_lines: tuple[str, ...], patterns: tuple[str, ...]
) -> PathPatterns:
    """Add `patterns` to `configured_lines`. One with an inner `/` is relative to the cwd."""
    _parse_patterns(root, patterns)
    working_directory = Path.cwd()
    escaped_directory = re.sub(r"[][*?]", r"\\\g<0>", "/".join(working_directory.parts[1:]))
    anchored = [pattern for pattern in patterns if "/" in pattern.rstrip("/")]
    absolute_lines = tuple(
        posixpath.normpath(posixpath.join("/", escaped_directory, pattern)) for pattern in anchored
    )
    return PathPatterns(
        root,
        (*configured_lines, *(pattern for pattern in patterns if pattern not in anchored)),
        PathPatterns(Path(working_directory.anchor), absolute_lines),
    )


def _parse_settings(root: Path, table: Mapping[str, Any]) -> Settings:
    for key in table:
        if key not in _SETTING_KEYS:
            raise create_unknown_value_error("key", key, _SETTING_KEYS)
    per_file_ignores = _validate_type(
        table.get("per-file-ignores", {}), dict, "per-file-ignores", "a table"
    )
    baseline = _validate_type(table.get("baseline", ""), str, "baseline", "a path")
    return Settings(
        root,
        exclude=_parse_patterns(root, _parse_string_list(table, "exclude")),
        select=_parse_selectors(table, "select") if "select" in table else None,
        extend_select=_parse_selectors(table, "extend-select"),
        ignore=_parse_selectors(table, "ignore"),
        severities=parse_rule_severities(
            _validate_type(table.get("severity", {}), dict, "severity", "a table")
        ),
        per_file_ignores=tuple(
            (
                _parse_patterns(root, (pattern,)),
                expand_selectors(_parse_string_list(per_file_ignores, pattern)),
            )
            for pattern in per_file_ignores
        ),
        fail_on=parse_severity(table.get("fail-on", "warning")),
        fail_on_unfollowed=_validate_type(
            table.get("fail-on-unfollowed", False), bool, "fail-on-unfollowed", "true or false"
        ),
        baseline=root / baseline if baseline else None,
        source_roots=tuple(
            _resolve_source_root(root, name) for name in _parse_string_list(table, "src")
        ),
        calls=_parse_call_tables(table.get("calls", [])),
    )


def _validate_type(value: Any, expected_type: type, key: str, description: str) -> Any:
    if not isinstance(value, expected_type):
        raise ConfigError(f"`{key}` must be {description}, not {value!r}")
    return value


def _parse_string_list(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    values = _validate_type(table.get(key, []), list, key, "a list of strings")
    return tuple(_validate_type(value, str, key, "a list of strings") for value in values)


def _parse_selectors(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    selectors = _parse_string_list(table, key)
    expand_selectors(selectors)
    return selectors


def _parse_patterns(root: Path, lines: tuple[str, ...]) -> PathPatterns:
    if malformed := next(filter(is_malformed_pattern, lines), None):
        raise ConfigError(f"`{malformed}` is not a valid path pattern")
    return PathPatterns(root, tuple(line[1:] if line.startswith("./") else line for line in lines))


def _resolve_source_root(root: Path, name: str) -> Path:
    if not (root / name).is_dir():
        raise ConfigError(f"`src` entry `{name}` is not a directory")
    return root / name


def _parse_call_tables(value: Any) -> tuple[Mapping[str, object], ...]:
    description = "an array of tables, written [[tool.leakguard.calls]]"
    tables = tuple(
        _validate_type(table, dict, "calls", description)
        for table in _validate_type(value, list, "calls", description)
    )
    for table in tables:
        validate_entry(table)
    return tables
