"""Handlers for open files, and for the functions, methods and attributes of paths."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from leakguard.analysis.library.artifacts import record_opened_file
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.strings import create_option, get_file_path, get_string_parts
from leakguard.analysis.state.values import NONE, AbstractValue, Constant
from leakguard.analysis.transfer.operators import concatenate_strings

_TEXT_WRITE_MODES = tuple(map(Constant, ("w", "w+", "wt", "a", "a+", "at")))
_IDENTITY_METHODS = frozenset({"resolve", "absolute", "expanduser", "as_posix", "__str__"})


def open_file(
    context: Context, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> AbstractValue:
    file = context.create_unknown()
    file.members["name"] = get_file_path(args[0] if args else kwargs.get("file", NONE))
    file.members["mode"] = args[1] if len(args) > 1 else kwargs.get("mode", Constant("r"))
    if file.members["mode"] in _TEXT_WRITE_MODES:
        record_opened_file(context, file)
    return file


def get_path_attribute(context: Context, path: AbstractValue, name: str) -> AbstractValue:
    """Return the `parent`, `name` or `stem` of `path`."""
    *prefix, last = get_string_parts(context, path) or [""]
    if not isinstance(last, str) or (prefix and "/" not in last):
        return concatenate_strings(context, [_create_derived_field(context, path, name)])
    directory, _, file_name = last.rpartition("/")
    if name == "parent":
        return _join_parts(context, [*prefix, directory if directory or prefix else "."])
    return Constant(file_name if name == "name" else posixpath.splitext(file_name)[0])


def _create_derived_field(context: Context, path: AbstractValue, name: str) -> AbstractValue:
    return context.storage.derived_paths.setdefault((path, name), context.create_unknown())


def _join_parts(context: Context, parts: Sequence[str | AbstractValue]) -> AbstractValue:
    return concatenate_strings(
        context, [Constant(part) if isinstance(part, str) else part for part in parts]
    )


def call_path_method(
    context: Context,
    path: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """Call a method of `pathlib.Path`. Return None if `name` has no handler."""
    if name in _IDENTITY_METHODS:
        return path
    if name == "open":
        return open_file(context, [path, *args], kwargs)
    if name == "joinpath":
        return _join_parts(context, [path, *(part for arg in args for part in ("/", arg))])
    if name in ("with_name", "with_suffix") and args:
        stem = "" if name == "with_name" else get_path_attribute(context, path, "stem")
        return _join_parts(
            context, [get_path_attribute(context, path, "parent"), "/", stem, args[0]]
        )
    if name in ("exists", "is_file", "is_dir"):
        return context.create_unknown()
    return None


def _handle_path_part(
    name: str, context: Context, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> AbstractValue:
    return get_path_attribute(context, args[0], name) if args else context.create_unknown()


def _handle_environment_variable(
    context: Context, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> AbstractValue:
    name = str(args[0].value) if args and isinstance(args[0], Constant) else ""
    return create_option(context, name, args[1] if len(args) > 1 else kwargs.get("default"))


PATH_HANDLERS: dict[
    str, Callable[[Context, Sequence[AbstractValue], Mapping[str, AbstractValue]], AbstractValue]
] = {
    **{
        f"{module}.open": open_file
        for module in ("builtins", "io", "codecs", "gzip", "bz2", "lzma")
    },
    "os.path.dirname": partial(_handle_path_part, "parent"),
    "os.getenv": _handle_environment_variable,
    "os.environ.get": _handle_environment_variable,
}
