"""Reads a CSV, TSV or Parquet file with DuckDB, as columns of numbers, timestamps or text.

DuckDB infers types from a sample, and then silently rounds a later 1.5 to an integer or truncates
a timestamp to a date. So it may infer only DOUBLE, and every other conversion is a checked cast.
"""

import glob
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import duckdb
import numpy as np

from leakguard.runtime.data.tables import Array, Mask, RowIndices
from leakguard.runtime.files.results import DataFileError

type ColumnKind = Literal["numbers", "dates", "text"]

_DATABASE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".ods")
_DEFAULT_MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")
_NUMERIC_TYPE_PATTERN = re.compile(
    r"U?(tiny|small|big|huge)?int(eger)?|float|double|decimal|boolean", re.I
)
_SAMPLE_SIZE = 2048
_MIN_KIND_FRACTION = 0.9
"""The fraction of a text column's values that must look like numbers or dates for it to be cast."""
_UNIT_CHARACTERS = "$€£¥% "
_GROUPING_CHARACTERS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_NUMBER_PATTERN = re.compile(
    rf"[-+]?(\d*|\d{{1,3}}([.,{_GROUPING_CHARACTERS}]\d{{3}})+)[.,]?\d*(?<=\d)([eE][-+]?\d+)?"
)
_DATE_PATTERN = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    date_formats: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class FileColumn:
    name: str
    kind: ColumnKind
    values: Array
    missing_mask: Mask


@dataclass(frozen=True, slots=True)
class FileTable:
    path: Path
    columns: dict[str, FileColumn]
    """By `normalise_column_name`. Columns without any value are omitted."""
    row_numbers: RowIndices
    """Each row's number in the file, from 1 below the header. Rows without values are omitted."""

    def format_row(self, row_index: int) -> str:
        return f"row {self.row_numbers[row_index]}"


def normalise_column_name(name: str) -> str:
    return name.strip().casefold()


def read_table_file(
    path: Path,
    options: ReadOptions,
    text_columns: Collection[str],
    ignored_columns: Collection[str],
    validate_header: Callable[[Path, list[str]], None],
) -> FileTable:
    """Read `path`, except for the values of `ignored_columns`. `text_columns` are never cast."""
    if not path.stat().st_size:
        raise DataFileError(path, "is empty")
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise DataFileError(path, "is a spreadsheet; save it as CSV")
    try:
        with duckdb.connect(config=_DATABASE_CONFIG) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            reader = _TableReader(connection, path, options)
            reader.load_file(text_columns)
            validate_header(path, connection.table("file").columns)
            columns = reader.read_columns(text_columns, ignored_columns)
    except duckdb.Error as error:
        raise DataFileError(path, _describe_duckdb_error(error)) from error
    columns = [column for column in columns if not column.missing_mask.all()]
    if not columns:
        raise DataFileError(path, "has no data rows")
    row_indices = np.flatnonzero(~np.all([column.missing_mask for column in columns], axis=0))
    rows = slice(None) if len(row_indices) == len(columns[0].values) else row_indices
    return FileTable(
        path,
        {
            normalise_column_name(column.name): FileColumn(
                column.name, column.kind, column.values[rows], column.missing_mask[rows]
            )
            for column in columns
        },
        row_indices + 1,
    )


