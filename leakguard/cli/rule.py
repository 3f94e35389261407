"""The `leakguard rule` command."""

import click

from leakguard.cli.output import CommandError, write_output


def complete_rule(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    """Return shell completions for the last selector in the comma-separated list `incomplete`."""
    from leakguard.model.rules import FAMILY_NAMES, RULES

    head, comma, last_selector = incomplete.rpartition(",")
    selectors = [*RULES, *FAMILY_NAMES.values(), "ALL"]
    return [
        head + comma + selector
        for selector in selectors
        if selector.lower().startswith(last_selector.lower())
    ]


@click.command(
    "rule",
    epilog="""\b
Examples:
  leakguard rule            list every rule
  leakguard rule tuning     list one family
  leakguard rule LG101      explain one, with leaky and clean code
""",
)
@click.argument("code", default="ALL", shell_complete=complete_rule)
def show_rules(code: str) -> None:
    """Explain a rule, or list the rules."""
    from leakguard.model.rules import RULES
    from leakguard.project.codes import ConfigError, expand_selectors
    from leakguard.reporters.rule_pages import read_rule_page

    if code.upper() in RULES:
        write_output(read_rule_page(code.upper()))
        return
    try:
        rules = [RULES[rule_code] for rule_code in sorted(expand_selectors([code]))]
    except ConfigError as error:
        raise CommandError(str(error)) from error
    write_output(
        "".join(
            f"{rule.code}  {rule.severity:<7}  {rule.family:<13}  {rule.message}\n"
            for rule in rules
        )
    )
