"""95% confidence intervals that account for the correlation between folds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import Fold, LeaveOneOutFolds
from leakguard.runtime.base.sample_size import get_tested_indices

Interval = tuple[float, float]
CONFIDENCE_LEVEL = 0.95
UNBOUNDED = (-math.inf, math.inf)
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2


def compute_fold_correlation(folds: Sequence[Fold]) -> float:
    """Return Nadeau and Bengio's correlation between two folds' scores, n_test / n."""
    ratio = _compute_test_train_ratio(folds)
    return ratio / (1 + ratio)


def compute_corrected_standard_error(
    scores: ArrayLike, folds: Sequence[Fold], correlation: float | None = None
) -> float:
    """Return the standard error of the mean of `scores`, which has one value per fold.

    Folds share training rows, so the variance of the mean of J scores exceeds s²/J. It is
    (1/J + r/(1 - r)) s² for a `correlation` r. The default gives Nadeau and Bengio's corrected
    resampled estimate, (1/J + n_test/n_train) s².
    """
    values = np.asarray(scores, dtype=float)
    if len(values) < 2:
        raise HarnessError(f"a standard error needs at least two folds, not {len(values)}")
    odds = (
        _compute_test_train_ratio(folds) if correlation is None else correlation / (1 - correlation)
    )
    return math.sqrt((1 / len(values) + odds) * values.var(ddof=1))


def count_independent_folds(folds: Sequence[Fold]) -> int:
    """Return the number of folds that count towards the degrees of freedom.

    Repeats test the same rows again, so they count as one pass over the rows, or as five folds if
    that is more. Counting every fold lowers the coverage to 84% for ROC AUC on noise.
    """
    return min(len(folds), max(5, round(1 + 1 / _compute_test_train_ratio(folds))))


def _compute_test_train_ratio(folds: Sequence[Fold]) -> float:
    representative_folds = folds[:1] if isinstance(folds, LeaveOneOutFolds) else folds
    return sum(len(fold.test) for fold in representative_folds) / sum(
        len(fold.train) for fold in representative_folds
    )


def compute_corrected_interval(
    scores: ArrayLike,
    folds: Sequence[Fold],
    *,
    bounds: Interval = UNBOUNDED,
    is_proportion: bool = False,
    sample_size: float | None = None,
) -> Interval:
    """Return Student's t interval around the mean of `scores`, clipped to the metric's `bounds`.

    With `is_proportion`, as for accuracy or recall, the interval contains Wilson's interval for
    `sample_size` trials, even when all folds have the same score. The default, the number of test
    rows, is correct only for a mean over independent rows: see `compute_effective_sample_size`.
    """
    margin = compute_critical_value(
        count_independent_folds(folds)
    ) * compute_corrected_standard_error(scores, folds)
    mean = float(np.mean(np.asarray(scores, dtype=float)))
    trial_count = (sample_size or count_test_rows(folds)) if is_proportion else None
    return build_interval(mean, margin, bounds, trial_count)


def build_interval(
    mean: float, margin: float, bounds: Interval, trial_count: float | None
) -> Interval:
    """Return `mean` ± `margin`, clipped to `bounds`.

    Pass `trial_count` if `mean` is a proportion of that many trials. The result then contains
    Wilson's interval.
    """
    low, high = mean - margin, mean + margin
    if math.isinf(bounds[0]) and mean < bounds[1] < math.inf:
        # Losses are skewed: a sample without the rare large losses also underestimates their
        # variance. This is the second-order term of an interval on the logarithm of the loss.
        low -= margin**2 / (2 * (bounds[1] - mean))
    if trial_count is not None and 0 <= mean <= 1:
        wilson_low, wilson_high = compute_wilson_interval(mean, trial_count)
        low, high = min(low, wilson_low), max(high, wilson_high)
    return float(max(low, bounds[0])), float(min(high, bounds[1]))


def count_test_rows(folds: Sequence[Fold]) -> int:
    return len(get_tested_indices(folds))


def compute_critical_value(fold_count: int, level: float = _UPPER_QUANTILE) -> float:
    """Return the `level` quantile of Student's t with `fold_count - 1` degrees of freedom."""
    return float(stdtrit(fold_count - 1, level))


def compute_wilson_interval(proportion: float, trial_count: float) -> Interval:
    """Return Wilson's score interval for a `proportion` of `trial_count` independent trials."""
    prior = float(ndtri(_UPPER_QUANTILE)) ** 2 / trial_count
    centre = (proportion + prior / 2) / (1 + prior)
    margin = math.sqrt(prior * proportion * (1 - proportion) + prior**2 / 4) / (1 + prior)
    return max(0.0, min(centre - margin, proportion)), min(1.0, max(centre + margin, proportion))


def compute_percentile_interval(replicates: ArrayLike, level: float = CONFIDENCE_LEVEL) -> Interval:
    low, high = np.quantile(np.asarray(replicates, dtype=float), [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
