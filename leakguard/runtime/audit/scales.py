"""The unit and the bounds of a score, after the script has rescaled, negated or complemented it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakguard.catalog.metrics import MetricProperties, get_metric
from leakguard.runtime.base.intervals import UNBOUNDED, Interval

_RATE_LOSSES = ("zero_one_loss", "hamming_loss")


@dataclass(frozen=True)
class ScoreScale:
    unit: float
    """The unit of `max_optimism`: 1, 100 for a percentage, or else the score's magnitude."""
    bounds: Interval
    is_relative: bool = False
    """Whether `unit` is the score's magnitude."""


def get_score_properties(name: str) -> MetricProperties:
    """Return the catalog's properties of the metric `name`, which may end with `[class]`."""
    return get_metric(name.partition("[")[0])


def infer_scale(
    name: str, values: NDArray[np.float64], honest: float, *, is_higher_better: bool, is_total: bool
) -> ScoreScale:
    """Return the scale of the metric `name`, given all of its real and held-out `values`."""
    metric = get_score_properties(name)
    low, high = float(values.min()), float(values.max())
    is_unnamed = metric.bounds == UNBOUNDED
    is_rate = metric.is_fraction or name in _RATE_LOSSES
    unit = 1.0 if high <= 1 else 100.0
    if low >= 0 and high <= 1 and (is_rate or is_unnamed):
        return ScoreScale(1.0, (0, 1))
    if is_rate and low >= 0 and high <= 100 and not is_total:
        return ScoreScale(100.0, (0, 100))
    if metric.bounds[1] == 1 and not is_rate and high <= 100:
        return ScoreScale(unit, (metric.bounds[0] * unit, unit))
    if metric.is_loss and is_higher_better and 0 < high <= 100:  # As in R² = 1 - error / variance.
        return ScoreScale(unit, (-math.inf, unit))
    bounds = (0, math.inf) if low >= 0 else (-math.inf, 0) if high <= 0 else UNBOUNDED
    if is_unnamed and is_higher_better and low >= 0 and high <= 100 and not is_total:
        bounds = (0, 100)
    if not metric.is_loss and max(-low, high) <= 1:
        return ScoreScale(1.0, bounds)
    return ScoreScale(abs(honest), bounds, is_relative=True)
