"""Checks programs in a process pool. A crash loses only the result of the file that caused it."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module

from leakguard.documents.overlay import Overlay, get_overlay, use_overlay
from leakguard.lint.checker import (
    ProgramChecker,
    create_internal_error_result,
    run_with_large_stack,
)
from leakguard.lint.program_result import ProgramResult, ProgramTask
from leakguard.project import Settings

_BATCH_SIZE_BYTES = 60_000
_MAX_WINDOWS_WORKERS = 61  # `ProcessPoolExecutor` rejects more.

_checker: ProgramChecker
_overlay: Overlay


def check_in_workers(
    sizes: Mapping[ProgramTask, int], settings: Settings, use_cache: bool, jobs: int
) -> dict[ProgramTask, ProgramResult]:
    results_by_task: dict[ProgramTask, ProgramResult] = {}
    batches = _create_batches(sizes)
    pool = _create_pool(settings, use_cache, min(jobs, len(batches)))
    try:
        with suppress(BrokenProcessPool):
            for batch, batch_results in zip(batches, pool.map(_check_batch, batches), strict=True):
                results_by_task.update(zip(batch, batch_results, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    while pending_tasks := [task for task in sizes if task not in results_by_task]:
        results_by_task |= _check_until_crash(pending_tasks, settings, use_cache)
    return results_by_task


def _create_batches(sizes: Mapping[ProgramTask, int]) -> list[list[ProgramTask]]:
    """Group tasks into batches, largest first, so that no large file delays the end of the run."""
    batches: list[list[ProgramTask]] = []
    remaining_bytes = 0
    for task in sorted(sizes, key=lambda task: (task.can_evaluate, sizes[task]), reverse=True):
        if remaining_bytes <= 0:
            batches.append([])
            remaining_bytes = _BATCH_SIZE_BYTES
        batches[-1].append(task)
        remaining_bytes -= sizes[task]
    return batches


def _check_until_crash(
    tasks: Sequence[ProgramTask], settings: Settings, use_cache: bool
) -> dict[ProgramTask, ProgramResult]:
    results = {}
    with _create_pool(settings, use_cache, 1) as pool:
        for task in tasks:
            try:
                (results[task],) = pool.submit(_check_batch, [task]).result()
            except BrokenProcessPool:
                results[task] = create_internal_error_result(
                    task, "the worker process crashed or was killed"
                )
                break
    return results


def _create_pool(settings: Settings, use_cache: bool, jobs: int) -> ProcessPoolExecutor:
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if can_fork:
        import_module("leakguard.analysis.driver")
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    worker_count = min(jobs, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else jobs
    arguments = (settings, use_cache, dict(get_overlay()))
    return ProcessPoolExecutor(worker_count, context, _initialise_worker, arguments)


def _initialise_worker(settings: Settings, use_cache: bool, overlay: Overlay) -> None:
    global _checker, _overlay
    _overlay = overlay
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Exit on Ctrl-C without a traceback.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()
    gc.freeze()
    _checker = ProgramChecker(settings, use_cache, owns_process=True)


def _exit_with_parent() -> None:
    """Exit when the parent process does.

    Otherwise the workers would block indefinitely if a CI runner killed only the parent.
    """
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _check_batch(tasks: Sequence[ProgramTask]) -> list[ProgramResult]:
    with use_overlay(_overlay):
        return run_with_large_stack(lambda: list(map(_checker.check_program, tasks)))
