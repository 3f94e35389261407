"""Common searches that were not used in development. Do not optimise the engine for them."""

import numpy as np
from lightgbm import LGBMRegressor
from scipy.stats import loguniform, randint
from sklearn.compose import make_column_transformer
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    load_wine,
    make_friedman1,
)
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import AdaBoostClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import Lasso, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OrdinalEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

from harness_workloads.estimators import generate_documents, generate_mixed_table
from harness_workloads.pipelines import build_logistic_grid


def build_grid_search(steps, grid, **options):
    return GridSearchCV(make_pipeline(*steps), grid, cv=3, **options)


def build_workloads():
    cancer, diabetes = load_breast_cancer(return_X_y=True), load_diabetes(return_X_y=True)
    friedman = make_friedman1(600, noise=1, random_state=1)
    documents = generate_documents(450, seed=1)
    digits_X, digits_y = load_digits(return_X_y=True)
    imputer = make_column_transformer(
        (OrdinalEncoder(), ["c0", "c1", "c2"]), remainder=KNNImputer()
    )
    forest_space = {
        "n_estimators": randint(10, 40),
        "max_features": [0.3, 0.6],
        "min_samples_leaf": randint(1, 10),
    }
    boosting_space = {"learning_rate": loguniform(0.02, 0.3), "num_leaves": randint(4, 32)}
    return {
        "polynomial_lasso": (
            build_grid_search(
                [PolynomialFeatures(), StandardScaler(), Lasso(max_iter=5000)],
                {"polynomialfeatures__degree": [1, 2], "lasso__alpha": [0.3, 1, 3, 10]},
                scoring="neg_mean_absolute_error",
            ),
            *diabetes,
        ),
        "scaled_neighbours": (
            build_grid_search(
                [MinMaxScaler(), KNeighborsClassifier()],
                {
                    "kneighborsclassifier__n_neighbors": [3, 7, 15],
                    "kneighborsclassifier__p": [1, 2],
                },
            ),
            *load_wine(return_X_y=True, as_frame=True),
        ),
        "scaled_svr": (
            build_grid_search(
                [StandardScaler(), SVR()], {"svr__C": [1, 10, 100], "svr__epsilon": [0.1, 1]}
            ),
            *friedman,
        ),
        "randomized_forest": (
            RandomizedSearchCV(
                RandomForestRegressor(random_state=0), forest_space, n_iter=4, cv=3, random_state=0
            ),
            *diabetes,
        ),
        "randomized_lightgbm": (
            RandomizedSearchCV(
                LGBMRegressor(n_jobs=1, verbose=-1), boosting_space, n_iter=4, cv=3, random_state=0
            ),
            *friedman,
        ),
        "adaboost": (
            build_grid_search(
                [AdaBoostClassifier(random_state=0)],
                {
                    "adaboostclassifier__n_estimators": [10, 25],
                    "adaboostclassifier__learning_rate": [0.5, 1],
                },
                scoring="roc_auc",
            ),
            *cancer,
        ),
        "perceptron": (
            build_grid_search(
                [
                    StandardScaler(),
                    MLPClassifier(learning_rate_init=0.02, tol=0.01, random_state=0),
                ],
                {
                    "mlpclassifier__hidden_layer_sizes": [(16,), (48,)],
                    "mlpclassifier__alpha": [1e-4, 0.1],
                },
            ),
            digits_X[:900],
            digits_y[:900],
        ),
        "counts_sgd": (
            build_grid_search(
                [CountVectorizer(), TfidfTransformer(), SGDClassifier(random_state=0)],
                {"tfidftransformer__use_idf": [True, False], "sgdclassifier__alpha": [1e-4, 1e-3]},
                scoring="f1_macro",
            ),
            *documents,
        ),
        "latent_semantics": (
            build_grid_search(
                [TfidfVectorizer(min_df=2), TruncatedSVD(random_state=0), LogisticRegression()],
                {"truncatedsvd__n_components": [10, 30], **build_logistic_grid([1, 10])},
            ),
            *documents,
        ),
        "imputed_tree": (
            build_grid_search(
                [imputer, DecisionTreeClassifier(random_state=0)],
                {"decisiontreeclassifier__ccp_alpha": np.geomspace(1e-3, 0.03, 4)},
                scoring="balanced_accuracy",
            ),
            *generate_mixed_table(600),
        ),
    }
