"""Verifies a repair by comparing the analyses of a file before and after the edit."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from leakguard.analysis.driver import analyse_program
from leakguard.documents import UnreadableFileError, read_document
from leakguard.documents.document import read_cell_texts
from leakguard.documents.scanning import iter_comments, split_lines
from leakguard.documents.syntax import find_syntax_error
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.lint.merging import merge_findings, merge_verdicts
from leakguard.model.findings import Finding, LimitExceededError
from leakguard.project import ModuleLoader, Settings


@dataclass(frozen=True, slots=True)
class FixTarget:
    """A file to repair, and the inputs needed to analyse it."""

    path: str
    entry_points: Collection[str]
    """The paths of the programs that run this file, including its own path."""
    settings: Settings
    edited_files: Mapping[Path, bytes]
    """The new content of the files that were repaired before this one."""
    allow_unsafe: bool


class FileVersion:
    """One version of the target file, with the findings of all its entry points."""

    def __init__(self, target: FixTarget, content: bytes) -> None:
        self.target, self.content = target, content
        path, settings = Path(target.path), target.settings
        loader = ModuleLoader(
            settings.root, settings.source_roots, {**target.edited_files, path: content}
        )
        self._catalog = settings.create_catalog()
        self._source = loader.load_file(path)
        self._cells = {cell.number: cell for cell in read_document(path, content).cells}
        self._lines = {number: split_lines(cell.text) for number, cell in self._cells.items()}
        try:
            analyses = {
                entry_point: analyse_program(
                    loader.load_file(Path(entry_point)), loader, self._catalog
                )
                for entry_point in target.entry_points
            }
        except (LimitExceededError, RecursionError) as error:
            raise RepairDeclinedError(
                "the repaired code would exceed the analyser's limits"
            ) from error
        entry_findings = (
            (entry_point, finding)
            for entry_point, analysis in analyses.items()
            for finding in analysis.findings
        )
        self.findings = list(merge_findings(entry_findings))
        verdicts = merge_verdicts(
            verdict for analysis in analyses.values() for verdict in analysis.verdicts
        )
        self._followed_count = sum(verdict.status != "unfollowed" for verdict in verdicts)

    @cached_property
    def program(self) -> ProgramIndex:
        parsed_numbers = {cell.number for cell in self._source.cells}
        unparsed_texts = [
            cell.text for number, cell in self._cells.items() if number not in parsed_numbers
        ]
        unparsed_texts += (
            mask.original
            for cell in self._cells.values()
            for mask in cell.masks
            if mask.column_offset is None
        )
        importer_texts: list[str] = []
        for entry_point in set(self.target.entry_points) - {self.target.path}:
            with suppress(UnreadableFileError):
                importer_texts += read_cell_texts(Path(entry_point))[0].values()
        return ProgramIndex(
            self._source, self._catalog, "\n".join(unparsed_texts), "\n".join(importer_texts)
        )

    def verify_repair(self, repaired: Finding, new_version: FileVersion) -> dict[Finding, Finding]:
        """Map each remaining finding to the corresponding finding in `new_version`.

        Decline if `new_version` still has `repaired`, gains a finding or a syntax error, loses a
        comment, or has fewer followed evaluations.
        """
        if new_version._count_syntax_errors() > self._count_syntax_errors():
            raise RepairDeclinedError("the repaired code would not parse")
        if self._count_comments() - new_version._count_comments():
            raise RepairDeclinedError("the repair would remove a comment")
        remaining = [finding for finding in self.findings if finding != repaired]
        unmatched, successors = list(new_version.findings), {}
        rewritten = {finding for finding in remaining if self._is_rewritten(finding, new_version)}
        for is_exact in (True, False):
            for old_finding in [
                finding
                for finding in remaining
                if finding not in successors and (is_exact or finding in rewritten)
            ]:
                key = self._get_finding_key(old_finding, is_exact)
                if new_finding := next(
                    (
                        finding
                        for finding in unmatched
                        if new_version._get_finding_key(finding, is_exact) == key
                    ),
                    None,
                ):
                    successors[old_finding] = new_finding
                    unmatched.remove(new_finding)
        if any(finding.code == repaired.code for finding in unmatched):
            raise RepairDeclinedError("a score would still have this leak after the repair")
        if unmatched:
            raise RepairDeclinedError(
                f"the repair would introduce a new finding, {unmatched[0].code}"
            )
        if new_version._followed_count < self._followed_count:
            raise RepairDeclinedError(
                "an evaluation would not be followed after the repair, so it cannot be verified"
            )
        return successors

    def _get_finding_key(self, finding: Finding, is_exact: bool) -> tuple[object, ...]:
        location = finding.place
        return (
            finding.code,
            location.path,
            self._get_excerpt(finding) if is_exact else location.cell,
        )

    def _get_excerpt(self, finding: Finding) -> str:
        location = finding.place
        if location.path != self.target.path:
            return str(location)
        lines = self._lines[location.cell][location.line - 1 : location.end_line]
        lines[-1] = lines[-1][: (location.end_column or 0) - 1]
        return "".join(lines)[location.column - 1 :]

    def _is_rewritten(self, finding: Finding, new_version: FileVersion) -> bool:
        if finding.place.path != self.target.path:
            return False
        excerpt, cell = self._get_excerpt(finding), finding.place.cell
        return new_version._cells[cell].text.count(excerpt) < self._cells[cell].text.count(excerpt)

    def _count_comments(self) -> Counter[str]:
        return Counter(
            text for cell in self._cells.values() for _, text in iter_comments(cell.code)
        )

    def _count_syntax_errors(self) -> int:
        invalid_cell_count = sum(
            bool(find_syntax_error(cell.code)) for cell in self._cells.values()
        )
        return invalid_cell_count + len(self._source.diagnostics)
