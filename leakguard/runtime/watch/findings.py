"""Converts the evaluations of a run to findings. One score can exempt another's leak."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from leakguard.model.findings import Finding, TrailStep
from leakguard.runtime.watch.classification import WatchEvaluation, WatchLeak
from leakguard.runtime.watch.sites import BytecodeSite

_FIXED_LABELS_BY_CODE = {
    "LG402": "that score is the only result",
    "LG403": "the best candidate is never scored on other rows",
    "LG501": "the model is scored here",
}
_MAX_PROXIES = 5
_TUNING_CODES = ("LG401", "LG404")


@dataclass(slots=True)
class _LeakCounts:
    """The totals for one rule code at one site, over all executions."""

    leaks: dict[WatchLeak, None] = field(default_factory=dict)
    leaked_row_counts: Counter[BytecodeSite] = field(default_factory=Counter)
    scored_row_counts: Counter[BytecodeSite] = field(default_factory=Counter)
    is_demoted: bool = True


class _WatchExemptions:
    """The leaks that the held-out scores of a run exempt."""

    def __init__(self, evaluations: Sequence[WatchEvaluation]) -> None:
        held_out = [evaluation for evaluation in evaluations if evaluation.is_held_out]
        self._tested_fit_ids = {evaluation.fit_id for evaluation in held_out}
        self._tested_selection_sites = {
            site
            for evaluation in held_out
            for site in evaluation.selection_sites - _get_leak_sites(evaluation, _TUNING_CODES)
        }
        selection_checksums = {
            evaluation.row_checksum
            for evaluation in evaluations
            if _get_leak_sites(evaluation, ["LG403"])
        }
        self._has_independent_test_rows = any(
            evaluation.row_checksum not in selection_checksums for evaluation in held_out
        )

    def resolve_code(self, leak: WatchLeak, evaluation: WatchEvaluation) -> str | None:
        """Return the code to report for `leak`, or None if an independent test score exempts it."""
        if leak.code in _TUNING_CODES and leak.site in self._tested_selection_sites:
            return None
        if leak.code in ("LG402", "LG403") and self._has_independent_test_rows:
            return None
        has_held_out_score = evaluation.fit_id in self._tested_fit_ids or (
            evaluation.is_whole_training_set and bool(self._tested_fit_ids)
        )
        if evaluation.is_training_score and has_held_out_score and leak.code != "LG501":
            return "LG304"
        return leak.code


def _get_leak_sites(evaluation: WatchEvaluation, codes: Sequence[str]) -> set[BytecodeSite]:
    return {leak.site for leak in evaluation.leaks if leak.code in codes}


def build_findings(
    evaluations: Sequence[WatchEvaluation], *, allows_training_scores: bool
) -> list[Finding]:
    """Return one finding for each site and rule code, including notes.

    With `allows_training_scores`, a finding is a note if it affects only scores on exactly the
    training rows.
    """
    leaky_evaluations = [evaluation for evaluation in evaluations if evaluation.leaks]
    exemptions = _WatchExemptions(evaluations if leaky_evaluations else ())
    leak_counts: dict[tuple[str, BytecodeSite], _LeakCounts] = defaultdict(_LeakCounts)
    for evaluation in leaky_evaluations:
        for leak, count in evaluation.leaks.items():
            if code := exemptions.resolve_code(leak, evaluation):
                counts = leak_counts[code, leak.site]
                counts.leaks[leak] = None
                counts.is_demoted &= (
                    allows_training_scores and evaluation.is_whole_training_set and code != "LG501"
                )
                counts.leaked_row_counts[evaluation.site] += count
                counts.scored_row_counts[evaluation.site] += evaluation.row_count
    findings = (_create_finding(code, site, counts) for (code, site), counts in leak_counts.items())
    return sorted(findings, key=lambda finding: (finding.place.sort_key, finding.code))


def _create_finding(code: str, site: BytecodeSite, counts: _LeakCounts) -> Finding:
    leaks = list(counts.leaks)[: _MAX_PROXIES if code == "LG501" else 1]
    action = "; ".join(leak.action for leak in leaks)
    steps = []
    for scoring_site, count in counts.leaked_row_counts.items():
        row_summary = (
            f"{count:,} of the {counts.scored_row_counts[scoring_site]:,} rows scored here"
        )
        label = _FIXED_LABELS_BY_CODE.get(code) or f"{row_summary} {leaks[0].effect}"
        # A report shows only one label per location.
        if scoring_site == site and code != "LG501":
            action += f"; {label}"
        steps.append(TrailStep(scoring_site.location, label))
    cause = TrailStep(site.location, action)
    return Finding(code, cause, tuple(steps), (cause, steps[0]), counts.is_demoted)
