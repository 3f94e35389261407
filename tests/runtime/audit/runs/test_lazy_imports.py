from pathlib import Path

from leakguard.parsing import read_source
from leakguard.runtime.audit.runs.instrumentation import instrument_cell


def test_lazy_imports_are_not_instrumented():
    code = "lazy import os.path\nlazy from sklearn.svm import SVC\n"
    source = read_source(Path("script.py"), code.encode())
    assert instrument_cell(source, source.cells[0]).code == code
