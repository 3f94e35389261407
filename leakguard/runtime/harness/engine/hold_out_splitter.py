"""A splitter for hold-out estimates: stratified, grouped, time-ordered and repeated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

from leakguard.runtime.base.errors import HarnessError, validate_count, validate_fraction
from leakguard.runtime.base.folds import Indices
from leakguard.runtime.data.containers import count_rows


@dataclass(frozen=True)
class HoldOutSplitter:
    """Random splits that train on `train_size` of the rows, rounded to the nearest row."""

    train_size: float
    repeats: int = 1
    is_stratified: bool = False
    is_grouped: bool = False
    is_time_ordered: bool = False
    random_state: int = 0
    gap: int = 0

    def __post_init__(self) -> None:
        validate_fraction("train_size", self.train_size)
        validate_count("repeats", self.repeats, at_least=1)
        if self.repeats > 1 and self.is_time_ordered:
            raise HarnessError(
                f"repeats={self.repeats} requires shuffling: "
                "an unshuffled split is the same in every repeat"
            )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.repeats

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Indices, Indices]]:
        row_count = count_rows(X)
        is_split_by_group = self.is_grouped and not self.is_time_ordered
        unit_count = len(np.unique(groups)) if is_split_by_group else row_count
        train_count = round(unit_count * self.train_size)
        if not 0 < train_count < unit_count:
            unit_name = "groups" if is_split_by_group else "rows"
            raise HarnessError(
                f"training on {self.train_size:.0%} of {unit_count} {unit_name} leaves the "
                "training set or the test set empty"
            )
        if self.is_time_ordered:
            yield np.arange(train_count - self.gap), np.arange(train_count, row_count)
            return
        splitter_class = StratifiedShuffleSplit if self.is_stratified else ShuffleSplit
        splitter = (GroupShuffleSplit if is_split_by_group else splitter_class)(
            self.repeats,
            train_size=train_count,
            test_size=unit_count - train_count,
            random_state=self.random_state,
        )
        yield from splitter.split(X, y, groups if is_split_by_group else None)

    def __str__(self) -> str:
        qualifiers = {
            "time-ordered": self.is_time_ordered,
            "grouped": self.is_grouped,
            "stratified": self.is_stratified,
        }
        qualifier = next((name for name, is_set in qualifiers.items() if is_set), "shuffled")
        splits = (
            f"{self.repeats} {qualifier} splits" if self.repeats > 1 else f"one {qualifier} split"
        )
        return f"{splits}, {self.train_size:.0%} to train"
