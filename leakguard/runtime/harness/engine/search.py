"""Grid and randomized searches on shared fits. They select the same candidate as scikit-learn."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from leakguard.runtime.base.errors import FoldError, HarnessError
from leakguard.runtime.base.folds import Fold, Indices
from leakguard.runtime.base.seeds import derive_seed, use_global_seed
from leakguard.runtime.base.workers import SERIAL_EXECUTOR, TaskExecutor
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.scoring import ScoringMetric
from leakguard.runtime.harness.engine.shared_fitting import (
    FittedPlan,
    Sharing,
    create_fold_error,
    fit_plan,
    fit_plans,
)
from leakguard.runtime.harness.engine.sklearn_patches import patch_sklearn_helpers
from leakguard.runtime.harness.engine.splitting import create_split_scheme
from leakguard.runtime.harness.engine.steps import FitPlan, FitPlanStep

ScoreRecord = dict[str, float]
"""One candidate on one fold: `fit_time`, `score_time` and a `test_<name>` for each metric."""
_FoldGroup = list[tuple[int, int]]
"""The sample index and fold index of inner folds that have the same training rows."""

_ERROR_SCORE_HINT = (
    "To rank a failing candidate last instead, give the search error_score=-numpy.inf."
)


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The `cv_results_` and `best_index_` of one run of a search."""

    cv_results: Mapping[str, Any]
    best_index: int

    @property
    def best_parameters(self) -> dict[str, Any]:
        return dict(self.cv_results["params"][self.best_index])


class RefitArgument(dict[str, Any]):
    """The `cv_results_` that a callable `refit` receives, with the search's `cv`."""

    def __init__(self, cv_results: Mapping[str, Any], cv: Any) -> None:
        super().__init__(cv_results)
        self.cv = cv


@dataclass(frozen=True, eq=False)
class SearchSample:
    """The rows and seed for one run of a search, and the prefix of its error messages."""

    row_indices: Indices
    seed: int
    error_prefix: str = ""


@dataclass(frozen=True, eq=False)
class NativeSearchStep(FitPlanStep):
    """A search that runs its own `fit`, such as successive halving."""

    def fit_estimator(self, dataset: Dataset, seed: int, *, is_last: bool = True) -> Any:
        search = super().fit_estimator(dataset, seed, is_last=is_last)
        for column, means in getattr(search, "cv_results_", {}).items():
            if column.startswith("mean_test_") and np.isnan(means).any():
                candidate = search.cv_results_["params"][np.isnan(means).argmax()]
                raise FoldError(f"the metric is undefined (NaN) on an inner fold for {candidate}")
        return search


