"""Decides what each gap between a reported and an honest score is attributed to."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leakguard.lint import Report
from leakguard.model.findings import Finding
from leakguard.runtime.audit import causes
from leakguard.runtime.audit.estimates import ScoreSeries, remove_duplicates
from leakguard.runtime.audit.results import GAP_KINDS, Alternative, AuditEstimate, GapKind
from leakguard.runtime.base.intervals import (
    compute_corrected_interval,
    compute_corrected_standard_error,
    compute_critical_value,
)

# Thresholds in units of the score's scale: for a bounded score, and relative to an error.
_NEGLIGIBLE_GAP = 0.02
_LARGE_GAPS = (0.05, 0.1)
_MAX_STANDARD_ERRORS = (0.035, 0.1)
_MAX_BINOMIAL_ERROR = 0.02
_ONE_SIDED_LEVEL = 0.95
_TRAINING_CAPTION_PATTERN = re.compile(r"train|in.sample|resubstitution|apparent", re.IGNORECASE)


class Judgement(NamedTuple):
    estimates: tuple[AuditEstimate, ...]
    is_clear: bool
    """Whether more repeats are unlikely to change a verdict or move an honest score far."""


def judge_scores(
    all_series: Sequence[ScoreSeries],
    alternatives: Sequence[ScoreSeries],
    report: Report,
    max_optimism: float,
) -> Judgement:
    """Return one estimate for each distinct series of `all_series`.

    `alternatives` are the same scores under the other plausible structure of the rows.
    """
    findings = causes.get_findings(report)
    distinct_series = remove_duplicates(all_series)
    alternatives_by_score = {id(series.score): series for series in alternatives}
    held_out_models = {series.score.model for series in all_series if not _has_model_leak(series)}
    estimates: dict[ScoreSeries, AuditEstimate] = {}
    is_clear = True
    for group in _group_by_predictions(distinct_series):
        group = [series for series in group if not series.is_count] or group
        members = []
        for series in group:
            estimate = _judge_score(series, findings, max_optimism)
            if _is_training_score(series, held_out_models):
                estimate = _clear_verdict(estimate, "training")
            elif not series.score.is_output and _is_cleared_by_check(series, report):
                estimate = _clear_verdict(estimate, "unreported")
            if alternative := alternatives_by_score.get(id(series.score)):
                estimate = _add_alternative(estimate, series, alternative, max_optimism)
            members.append(estimate)
        estimates |= zip(group, _unify_verdicts(members), strict=True)
        is_clear &= _is_clear(group, members, max_optimism)
    ordered_estimates = (estimates[series] for series in distinct_series if series in estimates)
    return Judgement(tuple(ordered_estimates), is_clear)


def _group_by_predictions(all_series: Sequence[ScoreSeries]) -> list[list[ScoreSeries]]:
    """Group the scores of one model on the same rows. Each visit of a loop is a new group."""
    groups: dict[object, list[ScoreSeries]] = defaultdict(list)
    visit_counts: Counter[object] = Counter()
    for series in all_series:
        score = series.score
        key = score.fit_key, score.is_output, np.sort(score.row_ids).tobytes()
        visit_counts[key, score.scored_at, series.metric] += 1
        groups[key, visit_counts[key, score.scored_at, series.metric]].append(series)
    return list(groups.values())


def _has_model_leak(series: ScoreSeries) -> bool:
    return any(leak.kind == "model" for leak in series.fold_scores[0].leaks)


def _is_training_score(series: ScoreSeries, held_out_models: set[str]) -> bool:
    """Return whether the score is on exactly the training rows, and claims nothing more."""
    return any(leak.is_training_score for leak in series.fold_scores[0].leaks) and (
        series.score.model in held_out_models
        or bool(_TRAINING_CAPTION_PATTERN.search(series.score.caption))
    )


def _is_cleared_by_check(series: ScoreSeries, report: Report) -> bool:
    """Return whether `check` follows the score and finds no error, as for a validation score."""
    location = series.score.scored_at
    return not causes.find_errors(location, causes.get_findings(report)) and not any(
        verdict.status == "unfollowed" and causes.has_common_line(verdict.location, location)
        for verdict in report.verdicts
    )


def _clear_verdict(estimate: AuditEstimate, gap: GapKind) -> AuditEstimate:
    return replace(estimate, gap=gap, causes=(), harmless=(), too_optimistic=False)


def _compute_split_variance(series: ScoreSeries) -> float:
    """Return the variance of the script's own score from the choice of its test rows."""
    row_ratio = len(series.folds[0].test) / max(len(series.score.row_ids), 1)
    return float(series.shadow_scores.var(ddof=1)) * row_ratio


