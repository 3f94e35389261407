"""Bootstrap estimates of a model's error: out-of-bag, .632 and .632+."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import FoldError, HarnessError, validate_count
from leakguard.runtime.base.folds import Fold
from leakguard.runtime.base.intervals import Interval, build_interval, compute_critical_value
from leakguard.runtime.base.results import (
    ResultSummary,
    format_interval,
    format_number,
)
from leakguard.runtime.base.sample_size import compute_effective_sample_size
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.function_estimator import FunctionEstimator
from leakguard.runtime.harness.engine.jobs import HarnessJob, create_job
from leakguard.runtime.harness.engine.shared_fitting import FittedPlan
from leakguard.runtime.harness.resampling import BootstrapSampler
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Array = NDArray[Any]
LossFunction = Callable[[Array, Array], Array]

_IN_BAG_FRACTION = 0.632
_LOSS_FUNCTIONS: dict[str, LossFunction] = {
    "error rate": lambda y, predictions: np.asarray(y != predictions),
    "squared error": lambda y, predictions: np.asarray((y - predictions) ** 2),
}


@dataclass(frozen=True, repr=False)
class BootstrapError(TabularResult):
    """Bootstrap estimates of a model's error. Lower is better.

    Attributes
    ----------
    training : float
        The error on all rows of the model fitted on all rows.
    in_bag : float
        The mean error on all rows of each resample's model. It is optimistic, because about 63.2%
        of those rows are in the resample.
    out_of_bag : float
        The mean error of each row under the models that were not trained on it. `interval` is its
        95% interval.
    point_632, point_632_plus : float
        Weighted means of `training` and `out_of_bag`. The second also corrects for overfitting.
    no_information : float
        The expected error if features and labels were independent.
    """

    loss: str
    resamples: int
    training: float
    in_bag: float
    out_of_bag: float
    interval: Interval
    no_information: float

    @property
    def point_632(self) -> float:
        return (1 - _IN_BAG_FRACTION) * self.training + _IN_BAG_FRACTION * self.out_of_bag

    @property
    def point_632_plus(self) -> float:
        """Efron and Tibshirani's estimate. The weight of `out_of_bag` grows with overfitting."""
        capped_error = min(self.out_of_bag, self.no_information)
        if capped_error <= self.training:
            return self.point_632
        overfitting_rate = (capped_error - self.training) / (self.no_information - self.training)
        out_of_bag_fraction = 1 - _IN_BAG_FRACTION
        shift = (
            out_of_bag_fraction
            * _IN_BAG_FRACTION
            * overfitting_rate
            / (1 - out_of_bag_fraction * overfitting_rate)
        )
        return self.point_632 + (capped_error - self.training) * shift

    def build_columns(self) -> Columns:
        return {"estimate": list(self._get_errors()), "error": list(self._get_errors().values())}

    def build_summary(self) -> ResultSummary:
        remarks = {
            "training": "optimistic",
            "in-bag": "optimistic",
            ".632": "optimistic if the model overfits",
            "out-of-bag": f"95% interval {format_interval(self.interval)}",
        }
        rows = [
            (name, format_number(error, self.out_of_bag), remarks.get(name, ""))
            for name, error in self._get_errors().items()
        ]
        title = f"Bootstrap error, with {self.resamples:,} resamples"
        return ResultSummary(title, [[("", self.loss, ""), *rows]], ["Report the .632+ error."])

    def draw_plot(self, axes: Axes) -> None:
        estimates = [
            (name, error, self.interval if name == "out-of-bag" else None, index < 2)
            for index, (name, error) in enumerate(self._get_errors().items())
        ]
        plots.draw_estimates(axes, estimates, self.loss)

    def _get_errors(self) -> dict[str, float]:
        return {
            "training": self.training,
            "in-bag": self.in_bag,
            ".632": self.point_632,
            ".632+": self.point_632_plus,
            "out-of-bag": self.out_of_bag,
        }


