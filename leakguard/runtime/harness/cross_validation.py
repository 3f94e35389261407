"""Hold-out, k-fold and leave-one-out estimates."""

from dataclasses import replace
from typing import Any

from sklearn.model_selection import LeaveOneOut

from leakguard.runtime.harness.engine.hold_out_splitter import HoldOutSplitter
from leakguard.runtime.harness.engine.jobs import create_job
from leakguard.runtime.harness.estimates import Estimate
from leakguard.runtime.harness.estimation import compute_estimate


def hold_out(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    train_size: float = 0.7,
    repeats: int = 1,
    shuffle: bool = True,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Estimate:
    """Train on a fraction of the rows and score on the rest.

    Other arguments are as in `compare`.

    Parameters
    ----------
    train_size : float
        The fraction of the rows, or of the groups, to train on. Classes keep their proportions.
    repeats : int
        The number of random splits to average.
    shuffle : bool
        False treats the rows as a time series, and tests on the last rows.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> result = hold_out(DummyClassifier(), [[0]] * 28, [0] * 24 + [1] * 4)
    >>> len(result.folds[0].train), result.score
    (20, 0.875)
    """
    job = create_job(
        estimator,
        X,
        y,
        groups,
        scoring,
        sample_weight,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    job = job if shuffle else job.enable_time_order()
    return compute_estimate(
        *job.create_folds(HoldOutSplitter(train_size, repeats, random_state=job.seed))
    )


def k_fold(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    repeats: int = 1,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Estimate:
    """Cross-validate on shuffled folds, which are stratified for a classifier.

    Other arguments are as in `compare`.

    Parameters
    ----------
    repeats : int
        The number of times to shuffle the rows and split them into `cv` folds.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> round(k_fold(GaussianNB(), *load_iris(return_X_y=True), repeats=2).score, 2)
    0.96
    """
    job = create_job(
        estimator,
        X,
        y,
        groups,
        scoring,
        sample_weight,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    return compute_estimate(*job.create_folds(cv, repeats=repeats))


def leave_one_out(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Estimate:
    """Cross-validate with one row, or one group, as each test set.

    A metric that is not a mean over rows, such as RMSE or F1, is computed once, on the predictions
    of all folds. Regression is scored by "neg_mean_squared_error" by default.
    `LinearRegression` and `Ridge` need only one fit, unless an earlier step learns from the rows.
    The arguments are as in `compare`.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> result = leave_one_out(LinearRegression(), [[0], [1], [2], [3]], [0, 1, 1, 3])
    >>> round(result.score, 3), result.scheme
    (-0.743, 'leave-one-out on 4 rows, from one fit')
    """
    job = create_job(
        estimator,
        X,
        y,
        groups,
        scoring,
        None,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    if scoring is None and job.metric.name == "r2":
        job = job.replace_metric("neg_mean_squared_error")
    job, scheme = job.create_folds(LeaveOneOut())
    return compute_estimate(job, replace(scheme, is_pooled=True))
