"""The bias-variance decomposition of squared error."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import FoldError, HarnessError, validate_count
from leakguard.runtime.base.results import ResultSummary, format_number
from leakguard.runtime.base.seeds import derive_seed, resolve_seed, use_global_seed
from leakguard.runtime.data.dataset import create_dataset, validate_lengths
from leakguard.runtime.harness.engine.jobs import HarnessJob
from leakguard.runtime.harness.engine.shared_fitting import create_fold_error, fit_plan
from leakguard.runtime.harness.out_of_bag import (
    compute_bootstrap_predictions,
    create_prediction_job,
    flatten_single_column,
)
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DataGenerator = Callable[[np.random.Generator, int], tuple[Any, Any]]


@dataclass(frozen=True, repr=False)
class BiasVariance(TabularResult):
    """The measured squared `error` and its components.

    On real data the regression function is unknown, so `noise` is None and `bias_squared` includes
    the noise.
    """

    error: float
    noise: float | None
    bias_squared: float
    variance: float
    fits: int

    def build_columns(self) -> Columns:
        components = {**self._get_components(), "measured": self.error}
        return {"component": list(components), "squared_error": list(components.values())}

    def build_summary(self) -> ResultSummary:
        components = self._get_components()
        rows = {**components, "their sum": sum(components.values()), "measured": self.error}
        table = [
            ("", "squared error"),
            *((name, format_number(value, self.error)) for name, value in rows.items()),
        ]
        return ResultSummary(f"Bias and variance, over {self.fits:,} training sets", [table])

    def draw_plot(self, axes: Axes) -> None:
        plots.draw_decomposition(axes, self._get_components(), self.error, "squared error")

    def _get_components(self) -> dict[str, float]:
        if self.noise is None:
            return {"noise + bias²": self.bias_squared, "variance": self.variance}
        return {"noise": self.noise, "bias²": self.bias_squared, "variance": self.variance}


def bias_variance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    resamples: int = 200,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> BiasVariance:
    """Decompose a regressor's out-of-bag squared error into variance and bias² plus noise.

    The arguments are as in `bootstrap_error`.

    Returns
    -------
    BiasVariance

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> X = np.random.default_rng(0).normal(size=(400, 1))
    >>> result = bias_variance(DummyRegressor(), X, 2 * X[:, 0], resamples=50)
    >>> result.noise, round(result.bias_squared), round(result.variance)
    (None, 4, 0)
    """
    job = _validate_regressor(
        create_prediction_job(estimator, X, y, groups, n_jobs, random_state, progress)
    )
    labels = flatten_single_column(job.dataset.y).astype(float)
    resampled = compute_bootstrap_predictions(job, resamples)
    mean_predictions = resampled.compute_out_of_bag_mean(resampled.predictions)
    return BiasVariance(
        error=float(
            resampled.compute_out_of_bag_mean((resampled.predictions - labels) ** 2).mean()
        ),
        noise=None,
        bias_squared=_compute_mean_square(mean_predictions - labels),
        variance=float(
            resampled.compute_out_of_bag_mean(
                (resampled.predictions - mean_predictions) ** 2
            ).mean()
        ),
        fits=resamples,
    )


def simulate_bias_variance(
    estimator: Any,
    generate: DataGenerator,
    truth: Callable[[Any], Any],
    *,
    n_train: int = 100,
    n_test: int = 10_000,
    simulations: int = 200,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> BiasVariance:
    """Measure noise, bias², variance and the total squared error on a known data generator.

    Other arguments are as in `compare`.

    Parameters
    ----------
    generate : callable
        `generate(rng, n_rows)` returns a new `X, y`, drawn with the numpy generator `rng`.
    truth : callable
        `truth(X)` returns the mean of `y` at `X`, without noise.
    n_train, n_test : int
        The size of each training set, and of the one test set.
    simulations : int
        The number of training sets to draw.

    Returns
    -------
    BiasVariance

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> def generate(rng, n_rows):
    ...     X = rng.normal(size=(n_rows, 1))
    ...     return X, 2 * X[:, 0] + rng.normal(size=n_rows)
    >>> result = simulate_bias_variance(DummyRegressor(), generate, lambda X: 2 * X[:, 0])
    >>> round(result.noise), round(result.bias_squared), round(result.error)
    (1, 4, 5)
    """
    for name, count in {"n_train": n_train, "n_test": n_test, "simulations": simulations}.items():
        validate_count(name, count, at_least=2)
    seed = resolve_seed(random_state)
    with use_global_seed(seed):
        X, y = generate(np.random.default_rng([seed, 0]), n_test)
    job = _validate_regressor(create_prediction_job(estimator, X, y, None, n_jobs, seed, progress))
    labels = flatten_single_column(y).astype(float)
    expected = flatten_single_column(truth(X)).astype(float)
    validate_lengths({"y": labels, "truth(X)": expected})
    tasks = (
        (job, generate, n_train, simulation_number)
        for simulation_number in range(1, simulations + 1)
    )
    predictions = np.array(
        job.executor.run_tasks(_run_simulation, tasks, total=simulations, label="fits")
    )
    if not np.isfinite(predictions - expected).all():
        raise FoldError("the model's predictions or truth(X) contain NaN or infinity")
    mean_predictions = predictions.mean(axis=0)
    return BiasVariance(
        error=_compute_mean_square(predictions - labels),
        noise=_compute_mean_square(labels - expected),
        bias_squared=_compute_mean_square(mean_predictions - expected),
        variance=_compute_mean_square(predictions - mean_predictions),
        fits=simulations,
    )


def _run_simulation(
    job: HarnessJob, generate: DataGenerator, n_train: int, simulation_number: int
) -> NDArray[Any]:
    seed = derive_seed(job.seed, simulation_number)
    with use_global_seed(seed):
        train = create_dataset(
            *generate(np.random.default_rng([job.seed, simulation_number]), n_train)
        )
        try:
            model = fit_plan(
                job.plan, replace(train, is_time_ordered=job.dataset.is_time_ordered), seed
            )
        except FoldError as error:
            raise create_fold_error(f"simulation {simulation_number}", error) from error.__cause__
        return flatten_single_column(model.predict(deepcopy(job.dataset.X)))


def _validate_regressor(job: HarnessJob) -> HarnessJob:
    if job.is_classification:
        raise HarnessError("estimator must be a regressor: only squared error is decomposed")
    return job


def _compute_mean_square(values: NDArray[Any]) -> float:
    return float(np.mean(np.square(values)))
