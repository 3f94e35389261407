"""The template of every HTML report: a single file without scripts or external resources."""

import html
import re
from pathlib import Path

from leakguard.reporters.terminal import escape_terminal_text
from leakguard.version import __version__

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render_inline_html(text: str) -> str:
    """Escape `text` for use in an element, and convert backtick spans to `<code>` elements."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape_html(text))


def escape_html(text: str) -> str:
    """Escape `text` for use in an element or a quoted attribute."""
    return html.escape(escape_terminal_text(text))


def render_html_page(title: str, body: str, *, style: str = "") -> str:
    """Render a complete page. `title` is plain text; `body` and `style` are inserted unescaped."""
    base_style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<title>{escape_html(title)}</title>
<style>
{base_style}{style}</style>
</head>
<body>
<main>
<h1>{escape_html(title)}</h1>
{body}
</main>
<footer>leakguard {__version__}</footer>
</body>
</html>
"""
