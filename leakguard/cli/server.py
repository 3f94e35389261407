"""The `leakguard server` command."""

import click

from leakguard.cli.output import require_extra


@click.command("server")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some clients add it.
def start_server() -> None:
    """Run a language server on standard input and output."""
    require_extra("server", "pygls")
    from leakguard.server.handlers import create_server

    create_server().start_io()
