"""The files that a program writes, and the values that reading them gives."""

from collections.abc import Iterator
from typing import cast

from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import StageLink
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.fitting import copy_value
from leakguard.analysis.state.context import Context, FileWrite
from leakguard.analysis.state.inspection import collect_reachable_values, find_tables
from leakguard.analysis.state.programs import AmbiguousWriters
from leakguard.analysis.state.strings import get_file_path, get_path_key, get_path_pattern
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import AbstractValue, EstimatorValue, SourceUnit, TableValue
from leakguard.analysis.transfer.imprecision import create_imprecision_taints
from leakguard.analysis.transfer.scoring import record_saved_selections
from leakguard.project.paths import PathPattern, can_be_same_path

_MAX_LISTED_WRITERS = 3


def record_file_write(context: Context, path: AbstractValue, value: AbstractValue) -> None:
    files, key = context.storage.written_files, get_path_key(context, path)
    stored = copy_value(context, value, keeps_state=True)
    record_saved_selections(context, value)
    context.heap.set_item(files, files.entries, key, stored)
    context.storage.file_writes[key] = FileWrite(
        get_path_pattern(context, path), stored, context.current_site
    )


def load_written_file(context: Context, path: AbstractValue | None) -> AbstractValue | None:
    """Return a copy of the value that was written to `path`, or None."""
    if path is None:
        return None
    stored = context.storage.written_files.entries.get(
        get_path_key(context, path)
    ) or _find_matching_write(context, get_path_pattern(context, path))
    stored = stored or _load_from_other_program(context, path)
    return stored and copy_value(context, stored, keeps_state=True)


def record_opened_file(context: Context, file: AbstractValue) -> None:
    """Record that text is written to `file`. Until a write is followed, its value is the file."""
    write = FileWrite(get_path_pattern(context, file), file, context.current_site)
    context.storage.file_writes.setdefault(get_path_key(context, file), write)


def discard_opened_file(context: Context, file: AbstractValue) -> None:
    """Treat `file` as original data, since it receives one block of text, as in a download."""
    key = get_path_key(context, file)
    if (write := context.storage.file_writes.get(key)) and write.value is file:
        del context.storage.file_writes[key]


def _load_from_other_program(context: Context, path: AbstractValue) -> AbstractValue | None:
    output = context.load_stage_output(path)
    if output is None:
        return None
    if isinstance(output, AmbiguousWriters):
        programs = ", ".join(dict.fromkeys(output.programs[:_MAX_LISTED_WRITERS]))
        return _create_unresolved_table(
            context,
            f"its path matches several writes, in {programs}",
            "give each file a path of its own, or add the programs that are not used to `exclude`",
        )
    if get_file_path(output.value) is not output.value:
        writer = cast("SourceUnit", output.site.unit).source.path
        return _create_unresolved_table(
            context,
            f"the lines that {writer} writes to that file are unknown",
            "write the file with a call such as `to_csv`, or add its writer to `exclude`",
        )
    context.facts.stage_links[StageLink(output.site, tuple(_iter_row_sets(output.value)))] = None
    return output.value


def _create_unresolved_table(context: Context, cause: str, help: str) -> TableValue:
    state = context.create_source_table(Provenance.UNDEFINED, ContainerKind.UNKNOWN).state
    reason = f"cannot resolve what {{name}} ({{location}}) reads: {cause}"
    return context.create_table(
        state.add_taints(create_imprecision_taints(context, [state], reason, help))
    )


def _iter_row_sets(written: AbstractValue) -> Iterator[RowSet]:
    for value in collect_reachable_values(written):
        if isinstance(value, TableValue):
            yield value.state.rows
        elif isinstance(value, EstimatorValue):
            yield from (taint.rows for taint in value.state.fit_taints)


def _find_matching_write(context: Context, pattern: PathPattern) -> AbstractValue | None:
    """Return the last value whose path may be `pattern`, such as one epoch's checkpoint.

    A table needs an equal pattern, since `{raw}/train.csv` is often rewritten as `{out}/train.csv`.
    """
    for key, write in reversed(context.storage.file_writes.items()):
        value = context.storage.written_files.entries.get(key)
        if value is None or not (pattern.has_known_stem and write.pattern.has_known_stem):
            continue
        if (pattern.is_literal and pattern == write.pattern) or (
            can_be_same_path(pattern, write.pattern) and not find_tables(value)
        ):
            return value
    return None
