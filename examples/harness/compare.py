"""Find the step that inflates the score. The labels are noise, so the true accuracy is 0.5."""

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import leakguard

rng = np.random.default_rng(0)
X, y = rng.normal(size=(80, 2000)), np.arange(80) % 2

pipeline = Pipeline([("scale", StandardScaler()), ("select", SelectKBest()), ("svm", SVC())])
search = GridSearchCV(pipeline, {"select__k": [20, 100], "svm__C": [0.1, 1, 10]})
print(leakguard.compare(search, X, y))
