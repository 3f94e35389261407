"""Tune a polynomial's degree by the one-standard-error rule. The true degree is 2, the noise 1."""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures

import leakguard

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, size=(200, 1))
y = X[:, 0] ** 2 + rng.normal(size=200)

search = GridSearchCV(
    Pipeline([("powers", PolynomialFeatures()), ("fit", LinearRegression())]),
    {"powers__degree": range(1, 9)},
    scoring="neg_mean_squared_error",
    refit=leakguard.one_standard_error("powers__degree"),
)
print(leakguard.validation_curve(search, X, y), end="\n\n")
print(leakguard.nested_cv(search, X, y))
