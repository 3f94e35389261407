import dataclasses
import re
from functools import cache

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import leakguard
from leakguard.runtime.base import plots
from leakguard.runtime.base.results import format_number

matplotlib.use("agg")

X = np.random.default_rng(0).normal(size=(30, 2))
y = X[:, 0] + X[:, 1] ** 2
UNSAFE_NAME = "<script>\x1b[2J$\\nope$"
SEARCH = GridSearchCV(
    Pipeline([(UNSAFE_NAME, StandardScaler()), ("model", Ridge())]),
    {f"{UNSAFE_NAME}__with_std": [True, False]},
    cv=2,
)
RESULT_FACTORIES = {
    "compare": lambda: leakguard.compare(SEARCH, X, y, cv=2),
    "hold_out": lambda: leakguard.hold_out(Ridge(), X, y),
    "nested_cv": lambda: leakguard.nested_cv(SEARCH, X, y, cv=2),
    "three_way": lambda: leakguard.train_validation_test(SEARCH, X, y),
    "validation_curve": lambda: leakguard.validation_curve(SEARCH, X, y),
    "bootstrap": lambda: leakguard.bootstrap(np.mean, y, resamples=30),
    "bootstrap_error": lambda: leakguard.bootstrap_error(Ridge(), X, y, resamples=20),
    "bias_variance": lambda: leakguard.bias_variance(Ridge(), X, y, resamples=20),
    "permutation_test": lambda: leakguard.permutation_test(Ridge(), X, y, permutations=3),
}


@cache
def get_result(name):
    return RESULT_FACTORIES[name]()


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_result_is_frozen_and_escapes_step_names(name):
    result = get_result(name)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(result, dataclasses.fields(result)[0].name, None)
    assert re.search(r"\d\.\d{3}", str(result))
    assert "\x1b" not in str(result) and "nan" not in str(result).split()
    assert "<table>" in result._repr_html_() and "<script" not in result._repr_html_()


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_html_page_embeds_plot_without_external_resources(name, tmp_path):
    page = get_result(name).to_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page
    assert "<svg" in page and "<script" not in page
    assert not re.search(r'(src|href)="[^#]', page)


def test_comparison_plot_draws_both_intervals():
    result = get_result("compare")
    drawn_intervals = [tuple(line.get_xdata()) for line in result.plot().lines]
    pyplot.close()
    assert result.naive.interval in drawn_intervals and result.honest.interval in drawn_intervals


def test_validation_curve_plot_draws_one_standard_error_band():
    curve = get_result("validation_curve")
    [band] = curve.plot(pyplot.figure().add_subplot()).patches
    pyplot.close()
    corners = band.get_patch_transform().transform(band.get_path().vertices)
    assert corners[:, 1].min() == pytest.approx(
        curve.scores.max() - curve.standard_errors[curve.chosen]
    )


def test_html_page_keeps_tables_without_matplotlib(monkeypatch):
    monkeypatch.setattr(plots, "find_spec", lambda name: None)
    page = get_result("compare").to_html()
    assert "<table>" in page and "Install matplotlib" in page
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        get_result("compare").plot()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "0.500"),
        (-3001.75, "-3,002"),
        (26.04, "26.04"),
        (0.00123, "0.001230"),
        (2e-7, "2e-07"),
    ],
)
def test_format_number_keeps_significant_digits(value, text):
    assert format_number(value) == text