def _has_fixed_test_rows(series: ScoreSeries) -> bool:
    """Return whether every run tests the same few rows, so that their luck is in every gap."""
    row_ids = series.score.row_ids
    if not 0 < len(row_ids) < 0.6 * len(series.fold_plan.row_ids):
        return False
    return bool(np.isin(series.fold_scores[0].row_ids, row_ids).mean() > 0.8)


def _compute_gap_error(series: ScoreSeries, *, is_conditional: bool) -> float:
    """Return the standard error of the mean gap.

    Without a leak, the script's test rows and the held-out rows are exchangeable, so the expected
    gap is 0 on this very data set. The error that `is_conditional` on the data therefore needs no
    correction for correlated folds, and shrinks with every repeat.
    """
    if series.fold_plan.is_ordered:
        return compute_corrected_standard_error(series.gaps, series.folds)
    variance = (
        series.gaps.var(ddof=1) / len(series.gaps)
        if is_conditional
        else compute_corrected_standard_error(series.gaps, series.folds) ** 2
    )
    return math.sqrt(variance + _has_fixed_test_rows(series) * _compute_split_variance(series))


def _judge_score(
    series: ScoreSeries, findings: Sequence[Finding], max_optimism: float
) -> AuditEstimate:
    score, optimism, bias = series.score, series.optimism, float(series.gaps.mean())
    candidates = causes.find_candidate_causes(
        score, series.fold_scores[0].leaks, findings, series.fold_plan
    )
    suspects = causes.select_suspects(candidates)
    is_certain = any(suspect.is_certain for suspect in suspects)
    allowed = max_optimism * series.scale.unit
    large = max(allowed, _LARGE_GAPS[series.scale.is_relative] * series.scale.unit)
    error = _compute_gap_error(series, is_conditional=bool(suspects))
    # With no suspect, only a two-sided test on the corrected error can fail the script.
    noise = error * (
        compute_critical_value(len(series.gaps), _ONE_SIDED_LEVEL)
        if suspects
        else compute_critical_value(min(len(series.gaps), 5))
    )
    margin = bias - noise
    if is_certain and bias > optimism / 2:
        beyond_interval = min(series.sign * (score.value - bound) for bound in series.interval)
        margin = max(margin, min(beyond_interval, bias))
    too_optimistic = bool(min(optimism, margin) > allowed)
    if too_optimistic and not suspects:
        # The run did not see these lines learn, so it cannot show that they read no label.
        observed_lines = [leak.cause.place for leak in series.fold_scores[0].leaks]
        suspects = [
            candidate
            for candidate in candidates
            if not any(
                causes.has_common_line(candidate.cause.place, line) for line in observed_lines
            )
        ]
    gap: GapKind
    if too_optimistic:
        gap = "leak" if suspects else "unexplained"
    elif (
        suspects
        and optimism > large
        and bias > allowed
        and (is_certain or margin > 0 or bias > max(large, error))
    ):
        gap = "inconclusive"
    elif suspects and margin > 0 and optimism <= large and min(optimism, bias) > allowed / 2:
        gap = "leak"
    else:
        gap = _classify_unattributed_gap(series, noise)
    is_blamed = gap in ("leak", "inconclusive")
    coded_causes = tuple(candidate.cause for candidate in candidates if candidate.cause.code)
    return AuditEstimate(
        place=score.scored_at,
        shown_at=score.reported_at,
        caption=score.caption,
        metric=series.metric,
        model=score.model,
        reported=score.value,
        honest=series.honest,
        interval=series.interval,
        fold_scores=tuple(series.shadow_scores.tolist()),
        optimism=optimism,
        higher_is_better=series.sign > 0,
        bias=bias,
        bias_interval=compute_corrected_interval(series.gaps, series.folds),
        gap=gap,
        causes=tuple(suspect.cause for suspect in suspects) if is_blamed else (),
        harmless=() if is_blamed or too_optimistic else coded_causes,
        too_optimistic=too_optimistic,
    )


