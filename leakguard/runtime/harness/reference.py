"""The self-test: feature selection outside and inside cross-validation, on random labels.

The scenario is section 7.10.2 of The Elements of Statistical Learning, which calls the two
procedures the wrong way and the right way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import SelectKBest, r_regression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError, validate_count
from leakguard.runtime.base.folds import Indices
from leakguard.runtime.base.results import (
    HarnessResult,
    ResultSummary,
    format_number,
    to_readonly_array,
)
from leakguard.runtime.base.workers import TaskExecutor
from leakguard.runtime.harness.comparison import compare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = NDArray[np.float64]

CHANCE_ERROR = 0.5
MAX_VALUES = 100_000_000
# A correct harness deviates from chance by this many standard errors about once in 2,000 runs.
_TOLERANCE_STANDARD_ERRORS = 3.5
# Folds share training rows, so the standard deviation of an error rate exceeds the binomial one.
_OVERDISPERSION_FACTOR = 1.25
_CORRELATION_BINS = np.linspace(-1, 1, 41)


@dataclass(frozen=True)
class ReferenceScenario:
    samples: int = 50
    predictors: int = 5000
    keep: int = 100
    folds: int = 5
    simulations: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        minimums = {"predictors": 1, "keep": 1, "folds": 2, "simulations": 1, "seed": 0}
        for name, minimum in minimums.items():
            validate_count(name, getattr(self, name), at_least=minimum)
        validate_count(f"samples, for {self.folds} folds,", self.samples, at_least=2 * self.folds)
        if self.keep > self.predictors:
            raise HarnessError(f"cannot keep {self.keep} of {self.predictors} predictors")
        if self.samples * self.predictors > MAX_VALUES:
            raise HarnessError(f"samples x predictors is limited to {MAX_VALUES:,}")


@dataclass(frozen=True, eq=False)
class SelectionResult:
    """The results of one procedure for selecting predictors.

    `errors` has one value per simulation. `correlation` is the mean, over the selected predictors
    and the folds, of the correlation with held-out labels; `correlation_counts` is its histogram.
    """

    description: str
    errors: Array
    correlation: float
    correlation_counts: Array

    @property
    def error(self) -> float:
        return float(self.errors.mean())


@dataclass(frozen=True, repr=False, eq=False)
class ReferenceResult(HarnessResult):
    scenario: ReferenceScenario
    wrong: SelectionResult
    right: SelectionResult
    screening: SelectionResult

    @property
    def failures(self) -> list[str]:
        standard_deviation = _OVERDISPERSION_FACTOR * math.sqrt(
            CHANCE_ERROR * (1 - CHANCE_ERROR) / self.scenario.samples
        )
        margin = (
            _TOLERANCE_STANDARD_ERRORS * standard_deviation / math.sqrt(self.scenario.simulations)
        )
        failures = []
        if self.wrong.error >= CHANCE_ERROR - margin:
            failures.append(f"the wrong way's error is not below {CHANCE_ERROR - margin:.3f}")
        if abs(self.right.error - CHANCE_ERROR) > margin:
            failures.append(f"the right way's error is not within {margin:.3f} of chance")
        return failures

    @property
    def passed(self) -> bool:
        return not self.failures

    def build_summary(self) -> ResultSummary:
        scenario = self.scenario
        rows = [
            (
                result.description,
                format_number(result.error, 1),
                format_number(result.correlation, 1),
            )
            for result in (self.wrong, self.right, self.screening)
        ]
        verdict = "Passed: the wrong way is optimistic, and the right way is at chance."
        notes = [
            f"{scenario.simulations:,} simulations of {scenario.samples:,} samples and "
            f"{scenario.predictors:,} predictors that are independent of the labels, so the true "
            f"error is {CHANCE_ERROR}. Each selects {scenario.keep:,} predictors and "
            f"cross-validates 1-NN on {scenario.folds} stratified folds.",
            verdict if self.passed else f"Failed: {', and '.join(self.failures)}.",
        ]
        table = [("predictors selected", "error", "correlation with held-out labels"), *rows]
        return ResultSummary("The wrong and the right way to cross-validate", [table], notes)

    def format_histogram_lines(self) -> list[str]:
        """Return text histograms of the `wrong` and `right` errors, side by side."""
        edges = np.arange(21) / 20
        wrong, right = (
            np.histogram(result.errors.round(9), edges)[0] for result in (self.wrong, self.right)
        )
        width, max_count = 24, max(wrong.max(), right.max())

        def format_bar(count: np.int64) -> str:
            return f"{'#' * math.ceil(width * count / max_count)} {count or ''}".ljust(width + 7)

        lines = [f"  {'error':<14}{'wrong way':<{width + 7}}right way"]
        for index in range(np.flatnonzero(wrong + right).max() + 1):
            label = f"{edges[index]:.2f} - {edges[index + 1]:.2f}"
            lines.append(
                f"  {label:<14}{format_bar(wrong[index])}{format_bar(right[index])}".rstrip()
            )
        return lines

    def draw_plot(self, axes: Axes) -> None:
        samples = [
            (result.description, result.errors, colour)
            for result, colour in self._get_plot_series()
        ]
        plots.draw_histograms(axes, samples, {"true error": CHANCE_ERROR}, "cross-validated error")

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        return [self.draw_plot, self._draw_correlations]

    def _draw_correlations(self, axes: Axes) -> None:
        counts = [
            (result.description, result.correlation_counts, colour)
            for result, colour in self._get_plot_series()
        ]
        label = "correlation of a selected predictor with the held-out labels"
        plots.draw_binned_counts(axes, _CORRELATION_BINS, counts, {"true correlation": 0}, label)

    def _get_plot_series(self) -> list[tuple[SelectionResult, str]]:
        return [(self.wrong, plots.INFLATED_COLOUR), (self.right, plots.HONEST_COLOUR)]


@dataclass(frozen=True, eq=False)
class _SimulationResult:
    error: float
    correlation: float
    correlation_counts: NDArray[np.intp]


def run_reference(
    scenario: ReferenceScenario | None = None,
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> ReferenceResult:
    """Run the simulations of `scenario` through `compare`."""
    scenario = scenario or ReferenceScenario()
    tasks = ((scenario, simulation) for simulation in range(scenario.simulations))
    executor = TaskExecutor(n_jobs, progress)
    simulation_results = executor.run_tasks(
        _run_simulation, tasks, total=scenario.simulations, label="simulations"
    )
    wrong, right, screening = zip(*simulation_results, strict=True)
    return ReferenceResult(
        scenario,
        _aggregate_simulations("on all rows (wrong)", wrong),
        _aggregate_simulations("inside each fold (right)", right),
        _aggregate_simulations("by variance, on all rows (allowed)", screening),
    )


def _run_simulation(
    scenario: ReferenceScenario, simulation: int
) -> tuple[_SimulationResult, _SimulationResult, _SimulationResult]:
    rng = np.random.default_rng([scenario.seed, simulation])
    X = rng.normal(size=(scenario.samples, scenario.predictors))
    y = np.arange(scenario.samples) % 2
    seed = int(rng.integers(2**31))
    selected, screened = (
        compare(
            make_pipeline(SelectKBest(score_function, k=scenario.keep), KNeighborsClassifier(1)),
            X,
            y,
            cv=scenario.folds,
            random_state=seed,
            n_jobs=1,
            progress=False,
        )
        for score_function in (r_regression, _compute_column_variances)
    )
    folds = selected.honest.folds

    def select_top_columns(scores: Array) -> Indices:
        return np.argsort(scores)[-scenario.keep :]

    def build_result(accuracy: float, selected_columns: Sequence[Indices]) -> _SimulationResult:
        pairs = zip(folds, selected_columns, strict=True)
        correlations = np.array(
            [r_regression(X[np.ix_(fold.test, columns)], y[fold.test]) for fold, columns in pairs]
        )
        counts = np.histogram(correlations.clip(-1, 1), _CORRELATION_BINS)[0]
        return _SimulationResult(1 - accuracy, float(correlations.mean()), counts)

    return (
        build_result(selected.naive.score, [select_top_columns(r_regression(X, y))] * len(folds)),
        build_result(
            selected.honest.score,
            [select_top_columns(r_regression(X[fold.train], y[fold.train])) for fold in folds],
        ),
        build_result(
            screened.naive.score, [select_top_columns(_compute_column_variances(X, y))] * len(folds)
        ),
    )


def _compute_column_variances(X: Array, y: Any) -> Array:
    return np.asarray(X.var(axis=0))


def _aggregate_simulations(
    description: str, simulation_results: Sequence[_SimulationResult]
) -> SelectionResult:
    return SelectionResult(
        description,
        to_readonly_array([result.error for result in simulation_results]),
        float(np.mean([result.correlation for result in simulation_results])),
        to_readonly_array(
            np.sum([result.correlation_counts for result in simulation_results], axis=0)
        ),
    )
