"""A minimal lexer that finds statements and comments in text that may not parse.

The `tokenize` module is unsuitable: it stops at an unmatched quote in a magic, and it is slower
than the parse that it would avoid.
"""

import re
from collections.abc import Iterator

STRING_REGEX = (
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+(?:""")?'
    r"|'''(?:[^'\\]++|\\[\s\S]|'(?!''))*+(?:''')?"
    r'|"(?:[^"\\\r\n]++|\\\r\n|\\[\s\S])*+"?'
    r"|'(?:[^'\\\r\n]++|\\\r\n|\\[\s\S])*+'?"
)
COMMENT_REGEX = r"#[^\r\n]*+"
NEWLINE_PATTERN = re.compile(r"\r\n?|\n")

_LINE_PATTERN = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_STRING_OR_COMMENT_PATTERN = re.compile(f"{STRING_REGEX}|{COMMENT_REGEX}")
_STATEMENT_TOKEN_PATTERN = re.compile(
    rf"{STRING_REGEX}|{COMMENT_REGEX}|\\(?:\r\n?|\n)|\r\n?|[\n()\[\]{{}}]"
)
_TOP_LEVEL_TOKEN_PATTERN = re.compile(
    rf"{STRING_REGEX}|{COMMENT_REGEX}|\\\n|\n(?=[^\s#])(?!(?:else|elif|except|finally)\b)|[()\[\]{{}}]"
)


def split_lines(text: str) -> list[str]:
    """Split `text`, keeping line endings. Unlike `str.splitlines`, split only where Python does."""
    return _LINE_PATTERN.findall(text)


def find_statement_end(text: str, start: int) -> int:
    """Return the exclusive end offset of the logical line that begins at offset `start`."""
    depth = 0
    for token in _STATEMENT_TOKEN_PATTERN.finditer(text, start):
        character = text[token.start()]
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character in "\r\n" and depth <= 0:
            return token.end()
    return len(text)


def iter_logical_lines(code: str) -> Iterator[tuple[int, int, str]]:
    """Yield (first line number, last line number, text) for each logical line, even if blank."""
    start, line = 0, 1
    while start < len(code):
        text = code[start : find_statement_end(code, start)]
        line_count = len(split_lines(text))
        yield line, line + line_count - 1, text
        start, line = start + len(text), line + line_count


def find_top_level_lines(code: str) -> list[int]:
    """Return the first line number of each top-level statement in `code`."""
    lines, line, offset, depth, is_decorated = [], 0, 0, 0, False
    code = "\n" + NEWLINE_PATTERN.sub("\n", code) if "\r" in code else "\n" + code
    for token in _TOP_LEVEL_TOKEN_PATTERN.finditer(code):
        character = code[token.start()]
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character == "\n" and not depth:
            line += code.count("\n", offset, token.end())
            offset = token.end()
            if not is_decorated:
                lines.append(line)
            is_decorated = code[offset] == "@"
    return lines


def iter_comments(code: str) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each comment in `code`."""
    line, offset = 1, 0
    for token in _STRING_OR_COMMENT_PATTERN.finditer(code):
        if code[token.start()] == "#":
            line += len(NEWLINE_PATTERN.findall(code, offset, token.start()))
            offset = token.start()
            yield line, token[0]


def strip_comments(code: str) -> str:
    return _STRING_OR_COMMENT_PATTERN.sub(
        lambda token: "" if token[0][0] == "#" else token[0], code
    )
