"""Folds as arrays of row indices: stratified, grouped, time-ordered and repeated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.utils import check_random_state

from leakguard.runtime.base.errors import HarnessError, validate_count

Indices = NDArray[np.intp]


class Fold(NamedTuple):
    train: Indices
    test: Indices


@dataclass(frozen=True)
class KFoldSplitter:
    """A facade over scikit-learn's k-fold splitters. `random_state=None` disables shuffling."""

    fold_count: int = 5
    repeats: int = 1
    is_stratified: bool = False
    is_grouped: bool = False
    is_time_ordered: bool = False
    random_state: Any = 0
    gap: int = 0

    def __post_init__(self) -> None:
        validate_count("the number of folds", self.fold_count, at_least=2)
        validate_count("repeats", self.repeats, at_least=1)
        if self.repeats > 1 and (self.is_time_ordered or self.random_state is None):
            raise HarnessError(
                f"repeats={self.repeats} requires shuffling: "
                "unshuffled folds are the same in every repeat"
            )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.fold_count * self.repeats

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Indices, Indices]]:
        if self.is_time_ordered:
            yield from TimeSeriesSplit(self.fold_count, gap=self.gap).split(X)
            return
        if self.is_stratified:
            validate_class_sizes(y, self.fold_count)
        if self.is_grouped and (group_count := len(np.unique(groups))) < self.fold_count:
            raise HarnessError(
                f"there are {group_count} groups, fewer than the {self.fold_count} folds"
            )
        splitter_classes = (
            (GroupKFold, StratifiedGroupKFold) if self.is_grouped else (KFold, StratifiedKFold)
        )
        is_shuffled = self.random_state is not None
        rng = check_random_state(self.random_state) if is_shuffled else None
        for _ in range(self.repeats):
            splitter = splitter_classes[self.is_stratified](
                self.fold_count, shuffle=is_shuffled, random_state=rng
            )
            yield from splitter.split(X, y, groups if self.is_grouped else None)

    def __str__(self) -> str:
        count_text = (
            f"{self.repeats} x {self.fold_count}" if self.repeats > 1 else str(self.fold_count)
        )
        if self.is_time_ordered:
            return f"{count_text} time-ordered folds" + (
                f", with a gap of {self.gap}" if self.gap else ""
            )
        qualifiers = ["stratified"] * self.is_stratified + ["grouped"] * self.is_grouped
        suffix = " in row order" if self.random_state is None else ""
        return " ".join([count_text, *qualifiers, "folds"]) + suffix


@dataclass(frozen=True)
class LeaveOneOutFolds(Sequence[Fold]):
    """Leave-one-out folds, created lazily because together they would hold n² row indices."""

    row_count: int

    def __len__(self) -> int:
        return self.row_count

    @overload
    def __getitem__(self, index: int) -> Fold: ...
    @overload
    def __getitem__(self, index: slice) -> list[Fold]: ...
    def __getitem__(self, index: int | slice) -> Fold | list[Fold]:
        test_index = range(self.row_count)[index]
        if isinstance(test_index, range):
            return [self[row_index] for row_index in test_index]
        return Fold(np.delete(np.arange(self.row_count), test_index), np.array([test_index]))


def create_outer_folds(
    row_count: int,
    *,
    labels: Any = None,
    groups: Any = None,
    is_time_ordered: bool = False,
    fold_count: int = 5,
    repeats: int = 1,
    random_state: int = 0,
) -> tuple[Fold, ...]:
    """Return `fold_count` shuffled folds per repeat, stratified by `labels`, with no group split.

    With `is_time_ordered`, each fold trains on the rows before its test rows, and nothing is
    shuffled.
    """
    splitter = KFoldSplitter(
        fold_count, repeats, labels is not None, groups is not None, is_time_ordered, random_state
    )
    if row_count < fold_count + is_time_ordered:
        raise HarnessError(f"{row_count} rows are too few for {splitter}")
    return tuple(Fold(*split) for split in splitter.split(np.arange(row_count), labels, groups))


def validate_class_sizes(labels: Any, fold_count: int) -> None:
    classes, counts = np.unique(np.asarray(labels), return_counts=True)
    if counts.min() < fold_count:
        raise HarnessError(
            f"class {classes.tolist()[counts.argmin()]!r} has {counts.min()} "
            f"{'row' if counts.min() == 1 else 'rows'}, fewer than the {fold_count} folds: "
            "use fewer folds, or merge or drop the class"
        )