@dataclass(frozen=True, eq=False)
class SharedSearchStep(FitPlanStep):
    candidates: tuple[FitPlan, ...]
    metrics: Mapping[str, ScoringMetric]

    def fit_estimator(self, dataset: Dataset, seed: int, *, is_last: bool = True) -> Any:
        [search_result] = self.run_searches(
            dataset, [SearchSample(np.arange(len(dataset)), seed)], SERIAL_EXECUTOR
        )
        return fit_plan(self.get_best_plan(search_result), dataset, seed)

    def get_best_plan(self, search_result: SearchResult) -> FitPlan:
        wrap_in_search = partial(_build_fitted_search, self.estimator, search_result)
        return replace(self.candidates[search_result.best_index], wrap_in_search=wrap_in_search)

    def run_searches(
        self, dataset: Dataset, samples: Sequence[SearchSample], executor: TaskExecutor
    ) -> list[SearchResult]:
        """Run the search on each of `samples`, with all their inner folds in one task queue."""
        inner_folds = [self._create_inner_folds(dataset, sample) for sample in samples]
        fold_groups = self._group_by_training_rows(samples, inner_folds)
        batches = self._batch_candidates(math.ceil(executor.worker_count / len(fold_groups)))
        task_records = executor.run_tasks(
            _score_candidates,
            self._iter_tasks(dataset, samples, inner_folds, fold_groups, batches),
            total=len(fold_groups) * len(batches),
            label="tuning",
        )
        records: list[list[list[ScoreRecord]]] = [[[] for _ in folds] for folds in inner_folds]
        for (group, _), batch_records in zip(
            product(fold_groups, batches), task_records, strict=True
        ):
            for (sample_index, fold_index), fold_records in zip(group, batch_records, strict=True):
                records[sample_index][fold_index] += fold_records
        return [self._select_best_candidate(records_by_fold) for records_by_fold in records]

    def _group_by_training_rows(
        self, samples: Sequence[SearchSample], inner_folds: Sequence[Sequence[Fold]]
    ) -> list[_FoldGroup]:
        """Group the inner folds that train on the same rows in the same order, to fit them once.

        With a numeric `error_score` nothing is grouped, because a transformer that fails on one
        fold's test rows must not fail the other folds. Nor if a candidate is unseeded, because each
        fold must then draw its own random numbers.
        """
        can_group = get_error_score(self.estimator) is None and all(
            step.traits.is_deterministic for plan in self.candidates for step in plan.steps
        )
        groups: dict[Hashable, _FoldGroup] = defaultdict(list)
        for sample_index, (sample, folds) in enumerate(zip(samples, inner_folds, strict=True)):
            for fold_index, fold in enumerate(folds):
                key = blake2b(sample.row_indices[fold.train]).digest() if can_group else len(groups)
                groups[key].append((sample_index, fold_index))
        return list(groups.values())

    def _create_inner_folds(self, dataset: Dataset, sample: SearchSample) -> Sequence[Fold]:
        search = self.estimator
        if not hasattr(search.cv, "split") or type(search.cv).__module__.startswith("sklearn."):
            # These splitters use only the row count of `X`, so avoid copying its columns.
            dataset = dataset.replace_features(np.empty((len(dataset), 0)))
        try:
            subset = dataset.take_rows(sample.row_indices)
            return create_split_scheme(
                search.cv, subset, is_classification=is_classifier(search), seed=sample.seed
            ).folds
        except HarnessError as error:
            raise create_fold_error(f"{sample.error_prefix}the search's inner cv", error) from None

    def _batch_candidates(self, batch_count: int) -> list[tuple[FitPlan, ...]]:
        """Split the candidates into batches. `batch_count` is 1 unless workers outnumber folds."""
        batch_size = math.ceil(len(self.candidates) / batch_count)
        return [
            self.candidates[start : start + batch_size]
            for start in range(0, len(self.candidates), batch_size)
        ]

    def _iter_tasks(
        self,
        dataset: Dataset,
        samples: Sequence[SearchSample],
        inner_folds: Sequence[Sequence[Fold]],
        fold_groups: Sequence[_FoldGroup],
        batches: Sequence[Sequence[FitPlan]],
    ) -> Iterator[tuple[Any, ...]]:
        error_score = get_error_score(self.estimator)
        for group_index, group in enumerate(fold_groups):
            folds, names = [], []
            for sample_index, fold_index in group:
                sample, (train, test) = samples[sample_index], inner_folds[sample_index][fold_index]
                folds.append(Fold(sample.row_indices[train], sample.row_indices[test]))
                names.append(f"{sample.error_prefix}inner fold {fold_index + 1}")
            sample_index, fold_index = group[0]
            settings = _InnerFoldSettings(
                self.metrics,
                error_score,
                derive_seed(samples[sample_index].seed, fold_index + 1),
                names,
                self._get_sharing(),
                has_validated_parameters=group_index > 0 and error_score is None,
            )
            yield from ((batch, dataset, folds, settings) for batch in batches)

    def _get_sharing(self) -> Sharing:
        refit = self.estimator.refit
        if callable(refit) and getattr(refit, "can_read_fit_times", True):
            return Sharing.FIT_TIMES
        return max(metric.sharing for metric in self.metrics.values())

    def _select_best_candidate(
        self, records_by_fold: Sequence[Sequence[ScoreRecord]]
    ) -> SearchResult:
        refit = self.estimator.refit
        parameters = [dict(candidate.parameters) for candidate in self.candidates]
        cv_results = _build_cv_results(parameters, records_by_fold, get_error_score(self.estimator))
        metric_key = get_refit_metric_key(refit, cv_results)
        if not np.isfinite(cv_results[f"mean_test_{metric_key}"]).any():
            raise FoldError("every candidate of the search failed on some inner fold")
        if not callable(refit):
            return SearchResult(cv_results, int(cv_results[f"rank_test_{metric_key}"].argmin()))
        index = refit(RefitArgument(cv_results, self.estimator.cv))
        if not isinstance(index, Integral) or not 0 <= int(index) < len(parameters):
            raise HarnessError(f"the search's refit returned {index!r}, not a candidate's index")
        return SearchResult(cv_results, int(index))


def get_error_score(search: Any) -> float | None:
    """Return the `error_score` of `search`, or None if it is "raise" or NaN."""
    score = getattr(search, "error_score", "raise")
    return None if isinstance(score, str) or math.isnan(score) else float(score)


def get_refit_metric_key(refit: Any, cv_results: Mapping[str, Any]) -> str:
    """Return the name in `cv_results` of the metric that selects the best candidate."""
    for key in (refit, getattr(refit, "metric", None), "score"):
        if isinstance(key, str) and f"mean_test_{key}" in cv_results:
            return key
    if callable(refit):
        column = next(name for name in cv_results if name.startswith("mean_test_"))
        return column.removeprefix("mean_test_")
    raise HarnessError(f"a search with several metrics needs refit= to name one, not {refit!r}")


@dataclass(frozen=True)
class _InnerFoldSettings:
    metrics: Mapping[str, ScoringMetric]
    error_score: float | None
    seed: int
    fold_names: Sequence[str]
    sharing: Sharing
    has_validated_parameters: bool


