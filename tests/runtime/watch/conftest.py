from collections import namedtuple
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import leakguard

Split = namedtuple("Split", "X_train X_test y_train y_test")


@pytest.fixture
def assert_findings():
    """Return a context manager that watches its block and asserts exactly the given rule codes.

    It also asserts that the watch observed an evaluation and that no call went unobserved, so
    `assert_findings()` cannot pass because the watch missed the code under test.
    """

    @contextmanager
    def assert_codes(*expected_codes):
        with leakguard.watch(raises=False) as watched:
            yield
        codes = [finding.code for finding in watched.findings]
        assert sorted(codes) == sorted(expected_codes), watched
        assert watched.outcome.evaluations, watched
        assert not watched.outcome.unseen, watched

    return assert_codes


@pytest.fixture
def X(rng):
    return rng.normal(size=(120, 8))


@pytest.fixture
def y(X, rng):
    return (X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > 0.6).astype(int)


@pytest.fixture
def split(X, y):
    return Split(*train_test_split(X, y, random_state=0))


@pytest.fixture
def binary_dataset(rng):
    """Rows of four binary features, nearly all of which have duplicates, and their labels."""
    features = rng.integers(2, size=(400, 4))
    return features, (features.sum(axis=1) + rng.normal(size=400) > 2).astype(int)


@pytest.fixture
def customers(rng):
    row_count = 200
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "income": np.where(
                rng.random(row_count) < 0.1, np.nan, rng.lognormal(10, 0.5, row_count).round(2)
            ),
            "tenure": rng.integers(0, 10, row_count),
            "city": rng.choice([f"city{number}" for number in range(12)], row_count),
            "plan": pd.Categorical(rng.choice(["basic", "plus", "pro"], row_count)),
            "has_app": rng.random(row_count) < 0.5,
        }
    )
    return frame.assign(
        churn=(frame.age / 40 - frame.tenure / 5 + rng.normal(size=row_count) > 0.6) * 1
    )


@pytest.fixture
def reviews(rng):
    labels = rng.integers(2, size=120)
    words = [f"word{number}" for number in range(80)]
    return [" ".join(rng.choice(words[20 * label :][:60], 9)) for label in labels], labels
