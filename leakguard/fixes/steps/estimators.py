"""Checks that a transformer supports unseen rows, and finds the uses of its fitted state."""

from collections.abc import Iterator

import libcst as cst

from leakguard.catalog import Entry
from leakguard.catalog.methods import REFIT_METHODS
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    is_constant,
    walk_tree,
)
from leakguard.fixes.errors import RepairDeclinedError

_TRANSFORMER_KINDS = ("transformer", "sampler", "pipeline", "union")
_CLONING_KINDS = ("clone", "cross_predict", "cross_validate", "search")


def iter_component_calls(program: ProgramIndex, node: Expression) -> Iterator[cst.Call]:
    """Yield every call involved in constructing the estimator `node`, following variables."""
    pending, seen = [node], set()
    while pending:
        value = pending.pop()
        receiver = get_method_receiver(value, "fit")
        for descendant in (value, *walk_tree(receiver)) if receiver else walk_tree(value):
            if descendant not in seen:
                seen.add(descendant)
                if isinstance(descendant, cst.Call):
                    yield descendant
                elif isinstance(descendant, cst.Name) and program.is_read(descendant):
                    pending += filter(
                        None,
                        map(program.get_assigned_value, program.find_reaching_bindings(descendant)),
                    )


def iter_model_calls(program: ProgramIndex, model: Expression) -> Iterator[cst.Call]:
    """Yield the calls that construct `model`, or the collection that a loop takes it from."""
    binding = program.get_unique_binding(model)
    loop = program.get_binding_node(binding) if binding else None
    if isinstance(loop, cst.For | cst.CompFor):
        model = get_method_receiver(loop.iter, "items", "values") or loop.iter
    calls = iter_component_calls(program, model)
    return (call for call in calls if not get_method_receiver(call, "fit"))


def require_movable_class(program: ProgramIndex, estimator: Expression) -> tuple[str, Entry]:
    """Return the class name and catalog entry of the transformer `estimator`.

    Decline unless it can be refitted and applied to unseen rows.
    """
    constructor = program.find_constructor_call(estimator)
    entry = program.get_catalog_entry(constructor)
    if constructor is None or entry is None:
        raise RepairDeclinedError(
            f"cannot resolve {program.format_snippet(estimator)} to a class in the catalog"
        )
    if entry.kind not in _TRANSFORMER_KINDS and entry.learns != "selection":
        raise RepairDeclinedError(f"{program.format_snippet(estimator)} is not a transformer")
    for call in iter_component_calls(program, constructor):
        _require_unseen_row_support(program, call)
    return program.get_library_name(constructor), entry


def require_transform_support(program: ProgramIndex, estimator: Expression) -> None:
    """Decline unless `estimator` can transform unseen rows.

    Unlike in `require_movable_class`, it may be a parameter or the result of a function in this
    file. In that case, every transformer in the file is checked.
    """
    constructor = program.find_constructor_call(estimator)
    function_names = {function.name.value for function in program.find_nodes(cst.FunctionDef)}
    if constructor and get_callee_name(constructor) not in function_names:
        require_movable_class(program, estimator)
        return
    for call in program.find_nodes(cst.Call):
        if program.get_call_kind(call) == "transformer":
            _require_unseen_row_support(program, call)


def _require_unseen_row_support(program: ProgramIndex, call: cst.Call) -> None:
    name = program.get_library_name(call).rpartition(".")[2]
    entry = program.get_catalog_entry(call)
    if entry and entry.transductive:
        raise RepairDeclinedError(f"`{name}` cannot transform rows that it was not fitted on")
    policy = get_keyword_argument(call, "handle_unknown")
    if entry and (is_constant(policy, '"error"') if policy else entry.rejects_unknown):
        raise RepairDeclinedError(
            f"`{name}` may fail on a category that occurs only in the held-out rows;"
            " set `handle_unknown`"
        )
    if (
        get_keyword_argument(call, "prefit")
        or program.get_call_kind(call) == "frozen"
        or get_method_receiver(call, "fit")
    ):
        raise RepairDeclinedError(f"{program.format_snippet(call)} relies on an earlier fit")
    if is_constant(get_keyword_argument(call, "copy"), "False"):
        raise RepairDeclinedError(f"{program.format_snippet(call)} mutates its input in place")
    if not is_constant(get_keyword_argument(call, "warm_start") or cst.Name("False"), "False"):
        raise RepairDeclinedError(
            f"{program.format_snippet(call)} keeps state between fits (`warm_start`)"
        )


def find_fit_calls(program: ProgramIndex, estimator: Expression) -> list[cst.Call]:
    calls = (
        program.get_method_call(use, *REFIT_METHODS) for use in program.find_object_uses(estimator)
    )
    return [call for call in calls if call]


def find_transform_results(program: ProgramIndex, fit: cst.Call) -> list[Expression]:
    """Return the calls that transform data with the state that `fit` sets, or use it otherwise."""
    results = [
        program.get_method_call(use, "transform") or use
        for use in find_fitted_uses(program, fit)
        if program.get_method_call(use, "transform") or not program.get_attribute_access(use)
    ]
    return [fit, *results] if get_method_receiver(fit, "fit_transform") else results


def _is_stored(program: ProgramIndex, use: Node) -> bool:
    """Return whether `use` may store a reference to an estimator for later reads."""
    is_cloned = program.get_call_kind(program.get_enclosing_call(use)) in _CLONING_KINDS
    return not is_cloned and not program.get_attribute_access(use)


def find_fitted_uses(program: ProgramIndex, fit: cst.Call) -> list[Expression]:
    """Return the uses of the estimator that may observe the state that `fit` sets."""
    estimator = get_method_receiver(fit, *REFIT_METHODS)
    if estimator is None:
        return []
    refits = [call for call in find_fit_calls(program, estimator) if call is not fit]

    def can_observe_fit(use: Node) -> bool:
        is_later = program.get_end_offset(use) >= program.get_end_offset(fit)
        if isinstance(use, cst.Name) and (
            program.get_enclosing_function(use) is not program.get_enclosing_function(fit)
        ):
            return True
        if not is_later and _is_stored(program, use):
            return True
        if not is_later and not any(
            program.is_ancestor_or_self(loop, use) for loop in program.get_enclosing_loops(fit)
        ):
            return False
        return not any(
            (refit is use or program.is_dominator(refit, use))
            and (not is_later or program.get_end_offset(refit) > program.get_end_offset(fit))
            for refit in refits
        )

    uses = program.find_object_uses(estimator)
    return [
        use
        for use in uses
        if not program.get_method_call(use, *REFIT_METHODS) and can_observe_fit(use)
    ]
