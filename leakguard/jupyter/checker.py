"""Analyses an `ExecutionLog` under the project's settings."""

import sys
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from leakguard.analysis.incremental import IncrementalAnalyser
from leakguard.documents import CellText, Diagnostic, Document, to_display_path
from leakguard.jupyter.execution_log import ExecutionLog
from leakguard.model.findings import AnalysisResult, Finding, LimitExceededError
from leakguard.parsing import ParsedCell, parse_document
from leakguard.project import ConfigError, ModuleLoader, SettingsResolver
from leakguard.project.resolution import ImportResolver
from leakguard.version import __version__


class SessionChecker:
    """Its methods must be called inside `run_with_large_stack`."""

    def __init__(self, log: ExecutionLog, path: Path) -> None:
        self._log, self._path = log, path
        self._settings = SettingsResolver().resolve_settings(path)
        self._catalog = self._settings.create_catalog()
        self._display_path = to_display_path(path)
        self._analyser = self._create_analyser()
        self._cells: dict[int, tuple[ParsedCell, ...]] = {}
        self._file_versions: dict[Path, tuple[int, int] | None] = {}
        self._record_file_versions(directory / "pyproject.toml" for directory in path.parents)
        self.errors: list[Diagnostic] = []
        """The cells that could not be analysed."""

    def is_valid_for(self, path: Path) -> bool:
        """Return whether the session's `path`, the settings and imported modules are unchanged."""
        return path == self._path and all(
            _get_file_version(file) == version for file, version in self._file_versions.items()
        )

    def interpret_new_cells(self) -> None:
        for number, execution in self._log.executions.items():
            if number not in self._cells:
                cells = self._parse_cell(execution.text, number, self.errors)
                try:
                    self._append_cells(self._analyser, cells)
                except Exception as error:
                    message = format_failure(error)
                    self.errors.append(Diagnostic(self._display_path, message, cell=number))
                    earlier_cells = (cell for each in self._cells.values() for cell in each)
                    self._analyser, cells = self._create_analyser(), ()
                    self._append_cells(self._analyser, earlier_cells)
                self._cells[number] = cells
        self._record_file_versions(map(Path, self._analyser.modules.loader.inputs.file_digests))

    def compute_findings(self, numbers: Container[int]) -> tuple[Finding, ...]:
        return self._analyser.compute_findings(numbers)

    def compute_result(self, numbers: Container[int]) -> AnalysisResult:
        return self._analyser.compute_result(numbers)

    def analyse_revision(
        self, texts: Mapping[int, str], numbers: Container[int], end_number: int
    ) -> AnalysisResult:
        """Analyse the executions before `end_number`, as if those in `texts` had that text."""
        analyser = self._create_analyser()
        for number, cells in self._cells.items():
            if number < end_number:
                if number in texts:
                    cells = self._parse_cell(texts[number], number, [])
                self._append_cells(analyser, cells)
        return analyser.compute_result(numbers)

    def _create_analyser(self) -> IncrementalAnalyser:
        loader = ModuleLoader(self._settings.root, self._settings.source_roots)
        return IncrementalAnalyser(self._display_path, loader, self._catalog)

    def _append_cells(self, analyser: IncrementalAnalyser, cells: Iterable[ParsedCell]) -> None:
        for cell in cells:
            if "import" in cell.content.code:
                # A resolver caches directory listings, and a cell can create modules.
                analyser.modules.loader.resolver = ImportResolver(
                    self._settings.root, [*self._settings.source_roots, *_list_user_import_paths()]
                )
            analyser.append_cell(cell)

    def _parse_cell(
        self, text: str, number: int, errors: list[Diagnostic]
    ) -> tuple[ParsedCell, ...]:
        source = parse_document(Document(self._display_path, (CellText.from_text(text, number),)))
        errors += source.diagnostics
        return tuple(source.cells)

    def _record_file_versions(self, files: Iterable[Path]) -> None:
        for file in set(files) - self._file_versions.keys():
            self._file_versions[file] = _get_file_version(file)


def format_failure(error: Exception) -> str:
    if isinstance(error, ConfigError):
        return f"no cell is checked until the settings are valid: {error}"
    if isinstance(error, LimitExceededError | RecursionError):
        return f"limit exceeded: {error}"
    return (
        f"internal error in leakguard {__version__} ({type(error).__name__}: {error});"
        " please report it, with the cells"
    )


def _get_file_version(file: Path) -> tuple[int, int] | None:
    try:
        file_status = file.stat()
    except OSError:
        return None
    return file_status.st_mtime_ns, file_status.st_size


def _list_user_import_paths() -> list[Path]:
    """Return the entries of `sys.path` that are not part of the Python installation."""
    return [
        Path(entry)
        for entry in map(str, sys.path)
        if not entry.startswith((sys.prefix, sys.base_prefix)) and "-packages" not in entry
    ]
