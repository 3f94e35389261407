"""Column expressions of polars and PySpark, which are evaluated lazily against a data frame."""

from collections.abc import Callable

from leakguard.analysis.state.values import AbstractValue, ColumnExpression


def defer_operation(
    compute: Callable[..., AbstractValue], *values: AbstractValue
) -> ColumnExpression:
    """Return an expression that evaluates `values` on a frame and passes them to `compute`."""
    name = next((value.name for value in values if isinstance(value, ColumnExpression)), None)
    return ColumnExpression(
        name, lambda frame: compute(*(evaluate_on_frame(value, frame) for value in values))
    )


def evaluate_on_frame(value: AbstractValue, frame: AbstractValue) -> AbstractValue:
    return value.evaluator(frame) if isinstance(value, ColumnExpression) else value
