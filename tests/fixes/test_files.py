import json
import os
import stat
from pathlib import Path

import pytest

from leakguard.fixes import apply_fixes, plan_fixes

LEAKY_TEMPLATE = """\
#!/usr/bin/env python
# -*- coding: {coding} -*-
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def main( ):
\tX, y = load_wine(return_X_y = True)   # café

\t# Put the columns on one scale.
\tZ = StandardScaler().fit_transform(X)  # all of them

\tprint(cross_val_score(SVC(),
\t                      Z,  # the features
\t                      y))
main()"""
FIXED_TEMPLATE = """\
#!/usr/bin/env python
# -*- coding: {coding} -*-
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def main( ):
\tX, y = load_wine(return_X_y = True)   # café

\t# Put the columns on one scale.
\t# all of them
\tpipeline = Pipeline([
\t\t("scaler", StandardScaler()),
\t\t("model", SVC()),
\t])
\tprint(cross_val_score(pipeline,
\t                      X,  # the features
\t                      y))
main()"""
LEAKY_SCRIPT = LEAKY_TEMPLATE.format(coding="utf-8")

SETUP_CELL = """\
%matplotlib inline
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
X, y = load_wine(return_X_y=True)"""
SCALE_CELL = "scaler = StandardScaler()  # größe <1>\nX = scaler.fit_transform(X)"
SPLIT_CELL = "%%time\nX_train, X_test, y_train, y_test = train_test_split(X, y)"
SCORE_CELL = "SVC().fit(X_train, y_train).score(X_test, y_test)"
TRANSFORM_LINES = "\nX_train = scaler.fit_transform(X_train)\nX_test = scaler.transform(X_test)"


def build_notebook(*sources, as_lines=True):
    cells = [
        {
            "cell_type": "code",
            "execution_count": 7,
            "metadata": {"source": source, "tags": ["kept"]},
            "outputs": [{"output_type": "stream", "name": "stdout", "text": ["0.97 ✓\n"]}],
            "source": source.splitlines(keepends=True) if as_lines else source,
        }
        for source in sources
    ]
    markdown_cell = {"cell_type": "markdown", "metadata": {}, "source": SCALE_CELL}
    return {"cells": [markdown_cell, *cells], "metadata": {"ratio": 1.10}, "nbformat": 4}


def write_file(name, text):
    path = Path(name)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_fix_preserves_script_comments_formatting_encoding_and_mode(run_fix, encoding, newline):
    def serialise_file(text):
        coding = encoding.removesuffix("-sig")
        return text.format(coding=coding).replace("\n", newline).encode(encoding)

    path = Path("train.py")
    path.write_bytes(serialise_file(LEAKY_TEMPLATE))
    path.chmod(0o750)

    run_fix()

    assert path.read_bytes() == serialise_file(FIXED_TEMPLATE)
    assert stat.S_IMODE(path.stat().st_mode) == 0o750
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize(
    ("as_lines", "style", "newline"),
    [
        (True, {"indent": 1, "ensure_ascii": False}, "\n"),
        (True, {"indent": 2}, "\r\n"),
        (False, {"separators": (",", ":")}, "\n"),
    ],
)
def test_fix_changes_only_notebook_cell_sources(run_fix, as_lines, style, newline):
    def serialise_file(content):
        return json.dumps(content, **style).replace("\n", newline).replace("<", "\\u003c")

    before = build_notebook(SETUP_CELL, SCALE_CELL, SPLIT_CELL, SCORE_CELL, as_lines=as_lines)
    path = write_file("study.ipynb", serialise_file(before))
    after = build_notebook(
        SETUP_CELL,
        SCALE_CELL.split("\n")[0],
        SPLIT_CELL + TRANSFORM_LINES,
        SCORE_CELL,
        as_lines=as_lines,
    )
    for old, new in zip(before["cells"], after["cells"], strict=True):
        new["metadata"] = old["metadata"]

    (edit,) = run_fix().edits

    assert json.loads(path.read_bytes()) == after
    assert path.read_bytes().decode().replace("<", "\\u003c") == serialise_file(after)
    assert "--- study.ipynb:cell 4\n" in edit.diff
    assert "+X_test = scaler.transform(X_test)\n" in edit.diff


