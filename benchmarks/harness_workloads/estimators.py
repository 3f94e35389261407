"""Grid searches that spend their time in the estimator's own `fit`, used in development."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from harness_workloads.pipelines import build_logistic_grid


def generate_documents(row_count=600, seed=0):
    """Return Zipf-distributed documents of 60 tokens whose vocabulary depends on the class."""
    generator = np.random.default_rng(seed)
    labels = np.arange(row_count) % 3
    tokens = generator.zipf(1.2, size=(row_count, 60)) % 5000
    tokens += (generator.random(tokens.shape) < 0.05) * labels[:, None] * 37
    return [" ".join(f"w{token}" for token in row) for row in tokens], labels


def generate_mixed_table(row_count=2000):
    """Return a DataFrame with 8 numeric columns, 5% NaN, and 3 string columns."""
    generator = np.random.default_rng(0)
    values = generator.normal(size=(row_count, 8))
    codes = generator.integers(8, size=(row_count, 3))
    labels = values[:, 0] * values[:, 1] + codes[:, 0] % 2 + generator.normal(size=row_count) > 0.5
    values[generator.random(values.shape) < 0.05] = np.nan
    table = pd.DataFrame(values).add_prefix("x")
    return table.join(pd.DataFrame(codes).astype(str).add_prefix("c")), labels


def build_workloads():
    cancer, diabetes = load_breast_cancer(return_X_y=True), load_diabetes(return_X_y=True)
    digits_X, digits_y = load_digits(return_X_y=True)
    digits = digits_X / 16, digits_y
    wide = make_regression(300, 400, n_informative=20, noise=30, effective_rank=40, random_state=0)
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["c0", "c1", "c2"]),
        remainder=StandardScaler(),
    )
    boosting_grid = {"n_estimators": [20, 40, 80], "max_depth": [2, 4]}
    grids = {
        "random_forest": (
            RandomForestClassifier(random_state=0),
            {"n_estimators": [10, 20, 40], "max_depth": [4, 12, None]},
            *cancer,
        ),
        "gradient_boosting": (GradientBoostingRegressor(random_state=0), boosting_grid, *diabetes),
        "logistic_regression": (
            make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
            build_logistic_grid(np.logspace(-3, 2, 10)),
            *digits,
        ),
        "elastic_net": (
            make_pipeline(StandardScaler(), ElasticNet()),
            {"elasticnet__alpha": np.logspace(-1, 1, 10), "elasticnet__l1_ratio": [0.5, 1.0]},
            *wide,
        ),
        "svc": (
            SVC(),
            {"C": [0.3, 3, 30], "gamma": [0.01, 0.05, 0.2]},
            digits[0][:1200],
            digits[1][:1200],
        ),
        "tfidf_linear": (
            make_pipeline(TfidfVectorizer(), LinearSVC(random_state=0)),
            {
                "tfidfvectorizer__ngram_range": [(1, 1), (1, 2)],
                "tfidfvectorizer__min_df": [1, 3],
                "linearsvc__C": [0.1, 1],
            },
            *generate_documents(),
        ),
        "column_transformer_hist": (
            make_pipeline(columns, HistGradientBoostingClassifier(max_iter=25, random_state=0)),
            {
                "histgradientboostingclassifier__learning_rate": [0.05, 0.2],
                "histgradientboostingclassifier__max_leaf_nodes": [7, 31],
            },
            *generate_mixed_table(),
        ),
        "xgboost": (XGBClassifier(n_jobs=1), boosting_grid, *cancer),
        "lightgbm": (LGBMClassifier(n_jobs=1, verbose=-1), boosting_grid, *cancer),
        "pca_components": (
            make_pipeline(StandardScaler(), PCA(svd_solver="full"), LogisticRegression()),
            {"pca__n_components": [5, 10, 20, 40, 80]},
            wide[0],
            wide[1] > 0,
        ),
    }
    return {
        name: (GridSearchCV(model, grid, cv=3), X, y) for name, (model, grid, X, y) in grids.items()
    }
