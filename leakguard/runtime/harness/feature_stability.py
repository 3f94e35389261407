"""How consistently the outer folds select the same features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from leakguard.runtime.base import plots
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.base.results import ResultSummary
from leakguard.runtime.harness.engine.steps import iter_pipeline_steps
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED_FEATURES = 15


@dataclass(frozen=True)
class FeatureSelection:
    """The names that one fold selected, out of `candidate_count` features."""

    names: tuple[str, ...]
    candidate_count: int


@dataclass(frozen=True, repr=False, eq=False)
class FeatureStability(TabularResult):
    """The features that each outer fold `selected`, out of `feature_count` features."""

    selected: tuple[tuple[str, ...], ...]
    feature_count: int

    @property
    def frequencies(self) -> dict[str, float]:
        """The fraction of folds that selected each feature, in descending order, without zeros."""
        counts = Counter(name for names in self.selected for name in names)
        return {name: count / len(self.selected) for name, count in counts.most_common()}

    @property
    def stability(self) -> float:
        """Nogueira's index: 1 for identical selections, and 0 on average for random ones."""
        frequencies, fold_count = np.array([*self.frequencies.values()]), len(self.selected)
        variance_sum = (frequencies * (1 - frequencies)).sum()
        if not variance_sum:
            return 1.0
        chance_variance_sum = frequencies.sum() * (1 - frequencies.sum() / self.feature_count)
        return float(1 - fold_count / (fold_count - 1) * variance_sum / chance_variance_sum)

    def build_columns(self) -> Columns:
        return {"feature": list(self.frequencies), "frequency": list(self.frequencies.values())}

    def format_conclusion(self) -> str:
        frequencies = list(self.frequencies.values())
        return (
            f"Of {self.feature_count:,} features, {frequencies.count(1):,} were selected in every "
            f"fold and {len(frequencies):,} in at least one (stability index {self.stability:.2f})."
        )

    def build_summary(self) -> ResultSummary:
        rows = [(name, f"{share:.0%}") for name, share in self._get_top_frequencies().items()]
        return ResultSummary(
            "Most frequently selected features",
            [[("feature", "folds"), *rows]],
            [self.format_conclusion()],
        )

    def draw_plot(self, axes: Axes) -> None:
        plots.draw_fractions(axes, self._get_top_frequencies(), "fraction of outer folds")

    def _get_top_frequencies(self) -> dict[str, float]:
        return dict(list(self.frequencies.items())[:_MAX_LISTED_FEATURES])


def build_feature_stability(
    selections: Sequence[FeatureSelection | None],
) -> FeatureStability | None:
    known = [selection for selection in selections if selection is not None]
    if len(known) < max(2, len(selections)):
        return None
    selected = tuple(selection.names for selection in known)
    counts = (len(set().union(*selected)), *(selection.candidate_count for selection in known))
    return FeatureStability(selected, max(counts))


def find_selected_features(
    column_names: Any, fitted_steps: Sequence[Any]
) -> FeatureSelection | None:
    """Return the features that remain after the last selector or L1 penalty in `fitted_steps`.

    Return None if no step selects features, or if an earlier step does not name its output.
    """
    *transformers, model = steps = _flatten_steps(fitted_steps)
    selecting = [index for index, step in enumerate(steps) if _is_selecting_step(step)]
    if not selecting:
        return None
    names = None if column_names is None else np.array(list(map(str, column_names)), dtype=object)
    candidate_count = 0
    try:
        for index, step in enumerate(steps[: selecting[-1] + 1]):
            if index in selecting:
                candidate_count = max(candidate_count, step.n_features_in_)
            if index == len(transformers) and not hasattr(model, "get_support"):
                mask = np.atleast_2d(model.coef_).any(axis=0)
                names = np.array([f"x{i}" for i in range(len(mask))] if names is None else names)[
                    mask
                ]
            elif not hasattr(step, "fit_resample"):
                names = step.get_feature_names_out(names)
    except AttributeError, TypeError, ValueError:
        return None
    assert names is not None
    return FeatureSelection(tuple(map(str, names)), candidate_count)


def _flatten_steps(estimators: Sequence[Any]) -> list[Any]:
    return [
        leaf
        for estimator in estimators
        for _, step in iter_pipeline_steps(estimator)
        for leaf in (_flatten_steps([step.best_estimator_]) if is_search(step) else [step])
    ]


def _is_selecting_step(step: Any) -> bool:
    if hasattr(step, "get_support"):
        return True
    penalty = getattr(step, "penalty", "deprecated")
    has_l1_penalty = penalty == "l1" or (
        penalty in ("elasticnet", "deprecated") and np.any(getattr(step, "l1_ratio", 0))
    )
    return bool(has_l1_penalty) and hasattr(step, "coef_")
