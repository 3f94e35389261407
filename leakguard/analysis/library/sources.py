"""Handlers for data sources and sinks: files, generators, data containers and output calls."""

from leakguard.analysis.domain.data_sources import DataSource, Provenance, SourceColumn
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.artifacts import load_written_file, record_file_write
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator
from leakguard.analysis.library.seeds import draw_seed_key
from leakguard.analysis.library.source_rows import (
    get_path_argument,
    get_source_rows,
    select_archive_split,
    split_validation_subsets,
)
from leakguard.analysis.state.inspection import (
    find_tables,
    get_column_names,
    get_identity_key,
    get_polynomial,
)
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnNames,
    Constant,
    DictValue,
    ExternalSymbol,
    RangeValue,
    SequenceValue,
    Statistic,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.folds import get_fold_file_rows
from leakguard.analysis.transfer.mutation import rename_columns
from leakguard.analysis.transfer.operators import concatenate_strings
from leakguard.analysis.transfer.scoring import record_score_reports
from leakguard.analysis.transfer.tables import (
    build_labelled_dataset,
    create_opaque_result,
    get_table_state,
    to_table_state,
)
from leakguard.catalog import Entry


def _is_per_row_file(call: LibraryCall) -> bool:
    """Return whether the file belongs to one row of another table, like an image or a recording."""
    return any(table.state.single_row_since for table in find_tables(*call.args))


def handle_data_source(call: LibraryCall) -> AbstractValue:
    context = call.context
    container_kind = ContainerKind.DATA_FRAME if call.entry.frame else ContainerKind.ARRAY
    if not call.entry.frame and _is_per_row_file(call):
        return create_opaque_result(context, *call.args)
    sheets = call.kwargs.get("sheet_name")
    if sheets == NONE or isinstance(sheets, SequenceValue):
        return handle_archive(call)
    path = get_path_argument(call)
    if (
        call.entry.frame
        and isinstance(path, TableValue)
        and path.state.container_kind is container_kind
        and not path.state.single_row_since
    ):
        return context.create_table(path.state)
    if state := get_table_state(context, load_written_file(context, path)):
        state = state._replace(container_kind=container_kind)
    else:
        rows = get_fold_file_rows(context, path) or get_source_rows(call)
        state = TableState.from_rows(rows, container_kind)
    context.idioms.date_column_names.update(
        get_column_names(call.get_argument(None, "parse_dates")) or ()
    )
    if requested := call.get_argument(None, "usecols", "columns"):
        names = get_column_names(requested)
        state = (
            state.keep_columns(names)
            if names
            else state.widen_columns(context.intern_key("columns", get_identity_key(requested)))
        )
    if call.entry.frame:
        state = state.remove_columns(get_column_names(call.get_argument(None, "index_col")) or ())
    return _create_subset_tables(call, state)


def _create_subset_tables(call: LibraryCall, state: TableState) -> AbstractValue:
    tables = [
        call.context.create_table(state if rows is state.rows else state.replace_rows(rows))
        for rows in split_validation_subsets(call, state.rows)
    ]
    return tables[0] if len(tables) == 1 else call.context.create_sequence(tables)


def handle_archive(call: LibraryCall) -> AbstractValue:
    context = call.context
    if stored := load_written_file(context, get_path_argument(call)):
        return stored
    if _is_per_row_file(call):
        return create_opaque_result(context, *call.args)
    archive = context.create_unknown()
    context.storage.data_sources["value", archive] = get_source_rows(call).source
    split = call.get_argument(None, "split_slice")
    return select_archive_split(context, archive, split) if split else archive


def handle_save(call: LibraryCall) -> AbstractValue:
    path = call.get_catalog_argument("path")
    value = (
        call.get_catalog_argument("data")
        if any(argument.endswith("data") for argument in call.entry.arguments)
        else call.context.create_dict(call.kwargs)
    )
    if value:
        record_score_reports(call.context, value)
    if path and value:
        record_file_write(call.context, path, value)
    return call.context.create_unknown()