def _classify_unattributed_gap(series: ScoreSeries, noise: float) -> GapKind:
    """Return "luck" only if the gap is within the spread of the folds, and does not recur."""
    size = abs(series.optimism)
    if size <= _NEGLIGIBLE_GAP * series.scale.unit:
        return "none"
    reproduced_size = math.copysign(1, series.optimism) * float(series.gaps.mean())
    if reproduced_size > max(noise, size / 2):
        return "pessimistic" if series.optimism < 0 else "unexplained"
    spread = math.sqrt(max(series.gaps.var(ddof=1), _compute_split_variance(series)))
    is_explained = reproduced_size <= size / 2 or _has_fixed_test_rows(series)
    return "luck" if is_explained and size <= 4 * spread else "noise"


def _add_alternative(
    estimate: AuditEstimate, series: ScoreSeries, alternative: ScoreSeries, max_optimism: float
) -> AuditEstimate:
    """Add the score under the other structure, and blame no line for a gap that depends on it."""
    estimate = replace(
        estimate,
        alternative=Alternative(
            alternative.fold_plan.option, alternative.honest, alternative.interval
        ),
    )
    better, worse = sorted((series, alternative), key=lambda other: -series.sign * other.honest)
    difference = abs(better.honest - worse.honest)
    large = max(max_optimism, _LARGE_GAPS[series.scale.is_relative]) * series.scale.unit
    error = math.hypot(*(_compute_mean_error(other) for other in (better, worse)))
    optimism = series.sign * (series.score.value - worse.honest)
    depends_on_structure = min(optimism, difference) > large and difference > 2 * error
    has_large_gap = estimate.too_optimistic or estimate.gap == "inconclusive"
    if estimate.gap in ("training", "unreported") or (has_large_gap and series is better):
        return estimate  # The verdict holds for both structures.
    if estimate.causes and estimate.too_optimistic and better.gaps.mean() > large:
        return estimate
    return _clear_verdict(estimate, "structure") if depends_on_structure else estimate


def _compute_mean_error(series: ScoreSeries) -> float:
    return float(series.shadow_scores.std(ddof=1)) / math.sqrt(len(series.folds))


def _compute_binomial_error(series: ScoreSeries) -> float:
    """Return the standard error that the number of held-out rows implies, in units of the scale.

    The spread of a few folds often underestimates it. It is 0 for a score that is no proportion.
    """
    low, high = series.scale.bounds
    if low != 0 or series.scale.is_relative or not 0 <= series.honest <= high < math.inf:
        return 0.0
    proportion = series.honest / high
    return math.sqrt(proportion * (1 - proportion) / sum(len(fold.test) for fold in series.folds))


def _unify_verdicts(estimates: list[AuditEstimate]) -> list[AuditEstimate]:
    """Give all metrics of the same predictions the most severe of their verdicts."""
    worst = min(
        reversed(estimates),
        key=lambda other: (
            not other.too_optimistic,
            other.gap != "inconclusive",
            GAP_KINDS.index(other.gap),
        ),
    )
    return [
        replace(estimate, gap=worst.gap, causes=worst.causes, harmless=worst.harmless)
        for estimate in estimates
    ]


def _is_clear(
    group: Sequence[ScoreSeries], estimates: Sequence[AuditEstimate], max_optimism: float
) -> bool:
    if all(estimate.gap in ("training", "unreported") for estimate in estimates):
        return True
    is_precise = any(
        _compute_mean_error(series)
        <= _MAX_STANDARD_ERRORS[series.scale.is_relative] * series.scale.unit
        for series in group
    )
    if any(estimate.too_optimistic for estimate in estimates):
        return is_precise
    is_precise &= min(map(_compute_binomial_error, group)) <= _MAX_BINOMIAL_ERROR
    return is_precise and not any(
        estimate.gap == "inconclusive"
        or (
            min(estimate.optimism, estimate.bias) > max_optimism * series.scale.unit
            and estimate.gap in ("leak", "unexplained", "noise")
        )
        for series, estimate in zip(group, estimates, strict=True)
    )
