"""Models `%run FILE` as `from FILE import *`, which defines nearly the same names.

A path is not a valid module name, so it is hex-encoded into one for the interpreter's imports.
"""

import re

_RUN_MODULE_PREFIX = "_run_"
_RUN_MODULE_PATTERN = re.compile(rf"{_RUN_MODULE_PREFIX}((?:[0-9a-f]{{2}})+)")
_RUN_MAGIC_PATTERN = re.compile(
    r"""(?:%run|_magic\(\s*+u?['"]run['"],\s*+u?['"]|\.magic\(u?['"]%?run)[ \t]*+(?<!run)"""
    r"""(?:-[in][ \t]++)*+(?:"([^"\r\n]++)"|'([^'\r\n]++)'|([^\s'"]++))"""
)


def find_run_modules(text: str) -> list[str]:
    """Return an encoded module name for each file that `text` runs with `%run`."""
    paths = (
        map("".join, _RUN_MAGIC_PATTERN.findall(text)) if "%run" in text or "magic(" in text else ()
    )
    return [_RUN_MODULE_PREFIX + path.encode(errors="replace").hex() for path in paths]


def decode_run_path(module: str) -> str | None:
    """Return the path that `find_run_modules` encoded in `module`, or None for other names."""
    match = _RUN_MODULE_PATTERN.fullmatch(module)
    return bytes.fromhex(match[1]).decode(errors="replace") if match else None
