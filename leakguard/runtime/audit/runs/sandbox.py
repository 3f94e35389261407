"""Confinement by the operating system, which also covers compiled code and child processes."""

import ctypes
import json
import mmap
import multiprocessing.context
import os
import struct
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

# From linux/landlock.h. The three calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_CREATE_RIGHTS = sum(1 << bit for bit in range(4, 13))
_MIN_LANDLOCK_VERSION = 3
_DEVICE_DIRECTORIES = ("/dev/pts", "/dev/dri")

_SEATBELT_PROFILE = """(version 1) (allow default) (deny file-write*)
(allow file-write* (subpath {directory})) (allow file-write-data (subpath "/dev"))"""


def confine_process(writable_directory: Path) -> bool:
    """Forbid this process and its children to write outside `writable_directory`, if possible.

    Return whether that succeeded. Landlock does not apply to threads that are already running.
    """
    if sys.platform == "darwin":
        directory = json.dumps(str(writable_directory), ensure_ascii=False)
        profile = _SEATBELT_PROFILE.format(directory=directory).encode()
        error = ctypes.byref(ctypes.c_char_p())
        return bool(ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), error) == 0)
    return sys.platform == "linux" and _apply_landlock(writable_directory)


def _apply_landlock(writable_directory: Path) -> bool:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(_CREATE_RULESET, None, 0, _CREATE_RULESET_VERSION) < _MIN_LANDLOCK_VERSION:
        return False
    all_rights = _WRITE_FILE | _REMOVE_AND_CREATE_RIGHTS | _REFER | _TRUNCATE
    ruleset = libc.syscall(_CREATE_RULESET, struct.pack("=Q", all_rights), ctypes.c_size_t(8), 0)
    # Not all of /dev, because /dev/shm contains regular files.
    devices = [
        path
        for path in Path("/dev").iterdir()
        if path.is_char_device() or str(path) in _DEVICE_DIRECTORIES
    ]
    for path, rights in (
        dict.fromkeys(devices, _WRITE_FILE) | {writable_directory: all_rights}
    ).items():
        descriptor = os.open(path, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    is_restricted = libc.syscall(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return bool(is_restricted)


def use_anonymous_semaphores() -> None:
    """Keep `multiprocessing` working on Linux, where its named semaphores are files in /dev/shm.

    An anonymous semaphore is shared only by forking, so every start method forks. That also
    passes on the audit hook.
    """
    _multiprocessing = import_module("_multiprocessing")
    named_type: Any = _multiprocessing.SemLock
    mappings = []

    class AnonymousSemaphore(named_type):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, max_value: int, *_: object) -> Any:
            mappings.append(mapping := mmap.mmap(-1, mmap.PAGESIZE))
            address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
            ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, value)
            return named_type._rebuild(address, kind, max_value, None)

    vars(_multiprocessing).update(SemLock=AnonymousSemaphore)
    contexts = vars(multiprocessing.context)["_concrete_contexts"]
    contexts.update(dict.fromkeys(contexts, contexts["fork"]))
    vars(multiprocessing.context)["_default_context"]._default_context = contexts["fork"]
