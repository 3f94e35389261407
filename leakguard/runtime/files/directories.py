"""Finds the files of a test directory that are copies of the files of a training directory."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from leakguard.documents import to_display_path
from leakguard.runtime.data.examples import format_truncated_list
from leakguard.runtime.files.images import (
    IMAGE_ERRORS,
    ImageSignature,
    compute_image_signature,
    find_image_copies,
    is_image_path,
)
from leakguard.runtime.files.results import DataFileError, DataResult

_BATCH_SIZE = 256
_SYSTEM_FILE_NAMES = ("Thumbs.db", "desktop.ini", "__MACOSX")


@dataclass(frozen=True, slots=True)
class _HashedFile:
    path: Path
    digest: bytes | None
    signature: ImageSignature | None = None
    error: str | None = None


def check_directories(train: Path, test: Path, excluded_patterns: Sequence[str]) -> DataResult:
    train_paths, test_paths = (_list_files(each, excluded_patterns) for each in (train, test))
    paths = train_paths + test_paths
    with ThreadPoolExecutor() as executor:
        hashed_files = executor.map(_hash_file, paths, buffersize=_BATCH_SIZE)
        files = list(
            tqdm(hashed_files, "hashing", len(paths), leave=False, disable=None, unit="file")
        )
    train_files, test_files = files[: len(train_paths)], files[len(train_paths) :]
    result = DataResult(f"Checked {len(train_files):,} training and {len(test_files):,} test files")
    result.errors += (
        DataFileError(file.path, file.error).diagnostic for file in files if file.error
    )

    originals = {file.digest: file for file in reversed(train_files) if file.digest}
    identical_pairs = [
        (file, originals[file.digest]) for file in test_files if file.digest in originals
    ]
    train_images = [(file, file.signature) for file in originals.values() if file.signature]
    test_images = [
        (file, file.signature)
        for file in test_files
        if file.signature and file.digest not in originals
    ]
    copy_indices = find_image_copies(
        [signature for _, signature in train_images], [signature for _, signature in test_images]
    )
    similar_pairs = [
        (test_images[test_index][0], train_images[train_index][0])
        for test_index, train_index in copy_indices
    ]
    for code, pairs, relation in (
        ("LG301", identical_pairs, "have the same content as training files"),
        ("LG302", similar_pairs, "are resized or re-encoded copies of training images"),
    ):
        if pairs:
            examples = format_truncated_list(
                f"{to_display_path(copy.path)} is {to_display_path(original.path)}"
                for copy, original in pairs
            )
            description = f"{len(pairs):,} of {len(test_files):,} test files {relation}: {examples}"
            result.add_finding(code, pairs[0][0].path, description)
    return result


def _list_files(root: Path, excluded_patterns: Sequence[str]) -> list[Path]:
    paths = [
        path
        for path in _walk_directory(root, frozenset())
        if not any(map(path.relative_to(root).match, excluded_patterns))
    ]
    if not paths:
        raise DataFileError(root, "has no files to compare")
    return paths


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the files below `directory` that are not hidden. Follows acyclic symlinks."""
    try:
        real_path, entries = directory.resolve(), sorted(directory.iterdir())
    except OSError as error:
        raise DataFileError(directory, f"cannot be read: {error.strerror}") from error
    for path in () if real_path in ancestors else entries:
        if path.name.startswith(".") or path.name in _SYSTEM_FILE_NAMES:
            continue
        if path.is_dir():
            yield from _walk_directory(path, ancestors | {real_path})
        elif path.is_file() or not path.exists():  # A broken symlink is reported as unreadable.
            yield path


def _hash_file(path: Path) -> _HashedFile:
    """Hash the content and any image at `path`. An empty file has no digest."""
    try:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest() if stream.peek(1) else None
    except OSError as error:
        return _HashedFile(path, None, error=f"cannot be read: {error.strerror}")
    try:
        return _HashedFile(
            path, digest, compute_image_signature(path) if is_image_path(path) else None
        )
    except IMAGE_ERRORS as error:
        return _HashedFile(path, digest, error=f"cannot be decoded as an image: {error}")
