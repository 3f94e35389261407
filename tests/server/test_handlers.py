"""The language server, as an editor uses it."""

import json

import pytest
from lsprotocol import types

from leakguard.reporters.rule_pages import read_rule_page

HEADER = """\
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
df = pd.read_csv("rows.csv")
X, y = df.drop(columns="y"), df["y"]
"""
SELECT = "X = SelectKBest(k=5).fit_transform(X, y)\n"
SCORE = "print(cross_val_score(Ridge(), X, y))\n"
LEAKY = HEADER + SELECT + SCORE
HELPER = """\
from sklearn.feature_selection import SelectKBest
def select(X, y):
    return SelectKBest(k=5).fit_transform(X, y)
"""
CALLER = HEADER + "from features import select\nX = select(X, y)\n" + SCORE


def to_tuple(target):
    return target.start.line, target.start.character, target.end.line, target.end.character


def test_unsaved_buffer_gets_a_diagnostic_with_its_trail(editor):
    editor.write_files({"train.py": HEADER + SCORE})
    editor.open_file("train.py", LEAKY)
    (diagnostic,) = editor.get_diagnostics("train.py")
    assert (diagnostic.code, diagnostic.severity) == ("LG101", types.DiagnosticSeverity.Error)
    assert to_tuple(diagnostic.range) == (6, 4, 6, 40)
    assert diagnostic.message.startswith("features are selected using the labels")
    assert [each.location.range.start.line for each in diagnostic.related_information] == [4, 6, 7]
    editor.replace_text("train.py", "X = Select", "unused = Select")
    assert editor.list_codes("train.py") == []
    assert {path.name for path in editor.directory.iterdir()} == {"pyproject.toml", "train.py"}


@pytest.mark.parametrize(
    ("name", "language", "expected"),
    [
        ("untitled:Untitled-1", "python", [("LG101", 6)]),
        ("script", "python", [("LG101", 6)]),
        ("jupytext.ipynb", "python", [("LG101", 6)]),
        ("git:/train.py?HEAD", "python", []),
        ("notes.txt", "plaintext", []),
        (".venv/library.py", "python", []),
    ],
)
def test_document_kinds(editor, name, language, expected):
    editor.open_file(name, LEAKY, language)
    assert editor.list_codes(name) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_positions_count_utf16_units_and_protocol_lines(editor, newline):
    text = HEADER + "# \f \u2028\n" + "name = '😋é'; " + SELECT + SCORE
    editor.open_file("train.py", text.replace("\n", newline))
    editor.replace_text("train.py", "k=5", "k=50")
    (diagnostic,) = editor.get_diagnostics("train.py")
    assert to_tuple(diagnostic.range) == (7, 18, 7, 55)


def test_declared_encoding_does_not_shift_positions(editor):
    editor.open_file("train.py", f"# coding: latin-1\n{HEADER}name = 'éé'; {SELECT}{SCORE}")
    assert to_tuple(editor.get_diagnostics("train.py")[0].range) == (7, 17, 7, 53)


def test_half_typed_file_keeps_its_diagnostics_and_those_of_its_importer(editor):
    editor.open_file("features.py", HELPER)
    editor.open_file("train.py", CALLER)
    assert editor.list_codes("features.py") == [("LG101", 2)]
    editor.replace_text("features.py", "def ", "value = max(\n\ndef ")
    assert editor.list_codes("features.py") == [("LG101", 4)]
    assert editor.list_codes("train.py") == [("LG101", 8)]
    assert editor.get_actions("features.py") == []
    editor.replace_text("features.py", "SelectKBest(k=5).fit_transform(X, y)", "X")
    editor.replace_text("features.py", "max(", "1")
    assert editor.list_codes("features.py") == editor.list_codes("train.py") == []


def test_file_that_never_parsed_is_not_shown_as_clean(editor):
    editor.open_file("train.py", LEAKY + "print(\n")
    (diagnostic,) = editor.get_diagnostics("train.py")
    assert diagnostic.message.startswith("not checked: syntax error")
    assert diagnostic.range.start.line == 8


