"""Path patterns with `.gitignore` semantics."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# pathspec also matches a pattern against a path's ancestors, so it disagrees with Git about `!`.
# Appending this sentinel to both the pattern and the path makes only the whole path match.
_END_SENTINEL = "\x01"
_TRAILING_SEPARATOR_PATTERN = re.compile(r"/?(?<!\\) *$")


@dataclass(frozen=True)
class PathPatterns:
    """Patterns that are relative to `base_directory`."""

    base_directory: Path
    lines: tuple[str, ...] = ()
    extension: PathPatterns | None = None
    """Patterns with another base directory, which take precedence over `lines`."""

    def match_path(self, path: Path, *, is_directory: bool = False) -> bool | None:
        """Match `path` itself, ignoring its ancestors.

        Return None if no pattern matches, False if the last match is a `!` pattern, and True
        otherwise.
        """
        if self.extension:
            match = self.extension.match_path(path, is_directory=is_directory)
            if match is not None:
                return match
        if not self.lines:
            return None
        base_parts = self.base_directory.parts
        if base_parts != path.parts[: len(base_parts)]:
            return None
        relative_path = "/".join(path.parts[len(base_parts) :])
        spec = self._directory_spec if is_directory else self._file_spec
        return spec.check_file(relative_path + _END_SENTINEL).include if relative_path else None

    def has_matching_path_or_ancestor(self, path: Path, *, is_directory: bool = False) -> bool:
        """Return whether the patterns match `path` or one of its ancestor directories."""
        return bool(self.lines or self.extension) and (
            bool(self.match_path(path, is_directory=is_directory))
            or any(self.match_path(ancestor, is_directory=True) for ancestor in path.parents)
        )

    @cached_property
    def _directory_spec(self) -> GitIgnoreSpec:
        return _compile_patterns(self.lines)

    @cached_property
    def _file_spec(self) -> GitIgnoreSpec:
        return _compile_patterns(line for line in self.lines if not line.rstrip().endswith("/"))


def is_malformed_pattern(line: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError, re.error:
        return True
    return False


def _compile_patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    stripped_lines = (
        _TRAILING_SEPARATOR_PATTERN.sub("", line) for line in lines if not line.endswith("\\")
    )
    anchored_lines = [line + "/*" * line.endswith("/**") + _END_SENTINEL for line in stripped_lines]
    try:
        return GitIgnoreSpec.from_lines(anchored_lines)
    except ValueError, re.error:  # Git ignores a malformed line.
        return GitIgnoreSpec.from_lines(
            line for line in anchored_lines if not is_malformed_pattern(line)
        )
