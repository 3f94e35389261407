"""Semantics-preserving rewrites of a program do not change its findings.

Each single-file case gets one rewrite, drawn with its name as the seed. Set
LEAKGUARD_ALL_REWRITES=1 to give each case every rewrite.
"""

import ast
import json
import os
import random
import textwrap

import pytest

IMPORTS = (ast.Import, ast.ImportFrom)
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def iter_nodes(nodes):
    return (inner for node in nodes for inner in ast.walk(node))


def get_bound_names(node):
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return {name}
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
    return set()


def collect_all_bindings(nodes):
    return {name for node in iter_nodes(nodes) for name in get_bound_names(node)}


def collect_scope_bindings(nodes):
    names = set()
    for node in nodes:
        names |= get_bound_names(node)
        if not isinstance(node, SCOPES):
            names |= collect_scope_bindings(ast.iter_child_nodes(node))
    return names


def collect_referenced_names(nodes):
    return {node.id for node in iter_nodes(nodes) if isinstance(node, ast.Name)}


def unparse_statements(statements):
    return "".join(ast.unparse(statement) + "\n" for statement in statements)


def split_imports_and_body(source):
    statements = ast.parse(source).body
    imports = [statement for statement in statements if isinstance(statement, IMPORTS)]
    return unparse_statements(imports), [
        statement for statement in statements if statement not in imports
    ]


def has_parameters(node):
    """Return False for a dataclass, whose keywords name attributes."""
    if isinstance(node, ast.ClassDef):
        return "__init__" in collect_scope_bindings(node.body)
    return isinstance(node, ast.FunctionDef)


def rename_bindings(source):
    """Rename every variable, parameter, function and class, but no attribute or method."""
    imports, body = split_imports_and_body(source)
    new_names = {name: f"n{index}" for index, name in enumerate(sorted(collect_all_bindings(body)))}
    functions = {node.name for node in iter_nodes(body) if has_parameters(node)}
    members = [
        member
        for node in iter_nodes(body)
        if isinstance(node, ast.ClassDef)
        for member in node.body
    ]
    fields = iter_nodes(member for member in members if not isinstance(member, DEFINITIONS))
    attributes = {*members, *(node for node in fields if get_bound_names(node))}
    for node in list(iter_nodes(body)):
        match node:
            case _ if node in attributes:
                pass
            case ast.Name():
                node.id = new_names.get(node.id, node.id)
            case ast.arg():
                node.arg = new_names[node.arg]
            case ast.FunctionDef() | ast.ClassDef():
                node.name = new_names[node.name]
            case ast.Call(func=ast.Name(id=callee)) if callee in functions:
                for keyword in node.keywords:
                    keyword.arg = new_names.get(keyword.arg, keyword.arg)
    return {"program.py": imports + unparse_statements(body)}


def wrap_in_function(source):
    imports, body = split_imports_and_body(source)
    block = textwrap.indent(unparse_statements(body), " " * 4)
    return {"program.py": f"{imports}def whole_job():\n{block}whole_job()\n"}


def wrap_in_method(source):
    imports, body = split_imports_and_body(source)
    block = textwrap.indent(unparse_statements(body), " " * 8)
    return {"program.py": f"{imports}class Job:\n    def start(self):\n{block}Job().start()\n"}


def collect_function_globals(statements):
    functions = [n for n in iter_nodes(statements) if isinstance(n, (ast.FunctionDef, ast.Lambda))]
    return {
        name
        for node in functions
        for name in collect_referenced_names([node]) - collect_all_bindings([node])
    }


def split_into_modules(source):
    """Move the first half to a module, or less if its functions read a later assignment."""
    imports, body = split_imports_and_body(source)
    split_index = len(body) // 2
    while collect_function_globals(body[:split_index]) & collect_scope_bindings(body[split_index:]):
        split_index -= 1
    moved, remaining = body[:split_index], body[split_index:]
    shared = sorted(collect_scope_bindings(moved) & collect_referenced_names(remaining))
    import_line = (
        f"from first_half import {', '.join(shared)}\n" if shared else "import first_half\n"
    )
    return {
        "first_half.py": imports + unparse_statements(moved),
        "program.py": imports + import_line + unparse_statements(remaining),
    }


def convert_to_notebook(source):
    imports, body = split_imports_and_body(source)
    blocks = [
        "%matplotlib inline\n" + imports,
        *(unparse_statements([statement]) for statement in body),
    ]
    code_cell = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": []}
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": ["# Experiment"]},
        *({**code_cell, "source": block.splitlines(keepends=True)} for block in blocks),
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    return {"program.ipynb": json.dumps(notebook)}


REWRITES = [
    rename_bindings,
    wrap_in_function,
    wrap_in_method,
    split_into_modules,
    convert_to_notebook,
]


def select_rewrites(case):
    if os.environ.get("LEAKGUARD_ALL_REWRITES"):
        return REWRITES
    return [random.Random(case.name).choice(REWRITES)]


def test_rewrite_preserves_findings(script_case, collect_findings):
    def collect_codes(files):
        return {finding.code for finding in collect_findings(files)}

    for source in dict.fromkeys([*script_case.files.values(), *script_case.clean_files.values()]):
        expected = collect_codes({"program.py": source})
        for rewrite in select_rewrites(script_case):
            assert collect_codes(rewrite(source)) == expected, rewrite.__name__


SAMPLE = """
from dataclasses import dataclass

@dataclass
class Box:
    size: int = 2

    def double(self):
        return 2 * self.size

size = Box(size=3).double()
squares = [step**2 for step in range(size)]

def shifted(values, by=0):
    return [value + by + offset for value in values]

offset = 10
size += 1
if __name__ == "__main__":
    print(f"{size}:", shifted(squares, by=size))
"""


@pytest.mark.parametrize("rewrite", REWRITES)
def test_rewrite_preserves_program_output(rewrite, pytester):
    files = rewrite(SAMPLE)
    if notebook := files.pop("program.ipynb", None):
        cells = [cell for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"]
        lines = [line for cell in cells for line in cell["source"] if not line.startswith("%")]
        files["program.py"] = "".join(lines)
    for name, source in files.items():
        (pytester.path / name).write_text(source, encoding="utf-8")
    assert pytester.runpython("program.py").outlines == ["7: [17, 18, 21, 26, 33, 42]"]


def test_rename_changes_every_binding_except_attributes():
    (renamed,) = rename_bindings(SAMPLE).values()
    unchanged = collect_all_bindings([ast.parse(renamed)]) & collect_all_bindings(
        [ast.parse(SAMPLE)]
    )
    assert unchanged == {"size", "double"}
