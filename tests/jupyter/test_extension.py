"""The extension in an in-process IPython shell. `test_kernel.py` covers a real kernel."""

import gc
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from leakguard.analysis import incremental
from leakguard.analysis.interpreter import program

SETUP = """\
import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
X = np.random.default_rng(0).normal(size=(20, 8))
y = np.arange(20) % 2
model = GaussianNB()
"""
SELECT = "features = SelectKBest(k=2).fit_transform(X, y)\n"
CORRECTED = "features = X\nmodel = make_pipeline(SelectKBest(k=2), GaussianNB())\n"
SCORE = "print(cross_val_score(model, features, y, cv=2))\n"
HEADER = "error[LG101]"


class ShellClient:
    """Runs cells, and keeps the extension's outputs as a notebook would."""

    def __init__(self, shell):
        self.shell = shell
        self.outputs = {}
        self.published = []
        shell.display_pub.publish = self.record_output

    def record_output(self, data, transient=None, update=False):
        self.outputs[(transient or {}).get("display_id")] = data
        if not update:
            self.published.append(data["text/plain"])

    def run_cell(self, text, cell_id=None, **metadata):
        self.published.clear()
        self.shell.run_cell(text, store_history=True, cell_id=cell_id, cell_meta=metadata)
        return "\n".join(self.published)

    def run_leaky_cells(self):
        has_ids = hasattr(self.shell, "kernel")
        cells = {"load": "%load_ext leakguard", "setup": SETUP, "select": SELECT, "score": SCORE}
        return [self.run_cell(text, name if has_ids else None) for name, text in cells.items()]


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.syspath_prepend(tmp_path)
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"xmode": "Plain"}})
    shell = InteractiveShell.instance(config=config)
    yield ShellClient(shell)
    InteractiveShell.clear_instance()
    sys.modules.pop("helpers", None)


@pytest.fixture
def notebook(terminal):
    terminal.shell.kernel = object()
    return terminal


def test_finding_is_displayed_once_under_the_cell_that_completes_it(terminal):
    *earlier_outputs, output = terminal.run_leaky_cells()
    assert earlier_outputs == ["", "", ""]
    assert output.count(HEADER) == 1
    assert "--> In [3]:1:12" in output
    assert "::: In [4]:1:7" in output
    later_cells = ["X.shape", SCORE, SELECT, SCORE, SCORE.replace("cv=2", "cv=3")]
    assert [terminal.run_cell(text) for text in later_cells] == [""] * 5


def test_rerun_displays_the_finding_that_the_notebook_discards(notebook):
    notebook.run_leaky_cells()
    assert notebook.run_cell(SELECT, "select") == ""
    assert HEADER in notebook.run_cell(SCORE, "score")
    assert notebook.run_cell("%leakguard", "list").splitlines()[:-2] == [
        "In [6]:1:7: leaky: LG101 at In [5]:1:12"
    ]


def test_corrected_cell_clears_the_earlier_output(notebook):
    notebook.run_leaky_cells()
    assert notebook.run_cell(CORRECTED, "select") == ""
    (output,) = notebook.outputs.values()
    assert "In [3]:1:12 is cleared" in output["text/plain"]
    assert "In [4]:1:7: outdated" in notebook.run_cell("%leakguard", "list")
    assert notebook.run_cell(SCORE, "score") == ""
    assert notebook.run_cell("%leakguard", "list") == "In [7]:1:7: clean\nFound 1 evaluation."


@pytest.mark.parametrize("client_name", ["notebook", "terminal"])
@pytest.mark.parametrize("text", [SELECT.replace("k=2", "k=3"), "features = (", "features = 1 / 0"])
def test_edit_that_keeps_the_leak_or_fails_clears_nothing(client_name, text, request):
    client = request.getfixturevalue(client_name)
    client.run_leaky_cells()
    assert client.run_cell(text, "select" if client_name == "notebook" else None) == ""
    assert "In [4]:1:7: leaky" in client.run_cell("%leakguard")


@pytest.mark.parametrize("text", [CORRECTED, SCORE.replace("features", "X")])
def test_corrected_input_clears_the_finding_without_cell_ids(terminal, text):
    terminal.run_leaky_cells()
    assert "In [3]:1:12 is cleared" in terminal.run_cell(text)
    assert "leaky" not in terminal.run_cell("%leakguard")


