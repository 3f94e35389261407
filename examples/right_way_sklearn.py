"""The right way: a pipeline selects the predictors again inside each fold.

The labels are noise, so the true accuracy is 0.5, and this prints about that.
"""

import numpy as np
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 5000))
y = rng.permutation(np.repeat([0, 1], 25))

model = make_pipeline(SelectKBest(f_classif, k=100), KNeighborsClassifier(1))

folds = StratifiedKFold(5, shuffle=True, random_state=0)
scores = cross_val_score(model, X, y, cv=folds)
print(f"accuracy: {scores.mean():.3f}")
