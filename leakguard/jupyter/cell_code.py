"""Syntactic questions about one cell: which statements completed, and which names it uses."""

import ast
import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from leakguard.documents import CellText
from leakguard.documents.scanning import split_lines
from leakguard.documents.syntax import parse_ast

_MIN_REVISION_SIMILARITY = 0.6
_OUTPUT_FUNCTIONS = ("print", "display")


@dataclass(frozen=True, slots=True)
class NameUsage:
    inputs: frozenset[str]
    """The names that the cell may read before it assigns them."""
    deferred_inputs: frozenset[str]
    """The names that its functions may read, whenever they are called."""
    assigned: frozenset[str]
    """The names that it assigns or imports unconditionally."""
    modified: frozenset[str]
    """The names that it may assign, or whose objects it may mutate. A star import is `*`."""


def _parse_statements(cell: CellText) -> list[ast.stmt]:
    tree = parse_ast(cell.code)
    return tree.body if isinstance(tree, ast.Module) else []


def extract_completed_text(text: str, failed_line: int, *, is_interrupted: bool) -> str:
    """Return the lines of `text` before the top-level statement that raised at `failed_line`.

    An interrupted loop is included, because its earlier iterations took effect.
    """
    cell, lines = CellText.from_text(text, 1), split_lines(text)
    for statement in _parse_statements(cell):
        first_node = next(iter(getattr(statement, "decorator_list", ())), statement)
        start, _ = cell.get_original_position(first_node.lineno, 1)
        end, _ = cell.get_original_position(statement.end_lineno or start, 1, is_end=True)
        if end >= failed_line:
            is_included = is_interrupted and isinstance(statement, ast.For | ast.While)
            return "".join(lines[: end if is_included else start - 1])
    return ""


def compute_name_usage(text: str) -> NameUsage:
    inputs: set[str] = set()
    deferred_inputs: set[str] = set()
    assigned: set[str] = set()
    modified: set[str] = set()
    for statement in _parse_statements(CellText.from_text(text, 1)):
        inputs |= _collect_loaded_names(statement) - assigned
        stored: set[str] = set()
        for node in ast.walk(statement):
            match node:
                case ast.Name(name, ast.Store() | ast.Del()):
                    stored.add(name)
                case ast.alias(name, alias):
                    stored.add(alias or name.partition(".")[0])
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda():
                    stored.add(getattr(node, "name", "lambda"))
                    deferred_inputs |= _collect_loaded_names(node)
                case ast.AugAssign(target):
                    inputs |= {getattr(target, "id", "")} - assigned
                case ast.Attribute(receiver, _, ast.Store() | ast.Del()) | ast.Subscript(
                    receiver, _, ast.Store() | ast.Del()
                ):
                    modified |= _collect_loaded_names(receiver)
                case ast.Call(function) if getattr(function, "id", "") not in _OUTPUT_FUNCTIONS:
                    modified |= _collect_loaded_names(node)
        modified |= stored
        if isinstance(statement, ast.Assign | ast.Import | ast.ImportFrom):
            assigned |= stored
    return NameUsage(*map(frozenset, (inputs, deferred_inputs, assigned, modified)))


def _collect_loaded_names(root: ast.AST) -> set[str]:
    nodes = ast.walk(root)
    return {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Load}


def is_possible_revision(old_text: str, new_text: str) -> bool:
    """Return whether `new_text` may be an edit of `old_text`, for clients without cell ids."""
    old, new = compute_name_usage(old_text), compute_name_usage(new_text)
    if old.assigned & new.inputs - old.inputs:
        return False  # It continues from the result of `old_text`.
    if old.assigned and old.assigned <= new.assigned:
        return True
    old_tokens, new_tokens = (re.findall(r"\w+", text) for text in (old_text, new_text))
    return SequenceMatcher(None, old_tokens, new_tokens).ratio() >= _MIN_REVISION_SIMILARITY
