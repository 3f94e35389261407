"""Distinguishes the user's source files from those of libraries."""

import sysconfig
from functools import cache
from pathlib import Path

_LIBRARY_DIRECTORIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
)
_INSTALL_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})


@cache
def is_user_file(filename: str) -> bool:
    """Return whether `filename` is outside the standard library, site packages and leakguard.

    Code without a file, such as `<stdin>` or `<string>`, is user code. Frozen modules are not.
    """
    path = Path(filename)
    return not (
        filename.startswith("<frozen")
        or _INSTALL_DIRECTORY_NAMES.intersection(path.parts)
        or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
    )
