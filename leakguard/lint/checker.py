"""Checks programs sequentially in the current process, converting exceptions to results."""

import gc
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from leakguard.documents import (
    Diagnostic,
    Document,
    UnreadableFileError,
    UnsupportedLanguageError,
    read_bytes,
    read_document,
    to_display_path,
)
from leakguard.documents.syntax import find_syntax_error
from leakguard.lint.cache import ResultCache
from leakguard.lint.program_result import ProgramResult, ProgramTask
from leakguard.model.findings import LimitExceededError
from leakguard.project import ModuleLoader, Settings
from leakguard.project.imports import compute_digest
from leakguard.project.project_index import ProjectIndex
from leakguard.version import __version__

# libcst and the interpreter recurse to the depth of the syntax tree.
_STACK_SIZE_BYTES = 255 * 2**20  # Windows allows just under 256 MB.
_MIN_RECURSION_LIMIT = 60_000


class ProgramChecker:
    def __init__(
        self,
        settings: Settings,
        use_cache: bool,
        *,
        owns_process: bool = False,
        index: ProjectIndex | None = None,
    ) -> None:
        self._owns_process = owns_process
        self._module_loader = ModuleLoader(settings.root, settings.source_roots)
        self._module_loader.index = index or self._module_loader.index
        self._catalog = settings.create_catalog()
        self._cache = ResultCache(settings, self._module_loader.index) if use_cache else None

    def check_program(self, task: ProgramTask) -> ProgramResult:
        """Return the result of `task`. Must be called inside `run_with_large_stack`."""
        gc.collect(0)  # Frees the previous program. After the last one, it would only add time.
        try:
            result = self._attach_input_files(self._compute_result(task))
            if self._cache and self._module_loader.inputs.file_digests:
                self._cache.store_result(task, self._module_loader.inputs, result)
        except MemoryError:
            result = self._attach_input_files(create_failure_result(task, "ran out of memory"))
        except Exception as error:
            result = self._attach_input_files(
                create_internal_error_result(task, _format_exception(error))
            )
        self._module_loader.finish_program()
        return result

    def _attach_input_files(self, result: ProgramResult) -> ProgramResult:
        if not result.read_errors and not result.failure:
            return result
        return replace(
            result,
            input_files=tuple(
                to_display_path(Path(path)) for path in self._module_loader.inputs.file_digests
            ),
        )

    def _compute_result(self, task: ProgramTask) -> ProgramResult:
        try:
            data = read_bytes(task.path)
            self._module_loader.inputs.file_digests[str(task.path)] = compute_digest(data)
            document = read_document(task.path, data)
        except UnsupportedLanguageError as error:
            return ProgramResult(skip_reason=Diagnostic(to_display_path(task.path), str(error)))
        except UnreadableFileError as error:
            return ProgramResult(read_errors=(Diagnostic(to_display_path(task.path), str(error)),))
        if not task.can_evaluate and _has_valid_syntax(document):
            return ProgramResult()
        result = self._analyse_program(task)
        return replace(result, notices=document.notices) if result.analysis.verdicts else result

    def _analyse_program(self, task: ProgramTask) -> ProgramResult:
        from leakguard.analysis.driver import analyse_program

        entry_file = self._module_loader.load_file(task.path)
        if self._owns_process:
            gc.freeze()  # A syntax tree has no reference cycles, so the collector can skip it.
        try:
            analysis = analyse_program(entry_file, self._module_loader, self._catalog)
        except LimitExceededError as error:
            return create_failure_result(task, f"limit exceeded: {error}")
        except RecursionError:
            return create_failure_result(task, "limit exceeded: the code is nested too deeply")
        return ProgramResult(
            analysis,
            tuple(
                sorted(self._module_loader.diagnostics, key=lambda diagnostic: diagnostic.sort_key)
            ),
            written_paths=self._module_loader.inputs.written_paths,
        )


def _has_valid_syntax(document: Document) -> bool:
    """Return whether `ast.parse` accepts every cell of `document`.

    It is several times faster than libcst, which then has to parse only the files that it rejects.
    """
    return not any(find_syntax_error(cell.code) for cell in document.cells)


def create_failure_result(task: ProgramTask, message: str) -> ProgramResult:
    return ProgramResult(failure=Diagnostic(to_display_path(task.path), message))


def create_internal_error_result(task: ProgramTask, detail: str) -> ProgramResult:
    return create_failure_result(
        task,
        f"internal error in leakguard {__version__} ({detail}); please report it, with this file",
    )


def _format_exception(error: Exception) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    return f"{type(error).__name__}: {error}, at {Path(frame.filename).name}:{frame.lineno}"


def run_with_large_stack[T](function: Callable[[], T]) -> T:
    """Call `function` in a thread with a large stack and a high recursion limit.

    The garbage collector is disabled during the call, because it would rescan every syntax tree.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run_in_thread() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    previous_recursion_limit, is_gc_enabled = sys.getrecursionlimit(), gc.isenabled()
    previous_stack_size = threading.stack_size(_STACK_SIZE_BYTES)
    sys.setrecursionlimit(max(previous_recursion_limit, _MIN_RECURSION_LIMIT))
    gc.disable()
    try:
        thread = threading.Thread(target=run_in_thread, daemon=True, context=copy_context())
        thread.start()
        thread.join()
    finally:
        threading.stack_size(previous_stack_size)
        sys.setrecursionlimit(previous_recursion_limit)
        if is_gc_enabled:
            gc.enable()
    if errors:
        raise errors[0]
    return results[0]
