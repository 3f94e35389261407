"""Assignment to and deletion of any target."""

import libcst as cst

from leakguard.analysis.interpreter.attributes import set_attribute
from leakguard.analysis.interpreter.iteration import unpack_value
from leakguard.analysis.interpreter.modules import bind_name
from leakguard.analysis.interpreter.subscripts import set_item
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import AbstractValue, TableValue, UnknownValue
from leakguard.analysis.transfer.mutation import drop_columns
from leakguard.analysis.transfer.scoring import record_name

_INDEXER_ATTRIBUTES = ("loc", "iloc", "at", "iat")


def assign_target(context: Context, target: cst.BaseExpression, value: AbstractValue) -> None:
    statement = context.current_node
    if isinstance(target, cst.Name):
        if (
            isinstance(value, TableValue)
            and value.view_of
            and value.view_of[0].state.container_kind is ContainerKind.DATA_FRAME
        ):
            value.view_of = None  # Under copy-on-write, a stored column never writes to its frame.
        bind_name(context, target.value, value)
        record_name(context, target.value, value)
    elif isinstance(target, cst.Attribute):
        owner = context.evaluate_expression(target.value)
        context.current_node = statement
        set_attribute(context, owner, target.attr.value, value)
        record_name(context, target.attr.value, value)
    elif isinstance(target, cst.Subscript):
        container = context.evaluate_expression(target.value)
        key = context.evaluate_subscript_key(target)
        context.current_node = statement
        if not isinstance(container, TableValue):
            record_name(context, get_constant(key), value)
        if replacement := set_item(context, container, key, value):
            base = target.value
            is_indexer = isinstance(base, cst.Attribute) and base.attr.value in _INDEXER_ATTRIBUTES
            assign_target(
                context,
                base.value if isinstance(base, cst.Attribute) and is_indexer else base,
                replacement,
            )
    elif isinstance(target, cst.Tuple | cst.List):
        elements = target.elements
        star_indices = [
            i for i, element in enumerate(elements) if isinstance(element, cst.StarredElement)
        ]
        values = unpack_value(
            context, value, len(elements), star_indices[0] if star_indices else None
        )
        for element, element_value in zip(elements, values, strict=True):
            assign_target(context, element.value, element_value)


def delete_target(context: Context, target: cst.BaseExpression) -> None:
    if isinstance(target, cst.Tuple | cst.List):
        for element in target.elements:
            delete_target(context, element.value)
    elif isinstance(target, cst.Subscript):
        container = context.evaluate_expression(target.value)
        key = context.evaluate_subscript_key(target)
        if isinstance(container, TableValue):
            context.heap.set_attribute(
                container, "state", drop_columns(context, container.state, key)
            )
        elif not isinstance(container, UnknownValue) or isinstance(get_constant(key), str):
            context.call_method(container, "pop", key)
