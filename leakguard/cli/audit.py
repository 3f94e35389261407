"""The `leakguard audit` command."""

from pathlib import Path
from typing import Any

import click

from leakguard.cli.output import CommandError, write_output


@click.command("audit", short_help="Measure the honest score of a script.")
@click.argument("script", type=click.Path(path_type=Path))
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "--groups",
    metavar="COLUMN[:REGEX]",
    help="Keep rows with the same COLUMN, or the same match of REGEX in it, in one fold.",
)
@click.option("--time", metavar="COLUMN", help="Score only later rows; `index` is the row order.")
@click.option(
    "--independent", is_flag=True, help="Treat the rows as independent, whatever the data suggests."
)
@click.option(
    "--max-optimism",
    type=click.FloatRange(min=0),
    default=0.02,
    show_default=True,
    help="Exit 1 if optimism is clearly above this; for an error such as RMSE, a fraction of it.",
)
@click.option(
    "--folds", type=click.IntRange(min=2), default=5, show_default=True, help="Outer folds."
)
@click.option(
    "--repeats",
    type=click.IntRange(min=1),
    help="Repetitions of the outer folds.  [default: 1 to 6, until the verdicts are clear]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    help="Random seed for the outer folds.",
)
@click.option(
    "--jobs", "-j", type=click.IntRange(min=1), help="Parallel runs.  [default: all cores]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Exit 2 if the whole audit takes longer than SECONDS.",
)
@click.option(
    "--progress/--no-progress",
    default=None,
    help="Show progress and the remaining time.  [default: on a terminal]",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="Output format.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the report to this HTML file.",
)
def audit_script(
    script: Path, args: tuple[str, ...], format_name: str, html: Path | None, **options: Any
) -> None:
    """Measure the honest score of SCRIPT, a Python file or a notebook.

    This RUNS THE SCRIPT'S CODE, 8 times or more, each time without some of its rows, and scores
    it on the rows it never saw. Audit only code that you trust. Files that it writes are
    discarded, but its network requests and its changes to a database server take effect.

    Exit status: 0 if the scores are honest, 1 if one is too optimistic, 2 if one is refused or
    undecided.
    """
    import traceback

    from leakguard.model.findings import Location
    from leakguard.runtime.audit import Audit, Refusal
    from leakguard.runtime.audit import audit as run_audit
    from leakguard.runtime.base.errors import HarnessError

    if html is not None and not html.absolute().parent.is_dir():
        raise CommandError(f"cannot write {html}: its parent directory does not exist")
    if html is not None and html.resolve() == script.resolve():
        raise CommandError(f"--html would overwrite {script}")
    try:
        result = run_audit(script, args, **options)
        text = result.to_json() if format_name == "json" else str(result)
        page = result.to_html() if html else ""
    except HarnessError as error:
        raise CommandError(str(error)) from None
    except Exception:  # Python's own exit status, 1, would mean "too optimistic".
        reason = "internal error in leakguard; please report it with this traceback"
        refusal = Refusal(Location(str(script), 1), reason, traceback=traceback.format_exc())
        result = Audit(str(script), refusals=(refusal,))
        text = result.to_json() if format_name == "json" else str(result)
        page = result.to_html()
    write_output(f"{text}\n")
    if html is not None:
        write_output(page, html)
    raise SystemExit(result.exit_status)
