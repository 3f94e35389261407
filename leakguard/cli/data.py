"""The `leakguard data` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leakguard.cli.options import add_output_options, add_rule_options, validate_output_path
from leakguard.cli.output import CommandError, require_extra, write_report

if TYPE_CHECKING:
    from leakguard.runtime.files.results import DataResult

_DATA_PATH_TYPE = click.Path(exists=True, path_type=Path)
_COLUMN_OPTION_NAMES = ("label", "groups", "time", "ignore_column", "text_column")

_HELP_EPILOG = """\b
Examples:
  leakguard data train.csv test.csv --label churned --groups customer --time date
  leakguard data train.parquet --label price     find label proxies only
  leakguard data images/train images/test        find copied files and images

Exit status: 0 clean, 1 findings, 2 something could not be checked.
"""


@click.command("data", epilog=_HELP_EPILOG)
@click.argument("train", type=_DATA_PATH_TYPE)
@click.argument("test", type=_DATA_PATH_TYPE, required=False)
@click.option("--label", metavar="COLUMN", help="The label, for class shares and label proxies.")
@click.option("--groups", metavar="COLUMN", help="An id that must not be in both files.")
@click.option("--time", metavar="COLUMN", help="Dates or numbers that must be earlier in TRAIN.")
@click.option(
    "--ignore-column", metavar="COLUMN", multiple=True, help="A column that is no feature."
)
@click.option("--text-column", metavar="COLUMN", multiple=True, help="A column to compare as text.")
@click.option("--delimiter", metavar="TEXT", help="The field separator. Default: inferred.")
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    metavar=".|,",
    help="The decimal separator. The other character may group thousands.",
)
@click.option(
    "--date-format", metavar="FORMAT", multiple=True, help="A strptime format, such as %d/%m/%Y."
)
@click.option(
    "--missing",
    metavar="TEXT",
    multiple=True,
    help="A missing value besides NA, NaN, null etc. '' disables those.",
)
@click.option(
    "--skip-rows", type=click.IntRange(0), metavar="N", help="The number of lines above the header."
)
@click.option(
    "--encoding",
    type=click.Choice(["utf-8", "utf-16", "latin-1"], case_sensitive=False),
    help="Default: utf-8.",
)
@click.option(
    "--exclude",
    metavar="PATTERN",
    multiple=True,
    help="Files to skip in directories, such as *.txt.",
)
@add_rule_options
@add_output_options
@click.pass_context
def check_data(
    context: click.Context,
    /,
    train: Path,
    test: Path | None,
    format_name: str,
    output: Path | None,
    **parameters: Any,
) -> None:
    """Find leaks in data files.

    TRAIN and TEST are CSV, TSV or Parquet files, or two directories of images or other files. Needs
    the `data` extra.
    """
    paths = [train, *filter(None, [test])]
    _validate_arguments(paths, output, parameters)
    require_extra("data", *(("imagehash", "PIL") if train.is_dir() else ("duckdb",)))

    from leakguard.lint import ConfigError, Options
    from leakguard.project.settings import SettingsResolver
    from leakguard.runtime.files.report import build_report

    options = Options(
        select=parameters["select"],
        extend_select=parameters["extend_select"] or (),
        ignore=parameters["ignore"] or (),
        fail_on=parameters["fail_on"],
    )
    try:
        options.validate_values()
        settings = SettingsResolver().resolve_settings(Path.cwd())
    except ConfigError as error:
        raise CommandError(str(error)) from error
    report = build_report(_run_checks(train, test, parameters), paths, options, settings)
    write_report(report, format_name, output)
    context.exit(report.exit_status)


def _run_checks(train: Path, test: Path | None, parameters: dict[str, Any]) -> DataResult:
    from leakguard.runtime.files.results import DataFileError, DataResult

    try:
        if test and train.is_dir():
            from leakguard.runtime.files.directories import check_directories

            return check_directories(train, test, parameters["exclude"])

        from leakguard.runtime.files.reading import ReadOptions
        from leakguard.runtime.files.tables import ColumnRoles, check_table_files

        roles = ColumnRoles(*(parameters[name] for name in _COLUMN_OPTION_NAMES))
        options = ReadOptions(
            delimiter=parameters["delimiter"],
            decimal=parameters["decimal"],
            encoding=parameters["encoding"],
            skip_rows=parameters["skip_rows"],
            date_formats=parameters["date_format"],
            missing_values=parameters["missing"],
        )
        return check_table_files(train, test, roles, options)
    except DataFileError as error:
        return DataResult(errors=[error.diagnostic])


def _validate_arguments(paths: list[Path], output: Path | None, parameters: dict[str, Any]) -> None:
    if any(path.is_dir() for path in paths):
        if len(paths) == 1 or not all(path.is_dir() for path in paths):
            raise click.UsageError("a directory can be compared only with another directory")
        for name in filter(parameters.get, _COLUMN_OPTION_NAMES):
            raise click.UsageError(
                f"--{name.replace('_', '-')} applies to tables, not to directories"
            )
    elif not all(path.is_file() for path in paths):
        raise click.UsageError("TRAIN and TEST must be regular files, because each is read twice")
    elif len(paths) == 1 and not parameters["label"]:
        raise click.UsageError("pass TEST, --label or both")
    if (
        output
        and output.exists()
        and any(
            output.samefile(path) or output.resolve().is_relative_to(path.resolve())
            for path in paths
        )
    ):
        raise click.UsageError(
            f"--output {click.format_filename(output)!r} is an input; the report would overwrite it"
        )
    validate_output_path(output)
