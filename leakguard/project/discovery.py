"""Finds the scripts and notebooks at or below the requested paths."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from leakguard.documents import Diagnostic, to_absolute_path, to_display_path
from leakguard.documents.document import SOURCE_SUFFIXES, is_source_file
from leakguard.documents.overlay import get_overlay, list_overlay_entries
from leakguard.project.patterns import PathPatterns
from leakguard.project.repository import TrackedPaths, find_repository_root
from leakguard.project.settings import (
    Settings,
    SettingsOverrides,
    SettingsResolver,
    is_root_searchable,
)

_SKIPPED_DIRECTORIES = frozenset({
    ".eggs", ".git", ".hg", ".ipynb_checkpoints", ".leakguard_cache", ".mypy_cache", ".nox",
    ".pixi", ".pytest_cache", ".ruff_cache", ".svn", ".tox", ".venv", "__MACOSX", "__pycache__",
    "node_modules", "site-packages", "venv",
})  # fmt: skip
_VIRTUAL_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})


@dataclass(frozen=True, slots=True)
class DiscoveryResult:
    settings_by_file: dict[Path, Settings] = field(default_factory=dict)
    """The project settings of each discovered file, by absolute path."""
    errors: list[Diagnostic] = field(default_factory=list)
    settings_by_directory: dict[Path, Settings] = field(default_factory=dict)
    """The project settings of each requested directory."""
    notices: list[Diagnostic] = field(default_factory=list)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(self.settings_by_file)


@dataclass(frozen=True, slots=True)
class SourceDirectory:
    """A directory's scripts and notebooks. `file_names` is not yet filtered by the patterns."""

    path: Path
    settings: Settings
    exclude_patterns: PathPatterns
    gitignore_patterns: tuple[PathPatterns, ...]
    tracked_paths: TrackedPaths
    is_ignored: bool = False
    """Whether Git ignores the directory, so that only its tracked files are in the project."""
    file_names: tuple[str, ...] = ()

    def is_path_excluded(self, path: Path, *, is_directory: bool = False) -> bool:
        return bool(self.exclude_patterns.match_path(path, is_directory=is_directory)) or (
            self.is_path_ignored(path, is_directory=is_directory) and path not in self.tracked_paths
        )

    def is_path_ignored(self, path: Path, *, is_directory: bool = False) -> bool:
        matches = (
            patterns.match_path(path, is_directory=is_directory)
            for patterns in reversed(self.gitignore_patterns)
        )
        return self.is_ignored or next((match for match in matches if match is not None), False)


def discover_files(
    paths: Iterable[Path | str],
    skip_excluded: bool = False,
    overrides: SettingsOverrides | None = None,
) -> DiscoveryResult:
    """Find the scripts and notebooks at or below `paths`.

    An entry of `paths` is included even if it is excluded, unless `skip_excluded` is true.
    """
    settings_resolver, result = SettingsResolver(overrides), DiscoveryResult()
    for path in map(_normalise_path_argument, paths):
        try:
            if path not in get_overlay():
                path.stat()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", str(error))
            result.errors.append(Diagnostic(to_display_path(path), f"cannot be read: {reason}"))
            continue
        settings = settings_resolver.resolve_settings(path)
        if skip_excluded and _is_excluded_by_settings(path, settings):
            continue
        if not path.is_dir():
            if is_source_file(path) or not path.name.lower().endswith(SOURCE_SUFFIXES):
                result.settings_by_file.setdefault(path, settings)
            continue
        result.settings_by_directory[path] = settings
        indexes = set()
        for directory in walk_directories(path, settings, settings_resolver, result.errors):
            indexes.add(directory.tracked_paths)
            for file in (directory.path / name for name in directory.file_names):
                if not directory.is_path_excluded(file):
                    result.settings_by_file.setdefault(file, directory.settings)
        result.notices.extend(
            Diagnostic(
                to_display_path(index.root / ".git"),
                "tracked files that match `.gitignore` were not checked, because `git ls-files`"
                f" failed: {index.error}",
            )
            for index in indexes
            if index.root and index.error
        )
    return result


def is_excluded(path: Path) -> bool:
    """Return whether `path` matches the `exclude` setting or is in an always-skipped directory."""
    return _is_excluded_by_settings(
        to_absolute_path(path), SettingsResolver().resolve_settings(path)
    )


def iter_project_directories(settings: Settings) -> Iterator[SourceDirectory]:
    """Yield the directories that may contain an importer of one of the project's files."""
    for directory in walk_directories(
        settings.root, settings, SettingsResolver(settings.overrides), []
    ):
        yield directory
        if not is_root_searchable(settings):
            return


