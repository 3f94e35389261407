"""Assertions about data leaks, for any test runner. The `leakguard` fixture has the same ones.

A failed check raises `AssertionError` with the numbers, and the rows or columns at fault. Input
that cannot be checked raises `ValueError`.
"""

from leakguard.runtime.assertions.chance import (
    ChanceCheck,
    assert_chance_on_null_data,
    assert_chance_on_shuffled_labels,
)
from leakguard.runtime.assertions.columns import assert_no_label_proxy
from leakguard.runtime.assertions.optimism import assert_audit_passes, assert_low_optimism
from leakguard.runtime.assertions.splits import (
    assert_no_near_duplicates,
    assert_no_shared_groups,
    assert_no_shared_rows,
    assert_similar_class_shares,
    assert_sound_split,
    assert_train_before_test,
)
from leakguard.runtime.watch import LeakError, NothingWatchedWarning, watch

__all__ = [
    "ChanceCheck",
    "LeakError",
    "NothingWatchedWarning",
    "assert_audit_passes",
    "assert_chance_on_null_data",
    "assert_chance_on_shuffled_labels",
    "assert_low_optimism",
    "assert_no_label_proxy",
    "assert_no_near_duplicates",
    "assert_no_shared_groups",
    "assert_no_shared_rows",
    "assert_similar_class_shares",
    "assert_sound_split",
    "assert_train_before_test",
    "watch",
]
