"""Finds the commands that run the project's scripts, in `dvc.yaml`, Makefiles and `*.sh`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from leakguard.documents import UnreadableFileError, read_bytes, to_absolute_path
from leakguard.project.configuration import get_node, interpolate_text, iter_nodes, parse_yaml

_COMMAND_PATTERN = re.compile(
    r"(?:\bpython[\d.]*|\bPYTHON\w*[)}]?|\buv run)[ \t]+(?:-[a-ln-zA-Z][ \t]+)*"
    r"(?:-m[ \t]+([\w.]+)|([\w./-]+\.py))([^\n;&|>#]*)"
)
_VARIABLE_PATTERN = re.compile(r"\$[({]+\s*([\w.]*)[^(){}]*[)}]+|\$(\w+|[@<^*])")
_ASSIGNMENT_PATTERN = re.compile(
    r"""^(\w+)[ \t]*[:?]?=[ \t]*["']?([^\s"']+)["']?[ \t]*$""", re.MULTILINE
)


class ScriptCommand(NamedTuple):
    script: Path
    arguments: tuple[str, ...]
    """The arguments, in which an unresolved variable is a field such as `{name}`."""


def is_command_file(name: str) -> bool:
    return name in ("dvc.yaml", "Makefile") or name.endswith(".sh")


def read_optional_file(path: Path) -> bytes:
    try:
        return read_bytes(path) if path.is_file() else b""
    except UnreadableFileError, OSError, ValueError:
        return b""


def iter_commands(file: Path) -> Iterator[ScriptCommand]:
    """Yield the commands in `file`. A script's path is tried in each possible working directory."""
    is_dvc = file.name == "dvc.yaml"
    for directories, text in _iter_dvc_commands(file) if is_dvc else [_read_shell_commands(file)]:
        for module, script, arguments in _COMMAND_PATTERN.findall(text):
            relative_path = script or f"{module.replace('.', '/')}.py"
            arguments = _VARIABLE_PATTERN.sub(
                lambda match: "{" + re.sub(r"\W", "_", match[1] or match[2] or "") + "}", arguments
            )
            try:
                words = tuple(shlex.split(arguments))
            except ValueError:
                continue
            for directory in directories:
                yield ScriptCommand(to_absolute_path(directory / relative_path), words)


def _iter_dvc_commands(file: Path) -> Iterator[tuple[list[Path], str]]:
    document = parse_yaml(read_optional_file(file))
    variables = dict(parse_yaml(read_optional_file(file.with_name("params.yaml"))))
    for source in sources if isinstance(sources := get_node(document, "vars"), list) else ():
        variables |= (
            source
            if isinstance(source, dict)
            else parse_yaml(read_optional_file(file.parent / str(source).partition(":")[0]))
        )
    for stage in iter_nodes(document):
        if isinstance(stage, dict) and (command := stage.get("cmd")):
            for line in command if isinstance(command, list) else [command]:
                directory = file.parent / str(stage.get("wdir", "."))
                yield [directory], interpolate_text(str(line).replace("\\\n", " "), variables)


def _read_shell_commands(file: Path) -> tuple[list[Path], str]:
    text = read_optional_file(file).decode(errors="replace").replace("\r\n", "\n")
    text = re.sub(r"^[ \t]*#.*", "", text.replace("\\\n", " "), flags=re.MULTILINE)
    variables = dict(_ASSIGNMENT_PATTERN.findall(text))

    def normalise_variable(match: re.Match[str]) -> str:
        return f"${{{match[1] or match[2]}}}"

    variables = {
        name: _VARIABLE_PATTERN.sub(normalise_variable, value)
        for name, value in variables.items()
        if "PYTHON" not in name
    }
    lines = (
        interpolate_text(_VARIABLE_PATTERN.sub(normalise_variable, line), variables)
        for line in text.splitlines()
        if ".py" in line or "-m" in line
    )
    return [file.parent, file.parent.parent], "\n".join(lines)


def find_argument(
    arguments: Sequence[str], flags: Sequence[str], position: int | None
) -> str | None:
    """Return the value of one of `flags`, or else the positional argument at `position`."""
    for argument, following in pairwise([*arguments, ""]):
        flag, separator, value = argument.partition("=")
        if flag.startswith("-") and flag in flags:
            return value if separator else following
    leading = list(takewhile(lambda argument: not argument.startswith("-"), arguments))
    return leading[position] if position is not None and 0 <= position < len(leading) else None
