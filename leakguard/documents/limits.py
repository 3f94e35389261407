"""Detects code that would overflow libcst's native stack, a crash that Python cannot catch."""

import re
from dataclasses import dataclass

from leakguard.documents.scanning import COMMENT_REGEX, STRING_REGEX

MAX_NESTING_DEPTH = 200
MAX_CHAIN_LENGTH = 5_000
MAX_LAMBDAS = 2_000

_NON_CODE_PATTERN = re.compile(f"{STRING_REGEX}|{COMMENT_REGEX}|\\\\\\r?\\n")
_REPLACEMENT_FIELD_PATTERN = re.compile(r"\{[^}]*+\}?")
_DELIMITER_PATTERN = re.compile(r"([()\[\]{},;\n])")
_OPERATOR_CHARACTERS = '-+*/%@&|^~."'
_OPERATOR_KEYWORDS = ("and", "or", "not", "if", "lambda", "await")
_OPERATOR_PATTERN = re.compile(
    rf"\*\*|//|<<|>>|[{re.escape(_OPERATOR_CHARACTERS)}]|\b(?:{'|'.join(_OPERATOR_KEYWORDS)})\b"
)
_MAX_FAST_PATH_DEPTH = 12
_BRACKETS_TO_PARENTHESES = bytes.maketrans(b"[]{}", b"()()")
_NON_BRACKET_BYTES = bytes(set(range(128)) - set(b"()[]{}"))
_NESTING_LIMIT_MESSAGE = f"brackets are nested more than {MAX_NESTING_DEPTH} deep"
_CHAIN_LIMIT_MESSAGE = f"an expression chains more than {MAX_CHAIN_LENGTH:,} operations"


@dataclass(slots=True)
class _NestingLevel:
    """An upper bound on the syntax tree depth of the code inside one pair of brackets."""

    operator_count: int = 0
    nested_depth: int = 0
    previous_depth: int = 0

    @property
    def depth(self) -> int:
        return max(self.operator_count + self.nested_depth, self.previous_depth)

    def start_next_item(self) -> None:
        self.operator_count, self.nested_depth, self.previous_depth = 0, 0, self.depth


def find_exceeded_limit(code: str) -> str | None:
    """Return an error message if `code` exceeds the nesting, chain length or lambda limit."""
    stripped_code = _NON_CODE_PATTERN.sub(_strip_non_code, code)
    if _is_trivially_within_limits(stripped_code):
        return None
    levels, lambda_count = [_NestingLevel()], 0
    for token in filter(None, _DELIMITER_PATTERN.split(stripped_code)):
        level = levels[-1]
        if token in "([{":
            level.operator_count += 1
            levels.append(_NestingLevel())
            if len(levels) > MAX_NESTING_DEPTH + 1:
                return _NESTING_LIMIT_MESSAGE
        elif token in ")]}" and len(levels) > 1:
            levels.pop()
            levels[-1].nested_depth = max(levels[-1].nested_depth, level.depth)
        elif token == ",":
            level.start_next_item()
        elif token in ";\n" and len(levels) == 1:
            level.start_next_item()
            lambda_count = 0
        else:
            level.operator_count += len(_OPERATOR_PATTERN.findall(token))
            # Counted per statement, because a comma between parameters does not end a lambda.
            lambda_count += token.count("lambda")
        if lambda_count > MAX_LAMBDAS:
            return f"a statement contains more than {MAX_LAMBDAS:,} lambdas"
        if level.operator_count + level.nested_depth > MAX_CHAIN_LENGTH:
            return _CHAIN_LIMIT_MESSAGE
    return _CHAIN_LIMIT_MESSAGE if sum(level.depth for level in levels) > MAX_CHAIN_LENGTH else None


def _is_trivially_within_limits(stripped_code: str) -> bool:
    """Return whether the total operator count and the bracket depth are small, as in most files."""
    brackets = stripped_code.encode("ascii", "ignore").translate(
        _BRACKETS_TO_PARENTHESES, _NON_BRACKET_BYTES
    )
    for _ in range(_MAX_FAST_PATH_DEPTH):
        brackets = brackets.replace(b"()", b"")
    operator_count = sum(
        map(stripped_code.count, (*_OPERATOR_CHARACTERS, *_OPERATOR_KEYWORDS, *"([{<>"))
    )
    return (
        not brackets
        and operator_count <= MAX_CHAIN_LENGTH
        and stripped_code.count("lambda") <= MAX_LAMBDAS
    )


def _strip_non_code(token: re.Match[str]) -> str:
    """Return the replacement for a string, comment or line continuation.

    A string becomes one quote character, followed by its replacement fields if it is an f-string or
    a t-string. The other tokens are removed.
    """
    if token[0][0] in "#\\":
        return ""
    prefix = token.string[max(token.start() - 2, 0) : token.start()].lower()
    has_fields = "f" in prefix or "t" in prefix
    return '"' + (",".join(_REPLACEMENT_FIELD_PATTERN.findall(token[0])) if has_fields else "")
