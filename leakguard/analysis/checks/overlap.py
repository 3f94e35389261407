"""LG3xx: the model was trained on the scored rows, or on duplicates of them."""

from collections.abc import Iterator

from leakguard.analysis.checks.claims import Claim
from leakguard.analysis.checks.evaluation_index import (
    EvaluationIndex,
    Leak,
    has_known_callers,
    is_training_score,
    iter_train_test_pairs,
)
from leakguard.analysis.domain.facts import Evaluation, EvaluationPurpose
from leakguard.analysis.domain.partitions import EXPANSION_KINDS, Partition, PartitionKind
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import Taint, TaintKind


def find_training_overlaps(
    evaluation_index: EvaluationIndex, evaluation: Evaluation
) -> Iterator[Leak]:
    is_scored = evaluation_index.is_scored(evaluation)
    search_sites = {taint.site for taint in evaluation.get_taints(TaintKind.PARAMETER_SEARCH)}
    for taint in evaluation.training_taints:
        if not taint.rows.overlaps(evaluation.rows):
            continue
        is_unintended = _is_intended_as_held_out(evaluation_index, evaluation, taint)
        if is_scored and is_unintended and taint.site in search_sites:
            continue  # LG401 reports this more specifically.
        code = "LG304" if is_scored else "LG309"
        if is_scored and (is_unintended or _is_sole_reported_score(evaluation_index, evaluation)):
            code = "LG301"
        effect = "then scores it on" if is_scored else "then predicts"
        rows_description = (
            "the same rows" if is_training_score(evaluation) else "some of those rows"
        )
        effect = f"{effect} {rows_description}"
        yield Leak(code, taint.site, "trains on {data}", evaluation, effect, rows=taint.rows)
    for taint in evaluation.get_taints(TaintKind.CROSS_FOLD_TRAINING) if is_scored else ():
        if taint.rows.overlaps(evaluation.rows):
            cause = "continues training a model that was created before the loop"
            yield Leak(
                "LG303",
                taint.site,
                cause,
                evaluation,
                "scores rows that it was trained on in other folds",
            )


def is_intended_training_score(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> bool:
    return is_training_score(evaluation) or any(
        taint.rows.overlaps(evaluation.rows)
        and not _is_intended_as_held_out(evaluation_index, evaluation, taint)
        for taint in evaluation.training_taints
    )


def _is_intended_as_held_out(
    evaluation_index: EvaluationIndex, evaluation: Evaluation, taint: Taint
) -> bool:
    """Return whether the code treats the rows as held out, rather than as a training score."""
    rows, training_rows = evaluation.rows, taint.rows
    if (
        evaluation.purpose is EvaluationPurpose.MONITORING
        and evaluation not in evaluation_index.reported_scores
    ):
        return False
    claims = evaluation_index.claims
    if not training_rows.is_superset_of(rows):
        return not rows.is_superset_of(training_rows) or (
            evaluation_index.is_scored(evaluation)
            and not is_training_score(evaluation)
            and not any(other.rows.is_superset_of(rows) for other in evaluation.training_taints)
            and Claim.TRAINING
            not in claims.get_score_claims(evaluation) | claims.get_row_claims(evaluation)
        )
    row_claims = claims.get_row_claims(evaluation)
    if Claim.TRAINING not in row_claims and (
        Claim.TEST in row_claims
        if rows.is_superset_of(training_rows)
        else row_claims or _is_concatenated_into(rows, training_rows)
    ):
        return claims.get_score_claims(evaluation) != {Claim.TRAINING}
    partitions = [
        partition
        for partition in rows.partitions
        if partition.kind in (PartitionKind.RANDOM, PartitionKind.POSITION, PartitionKind.MASK)
    ]
    if any(
        partition.is_held_out and partition not in training_rows.partitions
        for partition in partitions
    ):
        return True
    is_test_side = (
        bool(partitions)
        and partitions[-1].is_held_out
        and partitions[-1].kind is PartitionKind.RANDOM
    )
    return is_test_side and not any(
        taint in held_out.taints for held_out in evaluation_index.held_out_evaluations
    )


def _is_concatenated_into(rows: RowSet, training_rows: RowSet) -> bool:
    """Return whether `rows` have their own source, which was appended to the training rows."""
    return all(subset.source is not training_rows.source for subset in rows.subsets)


def _is_sole_reported_score(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> bool:
    """Return whether the training score `evaluation` is presented as the model's result."""
    facts = evaluation_index.facts
    has_other_result = (
        facts.inconclusive_scores
        or facts.has_builtin_estimate
        or any(
            # A held-out score of another instance counts, since a final model is often refitted.
            held_out.prediction.model_name in ("", evaluation.prediction.model_name)
            or not is_training_score(evaluation)
            for held_out in evaluation_index.held_out_evaluations
        )
    )
    return (
        not has_other_result
        and evaluation in evaluation_index.reported_scores
        and has_known_callers(evaluation)
        and evaluation_index.claims.get_score_claims(evaluation) != {Claim.TRAINING}
    )


def find_expansions_before_split(
    evaluation: Evaluation, kind: PartitionKind
) -> Iterator[tuple[Partition, Partition]]:
    """Yield each expansion of `kind`, with the later split that separates its output rows."""
    for scored_subset, training_subset, partitions in iter_train_test_pairs(evaluation):
        if any(
            partition.kind is PartitionKind.MASK or (partition.split and partition.split.is_grouped)
            for partition in partitions
        ):
            continue
        earlier_partitions = scored_subset.partitions[
            : scored_subset.partitions.index(partitions[0])
        ]
        expansions = [
            expansion
            for expansion in earlier_partitions
            if expansion.kind in EXPANSION_KINDS and expansion in training_subset.partitions
        ]
        label_rows = evaluation.prediction.label_rows
        if (
            not expansions
            and label_rows
            and ~partitions[0] in (label_partitions := label_rows.subsets[0].partitions)
        ):
            expansions = list(label_partitions[: label_partitions.index(~partitions[0])])
        yield from (
            (expansion, partitions[0]) for expansion in expansions if expansion.kind is kind
        )


def find_duplicate_row_leaks(evaluation: Evaluation) -> Iterator[Leak]:
    for expansion, _ in find_expansions_before_split(evaluation, PartitionKind.DUPLICATION):
        if expansion.split:
            cause = "duplicates rows of {data} before the split"
            effect = "scores rows whose duplicates were trained on"
            yield Leak("LG302", expansion.split.site, cause, evaluation, effect)
