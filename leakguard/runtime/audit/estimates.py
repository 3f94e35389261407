"""Aggregates the scores of all runs into one series per reported score."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.messages import FoldPlan, ReportedScore, RunResult
from leakguard.runtime.audit.results import Refusal, Shuffled
from leakguard.runtime.audit.scales import ScoreScale, get_score_properties, infer_scale
from leakguard.runtime.base.folds import Fold
from leakguard.runtime.base.intervals import Interval, compute_corrected_interval
from leakguard.runtime.base.sample_size import compute_effective_sample_size


@dataclass(frozen=True, eq=False)
class ScoreSeries:
    """A score of the run on all rows, and its counterpart in each of `folds`."""

    score: ReportedScore
    fold_scores: Sequence[ReportedScore]
    folds: Sequence[Fold]
    fold_plan: FoldPlan

    @cached_property
    def metric(self) -> str:
        """The metric's name. The fold runs identify hand-written metrics more reliably."""
        return Counter(score.metric for score in self.fold_scores).most_common(1)[0][0]

    @cached_property
    def real_scores(self) -> NDArray[np.float64]:
        return np.array([score.value for score in self.fold_scores])

    @cached_property
    def shadow_scores(self) -> NDArray[np.float64]:
        return np.array([score.shadow_score for score in self.fold_scores], dtype=float)

    @cached_property
    def honest(self) -> float:
        return float(self.shadow_scores.mean())

    @cached_property
    def sign(self) -> int:
        """1 if higher is better, or -1. With no evidence, any gap is assumed to be optimism."""
        votes = sum(
            1 if score.higher_is_better else -1
            for score in self.fold_scores
            if score.higher_is_better is not None
        )
        return 1 if (votes or self.real_scores.mean() - self.honest) >= 0 else -1

    @property
    def optimism(self) -> float:
        return self.sign * (self.score.value - self.honest)

    @cached_property
    def gaps(self) -> NDArray[np.float64]:
        """The optimism of the script within each outer fold."""
        return self.sign * (self.real_scores - self.shadow_scores)

    @property
    def is_total(self) -> bool:
        return any(score.is_total for score in self.fold_scores)

    @property
    def is_count(self) -> bool:
        values = (self.score.value, *self.real_scores)
        return self.is_total and all(float(value).is_integer() for value in values)

    @cached_property
    def scale(self) -> ScoreScale:
        values = np.array([self.score.value, *self.real_scores, *self.shadow_scores]).round(9)
        return infer_scale(
            self.metric, values, self.honest, is_higher_better=self.sign > 0, is_total=self.is_total
        )

    @cached_property
    def interval(self) -> Interval:
        """The 95% interval of `honest`."""
        metric, (low, high) = get_score_properties(self.metric), self.scale.bounds
        if low != 0 or not metric.is_fraction or self.scale.is_relative:
            return compute_corrected_interval(self.shadow_scores, self.folds, bounds=(low, high))
        sample_size = compute_effective_sample_size(
            metric.support, self.folds, labels=self.fold_plan.classes, groups=self.fold_plan.groups
        )
        start, end = compute_corrected_interval(
            (self.shadow_scores / high).clip(0, 1),
            self.folds,
            bounds=(0, 1),
            is_proportion=True,
            sample_size=sample_size,
        )
        return start * high, end * high


def _group_scores_by_key(run_result: RunResult) -> dict[tuple[int, str], list[ReportedScore]]:
    scores_by_key: dict[tuple[int, str], list[ReportedScore]] = {}
    for score in run_result.reported_scores:
        scores_by_key.setdefault(score.key, []).append(score)
    return scores_by_key


def get_new_failure(run_result: RunResult, profiling_result: RunResult) -> Refusal | None:
    """Return the failure of a fold's `run_result`, unless the run on all rows fails there too."""
    failure, known_failure = run_result.failure, profiling_result.failure
    if failure is None or (known_failure and known_failure.place == failure.place):
        return None
    if failure.traceback:
        return failure
    reason = f"the script fails when some rows are held out: {failure.reason}"
    return replace(failure, reason=reason, help="do not rely on particular rows or on their number")


