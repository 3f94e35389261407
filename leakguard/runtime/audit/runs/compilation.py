"""Compiles the script and the local modules that it imports, with or without instrumentation."""

import ast
import hashlib
import linecache
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import chdir, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from leakguard.documents import CellText, read_document, to_display_path
from leakguard.parsing import read_source
from leakguard.runtime.audit.runs.instrumentation import InstrumentedCell, instrument_cell
from leakguard.runtime.audit.runs.path_arguments import CallBinder
from leakguard.runtime.audit.runs.workspace import Workspace
from leakguard.runtime.audit.shadow.sites import SiteRegistry
from leakguard.runtime.base.user_code import is_user_file

DISPLAY_FUNCTION_NAME = "display"

_SEED_FUNCTIONS = {"torch": attrgetter("manual_seed"), "tensorflow": attrgetter("random.set_seed")}


def format_cell_filename(path: Path, cell_number: int | None) -> str:
    """Return the file name that tracebacks show for a script or a notebook cell."""
    return str(path) if cell_number is None else f"{path}:cell {cell_number}"


def _compile_tree(tree: ast.Module, filename: str, *, is_notebook_cell: bool) -> CodeType:
    if is_notebook_cell and tree.body and isinstance(last_statement := tree.body[-1], ast.Expr):
        last_statement.value = ast.copy_location(
            ast.Call(ast.Name(DISPLAY_FUNCTION_NAME, ast.Load()), [last_statement.value], []),
            last_statement,
        )
    return compile(ast.fix_missing_locations(tree), filename, "exec", dont_inherit=True)


class UserCodeFinder:
    """A meta path finder that compiles local modules with their path arguments redirected."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def compile_file(self, path: Path) -> list[CodeType]:
        return [self._compile_cell(path, cell) for cell in read_document(path).cells]

    def _compile_cell(self, path: Path, cell: CellText) -> CodeType:
        filename = format_cell_filename(path, cell.number)
        lines = cell.code.splitlines(keepends=True)
        linecache.cache[filename] = (len(cell.code), None, lines, filename)
        tree = CallBinder().visit(ast.parse(cell.code, filename))
        return _compile_tree(tree, filename, is_notebook_cell=cell.number is not None)

    def compile_module(self, path: Path) -> CodeType:
        """Compile the module at `path`. Locations name the original file, unless it is modified."""
        if not self._workspace.is_modified(str(path)):
            path = self._workspace.to_original_path(path)
        return self.compile_file(path)[0]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        other_finders = [finder for finder in sys.meta_path if finder is not self]
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in other_finders)), None
        )
        if spec and type(spec.loader) is SourceFileLoader and is_user_file(spec.loader.path):
            spec.loader = _UserCodeLoader(name, spec.loader.path, self)
        elif spec and type(spec.loader) is SourceFileLoader and name in _SEED_FUNCTIONS:
            spec.loader = _SeedingLoader(name, spec.loader.path)
        return spec


class InstrumentingFinder(UserCodeFinder):
    """A meta path finder that instruments local modules on import, cached for the whole audit."""

    def __init__(self, workspace: Workspace, sites: SiteRegistry) -> None:
        super().__init__(workspace)
        self._sites, self._working_directory = sites, Path.cwd()

    def compile_file(self, path: Path) -> list[CodeType]:
        compiled = []
        for cell_number, cell in self._instrument_cells(path):
            filename = format_cell_filename(path, cell_number)
            self._sites.register_file(filename, cell.sites)
            tree = ast.parse(cell.code, filename)
            compiled.append(_compile_tree(tree, filename, is_notebook_cell=cell_number is not None))
        return compiled

    def _instrument_cells(self, path: Path) -> list[tuple[int | None, InstrumentedCell]]:
        content = path.read_bytes()
        cache_path = (
            self._workspace.scratch_directory / hashlib.sha256(bytes(path) + content).hexdigest()
        )
        if cache_path.exists():
            cells: list[tuple[int | None, InstrumentedCell]] = pickle.loads(cache_path.read_bytes())
            return cells
        with chdir(self._working_directory):
            source = read_source(path, content)
            if source.diagnostics:
                raise SyntaxError(f"{to_display_path(path)}: {source.diagnostics[0].message}")
        cells = [(cell.number, instrument_cell(source, cell)) for cell in source.cells]
        temporary_path = cache_path.with_suffix(f".{os.getpid()}")
        temporary_path.write_bytes(pickle.dumps(cells))
        temporary_path.replace(cache_path)
        return cells


def seed_frameworks() -> None:
    """Seed the global generator of each framework that has been imported."""
    for name, get_seed_function in _SEED_FUNCTIONS.items():
        with suppress(KeyError, AttributeError):  # It is absent, or still being imported.
            get_seed_function(sys.modules[name])(0)


class _SeedingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _SEED_FUNCTIONS[self.name](module)(0)


class _UserCodeLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, finder: UserCodeFinder) -> None:
        super().__init__(name, path)
        self._finder = finder

    def get_code(self, fullname: str) -> Any:
        return self._finder.compile_module(Path(self.path))
