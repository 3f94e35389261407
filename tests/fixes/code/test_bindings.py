from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from textwrap import indent

import libcst as cst
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakguard.fixes.code.bindings import BindingIndex
from leakguard.parsing import read_source


def build_binding_index(code):
    return BindingIndex(read_source(Path("a.py"), code.encode()))


def find_binding_lines(index, read):
    return {
        int(index.format_location(binding).split()[-1])
        for binding in index.find_reaching_bindings(read)
    }


def build_nested_blocks(block):
    body = block.map(lambda text: indent(text, "    "))
    templates = [
        "if flip():\n{}\nelse:\n{}",
        "for _ in range(2):\n{}\nelse:\n{}",
        "for x in [LINE]:\n{}\n{}",
        "try:\n{}\n    fail()\nexcept KeyError:\n{}",
        "def f():\n{}\n{}",
        "def f():\n    global x\n{}\n{}",
    ]
    compound = st.builds(str.format, st.sampled_from(templates), body, body)
    return st.lists(block | compound, min_size=1, max_size=3).map("\n".join)


STATEMENTS = st.sampled_from(
    ["x = LINE", "see(x, LINE)", "[see(x, LINE) for _ in [1]]", "call(f)", "fail()"]
)


@settings(max_examples=120, deadline=None)
@given(st.recursive(STATEMENTS, build_nested_blocks, max_leaves=12), st.integers(0, 9))
def test_reaching_bindings_include_every_runtime_value(body, seed):
    lines = f"x = LINE\nf = int\n{body}\ncall(f)\nsee(x, LINE)".split("\n")
    code = "\n".join(line.replace("LINE", str(number)) for number, line in enumerate(lines, 1))
    observed, rng, call_counter = set(), Random(seed), count()
    namespace = {
        "see": lambda value, line: observed.add((line, value)),
        "flip": lambda: rng.random() < 0.5,
        "fail": lambda: rng.random() < 0.2 and {}[0],
        "call": lambda function: next(call_counter) < 9 and function(),
    }
    with suppress(KeyError, NameError):
        exec(code, namespace)

    index = build_binding_index(code)
    reads = filter(index.is_read, index.get_occurrences("x"))
    reaching_lines = {
        int(index.format_location(read).split()[-1]): find_binding_lines(index, read)
        for read in reads
    }
    assert all(value in reaching_lines[line] for line, value in observed), code


@pytest.mark.parametrize(
    ("code", "expected_lines"),
    [
        ("x = 1\nx = 2\nx", {2}),
        ("x = 1\nif a:\n    x = 2\nx", {1, 3}),
        ("x = 1\nwith a:\n    x = 2\nx", {3}),
        ("x = 1\nx = f(x)", {1}),
        ("x = 1\nwhile a:\n    x = f(x)", {1, 3}),
        ("x = 1\ndef f(x):\n    x", {2}),
        ("x = 1\ndef f(x=x):\n    pass", {1}),
        ("x = 1\n[1 for x in x]", {1}),
        ("x = 1\nclass A:\n    x = 2\n    def f(self):\n        x", {1}),
    ],
)
def test_reaching_bindings_exclude_overwritten_and_shadowed_bindings(code, expected_lines):
    index = build_binding_index(code)
    read = [
        name for name in index.find_nodes(cst.Name) if name.value == "x" and index.is_read(name)
    ][-1]

    assert find_binding_lines(index, read) == expected_lines
