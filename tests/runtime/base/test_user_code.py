import json

import numpy as np
import pytest

import leakguard
from leakguard.runtime.base.user_code import is_user_file


@pytest.mark.parametrize(
    "filename", [__file__, "train.py", "/project/train.ipynb:cell 2", "<stdin>", "<string>"]
)
def test_project_files_and_interactive_code_are_user_files(filename):
    assert is_user_file(filename)


@pytest.mark.parametrize(
    "filename",
    [
        json.__file__,
        np.__file__,
        leakguard.__file__,
        "<frozen importlib._bootstrap>",
        "/other/venv/site-packages/library.py",
        "/usr/lib/python3/dist-packages/library.py",
    ],
    ids=["stdlib", "installed", "leakguard", "frozen", "site-packages", "dist-packages"],
)
def test_library_files_are_not_user_files(filename):
    assert not is_user_file(filename)
