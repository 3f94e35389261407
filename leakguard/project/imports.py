"""Parses the project's modules on demand, and records the inputs of each program."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from leakguard.documents import (
    Diagnostic,
    UnreadableFileError,
    read_bytes,
    to_absolute_path,
    to_display_path,
)
from leakguard.project.project_index import ProjectIndex, ProjectQuery
from leakguard.project.resolution import PACKAGE_FILE, ImportResolver, find_sys_path_entries
from leakguard.project.writers import WriteSummary

if TYPE_CHECKING:
    from leakguard.parsing import SourceFile

# A syntax tree takes about 150 times the memory of its source text.
_MIN_CACHE_CHARACTERS = 300_000

_get_cached_path = lru_cache(64)(Path)


class ImportQuery(NamedTuple):
    """The arguments of one call of `ImportResolver.resolve_module`."""

    importer: str
    name: str
    level: int
    sys_path_entries: tuple[str, ...]

    def resolve_path(self, resolver: ImportResolver) -> str | None:
        resolved_path = resolver.resolve_module(
            _get_cached_path(self.importer), self.name, self.level, self.sys_path_entries
        )
        return None if resolved_path is None else str(resolved_path)


@dataclass(slots=True)
class ProgramInputs:
    """The dependencies of a result: file digests, and imports, including unresolved ones."""

    file_digests: dict[str, str | None] = field(default_factory=dict)
    resolved_imports: dict[ImportQuery, str | None] = field(default_factory=dict)
    answer_digests: dict[ProjectQuery, str] = field(default_factory=dict)
    written_paths: tuple[str, ...] = ()
    """Each path pattern that the program writes, then the names of its options, joined by NUL."""


@dataclass(frozen=True, slots=True)
class _CachedModule:
    source: SourceFile
    path: Path
    digest: str | None
    sys_path_entries: tuple[str, ...] = ()
    character_count: int = 0


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read_digest(path: str) -> str | None:
    try:
        return compute_digest(read_bytes(Path(path)))
    except UnreadableFileError:
        return None


def compute_answer_digest(index: ProjectIndex, query: ProjectQuery) -> str:
    return compute_digest(ascii(index.answer_query(query)).encode())


class ModuleLoader:
    """A loader of the modules below `root`. `overrides` replaces the bytes of files on disk."""

    def __init__(
        self,
        root: Path,
        source_roots: Iterable[Path] = (),
        overrides: Mapping[Path, bytes] | None = None,
    ) -> None:
        self.resolver = ImportResolver(root, source_roots)
        self.index = ProjectIndex(self.resolver)
        self.inputs = ProgramInputs()
        self._write_summaries: dict[str, tuple[list[WriteSummary], ProgramInputs]] = {}
        self.diagnostics: set[Diagnostic] = set()
        self._overrides = {to_absolute_path(path): data for path, data in (overrides or {}).items()}
        self._modules: dict[str, _CachedModule] = {}
        self._imported_paths: set[str] = set()
        self._cache_capacity = _MIN_CACHE_CHARACTERS
        self._resolution_cache: dict[ImportQuery, str | None] = {}

    def load_file(self, path: Path) -> SourceFile:
        """Return the cached `SourceFile` for `path`, parsing it if necessary.

        If the file cannot be read, the result has a diagnostic and no cells.
        """
        display_path = to_display_path(path)
        module = self._modules.pop(display_path, None) or self._parse_module(
            to_absolute_path(path), display_path
        )
        self._modules[display_path] = module
        if module.digest or module.source.diagnostics:
            self.inputs.file_digests[str(module.path)] = module.digest
        self.diagnostics.update(module.source.diagnostics)
        return module.source

    def load_module(self, importer: SourceFile, name: str, level: int = 0) -> SourceFile | None:
        """Return the module that `name` resolves to in `importer`; `level` counts leading dots."""
        cached_importer = self._modules.get(importer.path)
        path = cached_importer.path if cached_importer else to_absolute_path(importer.path)
        query = ImportQuery(
            str(path), name, level, cached_importer.sys_path_entries if cached_importer else ()
        )
        if query not in self._resolution_cache:
            self._resolution_cache[query] = query.resolve_path(self.resolver)
        resolved_path = self.inputs.resolved_imports[query] = self._resolution_cache[query]
        if resolved_path is None:
            return None
        source = self.load_file(Path(resolved_path))
        self._imported_paths.add(source.path)
        return source

    def query_project(self, *query: str) -> tuple[str, ...]:
        """Return the index's answer to `query`, and record it as an input of the program."""
        if query not in self.inputs.answer_digests:
            self.inputs.answer_digests[query] = compute_answer_digest(self.index, query)
        return self.index.answer_query(query)

    def get_write_summaries(
        self, program: str, summarise_program: Callable[[SourceFile], list[WriteSummary]]
    ) -> list[WriteSummary]:
        """Return the memoised writes of another `program`, whose inputs become this program's."""
        if program not in self._write_summaries:
            entry = self.index.sources.write_summaries.get(program)
            if entry and not self._overrides and self._has_same_inputs(entry[1]):
                self._write_summaries[program] = entry
        if program not in self._write_summaries:
            outer_state = self.inputs, self.diagnostics
            self.inputs, self.diagnostics = ProgramInputs(), set()
            try:
                source = self.load_file(Path(program))
                self._imported_paths.add(source.path)
                summaries = summarise_program(source) if source.cells else []
                self._write_summaries[program] = summaries, self.inputs
                self.index.sources.write_summaries[program] = summaries, self.inputs
            finally:
                self.inputs, self.diagnostics = outer_state
        summaries, inputs = self._write_summaries[program]
        self.inputs.file_digests |= inputs.file_digests
        self.inputs.resolved_imports |= inputs.resolved_imports
        self.inputs.answer_digests |= inputs.answer_digests
        return summaries

    def _has_same_inputs(self, inputs: ProgramInputs) -> bool:
        return (
            all(read_digest(path) == digest for path, digest in inputs.file_digests.items())
            and all(
                query.resolve_path(self.resolver) == path
                for query, path in inputs.resolved_imports.items()
            )
            and all(
                compute_answer_digest(self.index, query) == digest
                for query, digest in inputs.answer_digests.items()
            )
        )

    def finish_program(self) -> None:
        """Reset `inputs` and `diagnostics`, and evict the trees least likely to be reused."""
        used_modules = (
            module
            for module in self._modules.values()
            if str(module.path) in self.inputs.file_digests
        )
        self._cache_capacity = max(
            self._cache_capacity, 2 * sum(module.character_count for module in used_modules)
        )
        self.inputs, self.diagnostics = ProgramInputs(), set()
        remaining_capacity = self._cache_capacity
        for display_path, module in reversed(list(self._modules.items())):
            remaining_capacity -= module.character_count
            if remaining_capacity < 0 or display_path not in self._imported_paths:
                del self._modules[display_path]

    def _parse_module(self, path: Path, display_path: str) -> _CachedModule:
        from leakguard.parsing import SourceFile, read_source

        if path.is_dir():
            return _CachedModule(SourceFile(display_path, is_package=True), path, None)
        data = None
        try:
            data = self._overrides[path] if path in self._overrides else read_bytes(path)
            source = read_source(path, data)
        except UnreadableFileError as error:
            source = SourceFile(
                display_path, (), path.name == PACKAGE_FILE, (Diagnostic(display_path, str(error)),)
            )
        sys_path_entries = tuple(
            path for cell in source.cells for path in find_sys_path_entries(cell.content.code)
        )
        character_count = sum(len(cell.content.code) for cell in source.cells)
        return _CachedModule(
            source,
            path,
            None if data is None else compute_digest(data),
            sys_path_entries,
            character_count,
        )
