"""`compare` reads the project's `[[tool.leakguard.calls]]` entries from the catalog."""

import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from leakguard import compare


class MeanCenterer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return X - self.mean_


CATALOG_ENTRY = f"""
[[tool.leakguard.calls]]
module = "{__name__}"
names = ["MeanCenterer"]
kind = "transformer"
learns = "statistic"
"""


@pytest.mark.parametrize(
    ("settings", "uses_labels"),
    [("", True), (CATALOG_ENTRY, False)],
    ids=["without-entry", "with-entry"],
)
def test_compare_uses_project_catalog_entry_for_step(tmp_path, monkeypatch, settings, uses_labels):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text(settings)
    X, y = make_classification(random_state=0)

    result = compare(make_pipeline(MeanCenterer(), LogisticRegression()), X, y, cv=3)

    assert [step.uses_labels for step in result.steps] == [uses_labels]