@pytest.mark.parametrize("text", ["features = features[:, :1]", "print(model, features, y)"])
def test_unrelated_input_clears_nothing_without_cell_ids(terminal, text):
    terminal.run_leaky_cells()
    assert terminal.run_cell(text) == ""
    assert "leaky" in terminal.run_cell("%leakguard")


def test_leaky_value_that_remains_in_memory_is_reported_again(notebook):
    notebook.run_leaky_cells()
    notebook.run_cell("model = make_pipeline(SelectKBest(k=2), GaussianNB())", "select")
    output = notebook.run_cell(SCORE, "score")
    assert HEADER in output
    assert "In [3] has changed, but its result is still in memory" in output


def test_evaluation_in_a_function_belongs_to_the_calling_cell(notebook):
    notebook.run_cell(f"%load_ext leakguard\n{SETUP}{SELECT}", "setup")
    assert notebook.run_cell(f"def evaluate(features):\n    {SCORE}", "define") == ""
    assert HEADER in notebook.run_cell("evaluate(features)", "call")
    assert notebook.run_cell("evaluate(X)", "call") == ""
    assert notebook.run_cell("%leakguard") == "In [2]:2:11: clean\nFound 1 evaluation."


def test_score_on_the_training_split_is_reported_only_on_request(terminal):
    terminal.run_cell(f"%load_ext leakguard\n{SETUP}from sklearn import model_selection")
    terminal.run_cell("a, b, c, d = model_selection.train_test_split(X, y)")
    assert terminal.run_cell("model.fit(a, c).score(a, c)") == ""
    assert "leaky: LG301" in terminal.run_cell("%leakguard")
    assert terminal.run_cell("model.score(b, d)") == ""
    assert "leaky" not in terminal.run_cell("%leakguard")


def test_score_on_all_training_rows_is_displayed_at_once(terminal):
    assert "LG301" in terminal.run_cell(f"%load_ext leakguard\n{SETUP}model.fit(X, y).score(X, y)")


def test_locations_match_the_prompts_after_inputs_without_a_count(terminal):
    terminal.shell.run_cell("%load_ext leakguard", store_history=False)
    for text in (" ", SETUP, SELECT):
        terminal.run_cell(text)
    assert "--> In [2]:1:12" in terminal.run_cell(SCORE)


def test_deleted_cell_has_no_evaluations(notebook):
    notebook.run_leaky_cells()
    notebook.run_cell("pass", "other", deletedCells=["score"])
    assert notebook.run_cell("%leakguard") == "Found no evaluations."


def test_cells_before_loading_are_checked(terminal):
    for text in (SETUP, SELECT, SCORE):
        terminal.run_cell(text)
    assert "--> In [2]:1:12" in terminal.run_cell("%load_ext leakguard")
    assert terminal.run_cell("%reload_ext leakguard").count(HEADER) == 1


@pytest.mark.parametrize("is_loaded_first", [True, False])
@pytest.mark.parametrize("prefix", ["", "\n\n", "%%time\n"])
@pytest.mark.parametrize(
    ("text", "is_leaky"),
    [(f"{SELECT}int(\n'x')\nfeatures = X", True), (f"features = X\nint('x')\n{SELECT}", False)],
)
def test_only_statements_before_an_exception_count(
    terminal, is_loaded_first, prefix, text, is_leaky
):
    cells = [SETUP, prefix + text, SCORE]
    cells.insert(0 if is_loaded_first else 3, "%load_ext leakguard")
    assert (HEADER in "".join(map(terminal.run_cell, cells))) is is_leaky
    assert (": leaky" if is_leaky else ": clean") in terminal.run_cell("%leakguard")


def test_captured_cell_is_recorded_once_and_its_finding_is_displayed(notebook):
    notebook.run_cell(f"%load_ext leakguard\n{SETUP}{SELECT}", "setup")
    assert HEADER in notebook.run_cell(f"%%capture\n{SCORE}", "score")
    assert "Found 1 evaluation." in notebook.run_cell("%leakguard")


