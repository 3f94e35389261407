"""The one-standard-error rule, as a `refit=` for scikit-learn's searches."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.harness.engine.search import RefitArgument

Complexity = str | Callable[[Mapping[str, Any]], Any]

# In LightGBM and XGBoost, a value of 0 or less stands for no limit.
_TREE_LIMIT_PARAMETERS = ("max_depth", "max_leaves")


@dataclass(frozen=True)
class OneStandardError:
    complexity: Complexity
    simplest: Literal["smallest", "largest"]
    metric: str
    can_read_fit_times: ClassVar[bool] = False

    def __call__(self, cv_results: Mapping[str, Any]) -> int:
        means, standard_errors = compute_candidate_statistics(
            cv_results, self.metric, _find_search_cv(cv_results)
        )
        eligible_mask = np.isfinite(means) & get_last_round_mask(cv_results)
        if not eligible_mask.any():
            raise HarnessError("no candidate has a score on every fold")
        best_index = np.flatnonzero(eligible_mask)[means[eligible_mask].argmax()]
        if math.isnan(standard_errors[best_index]):
            raise HarnessError("the one-standard-error rule needs at least two folds")
        indices_in_band = np.flatnonzero(
            eligible_mask & (means >= means[best_index] - standard_errors[best_index])
        )
        indices_by_score = sorted(indices_in_band.tolist(), key=lambda index: -means[index])
        select_simplest = min if self.simplest == "smallest" else max
        return int(
            select_simplest(
                indices_by_score,
                key=lambda index: self._get_complexity(cv_results["params"][index]),
            )
        )

    def _get_complexity(self, parameters: Mapping[str, Any]) -> Any:
        if callable(self.complexity):
            return self.complexity(parameters)
        if self.complexity not in parameters:
            raise HarnessError(f"the candidate {dict(parameters)} has no {self.complexity!r}")
        value = parameters[self.complexity]
        # In scikit-learn, max_depth=None and k="all" stand for no limit.
        if value is None or value == "all":
            return math.inf
        is_tree_limit = self.complexity.rpartition("__")[2] in _TREE_LIMIT_PARAMETERS
        return math.inf if is_tree_limit and value <= 0 else value


def one_standard_error(
    complexity: Complexity,
    *,
    simplest: Literal["smallest", "largest"] = "smallest",
    metric: str = "score",
) -> OneStandardError:
    """Create a rule that selects the simplest candidate within one standard error of the best.

    Parameters
    ----------
    complexity : str or callable
        A parameter of the grid, or a function from a candidate's parameters to a sortable value.
    simplest : "smallest" or "largest"
        The simplest value: "smallest" for a depth, "largest" for a penalty or `n_neighbors`.
    metric : str
        The metric to select by, if the search has several.

    Returns
    -------
    callable
        The value for a search's `refit` parameter.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3, 9]}
    >>> search = GridSearchCV(tree, grid, refit=one_standard_error("max_depth"))
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """
    if not isinstance(complexity, str) and not callable(complexity):
        raise HarnessError(
            f"complexity must be a parameter name or a function, not {type(complexity).__name__}: "
            "pass, for example, refit=one_standard_error('max_depth')"
        )
    if simplest not in ("smallest", "largest"):
        raise HarnessError(f"simplest must be 'smallest' or 'largest', not {simplest!r}")
    return OneStandardError(complexity, simplest, metric)


def compute_candidate_statistics(
    cv_results: Mapping[str, Any], metric: str, cv: Any
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each candidate's mean `metric` and its uncorrected standard error, s / sqrt(k).

    Repeats of `cv` add no rows, so k is the number of folds in one pass over the rows.
    """
    pattern = re.compile(rf"split\d+_test_{re.escape(metric)}")
    scores = np.array(
        [cv_results[key] for key in cv_results if pattern.fullmatch(key)], dtype=float
    )
    if not len(scores):
        metric_names = [
            key.removeprefix("mean_test_") for key in cv_results if key.startswith("mean_test_")
        ]
        raise HarnessError(
            f"the search has no metric {metric!r}: set metric= to one of {metric_names}"
        )
    means = np.asarray(cv_results[f"mean_test_{metric}"], dtype=float)
    with np.errstate(invalid="ignore", divide="ignore"):
        return means, scores.std(axis=0) * np.sqrt(_count_passes(cv) / np.float64(len(scores) - 1))


def _count_passes(cv: Any) -> float:
    """Return how many times `cv` tests each row on average, or 1 if that is less or unknown."""
    if isinstance(cv, list | tuple):
        test_indices = np.concatenate([test for _, test in cv])
        row_count = max(len(train) + len(test) for train, test in cv)
        return max(1.0, len(test_indices) / row_count)
    if hasattr(cv, "train_size") and hasattr(cv, "_default_test_size"):  # A `ShuffleSplit`.
        default_size = cv._default_test_size if cv.train_size is None else 1 - cv.train_size
        test_size = default_size if cv.test_size is None else cv.test_size
        return max(1.0, float(cv.n_splits * test_size)) if 0 < test_size < 1 else 1.0
    return float(getattr(cv, "n_repeats", 1))


def _find_search_cv(cv_results: Mapping[str, Any]) -> Any:
    """Return the `cv` that produced `cv_results`, or None outside a search's `fit`.

    scikit-learn passes `refit` nothing that describes its `cv`, so this finds the running method
    of a search that holds this same `cv_results` object in a local variable.
    """
    if isinstance(cv_results, RefitArgument):
        return cv_results.cv
    frame = inspect.currentframe()
    while frame is not None:
        owner: Any = frame.f_locals.get("self")
        if is_search(owner) and any(value is cv_results for value in frame.f_locals.values()):
            return owner.cv
        frame = frame.f_back
    return None


def get_last_round_mask(cv_results: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Return a mask of the candidates in the last round of successive halving, or of all.

    `cv_results` lists every round, but scores from different rounds are not comparable.
    """
    rounds = np.asarray(cv_results.get("iter", np.zeros(len(cv_results["params"]))))
    return np.asarray(rounds == rounds.max())
