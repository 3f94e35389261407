"""YAML configuration as abstract values. A scalar is an option whose default is its value."""

from collections.abc import Iterable
from pathlib import Path

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    add_methods,
    get_argument,
    get_text,
    handle_identity,
)
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.strings import create_option, get_path_pattern
from leakguard.analysis.state.values import NONE, AbstractValue, Constant, UnknownValue
from leakguard.analysis.transfer.operators import concatenate_strings
from leakguard.documents import to_absolute_path
from leakguard.project.configuration import (
    INTERPOLATION_PATTERN,
    Configuration,
    get_node,
    interpolate_text,
    parse_yaml,
)
from leakguard.project.paths import is_field

_MAPPING = "omegaconf.DictConfig"
_MAX_PARENT_DIRECTORIES = 5


def read_project_file(context: Context, paths: Iterable[Path]) -> bytes:
    """Return the bytes of the first of `paths` that exists, or empty bytes."""
    for path in paths:
        if answer := context.modules.loader.query_project("file", str(to_absolute_path(path))):
            return answer[0].encode("latin-1")
    return b""


def create_configuration(context: Context, configuration: Configuration) -> UnknownValue:
    def convert_mapping(mapping: Configuration, name: str) -> UnknownValue:
        entries = {str(key): convert_node(node, str(key)) for key, node in mapping.items()}
        value = add_methods(create_option(context, name, None), _MAPPING, "get")
        value.members |= entries
        context.frameworks.configuration_nodes[value] = entries
        return value

    def convert_node(node: object, name: str) -> AbstractValue:
        if isinstance(node, str) and (match := INTERPOLATION_PATTERN.fullmatch(node)):
            target = get_node(configuration, match[1])
            if isinstance(target, dict) and name not in active_names:
                active_names.add(name)  # Each reference is expanded once, so cycles end.
                return convert_mapping(target, name)
        if isinstance(node, dict):
            return convert_mapping(node, name)
        return create_option(context, name, convert_default(node, name))

    def convert_default(node: object, name: str) -> AbstractValue | None:
        if isinstance(node, list):
            return context.create_sequence(convert_node(item, name) for item in node)
        if not isinstance(node, str):
            return Constant(node) if isinstance(node, int | float) else None
        pieces = INTERPOLATION_PATTERN.split(interpolate_text(node, configuration))
        context.stages.keys_by_file_name.setdefault(pieces[-1].rpartition("/")[2], set()).add(name)
        parts: list[AbstractValue] = [
            create_option(context, "", None) if index % 2 else Constant(piece)
            for index, piece in enumerate(pieces)
        ]
        return None if node == "???" else concatenate_strings(context, parts)

    active_names: set[str] = set()
    return convert_mapping(configuration, "")


def _load_configuration(context: Context, file: AbstractValue) -> AbstractValue:
    """Read `file` relative to the nearest ancestor directory of the program that has it."""
    pattern = get_path_pattern(context, file)
    components = pattern.components
    while components and is_field(components[0]):
        components = components[1:]
    if not components or any("{" in component for component in components):
        return create_configuration(context, {})
    directories = to_absolute_path(context.modules.entry_source.path).parents
    paths = (directory.joinpath(*components) for directory in directories[:_MAX_PARENT_DIRECTORIES])
    return create_configuration(context, parse_yaml(read_project_file(context, paths)))


def _handle_load(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return _load_configuration(context, get_argument(args, kwargs, 0, "stream", "file_"))


def _handle_get(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    mapping, key, default = [*args, NONE, NONE, NONE][:3]
    if isinstance(mapping, UnknownValue) and (name := get_text(key)):
        return mapping.members.setdefault(name, create_option(context, name, default))
    return context.create_unknown()


HANDLERS: Handlers = {
    **dict.fromkeys(
        ("yaml.safe_load", "yaml.load", "yaml.full_load", "omegaconf.OmegaConf.load"), _handle_load
    ),
    "dvc.api.params_show": lambda context, args, kwargs: _load_configuration(
        context, Constant("params.yaml")
    ),
    f"{_MAPPING}.get": _handle_get,
    **dict.fromkeys(
        ("box.Box", "box.ConfigBox", "omegaconf.OmegaConf.to_container"), handle_identity
    ),
}
