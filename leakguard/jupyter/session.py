"""The findings that apply to an interactive session, as cells are executed and corrected."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from leakguard.documents import LineCache, to_display_path
from leakguard.documents.overlay import use_overlay
from leakguard.jupyter.cell_code import is_possible_revision
from leakguard.jupyter.checker import SessionChecker
from leakguard.jupyter.execution_log import CellExecution, ExecutionLog, serialise_notebook
from leakguard.lint import Report, triage_findings
from leakguard.lint.merging import merge_verdicts
from leakguard.model.findings import Finding, Location
from leakguard.reporters.snippet import extract_snippet


class FindingKey(NamedTuple):
    """The identity of a finding, which stays the same when its cells are executed again."""

    code: str
    container: int | str
    """The `first_number` of the cause's cell, or the path of its module."""
    source_text: str


class Session:
    """The analysis follows every execution, as the kernel's variables do.

    Only the scores of current executions count. Methods that analyse must be called inside
    `run_with_large_stack`.
    """

    def __init__(self, notebook_name: str) -> None:
        self.log = ExecutionLog()
        self.findings: dict[FindingKey, Finding] = {}
        self.checker: SessionChecker | None = None
        """Set it to None to analyse the whole log again."""
        self._notebook_name = notebook_name
        self._unfiltered_findings: list[Finding] | None = None
        self._correction_numbers: dict[tuple[str, Location], int] = {}
        """For the code and location of each corrected finding, the execution that corrected it."""
        self._completion_numbers: dict[Finding, int] = {}
        """For each unfiltered finding, the execution after which it last changed."""

    @property
    def path(self) -> Path:
        return Path.cwd() / self._notebook_name

    def use_cell_texts(self, findings: Iterable[Finding]) -> AbstractContextManager[None]:
        """Let the reporters and filters read the cells of `findings` at `path`."""
        numbers = {number for finding in findings for number in self._get_cell_numbers(finding)}
        executions = (self.log.executions[number] for number in numbers)
        return use_overlay({self.path: serialise_notebook(executions)})

    def update_findings(self, revision: CellExecution | None = None) -> SessionChecker:
        """Update `findings`, and drop those that `revision`, the newest execution, corrects."""
        checker, self.checker = self.checker, None  # An exception leaves it inconsistent.
        if checker is None or not checker.is_valid_for(self.path):
            checker, self._unfiltered_findings = SessionChecker(self.log, self.path), None
        checker.interpret_new_cells()
        self.checker = checker
        findings = list(self._iter_uncorrected_findings(checker))
        newest_number = next(reversed(self.log.executions), 0)
        self._completion_numbers = {
            finding: self._completion_numbers.get(finding, newest_number) for finding in findings
        }
        if revision and (corrected := self._find_corrected_findings(checker, findings, revision)):
            self._correction_numbers |= {
                (finding.code, finding.place): revision.number for finding in corrected
            }
            findings = [finding for finding in findings if finding not in corrected]
        if findings != self._unfiltered_findings:
            with self.use_cell_texts(findings):
                line_cache = LineCache()
                self.findings = {
                    self._compute_key(finding, line_cache): finding
                    for finding in triage_findings(findings).findings
                }
            self._unfiltered_findings = findings
        return checker

    def build_report(self) -> tuple[Report, set[Location]]:
        """Return the report, and the leaky evaluations that precede their correction."""
        self.checker = None  # Also rereads the project's files.
        checker = self.update_findings()
        result = checker.compute_result(self.log.get_current_numbers())
        corrected: set[Location] = set()
        findings = []
        for finding in result.findings:
            if (finding.code, finding.place) in self._correction_numbers:
                corrected.update(step.location for step in finding.evaluations)
            else:
                findings.append(finding)
        with self.use_cell_texts(findings):
            report = replace(
                triage_findings(findings),
                verdicts=merge_verdicts(result.verdicts),
                errors=tuple(checker.errors),
            )
        leaky = {step.location for each in findings for step in each.evaluations}
        return report, corrected - leaky

    def find_superseded_cause(self, finding: Finding) -> int | None:
        """Return the number of the cause's execution, if its cell has changed or been deleted."""
        if finding.place.path != to_display_path(self.path):
            return None
        cause = self.log.executions[finding.place.cell or 0]
        is_unchanged = any(
            each.is_current and each.text == cause.text for each in self.log.executions.values()
        )
        return None if is_unchanged else cause.number

    def _iter_uncorrected_findings(self, checker: SessionChecker) -> Iterator[Finding]:
        """Skip each corrected finding, unless its cause has reached a later evaluation."""
        numbers = self.log.get_current_numbers()
        for finding in checker.compute_findings(numbers):
            key = finding.code, finding.place
            if correction_number := self._correction_numbers.get(key):
                later_numbers = {number for number in numbers if number >= correction_number}
                later_findings = checker.compute_findings(later_numbers)
                if not any((each.code, each.place) == key for each in later_findings):
                    continue
                del self._correction_numbers[key]
            yield finding

    def _find_corrected_findings(
        self, checker: SessionChecker, findings: list[Finding], revision: CellExecution
    ) -> list[Finding]:
        """Return the `findings` that would not occur if their cells had had the newest text."""
        newest = {each.first_number: each for each in self.log.executions.values()}
        involved = {
            finding: [self.log.executions[number] for number in self._get_cell_numbers(finding)]
            for finding in findings
        }
        executions = {each for group in involved.values() for each in group} - {revision}
        revised = {
            each
            for each in executions
            if each.first_number == revision.first_number and each.text != revision.text
        }
        is_guess = not revised
        if is_guess:
            candidates = (
                each
                for each in sorted(executions, key=lambda each: -each.number)
                if each.cell_id is None
                and each.text != revision.text
                and is_possible_revision(each.text, revision.text)
            )
            revised = set(list(candidates)[:1])
        affected = [finding for finding, group in involved.items() if revised.intersection(group)]
        if not affected:
            return []
        texts = {
            each.number: newest[each.first_number].text
            for each in executions
            if not each.is_current
        } | {each.number: revision.text for each in revised}
        numbers = self.log.get_current_numbers() | {each.number for each in revised}
        last_number = max(map(self._completion_numbers.__getitem__, affected))
        result = checker.analyse_revision(texts, numbers, min(last_number + 1, revision.number))
        clean_cells = {
            (each.location.path, each.location.cell)
            for each in result.verdicts
            if each.status == "clean"
        }
        return [
            finding
            for finding in affected
            if not any(_is_same_leak(finding, other) for other in result.findings)
            # An unrelated input can also remove a finding, by removing its evaluation.
            and (not is_guess or _get_evaluation_cells(finding) & clean_cells)
        ]

    def _get_cell_numbers(self, finding: Finding) -> set[int]:
        path = to_display_path(self.path)
        steps = (finding.cause, *finding.trail, *finding.evaluations)
        return {step.location.cell or 0 for step in steps if step.location.path == path}

    def _compute_key(self, finding: Finding, line_cache: LineCache) -> FindingKey:
        location = finding.place
        snippet = extract_snippet(location, line_cache)
        return FindingKey(
            finding.code,
            self.log.executions[location.cell or 0].first_number
            if location.path == to_display_path(self.path)
            else location.path,
            "".join(snippet or ()),
        )


def _get_evaluation_cells(finding: Finding) -> set[tuple[str, int | None]]:
    return {(step.location.path, step.location.cell) for step in finding.evaluations}


def _is_same_leak(finding: Finding, other: Finding) -> bool:
    """Compare by cell, because an edit moves the lines inside one."""
    return finding.code == other.code and (
        (finding.place.path, finding.place.cell) == (other.place.path, other.place.cell)
    )
