"""Caches for tree ensembles: a forest's shallow trees, and the binned features of boosting."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from numbers import Integral
from typing import Any

from leakguard.runtime.harness.engine.fit_caches.base import FitCache


class ForestTreeCache(FitCache):
    """Reuses each tree of the previous, deeper forest that never reaches the new `max_depth`.

    A tree that only reaches it is refitted: its failed splits there consumed random numbers.
    """

    method_name = "_make_estimator"
    free_parameters = ("max_depth", "n_estimators")

    def __init__(self) -> None:
        self._trees: deque[Any] = deque()

    @staticmethod
    def is_applicable(estimator: Any) -> bool:
        has_valid_sizes = all(
            isinstance(size, Integral) and int(size) > 0
            for size in (estimator.n_estimators, estimator.max_depth or 1)
        )
        return has_valid_sizes and estimator.ccp_alpha == 0  # Pruning hides the depth reached.

    @staticmethod
    def get_fit_order(estimator: Any) -> float:
        return -(estimator.max_depth or math.inf)

    @contextmanager
    def override_method(self, model: Any) -> Iterator[None]:
        if len(self._trees) < model.n_estimators:
            self._trees.clear()  # The forest must draw all of its trees' seeds, or none.
        try:
            with super().override_method(model):
                yield
        finally:
            self._trees.clear()
        for tree in model.estimators_:
            vars(tree).pop("_fit", None)
        self._trees.extend(model.estimators_)

    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not self._trees:
            return original(*args, **kwargs)
        tree = copy(self._trees.popleft())
        if tree.get_depth() < min(model.max_depth or math.inf, tree.max_depth or math.inf):
            tree._fit = _skip_fit
        tree.max_depth = model.max_depth
        return tree


def _skip_fit(*args: Any, **kwargs: Any) -> None:
    return None


class BinnedDataCache(FitCache):
    """Bins the training rows of histogram gradient boosting once."""

    method_name = "_bin_data"
    free_parameters = (
        "l2_regularization",
        "learning_rate",
        "max_depth",
        "max_features",
        "max_iter",
        "max_leaf_nodes",
        "min_samples_leaf",
    )

    def __init__(self) -> None:
        self._mapper_and_rows: tuple[Any, Any] | None = None

    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not kwargs.get("is_training_data"):
            return original(*args, **kwargs)
        if self._mapper_and_rows is None:
            self._mapper_and_rows = model._bin_mapper, original(*args, **kwargs)
        model._bin_mapper, binned_rows = self._mapper_and_rows
        return binned_rows


class DMatrixCache(FitCache):
    """Builds XGBoost's quantised training matrix once."""

    method_name = "_create_dmatrix"
    free_parameters = (
        "colsample_bylevel",
        "colsample_bynode",
        "colsample_bytree",
        "gamma",
        "learning_rate",
        "max_delta_step",
        "max_depth",
        "max_leaves",
        "min_child_weight",
        "n_estimators",
        "reg_alpha",
        "reg_lambda",
        "scale_pos_weight",
        "subsample",
    )

    def __init__(self) -> None:
        self._matrix: Any = None

    @staticmethod
    def is_applicable(estimator: Any) -> bool:
        return estimator.tree_method in (None, "hist") and estimator.booster in (None, "gbtree")

    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if self._matrix is None:  # The harness passes no `eval_set`, so there is one matrix.
            self._matrix = original(*args, **kwargs)
        return self._matrix
