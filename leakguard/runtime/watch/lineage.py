"""Recognises a transformer's output after the user has split, stacked or reassembled it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.identity import TableIdentity
from leakguard.runtime.data.tables import (
    Codes,
    Mask,
    SparseTable,
    TableView,
    encode_values,
    sample_row_indices,
)
from leakguard.runtime.watch.fits import RowTaint
from leakguard.runtime.watch.outputs import (
    MAX_PROBES,
    RowLookup,
    SignatureColumn,
    TransformOutput,
    compute_digest,
    get_lowest_codes,
)

_MAX_TABLE_PROBES = 32
_PROBE_ROW_COUNT = 4
_MAX_RECENT_OUTPUTS = 8
_VERIFICATION_SAMPLE_SIZE = 512


@dataclass(frozen=True, slots=True)
class _OutputMatch:
    output: TransformOutput
    lookup: RowLookup
    changed_mask: Mask
    """For each row of `output`, whether a match on it proves that the step ran."""
    is_certain: bool = False


def trace_lineage(
    table: TableView,
    identity: TableIdentity,
    index: Codes | None,
    outputs: Sequence[TransformOutput],
) -> HashedRows[RowTaint]:
    """Return the rows of `table`, with the ids and taints of the `outputs` that they came from.

    `outputs` is ordered from oldest to newest.
    """
    if not outputs:
        return HashedRows(table.row_hashes, identity, index)
    same_width_outputs = [output for output in outputs if output.column_count == table.column_count]
    if identical_output := _find_identical_output(table, identity, same_width_outputs):
        return identical_output.rows
    hashes = table.row_hashes
    if matches := _match_rows(hashes, identity, same_width_outputs):
        return _create_matched_rows(hashes, identity, index, matches)
    other_outputs = [
        output
        for output in outputs
        if output.column_count != table.column_count != output.input_column_count
    ]
    if isinstance(table, SparseTable):
        matches_by_step = _match_column_blocks(table, other_outputs)
    else:
        selector_outputs = [
            output for output in other_outputs if output.taint and output.taint.kind == "selection"
        ]
        matches_by_step = _match_columns(table, other_outputs)
        matches_by_step += _match_column_blocks(table, selector_outputs)
    taints = {
        taint: fitted_mask
        for matches in matches_by_step
        for taint, fitted_mask in _merge_taints(matches).items()
    }
    return HashedRows(
        hashes, identity, index, taints, any(map(_has_ambiguous_match, matches_by_step))
    )


def trace_row_hashes(
    hashes: Codes, column_count: int, outputs: Sequence[TransformOutput]
) -> HashedRows[RowTaint]:
    """Like `trace_lineage`, for a table of which only the row hashes remain."""
    identity = TableIdentity()
    same_width_outputs = [output for output in outputs if output.column_count == column_count]
    matches = _match_rows(hashes, identity, same_width_outputs)
    return _create_matched_rows(hashes, identity, None, matches) if matches else HashedRows(hashes)


def _create_matched_rows(
    hashes: Codes, identity: TableIdentity, index: Codes | None, matches: Sequence[_OutputMatch]
) -> HashedRows[RowTaint]:
    ids = _resolve_original_ids(hashes, matches)
    return HashedRows(ids, identity, index, _merge_taints(matches), _has_ambiguous_match(matches))


def _find_identical_output(
    table: TableView, identity: TableIdentity, outputs: Sequence[TransformOutput]
) -> TransformOutput | None:
    if table.row_count > 8 * _VERIFICATION_SAMPLE_SIZE:
        rows = sample_row_indices(table.row_count, _VERIFICATION_SAMPLE_SIZE)
        for output in outputs:
            is_same_object = (
                output.rows.identity is identity and len(output.rows) == table.row_count
            )
            if (
                is_same_object
                and (table.take_rows(rows).row_hashes == output.code_index.codes[rows]).all()
            ):
                table.row_hashes = output.code_index.codes
                return output
    digest = compute_digest(table.row_hashes) if outputs else None
    same_length_outputs = (
        output for output in reversed(outputs) if len(output.rows) == table.row_count
    )
    return next((output for output in same_length_outputs if output.digest == digest), None)


def _match_rows(
    hashes: Codes, identity: TableIdentity, outputs: Sequence[TransformOutput]
) -> list[_OutputMatch]:
    if not outputs:
        return []
    ancestors = list(identity.iter_ancestors())[1:]
    for output in reversed(outputs):
        if output.rows.identity in ancestors:
            lookup = output.code_index.find_codes(hashes)
            if lookup.found_mask.all():
                return [
                    _OutputMatch(output, lookup, np.ones(len(output.rows), bool), is_certain=True)
                ]
    probes = get_lowest_codes(hashes, _MAX_TABLE_PROBES)
    matches = [
        _OutputMatch(output, output.code_index.find_codes(hashes), output.changed_mask)
        for output in outputs
        if not output.code_index.probes.isdisjoint(probes)
        or len(output.rows) > MAX_PROBES * len(hashes) // 8
    ]
    matches = [match for match in matches if match.lookup.found_mask.any()]
    if not matches:
        return []
    covered_mask = np.logical_or.reduce([match.lookup.found_mask for match in matches])
    return matches if 2 * np.count_nonzero(covered_mask) >= len(hashes) else []


def _match_column_blocks(
    table: TableView, outputs: Sequence[TransformOutput]
) -> list[list[_OutputMatch]]:
    """Match the `outputs` that were stacked to the left or the right of other columns."""
    matches_by_step = []
    for width in {
        output.column_count
        for output in outputs[-_MAX_RECENT_OUTPUTS:]
        if output.column_count < table.column_count
    }:
        same_width_outputs = [output for output in outputs if output.column_count == width]
        for block in slice(width), slice(-width, None):
            matches_by_step.append(
                _match_rows(
                    table.select_columns(block).row_hashes, TableIdentity(), same_width_outputs
                )
            )
    return [matches for matches in matches_by_step if matches]


def _match_columns(
    table: TableView, outputs: Sequence[TransformOutput]
) -> list[list[_OutputMatch]]:
    """Return, for each step, the `outputs` that contain every value of a column of `table`."""
    outputs = [output for output in outputs if output.signature_columns][-_MAX_RECENT_OUTPUTS:]
    if not outputs:
        return []
    head = table.take_rows(slice(_PROBE_ROW_COUNT)).encode_cells()
    first_row_codes = set(head[0].tolist())
    matches_by_step: dict[RowTaint | None, list[_OutputMatch]] = {}
    for output in outputs:
        if len(output.rows) <= MAX_PROBES and first_row_codes.isdisjoint(output.signature_codes):
            continue
        for signature in output.signature_columns:
            matching_mask = (
                signature.code_index.find_codes(head.ravel())
                .found_mask.reshape(head.shape)
                .all(axis=0)
            )
            for column_index in np.flatnonzero(matching_mask).tolist():
                if match := _match_column(table, column_index, output, signature):
                    matches_by_step.setdefault(output.taint, []).append(match)
    return [matches for matches in matches_by_step.values() if any(map(_has_changed_rows, matches))]


def _match_column(
    table: TableView, column_index: int, output: TransformOutput, signature: SignatureColumn
) -> _OutputMatch | None:
    codes = encode_values(table.get_column(column_index))
    lookup = signature.code_index.find_codes(codes)
    if not lookup.found_mask.all():
        return None
    if table.column_names is not None and table.column_names[column_index] == signature.name:
        return _OutputMatch(output, lookup, signature.changed_mask)
    # Round numbers occur in any column, so only a long mantissa is evidence of this step.
    has_long_mantissa = (signature.code_index.codes & np.uint64(0xFF)) != 0
    return _OutputMatch(output, lookup, signature.changed_mask & has_long_mantissa)


def _has_changed_rows(match: _OutputMatch) -> bool:
    return bool(
        (match.lookup.found_mask & ~match.lookup.find_fully_flagged_rows(~match.changed_mask)).any()
    )


def _has_ambiguous_match(matches: Sequence[_OutputMatch]) -> bool:
    return any(
        match.output.rows.has_ambiguous_taints
        or (not match.is_certain and len(match.lookup.run_starts) < 0.9 * len(match.output.rows))
        for match in matches
    )


def _resolve_original_ids(hashes: Codes, matches: Sequence[_OutputMatch]) -> Codes:
    """Return the id of each row before the transforms. An ambiguous row keeps its current hash."""
    ids, is_matched, is_ambiguous = hashes, np.zeros(len(hashes), bool), np.zeros(len(hashes), bool)
    for match in matches:
        lookup, output_ids = match.lookup, match.output.rows.ids
        candidate_ids = output_ids[lookup.row_indices]
        is_ambiguous |= lookup.found_mask & (
            ~lookup.find_unambiguous_rows(output_ids) | (is_matched & (candidate_ids != ids))
        )
        is_matched |= lookup.found_mask
        ids = np.where(lookup.found_mask, candidate_ids, ids)
    return np.where(is_ambiguous, hashes, ids)


def _merge_taints(matches: Sequence[_OutputMatch]) -> dict[RowTaint, Mask]:
    """Merge the taints of `matches`. A row is tainted only if it is in every output it matches."""
    taints = {}
    for taint in dict.fromkeys(taint for match in matches for taint in match.output.rows.taints):
        step_matches = [match for match in matches if match.output.taint == taint]
        if step_matches and not any(map(_has_changed_rows, step_matches)):
            continue
        fitted_mask = np.logical_or.reduce([match.lookup.found_mask for match in matches])
        for match in matches:
            flags = match.output.rows.taints.get(taint, np.zeros(len(match.output.rows), bool))
            fitted_mask &= ~match.lookup.found_mask | match.lookup.find_fully_flagged_rows(flags)
        if fitted_mask.mean() < 0.25 and taint.kind != "copies":
            fitted_mask[:] = False  # So few matches are chance collisions of common values.
        if fitted_mask.any() or all(taint in match.output.rows.taints for match in matches):
            taints[taint] = fitted_mask
    return taints
