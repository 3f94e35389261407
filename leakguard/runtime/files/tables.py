"""Runs the split and label proxy checks on a training file and an optional test file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from leakguard.runtime.data.examples import format_truncated_list
from leakguard.runtime.data.proxy_checks import (
    MIN_ROWS,
    can_check_label_proxies,
    describe_label_proxies,
)
from leakguard.runtime.data.split_checks import (
    DEFAULT_TOLERANCE,
    SplitTables,
    check_class_proportions,
    check_shared_groups,
    check_time_order,
    encode_categories,
)
from leakguard.runtime.data.tables import Array, Mask, MixedTable, is_numeric, sample_row_indices
from leakguard.runtime.files.reading import (
    FileColumn,
    FileTable,
    ReadOptions,
    normalise_column_name,
    read_table_file,
)
from leakguard.runtime.files.results import DataFileError, DataResult

_MIN_IDENTIFIER_ROWS = 20
_MAX_SERIAL_NUMBER_SPACING = 10
_IDENTIFIER_SAMPLE_SIZE = 20_000
_QUANTILE_SAMPLE_SIZE = 2_000
_MAX_FORMATTED_VALUE_LENGTH = 40
"""A longer value is free text, which two files are not expected to share."""
_MAX_LISTED_COLUMNS = 20
_MAX_EXACT_INTEGER = 2**24


@dataclass(frozen=True, slots=True)
class ColumnRoles:
    label: str | None = None
    groups: str | None = None
    time: str | None = None
    ignored: tuple[str, ...] = ()
    text: tuple[str, ...] = ()


def check_table_files(
    train_path: Path, test_path: Path | None, roles: ColumnRoles, options: ReadOptions
) -> DataResult:
    """Run every check that `roles` allows. A check that cannot run does not stop the others."""
    paths = [train_path, *filter(None, [test_path])]
    # As text, group ids above 2**53 stay distinct.
    text_keys = _normalise_names(*roles.text, roles.groups if roles.groups != roles.time else None)
    ignored_keys = _normalise_names(*roles.ignored) - _normalise_names(
        roles.label, roles.groups, roles.time
    )
    result, header_validator = DataResult(), _HeaderValidator(roles)
    with tqdm(
        desc="reading", total=len(paths) + 6, unit="step", leave=False, disable=None
    ) as progress:
        tables = []
        for path in paths:
            tables.append(
                read_table_file(
                    path, options, text_keys, ignored_keys, header_validator.validate_header
                )
            )
            progress.update()
        checks = _TableChecks(tables, roles, result)
        steps = list(checks.iter_steps())
        progress.total = len(paths) + len(steps)
        for description, run_check in steps:
            progress.set_description(description)
            try:
                run_check()
            except DataFileError as error:
                result.errors.append(error.diagnostic)
            progress.update()
    counts = (
        f"{len(table.row_numbers):,} {name}"
        for table, name in zip(tables, ("training", "test"), strict=False)
    )
    result.summary = f"Checked {' and '.join(counts)} rows"
    return result


class _HeaderValidator:
    """Rejects a header that lacks the expected columns, such as a title row."""

    def __init__(self, roles: ColumnRoles) -> None:
        self._roles = roles
        self._train_keys: set[str] | None = None

    def validate_header(self, path: Path, names: list[str]) -> None:
        """Validate the training file's `names` on the first call, and then the test file's."""
        roles, keys = self._roles, _normalise_names(*names)
        required_names = [roles.groups, roles.time]
        if self._train_keys is None:
            self._train_keys = keys
            required_names += [roles.label, *roles.ignored, *roles.text]
        missing_names = [
            name for name in required_names if name and normalise_column_name(name) not in keys
        ]
        shared_count = len(keys & self._train_keys)
        if missing_names:
            problem = f"has no column `{missing_names[0]}`"
        elif 2 * shared_count < min(len(keys), len(self._train_keys)):
            problem = f"has {shared_count} of the training file's {len(self._train_keys)} columns"
        else:
            return
        header = format_truncated_list((f"`{name}`" for name in names), _MAX_LISTED_COLUMNS)
        hint = (
            "every line must have the same number of fields, separated by --delimiter"
            if len(names) == 1
            else "for lines above the header, pass --skip-rows"
        )
        raise DataFileError(path, f"{problem}; its columns are {header}; {hint}")


class _TableChecks:
    def __init__(self, tables: list[FileTable], roles: ColumnRoles, result: DataResult) -> None:
        self._train, self._test = tables[0], tables[-1]
        self._roles, self._result = roles, result
        self._excluded_keys = _normalise_names(roles.label, roles.groups, *roles.ignored)

    def iter_steps(self) -> Iterator[tuple[str, Callable[[], None]]]:
        roles = self._roles
        if self._test is not self._train:
            yield "shared rows", self._check_rows
            if groups := roles.groups:
                yield "shared groups", partial(self._check_groups, groups)
            if time := roles.time:
                yield "time order", partial(self._check_times, time)
            if label := roles.label:
                yield "class shares", partial(self._check_classes, label)
        if label := roles.label:
            yield "label proxies", partial(self._check_proxies, label)

    def _check_rows(self) -> None:
        keys = self._find_compared_keys()
        identifiers = [
            key
            for key in keys
            if key not in _normalise_names(self._roles.time)
            and _is_identifier(self._train.columns[key], self._test.columns[key])
        ]
        path, split = self._test.path, self._create_split(keys)
        exact_split = _append_low_bits(split)
        shared_mask, suffix = exact_split.compute_shared_row_mask(), ""
        self._result.add_finding("LG301", path, exact_split.describe_shared_rows(shared_mask))
        if identifiers and (features := [key for key in keys if key not in identifiers]):
            # A copy of a row usually has a new identifier.
            names = (f"`{self._train.columns[key].name}`" for key in identifiers)
            split, suffix = self._create_split(features), f" (ignoring {', '.join(names)})"
            exact_split = _append_low_bits(split)
            copy_mask = exact_split.compute_shared_row_mask() & ~shared_mask
            copies = exact_split.describe_shared_rows(copy_mask)
            self._result.add_finding("LG302", path, copies and copies + suffix)
            keys, shared_mask = features, shared_mask | copy_mask
        shared_mask |= self._check_reformatted_rows(keys, shared_mask, suffix)
        near_duplicates = split.check_near_duplicates(DEFAULT_TOLERANCE, shared_mask)
        self._result.add_finding("LG302", path, near_duplicates and near_duplicates + suffix)

    def _check_reformatted_rows(self, keys: list[str], reported_mask: Mask, suffix: str) -> Mask:
        """Report and return the test rows that are training rows, except for unseen values.

        A column that is formatted differently in the two files would otherwise hide these rows.
        """
        train, test, path = self._train.columns, self._test.columns, self._test.path
        unseen_masks = {
            key: mask for key in keys if (mask := _compute_unseen_mask(train[key], test[key])).any()
        }
        copy_mask = np.zeros_like(reported_mask)
        if 0 < len(unseen_masks) < len(keys):
            other_keys = [key for key in keys if key not in unseen_masks]
            split = _append_low_bits(self._create_split(other_keys))
            # Values that repeat in training, such as a store's attributes, do not identify a row.
            hashes, counts = np.unique(split.train_table.row_hashes, return_counts=True)
            copy_mask = np.isin(split.test_table.row_hashes, hashes[counts == 1]) & ~reported_mask
            copy_mask &= np.any(list(unseen_masks.values()), axis=0)
            if copy_mask.any():
                copy_mask &= split.compute_shared_row_mask()
            if copies := split.describe_shared_rows(copy_mask):
                names = ", ".join(
                    f"`{test[key].name}`"
                    for key, mask in unseen_masks.items()
                    if mask[copy_mask].any()
                )
                description = f"{copies} (except in {names}, whose format may differ){suffix}"
                self._result.add_finding("LG302", path, description)
                return copy_mask
        for key, mask in unseen_masks.items():
            if test[key].kind != "text" or not (mask | test[key].missing_mask).all():
                continue
            examples = [each[key].values[each[key].missing_mask.argmin()] for each in (test, train)]
            if max(map(len, examples)) <= _MAX_FORMATTED_VALUE_LENGTH:
                self._result.add_notice(
                    path,
                    f"column `{test[key].name}` shares no value with the training file"
                    f" ({examples[0]!r} here, {examples[1]!r} there); if its format differs,"
                    " shared rows may be missed",
                )
        return copy_mask

    def _find_compared_keys(self) -> list[str]:
        train, test = self._train, self._test
        keys = [
            key for key in train.columns if key in test.columns and key not in self._excluded_keys
        ]
        if not keys:
            raise DataFileError(test.path, "has no feature column of the training file to compare")
        for table, other in (train, test), (test, train):
            if names := [
                f"`{column.name}`"
                for key, column in table.columns.items()
                if key not in other.columns and key not in self._excluded_keys
            ]:
                self._result.add_notice(
                    other.path,
                    f"has no values for {format_truncated_list(names)}, so rows are compared by"
                    " the other columns",
                )
        for key in keys:
            self._validate_kinds(key)
        return keys

    def _create_split(self, keys: list[str]) -> SplitTables:
        train, test = (
            MixedTable([table.columns[key].values for key in keys])
            for table in (self._train, self._test)
        )
        return SplitTables(train, test, self._train.format_row, self._test.format_row)

    def _check_groups(self, name: str) -> None:
        train, test = self._get_value_pair(name)
        groups = encode_categories(name, train, test)
        self._result.add_finding("LG701", self._test.path, check_shared_groups(groups))
        if train.dtype == object and (pair := _find_reformatted_id(train, test)):
            raise DataFileError(
                self._test.path,
                f"column `{name}` has {pair[1]!r}, but {pair[0]!r} in the training file;"
                " write each group the same way in both files, or rename different groups",
            )

    def _check_times(self, name: str) -> None:
        train, test = self._get_value_pair(name)
        if train.dtype == object:
            raise DataFileError(
                self._train.path,
                f"column `{name}` must hold dates or numbers, but has {train[0]!r};"
                " pass --date-format, such as '%d %b %Y'",
            )
        description = check_time_order(train, test, self._train.format_row)
        self._result.add_finding("LG602", self._train.path, description)

    def _check_classes(self, name: str) -> None:
        if normalise_column_name(name) not in self._test.columns:
            message = f"has no values for `{name}`, so class shares are not compared"
            self._result.add_notice(self._test.path, message)
        elif not (classes := encode_categories(name, *self._get_value_pair(name))).is_continuous:
            self._result.add_finding("LG801", self._test.path, check_class_proportions(classes))

    def _check_proxies(self, name: str) -> None:
        train, label = self._train, _get_complete_values(self._train, name)
        excluded_keys = self._excluded_keys | _normalise_names(self._roles.time)
        columns = [column for key, column in train.columns.items() if key not in excluded_keys]
        if not columns or not can_check_label_proxies(label):
            message = f"the label proxy check needs {MIN_ROWS} rows, two labels and a feature"
            if self._test is train:
                raise DataFileError(train.path, message)
            self._result.add_notice(train.path, f"{message}, so it is skipped")
            return
        table = MixedTable([each.values for each in columns], [each.name for each in columns])
        for description in describe_label_proxies(table, list(range(len(columns))), label):
            self._result.add_finding("LG501", train.path, description)

    def _get_value_pair(self, name: str) -> tuple[Array, Array]:
        pair = _get_complete_values(self._train, name), _get_complete_values(self._test, name)
        self._validate_kinds(normalise_column_name(name))
        return pair

    def _validate_kinds(self, key: str) -> None:
        train, test = self._train.columns[key], self._test.columns[key]
        if train.kind != test.kind:
            train_example, test_example = (
                str(column.values[column.missing_mask.argmin()]) for column in (train, test)
            )
            raise DataFileError(
                self._test.path,
                f"column `{test.name}` holds {test.kind}, such as {test_example!r}, but"
                f" {train.kind} in the training file, such as {train_example!r}; pass"
                f" {'--date-format' if 'dates' in (train.kind, test.kind) else '--text-column'}"
                " or --ignore-column",
            )


def _compute_unseen_mask(train: FileColumn, test: FileColumn) -> Mask:
    """Return which values of `test` are not in `train`, and so may have another format.

    New numbers are normal, so they count only if the interquartile ranges are disjoint.
    """
    if train.kind == "numbers":
        train_range, test_range = (
            np.quantile(
                values[sample_row_indices(len(values), _QUANTILE_SAMPLE_SIZE)],
                (0.25, 0.75),
                method="nearest",
            )
            for values in (column.values[~column.missing_mask] for column in (train, test))
        )
        if train_range[0] <= test_range[1] and test_range[0] <= train_range[1]:
            return np.zeros_like(test.missing_mask)
    if train.kind != "text":
        return ~np.isin(test.values, train.values) & ~test.missing_mask
    train_values = set(train.values.tolist())
    return np.array([value not in train_values for value in test.values.tolist()])


def _find_reformatted_id(train: Array, test: Array) -> tuple[str, str] | None:
    """Return a training id and a test id that differ only in case or leading zeros."""
    train_ids = dict.fromkeys(train.tolist())
    originals = {each.casefold().lstrip("0"): each for each in train_ids}
    for test_id in dict.fromkeys(test.tolist()):
        if test_id not in train_ids and (original := originals.get(test_id.casefold().lstrip("0"))):
            return original, test_id
    return None


def _append_low_bits(split: SplitTables) -> SplitTables:
    """Add a column with the low bits of each column of large integers, such as ids or Unix times.

    Row hashes have single precision, in which neighbouring integers above 2**24 are equal.
    """
    train, test = (
        [table.get_column(index) for index in range(table.column_count)]
        for table in (split.train_table, split.test_table)
    )
    indices = [
        index
        for index, values in enumerate(train)
        if is_numeric(values)
        and (np.abs(values) > _MAX_EXACT_INTEGER).any()
        and not (values % 1 > 0).any()
    ]
    if not indices:
        return split
    train_table, test_table = (
        MixedTable(
            columns
            + [
                np.nan_to_num(columns[index], posinf=0, neginf=0) % _MAX_EXACT_INTEGER
                for index in indices
            ]
        )
        for columns in (train, test)
    )
    return replace(split, train_table=train_table, test_table=test_table)


def _normalise_names(*names: str | None) -> set[str]:
    return {normalise_column_name(name) for name in names if name}


def _get_complete_values(table: FileTable, name: str) -> Array:
    """Return the values of column `name`, with whole numbers as integers. None may be missing."""
    if (column := table.columns.get(normalise_column_name(name))) is None:
        raise DataFileError(table.path, f"column `{name}` has no values")
    values = column.values
    missing_mask = ~np.isfinite(values) if column.kind == "numbers" else column.missing_mask
    if missing_mask.any():
        raise DataFileError(
            table.path,
            f"column `{column.name}` is missing or infinite in {missing_mask.sum():,} of"
            f" {len(values):,} rows, first in {table.format_row(int(missing_mask.argmax()))};"
            " drop or fill those rows, or pass --missing '' if NA is a value",
        )
    return values.astype(np.int64) if _has_only_integers(column) else values


def _has_only_integers(column: FileColumn) -> bool:
    values = column.values
    return column.kind == "numbers" and bool(
        ((np.abs(values) < 2.0**63) & (values == np.rint(values))).all()
    )


def _is_identifier(train: FileColumn, test: FileColumn) -> bool:
    """Return whether a column has serial numbers, or codes, that are unique within each file."""
    if len(train.values) < _MIN_IDENTIFIER_ROWS:
        return False
    for column in train, test:
        sample = column.values[sample_row_indices(len(column.values), _IDENTIFIER_SAMPLE_SIZE)]
        if column.missing_mask.any() or len(set(sample.tolist())) < len(sample):
            return False
        if column.kind == "text" and any(" " in value for value in sample):
            return False
    return train.kind == "text" or bool(
        _has_only_integers(train)
        and np.median(np.diff(np.sort(train.values))) <= _MAX_SERIAL_NUMBER_SPACING
    )
