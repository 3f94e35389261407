from pathlib import Path

import pytest

from leakguard.documents import to_display_path
from leakguard.project import discover_files, is_excluded


def discover_paths(*paths, **options):
    return [to_display_path(file) for file in discover_files(paths or ["."], **options).files]


def test_environments_and_checkpoints_are_skipped(write_files):
    write_files("a.py", "b.ipynb", "c.txt", ".ipynb_checkpoints/b.ipynb", "._a.py", ".ci/d.py")
    write_files("myenv/pyvenv.cfg", "myenv/x.py", "conda/conda-meta/history", "conda/x.py")
    assert discover_paths() == ["a.py", "b.ipynb", ".ci/d.py"]


def test_nested_gitignore_files_and_negations_apply(write_files):
    write_files(
        {".gitignore": "# old\r\nout/\r\n*_old.py\r\n\\\r\n", "lib/.gitignore": "!b_old.py\n/c.py"}
    )
    write_files("out/a.py", "a_old.py", "lib/a_old.py", "lib/b_old.py", "lib/c.py", "lib/sub/c.py")
    assert discover_paths() == discover_paths("lib") == ["lib/b_old.py", "lib/sub/c.py"]


@pytest.mark.parametrize(
    "settings", [{".gitignore": "old/"}, {"pyproject.toml": "tool.leakguard.exclude = ['old']"}]
)
def test_explicit_path_is_included_despite_exclusion(write_files, settings):
    write_files(settings, "old/a.py", "b.py")
    assert discover_paths() == ["b.py"]
    assert discover_paths("old") == discover_paths("old/a.py") == ["old/a.py"]


def test_skip_excluded_applies_to_explicit_paths(write_files):
    write_files({"pyproject.toml": "tool.leakguard.exclude = ['./old/', '*.ipynb']"})
    write_files("old/a.py", "b.py", "lib/c.ipynb")
    assert discover_paths("old/a.py", "b.py", "lib/c.ipynb", skip_excluded=True) == ["b.py"]
    assert (is_excluded(Path("old/a.py")), is_excluded(Path("b.py"))) == (True, False)


def test_file_settings_are_independent_of_path_arguments(write_files):
    write_files(
        {"pyproject.toml": "tool.leakguard.select = ['LG1']"}, "a.py", "plain/b.py", "own/c.py"
    )
    write_files(
        {"plain/pyproject.toml": "", "own/pyproject.toml": "tool.leakguard.select = ['LG2']"}
    )
    for paths in (["."], ["a.py", "own/c.py", "plain/b.py"]):
        selected = {
            file.name: settings.select
            for file, settings in discover_files(paths).settings_by_file.items()
        }
        assert selected == {"a.py": ("LG1",), "b.py": ("LG1",), "c.py": ("LG2",)}


def test_discovery_terminates_on_symlink_cycles(write_files):
    root = write_files("lib/a.py")
    (root / "lib/up").symlink_to(root)
    (root / "loop").symlink_to("loop")
    assert discover_paths() == ["lib/a.py"]
    assert "symbolic links" in discover_files(["loop"]).errors[0].message


def test_duplicate_paths_are_deduplicated(write_files):
    root = write_files("lib/a.py")
    assert discover_paths("lib", "lib/../lib/a.py", root) == ["lib/a.py"]


@pytest.mark.parametrize(
    "ignore_files",
    [
        {".gitignore": "*\n!*/\n!keep.py"},
        {".gitignore": "data/**\n!data/**/\n!keep.py"},
        {".gitignore": "raw/\nold.py ", "data/.gitignore": "!raw/"},
        {".gitignore": "data/*\n!data/raw\n/data/raw/old.py"},
    ],
)
def test_negated_gitignore_pattern_reincludes_file(write_files, ignore_files):
    write_files(ignore_files, "data/raw/keep.py", "data/raw/old.py")
    assert discover_paths() == ["data/raw/keep.py"]


def test_symlink_parent_resolves_to_target_parent(write_files):
    root = write_files("a.py", "lib/a.py", "lib/sub/b.py")
    (root / "link").symlink_to("lib/sub")
    assert discover_paths("link/../a.py") == ["lib/a.py"]
