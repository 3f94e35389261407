"""Expressions in strings: `df.query("year < 2020")`, `df.eval("a / b")` and formulas."""

import re

from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import AbstractValue, Constant, SymbolicString
from leakguard.analysis.transfer import masks

_COMPARISON_PATTERN = re.compile(
    r"\s*(\w+)\s*(<=|>=|==|!=|<|>)\s*(@\w+|[-\d.]+|'[^']*'|\"[^\"]*\")\s*"
)


def parse_formula_columns(formula: str) -> list[str]:
    """Return the column names in `formula`: its identifiers, except functions and variables."""
    return re.findall(r"(?<![\w@.])[^\W\d]\w*(?![\w(])", formula)


def parse_assignment(text: str) -> tuple[str | None, str]:
    match = re.match(r"\s*(\w+)\s*=(?!=)", text)
    return (match[1], text[match.end() :]) if match else (None, text)


def parse_query_partition(context: Context, state: TableState, query: str) -> Partition | None:
    """Return the partition for a `query` that is one comparison of a column, otherwise None."""
    match = _COMPARISON_PATTERN.fullmatch(query)
    if match is None:
        return None
    name, operator, operand = match.groups()
    value: AbstractValue = SymbolicString(context.intern_key("query", operand))
    if operand[0] in "'\"":
        value = Constant(operand[1:-1])
    elif re.fullmatch(r"-?\d+(\.\d*)?", operand):
        value = Constant(float(operand))
    return masks.build_comparison_partition(context, state.keep_columns([name]), operator, value)