class _TableReader:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, path: Path, options: ReadOptions
    ) -> None:
        self._connection, self._path, self._options = connection, path, options
        self._date_formats = list(options.date_formats)
        self._is_parquet = path.suffix.lower() in _PARQUET_SUFFIXES

    def load_file(self, text_columns: Collection[str]) -> None:
        """Load the file into the table `file`."""
        pattern = _quote_text(glob.escape(str(self._path.absolute())))
        if self._is_parquet:
            source = f"read_parquet({pattern}, hive_partitioning = false)"
        else:
            options = self._options
            dialect = _format_arguments(
                header=True,
                quote='"',
                comment="",
                delim=options.delimiter,
                encoding=options.encoding,
                skip=options.skip_rows,
                nullstr=[
                    "",
                    *options.missing_values,
                    *(() if "" in options.missing_values else _DEFAULT_MISSING_VALUES),
                ],
            )
            [(columns, *date_formats)] = self._fetch_rows(
                f"SELECT Columns, DateFormat, TimestampFormat"
                f" FROM sniff_csv({pattern}, {dialect}, sample_size = {_SAMPLE_SIZE})"
            )
            # A two-digit year could be any of the three fields.
            self._date_formats = self._date_formats or [
                each for each in date_formats if each and "%Y" in each
            ]
            types = _format_arguments(
                escape='"',
                hive_partitioning=False,
                decimal_separator=options.decimal,
                auto_type_candidates=["DOUBLE", "VARCHAR"],
                types={
                    column["name"]: "VARCHAR"
                    for column in columns
                    if normalise_column_name(column["name"]) in text_columns
                }
                or None,
            )
            source = f"read_csv({pattern}, {dialect}, {types})"
        self._connection.execute(f"CREATE TABLE file AS FROM {source}")

    def read_columns(
        self, text_columns: Collection[str], ignored_columns: Collection[str]
    ) -> list[FileColumn]:
        relation = self._connection.table("file")
        columns = []
        for name, column_type in zip(relation.columns, relation.types, strict=True):
            key, column = normalise_column_name(name), _quote_identifier(name)
            kind: ColumnKind
            if key in ignored_columns:
                kind, expression = "numbers", f"if({column} IS NULL, NULL, 0.0::DOUBLE)"
            elif key in text_columns:
                # pandas writes 7 as 7.0 in a column that has missing values.
                text = _build_text_expression(column)
                kind, expression = "text", rf"regexp_replace({text}, '^(\d+)\.0+$', '\1')"
            elif _NUMERIC_TYPE_PATTERN.fullmatch(column_type.id):
                kind, expression = "numbers", f"nullif({column}::DOUBLE, 'NaN')"
            elif column_type.id.startswith(("date", "timestamp")):
                kind, expression = "dates", f"{column}::TIMESTAMP"
            else:
                kind, expression = self._choose_cast(name)
            array = self._connection.sql(f"SELECT {expression} AS x FROM file").fetchnumpy()["x"]
            values, missing_mask = np.ma.getdata(array), np.ma.getmaskarray(array)
            if missing_mask.any():
                values = np.where(missing_mask, np.array(None, values.dtype), values)
                self._reject_failed_casts(name, kind, expression)
            columns.append(FileColumn(name.strip(), kind, values, missing_mask))
        return columns

    def _choose_cast(self, name: str) -> tuple[ColumnKind, str]:
        """Return the kind of a text column, and the SQL expression for its values."""
        text = _build_text_expression(_quote_identifier(name))
        query = f"SELECT {text} AS x FROM file WHERE {text} IS NOT NULL LIMIT {_SAMPLE_SIZE}"
        sample = [value for (value,) in self._fetch_rows(query)]
        min_count = _MIN_KIND_FRACTION * len(sample)
        if {value.lower() for value in sample} <= {"true", "false"}:
            return "numbers", f"TRY_CAST({text} AS BOOLEAN)::DOUBLE"
        numbers = (_NUMBER_PATTERN.fullmatch(value.strip(_UNIT_CHARACTERS)) for value in sample)
        if sum(map(bool, numbers)) >= min_count:
            return "numbers", _build_number_expression(text, self._options.decimal)
        dates = _build_date_expression("x", self._date_formats)
        [(date_count,)] = self._fetch_rows(f"SELECT count({dates}) FROM ({query})")
        if max(date_count, sum(map(bool, map(_DATE_PATTERN.fullmatch, sample)))) >= min_count:
            formats = [
                self._resolve_day_order(name, each, sample[0]) for each in self._date_formats
            ]
            return "dates", _build_date_expression(_quote_identifier(name), formats)
        return "text", text

    def _reject_failed_casts(self, name: str, kind: ColumnKind, expression: str) -> None:
        text = _build_text_expression(_quote_identifier(name))
        rows = self._fetch_rows(
            f"SELECT row_number, value FROM (SELECT row_number() OVER () AS row_number,"
            f" {text} AS value, {expression} AS result FROM file)"
            " WHERE result IS NULL AND lower(value) != 'nan' LIMIT 1"
        )
        if rows:
            [(row_number, value)] = rows
            if kind == "dates":
                option = "--date-format, such as '%d/%m/%Y'"
            elif not _NUMBER_PATTERN.fullmatch(value.strip(_UNIT_CHARACTERS)):
                option = f"--missing {value!r} if that is a missing value"
            elif self._options.decimal:
                option = "two files whose decimal separator is that of --decimal"
            else:
                option = "--decimal with the file's decimal separator (',' or '.')"
            raise DataFileError(
                self._path,
                f"column `{name}` holds {kind}, but row {row_number} has {value!r};"
                f" correct the row, pass {option}, or pass --text-column {name!r}",
            )

    def _resolve_day_order(self, name: str, date_format: str, example: str) -> str:
        """Return `date_format`, with day and month swapped if that parses more rows."""
        if self._options.date_formats or date_format.startswith("%Y"):
            return date_format
        swapped = date_format.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")
        text = f"{_quote_identifier(name)}::VARCHAR"
        [(count, swapped_count)] = self._fetch_rows(
            f"SELECT count(try_strptime({text}, {_quote_text(date_format)})),"
            f" count(try_strptime({text}, {_quote_text(swapped)})) FROM file"
        )
        if count == swapped_count > 0:
            raise DataFileError(
                self._path,
                f"column `{name}` has dates such as {example!r}, whose day or month could be"
                f" first; pass --date-format {date_format!r} or --date-format {swapped!r}",
            )
        return swapped if swapped_count > count else date_format

    def _fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.sql(query).fetchall()


