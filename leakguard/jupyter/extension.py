"""The event callbacks and the `%leakguard` magic."""

import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import no_var_expand

from leakguard.documents import LineCache, to_display_path
from leakguard.documents.overlay import use_overlay
from leakguard.jupyter import rendering
from leakguard.jupyter.checker import format_failure
from leakguard.jupyter.execution_log import CellExecution, serialise_notebook
from leakguard.jupyter.recording import get_completed_text, iter_earlier_inputs
from leakguard.jupyter.session import FindingKey, Session
from leakguard.lint.checker import run_with_large_stack
from leakguard.model.findings import Finding
from leakguard.reporters import format_location, has_colour_support

_MAGIC_NAME = "leakguard"
_DEFAULT_NOTEBOOK_NAME = "ipython-session.ipynb"


@dataclass(slots=True)
class _DisplayedFinding:
    finding: Finding
    execution: CellExecution
    display_id: str


class NotebookExtension:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._has_kernel = hasattr(shell, "kernel")
        self._session = Session(_get_notebook_name(shell))
        self._displayed: dict[FindingKey, _DisplayedFinding] = {}
        self._displayed_errors: set[str] = set()
        running_result = shell.displayhook.exec_result
        self._running_cell = running_result.info if running_result else None
        for count, text in iter_earlier_inputs(shell):
            self._session.log.append_execution(count, text, None)

    def get_callbacks(self) -> dict[str, Callable[..., None]]:
        return {"pre_run_cell": self._handle_cell_start, "post_run_cell": self._handle_cell_end}

    def _handle_cell_start(self, info: ExecutionInfo) -> None:
        # `%%capture` and `%run` execute nested cells, which are part of the outer one.
        if info.store_history or self._running_cell is None:
            self._running_cell = info

    def _handle_cell_end(self, result: ExecutionResult | None) -> None:
        info = result.info if result else None
        if result is None or info is None or self._running_cell not in (None, info):
            return
        self._running_cell = None
        if self._has_kernel and not info.store_history:
            return  # A background request, such as a variable inspector's.
        try:
            self._check_cell(info, result)
        except KeyboardInterrupt:
            self._session.checker = None
        except Exception as error:
            with suppress(Exception):
                self._display_error(format_failure(error))

    def _check_cell(self, info: ExecutionInfo, result: ExecutionResult) -> None:
        session = self._session
        session.log.mark_deleted((info.cell_meta or {}).get("deletedCells") or ())
        text = get_completed_text(self._shell, info.raw_cell or "", result)
        execution = session.log.append_execution(result.execution_count or 0, text, info.cell_id)
        checker = run_with_large_stack(
            lambda: session.update_findings(execution if result.success else None)
        )
        for error in checker.errors:
            self._display_error(f"{format_location(error)} is not checked: {error.message}")
        for key, displayed in list(self._displayed.items()):
            self._refresh_display(key, displayed, execution)
        for key, finding in session.findings.items():
            if key not in self._displayed:
                displayed = self._displayed[key] = _DisplayedFinding(
                    finding, execution, uuid.uuid4().hex
                )
                self._publish_output(self._render_finding(finding), displayed.display_id)

    def _refresh_display(
        self, key: FindingKey, displayed: _DisplayedFinding, execution: CellExecution
    ) -> None:
        """Update an earlier output, or remove it from `_displayed` if it no longer applies."""
        finding, previous = self._session.findings.get(key), displayed.finding
        if displayed.execution.cell_id and not displayed.execution.is_current:
            del self._displayed[key]  # The notebook has discarded that execution's output.
        elif finding is None:
            del self._displayed[key]
            output = rendering.render_message(
                f"the finding at {format_location(previous.place)} is cleared, as of"
                f" {self._format_prompt(execution.number)}."
                " `%leakguard` lists the scores to compute again."
            )
            if displayed.execution.cell_id:
                self._publish_output(output, displayed.display_id, is_update=True)
            else:  # Without cell ids, a correction is a guess, so the earlier output stays.
                self._publish_output(output)
        elif previous.severity == "note" != finding.severity:
            del self._displayed[key]
            output = rendering.render_message(f"see {self._format_prompt(execution.number)}.")
            self._publish_output(output, displayed.display_id, is_update=True)
        elif finding != previous:
            displayed.finding = finding
            if self._has_kernel:
                output = self._render_finding(finding)
                self._publish_output(output, displayed.display_id, is_update=True)

    def _render_finding(self, finding: Finding) -> tuple[str, str]:
        notes = []
        if number := self._session.find_superseded_cause(finding):
            notes.append(
                f"the cell that ran as {self._format_prompt(number)} has changed, but its result"
                " is still in memory: run the cells again from the one that loads the data"
            )
        use_colour = not self._has_kernel and has_colour_support(sys.stdout)
        with self._session.use_cell_texts([finding]):
            return rendering.render_leak(finding, notes, use_colour)

    def _format_prompt(self, number: int) -> str:
        return f"In [{self._session.log.counts[number]}]"

    def _display_error(self, message: str) -> None:
        if message not in self._displayed_errors:
            self._displayed_errors.add(message)
            self._publish_output(rendering.render_message(message))

    def _publish_output(
        self, output: tuple[str, str], display_id: str | None = None, *, is_update: bool = False
    ) -> None:
        if self._has_kernel or not is_update:
            self._shell.display_pub.publish(
                rendering.create_bundle(
                    *output, to_display_path(self._session.path), self._session.log.counts
                ),
                transient={"display_id": display_id} if display_id else None,
                update=is_update,
            )

    @no_var_expand
    def run_magic(self, line: str) -> None:
        """Report on the cells that have run.

        `%leakguard` lists each evaluation with its status.

        `%leakguard audit [OPTIONS]` runs the cells again in other processes, and measures the
        honest scores. `%leakguard audit --help` lists the options.
        """
        match line.split(maxsplit=1):
            case []:
                self._display_evaluations()
            case ["audit", *options]:
                from leakguard.jupyter.auditing import audit_session

                if bundle := audit_session(self._session.log, "".join(options)):
                    self._shell.display_pub.publish(bundle)
            case _:
                raise UsageError(f"expected `%leakguard` or `%leakguard audit`, got {line!r}")

    def _display_evaluations(self) -> None:
        session = self._session
        try:
            report, outdated_locations = run_with_large_stack(session.build_report)
        except Exception as error:
            raise UsageError(format_failure(error)) from None
        with use_overlay({session.path: serialise_notebook(session.log.executions.values())}):
            output = rendering.render_evaluations(report, outdated_locations, LineCache())
        self._publish_output(output)


def _get_notebook_name(shell: InteractiveShell) -> str:
    """Return the file name from VS Code or Jupyter Server, for per-file settings and baselines."""
    path = Path(str(shell.user_ns.get("__vsc_ipynb_file__") or os.getenv("JPY_SESSION_NAME", "")))
    return path.name if path.suffix == ".ipynb" else _DEFAULT_NOTEBOOK_NAME


def load_extension(shell: InteractiveShell) -> None:
    unload_extension(shell)
    extension = NotebookExtension(shell)
    for event, callback in extension.get_callbacks().items():
        shell.events.register(event, callback)
    shell.register_magic_function(extension.run_magic, "line", _MAGIC_NAME)


def unload_extension(shell: InteractiveShell) -> None:
    if magic := shell.magics_manager.magics["line"].pop(_MAGIC_NAME, None):
        for event, callback in magic.__self__.get_callbacks().items():
            shell.events.unregister(event, callback)
