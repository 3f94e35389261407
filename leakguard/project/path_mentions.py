"""An index from file names to the source files that mention them, built without parsing."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from leakguard.project.paths import (
    FIELD_PATTERN,
    PathPattern,
    can_be_same_name,
    get_stem,
    parse_path_pattern,
)

_MAX_LITERAL_LENGTH = 300
_MAX_PRECEDING_LENGTH = 80
_NAME_PATTERN = re.compile(r"[^\n(),=]+")
_PLACEHOLDER_PATTERN = re.compile(r"\{[^{}]*\}?|^[^{}]*\}|%\d*[sd]|^(?=[._-])")
_READ_CALL_PATTERN = re.compile(r"\.(?:read_\w+|scan_\w+|load|loadtxt|genfromtxt)\([^\n)]*$")
_WRITE_CALL_PATTERN = re.compile(r"\.(?:to_\w+|write_\w+|save\w*)\([^\n)]*$")


class _Mention(NamedTuple):
    file: Path
    literal: str
    preceding_code: str


class PathMentions:
    def __init__(self, code_by_file: Mapping[Path, str]) -> None:
        self._by_name: dict[str, list[_Mention]] = defaultdict(list)
        self._templates: dict[str, str] = {}
        for file, code in code_by_file.items():
            self.replace_code(file, "", code)

    def replace_code(self, file: Path, old_code: str, new_code: str) -> None:
        for name in {name for name, _, _ in _iter_literals(old_code)}:
            self._by_name[name] = [each for each in self._by_name[name] if each.file != file]
            if not self._by_name[name]:
                del self._by_name[name]
                self._templates.pop(name, None)
        for name, literal, preceding_code in _iter_literals(new_code):
            if (
                name not in self._by_name
                and " " not in name
                and _NAME_PATTERN.fullmatch(name)
                and (template := _PLACEHOLDER_PATTERN.sub("{}", name)) != name
            ):
                self._templates[name] = template
            self._by_name[name].append(_Mention(file, literal, preceding_code))

    def find_files(self, pattern: PathPattern, *, is_write: bool) -> set[Path]:
        """Return the files with a literal that may be part of a write, or a read, of `pattern`."""
        opposite_call = _READ_CALL_PATTERN if is_write else _WRITE_CALL_PATTERN
        return {
            mention.file
            for mention in self._iter_mentions(pattern.file_name)
            if not opposite_call.search(mention.preceding_code)
            and _has_compatible_directories(mention.literal, pattern)
        }

    def _iter_mentions(self, file_name: str) -> Iterator[_Mention]:
        longest_text = max(FIELD_PATTERN.split(file_name)[::2], key=len)
        names = self._by_name if "{" in file_name else [file_name]
        for name in names:
            if longest_text in name and can_be_same_name(name, file_name):
                yield from self._by_name.get(name, ())
        stem = get_stem(FIELD_PATTERN.sub("", file_name))
        files_with_stem = {
            mention.file
            for word in {stem, *re.split(r"[_.-]", stem)} - {""}
            for mention in self._by_name.get(word, ())
        }
        for name, template in self._templates.items():
            if template != "{}" and can_be_same_name(template, file_name):
                is_specific = parse_path_pattern(template).has_known_stem
                mentions = self._by_name[name]
                yield from (
                    item for item in mentions if is_specific or item.file in files_with_stem
                )


def _iter_literals(code: str) -> Iterator[tuple[str, str, str]]:
    """Yield the file name, the text and the preceding code of each string literal in `code`."""
    has_tables = "able(" in code  # The dots of a table's name separate its components.
    for previous, text in pairwise(code.replace("'", '"').split('"')):
        if len(text) < _MAX_LITERAL_LENGTH and "\n" not in text:
            for literal in {text, text.replace(".", "/")} if has_tables else (text,):
                name = literal.rpartition("/")[2].rpartition("\\")[2]
                yield name, literal, previous[-_MAX_PRECEDING_LENGTH:]


def _has_compatible_directories(literal: str, pattern: PathPattern) -> bool:
    directories = parse_path_pattern(literal).components[-2::-1]
    for first, second in zip(directories, pattern.components[-2::-1], strict=False):
        if "{" in second or _PLACEHOLDER_PATTERN.search(first):
            return True
        if first != second:
            return False
    return True
