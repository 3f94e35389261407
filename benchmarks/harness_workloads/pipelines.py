"""Searches on generated data, used in development. `scale` multiplies the row count."""

import numpy as np
import pandas as pd
from scipy.stats import loguniform
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier


def build_logistic_grid(c_values):
    """Return a grid of `C`, or of its reciprocal `alpha`, which scikit-learn 1.10 prefers."""
    if hasattr(LogisticRegression(), "alpha"):
        return {"logisticregression__alpha": [1 / c for c in c_values]}
    return {"logisticregression__C": c_values}


def generate_classification_data(row_count, column_count):
    return make_classification(row_count, column_count, n_informative=8, random_state=0)


def build_wide_selection_workload(scale=1):
    model = make_pipeline(StandardScaler(), SelectKBest(), LogisticRegression())
    grid = {"selectkbest__k": [10, 50, 200], **build_logistic_grid([0.01, 0.1, 1])}
    return GridSearchCV(model, grid), *generate_classification_data(100 * scale, 5000)


def build_wide_pca_workload(scale=1):
    model = make_pipeline(StandardScaler(), PCA(random_state=0), SVC())
    grid = {"pca__n_components": [5, 20], "svc__C": [0.1, 1, 10, 100]}
    return GridSearchCV(model, grid, cv=3), *generate_classification_data(120 * scale, 2000)


def build_text_workload(scale=1):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400 * scale)
    documents = [" ".join(f"w{word + label}" for word in rng.zipf(1.3, 60) % 3000) for label in y]
    model = make_pipeline(TfidfVectorizer(), MultinomialNB())
    grid = {
        "tfidfvectorizer__ngram_range": [(1, 1), (1, 2)],
        "multinomialnb__alpha": [0.01, 0.1, 1],
    }
    return GridSearchCV(model, grid, cv=3, scoring="f1_macro"), documents, y


def build_mixed_table_workload(scale=1):
    X, y = generate_classification_data(1000 * scale, 12)
    numeric_columns = [f"x{column}" for column in range(12)]
    table = pd.DataFrame(X, columns=numeric_columns).assign(
        city=[f"c{row % 9}" for row in range(len(y))]
    )
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns),
        (OneHotEncoder(), ["city"]),
    )
    grid = build_logistic_grid(np.logspace(-3, 1, 5))
    model = make_pipeline(columns, LogisticRegression())
    return GridSearchCV(model, grid, cv=3, scoring="roc_auc"), table, pd.Series(y)


def build_scaled_svm_workload(scale=1):
    space = {"svc__C": loguniform(0.1, 100), "svc__gamma": loguniform(1e-3, 1)}
    model = make_pipeline(StandardScaler(), SVC())
    return RandomizedSearchCV(
        model, space, n_iter=8, random_state=0
    ), *generate_classification_data(400 * scale, 20)


def build_bare_ridge_workload(scale=1):
    search = GridSearchCV(Ridge(), {"alpha": np.logspace(-3, 3, 12)})
    return search, *make_regression(500 * scale, 30, noise=20, random_state=0)


def build_bare_neighbours_workload(scale=1):
    grid = {"n_neighbors": [1, 3, 5, 9, 15], "weights": ["uniform", "distance"]}
    return GridSearchCV(KNeighborsClassifier(), grid), *generate_classification_data(
        600 * scale, 12
    )


def build_bare_tree_workload(scale=1):
    grid = {"max_depth": [2, 4, 8], "min_samples_leaf": [1, 5, 20]}
    return GridSearchCV(
        DecisionTreeClassifier(random_state=0), grid
    ), *generate_classification_data(400 * scale, 12)


def build_forest_sizes_workload(scale=1):
    grid = {"n_estimators": [10, 20, 40], "max_depth": [3, None]}
    model = RandomForestClassifier(random_state=0)
    return GridSearchCV(model, grid, cv=3), *generate_classification_data(200 * scale, 12)


def build_boosting_rates_workload(scale=1):
    """Build the worst case: every fit is slow, and no two candidates share work."""
    model = GradientBoostingRegressor(n_estimators=40, random_state=0)
    search = GridSearchCV(model, {"learning_rate": [0.03, 0.1, 0.3]}, cv=3)
    return search, *make_regression(300 * scale, 10, noise=20, random_state=0)


def build_workloads(scale=1):
    return {
        "wide_selection": build_wide_selection_workload(scale),
        "wide_pca": build_wide_pca_workload(scale),
        "text": build_text_workload(scale),
        "mixed_table": build_mixed_table_workload(scale),
        "scaled_svm": build_scaled_svm_workload(scale),
        "bare_ridge": build_bare_ridge_workload(scale),
        "bare_neighbours": build_bare_neighbours_workload(scale),
        "bare_tree": build_bare_tree_workload(scale),
        "forest_sizes": build_forest_sizes_workload(scale),
        "boosting_rates": build_boosting_rates_workload(scale),
    }