def test_edit_updates_a_closed_importer(editor):
    editor.write_files({"train.py": CALLER})
    editor.open_file("features.py", HELPER)
    (diagnostic,) = editor.get_diagnostics("train.py")
    assert "features.py:3:12: learns from" in diagnostic.message
    uris = {each.location.uri for each in diagnostic.related_information}
    assert uris == {editor.get_uri("train.py"), editor.get_uri("features.py")}
    editor.replace_text("features.py", "SelectKBest(k=5).fit_transform(X, y)", "X")
    assert editor.list_codes("train.py") == []


def test_change_on_disk_updates_an_open_importer(editor):
    editor.write_files({"features.py": HELPER})
    editor.open_file("train.py", CALLER)
    assert editor.list_codes("features.py") == [("LG101", 2)]
    editor.write_files({"features.py": "def select(X, y):\n    return X\n"})
    assert editor.list_codes("features.py") == editor.list_codes("train.py") == []


def test_edit_to_a_writer_updates_the_reader_of_its_file(editor):
    editor.write_files({"train.py": HEADER + SCORE})
    writer = 'import pandas as pd\ndf = pd.read_csv("raw.csv")\ndf = df - df.mean()\n'
    editor.open_file("prepare.py", writer + 'df.to_csv("other.csv")\n')
    assert editor.list_codes("train.py") == []
    editor.replace_text("prepare.py", "other.csv", "rows.csv")
    assert editor.list_codes("train.py") == [("LG201", 6)]
    assert editor.list_codes("prepare.py") == [("LG201", 2)]


def test_settings_apply_and_an_invalid_one_affects_only_its_project(editor):
    (editor.directory / "other").mkdir()
    editor.write_files(
        {
            "pyproject.toml": "[tool.leakguard]\nseverity = { LG101 = 'warning' }",
            "other/pyproject.toml": "[tool.leakguard]\nselct = []",
        }
    )
    editor.open_file("train.py", LEAKY)
    editor.open_file("other/train.py", LEAKY)
    assert editor.get_diagnostics("train.py")[0].severity == types.DiagnosticSeverity.Warning
    assert "selct" in editor.get_diagnostics("other/train.py")[0].message


def test_hover_shows_the_rule_page(editor):
    editor.open_file("train.py", LEAKY)
    assert editor.get_hover("train.py", 6, 10).contents.value == read_rule_page("LG101")
    assert editor.get_hover("train.py", 5, 10) is None


@pytest.mark.parametrize(
    "text",
    [LEAKY, LEAKY.replace("\n", "\r\n"), "\ufeff" + LEAKY, LEAKY.rstrip() + "  # 😋"],
    ids=["lf", "crlf", "bom", "no final newline"],
)
def test_repair_edits_the_unsaved_text(editor, text):
    editor.open_file("train.py", text)
    repair, _ = editor.get_actions("train.py")
    assert repair.title.startswith("Fix LG101: ")
    editor.apply_action(repair)
    repaired = editor.texts[editor.get_uri("train.py")]
    assert "cross_val_score(pipeline, X, y)" in repaired
    assert (repaired[0], repaired[-2:]) == (text[0], text[-2:])
    assert editor.list_codes("train.py") == []


def test_fix_all_repairs_every_finding(editor):
    editor.open_file("train.py", LEAKY + 'X = df.drop(columns="y")\n' + SELECT + SCORE)
    assert len(editor.list_codes("train.py")) == 2
    (action,) = editor.get_actions("train.py", [types.CodeActionKind.SourceFixAll])
    editor.apply_action(action)
    assert editor.list_codes("train.py") == []


