"""Translates IPython syntax to plain Python, and maps positions back to the original text."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import NamedTuple

from leakguard.documents.run_magic import find_run_modules
from leakguard.documents.scanning import (
    NEWLINE_PATTERN,
    find_statement_end,
    split_lines,
    strip_comments,
)
from leakguard.documents.syntax import find_syntax_error, parse_ast

_PROFILING_MAGICS = ("time", "timeit", "prun", "memit")
_PYTHON_CELL_MAGICS = frozenset({*_PROFILING_MAGICS, "capture", "debug"})
_NON_PYTHON_CELL_MAGIC_PATTERN = re.compile(
    r"writefile|file|bash|sh|script|cmd|system|sx|html|javascript|js|latex|markdown|svg|sql"
    r"|bigquery|R|ruby|perl|cython|python\d?|pypy|skip",
    re.IGNORECASE,
)
_AUTOMAGIC_NAMES_REGEX = (
    "pip3?|conda|mamba|cd|ls|ll|cat|cp|mv|rm|mkdir|rmdir|env|run|load_ext|reload_ext|autoreload"
    "|matplotlib|pylab|config|store|reset|whos?|time|timeit|uv|micromamba|pushd|popd|set_env"
    "|unload_ext|prun|pycat|load|save|alias|bookmark|hist|history|precision|xdel|xmode"
    "|pinfo2?|psource|pdb|pdoc|pfile|psearch|sx|system|more|less|man|tensorboard|reset_selective"
    "|autosave|colors|gui"
)

_ASSIGNMENT_TARGETS_REGEX = r"[\w(\[*](?:[\w.,*()\] \t]++|\[[^\]\r\n]*+\])*+=[ \t]*+"
_OPERATOR_REGEX = r"[-/]+=|[-/.] |\.\w|(?:if|in|is|not|and|or)\b"
_AUTOMAGIC_REGEX = (
    rf"(?:{_AUTOMAGIC_NAMES_REGEX})[ \t]++(?!{_OPERATOR_REGEX})"
    r"(?:[\w./~$'\"{-]|\*[.\r\n]|\*\w++\*)"
)
_HELP_REGEX = (
    r"(?=[^\r\n?]*+\?)(?:[^\r\n#?'\"]++|'[^'\r\n]++'|\"[^\"\r\n]++\")++\?\??[ \t]*+(?![^\r\n])"
)
_EXPORTED_MAGIC_REGEX = r"get_ipython\(\)\.(?:run_cell_magic|run_line_magic|magic)\("
_MAGIC_REGEX = (
    rf"(?P<indent>[ \t]*+)(?:(?P<targets>{_ASSIGNMENT_TARGETS_REGEX})?(?P<escape>[%!])"
    rf"|[?,;/]|{_HELP_REGEX}|{_AUTOMAGIC_REGEX}|(?P<exported>{_EXPORTED_MAGIC_REGEX}))"
)
_MAGIC_PATTERN = re.compile(_MAGIC_REGEX)
_MAGIC_LINE_PATTERN = re.compile(rf"[\r\n]{_MAGIC_REGEX}")
_CONTINUED_LINE_PATTERN = re.compile(r"(?:\\(?:\r\n?|\n)|[^\r\n])*+(?:\r\n?|\n)?")
_PROFILING_MAGIC_PATTERN = re.compile(
    rf"%?(?:{'|'.join(_PROFILING_MAGICS)})[ \t]++"
    r"(?:-[nrplsTD][ \t]*\S+[ \t]+|-[tcqo]++(?:[nrpv][ \t]*\S+)?[ \t]+)*+(?=[^\s#%!])"
)
_CELL_MAGIC_PATTERN = re.compile(r"\s*+%%(\w*)[^\r\n]*+")
# Databricks switches a whole cell's language with a line magic.
_LANGUAGE_MAGIC_PATTERN = re.compile(
    r"(?:\s++|# DBTITLE.*+)*+%(md|md-sandbox|sql|sh|scala|r|fs|skip)(?=\s|$).*+"
)
_PROMPT_PATTERN = re.compile(r"[ \t]*+(?:>>>|In \[\d*+\]:|\.{3,}+:|\.\.\.)(?: |(?![^\r\n]))")
_TIMEIT_CELL_PATTERN = re.compile(r"\s*+%%timeit\b")
# `%timeit` discards assignments, as a class body does.
_TIMEIT_SCOPE = "class _timeit: "
_INDENT_PATTERN = re.compile(r"(?:[ \t]*+(?:\r\n?|\n))*+([ \t]*+)")


class SourceLine(NamedTuple):
    """A line of code, its line number in the original text, and the columns removed before it."""

    number: int
    column_offset: int
    text: str

    def remove_prefix(self, prefix: str) -> SourceLine:
        text = self.text.removeprefix(prefix)
        return SourceLine(self.number, self.column_offset + len(self.text) - len(text), text)


type CellLines = list[SourceLine]


def to_source_lines(text: str) -> CellLines:
    return [SourceLine(number, 0, line) for number, line in enumerate(split_lines(text), 1)]


@dataclass(frozen=True, slots=True)
class MagicMask:
    """Whole lines of IPython syntax, and the Python code that replaces them."""

    line: int
    original: str
    replacement: str
    column_offset: int | None = None
    """The number of columns removed from the first line, if `replacement` keeps the user's code."""


