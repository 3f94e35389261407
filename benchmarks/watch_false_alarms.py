"""The false positive rate and the duplicate recall of the watch and the split assertions.

Each run draws new data of each kind, with 60 to 3,000 rows. The script takes no arguments.
"""

import numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import leakguard
from leakguard.testing import assert_sound_split

RUN_COUNT = 40
ROW_COUNTS = (60, 200, 800, 3000)
IRIS, WINE = load_iris().data, load_wine().data


def generate_correlated(rng, row_count, column_count, strength=0.8):
    return strength * rng.normal(size=(row_count, 1)) + (1 - strength**2) ** 0.5 * rng.normal(
        size=(row_count, column_count)
    )


def generate_one_hot(rng, row_count):
    return np.hstack(
        [np.eye(k)[np.minimum(rng.geometric(0.35, row_count), k) - 1] for k in (2, 3, 5, 12)]
    )


def generate_derived_columns(rng, row_count):
    age, size = rng.integers(18, 70, row_count), rng.integers(1, 6, row_count)
    return np.c_[age, size, age * size, age / size, np.log(age), age**2]


def generate_passengers(rng, row_count):
    cabin, age = (
        rng.integers(1, 4, row_count),
        np.where(rng.random(row_count) < 0.2, 28, rng.integers(1, 70, row_count)),
    )
    fare = (90 / cabin**2 + 1.0417 * rng.geometric(0.2, row_count)).round(4)
    return np.c_[
        cabin, rng.integers(2, size=row_count), age, rng.poisson(0.4, (row_count, 2)), fare
    ]


DATA_GENERATORS = {
    "continuous, 10 columns": lambda rng, row_count: rng.normal(size=(row_count, 10)),
    "continuous, 2 columns": lambda rng, row_count: rng.normal(size=(row_count, 2)),
    "correlated, 1 decimal": lambda rng, row_count: generate_correlated(
        rng, row_count, 4, 0.95
    ).round(1),
    "heavy tails": lambda rng, row_count: np.exp(2 * generate_correlated(rng, row_count, 5)),
    "mostly zeros": lambda rng, row_count: (
        rng.exponential(size=(row_count, 6)) * (generate_correlated(rng, row_count, 6) > 0.3)
    ),
    "counts": lambda rng, row_count: rng.poisson(np.exp(generate_correlated(rng, row_count, 8))),
    "binary, 6 columns": lambda rng, row_count: rng.integers(2, size=(row_count, 6)),
    "binary, 30 correlated": lambda rng, row_count: generate_correlated(rng, row_count, 30) > 0,
    "survey, 12 questions": lambda rng, row_count: np.clip(
        (1.3 * generate_correlated(rng, row_count, 12, 0.9)).round(), -2, 2
    ),
    "one-hot": generate_one_hot,
    "binary and an income": lambda rng, row_count: np.c_[
        rng.integers(2, size=(row_count, 8)), rng.lognormal(10, 1, row_count)
    ],
    "derived columns": generate_derived_columns,
    "passengers": generate_passengers,
    "iris": lambda rng, row_count: IRIS,
    "wine": lambda rng, row_count: WINE,
}


def is_flagged_by_watch(X_train, X_test, y_train, y_test, has_projection):
    with leakguard.watch(raises=False) as watched:
        for step in [StandardScaler(), PCA(2)] if has_projection else []:
            X_train, X_test = step.fit_transform(X_train), step.transform(X_test)
        GaussianNB().fit(X_train, y_train).score(X_test, y_test)
    return bool(watched.findings)


def is_flagged_by_assertion(X_train, X_test, *_):
    try:
        assert_sound_split(X_train, X_test)
    except AssertionError:
        return True
    return False


def run_trial(generate_data, run):
    """Return whether each tool flags a sound split, and a split with 20% duplicated rows."""
    rng = np.random.default_rng(run)
    X = np.asarray(generate_data(rng, ROW_COUNTS[run % len(ROW_COUNTS)]), float)
    signal = StandardScaler().fit_transform(X).sum(axis=1)
    y = signal + run % 3 * rng.normal(size=len(X)) > np.median(signal)
    duplicated_rows = np.r_[np.arange(len(X)), rng.integers(len(X), size=len(X) // 5)]
    flags = []
    for rows in np.arange(len(X)), duplicated_rows:
        split = train_test_split(X[rows], y[rows], random_state=run)
        flags += [
            is_flagged_by_watch(*split, has_projection=run % 5 < 2),
            is_flagged_by_assertion(*split),
        ]
    return flags


def main():
    print(f"{'':26}{'false alarms':>20}{'copies found':>20}")
    print(f"{f'of {RUN_COUNT} runs':26}" + f"{'watch':>10}{'assertion':>10}" * 2)
    totals = np.zeros(4, int)
    for name, generate_data in DATA_GENERATORS.items():
        counts = np.sum([run_trial(generate_data, run) for run in range(RUN_COUNT)], axis=0)
        totals += counts
        print(f"{name:26}" + "".join(f"{count:10}" for count in counts))
    print(
        f"{'all':26}"
        + "".join(f"{count / RUN_COUNT / len(DATA_GENERATORS):10.1%}" for count in totals)
    )


if __name__ == "__main__":
    main()
