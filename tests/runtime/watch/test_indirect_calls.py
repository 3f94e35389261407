"""Evaluations that run in leakguard's harness, or in a thread with no frame of user code."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool

import joblib
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import leakguard

HARNESS_CALLS = {
    "k_fold": partial(leakguard.k_fold, Ridge(), cv=2),
    "hold_out": partial(leakguard.hold_out, Ridge()),
    "leave_one_out": partial(leakguard.leave_one_out, Ridge()),
    "nested_cv": partial(leakguard.nested_cv, GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2), cv=2),
    "bootstrap_error": partial(leakguard.bootstrap_error, GaussianNB(), resamples=25),
}


@pytest.mark.parametrize("name", HARNESS_CALLS)
def test_harness_call_is_evaluation(name, X, y, assert_findings):
    with assert_findings():
        HARNESS_CALLS[name](X, y)
    with assert_findings("LG101"):
        HARNESS_CALLS[name](SelectKBest(k=3).fit_transform(X, y), y)


def test_steps_that_compare_hoists_are_not_reported(X, y, assert_findings):
    with assert_findings():
        leakguard.compare(make_pipeline(SelectKBest(k=3), GaussianNB()), X, y, cv=2)


def run_in_executor(function, *args):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function, *args).result()


def run_in_thread_pool(function, *args):
    with ThreadPool(1) as pool:
        return pool.starmap(function, [args])[0]


def run_in_joblib_thread(function, *args):
    return joblib.Parallel(2, prefer="threads")([joblib.delayed(function)(*args)])[0]


@pytest.mark.parametrize("run_task", [run_in_executor, run_in_thread_pool, run_in_joblib_thread])
def test_library_function_in_thread_is_watched(run_task, X, y, assert_findings):
    with assert_findings():
        scores = run_task(partial(cross_val_score, cv=2), GaussianNB(), X, y)
    assert list(scores) == list(cross_val_score(GaussianNB(), X, y, cv=2))
    with assert_findings("LG301"):
        model = run_task(GaussianNB().fit, X, y)
        run_task(model.score, X[90:], y[90:])


def test_task_is_located_at_its_submit_call(X, y):
    with leakguard.watch(raises=False) as watched:
        run_in_executor(GaussianNB().fit(X, y).score, X[90:], y[90:])
    (finding,) = watched.findings
    assert finding.evaluations[0].location.line == run_in_executor.__code__.co_firstlineno + 2
