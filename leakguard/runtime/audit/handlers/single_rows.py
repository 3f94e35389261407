"""The handler for a single row of a table, as in leave-one-out.

Its shadow value holds all the held-out rows, each of which substitutes for that row.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.catalog.methods import is_predict_method
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.tags import AggregateTag, ShadowRows, SingleRowTag, TaggedInt
from leakguard.runtime.data import containers

_CAST_FUNCTIONS = frozenset({"int", "float", "item"})
_STORE_METHODS = frozenset({"append", "__setitem__"})


def handle_single_row(operation: TrackedOperation) -> bool:
    single_rows = [
        (value, tag) for value, tag in operation.tagged_inputs if isinstance(tag, SingleRowTag)
    ]
    if not single_rows or operation.name in _STORE_METHODS:
        return False
    value, tag = single_rows[0]
    if operation.name in _CAST_FUNCTIONS:
        result = operation.compute_result()
        shadow = np.asarray(tag.rows.shadow_value).astype(type(result))
        return _tag_single_row_result(operation, result, replace(tag.rows, shadow_value=shadow))
    if operation.name == "reshape" and operation.compute_result().shape[:1] == (1,):
        shadow = np.asarray(tag.rows.shadow_value).reshape(-1, *operation.result.shape[1:])
        return operation.tag_result(replace(tag.rows, shadow_value=shadow))
    if (
        is_predict_method(operation.name)
        and isinstance(operation.args[-1], list)
        and len(operation.args[-1]) == 1
    ):
        operation.tags.set_tag(
            operation.args[-1],
            replace(tag.rows, shadow_value=list(np.asarray(tag.rows.shadow_value))),
        )
        operation.set_argument(len(operation.args) - 1, "", operation.args[-1])
        return False
    is_elementwise = (
        operation.syntax_form == "operator"
        or operation.name == "abs"
        or isinstance(operation.function, np.ufunc)
    )
    if (
        operation.row_inputs
        or not is_elementwise
        or not all(np.ndim(argument) == 0 for argument in operation.args)
    ):
        return False
    if (
        operation.name in ("__add__", "__iadd__")
        and len(single_rows) == 1
        and tag.rows.has_taint("comparison")
    ):
        total = operation.tracker.track_operation(
            operation.derive_operation("sum", np.sum, _to_single_row_array(operation, value))
        )
        operation.result = operation.tracker.track_operation(
            operation.derive_operation(
                "__add__",
                np.add,
                *(total if argument is value else argument for argument in operation.args),
            )
        )
        return isinstance(operation.tags.get_tag(operation.result), AggregateTag)
    result = operation.compute_result()
    array_operation = operation.derive_operation(
        operation.name,
        operation.function,
        *(_to_single_row_array(operation, argument) for argument in operation.args),
    )
    array_operation.syntax_form = "operator"
    rows = operation.tags.get_row_tag(operation.tracker.track_operation(array_operation))
    return rows is not None and _tag_single_row_result(operation, result, rows)


def _to_single_row_array(operation: TrackedOperation, value: Any) -> Any:
    tag = operation.tags.get_tag(value)
    if not isinstance(tag, SingleRowTag):
        return value
    return operation.tags.set_tag(
        np.array([value]),
        replace(tag.rows, shadow_value=containers.to_vector(tag.rows.shadow_value)),
    )


def _tag_single_row_result(operation: TrackedOperation, result: Any, rows: ShadowRows) -> bool:
    operation.result = TaggedInt(result) if isinstance(result, bool | np.bool_) else result
    return operation.tag_result(
        SingleRowTag(operation.create_learned_taints("statistic", row_tags=[rows]), rows)
    )
