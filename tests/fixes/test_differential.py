"""Runs generated programs before and after `--fix`. A program that worked must still work.

The data is as awkward as a working program allows: few rows, a column that is constant but for
one row, and steps and models that accept only a certain size or range.
"""

import ast
import random
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pytest

PREAMBLE = """\
import pickle
import numpy as np
import pandas as pd
from sklearn.decomposition import NMF, PCA, TruncatedSVD
from sklearn.feature_selection import RFECV, SelectKBest, VarianceThreshold, chi2
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
rng = np.random.default_rng({seed})
X = rng.exponential(size=(30, 40))
X[:, :12] = np.eye(30)[:, :12]
y = np.arange(30) % 2
"""
TRANSFORMERS = [
    "StandardScaler()",
    "MinMaxScaler()",
    "RobustScaler()",
    "MaxAbsScaler()",
    "SimpleImputer()",
    "SelectKBest(k=20)",
    "SelectKBest(chi2, k=8)",
    "VarianceThreshold()",
    "PCA(2)",
    "PCA(28)",
    "PCA()",
    "TruncatedSVD(28)",
    "RFECV(RidgeClassifier(), step=20, cv=15)",
]
STEPS = [
    "Z = {transformer}.fit_transform(X, y)",
    "step = {transformer}\nZ = step.fit(X, y).transform(X)",
    "step = {transformer}\nsaved = [step]\nZ = step.fit_transform(X, y)",
    "step = {transformer}\nstep.fit(X, y)\nZ = step.transform(X)\nprint(Z.shape, Z[0])",
    "row = X[0]\nZ = {transformer}.fit_transform(X, y)\nrow[:] = np.nan",
    "Z = np.sqrt({transformer}.fit_transform(X, y) + 1e-9)",
]
FORMULAS = ["Z = (X - X.mean(axis=0)) / X.std(axis=0)", "Z = X - X.min(axis=0)"]
MODELS = [
    "RidgeClassifier()",
    "RidgeClassifier()",
    "make_pipeline(NMF(2, max_iter=5), RidgeClassifier())",
    "make_pipeline(PCA(2), RidgeClassifier())",
    "GridSearchCV(RidgeClassifier(), {'alpha': [1]}, cv=2)",
]
SPLIT = "a, b, y_a, y_b = train_test_split({data}, y, stratify=y, random_state=0)\n"
SCORE = "model = {model}.fit(a, y_a)\nscore = model.score(b, y_b)\n"
EVALUATIONS = [
    SPLIT + SCORE,
    SPLIT + SCORE + "assert np.isfinite(b[:, 29:]).all() and b[0, -1] is not None\n",
    SPLIT + SCORE + "pd.DataFrame(a, columns=range(Z.shape[1]))\n",
    "score = cross_val_score({model}, {data}, y, cv=2).mean()\n",
    "for i, j in KFold(2).split({data}):\n"
    "    score = {model}.fit({data}[i], y[i]).score({data}[j], y[j])\n",
]
REFITS = [
    "step = {transformer}\na = step.fit_transform(a, y_a)\nb = step.fit_transform(b, y_b)\n",
    "a = {transformer}.fit_transform(a, y_a)\nb = {transformer}.fit_transform(b, y_b)\n",
    "step, other = {transformer}, {transformer}\nsaved = [other]\n"
    "a = step.fit_transform(a, y_a)\nb = other.fit_transform(b, y_b)\n",
]
EPILOGUE = "print(score)\n"
SAVED_USE = "pickle.loads(pickle.dumps(saved))[0].transform(np.ones((1, 40)))\n"
MISLEADING_NAMES = {"a": "test", "b": "train", "y_a": "index", "step": "steps", "Z": "X_val"}


def generate_programs():
    bodies = [
        step.format(transformer=transformer) + "\n" + evaluation
        for step, transformer, evaluation in product(STEPS, TRANSFORMERS, EVALUATIONS)
    ]
    bodies += (f"{step}\n{evaluation}" for step, evaluation in product(FORMULAS * 8, EVALUATIONS))
    bodies += (
        SPLIT.format(data="X") + refit.format(transformer=transformer) + SCORE
        for refit, transformer in product(REFITS * 3, TRANSFORMERS)
    )
    generator = random.Random(0)
    generator.shuffle(bodies)
    for seed, body in enumerate(bodies):
        code = body.format(data="Z", model=generator.choice(MODELS)) + EPILOGUE
        yield PREAMBLE.format(seed=seed) + code + (SAVED_USE if "saved" in code else "")


def run_program(code):
    """Return the score of `code`, or NaN if it raises."""
    namespace = {"print": lambda *values: None}
    with warnings.catch_warnings(action="ignore"):
        np.random.seed(0)
        try:
            exec(code, namespace)
        except Exception:
            return np.nan
    return namespace["score"]


def rename_variables(code):
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = MISLEADING_NAMES.get(node.id, node.id)
    return ast.unparse(tree) + "\n"


@pytest.fixture
def repair_code(run_fix):
    def get_repaired_code(code, *, unsafe=False):
        Path("train.py").write_text(code)
        return Path("train.py").read_text() if run_fix(unsafe=unsafe).edits else None

    return get_repaired_code


def iter_working_programs():
    return (code for code in generate_programs() if np.isfinite(run_program(code)))


@pytest.mark.parametrize("repair_count", [8, pytest.param(120, marks=pytest.mark.integration)])
def test_safe_repairs_break_no_program(repair_code, repair_count):
    repaired_programs = filter(None, map(repair_code, iter_working_programs()))
    for _ in range(repair_count):
        code = next(repaired_programs)
        assert np.isfinite(run_program(code)), code


@pytest.mark.integration
def test_generated_programs_expose_unsafe_repairs(repair_code):
    repaired_programs = (repair_code(code, unsafe=True) for code in iter_working_programs())

    assert any(code and np.isnan(run_program(code)) for code in repaired_programs)


@pytest.mark.integration
def test_repair_does_not_depend_on_variable_names(repair_code):
    for code, _ in zip(iter_working_programs(), range(80), strict=False):
        repaired, renamed = repair_code(code), repair_code(rename_variables(code))

        assert (repaired is None) == (renamed is None), code
        assert repaired is None or run_program(repaired) == run_program(renamed), renamed