def _build_text_expression(column: str) -> str:
    return f"nullif(nfc_normalize(trim(file.{column}::VARCHAR)), '')"


def _build_number_expression(text: str, decimal: str | None) -> str:
    number = f"trim({text}, {_quote_text(_UNIT_CHARACTERS)})"
    if decimal:
        grouping = f"[{'.,'.replace(decimal, '')}{_GROUPING_CHARACTERS}]"
        pattern = rf"[-+]?(\d*|\d{{1,3}}({grouping}\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?"
        ungrouped = f"regexp_replace({number}, {_quote_text(grouping)}, '', 'g')"
        number = (
            f"if(regexp_full_match({number}, {_quote_text(pattern)}),"
            f" replace({ungrouped}, ',', '.'), NULL)"
        )
    return f"nullif(TRY_CAST({number} AS DOUBLE), 'NaN')"


def _build_date_expression(column: str, date_formats: list[str]) -> str:
    text = f"{column}::VARCHAR"
    # A cast to TIMESTAMP would drop a UTC offset. Any cast would read 21-03-24 as the year 21.
    iso_date = (
        rf"if(regexp_matches({text}, '^\s*\d{{4}}\D'), TRY_CAST({text} AS TIMESTAMPTZ), NULL)"
    )
    formatted = (f"try_strptime({text}, {_quote_text(each)})" for each in date_formats)
    microseconds = (f"epoch_us({timestamp})" for timestamp in (*formatted, iso_date))
    return f"make_timestamp(coalesce({', '.join(microseconds)}))"


def _format_arguments(**arguments: object) -> str:
    return ", ".join(
        f"{name} = {_format_literal(value)}"
        for name, value in arguments.items()
        if value is not None
    )


def _format_literal(value: object) -> str:
    match value:
        case str():
            return _quote_text(value)
        case list():
            return f"[{', '.join(map(_format_literal, value))}]"
        case dict():
            items = (f"{_quote_text(key)}: {_format_literal(item)}" for key, item in value.items())
            return f"{{{', '.join(items)}}}"
    return str(value)


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _describe_duckdb_error(error: duckdb.Error) -> str:
    """Return the cause from DuckDB's message, with our options in place of its suggestions."""
    message = str(error)
    if "encoded" in message:
        return (
            "is not valid in its encoding; pass --encoding latin-1 or utf-16, or save it as UTF-8"
        )
    if "Error when sniffing" in message:
        return (
            "is not a delimited table: its rows differ in their field counts or line endings, or a"
            " quote is unclosed; for lines above the header, pass --skip-rows"
        )
    lines = re.split(r"Possible (?:fixes|Solution)|\n\n", message)[0].splitlines()
    cause = "; ".join(line for line in lines if line and not line.startswith("Original Line"))
    if isinstance(error, duckdb.ConversionException):
        return f"{cause}; pass the value to --missing, or the column to --text-column"
    return cause
