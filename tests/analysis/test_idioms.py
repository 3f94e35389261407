"""Common idioms for splitting, fitting and scoring, and the limits of the analysis."""

import tomllib
from pathlib import Path

import pytest

from leakguard.model.rules import RULES

IDIOM_FILE = tomllib.loads(Path(__file__).with_name("idioms.toml").read_text(encoding="utf-8"))
SCORE_STATEMENT = "print(cross_val_score(Ridge(), X, y))\n"


def get_default_codes(analysis):
    """Return the codes of the rules that are on by default, including those demoted to notes."""
    codes = {finding.code for finding in analysis.findings}
    return sorted(code for code in codes if RULES[code].severity != "note")


def get_statuses(analysis):
    return {verdict.status for verdict in analysis.verdicts}


@pytest.mark.parametrize("name", IDIOM_FILE["idioms"])
def test_idiom_reports_expected_codes(name, analyse_code):
    idiom = IDIOM_FILE["idioms"][name]
    analysis = analyse_code(idiom["code"])
    assert get_default_codes(analysis) == idiom["codes"]
    assert analysis.verdicts
    assert ("unfollowed" in get_statuses(analysis)) == idiom.get("unfollowed", False)


def test_unknown_split_is_unfollowed(analyse_code):
    analysis = analyse_code(
        "import inhouse\n"
        "a, b = inhouse.split(df)\n"
        "print(Ridge().fit(a[['x']], a.y).score(b[['x']], b.y))\n"
    )
    (verdict,) = analysis.verdicts
    assert (get_default_codes(analysis), verdict.status) == ([], "unfollowed")
    assert f"`inhouse.split` (line {verdict.location.line - 1})" in verdict.reason


@pytest.mark.parametrize(
    ("code", "expected_name"),
    [
        ("model = Ridge()\nprint(model.score(X, y))\n", "`Ridge`"),
        ("print(Ridge().fit(X, y).score(X_test, y_test))\n", "`X_test`"),
        ("print(Ridge().fit(X[::2], y[::2]).score(X[1::2], y[1::2]))\n", "`fit`"),
        (
            f"from inhouse import encoder\nX = encoder.fit_transform(X)\n{SCORE_STATEMENT}",
            "`encoder.fit_transform`",
        ),
    ],
)
def test_unfollowed_reason_names_callee_or_variable(code, expected_name, analyse_code):
    (verdict,) = analyse_code(code).verdicts
    assert verdict.status == "unfollowed"
    assert expected_name in verdict.reason


def test_trail_spans_imported_modules_from_source_to_score(analyse_code):
    steps = "def centred(table):\n    return table - table.mean()\n"
    (finding,) = analyse_code(
        f"import steps\nX = steps.centred(X)\n{SCORE_STATEMENT}", steps=steps
    ).findings
    files = [Path(step.location.path).stem for step in finding.trail]
    assert files == ["main", "main", "steps", "steps", "main"]
    assert finding.cause.label == "learns from every row of `table`"
    assert finding.trail[-1] == finding.evaluations[0]


def test_statistics_on_one_line_merge_into_one_finding(analyse_code):
    assert len(analyse_code(f"X = (X - X.mean()) / X.std()\n{SCORE_STATEMENT}").findings) == 1


@pytest.mark.parametrize(
    ("expression", "evaluation_count"),
    [("pd.get_dummies(X)", 0), ("OrdinalEncoder().fit_transform(X)", 1)],
)
def test_one_hot_encoding_note_lists_no_evaluations(expression, evaluation_count, analyse_code):
    (note,) = analyse_code(f"X = {expression}\n{SCORE_STATEMENT}").findings
    assert (note.code, len(note.evaluations)) == ("LG203", evaluation_count)


def test_asserted_training_score_is_not_reported(analyse_code):
    assert get_default_codes(analyse_code("assert Ridge().fit(X, y).score(X, y) > 0.9\n")) == []
    assert get_default_codes(analyse_code("print(Ridge().fit(X, y).score(X, y))\n")) == ["LG301"]


def test_exponential_call_tree_terminates_as_unfollowed(analyse_code):
    calls = "".join(f"def f{i + 1}(t): return f{i}(f{i}(t))\n" for i in range(25))
    analysis = analyse_code(f"def f0(t): return t.dropna()\n{calls}X = f25(X)\n{SCORE_STATEMENT}")
    assert get_statuses(analysis) == {"unfollowed"}


def test_recursion_and_import_cycles_terminate(analyse_code):
    first_module = (
        "from two import centred\ndef again(t): return again(centred(t)) if t.empty else t\n"
    )
    second_module = "from one import again\ndef centred(t): return t - t.mean()\n"
    analysis = analyse_code(
        f"from one import again\nX = again(X)\n{SCORE_STATEMENT}",
        one=first_module,
        two=second_module,
    )
    assert "clean" not in get_statuses(analysis)
    assert analysis.verdicts
