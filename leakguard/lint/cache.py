"""Caches results between runs, in one JSON file per program.

An entry is valid only if leakguard, the settings, every file that the program read and the
resolution of every import that it attempted are unchanged, as are the answers to its queries for
writers, commands and configuration. Any cache error is treated as a miss.
"""

import json
import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from leakguard.catalog import LIBRARY_DIRECTORY
from leakguard.documents.atomic_write import write_file_atomically
from leakguard.lint.program_result import (
    ProgramResult,
    ProgramTask,
    deserialise_object,
    serialise_value,
)
from leakguard.project import Settings
from leakguard.project.imports import (
    ImportQuery,
    ProgramInputs,
    compute_answer_digest,
    compute_digest,
    read_digest,
)
from leakguard.project.project_index import ProjectIndex

_CACHE_DIRECTORY_NAME = ".leakguard_cache"
_NON_ANALYSER_DIRECTORIES = {"runtime", "pytest_plugin", "fixes", "reporters", "cli", "__pycache__"}
_MARKER_FILES = {
    ".gitignore": b"*\n",
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n",
}

MEMORY_ENTRIES: ContextVar[dict[Path, bytes] | None] = ContextVar("memory_entries", default=None)
"""If set, the entries by path, which replace the cache directory."""


class ResultCache:
    def __init__(self, settings: Settings, index: ProjectIndex) -> None:
        parent_directory = settings.root if settings.has_root_marker else Path.cwd()
        default_directory = parent_directory / _CACHE_DIRECTORY_NAME
        self._directory = Path(os.environ.get("LEAKGUARD_CACHE_DIR") or default_directory)
        self._memory_entries = MEMORY_ENTRIES.get()
        self._index = index
        self._working_directory = Path.cwd()  # Paths in findings are relative to it.
        self._configuration_key = repr(
            (_compute_analyser_digest(), settings.root, settings.source_roots, settings.calls)
        )
        self._file_digests: dict[str, str | None] = {}
        self._resolution_cache: dict[ImportQuery, str | None] = {}

    def get_result(self, task: ProgramTask) -> ProgramResult | None:
        try:
            checksum, _, body = self._read_entry(self._get_entry_path(task)).partition(b"\n")
            if checksum != self._compute_checksum(task, body):
                return None
            file_digests, resolved_imports, answer_digests, result = json.loads(
                body, object_hook=deserialise_object
            )
            is_current = all(
                self._get_file_digest(path) == cached_value for path, cached_value in file_digests
            ) and all(
                self._resolve_import(ImportQuery(importer, name, level, tuple(sys_path_entries)))
                == cached_value
                for (importer, name, level, sys_path_entries), cached_value in resolved_imports
            )
            is_current = is_current and all(
                compute_answer_digest(self._index, tuple(query)) == cached_value
                for query, cached_value in answer_digests
            )
            return result if is_current and isinstance(result, ProgramResult) else None
        except OSError, ValueError, TypeError, LookupError:
            return None

    def store_result(self, task: ProgramTask, inputs: ProgramInputs, result: ProgramResult) -> None:
        if None in inputs.file_digests.values():
            return
        body = json.dumps(
            [
                [*inputs.file_digests.items()],
                [*inputs.resolved_imports.items()],
                [*inputs.answer_digests.items()],
                serialise_value(result),
            ]
        ).encode()
        self._write_entry(
            self._get_entry_path(task), self._compute_checksum(task, body) + b"\n" + body
        )

    def _read_entry(self, path: Path) -> bytes:
        return path.read_bytes() if self._memory_entries is None else self._memory_entries[path]

    def _write_entry(self, path: Path, entry: bytes) -> None:
        if self._memory_entries is not None:
            self._memory_entries[path] = entry
            return
        with suppress(OSError):
            if not self._directory.is_dir():
                self._directory.mkdir(parents=True, exist_ok=True)
                for name, content in _MARKER_FILES.items():
                    (self._directory / name).write_bytes(content)
            write_file_atomically(path, entry)

    def _get_entry_path(self, task: ProgramTask) -> Path:
        return self._directory / compute_digest(
            os.fsencode(f"{self._working_directory}\0{task.path}")
        )

    def _compute_checksum(self, task: ProgramTask, body: bytes) -> bytes:
        """Hash the configuration, `task` and `body`, so a stale or corrupt entry is rejected."""
        return compute_digest(
            ascii((self._configuration_key, self._working_directory, task)).encode() + body
        ).encode()

    def _get_file_digest(self, path: str) -> str | None:
        if path not in self._file_digests:
            self._file_digests[path] = read_digest(path)
        return self._file_digests[path]

    def _resolve_import(self, query: ImportQuery) -> str | None:
        if query not in self._resolution_cache:
            self._resolution_cache[query] = query.resolve_path(self._index.resolver)
        return self._resolution_cache[query]


@cache
def _compute_analyser_digest() -> str:
    """Hash the analyser's code, the catalog files, and the versions of libcst and Python."""
    files = sorted(LIBRARY_DIRECTORY.glob("*.toml"))
    for directory, subdirectories, names in os.walk(Path(__file__).parents[1]):
        subdirectories[:] = sorted(set(subdirectories) - _NON_ANALYSER_DIRECTORIES)
        files += (Path(directory, name) for name in sorted(names) if name.endswith(".py"))
    libcst_spec = find_spec("libcst")
    if libcst_spec and libcst_spec.origin:
        files += Path(libcst_spec.origin).parent.glob("_version.py")
    return compute_digest(
        b"\0".join([sys.version.encode(), *(file.read_bytes() for file in files)])
    )
