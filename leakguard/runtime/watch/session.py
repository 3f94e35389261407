"""The `watch` context manager, and the lifetime of patches and recordings."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from leakguard.lint import Options, triage_findings
from leakguard.model.findings import Finding
from leakguard.model.rules import Severity
from leakguard.runtime.watch.calls import ACTIVE_RECORDINGS, record_assertion
from leakguard.runtime.watch.patching import PatchStack
from leakguard.runtime.watch.recording import Recording
from leakguard.runtime.watch.result import WatchResult


class LeakError(AssertionError):
    """A leak inflated a watched score. `findings` holds the failing findings."""

    def __init__(self, message: str, findings: tuple[Finding, ...] = ()) -> None:
        super().__init__(message)
        self.findings = findings


class NothingWatchedWarning(UserWarning):
    """A watch observed no evaluation, or missed a call, so it may have missed a leak."""


class _SharedPatches:
    """A reference-counted context manager that keeps the patches installed."""

    def __init__(self) -> None:
        self._patches = PatchStack()
        self._reference_count = 0
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._patches.apply_patches()
            self._reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._patches.close()


PATCHES = _SharedPatches()


@contextmanager
def activate_recording(recording: Recording) -> Iterator[Recording]:
    """Record calls in `recording`. An enclosing one inherits its state, but not its evaluations."""
    with PATCHES:
        ACTIVE_RECORDINGS.append(recording)
        try:
            yield recording
        finally:
            ACTIVE_RECORDINGS.remove(recording)
            if ACTIVE_RECORDINGS:
                ACTIVE_RECORDINGS[-1].inherit_state(recording)


class Watch:
    """The object that `watch` yields. `outcome` is set when the block exits."""

    def __init__(self) -> None:
        self.outcome = WatchResult()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

    def __repr__(self) -> str:
        return str(self.outcome)


@contextmanager
def watch(
    *,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] = (),
    fail_on: Severity | None = None,
    raises: bool = True,
) -> Iterator[Watch]:
    """Watch the fits and scores in a block, and raise `LeakError` at its end if one leaked.

    Parameters
    ----------
    select, ignore, fail_on
        As for `leakguard check`. By default they are those of `[tool.leakguard]`.
    raises : bool
        If False, issue no error or warning: read `findings` and `outcome` instead.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> with watch(raises=False) as watched:
    ...     accuracy = GaussianNB().fit(X, y).score(X[::4], y[::4])
    >>> [finding.code for finding in watched.findings]
    ['LG301']
    """
    __tracebackhide__ = True
    options = Options(
        None if select is None else _normalize_codes(select), _normalize_codes(ignore), fail_on
    )
    # Rejects an unknown code now, rather than after a long fit.
    triage_findings((), options)
    watched, recording = Watch(), Recording(ACTIVE_RECORDINGS[-1:])
    try:
        with activate_recording(recording):
            yield watched
    finally:
        outcome = watched.outcome = WatchResult.from_recordings([recording], options)
    if outcome.evaluations:
        record_assertion()
    if raises and outcome.failures:
        raise LeakError(str(outcome), outcome.failures)
    if raises and (outcome.unseen or not (outcome.evaluations or recording.assertion_count)):
        warnings.warn(str(outcome), NothingWatchedWarning, stacklevel=3)


def _normalize_codes(codes: Iterable[str]) -> tuple[str, ...]:
    return (codes,) if isinstance(codes, str) else tuple(codes)
