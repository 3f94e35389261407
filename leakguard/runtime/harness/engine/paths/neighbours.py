"""Shares one nearest-neighbour query between all `n_neighbors` and `weights` values of a grid."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.data.identity import WeakIdentityMap

NeighbourResult = tuple[NDArray[np.float64], NDArray[np.intp]]

_TIE_TOLERANCE = 1e-6


class SharedNeighbours:
    """A `ModelAdjuster` that replaces `kneighbors` with a version cached for each `X`."""

    def __init__(self, largest_model: Any) -> None:
        self._largest_model = largest_model
        self._results_by_query = WeakIdentityMap[dict[int, NeighbourResult]]()

    def __call__(self, model: Any) -> bool:
        if self._largest_model.n_neighbors >= self._largest_model.n_samples_fit_ // 2:
            # From this size, what `algorithm="auto"` selects depends on `n_neighbors`.
            return False
        model.kneighbors = partial(self._find_neighbours, model.n_neighbors)
        return True

    def _find_neighbours(self, neighbour_count: int, X: Any, return_distance: bool = True) -> Any:
        distances, indices = self._get_cached_neighbours(X, self._largest_model.n_neighbors + 1)
        nearest = distances[:, : neighbour_count + 1]
        if (np.diff(nearest) <= _TIE_TOLERANCE * nearest[:, 1:]).any():
            # The order of equidistant neighbours depends on the requested count.
            distances, indices = self._get_cached_neighbours(X, neighbour_count)
        distances, indices = (
            distances[:, :neighbour_count].copy(),
            indices[:, :neighbour_count].copy(),
        )
        return (distances, indices) if return_distance else indices

    def _get_cached_neighbours(self, X: Any, neighbour_count: int) -> NeighbourResult:
        results_by_count = self._results_by_query.get_value(X) or {}
        if neighbour_count not in results_by_count:
            results_by_count[neighbour_count] = self._largest_model.kneighbors(X, neighbour_count)
            self._results_by_query.set_value(X, results_by_count)
        return results_by_count[neighbour_count]
