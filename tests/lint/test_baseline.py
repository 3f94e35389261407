import json
import textwrap
from pathlib import Path

import pytest

from leakguard.lint import ConfigError
from leakguard.lint.fingerprints import normalise_source

BASELINE_FILE = Path("leaks.json")


@pytest.fixture
def baselined_project(project):
    project.write_files({"a.py": project.leaky})
    assert project.run_lint(write_baseline=BASELINE_FILE).exit_status == 0
    return project


def read_entries():
    return [
        (entry["path"], entry["code"]) for entry in json.loads(BASELINE_FILE.read_text())["entries"]
    ]


def test_entries_match_after_line_moves_and_reformatting(baselined_project):
    original_text = BASELINE_FILE.read_text()
    leak = "top = (\n  SelectKBest(k = 2)  # why\n  .fit_transform(X, y,)\n)\n"
    baselined_project.write_files(
        {"a.py": f"import os\n\n{baselined_project.imports}{leak}{baselined_project.score}"}
    )
    report = baselined_project.run_lint(baseline=BASELINE_FILE)
    assert (report.findings, report.notices, len(report.baselined)) == ((), (), 1)
    baselined_project.run_lint(write_baseline=BASELINE_FILE)
    assert BASELINE_FILE.read_text() == original_text


@pytest.mark.parametrize(("version", "expected_finding_count"), [(1, 0), (2, 1)])
def test_only_version_1_entry_matches_reclassified_leak(
    baselined_project, version, expected_finding_count
):
    (entry,) = json.loads(BASELINE_FILE.read_text())["entries"]
    assert entry["code"] == "LG101"
    entry["code"] = "LG201"
    if version == 1:
        del entry["program"]
    BASELINE_FILE.write_text(json.dumps({"version": version, "entries": [entry]}))
    report = baselined_project.run_lint(baseline=BASELINE_FILE)
    assert len(report.findings) == len(report.notices) == expected_finding_count


def test_entries_match_after_cell_reordering(project):
    first = project.leak + project.score
    second = first.replace("k=2", "k=3")
    project.write_files({"a.ipynb": [project.imports, first, second]})
    project.run_lint(write_baseline=BASELINE_FILE)
    project.write_files({"a.ipynb": ["", project.imports, second, first]})
    assert len(project.run_lint(baseline=BASELINE_FILE).baselined) == 2


@pytest.mark.parametrize("change", ["copy", "other file", "new evaluation", "other function"])
def test_new_leak_does_not_match_baseline(baselined_project, change):
    body = baselined_project.leak + baselined_project.score
    changes = {
        "copy": {"a.py": baselined_project.leaky + body},
        "other file": {"b.py": baselined_project.leaky},
        "new evaluation": {"a.py": baselined_project.leaky + baselined_project.score},
        "other function": {
            "a.py": f"{baselined_project.imports}def f():\n{textwrap.indent(body, ' ')}f()"
        },
    }
    baselined_project.write_files(changes[change])
    assert len(baselined_project.list_findings(baseline=BASELINE_FILE)) == 1


@pytest.mark.parametrize("remove_leak", [Path.unlink, lambda path: path.write_text("")])
def test_stale_entry_is_reported_and_removed_on_rewrite(baselined_project, remove_leak):
    remove_leak(Path("a.py"))
    report = baselined_project.run_lint(baseline=BASELINE_FILE)
    assert "stale baseline entry: LG101" in report.notices[0].message
    assert report.exit_status == 0
    baselined_project.run_lint(write_baseline=BASELINE_FILE)
    assert read_entries() == []


def test_partial_run_preserves_unchecked_entries(baselined_project):
    baselined_project.write_files({"b.py": baselined_project.leaky})
    assert baselined_project.run_lint("b.py", baseline=BASELINE_FILE).notices == ()
    baselined_project.run_lint("b.py", write_baseline=BASELINE_FILE)
    baselined_project.run_lint(select=("LG2",), write_baseline=BASELINE_FILE)
    baselined_project.write_files({"a.py": "def f(:"})
    baselined_project.run_lint(write_baseline=BASELINE_FILE)
    assert read_entries() == [("a.py", "LG101"), ("b.py", "LG101")]


def test_rewrite_from_importer_does_not_duplicate_entry(project):
    project.write_files({"features.py": project.features, "train.py": project.uses_features})
    for _ in range(2):
        project.run_lint("train.py", write_baseline=BASELINE_FILE)
    assert read_entries() == [("features.py", "LG101")]


def test_configured_baseline_applies_in_subdirectory(baselined_project, monkeypatch):
    baselined_project.write_files(
        {"pyproject.toml": "tool.leakguard.baseline = 'leaks.json'", "sub/b.py": ""}
    )
    monkeypatch.chdir("sub")
    assert baselined_project.list_findings("..") == []
    assert len(baselined_project.list_findings("..", use_baseline=False)) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"version": 3, "entries": []}', "format version 3"),
        ('{"version": 1, "entries": [{"path": 1}]}', "not a baseline"),
        ("<<<<<<< HEAD\n{}", "merge conflict"),
        ("import os", "not a baseline"),
    ],
)
@pytest.mark.parametrize("option", ["baseline", "write_baseline"])
def test_invalid_baseline_is_rejected_and_not_overwritten(project, option, content, message):
    BASELINE_FILE.write_text(content)
    with pytest.raises(ConfigError, match=message):
        project.run_lint(**{option: BASELINE_FILE})
    assert BASELINE_FILE.read_text() == content


def test_missing_baseline_raises_config_error(project):
    with pytest.raises(ConfigError, match="--write-baseline"):
        project.run_lint(baseline=BASELINE_FILE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("df['a'].mean( )", 'df[\n"a"\n]\n.mean()'),
        ("a[ 'b' ]+=1", 'a["b"] += (1)'),
        ("for a,b in (c):\n    d()", "for a, b in c:  # why\n    e()"),
    ],
)
def test_normalise_source_ignores_formatting(first, second):
    assert (
        normalise_source(first)
        == normalise_source(second)
        == normalise_source(normalise_source(first))
    )


def test_copied_script_is_reported_when_leak_is_in_shared_module(project):
    project.write_files({"features.py": project.features, "train.py": project.uses_features})
    project.run_lint(write_baseline=Path("old.json"))
    project.write_files({"copy.py": project.uses_features})
    assert project.list_findings("train.py", baseline=Path("old.json")) == []
    assert project.list_findings("copy.py", baseline=Path("old.json")) == [
        ("LG101", "features.py", 3)
    ]


def test_entry_matches_after_exported_cell_is_reformatted(project):
    call = "get_ipython().run_cell_magic({}'time', '', {!r})\n"
    project.write_files({"a.py": project.imports + call.format("", project.leak) + project.score})
    project.run_lint(write_baseline=Path("old.json"))
    project.write_files(
        {"a.py": project.imports + call.format("\n  ", project.leak) + project.score}
    )
    assert project.list_findings(baseline=Path("old.json")) == []


def test_entry_in_inaccessible_directory_is_not_stale(project, monkeypatch):
    project.write_files({"closed/a.py": project.leaky, "b.py": ""})
    project.run_lint(write_baseline=Path("old.json"))
    original_stat = Path.stat

    def stat_or_deny(path, **options):
        if "closed" in path.parent.parts:
            raise PermissionError(13, "Permission denied")
        return original_stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat_or_deny)
    report = project.run_lint("closed", "b.py", baseline=Path("old.json"))
    assert ([error.path for error in report.errors], report.notices) == (["closed/a.py"], ())
