import os
from operator import attrgetter

import pytest
from hypothesis import settings

# The tests run in parallel on small data, where a thread pool per process only adds overhead.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def imblearn():
    """Import imbalanced-learn, or skip the test: it cannot be installed with scikit-learn 1.10."""
    return pytest.importorskip("imblearn")


@pytest.fixture
def sampler_class(request, imblearn):
    """Resolve an indirect parameter such as "over_sampling.SMOTE" to the imbalanced-learn class."""
    return attrgetter(request.param)(imblearn)
