"""Time `nested_cv` against `cross_val_score(GridSearchCV(...))`, on the same folds and cores.

Usage: python benchmarks/harness_speed.py [--set NAME] [--jobs N] [--cpu] [WORKLOAD...]
"""

import argparse
import time
from functools import partial
from importlib import import_module
from statistics import geometric_mean

import numpy as np
from harness_workloads import SET_NAMES
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

from leakguard import k_fold, nested_cv

OUTER_FOLD_COUNT = 3


def time_call(run, clock):
    start_time = clock()
    scores = run()
    return clock() - start_time, getattr(scores, "fold_scores", scores)


def time_workload(workload, jobs, clock, rounds):
    """Return the minimum times of scikit-learn and leakguard over `rounds` alternating runs."""
    run_sklearn = partial(cross_val_score, *workload, cv=OUTER_FOLD_COUNT, n_jobs=jobs)
    run_leakguard = partial(nested_cv, *workload, cv=OUTER_FOLD_COUNT, n_jobs=jobs, progress=False)
    search, X, y = workload
    # Warm-up: triggers the lazy imports and starts the workers.
    k_fold(search.estimator, X, y, cv=2, n_jobs=jobs, progress=False)
    seconds = []
    for _ in range(rounds):
        sklearn_time, expected = time_call(run_sklearn, clock)
        leakguard_time, scores = time_call(run_leakguard, clock)
        np.testing.assert_allclose(scores, expected, rtol=1e-12)
        seconds.append((sklearn_time, leakguard_time))
    return np.min(seconds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--set", choices=SET_NAMES, default="untuned")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--cpu", action="store_true", help="CPU time, for one job on a busy machine"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    workloads = import_module(f"harness_workloads.{options.set}").build_workloads()
    if unknown_names := set(options.names) - set(workloads):
        parser.error(f"--set {options.set} has {list(workloads)}, not {sorted(unknown_names)}")
    print(f"{'workload':<24}{'scikit-learn':>13}{'leakguard':>11}{'ratio':>8}")
    ratios = []
    for name in options.names or workloads:
        sklearn_time, leakguard_time = time_workload(
            workloads[name], options.jobs, clock, options.rounds
        )
        ratios.append(sklearn_time / leakguard_time)
        print(
            f"{name:<24}{sklearn_time:>11.2f} s{leakguard_time:>9.2f} s{ratios[-1]:>7.2f}x",
            flush=True,
        )
    print(f"geometric mean {geometric_mean(ratios):.2f}x, minimum {min(ratios):.2f}x")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
