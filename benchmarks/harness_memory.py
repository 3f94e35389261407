"""Peak resident memory of `nested_cv` and of `cross_val_score`, each in a forked process (Linux).

Resident memory includes what libsvm and the tree builders allocate, which `tracemalloc` cannot see.
"Growth" is the part that the call adds. One outer and two inner splits reach the peak.

Usage: python benchmarks/harness_memory.py [--scale N] [WORKLOAD...]
"""

import argparse
from functools import partial
from multiprocessing import get_context
from resource import RUSAGE_SELF, getrusage

from harness_workloads.pipelines import build_bare_ridge_workload, build_workloads
from sklearn.model_selection import ShuffleSplit, cross_val_score
from threadpoolctl import threadpool_limits

from leakguard import nested_cv


def measure_megabytes(run, search, X, y):
    """Return the peak resident memory of a process that calls `run`, and its growth in the call."""
    context = get_context("fork")
    results = context.SimpleQueue()

    def run_and_report():
        initial_peak = getrusage(RUSAGE_SELF).ru_maxrss
        search.cv = ShuffleSplit(2, test_size=0.2, random_state=0)
        run(search, X, y, cv=ShuffleSplit(1, test_size=0.2, random_state=0))
        peak = getrusage(RUSAGE_SELF).ru_maxrss
        results.put((peak / 1024, (peak - initial_peak) / 1024))

    process = context.Process(target=run_and_report)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"{run} failed with exit code {process.exitcode}")
    return results.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--scale", type=int, default=5, help="multiplies the row counts")
    options = parser.parse_args()
    nested_cv(*build_bare_ridge_workload(), cv=2)  # Warm-up: triggers the lazy imports.
    workloads = build_workloads(options.scale)
    print(f"{'':<18}{'peak, MiB':>22}{'growth, MiB':>30}")
    print(f"{'workload':<18}" + f"{'scikit-learn':>13}{'leakguard':>10}{'ratio':>7}" * 2)
    for name in options.names or workloads:
        runs = cross_val_score, partial(nested_cv, progress=False)
        results = [measure_megabytes(run, *workloads[name]) for run in runs]
        cells = (f"{a:>13.1f}{b:>10.1f}{b / a:>6.2f}x" for a, b in zip(*results, strict=True))
        print(f"{name:<18}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
