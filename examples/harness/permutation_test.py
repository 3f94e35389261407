"""Is the pipeline better than chance? Ten of its 500 predictors carry a signal."""

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import leakguard

rng = np.random.default_rng(0)
X, y = rng.normal(size=(60, 500)), np.arange(60) % 2
X[:, :10] += y[:, None]

pipeline = make_pipeline(SelectKBest(k=10), GaussianNB())
print(leakguard.permutation_test(pipeline, X, y, permutations=49))
