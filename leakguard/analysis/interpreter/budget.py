"""The limits on following calls, which keep the work proportional to the checked file."""

import re
from collections.abc import Sequence

from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import find_tables
from leakguard.analysis.state.values import AbstractValue, FunctionValue
from leakguard.parsing import SourceFile

MAX_STEPS = 3_000_000
MAX_CALL_DEPTH = 200
MAX_CALLS_WITH_TABLES = 150
MAX_CALLS_WITHOUT_TABLES = 20
MAX_IMPORTED_STEPS = 20_000
"""The number of steps in imported modules after which a deep call into one needs a table argument.

After three times as many steps, no such call is followed.
"""
MAX_STEPS_WITHOUT_DATA = 3_000
"""The same limit, for a program with no evidence yet of data or of a model."""

_MODEL_CALL_PATTERN = re.compile(r"\.(fit|predict\w*|score)\(|_score\(")


def has_model_calls(source: SourceFile) -> bool:
    return any(_MODEL_CALL_PATTERN.search(cell.content.code) for cell in source.cells)


def consume_call_budget(
    context: Context, function: FunctionValue, arguments: Sequence[AbstractValue]
) -> bool:
    node = function.node
    context.calls.counts[node] += 1
    if context.calls.stack.count(node) >= 2:
        return False  # A recursive call, whose body has already been interpreted.
    is_deep_imported_call = (
        function.unit.source is not context.modules.entry_source and len(context.calls.stack) >= 2
    )
    step_limit = MAX_IMPORTED_STEPS if context.calls.has_data_evidence else MAX_STEPS_WITHOUT_DATA
    budget_ratio = context.calls.imported_step_count / step_limit if is_deep_imported_call else 0
    if (
        context.calls.counts[node] <= MAX_CALLS_WITHOUT_TABLES
        and budget_ratio <= 1
        and len(context.calls.stack) < MAX_CALL_DEPTH
    ):
        return True
    has_tables = bool(find_tables(*arguments))
    is_within_budget = context.calls.counts[node] <= MAX_CALLS_WITH_TABLES and budget_ratio <= 3
    if has_tables and is_within_budget and len(context.calls.stack) < MAX_CALL_DEPTH:
        return True
    is_reportable = has_tables or context.calls.counts[node] == 1
    if is_reportable and node not in context.calls.skipped_functions:
        context.calls.skipped_functions.add(node)
        if has_model_calls(function.unit.source):
            context.facts.skipped_call_sites.append(context.current_site)
    return False
