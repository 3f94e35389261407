"""The bootstrap of any statistic."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import FoldError, HarnessError, validate_count, validate_fraction
from leakguard.runtime.base.folds import Indices
from leakguard.runtime.base.intervals import CONFIDENCE_LEVEL, compute_percentile_interval
from leakguard.runtime.base.results import (
    ResultSummary,
    format_interval,
    format_number,
    to_readonly_array,
)
from leakguard.runtime.base.seeds import derive_seed, resolve_seed, use_global_seed
from leakguard.runtime.base.workers import TaskExecutor
from leakguard.runtime.data.containers import take_rows
from leakguard.runtime.data.dataset import Dataset, create_dataset, validate_lengths
from leakguard.runtime.harness.engine.shared_fitting import create_fold_error
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

StatisticValue = float | NDArray[np.float64]

_BATCH_SIZE = 25
_MAX_JACKKNIFE_BLOCKS = 1000


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(TabularResult):
    """A statistic's `estimate` on the data, and its `replicates` on the resamples.

    For a vector statistic, `estimate`, `standard_error`, `bias` and both ends of `interval` are
    arrays with one entry per component.
    """

    name: str
    estimate: StatisticValue
    replicates: NDArray[np.float64]
    interval: tuple[StatisticValue, StatisticValue]
    confidence_level: float
    method: str

    @property
    def standard_error(self) -> StatisticValue:
        return _to_statistic_value(self.replicates.std(axis=0, ddof=1))

    @property
    def bias(self) -> StatisticValue:
        return _to_statistic_value(self.replicates.mean(axis=0) - self.estimate)

    def build_columns(self) -> Columns:
        return {
            "estimate": np.ravel(self.estimate),
            "standard_error": np.ravel(self.standard_error),
            "bias": np.ravel(self.bias),
            "interval_low": np.ravel(self.interval[0]),
            "interval_high": np.ravel(self.interval[1]),
        }

    def build_summary(self) -> ResultSummary:
        table = [(self.name, "standard error", "bias", self._interval_label)]
        for estimate, standard_error, bias, *ends in zip(
            *self.build_columns().values(), strict=True
        ):
            scale = max(abs(estimate), standard_error)
            table.append(
                (
                    format_number(estimate, scale),
                    format_number(standard_error, scale),
                    format_number(bias, scale, sign="+"),
                    format_interval(tuple(ends), scale),
                )
            )
        return ResultSummary(f"Bootstrap, with {len(self.replicates):,} resamples", [table])

    def draw_plot(self, axes: Axes) -> None:
        estimates = [
            (f"[{index}]", estimate, (low, high), False)
            for index, (estimate, *_, low, high) in enumerate(
                zip(*self.build_columns().values(), strict=True)
            )
        ]
        if len(estimates) > 1:
            plots.draw_estimates(axes, estimates, self.name, self._interval_label)
        else:
            [(_, estimate, interval, _)] = estimates
            plots.draw_histograms(
                axes,
                [("resamples", self.replicates, plots.HONEST_COLOUR)],
                {"estimate": estimate},
                self.name,
                interval=interval,
                interval_label=self._interval_label,
            )

    @property
    def _interval_label(self) -> str:
        return f"{self.confidence_level * 100:g}% {'BCa ' * (self.method == 'bca')}interval"


def _to_statistic_value(values: NDArray[np.float64]) -> StatisticValue:
    return float(values.item()) if values.size == 1 else to_readonly_array(values)


@dataclass(frozen=True, eq=False)
class BootstrapSampler:
    """A sampler with replacement: of whole groups, or of rows within each stratum."""

    member_indices: Sequence[Indices]
    is_grouped: bool
    seed: int

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, seed: int, *, is_stratified: bool = False
    ) -> BootstrapSampler:
        is_grouped = dataset.groups is not None
        if is_grouped:
            codes = dataset.get_group_indices()
        elif is_stratified:
            codes = np.unique(np.ravel(dataset.y), return_inverse=True)[1]
        else:
            codes = np.zeros(len(dataset), dtype=np.intp)
        member_indices = np.split(
            np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]
        )
        if is_grouped and len(member_indices) < 2:
            raise HarnessError("the bootstrap needs at least 2 groups, but there is 1")
        return cls(member_indices, is_grouped, seed)

    def sample_indices(self, resample: int) -> Indices:
        rng = np.random.default_rng([self.seed, resample])
        if self.is_grouped:
            group_indices = rng.integers(len(self.member_indices), size=len(self.member_indices))
            return np.concatenate([self.member_indices[index] for index in group_indices.tolist()])
        indices = np.concatenate(
            [rng.choice(stratum, len(stratum)) for stratum in self.member_indices]
        )
        return rng.permutation(indices) if len(self.member_indices) > 1 else indices


def bootstrap(
    statistic: Callable[..., Any],
    *data: Any,
    groups: Any = None,
    resamples: int = 1000,
    confidence_level: float = CONFIDENCE_LEVEL,
    method: Literal["percentile", "bca"] = "percentile",
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Bootstrap:
    """Estimate the standard error and interval of `statistic(*data)` by resampling rows.

    Other arguments are as in `compare`.

    Parameters
    ----------
    statistic : callable
        Takes one argument for each of `data`, and returns a number or an array of them.
    *data : array, DataFrame or list
        Arrays of equal length, which are resampled with the same row indices.
    groups : array-like, optional
        If given, whole groups are resampled.
    resamples : int
        The number of bootstrap samples.
    confidence_level : float
        The coverage of the interval, between 0 and 1.
    method : "percentile" or "bca"
        "bca" corrects the percentiles for bias and skew. It evaluates `statistic` up to 1,000 more
        times.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> round(bootstrap(np.mean, np.arange(100)).standard_error)
    3
    """
    if not callable(statistic) or not data:
        raise HarnessError("pass a function and its data, as in bootstrap(numpy.median, values)")
    validate_count("resamples", resamples, at_least=2)
    validate_fraction("confidence_level", confidence_level)
    if str(method).lower() not in ("percentile", "bca"):
        raise HarnessError(f"method must be 'percentile' or 'bca', not {method!r}")
    validate_lengths({f"argument {position}": values for position, values in enumerate(data, 1)})
    datasets = [create_dataset(values, groups=groups) for values in data]
    seed, arrays = resolve_seed(random_state), [dataset.X for dataset in datasets]
    sampler = BootstrapSampler.from_dataset(datasets[0], seed)
    with use_global_seed(seed):
        estimate = _evaluate_statistic(statistic, arrays, np.arange(len(datasets[0])), "the data")
    batches = [
        range(start, min(start + _BATCH_SIZE, resamples))
        for start in range(0, resamples, _BATCH_SIZE)
    ]
    tasks = ((statistic, arrays, sampler, batch) for batch in batches)
    batch_results = TaskExecutor(n_jobs, progress).run_tasks(
        _compute_replicates, tasks, total=len(batches), label="bootstrap"
    )
    values = [value for batch in batch_results for value in batch]
    if any(np.shape(value) != np.shape(estimate) for value in values):
        raise HarnessError("the statistic must return the same shape on every resample")
    name = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic")
    replicates = to_readonly_array(np.stack(values))
    ends = np.apply_along_axis(compute_percentile_interval, 0, replicates, confidence_level)
    if method.lower() == "bca":
        with use_global_seed(seed):
            bca_ends = _compute_bca_interval(
                statistic, arrays, datasets[0], replicates, confidence_level
            )
        ends = np.where(np.ptp(replicates, axis=0) == 0, ends, bca_ends.reshape(ends.shape))
        if np.isnan(ends).any():
            raise HarnessError(
                "the BCa interval is undefined, because leaving out a row never changes the "
                "statistic or all replicates are on one side of it: use method='percentile'"
            )
    interval = _to_statistic_value(ends[0]), _to_statistic_value(ends[1])
    return Bootstrap(name, estimate, replicates, interval, confidence_level, method.lower())


def _compute_bca_interval(
    statistic: Callable[..., Any],
    arrays: Sequence[Any],
    dataset: Dataset,
    replicates: NDArray[np.float64],
    confidence_level: float,
) -> NDArray[np.float64]:
    """Return scipy's BCa interval for `replicates`. Its jackknife omits random blocks of units."""
    unit_indices = dataset.get_group_indices()
    block_indices = np.random.permutation(unit_indices.max() + 1)[unit_indices]
    block_indices %= _MAX_JACKKNIFE_BLOCKS

    def evaluate_blocks(blocks: NDArray[Any]) -> NDArray[np.float64]:
        row_indices = np.flatnonzero(np.isin(block_indices, blocks))
        return np.ravel(_evaluate_statistic(statistic, arrays, row_indices, "a jackknife sample"))

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = stats.bootstrap(
            (np.arange(block_indices.max() + 1),),
            evaluate_blocks,
            n_resamples=0,
            vectorized=False,
            confidence_level=confidence_level,
            bootstrap_result=SimpleNamespace(
                bootstrap_distribution=replicates.reshape(len(replicates), -1).T
            ),
        )
    return np.array(result.confidence_interval)


def _compute_replicates(
    statistic: Callable[..., Any], arrays: Sequence[Any], sampler: BootstrapSampler, batch: range
) -> list[StatisticValue]:
    with use_global_seed(derive_seed(sampler.seed, batch.start)):
        return [
            _evaluate_statistic(
                statistic, arrays, sampler.sample_indices(resample), f"resample {resample + 1}"
            )
            for resample in batch
        ]


def _evaluate_statistic(
    statistic: Callable[..., Any], arrays: Sequence[Any], row_indices: Indices, sample_name: str
) -> StatisticValue:
    try:
        value = np.asarray(
            statistic(*(take_rows(values, row_indices) for values in arrays)), dtype=float
        )
    except Exception as error:
        raise create_fold_error(f"the statistic failed on {sample_name}", error) from error
    if not value.size or not np.isfinite(value).all():
        raise FoldError(f"the statistic is undefined on {sample_name}: it returned {value}")
    return _to_statistic_value(value)
