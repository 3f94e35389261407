"""Runs a patched call inside its handler.

A handler is a generator, like a pytest hook wrapper: it inspects the arguments, yields, and is sent
the result. The user's call runs exactly once, even if the handler raises or returns early.
"""

import inspect
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from leakguard.runtime.base.user_code import is_user_file
from leakguard.runtime.watch.recording import Recording
from leakguard.runtime.watch.sites import BytecodeSite, find_calling_frame, iter_frames


@dataclass(slots=True)
class InterceptedCall:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    """The positional arguments. A handler may replace them before it yields."""
    kwargs: Mapping[str, Any]
    frame: FrameType | None
    """The innermost frame of user code, or None in a thread that runs only library code."""
    site: BytecodeSite
    recording: Recording

    def get_argument(self, index: int) -> Any:
        """Return the positional or keyword argument for the parameter at `index`, or None."""
        if index < len(self.args):
            return self.args[index]
        if not self.kwargs:
            return None
        names = list(inspect.signature(self.function).parameters)
        default_names = ("self", "X", "y")
        name = names[index] if index < len(names) else ""
        return self.kwargs.get(name, self.kwargs.get(default_names[min(index, 2)]))


CallListener = Callable[[str, tuple[Any, ...], Any], Any]


@dataclass(frozen=True, slots=True)
class NestedCallPolicy:
    """The policy for the patched calls nested in an intercepted call."""

    is_watched: bool = False
    listener: CallListener | None = None
    """Receives the name, arguments and result of each unwatched call, and returns the result."""


UNWATCHED = NestedCallPolicy()
WATCHED = NestedCallPolicy(is_watched=True)

HandlerGenerator = Generator[NestedCallPolicy, Any]
CallHandler = Callable[[InterceptedCall], HandlerGenerator]


class _WatchThreadState(threading.local):
    policy = WATCHED
    active_calls: tuple[tuple[object, str], ...] = ()
    """The receiver and the name of each watched call in progress."""
    submit_site: BytecodeSite | None = None
    """In a worker thread, the site in user code that submitted the current task."""


THREAD_STATE = _WatchThreadState()
_MAIN_THREAD_ID = threading.main_thread().ident
HANDLERS: dict[str, CallHandler] = {}
ACTIVE_RECORDINGS: list[Recording] = []


def intercept_call(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    __tracebackhide__ = True
    outer_policy = THREAD_STATE.policy
    if not outer_policy.is_watched:
        result = function(*args, **kwargs)
        return (
            result if outer_policy.listener is None else outer_policy.listener(name, args, result)
        )
    call = _create_call(name, function, args, kwargs)
    if call is None:
        return function(*args, **kwargs)
    handler, active_calls = HANDLERS[name](call), THREAD_STATE.active_calls
    try:
        THREAD_STATE.policy = _resume_handler(handler, None, call)
        THREAD_STATE.active_calls = (*active_calls, (args[0] if args else None, name))
        result = function(*call.args, **kwargs)
        THREAD_STATE.active_calls = active_calls
        _resume_handler(handler, result, call)
        return result
    finally:
        THREAD_STATE.policy, THREAD_STATE.active_calls = outer_policy, active_calls


def _create_call(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> InterceptedCall | None:
    if not ACTIVE_RECORDINGS or name not in HANDLERS:
        return None
    active_calls = THREAD_STATE.active_calls
    if (
        active_calls
        and args
        and any(
            args[0] is receiver and name == active_name for receiver, active_name in active_calls
        )
    ):
        return None  # A call to `super()`.
    frame = find_calling_frame(inspect.currentframe(), is_harness_call=name.startswith("harness"))
    site: BytecodeSite | None = THREAD_STATE.submit_site
    if frame is not None:
        if not is_user_file(frame.f_code.co_filename) or _is_library_worker(frame):
            return None
        site = BytecodeSite.from_frame(frame)
    if site is None:
        return None
    return InterceptedCall(name, function, args, kwargs, frame, site, ACTIVE_RECORDINGS[-1])


def _is_library_worker(frame: FrameType) -> bool:
    """Return whether this thread runs part of a search or an ensemble, which is checked whole."""
    return threading.get_ident() != _MAIN_THREAD_ID and any(
        caller.f_globals.get("__name__") == "sklearn.utils.parallel"
        for caller in iter_frames(frame)
    )


def _resume_handler(
    handler: HandlerGenerator, result: Any, call: InterceptedCall
) -> NestedCallPolicy:
    THREAD_STATE.policy = UNWATCHED
    try:
        with np.errstate(all="ignore"):
            return handler.send(result)
    except StopIteration:
        pass
    except Exception as error:
        record_handler_error(call, error)
    return UNWATCHED


def record_handler_error(call: InterceptedCall, error: Exception) -> None:
    """Record `call` as unobserved, so that `error` neither propagates nor passes as checked."""
    reason = f"the data of this call could not be read ({type(error).__name__}: {error})"
    call.recording.add_unobserved_call(call.site, reason)


def record_assertion() -> None:
    """Count an explicit check, so that the watched test is not reported as having none."""
    if ACTIVE_RECORDINGS:
        ACTIVE_RECORDINGS[-1].assertion_count += 1


@contextmanager
def suspend_watch() -> Iterator[None]:
    outer_policy, THREAD_STATE.policy = THREAD_STATE.policy, UNWATCHED
    try:
        yield
    finally:
        THREAD_STATE.policy = outer_policy
