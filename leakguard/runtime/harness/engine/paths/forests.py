"""Shares the predictions of a forest's trees between all `n_estimators` values of a grid."""

from functools import partial, update_wrapper
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.data.identity import WeakIdentityMap


class SharedVotes:
    """A `ModelAdjuster` that continues the sum of a smaller forest's predictions."""

    def __init__(self, largest_model: Any) -> None:
        self._largest_model = largest_model
        self._method_name = "predict_proba" if hasattr(largest_model, "classes_") else "predict"
        self._partial_sums = WeakIdentityMap[tuple[int, Any]]()

    def __call__(self, model: Any) -> bool:
        model.estimators_ = model.estimators_[: model.n_estimators]
        if model.n_outputs_ == 1 and model.n_jobs in (None, 1):
            method = partial(self._average_predictions, model.n_estimators)
            original = getattr(self._largest_model, self._method_name)
            setattr(model, self._method_name, update_wrapper(method, original))
        return True

    def _average_predictions(self, tree_count: int, X: Any) -> NDArray[np.float64]:
        summed_count, total = self._partial_sums.get_value(X) or (0, 0.0)
        if summed_count > tree_count:
            summed_count, total = 0, 0.0
        if trees := self._largest_model.estimators_[summed_count:tree_count]:
            rows = self._largest_model._validate_X_predict(X)
            for tree in trees:
                total = total + getattr(tree, self._method_name)(rows, check_input=False)
        self._partial_sums.set_value(X, (tree_count, total))
        return np.asarray(total / tree_count)
