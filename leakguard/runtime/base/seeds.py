"""Seeding of the global generators, so that unseeded estimators are reproducible on any worker."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from leakguard.runtime.base.errors import HarnessError


def resolve_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state < 2**32:
        raise HarnessError(f"random_state must be from 0 to 2**32 - 1, not {random_state!r}")
    return int(random_state)


def derive_seed(seed: int, purpose: object) -> int:
    return zlib.crc32(f"{seed}/{purpose}".encode())


def set_global_seed(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of numpy, `random` and PyTorch on exit, even on an error."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    torch = sys.modules.get("torch")
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        if torch:
            torch.set_rng_state(torch_state)


@contextmanager
def use_global_seed(seed: int) -> Iterator[None]:
    """Seed the global generators with `seed`, and restore their previous state on exit."""
    with preserve_random_state():
        set_global_seed(seed)
        yield
