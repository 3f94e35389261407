"""Asserts that no column is a label proxy."""

from collections.abc import Iterable
from typing import Any

from leakguard.runtime.assertions.base import (
    get_column_index,
    get_included_column_indices,
    raise_failures,
    read_column,
    read_table,
    wrap_assertion,
)
from leakguard.runtime.data.proxy_checks import (
    DEFAULT_THRESHOLD,
    MIN_ROWS,
    can_check_label_proxies,
    describe_label_proxies,
)


@wrap_assertion
def assert_no_label_proxy(
    X: Any, y: Any, *, threshold: float = DEFAULT_THRESHOLD, ignore: Iterable[object] = ()
) -> None:
    """Assert that no column is a function of the label, or alone predicts it almost perfectly.

    Parameters
    ----------
    X : array, sparse matrix or data frame
    y : array, or the name of a column of `X`
    threshold : float
        The cross-validated score (balanced accuracy, or R2 for regression) at which a tree on
        one column makes that column a proxy.
    ignore : column names
        Columns that are known to be valid features, or that are not passed to the model.
    """
    __tracebackhide__ = True
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold must be above 0 and at most 1, not {threshold!r}")
    table = read_table("X", X)
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    if isinstance(y, str):
        y, ignored = table.get_column(get_column_index(y, table, "X")), [*ignored, y]
    label = read_column("y", y)
    if len(label) != table.row_count:
        raise ValueError(f"X has {table.row_count} rows, but y has {len(label)}")
    if not can_check_label_proxies(label):
        raise ValueError(f"at least {MIN_ROWS} rows and two different labels are needed")
    included = get_included_column_indices(ignored, table, "X")
    if descriptions := describe_label_proxies(table, included, label, threshold):
        lines = (f"  {description}" for description in descriptions)
        raise_failures(f"{len(descriptions)} of {len(included)} columns are label proxies:", *lines)