@pytest.mark.parametrize(
    ("statement", "expected_line"),
    [
        (SELECT, SELECT[:-1] + "  # leakguard: ignore[LG101]"),
        (SELECT[:-1] + "  # best\n", SELECT[:-1] + "  # best  # leakguard: ignore[LG101]"),
        (
            SELECT[:-1] + "  # leakguard: ignore[LG102]\n",
            SELECT[:-1] + "  # leakguard: ignore[LG102, LG101]",
        ),
        (SELECT.replace(".fit", " \\\n.fit"), ".fit_transform(X, y)  # leakguard: ignore[LG101]"),
        (SELECT[:-1] + '; note = """a\nb"""\n', 'b"""  # leakguard: ignore[LG101]'),
    ],
)
def test_ignore_comment_is_added_where_it_is_valid(editor, statement, expected_line):
    editor.open_file("train.py", HEADER + statement + SCORE)
    editor.apply_action(editor.get_actions("train.py")[-1])
    assert expected_line in editor.texts[editor.get_uri("train.py")].splitlines()
    assert editor.list_codes("train.py") == []


def test_unfollowed_evaluation_is_a_hint_unless_it_fails_the_gate(editor):
    editor.open_file("train.py", HEADER + "import acme\nX, y = acme.mix(X, y)\n" + SCORE)
    (diagnostic,) = editor.get_diagnostics("train.py")
    assert (diagnostic.code, diagnostic.severity) == ("unfollowed", types.DiagnosticSeverity.Hint)
    assert editor.get_actions("train.py") == []
    editor.write_files({"pyproject.toml": "[tool.leakguard]\nfail-on-unfollowed = true"})
    assert editor.get_diagnostics("train.py")[0].severity == types.DiagnosticSeverity.Error
    editor.apply_action(*editor.get_actions("train.py"))
    assert editor.list_codes("train.py") == []


def open_leaky_notebook(editor):
    cells = [("markdown", "# Title"), ("python", "%pip install x\n" + HEADER), ("sql", "SELECT 1")]
    return editor.open_notebook("train.ipynb", [*cells, ("python", SELECT), ("python", SCORE)])


def test_notebook_diagnostics_follow_edits_and_deleted_cells(editor):
    assert editor.capabilities.notebook_document_sync is not None
    _, header, _, select, score = open_leaky_notebook(editor)
    (diagnostic,) = editor.get_diagnostics(select)
    assert to_tuple(diagnostic.range) == (0, 4, 0, 40)
    assert [each.location.uri for each in diagnostic.related_information] == [header, select, score]
    editor.replace_text(score, "print(", "print((")
    editor.replace_text(select, "X = ", "\nX = ")
    assert editor.list_codes(select) == [("LG101", 1)]
    editor.change_notebook(
        structure=types.NotebookDocumentCellChangeStructure(
            types.NotebookCellArrayChange(4, 1), did_close=[types.TextDocumentIdentifier(score)]
        )
    )
    assert editor.list_codes(select) == []


def test_repair_edits_several_cells(editor):
    *_, select, score = open_leaky_notebook(editor)
    editor.apply_action(editor.get_actions(select)[0])
    assert "cross_val_score(pipeline, X, y)" in editor.texts[score]
    assert "fit_transform" not in editor.texts[select]
    assert not any(map(editor.list_codes, editor.texts))


def test_notebook_opened_as_json_gets_diagnostics_but_no_actions(editor):
    cell = {"cell_type": "code", "source": LEAKY.splitlines(keepends=True)}
    text = json.dumps({"cells": [cell]}, indent=1)
    editor.open_file("train.ipynb", text, "json")
    ((_, line),) = editor.list_codes("train.ipynb")
    assert "fit_transform" in text.splitlines()[line]
    assert editor.get_actions("train.ipynb") == []


def test_quarto_document_is_checked_in_place(editor):
    editor.open_file("report.qmd", f"# Report\n\n```{{python}}\n{LEAKY}```\n", "quarto")
    assert editor.list_codes("report.qmd") == [("LG101", 9)]
    editor.apply_action(editor.get_actions("report.qmd")[-1])
    assert editor.list_codes("report.qmd") == []
