import inspect
import subprocess
import sys

import pytest

import leakguard
from leakguard import testing


def test_package_import_loads_only_version_module():
    code = "import sys, leakguard; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = ("leakguard.", "numpy", "sklearn", "libcst", "click")
    assert [name for name in loaded if name.startswith(heavy)] == ["leakguard.version"]


@pytest.mark.parametrize("name", leakguard.__all__)
def test_each_export_loads_on_first_use(name):
    assert getattr(leakguard, name).__name__ == name
    assert name in dir(leakguard)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="'comapre'"):
        _ = leakguard.comapre


def test_public_signatures_are_introspectable():
    """Python evaluates annotations here, so none may name a `TYPE_CHECKING` import unquoted."""
    exports = [getattr(module, name) for module in (leakguard, testing) for name in module.__all__]
    functions = [export for export in exports if inspect.isfunction(export)]
    assert len(functions) > 20
    for function in functions:
        assert inspect.signature(function).parameters
    assert "ax" in inspect.signature(leakguard.Estimate.plot).parameters
