"""Detects which of scikit-learn's metrics a function returns, by profiling one call."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from inspect import unwrap
from types import CodeType, FrameType
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from leakguard.runtime.base.estimators import get_score_function, get_scorer_kwargs, get_scorer_sign


def detect_returned_metric(evaluate: Callable[[], float]) -> str | None:
    """Return the scoring name whose last values average to the result of `evaluate`.

    Return None unless exactly one name matches.
    """
    if sys.getprofile() is not None:
        return None  # An active profiler could not be restored afterwards.
    scorers: dict[CodeType, dict[str, Any]] = defaultdict(dict)
    for name in get_scorer_names():
        scorer = get_scorer(name)
        scorers[unwrap(get_score_function(scorer)).__code__][name] = scorer
    values: dict[str, list[float]] = defaultdict(list)

    def record_metric_value(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and isinstance(value, float) and frame.f_code in scorers:
            scorers_by_name = scorers[frame.f_code]
            if name := _find_scorer_name(frame.f_locals, scorers_by_name):
                values[name].append(get_scorer_sign(scorers_by_name[name]) * value)

    sys.setprofile(record_metric_value)
    try:
        score = evaluate()
    finally:
        sys.setprofile(None)
    matches = [
        name
        for name, metric_values in values.items()
        if _has_suffix_with_mean(metric_values, score)
    ]
    return matches[0] if len(matches) == 1 else None


def _find_scorer_name(arguments: Mapping[str, Any], scorers: Mapping[str, Any]) -> str | None:
    """Return the most specific of `scorers`, such as f1_macro, that matches `arguments`."""
    if arguments.get("pos_label") not in (None, 1):
        return None
    options = {
        name: get_scorer_kwargs(scorer).keys() - {"pos_label"} for name, scorer in scorers.items()
    }
    matching_names = [
        name
        for name, keys in options.items()
        if all(arguments.get(key) == get_scorer_kwargs(scorers[name])[key] for key in keys)
    ]
    return max(matching_names, key=lambda name: len(options[name]), default=None)


def _has_suffix_with_mean(values: list[float], mean: float) -> bool:
    """Return whether a suffix of `values`, taken at any constant stride, averages to `mean`.

    The stride skips the inner scores that a search computes between the outer ones.
    """
    latest_first = np.array(values[::-1])
    for stride in range(1, len(values) + 1):
        sums = np.cumsum(latest_first[::stride])
        if np.isclose(sums / np.arange(1, len(sums) + 1), mean, rtol=1e-6, atol=0).any():
            return True
    return False
