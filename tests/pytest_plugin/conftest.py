import textwrap

import pytest

import leakguard.testing  # noqa: F401 (pytester unloads what a run imports, and numpy loads only once)

HEADER = """
import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

X, y = np.random.default_rng(0).normal(size=(40, 12)), np.arange(40) % 2
"""


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    """Return a function that runs pytest, with only this plugin, on a module with `X` and `y`."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_module(source, *args):
        if source:
            pytester.makepyfile(test_model=HEADER + textwrap.dedent(source))
        return pytester.runpytest("-p", "leakguard", "-p", "no:cacheprovider", *args)

    return run_module
