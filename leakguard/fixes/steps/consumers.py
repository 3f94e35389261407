"""Finds the step that consumes an expression as its data."""

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    get_argument,
    get_elements,
    get_subscript_index,
    has_starred_argument,
    is_constant,
    is_in_place,
)
from leakguard.fixes.steps.fit_steps import get_data_argument, parse_fit_step
from leakguard.fixes.steps.step_types import DataFrameCall, FormulaStep, Step
from leakguard.fixes.steps.tables import get_dropped_columns, resolve_column_names

CONVERSION_METHODS = (
    "toarray",
    "todense",
    "tocsr",
    "to_numpy",
    "astype",
    "copy",
    "ravel",
    "flatten",
)
ELEMENTWISE_FUNCTIONS = {
    f"numpy.{name}" for name in ("log", "log1p", "sqrt", "abs", "nan_to_num", "tanh")
}
_ARRAY_CONSTRUCTORS = ("numpy.array", "numpy.asarray")


def find_consuming_step(program: ProgramIndex, data: Expression) -> Step | None:
    call = program.get_enclosing_call(data)
    if call and not has_starred_argument(call):
        name = program.get_library_name(call)
        if name == "pandas.DataFrame" and get_argument(call, 0, "data") is data:
            return DataFrameCall(call, data)
        if name in (*ELEMENTWISE_FUNCTIONS, *_ARRAY_CONSTRUCTORS) and len(call.args) == 1:
            return FormulaStep(call, data, (data,))
        return parse_fit_step(program, call) if get_data_argument(call) is data else None
    node = program.get_attribute_access(data, "values") or _find_conversion(program, data)
    return FormulaStep(node, data, (data,)) if node and not program.is_write_target(node) else None


def _find_conversion(program: ProgramIndex, data: Expression) -> Expression | None:
    if call := program.get_method_call(data, "drop"):
        return call if get_dropped_columns(program, call) and not is_in_place(call) else None
    if call := program.get_method_call(data, "reshape"):
        shape = [argument.value for argument in call.args]
        shape = (get_elements(shape[0]) or shape) if shape else shape
        is_vector_shape = 0 < len(shape) < 3 and all(
            is_constant(dimension, "-1", "1") for dimension in shape
        )
        return call if is_vector_shape and is_constant(shape[0], "-1") else None
    if (subscript := program.get_subscript(data)) and (key := get_subscript_index(subscript)):
        is_list = isinstance(program.resolve_expression(key), cst.List)
        return subscript if is_list and resolve_column_names(program, key) else None
    return program.get_method_call(data, *CONVERSION_METHODS)
