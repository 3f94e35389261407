"""State that lives as long as the user's objects: fit records and table identities."""

from typing import Any

import numpy as np

from leakguard.runtime.base.estimators import get_instance_state, is_search
from leakguard.runtime.data.hashed_rows import HashedRows, match_sorted_codes
from leakguard.runtime.data.identity import TableIdentityMap, WeakIdentityMap
from leakguard.runtime.data.tables import Codes, TableView, encode_row_index, encode_values
from leakguard.runtime.watch.estimators import (
    classify_transformer,
    compute_fingerprint,
    get_class_name,
    is_pairwise,
)
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.lineage import trace_lineage
from leakguard.runtime.watch.recording import ObservedBestCandidate, Recording

TABLE_IDENTITIES = TableIdentityMap()
FIT_RECORDS: WeakIdentityMap[FitRecord] = WeakIdentityMap()
USED_MODELS: WeakIdentityMap[bool] = WeakIdentityMap()
"""The models that have made a prediction."""


def resolve_rows(data: Any, table: TableView, recording: Recording) -> HashedRows[RowTaint]:
    return trace_lineage(
        table, TABLE_IDENTITIES.resolve_identity(data), encode_row_index(data), recording.outputs
    )


def encode_labels(labels: TableView | None, row_count: int) -> Codes | None:
    if labels is None or labels.row_count != row_count:
        return None
    return encode_values(labels.get_column(0)) if labels.column_count == 1 else labels.row_hashes


def measure_duplicate_rows(
    estimator: object, table: TableView, rows: HashedRows[RowTaint], recording: Recording
) -> None:
    """Estimate the collision probabilities of the duplicate rows while `table` is available.

    A later split may put them in both the training and the test set. The columns of a precomputed
    kernel are not independent features, so they give no estimate.
    """
    if len(rows.duplicate_ids) and not is_pairwise(estimator):
        recording.collision_probabilities.measure_rows(
            table, rows.ids, match_sorted_codes(rows.ids, rows.duplicate_ids)
        )


def measure_shared_rows(
    estimator: object,
    table: TableView,
    rows: HashedRows[RowTaint],
    fitted: HashedRows[RowTaint],
    recording: Recording,
) -> None:
    if (
        not fitted.identity.is_superset_of(rows.identity)
        and (equal_mask := fitted.match_ids(rows.ids)).any()
        and not is_pairwise(estimator)
    ):
        recording.collision_probabilities.measure_rows(table, rows.ids, equal_mask)


def record_estimator_copy(estimator: object, recording: Recording) -> None:
    """Store the fit of an `estimator` being pickled or copied, by the fingerprint of its state."""
    if fit := FIT_RECORDS.get_value(estimator):
        recording.copied_fits[compute_fingerprint(estimator)] = fit


def find_fit_record(estimator: object, recording: Recording) -> FitRecord | None:
    fit, state = FIT_RECORDS.get_value(estimator), get_instance_state(estimator)
    if fit is None and state.get("prefit"):
        return FIT_RECORDS.get_value(state.get("estimator"))
    if (
        fit is None
        and recording.copied_fits
        and (fit := recording.copied_fits.get(compute_fingerprint(estimator)))
    ):
        FIT_RECORDS.set_value(estimator, fit)
    return fit


def collect_inherited_taints(components: list[Any], recording: Recording) -> tuple[RowTaint, ...]:
    """Return the taints of frozen `components`, and of searches whose best parameters they use."""
    taints = [taint for component in components if (taint := _create_frozen_taint(component))]
    if not any(map(is_search, components)):
        taints += [
            candidate.taint
            for candidate in recording.best_candidates.values()
            if _has_best_parameters(components, candidate)
        ]
        fit = FIT_RECORDS.get_value(components[0])
        taints += [taint for taint in fit.selection_taints if taint.kind == "search"] if fit else []
    return tuple(dict.fromkeys(taints))


def _create_frozen_taint(estimator: object) -> RowTaint | None:
    if get_class_name(estimator) != "FrozenEstimator":
        return None
    frozen = get_instance_state(estimator)["estimator"]
    fit = FIT_RECORDS.get_value(frozen)
    if fit is None or hasattr(frozen, "transform"):
        return create_transformer_taint(frozen, fit) if fit else None
    return (
        RowTaint(fit.site, fit.estimator_name, "training", fit.rows)
        if fit.can_memorise_rows
        else None
    )


def create_transformer_taint(transformer: object, fit: FitRecord) -> RowTaint:
    name, kind = classify_transformer(transformer, has_labels=fit.labels is not None)
    return RowTaint(fit.site, name, kind, fit.rows, fit.sequence_number)


def _has_best_parameters(components: list[Any], candidate: ObservedBestCandidate) -> bool:
    states = list(map(get_instance_state, components))
    return bool(candidate.parameters) and all(
        any(_is_same_value(state.get(name.rpartition("__")[2], ...), value) for state in states)
        or any(type(component) is type(value) for component in components)
        for name, value in candidate.parameters.items()
    )


def _is_same_value(left: object, right: object) -> bool:
    is_array = isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    return left is right or (not is_array and left == right)
