"""`audit` takes metric directions and the project's own calls from the catalog."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from leakguard.cli import main

LEAKY_REGRESSION = """
import numpy as np
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from {module} import {metric}

generator = np.random.default_rng(0)
X, y = generator.normal(size=(150, 3000)), generator.normal(size=150)
X = SelectKBest(f_regression, k=60).fit_transform(X, y)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print({metric}(y_test, Ridge(alpha=50).fit(X_train, y_train).predict(X_test)))
"""
METRIC_CONFIG = """
[[tool.leakguard.calls]]
module = "acme_metrics"
names = ["compute_distance"]
kind = "metric"
"""
MEAN_DISTANCE = "return float(abs(y_true - y_pred).mean())"
REJECTS_LABELS = "assert (y_true != y_pred).any(); "


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_audit(module, metric):
    Path("train.py").write_text(LEAKY_REGRESSION.format(module=module, metric=metric))
    options = ["--folds", "4", "--repeats", "1", "--jobs", "1", "--format", "json"]
    return CliRunner().invoke(main, ["audit", *options, "train.py"], catch_exceptions=False)


def test_leak_scored_with_d2_absolute_error_is_optimistic():
    result = run_audit("sklearn.metrics", "d2_absolute_error_score")

    (estimate,) = json.loads(result.stdout)["estimates"]
    assert estimate["honest"] < 0 < estimate["reported"]  # The labels are noise.
    assert estimate["optimism"] == pytest.approx(estimate["reported"] - estimate["honest"])
    assert (estimate["gap"], result.exit_code) == ("leak", 1)


@pytest.fixture
def install_metric(tmp_path, monkeypatch):
    """Return a function that installs `acme_metrics.compute_distance` with the given body."""

    def write_module(body):
        site_packages = tmp_path / "site-packages"
        site_packages.mkdir()
        (site_packages / "acme_metrics.py").write_text(
            f"def compute_distance(y_true, y_pred):\n    {body}\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(site_packages))
        monkeypatch.syspath_prepend(site_packages)

    return write_module


@pytest.mark.parametrize(
    ("body", "direction"),
    [(MEAN_DISTANCE, ""), (REJECTS_LABELS + MEAN_DISTANCE, "greater_is_better = false")],
    ids=["measured", "configured"],
)
def test_configured_metric_has_correct_direction(install_metric, body, direction):
    install_metric(body)
    Path("pyproject.toml").write_text(METRIC_CONFIG + direction)

    result = run_audit("acme_metrics", "compute_distance")

    report = json.loads(result.stdout)
    (estimate,) = report["estimates"]
    assert report["refusals"] == []
    assert estimate["honest"] == pytest.approx(0.85, abs=0.1)  # The mean of |N(0, 1)| is 0.8.
    assert estimate["optimism"] == pytest.approx(estimate["honest"] - estimate["reported"])
    assert (estimate["gap"], result.exit_code) == ("leak", 1)


def test_metric_with_unknown_direction_is_refused(install_metric):
    install_metric(REJECTS_LABELS + MEAN_DISTANCE)
    Path("pyproject.toml").write_text(METRIC_CONFIG)

    result = run_audit("acme_metrics", "compute_distance")

    (refusal,) = json.loads(result.stdout)["refusals"]
    assert "greater_is_better" in refusal["help"]
    assert result.exit_code == 2


def test_invalid_metric_config_is_reported():
    Path("pyproject.toml").write_text(METRIC_CONFIG.replace('"metric"', '"metrik"'))

    result = run_audit("sklearn.metrics", "r2_score")

    assert result.exit_code == 2
    assert "did you mean 'metric'" in result.output
    assert "internal error" not in result.output
