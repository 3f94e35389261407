"""Reduces the estimates of an audit to the rows of its summary table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leakguard.runtime.audit.results import GAP_KINDS, AuditEstimate

_MIN_SWEEP_SIZE = 4


class SummaryRow(NamedTuple):
    estimate: AuditEstimate
    sweep_size: int = 1
    """The number of estimates that the row represents."""

    @property
    def metric(self) -> str:
        metric = self.estimate.metric
        return metric if self.sweep_size == 1 else f"{metric} (1 of {self.sweep_size})"


def summarize_estimates(estimates: Sequence[AuditEstimate]) -> list[SummaryRow]:
    """Return the rows in source order, without rescaled copies and with one row for each sweep.

    A sweep is many values of one metric and model class at one line. Its row is the best reported
    value among those with the most severe verdict.
    """
    distinct: dict[object, AuditEstimate] = {}
    for estimate in estimates:
        distinct.setdefault(_get_rescaling_key(estimate), estimate)
    sweeps: dict[object, list[AuditEstimate]] = defaultdict(list)
    for estimate in distinct.values():
        sweeps[estimate.place, estimate.model, estimate.metric].append(estimate)
    rows: list[SummaryRow] = []
    for members in sweeps.values():
        if len(members) < _MIN_SWEEP_SIZE:
            rows += map(SummaryRow, members)
        else:
            rows.append(SummaryRow(min(members, key=_get_sweep_priority), len(members)))
    return sorted(rows, key=lambda row: row.estimate.place.sort_key)


def _get_rescaling_key(estimate: AuditEstimate) -> object:
    """Return a key that is equal for a score, its percentage and its rounded value."""
    shape = np.round(np.array(estimate.fold_scores) / (estimate.honest or 1), 9).tobytes()
    ratio = round(estimate.reported / (estimate.honest or 1), 2)
    return estimate.model, estimate.metric, estimate.gap, shape, ratio


def _get_sweep_priority(estimate: AuditEstimate) -> tuple[bool, int, float]:
    severity = min(GAP_KINDS.index(estimate.gap), GAP_KINDS.index("pessimistic"))
    rank = -estimate.reported if estimate.higher_is_better else estimate.reported
    return not estimate.too_optimistic, severity, rank