def _score_candidates(
    candidates: Sequence[FitPlan],
    dataset: Dataset,
    folds: Sequence[Fold],
    settings: _InnerFoldSettings,
) -> list[list[ScoreRecord]]:
    """Return each candidate's record on each of `folds`, which have the same training rows."""
    records: list[list[ScoreRecord]] = [[{}] * len(candidates) for _ in folds]
    fits = fit_plans(
        candidates,
        *dataset.split_by_folds(folds, is_pairwise=candidates[0].is_pairwise),
        settings.seed,
        settings.sharing,
    )
    validation_context = config_context(
        skip_parameter_validation=settings.has_validated_parameters or None
    )
    with use_global_seed(settings.seed), validation_context, patch_sklearn_helpers():
        for candidate_indices, fit in fits:
            for fold_index, fold_name in enumerate(settings.fold_names):
                try:
                    if isinstance(fit, FoldError):
                        raise fit
                    record = _create_score_record(fit[fold_index], settings)
                except FoldError as error:
                    if settings.error_score is None:
                        parameters = dict(candidates[candidate_indices[0]].parameters)
                        message = f"{fold_name}, candidate {parameters}: {error}"
                        raise FoldError(f"{message}\n{_ERROR_SCORE_HINT}") from error.__cause__
                    record = {"fit_time": 0.0, "score_time": 0.0}
                for candidate_index in candidate_indices:
                    records[fold_index][candidate_index] = record
            del fit  # Release this model before the next one is fitted.
    return records


def _create_score_record(fitted_plan: FittedPlan, settings: _InnerFoldSettings) -> ScoreRecord:
    start_time = time.perf_counter()
    record: ScoreRecord = {}
    for key, metric in settings.metrics.items():
        try:
            score = metric.compute_score(*metric.get_scoring_inputs(fitted_plan))
            scores = score if isinstance(score, dict) else {key: score}
            record |= {f"test_{name}": float(value) for name, value in scores.items()}
        except Exception as error:
            raise create_fold_error(f"scoring by {metric.name} failed", error) from error
        if settings.error_score is None and any(map(math.isnan, record.values())):
            raise FoldError(f"{metric.name} is undefined (NaN) on its test rows")
    record = {key: -math.inf if math.isnan(score) else score for key, score in record.items()}
    return {
        **record,
        "fit_time": fitted_plan.fit_seconds,
        "score_time": time.perf_counter() - start_time,
    }


def _build_cv_results(
    parameters: list[dict[str, Any]],
    records_by_fold: Sequence[Sequence[ScoreRecord]],
    error_score: float | None,
) -> dict[str, Any]:
    records_by_candidate = list(zip(*records_by_fold, strict=True))
    columns = dict.fromkeys(
        key for records in records_by_fold for record in records for key in record
    )
    if not any(column.startswith("test_") for column in columns):
        raise FoldError("every candidate of the search failed: error_score='raise' shows why")
    cv_results: dict[str, Any] = {"params": parameters}
    for name in dict.fromkeys(name for candidate in parameters for name in candidate):
        cv_results[f"param_{name}"] = _build_parameter_column(name, parameters)
    for column in columns:
        table = np.array(
            [[fold.get(column, error_score) for fold in row] for row in records_by_candidate]
        )
        means = cv_results[f"mean_{column}"] = table.mean(axis=1)
        with np.errstate(invalid="ignore"):
            cv_results[f"std_{column}"] = table.std(axis=1)
        if column.startswith("test_"):
            cv_results |= {f"split{index}_{column}": fold for index, fold in enumerate(table.T)}
            cv_results[f"rank_{column}"] = rankdata(-means, method="min").astype(np.int32)
    return cv_results


def _build_parameter_column(name: str, parameters: list[dict[str, Any]]) -> Any:
    values = {
        index: candidate[name] for index, candidate in enumerate(parameters) if name in candidate
    }
    is_numeric = all(isinstance(value, Real) for value in values.values())
    dtype = np.array(list(values.values())).dtype if is_numeric else object
    column = np.ma.MaskedArray(np.empty(len(parameters), dtype=dtype), mask=True)
    for index, value in values.items():
        column[index] = value
    return column


def _build_fitted_search(search: Any, search_result: SearchResult, model: Any) -> Any:
    fitted = copy(search)
    fitted.cv_results_, fitted.best_index_ = search_result.cv_results, search_result.best_index
    fitted.best_params_, fitted.best_estimator_ = search_result.best_parameters, model
    key = get_refit_metric_key(search.refit, search_result.cv_results)
    fitted.best_score_ = search_result.cv_results[f"mean_test_{key}"][search_result.best_index]
    fitted.multimetric_ = key != "score"
    fitted.scorer_ = check_scoring(search.estimator, search.scoring, allow_none=True)
    return fitted
