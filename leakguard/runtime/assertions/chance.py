"""Asserts that the user's procedure scores at chance on data with no signal."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import stats
from sklearn.base import is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.assertions.base import raise_failures, wrap_assertion
from leakguard.runtime.assertions.metric_detection import detect_returned_metric
from leakguard.runtime.base.errors import validate_count, validate_fraction
from leakguard.runtime.base.workers import TaskExecutor
from leakguard.runtime.data.dataset import create_dataset
from leakguard.runtime.harness.cross_validation import k_fold
from leakguard.runtime.harness.permutation import generate_label_permutation, reorder_labels
from leakguard.runtime.harness.reference import ReferenceScenario

PredictionTask = Literal["classification", "regression"]
DataGenerator = Callable[[np.random.Generator], tuple[Any, Any]]

_CHANCE_MARGIN = 0.01
_MAX_BALANCED_CLASS_RATIO = 1.2
_MAX_GAP_BELOW_CHANCE = 0.25
_DUMMY_ROW_COUNT = 2000
_MAX_FOLDS = 10
_DEFAULT_SCENARIO = ReferenceScenario()


@dataclass(frozen=True)
class ChanceCheck:
    """A procedure's scores on data with no signal, and the best score that ignores the features."""

    metric: str
    scores: tuple[float, ...]
    chance: float
    limit: float
    """The highest mean score that passes."""

    @property
    def score(self) -> float:
        return float(np.mean(self.scores))