def walk_directories(
    start_directory: Path,
    settings: Settings,
    settings_resolver: SettingsResolver,
    errors: list[Diagnostic],
) -> Iterator[SourceDirectory]:
    """Yield `start_directory` and its subdirectories, without following directory symlinks.

    Not following them prevents cycles.
    """
    # Drop patterns that match `start_directory` itself: they would exclude everything requested.
    exclude_patterns = (
        PathPatterns(start_directory)
        if settings.exclude.has_matching_path_or_ancestor(start_directory, is_directory=True)
        else settings.exclude
    )
    gitignore_patterns = tuple(
        patterns
        for patterns in _read_ancestor_ignore_files(start_directory, settings)
        if not patterns.has_matching_path_or_ancestor(start_directory, is_directory=True)
    )
    tracked_paths = TrackedPaths(find_repository_root(start_directory))
    pending = [
        SourceDirectory(
            start_directory, settings, exclude_patterns, gitignore_patterns, tracked_paths
        )
    ]
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory.path) as scan:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in scan}
            entries |= {
                name: False
                for name, is_directory in list_overlay_entries(directory.path).items()
                if not is_directory
            }
        except OSError as error:
            errors.append(
                Diagnostic(to_display_path(directory.path), f"cannot be read: {error.strerror}")
            )
            continue
        if directory.path != start_directory and not _VIRTUAL_ENVIRONMENT_MARKERS.isdisjoint(
            entries
        ):
            continue
        directory = _load_directory(
            directory, entries, settings_resolver if directory.path != start_directory else None
        )
        yield directory
        pending += (
            replace(
                directory,
                path=directory.path / name,
                is_ignored=directory.is_path_ignored(directory.path / name, is_directory=True),
            )
            for name in sorted(entries, reverse=True)
            if entries[name] and name not in _SKIPPED_DIRECTORIES
            if not directory.is_path_excluded(directory.path / name, is_directory=True)
        )


def _normalise_path_argument(argument: Path | str) -> Path:
    """Return `argument` as an absolute path, where `link/..` is the parent of the link's target."""
    path = Path(argument)
    dot_dot_prefix = next((prefix for prefix in (path, *path.parents) if prefix.name == ".."), None)
    return to_absolute_path(
        os.path.realpath(dot_dot_prefix) / path.relative_to(dot_dot_prefix)
        if dot_dot_prefix
        else path
    )


def _load_directory(
    directory: SourceDirectory, entries: dict[str, bool], settings_resolver: SettingsResolver | None
) -> SourceDirectory:
    local_settings = (
        settings_resolver.load_directory_settings(directory.path)
        if settings_resolver and "pyproject.toml" in entries
        else None
    )
    gitignore_patterns = (
        [_read_ignore_file(directory.path, ".gitignore")] if ".gitignore" in entries else []
    )
    file_names = (
        name
        for name, is_directory in entries.items()
        if name.lower().endswith(SOURCE_SUFFIXES)
        and not is_directory
        and not name.startswith(("._", ".#"))
        and (name.endswith(".py") or is_source_file(directory.path / name))
    )
    return SourceDirectory(
        directory.path,
        local_settings or directory.settings,
        local_settings.exclude if local_settings else directory.exclude_patterns,
        (*directory.gitignore_patterns, *gitignore_patterns),
        TrackedPaths(directory.path) if ".git" in entries else directory.tracked_paths,
        directory.is_ignored and ".git" not in entries,
        tuple(sorted(file_names)),
    )


def _read_ancestor_ignore_files(start_directory: Path, settings: Settings) -> list[PathPatterns]:
    base_directory = find_repository_root(start_directory) or settings.root
    ancestors = [
        ancestor
        for ancestor in reversed(start_directory.parents)
        if ancestor.is_relative_to(base_directory)
    ]
    return [
        _read_ignore_file(base_directory, ".git/info/exclude"),
        *(_read_ignore_file(ancestor, ".gitignore") for ancestor in ancestors),
    ]


def _read_ignore_file(directory: Path, name: str) -> PathPatterns:
    try:
        text = (directory / name).read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError:
        return PathPatterns(directory)
    return PathPatterns(directory, tuple(line for line in text.splitlines() if line[:1] not in "#"))


def _is_excluded_by_settings(path: Path, settings: Settings) -> bool:
    relative_parts = path.parts[len(settings.root.parts) :]
    is_skipped = not _SKIPPED_DIRECTORIES.isdisjoint(relative_parts)
    return is_skipped or settings.exclude.has_matching_path_or_ancestor(
        path, is_directory=path.is_dir()
    )
