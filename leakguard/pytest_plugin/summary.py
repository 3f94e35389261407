"""The terminal summary. It reads only test reports, so that it works under xdist."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from leakguard.reporters.terminal import format_count

_MAX_LINES = 10


class WatchStatistics(TypedDict):
    """The counts of one test, in types that xdist can serialise."""

    fit_count: int
    evaluation_count: int
    is_checked: bool
    has_leak: bool
    unobserved_calls: list[str]
    notes: list[str]


def format_watch_summary(tests: Sequence[WatchStatistics]) -> Iterator[str]:
    fits = format_count(sum(test["fit_count"] for test in tests), "fit")
    evaluations = format_count(sum(test["evaluation_count"] for test in tests), "evaluation")
    leaky_count = sum(test["has_leak"] for test in tests)
    checked_count = sum(test["is_checked"] for test in tests)
    yield (
        f"watched {fits} and {evaluations} in {format_count(len(tests), 'test')}:"
        f" {leaky_count} leaked, {checked_count - leaky_count} showed no leak,"
        f" {len(tests) - checked_count} had no evaluation"
    )
    unobserved_calls = [line for test in tests for line in test["unobserved_calls"]]
    notes = [note for test in tests for note in test["notes"]]
    yield from format_truncated_lines("not seen", unobserved_calls)
    yield from format_truncated_lines("not failed", notes)


def format_truncated_lines(title: str, lines: Sequence[str]) -> Iterator[str]:
    distinct_lines = sorted(set(lines))
    for line in distinct_lines[:_MAX_LINES]:
        yield f"{title}: {line}"
    if len(distinct_lines) > _MAX_LINES:
        yield f"{title}: {len(distinct_lines) - _MAX_LINES} more"
