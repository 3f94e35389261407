import numpy as np
import pytest
from scipy.spatial.distance import cdist

from leakguard.runtime.data.near_duplicates import _find_nearest_neighbours


@pytest.mark.parametrize("dimension_count", [1, 3, 8])
@pytest.mark.parametrize("radius", [0, 0.05, 0.5])
def test_grid_filter_loses_no_neighbour(dimension_count, radius):
    rng = np.random.default_rng(0)
    train = rng.normal(size=(400, dimension_count))
    offsets = rng.normal(size=(200, dimension_count)) * radius / np.sqrt(dimension_count)
    queries = train[:200] + offsets
    distances = cdist(queries, train)
    expected = np.where(distances.min(axis=1) <= radius, distances.argmin(axis=1), -1)
    nearest = _find_nearest_neighbours(train, np.arange(400), queries, radius)
    assert nearest.tolist() == expected.tolist()
