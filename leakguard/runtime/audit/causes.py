"""Attributes optimism to lines, by combining static findings with leaks observed at run time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leakguard.lint import ConfigError, Options, Report, lint
from leakguard.model.findings import Finding, Location
from leakguard.model.rules import RULES
from leakguard.runtime.audit.messages import FoldPlan, ObservedLeak, ReportedScore
from leakguard.runtime.audit.results import Cause, Refusal, RefusalError

_TARGET_STATISTIC_CODE = "LG502"
_RULE_CODES_BY_KIND = {
    "feature_selection": "LG101",
    "model": "LG301",
    "duplicates": "LG302",
    "model_selection": "LG403",
}


@dataclass(frozen=True)
class CandidateCause:
    cause: Cause
    is_certain: bool
    """Whether the line is known to leak the scored rows, or their labels, into training."""
    uses_labels: bool


def run_check(script: Path) -> Report:
    try:
        return lint([script], Options(use_baseline=False, cache=False))
    except ConfigError as error:
        raise RefusalError(Refusal(Location(str(script), 1), str(error))) from None


def get_findings(report: Report) -> Sequence[Finding]:
    """Return the findings of `check`, including suppressed and baselined ones, but no notes."""
    return [
        finding for finding in (*report.findings, *report.suppressed) if finding.severity != "note"
    ]


def has_common_line(left: Location, right: Location) -> bool:
    return (left.path, left.cell) == (right.path, right.cell) and max(left.line, right.line) <= min(
        left.end_line or left.line, right.end_line or right.line
    )


def _reaches_evaluation(finding: Finding, location: Location) -> bool:
    return any(has_common_line(step.location, location) for step in finding.evaluations)


def find_errors(location: Location, findings: Sequence[Finding]) -> list[Finding]:
    """Return the errors among `findings` that reach the evaluation at `location`."""
    return [
        finding
        for finding in findings
        if finding.severity == "error" and _reaches_evaluation(finding, location)
    ]


def _get_line_key(location: Location) -> tuple[str, int | None, int]:
    return location.path, location.cell, location.line


def require_no_leak_before_split(
    findings: Sequence[Finding], locations_before_split: Collection[Location]
) -> None:
    """Raise `RefusalError` if a target or selection error is in `locations_before_split`.

    Those lines generate the inline data, so their leak would affect the held-out rows too.
    """
    lines = set(map(_get_line_key, locations_before_split))
    for finding in findings:
        if (
            finding.severity == "error"
            and finding.family in ("target", "selection")
            and _get_line_key(finding.place) in lines
        ):
            reason = f"{finding.message} ({finding.code}), before any row can be held out"
            raise RefusalError(Refusal(finding.place, reason, finding.help))


def find_candidate_causes(
    score: ReportedScore,
    leaks: Collection[ObservedLeak],
    findings: Sequence[Finding],
    fold_plan: FoldPlan,
) -> list[CandidateCause]:
    """Return the candidate causes of the optimism of `score`, at most one per line.

    `findings` supply the rule code. `leaks`, observed at run time, show which lines reach `score`.
    """
    observed_leaks = {
        _get_line_key(leak.cause.place): leak for leak in sorted(leaks, key=_get_leak_priority)
    }
    candidates = {line: _create_candidate_cause(leak) for line, leak in observed_leaks.items()}
    confirmed = {}
    for finding in sorted(findings, key=lambda finding: finding.severity == "error"):
        line = _get_line_key(finding.place)
        leak = observed_leaks.get(line)
        if leak is None and not (
            finding.family in ("tuning", "preprocessing")
            and _reaches_evaluation(finding, score.scored_at)
        ):
            continue
        is_error = finding.severity == "error"
        if leak and leak.uses_labels and leak.kind == "statistic" and not is_error:
            rule = RULES[_TARGET_STATISTIC_CODE]  # The analyser missed that it reads the labels.
            cause = Cause(finding.place, rule.message, _TARGET_STATISTIC_CODE)
            confirmed[line] = CandidateCause(cause, True, True)
            continue
        reason = leak.cause.reason if leak and leak.kind != "statistic" else finding.message
        confirmed[line] = CandidateCause(
            Cause(finding.place, reason, finding.code),
            is_error or bool(leak and candidates[line].is_certain),
            is_error or bool(leak and leak.uses_labels),
        )
    if any(candidate.is_certain for candidate in confirmed.values()):
        # The run taints every step of a statistic that the analyser reports once.
        candidates = {
            line: candidate
            for line, candidate in candidates.items()
            if candidate.is_certain
            and candidate.cause.code not in {other.cause.code for other in confirmed.values()}
        }
    candidates |= confirmed
    if fold_plan.dependence_cause:
        candidates[_get_line_key(fold_plan.dependence_cause.place)] = CandidateCause(
            fold_plan.dependence_cause, True, True
        )
    return sorted(candidates.values(), key=lambda candidate: candidate.cause.place.sort_key)


def _get_leak_priority(leak: ObservedLeak) -> tuple[bool, bool, tuple[str, int, int, int]]:
    return leak.kind != "statistic", leak.uses_labels, leak.cause.place.sort_key


def _create_candidate_cause(leak: ObservedLeak) -> CandidateCause:
    cause = replace(leak.cause, code=_RULE_CODES_BY_KIND.get(leak.kind))
    return CandidateCause(
        cause, leak.kind in ("feature_selection", "model", "duplicates", "filter"), leak.uses_labels
    )


def select_suspects(candidates: Sequence[CandidateCause]) -> list[CandidateCause]:
    """Return the candidates that a gap can be attributed to: the certain ones, if there are any.

    A statistic that reads no label, such as a scaler's, is never a suspect.
    """
    return [candidate for candidate in candidates if candidate.is_certain] or [
        candidate for candidate in candidates if candidate.uses_labels
    ]
