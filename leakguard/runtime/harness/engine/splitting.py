"""Converts `cv` to validated folds that respect groups, time order and bootstrap copies."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as sk

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import (
    Fold,
    Indices,
    KFoldSplitter,
    LeaveOneOutFolds,
    validate_class_sizes,
)
from leakguard.runtime.base.seeds import use_global_seed
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.hold_out_splitter import HoldOutSplitter

GROUP_SPLITTERS = (
    sk.GroupKFold,
    sk.StratifiedGroupKFold,
    sk.GroupShuffleSplit,
    sk.LeaveOneGroupOut,
    sk.LeavePGroupsOut,
)
_K_FOLD_SPLITTERS = (sk.KFold, sk.StratifiedKFold)
_REPEATED_SPLITTERS = (sk.RepeatedKFold, sk.RepeatedStratifiedKFold)
_SHUFFLE_SPLITTERS = (sk.ShuffleSplit, sk.StratifiedShuffleSplit)
_STRATIFIED_SPLITTERS = (sk.StratifiedKFold, sk.RepeatedStratifiedKFold, sk.StratifiedGroupKFold)


@dataclass(frozen=True, eq=False)
class SplitScheme:
    splitter: Any
    folds: Sequence[Fold]
    is_pooled: bool = False
    """Whether to pool predictions for a metric that is not a row mean, whatever the fold size."""

    def __str__(self) -> str:
        if isinstance(self.splitter, KFoldSplitter | HoldOutSplitter):
            return str(self.splitter)
        if isinstance(self.folds, LeaveOneOutFolds):
            return f"leave-one-out on {len(self.folds)} rows"
        source = "given" if isinstance(self.splitter, list) else type(self.splitter).__name__
        return f"{len(self.folds)} {source} {'fold' if len(self.folds) == 1 else 'folds'}"

    @property
    def is_time_ordered(self) -> bool:
        if len(self.folds) == 1:
            return bool(getattr(self.splitter, "is_time_ordered", False))
        return all(fold.train.max() < fold.test.min() for fold in self.folds)


def create_split_scheme(
    cv: Any, dataset: Dataset, *, is_classification: bool, seed: int
) -> SplitScheme:
    """Return the folds that scikit-learn would create from `cv`, adapted to groups and time order.

    Raise `HarnessError` if the folds split a group or train on later rows of a time series.
    """
    if dataset.original_indices is not None:
        return _split_original_rows(cv, dataset, is_classification, seed)
    splitter = _resolve_splitter(
        cv, dataset, is_stratified=is_classification and dataset.has_classes()
    )
    if type(splitter) is sk.LeaveOneOut:
        return SplitScheme(splitter, LeaveOneOutFolds(len(dataset)))
    if isinstance(splitter, GROUP_SPLITTERS) and dataset.groups is None:
        raise HarnessError(f"{type(splitter).__name__} needs groups: pass groups=")
    if isinstance(splitter, _STRATIFIED_SPLITTERS) and dataset.has_classes():
        validate_class_sizes(dataset.y, _count_folds_per_repeat(splitter))
    try:
        folds = tuple(
            _create_fold(pair, len(dataset))
            for pair in _generate_index_pairs(splitter, dataset, seed)
        )
    except HarnessError:
        raise
    except (ValueError, IndexError) as error:
        raise HarnessError(f"cv cannot split these {len(dataset)} rows: {error}") from error
    _validate_folds(
        folds,
        dataset,
        is_time_series=dataset.is_time_ordered or isinstance(splitter, sk.TimeSeriesSplit),
    )
    return SplitScheme(splitter, folds)


def _resolve_splitter(cv: Any, dataset: Dataset, *, is_stratified: bool) -> Any:
    is_grouped = dataset.groups is not None
    if cv is None or isinstance(cv, Integral):
        cv = KFoldSplitter(5 if cv is None else int(cv), random_state=None)
    if isinstance(cv, KFoldSplitter | HoldOutSplitter):
        return replace(
            cv,
            is_stratified=is_stratified,
            is_grouped=is_grouped,
            is_time_ordered=dataset.is_time_ordered,
            gap=dataset.time_gap,
        )
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        raise HarnessError(f"cv must be a number of folds, a splitter or index pairs, not {cv!r}")
    if not hasattr(cv, "split"):
        return list(cv)
    if dataset.is_time_ordered and type(cv) in (
        *_K_FOLD_SPLITTERS,
        *_REPEATED_SPLITTERS,
        *_SHUFFLE_SPLITTERS,
    ):
        return KFoldSplitter(
            max(2, _count_folds_per_repeat(cv)), is_time_ordered=True, gap=dataset.time_gap
        )
    if dataset.is_time_ordered and type(cv) is sk.LeaveOneOut:
        raise HarnessError("leave-one-out trains on the future of a time series")
    return _create_group_splitter(cv) if is_grouped else cv


def _create_group_splitter(cv: Any) -> Any:
    """Return the group-aware counterpart of `cv`, or `cv` itself if it has none."""
    if type(cv) in (*_K_FOLD_SPLITTERS, *_REPEATED_SPLITTERS):
        seed = cv.random_state
        if seed is None and getattr(cv, "shuffle", True):
            seed = 0
        repeats = getattr(cv, "n_repeats", 1)
        is_stratified = isinstance(cv, _STRATIFIED_SPLITTERS)
        return KFoldSplitter(
            _count_folds_per_repeat(cv), repeats, is_stratified, is_grouped=True, random_state=seed
        )
    if type(cv) in _SHUFFLE_SPLITTERS:
        sizes = {"train_size": cv.train_size, "test_size": cv.test_size}
        return sk.GroupShuffleSplit(cv.n_splits, random_state=cv.random_state, **sizes)
    return sk.LeaveOneGroupOut() if type(cv) is sk.LeaveOneOut else cv


def _count_folds_per_repeat(splitter: Any) -> int:
    return int(splitter.get_n_splits() // getattr(splitter, "n_repeats", 1))


def _generate_index_pairs(splitter: Any, dataset: Dataset, seed: int) -> list[Any]:
    if isinstance(splitter, list):
        return splitter
    ignores_groups = type(splitter) in (sk.TimeSeriesSplit, sk.PredefinedSplit, sk.LeavePOut)
    with use_global_seed(seed):
        # Splitting advances a RandomState that the caller may hold.
        splitter_copy = deepcopy(splitter)
        return list(
            splitter_copy.split(dataset.X, dataset.y, None if ignores_groups else dataset.groups)
        )


def _create_fold(pair: Any, row_count: int) -> Fold:
    train, test = pair
    if not len(train) or not len(test):
        raise HarnessError("a fold of cv has no training rows or no test rows")
    indices = np.arange(row_count)
    return Fold(indices[np.asarray(train)], indices[np.asarray(test)])


def _validate_folds(folds: Sequence[Fold], dataset: Dataset, *, is_time_series: bool) -> None:
    if not folds:
        raise HarnessError("cv gave no folds: is it a generator that was already used?")
    # In forecasting, the same groups are expected on both sides of a split.
    is_split_by_group = dataset.groups is not None and not is_time_series
    unit_indices = dataset.get_group_indices() if is_split_by_group else np.arange(len(dataset))
    for number, (train, test) in enumerate(folds, 1):
        if np.isin(unit_indices[test], unit_indices[train], kind="table").any():
            unit_name = "groups" if is_split_by_group else "rows"
            raise HarnessError(f"fold {number} of cv trains and tests on the same {unit_name}")
        if dataset.is_time_ordered and train.max() > test.min():
            raise HarnessError(
                f"the rows are a time series, but fold {number} of cv trains on the future: "
                "use TimeSeriesSplit in both loops"
            )


def _split_original_rows(
    cv: Any, dataset: Dataset, is_classification: bool, seed: int
) -> SplitScheme:
    """Split the distinct rows of a bootstrap sample, and put all copies of a row on one side."""
    assert dataset.original_indices is not None
    _, first_indices, distinct_indices = np.unique(
        dataset.original_indices, return_index=True, return_inverse=True
    )
    distinct_rows = replace(dataset, original_indices=None).take_rows(first_indices)
    scheme = create_split_scheme(cv, distinct_rows, is_classification=is_classification, seed=seed)

    def expand_to_copies(indices: Indices) -> Indices:
        return np.flatnonzero(np.isin(distinct_indices, indices))

    return replace(scheme, folds=[Fold(*map(expand_to_copies, fold)) for fold in scheme.folds])
