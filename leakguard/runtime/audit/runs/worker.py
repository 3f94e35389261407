"""The worker process: imports the script's libraries once, then forks a child for each run.

Forking is safe only on Linux, and only in a process with one thread. Elsewhere a worker executes
one run itself and exits.
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from leakguard.documents import to_display_path
from leakguard.model.findings import Location
from leakguard.runtime.audit.messages import RunRequest, RunResult
from leakguard.runtime.audit.results import Refusal
from leakguard.runtime.audit.runs.execution import execute_script
from leakguard.runtime.audit.runs.imports import find_script_imports
from leakguard.runtime.audit.runs.sandbox import confine_process
from leakguard.runtime.audit.runs.workspace import BlockedCallError, Workspace
from leakguard.runtime.base.user_code import is_user_file


def serve_requests(script: Path, workspace_root: Path, excluded_libraries: Sequence[str]) -> None:
    """Read pickled `RunRequest`s from stdin, and answer each on stdout.

    An answer is two pickles: whether this worker accepts another request, and the `RunResult`.
    """
    request_stream, result_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(null_descriptor, descriptor)
    if _can_fork() and (threaded_library := _preload_libraries(script, excluded_libraries)):
        os.dup2(request_stream.fileno(), 0)
        os.dup2(result_stream.fileno(), 1)
        os.execv(sys.executable, [*sys.orig_argv, threaded_library])
    scratch_directory = workspace_root.parent
    workspace = Workspace(
        workspace_root, scratch_directory, is_confined=confine_process(scratch_directory)
    )
    while request_stream.peek(1):
        request, can_fork = pickle.load(request_stream), _can_fork()
        with TemporaryDirectory(dir=scratch_directory, ignore_cleanup_errors=True) as directory:
            execute = _execute_in_child_process if can_fork else _execute_request
            result = _restore_workspace(request, workspace) or execute(
                request, workspace, Path(directory)
            )
        result_stream.write(pickle.dumps(can_fork) + result)
        result_stream.flush()


def _can_fork() -> bool:
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1


def _preload_libraries(script: Path, excluded_libraries: Sequence[str]) -> str | None:
    """Import the libraries of `script`. Stop at the first that starts a thread, and return it."""
    imports = find_script_imports(script)
    original_environment = dict(os.environ)
    os.environ.update(imports.environment)
    with open(os.devnull, "w") as null_stream:  # noqa: PTH123
        error_descriptor = os.dup(2)
        os.dup2(null_stream.fileno(), 2)
    try:
        for name in imports.module_names:
            root = name.partition(".")[0]
            with contextlib.suppress(Exception):  # The run imports it again, and reports any error.
                spec = None if root in excluded_libraries else find_spec(root)
                if spec and spec.origin and not is_user_file(spec.origin):
                    import_module(name)
            if not _can_fork():
                return root
    finally:
        os.dup2(error_descriptor, 2)
        os.close(error_descriptor)
        for name in imports.environment:
            os.environ.pop(name, None)
        os.environ.update(original_environment)
    gc.freeze()
    return None


def _restore_workspace(request: RunRequest, workspace: Workspace) -> bytes | None:
    """Prepare `workspace` for `request`. Return a pickled result if that fails."""
    try:
        workspace.restore([request.script.parent, Path.cwd()])
    except BlockedCallError as error:
        return _pickle_failure(request, str(error), help=error.help)
    except OSError as error:
        help_text = "set TMPDIR to a directory with more space"
        return _pickle_failure(request, f"the project cannot be copied: {error}", help=help_text)
    return None


def _execute_in_child_process(
    request: RunRequest, workspace: Workspace, run_directory: Path
) -> bytes:
    result_path = run_directory / "result"
    if (child_pid := os.fork()) == 0:
        try:
            result_path.write_bytes(_execute_request(request, workspace, run_directory))
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    if result_path.exists():
        return result_path.read_bytes()
    exit_reason = signal.Signals(-status).name if status < 0 else f"status {status}"
    return _pickle_failure(
        request, f"the script's process terminated unexpectedly with {exit_reason}"
    )


def _execute_request(request: RunRequest, workspace: Workspace, run_directory: Path) -> bytes:
    try:
        return pickle.dumps(execute_script(request, workspace, run_directory))
    except Exception:
        reason = "internal error in leakguard; please report it with this traceback"
        return _pickle_failure(request, reason, traceback=traceback.format_exc())


def _pickle_failure(request: RunRequest, reason: str, **details: str) -> bytes:
    location = Location(to_display_path(request.script), 1)
    return pickle.dumps(RunResult(failure=Refusal(location, reason, **details)))


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
