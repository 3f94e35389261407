import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakguard.documents import Diagnostic
from leakguard.lint import Report
from leakguard.model.findings import EvaluationVerdict, Finding, Location, TrailStep
from leakguard.reporters import escape_terminal_text, render_finding
from leakguard.reporters.formats import render_report

CODE = """\
X, y = load()
X_top = SelectKBest(k=100).fit_transform(X, y)
scores = cross_val_score(knn, X_top, y)
"""
SPECIAL_CHARACTERS = "<b>a&b::warning,%0A\x1b[31m\n::error ##[x]"


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_finding(path="train.py", code=CODE, cell=None, label="learns from every row of `X`"):
    notebook = {"cells": [{"cell_type": "code", "source": code.splitlines(keepends=True)}]}
    Path(path).write_text(json.dumps(notebook, indent=1) if cell else code, encoding="utf-8")
    first_line = code.splitlines().index("X, y = load()") + 1
    data = TrailStep(Location(path, first_line, 8, first_line, 14, cell), "the rows are read")
    cause = TrailStep(Location(path, first_line + 1, 9, first_line + 1, 47, cell), label)
    score = TrailStep(
        Location(path, first_line + 2, 10, first_line + 2, 40, cell), "then holds some rows out"
    )
    return Finding("LG101", cause, (score,), (data, cause, score))


def create_report(*findings, **fields):
    files = tuple({finding.place.path for finding in findings})
    return Report(files, findings, findings, programs=dict.fromkeys(findings, files), **fields)


def test_text_format_renders_finding_and_evaluation_counts():
    finding = create_finding()
    verdicts = (
        EvaluationVerdict(finding.evaluations[0].location, "leaky"),
        EvaluationVerdict(Location("train.py", 7), "unfollowed", "`split` is unknown"),
    )
    assert render_report(create_report(finding, verdicts=verdicts), "text") == (
        f"""\
error[LG101]: {finding.message}
  --> train.py:2:9
   |
 2 | X_top = SelectKBest(k=100).fit_transform(X, y)
   |         ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ learns from every row of `X`
 3 | scores = cross_val_score(knn, X_top, y)
   |          ------------------------------ then holds some rows out
   = help: {finding.help}
   = measure it: leakguard audit train.py

Not followed, so not known to be clean:
  train.py:7:1: `split` is unknown

Checked 1 file: 1 error.
Found 2 evaluations: 0 clean, 1 leaky, 1 could not be followed.
"""
    )


def test_cross_file_finding_renders_section_per_file():
    finding = replace(
        create_finding("features.py"), evaluations=create_finding("train.ipynb", cell=1).evaluations
    )
    assert "  ::: train.ipynb:cell 1:3:10\n   |\n 3 | scores" in render_finding(finding)


def test_underline_aligns_with_tabs_and_wide_characters():
    Path("a.py").write_text("\t数据 = f()\n", encoding="utf-8")
    finding = Finding("LG101", TrailStep(Location("a.py", 1, 7, 1, 10), "here"))
    assert " 1 |     数据 = f()\n   |            ^^^ here" in render_finding(finding)


def test_labels_are_rendered_when_source_file_is_missing():
    assert " 4 | here" in render_finding(
        Finding("LG101", TrailStep(Location("<string>", 4), "here"))
    )


def test_concise_format_renders_location_code_and_message():
    first_line = render_report(create_report(create_finding()), "concise").splitlines()[0]
    assert first_line.startswith("train.py:2:9: error[LG101] features are selected")


def test_json_contains_documented_keys():
    report = create_report(
        create_finding("a.ipynb", cell=1), errors=(Diagnostic("b.py", "broken"),)
    )
    content = json.loads(render_report(report, "json"))
    (finding,) = content["findings"]
    expected = {"code": "LG101", "family": "selection", "severity": "error", "line": 2, "cell": 1}
    assert finding.items() >= (expected | {"path": "a.ipynb"}).items()
    assert finding["evaluations"][0].items() >= {"path": "a.ipynb", "line": 3}.items()
    assert content["errors"][0].items() >= {"path": "b.py", "message": "broken"}.items()


def render_sarif_results(*findings):
    return json.loads(render_report(create_report(*findings), "sarif"))["runs"][0]["results"]


def test_sarif_renders_trail_as_code_flow():
    (result,) = render_sarif_results(create_finding())
    steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
    start_lines = [step["location"]["physicalLocation"]["region"]["startLine"] for step in steps]
    assert start_lines == [1, 2, 3]


def test_sarif_fingerprints_ignore_line_moves_and_distinguish_copies():
    (before,) = render_sarif_results(create_finding())
    moved = create_finding(code="import os\n" + CODE)
    after, copy = render_sarif_results(moved, replace(moved, trail=()))
    assert before["partialFingerprints"] == after["partialFingerprints"]
    assert copy["partialFingerprints"] != after["partialFingerprints"]


def test_github_annotation_uses_notebook_json_line():
    output = render_report(create_report(create_finding("a.ipynb", cell=1)), "github")
    assert output.startswith("::error file=a.ipynb,line=7,title=leakguard LG101::")
    assert "SelectKBest" in Path("a.ipynb").read_text().splitlines()[6]


@pytest.fixture
def special_character_report():
    name = SPECIAL_CHARACTERS.replace("/", "") + ".py"
    finding = create_finding(
        name,
        CODE.replace("y)\n", "y)  # \x1b[2J<script>\n"),
        label=f"`{SPECIAL_CHARACTERS}` [a](1) {{0}}",
    )
    diagnostics = (Diagnostic("::" + SPECIAL_CHARACTERS, SPECIAL_CHARACTERS),)
    verdicts = (EvaluationVerdict(Location("::" + name, 1), "unfollowed", SPECIAL_CHARACTERS),)
    return create_report(finding, errors=diagnostics, notices=diagnostics, verdicts=verdicts)


@pytest.mark.parametrize("format_name", ["text", "concise", "github"])
def test_control_characters_and_workflow_commands_are_escaped(
    special_character_report, format_name
):
    output = render_report(special_character_report, format_name)
    commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert "\x1b" not in output
    assert "##[" not in output
    assert len(commands) == (4 if format_name == "github" else 0)
    assert all(command.split("::")[1].count(",title=") == 1 for command in commands)


def test_sarif_escapes_special_characters(special_character_report):
    (result,) = render_sarif_results(*special_character_report.findings)
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert unquote(uri) == special_character_report.files[0]
    assert "[a] (1) {{0}}" in result["message"]["text"]


class TagCollector(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))


def test_html_renders_trail_and_escapes_markup(special_character_report):
    tags = TagCollector(render_report(special_character_report, "html")).tags
    classes = [attributes["class"] for tag, attributes in tags if tag == "li"]
    assert classes == ["data", "leak tainted", "score tainted", "score"]
    assert not {tag for tag, _ in tags} & {"b", "script", "link", "img"}


@given(st.text(st.characters(max_codepoint=0x2100) | st.just("\udcff")))
def test_escaped_text_is_single_line_without_control_characters(text):
    escaped = escape_terminal_text(text)
    assert len(escaped.encode().decode().splitlines()) <= 1
    assert not set(escaped) & {"\x1b", "\x9b", "\u202e"}
