"""Shared by all assertions: the watch wrapper, input validation and message formatting."""

from collections.abc import Callable, Iterable, Set
from functools import wraps
from typing import Any

import numpy as np

from leakguard.reporters import escape_terminal_text
from leakguard.runtime.data.dataset import reject_missing_values
from leakguard.runtime.data.examples import format_truncated_list
from leakguard.runtime.data.tables import Array, TableView, create_table_view
from leakguard.runtime.watch.calls import record_assertion, suspend_watch


def wrap_assertion[**Parameters, Result](
    assertion: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Make `assertion` count as a check in a watched test, and suspend the watch while it runs."""

    @wraps(assertion)
    def run_assertion(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        __tracebackhide__ = True
        record_assertion()
        with suspend_watch():
            return assertion(*args, **kwargs)

    return run_assertion


def raise_failures(*messages: str | None) -> None:
    __tracebackhide__ = True
    if lines := [line for message in messages if message for line in message.split("\n")]:
        raise AssertionError("\n".join(map(escape_terminal_text, lines)))


def read_table(name: str, data: Any) -> TableView:
    table = create_table_view(data)
    if table is None:
        raise ValueError(
            f"{name} must be an array, sparse matrix, data frame or list with at least one row"
            f" and column, but is an empty or unreadable {type(data).__name__}"
        )
    return table


def read_column(name: str, values: Any) -> Array:
    table = read_table(name, sorted(values) if isinstance(values, Set) else values)
    if table.column_count != 1:
        raise ValueError(
            f"{name} must hold one value per row, but has {table.column_count} columns"
        )
    reject_missing_values(name, column := table.get_column(0))
    return column


def get_column_index(column: object, table: TableView, name: str) -> int:
    names = list(range(table.column_count) if table.column_names is None else table.column_names)
    if column not in names:
        raise ValueError(
            f"{name} has no column {column!r}; it has {format_truncated_list(map(repr, names), 20)}"
        )
    return names.index(column)


def get_included_column_indices(
    ignore: Iterable[object] | str, table: TableView, name: str
) -> list[int]:
    ignored_indices = {
        get_column_index(column, table, name)
        for column in ([ignore] if isinstance(ignore, str) else ignore)
    }
    if len(ignored_indices) == table.column_count:
        raise ValueError(f"ignore excludes every column of {name}")
    return [index for index in range(table.column_count) if index not in ignored_indices]


def format_row_name(data: Any, row_index: int) -> str:
    """Format `row_index`, followed by the row's pandas label if that differs."""
    label = data.index[row_index] if hasattr(data, "iloc") else row_index
    is_default_label = isinstance(label, int | np.integer) and label == row_index
    return f"row {row_index}" if is_default_label else f"row {row_index} (index {label})"
