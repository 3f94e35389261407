"""An audit hook that lets Python code, in any thread, write only to the workspace."""

import os
import sys
import threading
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from leakguard.runtime.audit.runs.workspace import CONFINEMENT_HELP, BlockedCallError, Workspace

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

# By audit event, the index of each path argument that it changes, and that of its `dir_fd`.
_CONTENT_EVENTS: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.chflags": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.link": ((0, 2), (1, 3)),
    "os.removexattr": ((0, None),),
    "os.setxattr": ((0, None),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
    "shutil.rmtree": ((0, 1),),
    "_winapi.CopyFile2": ((1, None),),
}
# These change a directory entry, and do not follow it if it is a link.
_ENTRY_EVENTS: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
}
_PROCESS_EVENTS = frozenset(
    "subprocess.Popen os.system os.exec os.spawn os.posix_spawn os.startfile "
    "_posixsubprocess.fork_exec _winapi.CreateProcess".split()
)
_GUARDED_EVENTS = frozenset(
    {"open", "os.chdir", "os.scandir", "sqlite3.connect"}.union(
        _CONTENT_EVENTS, _ENTRY_EVENTS, _PROCESS_EVENTS
    )
)


def install_write_guard(workspace: Workspace) -> None:
    """Copy each placeholder before it is written, and raise `BlockedCallError` for other paths."""
    thread_state = threading.local()

    def guard_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _GUARDED_EVENTS and not vars(thread_state):
            thread_state.is_guarding = True
            try:
                _guard_event(workspace, event, arguments)
            finally:
                del thread_state.is_guarding

    sys.addaudithook(guard_event)


def _guard_event(workspace: Workspace, event: str, arguments: tuple[Any, ...]) -> None:
    if event in _PROCESS_EVENTS:
        if not workspace.is_confined:
            raise BlockedCallError(
                "this system cannot block the writes of a child process",
                f"remove the call, or {CONFINEMENT_HELP}",
            )
    elif event == "open":
        path, _, flags = arguments
        if flags & _WRITE_FLAGS and not isinstance(path, int):
            _require_private(workspace, _to_path(path), is_content_needed=not flags & os.O_TRUNC)
    elif event == "sqlite3.connect":
        _guard_database(workspace, os.fsdecode(arguments[0]))
    elif event == "os.chdir":
        workspace.copy_path(_to_path(arguments[0]))
    elif event == "os.scandir":
        workspace.copy_subdirectories(_to_path(arguments[0] or "."))
    else:
        for path_index, descriptor_index in _CONTENT_EVENTS.get(event) or _ENTRY_EVENTS[event]:
            descriptor = None if descriptor_index is None else arguments[descriptor_index]
            path = _to_path(arguments[path_index], descriptor)
            if event == "os.mkdir" and path.exists():
                return  # The call fails with `FileExistsError`, which `exist_ok` expects.
            is_content_changed = event in _CONTENT_EVENTS or event == "os.rmdir"
            _require_private(workspace, path if is_content_changed else path.parent, path)


def _guard_database(workspace: Workspace, name: str) -> None:
    if name.startswith("file:"):
        uri = urlsplit(name)
        if {"mode=ro", "mode=memory"}.intersection(uri.query.split("&")):
            return
        name = unquote(uri.path)
    if name not in ("", ":memory:"):
        _require_private(workspace, _to_path(name))


def _require_private(
    workspace: Workspace, path: Path, named_path: Path | None = None, **options: bool
) -> None:
    real_path = workspace.copy_path(path, **options)
    if not (real_path.is_relative_to(workspace.scratch_directory) or real_path.is_char_device()):
        raise BlockedCallError(
            f"the write to {workspace.to_original_path(named_path or path)} cannot be redirected "
            "to a private copy",
            "use a relative path",
        )


def _to_path(path: Any, directory_descriptor: int | None = None) -> Path:
    if isinstance(path, int):
        return _get_descriptor_path(path)
    if directory_descriptor is None or directory_descriptor < 0:
        return Path(os.fsdecode(path)).absolute()
    return _get_descriptor_path(directory_descriptor) / os.fsdecode(path)


def _get_descriptor_path(descriptor: int) -> Path:
    if sys.platform == "darwin":
        import fcntl

        path = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return Path(os.fsdecode(path.rstrip(b"\0")))
    return Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))
