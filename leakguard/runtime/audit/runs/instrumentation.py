"""Rewrites calls, operators, attributes, subscripts and loops into calls of the hooks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst
import libcst.matchers as match

from leakguard.parsing import ParsedCell, SourceFile
from leakguard.runtime.audit.shadow.sites import HOOKS_NAME, InstrumentationSite, LoopMetadata

_OPERATOR_NAMES = {
    "Add": "add", "Subtract": "sub", "Multiply": "mul", "Divide": "truediv", "Modulo": "mod",
    "FloorDivide": "floordiv", "Power": "pow", "MatrixMultiply": "matmul", "BitAnd": "and",
    "BitOr": "or", "BitXor": "xor", "LeftShift": "lshift", "RightShift": "rshift",
    "Equal": "eq", "NotEqual": "ne", "LessThan": "lt", "LessThanEqual": "le",
    "GreaterThan": "gt", "GreaterThanEqual": "ge", "Minus": "neg", "Plus": "pos",
    "BitInvert": "invert",
}  # fmt: skip
_MAX_SITES_PER_CELL = 1 << 22
_SCOPE_DEPENDENT_MATCHER = match.NamedExpr() | match.Await() | match.Yield() | match.Asynchronous()
_LOOP_EXIT_MATCHER = match.Break() | match.Return() | match.Yield() | match.Await()
_BACKWARD_CALL_MATCHER = match.Call(match.Attribute(attr=match.Name("backward")))
_FIT_CALL_MATCHER = match.Call(
    match.Attribute(attr=match.Name(match.MatchRegex(r"(partial_)?fit(_\w+)?")))
)


@dataclass(frozen=True)
class InstrumentedCell:
    code: str
    sites: dict[int, InstrumentationSite]


def instrument_cell(source: SourceFile, cell: ParsedCell) -> InstrumentedCell:
    first_site_id = (
        zlib.crc32(f"{source.path}:{cell.number}".encode(errors="replace")) * _MAX_SITES_PER_CELL
    )
    transformer = _HookTransformer(first_site_id, _find_displayed_statement(cell))
    code = cell.tree.visit(transformer).code
    locations = source.locate_nodes(cell, {node for node, _, _ in transformer.sites})
    sites = {
        site_id: InstrumentationSite(site_id, locations[node], name, loop)
        for site_id, (node, name, loop) in enumerate(transformer.sites, first_site_id)
    }
    return InstrumentedCell(code, sites)


def _find_displayed_statement(cell: ParsedCell) -> cst.CSTNode | None:
    """Return the statement whose value a notebook would display, or None."""
    last = cell.tree.body[-1] if cell.number and cell.tree.body else None
    return last.body[-1] if isinstance(last, cst.SimpleStatementLine) else None


def _build_hook_call(name: str, *arguments: cst.BaseExpression) -> cst.Call:
    function = cst.Attribute(cst.Name(HOOKS_NAME), cst.Name(name))
    # The outer parentheses replace any that the original needed around its line breaks.
    return cst.Call(
        function,
        [cst.Arg(_add_parentheses(argument)) for argument in arguments],
        **_create_parentheses(),
    )


def _create_parentheses() -> dict[str, Any]:
    return {"lpar": [cst.LeftParen()], "rpar": [cst.RightParen()]}


def _add_parentheses(node: cst.BaseExpression) -> cst.BaseExpression:
    return node if node.lpar else node.with_changes(**_create_parentheses())


def _build_key_expression(node: cst.Subscript) -> cst.Subscript:
    key_builder = cst.Attribute(cst.Name(HOOKS_NAME), cst.Name("key_builder"))
    return cst.Subscript(key_builder, node.slice, node.lbracket, node.rbracket)


def _get_operator_name(node: cst.CSTNode) -> str | None:
    return _OPERATOR_NAMES.get(type(node).__name__.removesuffix("Assign"))


def _is_name_mangled(node: cst.Attribute) -> bool:
    """Return whether `node` is like `self.__x`, which is mangled and so cannot use `getattr`."""
    return node.attr.value.startswith("__") and not node.attr.value.endswith("__")


def _analyze_loop(loop: cst.For) -> LoopMetadata:
    augmented_assignments: list[Any] = [
        *match.findall(loop.body, match.AugAssign(match.Name(), match.AddAssign()))
    ]
    accumulator_names = {assignment.target.value for assignment in augmented_assignments}
    addition = match.BinaryOperation(left=match.Name(), operator=match.Add())
    plain_assignments: Sequence[Any] = match.findall(
        loop.body, match.Assign([match.AssignTarget(match.Name())], addition)
    )
    accumulator_names |= {
        assignment.value.left.value
        for assignment in plain_assignments
        if assignment.targets[0].target.deep_equals(assignment.value.left)
    }
    is_replayable = not (
        loop.orelse or match.findall(loop.body, _LOOP_EXIT_MATCHER | _FIT_CALL_MATCHER)
    )
    is_training = any(
        match.findall(statement, _BACKWARD_CALL_MATCHER)
        for statement in loop.body.body
        if isinstance(statement, cst.SimpleStatementLine)
    )
    has_append = bool(match.findall(loop.body, match.Attribute(attr=match.Name("append"))))
    return LoopMetadata(
        frozenset(accumulator_names),
        is_replayable and not is_training,
        _is_used_as_index(loop.target, loop.body),
        is_training,
        _find_windowed_names(loop.target, loop.body) if has_append else (),
    )


def _find_windowed_names(loop_target: cst.CSTNode, body: cst.CSTNode) -> tuple[str, ...]:
    """Return the variables that `body` slices at a constant offset from `loop_target`."""
    if not isinstance(loop_target, cst.Name):
        return ()
    names = []
    for subscript in match.findall(body, match.Subscript()):
        assert isinstance(subscript, cst.Subscript)
        key, table = subscript.slice[0].slice, subscript.value
        while isinstance(table, cst.Attribute | cst.Subscript):
            table = table.value
        if (
            isinstance(table, cst.Name)
            and isinstance(key, cst.Slice)
            and key.lower
            and key.upper
            and match.findall(key, match.Name(loop_target.value))
            and not match.findall(key, match.Multiply())
        ):
            names.append(table.value)
    return tuple(names)


def _is_used_as_index(loop_target: cst.CSTNode, body: cst.CSTNode) -> bool:
    """Return whether `body` uses `loop_target` in a subscript, as in `X[i]`."""
    if not isinstance(loop_target, cst.Name):
        return False
    subscripts: Sequence[Any] = match.findall(body, match.Subscript())
    return any(
        match.findall(subscript.slice[0], match.Name(loop_target.value)) for subscript in subscripts
    )


class _HookTransformer(cst.CSTTransformer):
    def __init__(self, first_site_id: int, displayed_statement: cst.CSTNode | None) -> None:
        self.sites: list[tuple[cst.CSTNode, str, LoopMetadata | None]] = []
        self._first_site_id = first_site_id
        self._displayed_statement = displayed_statement
        self._store_targets: set[cst.CSTNode] = set()
        self._deferred_nodes: set[cst.CSTNode] = set()

    def _register_site(
        self, node: cst.CSTNode, name: str = "", loop: LoopMetadata | None = None
    ) -> cst.Integer:
        self.sites.append((node, name, loop))
        return cst.Integer(str(self._first_site_id + len(self.sites) - 1))

    def _record_store_target(self, target: cst.CSTNode) -> None:
        self._store_targets.add(target)
        if isinstance(target, cst.Tuple | cst.List):
            for element in target.elements:
                self._store_targets.add(element)
                self._record_store_target(element.value)

    def on_visit(self, node: cst.CSTNode) -> bool:
        match node:
            case cst.Import() | cst.ImportFrom() | cst.LazyImport() | cst.LazyImportFrom():
                return False
            case cst.Annotation() | cst.MatchPattern():
                return False
            case cst.AssignTarget() | cst.AnnAssign() | cst.For() | cst.CompFor() | cst.Del():
                self._record_store_target(node.target)
            case cst.AsName():
                self._record_store_target(node.name)
            case cst.AugAssign():
                self._deferred_nodes.add(node.target)
            case cst.Call(func=cst.Attribute() as method):
                self._deferred_nodes.add(method)
        return True

    def leave_Attribute(self, original: cst.Attribute, node: cst.Attribute) -> cst.BaseExpression:
        if original in self._deferred_nodes or _is_name_mangled(node):
            return node
        site = self._register_site(original, node.attr.value)
        if original in self._store_targets:
            return node.with_changes(value=_build_hook_call("wrap_target", site, node.value))
        return _build_hook_call("get_attribute", site, node.value)

    def leave_Subscript(self, original: cst.Subscript, node: cst.Subscript) -> cst.BaseExpression:
        if original in self._deferred_nodes:
            return node
        if original in self._store_targets:
            return node.with_changes(
                value=_build_hook_call("wrap_target", self._register_site(original), node.value)
            )
        return _build_hook_call(
            "get_item", self._register_site(original), node.value, _build_key_expression(node)
        )

    def leave_Call(self, original: cst.Call, node: cst.Call) -> cst.BaseExpression:
        callee = node.func
        if not isinstance(original.func, cst.Attribute) or _is_name_mangled(original.func):
            return node.with_changes(
                func=_build_hook_call("wrap_function", self._register_site(original), callee)
            )
        assert isinstance(callee, cst.Attribute)
        site = self._register_site(original, callee.attr.value)
        return node.with_changes(func=_build_hook_call("wrap_method", site, callee.value))

    def leave_Arg(self, original: cst.Arg, node: cst.Arg) -> cst.Arg:
        if node.star != "*":
            return node
        return node.with_changes(
            value=_build_hook_call("wrap_iterable", self._register_site(original.value), node.value)
        )

    def leave_BinaryOperation(
        self, original: cst.BinaryOperation, node: cst.BinaryOperation
    ) -> cst.BaseExpression:
        site = self._register_site(original, f"__{_get_operator_name(node.operator)}__")
        return _build_hook_call("apply_operator", site, node.left, node.right)

    def leave_Comparison(
        self, original: cst.Comparison, node: cst.Comparison
    ) -> cst.BaseExpression:
        name = _get_operator_name(node.comparisons[0].operator)
        if name is None or len(node.comparisons) > 1:
            return node
        site = self._register_site(original, f"__{name}__")
        return _build_hook_call("apply_operator", site, node.left, node.comparisons[0].comparator)

    def leave_UnaryOperation(
        self, original: cst.UnaryOperation, node: cst.UnaryOperation
    ) -> cst.BaseExpression:
        name = _get_operator_name(node.operator)
        if name is None or isinstance(node.expression, cst.BaseNumber):
            return node
        return _build_hook_call(
            "apply_operator", self._register_site(original, f"__{name}__"), node.expression
        )

    def leave_AugAssign(self, original: cst.AugAssign, node: Any) -> cst.BaseSmallStatement:
        target, site = (
            node.target,
            self._register_site(original, f"__i{_get_operator_name(node.operator)}__"),
        )
        if isinstance(target, cst.Subscript):
            return cst.Expr(
                _build_hook_call(
                    "update_item", site, target.value, _build_key_expression(target), node.value
                )
            )
        new_value = _build_hook_call("apply_operator", site, target, node.value)
        return cst.Assign(
            [cst.AssignTarget(self._rewrite_target(original.target, target))], new_value
        )

    def _rewrite_target(self, original: cst.CSTNode, target: Any) -> Any:
        if not isinstance(target, cst.Attribute) or _is_name_mangled(target):
            return target
        site = self._register_site(original, target.attr.value)
        return target.with_changes(value=_build_hook_call("wrap_target", site, target.value))

    def leave_Assign(self, original: cst.Assign, node: cst.Assign) -> cst.BaseSmallStatement:
        is_unpacking = any(
            isinstance(target.target, cst.Tuple | cst.List) for target in node.targets
        )
        if not is_unpacking or len(node.targets) > 1:
            return node
        return node.with_changes(
            value=_build_hook_call("wrap_iterable", self._register_site(original.value), node.value)
        )

    def leave_Expr(self, original: cst.Expr, node: cst.Expr) -> cst.BaseSmallStatement:
        if original is not self._displayed_statement:
            return node
        return node.with_changes(
            value=_build_hook_call("record_output", self._register_site(original.value), node.value)
        )

    def leave_For(self, original: cst.For, node: cst.For) -> cst.BaseStatement:
        if node.asynchronous:
            return node
        site = self._register_site(original.iter, loop=_analyze_loop(original))
        inner = node.with_changes(iter=_build_hook_call("pop_loop_iterable"), leading_lines=())
        return cst.With(
            [cst.WithItem(_build_hook_call("enter_loop", site, node.iter))],
            cst.IndentedBlock([inner]),
        )

    def leave_CompFor(self, original: cst.CompFor, node: cst.CompFor) -> cst.CompFor:
        return node.with_changes(
            iter=_build_hook_call("wrap_iterable", self._register_site(original.iter), node.iter)
        )

    def leave_ListComp(self, original: cst.ListComp, node: cst.ListComp) -> cst.BaseExpression:
        return self._rewrite_comprehension(original, node)

    def leave_GeneratorExp(
        self, original: cst.GeneratorExp, node: cst.GeneratorExp
    ) -> cst.BaseExpression:
        return self._rewrite_comprehension(original, node)

    def _rewrite_comprehension(self, original: Any, node: Any) -> cst.BaseExpression:
        """Wrap the comprehension in a lambda of its first iterable, for replay on shadow values."""
        if match.findall(original, _SCOPE_DEPENDENT_MATCHER):
            return _add_parentheses(node)
        items = cst.Name(f"{HOOKS_NAME}items")
        body = _add_parentheses(node.with_changes(for_in=node.for_in.with_changes(iter=items)))
        function = cst.Lambda(cst.Parameters([cst.Param(items)]), body)
        has_fit_call = bool(match.findall(original, _FIT_CALL_MATCHER))
        loop = LoopMetadata(
            is_replayable=not has_fit_call,
            uses_index=_is_used_as_index(original.for_in.target, original),
            windowed_names=_find_windowed_names(original.for_in.target, original),
        )
        iterable = node.for_in.iter.args[1].value
        return _build_hook_call(
            "evaluate_comprehension", self._register_site(original, loop=loop), function, iterable
        )

    def leave_FormattedString(
        self, original: cst.FormattedString, node: cst.FormattedString
    ) -> cst.BaseExpression:
        parts: list[cst.BaseFormattedStringContent] = []
        for original_part, part in zip(original.parts, node.parts, strict=True):
            if isinstance(original_part, cst.FormattedStringExpression):
                parts += self._rewrite_format_field(original, original_part, part)
            else:
                parts.append(part)
        return node.with_changes(parts=parts)

    def _rewrite_format_field(
        self, string: cst.CSTNode, original_part: cst.FormattedStringExpression, part: Any
    ) -> list[cst.BaseFormattedStringContent]:
        recorded_part = part.with_changes(
            expression=_build_hook_call(
                "record_output", self._register_site(string), part.expression
            )
        )
        if original_part.equal is None:
            return [recorded_part]
        # `{x=}` prints its own source text, which must be the original, not the instrumented one.
        pieces = (
            original_part.whitespace_before_expression,
            original_part.expression,
            original_part.equal,
        )
        text = "".join(cst.Module([]).code_for_node(piece) for piece in pieces)
        conversion = part.conversion or (None if part.format_spec else "r")
        return [
            cst.FormattedStringText(text.replace("{", "{{").replace("}", "}}")),
            recorded_part.with_changes(equal=None, conversion=conversion),
        ]
