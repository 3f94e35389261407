"""LG4xx: a model, parameter, epoch or threshold was chosen on the scored rows."""

from collections.abc import Iterable, Iterator

from leakguard.analysis.checks.claims import Claim
from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak, has_known_callers
from leakguard.analysis.domain.facts import Evaluation, EvaluationPurpose
from leakguard.analysis.domain.taints import MODEL_SELECTION_KINDS, NO_TAINTS, Taint, TaintKind

SAVED_MODEL_EFFECT = "this score decides which model is saved"
_RULES_BY_TAINT_KIND = {
    TaintKind.PARAMETER_SEARCH: ("LG401", "searches over every row of {data}"),
    TaintKind.MODEL_SELECTION: ("LG403", "selects the best candidate by a score"),
    TaintKind.EARLY_STOPPING: ("LG404", "selects the epoch by a score"),
}


def find_model_selection_leaks(
    evaluation_index: EvaluationIndex, evaluation: Evaluation
) -> Iterator[Leak]:
    for taint, code, effect in _find_selections(evaluation_index, evaluation):
        yield Leak(
            code,
            taint.site,
            _RULES_BY_TAINT_KIND[taint.kind][1],
            evaluation,
            effect,
            is_demoted=_is_validation_claim(evaluation_index, evaluation, taint),
        )


def _find_selections(
    evaluation_index: EvaluationIndex, evaluation: Evaluation
) -> Iterator[tuple[Taint, str, str]]:
    """Yield the taint, rule code and effect of each selection on the rows of `evaluation`."""
    facts = evaluation_index.facts

    def filter_untested(taints: Iterable[Taint]) -> list[Taint]:
        return [
            taint
            for taint in sorted(taints, key=lambda taint: (taint.site.timestamp, taint.kind.value))
            if taint.rows.overlaps(evaluation.rows)
            and not _is_selection_tested(evaluation_index, evaluation, taint)
        ]

    for taint in filter_untested(evaluation.get_taints(*MODEL_SELECTION_KINDS)):
        code = _RULES_BY_TAINT_KIND[taint.kind][0]
        yield taint, code, "then scores the best candidate on those rows"
    report_taints = evaluation_index.reported_scores.get(evaluation, NO_TAINTS)
    for taint in filter_untested(report_taints - evaluation.taints):
        if evaluation.purpose is not EvaluationPurpose.SEARCH:
            if evaluation not in facts.dispersion_evaluations and not _has_nested_result(
                evaluation_index
            ):
                yield taint, "LG403", "this score is the one reported"
        elif not evaluation_index.held_out_results and not facts.inconclusive_scores:
            yield taint, "LG402", "the best candidate's score is reported as the result"
    if _is_cross_validation_score(evaluation):
        return  # A model that is saved after a cross-validated search makes no claim of a score.
    for taint in filter_untested(facts.saved_selections - report_taints - evaluation.taints):
        is_selecting_score = evaluation in facts.selection_scores.get(taint.site, ()) or (
            evaluation.purpose is EvaluationPurpose.MONITORING and taint.site == evaluation.site
        )
        if is_selecting_score:
            yield taint, "LG404", SAVED_MODEL_EFFECT


def _is_cross_validation_score(evaluation: Evaluation) -> bool:
    """Return whether the call that scores `evaluation` also splits its rows into folds."""
    return evaluation.purpose is EvaluationPurpose.SEARCH or (
        evaluation.purpose is EvaluationPurpose.RESULT
        and any(taint.site == evaluation.site for taint in evaluation.training_taints)
    )


def _is_validation_claim(
    evaluation_index: EvaluationIndex, evaluation: Evaluation, selection_taint: Taint
) -> bool:
    """Return whether the code treats the scored rows as validation rows, and never as test rows."""
    claims = evaluation_index.claims.get_score_claims(evaluation)
    if _is_cross_validation_score(evaluation):
        is_search_score = (
            evaluation.purpose is EvaluationPurpose.SEARCH
            or selection_taint not in evaluation.taints
        )
        return Claim.TEST not in claims and is_search_score
    claims |= evaluation_index.claims.get_row_claims(evaluation)
    return Claim.TEST not in claims and (
        Claim.VALIDATION in claims or evaluation.purpose is EvaluationPurpose.MONITORING
    )


def _is_selection_tested(
    evaluation_index: EvaluationIndex, evaluation: Evaluation, selection_taint: Taint
) -> bool:
    """Choosing on validation rows is right when the program also scores a third set."""
    is_search_outside_validation = (
        selection_taint.kind is TaintKind.PARAMETER_SEARCH
        and evaluation.purpose is not EvaluationPurpose.SEARCH
    )
    if not has_known_callers(evaluation) and not is_search_outside_validation:
        return True
    return evaluation_index.has_independent_test(
        evaluation, selection_taint
    ) and not _has_unused_validation_set(evaluation_index, evaluation, selection_taint)


def _has_unused_validation_set(
    evaluation_index: EvaluationIndex, evaluation: Evaluation, selection_taint: Taint
) -> bool:
    """Return whether test rows select, and all other rows are validation rows, scored earlier.

    Rows that are first scored after the selection test it, whatever their name.
    """
    claims, results = evaluation_index.claims, evaluation_index.held_out_results
    earlier_row_sets = {
        other.rows
        for other in results
        if other.scored_at.timestamp < selection_taint.site.timestamp
    }

    def get_claims(score: Evaluation) -> set[Claim]:
        return claims.get_row_claims(score) or claims.get_score_claims(score)

    return get_claims(evaluation) == {Claim.TEST} and all(
        other.rows in earlier_row_sets and get_claims(other) == {Claim.VALIDATION}
        for other in results
        if not other.rows.overlaps(selection_taint.rows)
    )


def _has_nested_result(evaluation_index: EvaluationIndex) -> bool:
    return any(
        (selection_taints := evaluation.get_taints(*MODEL_SELECTION_KINDS))
        and not any(taint.rows.overlaps(evaluation.rows) for taint in selection_taints)
        for evaluation in evaluation_index.held_out_results
    )
