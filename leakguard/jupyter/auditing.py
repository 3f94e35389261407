"""Runs `audit` on the cells of a session."""

import shlex
import sys
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

import click
from IPython.core.error import UsageError

from leakguard.cli.audit import audit_script
from leakguard.documents import to_display_path
from leakguard.jupyter.execution_log import ExecutionLog, serialise_notebook
from leakguard.jupyter.rendering import MimeBundle, create_bundle
from leakguard.runtime.audit import audit
from leakguard.runtime.base.errors import HarnessError

_COMMAND = click.Command(
    "%leakguard audit",
    help="Run the cells again in other processes, 8 times or more, and measure the honest scores.",
    params=[
        parameter
        for parameter in audit_script.params
        if parameter.name not in ("script", "args", "format_name", "html")
    ],
)


def audit_session(log: ExecutionLog, line: str) -> MimeBundle | None:
    """Audit `log` with the command-line options in `line`. Return None after `--help`."""
    try:
        options = _COMMAND.make_context(_COMMAND.name, shlex.split(line)).params
    except click.exceptions.Exit:
        return None
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    except ValueError as error:
        raise UsageError(f"invalid options {line!r}: {error}") from None
    try:
        # A notebook runs in its own directory, so this file must be in the working directory.
        with NamedTemporaryFile(
            prefix=".leakguard-", suffix=".ipynb", dir=Path.cwd(), delete_on_close=False
        ) as file:
            file.write(serialise_notebook(log.select_required_executions()))
            file.close()
            path = to_display_path(Path(file.name))
            with redirect_stderr(sys.stdout):  # A notebook shows stderr on a red background.
                result = audit(file.name, **options)
            superseded = {
                (path, each.number) for each in log.executions.values() if not each.is_current
            }
            if estimates := tuple(
                each
                for each in result.estimates
                if (each.place.path, each.place.cell) not in superseded
            ):
                result = replace(result, estimates=estimates)
            return create_bundle(str(result), result._repr_html_(), path, log.counts)
    except HarnessError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"cannot write a temporary notebook to {Path.cwd()}: {error}") from None
