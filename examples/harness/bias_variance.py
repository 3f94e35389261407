"""More neighbours trade variance for bias. The noise is 0.25 whatever the model."""

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

import leakguard


def compute_expected_value(X):
    return np.sin(3 * X[:, 0])


def generate_data(rng, n_rows):
    X = rng.uniform(-1, 1, size=(n_rows, 1))
    return X, compute_expected_value(X) + rng.normal(scale=0.5, size=n_rows)


for neighbours in (1, 50):
    model = KNeighborsRegressor(neighbours)
    result = leakguard.simulate_bias_variance(
        model, generate_data, compute_expected_value, n_test=2000, simulations=50
    )
    print(result, end="\n\n")

# On real data the regression function is unknown, so noise cannot be separated from bias.
X, y = generate_data(np.random.default_rng(0), 100)
print(leakguard.bias_variance(KNeighborsRegressor(5), X, y))
