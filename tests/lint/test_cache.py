import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leakguard.analysis import driver
from leakguard.lint import cache


@pytest.fixture
def analysed_paths(monkeypatch):
    """The path of each program passed to `analyse_program`, in call order."""
    paths, original_analyse = [], driver.analyse_program

    def record_analysis(entry, *arguments):
        paths.append(entry.path)
        return original_analyse(entry, *arguments)

    monkeypatch.setattr(driver, "analyse_program", record_analysis)
    return paths


def test_edit_invalidates_only_dependent_programs(project, analysed_paths):
    project.write_files(
        {"a.py": project.leaky, "b.py": project.uses_features, "features.py": project.features}
    )
    first_report = project.run_lint(cache=True)
    analysed_paths.clear()
    assert (project.run_lint(cache=True), analysed_paths) == (first_report, [])
    project.write_files({"features.py": project.features + "\n"})
    project.run_lint(cache=True)
    assert analysed_paths == ["b.py", "features.py"]


def test_edit_with_same_size_and_mtime_invalidates_cache(project):
    project.write_files({"a.py": project.leaky})
    project.run_lint(cache=True)
    original_stat = Path("a.py").stat()
    project.write_files({"a.py": project.leaky.replace("top, y", "X  , y")})
    os.utime("a.py", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert project.list_findings(cache=True) == []


def test_newly_resolved_import_invalidates_cache(project):
    project.write_files({"train.py": project.uses_features})
    assert project.list_findings("train.py", cache=True) == []
    project.write_files({"features.py": project.features})
    assert project.list_findings("train.py", cache=True) == [("LG101", "features.py", 3)]


def test_analyser_change_invalidates_cache(project, analysed_paths, monkeypatch):
    project.write_files({"a.py": project.leaky})
    project.run_lint(cache=True)
    monkeypatch.setattr(cache, "_compute_analyser_digest", lambda: "another")
    project.run_lint(cache=True)
    assert analysed_paths == ["a.py", "a.py"]


@pytest.mark.parametrize(
    "corrupt_entry",
    [lambda _: b"", lambda data: data[:-9], lambda data: data.replace(b"LG101", b"LG102")],
)
def test_corrupt_cache_does_not_change_report(project, corrupt_entry):
    project.write_files({"a.py": project.leaky})
    first_report = project.run_lint(cache=True)
    for entry in Path(".leakguard_cache").iterdir():
        entry.write_bytes(corrupt_entry(entry.read_bytes()))
    assert project.run_lint(cache=True) == first_report


def test_unwritable_cache_does_not_change_report(project):
    project.write_files({"a.py": project.leaky, ".leakguard_cache": "a file is in the way"})
    assert project.run_lint(cache=True) == project.run_lint()


def test_disabled_cache_writes_no_files(project):
    project.write_files({"a.py": project.leaky})
    project.run_lint()
    assert [path.name for path in Path().iterdir()] == ["a.py"]


def test_code_without_machine_learning_is_parsed_but_not_analysed(project, analysed_paths):
    project.write_files({"web.py": "import json, views\n", "views.py": "def home(): pass\n"})
    assert (project.list_findings(), analysed_paths) == ([], [])


FILE_NAMES = ["app/train.py", "app/features.py", "features.py", "features/__init__.py", "core.py"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from(FILE_NAMES), st.integers(0, 5), st.booleans()), max_size=6)
)
def test_cached_and_uncached_runs_agree_after_any_edits(project, edits):
    clean_features = "def best(X, y):\n    return X\n"
    texts = [
        project.features,
        clean_features,
        "from core import *\n",
        "def best(:",
        project.uses_features,
    ]
    for name in FILE_NAMES:
        Path(name).unlink(missing_ok=True)
    shutil.rmtree(".leakguard_cache", ignore_errors=True)
    project.write_files({"app/train.py": project.uses_features, "core.py": project.features})
    project.run_lint(cache=True)
    for name, text_index, is_whole_project in edits:
        if text_index < len(texts):
            project.write_files({name: texts[text_index]})
        else:
            Path(name).unlink(missing_ok=True)
        path = "." if is_whole_project else name
        assert project.run_lint(path, cache=True) == project.run_lint(path)


def test_unused_numpy_import_does_not_trigger_analysis_of_importers(project, analysed_paths):
    project.write_files({"web.py": "import compat\n", "compat.py": "import os, numpy\n"})
    assert (project.list_findings(), analysed_paths) == ([], ["compat.py"])
