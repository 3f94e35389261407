"""Code actions: verified safe repairs, and ignore comments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from leakguard.documents import is_notebook, to_absolute_path, to_display_path
from leakguard.documents.document import read_cell_texts
from leakguard.documents.overlay import use_overlay
from leakguard.documents.scanning import split_lines
from leakguard.lint.session import LintSession
from leakguard.lint.suppression import FileSuppressions
from leakguard.model.findings import Finding, Location
from leakguard.server.buffers import OpenFile
from leakguard.server.checking import WorkspaceCheck
from leakguard.server.diagnostics import IssueDiagnostic
from leakguard.server.positions import compute_text_edits

FIX_ALL_KIND = "source.fixAll.leakguard"

_CODE_LIST_END_PATTERN = re.compile(r"#\s*leakguard\s*:\s*ignore\s*\[[^\]]+(?=\])")

type _Repair = tuple[str, OpenFile]


class ActionBuilder:
    """Builds the actions for one check. They edit only open files that are not half-typed."""

    def __init__(
        self,
        check: WorkspaceCheck,
        session: LintSession,
        codec: PositionCodec,
        *,
        is_versioned: bool,
    ) -> None:
        self._check, self._session, self._codec = check, session, codec
        self._is_versioned = is_versioned
        self._repairs: dict[tuple[Finding, ...], _Repair | None] = {}

    def iter_quick_fixes(self, entries: Sequence[IssueDiagnostic]) -> Iterator[types.CodeAction]:
        for diagnostic, issue in entries:
            file = issue and self._get_editable_file(to_absolute_path(issue.location.path))
            if not issue or not file:
                continue
            is_finding = isinstance(issue.origin, Finding)
            if isinstance(issue.origin, Finding) and (
                repair := self._get_repair(file, (issue.origin,))
            ):
                yield types.CodeAction(
                    f"Fix {issue.code}: {repair[0]}",
                    types.CodeActionKind.QuickFix,
                    [diagnostic],
                    is_preferred=True,
                    edit=self._create_edit(file, repair[1]),
                )
            # A comment accepts an unfollowed evaluation only under `fail-on-unfollowed`.
            if (is_finding or issue.is_failure) and (
                new_file := _add_ignore_comment(file, issue.code, issue.location)
            ):
                yield types.CodeAction(
                    f"Ignore {issue.code} in this statement",
                    types.CodeActionKind.QuickFix,
                    [diagnostic],
                    edit=self._create_edit(file, new_file),
                )

    def iter_fix_all_actions(self, uri: str) -> Iterator[types.CodeAction]:
        """Yield an action that applies every safe repair in the file that contains `uri`."""
        for path, file in self._check.open_files.items():
            # A client asks once for each cell, so only the first Python cell has the action.
            first_uri = next((each.uri for each in file.buffers.values() if each.is_python), None)
            if uri == first_uri and self._get_editable_file(path):
                findings = self._check.report.findings
                own = tuple(each for each in findings if each.place.path == to_display_path(path))
                if own and (repair := self._get_repair(file, own)):
                    edit = self._create_edit(file, repair[1])
                    yield types.CodeAction("Apply leakguard's safe fixes", FIX_ALL_KIND, edit=edit)

    def _get_editable_file(self, path: Path) -> OpenFile | None:
        file = self._check.open_files.get(path)
        is_json = file and is_notebook(path) and None in file.buffers
        return file if not is_json and file == self._check.analysed_files.get(path) else None

    def _get_repair(self, file: OpenFile, findings: tuple[Finding, ...]) -> _Repair | None:
        if findings not in self._repairs:
            self._repairs[findings] = self._plan_repair(file, findings)
        return self._repairs[findings]

    def _plan_repair(self, file: OpenFile, findings: tuple[Finding, ...]) -> _Repair | None:
        from leakguard.fixes import plan_fixes

        with self._session.reuse_state():
            plan = plan_fixes(replace(self._check.report, findings=findings))
        if not plan.edits:
            return None
        (edit,) = plan.edits
        old_texts, _ = read_cell_texts(file.path, edit.old_content)
        for cell, text in read_cell_texts(file.path, edit.new_content)[0].items():
            # They differ by a BOM, or by characters that the declared encoding does not have.
            if old_texts[cell] != (old_text := file.buffers[cell].text).removeprefix("\ufeff"):
                return None
            file = file.replace_text(cell, old_text.removesuffix(old_texts[cell]) + text)
        return next(iter(plan.fixed.values())), file

    def _create_edit(self, old_file: OpenFile, new_file: OpenFile) -> types.WorkspaceEdit:
        edits = {
            old: compute_text_edits(old.text, new.text, self._codec)
            for old, new in zip(old_file.buffers.values(), new_file.buffers.values(), strict=True)
            if old != new
        }
        if not self._is_versioned:
            return types.WorkspaceEdit({buffer.uri: edits[buffer] for buffer in edits})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(
                    types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version),
                    edits[buffer],
                )
                for buffer in edits
            ]
        )


def _add_ignore_comment(file: OpenFile, code: str, location: Location) -> OpenFile | None:
    """Add the comment to the first line, from `location` on, where it is valid and effective.

    A line that ends in a backslash or inside a string cannot have one.
    """
    lines = split_lines(file.buffers[location.cell].text)
    for index in range(location.line - 1, len(lines)):
        line = lines[index].rstrip("\r\n")
        commented, count = _CODE_LIST_END_PATTERN.subn(rf"\g<0>, {code}", line, count=1)
        if not count:
            commented = f"{line.rstrip()}  # leakguard: ignore[{code}]"
        new_line = commented + lines[index].removeprefix(line)
        new_file = file.replace_text(
            location.cell, "".join([*lines[:index], new_line, *lines[index + 1 :]])
        )
        with use_overlay({file.path: new_file.encode_content()}):
            is_effective = FileSuppressions(location.path).apply_comments(code, location)
        if is_effective and not new_file.has_syntax_error(location.cell):
            return new_file
    return None
