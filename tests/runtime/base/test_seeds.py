import random
from contextlib import suppress

import numpy as np

from leakguard.runtime.base.seeds import preserve_random_state


def test_preserve_random_state_restores_both_generators_after_exception():
    with suppress(KeyError), preserve_random_state():
        expected = np.random.random(), random.random()
        raise KeyError
    assert (np.random.random(), random.random()) == expected
