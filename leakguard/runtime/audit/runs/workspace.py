"""A worker's private view of the file system, in which the script runs.

The view of `/a/b` is `ROOT/a/b`. Each entry is a private copy, or a *placeholder*: a symbolic link
to the original, which is replaced by a copy before anything writes to it. The project is copied in
advance, so that code which Python cannot observe also writes to copies.
"""

import os
import stat
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

_TOOL_DIRECTORY_NAMES = frozenset(
    ".git .hg .svn .tox .nox .pixi .mypy_cache .ruff_cache __pycache__ node_modules".split()
)
CONFINEMENT_HELP = "audit on macOS, or on Linux 6.2 or later with Landlock"

_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class BlockedCallError(PermissionError):
    """A call that could change the user's files, and that was therefore not executed."""

    def __init__(self, reason: str, help: str) -> None:
        super().__init__(reason)
        self.help = help


@dataclass(frozen=True)
class CopyLimit:
    byte_count: int
    entry_count: int


CONFINED_LIMIT = CopyLimit(64 << 20, 2_000)
"""Entries beyond this limit stay placeholders, which the operating system protects."""
UNCONFINED_LIMIT = CopyLimit(2 << 30, 50_000)
"""Nothing protects a placeholder from compiled code, so a tree beyond this limit is refused."""


