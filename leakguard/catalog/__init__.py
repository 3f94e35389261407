"""Library knowledge that `check`, `audit`, the watch and the harness share.

`entries` defines the description of a call, and `loader` reads descriptions from TOML. `methods`
gives the roles of method names, `metrics` the properties of metrics, and `early_stopping` the
arguments that control early stopping. Imports only the standard library and `rules`.
"""

from leakguard.catalog.entries import CatalogError, Entry, EntryKind, LearningKind
from leakguard.catalog.loader import LIBRARY_DIRECTORY, Catalog

__all__ = ["LIBRARY_DIRECTORY", "Catalog", "CatalogError", "Entry", "EntryKind", "LearningKind"]
