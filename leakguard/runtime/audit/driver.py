"""Orchestrates an audit: an uninstrumented run, a profiling run, then one run per outer fold."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from joblib import parallel_config

from leakguard.documents import (
    UnreadableFileError,
    read_document,
    to_absolute_path,
    to_display_path,
)
from leakguard.lint import Report
from leakguard.model.findings import Location
from leakguard.runtime.audit import causes, estimates
from leakguard.runtime.audit.audit_result import Audit
from leakguard.runtime.audit.measurement import FoldOptions, ScoreMeasurement
from leakguard.runtime.audit.messages import RowStructure, RunRequest, RunResult
from leakguard.runtime.audit.results import Refusal, RefusalError
from leakguard.runtime.audit.runs.pool import RunPool
from leakguard.runtime.audit.shadow.reported_scores import NUMBER_PATTERN, find_matching_numbers
from leakguard.runtime.audit.shadow.tracker import USE_PIPELINE_HELP
from leakguard.runtime.base.errors import HarnessError, validate_count
from leakguard.runtime.base.workers import TaskExecutor

_SHUFFLE_COUNT = 3


def audit(
    path: str | PathLike[str],
    args: Sequence[str] = (),
    *,
    folds: int = 5,
    repeats: int | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    groups: str | None = None,
    time: str | None = None,
    independent: bool = False,
    max_optimism: float = 0.02,
    seed: int = 0,
    progress: bool | None = None,
) -> Audit:
    """Rerun a script or notebook inside outer folds, and score it on the rows it never saw.

    This executes the script many times. The files that it writes are discarded.

    Parameters
    ----------
    path, args
        The script or notebook, and its command-line arguments.
    folds : int
        The number of outer folds.
    repeats : int, optional
        The number of repetitions of the outer folds. The default repeats them until every verdict
        is clear. Time-ordered folds are not repeated.
    jobs : int, optional
        The number of concurrent runs. The default is one per core.
    timeout : float, optional
        The time limit for the whole audit, in seconds. Exceeding it gives a refusal.
    groups, time : str, optional
        The column, or variable of inline data, that groups or orders the rows.
        ``groups="name:S[0-9]+"`` groups by a regular expression's match in the column `name`.
        ``time="index"`` means the order of the rows.
    independent : bool
        Treat the rows as independent, even if the data shows groups or a time order.
    max_optimism : float
        The maximum optimism allowed. For a score that is not between -1 and 1, it is a fraction
        of the honest score's magnitude.
    seed : int
        The random seed of the outer folds.
    progress : bool, optional
        Whether to show a progress bar. The default shows one after a few seconds, in a terminal or
        a notebook.

    Returns
    -------
    Audit
        A script that fails or cannot be followed gives `refusals`, not an exception.
    """
    validate_count("folds", folds, at_least=2)
    if repeats is not None:
        validate_count("repeats", repeats, at_least=1)
    if isinstance(args, str):
        raise HarnessError(f"args must be a list of strings, not the string {args!r}")
    if (groups is not None) + (time is not None) + independent > 1:
        raise HarnessError("groups, time and independent are mutually exclusive: pass only one")
    if not max_optimism >= 0 or not (timeout is None or 0 < timeout < math.inf) or jobs == 0:
        raise HarnessError(
            "max_optimism must be at least 0, timeout must be positive and finite, and jobs must "
            f"not be 0; got {max_optimism=}, {timeout=} and {jobs=}"
        )
    script = to_absolute_path(Path(path))
    request = RunRequest(
        "uninstrumented", script, tuple(map(str, args)), RowStructure(groups, time, independent)
    )
    empty_result = Audit(to_display_path(script), max_optimism=max_optimism)
    if progress is None and not _is_interactive():
        progress = False
    try:
        read_document(script)
        with RunPool(script, timeout) as pool, parallel_config(backend="threading"):
            workers = TaskExecutor(-1 if jobs is None else jobs, progress)
            return _AuditDriver(
                pool,
                workers,
                request,
                FoldOptions(folds, repeats, seed),
                empty_result,
            ).run_audit()
    except UnreadableFileError as error:
        return replace(
            empty_result, refusals=(Refusal(Location(empty_result.script, 1), str(error)),)
        )
    except RefusalError as error:
        return replace(empty_result, refusals=(error.refusal,))


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@dataclass
class _AuditDriver:
    pool: RunPool
    workers: TaskExecutor
    request: RunRequest
    options: FoldOptions
    empty_result: Audit

    def run_audit(self) -> Audit:
        # This also validates the settings, which each run reads.
        report = causes.run_check(self.request.script)
        tasks = [(self._run_uninstrumented,), (self._run_profiling,)]
        uninstrumented_result, profiling_result = self.workers.run_tasks(
            lambda task: task(), tasks, total=2, label="first runs"
        )
        failure = uninstrumented_result.failure
        if failure and not _has_scores_before_failure(profiling_result, failure):
            raise RefusalError(failure)
        _require_same_output(uninstrumented_result, profiling_result)
        if not profiling_result.reported_scores:
            raise RefusalError(profiling_result.refusal or self._create_no_score_refusal())
        self.request = replace(
            self.request,
            split_point=profiling_result.split_point,
            fold_plan=profiling_result.fold_plan,
        )
        try:
            result = self._estimate_scores(profiling_result, report)
        except RefusalError as error:
            result = replace(self.empty_result, refusals=(error.refusal,))
        if failure:
            result = replace(result, refusals=(*result.refusals, failure))
        return self._add_shuffled_scores(result, profiling_result) if result.refusals else result

    def _run_uninstrumented(self) -> RunResult:
        return self.pool.run_request(self.request)

    def _run_profiling(self) -> RunResult:
        search_result = self.pool.run_request(replace(self.request, mode="split_search"))
        profiling_result = self.pool.run_request(
            replace(self.request, mode="profiling", split_point=search_result.split_point)
        )
        return replace(
            profiling_result,
            split_point=search_result.split_point,
            locations_before_split=search_result.locations_before_split,
        )

    def _create_no_score_refusal(self) -> Refusal:
        return Refusal(
            Location(self.empty_result.script, 1),
            "the script reports no score that audit can follow",
            "print a metric of predictions and labels, such as `accuracy_score(y_test, predicted)`",
        )

    def _estimate_scores(self, profiling_result: RunResult, report: Report) -> Audit:
        fold_plan = profiling_result.fold_plan
        if profiling_result.refusal or fold_plan is None:
            untraced_refusal = Refusal(
                profiling_result.reported_scores[-1].scored_at,
                "the labels cannot be traced",
                USE_PIPELINE_HELP,
            )
            raise RefusalError(
                profiling_result.refusal
                or profiling_result.reported_scores[-1].refusal
                or untraced_refusal
            )
        causes.require_no_leak_before_split(
            causes.get_findings(report), profiling_result.locations_before_split
        )
        measurement = ScoreMeasurement(
            self.pool.run_request, self.workers, self.request, self.options, self.empty_result
        )
        result = measurement.measure_scores(profiling_result, fold_plan, report)
        if not (result.estimates or result.refusals):
            raise RefusalError(self._create_no_score_refusal())
        return result

    def _add_shuffled_scores(self, result: Audit, profiling_result: RunResult) -> Audit:
        """Add the scores on shuffled labels to `result`, if it has no estimates.

        They do not estimate the honest score, but they show whether the script leaks.
        """
        fold_plan = profiling_result.fold_plan
        if (
            result.estimates
            or fold_plan is None
            or not (
                fold_plan.label_origins.column_keys or fold_plan.label_origins.computation_sites
            )
        ):
            return result
        requests = [
            (replace(self.request, mode="shuffle", seed=seed),) for seed in range(_SHUFFLE_COUNT)
        ]
        with suppress(RefusalError):
            run_results = self.workers.run_tasks(
                self.pool.run_request, requests, total=_SHUFFLE_COUNT, label="shuffled labels"
            )
            return replace(
                result, shuffled=estimates.summarize_shuffled_runs(profiling_result, run_results)
            )
        return result


def _has_scores_before_failure(profiling_result: RunResult, failure: Refusal) -> bool:
    """Return whether the profiling run outputs a score, and then has the script's own `failure`."""
    return (
        profiling_result.failure is not None
        and failure.reason.endswith(profiling_result.failure.reason)
        and any(score.is_output for score in profiling_result.reported_scores)
    )


def _require_same_output(uninstrumented_result: RunResult, profiling_result: RunResult) -> None:
    """Raise `RefusalError` unless the profiling and uninstrumented runs print the same scores.

    Both runs use all rows. Other numbers in the output, such as timings, may differ.
    """
    if profiling_result.failure and not uninstrumented_result.failure:
        reason = f"the script runs, but not with instrumentation: {profiling_result.failure.reason}"
        raise RefusalError(replace(profiling_result.failure, reason=reason, help=USE_PIPELINE_HELP))
    extra_numbers = Counter(NUMBER_PATTERN.findall(profiling_result.output)) - Counter(
        NUMBER_PATTERN.findall(uninstrumented_result.output)
    )
    for score in profiling_result.reported_scores:
        if any(
            "." in token and token in extra_numbers
            for token in find_matching_numbers(score.value, score.caption)
        ):
            raise RefusalError(
                Refusal(
                    score.reported_at,
                    "two runs on all the rows report different scores here",
                    "seed every random number generator, and do not depend on the current time",
                )
            )
