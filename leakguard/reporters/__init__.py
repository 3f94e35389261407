"""Renders findings as text, JSON, SARIF, GitHub workflow commands and HTML.

Imports `model`, `catalog`, `documents`, `project` and `lint`. Never loads libcst.
"""

from leakguard.reporters.finding import render_finding
from leakguard.reporters.page import escape_html, render_html_page, render_inline_html
from leakguard.reporters.terminal import escape_terminal_text, format_location, has_colour_support

__all__ = [
    "escape_html",
    "escape_terminal_text",
    "format_location",
    "has_colour_support",
    "render_finding",
    "render_html_page",
    "render_inline_html",
]
