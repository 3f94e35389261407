"""Detection of the label among the features."""

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.table_state import POSITIONAL_NAME_PREFIX, ContainerKind, TableState


def find_label_leak(context: Context, features: TableState, labels: TableState) -> CallSite | None:
    """Return the site where the label, or a row-wise function of it, became a feature."""
    if components := features.merged_column.assembled_from:
        return find_label_leak(context, components.replace_rows(features.rows), labels)
    label_columns = frozenset(
        source_column
        for source_column in labels.merged_column.equivalent_columns
        if source_column.name is not None
    )
    is_single_label = (
        labels.container_kind in (ContainerKind.COLUMN, ContainerKind.UNKNOWN, ContainerKind.LIST)
        or len(labels.named_columns) == 1
    )
    is_shifted = features.rows.source is labels.rows.source and not (
        features.rows.is_superset_of(labels.rows) or labels.rows.is_superset_of(features.rows)
    )
    other_inputs = features.merged_column.input_columns - labels.merged_column.input_columns
    has_other_inputs = (
        (
            features.merged_column.assigned_at
            and not features.merged_column.equivalent_columns & label_columns
        )
        or len(features.columns) > 1
        or any(not isinstance(source_column.name, int) for source_column in other_inputs)
    )
    if not is_single_label or is_shifted or not has_other_inputs:
        # Not a leak: multiple outputs, a shifted series, or a model that reconstructs its input.
        return None
    for column in features.columns:
        if column.input_columns & label_columns:
            return column.assigned_at or context.current_site
    known_names = features.dropped_names | features.named_columns.keys()
    is_label_retained = any(
        isinstance(name, str)
        and name not in known_names
        and source in features.open_schema_sources
        and not (name.startswith(POSITIONAL_NAME_PREFIX) and known_names)
        for source, name in label_columns
    )
    return (
        context.current_site
        if is_label_retained and features.container_kind is not ContainerKind.UNKNOWN
        else None
    )
