"""Reads YAML configuration, resolves `${...}` interpolations and composes Hydra's defaults list."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

Configuration = Mapping[Any, Any]
ConfigurationReader = Callable[[str], bytes]
"""Returns the bytes of a Hydra config, given its path without extension. Empty if it is missing."""

INTERPOLATION_PATTERN = re.compile(r"\$\{\{?\s*([^{}]*?)\s*\}\}?")

_MAX_DOCUMENT_BYTES = 200_000
_MAX_VISITED_NODES = 20_000
_MAX_INTERPOLATIONS = 50
_MAX_STRING_LENGTH = 10_000
_MAX_COMPOSED_FILES = 200
_PACKAGE_HEADER_PATTERN = re.compile(rb"^#\s*@package\s+([\w.]+)", re.MULTILINE)


@lru_cache(256)
def parse_yaml(data: bytes) -> Configuration:
    """Return the mapping in `data`. It is empty if `data` is invalid, too large or no mapping."""
    if not data or len(data) > _MAX_DOCUMENT_BYTES:
        return {}
    import yaml

    try:
        # The C loader overflows the stack on deep nesting.
        document = yaml.load(data, yaml.SafeLoader)
    except yaml.YAMLError, ValueError, RecursionError:
        return {}
    is_bounded = sum(1 for _ in iter_nodes(document)) < _MAX_VISITED_NODES  # Aliases can be cyclic.
    return document if isinstance(document, dict) and is_bounded else {}


def iter_nodes(document: object) -> Iterator[object]:
    pending = [document]
    for _ in range(_MAX_VISITED_NODES):
        if not pending:
            return
        yield (node := pending.pop())
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def get_node(configuration: Configuration, dotted_key: str) -> object:
    node: object = configuration
    for key in dotted_key.split("."):
        node = node.get(key) if isinstance(node, dict) else None
    return node


def interpolate_text(text: str, configuration: Configuration) -> str:
    """Replace each `${key}` that names a scalar in `configuration`, and keep the others."""
    position = 0
    for _ in range(_MAX_INTERPOLATIONS):
        match = INTERPOLATION_PATTERN.search(text, position)
        if match is None or len(text) > _MAX_STRING_LENGTH:
            break
        value = get_node(configuration, match[1])
        if isinstance(value, str | int | float):
            text = f"{text[: match.start()]}{value}{text[match.end() :]}"
        else:
            position = match.end()
    return text


def compose_configuration(read_file: ConfigurationReader, name: str) -> Configuration:
    """Return Hydra's config `name`, merged with the configs of its defaults list."""
    overrides: dict[str, object] = {}
    composed = _Composer(read_file, overrides).compose_file(name, "")
    # An override in any config replaces an option that was selected before it.
    if overrides:
        composed = _Composer(read_file, overrides).compose_file(name, "")
    if sweeper := overrides.get("hydra/sweeper"):
        composed = _merge_mappings({"hydra": {"sweeper": {"name": sweeper}}}, composed)
    return composed


class _Composer:
    def __init__(self, read_file: ConfigurationReader, overrides: dict[str, object]) -> None:
        self._read_file = read_file
        self._overrides = overrides
        self._remaining_files = _MAX_COMPOSED_FILES

    def compose_file(self, name: str, package: str) -> Configuration:
        self._remaining_files -= 1
        data = self._read_file(name) if self._remaining_files > 0 else b""
        if header := _PACKAGE_HEADER_PATTERN.search(data):
            package = _join_package(package, header[1].decode(), is_absolute=True)
        document = dict(parse_yaml(data))
        defaults = document.pop("defaults", None)
        defaults = defaults if isinstance(defaults, list) else []
        for key in reversed(package.split(".") if package else []):
            document = {key: document}
        composed: Configuration = {}
        for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
            parts = (
                [document]
                if entry == "_self_"
                else self._compose_entry(entry, posixpath.dirname(name), package)
            )
            for part in parts:
                composed = _merge_mappings(composed, part)
        return composed

    def _compose_entry(self, entry: object, directory: str, package: str) -> list[Configuration]:
        if isinstance(entry, str):
            path, _, target = entry.partition("@")
            group, option = posixpath.split(path)
            entry = {f"{group}@{target}" if target else group: option}
        parts = []
        for key, options in entry.items() if isinstance(entry, dict) else ():
            *keywords, reference = str(key).split() or [""]
            relative_group, _, target = reference.partition("@")
            group = posixpath.join(directory, relative_group).strip("/")
            if "override" in keywords or group.startswith("hydra/"):
                self._overrides[group] = options
                continue
            options = self._overrides.get(group, options) if relative_group else options
            group_package = _join_package(package, target or relative_group.replace("/", "."))
            parts += [
                self.compose_file(posixpath.join(group, str(option)), group_package)
                for option in (options if isinstance(options, list) else [options])
                if option is not None
            ]
        return parts


def _join_package(parent: str, package: str, *, is_absolute: bool = False) -> str:
    if package.startswith("_global_") or (is_absolute and not package.startswith("_group_")):
        parent = ""
    keys = f"{parent}.{package}".split(".")
    return ".".join(key for key in keys if key not in ("", "_global_", "_here_", "_group_"))


def _merge_mappings(base: Configuration, update: Configuration) -> Configuration:
    merged = dict(base)
    for key, value in update.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge_mappings(merged[key], value) if is_nested else value
    return merged
