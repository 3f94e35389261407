"""Converts a marimo notebook to top-level code, in the order in which marimo runs its cells."""

import ast
import symtable
import warnings

from leakguard.documents.magics import CellLines


def extract_marimo_cells(tree: ast.Module, lines: CellLines) -> list[CellLines]:
    """Return the cells of the notebook `tree`, whose source is `lines`, in execution order."""
    cells = []
    for node in tree.body:
        match node:
            case ast.With(items=[item]) if _get_app_attribute(item.context_expr) == "setup":
                cells.append(_extract_body(node.body, lines))
            case (
                ast.FunctionDef(decorator_list=[decorator, *_])
                | ast.AsyncFunctionDef(decorator_list=[decorator, *_])
                | ast.ClassDef(decorator_list=[decorator, *_])
            ):
                attribute = _get_app_attribute(decorator)
                if attribute == "cell" and "disabled=True" not in ast.unparse(decorator):
                    cells.append(_extract_body(node.body, lines))
                elif attribute in ("function", "class_definition"):
                    cells.append(lines[decorator.end_lineno : node.end_lineno])
    return sort_marimo_cells(cells)


def _get_app_attribute(node: ast.expr) -> str | None:
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Attribute(ast.Name("app"), attribute):
            return attribute
    return None


def _extract_body(body: list[ast.stmt], lines: CellLines) -> CellLines:
    statements = body[:-1] if isinstance(body[-1], ast.Return) else body
    if not statements:
        return []
    first = statements[0]
    start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
    indent = lines[start].text[: first.col_offset]
    return [line.remove_prefix(indent) for line in lines[start : statements[-1].end_lineno]]


def sort_marimo_cells(cells: list[CellLines]) -> list[CellLines]:
    """Move each cell after the cells that define its names, and otherwise keep the file order."""
    names = [_find_global_names("".join(line.text for line in cell)) for cell in cells]
    definers = {name: index for index, (defined, _) in enumerate(names) for name in defined}
    order: dict[int, None] = {}
    visited: set[int] = set()
    pending = list(reversed(range(len(cells))))
    while pending:
        index = pending[-1]
        if index in visited:
            order.setdefault(pending.pop())
            continue
        visited.add(index)
        defined, used = names[index]
        dependencies = {definers[name] for name in used - defined if name in definers}
        pending += sorted(dependencies - visited, reverse=True)
    return [cells[index] for index in order]


def _find_global_names(code: str) -> tuple[set[str], set[str]]:
    """Return the global names that `code` defines, and those that it uses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [symtable.symtable(code, "<cell>", "exec")]
    except SyntaxError, ValueError, RecursionError:
        return set(), set()
    defined = {symbol.get_name() for symbol in tables[0].get_symbols() if symbol.is_local()}
    for table in tables:
        tables += table.get_children()
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    return defined, {symbol.get_name() for symbol in symbols if symbol.is_global()}
