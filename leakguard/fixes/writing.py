"""Writes a repaired file, keeping its owner, mode and hard links."""

import os
from pathlib import Path

from leakguard.documents.atomic_write import write_file_atomically


def write_source_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically, or overwrite it if a new inode would lose its owner or links.

    During an overwrite, the old content is in a backup file, which remains if the write fails.
    """
    status = path.stat()
    new_owner = (os.geteuid(), os.getegid()) if hasattr(os, "geteuid") else (0, 0)
    if status.st_nlink == 1 and (status.st_uid, status.st_gid) == new_owner:
        write_file_atomically(path, content)
        return
    backup_path = path.with_name(f"{path.name}.{os.urandom(4).hex()}.orig")
    backup_path.touch(status.st_mode & 0o600, exist_ok=False)
    write_file_atomically(backup_path, path.read_bytes())
    try:
        path.write_bytes(content)
    except OSError as error:
        message = f"{error.strerror}; the old content is in {backup_path.name}"
        raise OSError(error.errno, message) from error
    backup_path.unlink()