@dataclass(frozen=True, slots=True)
class CellText:
    """A notebook's code cell, or a whole script.

    `code` is runnable Python. Its lines correspond to those of `text`, except that an exported
    script's `run_cell_magic('time', ...)` line expands to the cell body in its string argument.
    """

    number: int | None
    text: str
    code: str
    masks: tuple[MagicMask, ...] = ()
    indent: str = ""
    """The indentation of the whole cell, which IPython ignores."""
    source_lines: tuple[SourceLine, ...] = ()
    """The origin of each line before masking, if the code was extracted from `text`."""

    @classmethod
    def from_cells(
        cls,
        text: str,
        cells: Sequence[CellLines],
        number: int | None = None,
        *,
        is_dedented: bool = False,
    ) -> CellText:
        """Concatenate `cells`, extracted from `text`. `is_dedented` removes each one's indent."""
        source_lines: CellLines = []
        masks: list[MagicMask] = []
        codes = []
        for cell in filter(None, cells):
            lines = [
                line if line.text.endswith(("\r", "\n")) else line._replace(text=line.text + "\n")
                for line in cell
            ]
            indent = _get_cell_indent("".join(line.text for line in lines)) if is_dedented else ""
            lines = [line.remove_prefix(indent) for line in lines]
            part = cls.from_text("".join(line.text for line in lines))
            masks += (replace(mask, line=mask.line + len(source_lines)) for mask in part.masks)
            source_lines += lines
            codes.append(part.code)
        return cls(
            number,
            text,
            "".join(codes),
            tuple(masks),
            "",
            (*source_lines, SourceLine(_count_lines(text) or 1, 0, "")),
        )

    @classmethod
    def from_text(cls, text: str, number: int | None = None) -> CellText:
        if number is not None and (rewritten_lines := _rewrite_cell(text)):
            return cls.from_cells(text, [rewritten_lines], number, is_dedented=True)
        indent = "" if number is None else _get_cell_indent(text)
        if not indent and not _MAGIC_LINE_PATTERN.search("\n" + text):
            return cls(number, text, text)
        lines = [line.removeprefix(indent) for line in split_lines(text)]
        masks = tuple(_create_cell_masks("".join(lines)))
        for mask in reversed(masks):
            lines[mask.line - 1 : mask.line - 1 + _count_lines(mask.original)] = [mask.replacement]
        return cls(number, text, "".join(lines), masks, indent)

    def convert_runs_to_imports(self) -> CellText:
        """Return a copy for analysis in which each `%run` is a star import on the same line.

        The `code` of the copy is not runnable.
        """
        modules_by_line = {
            mask.line: modules[0]
            for mask in self.masks
            if (modules := find_run_modules(mask.original))
        }
        if not modules_by_line:
            return self
        lines = split_lines(self.code)
        for index, line in enumerate(lines):
            if line.strip() == "pass" and (
                module := modules_by_line.get(self._unmask_position(index + 1, 1)[0])
            ):
                lines[index] = line.replace("pass", f"from {module} import *")
        return replace(self, code="".join(lines))

    def get_original_position(
        self, line: int, column: int, *, is_end: bool = False
    ) -> tuple[int, int]:
        """Map a 1-based `line` and `column` of `code` to the position in `text`."""
        line, column = self._unmask_position(line, column, is_end)
        if not self.source_lines:
            return line, column
        origin = self.source_lines[min(line, len(self.source_lines)) - 1]
        return origin.number, max(column + origin.column_offset, 1)

    def _unmask_position(self, line: int, column: int, is_end: bool = False) -> tuple[int, int]:
        column += len(self.indent)
        for mask in self.masks:
            if line < mask.line:
                break
            line_count = _count_lines(mask.replacement)
            if line >= mask.line + line_count:
                line -= line_count - _count_lines(mask.original)
            elif mask.column_offset is not None:
                return line, column + (mask.column_offset if line == mask.line else 0)
            elif is_end:
                lines = NEWLINE_PATTERN.split(mask.original.rstrip())
                return mask.line + len(lines) - 1, len(lines[-1]) + 1
            else:
                return mask.line, 1
        return line, column

    def restore_magics(self, code: str) -> str | None:
        """Return the edited `code` with its magics restored, or None if the edit changed one."""
        if self.source_lines:
            return self.text if code == self.code else None
        edited_lines = split_lines(code)
        blocks = SequenceMatcher(None, split_lines(self.code), edited_lines).get_matching_blocks()
        edits, line_offset = [], 0
        for mask in self.masks:
            start, line_count = mask.line - 1 + line_offset, _count_lines(mask.replacement)
            containing_blocks = [
                block
                for block in blocks
                if block.a <= start and start + line_count <= block.a + block.size
            ]
            if not containing_blocks:
                return None
            edits.append(
                (start - containing_blocks[0].a + containing_blocks[0].b, line_count, mask.original)
            )
            line_offset += line_count - _count_lines(mask.original)
        for start, line_count, original in reversed(edits):
            edited_lines[start : start + line_count] = split_lines(original)
        text = "".join(
            self.indent + line if line.strip() and not line.startswith("%%") else line
            for line in edited_lines
        )
        if _CELL_MAGIC_PATTERN.match(self.text) and not _CELL_MAGIC_PATTERN.match(text):
            return None
        restored_cell = CellText.from_text(text, self.number)
        return (
            text
            if code in (restored_cell.code, restored_cell.convert_runs_to_imports().code)
            else None
        )


