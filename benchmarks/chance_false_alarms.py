"""The failure rates of the chance-level assertions on leak-free and on leaky procedures.

The documented false alarm rate is at most 1%. The script takes no arguments.
"""

from functools import partial

import numpy as np

from leakguard import testing

CHECK_COUNT = 300


def score_nearest_neighbour(X, y, *, is_leaky=False):
    """Select the 100 most correlated columns, and return the 5-fold accuracy of 1-NN."""
    is_correct = np.empty(len(y))
    for fold in range(5):
        test = np.arange(len(y)) % 5 == fold
        fitted_rows = slice(None) if is_leaky else ~test
        selected = X[
            :,
            np.argsort(np.abs(X[fitted_rows].T @ (y[fitted_rows] - y[fitted_rows].mean())))[-100:],
        ]
        distances = (selected[~test] ** 2).sum(axis=1) - 2 * selected[test] @ selected[~test].T
        is_correct[test] = y[~test][distances.argmin(axis=1)] == y[test]
    return is_correct.mean()


def score_least_squares(X, y, *, is_leaky=False):
    """Return R2 on one small hold-out set, which is a skewed and noisy score."""
    fitted_rows = slice(None) if is_leaky else slice(45)
    selected = X[:, np.argsort(np.abs(X[fitted_rows].T @ y[fitted_rows]))[-10:]]
    errors = y[45:] - selected[45:] @ np.linalg.lstsq(selected[:45], y[:45], rcond=None)[0]
    return 1 - (errors**2).mean() / y[45:].var()


def format_failure_count(check, procedure, count):
    failure_count = 0
    for seed in range(count):
        try:
            check(procedure, seed)
        except AssertionError:
            failure_count += 1
    return f"{failure_count} of {count}"


def create_shuffled_check(generate_labels, **options):
    def check_procedure(procedure, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 1000))
        testing.assert_chance_on_shuffled_labels(
            procedure, X, generate_labels(rng), random_state=seed, **options
        )

    return check_procedure


def check_null_data(procedure, seed):
    testing.assert_chance_on_null_data(procedure, random_state=seed)


def main():
    cases = {
        "null data, accuracy": (check_null_data, score_nearest_neighbour),
        "shuffled, accuracy": (
            create_shuffled_check(lambda _: np.arange(60) % 2),
            score_nearest_neighbour,
        ),
        "shuffled, 1 in 4 positive": (
            create_shuffled_check(lambda _: (np.arange(60) % 4 == 0) * 1, scoring="accuracy"),
            score_nearest_neighbour,
        ),
        "shuffled, R2": (
            create_shuffled_check(lambda rng: rng.normal(size=60), scoring="r2"),
            score_least_squares,
        ),
    }
    print(f"{'':28}{'honest, failed':>16}{'leaky, failed':>16}")
    for name, (check, procedure) in cases.items():
        honest = format_failure_count(check, procedure, CHECK_COUNT)
        leaky = format_failure_count(check, partial(procedure, is_leaky=True), CHECK_COUNT // 10)
        print(f"{name:28}{honest:>16}{leaky:>16}", flush=True)


if __name__ == "__main__":
    main()
