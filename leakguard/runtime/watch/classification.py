"""Classifies one evaluation: finds each fit that used its rows and affects its score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from leakguard.runtime.data.collisions import CollisionProbabilities
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.overlap import RowOverlap, find_fitted_rows, find_overlap
from leakguard.runtime.data.tables import Codes
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.sites import BytecodeSite

# For each taint kind, the rule code and the verb phrase of the message.
_LEAKS_BY_TAINT_KIND = {
    "selection": ("LG101", "selects features by the labels of"),
    "screening": ("LG102", "is fitted on"),
    "statistic": ("LG201", "is fitted on"),
    "vocabulary": ("LG203", "is fitted on"),
    "copies": ("LG302", "generates rows from"),
    "training": ("LG301", "is trained on"),
    "search": ("LG401", "chooses parameters on"),
    "stopping": ("LG404", "stops training by its score on"),
    "target": ("LG502", "encodes the labels of"),
}
_RESAMPLING_KINDS = ("copies", "subset")


@dataclass(frozen=True, slots=True)
class WatchLeak:
    code: str
    site: BytecodeSite
    action: str
    """A description of the operation at `site`."""
    effect: str = "are among them"
    """The end of the label that starts "N of the M rows scored here"."""


@dataclass(frozen=True, slots=True)
class WatchEvaluation:
    """The summary of one score. It references no rows, to bound the memory of a long session."""

    site: BytecodeSite
    row_count: int
    leaks: Mapping[WatchLeak, int] = field(default_factory=dict)
    """The number of scored rows that each leak affects."""
    fit_id: int = 0
    """Equal for all evaluations of one fit."""
    row_checksum: int = 0
    """Equal for all evaluations on one set of rows."""
    is_held_out: bool = True
    is_training_score: bool = False
    is_whole_training_set: bool = False
    selection_sites: frozenset[BytecodeSite] = frozenset()
    """The sites where the model was tuned."""


def classify_evaluation(
    fit: FitRecord,
    scored: HashedRows[RowTaint],
    labels: Codes | None,
    site: BytecodeSite,
    probabilities: CollisionProbabilities,
) -> WatchEvaluation:
    overlap = (
        find_overlap(fit.rows, scored, probabilities, fit.labels, labels)
        if fit.can_memorise_rows
        else None
    )
    is_whole_training_set = overlap is not None and _is_training_set(fit.rows, scored)
    is_training_score = is_whole_training_set or (
        overlap is not None and _is_training_sample(fit.rows, scored, overlap)
    )
    leaks = {WatchLeak("LG501", fit.site, proxy): len(scored) for proxy in fit.label_proxies}
    if fit.can_memorise_rows or fit.labels is not None:
        leaks |= dict(_find_taint_leaks(fit, scored, overlap, is_training_score, probabilities))
    if overlap is not None and not _is_overlap_explained(leaks, overlap):
        leaks[_create_overlap_leak(fit, scored, overlap, probabilities)] = overlap.row_count
    selection_sites = frozenset(taint.site for taint in fit.selection_taints)
    return WatchEvaluation(
        site,
        len(scored),
        leaks,
        fit.sequence_number,
        scored.checksum,
        is_held_out=overlap is None and fit.can_memorise_rows,
        is_training_score=is_training_score,
        is_whole_training_set=is_whole_training_set,
        selection_sites=selection_sites,
    )


def _is_training_set(trained: HashedRows[RowTaint], scored: HashedRows[RowTaint]) -> bool:
    """Return whether `scored` is the training set, before or after resampling."""
    original_rows = (taint.rows for taint in trained.taints if taint.kind in _RESAMPLING_KINDS)
    return any(map(scored.has_same_rows, original_rows)) or bool(
        trained.match_ids(scored.ids).all() and scored.match_ids(trained.ids).all()
    )


def _is_training_sample(
    trained: HashedRows[RowTaint], scored: HashedRows[RowTaint], overlap: RowOverlap
) -> bool:
    if overlap.row_count == len(scored):
        return overlap.evidence == "identity"
    return bool(scored.match_ids(trained.ids).all())


def _find_taint_leaks(
    fit: FitRecord,
    scored: HashedRows[RowTaint],
    overlap: RowOverlap | None,
    is_training_score: bool,
    probabilities: CollisionProbabilities,
) -> Iterator[tuple[WatchLeak, int]]:
    # Any step that transformed the training rows has used them, so for a score on those
    # rows only the overlap is reported.
    is_all_trained = overlap is not None and overlap.row_count == len(scored)
    row_taints = {} if is_training_score or is_all_trained else {**fit.rows.taints, **scored.taints}
    for taint in [*row_taints, *fit.selection_taints]:
        if taint.kind not in _LEAKS_BY_TAINT_KIND or (
            taint in row_taints and _is_unused_taint(taint, fit.rows)
        ):
            continue
        if is_training_score and taint.kind != "search":
            continue
        count = _count_tainted_rows(taint, fit.rows, scored, probabilities)
        # The overlap with the training rows explains as many tainted rows of an earlier step.
        explained_count = (
            overlap.row_count if overlap and taint in row_taints and taint.kind != "copies" else 0
        )
        if count > explained_count:
            yield _create_taint_leak(taint, fit.rows, scored), count


def _is_unused_taint(taint: RowTaint, trained: HashedRows[RowTaint]) -> bool:
    """Return whether `taint` is only on the scored rows and did not affect this score.

    An earlier fold's selector may have selected the same columns, and so appear to be their source.
    """
    return taint not in trained.taints and (
        taint.kind == "copies"
        or any(
            other_taint.estimator_name == taint.estimator_name
            and other_taint.sequence_number > taint.sequence_number
            for other_taint in trained.taints
        )
    )


def _create_taint_leak(
    taint: RowTaint, trained: HashedRows[RowTaint], scored: HashedRows[RowTaint]
) -> WatchLeak:
    code, verb = _LEAKS_BY_TAINT_KIND[taint.kind]
    is_refit = taint not in trained.taints and len(taint.rows) < len(scored) + len(trained)
    action = f"`{taint.estimator_name}` {verb} {len(taint.rows):,} rows"
    if taint.kind == "copies":
        return WatchLeak(code, taint.site, action, "are among them, or were generated from them")
    return WatchLeak("LG202" if code == "LG201" and is_refit else code, taint.site, action)


def _count_tainted_rows(
    taint: RowTaint,
    trained: HashedRows[RowTaint],
    scored: HashedRows[RowTaint],
    probabilities: CollisionProbabilities,
) -> int:
    """Return the number of rows of `scored` that the step of `taint` was fitted on."""
    can_contain_both = len(taint.rows) >= len(trained) + len(scored)
    if taint in scored.taints:
        count = int(np.count_nonzero(scored.taints[taint]))
        if scored.has_ambiguous_taints and taint in trained.taints and not can_contain_both:
            count = 0
    else:
        count = int(np.count_nonzero(find_fitted_rows(taint.rows, scored, probabilities)))
    if (
        not count
        and can_contain_both
        and taint.rows.has_same_rows(HashedRows.concatenate_rows([trained, scored]))
    ):
        return len(scored)
    return count


def _is_overlap_explained(leaks: Mapping[WatchLeak, int], overlap: RowOverlap) -> bool:
    """Return whether a resampling or search leak already accounts for the rows of `overlap`."""
    return any(
        leak.code in ("LG302", "LG401") and count >= overlap.row_count
        for leak, count in leaks.items()
    )


def _create_overlap_leak(
    fit: FitRecord,
    scored: HashedRows[RowTaint],
    overlap: RowOverlap,
    probabilities: CollisionProbabilities,
) -> WatchLeak:
    if (
        fit.latest_rows is not None
        and not find_fitted_rows(fit.latest_rows, scored, probabilities).any()
    ):
        action = f"`{fit.estimator_name}` keeps what it learnt in earlier fits"
        return WatchLeak("LG303", fit.site, action, "were trained on in one of those")
    action = f"`{fit.estimator_name}` is trained on {len(fit.rows):,} rows"
    if overlap.evidence == "copies":
        return WatchLeak("LG302", fit.site, action, "have copies among the training rows")
    return WatchLeak("LG301", fit.site, action, "were also trained on")
