"""The right way, by hand: select the predictors again inside each fold.

The labels are noise, so the true accuracy is 0.5, and this prints about that.
"""

import numpy as np


def nearest_neighbour(X_train, y_train, X_test):
    distances = ((X_test[:, None, :] - X_train[None, :, :]) ** 2).sum(axis=2)
    return y_train[distances.argmin(axis=1)]


rng = np.random.default_rng(0)
X = rng.normal(size=(50, 5000))
y = rng.permutation(np.repeat([0, 1], 25))

fold_of_row = rng.permutation(len(y)) % 5
scores = []
for fold in range(5):
    test = fold_of_row == fold
    X_train, y_train = X[~test], y[~test]
    top = np.argsort(np.abs(X_train.T @ (y_train - y_train.mean())))[-100:]
    predictions = nearest_neighbour(X_train[:, top], y_train, X[test][:, top])
    scores.append(np.mean(predictions == y[test]))
print(f"accuracy: {np.mean(scores):.3f}")
