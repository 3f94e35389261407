"""Infers a table's container type and column names from the source code."""

from typing import Literal

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_callee_name,
    get_elements,
    get_keyword_argument,
    get_method_receiver,
    get_string_value,
    get_subscript_index,
    is_constant,
    normalise_source,
)

ContainerType = Literal["frame", "array"]

_FRAME_FACTORY_PREFIXES = (
    "pandas.read_",
    "pandas.DataFrame",
    "pandas.concat",
    "pandas.get_dummies",
)
_FRAME_METHODS = ("drop", "select_dtypes", "fillna", "dropna", "reset_index", "filter", "assign")
_ARRAY_METHODS = ("to_numpy", "toarray", "reshape")
_FRAME_ATTRIBUTES = frozenset(
    {"T", "values", "columns", "index", "loc", "iloc", "ix", "at", "iat", "shape", "size", "ndim"}
    | {"dtypes", "axes", "attrs", "empty", "flags", "plot", "style", "sparse"}
)
_MAX_RESOLUTION_DEPTH = 50


def infer_container_type(program: ProgramIndex, node: Expression) -> ContainerType | None:
    """Return whether `node` is a frame or an array, or None if that cannot be inferred."""
    for _ in range(_MAX_RESOLUTION_DEPTH):
        node = program.resolve_expression(node)
        name = program.get_library_name(node)
        if name.startswith(_FRAME_FACTORY_PREFIXES) or get_method_receiver(node, *_FRAME_METHODS):
            return "frame"
        if name.startswith(("sklearn.make_", "sklearn.load_")) and isinstance(node, cst.Call):
            return (
                "frame" if is_constant(get_keyword_argument(node, "as_frame"), "True") else "array"
            )
        if get_method_receiver(node, *_ARRAY_METHODS) or _is_new_array(program, node):
            return "array"
        match node:
            case cst.Attribute(attr=cst.Name("values")):
                return "array"
            case cst.Attribute(attr=cst.Name("loc" | "iloc")):
                return "frame"
            case cst.Attribute(value=inner, attr=cst.Name("data")) | cst.Subscript(value=inner):
                node = inner
            case cst.BinaryOperation(left=left, right=right):
                operand_types = {
                    infer_container_type(program, operand)
                    for operand in (left, right)
                    if not is_constant(operand)
                }
                return (
                    "frame"
                    if "frame" in operand_types
                    else operand_types.pop()
                    if len(operand_types) == 1
                    else None
                )
            case cst.Call() if receiver := get_method_receiver(node, "copy", "astype"):
                node = receiver
            case cst.Name() if (binding := program.get_unique_binding(node)) and (
                isinstance(assignment := program.get_binding_node(binding), cst.Assign)
                and program.get_library_name(assignment.value).startswith("sklearn.")
            ):
                node = assignment.value
            case _:
                return None
    return None


def _is_new_array(program: ProgramIndex, node: Expression) -> bool:
    if get_method_receiver(node, "fit_transform"):
        return not any(keyword in program.code for keyword in ("set_output", "transform_output"))
    match node:
        case cst.Call() if program.get_library_name(node).startswith("numpy."):
            is_array_factory = program.get_call_kind(node) in (
                "random",
                "blank",
                "source",
                "stack",
                "beside",
            )
            return is_array_factory or get_callee_name(node) in (
                "array",
                "asarray",
                "arange",
                "linspace",
            )
        case cst.Call(func=cst.Attribute(value=generator)):
            constructor_name = program.get_library_name(program.resolve_expression(generator))
            return constructor_name in ("numpy.default_rng", "numpy.RandomState")
    return False


def resolve_column_names(program: ProgramIndex, node: Expression | None) -> frozenset[str] | None:
    """Return the column names in `node`, if it resolves to a string or a list of strings."""
    if node is None:
        return None
    binding = program.get_unique_binding(node)
    if binding and any(map(program.can_mutate_value, program.get_reads(binding))):
        return None
    value = program.resolve_expression(node)
    if isinstance(value, cst.BinaryOperation) and isinstance(value.operator, cst.Add):
        operands = (value.left, value.right)
        if all(isinstance(program.resolve_expression(operand), cst.List) for operand in operands):
            left, right = (resolve_column_names(program, operand) for operand in operands)
            return left | right if left and right else None
    names = [
        get_string_value(program.resolve_expression(element))
        for element in get_elements(value) or [value]
    ]
    return None if None in names else frozenset(name for name in names if name)


