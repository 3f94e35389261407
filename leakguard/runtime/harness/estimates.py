"""`Estimate`, a score with its uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import Fold
from leakguard.runtime.base.intervals import (
    Interval,
    compute_corrected_standard_error,
    compute_fold_correlation,
)
from leakguard.runtime.base.results import ResultSummary, format_interval, format_number
from leakguard.runtime.harness.predictions import Predictions
from leakguard.runtime.harness.tables import Columns, TabularResult, create_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(TabularResult):
    """A score on held-out rows. Higher is better, as with scikit-learn's scorers.

    Attributes
    ----------
    metric, scheme : str
        The name of the metric, and a description of the folds.
    score : float
        The mean of `fold_scores`.
    standard_error : float
        Corrected for the training rows that folds share.
    interval : (float, float)
        The 95% interval.
    fold_scores : ndarray
        For a score of pooled predictions, each fold's jackknife pseudo-value.
    folds : sequence of (train, test)
        Row indices. Pass them as `cv=` to reproduce the estimate with scikit-learn.
    predictions : Predictions or None
        The out-of-fold predictions, if the estimator has `predict`.
    """

    metric: str
    scheme: str
    score: float
    standard_error: float
    interval: Interval
    fold_scores: NDArray[np.float64]
    folds: Sequence[Fold]
    _: KW_ONLY
    predictions: Predictions | None = None
    other_estimates: tuple[Estimate, ...] = ()

    @property
    def by_metric(self) -> Mapping[str, Estimate]:
        """The estimate of each metric in `scoring`. The other attributes describe the first."""
        first = replace(self, other_estimates=()) if self.other_estimates else self
        return {estimate.metric: estimate for estimate in (first, *self.other_estimates)}

    @property
    def fold_correlation(self) -> float:
        """The correlation between two folds' scores that `standard_error` assumes."""
        return compute_fold_correlation(self.folds)

    def compute_standard_error(self, fold_correlation: float) -> float:
        """Return the standard error for another `fold_correlation`. 0 gives s / sqrt(k)."""
        if not 0 <= fold_correlation < 1:
            raise HarnessError(
                f"fold_correlation must be at least 0 and below 1, not {fold_correlation!r}"
            )
        return compute_corrected_standard_error(self.fold_scores, self.folds, fold_correlation)

    def to_frame(self, by: Literal["metric", "fold"] = "metric") -> Any:
        """Return a pandas DataFrame with a row for each metric, or for each fold."""
        if by not in ("metric", "fold"):
            raise HarnessError(f"by must be 'metric' or 'fold', not {by!r}")
        return create_frame(self.build_columns() if by == "metric" else self.build_fold_columns())

    def build_columns(self) -> Columns:
        estimates = self.by_metric.values()
        return {
            "metric": list(self.by_metric),
            "score": [estimate.score for estimate in estimates],
            "standard_error": [estimate.standard_error for estimate in estimates],
            "interval_low": [estimate.interval[0] for estimate in estimates],
            "interval_high": [estimate.interval[1] for estimate in estimates],
        }

    def build_fold_columns(self) -> Columns:
        scores = {name: estimate.fold_scores for name, estimate in self.by_metric.items()}
        return {"fold": range(len(self.fold_scores)), **scores}

    def build_summary(self) -> ResultSummary:
        table: list[tuple[str, ...]] = [
            (
                format_number(estimate.score),
                format_number(estimate.standard_error, estimate.score),
                format_interval(estimate.interval),
            )
            for estimate in self.by_metric.values()
        ]
        if self.other_estimates:
            rows = ((name, *row) for name, row in zip(self.by_metric, table, strict=True))
            table = [("metric", "score", "standard error", "95% interval"), *rows]
        else:
            table.insert(0, (self.metric, "standard error", "95% interval"))
        return ResultSummary(f"Estimate from {self.scheme}", [table])

    def draw_plot(self, axes: Axes) -> None:
        if len(self.fold_scores) == 1:
            plots.draw_estimates(axes, [("test", self.score, self.interval, False)], self.metric)
        else:
            plots.draw_fold_scores(axes, self.fold_scores, self.score, self.interval, self.metric)

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        prediction_plots = self.predictions.get_plot_functions() if self.predictions else []
        return [*(estimate.draw_plot for estimate in self.by_metric.values()), *prediction_plots]
