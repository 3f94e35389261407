"""Matches the findings and unfollowed evaluations of a run against its projects' baselines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leakguard.lint.baseline import read_baseline, write_baseline
from leakguard.lint.fingerprints import Fingerprint
from leakguard.lint.options import Options
from leakguard.project import Settings

_VERSION_1_CODES = {"LG101": "LG201", "LG301": "LG304"}
"""For each code: the one that release 0.1.0 gave to some of its leaks."""


@dataclass(frozen=True, slots=True, eq=False)
class Occurrence:
    """A finding or an unfollowed evaluation in one program."""

    fingerprint: Fingerprint
    involved_paths: frozenset[Path]

    @property
    def is_inherited(self) -> bool:
        """Whether the program takes no part in it, and only imports a module that does."""
        return self.fingerprint.program not in self.involved_paths


class BaselineMatcher:
    """The baselines of a run, read eagerly so that an invalid one fails before any analysis."""

    def __init__(self, project_settings: Iterable[Settings], options: Options) -> None:
        self._baseline_files = {
            settings: options.get_baseline_file(settings) for settings in set(project_settings)
        }
        self._is_writing = options.write_baseline is not None
        self._entries_by_file = {
            file: [] if self._is_writing and _is_missing_or_empty(file) else read_baseline(file)
            for file in set(self._baseline_files.values())
            if file
        }

    def has_baseline(self, settings: Settings) -> bool:
        return self._baseline_files[settings] is not None

    def match_occurrences(
        self,
        occurrences: Mapping[Occurrence, Settings],
        is_entry_checked: Callable[[Fingerprint], bool],
    ) -> tuple[set[Occurrence], list[Fingerprint]]:
        """Return the accepted `occurrences` and the stale entries.

        `is_entry_checked` is true if the run would have found the entry's leak. Any other entry is
        not stale, and a rewrite keeps it.
        """
        accepted: set[Occurrence] = set()
        stale_entries: list[Fingerprint] = []
        for file, entries in self._entries_by_file.items():
            current = [
                each for each in occurrences if self._baseline_files[occurrences[each]] == file
            ]
            if self._is_writing:
                entries = _extend_entries(
                    [entry for entry in entries if not is_entry_checked(entry)], current
                )
                write_baseline(file, entries)
            matched, unmatched_entries = _match_entries(current, entries)
            accepted |= matched
            stale_entries += filter(is_entry_checked, unmatched_entries)
        return accepted, stale_entries


def _extend_entries(
    entries: list[Fingerprint], occurrences: Sequence[Occurrence]
) -> list[Fingerprint]:
    """Add an entry for each unmatched occurrence. An inherited one may match an added entry."""
    for is_inherited in (False, True):
        matched, _ = _match_entries(occurrences, entries)
        entries = entries + [
            each.fingerprint
            for each in occurrences
            if each.is_inherited == is_inherited and each not in matched
        ]
    return entries


def _match_entries(
    occurrences: Iterable[Occurrence], entries: Sequence[Fingerprint]
) -> tuple[set[Occurrence], list[Fingerprint]]:
    """Return the `occurrences` that match one of `entries`, and the unmatched entries.

    An entry matches at most one occurrence in a program, so a copied leak is a new finding. So is a
    leak that reaches an evaluation that its entry does not list.
    """
    indices_by_key = defaultdict(list)
    for index in sorted(range(len(entries)), key=lambda index: len(entries[index].evaluations)):
        indices_by_key[entries[index].cause_key, entries[index].program].append(index)
    matched: set[Occurrence] = set()
    uses: set[tuple[int, Path | None]] = set()
    for occurrence in sorted(occurrences, key=lambda each: -len(each.fingerprint.evaluations)):
        fingerprint = occurrence.fingerprint
        inherited_from = sorted(occurrence.involved_paths) if occurrence.is_inherited else []
        keys = [
            (fingerprint.cause_key, program)
            for program in (fingerprint.program, *inherited_from, None)
        ]
        if former_code := _VERSION_1_CODES.get(fingerprint.code):
            keys.append((replace(fingerprint, code=former_code).cause_key, None))
        candidates = (
            index
            for key in keys
            for index in indices_by_key.get(key, ())
            if (index, fingerprint.program) not in uses
            and Counter(fingerprint.evaluations) <= Counter(entries[index].evaluations)
        )
        if (match := next(candidates, None)) is not None:
            uses.add((match, fingerprint.program))
            matched.add(occurrence)
    used_indices = {index for index, _ in uses}
    return matched, [entry for index, entry in enumerate(entries) if index not in used_indices]


def _is_missing_or_empty(file: Path) -> bool:
    """Return whether `file` can be overwritten without being validated as a baseline.

    Any other file must be a valid baseline, so that a mistyped path cannot destroy data.
    """
    try:
        return is_file_missing(file) or (file.is_file() and file.stat().st_size == 0)
    except OSError:
        return False


def is_file_missing(file: Path) -> bool:
    """Return whether `file` is known not to exist. A permission error gives False."""
    try:
        file.stat()
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