def parse_column_selection(
    program: ProgramIndex, node: Node | None
) -> tuple[cst.Name, Expression] | None:
    """Return the frame and the key of `df[key]`, `df.loc[:, key]` or `df.key`."""
    match node:
        case cst.Subscript(value=cst.Name() as frame) if key := get_subscript_index(node):
            return frame, key
        case cst.Subscript(
            value=cst.Attribute(value=cst.Name() as frame, attr=cst.Name("loc")),
            slice=[
                cst.SubscriptElement(slice=cst.Slice(lower=None, upper=None, step=None)),
                cst.SubscriptElement(slice=cst.Index(value=key)),
            ],
        ):
            return frame, key
        case cst.Attribute(value=cst.Name() as frame, attr=name) if _is_column_attribute(
            program, node
        ):
            return frame, cst.SimpleString(f'"{name.value}"')
    return None


def parse_positional_selection(node: Node | None) -> tuple[cst.Name, Node] | None:
    """Return the table and the key of `X[:, key]` or `df.iloc[:, key]`."""
    match node:
        case cst.Subscript(
            value=(cst.Name() as table)
            | cst.Attribute(value=cst.Name() as table, attr=cst.Name("iloc")),
            slice=[rows, key],
        ) if normalise_source(rows.slice) == ":":
            return table, key.slice
    return None


def is_column_list(program: ProgramIndex, key: Expression) -> bool:
    """Return whether `key` is known to be a list of columns, and not a row mask."""
    value = program.resolve_expression(key)
    if get_elements(value):
        return resolve_column_names(program, value) is not None
    if isinstance(value, cst.ListComp):
        return is_column_list(program, value.for_in.iter)
    if isinstance(value, cst.Call) and get_callee_name(value) == "list" and value.args:
        return is_column_list(program, value.args[0].value)
    while inner := get_method_receiver(value, "tolist", "to_list", "drop", "difference") or (
        value.value if isinstance(value, cst.Subscript) else None
    ):
        value = inner
    return isinstance(value, cst.Attribute) and value.attr.value == "columns"


def find_excluded_columns(program: ProgramIndex, key: Expression) -> frozenset[str]:
    """Return the columns that `key`, such as `df.columns.drop("label")`, is known to exclude."""
    match program.resolve_expression(key):
        case cst.Call(args=[argument]) as call if get_method_receiver(call, "drop", "difference"):
            return resolve_column_names(program, argument.value) or frozenset()
        case cst.ListComp(
            elt=cst.Name(item),
            for_in=cst.CompFor(
                ifs=[cst.CompIf(test=cst.Comparison(cst.Name(tested_name), [comparison]))]
            ),
        ) if item == tested_name and isinstance(comparison.operator, cst.NotEqual | cst.NotIn):
            return resolve_column_names(program, comparison.comparator) or frozenset()
    return frozenset()


def _is_column_attribute(program: ProgramIndex, node: cst.Attribute) -> bool:
    name, parent = node.attr.value, program.get_parent(node)
    is_called = isinstance(parent, cst.Call) and parent.func is node
    return not (is_called or name in _FRAME_ATTRIBUTES or program.catalog.get_method_entry(name))


def has_same_columns(program: ProgramIndex, first: Expression, second: Expression) -> bool:
    """Return whether `first` and `second` have equal source, treating `df.age` as `df["age"]`."""
    left, right = parse_column_selection(program, first), parse_column_selection(program, second)
    if left and right:
        return list(map(normalise_source, left)) == list(map(normalise_source, right))
    return program.render_source(first).strip("()") == program.render_source(second).strip("()")


def get_dropped_columns(program: ProgramIndex, call: cst.Call) -> frozenset[str] | None:
    """Return the names of the columns that `call`, a call of `drop`, removes."""
    if is_constant(get_argument(call, 1, "axis"), "1", '"columns"'):
        return resolve_column_names(program, get_argument(call, 0, "labels", "columns"))
    return (
        None
        if get_keyword_argument(call, "index")
        else resolve_column_names(program, get_keyword_argument(call, "columns"))
    )
