"""The Git repository that contains a path, and the files that it tracks."""

import os
from functools import cached_property
from pathlib import Path

_GIT_TIMEOUT_SECONDS = 60


def find_repository_root(path: Path) -> Path | None:
    """Return the root of the work tree that contains the absolute `path`, or None."""
    return next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), None)


class TrackedPaths:
    """The files in the index of the repository at `root`, and their directories. Read lazily."""

    def __init__(self, root: Path | None) -> None:
        self.root = root
        self.error: str | None = None
        """The reason that the index could not be read."""

    def __contains__(self, path: Path) -> bool:
        return bool(self.root) and "/".join(path.parts[self._root_depth :]) in self._relative_paths

    @property
    def _root_depth(self) -> int:
        return len(self.root.parts) if self.root else 0

    @cached_property
    def _relative_paths(self) -> set[str]:
        paths: set[str] = set()
        for path in os.fsdecode(self._list_index()).split("\0"):
            while path and path not in paths:
                paths.add(path)
                path = path.rpartition("/")[0]
        return paths

    def _list_index(self) -> bytes:
        if not self.root or ((git := self.root / ".git").is_dir() and not (git / "index").exists()):
            return b""
        import subprocess

        # `core.fsmonitor` in a repository's own configuration is a command that Git would run.
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
        try:
            process = subprocess.run(
                command,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            self.error = str(error)
            return b""
        if process.returncode:
            self.error = os.fsdecode(process.stderr).partition("\n")[0]
        return process.stdout
