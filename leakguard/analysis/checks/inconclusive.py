"""The reasons why an evaluation without a leak is not known to be clean."""

from itertools import product

from leakguard.analysis.checks.evaluation_index import EvaluationIndex
from leakguard.analysis.checks.features import get_effective_taint_rows
from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import (
    UNDEFINED_HELP,
    UNDEFINED_REASON,
    Evaluation,
    Facts,
    Inconclusive,
)
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.row_sets import OverlapResult
from leakguard.analysis.domain.taints import MODEL_SELECTION_KINDS, Taint, TaintKind

_TRAINING_HELP = (
    "check the program that trains the model too, and save and load the model under one path"
)
_PARAMETER_HELP = "check a program that calls this function, such as its entry point or a test"
_SUBSET_HELP = "select both subsets by one split, or by a mask or index and its complement"
_INFLATING_TAINT_KINDS = (
    TaintKind.TRAINING,
    TaintKind.CROSS_FOLD_TRAINING,
    TaintKind.STATISTIC,
    TaintKind.PROJECTION,
    TaintKind.FEATURE_SELECTION,
    TaintKind.TARGET_ENCODING,
    *MODEL_SELECTION_KINDS,
)


def find_inconclusive_reason(
    evaluation_index: EvaluationIndex, evaluation: Evaluation
) -> Inconclusive | None:
    """Return the first reason why `evaluation` is inconclusive, or None if there is none."""
    facts = evaluation_index.facts
    return (
        facts.unhandled_syntax
        or _find_unknown_training(facts, evaluation)
        or _find_unknown_wrapper(facts, evaluation)
        or _find_unknown_rows(facts, evaluation)
        or _find_unknown_learning(facts, evaluation)
        or _find_unknown_source(facts, evaluation)
        or _find_unknown_search(facts, evaluation)
    )


def _find_unknown_search(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    *_, outermost_site = evaluation.site.iter_call_stack()
    site = facts.objective_sites.get(outermost_site)
    reason = "cannot determine what {name} ({location}) selects by this score"
    return Inconclusive(site, reason) if site else None


def _find_unknown_training(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    if evaluation.training_taints:
        return None
    site = evaluation.prediction.model_site or evaluation.site
    site = facts.receiver_sites.get(site, site)
    reason = (
        "cannot resolve the training rows: no fit was found for the model from {name} ({location})"
    )
    return Inconclusive(site, reason, "" if site in facts.unknown_calls else _TRAINING_HELP)


def _find_unknown_wrapper(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    site = evaluation.prediction.model_site
    site = site and facts.receiver_sites.get(site, site)
    reason = (
        "cannot determine how the model from {name} ({location}) is trained: it wraps another "
        "object, and the catalog does not describe it"
    )
    return Inconclusive(site, reason) if site and site in facts.wrapper_sites else None


def _find_unknown_rows(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    for rows in (evaluation.rows, *(taint.rows for taint in evaluation.training_taints)):
        if rows.source.provenance is Provenance.UNDEFINED:
            site = rows.source.site
            return facts.imprecisions.get(site) or Inconclusive(
                site, UNDEFINED_REASON, UNDEFINED_HELP
            )
    for partition in evaluation.rows.partitions:
        if partition.kind is PartitionKind.OPAQUE_CALL and partition.split:
            reason = (
                "cannot resolve the scored rows: they pass through {name} ({location}), "
                "whose result is unknown"
            )
            site = partition.split.site
            return facts.imprecisions.get(site) or Inconclusive(site, reason)
    return None


def _find_unknown_source(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    """Find training and scored rows that are disjoint only if an unknown call makes them so."""
    if evaluation.is_on_training_rows:
        return None
    for taint in evaluation.training_taints:
        for scored, training in product(evaluation.rows.subsets, taint.rows.subsets):
            if any(
                partition.kind is not PartitionKind.MEMBER
                for partition in scored.find_disjoint_partitions(training)
            ):
                continue
            for source in (scored.source, training.source):
                if facts.get_unknown_callee(source.site):
                    reason = (
                        "cannot determine whether the training and scored rows overlap: they come "
                        "from {name} ({location}), which the catalog does not describe"
                    )
                    return facts.imprecisions.get(source.site) or Inconclusive(source.site, reason)
            if scored.source.provenance is Provenance.PARAMETER:
                reason = (
                    "cannot determine whether the training and scored rows overlap: no call that "
                    "passes {name} ({location}) was found"
                )
                return Inconclusive(scored.source.site, reason, _PARAMETER_HELP)
    return None


def _find_unknown_learning(facts: Facts, evaluation: Evaluation) -> Inconclusive | None:
    label_taints = sorted(
        (
            taint
            for taint in evaluation.prediction.label_taints
            if taint.kind is TaintKind.IMPRECISION
        ),
        key=lambda taint: taint.site.timestamp,
    )
    for taint in (*evaluation.get_taints(TaintKind.IMPRECISION), *label_taints):
        if not taint.rows.is_disjoint_from(evaluation.rows):
            reason = (
                "cannot determine what {name} ({location}) learns: its input may include the "
                "scored rows, and the catalog does not describe it"
            )
            return facts.imprecisions.get(taint.site) or Inconclusive(taint.site, reason)
    for taint in evaluation.get_taints(TaintKind.UNKNOWN_FIT):
        if not taint.rows.is_disjoint_from(evaluation.rows):
            reason = (
                "cannot determine what {name} ({location}) learns: its input may include the "
                "scored rows, and the catalog does not describe the estimator"
            )
            return Inconclusive(taint.site, reason)
    for taint in evaluation.get_taints(*_INFLATING_TAINT_KINDS):
        overlap = get_effective_taint_rows(taint, evaluation).compute_overlap(evaluation.rows)
        if overlap is OverlapResult.UNKNOWN:
            reason = "cannot determine whether {name} ({location}) learns from the scored rows"
            return _find_opaque_call(facts, taint) or Inconclusive(taint.site, reason, _SUBSET_HELP)
    return None


def _find_opaque_call(facts: Facts, taint: Taint) -> Inconclusive | None:
    for partition in taint.rows.partitions:
        if partition.kind is PartitionKind.OPAQUE_CALL and partition.split:
            reason = (
                "cannot resolve the rows that are learnt from: they pass through {name} "
                "({location}), whose result is unknown"
            )
            site = partition.split.site
            return facts.imprecisions.get(site) or Inconclusive(site, reason)
    return None