class Workspace:
    """The view in `root`. All of `scratch_directory`, which contains `root`, is writable."""

    def __init__(self, root: Path, scratch_directory: Path, *, is_confined: bool) -> None:
        self.root, self.scratch_directory, self.is_confined = root, scratch_directory, is_confined
        self._lock = threading.RLock()
        self.has_placeholders = _can_create_links(scratch_directory)
        """False on Windows without the privilege. An entry is then copied when first named."""
        self._visited_paths: set[Path] = set()

    def to_private_path(self, path: Path) -> Path:
        """Return the view of the absolute `path`."""
        if path.is_relative_to(self.scratch_directory):
            return path
        return self.root.joinpath(path.drive.strip(":\\"), *path.parts[1:])

    def to_original_path(self, path: Path) -> Path:
        if not path.is_relative_to(self.root):
            return path
        parts = path.relative_to(self.root).parts
        return Path(f"{parts[0]}:\\", *parts[1:]) if os.name == "nt" else Path("/", *parts)

    def is_modified(self, path: str) -> bool:
        """Return whether the run has written the file at `path`."""
        real_path = Path(path).resolve()
        return real_path.is_relative_to(self.scratch_directory) and not (
            real_path.is_relative_to(self.root)
            and _is_same_version(real_path, self.to_original_path(real_path))
        )

    def restore(self, project_directories: Iterable[Path]) -> None:
        """Undo the changes of the previous run, and copy `project_directories`.

        Copies that are unchanged are kept, so that a large input is copied only once.
        """
        self.root.mkdir(exist_ok=True)
        self._visited_paths.clear()
        # Unlike `rmtree`, the cleanup of a temporary directory also removes read-only entries.
        with TemporaryDirectory(dir=self.scratch_directory) as trash_directory:
            for directory in [*self.root.iterdir()] if os.name == "nt" else [self.root]:
                self._restore_directory(directory, Path(trash_directory))
        self.copy_trees(self.to_private_path(directory) for directory in project_directories)

    def _restore_directory(self, directory: Path, trash_directory: Path) -> None:
        original_directory = self.to_original_path(directory)
        directory.chmod(stat.S_IRWXU)
        missing_names = set(_list_names(original_directory))
        for entry in list(os.scandir(directory)):
            original = os.path.join(original_directory, entry.name)  # noqa: PTH118 (faster)
            if entry.is_symlink():
                is_kept = entry.name in missing_names and os.readlink(entry) == original  # noqa: PTH115
            elif entry.is_dir():
                if is_kept := Path(original).is_dir(follow_symlinks=False):
                    self._restore_directory(Path(entry), trash_directory)
            else:
                is_kept = _is_same_version(Path(entry), Path(original))
            if is_kept:
                missing_names.discard(entry.name)
            else:
                Path(entry).rename(trash_directory / os.urandom(8).hex())
        self._create_placeholders(directory, original_directory, missing_names)

    def copy_path(self, path: Path, *, is_content_needed: bool = True) -> Path:
        """Replace each placeholder on the absolute `path` with a copy, and return the real path.

        The copy of a directory contains placeholders. A path outside the view is only resolved.
        """
        if path == self.root or not path.is_relative_to(self.root):
            return Path(os.path.realpath(path))
        with self._lock:
            parent = self.copy_path(path.parent)
            if path.name == "..":
                return parent if parent == self.root else parent.parent
            path = parent / path.name
            if not path.is_symlink():
                if not self.has_placeholders and path not in self._visited_paths:
                    self._visited_paths.add(path)
                    if not path.exists() and (original := self.to_original_path(path)).exists():
                        self._copy_entry(original, path, is_content_needed=is_content_needed)
                return path
            target, real_target = parent / path.readlink(), Path(os.path.realpath(path))
            if real_target.is_symlink() or not parent.is_relative_to(self.root):
                return real_target  # A cycle of links, or a link that is not ours to replace.
            if target.is_relative_to(self.scratch_directory):
                return self.copy_path(target, is_content_needed=is_content_needed)
            if target != real_target or not target.exists():
                # The user's own link: keep it a link, to the view of its target.
                private_target = self.to_private_path(real_target)
                path.unlink()
                path.symlink_to(private_target)
                return self.copy_path(private_target, is_content_needed=is_content_needed)
            if not (target.is_dir() or target.is_file()):
                return target  # A device, socket or pipe.
            path.unlink()
            self._copy_entry(target, path, is_content_needed=is_content_needed)
            return path

    def copy_trees(self, paths: Iterable[Path]) -> None:
        """Copy the files and directories at `paths` recursively, breadth first, up to the limit."""
        limit = CONFINED_LIMIT if self.is_confined else UNCONFINED_LIMIT
        remaining_bytes, remaining_entries = limit.byte_count, limit.entry_count
        pending = deque((path, path) for path in dict.fromkeys(paths))
        visited_directories, files = set(), []
        while pending and remaining_entries >= 0:
            top, path = pending.popleft()
            with suppress(PermissionError):  # The script cannot read this entry either.
                entry = path if os.path.lexists(path) else self.to_original_path(path)
                if not entry.is_dir():
                    files.append((entry.stat().st_size if entry.exists() else 0, top, path))
                elif path == top or not self._is_excluded(entry):
                    path = self.copy_path(path)
                    if path.is_relative_to(self.root) and path not in visited_directories:
                        visited_directories.add(path)
                        names = {*_list_names(path), *_list_names(self.to_original_path(path))}
                        remaining_entries -= len(names)
                        pending += [(top, path / name) for name in sorted(names)]
        if not self.is_confined and (
            remaining_entries < 0 or sum(size for size, _, _ in files) > remaining_bytes
        ):
            raise BlockedCallError(
                f"{self.to_original_path(top)} has more than {limit.entry_count:,} files or "
                f"{limit.byte_count >> 20:,} MiB, and this system can protect only a copy of it",
                f"use a smaller directory, or {CONFINEMENT_HELP}",
            )
        for size, _, path in sorted(files):
            if (remaining_bytes := remaining_bytes - size) >= 0:
                with suppress(PermissionError):
                    self.copy_path(path)

    def _is_excluded(self, directory: Path) -> bool:
        return (
            directory.name in _TOOL_DIRECTORY_NAMES
            or any((directory / name).exists() for name in _ENVIRONMENT_MARKERS)
            or directory.resolve() == self.scratch_directory
        )

    def copy_subdirectories(self, directory: Path) -> None:
        """Replace the directory placeholders in `directory`, which `os.walk` would not enter."""
        if (directory := directory.resolve()).is_relative_to(self.root):
            for name in _list_names(directory):
                if (path := directory / name).is_symlink() and path.is_dir():
                    self.copy_path(path)

    def _copy_entry(self, original: Path, path: Path, *, is_content_needed: bool) -> None:
        if original.is_dir():
            path.mkdir()
            self._create_placeholders(path, original, _list_names(original))
        elif is_content_needed:
            original.copy(path)  # A reflink, where the file system supports it.
            status = original.stat()
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            path.chmod(stat.S_IMODE(status.st_mode))
        else:
            path.touch()

    def _create_placeholders(
        self, directory: Path, original_directory: Path, names: Iterable[str]
    ) -> None:
        for name in names if self.has_placeholders else ():
            (directory / name).symlink_to(original_directory / name)


def _list_names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)  # noqa: PTH208
    except OSError:
        return []


def _can_create_links(directory: Path) -> bool:
    with TemporaryDirectory(dir=directory) as probe_directory, suppress(OSError):
        Path(probe_directory, "link").symlink_to("target")
        return True
    return False


def _is_same_version(path: Path, original: Path) -> bool:
    try:
        statuses = path.lstat(), original.lstat()
    except OSError:
        return False
    return len({(status.st_mode, status.st_size, status.st_mtime_ns) for status in statuses}) == 1
