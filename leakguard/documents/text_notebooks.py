"""Extracts the code cells of notebooks that are stored as scripts or as Markdown.

Jupytext and marimo each take about 0.4 s to import, and Jupytext does not keep positions.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from leakguard.documents.magics import CellLines, CellText, SourceLine, to_source_lines
from leakguard.documents.marimo_cells import extract_marimo_cells, sort_marimo_cells
from leakguard.documents.scanning import NEWLINE_PATTERN, strip_comments
from leakguard.documents.syntax import find_syntax_error, parse_ast

_COLAB_MARKER = "# Commented out IPython magic to ensure Python compatibility."
_PERCENT_MARKER_REGEX = r"# ?%%(?:\s|$)"
_CELL_MARKER_PATTERN = re.compile(
    rf"{_PERCENT_MARKER_REGEX}|# COMMAND -{{10}}|# [+-](?:\s*$| \w+=)|{re.escape(_COLAB_MARKER)}"
)
_JUPYTEXT_PATTERN = re.compile(rf"[\r\n](?:{_PERCENT_MARKER_REGEX}|# +(?:jupytext|kernelspec):)")
_NON_CODE_MARKER_PATTERN = re.compile(r'\[(?:markdown|md|raw)\]|language="|active="(?!.*ipynb)')
_INACTIVE_IN_SCRIPT_PATTERN = re.compile(r'active(?:-|=")ipynb"')
_JUPYTEXT_MAGIC_PATTERN = re.compile(r"([ \t]*+)(# ?)(?=(?:\w[\w, ]*+= *+)?(?:%[A-Za-z]|![\w./]))")
_COLAB_MAGIC_PATTERN = re.compile(r"()(# )(?=[ \t]++%|%[A-Za-z])")
_COMMENT_PREFIX_PATTERN = re.compile(r"()(# ?)")
_DATABRICKS_PREFIX_PATTERN = re.compile(r"()(# MAGIC ?)")

_FENCE_PATTERN = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([^`]*+)$")
_FRONT_MATTER_PATTERN = re.compile(r"\A---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_EXECUTABLE_FENCE_PATTERN = re.compile(
    r"\{\.?python[\s,.}]|\{marimo\b|python \{\.marimo\b|\{code-cell\}\s*+(?:i?python\d?\s*+)?$"
)
_DISABLED_FENCE_PATTERN = re.compile(
    r'eval\s*=\s*F|unparsable="true"|active="(?!.*ipynb)|^\{\.python(?!.*marimo)'
)
_CELL_OPTION_PATTERN = re.compile(r"#\s?\||:[\w-]+:")
_EVAL_OPTION_PATTERN = re.compile(
    r"^(?:#\s?\|)?\s*+eval:\s*+(true|false)", re.MULTILINE | re.IGNORECASE
)
_REGION_PATTERN = re.compile(r"<!-- #(end)?(?:region|raw|md|markdown)\b")


def read_script(text: str) -> CellText:
    """Return the code of a script, including what a notebook export has commented out."""
    plain = CellText.from_text(text)
    is_marimo = "marimo" in text and ".App(" in text
    tree = parse_ast(text) if is_marimo else None
    if isinstance(tree, ast.Module) and (
        cells := extract_marimo_cells(tree, to_source_lines(text))
    ):
        return CellText.from_cells(text, cells)
    is_jupytext = ("%%" in text or "# ---" in text) and bool(_JUPYTEXT_PATTERN.search("\n" + text))
    if not (is_jupytext or _COLAB_MARKER in text or "# MAGIC " in text):
        return plain
    extracted = CellText.from_cells(text, list(_iter_script_cells(text, is_jupytext)))
    # Prefer the plain text if it is equivalent, because only that can be repaired.
    if _list_statements(plain.code) == _list_statements(extracted.code):
        return extracted if find_syntax_error(plain.code) else plain
    is_misread = find_syntax_error(extracted.code) and not find_syntax_error(plain.code)
    return plain if is_misread else extracted


def _list_statements(code: str) -> list[str]:
    return [line for line in strip_comments(code).splitlines() if line.strip() not in ("", "pass")]


def _iter_script_cells(text: str, is_jupytext: bool) -> Iterator[CellLines]:
    cells: list[CellLines] = [[]]
    for line in to_source_lines(text):
        if _CELL_MARKER_PATTERN.match(line.text):
            cells.append([])
        cells[-1].append(line)
    for lines in filter(None, cells):
        marker = lines[0].text if _CELL_MARKER_PATTERN.match(lines[0].text) else ""
        body = lines[bool(marker) :]
        yield lines[: bool(marker)]
        if marker.startswith(_COLAB_MARKER):
            end = 0
            if body and body[0].text.startswith("# %%"):
                end = next((i for i, line in enumerate(body) if line.text[0] != "#"), len(body))
            yield _uncomment_lines(body[:end], _COMMENT_PREFIX_PATTERN)
            yield _uncomment_lines(body[end:], _COLAB_MAGIC_PATTERN)
        elif any(line.text.startswith("# MAGIC") for line in body):
            yield _uncomment_lines(body, _DATABRICKS_PREFIX_PATTERN)
        elif not is_jupytext or _NON_CODE_MARKER_PATTERN.search(marker):
            yield body
        elif _INACTIVE_IN_SCRIPT_PATTERN.search(marker):
            yield _uncomment_lines(body, _COMMENT_PREFIX_PATTERN)
        else:
            yield _uncomment_lines(body, _JUPYTEXT_MAGIC_PATTERN)


def _uncomment_lines(lines: Sequence[SourceLine], pattern: re.Pattern[str]) -> CellLines:
    """Remove group 2 of `pattern`, the comment marker, from each line. Group 1 is indentation."""
    return [
        SourceLine(
            line.number, line.column_offset + len(match[2]), match[1] + line.text[match.end() :]
        )
        if (match := pattern.match(line.text))
        else line
        for line in lines
    ]


def has_notebook_front_matter(text: str) -> bool:
    """Return whether the Markdown `text` declares that it is a notebook."""
    return bool(
        re.search(r"^\s*(?:jupytext|kernelspec|marimo-version):", _get_front_matter(text), re.M)
    )


def _get_front_matter(text: str) -> str:
    return (
        match[1] if (match := _FRONT_MATTER_PATTERN.match(NEWLINE_PATTERN.sub("\n", text))) else ""
    )


def read_markdown(text: str, suffix: str) -> CellText:
    """Return the executed Python blocks of a Quarto, R Markdown, MyST, Jupytext or marimo file."""
    front_matter = _get_front_matter(text)
    is_marimo = "marimo-version:" in front_matter
    has_plain_fences = suffix == ".md" and not is_marimo and "{code-cell}" not in text
    cells = []
    for info, lines in _iter_fenced_blocks(text):
        is_code = _EXECUTABLE_FENCE_PATTERN.match(info) or (
            has_plain_fences and re.match(r"i?python\d?(?:\s|$)", info)
        )
        if not is_code or _DISABLED_FENCE_PATTERN.search(info):
            continue
        option_count = _count_option_lines(lines)
        options = "".join(line.text for line in lines[:option_count])
        option = _EVAL_OPTION_PATTERN.search(options) or _EVAL_OPTION_PATTERN.search(front_matter)
        code_lines = lines[option_count:]
        if suffix == ".rmd":
            code_lines = _uncomment_lines(code_lines, _JUPYTEXT_MAGIC_PATTERN)
        if not option or option[1].lower() == "true":
            cells.append(code_lines)
    return CellText.from_cells(
        text, sort_marimo_cells(cells) if is_marimo else cells, is_dedented=True
    )


def _count_option_lines(lines: CellLines) -> int:
    texts = [line.text.strip() for line in lines]
    if texts[:1] == ["---"] and "---" in texts[1:]:
        return texts.index("---", 1) + 1
    return next(
        (i for i, text in enumerate(texts) if not _CELL_OPTION_PATTERN.match(text)), len(texts)
    )


def _iter_fenced_blocks(text: str) -> Iterator[tuple[str, CellLines]]:
    """Yield the info string and lines of each fenced block outside Jupytext's Markdown regions."""
    lines, is_in_region = iter(to_source_lines(text)), False
    for line in lines:
        if region := _REGION_PATTERN.match(line.text):
            is_in_region = not region[1]
        elif not is_in_region and (fence := _FENCE_PATTERN.match(line.text)):
            body = []
            for inner in lines:
                content = inner.text.strip()
                if content.startswith(fence[2]) and not content.strip(fence[2][0]):
                    break
                body.append(inner.remove_prefix(fence[1]))
            yield fence[3].strip(), body
