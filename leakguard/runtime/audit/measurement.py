"""Runs the script in outer folds, one repeat at a time, until the verdicts are clear."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from leakguard.lint import Report
from leakguard.model.findings import Location
from leakguard.runtime.audit import estimates, reconciliation, verdicts
from leakguard.runtime.audit.audit_result import Audit
from leakguard.runtime.audit.messages import FoldPlan, ReportedScore, RunRequest, RunResult
from leakguard.runtime.audit.results import Cause, Refusal, RefusalError
from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import Fold, KFoldSplitter, create_outer_folds
from leakguard.runtime.base.workers import TaskExecutor

MAX_UNCLEAR_REPEATS = 3
MAX_INCONCLUSIVE_REPEATS = 6
_MIN_FINISHED_FOLDS = 2
_MAX_LISTED_SCORES = 3


@dataclass(frozen=True)
class FoldOptions:
    fold_count: int
    repeats: int | None
    """None stops after the first repeat that makes every verdict clear."""
    seed: int


@dataclass
class _FoldRuns:
    """The finished runs of one fold plan."""

    plan: FoldPlan
    folds: list[Fold] = field(default_factory=list)
    results: list[RunResult] = field(default_factory=list)
    repeat_count: int = 0
    interruption: Refusal | None = None
    """The timeout or worker failure that ended the last repeat early."""

    def collect_series(
        self, profiling_result: RunResult
    ) -> tuple[list[estimates.ScoreSeries], list[tuple[ReportedScore, Refusal]]]:
        return estimates.collect_series(profiling_result, self.results, self.folds, self.plan)


@dataclass
class ScoreMeasurement:
    run_request: Callable[[RunRequest], RunResult]
    workers: TaskExecutor
    request: RunRequest
    options: FoldOptions
    empty_result: Audit

    def measure_scores(self, profiling_result: RunResult, plan: FoldPlan, report: Report) -> Audit:
        """Return the audit of the scores in `profiling_result`. `report` is from `check`."""
        runs = _FoldRuns(plan)
        self._run_repeat(runs)
        if runs.interruption and len(runs.results) < _MIN_FINISHED_FOLDS:
            raise RefusalError(_describe_progress(runs.interruption, runs, profiling_result))
        measured, _ = runs.collect_series(profiling_result)
        alternatives, late_refusals = self._measure_alternative(profiling_result, plan, measured)
        while True:
            measured, refused = runs.collect_series(profiling_result)
            measured = reconciliation.select_series(measured, report)
            judgement = verdicts.judge_scores(
                measured, alternatives, report, self.empty_result.max_optimism
            )
            if not measured or not self._needs_repeat(runs, judgement):
                break
            self._run_repeat(runs)
        refusals, notes = reconciliation.reconcile_evaluations(
            report, measured, refused, profiling_result.executed_locations
        )
        late_refusals += filter(None, [runs.interruption])
        all_notes: set[Cause] = set(notes).union(*(result.notes for result in runs.results))
        splitter = KFoldSplitter(
            self.options.fold_count,
            runs.repeat_count,
            is_grouped=plan.groups is not None,
            is_time_ordered=plan.is_ordered,
        )
        is_partial = runs.interruption and len(runs.results) % self.options.fold_count
        return replace(
            self.empty_result,
            estimates=judgement.estimates,
            refusals=tuple(dict.fromkeys((*refusals, *late_refusals))),
            folds=f"{len(runs.results)} finished of {splitter}" if is_partial else str(splitter),
            structure=plan.reason,
            structure_option=plan.option if plan.alternative else "",
            notes=tuple(sorted(all_notes, key=lambda note: (note.place.sort_key, note.reason))),
        )

    def _measure_alternative(
        self, profiling_result: RunResult, plan: FoldPlan, measured: Sequence[estimates.ScoreSeries]
    ) -> tuple[list[estimates.ScoreSeries], list[Refusal]]:
        """Run one repeat of the other plausible plan. Return its series, or why it has none."""
        if plan.alternative is None or not measured:
            return [], []
        runs = _FoldRuns(plan.alternative)
        try:
            self._run_repeat(runs)
            if runs.interruption:
                return [], [runs.interruption]
            alternatives, refused = runs.collect_series(profiling_result)
            if refused and not alternatives:
                raise RefusalError(refused[0][1])
        except RefusalError as error:
            option = plan.alternative.option
            reason = f"{plan.reason}, but with {option} there is no score: {error.refusal.reason}"
            help_text = f"pass {plan.option} or {option}"
            return [], [Refusal(error.refusal.place, reason, help_text)]
        return alternatives, []

    def _needs_repeat(self, runs: _FoldRuns, judgement: verdicts.Judgement) -> bool:
        if runs.plan.is_ordered or runs.interruption:
            return False
        if self.options.repeats is not None:
            return runs.repeat_count < self.options.repeats
        is_inconclusive = any(estimate.gap == "inconclusive" for estimate in judgement.estimates)
        has_failed = any(estimate.too_optimistic for estimate in judgement.estimates)
        if is_inconclusive and not has_failed:
            return runs.repeat_count < MAX_INCONCLUSIVE_REPEATS
        return not judgement.is_clear and runs.repeat_count < MAX_UNCLEAR_REPEATS

    def _create_folds(self, plan: FoldPlan, repeat_index: int) -> Sequence[Fold]:
        row_count, classes = len(plan.row_ids), plan.classes
        if plan.test_start is not None:
            # Earlier rows are thinned equally, so that a split by fraction stays at the same time.
            indices, step = np.arange(row_count), self.options.fold_count
            return [
                Fold(np.setdiff1d(indices, removed), removed[removed >= plan.test_start])
                for removed in (indices[offset::step] for offset in range(step))
            ]
        if plan.is_ordered:
            # Only the later half is scored, so that every fold trains on at least half of the rows.
            test_size = max(row_count // (2 * self.options.fold_count), 1)
            splits = TimeSeriesSplit(self.options.fold_count, test_size=test_size).split(
                plan.row_ids
            )
            return [Fold(*split) for split in splits]
        if classes is not None:
            class_sizes = np.bincount(classes)
            is_rare = class_sizes[classes] < self.options.fold_count
            classes = np.where(is_rare, class_sizes.argmax(), classes)
        try:
            folds = create_outer_folds(
                row_count,
                labels=classes,
                groups=plan.groups,
                fold_count=self.options.fold_count,
                repeats=repeat_index + 1,
                random_state=self.options.seed,
            )
        except HarnessError as error:
            raise RefusalError(
                Refusal(Location(self.empty_result.script, 1), str(error), "lower --folds")
            ) from None
        return folds[-self.options.fold_count :]

    def _run_repeat(self, runs: _FoldRuns) -> None:
        """Run the script once per fold, and stop early if a run refuses all of its scores."""
        plan, folds = runs.plan, self._create_folds(runs.plan, runs.repeat_count)
        requests = (
            (
                replace(
                    self.request,
                    mode="fold",
                    fold_plan=replace(plan, alternative=None),
                    fold=(plan.row_ids[train], plan.row_ids[test]),
                    traces_leaks=index == runs.repeat_count == 0,
                ),
            )
            for index, (train, test) in enumerate(folds)
        )
        label = f"outer folds, repeat {runs.repeat_count + 1}"
        results = []
        stream = self.workers.iter_results(
            self.run_request, requests, total=len(folds), label=label
        )
        try:
            with closing(stream):  # type: ignore[type-var]
                for result in stream:
                    results.append(result)
                    if all(score.refusal for score in result.reported_scores):
                        break
        except RefusalError as error:
            runs.interruption, folds = error.refusal, folds[: len(results)]
        runs.folds += folds
        runs.results += results
        runs.repeat_count += bool(results)


def _describe_progress(refusal: Refusal, runs: _FoldRuns, profiling_result: RunResult) -> Refusal:
    """Add to `refusal` what had finished, which is too little for an estimate."""
    scores = [score for score in profiling_result.reported_scores if score.is_output]
    values = ", ".join(
        f"{score.metric} {score.value:.3g}" for score in scores[-_MAX_LISTED_SCORES:]
    )
    progress = f"the run on all rows ({values or 'no score'}) and {len(runs.results)} outer folds"
    return replace(refusal, reason=f"{refusal.reason}, after {progress}")
