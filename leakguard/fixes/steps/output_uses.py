"""Finds output uses, which only print or plot a value and so can keep reading the original one."""

import re
from dataclasses import dataclass, field

import libcst as cst

from leakguard.catalog.methods import PRINT_CALLS, REFIT_METHODS, RESAMPLE_METHODS
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Node,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    get_string_value,
    get_subscript_index,
    get_unpacked_targets,
    is_in_place,
    walk_tree,
)
from leakguard.fixes.steps.estimators import find_fitted_uses

_PLOT_METHODS = ("plot", "scatter", "hist", "bar", "barh", "imshow", "boxplot", "set_title")
_PLOTTING_PREFIXES = ("matplotlib.", "pylab.", "seaborn.", "plotly.", "missingno.")
_PURE_LIBRARY_PREFIXES = ("numpy.", "pandas.", "collections.", "scipy.")
_PURE_BUILTINS = frozenset(
    {"len", "list", "tuple", "set", "dict", "zip", "enumerate", "range", "sorted", "type", "str"}
    | {"sum", "min", "max", "abs", "round", "int", "float", "any", "all", "repr", "format", "join"}
)
_NON_OUTPUT_CALL_PATTERN = re.compile(
    r"predict|score$|save|dump|tofile|to_(?!numpy|frame|list|dict|string|markdown|numeric)"
)
_TRANSFORMER_METHODS = RESAMPLE_METHODS | {"fit", "transform", "fit_transform"}


def find_output_statements(program: ProgramIndex, use: Node) -> list[Node] | None:
    """Return the statements through which `use` is output, or None if it has any other effect."""
    tracer = _OutputUseTracer(program)
    return tracer.statements if tracer.is_output_only(use) else None


def is_output_use(program: ProgramIndex, use: Node) -> bool:
    return find_output_statements(program, use) is not None


def is_output_with_model(program: ProgramIndex, use: Node, evaluation: Node) -> bool:
    """Return whether `use` is output with a value that may depend on `evaluation` or a model."""
    evaluation_offset = program.get_start_offset(program.get_statement(evaluation))
    for statement in find_output_statements(program, use) or ():
        is_later = program.get_end_offset(statement) > evaluation_offset or (
            program.get_enclosing_function(statement)
            is not program.get_enclosing_function(evaluation)
        )
        items = (
            node
            for node in (use, *program.iter_ancestors(use))
            if _is_print_argument(program, node)
        )
        output = (
            next(items, statement) if program.is_ancestor_or_self(statement, use) else statement
        )
        for name in program.find_free_variables(output) if is_later else ():
            is_fitted = any(
                program.get_method_call(occurrence, *REFIT_METHODS)
                for occurrence in program.get_occurrences(name.value)
            )
            bindings = (
                binding
                for binding in program.find_reaching_bindings(name)
                if not program.get_imported_name(binding)
            )
            if is_fitted or any(
                program.get_start_offset(binding) >= evaluation_offset for binding in bindings
            ):
                return True
    return False


def _is_print_argument(program: ProgramIndex, node: Node) -> bool:
    """Return whether `node` is an argument of a print or `format` call, or an f-string field."""
    call = program.get_enclosing_call(node)
    is_item = call is not None and get_callee_name(call) in (*PRINT_CALLS, "format")
    return is_item or isinstance(program.get_parent(node), cst.FormattedStringExpression)


@dataclass(slots=True)
class _OutputUseTracer:
    program: ProgramIndex
    statements: list[Node] = field(default_factory=list)
    visited: set[Node] = field(default_factory=set)

    def is_output_only(self, use: Node) -> bool:
        program = self.program
        if use in self.visited:
            return True
        self.visited.add(use)
        # An alias is traced below, so it does not count as a mutation.
        if (
            isinstance(use, cst.Name)
            and program.can_mutate_value(use)
            and not program.is_aliased(use)
        ):
            return False
        self.statements.append(statement := program.get_statement(use))
        node = use
        for ancestor in program.iter_ancestors(use):
            if ancestor is statement:
                break
            if isinstance(ancestor, cst.Call) and _is_output_call(program, ancestor):
                return True
            if not self._can_propagate_value(ancestor, node):
                return False
            node = ancestor
        if isinstance(statement, cst.For):
            return self._has_output_only_targets(statement.target)
        targets = get_unpacked_targets(statement)
        return isinstance(statement, cst.Expr) or (
            bool(targets) and self._has_output_only_targets(*targets)
        )

    def _can_propagate_value(self, outer: Node, inner: Node) -> bool:
        if isinstance(outer, cst.Call):
            return self._is_pure_call(outer, inner)
        if isinstance(outer, cst.CompFor):
            return self._has_output_only_targets(outer.target)
        return not isinstance(outer, cst.NamedExpr | cst.Yield | cst.Lambda | cst.AssignTarget)

    def _has_output_only_targets(self, *targets: Node) -> bool:
        program = self.program
        if any(
            isinstance(node, cst.Subscript | cst.Attribute)
            for target in targets
            for node in walk_tree(target)
        ):
            return False
        for name in (
            node for target in targets for node in walk_tree(target) if isinstance(node, cst.Name)
        ):
            program.require_known_uses(name)
            is_new = isinstance(program.get_assigned_value(name), cst.Call)
            reads = (
                read
                for read in program.get_reads(name)
                if not (is_new and _is_column_assignment(program, read))
            )
            if not all(map(self.is_output_only, reads)):
                return False
        return True

    def _is_pure_call(self, call: cst.Call, inner: Node) -> bool:
        """Return whether `call` uses `inner` only to compute its result, without side effects."""
        program, callee_name = self.program, get_callee_name(call)
        if _NON_OUTPUT_CALL_PATTERN.match(callee_name) or get_keyword_argument(call, "out", "copy"):
            return False
        if inner is call.func:
            return callee_name not in REFIT_METHODS and not is_in_place(call)
        if estimator := get_method_receiver(call, *_TRANSFORMER_METHODS):
            if program.get_call_kind(program.find_constructor_call(estimator)) not in (
                "transformer",
                "sampler",
            ):
                return False
            return all(
                _is_pipeline_step(program, use) or self.is_output_only(use)
                for use in find_fitted_uses(program, call)
            )
        is_builtin = callee_name in _PURE_BUILTINS and not program.get_unique_binding(call.func)
        return is_builtin or program.get_library_name(call).startswith(_PURE_LIBRARY_PREFIXES)


def _is_output_call(program: ProgramIndex, call: cst.Call) -> bool:
    name, callee_name = program.get_library_name(call), get_callee_name(call)
    if name.startswith(_PLOTTING_PREFIXES):
        return not callee_name.endswith("save")
    is_user_function = any(
        function.name.value == callee_name for function in program.find_nodes(cst.FunctionDef)
    )
    return callee_name in (*PRINT_CALLS, *_PLOT_METHODS) and not is_user_function


def _is_column_assignment(program: ProgramIndex, frame: cst.Name) -> bool:
    """Return whether `frame` is the target in `frame["class"] = y` or `frame.columns = names`."""
    column = program.get_subscript(frame)
    target = (
        column
        if get_string_value(get_subscript_index(column))
        else program.get_attribute_access(frame, "columns")
    )
    return target is not None and isinstance(program.get_parent(target), cst.AssignTarget)


def _is_pipeline_step(program: ProgramIndex, estimator: Node) -> bool:
    return any(
        program.get_call_kind(ancestor) == "pipeline"
        for ancestor in program.iter_ancestors(estimator)
    )
