"""Queries on a single node that do not depend on the rest of the file."""

import dataclasses
from collections.abc import Iterator
from functools import cache

import libcst as cst

Node = cst.CSTNode
Expression = cst.BaseExpression

_FORMATTING_FIELDS = (
    "whitespace",
    "lpar",
    "rpar",
    "comma",
    "lbrac",
    "rbrac",
    "leading_lines",
    "dot",
    "equal",
)
_EMPTY_MODULE = cst.Module([])


@cache
def _get_child_fields(node_type: type[Node]) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(node_type))
    return tuple(
        name for name in names if not any(fragment in name for fragment in _FORMATTING_FIELDS)
    )


def iter_children(node: Node) -> Iterator[Node]:
    """Yield the children of `node` except formatting nodes, much faster than `node.children`."""
    for name in _get_child_fields(type(node)):
        value = getattr(node, name)
        values = value if isinstance(value, list | tuple) else (value,)
        yield from (child for child in values if isinstance(child, Node))


def walk_tree(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += iter_children(current)


def get_string_value(node: Node | None) -> str | None:
    value = node.evaluated_value if isinstance(node, cst.SimpleString) else None
    return value if isinstance(value, str) else None


def is_constant(node: Node | None, *sources: str) -> bool:
    """Return whether `node` is a literal or, if `sources` are given, is written as one of them."""
    if sources:
        return node is not None and normalise_source(node) in sources
    if isinstance(node, cst.UnaryOperation):
        return is_constant(node.expression)
    if isinstance(node, cst.Name):
        return node.value in ("True", "False", "None")
    return isinstance(node, cst.BaseNumber | cst.SimpleString)


def normalise_source(node: Node) -> str:
    """Return the source of `node` without whitespace, and with double quotes only."""
    return "".join(_EMPTY_MODULE.code_for_node(node).replace("'", '"').split())


def get_method_receiver(node: Node | None, *names: str) -> Expression | None:
    """Return the receiver if `node` calls a method in `names`, otherwise None."""
    match node:
        case cst.Call(func=cst.Attribute(value=receiver, attr=name)) if name.value in names:
            return receiver
    return None


def get_callee_name(call: cst.Call) -> str:
    """Return the unqualified name of the function or method that `call` invokes."""
    function = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return function.value if isinstance(function, cst.Name) else ""


def get_positional_arguments(call: cst.Call) -> list[Expression]:
    return [argument.value for argument in call.args if not argument.keyword and not argument.star]


def get_keyword_argument(call: cst.Call, *names: str) -> Expression | None:
    values = (
        argument.value
        for argument in call.args
        if argument.keyword and argument.keyword.value in names
    )
    return next(values, None)


def get_argument(call: cst.Call, index: int, *names: str) -> Expression | None:
    arguments = get_positional_arguments(call)
    return arguments[index] if index < len(arguments) else get_keyword_argument(call, *names)


def has_starred_argument(call: cst.Call) -> bool:
    return any(argument.star for argument in call.args)


def is_in_place(call: cst.Call) -> bool:
    flag = get_keyword_argument(call, "inplace")
    return flag is not None and not is_constant(flag, "False")


def get_subscript_index(node: Node | None) -> Expression | None:
    """Return `i` in `x[i]`."""
    match node:
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=value))]):
            return value
    return None


def get_root_expression(node: Node) -> Node:
    """Return `x` in `x.a[0].b()`."""
    while isinstance(node, cst.Attribute | cst.Subscript | cst.Call):
        node = node.func if isinstance(node, cst.Call) else node.value
    return node


def get_elements(node: Node | None) -> list[Expression] | None:
    """Return the elements of a list or tuple literal that has no starred element."""
    if isinstance(node, cst.List | cst.Tuple) and all(
        isinstance(element, cst.Element) for element in node.elements
    ):
        return [element.value for element in node.elements]
    return None


def get_unpacked_targets(statement: Node | None) -> list[Expression]:
    """Return the target of a simple assignment, or its elements if it is a tuple or list."""
    target = get_assignment_target(statement)
    return (get_elements(target) or [target]) if target else []


def get_assignment_target(statement: Node | None) -> Expression | None:
    """Return the target of an assignment that has exactly one, otherwise None."""
    match statement:
        case cst.Assign(targets=[assign_target]):
            return assign_target.target
        case cst.AnnAssign(value=cst.BaseExpression()):
            return statement.target
    return None
