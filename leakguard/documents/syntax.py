"""Syntax checks and normalisation with the standard `ast` module. No code is executed."""

import ast
import re
import warnings

from leakguard.documents.scanning import STRING_REGEX, strip_comments

# Messages of CPython's parser, and tokens, that only Python 2 code produces.
_PYTHON_2_MESSAGES = ("Missing parentheses in call to", "leading zeros in decimal integer")
_PYTHON_2_LINE_PATTERN = re.compile(
    r'\b(?:print|exec)(?:[ \t]++\w|[ \t]*+")|^\s*+raise\b[^,(\n]++,'
    r'|<>|`.+`|\b\d++L\b|\bur"'
)


def parse_ast(code: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "too complex to parse")


def find_syntax_error(code: str) -> SyntaxError | None:
    """Return the error that `ast.parse` raises for `code`, or None if it parses."""
    tree = parse_ast(code)
    return tree if isinstance(tree, SyntaxError) else None


def format_syntax_error(error: SyntaxError) -> str:
    """Return the message of `error`, which says so if the line is Python 2."""
    line = re.sub(STRING_REGEX, '""', strip_comments(error.text or ""))
    if error.msg.startswith(_PYTHON_2_MESSAGES) or _PYTHON_2_LINE_PATTERN.search(line):
        return (
            "this is Python 2, which is not supported; convert the file to Python 3, or exclude it"
        )
    return error.msg


def canonicalise_source(code: str) -> str | None:
    """Return `code` in canonical formatting and without comments, or None if it does not parse."""
    tree = parse_ast(code)
    try:
        return ast.unparse(tree) if isinstance(tree, ast.Module) else None
    except RecursionError, ValueError:
        return None
