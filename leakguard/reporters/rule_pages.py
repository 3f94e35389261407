"""Reads the Markdown rule pages in `rules/`."""

from leakguard.catalog import LIBRARY_DIRECTORY


def read_rule_page(code: str) -> str:
    return LIBRARY_DIRECTORY.with_name(f"{code}.md").read_text(encoding="utf-8")
