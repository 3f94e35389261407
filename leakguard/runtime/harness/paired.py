"""`paired_test`: whether one procedure scores better than another on the same folds."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from scipy.special import stdtr

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.intervals import (
    Interval,
    compute_corrected_interval,
    compute_corrected_standard_error,
    count_independent_folds,
)
from leakguard.runtime.base.results import ResultSummary, format_interval, format_number
from leakguard.runtime.harness.engine.jobs import create_job
from leakguard.runtime.harness.estimates import Estimate
from leakguard.runtime.harness.estimation import compute_estimate
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class PairedTest(TabularResult):
    """The estimates of the `first` and `second` procedures, and the corrected resampled t-test."""

    first: Estimate
    second: Estimate

    @property
    def difference(self) -> float:
        """`first.score - second.score`: positive if the first procedure is better."""
        return self.first.score - self.second.score

    @property
    def standard_error(self) -> float:
        return compute_corrected_standard_error(self._fold_differences, self.first.folds)

    @property
    def interval(self) -> Interval:
        """The 95% interval of `difference`."""
        return compute_corrected_interval(self._fold_differences, self.first.folds)

    @property
    def p_value(self) -> float:
        """The two-sided p-value. If all folds differ equally, it is that of the sign test."""
        fold_count = count_independent_folds(self.first.folds)
        rounding_error = 1e-12 * max(abs(self.first.score), abs(self.second.score))
        if abs(self.difference) <= rounding_error:
            return 1.0
        if self.standard_error <= rounding_error:
            return math.ldexp(1, 1 - fold_count)
        return float(2 * stdtr(fold_count - 1, -abs(self.difference) / self.standard_error))

    @property
    def _fold_differences(self) -> Any:
        return self.first.fold_scores - self.second.fold_scores

    def build_columns(self) -> Columns:
        return {
            "fold": range(len(self.first.folds)),
            "first": self.first.fold_scores,
            "second": self.second.fold_scores,
            "difference": self._fold_differences,
        }

    def build_summary(self) -> ResultSummary:
        scale = max(abs(self.first.score), abs(self.second.score))
        table = [
            ("", self.first.metric, "95% interval"),
            *(
                (name, format_number(estimate.score, scale), format_interval(estimate.interval))
                for name, estimate in (("first", self.first), ("second", self.second))
            ),
            (
                "difference",
                format_number(self.difference, scale, sign="+"),
                format_interval(self.interval, scale, sign="+"),
            ),
        ]
        conclusion = (
            f"the {'first' if self.difference > 0 else 'second'} procedure is better"
            if self.p_value <= 0.05
            else "the difference is not significant"
        )
        note = f"p = {self.p_value:.3g}: {conclusion}."
        return ResultSummary(f"Paired test on {self.first.scheme}", [table], [note])

    def draw_plot(self, axes: Axes) -> None:
        label = f"{self.first.metric}, first minus second"
        axes.axhline(0, color=plots.NEUTRAL_COLOUR, linestyle="--", linewidth=1)
        plots.draw_fold_scores(axes, self._fold_differences, self.difference, self.interval, label)


def paired_test(
    first: Any,
    second: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    repeats: int = 1,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> PairedTest:
    """Cross-validate two procedures on the same folds, and test the difference of their scores.

    Other arguments are as in `compare`.

    Parameters
    ----------
    first, second : estimator or callable
        Either may be a search, which then runs inside each fold.

    Returns
    -------
    PairedTest

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> result = paired_test(GaussianNB(), DummyClassifier(), *load_iris(return_X_y=True))
    >>> round(result.difference, 2), result.p_value < 0.001
    (0.63, True)
    """
    first_job = create_job(
        first, X, y, groups, scoring, sample_weight, n_jobs, random_state, progress=progress
    )
    second_job = create_job(
        second, X, y, groups, scoring, sample_weight, n_jobs, first_job.seed, progress=progress
    )
    if first_job.metric.name != second_job.metric.name:
        raise HarnessError(
            f"the first procedure is scored by {first_job.metric.name} and the second by "
            f"{second_job.metric.name}: pass scoring="
        )
    # If either search treats the rows as a time series, both procedures must.
    splitting_job, scheme = max(
        first_job, second_job, key=lambda job: (job.dataset.is_time_ordered, job.dataset.time_gap)
    ).create_folds(cv, repeats=repeats)
    if len(scheme.folds) < 2:
        raise HarnessError("a paired test needs at least two folds, but cv has one")
    return PairedTest(
        *(
            compute_estimate(replace(job, dataset=splitting_job.dataset), scheme, label=label)
            for job, label in ((first_job, "first"), (second_job, "second"))
        )
    )
