"""Caches of intermediate results. Each estimator still runs its own `fit`, to the same result.

Classes are matched exactly, because a subclass may override behaviour that a cache relies on.
"""

from typing import Any

from leakguard.runtime.harness.engine.fit_caches.base import FitCache
from leakguard.runtime.harness.engine.fit_caches.kernels import RbfKernelCache
from leakguard.runtime.harness.engine.fit_caches.trees import (
    BinnedDataCache,
    DMatrixCache,
    ForestTreeCache,
)
from leakguard.runtime.harness.engine.sklearn_names import get_estimator_class_name

_CACHE_CLASS_GROUPS: dict[tuple[str, ...], type[FitCache]] = {
    ("SVC", "SVR", "NuSVC", "NuSVR"): RbfKernelCache,
    (
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
    ): ForestTreeCache,
    ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"): BinnedDataCache,
    ("XGBClassifier", "XGBRegressor"): DMatrixCache,
}
_CACHE_CLASSES = {name: cls for names, cls in _CACHE_CLASS_GROUPS.items() for name in names}


def find_cache_class(estimator: Any) -> type[FitCache] | None:
    """Return the class of cache that fits like that of `estimator` share on one training set."""
    cls = _CACHE_CLASSES.get(get_estimator_class_name(estimator))
    if cls is None or not hasattr(estimator, cls.method_name):
        return None
    return cls if cls.is_applicable(estimator) else None
