"""The files in `exports/` are one notebook, as Jupytext 1.19 and marimo 0.26 write it."""

import ast
import json
from pathlib import Path

import pytest

from leakguard.documents import CellText, read_document
from leakguard.documents.document import is_source_file
from leakguard.lint import Options, lint

EXPORTS = sorted(Path(__file__).with_name("exports").glob("*.txt"))
COLAB_MARKER = "# Commented out IPython magic to ensure Python compatibility.\n"


def read_statements(name, text):
    (cell,) = read_document(Path(name), text.encode()).cells
    return [
        ast.unparse(node) for node in ast.parse(cell.code).body if not isinstance(node, ast.Pass)
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: path.stem)
def test_finding_points_at_original_text(export, newline, tmp_path):
    text, path = export.read_text(), tmp_path / export.stem
    report = lint(
        [path], Options(cache=False), sources={path: text.replace("\n", newline).encode()}
    )
    assert report.errors == ()
    (finding,) = report.findings
    line = text.splitlines()[finding.place.line - 1]
    assert (
        line[finding.place.column - 1 : finding.place.end_column - 1]
        == "SelectKBest(k=5).fit_transform(X, y)"
    )


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "a.py",
            f"{COLAB_MARKER}# %%time\n# a = 1\n# \n# b = 2\n\n# c = 3\nd = 4",
            ["a = 1", "b = 2", "d = 4"],
        ),
        ("a.py", f"{COLAB_MARKER}if a:\n#   %cd b\n", ["if a:\n    pass"]),
        (
            "a.py",
            "# MAGIC %md\n# MAGIC a\n# COMMAND ----------\n# MAGIC %python\n# MAGIC b = 1\n",
            ["b = 1"],
        ),
        ("a.py", "# %time a = 1\nb = 2\n", ["b = 2"]),
        (
            "a.qmd",
            "```{python}\n#| eval: false\na\n```\n```{r}\nb\n```\n"
            "```python\nc\n```\n```{python}\nd\n```",
            ["d"],
        ),
        (
            "a.py",
            "import marimo\napp = marimo.App()\n@app.cell\ndef _(a):\n  b = a\n  return\n"
            "@app.cell\ndef _():\n  a = 1\n  return (a,)\n",
            ["a = 1", "b = a"],
        ),
    ],
)
def test_executed_statements_are_extracted_in_order(name, text, expected):
    assert read_statements(name, text) == expected


def test_markdown_is_source_only_with_notebook_front_matter(tmp_path):
    path = tmp_path / "a.md"
    path.write_text("```python\na\n```\n")
    assert not is_source_file(path)
    path.write_text("---\nkernelspec:\n  name: python3\n---\n")
    assert is_source_file(path)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("uv pip install x\n", "pass\n"),
        ("ls *.csv\n", "pass\n"),
        ("run * 2\n", "run * 2\n"),
        ("(a, b) = !ls\n", "(a, b) = ...\n"),
        ("X['a b'].mean?\n", "pass\n"),
        ("%timeit -qn1 f()\n", "f()\n"),
        ("%timeit a = f()\n", "class _timeit: a = f()\n"),
        ("%%timeit\na = 1", "class _timeit: \n a = 1\n pass\n"),
        (">>> if a:\n...     b\n", "if a:\n    b\n"),
        ("In [1]: if a:\n   ...:     b\n", "if a:\n    b\n"),
        ("%sql\nSELECT a FROM b\n", "#\n#\n"),
        ("%sql SELECT 1\na = 1\n", "pass\na = 1\n"),
    ],
)
def test_ipython_syntax_is_translated(text, code):
    assert CellText.from_text(text, 1).code == code


@pytest.mark.parametrize(("counts", "expected_cells"), [([1, 3, 2], [3]), ([1, None, 7], [])])
def test_out_of_order_execution_gets_notice(counts, expected_cells):
    cells = [{"cell_type": "code", "source": "", "execution_count": count} for count in counts]
    document = read_document(Path("a.ipynb"), json.dumps({"cells": cells}).encode())
    assert [notice.cell for notice in document.notices] == expected_cells
