"""Handlers for the calls that derive one table from another."""

from typing import Any

import numpy as np

from leakguard.runtime.base.estimators import get_steps
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.identity import TableIdentity
from leakguard.runtime.data.overlap import find_fitted_rows
from leakguard.runtime.data.tables import TableView, create_table_view
from leakguard.runtime.watch.calls import UNWATCHED, WATCHED, HandlerGenerator, InterceptedCall
from leakguard.runtime.watch.estimators import get_class_name
from leakguard.runtime.watch.fits import RowTaint
from leakguard.runtime.watch.outputs import RowCodeIndex, TransformOutput, create_signature_columns
from leakguard.runtime.watch.registry import (
    FIT_RECORDS,
    TABLE_IDENTITIES,
    create_transformer_taint,
    find_fit_record,
    measure_shared_rows,
    resolve_rows,
)

# A selector's columns also occur in its input, and category codes can occur in any table.
_KINDS_WITHOUT_SIGNATURE = ("selection", "vocabulary")


def handle_transform(call: InterceptedCall) -> HandlerGenerator:
    transformer, data = call.args[0], call.get_argument(1)
    fit, table = find_fit_record(transformer, call.recording), create_table_view(data)
    if fit is None and any(map(FIT_RECORDS.get_value, get_steps(transformer))):
        # A pipeline slice, or a pipeline of fitted steps: watch the steps instead.
        yield WATCHED
    elif table is not None:
        rows = resolve_rows(data, table, call.recording)
        if fit is not None:
            measure_shared_rows(transformer, table, rows, fit.rows, call.recording)
        result = yield UNWATCHED
        record_output(
            call, create_transformer_taint(transformer, fit) if fit else None, table, rows, result
        )


def handle_scale(call: InterceptedCall) -> HandlerGenerator:
    """Handle `sklearn.preprocessing.scale`. The other scaling functions call an estimator."""
    data = call.get_argument(0)
    table = create_table_view(data)
    if table is not None and not call.kwargs.get("axis"):
        rows = resolve_rows(data, table, call.recording)
        result = yield UNWATCHED
        record_output(call, RowTaint(call.site, "scale", "statistic", rows), table, rows, result)


def record_output(
    call: InterceptedCall,
    taint: RowTaint | None,
    input_table: TableView,
    rows: HashedRows[RowTaint],
    result: Any,
) -> None:
    """Record `result` as a step's row-by-row transform of `input_table`."""
    if isinstance(result, tuple):  # Cross decomposition transforms the labels too.
        result = result[0]
    table = result if isinstance(result, TableView) else create_table_view(result)
    if table is None or table.row_count != input_table.row_count:
        return
    if taint is not None and taint.kind == "nothing":
        taint = None
    changed_mask, taints = table.row_hashes != input_table.row_hashes, dict(rows.taints)
    if taint is not None and changed_mask.any():
        taints[taint] = find_fitted_rows(taint.rows, rows, call.recording.collision_probabilities)
    output_rows = HashedRows(
        rows.ids,
        TableIdentity(rows.identity, has_all_parent_rows=True),
        rows.index,
        taints,
        rows.has_ambiguous_taints,
    )
    TABLE_IDENTITIES.set_value(result, output_rows.identity)
    has_signature = bool(taints) and (taint is None or taint.kind not in _KINDS_WITHOUT_SIGNATURE)
    signatures = create_signature_columns(input_table, table) if has_signature else ()
    call.recording.add_output(
        TransformOutput(
            call.site,
            output_rows,
            RowCodeIndex(table.row_hashes),
            table.column_count,
            taint,
            changed_mask,
            signatures,
            input_table.column_count,
        )
    )


def handle_resample(call: InterceptedCall) -> HandlerGenerator:
    data = call.get_argument(1)
    input_table = create_table_view(data)
    if input_table is None:
        return
    rows = resolve_rows(data, input_table, call.recording)
    result, *_ = yield UNWATCHED
    call.recording.fit_count += 1
    table = create_table_view(result)
    if table is None:
        return
    lookup = RowCodeIndex(input_table.row_hashes).find_codes(table.row_hashes)
    source_rows, is_new = rows.take_rows(lookup.row_indices), ~lookup.found_mask
    has_grown = is_new.any() or table.row_count > input_table.row_count
    taint = RowTaint(
        call.site, get_class_name(call.args[0]), "copies" if has_grown else "subset", rows
    )
    taints = {**source_rows.taints, taint: np.ones(table.row_count, bool)}
    output_rows = HashedRows(
        np.where(is_new, table.row_hashes, source_rows.ids),
        TableIdentity(),
        None,
        taints,
        rows.has_ambiguous_taints,
    )
    TABLE_IDENTITIES.set_value(result, output_rows.identity)
    call.recording.add_output(
        TransformOutput(
            call.site,
            output_rows,
            RowCodeIndex(table.row_hashes),
            table.column_count,
            taint,
            is_new,
        )
    )


def handle_train_test_split(call: InterceptedCall) -> HandlerGenerator:
    subsets = yield UNWATCHED
    for index, array in enumerate(call.args):
        for subset in subsets[2 * index : 2 * index + 2]:
            TABLE_IDENTITIES.set_value(
                subset, TableIdentity(TABLE_IDENTITIES.resolve_identity(array))
            )
