"""Atomic file writes: neither a concurrent reader nor a crash can expose a partial file."""

import os
from contextlib import suppress
from pathlib import Path


def write_file_atomically(path: Path, data: bytes) -> None:
    """Replace the content of `path` with `data`, preserving the file mode."""
    temporary_path = path.with_name(f".leakguard-{os.urandom(8).hex()}.tmp")
    try:
        temporary_path.write_bytes(data)
        with suppress(FileNotFoundError):
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
