"""A permutation test of the whole pipeline, against its scores on shuffled labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError, validate_count
from leakguard.runtime.base.folds import Indices
from leakguard.runtime.base.intervals import compute_percentile_interval
from leakguard.runtime.base.results import (
    ResultSummary,
    format_interval,
    format_number,
)
from leakguard.runtime.base.workers import SERIAL_EXECUTOR
from leakguard.runtime.data.containers import take_rows
from leakguard.runtime.harness.engine.jobs import HarnessJob, create_job
from leakguard.runtime.harness.engine.shared_fitting import create_fold_error
from leakguard.runtime.harness.engine.splitting import create_split_scheme
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class PermutationTest(TabularResult):
    """The `score` on the real labels and the `null_scores` on shuffled ones. Higher is better."""

    metric: str
    score: float
    null_scores: Sequence[float]

    @property
    def chance(self) -> float:
        return float(np.mean(self.null_scores))

    @property
    def p_value(self) -> float:
        """The one-sided p-value. The real labels count as one permutation, so it is never 0."""
        null_scores = np.asarray(self.null_scores)
        at_least_as_high = (null_scores >= self.score) | np.isclose(
            null_scores, self.score, rtol=1e-12, atol=0
        )
        return (1 + int(at_least_as_high.sum())) / (1 + len(null_scores))

    def build_columns(self) -> Columns:
        return {
            "labels": ["real", *["shuffled"] * len(self.null_scores)],
            self.metric: [self.score, *self.null_scores],
        }

    def build_summary(self) -> ResultSummary:
        table = [
            ("labels", self.metric, "middle 95%"),
            ("real", format_number(self.score), ""),
            (
                "shuffled",
                format_number(self.chance),
                format_interval(compute_percentile_interval(self.null_scores)),
            ),
        ]
        verdict = "is better than" if self.p_value <= 0.05 else "is not significantly above"
        title = f"Permutation test, with {len(self.null_scores)} shuffles"
        return ResultSummary(
            title, [table], [f"p = {self.p_value:.3g}: the score {verdict} chance."]
        )

    def draw_plot(self, axes: Axes) -> None:
        samples = [("shuffled labels", self.null_scores, plots.NEUTRAL_COLOUR)]
        plots.draw_histograms(axes, samples, {"real labels": self.score}, self.metric)


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    permutations: int = 100,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> PermutationTest:
    """Cross-validate the whole estimator, tuning included, on real and on shuffled labels.

    Other arguments are as in `compare`.

    Parameters
    ----------
    permutations : int
        The number of shuffles. The smallest possible p-value is 1 / (permutations + 1).

    Returns
    -------
    PermutationTest

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> permutation_test(GaussianNB(), *load_iris(return_X_y=True), permutations=19).p_value
    0.05
    """
    validate_count("permutations", permutations, at_least=1)
    if y is None:
        raise HarnessError("a permutation test needs labels to shuffle: pass y")
    job = create_job(
        estimator, X, y, groups, scoring, sample_weight, n_jobs, random_state, progress=progress
    )
    job, scheme = job.create_folds(cv)
    score = float(np.mean(job.score_folds(scheme.folds)))
    serial_job = replace(job, executor=SERIAL_EXECUTOR)
    tasks = (
        (serial_job, scheme.splitter, permutation_number)
        for permutation_number in range(1, permutations + 1)
    )
    null_scores = job.executor.run_tasks(
        _compute_null_score, tasks, total=permutations, label="permutations"
    )
    return PermutationTest(job.metric.name, score, tuple(null_scores))


def generate_label_permutation(
    labels: Any, rng: np.random.Generator, *, groups: Any = None, is_time_ordered: bool = False
) -> Indices:
    """Return, for each row, the index of the row whose label it receives.

    The structure of the labels is preserved. A time series is rotated. If every group has a single
    label, labels are permuted between groups; otherwise they are permuted within each group.
    """
    values = np.asarray(labels)
    row_indices = np.arange(len(values))
    if is_time_ordered:
        return np.roll(row_indices, rng.integers(1, len(row_indices)))
    if groups is None:
        return rng.permutation(row_indices)
    _, first_row_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    if (values == values[first_row_indices][group_indices]).all():
        return rng.permutation(first_row_indices)[group_indices]
    row_indices[np.argsort(group_indices, kind="stable")] = np.lexsort(
        (rng.random(len(row_indices)), group_indices)
    )
    return row_indices


def reorder_labels(labels: Any, order: Indices) -> Any:
    reordered = take_rows(labels, order)
    if hasattr(reordered, "iloc"):
        # Otherwise a step that aligns on the index would undo the permutation.
        reordered.index = labels.index
    return reordered


def _compute_null_score(job: HarnessJob, splitter: Any, permutation_number: int) -> float:
    dataset, rng = job.dataset, np.random.default_rng([job.seed, permutation_number])
    order = generate_label_permutation(
        dataset.y, rng, groups=dataset.groups, is_time_ordered=dataset.is_time_ordered
    )
    # Weights are often derived from the class, so they are permuted with the labels.
    shuffled = replace(
        dataset, y=reorder_labels(dataset.y, order), weights=take_rows(dataset.weights, order)
    )
    try:
        scheme = create_split_scheme(
            splitter, shuffled, is_classification=job.is_classification, seed=job.seed
        )
        return float(np.mean(replace(job, dataset=shuffled).score_folds(scheme.folds)))
    except HarnessError as error:
        raise create_fold_error(f"shuffle {permutation_number} of the labels", error) from error