def _match_scores(
    profiling_result: RunResult, run_results: Sequence[RunResult]
) -> list[tuple[ReportedScore, list[ReportedScore]]]:
    """Pair each score of `profiling_result` with its counterparts in `run_results`.

    If a site reports a different number of scores in different runs, as a "new best" message does,
    only its last score is used, unless a run failed before it reached that score.
    """
    grouped_runs = [_group_scores_by_key(run_result) for run_result in run_results]
    counterparts = {}
    for key, scores in _group_scores_by_key(profiling_result).items():
        scores_by_run = [
            run[key]
            for run, run_result in zip(grouped_runs, run_results, strict=True)
            if key in run
            and (len(run[key]) == len(scores) or not get_new_failure(run_result, profiling_result))
        ]
        has_fixed_count = all(len(run_scores) == len(scores) for run_scores in scores_by_run)
        for index in range(len(scores)) if has_fixed_count else (-1,):
            counterparts[id(scores[index])] = [run_scores[index] for run_scores in scores_by_run]
    return [
        (score, counterparts[id(score)])
        for score in profiling_result.reported_scores
        if id(score) in counterparts
    ]


def collect_series(
    profiling_result: RunResult,
    run_results: Sequence[RunResult],
    folds: Sequence[Fold],
    fold_plan: FoldPlan,
) -> tuple[list[ScoreSeries], list[tuple[ReportedScore, Refusal]]]:
    """Return the series of each measured score, and the refusal of each other score."""
    measured, refused = [], []
    failures = (get_new_failure(run_result, profiling_result) for run_result in run_results)
    failure = next(filter(None, failures), None)
    for score, fold_scores in _match_scores(profiling_result, run_results):
        is_reached = not score.is_output or all(
            score.key[0] in run_result.output_site_ids for run_result in run_results
        )
        if is_reached and not fold_scores and not failure:
            continue  # The label-permuted rows showed that it does not depend on the labels.
        refusal = next((other.refusal for other in fold_scores if other.refusal), None)
        if refusal is None and len(fold_scores) < len(folds):
            if "[" in score.metric and not failure:
                continue  # The class is missing from the script's own test rows in some fold.
            reason = "this score is reported in some outer folds but not in others"
            refusal = failure or Refusal(score.reported_at, reason, "report it unconditionally")
        if refusal:
            refused.append((score, refusal))
        else:
            measured.append(ScoreSeries(score, fold_scores, folds, fold_plan))
    return measured, refused


def remove_duplicates(all_series: Sequence[ScoreSeries]) -> list[ScoreSeries]:
    """Keep the first of equal series, at the index of the last. Prefer one that is output."""
    distinct: dict[object, ScoreSeries] = {}
    for series in all_series:
        values = np.round([series.score.value, *series.real_scores, *series.shadow_scores], 9)
        key = values.tobytes(), np.sort(series.score.row_ids).tobytes()
        first = distinct.pop(key, series)
        distinct[key] = first if first.score.is_output else series
    return list(distinct.values())


def summarize_shuffled_runs(
    profiling_result: RunResult, run_results: Sequence[RunResult]
) -> tuple[Shuffled, ...]:
    assert profiling_result.fold_plan
    chance_levels = {
        score.metric: get_metric(score.metric).chance for score in profiling_result.reported_scores
    }
    if (classes := profiling_result.fold_plan.classes) is not None:
        chance_levels["accuracy"] = float(np.bincount(classes).max() / len(classes))
        chance_levels["balanced_accuracy"] = 1 / len(np.unique(classes))
    summaries = (
        Shuffled(
            score.scored_at,
            score.metric,
            score.value,
            float(np.mean([shuffled.value for shuffled in shuffled_scores])),
            chance_levels[score.metric] if abs(score.value) <= 1 else None,
        )
        for score, shuffled_scores in _match_scores(profiling_result, run_results)
        if score.is_output and len(shuffled_scores) == len(run_results)
    )
    return tuple(
        dict.fromkeys(
            summary for summary in summaries if math.isfinite(summary.shuffled + summary.reported)
        )
    )
