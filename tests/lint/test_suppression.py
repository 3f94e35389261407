import pytest

LEAKY_CALL_PREFIX = "top = SelectKBest(k=2).fit_transform("


@pytest.mark.parametrize(
    "statement",
    [
        LEAKY_CALL_PREFIX + "X, y)  # leakguard: ignore[LG101]",
        LEAKY_CALL_PREFIX + "X, y)  # noqa: E501  # leakguard: ignore[LG101] a demonstration",
        LEAKY_CALL_PREFIX + "\n    X, y\n)  # leakguard: ignore[LG101]",
        "top = (  #leakguard:ignore[ LG101 ]\n    SelectKBest(k=2).fit_transform(X, y)\n)",
    ],
)
@pytest.mark.parametrize("name", ["a.py", "a.ipynb"])
def test_comment_suppresses_finding_in_same_statement(project, name, statement):
    cells = [project.imports, f"!echo it's\n{statement}\n", project.score]
    project.write_files({name: cells if name == "a.ipynb" else "".join(cells)})
    report = project.run_lint()
    assert (report.findings, len(report.suppressed), report.notices) == ((), 1, ())


@pytest.mark.parametrize(
    ("suffix", "notice"),
    [
        ("  # leakguard: ignore[LG201]", "no LG201 begins"),
        ("\nx = 1  # leakguard: ignore[LG101]", "no LG101 begins"),
        ("  # leakguard: ignore[LG100]", "did you mean `LG101`?"),
        ("  # leakguard: ignore", "must name a code"),
    ],
)
def test_unused_or_invalid_comment_produces_notice(project, suffix, notice):
    project.write_files(
        {"a.py": f"{project.imports}{LEAKY_CALL_PREFIX}X, y){suffix}\n{project.score}"}
    )
    report = project.run_lint()
    assert len(report.findings) == len(report.notices) == 1
    assert notice in report.notices[0].message


def test_string_literal_does_not_suppress_finding(project):
    statement = LEAKY_CALL_PREFIX + "X, y); s = '# leakguard: ignore[LG101]'\n"
    project.write_files({"a.py": project.imports + statement + project.score})
    assert len(project.list_findings()) == 1


def test_comment_for_disabled_rule_produces_no_notice(project):
    project.write_files({"a.py": "x = 1  # leakguard: ignore[LG801]\n"})
    assert project.run_lint().notices == ()
    assert len(project.run_lint(select=("ALL",)).notices) == 1


def test_comment_suppresses_finding_from_unrequested_importer(project):
    features = project.features.rstrip() + "  # leakguard: ignore[LG101]\n"
    project.write_files({"features.py": features, "train.py": project.uses_features})
    report = project.run_lint("features.py")
    assert (report.findings, len(report.suppressed), report.notices) == ((), 1, ())


def test_comment_after_exported_cell_suppresses_finding(project):
    timed_cell = f"get_ipython().run_cell_magic('time', '', {project.leak!r})"
    project.write_files(
        {"a.py": f"{project.imports}{timed_cell}  # leakguard: ignore[LG101]\n{project.score}"}
    )
    report = project.run_lint()
    assert (report.findings, report.notices, len(report.suppressed)) == ((), (), 1)
