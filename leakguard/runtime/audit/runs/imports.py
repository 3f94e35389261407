"""Finds the libraries that a worker can import before the script runs."""

import ast
import os
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from leakguard.documents import UnreadableFileError, read_document

# These read their configuration from environment variables when they are imported.
_CONFIGURED_LIBRARIES = frozenset({"jax", "keras", "polars", "tensorflow"})


@dataclass(frozen=True)
class ScriptImports:
    module_names: list[str]
    environment: dict[str, str]
    """The environment variables that the script sets to literals, such as `KERAS_BACKEND`."""


def find_script_imports(path: Path) -> ScriptImports:
    """Return the installed modules that the script imports, directly or through local modules."""
    names: dict[str, None] = {}
    environment: dict[str, str] = {}
    has_unknown_environment = False
    pending, seen = [path], {path}
    while pending:
        statements = _parse_statements(pending.pop())
        for statement in statements:
            if assignment := _match_environment_assignment(statement):
                environment.update([assignment])
            elif any(map(_is_environment_access, ast.walk(statement))):
                has_unknown_environment = True
        for name in _list_imported_names(statements):
            local_path = path.parent.joinpath(*name.split("."))
            files = {local_path.with_suffix(".py"), local_path / "__init__.py"}
            if PathFinder.find_spec(name.partition(".")[0], [str(path.parent)]) is None:
                names[name] = None
            pending += [file for file in files - seen if file.is_file()]
            seen |= files
    excluded_roots = _CONFIGURED_LIBRARIES if has_unknown_environment else frozenset()
    return ScriptImports(
        [name for name in names if name.partition(".")[0] not in excluded_roots], environment
    )


def _parse_statements(path: Path) -> list[ast.stmt]:
    try:
        return [node for cell in read_document(path).cells for node in ast.parse(cell.code).body]
    except UnreadableFileError, SyntaxError, ValueError:
        return []  # The run itself reports the error.


def _list_imported_names(statements: list[ast.stmt]) -> list[str]:
    names = []
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if not name.endswith("*")]


def _is_environment_access(node: ast.AST) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", None)
    return name in ("environ", "putenv", "load_dotenv")


def _match_environment_assignment(statement: ast.stmt) -> tuple[str, str] | None:
    match statement:
        case ast.Assign([ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))):
            return (name, value) if _is_environment_access(owner) else None
        case ast.Expr(
            ast.Call(
                ast.Attribute(owner, "setdefault"),
                [ast.Constant(str(name)), ast.Constant(str(value))],
            )
        ):
            return (name, os.environ.get(name, value)) if _is_environment_access(owner) else None
    return None
