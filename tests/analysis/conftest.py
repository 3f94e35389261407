"""A fixture that analyses a program which starts with the preamble of `idioms.toml`."""

import tomllib
from pathlib import Path

import pytest

from leakguard.analysis.driver import analyse_program
from leakguard.catalog import Catalog
from leakguard.project import ModuleLoader

IDIOM_FILE = Path(__file__).with_name("idioms.toml")
PREAMBLE = tomllib.loads(IDIOM_FILE.read_text(encoding="utf-8"))["preamble"]


@pytest.fixture
def analyse_code(tmp_path):
    def analyse_files(code, calls=(), **modules):
        for name, text in {"main": PREAMBLE + code, **modules}.items():
            (tmp_path / f"{name}.py").write_text(text, encoding="utf-8")
        module_loader = ModuleLoader(tmp_path)
        return analyse_program(
            module_loader.load_file(tmp_path / "main.py"), module_loader, Catalog(calls)
        )

    return analyse_files
