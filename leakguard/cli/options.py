"""The options that `check` and `data` share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from leakguard.cli.rule import complete_rule

type _Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FILE_PATH_TYPE = click.Path(dir_okay=False, readable=False, path_type=Path)
_OUTPUT_FORMATS = ("text", "concise", "json", "sarif", "github", "gitlab", "junit", "html")


def _parse_selectors(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    selectors = tuple(" ".join(values).replace(",", " ").split())
    if values and not selectors:
        raise click.BadParameter("expected a rule code, a prefix, a family or ALL")
    return selectors or None


def _combine_options(*options: _Decorator) -> _Decorator:
    return lambda function: reduce(lambda result, option: option(result), options[::-1], function)


_SELECTOR_OPTION_KWARGS: dict[str, Any] = {
    "metavar": "RULES",
    "multiple": True,
    "callback": _parse_selectors,
    "shell_complete": complete_rule,
}

add_rule_options = _combine_options(
    click.option(
        "--select",
        **_SELECTOR_OPTION_KWARGS,
        help="Comma-separated codes, prefixes, families or ALL. Default: all but the notes.",
    ),
    click.option("--extend-select", **_SELECTOR_OPTION_KWARGS, help="Rules to enable in addition."),
    click.option(
        "--ignore", **_SELECTOR_OPTION_KWARGS, help="Rules to disable, in the syntax of --select."
    ),
    click.option(
        "--fail-on",
        type=click.Choice(["error", "warning", "note"]),
        help="The lowest severity that gives exit status 1. Default: warning.",
    ),
)
add_output_options = _combine_options(
    click.option(
        "--format",
        "--output-format",
        "format_name",
        type=click.Choice(_OUTPUT_FORMATS),
        default="text",
        help="Output format. Default: text.",
    ),
    click.option(
        "-o",
        "--output",
        "--output-file",
        "output",
        type=FILE_PATH_TYPE,
        help="Write the report to this file.",
    ),
)


def validate_output_path(output: Path | None) -> None:
    from leakguard.documents.document import is_source_file

    if output and is_source_file(output):
        raise click.UsageError(
            f"--output {click.format_filename(output)!r} is a script or notebook;"
            " the report would overwrite it"
        )
