"""Recognises formula steps, such as `X.fillna(X.median())` and `(X - X.mean()) / X.std()`."""

from dataclasses import dataclass, field

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    get_positional_arguments,
    get_string_value,
    get_subscript_index,
    get_unpacked_targets,
    is_constant,
)
from leakguard.fixes.steps.output_uses import is_output_use
from leakguard.fixes.steps.step_types import FormulaStep
from leakguard.fixes.steps.tables import has_same_columns, parse_column_selection

_STATISTIC_METHODS = ("mean", "median", "std", "var", "min", "max", "mode", "quantile")
_NUMPY_STATISTICS = {f"numpy.{nan}{name}" for name in _STATISTIC_METHODS for nan in ("", "nan")}
FILL_METHODS = ("fillna", "replace")
_ARITHMETIC_OPERATORS = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power)


def get_statistic_operand(program: ProgramIndex, call: Node | None) -> Expression | None:
    """Return the data of which `call` computes a statistic over rows, or None."""
    if not isinstance(call, cst.Call):
        return None
    options = [argument.value for argument in call.args]
    if program.get_library_name(call) in _NUMPY_STATISTICS and get_positional_arguments(call):
        operand: Expression | None = options.pop(0)
    else:
        operand = get_method_receiver(call, *_STATISTIC_METHODS)
    axis = get_keyword_argument(call, "axis") or (
        options[0] if options and get_callee_name(call) != "quantile" else None
    )
    if not all(map(is_constant, options)) or is_constant(axis, "1", "-1", '"columns"'):
        return None
    return operand


def unwrap_statistic(node: Expression) -> Expression:
    """Return `node` without any trailing `[0]`, `.iloc[0]` or `.values`."""
    while True:
        match node:
            case cst.Subscript(value=inner) if is_constant(get_subscript_index(node), "0"):
                node = inner
            case cst.Attribute(value=inner, attr=cst.Name("iloc" | "values")):
                node = inner
            case _:
                return node


def suggest_statistic_name(program: ProgramIndex, statistic: Expression) -> str:
    """Return a variable name for `statistic`, such as `age_median`."""
    call = unwrap_statistic(statistic)
    operand = get_statistic_operand(program, call)
    selection = parse_column_selection(program, operand)
    column = get_string_value(selection[1]) if selection else None
    function_name = get_callee_name(call) if isinstance(call, cst.Call) else "statistic"
    return f"{column.lower() if column and column.isascii() else 'train'}_{function_name}"


def parse_formula_step(program: ProgramIndex, call: Node | None) -> FormulaStep | None:
    """Return the formula step that uses the statistic `call`, or None."""
    if call is None or not (data := get_statistic_operand(program, call)):
        return None
    node, seen = _find_outermost_expression(program, call), set()
    while node not in seen and isinstance(node, cst.BaseExpression):
        seen.add(node)
        parser = _FormulaParser(program, data)
        if not parser.parse_term(node):
            return None
        if parser.data_terms:
            return parser.build_formula_step(node)
        name = program.find_target_name(node)
        reads = (
            [read for read in program.get_reads(name) if not is_output_use(program, read)]
            if name
            else []
        )
        if not reads:
            return None
        node = _find_outermost_expression(program, reads[0])
    return None


def _find_outermost_expression(program: ProgramIndex, node: Node) -> Node:
    while True:
        parent, call = program.get_parent(node), program.get_enclosing_call(node)
        if isinstance(parent, cst.BinaryOperation):
            node = parent
        elif call and get_method_receiver(call, *FILL_METHODS):
            return call
        elif isinstance(parent, cst.Subscript | cst.Attribute) and (
            unwrap_statistic(parent) is not parent
        ):
            node = parent
        else:
            return node


@dataclass(slots=True)
class _FormulaParser:
    program: ProgramIndex
    data: Expression
    data_terms: list[Expression] = field(default_factory=list)
    statistic_operands: list[Expression] = field(default_factory=list)
    statistics: list[Expression] = field(default_factory=list)
    bindings: list[cst.Name] = field(default_factory=list)

    def parse_term(self, node: Expression) -> bool:
        program = self.program
        if has_same_columns(program, node, self.data):
            self.data_terms.append(node)
            return True
        operand = get_statistic_operand(program, unwrap_statistic(node))
        if operand and has_same_columns(program, operand, self.data):
            self.statistic_operands.append(operand)
            self.statistics.append(node)
            return True
        match node:
            case cst.BinaryOperation(operator=operator) if isinstance(
                operator, _ARITHMETIC_OPERATORS
            ):
                return self.parse_term(node.left) and self.parse_term(node.right)
            case cst.Attribute(value=cst.BinaryOperation(), attr=cst.Name("values")):
                return self.parse_term(node.value)
            case cst.Call(args=args) if receiver := get_method_receiver(node, "fillna"):
                fill_value = get_argument(node, 0, "value")
                has_no_options = len(args) == (2 if get_keyword_argument(node, "inplace") else 1)
                return (
                    has_no_options
                    and fill_value is not None
                    and all(map(self.parse_term, (receiver, fill_value)))
                )
            case cst.Call(args=args) if receiver := get_method_receiver(node, "replace"):
                arguments = get_positional_arguments(node)
                has_no_options = len(arguments) == 2 and len(args) == (
                    3 if get_keyword_argument(node, "inplace") else 2
                )
                return has_no_options and all(map(self.parse_term, (receiver, *arguments)))
        is_nan = (program.get_qualified_name(node) or "").lower() == "numpy.nan"
        return is_nan or is_constant(node) or self._parse_variable(node)

    def _parse_variable(self, node: Expression) -> bool:
        binding = self.program.get_unique_binding(node)
        if binding is None or binding in self.bindings:
            return binding is not None
        value = self.program.get_assigned_value(binding)
        if value is None or is_constant(value):
            return value is not None
        self.bindings.append(binding)
        data_term_count = len(self.data_terms)
        return self.parse_term(value) and len(self.data_terms) == data_term_count

    def build_formula_step(self, node: Expression) -> FormulaStep | None:
        program = self.program
        definitions = sorted(
            {program.get_statement(name) for name in self.bindings}, key=program.get_start_offset
        )
        for definition in definitions:
            targets = get_unpacked_targets(definition)
            if not program.is_dominator(definition, node) or not set(targets) <= {*self.bindings}:
                return None
        for name in self.bindings:
            program.require_known_uses(name)
            for read in program.get_reads(name):
                is_internal = any(
                    program.is_ancestor_or_self(part, read) for part in (node, *definitions)
                )
                if not is_internal and not is_output_use(program, read):
                    raise program.create_other_use_error(read)
        inline_statistics = tuple(
            statistic
            for statistic in self.statistics
            if program.is_ancestor_or_self(node, statistic)
        )
        return FormulaStep(
            node,
            self.data_terms[0],
            (*self.data_terms, *self.statistic_operands),
            inline_statistics,
            tuple(definitions),
        )
