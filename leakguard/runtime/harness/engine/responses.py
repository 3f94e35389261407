"""Records a model's predictions on a fold's test rows, and replays them to a scorer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier

from leakguard.runtime.base.folds import Indices

Array = NDArray[Any]

_METHOD_NAMES = ("predict", "predict_proba", "decision_function")


@dataclass(frozen=True, eq=False)
class Responses:
    """The output of each prediction method that was called, and a classifier's classes."""

    outputs: dict[str, Array]
    classes: Array | None


def memoise_predictions(model: Any, X: Any) -> Any:
    """Return a shallow copy of `model` that computes each kind of prediction for `X` only once."""

    def call_method(
        method: Callable[..., Any], results: list[Any], rows: Any, **kwargs: Any
    ) -> Any:
        if rows is not X or kwargs:
            return method(rows, **kwargs)
        if not results:
            results.append(method(X))
        return copy(results[0])

    memoised = copy(model)
    for name in _METHOD_NAMES:
        if method := getattr(model, name, None):
            setattr(memoised, name, update_wrapper(partial(call_method, method, []), method))
    return memoised


def record_responses(model: Any, X: Any, *, is_input_preserved: bool) -> Responses:
    """Call `predict`, and for a classifier `predict_proba`, or else `decision_function`."""
    classes = getattr(model, "classes_", None)
    if not (isinstance(classes, np.ndarray) and classes.ndim == 1 and is_classifier(model)):
        classes = None
    score_method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    outputs = {}
    for name in ["predict"] if classes is None else ["predict", score_method]:
        # A method that the scorer does not need may be missing or fail.
        with suppress(Exception):
            output = np.asarray(getattr(model, name)(X if is_input_preserved else deepcopy(X)))
            if output.ndim:
                outputs[name] = output
    return Responses(outputs, classes)


def pool_responses(fold_responses: Sequence[Responses]) -> Responses:
    """Concatenate the outputs that every fold has. A class that a fold lacks has probability 0."""
    fold_classes = [fold.classes for fold in fold_responses if fold.classes is not None]
    has_classes = len(fold_classes) == len(fold_responses)
    classes = np.unique(np.concatenate(fold_classes)) if has_classes else None
    outputs = {}
    for name in _METHOD_NAMES:
        if all(name in fold.outputs for fold in fold_responses):
            with suppress(ValueError):  # The folds' outputs have different shapes.
                outputs[name] = np.concatenate(
                    [_align_columns(fold, name, classes) for fold in fold_responses]
                )
    return Responses(outputs, classes)


def _align_columns(responses: Responses, method_name: str, classes: Array | None) -> Array:
    output = responses.outputs[method_name]
    if method_name == "predict" or classes is None or responses.classes is None:
        return output
    if np.array_equal(classes, responses.classes):
        return output
    if method_name == "decision_function":
        raise ValueError("a decision function has no value for a class that was not fitted")
    aligned = np.zeros((len(output), len(classes)))
    aligned[:, np.searchsorted(classes, responses.classes)] = output
    return aligned


class ReplayModel(BaseEstimator):  # type: ignore[misc]
    """A model whose input is row indices into `responses`, so that a scorer can score them."""

    def __init__(self, responses: Responses) -> None:
        self.responses = responses
        if responses.classes is not None:
            self.classes_ = responses.classes
        for name, output in responses.outputs.items():
            method = partial(_take_output_rows, output)
            method.__name__ = name  # type: ignore[attr-defined]
            setattr(self, name, method)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.responses.classes is None else "classifier"
        return tags


def _take_output_rows(output: Array, indices: Indices) -> Array:
    return output[indices]
