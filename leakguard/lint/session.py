"""State that makes repeated runs in one process faster, without changing their reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leakguard.lint.cache import MEMORY_ENTRIES
from leakguard.project.source_index import SourceIndexStore


class LintSession:
    def __init__(self) -> None:
        self._indexes = SourceIndexStore()
        self._cache_entries: dict[Path, bytes] = {}

    @contextmanager
    def reuse_state(self) -> Iterator[None]:
        """Keep project indexes and cached results in memory, for calls of `lint` with one job.

        Files and overlays may change between two `with` blocks, but not inside one. The working
        directory and `Options.overrides` must stay the same.
        """
        with self._indexes.use_indexes(), MEMORY_ENTRIES.set(self._cache_entries):
            yield
