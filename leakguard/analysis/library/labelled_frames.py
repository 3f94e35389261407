"""Frames that hold features and labels together, with the label column named by an argument."""

from collections.abc import Mapping

from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_column_names
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import NONE, AbstractValue
from leakguard.analysis.transfer.indexing import select_columns
from leakguard.analysis.transfer.tables import (
    get_table_state,
    split_labelled_dataset,
    to_table_state,
)


def split_label_column(
    context: Context, frame: AbstractValue, roles: Mapping[str, AbstractValue]
) -> tuple[TableState, TableState]:
    """Return the features and the labels of `frame`.

    In `roles`, `target` is the label column's name or the labels, `columns` names the
    features, and `ignored` names columns that are not features.
    """
    state, target = to_table_state(context, frame), roles.get("target", NONE)
    if labels := get_table_state(context, target):
        return state, labels.replace_rows(state.rows)
    names = get_column_names(target)
    if not names:
        return split_labelled_dataset(context, state)
    state = state._replace(container_kind=ContainerKind.DATA_FRAME)
    labels = state.keep_columns(names)._replace(container_kind=ContainerKind.COLUMN)
    if (columns := roles.get("columns", NONE)) != NONE:
        state = select_columns(context, state, columns)
    return state.remove_columns([*names, *(get_column_names(roles.get("ignored")) or ())]), labels
