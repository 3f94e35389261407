"""Estimates for a search: nested cross-validation, a three-way split and the validation curve."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from leakguard.runtime.base import plots
from leakguard.runtime.base.errors import HarnessError, validate_fraction
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.base.results import (
    ResultSummary,
    format_interval,
    format_number,
    format_parameter_value,
    format_parameters,
    to_readonly_array,
)
from leakguard.runtime.harness.engine.function_estimator import FunctionEstimator
from leakguard.runtime.harness.engine.hold_out_splitter import HoldOutSplitter
from leakguard.runtime.harness.engine.jobs import HarnessJob, create_job
from leakguard.runtime.harness.engine.planning import get_default_metric
from leakguard.runtime.harness.engine.scoring import get_first_scoring
from leakguard.runtime.harness.engine.search import SearchResult, get_refit_metric_key
from leakguard.runtime.harness.engine.steps import get_last_step
from leakguard.runtime.harness.estimates import Estimate
from leakguard.runtime.harness.estimation import compute_estimates
from leakguard.runtime.harness.feature_stability import (
    FeatureStability,
    build_feature_stability,
    find_selected_features,
)
from leakguard.runtime.harness.one_standard_error import (
    compute_candidate_statistics,
    get_last_round_mask,
)
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TABLE_ROWS = 20


@dataclass(frozen=True, repr=False, eq=False)
class ValidationCurve(TabularResult):
    """The inner score of each candidate. Selection inflates the score of the selected one.

    Attributes
    ----------
    candidates : tuple of dict
    scores, standard_errors : ndarray
        One value per candidate.
    chosen : int
        The index of the selected candidate, whose parameters are `winner`.
    """

    metric: str
    candidates: tuple[Mapping[str, Any], ...]
    scores: NDArray[np.float64]
    standard_errors: NDArray[np.float64]
    chosen: int

    @property
    def winner(self) -> Mapping[str, Any]:
        return self.candidates[self.chosen]

    def build_columns(self) -> Columns:
        return {
            **_build_parameter_columns(self.candidates),
            "score": self.scores,
            "standard_error": self.standard_errors,
            "selected": np.arange(len(self.scores)) == self.chosen,
        }

    def build_summary(self) -> ResultSummary:
        top_indices = np.argsort(-self.scores, kind="stable")[:_MAX_TABLE_ROWS].tolist()
        rows = [self._format_candidate_row(index) for index in sorted({*top_indices, self.chosen})]
        notes = ["These scores were used for selection, so report nested_cv's score instead."]
        if len(rows) < len(self.candidates):
            notes.insert(0, f"These are the best of {len(self.candidates)} candidates.")
        table = [("candidate", self.metric, "standard error", ""), *rows]
        return ResultSummary("Validation curve", [table], notes)

    def draw_plot(self, axes: Axes) -> None:
        names = list(dict.fromkeys(name for candidate in self.candidates for name in candidate))
        values = [
            [format_parameter_value(candidate.get(name, "-")) for name in names]
            for candidate in self.candidates
        ]
        order = list(range(len(values)))
        if len(names) == 1 and all(
            _is_number(candidate.get(names[0])) for candidate in self.candidates
        ):
            order.sort(key=lambda index: self.candidates[index][names[0]])
        labels = [", ".join(values[index])[:30] for index in order]
        curve = (labels, self.scores[order], np.nan_to_num(self.standard_errors[order]))
        chosen_index = order.index(self.chosen)
        plots.draw_validation_curve(axes, curve, chosen_index, ", ".join(names), self.metric)

    def _format_candidate_row(self, index: int) -> tuple[str, ...]:
        score, standard_error = self.scores[index], self.standard_errors[index]
        return (
            format_parameters(self.candidates[index]),
            format_number(score),
            "" if np.isnan(standard_error) else format_number(standard_error, score),
            "selected" if index == self.chosen else "",
        )


@dataclass(frozen=True, repr=False, eq=False)
class NestedEstimate(Estimate):
    """An `Estimate` of a whole search.

    Attributes
    ----------
    curves : tuple of ValidationCurve
        The inner scores in each outer fold.
    features : FeatureStability or None
        The features that each outer fold selected, if a step selects features.
    model : estimator or None
        With `refit=True`, the search fitted on all rows.
    """

    curves: tuple[ValidationCurve, ...]
    features: FeatureStability | None = None
    model: Any = None

    @property
    def winners(self) -> tuple[Mapping[str, Any], ...]:
        """The parameters selected in each outer fold."""
        return tuple(curve.winner for curve in self.curves)

    @property
    def stability(self) -> float:
        """The fraction of outer folds that selected the most frequent entry of `winners`."""
        selection_counts = Counter(map(_compute_fingerprint, self.winners))
        return max(selection_counts.values()) / len(self.curves) if selection_counts else 1.0

    def build_fold_columns(self) -> Columns:
        return {**super().build_fold_columns(), **_build_parameter_columns(self.winners)}

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        return [*super().get_plot_functions(), *([self.features.plot] if self.features else [])]

    def build_summary(self) -> ResultSummary:
        base_summary = super().build_summary()
        if not self.curves:
            return base_summary
        fold_rows = [
            (str(fold), format_number(score, self.score), format_parameters(parameters))
            for fold, (score, parameters) in enumerate(
                zip(self.fold_scores, self.winners, strict=True), 1
            )
        ]
        table: Sequence[Sequence[str]] = [("fold", self.metric, "selected candidate"), *fold_rows]
        if len(fold_rows) > _MAX_TABLE_ROWS:
            selection_counts = Counter(map(format_parameters, self.winners)).most_common(
                _MAX_TABLE_ROWS
            )
            table = [
                ("folds", "selected candidate"),
                *((str(count), name) for name, count in selection_counts),
            ]
        mode_count = round(self.stability * len(self.curves))
        notes = [
            f"Stability: the most frequent candidate was selected in {mode_count} "
            f"of {len(self.curves)} folds."
        ]
        if self.features is not None:
            notes.append(self.features.format_conclusion())
        return ResultSummary(
            f"Nested cross-validation on {self.scheme}", [*base_summary.tables, table], notes
        )


@dataclass(frozen=True, repr=False, eq=False)
class ThreeWayEstimate(Estimate):
    """An `Estimate` on the test rows, with the `curve` of scores on the validation rows."""

    curve: ValidationCurve

    @property
    def winner(self) -> Mapping[str, Any]:
        return self.curve.winner

    @property
    def validation_score(self) -> float:
        return float(self.curve.scores[self.curve.chosen])

    def build_summary(self) -> ResultSummary:
        table = [
            ("rows", "metric", "score", "95% interval"),
            ("validation", self.curve.metric, format_number(self.validation_score), ""),
            ("test", self.metric, format_number(self.score), format_interval(self.interval)),
            *(
                ("test", other.metric, format_number(other.score), format_interval(other.interval))
                for other in self.other_estimates
            ),
        ]
        notes = [
            f"Selected on the validation rows: {format_parameters(self.winner)}.",
            f"Report the score on the {len(self.folds[0].test)} test rows, unused in selection.",
        ]
        return ResultSummary("Train, validation and test", [table], notes)

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        return [*super().get_plot_functions(), self.curve.plot]


def nested_cv(
    search: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    repeats: int = 1,
    shuffle: bool = False,
    refit: bool = False,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> NestedEstimate:
    """Score a search by running it inside each outer fold.

    This computes `cross_val_score(search, X, y)`, with the same folds and scores, in less time.
    Groups and time order also apply to the inner folds. Other arguments are as in `compare`.

    Parameters
    ----------
    search : estimator
        A search such as `GridSearchCV`, or a pipeline that ends in one. Its `cv` is the inner loop.
    repeats : int
        The number of times to shuffle the rows and split them into `cv` folds.
    shuffle : bool
        Whether an integer `cv` shuffles the rows, as it does in `compare`. Repeats always do.
    refit : bool
        Whether to also fit the search on all rows, as the result's `model`.

    Returns
    -------
    NestedEstimate

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> result = nested_cv(GridSearchCV(SVC(), {"C": [0.01, 10]}), *load_iris(return_X_y=True))
    >>> round(result.score, 2), result.winners[0], result.stability
    (0.98, {'C': 10}, 1.0)
    """
    job = create_job(
        search,
        X,
        y,
        groups,
        scoring,
        sample_weight,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    job, scheme = job.create_folds(cv, shuffle=shuffle or repeats != 1, repeats=repeats)
    job = job.clone_for_each_fold(search, len(scheme.folds))
    column_names = getattr(X, "columns", None)
    [outer_estimate], fold_results = compute_estimates(
        job, (), scheme, inspect_steps=partial(find_selected_features, column_names)
    )
    return NestedEstimate(
        **vars(outer_estimate),
        curves=tuple(
            _build_validation_curve(job, result.search_result)
            for result in fold_results
            if result.search_result is not None
        ),
        features=build_feature_stability([result.value.inspection for result in fold_results]),
        model=_fit_final_model(job) if refit else None,
    )


def train_validation_test(
    search: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    train_size: float = 0.6,
    validation_size: float = 0.2,
    shuffle: bool = True,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> ThreeWayEstimate:
    """Fit on training rows, select on validation rows, refit on both, and score on the rest.

    Other arguments are as in `hold_out`.

    Parameters
    ----------
    search : estimator
        The validation rows replace its `cv`. An estimator that is not a search is treated as a
        search with one candidate.
    train_size, validation_size : float
        The fractions of the rows to train and to validate on. Their sum must be below 1.

    Returns
    -------
    ThreeWayEstimate

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 10]})
    >>> result = train_validation_test(search, *load_iris(return_X_y=True))
    >>> result.winner, len(result.folds[0].test)
    ({'C': 10}, 30)
    """
    validate_fraction("train_size", train_size)
    validate_fraction("validation_size", validation_size)
    refit_size = train_size + validation_size
    validate_fraction("train_size + validation_size", refit_size)
    job = create_job(
        search,
        X,
        y,
        groups,
        scoring,
        sample_weight,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    estimator = clone(job.plan.estimator)
    if not is_search(get_last_step(estimator)):
        estimator = GridSearchCV(estimator, {}, scoring=get_first_scoring(scoring))
    get_last_step(estimator).cv = HoldOutSplitter(train_size / refit_size, random_state=job.seed)
    job = (job if shuffle else job.enable_time_order()).replace_estimator(estimator)
    job, scheme = job.create_folds(HoldOutSplitter(refit_size, random_state=job.seed))
    [test_estimate], [fold_result] = compute_estimates(job, (), scheme)
    search_result = fold_result.search_result
    assert search_result is not None
    return ThreeWayEstimate(
        **vars(test_estimate), curve=_build_validation_curve(job, search_result)
    )


def validation_curve(
    search: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> ValidationCurve:
    """Run a search on all rows, with its own `cv` and `scoring`, and return each candidate's score.

    The arguments are as in `compare`.

    Returns
    -------
    ValidationCurve
        Its `plot()` shows the one-standard-error band.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 10]})
    >>> curve = validation_curve(search, *load_iris(return_X_y=True))
    >>> curve.winner, len(curve.scores)
    ({'C': 10}, 2)
    """
    job = create_job(
        search, X, y, groups, None, sample_weight, n_jobs, random_state, progress=progress
    )
    search_result = job.search_on_all_rows()
    if search_result is None:
        raise HarnessError(f"validation_curve needs a search, not {type(search).__name__}")
    return _build_validation_curve(job, search_result)


def _build_validation_curve(job: HarnessJob, search_result: SearchResult) -> ValidationCurve:
    search = [step.estimator for step in job.plan.steps if is_search(step.estimator)][-1]
    metric_key = get_refit_metric_key(search.refit, search_result.cv_results)
    means, standard_errors = compute_candidate_statistics(
        search_result.cv_results, metric_key, search.cv
    )
    reported_mask = get_last_round_mask(search_result.cv_results).copy()
    reported_mask[search_result.best_index] = True
    reported_indices = np.flatnonzero(reported_mask).tolist()
    return ValidationCurve(
        get_default_metric(search).name if metric_key == "score" else metric_key,
        tuple(search_result.cv_results["params"][index] for index in reported_indices),
        to_readonly_array(means[reported_indices]),
        to_readonly_array(standard_errors[reported_indices]),
        reported_indices.index(search_result.best_index),
    )


def _fit_final_model(job: HarnessJob) -> Any:
    model = job.fit_on_all_rows()
    return model.model_ if isinstance(model, FunctionEstimator) else model


def _build_parameter_columns(candidates: Sequence[Mapping[str, Any]]) -> Columns:
    names = dict.fromkeys(name for candidate in candidates for name in candidate)
    return {f"param_{name}": [candidate.get(name) for candidate in candidates] for name in names}


def _compute_fingerprint(parameters: Mapping[str, Any]) -> str:
    """Return `repr(parameters)` without memory addresses, which differ between processes."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(parameters))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)
