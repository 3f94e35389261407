"""In-memory contents that replace files on disk, such as an editor's unsaved buffers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType

type Overlay = Mapping[Path, bytes]
"""File contents by absolute path. A file need not exist on disk."""

_OVERLAY: ContextVar[Overlay] = ContextVar("overlay", default=MappingProxyType({}))


def get_overlay() -> Overlay:
    return _OVERLAY.get()


@contextmanager
def use_overlay(overlay: Overlay) -> Iterator[None]:
    """Make every read, import and directory listing in the current context see `overlay`."""
    with _OVERLAY.set({**get_overlay(), **overlay}):
        yield


def list_overlay_entries(directory: Path) -> dict[str, bool]:
    """Map the name of each overlay entry in `directory` to whether it is a directory."""
    parts = directory.parts
    depth = len(parts)
    return {
        path.parts[depth]: len(path.parts) > depth + 1
        for path in get_overlay()
        if path.parts[:depth] == parts and len(path.parts) > depth
    }