@dataclass(frozen=True, eq=False)
class BootstrapPredictions:
    """The predictions and out-of-bag mask, each with shape (resample count, row count)."""

    predictions: Array
    out_of_bag_mask: NDArray[np.bool_]

    def compute_out_of_bag_mean(self, values: Array) -> Array:
        """Return each row's mean of `values` over the resamples in which it is out of bag."""
        return np.asarray(
            np.where(self.out_of_bag_mask, values, 0).sum(axis=0) / self.out_of_bag_mask.sum(axis=0)
        )


def bootstrap_error(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    loss: LossFunction | None = None,
    resamples: int = 200,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> BootstrapError:
    """Refit the whole estimator on resamples of the rows, and measure its error.

    Copies of one row stay together in any inner split. Other arguments are as in `compare`.

    Parameters
    ----------
    loss : callable, optional
        `loss(y, predictions)` returns each row's loss. The default is the error rate for a
        classifier, and otherwise the squared error.
    resamples : int
        The number of bootstrap samples.

    Returns
    -------
    BootstrapError

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = np.random.default_rng(0).normal(size=(400, 5)), np.arange(400) % 2
    >>> result = bootstrap_error(KNeighborsClassifier(1), X, y, resamples=30)
    >>> round(result.in_bag, 1), round(result.point_632, 1), round(result.point_632_plus, 1)
    (0.2, 0.3, 0.5)
    """
    if loss is not None and not callable(loss):
        raise HarnessError(f"loss must be a function loss(y, predictions), not {loss!r}")
    job = _enable_copy_tracking(
        create_prediction_job(estimator, X, y, groups, n_jobs, random_state, progress)
    )
    loss_name = "error rate" if job.is_classification else "squared error"
    if loss is not None:
        loss_name = getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
    compute_losses = partial(_compute_losses, loss or _LOSS_FUNCTIONS[loss_name])
    labels = flatten_single_column(job.dataset.y)
    resampled = compute_bootstrap_predictions(job, resamples)
    # A step such as `StandardScaler(copy=False)` transforms its input in place.
    features = deepcopy(job.dataset.X)
    training_predictions = flatten_single_column(job.fit_on_all_rows().predict(features))
    loss_matrix = np.array(
        [compute_losses(labels, predictions) for predictions in resampled.predictions]
    )
    row_losses = resampled.compute_out_of_bag_mean(loss_matrix)
    return BootstrapError(
        loss_name,
        resamples,
        training=float(compute_losses(labels, training_predictions).mean()),
        in_bag=float(loss_matrix.mean()),
        out_of_bag=float(row_losses.mean()),
        interval=_compute_error_interval(
            row_losses, job.dataset, loss_name if loss is None else ""
        ),
        no_information=_compute_no_information_error(compute_losses, labels, training_predictions),
    )


def create_prediction_job(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    n_jobs: int | None,
    random_state: Any,
    progress: bool | None,
) -> HarnessJob:
    if y is None:
        raise HarnessError("measuring an error needs labels: pass y")
    job = create_job(estimator, X, y, groups, None, None, n_jobs, random_state, progress=progress)
    if isinstance(job.plan.estimator, FunctionEstimator) and job.is_classification:
        # Integer labels may be quantities. Only the function's predictions can tell.
        model = _enable_copy_tracking(job).fit_on_all_rows()
        predictions = np.asarray(model.predict(deepcopy(job.dataset.X)))
        is_continuous = predictions.dtype.kind == "f" and not np.isin(predictions, y).all()
        is_declared = hasattr(model.model_, "__sklearn_tags__") and is_regressor(model.model_)
        if is_continuous or is_declared:
            return job.replace_estimator(FunctionEstimator(estimator, is_classification=False))
    return job


def compute_bootstrap_predictions(job: HarnessJob, resamples: int) -> BootstrapPredictions:
    validate_count("resamples", resamples, at_least=2)
    if job.dataset.is_time_ordered:
        raise HarnessError("resampling rows breaks the time order that the search's cv relies on")
    all_indices = np.arange(len(job.dataset))
    sampler = BootstrapSampler.from_dataset(
        job.dataset, job.seed, is_stratified=job.is_classification and job.dataset.has_classes()
    )
    folds = [Fold(sampler.sample_indices(resample), all_indices) for resample in range(resamples)]
    out_of_bag_mask = np.array(
        [np.bincount(fold.train, minlength=len(all_indices)) == 0 for fold in folds]
    )
    if not (tested_mask := out_of_bag_mask.any(axis=0)).all():
        raise HarnessError(
            f"row {tested_mask.argmin()} is in all {resamples} resamples, so it is never tested: "
            "use more resamples, or drop it if it is alone in its class"
        )
    fold_results = _enable_copy_tracking(job).run_folds(
        folds, _predict_test_rows, label="resamples"
    )
    return BootstrapPredictions(
        np.array([result.value for result in fold_results]), out_of_bag_mask
    )


def _enable_copy_tracking(job: HarnessJob) -> HarnessJob:
    return replace(job, dataset=replace(job.dataset, original_indices=np.arange(len(job.dataset))))


def _predict_test_rows(fitted_plan: FittedPlan) -> Array:
    assert fitted_plan.test is not None
    predictions = flatten_single_column(fitted_plan.steps[-1].predict(fitted_plan.test.X))
    if predictions.dtype.kind == "f" and not np.isfinite(predictions).all():
        raise FoldError("the model predicted NaN or infinity")
    return predictions


def flatten_single_column(values: Any) -> Array:
    array = np.asarray(values)
    if array.size != len(array):
        raise HarnessError(f"y must have one column, but has shape {array.shape}")
    return array.ravel()


def _compute_losses(loss: LossFunction, y: Array, predictions: Array) -> Array:
    if y.dtype.kind in "iu":
        y = y.astype(np.int64)  # Subtraction could overflow a narrower integer type.
    losses = np.asarray(loss(y, predictions), dtype=float)
    if losses.shape != y.shape or not np.isfinite(losses).all():
        raise HarnessError("loss(y, predictions) must return one finite number for each row")
    return losses


def _compute_no_information_error(
    compute_losses: LossFunction, y: Array, predictions: Array
) -> float:
    """Return the mean loss over all (label, prediction) pairs.

    Many distinct predictions are reduced to quantiles: at least 100, or enough for a million pairs.
    """
    values, counts = np.unique(predictions, return_counts=True)
    max_value_count = max(100, 10**6 // len(y))
    if len(values) > max_value_count:
        ranks = (np.arange(max_value_count) + 0.5) * len(y) / max_value_count
        values, counts = (
            np.sort(predictions)[ranks.astype(int)],
            np.ones(max_value_count, dtype=np.intp),
        )
    means = [
        compute_losses(y, np.full(len(y), value, dtype=values.dtype)).mean() for value in values
    ]
    return float(np.average(means, weights=counts))


def _compute_error_interval(row_losses: Array, dataset: Dataset, loss_name: str) -> Interval:
    """Return the corrected interval of the mean loss, treating each row or group as one fold."""
    group_indices, mean = dataset.get_group_indices(), float(row_losses.mean())
    deviations = np.bincount(group_indices, row_losses - mean) / np.bincount(group_indices).mean()
    group_count = len(deviations)
    standard_error = np.sqrt((1 / group_count + 1 / (group_count - 1)) * deviations.var(ddof=1))
    margin = float(compute_critical_value(group_count) * standard_error)
    if loss_name == "error rate":
        all_rows = Fold(np.arange(0), np.arange(len(dataset)))
        sample_size = compute_effective_sample_size("rows", [all_rows], groups=dataset.groups)
        return build_interval(mean, margin, (0, 1), sample_size)
    low, high = build_interval(
        -mean, margin, (-np.inf, 0 if row_losses.min() >= 0 else np.inf), None
    )
    return -high, -low