def handle_bundled_dataset(call: LibraryCall) -> AbstractValue:
    context = call.context
    is_generated = call.short_name.startswith("make_")

    def create_features_and_labels(
        split_name: str | None,
    ) -> tuple[AbstractValue, AbstractValue, RowSet]:
        if is_generated:
            row_count = get_polynomial(call.get_argument(0, "n_samples"))
            rows = RowSet.from_source(DataSource(context.current_site, row_count=row_count))
        else:
            rows = get_source_rows(call, split_name)
        container_kind = (
            ContainerKind.DATA_FRAME
            if call.get_constant_argument(None, "as_frame")
            else ContainerKind.ARRAY
        )
        features = TableState(
            rows,
            container_kind,
            unnamed_columns=ColumnState.from_source_columns(SourceColumn(rows.source, "data")),
        )
        labels = TableState(
            rows,
            ContainerKind.COLUMN,
            unnamed_columns=ColumnState.from_source_columns(SourceColumn(rows.source, "target")),
        )
        return context.create_table(features), context.create_table(labels), rows

    if call.short_name == "load_data":
        return context.create_sequence(
            context.create_sequence(create_features_and_labels(split_name)[:2])
            for split_name in ("train", "test")
        )
    features, labels, rows = create_features_and_labels(None)
    if is_generated or call.get_constant_argument(None, "return_X_y"):
        return context.create_sequence([features, labels])
    frame = context.create_table(TableState.from_rows(rows, ContainerKind.DATA_FRAME))
    members = {"data": features, "images": features, "target": labels, "frame": frame}
    return create_estimator(context, Entry("settings"), call.name, (), members)


def handle_random_array(call: LibraryCall) -> AbstractValue:
    draw_seed_key(call)
    has_positional_shape = call.short_name in ("rand", "randn", "random", "standard_normal")
    size = call.get_argument(0 if has_positional_shape else 2, "size")
    if size is None:
        return call.context.create_unknown()
    shape = (
        size.items.values
        if isinstance(size, SequenceValue)
        else call.args
        if has_positional_shape
        else ()
    )
    container_kind = ContainerKind.ARRAY if len(shape) > 1 else ContainerKind.COLUMN
    return call.context.create_source_table(
        Provenance.SYNTHETIC, container_kind, get_polynomial(shape[0] if shape else size)
    )


def handle_empty_container(call: LibraryCall) -> AbstractValue:
    container = call.context.create_unknown()
    container.is_empty_container = True
    return container


def handle_table_constructor(call: LibraryCall) -> AbstractValue:
    context, first = call.context, call.first_argument
    state = get_table_state(context, first)
    if isinstance(first, RangeValue):
        state = call.input_table
    if state is None:
        if isinstance(first, ColumnNames):
            return Statistic() if call.entry.frame else first
        if isinstance(first, UnknownValue) or (
            isinstance(first, SequenceValue) and not call.entry.frame
        ):
            return first
        return (
            handle_empty_container(call)
            if not isinstance(first, SequenceValue | DictValue)
            else context.create_source_table(container_kind=ContainerKind.DATA_FRAME)
        )
    if call.get_constant_argument(1, "axis", "dim") in (1, -1):
        state = state._replace(is_transposed=False)
    if not call.entry.frame:
        is_matrix = state.container_kind in (
            ContainerKind.DATA_FRAME,
            ContainerKind.LABELLED_DATASET,
        )
        return context.create_table(
            state._replace(container_kind=ContainerKind.ARRAY) if is_matrix else state
        )
    if names := call.get_argument(None, "columns"):
        column_names = get_column_names(names)
        is_single_column = (
            column_names is not None
            and len(column_names) == 1
            and state.container_kind is not ContainerKind.DATA_FRAME
        )
        state = (
            state.keep_columns([]).set_column(column_names[0], state.merged_column)
            if column_names and is_single_column
            else rename_columns(context, state, names)
        )
    return context.create_table(
        state._replace(container_kind=ContainerKind.DATA_FRAME, is_transposed=False)
    )


def handle_dataset(call: LibraryCall) -> AbstractValue:
    # `Dataset.create_valid(data, label)` does not include the rows of its receiver.
    context, first = call.context, call.get_argument(None, "data") or call.first_argument
    parts = [
        first,
        call.get_argument(1, "label", "y"),
        *(arg for arg in call.args[2:] if isinstance(arg, TableValue)),
    ]
    if isinstance(first, SequenceValue) and first.items.is_exact and len(first.items.values) == 2:
        parts = list(first.items.values)
    states = [to_table_state(context, part) for part in parts if part]
    return _create_subset_tables(
        call, build_labelled_dataset(context, states) if len(states) > 1 else states[0]
    )


def handle_inert_call(call: LibraryCall) -> AbstractValue:
    return call.context.create_unknown()


def handle_plot(call: LibraryCall) -> AbstractValue:
    """Return a figure. Scores that are plotted, or drawn on that figure, are not reported."""
    return ExternalSymbol("matplotlib.figure")


def handle_output_call(call: LibraryCall) -> AbstractValue:
    record_score_reports(call.context, *call.all_arguments)
    return call.context.create_unknown()


def handle_path(call: LibraryCall) -> AbstractValue:
    return concatenate_strings(
        call.context, [part for arg in call.args for part in (Constant("/"), arg)][1:]
    )
