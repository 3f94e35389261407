"""The cells that a kernel has executed, in execution order."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from leakguard.jupyter.cell_code import compute_name_usage


@dataclass(slots=True, eq=False)
class CellExecution:
    number: int
    """The position in the log, which is the cell number in every `Location`."""
    text: str
    """The statements that completed."""
    cell_id: str | None
    first_number: int
    """The number of the first execution of the same cell."""
    is_current: bool = True
    """False once the cell is executed again or deleted. Its effects on variables remain."""


class ExecutionLog:
    def __init__(self) -> None:
        self.executions: dict[int, CellExecution] = {}
        self.counts: dict[int, int] = {}
        """The execution count of each number. Inputs that are not in the history share counts."""

    def append_execution(self, count: int, text: str, cell_id: str | None) -> CellExecution:
        """Record an execution. It supersedes the one with its id, or else with its text."""
        number = len(self.executions) + 1
        self.counts[number] = count
        execution = CellExecution(number, text, cell_id, number)
        for earlier in self.executions.values():
            if earlier.is_current and (
                earlier.cell_id == cell_id if earlier.cell_id else earlier.text == text
            ):
                earlier.is_current = False
                execution.first_number = earlier.first_number
        self.executions[number] = execution
        return execution

    def mark_deleted(self, cell_ids: Iterable[str]) -> None:
        deleted_ids = set(cell_ids)
        for execution in self.executions.values():
            if execution.cell_id in deleted_ids:
                execution.is_current = False

    def get_current_numbers(self) -> set[int]:
        return {number for number, execution in self.executions.items() if execution.is_current}

    def select_required_executions(self) -> list[CellExecution]:
        """Return the current executions, and the superseded ones that may have affected them."""
        required: list[CellExecution] = []
        usages = {each: compute_name_usage(each.text) for each in self.executions.values()}
        permanent_names = {"*"}.union(*(usage.deferred_inputs for usage in usages.values()))
        live_names: set[str] = set()
        for execution, usage in reversed(usages.items()):
            if execution.is_current or usage.modified & (live_names | permanent_names):
                required.append(execution)
                live_names = live_names - usage.assigned | usage.inputs
        return required[::-1]


def serialise_notebook(executions: Iterable[CellExecution]) -> bytes:
    """Return a notebook in which each execution's position is its `number`."""
    texts = {execution.number: execution.text for execution in executions}
    cells = [
        {"cell_type": "code", "source": texts[number]} if number in texts else {"cell_type": "raw"}
        for number in range(1, max(texts, default=0) + 1)
    ]
    return json.dumps({"nbformat": 4, "cells": cells}).encode()
