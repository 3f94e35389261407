"""The implementation of `check --fix` and `check --diff`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import click

from leakguard.cli.output import write_output
from leakguard.fixes import apply_fixes, plan_fixes
from leakguard.lint import Report
from leakguard.model.findings import Finding
from leakguard.reporters import escape_terminal_text, format_location
from leakguard.reporters.terminal import apply_style, format_count, has_colour_support

_DIFF_STYLES = {"+": "added", "-": "removed", "@": "frame"}


def fix_findings(report: Report, rerun_lint: Callable[[], Report], *, unsafe: bool) -> Report:
    """Apply the available fixes, and return a report with the reason for each unfixed finding."""
    plan = plan_fixes(report, unsafe=unsafe)
    if not plan.edits:
        return replace(report, unfixed=plan.declined)
    write_errors = apply_fixes(plan)
    unwritten_paths = {error.path for error in write_errors}
    fixed = {
        finding: description
        for finding, description in plan.fixed.items()
        if finding.place.path not in unwritten_paths
    }
    _print_fix_messages("fixed", fixed)
    click.echo(f"Fixed {format_count(len(fixed), 'finding')}.\n", err=True)
    report = rerun_lint()
    return replace(
        report,
        errors=(*report.errors, *write_errors),
        unfixed=plan_fixes(report, unsafe=unsafe).declined,
    )


def print_diff(report: Report, *, unsafe: bool) -> None:
    plan = plan_fixes(report, unsafe=unsafe)
    for edit in plan.edits:
        # A pipe gets the unescaped diff, so that `git apply` accepts it.
        if sys.stdout.isatty():
            write_output("".join(map(_format_diff_line, edit.diff.removesuffix("\n").split("\n"))))
        else:
            write_output(edit.diff, is_document=True)
    _print_fix_messages("would fix", plan.fixed)
    _print_fix_messages("cannot fix", plan.declined)
    finding_count = format_count(len(report.findings), "finding")
    click.echo(f"`--fix` would repair {len(plan.fixed):,} of {finding_count}.", err=True)


def _format_diff_line(line: str) -> str:
    escaped = escape_terminal_text(line.removesuffix("\r").expandtabs(4))
    style = _DIFF_STYLES.get(line[:1])
    return (
        apply_style(escaped, style, has_colour_support(sys.stdout)) if style else escaped
    ) + "\n"


def _print_fix_messages(status: str, messages: Mapping[Finding, str]) -> None:
    for finding, message in messages.items():
        location = format_location(finding.place)
        click.echo(
            f"{location}: {status} {finding.code}: {escape_terminal_text(message)}", err=True
        )
