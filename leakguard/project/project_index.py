"""Answers a program's questions about the project's other files, from their text alone.

Each answer is a tuple of strings, so the cache can repeat a query and compare the answers.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from leakguard.project.commands import is_command_file, iter_commands, read_optional_file
from leakguard.project.import_graph import read_code
from leakguard.project.paths import (
    PathPattern,
    can_be_same_name,
    get_role_words,
    parse_path_pattern,
)
from leakguard.project.resolution import ImportResolver
from leakguard.project.source_index import SourceIndex, get_source_index
from leakguard.project.writers import get_stage_directory

ProjectQuery = tuple[str, ...]
"""The name of a query, then its arguments."""

# A call that may write data. The group is its file name, if the whole path is one literal.
_WRITE_CALL_PATTERN = re.compile(
    r"(?:\.to_(?:csv|parquet|pickle|feather|json|excel|hdf|orc)|\.write_\w+|\.save(?:txt|z)?)"
    r"""\((?:r?["'](?:[^"'\n]*[/\\])?([^"'\n/\\]*)["']\s*[,)])?"""
    r"|(?:dump|save(?!fig)\w*|write\w*|log_model)\(|\.write\.|kedro"
)
_TEST_FILE_PATTERN = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")


class ProjectIndex:
    def __init__(self, resolver: ImportResolver) -> None:
        self.resolver = resolver
        self._answers: dict[ProjectQuery, tuple[str, ...]] = {}
        self._importers: dict[Path, set[Path]] = {}
        self._written_names: dict[Path, set[str]] = {}
        self._files_by_option: dict[str, set[Path]] = {}
        self._commands: dict[Path, dict[Path, list[tuple[str, ...]]]] = {}
        self._handlers: dict[str, Callable[..., Iterable[str]]] = {
            "file": self._read_file,
            "configurations": self._list_configurations,
            "commands": self._find_commands,
            "writers": self._find_writers,
            "subclasses": self._find_subclasses,
        }

    def answer_query(self, query: ProjectQuery) -> tuple[str, ...]:
        if query not in self._answers:
            self._answers[query] = tuple(self._handlers[query[0]](*query[1:]))
        return self._answers[query]

    def find_readers(self, writer: Path, pattern: str, *option_names: str) -> set[Path]:
        """Return the programs that may read the path `pattern`, which `writer` writes."""
        path = parse_path_pattern(pattern)
        files = self._find_mentioning_files(writer, path, option_names, is_write=False)
        if not path.is_literal:
            words = get_role_words(path)
            files |= self._find_siblings(writer, lambda code: any(word in code for word in words))
        return self._add_importers(files) - {writer}

    def find_instantiating_programs(self, modules: Iterable[Path]) -> set[Path]:
        """Return the Hydra programs, which may load a class in `modules` by its dotted name."""
        if not any("class " in read_code(module) for module in modules):
            return set()
        return {
            file
            for file, code in self._code_by_file.items()
            if "hydra" in code and "instantiate" in code
        }

    def _read_file(self, path: str) -> list[str]:
        """Return the bytes of a file of the project, as Latin-1, or nothing."""
        data = read_optional_file(Path(path)) if self._is_in_project(Path(path)) else b""
        return [data.decode("latin-1")] if data else []

    def _list_configurations(self, directory: str) -> list[str]:
        names = self.resolver.list_directory(Path(directory))
        return sorted(name for name in names if name.endswith((".yaml", ".yml")))

    def _is_in_project(self, path: Path) -> bool:
        return path.is_relative_to(self.resolver.root)

    def _find_commands(self, program: str) -> list[str]:
        """Return the distinct command lines of `program`, with NUL between the arguments."""
        commands = self._get_nearby_commands(Path(program))
        return sorted(
            {"\0".join(line) for by_script in commands for line in by_script.get(Path(program), ())}
        )

    def _get_nearby_commands(self, program: Path) -> list[dict[Path, list[tuple[str, ...]]]]:
        directories = [
            directory
            for ancestor in filter(self._is_in_project, program.parents)
            for directory in (ancestor, ancestor / "scripts")
        ]
        for directory in directories:
            if directory not in self._commands:
                by_script = self._commands.setdefault(directory, {})
                for name in sorted(
                    filter(is_command_file, self.resolver.list_directory(directory))
                ):
                    for command in iter_commands(directory / name):
                        by_script.setdefault(command.script, []).append(command.arguments)
        return [self._commands[directory] for directory in directories]

    def _find_writers(self, reader: str, pattern: str, *option_names: str) -> list[str]:
        """Return the programs that may write the path `pattern`, nearest to `reader` first."""
        path, program = parse_path_pattern(pattern), Path(reader)
        files = self._find_mentioning_files(program, path, option_names, is_write=True)
        if not path.has_known_stem and (words := get_role_words(path)):
            files |= self._find_siblings(program, lambda code: all(word in code for word in words))
        writers = (
            file
            for file in self._add_importers(files)
            if not _TEST_FILE_PATTERN.fullmatch(file.name) and self._can_write(file, path)
        )
        return sorted(
            map(str, writers), key=lambda file: (-count_shared_directories(reader, file), file)
        )

    def _can_write(self, program: Path, path: PathPattern) -> bool:
        for file in self.sources.stage_graph.iter_imported_files(program):
            if file not in self._written_names:
                code = self._code_by_file.get(file, "")
                self._written_names[file] = set(_WRITE_CALL_PATTERN.findall(code))
            names = self._written_names[file]
            if "" in names or any(can_be_same_name(name, path.file_name) for name in names):
                return True
        return False

    def _find_subclasses(self, base_name: str) -> list[str]:
        """Return `path:class` for each class whose definition names the base class `base_name`."""
        pattern = re.compile(rf"^class (\w+)\([\w., ]*\b{base_name}\b", re.MULTILINE)
        return [
            f"{file}:{name}"
            for file, code in self._code_by_file.items()
            if base_name in code
            for name in pattern.findall(code)
        ]

    def _find_mentioning_files(
        self, program: Path, path: PathPattern, option_names: Sequence[str], *, is_write: bool
    ) -> set[Path]:
        if not path.has_known_stem:
            return set()
        files = self.sources.path_mentions.find_files(path, is_write=is_write)
        for name in option_names:
            if name not in self._files_by_option:
                pattern = re.compile(rf"""{re.escape(name)}\b(?<=["'.]{re.escape(name)})""")
                self._files_by_option[name] = {
                    file for file, code in self._code_by_file.items() if pattern.search(code)
                }
            files |= self._files_by_option[name]
        return files | {
            script
            for by_script in self._get_nearby_commands(program)
            for script, lines in by_script.items()
            for line in lines
            for argument in line
            if (name := re.split("[/=]", argument)[-1])[:1] != "{"
            and can_be_same_name(name, path.file_name)
            and script in self._code_by_file
        }

    def _find_siblings(self, program: Path, is_match: Callable[[str], bool]) -> set[Path]:
        siblings = self._files_by_directory.get(get_stage_directory(program), ())
        return {file for file in siblings if is_match(self._code_by_file[file].lower())}

    def _add_importers(self, files: set[Path]) -> set[Path]:
        for file in files - self._importers.keys():
            self._importers[file] = self.sources.stage_graph.find_importers_in_code(
                file, self._code_by_file
            )
        return files.union(*(self._importers[file] for file in files))

    @cached_property
    def sources(self) -> SourceIndex:
        return get_source_index(self.resolver)

    @property
    def _code_by_file(self) -> dict[Path, str]:
        return self.sources.code_by_file

    @cached_property
    def _files_by_directory(self) -> dict[Path, list[Path]]:
        files = defaultdict(list)
        for file in self._code_by_file:
            files[get_stage_directory(file)].append(file)
        return files


def count_shared_directories(first: str, second: str) -> int:
    """Return the depth of the deepest directory that contains both files."""
    return len(Path(os.path.commonpath([first, second])).parts)
