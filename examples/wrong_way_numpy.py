"""The wrong way, by hand: select the predictors on all rows, then cross-validate.

The labels are noise, so the true accuracy is 0.5. This prints nearly 1.
"""

import numpy as np


def nearest_neighbour(X_train, y_train, X_test):
    distances = ((X_test[:, None, :] - X_train[None, :, :]) ** 2).sum(axis=2)
    return y_train[distances.argmin(axis=1)]


rng = np.random.default_rng(0)
X = rng.normal(size=(50, 5000))
y = rng.permutation(np.repeat([0, 1], 25))

top = np.argsort(np.abs(X.T @ (y - y.mean())))[-100:]
X_top = X[:, top]

fold_of_row = rng.permutation(len(y)) % 5
scores = []
for fold in range(5):
    test = fold_of_row == fold
    predictions = nearest_neighbour(X_top[~test], y[~test], X_top[test])
    scores.append(np.mean(predictions == y[test]))
print(f"accuracy: {np.mean(scores):.3f}")
