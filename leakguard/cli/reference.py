"""The `leakguard reference` command: the built-in self-test."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from leakguard.runtime.harness.reference import ReferenceResult


@click.command("reference", context_settings={"show_default": True})
@click.option("--simulations", default=50, help="Number of data sets to generate.")
@click.option("--samples", default=50, help="Rows, in two balanced classes.")
@click.option("--predictors", default=5000, help="Gaussian columns, unrelated to the labels.")
@click.option("--keep", default=100, help="Number of predictors to select.")
@click.option("--folds", default=5, help="Stratified folds.")
@click.option("--seed", default=0, help="Random seed for the data and the folds.")
@click.option("--jobs", "-j", default=1, type=click.IntRange(min=1), help="Worker processes.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Output format.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write the histograms to this HTML file.",
)
def run_self_test(
    jobs: int, format_name: str, html: Path | None, **scenario_parameters: int
) -> None:
    """Test the harness on labels that are pure noise.

    Selecting predictors on all rows makes noise look learnable. Selecting them inside each fold
    does not. Exits 1 unless the error is below chance for the first method and at chance for the
    second.
    """
    from leakguard.runtime.base.errors import HarnessError
    from leakguard.runtime.harness import reference as self_test

    if html is not None and not html.parent.is_dir():
        raise click.BadParameter(
            f"directory {str(html.parent)!r} does not exist", param_hint="--html"
        )
    try:
        scenario = self_test.ReferenceScenario(**scenario_parameters)
    except HarnessError as error:
        raise click.UsageError(str(error)) from error
    result = self_test.run_reference(scenario, n_jobs=jobs, progress=True)
    click.echo(_format_json(result) if format_name == "json" else _format_text(result))
    if html is not None:
        try:
            result.to_html(html)
        except OSError as error:
            raise click.UsageError(f"cannot write {str(html)!r}: {error.strerror}") from error
    sys.exit(0 if result.passed else 1)


def _format_text(result: ReferenceResult) -> str:
    body, _, notes = str(result).rpartition("\n\n")
    return "\n\n".join([body, "\n".join(result.format_histogram_lines()), notes])


def _format_json(result: ReferenceResult) -> str:
    selections = {"wrong": result.wrong, "right": result.right, "screening": result.screening}
    measurements = {
        name: {
            "error": selection.error,
            "correlation": selection.correlation,
            "errors": selection.errors.tolist(),
        }
        for name, selection in selections.items()
    }
    verdict = {"passed": result.passed, "failures": result.failures}
    return json.dumps({**measurements, **verdict, "scenario": asdict(result.scenario)})
