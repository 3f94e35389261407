"""The patches affect only the thread that asks for them, and are always removed."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import _classes

from leakguard import FoldError, k_fold
from leakguard.runtime.harness.engine import sklearn_patches
from leakguard.runtime.harness.engine.sklearn_patches import patch_sklearn_helpers


def get_patchable_attributes():
    helpers = [vars(sys.modules[module]).get(name) for module, name, _ in sklearn_patches._PATCHES]
    return [vars(BaseEstimator)["_get_param_names"], *helpers]


@pytest.mark.parametrize("model", [RandomForestClassifier(1), LogisticRegression()])
def test_failing_fit_leaves_nothing_patched(model):
    expected = get_patchable_attributes()
    with pytest.raises(FoldError):
        k_fold(model, np.full((10, 2), np.inf), np.arange(10) % 2)
    assert get_patchable_attributes() == expected


def test_interrupted_installation_leaves_nothing_patched(monkeypatch):
    def raise_interrupt(function):
        raise KeyboardInterrupt

    patches = (*sklearn_patches._PATCHES, ("sklearn.base", "clone", raise_interrupt))
    monkeypatch.setattr(sklearn_patches, "_PATCHES", patches)
    expected = get_patchable_attributes()
    with pytest.raises(KeyboardInterrupt), patch_sklearn_helpers():
        pass
    assert get_patchable_attributes() == expected


@pytest.mark.parametrize(
    "weights", [[0.0, 0.0], [1.0, np.nan], [np.inf, 1.0], [1.0], [[1.0], [1.0]]]
)
def test_patched_tree_rejects_invalid_weights(weights):
    with patch_sklearn_helpers(), pytest.raises(ValueError, match="eight"):
        _classes.DecisionTreeRegressor().fit(np.eye(2), [0, 1], sample_weight=np.array(weights))


def test_other_threads_call_the_original_helper(monkeypatch):
    monkeypatch.setattr(_classes, "check_random_state", lambda seed: "original")
    with patch_sklearn_helpers(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(_classes.check_random_state, 7).result() == "original"
        assert _classes.check_random_state(7).rand() == np.random.RandomState(7).rand()


def test_patch_that_other_code_installs_during_a_fold_is_kept(monkeypatch):
    monkeypatch.setattr(_classes, "check_random_state", _classes.check_random_state)
    with patch_sklearn_helpers():
        _classes.check_random_state = np.random.default_rng
    assert _classes.check_random_state is np.random.default_rng