def test_module_is_followed_when_created_and_when_edited(terminal):
    terminal.run_cell(f"%load_ext leakguard\n{SETUP}")
    module_text = (
        "from sklearn.feature_selection import SelectKBest\ndef select(X, y):\n    return "
    )
    Path("helpers.py").write_text(module_text + "SelectKBest(k=2).fit_transform(X, y)\n")
    terminal.run_cell("import importlib; importlib.invalidate_caches(); import helpers")
    assert "--> helpers.py:3:12" in terminal.run_cell(f"features = helpers.select(X, y)\n{SCORE}")
    Path("helpers.py").write_text(module_text + "X\n")
    assert "is cleared" in terminal.run_cell("pass")


def test_suppression_comment_applies(terminal):
    select = SELECT.replace("\n", "  # leakguard: ignore[LG101]\n")
    assert terminal.run_cell(f"%load_ext leakguard\n{SETUP}{select}{SCORE}") == ""
    assert ": leaky" in terminal.run_cell("%leakguard")


def test_per_file_settings_apply_to_the_notebook(terminal, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", "work/demo.ipynb")
    settings = '[tool.leakguard.per-file-ignores]\n"demo.ipynb" = ["LG101"]\n'
    Path("pyproject.toml").write_text(settings)
    assert terminal.run_leaky_cells() == [""] * 4
    Path("pyproject.toml").write_text("")
    assert HEADER in terminal.run_cell("pass")


def test_invalid_settings_are_reported_once_until_corrected(terminal):
    Path("pyproject.toml").write_text("[tool.leakguard]\nselekt = []\n")
    first_output, *later_outputs = terminal.run_leaky_cells()
    assert "selekt" in first_output
    assert later_outputs == [""] * 3
    Path("pyproject.toml").unlink()
    assert HEADER in terminal.run_cell("pass")


def test_internal_error_is_reported_once_without_a_traceback(terminal, monkeypatch, capsys):
    monkeypatch.setattr(incremental, "analyse_facts", lambda facts: 1 / 0)
    assert "internal error" in terminal.run_leaky_cells()[-1]
    assert terminal.run_cell("pass") == ""
    assert terminal.shell.last_execution_succeeded
    assert "Traceback" not in "".join(capsys.readouterr())


def test_cell_past_a_limit_is_reported_and_later_cells_are_checked(terminal, monkeypatch):
    terminal.run_cell(f"%load_ext leakguard\n{SETUP}")
    monkeypatch.setattr(program, "MAX_STEPS", 100)
    assert "In [2] is not checked: limit exceeded" in terminal.run_cell("a = len(X)\n" * 100)
    assert HEADER in terminal.run_cell(SELECT + SCORE)
    assert "In [2]: not checked" in terminal.run_cell("%leakguard")


def test_variables_and_interpreter_settings_are_unchanged(terminal):
    def get_state():
        namespace = terminal.shell.user_ns
        variables = {name: id(value) for name, value in namespace.items() if name[:2] != "_i"}
        return variables, sys.getrecursionlimit(), gc.isenabled()

    terminal.run_cell(SETUP + SELECT)
    expected = get_state()
    for text in ("%load_ext leakguard", SCORE, "%leakguard"):
        terminal.run_cell(text)
    assert get_state() == expected


def test_html_escapes_the_code(notebook):
    notebook.run_cell(f"%load_ext leakguard\n{SETUP}{SELECT}", "setup")
    notebook.run_cell(SCORE.replace("print(", "print('<script>', "), "score")
    notebook.run_cell("%leakguard")
    pages = [output["text/html"] for output in notebook.outputs.values()]
    assert [("<script>" in page, "&lt;script&gt;" in page) for page in pages] == [(False, True)] * 2


def test_unloading_removes_the_callbacks_and_the_magic(terminal):
    terminal.run_cell("%load_ext leakguard")
    terminal.run_cell("%unload_ext leakguard")
    assert terminal.run_cell(SETUP + SELECT + SCORE) == ""
    assert terminal.shell.find_line_magic("leakguard") is None


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("adit", "got 'adit'"), ("audit --folds 1", "--folds"), ("audit --time 'a", "quotation")],
)
def test_invalid_arguments_are_usage_errors(terminal, capsys, arguments, expected):
    terminal.run_cell("%load_ext leakguard")
    terminal.run_cell(f"%leakguard {arguments}")
    error_text = capsys.readouterr().err
    assert error_text.startswith("UsageError")
    assert expected in error_text
