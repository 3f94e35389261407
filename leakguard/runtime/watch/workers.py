"""Handlers for the calls that run work in other threads or processes."""

import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from multiprocessing.pool import ThreadPool
from typing import Any

from leakguard.runtime.watch.calls import (
    THREAD_STATE,
    WATCHED,
    HandlerGenerator,
    InterceptedCall,
)
from leakguard.runtime.watch.sites import BytecodeSite, iter_frames


def handle_parallel(call: InterceptedCall) -> HandlerGenerator:
    """Handle a call of `joblib.Parallel` from user code."""
    parallel = call.args[0]
    backend = parallel._backend
    if backend.effective_n_jobs(parallel.n_jobs) == 1:
        yield WATCHED
    elif getattr(backend, "uses_threads", False):
        if len(call.args) == 2 and _is_called_by_user(call):
            site = call.site
            tasks = ((partial(_run_task, site, task[0]), *task[1:]) for task in call.args[1])
            call.args = parallel, list(tasks) if hasattr(call.args[1], "__len__") else tasks
        yield WATCHED
    else:
        yield from handle_worker_process(call)


def handle_submit(call: InterceptedCall) -> HandlerGenerator:
    """Attribute a thread's task to the call that submits it, as the task may have no user frame."""
    if len(call.args) > 1 and _is_called_by_user(call):
        pool, function, *other_args = call.args
        if isinstance(pool, ThreadPool | ThreadPoolExecutor):
            call.args = pool, partial(_run_task, call.site, function), *other_args
    yield WATCHED


def handle_worker_process(call: InterceptedCall) -> HandlerGenerator:
    reason = "fits in worker processes (n_jobs) are not seen; use threads or one job to watch them"
    call.recording.add_unobserved_call(call.site, reason)
    yield WATCHED


def _is_called_by_user(call: InterceptedCall) -> bool:
    """Return whether only the standard library is between `call` and its frame of user code."""
    callers = takewhile(lambda frame: frame is not call.frame, iter_frames(inspect.currentframe()))
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in callers}
    return packages - {"leakguard"} <= sys.stdlib_module_names


def _run_task(
    site: BytecodeSite, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    __tracebackhide__ = True
    outer_site, THREAD_STATE.submit_site = THREAD_STATE.submit_site, site
    try:
        return function(*args, **kwargs)
    finally:
        THREAD_STATE.submit_site = outer_site
