import json
from pathlib import Path

import pytest

from leakguard.lint import Options, lint

IMPORTS = """\
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
X, y = load_iris(return_X_y=True)
"""
LEAK = "top = SelectKBest(k=2).fit_transform(X, y)\n"
SCORE = "print(cross_val_score(SVC(), top, y))\n"
FEATURES = """\
from sklearn.feature_selection import SelectKBest
def best(X, y):
    return SelectKBest(k=2).fit_transform(X, y)
"""


class TemporaryProject:
    """A project in the working directory, with source fragments of a program that has one LG101."""

    imports, leak, score, features = IMPORTS, LEAK, SCORE, FEATURES
    leaky = IMPORTS + LEAK + SCORE
    uses_features = IMPORTS + "from features import best\ntop = best(X, y)\n" + SCORE

    def write_files(self, files):
        """Write `files`, a dict from path to content. A list of cell texts becomes a notebook."""
        for name, content in files.items():
            if isinstance(content, list):
                cells = [{"cell_type": "code", "source": text} for text in content]
                content = json.dumps({"cells": cells, "nbformat": 4})
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def run_lint(self, *paths, **options):
        return lint(paths or ["."], Options(**{"cache": False, **options}))

    def list_findings(self, *paths, **options):
        report = self.run_lint(*paths, **options)
        assert report.errors == ()
        return [
            (finding.code, finding.place.path, finding.place.line) for finding in report.findings
        ]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LEAKGUARD_CACHE_DIR", raising=False)
    return TemporaryProject()