def _count_lines(text: str) -> int:
    return len(split_lines(text))


def _rewrite_cell(text: str) -> CellLines | None:
    """Return the lines of the cell `text` if it has prompts or is timed by `%%timeit`."""
    if (">>>" in text or "In [" in text) and find_syntax_error(text):
        lines = to_source_lines(text)
        prompts = [_PROMPT_PATTERN.match(line.text) for line in lines]
        if any(prompt and "..." not in prompt[0] for prompt in prompts):
            stripped = [
                line.remove_prefix(prompt[0] if prompt else "")
                for line, prompt in zip(lines, prompts, strict=True)
            ]
            if not find_syntax_error(CellText.from_cells(text, [stripped], is_dedented=True).code):
                return stripped
    if (header := _TIMEIT_CELL_PATTERN.match(text)) and "=" in text:
        lines = to_source_lines(text)[_count_lines(header[0]) - 1 :]
        indent = _get_cell_indent("".join(line.text for line in lines[1:]))
        body = (line.remove_prefix(indent) for line in lines[1:])
        return [
            lines[0]._replace(text=_TIMEIT_SCOPE + "\n"),
            *(SourceLine(line.number, line.column_offset - 1, " " + line.text) for line in body),
            lines[-1]._replace(text=" pass\n"),
        ]
    return None


def _get_cell_indent(text: str) -> str:
    header = _CELL_MAGIC_PATTERN.match(text)
    indent_match = _INDENT_PATTERN.match(text)
    if header and indent_match and not indent_match[1]:
        indent_match = _INDENT_PATTERN.match(text, header.end())
    if (
        not indent_match
        or text.startswith(("#", "\r", "\n"), indent_match.end())
        or indent_match.end() == len(text)
    ):
        return ""
    return indent_match[1]


