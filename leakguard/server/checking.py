"""Lints the open files, using the last version that parsed of each half-typed buffer."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from leakguard.documents import Diagnostic, to_display_path
from leakguard.lint import ConfigError, Options, Report, lint
from leakguard.lint.checker import run_with_large_stack
from leakguard.lint.session import LintSession
from leakguard.server.buffers import OpenFile

_OPTIONS = Options(skip_excluded=True, report_dependents=True)


@dataclass(frozen=True, slots=True)
class WorkspaceCheck:
    report: Report
    open_files: Mapping[Path, OpenFile]
    analysed_files: Mapping[Path, OpenFile]
    """`open_files`, with the texts that the locations in `report` refer to."""


class WorkspaceChecker:
    """Not thread-safe."""

    def __init__(self) -> None:
        self.session = LintSession()
        self._valid_texts: dict[str, str] = {}

    def check_files(
        self, paths: Collection[Path], open_files: Mapping[Path, OpenFile]
    ) -> WorkspaceCheck:
        """Check `paths` and the programs that depend on them."""
        uris = {buffer.uri for file in open_files.values() for buffer in file.buffers.values()}
        self._valid_texts = {uri: text for uri, text in self._valid_texts.items() if uri in uris}
        analysed_files = run_with_large_stack(
            lambda: {path: self._restore_valid_texts(file) for path, file in open_files.items()}
        )
        sources = {path: file.encode_content() for path, file in analysed_files.items()}
        with self.session.reuse_state():
            report = _lint_configured_paths(paths, sources)
        return WorkspaceCheck(report, open_files, analysed_files)

    def _restore_valid_texts(self, file: OpenFile) -> OpenFile:
        for cell, buffer in file.buffers.items():
            valid_text = self._valid_texts.get(buffer.uri)
            if buffer.text == valid_text or not file.has_syntax_error(cell):
                self._valid_texts[buffer.uri] = buffer.text
            elif valid_text is not None:
                file = file.replace_text(cell, valid_text)
        return file


def _lint_configured_paths(paths: Collection[Path], sources: Mapping[Path, bytes]) -> Report:
    """Lint `paths`. Invalid settings or an invalid baseline are an error in their own files."""
    with suppress(ConfigError):
        return lint(paths, _OPTIONS, sources=sources)
    errors = {}
    for path in paths:
        try:
            lint([path], _OPTIONS, sources=sources)
        except ConfigError as error:
            errors[path] = Diagnostic(to_display_path(path), str(error))
    report = lint([path for path in paths if path not in errors], _OPTIONS, sources=sources)
    return replace(report, errors=(*report.errors, *errors.values()))
