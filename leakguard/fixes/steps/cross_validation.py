"""Recognises cross-validation calls: functions such as `cross_val_score`, and a search's `fit`."""

from dataclasses import dataclass

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_elements,
    get_method_receiver,
    get_string_value,
)
from leakguard.fixes.steps.fit_steps import get_data_argument, get_labels_argument

_CROSS_VALIDATION_KINDS = ("cross_validate", "cross_predict")


@dataclass(frozen=True, slots=True)
class CrossValidationCall:
    call: cst.Call
    estimator: Expression
    data: Expression
    labels: Expression | None
    search_constructor: cst.Call | None
    """The constructor call of `estimator`, if it is a search."""


def find_search_constructor(program: ProgramIndex, estimator: Expression) -> cst.Call | None:
    constructor = program.find_constructor_call(estimator)
    is_search = program.get_call_kind(constructor) == "search" and (
        program.get_library_name(constructor).startswith("sklearn.")
    )
    return constructor if is_search else None


def get_grid_keys(grid: Expression) -> list[Expression] | None:
    """Return the keys of a literal grid or list of grids, or None if any key is not literal."""
    if (grids := get_elements(grid)) is not None:
        key_lists = [get_grid_keys(inner_grid) for inner_grid in grids]
        return None if None in key_lists else [key for keys in key_lists for key in keys or ()]
    match grid:
        case cst.Dict(elements=items):
            keys = [
                item.key
                for item in items
                if isinstance(item, cst.DictElement) and get_string_value(item.key)
            ]
            return keys if len(keys) == len(items) else None
        case cst.Call(func=cst.Name("dict"), args=args) if all(
            argument.keyword for argument in args
        ):
            return [argument.keyword for argument in args if argument.keyword]
    return None


def get_parameter_grid(search: cst.Call) -> Expression | None:
    return get_argument(search, 1, "param_grid", "param_distributions")


def parse_cross_validation(program: ProgramIndex, call: Node | None) -> CrossValidationCall | None:
    if not isinstance(call, cst.Call):
        return None
    if program.get_call_kind(call) in _CROSS_VALIDATION_KINDS and (
        program.get_library_name(call).startswith("sklearn.")
    ):
        estimator = get_argument(call, 0, "estimator")
        data, labels = get_argument(call, 1, "X"), get_argument(call, 2, "y")
    elif (estimator := get_method_receiver(call, "fit")) and find_search_constructor(
        program, estimator
    ):
        data, labels = get_data_argument(call), get_labels_argument(call)
    else:
        return None
    if estimator is None or data is None:
        return None
    return CrossValidationCall(
        call, estimator, data, labels, find_search_constructor(program, estimator)
    )


def find_cross_validation_of_data(
    program: ProgramIndex, data: Expression
) -> CrossValidationCall | None:
    validation = parse_cross_validation(program, program.get_enclosing_call(data))
    return validation if validation and validation.data is data else None