def _create_cell_masks(text: str) -> list[MagicMask]:
    return (
        list(_iter_line_masks(text))
        if _has_python_body(text)
        else [MagicMask(1, text, "#\n" * _count_lines(text))]
    )


def _has_python_body(text: str) -> bool:
    """Return whether the body of the cell `text` runs as Python.

    Cell magics may be stacked, such as `%%capture` above `%%bash`.
    """
    if language := _LANGUAGE_MAGIC_PATTERN.match(text):
        return language[1] == "sql" and is_valid_python(text[language.end() :])
    names, start = set(), 0
    while header := _CELL_MAGIC_PATTERN.match(text, start):
        names.add(header[1])
        start = header.end()
    if any(map(_NON_PYTHON_CELL_MAGIC_PATTERN.fullmatch, names)):
        return False
    # An extension's magic may wrap Python, as `%%wandb` does, or anything else.
    return names <= _PYTHON_CELL_MAGICS or is_valid_python(text[start:])


def is_valid_python(text: str) -> bool:
    """Return whether the cell `text` parses once its magics are masked."""
    return not find_syntax_error(CellText.from_text(text, 1).code)


def _iter_line_masks(text: str) -> Iterator[MagicMask]:
    last_magic_offset = max(
        (match.start() for match in _MAGIC_LINE_PATTERN.finditer("\n" + text)), default=-1
    )
    start, line = 0, 1
    while start <= last_magic_offset:
        magic = _MAGIC_PATTERN.match(text, start)
        mask = _create_mask(magic, line) if magic else None
        if mask:
            yield mask
        end = start + len(mask.original) if mask else find_statement_end(text, start)
        line += len(NEWLINE_PATTERN.findall(text, start, end))
        start = end


def _create_mask(magic: re.Match[str], line: int) -> MagicMask | None:
    text, start = magic.string, magic.start()
    prefix = magic["indent"] + (magic["targets"] or "")
    if magic["exported"]:
        return _create_exported_mask(text[start : find_statement_end(text, start)], prefix, line)
    if profiling_magic := _PROFILING_MAGIC_PATTERN.match(text, start + len(prefix)):
        end = find_statement_end(text, profiling_magic.end())
        statement, scope = text[profiling_magic.end() : end], ""
        if "timeit" in profiling_magic[0] and not magic["targets"]:
            match parse_ast(statement):
                case ast.Module(body=[ast.Assign() | ast.AugAssign() | ast.AnnAssign(), *_]):
                    scope = _TIMEIT_SCOPE
        return MagicMask(
            line, text[start:end], prefix + scope + statement, len(profiling_magic[0]) - len(scope)
        )
    original = next(_CONTINUED_LINE_PATTERN.finditer(text, start))[0]
    placeholder = prefix + ("..." if magic["targets"] else "pass")
    first_line, *continuation_lines = split_lines(original)
    line_ending = first_line[len(first_line.rstrip("\r\n")) :]
    return MagicMask(line, original, placeholder + line_ending + "#\n" * len(continuation_lines))


def _create_exported_mask(statement: str, indent: str, line: int) -> MagicMask | None:
    """Return a mask that expands an exported `get_ipython()` call to the code that it runs.

    nbconvert exports a timed cell as a string argument, which the analyser would not inspect.
    """
    tree = parse_ast(statement.strip())
    match tree.body[0] if isinstance(tree, ast.Module) and len(tree.body) == 1 else None:
        case ast.Expr(ast.Call(args=[ast.Constant(str(name)), _, ast.Constant(str(body))])):
            magic_text = f"%%{name}\n{body}"
        case ast.Expr(ast.Call(args=[ast.Constant(str(name)), ast.Constant(str(argument))])):
            magic_text = f"%{name} {argument}"
        case ast.Expr(ast.Call(args=[ast.Constant(str(command))])):
            magic_text = f"%{command.removeprefix('%')}"
        case _:
            return None
    code = CellText.from_text(magic_text.rstrip() + "\n").code
    if not strip_comments(code).strip():
        code = "pass\n"
    return MagicMask(
        line, statement, "".join(indent + code_line for code_line in split_lines(code))
    )
