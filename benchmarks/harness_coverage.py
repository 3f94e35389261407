"""Measure the coverage of the 95% intervals, and how often `compare` reports a leak.

The population score is the score, on 20,000 new rows, of the model that a user would deploy: the
estimator fitted on all rows. For a single hold-out split it is the model that was tested.

Usage: python benchmarks/harness_coverage.py [--simulations N] [--jobs N] [PROBLEM...]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy import signal, stats
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import leakguard

POPULATION_SIZE = 20_000
GROUP_SIZE = 20


def create_classification_generator(shift, column_count=10):
    def generate_data(rng, row_count):
        y = rng.permutation(np.arange(row_count) % 2)
        X = rng.normal(size=(row_count, column_count))
        X[:, :4] += shift * y[:, None]
        return X, y

    return generate_data


def create_regression_generator(slope):
    def generate_data(rng, row_count):
        X = rng.normal(size=(row_count, 10))
        return X, slope * X[:, :4].sum(axis=1) + rng.normal(size=row_count)

    return generate_data


def generate_rare_class(rng, row_count):
    """Return 3% positive rows."""
    y = (rng.permutation(row_count) < 0.03 * row_count).astype(int)
    return rng.normal(size=(row_count, 3)) + 1.5 * y[:, None], y


def generate_correlated_rows(draw_effects, is_classification, rng, row_count):
    """Return rows whose features and noise include the correlated `draw_effects`."""
    effects = draw_effects(rng, row_count)
    X = effects[:, :3] + rng.normal(size=(row_count, 3))
    y = X.sum(axis=1) + 1.5 * effects[:, 3] + 0.5 * rng.normal(size=row_count)
    return X, (y > 0).astype(int) if is_classification else y


def draw_group_effects(rng, row_count):
    return rng.normal(size=(row_count // GROUP_SIZE, 4)).repeat(GROUP_SIZE, axis=0)


def draw_autoregressive_effects(rng, row_count):
    """Return AR(1) series with unit variance and an autocorrelation of 0.8."""
    return signal.lfilter([0.6], [1, -0.8], rng.normal(size=(row_count + 50, 4)), axis=0)[50:]


@dataclass(frozen=True)
class Problem:
    generate_data: Callable
    estimator: object
    metrics: tuple[str, ...]
    row_count: int = 100
    has_groups: bool = False
    is_time_series: bool = False


TREE_SEARCH = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 4]}, cv=2)
CLASS_METRICS = ("accuracy", "roc_auc")
RARE_METRICS = ("recall", "precision", "f1", "balanced_accuracy", "roc_auc", "average_precision")
MSE = "neg_mean_squared_error"
PROBLEMS = {
    "noise": Problem(create_classification_generator(0), GaussianNB(), CLASS_METRICS),
    "signal": Problem(create_classification_generator(0.8), GaussianNB(), CLASS_METRICS),
    "strong": Problem(create_classification_generator(2), GaussianNB(), CLASS_METRICS),
    "noise_regression": Problem(create_regression_generator(0), Ridge(), (MSE,)),
    "signal_regression": Problem(
        create_regression_generator(1), Ridge(), (MSE, "neg_root_mean_squared_error", "r2")
    ),
    "noise_nested": Problem(create_classification_generator(0), TREE_SEARCH, ("accuracy",)),
    "signal_nested": Problem(create_classification_generator(0.8), TREE_SEARCH, ("accuracy",)),
    "rare": Problem(generate_rare_class, GaussianNB(priors=[0.7, 0.3]), RARE_METRICS, 500),
    **{
        f"{name}{suffix}": Problem(
            partial(generate_correlated_rows, draw_effects, not suffix),
            estimator,
            metrics,
            15 * GROUP_SIZE,
            has_groups=name == "groups",
            is_time_series=name == "series",
        )
        for name, draw_effects in (
            ("groups", draw_group_effects),
            ("series", draw_autoregressive_effects),
        )
        for suffix, estimator, metrics in (
            ("", GaussianNB(), CLASS_METRICS),
            ("_regression", Ridge(), (MSE, "r2")),
        )
    },
}
PIPELINES = {
    "selection on noise": (
        create_classification_generator(0, 2000),
        make_pipeline(SelectKBest(k=100), KNeighborsClassifier(1)),
    ),
    "milder selection": (
        create_classification_generator(0, 400),
        make_pipeline(SelectKBest(k=20), GaussianNB()),
    ),
    "scaler and PCA": (
        create_classification_generator(0.8, 30),
        make_pipeline(StandardScaler(), PCA(5), GaussianNB()),
    ),
    "harmless selection": (
        create_classification_generator(1.5),
        make_pipeline(SelectKBest(k=4), GaussianNB()),
    ),
}


def list_schemes(problem):
    """Return the function that estimates the score under each scheme that suits `problem`."""
    if problem.is_time_series:
        return {
            "5-fold": partial(leakguard.k_fold, cv=TimeSeriesSplit(5)),
            "one split": partial(leakguard.hold_out, shuffle=False),
        }
    schemes = {"5-fold": leakguard.k_fold, "one split": leakguard.hold_out}
    if problem.estimator is not TREE_SEARCH:
        schemes["3 x 5-fold"] = partial(leakguard.k_fold, repeats=3)
        schemes["10 splits"] = partial(leakguard.hold_out, repeats=10)
    return schemes


def simulate_coverage(name, seed):
    """Return, for each metric and scheme, whether the interval contains the population score."""
    problem, rng = PROBLEMS[name], np.random.default_rng(seed)
    X, y = problem.generate_data(rng, problem.row_count)
    population = problem.generate_data(rng, POPULATION_SIZE)
    groups = np.arange(len(y)) // GROUP_SIZE if problem.has_groups else None
    options = {"groups": groups, "random_state": seed, "progress": False}

    def compute_population_scores(train_indices):
        model = clone(problem.estimator).fit(X[train_indices], y[train_indices])
        return {metric: get_scorer(metric)(model, *population) for metric in problem.metrics}

    runs = [(*scheme, problem.metrics) for scheme in list_schemes(problem).items()]
    if MSE in problem.metrics and not problem.is_time_series:
        runs.append(("leave-one-out", leakguard.leave_one_out, problem.metrics[:-1] or (MSE,)))
    deployed_scores, is_covered = compute_population_scores(slice(None)), {}
    for scheme, estimate_score, metrics in runs:
        try:
            result = estimate_score(problem.estimator, X, y, scoring=metrics, **options)
        except leakguard.FoldError:
            continue  # A metric is undefined on a fold, so there is no interval.
        is_single = len(result.folds) == 1
        scores = compute_population_scores(result.folds[0].train) if is_single else deployed_scores
        for metric, estimate in result.by_metric.items():
            if scheme == "5-fold":
                margin = stats.norm.ppf(0.975) * stats.sem(estimate.fold_scores)
                is_covered[metric, "s/sqrt(k)"] = abs(scores[metric] - estimate.score) <= margin
            low, high = estimate.interval
            is_covered[metric, scheme] = low <= scores[metric] <= high
    return is_covered


def simulate_leak_detection(name, seed):
    generate_data, pipeline = PIPELINES[name]
    X, y = generate_data(np.random.default_rng(seed), 50)
    return {("", "leak reported"): leakguard.compare(pipeline, X, y, random_state=seed).leaks}


def print_rates(simulate, name, simulations, jobs):
    outcomes = defaultdict(lambda: defaultdict(list))
    for result in Parallel(jobs)(delayed(simulate)(name, seed) for seed in range(simulations)):
        for (metric, column), outcome in result.items():
            outcomes[metric][column].append(outcome)
    for metric, columns in outcomes.items():
        cells = (
            f"{column} {np.mean(values):.1%}" + f" (of {len(values)})" * (len(values) < simulations)
            for column, values in columns.items()
        )
        print(f"{name} {metric}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROBLEM", choices=[*PROBLEMS, *PIPELINES])
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for name in options.names or [*PROBLEMS, *PIPELINES]:
        simulate = simulate_coverage if name in PROBLEMS else simulate_leak_detection
        print_rates(simulate, name, options.simulations, options.jobs)
