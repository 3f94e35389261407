import json
from pathlib import Path

import libcst
import pytest
from libcst import matchers
from libcst.metadata import MetadataWrapper, PositionProvider

from leakguard.model.findings import Location
from leakguard.parsing import read_source

PROGRAM = '''\
import numpy as np  # é

@decorate(1)
def f(a, *b, c=(1 + 2)):
    """Two
    lines."""
    if a: x = g(a)[1:]; y = -x
    for i in (
        range(3)  # why
    ):
        x += [j for j in h(i).k if not j] \\
            + f"{a.b!r:>{c}}"
    return lambda: {"é": x}

# Two statements follow.
try: text = """
a = 1"""
except E: pass
elsewhere = [
1]
'''


def parse_notebook(*cells):
    content = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    return read_source(Path("a.ipynb"), json.dumps(content).encode())


def locate_call(source):
    cell = source.cells[-1]
    (call,) = matchers.findall(cell.tree, matchers.Call())
    return source.locate_nodes(cell, [call])[call]


@pytest.mark.parametrize("is_per_statement", [False, True])
@pytest.mark.parametrize(
    "code", [PROGRAM, PROGRAM.replace("\n", "\r\n"), PROGRAM + "\fz = 1\n"], ids=range(3)
)
def test_locations_match_libcst_position_provider(code, is_per_statement):
    source = read_source(Path("a.py"), code.encode())
    (cell,) = source.cells
    expected = MetadataWrapper(cell.tree, unsafe_skip_copy=True).resolve(PositionProvider)
    node_types = (libcst.BaseExpression, libcst.BaseSmallStatement, libcst.BaseStatement)
    nodes = [node for node in expected if isinstance(node, node_types)]

    locations = source.locate_nodes(cell, nodes, set(cell.tree.body) if is_per_statement else ())

    assert len(locations) == len(nodes) > 50
    for node, location in locations.items():
        start, end = expected[node].start, expected[node].end
        assert location == Location("a.py", start.line, start.column + 1, end.line, end.column + 1)


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [("%%time\n!ls\nx = f(1)", 3, 5), ("%time x = f(1)", 1, 11), ("  a = 1\n  x = f(1)", 2, 7)],
)
def test_locations_refer_to_original_text(text, line, column):
    location = locate_call(parse_notebook("", text))
    assert location == Location("a.ipynb", line, column, line, column + 4, cell=2)


def test_invalid_cell_is_reported_and_other_cells_are_parsed():
    source = parse_notebook("a = 1", "b = 2\nprint 'b'", "c = 3")
    (diagnostic,) = source.diagnostics
    assert [cell.number for cell in source.cells] == [1, 3]
    assert (diagnostic.cell, diagnostic.line) == (2, 2)
    assert diagnostic.message.startswith("syntax error: this is Python 2")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a = 1\n<<<<<<< HEAD\nb\n=======\nc\n>>>>>>> x\n", "merge conflict at line 2"),
        ("(" * 3000 + ")" * 3000, "nested more than 200"),
        ("1" + "+1" * 8000, "chains more than 5,000"),
        ("x = '\ud800'", "syntax error"),
        ("x = 1\0", "syntax error"),
    ],
    ids=range(5),
)
def test_unparsable_code_produces_diagnostic(code, message):
    (diagnostic,) = parse_notebook(code).diagnostics
    assert message in diagnostic.message


def test_node_validation_is_disabled_only_during_parsing():
    source = parse_notebook(
        "try: x = 1if a else 2\nexcept(A, B)as error: pass\nassert-x\nwith(a)as b: c"
    )
    assert source.diagnostics == ()
    with pytest.raises(libcst.CSTValidationError):
        libcst.Name("not a name")


def test_type_alias_nested_quotes_and_top_level_await_parse():
    source = parse_notebook("type A[T] = list[T]\nx = f'{a['b']}'\nawait g()")
    assert len(source.cells[0].tree.body) == 3
