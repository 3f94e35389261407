"""The watch's cost, as a ratio of CPU time with it to CPU time without. The target is 1.25.

The time includes installing and removing the patches. An optional argument selects the workloads
whose names contain it.
"""

import sys
import time
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import leakguard

REPEAT_COUNT = 3
rng = np.random.default_rng(0)


def generate_data(row_count, column_count):
    X = rng.normal(size=(row_count, column_count))
    return X, (X[:, 0] + X[:, 1] + rng.normal(size=row_count) > 0).astype(int)


def fit_and_score_splits(create_model, splits):
    for X_train, X_test, y_train, y_test in splits:
        create_model().fit(X_train, y_train).score(X_test, y_test)


def transform_and_score_splits(splits):
    for X_train, X_test, y_train, y_test in splits:
        for step in StandardScaler(), SelectKBest(k=X_train.shape[1] // 2):
            X_train, X_test = step.fit_transform(X_train, y_train), step.transform(X_test)
        LogisticRegression().fit(X_train, y_train).score(X_test, y_test)


def create_pipeline():
    return make_pipeline(StandardScaler(), LogisticRegression())


def train_and_score_network(width, epoch_count):
    import torch

    X, y = generate_data(4000, 50)
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    network = torch.nn.Sequential(
        torch.nn.Linear(50, width), torch.nn.ReLU(), torch.nn.Linear(width, 2)
    )
    optimizer = torch.optim.Adam(network.parameters())
    dataset = torch.utils.data.TensorDataset(X[:3200], y[:3200])
    for _ in range(epoch_count):
        for inputs, labels in torch.utils.data.DataLoader(dataset, 32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
    with torch.no_grad():
        return (network(X[3200:]).argmax(1) == y[3200:]).float().mean()


def iter_workloads():
    X, y = generate_data(250_000, 50)
    large = [train_test_split(X, y, train_size=200_000)] * 3
    frames = [train_test_split(pd.DataFrame(X), y, train_size=200_000)] * 3
    tiny = [train_test_split(*generate_data(80, 6)) for _ in range(500)]
    iris = [train_test_split(*load_iris(return_X_y=True)) for _ in range(500)]
    for size, splits in ("3 fits on 200,000 x 50", large), ("500 fits on 60 x 6", tiny):
        for create_model in LogisticRegression, GaussianNB, Ridge, create_pipeline:
            name = "pipeline" if create_model is create_pipeline else create_model.__name__
            yield (
                f"{size}, {name}",
                lambda create_model=create_model, splits=splits: fit_and_score_splits(
                    create_model, splits
                ),
            )
        yield f"{size}, separate steps", lambda splits=splits: transform_and_score_splits(splits)
    yield (
        "3 fits on 200,000 x 50, data frame",
        lambda: fit_and_score_splits(LogisticRegression, frames),
    )
    yield "500 fits on iris, tree", lambda: fit_and_score_splits(DecisionTreeClassifier, iris)
    yield (
        "100 x 5-fold on 60 x 6",
        lambda: [cross_val_score(GaussianNB(), X, y) for X, _, y, _ in tiny[:100]],
    )
    # Last, as the classes of torch lengthen the installation of the patches.
    if find_spec("torch"):
        for width in 64, 2048:
            name = f"1,000 torch steps, {width} hidden units"
            yield name, partial(train_and_score_network, width, epoch_count=10)


def measure_cpu_seconds(run_workload, context):
    start = time.process_time()
    with context():
        run_workload()
    return time.process_time() - start


def main():
    print(f"{'':46}{'plain':>8}{'watched':>9}{'ratio':>7}")
    for name, run_workload in iter_workloads():
        if sys.argv[1:] and sys.argv[1] not in name:
            continue
        pairs = [
            (
                measure_cpu_seconds(run_workload, nullcontext),
                measure_cpu_seconds(run_workload, leakguard.watch),
            )
            for _ in range(REPEAT_COUNT)
        ]
        plain, watched = np.min(pairs, axis=0)
        print(f"{name:46}{plain:7.2f}s{watched:8.2f}s{watched / plain:7.2f}", flush=True)


if __name__ == "__main__":
    main()
