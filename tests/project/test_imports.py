from pathlib import Path

import pytest

from leakguard.project import ModuleLoader, SettingsResolver
from leakguard.project.discovery import iter_project_directories
from leakguard.project.import_graph import ImportGraph
from leakguard.project.resolution import ImportResolver

PACKAGE_FILES = ["pkg/__init__.py", "pkg/a.py", "pkg/sub/__init__.py", "pkg/sub/b.py"]


@pytest.mark.parametrize(
    ("files", "importer", "statement", "expected"),
    [
        (["tools/data.py", "data.py"], "tools/train.py", "data", "tools/data.py"),
        (["data.py"], "notebooks/old/train.ipynb", "data", "data.py"),
        (["src/lib/__init__.py", "src/lib/m.py"], "scripts/train.py", "lib.m", "src/lib/m.py"),
        (["src/data.py"], "train.py", "src.data", "src/data.py"),
        (["src/data.py"], "train.py", "src", "src"),
        (PACKAGE_FILES, "pkg/sub/b.py", "pkg.a", "pkg/a.py"),
        (PACKAGE_FILES, "pkg/sub/b.py", "..a", "pkg/a.py"),
        (PACKAGE_FILES, "pkg/sub/b.py", ".", "pkg/sub/__init__.py"),
        (PACKAGE_FILES, "pkg/__init__.py", ".sub.b", "pkg/sub/b.py"),
        (PACKAGE_FILES, "pkg/train.py", "a", "pkg/a.py"),
        ([*PACKAGE_FILES, "a.py"], "pkg/train.py", "a", "a.py"),
        ([*PACKAGE_FILES, "pkg.py"], "train.py", "pkg", "pkg/__init__.py"),
        ([*PACKAGE_FILES, "pkg/sklearn.py"], "pkg/a.py", "sklearn", None),
        (PACKAGE_FILES, "train.py", "pkg.a.b", None),
        (["datasets/iris.csv"], "train.py", "datasets", None),
        (["keras/demo.py"], "train.py", "keras", None),
        ([], "xgboost.py", "xgboost", None),
        (["elsewhere/data.py"], "tools/train.py", "data", None),
        ([], "train.py", "." * 99 + "a", None),
    ],
)
def test_import_resolves_to_expected_file(write_files, files, importer, statement, expected):
    loader = ModuleLoader(write_files(*files, importer))
    name = statement.lstrip(".")
    module = loader.load_module(loader.load_file(Path(importer)), name, len(statement) - len(name))
    assert (module and module.path) == expected


@pytest.mark.parametrize(
    "sys_path_statement",
    [
        "sys.path.append('../lib')",
        "sys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'lib'))",
        "sys.path.insert(0, str(Path(__file__).parents[1] / 'lib'))",
    ],
)
def test_import_resolves_through_sys_path_entry(write_files, sys_path_statement):
    loader = ModuleLoader(write_files("lib/data.py", {"tools/train.py": sys_path_statement}))
    assert (
        loader.load_module(loader.load_file(Path("tools/train.py")), "data").path == "lib/data.py"
    )


def test_namespace_package_submodule_is_loaded_once(write_files):
    loader = ModuleLoader(write_files("lib/data.py", "train.py"))
    entry = loader.load_file(Path("train.py"))
    package = loader.load_module(entry, "lib")
    assert (package.is_package, package.cells) == (True, ())
    assert loader.load_module(package, "data", 1) is loader.load_module(entry, "lib.data")


def test_overrides_replace_file_content(write_files):
    loader = ModuleLoader(write_files("a.py"), overrides={Path("a.py"): b"x = 1"})
    assert loader.load_file(Path("a.py")).cells[0].tree.code == "x = 1"


def find_importers(root, name):
    directories = iter_project_directories(SettingsResolver().resolve_settings(root))
    paths = ImportGraph(ImportResolver(root)).find_importers([root / name], directories)
    return {path.relative_to(root).as_posix() for path in paths}


@pytest.mark.parametrize(
    "statement",
    [
        "import pkg.a",
        "import os, pkg.a as b",
        "from pkg import sub as s, a",
        "from pkg import (  # (why)\n    sub,\n    a,\n)",
        "from pkg.a \\\r\n    import *",
        "def f():\n    try: from pkg.a import(g)\n    except ImportError: pass",
        "get_ipython().run_cell_magic('time', '', 'x = 1\\nimport pkg.a\\n')",
    ],
)
def test_find_importers_detects_every_import_form(write_files, statement):
    root = write_files(
        *PACKAGE_FILES, {"train.py": statement, "other.py": "import pkg.sub  # not a"}
    )
    assert find_importers(root, "pkg/a.py") == {"train.py"}


def test_importers_are_found_through_long_chains_and_cycles(write_files):
    chain = {f"m{n}.py": f"import m{n - 1}, m8" for n in range(1, 9)}
    root = write_files(
        "m0.py", "other.py", chain, {"ignored.py": "import m0", ".gitignore": "ignored.py"}
    )
    assert find_importers(root, "m0.py") == set(chain)


def test_find_importers_detects_relative_package_import(write_files):
    root = write_files(*PACKAGE_FILES, {"pkg/sub/b.py": "from .. import thing"})
    assert find_importers(root, "pkg/__init__.py") == {"pkg/sub/b.py"}


def test_find_transitive_matches_follows_imports(write_files):
    files = {"a.py": "import b", "b.py": "import a, c", "c.py": "needle", "d.py": "import os"}
    root = write_files(files)
    paths = ImportGraph(ImportResolver(root)).find_transitive_matches(
        [root / "a.py", root / "d.py"], lambda _, code: code == "needle"
    )
    assert {path.name for path in paths} == {"a.py", "b.py", "c.py"}
