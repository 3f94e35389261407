"""The user's project: settings, file discovery and import resolution.

Imports `model`, `catalog` and `documents`. Imports `parsing`, and therefore libcst, only when a
file is parsed.
"""

from leakguard.project.codes import ConfigError
from leakguard.project.discovery import DiscoveryResult, discover_files, is_excluded
from leakguard.project.imports import ModuleLoader
from leakguard.project.settings import Settings, SettingsResolver, load_catalog

__all__ = [
    "ConfigError",
    "DiscoveryResult",
    "ModuleLoader",
    "Settings",
    "SettingsResolver",
    "discover_files",
    "is_excluded",
    "load_catalog",
]
