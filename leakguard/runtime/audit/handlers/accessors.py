"""Handlers for table attributes, and for accessors such as `loc` and `groupby`."""

from leakguard.runtime.audit.shadow.operation import AccessorTag, TrackedOperation
from leakguard.runtime.audit.shadow.tags import AggregateTag, ShadowRows, ValueTag, filter_taints
from leakguard.runtime.data import containers

_ACCESSOR_ATTRIBUTES = frozenset({"loc", "iloc", "at", "iat", "str", "dt", "cat", "sparse"})
_ACCESSOR_METHODS = frozenset({"groupby", "rolling", "ewm", "expanding"})
_METADATA_ATTRIBUTES = frozenset(
    {"columns", "dtype", "dtypes", "ndim", "name", "empty", "style", "plot", "device"}
)


def handle_accessor(operation: TrackedOperation) -> bool:
    receiver_tag = operation.tags.get_tag(operation.first_argument)
    if operation.kind == "dataset" and operation.row_inputs and operation.name == "DMatrix":
        return operation.tag_result(AccessorTag(frozenset(), operation))
    if (
        not isinstance(receiver_tag, ShadowRows | AggregateTag | AccessorTag)
        or operation.syntax_form == "function"
    ):
        return False
    if (
        operation.syntax_form == "attribute"
        and operation.name in _METADATA_ATTRIBUTES
        and not isinstance(receiver_tag, AccessorTag)
    ):
        return True
    if operation.name in (
        _ACCESSOR_ATTRIBUTES if operation.syntax_form == "attribute" else _ACCESSOR_METHODS
    ):
        return operation.tag_result(AccessorTag(frozenset(), operation))
    is_column_selection = operation.syntax_form == "attribute" or operation.name == "__getitem__"
    if (
        is_column_selection
        and operation.accessor_chain
        and type(operation.compute_result()).__name__.endswith(("GroupBy", "Rolling"))
    ):
        return operation.tag_result(AccessorTag(frozenset(), operation))
    if operation.syntax_form == "attribute" and isinstance(receiver_tag, ShadowRows):
        return _handle_column_access(operation, operation.name) or _handle_index_access(
            operation, receiver_tag
        )
    return operation.name == "__getitem__" and _handle_column_access(operation, operation.args[1])


def _handle_column_access(operation: TrackedOperation, name: object) -> bool:
    """Tag column `name` of a DataFrame, without the taints of the other columns."""
    rows, frame = operation.tags.get_row_tag(operation.first_argument), operation.first_argument
    if not (
        rows
        and rows.row_axis == 0
        and containers.is_dataframe(frame)
        and isinstance(name, str | int)
    ):
        return False
    if name not in frame.columns or (
        operation.syntax_form == "attribute" and hasattr(type(frame), str(name))
    ):
        return False
    taints = rows.taints | rows.column_taints.get(name, frozenset())
    key_tag = operation.tags.get_tag(name) or ValueTag(frozenset())
    return operation.tag_result(
        ShadowRows(taints | key_tag.taints, rows.shadow_value[name], rows.held_out, rows.row_ids)
    )


def _handle_index_access(operation: TrackedOperation, rows: ShadowRows) -> bool:
    if (
        operation.name != "index"
        or rows.row_axis != 0
        or not containers.is_frame_or_series(operation.first_argument)
    ):
        return False
    # DataFrames can share an index object but differ in their held-out rows.
    operation.result = operation.compute_result().view()
    filtering_taints = filter_taints(rows.taints, "filter", "untracked")
    return operation.tag_result(
        ShadowRows(
            filtering_taints,
            rows.shadow_value.index,
            rows.held_out,
            rows.row_ids,
            holds_indices=True,
        )
    )


def handle_pipe(operation: TrackedOperation) -> bool:
    if (
        operation.syntax_form != "method"
        or not containers.is_frame_or_series(operation.first_argument)
        or not callable(operation.args[1])
    ):
        return False
    operation.call_with_tracking(
        operation.args[1], operation.first_argument, *operation.args[2:], **operation.kwargs
    )
    return operation.tags.get_tag(operation.result) is not None
