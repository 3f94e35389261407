"""Finds the rows that two tables share, excluding those that are equal by chance."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import bdtrc, pdtrc

from leakguard.runtime.data.collisions import CollisionProbabilities
from leakguard.runtime.data.hashed_rows import HashedRows, match_sorted_codes
from leakguard.runtime.data.tables import Codes, Mask, mix_bits

_SIGNIFICANCE_LEVEL = 1e-4
_MAX_EXPECTED_COLLISIONS = 0.1
_SMALL_LOOKUP_TABLE_SIZE = 30


@dataclass(frozen=True, slots=True)
class RowOverlap:
    shared_mask: Mask
    """The mask of the scored rows that are shared."""
    evidence: Literal["identity", "values", "copies"]
    """"identity": provably the same rows. "values": apparently the same. "copies": duplicates."""

    @property
    def row_count(self) -> int:
        return int(np.count_nonzero(self.shared_mask))


def find_overlap(
    fitted: HashedRows[Any],
    scored: HashedRows[Any],
    probabilities: CollisionProbabilities,
    fitted_labels: Codes | None = None,
    scored_labels: Codes | None = None,
) -> RowOverlap | None:
    """Return the rows of `scored` that are rows of `fitted` or duplicates of them, or None."""
    equal_mask = fitted.match_ids(scored.ids)
    if not equal_mask.any():
        return None
    if overlap := _find_identical_rows(fitted, scored, equal_mask):
        return overlap
    if fitted_labels is not None:
        equal_mask = _filter_consistent_labels(
            equal_mask, fitted, scored, fitted_labels, scored_labels
        )
    rare_mask = _find_improbable_duplicates(fitted, scored, equal_mask, probabilities)
    return (
        RowOverlap(rare_mask, "values" if rare_mask.all() else "copies")
        if rare_mask.any()
        else None
    )


def find_fitted_rows(
    fitted: HashedRows[Any], scored: HashedRows[Any], probabilities: CollisionProbabilities
) -> Mask:
    """Return the mask of the rows of `scored` that a step was fitted on.

    Isolated duplicates are attributed to the model, not to the step.
    """
    if fitted.ids is scored.ids:
        return np.ones(len(scored), bool)
    equal_mask = fitted.match_ids(scored.ids)
    if not equal_mask.any():
        return equal_mask
    if overlap := _find_identical_rows(fitted, scored, equal_mask):
        return overlap.shared_mask
    if equal_mask.all() and _compute_singleton_fraction(fitted) > 0.5:
        return _find_improbable_duplicates(fitted, scored, equal_mask, probabilities)
    return np.zeros(len(scored), bool)


def _find_identical_rows(
    fitted: HashedRows[Any], scored: HashedRows[Any], equal_mask: Mask
) -> RowOverlap | None:
    if equal_mask.all() and (
        fitted.identity.is_superset_of(scored.identity) or fitted.has_same_rows(scored)
    ):
        return RowOverlap(equal_mask, "identity")
    index_mask = _match_rows_by_index(fitted, scored)
    if index_mask is not None and index_mask.sum() == equal_mask.sum():
        return RowOverlap(index_mask, "identity")
    if _has_excess_duplicates(fitted, equal_mask):
        is_contained = equal_mask.all() or scored.match_ids(fitted.ids).all()
        return RowOverlap(equal_mask, "values" if is_contained else "copies")
    return None if index_mask is None else RowOverlap(index_mask, "identity")


def _match_rows_by_index(fitted: HashedRows[Any], scored: HashedRows[Any]) -> Mask | None:
    """Return the mask of the rows of `scored` whose pandas labels are in `fitted`.

    Return None unless all of those rows also have equal values, and that is unlikely by chance.
    """
    if fitted.index is None or scored.index is None:
        return None
    if (scored.index == np.arange(len(scored), dtype=np.uint64)).all():
        return None  # A default index does not identify the source rows.
    index_mask = match_sorted_codes(scored.index, np.sort(fitted.index))
    if not index_mask.any():
        return None
    keys = (scored.ids + mix_bits(scored.index))[index_mask]
    if not match_sorted_codes(keys, np.sort(fitted.ids + mix_bits(fitted.index))).all():
        return None
    frequencies = np.unique(fitted.sorted_ids, return_counts=True)[1] / len(fitted)
    return (
        index_mask
        if float(frequencies @ frequencies) ** len(keys) < _SIGNIFICANCE_LEVEL**1.5
        else None
    )


def _has_excess_duplicates(fitted: HashedRows[Any], equal_mask: Mask) -> bool:
    """Return whether `equal_mask` has significantly more matches than chance predicts.

    A new row duplicates a row of `fitted` about as often as those duplicate each other (the
    Good-Turing estimate).
    """
    duplicate_count = len(fitted) * (1 - _compute_singleton_fraction(fitted))
    max_rate = (duplicate_count + 4 * (2 * duplicate_count) ** 0.5 + 2) / len(fitted)
    match_count = np.count_nonzero(equal_mask)
    return max_rate < 1 and bool(
        bdtrc(match_count - 1, len(equal_mask), max_rate) < _SIGNIFICANCE_LEVEL
    )


def _compute_singleton_fraction(rows: HashedRows[Any]) -> float:
    """Return the fraction of `rows` that have no duplicate."""
    boundaries = np.ones(len(rows) + 1, bool)
    boundaries[1:-1] = rows.sorted_ids[1:] != rows.sorted_ids[:-1]
    return np.count_nonzero(boundaries[1:] & boundaries[:-1]) / len(rows)


def _filter_consistent_labels(
    equal_mask: Mask,
    fitted: HashedRows[Any],
    scored: HashedRows[Any],
    fitted_labels: Codes,
    scored_labels: Codes | None,
) -> Mask:
    """Remove from `equal_mask` the rows whose duplicates have different labels.

    A copied row keeps its label, whereas rows that collide by chance often differ in theirs. If
    many differ, no row is kept.
    """
    ids, labels = fitted.ids, fitted_labels
    if (
        scored_labels is not None
        and match_sorted_codes(scored_labels, np.sort(fitted_labels)).any()
    ):
        ids, labels = np.concatenate([ids, scored.ids]), np.concatenate([labels, scored_labels])
    order = np.argsort(ids)
    ids, labels = ids[order], labels[order]
    is_duplicate = ids[1:] == ids[:-1]
    conflicting_ids = np.unique(ids[1:][is_duplicate & (labels[1:] != labels[:-1])])
    if len(conflicting_ids) > max(1, 0.05 * len(np.unique(ids[1:][is_duplicate]))):
        return np.zeros(len(scored), bool)
    return (
        equal_mask & ~match_sorted_codes(scored.ids, conflicting_ids)
        if len(conflicting_ids)
        else equal_mask
    )


def _is_lookup_table(fitted: HashedRows[Any], scored: HashedRows[Any], distinct_count: int) -> bool:
    """Return whether rows are drawn repeatedly from a small set, such as a product catalogue."""
    if distinct_count > len(fitted) / 5 or _compute_singleton_fraction(fitted) > 0.05:
        return False
    counts = np.unique(np.concatenate([fitted.ids, scored.ids]), return_counts=True)[1]
    return distinct_count < _SMALL_LOOKUP_TABLE_SIZE or bool(counts.var() > counts.mean() / 2)


def _find_improbable_duplicates(
    fitted: HashedRows[Any],
    scored: HashedRows[Any],
    equal_mask: Mask,
    probabilities: CollisionProbabilities,
) -> Mask:
    """Return the rows of `equal_mask` whose values are too rare to collide by chance.

    Duplicates made before a split are equally frequent within each subset, so the duplicate rate
    cannot reveal them.
    """
    empty_mask = np.zeros(len(scored), bool)
    distinct_count = len(fitted) - len(fitted.duplicate_ids)
    if not equal_mask.any() or _is_lookup_table(fitted, scored, distinct_count):
        return empty_mask
    distinct_ids = np.unique(scored.ids[equal_mask])
    row_probabilities = probabilities.get_probabilities(distinct_ids)
    expected_counts = (
        np.sort(row_probabilities) * distinct_count * (len(scored) - len(scored.duplicate_ids))
    )
    if not (pdtrc(np.arange(len(distinct_ids)), expected_counts) < 10 * _SIGNIFICANCE_LEVEL).any():
        return empty_mask
    # The duplicates are significant, so count all rows except those that may be common and also
    # repeat within one table.
    common_ids = distinct_ids[
        (row_probabilities < 1) & (row_probabilities * distinct_count > _MAX_EXPECTED_COLLISIONS)
    ]
    return equal_mask & ~np.isin(
        scored.ids,
        np.intersect1d(common_ids, np.union1d(fitted.duplicate_ids, scored.duplicate_ids)),
    )
