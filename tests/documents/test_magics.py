import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakguard.documents import CellText
from leakguard.documents.scanning import split_lines

CODE_BY_MAGIC_TEXT = {
    "%matplotlib inline\nx = 1": "pass\nx = 1",
    "!echo don't (\nx = 1\n": "pass\nx = 1\n",
    "if x:\n    !ls\n": "if x:\n    pass\n",
    "files = !ls\n": "files = ...\n",
    "a, b = %env HOME\n": "a, b = ...\n",
    "df.head?\n??df\nnp.*load*?": "pass\npass\npass",
    "pip install -U scikit-learn": "pass",
    "cd ../input\n": "pass\n",
    "!pip install a \\\n    b\nx = 1\n": "pass\n#\nx = 1\n",
    "%time model.fit(X,\n    y)\n": "model.fit(X,\n    y)\n",
    "%timeit -n 3 -r1 model.fit(X)\n": "model.fit(X)\n",
    "scores = %time evaluate()\n": "scores = evaluate()\n",
    "%time\nx = 1\n": "pass\nx = 1\n",
    "\n%%time\nmodel.fit(X)\n!ls\n": "\npass\nmodel.fit(X)\npass\n",
    "%%capture out\nx = 1\n": "pass\nx = 1\n",
    "%%bash\nfor f in *; do echo $f; done\n": "#\n#\n",
    "%%writefile train.py\nmodel.fit(X)\n": "#\n#\n",
    "%%wandb\nmodel.fit(X)\n": "pass\nmodel.fit(X)\n",
    "%%wandb\n!ls\nmodel.fit(X)\n": "pass\npass\nmodel.fit(X)\n",
    "%%capture\n%%bash\necho a b\n": "#\n#\n#\n",
    "%%time\n  x = 1\n  y = 2\n": "pass\nx = 1\ny = 2\n",
    "found['a'] = !ls\n": "found['a'] = ...\n",
    "%%mermaid\ngraph TD; A --> B\n": "#\n#\n",
    "  x = 1\n  y = 2\n": "x = 1\ny = 2\n",
    "%load_ext autoreload\r\nx = 1\r\n": "pass\r\nx = 1\r\n",
}
PLAIN_PYTHON_TEXTS = [
    "x = ('%d'\n     % 3)\n",
    "x = a \\\n    % b\n",
    "same = (a\n        != b)\n",
    "text = '''\n%matplotlib\n!ls\nwhy?\n'''\n",
    "# why?\nx = 1  # really?\n",
    "cat = 1\nls -= 2\nrun (3)\ntime .sleep(1)\ncat in cats\nenv if a else b\n",
    "  # an indented comment\nx = 1\n",
    "x = '\\'('\ny = (1\n% 2)\n",
]


@pytest.mark.parametrize(("text", "code"), CODE_BY_MAGIC_TEXT.items())
def test_magics_are_translated_to_python(text, code):
    assert CellText.from_text(text, 1).code == code


@pytest.mark.parametrize("text", PLAIN_PYTHON_TEXTS)
def test_python_resembling_magic_is_unchanged(text):
    assert CellText.from_text(text, 1).code == text


def test_exported_timed_cell_body_maps_to_original_line():
    line = "get_ipython().run_cell_magic('time', '', 'a = 1\\n%time b = 2\\n')"
    cell = CellText.from_text(f"x = 0\n{line}\nc = 3\n")

    assert cell.code == "x = 0\npass\na = 1\nb = 2\nc = 3\n"
    assert [cell.get_original_position(number, 5) for number in (1, 3, 4, 5)] == [
        (1, 5),
        (2, 1),
        (2, 1),
        (3, 5),
    ]
    assert cell.get_original_position(4, 6, is_end=True) == (2, len(line) + 1)


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("run_line_magic('time', 'fit(X)')", "fit(X)\n"),
        ("magic('time fit(X)')", "fit(X)\n"),
        ("run_line_magic('matplotlib', 'inline')", "pass\n"),
        ("run_cell_magic('bash', '', 'ls -l')", "pass\n"),
    ],
)
def test_exported_magic_calls_are_translated_to_python(call, code):
    assert CellText.from_text(f"get_ipython().{call}\n").code == code


def test_exported_cell_preserves_syntax_error():
    cell = CellText.from_text("get_ipython().run_cell_magic('time', '', 'fit(X) y')\n")
    with pytest.raises(SyntaxError):
        ast.parse(cell.code)


def test_restore_magics_preserves_edit():
    cell = CellText.from_text("%%time\n!ls\nx = 1\n%time y = 2\n", 1)
    edited = cell.code.replace("x = 1\n", "import a\nx = a.b\n")
    assert cell.restore_magics(edited) == "%%time\n!ls\nimport a\nx = a.b\n%time y = 2\n"


def test_restore_magics_converts_import_back_to_run_magic():
    cell = CellText.from_text("%run prep.py\nx = 1\n", 1).convert_runs_to_imports()
    assert isinstance(ast.parse(cell.code).body[0], ast.ImportFrom)
    assert cell.restore_magics(cell.code.replace("x = 1", "x = 2")) == "%run prep.py\nx = 2\n"


def test_restore_magics_rejects_edit_of_magic_line():
    cell = CellText.from_text("%time y = 2\n", 1)
    assert cell.restore_magics("y = 3\n") is None


def test_restore_magics_rejects_insertion_above_cell_magic():
    cell = CellText.from_text("%%time\nx = 1\n", 1)
    assert cell.restore_magics("import a\n" + cell.code) is None


FRAGMENTS = [
    text if text.endswith("\n") else text + "\n"
    for text in [*CODE_BY_MAGIC_TEXT, *PLAIN_PYTHON_TEXTS]
]
cell_texts = st.lists(
    st.sampled_from(
        [fragment for fragment in FRAGMENTS if "%%" not in fragment and fragment[0] != " "]
    )
).map("".join)


@given(cell_texts)
def test_mixed_cell_parses_preserves_line_count_and_round_trips(text):
    cell = CellText.from_text(text, 1)
    ast.parse(cell.code)
    assert len(split_lines(cell.code)) == len(split_lines(text))
    assert cell.restore_magics(cell.code) == text


@given(st.text("%!?=\\'\"#()[ \t\r\nxtime", max_size=40))
def test_masking_preserves_line_count_of_arbitrary_text(text):
    assert len(split_lines(CellText.from_text(text, 1).code)) == len(split_lines(text))
