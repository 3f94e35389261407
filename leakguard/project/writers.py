"""Decides which of the files that the project's programs write is the one that a program reads."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from leakguard.project.paths import PathPattern, can_be_same_path, get_role_words


class WriteSummary(NamedTuple):
    """One path that a program writes."""

    program: str
    pattern: PathPattern
    origin: tuple[str, ...]
    """The files that compute and write the value. Programs that run the same module share them."""
    is_main: bool
    """False if the write is in a function that the program does not call."""
    is_model: bool
    has_predictions: bool


def select_writes(
    reader: str, pattern: PathPattern, writes: Iterable[WriteSummary]
) -> list[WriteSummary]:
    """Return the best matches for the path `pattern`. More than one means that it is ambiguous."""
    ranked = [
        ((not write.is_main, distance), write)
        for write in writes
        if (distance := _compute_distance(Path(reader), pattern, write)) is not None
    ]
    best_rank = min((rank for rank, _ in ranked), default=None)
    best_writes: dict[object, WriteSummary] = {}
    for rank, write in ranked:
        if rank == best_rank:
            # Of one program's checkpoints, the last stands for all.
            is_checkpoint = write.is_model and pattern.has_known_stem
            key = write.origin, None if is_checkpoint else write.pattern
            if best_writes.setdefault(key, write).program == write.program:
                best_writes[key] = write
    return list(best_writes.values())


def _compute_distance(reader: Path, pattern: PathPattern, write: WriteSummary) -> int | None:
    """Return 0 for equal paths, more for a weaker match, and None for different files."""
    directory, writer_directory = reader.parent, Path(write.program).parent
    if not pattern.has_known_stem:
        is_sibling = get_stage_directory(reader) == get_stage_directory(Path(write.program))
        return _compute_role_distance(pattern, write) if is_sibling else None
    if not write.pattern.has_known_stem or not can_be_same_path(pattern, write.pattern):
        return None
    if _is_raw_path(pattern) != _is_raw_path(write.pattern):
        return None
    if not (pattern.is_literal and write.pattern.is_literal):
        return 1 + (pattern.file_name != write.pattern.file_name)
    if directory == writer_directory:
        return 0 if pattern == write.pattern else None
    # The working directory is unknown, but a bare name is in a directory that both programs share.
    is_nested = directory.is_relative_to(writer_directory) or writer_directory.is_relative_to(
        directory
    )
    is_bare = len(pattern.components) == 1 and not pattern.parent_count + write.pattern.parent_count
    return 0 if is_nested or not is_bare else None


def get_stage_directory(program: Path) -> Path:
    """Return the directory of a pipeline's stages: `src` for `src/fit.py` and `src/fit/fit.py`."""
    return program.parent.parent if program.parent.name == program.stem else program.parent


def _is_raw_path(pattern: PathPattern) -> bool:
    """Return whether the file is in a directory such as `raw` or `{raw_directory}`."""
    return any("raw" in get_role_words(PathPattern((name,))) for name in pattern.components[:-1])


def _compute_role_distance(pattern: PathPattern, write: WriteSummary) -> int | None:
    """Match paths that are only known by their options, such as `--train-out` and `--train-in`."""
    words, written_words = get_role_words(pattern), get_role_words(write.pattern)
    is_uri = any(
        path.components[0].endswith(":") for path in (pattern, write.pattern) if path.components
    )
    if is_uri or write.pattern.is_literal or write.has_predictions or not words <= written_words:
        return None
    return None if "model" in written_words - words else 3 + len(written_words - words)