@wrap_assertion
def assert_chance_on_shuffled_labels(
    procedure: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    chance: float | None = None,
    groups: Any = None,
    runs: int = 20,
    false_alarm_rate: float = 0.01,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> ChanceCheck:
    """Assert that the mean score of `procedure` on shuffled labels is no better than chance.

    Parameters
    ----------
    procedure : estimator, or function `evaluate(X, y) -> score`
        An estimator is cross-validated. A function does its own splitting, and returns a score
        (or one per fold) for which higher is better.
    scoring : str or scorer
        The metric; for a function, the one that it returns. It is optional for an estimator
        (accuracy or R2), and for a function that returns one of scikit-learn's named metrics, or
        its own accuracy on balanced classes.
    chance : float
        The score at chance, for a metric that scikit-learn does not have.
    groups : array
        If each group has a single label, labels are permuted between groups; otherwise, within.
    runs : int
        The number of shuffles.
    false_alarm_rate : float
        The maximum fraction of leak-free procedures that fail, by a one-sided t-test.
    """
    __tracebackhide__ = True
    dataset = create_dataset(X, y, groups=groups)
    if y is None:
        raise ValueError("y must be the labels to shuffle, not None")

    def generate_data(generator: np.random.Generator) -> tuple[Any, Any]:
        order = generate_label_permutation(dataset.y, generator, groups=dataset.groups)
        return copy.deepcopy(X), reorder_labels(dataset.y, order)

    is_classification = dataset.has_classes() and not _is_estimator(procedure, is_regressor)
    experiment = _NullExperiment(procedure, generate_data, scoring, dataset.groups, random_state)
    level = _ChanceLevel.from_experiment(experiment, dataset.y, is_classification, chance)
    return _run_chance_test("shuffled labels", experiment, level, runs, false_alarm_rate, n_jobs)


@wrap_assertion
def assert_chance_on_null_data(
    procedure: Any,
    *,
    task: PredictionTask | None = None,
    samples: int = _DEFAULT_SCENARIO.samples,
    predictors: int = _DEFAULT_SCENARIO.predictors,
    scoring: Any = None,
    chance: float | None = None,
    runs: int = 20,
    false_alarm_rate: float = 0.01,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> ChanceCheck:
    """Assert that `procedure` scores no better than chance on label-independent Gaussian data.

    The labels are two balanced classes, or Gaussian for a regressor or `task="regression"`. With
    many more `predictors` than `samples`, even a slight use of held-out labels inflates the score.
    Each run draws new data. The other parameters are as in `assert_chance_on_shuffled_labels`.
    """
    __tracebackhide__ = True
    validate_count("samples", samples, at_least=10)
    validate_count("predictors", predictors, at_least=1)
    if task not in (None, "classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', not {task!r}")
    is_classification = task != "regression" and not _is_estimator(procedure, is_regressor)
    labels = (
        np.arange(samples) % 2
        if is_classification
        else stats.norm.ppf((np.arange(samples) + 0.5) / samples)
    )

    def generate_data(generator: np.random.Generator) -> tuple[Any, Any]:
        return generator.normal(size=(samples, predictors)), generator.permutation(labels)

    experiment = _NullExperiment(procedure, generate_data, scoring, None, random_state)
    level = _ChanceLevel.from_experiment(experiment, labels, is_classification, chance)
    data_description = f"null data ({samples:,} samples, {predictors:,} predictors)"
    return _run_chance_test(data_description, experiment, level, runs, false_alarm_rate, n_jobs)


def _is_estimator(procedure: Any, predicate: Callable[[Any], bool] | None = None) -> bool:
    has_fit = hasattr(procedure, "fit")
    return has_fit and (
        predicate is None or (hasattr(procedure, "__sklearn_tags__") and predicate(procedure))
    )


@dataclass(frozen=True)
class _NullExperiment:
    procedure: Any
    generate_data: DataGenerator
    scoring: Any
    groups: Any
    seed: int

    def __post_init__(self) -> None:
        if not _is_estimator(self.procedure) and not callable(self.procedure):
            type_name = type(self.procedure).__name__
            raise ValueError(f"procedure must be an estimator or a function, not a {type_name}")

    def compute_score(self, run_index: int) -> float:
        generator = np.random.default_rng([self.seed, run_index])
        X, y = self.generate_data(generator)
        if _is_estimator(self.procedure):
            seed = int(generator.integers(2**31))
            return k_fold(
                self.procedure,
                X,
                y,
                groups=self.groups,
                scoring=self.scoring,
                n_jobs=1,
                random_state=seed,
                progress=False,
            ).score
        scores = np.asarray(self.procedure(X, y))
        if scores.dtype.kind not in "fiu" or not scores.size or not np.isfinite(scores).all():
            raise ValueError(f"the procedure must return a finite score, not {scores.tolist()!r}")
        return float(scores.mean())


@dataclass(frozen=True)
class _ChanceLevel:
    """The range of scores of predictions that ignore the features."""

    metric: str
    max_score: float
    min_score: float = -np.inf
    margin: float = _CHANCE_MARGIN

    @classmethod
    def from_experiment(
        cls, experiment: _NullExperiment, y: Any, is_classification: bool, chance: float | None
    ) -> _ChanceLevel:
        if chance is not None:
            return cls(
                experiment.scoring if isinstance(experiment.scoring, str) else "score", chance
            )
        scoring, is_function = experiment.scoring, not _is_estimator(experiment.procedure)
        if scoring is None and is_function:
            scoring = detect_returned_metric(lambda: experiment.compute_score(0))
        if scoring is None and is_function:
            counts = np.unique(y, return_counts=True)[1]
            if not is_classification or counts.max() > _MAX_BALANCED_CLASS_RATIO * counts.min():
                raise ValueError(
                    "chance depends on the metric for these labels: pass the metric that the"
                    " function returns, as in scoring='accuracy', 'roc_auc' or 'r2', or pass"
                    " chance=<its score at chance>"
                )
        scoring = scoring or ("accuracy" if is_classification else "r2")
        metric = scoring if isinstance(scoring, str) else "score"
        properties = get_metric(metric)
        if not is_classification and properties.task == "classification":
            raise ValueError(f"{metric} is a classification metric, but the task is regression")
        scores = _compute_dummy_scores(
            get_scorer(scoring),
            np.asarray(y),
            is_classification and properties.task != "regression",
        )
        max_score = max(scores)
        if metric == "average_precision":
            max_score += (1 - max_score) * _compute_average_precision_bias(len(y) // _MAX_FOLDS)
        if properties.is_loss:
            return cls(metric, max_score, margin=_CHANCE_MARGIN * abs(max_score))
        return cls(metric, max_score, min(scores) if is_classification else -np.inf)


def _compute_average_precision_bias(row_count: int) -> float:
    """Return the bias of average precision for a random ranking of `row_count` rows.

    It is a fraction of the distance from the positive class's proportion to 1.
    """
    row_count = max(2, row_count)
    return float((np.sum(1 / np.arange(1, row_count + 1)) - 1) / (row_count - 1))


def _compute_dummy_scores(scorer: Any, y: Any, is_classification: bool) -> list[float]:
    # Repeat `y`, so that the noise of random predictions averages out.
    y = np.concatenate([y] * max(1, _DUMMY_ROW_COUNT // len(y)))
    X = np.zeros((len(y), 1))
    if is_classification:
        dummies = [
            DummyClassifier(strategy="prior"),
            DummyClassifier(strategy="stratified", random_state=0),
            *(DummyClassifier(strategy="constant", constant=[label]) for label in np.unique(y)[:2]),
        ]
    else:
        dummies = [DummyRegressor(strategy=strategy) for strategy in ("mean", "median")]
    # For example, that a class is never predicted.
    with warnings.catch_warnings(action="ignore"):
        return [float(scorer(dummy.fit(X, y), X, y)) for dummy in dummies]


def _run_chance_test(
    data_description: str,
    experiment: _NullExperiment,
    level: _ChanceLevel,
    runs: int,
    false_alarm_rate: float,
    n_jobs: int | None,
) -> ChanceCheck:
    __tracebackhide__ = True
    validate_count("runs", runs, at_least=3)
    validate_fraction("false_alarm_rate", false_alarm_rate)
    tasks = ((run_index,) for run_index in range(runs))
    scores = TaskExecutor(n_jobs, progress=False).run_tasks(
        experiment.compute_score, tasks, total=runs, label="runs"
    )
    sampling_margin = float(stats.t.isf(false_alarm_rate, runs - 1) * stats.sem(scores))
    result = ChanceCheck(
        level.metric,
        tuple(scores),
        level.max_score,
        level.max_score + level.margin + sampling_margin,
    )
    summary = (
        f"on {data_description}, the mean {level.metric} of {runs} runs is {result.score:.3f}"
        f" (from {min(scores):.3f} to {max(scores):.3f})"
    )
    if result.score > result.limit:
        raise_failures(
            f"{summary}, but chance is {level.max_score:.3f} and at most {result.limit:.3f} passes",
            "The data has no signal, so the held-out labels leak into the score.",
        )
    if result.score + sampling_margin < level.min_score - _MAX_GAP_BELOW_CHANCE:
        raise_failures(
            f"{summary}, far below chance, which is {level.min_score:.3f}",
            "If that is an error rate, the procedure leaks. Return a score: higher is better.",
        )
    return result
