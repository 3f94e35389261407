"""Selects the programs of a project to check, and gets their results from the cache or analysis."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from leakguard.lint.cache import ResultCache
from leakguard.lint.checker import ProgramChecker, run_with_large_stack
from leakguard.lint.program_result import ProgramResult, ProgramTask
from leakguard.lint.relevance import find_relevant_programs
from leakguard.project import Settings
from leakguard.project.project_index import ProjectIndex
from leakguard.project.resolution import ImportResolver

_MIN_PARALLEL_BYTES = 100_000


def check_programs(
    files: Collection[Path],
    settings: Settings,
    *,
    include_importers: bool,
    use_cache: bool,
    jobs: int,
) -> dict[Path, ProgramResult]:
    """Return results for `files` and, if `include_importers`, for the programs that depend on them.

    Those are their relevant importers, and the readers of the files that any of these writes.
    """
    resolver = ImportResolver(settings.root, settings.source_roots)
    index = ProjectIndex(resolver)
    importers = []
    if include_importers:
        importers = index.sources.find_importers(files, settings)
        importers += sorted(index.find_instantiating_programs(files) - {*files, *importers})
    relevant_files = find_relevant_programs(
        [*files, *importers], index.sources.program_graph, settings
    )
    tasks = [ProgramTask(file, file in relevant_files) for file in files]
    tasks += (ProgramTask(file, True) for file in importers if file in relevant_files)

    result_cache = ResultCache(settings, index) if use_cache else None
    checker = cache(lambda: ProgramChecker(settings, use_cache, index=index))
    results: dict[Path, ProgramResult] = {}
    while tasks:
        new_results = _get_results(tasks, settings, result_cache, checker, jobs)
        results |= new_results
        readers = {
            reader
            for writer, result in (new_results.items() if include_importers else ())
            for path in result.written_paths
            for reader in index.find_readers(writer, *path.split("\0"))
        }
        tasks = [ProgramTask(reader, True) for reader in sorted(readers - results.keys())]
    return results


def _get_results(
    tasks: Sequence[ProgramTask],
    settings: Settings,
    result_cache: ResultCache | None,
    get_checker: Callable[[], ProgramChecker],
    jobs: int,
) -> dict[Path, ProgramResult]:
    results = {
        task: result for task in tasks if result_cache and (result := result_cache.get_result(task))
    }
    if uncached_tasks := [task for task in tasks if task not in results]:
        results |= _check_uncached_tasks(
            uncached_tasks, settings, result_cache is not None, get_checker, jobs
        )
    return {task.path: results[task] for task in tasks}


def _check_uncached_tasks(
    tasks: Sequence[ProgramTask],
    settings: Settings,
    use_cache: bool,
    get_checker: Callable[[], ProgramChecker],
    jobs: int,
) -> dict[ProgramTask, ProgramResult]:
    sizes = {task: _get_file_size(task.path) // (1 if task.can_evaluate else 10) for task in tasks}
    if jobs > 1 and sum(sizes.values()) > _MIN_PARALLEL_BYTES:
        from leakguard.lint.workers import check_in_workers

        return check_in_workers(sizes, settings, use_cache, jobs)
    checker = get_checker()
    return run_with_large_stack(lambda: {task: checker.check_program(task) for task in tasks})


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def count_available_cores() -> int:
    return os.process_cpu_count() or 1
