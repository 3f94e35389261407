import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import joblib
import numpy as np
import psutil
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier

from leakguard import FoldError, bootstrap, compare, k_fold, nested_cv, permutation_test
from leakguard.runtime.base.workers import TaskExecutor

X, y = make_classification(80, 6, random_state=0)

SLOW_SCRIPT = """
import os, pathlib, sys, time
import leakguard

def fit(X, y, directory=pathlib.Path(sys.argv[1])):
    (directory / str(os.getpid())).touch()
    time.sleep(120)

leakguard.k_fold(fit, [[0]] * 20, [0, 1] * 10, n_jobs=2)
"""


def build_unseeded_search(step=None):
    model = make_pipeline(FunctionTransformer(step), ExtraTreeClassifier())
    depths = {"extratreeclassifier__max_depth": range(1, 9)}
    return RandomizedSearchCV(model, depths, n_iter=3, cv=KFold(2, shuffle=True))


def compute_all_scores(n_jobs):
    search = build_unseeded_search(lambda X: X + np.random.normal(size=X.shape))
    result = compare(search, X, y, cv=KFold(3, shuffle=True), n_jobs=n_jobs)
    return [
        *result.naive.fold_scores,
        *result.honest.fold_scores,
        *permutation_test(search, X, y, cv=2, permutations=2, n_jobs=n_jobs).null_scores,
        *bootstrap(np.median, X[:, 0], resamples=60, n_jobs=n_jobs).replicates,
    ]


def test_unseeded_results_do_not_depend_on_n_jobs():
    assert compute_all_scores(2) == compute_all_scores(None)


def test_batching_candidates_across_threads_preserves_scores():
    expected = nested_cv(build_unseeded_search(), X, y, cv=2)
    with joblib.parallel_config(backend="threading"):
        result = nested_cv(build_unseeded_search(), X, y, cv=2, n_jobs=9)
    for curve, expected_curve in zip(result.curves, expected.curves, strict=True):
        assert curve.scores.tolist() == expected_curve.scores.tolist()


def test_dask_backend_matches_serial_scores():
    distributed = pytest.importorskip("distributed")
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, threads_per_worker=2, **loopback) as client:
        with joblib.parallel_config(backend="dask"):
            result = nested_cv(build_unseeded_search(), X, y)
        assert client.cluster.scheduler.n_tasks > 0
    assert (
        result.fold_scores.tolist() == nested_cv(build_unseeded_search(), X, y).fold_scores.tolist()
    )


def test_worker_failure_names_fold_and_cause():
    with pytest.raises(FoldError, match=r"fold . of 5.*max_depth"):
        k_fold(ExtraTreeClassifier(max_depth=-1), X, y, n_jobs=2)


def test_progress_bar_writes_remaining_time_to_stderr(capsys):
    assert TaskExecutor().run_tasks(pow, [(2, 3)], total=1, label="powers") == [8]
    assert capsys.readouterr().err == ""
    TaskExecutor(progress=True).run_tasks(time.sleep, [(0.11,)] * 2, total=2, label="sleeps")
    captured = capsys.readouterr()
    assert "sleeps" in captured.err and "1/2" in captured.err and "left" in captured.err
    assert captured.out == ""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_sigint_terminates_workers(tmp_path):
    process = subprocess.Popen(
        [sys.executable, "-c", SLOW_SCRIPT, str(tmp_path)],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    children = []
    try:
        while len(list(tmp_path.iterdir())) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
        assert not any(psutil.pid_exists(int(worker.name)) for worker in tmp_path.iterdir())
    finally:
        process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.terminate()
