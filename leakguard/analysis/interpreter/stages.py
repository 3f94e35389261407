"""Reads of files that another program of the project writes.

The project index names candidate writers by their text. Each candidate is interpreted alone, once
per process, for a summary of its writes. The one that matches is then interpreted inside the
reader's context, so that both programs share data sources, partitions and taints.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.interpreter.functions import get_parameters
from leakguard.analysis.interpreter.source_locations import get_site_source
from leakguard.analysis.state.context import (
    CallState,
    Context,
    ControlState,
    FileWrite,
    ModuleRegistry,
)
from leakguard.analysis.state.heap import Heap
from leakguard.analysis.state.inspection import collect_reachable_values, find_tables
from leakguard.analysis.state.programs import AmbiguousWriters, FrameworkState, StageOutput
from leakguard.analysis.state.strings import get_option_names, get_path_key, get_path_pattern
from leakguard.analysis.state.values import AbstractValue, DictValue, EstimatorValue, FunctionValue
from leakguard.documents import to_absolute_path, to_display_path
from leakguard.model.findings import LimitExceededError
from leakguard.parsing import SourceFile
from leakguard.project.paths import PathPattern, get_role_words
from leakguard.project.project_index import count_shared_directories
from leakguard.project.writers import WriteSummary, select_writes

MAX_CANDIDATE_WRITERS = 40
MAX_STAGE_DEPTH = 200


def load_stage_output(
    context: Context, path: AbstractValue
) -> StageOutput | AmbiguousWriters | None:
    """Return what another program writes to `path`, or None if no program does."""
    pattern = get_path_pattern(context, path)
    if not pattern.has_known_stem and not get_role_words(pattern):
        return None
    if not context.stages.is_following:
        context.stages.has_skipped_reads = True
        return None
    reader = str(to_absolute_path(context.modules.entry_source.path))
    writers = context.modules.loader.query_project(
        "writers", reader, str(pattern), *get_option_names(context, pattern)
    )
    if reader in writers and (output := _load_task_output(context, reader, pattern)):
        return output
    candidates = [file for file in writers if file not in (reader, *context.stages.active_programs)]
    writes = _find_nearest_writes(context, reader, pattern, candidates)
    if writes is None or len(context.stages.active_programs) > MAX_STAGE_DEPTH:
        return AmbiguousWriters(tuple(to_display_path(Path(file)) for file in candidates))
    if len(writes) > 1:
        return AmbiguousWriters(tuple(to_display_path(Path(write.program)) for write in writes))
    return _import_write(context, path, writes[0]) if writes else None


def _load_task_output(
    context: Context, program: str, pattern: PathPattern
) -> StageOutput | AmbiguousWriters | None:
    """Return what another command or uncalled function of `program` writes to `pattern`."""
    started_at = context.frameworks.entry_started_at
    if not started_at:
        return None
    _execute_pending_tasks(context)
    writes = {
        _summarise_write(program, write, is_main=True): write
        for key, write in context.storage.file_writes.items()
        # The writes of other uncalled functions are rolled back, unlike the running function's.
        if write.site.timestamp < started_at or key not in context.storage.written_files.entries
    }
    matches = [writes[summary] for summary in select_writes(program, pattern, writes)]
    if len(matches) > 1:
        return AmbiguousWriters((context.modules.entry_source.path,))
    return StageOutput(matches[0].value, matches[0].site) if matches else None


def _execute_pending_tasks(context: Context) -> None:
    """Call the entry module's uncalled functions that need no arguments, in definition order."""
    started_at = context.frameworks.entry_started_at
    for function in list(context.calls.pending_definitions):
        if (
            isinstance(function, FunctionValue)
            and function.unit.source is context.modules.entry_source
            and function.scope.parent is None
            and not function.decorators & {"command", "group", "option"}
            and not context.calls.counts[function.node]
            and len(function.defaults) == len(get_parameters(function.node))
        ):
            context.frameworks.entry_started_at = timestamp = context.next_timestamp()
            with context.suspend_control_state(), context.heap.begin_transaction(timestamp):
                context.call_value(function, [])
    context.frameworks.entry_started_at = started_at


def _find_nearest_writes(
    context: Context, reader: str, pattern: PathPattern, candidates: Sequence[str]
) -> list[WriteSummary] | None:
    """Return the best matches in the nearest directory, or None past `MAX_CANDIDATE_WRITERS`."""
    summaries: list[WriteSummary] = []
    for index, writer in enumerate(candidates):
        if index == MAX_CANDIDATE_WRITERS:
            return None
        summaries += context.modules.loader.get_write_summaries(
            writer, lambda source: _summarise_program(context, source)
        )
        depths = {count_shared_directories(reader, file) for file in candidates[index : index + 2]}
        if len(depths) > 1 and any(
            write.is_main for write in select_writes(reader, pattern, summaries)
        ):
            break
    return select_writes(reader, pattern, summaries)


