import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakguard.documents import (
    LineCache,
    UnreadableFileError,
    UnsupportedLanguageError,
    read_document,
)
from leakguard.documents.document import MAX_CODE_CHARACTERS
from leakguard.documents.limits import (
    MAX_CHAIN_LENGTH,
    MAX_LAMBDAS,
    MAX_NESTING_DEPTH,
    find_exceeded_limit,
)

CELLS = [
    {"cell_type": "markdown", "source": "# Title"},
    {"cell_type": "code", "source": ["a = 1\n", "b = 'é'"], "outputs": [{"source": "x"}]},
    {"cell_type": "code", "source": []},
    {"cell_type": "code", "source": "c = 3"},
]
NOTEBOOK = {"cells": CELLS, "metadata": {}, "nbformat": 4}


def read_texts(data, name="a.ipynb"):
    return {cell.number: cell.text for cell in read_document(Path(name), data).cells}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cell_numbers_count_all_cell_types(encoding):
    data = json.dumps(NOTEBOOK, ensure_ascii=False).encode(encoding)
    assert read_texts(data) == {2: "a = 1\nb = 'é'", 3: "", 4: "c = 3"}


def test_notebook_suffix_is_case_insensitive():
    assert read_texts(json.dumps(NOTEBOOK).encode(), "A.IPYNB")[4] == "c = 3"


def test_nbformat_3_cells_are_read():
    cells = [{"cell_type": "heading", "source": "A"}, {"cell_type": "code", "input": ["a = 1"]}]
    assert read_texts(json.dumps({"worksheets": [{"cells": cells}]}).encode()) == {2: "a = 1"}


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbfx = '\xc3\xa9'\r\n", b"# coding: latin-1\nx = '\xe9'\n"]
)
def test_script_text_round_trips_to_original_bytes(data):
    document = read_document(Path("a.py"), data)
    assert "x = 'é'" in document.cells[0].text
    assert document.cells[0].text.encode(document.encoding) == data


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.ipynb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        ("a.ipynb", json.dumps(NOTEBOOK).encode()[:90], "truncated"),
        (
            "a.ipynb",
            b'{\n<<<<<<< HEAD\n"cells": []\n=======\n>>>>>>> b\n}',
            "conflict at line 2",
        ),
        ("a.ipynb", b"", "empty"),
        ("a.ipynb", b"<html>", "invalid JSON"),
        ("a.ipynb", b"{}", "no list of `cells`"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": 3}]}', "cell 1 is not a string"),
        ("a.py", b"x = 1\n\nx = '\xe9'", "declare its encoding"),
        ("a.json", json.dumps(NOTEBOOK).encode(), "this is a notebook"),
        ("a.py", b"# coding: nonsense\n", "unknown encoding"),
    ],
)
def test_unreadable_file_error_names_cause(name, data, cause):
    with pytest.raises(UnreadableFileError, match=cause):
        read_texts(data, name)


def test_non_python_notebook_raises_unsupported_language_error():
    notebook = NOTEBOOK | {"metadata": {"kernelspec": {"language": "R"}}}
    with pytest.raises(UnsupportedLanguageError, match="language is r"):
        read_texts(json.dumps(notebook).encode())


def test_size_limit_excludes_cell_outputs():
    oversized_text = "#" * (MAX_CODE_CHARACTERS + 1)
    cell = {"cell_type": "code", "source": "a", "outputs": [oversized_text]}
    assert read_texts(json.dumps({"cells": [cell]}).encode()) == {1: "a"}
    with pytest.raises(UnreadableFileError, match="too large"):
        read_texts(oversized_text.encode(), "a.py")


@pytest.mark.parametrize(
    ("generate_code", "limit"),
    [
        (lambda n: "(" * n + ")" * n, MAX_NESTING_DEPTH),
        (lambda n: 'f"{' + "[" * (n - 1) + "]" * (n - 1) + '}"', MAX_NESTING_DEPTH),
        (lambda n: "1" + "+1" * n, MAX_CHAIN_LENGTH),
        (lambda n: "(1" + "\n+1" * (n - 1) + ")", MAX_CHAIN_LENGTH),
        (lambda n: "f" + "(1, 2)" * n, MAX_CHAIN_LENGTH),
        (lambda n: "lambda a, b: " * n + "1", MAX_LAMBDAS),
        (lambda n: "(1" + "+1" * 2000 + ")" + "+1" * (n - 2001), MAX_CHAIN_LENGTH),
        (lambda n: "not " * n + "x", MAX_CHAIN_LENGTH),
    ],
)
def test_depth_limits_reject_only_code_above_limit(generate_code, limit):
    assert find_exceeded_limit(generate_code(limit)) is None
    assert find_exceeded_limit(generate_code(limit + 1))


@pytest.mark.parametrize(
    "code",
    ["[" + "-1.5, " * 9000 + "]", "a.b()\n" * 9000, "'" + "(+" * 9000 + "'", "#" + "(" * 900],
)
def test_long_shallow_code_is_within_limits(code):
    assert find_exceeded_limit(code) is None


def test_cell_line_maps_to_json_line(tmp_path):
    path = tmp_path / "a.ipynb"
    path.write_text(json.dumps(NOTEBOOK, indent=1, sort_keys=True))
    lines = path.read_text().splitlines()
    assert "b = " in lines[LineCache().get_file_line_number(str(path), 2, 2) - 1]
    assert "c = 3" in lines[LineCache().get_file_line_number(str(path), 4, 1) - 1]


notebook_keys = st.sampled_from(
    ["cells", "worksheets", "cell_type", "source", "input", "metadata", "kernelspec", "language"]
)
json_values = st.recursive(
    st.none() | st.integers() | st.sampled_from(["code", "python", "%%time\nx", "\ud800"]),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(notebook_keys, children, max_size=3)
    ),
    max_leaves=12,
)
VALID_NOTEBOOK_BYTES = json.dumps(NOTEBOOK).encode()


@given(
    json_values.map(lambda value: json.dumps({"cells": [value]}).encode())
    | json_values.map(lambda value: json.dumps(value).encode())
    | st.builds(
        lambda index, replacement: (
            VALID_NOTEBOOK_BYTES[:index] + replacement + VALID_NOTEBOOK_BYTES[index + 1 :]
        ),
        st.integers(0, len(VALID_NOTEBOOK_BYTES)),
        st.binary(max_size=3),
    )
)
def test_arbitrary_notebook_is_read_or_raises_unreadable_file_error(data):
    try:
        assert all(isinstance(text, str) for text in read_texts(data).values())
    except UnreadableFileError as error:
        assert str(error)
