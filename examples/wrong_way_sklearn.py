"""The wrong way: select the predictors on all rows, then cross-validate.

The labels are noise, so the true accuracy is 0.5. This prints nearly 1.
"""

import numpy as np
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 5000))
y = rng.permutation(np.repeat([0, 1], 25))

X_top = SelectKBest(f_classif, k=100).fit_transform(X, y)

folds = StratifiedKFold(5, shuffle=True, random_state=0)
scores = cross_val_score(KNeighborsClassifier(1), X_top, y, cv=folds)
print(f"accuracy: {scores.mean():.3f}")
