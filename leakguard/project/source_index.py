"""The code, imports and path literals of a project's files, which can outlive one run."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any, override

from leakguard.documents.overlay import get_overlay
from leakguard.project.discovery import SourceDirectory, iter_project_directories
from leakguard.project.import_graph import ImportGraph, read_code
from leakguard.project.path_mentions import PathMentions
from leakguard.project.resolution import ImportResolver
from leakguard.project.settings import Settings, SettingsOverrides, SettingsResolver


class SourceIndex:
    """Each part is built on first use."""

    def __init__(self, resolver: ImportResolver) -> None:
        self._resolver = resolver
        self.stage_graph = ImportGraph(resolver)
        """The graph for queries about writers and readers, which ignore excluded files."""
        self.program_graph = ImportGraph(resolver)
        """The graph that selects the programs to check."""
        self.write_summaries: dict[str, Any] = {}
        """The entries of `ModuleLoader.get_write_summaries`, which validates them."""

    @cached_property
    def directories(self) -> list[SourceDirectory]:
        settings = SettingsResolver().resolve_settings(self._resolver.root)
        return list(iter_project_directories(settings))

    @cached_property
    def code_by_file(self) -> dict[Path, str]:
        return {
            file: read_code(file)
            for directory in self.directories
            for name in directory.file_names
            if not directory.is_path_excluded(file := directory.path / name)
        }

    @cached_property
    def path_mentions(self) -> PathMentions:
        return PathMentions(self.code_by_file)

    def find_importers(self, files: Collection[Path], settings: Settings) -> list[Path]:
        """Return the project's other files that transitively import one of `files`."""
        return self.program_graph.find_importers(files, iter_project_directories(settings))


class _IncrementalSourceIndex(SourceIndex):
    """An index that reads again only the files that changed, on disk or in the overlay."""

    def __init__(self, resolver: ImportResolver) -> None:
        super().__init__(resolver)
        self._signatures: dict[Path, object] = {}

    @cached_property
    def layout(self) -> list[object]:
        """The file names, exclusions and described calls. A change invalidates the whole index."""
        return [
            (
                each.path,
                each.file_names,
                each.exclude_patterns,
                each.gitignore_patterns,
                each.settings.calls,
            )
            for each in self.directories
        ]

    @cached_property
    def _files(self) -> list[Path]:
        return [each.path / name for each in self.directories for name in each.file_names]

    @override
    def find_importers(self, files: Collection[Path], settings: Settings) -> list[Path]:
        if settings.overrides != SettingsOverrides():  # They may exclude other files.
            return super().find_importers(files, settings)
        importers = self.program_graph.compute_importer_closure(files).difference(files)
        return sorted(file for file in importers if file in self.code_by_file)

    def update_files(self) -> None:
        signatures = {file: _compute_signature(file) for file in self._files}
        for file, signature in signatures.items():
            if file in self._signatures and signature == self._signatures[file]:
                continue
            old_code = self.code_by_file.get(file)
            is_unread = old_code is None or file in self._signatures
            code = read_code(file) if is_unread else self.code_by_file[file]
            self.program_graph.scan_imports(file, code)
            if old_code is not None and code != old_code:
                self.stage_graph.scan_imports(file, code)
                self.path_mentions.replace_code(file, old_code, code)
                self.code_by_file[file] = code
        self._signatures = signatures


def _compute_signature(file: Path) -> object:
    if (data := get_overlay().get(file)) is not None:
        return data
    try:
        status = os.stat(file)  # noqa: PTH116 (faster)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class SourceIndexStore:
    """Keeps each project's index between the runs of a long-lived process."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[Path, ...], _IncrementalSourceIndex] = {}
        self._current_keys: set[tuple[Path, ...]] = set()

    @contextmanager
    def use_indexes(self) -> Iterator[None]:
        """Make `get_source_index` use this store. An index is updated once, on its first use."""
        self._current_keys.clear()
        with _STORE.set(self):
            yield

    def get_index(self, resolver: ImportResolver) -> SourceIndex:
        key = resolver.root, *resolver.source_roots
        if key not in self._current_keys:
            index, previous = _IncrementalSourceIndex(resolver), self._indexes.pop(key, None)
            if previous and previous.layout == index.layout:
                index = previous
            index.update_files()
            self._indexes[key] = index
            self._current_keys.add(key)
        return self._indexes[key]


_STORE: ContextVar[SourceIndexStore | None] = ContextVar("source_index_store", default=None)


def get_source_index(resolver: ImportResolver) -> SourceIndex:
    store = _STORE.get()
    return store.get_index(resolver) if store else SourceIndex(resolver)
