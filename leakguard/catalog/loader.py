"""Reads `rules/libraries/` and the project's own tables, and looks up entries by name."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from leakguard.catalog.entries import Entry, parse_entry, validate_entry

LIBRARY_DIRECTORY = Path(import_module("leakguard.rules").__path__[0]) / "libraries"

# Import names that are described in another library's file.
_LIBRARY_ALIASES = {
    "accelerate": "huggingface",
    "flax": "jax",
    "optax": "jax",
    "pytorch_lightning": "lightning",
    "tensorflow": "keras",
    "torchmetrics": "torch",
    "torchvision": "torch",
    "datasets": "huggingface",
    "transformers": "huggingface",
}
# Modules that reproduce the API of another library.
_PREFIX_ALIASES = {
    "jax.numpy.": "numpy.",
    **dict.fromkeys(("cuml.", "dask_ml.", "sklearnex."), "sklearn."),
    **dict.fromkeys(("cudf.", "dask.dataframe.", "modin.pandas."), "pandas."),
    **dict.fromkeys(("cupy.", "dask.array."), "numpy."),
    "kerastuner.": "keras_tuner.",
    "tensorflow.python.keras.": "keras.",
    "tensorflow.keras.": "keras.",
}
_INHERITED_KEYS = (
    "applies_function", "exhaustive", "learns_weights", "partitions", "permutes_labels",
    "rejects_unknown", "role", "transductive", "transforms_labels", "tunes_penalty", "variadic",
)  # fmt: skip
_METRIC_SUFFIXES = ("_score", "_error", "_loss", "_matrix", "_report")
_METHOD_LIBRARIES = (
    "pandas",
    "numpy",
    "torch",
    "polars",
    "pyspark",
    "huggingface",
    "keras",
    "lightgbm",
    "darts",
    "h2o",
)


@dataclass(slots=True)
class LibraryCatalog:
    """The entries of one file, by qualified name, by unqualified name and as table methods."""

    calls: dict[str, Entry] = field(default_factory=dict)
    unqualified_calls: dict[str, Entry] = field(default_factory=dict)
    methods: dict[str, Entry] = field(default_factory=dict)

    def add_calls(self, table: Mapping[str, Any]) -> None:
        entry = parse_entry(table)
        module = table.get("module")
        for name in table["names"]:
            self.calls[f"{module}.{name}" if module else name] = entry
            for suffix in _list_suffixes(name):
                self.unqualified_calls.setdefault(suffix, entry)

    def find_entry(self, name: str) -> Entry | None:
        """Return the entry for `name`, or else for the nearest enclosing `*` wildcard."""
        entry = self.calls.get(name)
        while entry is None and "." in name:
            name = name.rpartition(".")[0]
            entry = self.calls.get(f"{name}.*")
        return entry


class Catalog:
    """The built-in entries, loaded on first use. Entries in `user_tables` override them."""

    def __init__(self, user_tables: Sequence[Mapping[str, object]] = ()) -> None:
        self._user_library = LibraryCatalog()
        self._entry_cache: dict[str, Entry | None] = {}
        for table in user_tables:
            validate_entry(table)
            self._add_user_table(table)

    def _add_user_table(self, table: Mapping[str, Any]) -> None:
        """Add `table`, with defaults for `_INHERITED_KEYS` from same-named scikit-learn calls."""
        for name in table["names"]:
            sklearn_entry = _load_library("sklearn").unqualified_calls.get(name.rpartition(".")[2])
            is_same_kind = sklearn_entry is not None and sklearn_entry.kind == table["kind"]
            defaults = {key: getattr(sklearn_entry, key) for key in _INHERITED_KEYS if is_same_kind}
            self._user_library.add_calls({**defaults, **table, "names": [name]})

    def get_user_entry(self, name: str) -> Entry | None:
        """Return the entry for a dotted `name` from the project's settings."""
        return self._user_library.find_entry(name)

    def get_entry(self, name: str) -> Entry | None:
        """Return the entry for a dotted `name`, given by a public, private or former module."""
        if name not in self._entry_cache:
            self._entry_cache[name] = self.get_user_entry(name) or _find_builtin_entry(name)
        return self._entry_cache[name]

    def has_library(self, module: str) -> bool:
        """Return whether `module` has a catalog file, in which case its source is not read."""
        return module.partition(".")[0] in _list_library_names()

    def is_star_importable(self, name: str) -> bool:
        """Return whether `from module import *` is assumed to bind the dotted `name`."""
        library = _resolve_library(name)
        return name.rpartition(".")[2] in library.unqualified_calls or name.endswith(
            _METRIC_SUFFIXES
        )

    def get_method_entry(self, name: str) -> Entry | None:
        """Return the entry for a method of an array, frame, tensor or data set."""
        return _find_method_entry(name)


def _find_builtin_entry(name: str) -> Entry | None:
    for alias, prefix in _PREFIX_ALIASES.items():
        if name.startswith(alias):
            name = prefix + name.removeprefix(alias)
    library = _resolve_library(name)
    entry = library.find_entry(name)
    if entry or library is _load_library("python"):
        return entry
    return next(filter(None, map(library.unqualified_calls.get, _list_suffixes(name))), None)


def _list_suffixes(name: str) -> tuple[str, str]:
    """Return the last two components of `name`, such as `OLS.from_formula`, and the last one."""
    components = name.split(".")
    return ".".join(components[-2:]), components[-1]


def _resolve_library(name: str) -> LibraryCatalog:
    root = name.partition(".")[0]
    library_name = _LIBRARY_ALIASES.get(root, root)
    return _load_library(library_name if library_name in _list_library_names() else "python")


@cache
def _find_method_entry(name: str) -> Entry | None:
    entries = (_load_library(library_name).methods.get(name) for library_name in _METHOD_LIBRARIES)
    return next(filter(None, entries), None)


@cache
def _list_library_names() -> frozenset[str]:
    return frozenset(path.stem for path in LIBRARY_DIRECTORY.glob("*.toml"))


@cache
def _load_library(name: str) -> LibraryCatalog:
    document = tomllib.loads((LIBRARY_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))
    library = LibraryCatalog()
    for table in document.get("calls", ()):
        library.add_calls(table)
    for table in document.get("methods", ()):
        library.methods.update(dict.fromkeys(table["names"], parse_entry(table)))
    return library