def test_removing_only_statement_leaves_empty_cell(run_fix):
    step = "X = StandardScaler().fit_transform(X)"
    path = write_file(
        "study.ipynb", json.dumps(build_notebook(SETUP_CELL, step, SPLIT_CELL, SCORE_CELL))
    )

    assert run_fix().fixed
    assert json.loads(path.read_text())["cells"][2]["source"] == []


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("keep(X)", "another use, at cell 6, line 1"),
        ("%store X", "in a magic"),
        ("print X", "does not parse"),
    ],
)
def test_use_in_later_cell_prevents_repair(run_fix, cell, reason):
    write_file(
        "study.ipynb",
        json.dumps(build_notebook(SETUP_CELL, SCALE_CELL, SPLIT_CELL, SCORE_CELL, cell)),
    )

    plan = run_fix()

    assert not plan.edits
    assert reason in "".join(plan.declined.values())


def test_line_with_magic_is_not_rewritten(run_fix):
    timed_cell = SCALE_CELL.replace("X = ", "%time X = ")
    write_file(
        "study.ipynb", json.dumps(build_notebook(SETUP_CELL, timed_cell, SPLIT_CELL, SCORE_CELL))
    )

    assert "contains a magic" in "".join(run_fix().declined.values())


def test_variable_imported_by_other_module_prevents_repair(run_fix):
    write_file(
        "prepare.py",
        "\n".join(
            [SETUP_CELL.split("\n", 1)[1], SCALE_CELL, SPLIT_CELL.split("\n")[1], SCORE_CELL]
        ),
    )
    write_file("plot.py", "from prepare import X\nprint(X.max())\n")

    assert "imports this one" in "".join(run_fix("prepare.py").declined.values())


def test_conflicting_name_is_imported_with_alias(run_fix):
    path = write_file(
        "train.py", LEAKY_SCRIPT.replace("def main", "Pipeline = pipeline = 1\ndef main")
    )

    run_fix()

    assert "import Pipeline as SklearnPipeline\n" in path.read_text()
    assert "pipeline_2 = SklearnPipeline([" in path.read_text()


def test_suppressed_and_unselected_findings_are_not_repaired(run_fix):
    write_file("quiet.py", LEAKY_SCRIPT.replace("# all of them", "# leakguard: ignore[LG201]"))
    write_file("train.py", LEAKY_SCRIPT)

    assert not run_fix(ignore=("LG201",)).edits
    assert [edit.path for edit in run_fix().edits] == ["train.py"]


def test_plan_fixes_returns_diff_without_writing(run_check):
    path = write_file("train.py", LEAKY_SCRIPT)

    (edit,) = plan_fixes(run_check()).edits

    assert path.read_bytes() == edit.old_content == LEAKY_SCRIPT.encode()
    assert edit.diff.startswith("--- train.py\n+++ train.py\n@@")
    assert "\n+from sklearn.pipeline import Pipeline\n" in edit.diff


def test_file_modified_after_planning_is_not_overwritten(run_check):
    path = write_file("train.py", LEAKY_SCRIPT)
    plan = plan_fixes(run_check())
    write_file("train.py", "# newer work\n")

    (diagnostic,) = apply_fixes(plan)

    assert "changed" in diagnostic.message
    assert path.read_text() == "# newer work\n"


def test_file_modified_after_check_is_declined(run_check):
    write_file("train.py", LEAKY_SCRIPT)
    report = run_check()
    write_file("train.py", "\n" + LEAKY_SCRIPT)

    assert "changed" in "".join(plan_fixes(report).declined.values())


def test_fix_preserves_symlink(run_fix):
    target = write_file("real.txt", LEAKY_SCRIPT)
    Path("train.py").symlink_to(target)

    run_fix()

    assert Path("train.py").is_symlink()
    assert target.read_text() == FIXED_TEMPLATE.format(coding="utf-8")


def test_fix_preserves_hard_links(run_fix):
    path = write_file("train.py", LEAKY_SCRIPT)
    Path("train.link").hardlink_to(path)

    run_fix()

    assert path.samefile("train.link")
    assert path.read_text() == FIXED_TEMPLATE.format(coding="utf-8")
    assert sorted(map(str, Path().iterdir())) == ["train.link", "train.py"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="chown requires root")
def test_fix_preserves_owner(run_fix):
    path = write_file("train.py", LEAKY_SCRIPT)
    os.chown(path, 12345, 23456)

    assert run_fix().edits
    assert (path.stat().st_uid, path.stat().st_gid) == (12345, 23456)


def test_repair_that_leaves_leak_is_declined(run_fix):
    second_split = "X_train, X_test, y_train, y_test = train_test_split(X_train, y_train)"
    write_file(
        "study.ipynb",
        json.dumps(build_notebook(SETUP_CELL, SCALE_CELL, SPLIT_CELL, second_split, SCORE_CELL)),
    )

    plan = run_fix()

    assert not plan.edits
    assert "still have this leak" in "".join(plan.declined.values())
