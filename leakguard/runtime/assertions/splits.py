"""Assertions on a train/test split. Each failure message gives counts and example rows."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from leakguard.runtime.assertions.base import (
    format_row_name,
    get_column_index,
    get_included_column_indices,
    raise_failures,
    read_column,
    read_table,
    wrap_assertion,
)
from leakguard.runtime.data.split_checks import (
    DEFAULT_TOLERANCE,
    SplitCategories,
    SplitTables,
    check_class_proportions,
    check_shared_groups,
    check_time_order,
    encode_categories,
)
from leakguard.runtime.data.tables import Array, encode_row_index, is_numeric


@wrap_assertion
def assert_sound_split(
    train: Any,
    test: Any,
    *,
    y: Any = None,
    groups: Any = None,
    time: Any = None,
    ignore: Iterable[object] = (),
    tolerance: float = DEFAULT_TOLERANCE,
) -> None:
    """Run every check of a split that the arguments allow, and report all that fail.

    Parameters
    ----------
    train, test : array, sparse matrix, data frame or list
    y, groups, time : column name, or a pair `(train_values, test_values)`
        These enable the checks of class proportions (unless `y` is continuous), shared groups and
        time order. A column named by `y` or `groups` is excluded when rows are compared.
    ignore, tolerance
        As in `assert_no_near_duplicates`.
    """
    __tracebackhide__ = True
    specs = {"y": y, "groups": groups, "time": time}
    named_columns = [spec for spec in specs.values() if isinstance(spec, str | int)]
    pairs = {
        name: _resolve_column_pair(name, spec, train, test)
        for name, spec in specs.items()
        if spec is not None
    }
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    # Equal values at different times are different rows, so the `time` column is compared.
    split = _create_split_tables(
        train, test, [*ignore, *(spec for spec in named_columns if spec != time)]
    )
    classes = _read_categories("y", *pairs["y"]) if "y" in pairs else None
    raise_failures(
        split.check_shared_rows(),
        split.check_near_duplicates(tolerance),
        check_shared_groups(_read_categories("groups", *pairs["groups"]))
        if "groups" in pairs
        else None,
        _check_time_overlap(*pairs["time"], None) if "time" in pairs else None,
        check_class_proportions(classes) if classes and not classes.is_continuous else None,
    )


@wrap_assertion
def assert_no_shared_rows(train: Any, test: Any, *, ignore: Iterable[object] = ()) -> None:
    """Assert that no test row is a training row, other than by chance in low-cardinality data.

    `ignore` names columns to exclude, such as an id that differs between copies of a row.
    """
    __tracebackhide__ = True
    raise_failures(_create_split_tables(train, test, ignore).check_shared_rows())


@wrap_assertion
def assert_no_near_duplicates(
    train: Any, test: Any, *, ignore: Iterable[object] = (), tolerance: float = DEFAULT_TOLERANCE
) -> None:
    """Assert that no test row is a duplicate or a near-duplicate of a training row.

    Two rows are near-duplicates if their numbers differ by at most `tolerance` (root mean square,
    in units of each column's spread), their text differs only in case, whitespace and punctuation,
    and the local density of the data is too low to explain that by chance.
    """
    __tracebackhide__ = True
    split = _create_split_tables(train, test, ignore)
    raise_failures(split.check_shared_rows(), split.check_near_duplicates(tolerance))


@wrap_assertion
def assert_no_shared_groups(train_groups: Any, test_groups: Any) -> None:
    """Assert that no group (a patient or a customer, say) has both training and test rows."""
    __tracebackhide__ = True
    raise_failures(check_shared_groups(_read_categories("groups", train_groups, test_groups)))


@wrap_assertion
def assert_train_before_test(train_times: Any, test_times: Any, *, gap: Any = None) -> None:
    """Assert that every training row precedes every test row, by more than `gap` if given.

    Times are numbers, dates or ISO 8601 strings; `gap` is a number or a timedelta to match.
    """
    __tracebackhide__ = True
    raise_failures(_check_time_overlap(train_times, test_times, gap))


@wrap_assertion
def assert_similar_class_shares(
    y_train: Any, y_test: Any, *, tolerance: float | None = None
) -> None:
    """Assert that each class has about the same proportion in `y_train` and `y_test`.

    By default, the proportions may differ by at most 0.05 and a factor of two, or by as much as in
    99% of random splits of this size. A class with over 0.05 of one subset and no rows in the other
    always fails. With `tolerance`, the proportions may differ by at most that value.
    """
    __tracebackhide__ = True
    raise_failures(check_class_proportions(_read_categories("y", y_train, y_test), tolerance))


def _resolve_column_pair(name: str, spec: Any, train: Any, test: Any) -> tuple[Any, Any]:
    if isinstance(spec, str | int):
        train_values, test_values = (
            _get_named_column(spec, *subset) for subset in (("train", train), ("test", test))
        )
        return train_values, test_values
    if not isinstance(spec, tuple | list) or len(spec) != 2 or not all(map(np.iterable, spec)):
        raise ValueError(f"{name} must be a column name or a pair (train_values, test_values)")
    for subset, values, data in zip(("train", "test"), spec, (train, test), strict=True):
        if len(values) != (row_count := read_table(subset, data).row_count):
            raise ValueError(f"{subset} has {row_count} rows, but its {name} has {len(values)}")
    return spec[0], spec[1]


def _get_named_column(column: object, subset: str, data: Any) -> Any:
    table = read_table(subset, data)
    index = get_column_index(column, table, subset)
    return data.iloc[:, index] if hasattr(data, "iloc") else table.get_column(index)


def _create_split_tables(train_data: Any, test_data: Any, ignore: Iterable[object]) -> SplitTables:
    train, test = read_table("train", train_data), read_table("test", test_data)
    train_columns = get_included_column_indices(ignore, train, "train")
    test_columns, widths = train_columns, (train.column_count, test.column_count)
    if (
        train.column_names is not None
        and test.column_names is not None
        and train.column_names != test.column_names
    ):
        test_columns = [
            get_column_index(train.column_names[index], test, "test") for index in train_columns
        ]
    elif train.column_count != test.column_count:
        raise ValueError(
            f"train has {train.column_count} columns, but test has {test.column_count}"
        )
    train, test = (
        table if columns == list(range(width)) else table.select_columns(np.array(columns))
        for table, columns, width in zip(
            (train, test), (train_columns, test_columns), widths, strict=True
        )
    )
    return SplitTables(
        train,
        test,
        partial(format_row_name, train_data),
        partial(format_row_name, test_data),
        encode_row_index(train_data),
        encode_row_index(test_data),
    )


def _read_categories(name: str, train: Any, test: Any) -> SplitCategories:
    return encode_categories(
        name, read_column(f"train's {name}", train), read_column(f"test's {name}", test)
    )


def _check_time_overlap(train_times: Any, test_times: Any, gap: Any) -> str | None:
    return check_time_order(
        _parse_timestamps("train's time", train_times),
        _parse_timestamps("test's time", test_times),
        partial(format_row_name, train_times),
        gap,
    )


def _parse_timestamps(name: str, values: Any) -> Array:
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        values = values.to_numpy("datetime64[ns]")
    times = read_column(name, values)
    if is_numeric(times) or times.dtype.kind == "M":
        return times
    if isinstance(times[0], Real):
        return times.astype(np.float64)
    try:
        return np.array([_to_naive_utc(cell) for cell in times.tolist()], "datetime64[us]")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, dates or ISO 8601 strings: {error}") from error


def _to_naive_utc(cell: Any) -> Any:
    cell = datetime.fromisoformat(cell) if isinstance(cell, str) else cell
    return cell.astimezone(UTC).replace(tzinfo=None) if getattr(cell, "tzinfo", None) else cell
