"""Reads and writes the baseline: the file of findings that a project has accepted."""

import json
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from leakguard.documents import Diagnostic, to_absolute_path, to_display_path
from leakguard.documents.atomic_write import write_file_atomically
from leakguard.documents.document import find_merge_conflict
from leakguard.lint.fingerprints import Fingerprint, normalise_source
from leakguard.project import ConfigError
from leakguard.project.codes import UNFOLLOWED_CODE

FORMAT_VERSION = 2


def read_baseline(file: Path) -> list[Fingerprint]:
    display_path = to_display_path(file)
    try:
        content = json.loads(file.read_bytes())
        if content["version"] not in range(1, FORMAT_VERSION + 1):
            raise ConfigError(
                f"the baseline {display_path} has format version {content['version']!r},"
                f" and this leakguard reads the integer versions 1 to {FORMAT_VERSION}"
            )
        entries = chain(content["entries"], content.get("unfollowed", ()))
        return [_parse_baseline_entry(entry, file) for entry in entries]
    except OSError as error:
        raise ConfigError(
            f"the baseline {display_path} cannot be read: {error.strerror};"
            " `--write-baseline` creates it"
        ) from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = find_merge_conflict(getattr(error, "doc", "")) or f"{type(error).__name__}: {error}"
        raise ConfigError(
            f"{display_path} is not a baseline that leakguard wrote ({cause})"
        ) from error


def write_baseline(file: Path, entries: Iterable[Fingerprint]) -> None:
    """Write `entries` to `file`.

    Entries are sorted and have no line numbers, so the file changes only when the findings do.
    """

    def to_relative_path(path: Path) -> str:
        return Path(os.path.relpath(path, file.parent)).as_posix()

    serialised_entries = [
        {
            "program": entry.program and to_relative_path(entry.program),
            "path": to_relative_path(entry.path),
            "code": entry.code,
            "scope": entry.scope,
            "cause": entry.cause,
            "evaluations": [
                {"path": to_relative_path(path), "call": call} for path, call in entry.evaluations
            ],
        }
        for entry in sorted(
            entries,
            key=lambda entry: (entry.cause_key, entry.program or entry.path, entry.evaluations),
        )
    ]
    content = {
        "version": FORMAT_VERSION,
        "entries": [entry for entry in serialised_entries if entry["code"] != UNFOLLOWED_CODE],
        "unfollowed": [entry for entry in serialised_entries if entry["code"] == UNFOLLOWED_CODE],
    }
    text = json.dumps(content, indent=2) + "\n"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(file.resolve(), text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write {to_display_path(file)}: {error.strerror}") from error


def create_stale_entry_notice(entry: Fingerprint) -> Diagnostic:
    return Diagnostic(
        to_display_path(entry.program or entry.path),
        f"stale baseline entry: {entry.code} at `{entry.cause}` was removed or has changed;"
        " `--write-baseline` deletes the entry",
    )


def _parse_baseline_entry(entry: Any, file: Path) -> Fingerprint:
    path, code, scope, cause = (entry[key] for key in ("path", "code", "scope", "cause"))
    stored_evaluations = [
        (evaluation["path"], evaluation["call"]) for evaluation in entry["evaluations"]
    ]
    if not all(
        isinstance(value, str) for value in chain((path, code, scope, cause), *stored_evaluations)
    ):
        raise TypeError("an entry's `path`, `code`, `scope`, `cause` and `call` must be strings")
    # Normalise again: another Python version may have formatted the same code differently.
    evaluations = tuple(
        sorted(
            (to_absolute_path(file.parent / evaluation_path), normalise_source(call))
            for evaluation_path, call in stored_evaluations
        )
    )
    program = (
        None if entry.get("program") is None else to_absolute_path(file.parent / entry["program"])
    )
    return Fingerprint(
        to_absolute_path(file.parent / path),
        code,
        scope,
        normalise_source(cause),
        evaluations,
        program,
    )
