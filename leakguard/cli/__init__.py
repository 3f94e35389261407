"""The `leakguard` command line.

May import any package except `pytest_plugin`, but only in the command that needs it.
"""

from importlib import import_module

import click

from leakguard.version import __version__

_COMMAND_FUNCTION_NAMES = {
    "check": "check_paths",
    "rule": "show_rules",
    "audit": "audit_script",
    "data": "check_data",
    "reference": "run_self_test",
    "server": "start_server",
}

_HELP_EPILOG = """\b
Examples:
  leakguard check                 find leaks below the current directory
  leakguard rule LG101            explain a finding
  leakguard audit train.py        measure what a script's leaks cost
  leakguard data a.csv b.csv      find rows that are in both files

\b
Shell completion (for zsh or fish, replace `bash`):
  eval "$(_LEAKGUARD_COMPLETE=bash_source leakguard)"
"""


class _LazyGroup(click.Group):
    """A group that imports a command's module, which has the command's name, on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_FUNCTION_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_FUNCTION_NAMES:
            return None
        module = import_module(f"{__name__}.{cmd_name}")
        command: click.Command = getattr(module, _COMMAND_FUNCTION_NAMES[cmd_name])
        return command


@click.group(
    cls=_LazyGroup, epilog=_HELP_EPILOG, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="leakguard", message="%(prog)s %(version)s")
def main() -> None:
    """Find data leaks in machine-learning code, and measure what they cost."""
