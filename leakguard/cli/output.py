"""Output and error reporting shared by the commands."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from leakguard.lint import Report

DOCUMENT_FORMATS = ("json", "sarif", "gitlab", "junit", "html")


class CommandError(click.ClickException):
    """An error that prevents a command from completing. The exit status is 2."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        from leakguard.reporters import escape_terminal_text

        super().__init__(escape_terminal_text(message))


def require_extra(extra: str, *module_names: str) -> None:
    """Raise `CommandError`, with the command that installs `extra`, if a module is missing."""
    if missing_names := [name for name in module_names if find_spec(name) is None]:
        raise CommandError(
            f"this command needs {' and '.join(missing_names)}; install the `{extra}` extra from"
            f' your clone or wheel of leakguard: pip install "path/to/clone[{extra}]"'
        )


def write_report(
    report: Report, format_name: str, file: Path | None, *, is_quiet: bool = False
) -> None:
    """Write `report`, and its summary to standard error if the terminal would not show one."""
    from leakguard.reporters import has_colour_support
    from leakguard.reporters.formats import render_report

    use_colour = file is None and has_colour_support(sys.stdout)
    text = render_report(report, format_name, use_colour=use_colour, is_quiet=is_quiet)
    write_output(text, file, is_document=format_name in DOCUMENT_FORMATS)
    if file or format_name in DOCUMENT_FORMATS:
        write_summary(report, is_quiet=is_quiet)


def write_summary(report: Report, *, is_quiet: bool) -> None:
    from leakguard.reporters.summary import format_summary
    from leakguard.reporters.text import format_diagnostics

    summary = () if is_quiet else format_summary(report)
    for line in (*format_diagnostics(report, is_quiet=is_quiet), *summary):
        click.echo(line, err=True)


def write_output(text: str, file: Path | None = None, *, is_document: bool = False) -> None:
    """Write `text` to `file`, or to standard output if `file` is None.

    If `is_document` is true, standard output is encoded as UTF-8 regardless of its own encoding.
    """
    if file is not None:
        try:
            file.write_text(text, encoding="utf-8")
        except OSError as error:
            raise CommandError(f"cannot write {file}: {error.strerror}") from error
    else:
        encoding = "utf-8" if is_document else sys.stdout.encoding
        click.echo(text.encode(encoding, "backslashreplace"), nl=False)
