"""Builds the import graph with regular expressions, without parsing the files.

Text in a string literal may match as an import. That can cause an unnecessary analysis, but never a
missed one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

from leakguard.documents import UnreadableFileError, is_notebook, read_bytes
from leakguard.documents.document import read_cell_texts
from leakguard.documents.run_magic import find_run_modules
from leakguard.documents.scanning import strip_comments
from leakguard.project.discovery import SourceDirectory
from leakguard.project.resolution import PACKAGE_FILE, ImportResolver, find_sys_path_entries

_IMPORT_PATTERN = re.compile(r"import\b(?<!\wimport)[ \t]*+(\((?:[^)#]++|#[^\n]*+)*+\)|[^\n;#]*+)")
_FROM_CLAUSE_PATTERN = re.compile(r"\bfrom\b[ \t]*+(\.*+)[ \t]*+([\w.]*+)[ \t]*+$")
_IMPORTED_NAME_PATTERN = re.compile(r"[(,]\s*+([\w.]++)")
_MAX_FROM_CLAUSE_LENGTH = 400

# Above these limits, scanning every file's imports once is faster than searching for each name.
_MAX_PREFILTER_ROUNDS = 4
_MAX_PREFILTER_NAMES = 16


class ImportGraph:
    def __init__(self, resolver: ImportResolver) -> None:
        self._resolver = resolver
        self._imports: dict[Path, set[Path]] = {}
        self._searched_modules: set[Path] = set()
        self._importers: dict[Path, set[Path]] = defaultdict(set)

    def find_importers(
        self, files: Collection[Path], directories: Iterable[SourceDirectory]
    ) -> list[Path]:
        """Return the other files in `directories` that transitively import one of `files`."""
        visited = set(files)
        candidate_directories = {
            path: directory
            for directory in directories
            for name in directory.file_names
            if (path := directory.path / name) not in visited
        }
        frontier = set(files)
        for round_index in count():
            if not frontier:
                break
            prefilter = _build_importer_prefilter(frontier, round_index)
            for file in candidate_directories.keys() - self._imports.keys():
                if prefilter is None or prefilter(file):
                    self.scan_imports(file, read_code(file))
            frontier = {
                importer for file in frontier for importer in self._importers[file]
            } - visited
            visited |= frontier
        importers = sorted(visited & candidate_directories.keys())
        return [
            file for file in importers if not candidate_directories[file].is_path_excluded(file)
        ]

    def find_importers_in_code(self, file: Path, code_by_file: Mapping[Path, str]) -> set[Path]:
        """Return `file` and its transitive importers among the files of `code_by_file`."""
        pending, visited = [file], {file}
        while pending:
            module = pending.pop()
            if module not in self._searched_modules and not is_notebook(module):
                self._searched_modules.add(module)
                name = module.parent.name if module.name == PACKAGE_FILE else module.stem
                is_prefiltered = len(self._searched_modules) <= _MAX_PREFILTER_NAMES
                if len(self._searched_modules) <= _MAX_PREFILTER_NAMES + 1:
                    for candidate, code in code_by_file.items():
                        if (not is_prefiltered or name in code) and candidate not in self._imports:
                            self.scan_imports(candidate, code)
            pending += (importers := self._importers[module] - visited)
            visited |= importers
        return visited

    def iter_imported_files(self, file: Path) -> Iterator[Path]:
        """Yield `file` and the files that it transitively imports."""
        pending, visited = [file], {file}
        while pending:
            yield (module := pending.pop())
            if module not in self._imports:
                self.scan_imports(module, read_code(module))
            pending += (imported := self._imports[module] - visited)
            visited |= imported

    def find_transitive_matches(
        self, files: Iterable[Path], predicate: Callable[[Path, str], bool]
    ) -> set[Path]:
        """Return the files that satisfy `predicate` or transitively import one that does.

        The search starts at `files` and follows their imports.
        """
        pending, matching_files = list(files), []
        visited = set(pending)
        while pending:
            file = pending.pop()
            if predicate(file, code := read_code(file)):
                matching_files.append(file)
            else:
                pending += (imported := self.scan_imports(file, code) - visited)
                visited |= imported
        return self.compute_importer_closure(matching_files)

    def compute_importer_closure(self, files: Iterable[Path]) -> set[Path]:
        """Return `files` and their transitive importers among the files scanned so far."""
        pending = list(files)
        visited = set(pending)
        while pending:
            pending += (importers := self._importers[pending.pop()] - visited)
            visited |= importers
        return visited

    def scan_imports(self, file: Path, code: str) -> set[Path]:
        """Return the files that `code` imports, and record them as the only imports of `file`."""
        for previous_module in self._imports.get(file, ()):
            self._importers[previous_module].discard(file)
        sys_path_entries = find_sys_path_entries(code)
        imported = self._imports[file] = set()
        for level, module_names in _iter_imports(code):
            candidates = (
                self._resolver.resolve_module(file, name, level, sys_path_entries)
                for name in module_names
            )
            if module := next(filter(None, candidates), None):
                imported.add(module)
                self._importers[module].add(file)
        return imported


def _iter_imports(code: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each imported name's relative import level and candidate modules, likeliest first."""
    yield from ((0, (module,)) for module in find_run_modules(code))
    for statement in _IMPORT_PATTERN.finditer(code):
        start = statement.start()
        line_prefix = code[max(start - _MAX_FROM_CLAUSE_LENGTH, 0) : start].rpartition("\n")[2]
        names = _IMPORTED_NAME_PATTERN.findall("," + strip_comments(statement[1]).lstrip("("))
        if from_clause := _FROM_CLAUSE_PATTERN.search(line_prefix):
            level, module = len(from_clause[1]), from_clause[2]
            yield from ((level, (f"{module}.{name}".lstrip("."), module)) for name in names)
            if not names:
                yield level, (module,)
            continue
        for name in names:
            parts = name.split(".")
            yield from ((0, (".".join(parts[: end + 1]),)) for end in range(len(parts)))


def _build_importer_prefilter(
    modules: Collection[Path], round_index: int
) -> Callable[[Path], bool] | None:
    """Return a cheap predicate that is true for every importer of `modules`, or None.

    None means that every file must be scanned.
    """
    packages = [module.parent for module in modules if module.name == PACKAGE_FILE]
    names = {"%run" if is_notebook(module) else module.stem for module in modules}
    names |= {package.name for package in packages}
    if (
        round_index >= _MAX_PREFILTER_ROUNDS
        or len(names) > _MAX_PREFILTER_NAMES
        or not "".join(names).isascii()
    ):
        return None
    encoded_names = [name.encode() for name in names]

    def can_import_modules(file: Path) -> bool:
        try:
            data = read_bytes(file)
        except UnreadableFileError:
            return False
        return any(encoded_name in data for encoded_name in encoded_names) or any(
            map(file.is_relative_to, packages)
        )

    return can_import_modules


def read_code(file: Path) -> str:
    try:
        texts, _ = read_cell_texts(file)
    except UnreadableFileError:
        return ""
    code = "\n".join(texts.values()).replace("\r\n", "\n").replace("\r", "\n")
    # Join continued lines, and split the lines in the string of an exported `%%time` cell.
    return code.replace("\\\n", " ").replace("\\n", "\n")
