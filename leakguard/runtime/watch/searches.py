"""Detects reads of a fitted search's results in user code."""

import inspect
from types import FrameType

from leakguard.runtime.base.estimators import get_instance_state
from leakguard.runtime.base.user_code import is_user_file
from leakguard.runtime.watch.calls import (
    ACTIVE_RECORDINGS,
    THREAD_STATE,
)
from leakguard.runtime.watch.classification import WatchEvaluation, WatchLeak
from leakguard.runtime.watch.def_use import has_matching_use
from leakguard.runtime.watch.fits import RowTaint
from leakguard.runtime.watch.recording import ObservedBestCandidate
from leakguard.runtime.watch.registry import FIT_RECORDS
from leakguard.runtime.watch.sites import BytecodeSite
from leakguard.runtime.watch.use_queries import MAXIMUM_STATE, BestScoreAssertionQuery

SEARCH_RESULT_ATTRIBUTES = ("best_score_", "best_params_", "best_estimator_")


class WatchedAttribute:
    """A descriptor that behaves like the instance attribute it shadows, and records reads."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, search: object, owner: type) -> object:
        if self._name not in get_instance_state(search):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        frame = inspect.currentframe()
        caller = (
            frame.f_back if frame and ACTIVE_RECORDINGS and THREAD_STATE.policy.is_watched else None
        )
        if (
            caller
            and is_user_file(caller.f_code.co_filename)
            and (fit := FIT_RECORDS.get_value(search))
        ):
            for taint in fit.selection_taints:
                if taint.kind == "search":
                    self._record_read(search, taint, caller)
        return vars(search)[self._name]

    def __set__(self, search: object, value: object) -> None:
        vars(search)[self._name] = value

    def __delete__(self, search: object) -> None:
        del vars(search)[self._name]

    def _record_read(self, search: object, taint: RowTaint, caller: FrameType) -> None:
        recording, row_count = ACTIVE_RECORDINGS[-1], len(taint.rows)
        if self._name != "best_score_":
            recording.best_candidates[taint.site] = ObservedBestCandidate(
                taint, vars(search).get("best_params_", {})
            )
        elif has_matching_use(caller, BestScoreAssertionQuery, MAXIMUM_STATE):
            # A search on one subset of a split has its test rows in the other subset.
            is_split = any(
                identity.parent and not identity.has_all_parent_rows
                for identity in taint.rows.identity.iter_ancestors()
            )
            leak = WatchLeak(
                "LG402",
                taint.site,
                f"`{taint.estimator_name}` keeps the best of its candidates' scores",
            )
            leaks = {} if is_split else {leak: row_count}
            recording.evaluations.append(
                WatchEvaluation(
                    BytecodeSite.from_frame(caller), row_count, leaks, is_held_out=False
                )
            )
