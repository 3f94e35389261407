from types import SimpleNamespace

import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import get_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leakguard.catalog import Catalog
from leakguard.runtime.base import estimators


def test_is_search_checks_parameters_instead_of_class():
    search = GridSearchCV(Ridge(), {})
    assert estimators.is_search(search)
    assert estimators.is_search(SimpleNamespace(**search.get_params(deep=False)))


@pytest.mark.parametrize(
    "estimator",
    [RidgeCV(), TunedThresholdClassifierCV(Ridge()), FrozenEstimator(GridSearchCV(Ridge(), {}))],
    ids=["cv-estimator", "threshold-tuner", "frozen-search"],
)
def test_similar_estimators_are_not_searches(estimator):
    assert not estimators.is_search(estimator)


def test_components_are_yielded_outermost_first():
    scaler, model = StandardScaler(), Ridge()
    pipeline = make_pipeline(scaler, model)
    search = GridSearchCV(pipeline, {})
    assert list(estimators.iter_components(search)) == [search, pipeline, scaler, model]


@pytest.mark.parametrize(
    ("base", "method"),
    [(StandardScaler, "fit"), (TimeSeriesSplit, "split")],
)
def test_subclass_inherits_catalog_entry_unless_it_overrides_method(base, method):
    catalog = Catalog()
    expected = estimators.get_catalog_entry(base, catalog)
    inheriting = type("Inheriting", (base,), {"fit_transform": lambda self, X: X})
    overriding = type("Overriding", (base,), {method: lambda self, X: X})
    assert expected is not None
    assert estimators.get_catalog_entry(inheriting, catalog) == expected
    assert estimators.get_catalog_entry(overriding, catalog) is None


def test_private_scorer_attributes_are_readable():
    scorer = get_scorer("neg_mean_absolute_error")
    assert estimators.is_metric_scorer(scorer)
    assert estimators.is_standard_scorer(scorer)
    assert estimators.get_score_function(scorer) is mean_absolute_error
    assert estimators.get_scorer_sign(scorer) == -1
    assert estimators.get_scorer_kwargs(get_scorer("f1_macro"))["average"] == "macro"


def test_plain_callable_is_its_own_score_function():
    assert not estimators.is_metric_scorer(max)
    assert estimators.get_score_function(max) is max
