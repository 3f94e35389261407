"""The bootstrap, of a statistic and of a model's error."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import leakguard


def compute_alpha(first, second):
    """Return the weight of the first asset in the minimum-variance portfolio."""
    (first_variance, covariance), (_, second_variance) = np.cov(first, second)
    return (second_variance - covariance) / (first_variance + second_variance - 2 * covariance)


rng = np.random.default_rng(0)

# In theory, alpha is 0.6 and its standard error is about 0.083.
returns = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1.25]], size=100)
print(leakguard.bootstrap(compute_alpha, returns[:, 0], returns[:, 1]), end="\n\n")

# The labels are noise, so the true error is 0.5.
X, y = rng.normal(size=(300, 5)), np.arange(300) % 2
print(leakguard.bootstrap_error(KNeighborsClassifier(1), X, y))
