"""Determines from IPython's results and history which statements of a cell completed."""

import re
import traceback
from collections.abc import Iterator

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from leakguard.documents.scanning import split_lines
from leakguard.jupyter.cell_code import extract_completed_text

_ANSI_STYLE_PATTERN = re.compile(r"\x1b\[[\d;]*m")


def get_completed_text(shell: InteractiveShell, text: str, result: ExecutionResult) -> str:
    error = result.error_in_exec
    if result.error_before_exec:
        return ""
    if error is None:
        return text
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "<module>" and frame.f_globals is shell.user_global_ns
    ]
    return _truncate_text(text, lines, isinstance(error, KeyboardInterrupt))


def iter_earlier_inputs(shell: InteractiveShell) -> Iterator[tuple[int, str]]:
    """Yield the execution count and the completed text of each input before the running one."""
    if (history := shell.history_manager) is None:
        return
    running_result = shell.displayhook.exec_result
    texts = history.input_hist_raw[1:]
    for count, text in enumerate(texts, shell.execution_count - len(texts)):
        if running_result and running_result.execution_count == count:
            return
        if error := history.exceptions.get(count):
            # The history keeps only the formatted traceback.
            formatted = _ANSI_STYLE_PATTERN.sub("", "\n".join(error["traceback"]))
            lines = re.findall(rf"(?:In\s?\[{count}\], line |<timed exec>:)(\d+)", formatted)
            text = _truncate_text(text, [*map(int, lines)], error["ename"] == "KeyboardInterrupt")
        yield count, text


def _truncate_text(text: str, traceback_lines: list[int], is_interrupted: bool) -> str:
    """`traceback_lines` are the lines of the frames that run at the top level, outermost first."""
    # IPython removes leading blank lines, and a cell magic runs its body in a second frame.
    offset = next((index for index, line in enumerate(split_lines(text)) if line.strip()), 0)
    if text.lstrip().startswith("%%"):
        traceback_lines, offset = traceback_lines[1:], offset + 1
    if not traceback_lines:
        return ""
    return extract_completed_text(text, traceback_lines[0] + offset, is_interrupted=is_interrupted)