def _summarise_program(reader_context: Context, source: SourceFile) -> list[WriteSummary]:
    context = type(reader_context)(source, reader_context.modules.loader, reader_context.catalog)
    context.stages.is_following = False
    try:
        context.execute_program()
    except LimitExceededError:
        context.facts.main_ended_at = context.next_timestamp()  # Its own check reports the limit.
    program = str(to_absolute_path(source.path))
    return [
        _summarise_write(program, write, is_main=write.site.timestamp < context.facts.main_ended_at)
        for write in context.storage.file_writes.values()
    ]


def _summarise_write(program: str, write: FileWrite, *, is_main: bool) -> WriteSummary:
    values = collect_reachable_values(write.value)
    return WriteSummary(
        program,
        write.pattern,
        origin=tuple(map(_get_site_path, (write.site, _find_last_site(write)))),
        is_main=is_main,
        is_model=any(isinstance(value, EstimatorValue) for value in values),
        has_predictions=any(
            table.state.merged_column.predictions for table in find_tables(*values)
        ),
    )


def _find_last_site(write: FileWrite) -> CallSite:
    """Return the last site that read, split or learnt from the rows of the written value."""
    sites: list[CallSite] = []
    for value in collect_reachable_values(write.value):
        if isinstance(value, EstimatorValue):
            sites += (taint.site for taint in value.state.fit_taints)
    for state in (table.state for table in find_tables(write.value)):
        sites += [state.rows.source.site, *(taint.site for taint in state.merged_column.taints)]
        sites += (partition.split.site for partition in state.rows.partitions if partition.split)
    return max(sites, key=lambda site: site.timestamp, default=write.site)


def _get_site_path(site: CallSite) -> str:
    return source.path if (source := get_site_source(site)) else ""


def _import_write(
    context: Context, path: AbstractValue, summary: WriteSummary
) -> StageOutput | AmbiguousWriters | None:
    stages = context.stages
    key = summary.program, summary.is_main
    if (summary.program, False) in stages.outputs:
        key = summary.program, False
    if key not in stages.outputs:
        stages.outputs[key] = _execute_stage(context, summary)
    output = stages.outputs[key].get(summary.pattern)
    if output and "{" in summary.pattern.file_name and summary.pattern.has_known_stem:
        # One symbolic write stands for several files, which must not be taken for the same rows.
        read_key = get_path_key(context, path)
        first_key = stages.first_read_keys.setdefault(
            (summary, context.modules.entry_source), read_key
        )
        if first_key != read_key and find_tables(output.value):
            return AmbiguousWriters((to_display_path(Path(summary.program)),))
    return output


def _execute_stage(context: Context, summary: WriteSummary) -> dict[PathPattern, StageOutput]:
    source = context.modules.loader.load_file(Path(summary.program))
    with _enter_program(context, source):
        context.execute_program(has_uncalled_functions=not summary.is_main)
        files = context.storage.written_files.entries
        return {
            write.pattern: StageOutput(files.get(key, write.value), write.site)
            for key, write in context.storage.file_writes.items()
        }


@contextmanager
def _enter_program(context: Context, source: SourceFile) -> Iterator[None]:
    """Give `context` the state of a new process that runs `source`."""
    control = context.control
    process_state = {
        "modules": ModuleRegistry(source, context.modules.loader),
        "heap": Heap(),
        "calls": CallState(),
        "frameworks": FrameworkState(),
        "control": ControlState(
            induction_variables=control.induction_variables,
            iteration_vectors=control.iteration_vectors,
        ),
        "storage": replace(context.storage, written_files=DictValue(0), file_writes={}),
    }
    outer_state = {name: getattr(context, name) for name in process_state}
    main_ended_at = context.facts.main_ended_at
    context.stages.active_programs.append(str(to_absolute_path(context.modules.entry_source.path)))
    vars(context).update(process_state)
    try:
        with context.enter_frame(context.current_frame):
            yield
    finally:
        vars(context).update(outer_state)
        context.stages.active_programs.pop()
        context.facts.main_ended_at = main_ended_at


def publish_written_paths(context: Context) -> None:
    """Tell the loader which paths the program writes, so that its readers can be checked too."""
    patterns = dict.fromkeys(write.pattern for write in context.storage.file_writes.values())
    context.modules.loader.inputs.written_paths = tuple(
        "\0".join([str(pattern), *get_option_names(context, pattern)]) for pattern in patterns
    )
