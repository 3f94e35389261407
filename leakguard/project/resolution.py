"""Resolves a module name to a file of the project, without reading or executing the file."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from leakguard.documents import to_absolute_path
from leakguard.documents.overlay import get_overlay, list_overlay_entries
from leakguard.documents.run_magic import decode_run_path

PACKAGE_FILE = "__init__.py"

ML_LIBRARIES = {
    *("catboost", "category_encoders", "imblearn", "keras", "lightgbm", "numpy", "optuna"),
    *("pandas", "polars", "pyspark", "scipy", "sklearn", "statsmodels", "tensorflow", "torch"),
    *("torchmetrics", "torchvision", "transformers", "xgboost"),
    *("autogluon", "darts", "fastai", "flaml", "h2o", "lifelines", "pycaret", "sktime"),
}
# A namespace package or a module inside a package does not shadow these installed modules.
_INSTALLED_MODULES = sys.stdlib_module_names | ML_LIBRARIES
_SYS_PATH_CALL_PATTERN = re.compile(r"sys\.path\.(?:append|insert)\(([^#\n]*)")
_STRING_LITERAL_PATTERN = re.compile(r"""["']([^"'\0]*)["']""")


def find_sys_path_entries(code: str) -> tuple[str, ...]:
    """Return the paths that `code` adds to `sys.path`, from the string literals in those calls."""
    literals_by_call = (
        _STRING_LITERAL_PATTERN.findall(arguments)
        for arguments in _SYS_PATH_CALL_PATTERN.findall(code)
    )
    return tuple("/".join(parts) for parts in literals_by_call if parts)


class ImportResolver:
    """A resolver from module names to absolute paths of files or namespace package directories."""

    def __init__(self, root: Path, source_roots: Iterable[Path] = ()) -> None:
        self.root = to_absolute_path(root)
        self.source_roots = tuple(map(to_absolute_path, source_roots))
        self._directory_listings: dict[Path, frozenset[str]] = {}
        self._search_paths: dict[tuple[Path, tuple[str, ...]], list[Path]] = {}
        self._candidates: dict[tuple[Path, str, tuple[str, ...]], list[Path]] = {}
        self._has_python_cache: dict[Path, bool] = {}

    def resolve_module(
        self, importer: Path, name: str, level: int = 0, sys_path_entries: tuple[str, ...] = ()
    ) -> Path | None:
        """Return the path of the module `name` as imported by `importer`, or None.

        `level` is the number of leading dots, and `sys_path_entries` is the result of
        `find_sys_path_entries` for `importer`.
        """
        directory = importer if self.list_directory(importer) else importer.parent
        if path := decode_run_path(name):
            return self._resolve_run_file(directory, path)
        parts = name.split(".") if name else []
        if level:
            bases = [directory, *directory.parents]
            return (
                self._resolve_submodule(self._get_package_path(bases[level - 1]), parts)
                if bases[level:]
                else None
            )
        if not parts:
            return None
        for top_level_module in self._find_top_level_candidates(
            directory, parts[0], sys_path_entries
        ):
            if top_level_module != importer and (
                module := self._resolve_submodule(top_level_module, parts[1:])
            ):
                return module
        return None

    def _resolve_run_file(self, directory: Path, path: str) -> Path | None:
        files = (
            to_absolute_path(directory / name) for name in (path, f"{path}.py", f"{path}.ipynb")
        )
        existing_files = (
            file
            for file in files
            if file in get_overlay() or os.path.isfile(file)  # noqa: PTH113 (never raises)
        )
        return next((file for file in existing_files if self._is_local_path(file, directory)), None)

    def _find_top_level_candidates(
        self, importer_directory: Path, name: str, sys_path_entries: tuple[str, ...]
    ) -> list[Path]:
        """Return candidates in Python's order: modules and packages, then namespace packages."""
        if (importer_directory, name, sys_path_entries) not in self._candidates:
            candidates = [
                module
                for directory in self._get_search_path(importer_directory, sys_path_entries)
                if (module := self._find_child_module(directory, name))
                if name not in _INSTALLED_MODULES
                or (module.suffix and not self._is_package(directory))
            ]
            self._candidates[importer_directory, name, sys_path_entries] = sorted(
                candidates, key=lambda candidate: not candidate.suffix
            )
        return self._candidates[importer_directory, name, sys_path_entries]

    def _get_search_path(self, directory: Path, sys_path_entries: tuple[str, ...]) -> list[Path]:
        if (directory, sys_path_entries) not in self._search_paths:
            enclosing = [
                directory,
                *(
                    ancestor
                    for ancestor in directory.parents
                    if self._is_searchable_ancestor(ancestor, directory)
                ),
            ]
            non_packages = [ancestor for ancestor in enclosing if not self._is_package(ancestor)]
            added_directories = [
                to_absolute_path(base / path)
                for path in sys_path_entries
                for base in (directory, directory.parent, self.root)
            ]
            # A file in a package can import its siblings by bare name only when run as a script.
            search_path = [
                *(ancestor for ancestor in non_packages if ancestor == directory),
                *(path for path in added_directories if self._is_local_path(path, directory)),
                *self.source_roots,
                *(path for ancestor in non_packages for path in (ancestor, ancestor / "src")),
                *enclosing,
            ]
            self._search_paths[directory, sys_path_entries] = list(dict.fromkeys(search_path))
        return self._search_paths[directory, sys_path_entries]

    def _is_local_path(self, path: Path, directory: Path) -> bool:
        return path.is_relative_to(self.root) or path.is_relative_to(directory.parent)

    def _is_searchable_ancestor(self, ancestor: Path, directory: Path) -> bool:
        child_directory = ancestor / directory.relative_to(ancestor).parts[0]
        return ancestor.is_relative_to(self.root) or self._is_package(child_directory)

    def _resolve_submodule(self, module: Path | None, parts: Sequence[str]) -> Path | None:
        for part in parts:
            if module is None or (module.suffix == ".py" and module.name != PACKAGE_FILE):
                return None
            module = self._find_child_module(
                module.parent if module.name == PACKAGE_FILE else module, part
            )
        return module

    def _find_child_module(self, directory: Path, name: str) -> Path | None:
        listing = self.list_directory(directory)
        if name in listing and self._is_package(directory / name):
            return directory / name / PACKAGE_FILE
        if f"{name}.py" in listing:
            return directory / f"{name}.py"
        return (
            directory / name
            if name in listing and self._has_python_files(directory / name)
            else None
        )

    def _get_package_path(self, directory: Path) -> Path:
        return directory / PACKAGE_FILE if self._is_package(directory) else directory

    def _is_package(self, directory: Path) -> bool:
        return PACKAGE_FILE in self.list_directory(directory)

    def _has_python_files(self, directory: Path) -> bool:
        """Return whether there is a `.py` file at any depth below `directory`.

        A data directory named `datasets` must not shadow the library of that name.
        """
        if directory not in self._has_python_cache:
            self._has_python_cache[directory] = any(
                name.endswith(".py") for _, _, names in os.walk(directory) for name in names
            ) or any(directory in path.parents for path in get_overlay() if path.suffix == ".py")
        return self._has_python_cache[directory]

    def list_directory(self, directory: Path) -> frozenset[str]:
        if directory not in self._directory_listings:
            try:
                names = frozenset(os.listdir(directory))  # noqa: PTH208 (only names are needed)
            except OSError:
                names = frozenset()
            self._directory_listings[directory] = names.union(list_overlay_entries(directory))
        return self._directory_listings[directory]
