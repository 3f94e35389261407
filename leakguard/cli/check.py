"""The `leakguard check` command."""

import atexit
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leakguard.cli.options import (
    FILE_PATH_TYPE,
    add_output_options,
    add_rule_options,
    validate_output_path,
)
from leakguard.cli.output import (
    DOCUMENT_FORMATS,
    CommandError,
    write_output,
    write_report,
    write_summary,
)

if TYPE_CHECKING:
    from leakguard.lint import Report

_GC_ALLOCATION_THRESHOLD = 100_000
_CONFLICTING_OPTIONS = (
    *(("no_baseline", other) for other in ("baseline", "write_baseline")),
    *(("diff", other) for other in ("fix", "format", "output", "write_baseline")),
    ("fix", "write_baseline"),
    *(("stdin_filename", other) for other in ("fix", "diff", "write_baseline")),
    ("statistics", "format"),
)

_HELP_EPILOG = """\b
Examples:
  leakguard check                              check the current directory
  leakguard check train.py notebooks/          check only these paths
  leakguard check --select ALL                 include every note
  leakguard check --diff                       show what --fix would change
  leakguard check --write-baseline leaks.json  accept the current findings
  leakguard check --baseline leaks.json        fail on new findings only
  leakguard check --format html -o leaks.html  write an HTML report

Exit status: 0 clean, 1 findings, 2 something could not be checked.
"""


def _split_commas(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(item.strip() for value in values for item in value.split(",") if item.strip())


_LIST_OPTION_KWARGS: dict[str, Any] = {"multiple": True, "callback": _split_commas}


@click.command("check", epilog=_HELP_EPILOG)
@click.argument("paths", nargs=-1, type=click.Path(readable=False, path_type=Path))
@add_rule_options
@click.option(
    "--fail-on-unfollowed/--no-fail-on-unfollowed",
    default=None,
    help="Give exit status 1 if an evaluation cannot be followed.",
)
@click.option(
    "--severity", **_LIST_OPTION_KWARGS, metavar="RULE=LEVEL", help="Change a rule's severity."
)
@click.option("-e", "--exit-zero", is_flag=True, help="Give exit status 0 instead of 1.")
@click.option("--statistics", is_flag=True, help="Print the number of findings of each rule.")
@click.option("--show-evaluations", is_flag=True, help="List every evaluation with its status.")
@click.option("-q", "--quiet", is_flag=True, help="Omit the summary and the notices.")
@click.option(
    "--config",
    multiple=True,
    metavar="FILE|SETTING",
    help="A TOML file that replaces the settings, or one setting as `KEY = VALUE`.",
)
@click.option(
    "--exclude", **_LIST_OPTION_KWARGS, metavar="PATTERNS", help="Replace the `exclude` setting."
)
@click.option(
    "--extend-exclude",
    **_LIST_OPTION_KWARGS,
    metavar="PATTERNS",
    help="Extend the `exclude` setting.",
)
@click.option(
    "--stdin-filename",
    type=FILE_PATH_TYPE,
    help="Check standard input as the content of this file.",
)
@add_output_options
@click.option(
    "--fix", is_flag=True, help="Repair leaks in place, and report the remaining findings."
)
@click.option(
    "--unsafe-fixes",
    is_flag=True,
    help="With --fix or --diff, include the repairs that may break a program for some data.",
)
@click.option("--diff", is_flag=True, help="Print the repairs as a diff without writing files.")
@click.option(
    "--baseline", type=FILE_PATH_TYPE, help="Report only the findings that are not in this file."
)
@click.option("--no-baseline", is_flag=True, help="Ignore the configured baseline.")
@click.option(
    "--write-baseline", type=FILE_PATH_TYPE, help="Write the current findings to this file."
)
@click.option("--force-exclude", is_flag=True, help="Apply `exclude` to the PATHS arguments too.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Worker processes. Default: one per core.",
)
@click.pass_context
def check_paths(
    context: click.Context,
    /,
    paths: tuple[Path, ...],
    format_name: str,
    output: Path | None,
    **parameters: Any,
) -> None:
    """Find leaks in scripts and notebooks, without running them.

    PATHS are files or directories; the default is the current directory. Settings come from
    [tool.leakguard] in pyproject.toml.
    """
    # Imports and cached results are long-lived, so frequent collections would free nothing.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)

    from leakguard.lint import ConfigError
    from leakguard.reporters.text import render_evaluations, render_statistics

    # Skips the garbage collection at exit, which takes a tenth of a short run.
    atexit.register(gc.freeze)
    if paths == (Path("-"),) and not parameters["stdin_filename"]:
        parameters["stdin_filename"] = Path("stdin.py")
    if parameters["stdin_filename"]:
        if set(paths) - {Path("-")}:
            raise click.UsageError("--stdin-filename cannot be used with PATHS other than `-`")
        paths = (parameters["stdin_filename"],)
    _validate_options(parameters | {"output": output, "format": format_name != "text"})
    try:
        report = _run_lint(paths or (Path(),), parameters)
    except ConfigError as error:
        raise CommandError(str(error)) from error
    is_document, is_quiet = format_name in DOCUMENT_FORMATS, parameters["quiet"]
    if parameters["show_evaluations"]:
        click.echo(render_evaluations(report), nl=False, err=is_document or parameters["diff"])
    if parameters["diff"]:
        from leakguard.cli.fixing import print_diff

        print_diff(report, unsafe=parameters["unsafe_fixes"])
        write_summary(report, is_quiet=is_quiet)
    elif parameters["statistics"]:
        write_output(render_statistics(report), output)
        write_summary(report, is_quiet=is_quiet)
    else:
        write_report(report, format_name, output, is_quiet=is_quiet)
    context.exit(0 if parameters["exit_zero"] and report.exit_status == 1 else report.exit_status)


def _run_lint(paths: tuple[Path, ...], parameters: dict[str, Any]) -> Report:
    from leakguard.lint import Options, lint
    from leakguard.lint.programs import count_available_cores
    from leakguard.project.settings import SettingsOverrides

    options = Options(
        select=parameters["select"],
        ignore=parameters["ignore"] or (),
        fail_on=parameters["fail_on"],
        baseline=parameters["baseline"],
        use_baseline=not parameters["no_baseline"],
        write_baseline=parameters["write_baseline"],
        skip_excluded=parameters["force_exclude"],
        cache=not parameters["no_cache"],
        jobs=parameters["jobs"] or count_available_cores(),
        extend_select=parameters["extend_select"] or (),
        severity=dict(pair.partition("=")[::2] for pair in parameters["severity"]),
        fail_on_unfollowed=parameters["fail_on_unfollowed"],
        overrides=SettingsOverrides(
            parameters["config"], parameters["exclude"] or None, parameters["extend_exclude"]
        ),
    )
    stdin_path = parameters["stdin_filename"]
    sources = {stdin_path: sys.stdin.buffer.read()} if stdin_path else None
    report = lint(paths, options, sources=sources)
    if options.write_baseline and report.files and not parameters["quiet"]:
        click.echo(f"Wrote the baseline {click.format_filename(options.write_baseline)}.", err=True)
    if parameters["fix"] and report.findings:
        from leakguard.cli.fixing import fix_findings

        return fix_findings(report, lambda: lint(paths, options), unsafe=parameters["unsafe_fixes"])
    return report


def _validate_options(parameters: dict[str, Any]) -> None:
    for first, second in _CONFLICTING_OPTIONS:
        if parameters[first] and parameters[second]:
            names = f"--{first} and --{second}".replace("_", "-")
            raise click.UsageError(f"{names} cannot be used together")
    validate_output_path(parameters["output"])
