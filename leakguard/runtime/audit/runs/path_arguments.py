"""Redirects the paths that the script passes to libraries into the workspace.

An audit hook can deny a write but not redirect it, and it does not see compiled code. So each call
in the user's code is checked for arguments that name a file, whatever the library.
"""

import ast
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from leakguard.runtime.audit.runs.workspace import Workspace
from leakguard.runtime.base.user_code import is_user_file

BIND_FUNCTION_NAME = "_leakguard_bind_"

_PATH_TYPES = (str, PurePath)
_MAX_PATH_LENGTH = 4096
_URI_PREFIX_PATTERN = re.compile(r"file:(//)?|sqlite(\+\w+)?:///|")
_READER_NAME_PATTERN = re.compile(r"(im)?read|load|scan_|from_")
# The file functions of the standard library. The audit hook sees all their writes.
_AUDITED_MODULES = frozenset(
    "_io _sqlite3 bz2 codecs genericpath glob gzip io logging lzma nt ntpath os pathlib posix "
    "posixpath shutil sqlite3 tarfile tempfile zipfile".split()
)
# These call compiled code, or pass their arguments on to another function.
_UNAUDITED_MODULES = frozenset("_dbm _gdbm concurrent dbm functools shelve".split())
# A string such as "/etc/passwd" is data, not a path, when it is passed as one of these.
_TEXT_PARAMETER_NAMES = frozenset(
    "item key label literal new old other pat pattern repl s sep string sub suffix text "
    "to_replace value".split()
)


class PathRedirector:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._copied_paths: set[Path] = set()

    def bind_call(self, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Return the redirected call. A `partial` adds no frame, so `super()` and `eval` work."""
        if not callable(function):
            return function  # type: ignore[no-any-return]
        function = self.redirect_receiver(function)
        new_args, kwargs = self.redirect_arguments(function, args, kwargs)
        return partial(function, *new_args, **kwargs)

    def redirect_receiver(self, function: Any) -> Any:
        """Return `function`, bound to the view of its receiver if it is a method of a `Path`."""
        if inspect.ismethod(function) and isinstance(path := function.__self__, Path):
            return getattr(self._redirect_path(path, is_copied=False), function.__name__)
        return function

    def redirect_arguments(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(value, _PATH_TYPES):
                break
        else:
            return args, kwargs
        module = _get_library_name(function)
        if module is None:
            return args, kwargs
        is_copied = module not in _AUDITED_MODULES and not _READER_NAME_PATTERN.match(
            get_text_attribute(function, "__name__")
        )

        def redirect_argument(key: int | str, value: Any) -> Any:
            if not _is_existing_prefix(value, self._workspace) or (
                module not in _AUDITED_MODULES
                and _get_parameter_name(function, key) in _TEXT_PARAMETER_NAMES
            ):
                return value
            return self._redirect_path(value, is_copied=is_copied)

        return (
            [redirect_argument(index, value) for index, value in enumerate(args)],
            {key: redirect_argument(key, value) for key, value in kwargs.items()},
        )

    def _redirect_path(self, value: Any, *, is_copied: bool) -> Any:
        prefix, path = _split_uri(value)
        if path.parts[1:2] in (("dev",), ("proc",), ("sys",)) and path.parts[2:3] != ("shm",):
            return value
        private_path = self._workspace.to_private_path(path) if path.is_absolute() else path
        if not self._workspace.has_placeholders:
            self._workspace.copy_path(private_path.absolute())
            is_copied = True
        if is_copied and private_path.absolute() not in self._copied_paths:
            self._workspace.copy_trees([private_path.absolute()])
            self._copied_paths.add(private_path.absolute())
        if not path.is_absolute() or private_path == path:
            return value
        if isinstance(value, str):
            return f"{prefix}{private_path}{os.sep if value.endswith(('/', os.sep)) else ''}"
        return type(value)(private_path)


def get_text_attribute(value: object, name: str) -> str:
    """Return the attribute if it is a string. A column expression has every attribute."""
    attribute = getattr(value, name, "")
    return attribute if isinstance(attribute, str) else ""


def _split_uri(value: str | PurePath) -> tuple[str, Path]:
    """Return the scheme of a URI that names a local file, or an empty string, and the path."""
    match = _URI_PREFIX_PATTERN.match(text := str(value))
    assert match
    return match[0], Path(os.path.expanduser(text[match.end() :]))  # noqa: PTH111 (never raises)


def _is_existing_prefix(value: Any, workspace: Workspace) -> bool:
    """Return whether `value` is a path whose first component exists."""
    if not isinstance(value, _PATH_TYPES):
        return False
    text = str(value)
    if len(text) > _MAX_PATH_LENGTH or "\0" in text or not text.strip("./\\~"):
        return False
    if "/" not in text and os.sep not in text:
        return os.path.lexists(text)
    path = _split_uri(value)[1]
    first_component = Path(*path.parts[: 2 if path.anchor else 1])
    return not text.startswith("//") and (
        os.path.lexists(first_component)
        or os.path.lexists(workspace.to_private_path(first_component.absolute()))
    )


def _get_library_name(function: Any) -> str | None:
    """Return the package of `function`, or None if it is the user's or cannot open a file."""
    while isinstance(function, partial):
        function = function.func
    routine = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    # Cython's code objects, and those that a library generates, have no absolute file name.
    filename = get_text_attribute(getattr(routine, "__code__", None), "co_filename")
    if os.path.isabs(filename) and is_user_file(filename):  # noqa: PTH117 (faster)
        return None
    module = get_text_attribute(function, "__module__")
    name = (module or type(getattr(function, "__self__", function)).__module__).partition(".")[0]
    if name in sys.stdlib_module_names and name not in _AUDITED_MODULES | _UNAUDITED_MODULES:
        return None
    return name


def _get_parameter_name(function: Any, key: int | str) -> str:
    if isinstance(key, int):
        with suppress(TypeError, ValueError, IndexError):
            return list(inspect.signature(function).parameters)[key]
    return str(key)


class CallBinder(ast.NodeTransformer):
    """Rewrites `f(x)` to `bind_call(f, x)()`, in code that has no other instrumentation."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        binding = ast.Call(
            ast.Name(BIND_FUNCTION_NAME, ast.Load()), [node.func, *node.args], node.keywords
        )
        return ast.copy_location(ast.Call(ast.copy_location(binding, node), [], []), node)
