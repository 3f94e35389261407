"""Accounts for every evaluation that `check` sees: if it runs, it is measured or refused."""

from collections.abc import Collection, Iterable, Sequence

from leakguard.lint import Report
from leakguard.model.findings import Location
from leakguard.runtime.audit import causes
from leakguard.runtime.audit.estimates import ScoreSeries
from leakguard.runtime.audit.messages import ReportedScore
from leakguard.runtime.audit.results import Cause, Refusal

_PRINT_SCORE_HELP = "compute it with a metric function in the main thread, and print it"


def select_series(all_series: Sequence[ScoreSeries], report: Report) -> list[ScoreSeries]:
    """Return the scores that the script outputs, and the others that `check` calls evaluations."""
    locations = [verdict.location for verdict in report.verdicts]
    return [
        series
        for series in all_series
        if series.score.is_output
        or any(_has_overlap(location, locations) for location in _list_locations(series.score))
    ]


def reconcile_evaluations(
    report: Report,
    measured: Sequence[ScoreSeries],
    refused: Sequence[tuple[ReportedScore, Refusal]],
    executed_locations: Collection[Location],
) -> tuple[tuple[Refusal, ...], list[Cause]]:
    """Return all refusals, and a note for each evaluation that this run never executes."""
    refusals = [refusal for score, refusal in refused if score.is_output]
    notes = []
    scores = [series.score for series in measured]
    scores += [score for score, _ in refused if score.is_output]
    known_locations = {location for score in scores for location in _list_locations(score)}
    fit_locations = {location for score in scores for location in score.fit_locations}
    findings = causes.get_findings(report)
    for verdict in report.verdicts:
        location = verdict.location
        if _has_overlap(location, known_locations):
            continue
        if verdict.status == "unfollowed" and _has_overlap(location, fit_locations):
            continue  # `check` saw this model train, but not the score that the run found.
        errors = [] if verdict.is_provisional else causes.find_errors(location, findings)
        own_refusals = [
            refusal for score, refusal in refused if _has_overlap(location, _list_locations(score))
        ]
        if errors:
            reason = (
                f"audit cannot measure this evaluation, and `check` finds that it leaks: "
                f"{errors[0].message} ({errors[0].code}, line {errors[0].place.line})"
            )
            refusals.append(Refusal(location, reason, _PRINT_SCORE_HELP))
        elif own_refusals:
            refusals += own_refusals
        elif _has_overlap(location, executed_locations):
            reason = "`check` sees an evaluation here, but audit finds no score that comes from it"
            refusals.append(Refusal(location, reason, _PRINT_SCORE_HELP))
        else:
            notes.append(Cause(location, "this evaluation does not run, so it has no score"))
    return tuple(dict.fromkeys(refusals)), notes


def _list_locations(score: ReportedScore) -> list[Location]:
    return [score.scored_at, *score.source_locations]


def _has_overlap(location: Location, others: Iterable[Location]) -> bool:
    return any(causes.has_common_line(location, other) for other in others)
