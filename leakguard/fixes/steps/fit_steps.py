"""Recognises code that fits a transformer or sampler on data and applies it to the same data."""

from dataclasses import replace
from itertools import islice

import libcst as cst

from leakguard.catalog.methods import RESAMPLE_METHODS
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_method_receiver,
    get_root_expression,
    has_starred_argument,
    normalise_source,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.steps.estimators import find_fit_calls, find_fitted_uses, require_movable_class
from leakguard.fixes.steps.output_uses import is_output_use
from leakguard.fixes.steps.step_types import FitStep
from leakguard.fixes.steps.tables import parse_column_selection, parse_positional_selection

_SCALER_CLASSES_BY_FUNCTION = {
    "sklearn.scale": "StandardScaler",
    "sklearn.minmax_scale": "MinMaxScaler",
    "sklearn.maxabs_scale": "MaxAbsScaler",
    "sklearn.robust_scale": "RobustScaler",
}


def get_data_argument(call: cst.Call) -> Expression | None:
    return get_argument(call, 0, "X", "raw_documents")


def get_labels_argument(call: cst.Call) -> Expression | None:
    return get_argument(call, 1, "y")


def parse_fit_step(program: ProgramIndex, call: Node | None) -> FitStep | None:
    """Return the step that `call` performs, or whose `fit` or `transform` call it is."""
    if not isinstance(call, cst.Call) or not (data := get_data_argument(call)):
        return None
    if class_name := _SCALER_CLASSES_BY_FUNCTION.get(program.get_library_name(call)):
        scaler_class = f"sklearn.preprocessing.{class_name}"
        entry = program.catalog.get_entry(scaler_class)
        has_only_data = len(call.args) == 1
        return (
            FitStep(call, data, None, call, None, scaler_class, entry)
            if entry and has_only_data
            else None
        )
    if get_method_receiver(call, "fit_transform", *RESAMPLE_METHODS):
        return _create_fit_step(program, call, call)
    if get_method_receiver(call, "fit"):
        transforms = (
            program.get_method_call(use, "transform") for use in find_fitted_uses(program, call)
        )
        transform = next(
            (
                candidate
                for candidate in transforms
                if candidate and _has_same_data(program, call, candidate)
            ),
            None,
        )
        return (
            _create_fit_step(program, transform, call)
            if transform
            else _parse_support_selection(program, call)
        )
    if estimator := get_method_receiver(call, "transform"):
        fits = [
            fit
            for fit in find_fit_calls(program, estimator)
            if estimator in find_fitted_uses(program, fit)
        ]
        if (
            len(fits) == 1
            and get_method_receiver(fits[0], "fit")
            and _has_same_data(program, fits[0], call)
        ):
            return _create_fit_step(program, call, fits[0])
    return None


def _has_same_data(program: ProgramIndex, fit: cst.Call, transform: cst.Call) -> bool:
    fit_data, transform_data = get_data_argument(fit), get_data_argument(transform)
    if fit_data is None or transform_data is None:
        return False
    return any(
        program.has_same_value(fit_data, candidate)
        for candidate in (transform_data, get_method_receiver(transform_data, "astype"))
        if candidate
    )


def _require_simple_fit(program: ProgramIndex, fit: cst.Call, transform: Node) -> None:
    if has_starred_argument(fit) or len(fit.args) > (2 if get_labels_argument(fit) else 1):
        raise RepairDeclinedError(
            f"{program.format_snippet(fit)} has arguments other than the data and the labels"
        )
    if not program.is_ancestor_or_self(transform, fit) and not program.is_dominator(fit, transform):
        raise RepairDeclinedError(f"the fit at {program.format_location(fit)} does not always run")


def _parse_support_selection(program: ProgramIndex, fit: cst.Call) -> FitStep | None:
    """Parse `X[:, selector.get_support()]` or `X[X.columns[selector.support_]]` after `fit`.

    Intermediate values may be assigned to variables.
    """
    uses, data = find_fitted_uses(program, fit), get_data_argument(fit)
    supports = (
        program.get_method_call(use, "get_support") or program.get_attribute_access(use, "support_")
        for use in uses
    )
    key: Expression | None = next(
        (support for support in supports if support and not is_output_use(program, support)), None
    )
    tables: list[Expression] = []
    definitions: list[Node] = []
    while key and data and not program.is_ancestor_or_self(key, fit):
        if name := program.get_assigned_name(key):
            program.require_known_uses(name)
            reads = [read for read in program.get_reads(name) if not is_output_use(program, read)]
            if reads[1:] or (reads and program.get_unique_binding(reads[0]) is not name):
                raise program.create_other_use_error(reads[-1])
            definitions.append(program.get_statement(key))
            key = reads[0] if reads else None
            continue
        subscript = next(islice(program.iter_ancestors(key), 2, None), None)
        if not isinstance(subscript, cst.Subscript) or not isinstance(
            table := get_root_expression(subscript), cst.Name
        ):
            return None
        if not program.has_same_value(data, table):
            return None
        tables.append(table)
        if normalise_source(subscript.value) == f"{table.value}.columns":
            key = subscript
        elif parse_positional_selection(subscript) or (
            parse_column_selection(program, subscript) and (tables[1:] or subscript.slice[1:])
        ):
            _require_simple_fit(program, fit, subscript)
            class_name, entry = require_movable_class(program, uses[0])
            step = FitStep(
                subscript, table, get_labels_argument(fit), fit, uses[0], class_name, entry
            )
            return replace(step, support_reads=tuple(tables), definitions=tuple(definitions))
        else:
            return None
    return None


def _create_fit_step(program: ProgramIndex, transform: cst.Call, fit: cst.Call) -> FitStep | None:
    estimator = get_method_receiver(transform, "transform", "fit_transform", *RESAMPLE_METHODS)
    data, labels = get_data_argument(transform), get_labels_argument(fit)
    if estimator is None or data is None:
        return None
    _require_simple_fit(program, fit, transform)
    estimator = get_method_receiver(estimator, "fit") or estimator
    class_name, entry = require_movable_class(program, estimator)
    is_sampler = get_method_receiver(transform, *RESAMPLE_METHODS) is not None
    return FitStep(transform, data, labels, fit, estimator, class_name, entry, is_sampler)
