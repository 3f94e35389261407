import json
import os
import sys
from pathlib import Path

import pytest

from leakguard.analysis import driver
from leakguard.lint import programs, triage_findings
from leakguard.model.findings import Finding, Location, TrailStep


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "  # coding: cp1252 é\n", 1).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_findings_are_independent_of_encoding_and_line_endings(project, encode_text):
    project.write_files({"mes données/é a.py": encode_text(project.leaky)})
    assert project.list_findings() == [("LG101", "mes données/é a.py", 6)]


def test_notebook_with_magics_and_invalid_cell_is_checked(project):
    cells = ["!pip list", project.imports, "", "def f(:", "%%time\n" + project.leak, project.score]
    project.write_files({"a.ipynb": cells})
    report = project.run_lint()
    assert [(finding.place.cell, finding.place.line) for finding in report.findings] == [(5, 2)]
    assert [(error.cell, error.line) for error in report.errors] == [(4, 1)]
    assert report.exit_status == 2


def test_leak_in_exported_timed_cell_is_reported(project):
    timed_cell = f"get_ipython().run_cell_magic('time', '', {project.leak!r})\n"
    project.write_files({"a.py": project.imports + timed_cell + project.score})
    (finding,) = project.run_lint().findings
    assert (finding.place.line, finding.evaluations[0].location.line) == (6, 7)


def test_unreadable_files_do_not_block_other_findings(project):
    project.write_files({"a.py": project.leaky, "b.py": "def f(:", "c.py": "(" * 3000 + ")" * 3000})
    Path("d.py").symlink_to("nowhere")
    report = project.run_lint(".", "missing.py")
    assert len(report.findings) == 1
    assert [error.path for error in report.errors] == ["b.py", "c.py", "d.py", "missing.py"]


def test_non_python_notebook_is_skipped_and_counted(project):
    project.write_files({"a.ipynb": '{"metadata": {"kernelspec": {"language": "R"}}, "cells": []}'})
    report = project.run_lint()
    assert (len(report.skipped), report.exit_status) == (1, 0)


@pytest.mark.parametrize("paths", [["."], ["features.py"], ["train.py"], ["features.py", "again"]])
def test_cross_file_leak_is_reported_once_for_any_involved_path(project, paths):
    project.write_files({"features.py": project.features, "train.py": project.uses_features})
    project.write_files({"again/a.ipynb": [project.uses_features]})
    (finding,) = project.run_lint(*paths).findings
    evaluation_paths = {step.location.path for step in finding.evaluations}
    assert finding.place.path == "features.py"
    assert evaluation_paths == (
        {"train.py"} if paths == ["train.py"] else {"train.py", "again/a.ipynb"}
    )


def test_leak_in_importer_is_not_reported_for_unrelated_module(project):
    project.write_files(
        {"plots.py": "def show(): pass", "train.py": "import plots\n" + project.leaky}
    )
    assert project.list_findings("plots.py") == []


def test_script_with_only_local_imports_is_analysed(project):
    steps = project.imports + "def run(top):\n    " + project.score
    main_script = "import steps, features\nsteps.run(features.best(steps.X, steps.y))\n"
    project.write_files(
        {"features.py": project.features, "steps.py": steps, "main.py": main_script}
    )
    assert project.list_findings("main.py") == [("LG101", "features.py", 3)]


def test_syntax_error_in_imported_module_is_reported(project):
    project.write_files({"features.py": "def best(:", "train.py": project.uses_features})
    assert [error.path for error in project.run_lint("train.py").errors] == ["features.py"]


@pytest.mark.parametrize(
    ("setting", "options", "finding_count", "status"),
    [
        ("", {}, 1, 1),
        ("", {"fail_on": "error"}, 1, 0),
        ("fail-on = 'error'", {}, 1, 0),
        ("fail-on = 'error'", {"fail_on": "warning"}, 1, 1),
        ("ignore = ['preprocessing']", {}, 0, 0),
        ("ignore = ['LG201']", {"select": ("LG201",)}, 1, 1),
        ("select = ['LG201']", {"ignore": ("LG2",)}, 0, 0),
        ("per-file-ignores = {'a.py' = ['LG2']}", {}, 0, 0),
        ("per-file-ignores = {'b.py' = ['LG2']}", {}, 1, 1),
        ("exclude = ['a.py']", {}, 0, 0),
    ],
)
def test_settings_and_options_control_warning_and_exit_status(
    project, setting, options, finding_count, status
):
    scaled = "from sklearn.preprocessing import scale\ntop = scale(X)\n"
    project.write_files({"a.py": project.imports + scaled + project.score})
    project.write_files({"pyproject.toml": f"[tool.leakguard]\n{setting}"})
    report = project.run_lint(**options)
    assert (len(report.findings), report.exit_status) == (finding_count, status)


def test_configured_calls_are_used_by_analyser(project):
    custom_call = "import acme\ntop = acme.Picker().fit_transform(X, y)\n"
    project.write_files({"a.py": project.imports + custom_call + project.score})
    table = "kind = 'transformer'\nlearns = 'statistic'\nnames = ['acme.Picker']"
    assert project.list_findings(cache=True) == [("LG101", "a.py", 7)]
    project.write_files({"pyproject.toml": f"[[tool.leakguard.calls]]\n{table}"})
    assert project.list_findings(cache=True) == [("LG201", "a.py", 7)]


