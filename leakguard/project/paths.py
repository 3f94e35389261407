"""Path patterns: paths in which each unknown part is a field, such as `{out}/fold_{i}.csv`."""

import re
from functools import lru_cache
from typing import NamedTuple

FIELD_PATTERN = re.compile(r"\{([^{}]*)\}")

_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD_SYNONYMS = {
    "training": "train", "testing": "test", "valid": "val", "validation": "val",
    "features": "feature", "labels": "label", "models": "model",
}  # fmt: skip
_GENERIC_WORDS = frozenset(
    "arg args argv csv data dataset dest df dir directory dst f file filename filepath fn "
    "fname folder from in input load location name out output p parquet path pkl save set source "
    "split src to uri url".split()
)


class PathPattern(NamedTuple):
    components: tuple[str, ...]
    parent_count: int = 0
    """The number of leading `..` components, which are not in `components`."""

    @property
    def file_name(self) -> str:
        return self.components[-1] if self.components else ""

    @property
    def is_literal(self) -> bool:
        return not any("{" in component for component in self.components)

    @property
    def has_known_stem(self) -> bool:
        """Whether the file name has literal text before its extension."""
        return any(map(str.isalnum, get_stem(FIELD_PATTERN.sub("", self.file_name))))

    def __str__(self) -> str:
        return "../" * self.parent_count + "/".join(self.components)


@lru_cache(4096)
def parse_path_pattern(text: str) -> PathPattern:
    components: list[str] = []
    parent_count = 0
    for component in text.replace("\\", "/").split("/"):
        if component != "..":
            components += [component] if component not in ("", ".") else []
        elif not components:
            parent_count += 1
        elif "{" not in components[-1]:
            components.pop()
    return PathPattern(tuple(components), parent_count)


def get_stem(file_name: str) -> str:
    return file_name.rpartition(".")[0] if "." in file_name else file_name


def is_field(component: str) -> bool:
    return FIELD_PATTERN.fullmatch(component) is not None


@lru_cache(4096)
def can_be_same_name(first: str, second: str) -> bool:
    """Return whether some values of their fields make two path components equal."""
    first_texts, second_texts = (FIELD_PATTERN.split(name)[::2] for name in (first, second))
    if len(first_texts) == 1:
        first_texts, second_texts = second_texts, first_texts
    if len(first_texts) == 1:
        return first == second
    if len(second_texts) == 1:
        return _has_texts_in_order(second_texts[0], first_texts)
    # A leading field may be a directory without its separator, as in `f"{root}train.csv"`.
    return [text for text in first_texts if text] == [text for text in second_texts if text]


def _has_texts_in_order(name: str, texts: list[str]) -> bool:
    position = len(texts[0])
    for text in texts[1:-1]:
        if (index := name.find(text, position)) < 0:
            return False
        position = index + len(text)
    return name.startswith(texts[0]) and name[position:].endswith(texts[-1])


def can_be_same_path(first: PathPattern, second: PathPattern) -> bool:
    """Return whether two patterns may name one file. A directory field spans any depth."""
    if not first.components or not can_be_same_name(first.file_name, second.file_name):
        return False
    for first_name, second_name in zip(
        first.components[-2::-1], second.components[-2::-1], strict=False
    ):
        if first_name.startswith("{") or second_name.startswith("{"):
            return True
        if not can_be_same_name(first_name, second_name):
            return False
    shorter, longer = sorted((first.components, second.components), key=len)
    prefix = longer[: len(longer) - len(shorter)]
    return all(map(is_field, prefix)) or any(name.startswith("{") for name in shorter[:1])


def get_role_words(pattern: PathPattern) -> frozenset[str]:
    """Return the words that say what a file holds: `train` for `{training_data_path}`."""
    stem = get_stem(pattern.file_name)
    if pattern.has_known_stem:
        stem = FIELD_PATTERN.sub(" ", stem)
    words = (word.lower() for word in _WORD_PATTERN.findall(stem))
    return frozenset(_WORD_SYNONYMS.get(word, word) for word in words) - _GENERIC_WORDS
