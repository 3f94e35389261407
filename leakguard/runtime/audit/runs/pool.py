"""The worker processes of one audit."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Self

from leakguard.documents import to_display_path
from leakguard.model.findings import Location
from leakguard.runtime.audit.messages import RunRequest, RunResult
from leakguard.runtime.audit.results import Refusal, RefusalError

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The allocators of Arrow and Polars otherwise start a thread on import, which prevents forking.
_ALLOCATOR_VARIABLES = ("JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF")
_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]

WorkerProcess = subprocess.Popen[bytes]


class RunPool:
    """A thread-safe pool that starts a worker when none is idle, and kills all workers on exit."""

    def __init__(self, script: Path, timeout: float | None) -> None:
        self._script, self._timeout = script, timeout
        self._scratch_directory = tempfile.TemporaryDirectory(
            prefix="leakguard-", ignore_cleanup_errors=True
        )
        self._processes: list[WorkerProcess] = []
        self._idle_workers: list[tuple[Path, WorkerProcess | None]] = []
        """The root of each unused workspace, and its process unless that has exited."""
        self._handled_signals: list[int] = []
        self._lock = threading.Lock()
        self._is_stopped = False
        self._timeout_timer = threading.Timer(timeout or 0, self._stop_workers)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _TERMINATION_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, _raise_system_exit)
                    self._handled_signals.append(number)
        if self._timeout is not None:
            self._timeout_timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timeout_timer.cancel()
        self._stop_workers()
        for process in self._processes:
            with contextlib.suppress(OSError), process:
                pass  # Closes the pipes and waits.
        self._scratch_directory.cleanup()
        for number in self._handled_signals:
            signal.signal(number, signal.SIG_DFL)

    def run_request(self, request: RunRequest) -> RunResult:
        with self._lock:
            if self._is_stopped:
                raise self._create_worker_error()
            new_root = Path(self._scratch_directory.name).resolve() / f"{len(self._processes)}"
            root, process = self._idle_workers.pop() if self._idle_workers else (new_root, None)
            process = process or self._start_worker(root)
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            is_reusable = pickle.load(process.stdout)
            result: RunResult = pickle.load(process.stdout)
        except EOFError, OSError, ValueError, pickle.UnpicklingError:
            raise self._create_worker_error() from None
        if not is_reusable:
            _kill_process_group(process)
            process.communicate()
        self._idle_workers.append((root, process if is_reusable else None))
        return result

    def _start_worker(self, workspace_root: Path) -> WorkerProcess:
        environment = {
            **os.environ,
            **dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
            **dict.fromkeys(_ALLOCATOR_VARIABLES, "background_thread:false"),
            "MPLBACKEND": "agg",
            "PLOTLY_RENDERER": "json",
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONIOENCODING": "utf-8",
        }
        # -P keeps the working directory off `sys.path`, as it is for `python script.py`.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        process = subprocess.Popen(
            [*command, self._script, workspace_root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self._processes.append(process)
        return process

    def _stop_workers(self) -> None:
        with self._lock:
            was_stopped, self._is_stopped = self._is_stopped, True
            for process in () if was_stopped else self._processes:
                _kill_process_group(process)

    def _create_worker_error(self) -> RefusalError:
        location = Location(to_display_path(self._script), 1)
        if not self._is_stopped:
            return RefusalError(Refusal(location, "a worker process terminated unexpectedly"))
        reason = f"the audit did not finish within {self._timeout or 0:g} seconds"
        return RefusalError(
            Refusal(location, reason, "raise --timeout, or lower --repeats or --folds")
        )


def _raise_system_exit(signal_number: int, _frame: object) -> None:
    """Unwind the stack as Ctrl-C does, so that workers and temporary files are removed."""
    raise SystemExit(128 + signal_number)


def _kill_process_group(process: WorkerProcess) -> None:
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