def test_triage_applies_suppressions_to_external_findings(project):
    project.write_files({"a.py": "f()  # leakguard: ignore[LG101]\nf()\n"})
    locations = [Location("a.py", 1), Location("a.py", 2), Location("<string>", 1)]
    report = triage_findings(Finding("LG101", TrailStep(location, "")) for location in locations)
    assert {finding.place for finding in report.failures} == set(locations[1:])


def inject_fault(monkeypatch, trigger_fault):
    original_analyse = driver.analyse_program
    monkeypatch.setattr(
        driver,
        "analyse_program",
        lambda entry, *arguments: (
            trigger_fault() if entry.path == "b.py" else original_analyse(entry, *arguments)
        ),
    )


def test_internal_error_names_file_and_is_not_cached(project, monkeypatch):
    project.write_files({"a.py": project.leaky, "b.py": project.leaky})
    with monkeypatch.context() as patch:
        inject_fault(patch, lambda: 1 / 0)
        report = project.run_lint(cache=True)
    (error,) = report.errors
    assert (error.path, len(report.findings), report.exit_status) == ("b.py", 1, 2)
    assert "ZeroDivisionError" in error.message
    assert "please report it" in error.message
    assert len(project.list_findings(cache=True)) == 2


@pytest.mark.parametrize("thread_count", [1, 2], ids=["fork", "spawn"])
def test_parallel_and_serial_reports_are_equal(project, monkeypatch, thread_count):
    monkeypatch.setattr(programs, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr("threading.active_count", lambda: thread_count)
    project.write_files({"a.py": project.leaky, "b.py": "def f(:", "c.ipynb": [project.leaky]})
    assert project.run_lint(jobs=2) == project.run_lint(jobs=1)


@pytest.mark.skipif(
    sys.platform != "linux", reason="the workers must inherit the patch through fork"
)
def test_worker_crash_fails_only_current_file(project, monkeypatch):
    monkeypatch.setattr(programs, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr("threading.active_count", lambda: 1)
    inject_fault(monkeypatch, lambda: os._exit(1))
    project.write_files(dict.fromkeys(["a.py", "b.py", "c.py"], project.leaky))
    report = project.run_lint(jobs=2)
    assert [finding.place.path for finding in report.findings] == ["a.py", "c.py"]
    assert [error.path for error in report.errors] == ["b.py"]


def test_caller_in_other_file_overrides_provisional_verdict(project):
    scoring = """\
from sklearn.metrics import r2_score
def report(model, X, y):
    print(r2_score(y, model.predict(X)))
"""
    train = """\
from sklearn.model_selection import train_test_split
from scoring import report
X_train, X_test, y_train, y_test = train_test_split(X, y)
report(SVC().fit(X_train, y_train), X_test, y_test)
"""
    project.write_files({"scoring.py": scoring})
    assert [verdict.status for verdict in project.run_lint().verdicts] == ["unfollowed"]
    project.write_files({"train.py": project.imports + train})
    assert [verdict.status for verdict in project.run_lint().verdicts] == ["clean"]


@pytest.mark.parametrize(
    ("magic", "name"),
    [
        ("%run ./prep.py --quick", "prep.py"),
        ("%run -i lib/prep", "lib/prep.py"),
        ('%run "01 prep.ipynb"', "01 prep.ipynb"),
        ("get_ipython().run_line_magic('run', 'prep.py')", "prep.py"),
    ],
)
def test_run_magic_target_is_analysed(project, magic, name):
    project.write_files({"a.ipynb": [magic, project.score]})
    assert project.list_findings("a.ipynb", cache=True) == []
    code = project.imports + project.leak
    project.write_files({name: [code] if name.endswith(".ipynb") else code})
    assert (
        project.list_findings("a.ipynb", cache=True)
        == project.list_findings(name)
        == [("LG101", name, 6)]
    )


def test_python_cell_labelled_plaintext_by_vs_code_is_checked(project):
    plaintext_cell = {"cell_type": "code", "metadata": {"vscode": {"languageId": "plaintext"}}}
    cells = [plaintext_cell | {"source": text} for text in (project.leaky, "a few words")]
    project.write_files({"a.ipynb": json.dumps({"cells": cells})})
    assert project.list_findings() == [("LG101", "a.ipynb", 6)]


@pytest.mark.parametrize(
    "notebook",
    [
        {"metadata": {"kernelspec": {"name": "ir"}}, "cells": []},
        {
            "worksheets": [
                {"cells": [{"cell_type": "code", "language": "julia", "input": "end end"}]}
            ]
        },
    ],
)
def test_non_python_language_is_detected_from_kernel_name_or_cells(project, notebook):
    project.write_files({"a.ipynb": json.dumps(notebook)})
    report = project.run_lint()
    assert (len(report.skipped), report.exit_status) == (1, 0)


def test_script_computing_on_imported_table_is_analysed(project):
    train = """\
from data import load
table = load()
table = table.fillna(table.mean())
old, new = table[:50], table[50:]
slope = (old.x * old.y).sum() / (old.x * old.x).sum()
print(((new.x * slope - new.y) ** 2).mean())
"""
    data = "from pandas import read_parquet\ndef load():\n    return read_parquet('a')\n"
    project.write_files({"data.py": data, "train.py": train})
    assert project.list_findings() == [("LG201", "train.py", 3)]
