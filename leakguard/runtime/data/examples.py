"""Formats the example rows, groups and columns that follow a count in a message."""

from collections.abc import Callable, Iterable, Sequence

MAX_EXAMPLES = 5

type RowFormatter = Callable[[int], str]
"""Formats a row index as the user knows the row, such as "row 3 (index 17)"."""


def format_truncated_list(
    items: Iterable[str], max_count: int = MAX_EXAMPLES, total: int | None = None
) -> str:
    listed_items: Sequence[str] = list(items)
    omitted_count = (len(listed_items) if total is None else total) - min(
        max_count, len(listed_items)
    )
    return ", ".join(listed_items[:max_count]) + (
        f" and {omitted_count:,} more" if omitted_count else ""
    )
