"""Merges the results of programs, which may share modules and thus findings and evaluations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from leakguard.documents import Diagnostic, to_absolute_path, to_display_path
from leakguard.lint.program_result import ProgramResult
from leakguard.model.findings import EvaluationVerdict, Finding, Location, TrailStep
from leakguard.project import Settings

_STATUS_SEVERITY = {"clean": 0, "unfollowed": 1, "leaky": 2}


@dataclass(slots=True)
class MergedResults:
    """The results of all programs, restricted to what involves `requested_files`."""

    requested_files: Mapping[str, Settings]
    errors: set[Diagnostic]
    skipped: set[Diagnostic] = field(default_factory=set)
    program_findings: list[tuple[str, Finding]] = field(default_factory=list)
    program_verdicts: list[tuple[str, EvaluationVerdict]] = field(default_factory=list)
    notices: set[Diagnostic] = field(default_factory=set)
    settings_by_program: dict[str, Settings] = field(default_factory=dict)
    incomplete_files: set[str] = field(default_factory=set)
    """The files of programs that could not be fully read or analysed."""

    def add_results(
        self,
        settings: Settings,
        results: Mapping[Path, ProgramResult],
        *,
        report_dependents: bool = False,
    ) -> None:
        @cache
        def is_included(path: str) -> bool:
            return (
                path in self.requested_files
                or not settings.exclude.has_matching_path_or_ancestor(to_absolute_path(path))
            )

        for path, result in results.items():
            program, analysis = to_display_path(path), result.analysis
            is_reportable = (
                is_included
                if report_dependents or program in self.requested_files
                else self.requested_files.__contains__
            )
            findings = [
                finding
                for finding in analysis.findings
                if any(map(is_reportable, get_involved_paths(finding)))
            ]
            evaluation_locations = {
                step.location for finding in findings for step in finding.evaluations
            }
            self.settings_by_program[program] = settings
            self.program_findings += ((program, finding) for finding in findings)
            self.program_verdicts += (
                (program, verdict)
                for verdict in analysis.verdicts
                if is_reportable(verdict.location.path) or verdict.location in evaluation_locations
            )
            self.errors.update(error for error in result.read_errors if is_reportable(error.path))
            self.errors.update(filter(None, [result.failure]))
            self.notices.update(notice for notice in result.notices if is_reportable(notice.path))
            self.skipped.update(filter(None, [result.skip_reason]))
            if result.read_errors or result.failure:
                self.incomplete_files.update([program], result.input_files)

    def get_fully_checked_files(self) -> list[str]:
        """Return the requested files whose analysis completed, so that no finding is missing."""
        return [path for path in self.requested_files if path not in self.incomplete_files]


def get_involved_paths(finding: Finding) -> frozenset[str]:
    """Return the paths of the cause, the evaluations and the trail of `finding`."""
    steps = (finding.cause, *finding.evaluations, *finding.trail)
    return frozenset(step.location.path for step in steps)


def merge_findings(
    program_findings: Iterable[tuple[str, Finding]],
) -> dict[Finding, tuple[str, ...]]:
    """Merge (program, finding) pairs into one finding per location and code, with its programs."""
    groups: dict[tuple[object, ...], list[tuple[str, Finding]]] = {}
    for program, finding in sorted(program_findings, key=lambda pair: pair[0]):
        groups.setdefault((*finding.place.sort_key, finding.code), []).append((program, finding))
    merged = {}
    for _, group in sorted(groups.items()):
        programs, findings = zip(*group, strict=True)
        merged[_merge_duplicate_findings(findings)] = tuple(dict.fromkeys(programs))
    return merged


def _merge_duplicate_findings(findings: Sequence[Finding]) -> Finding:
    if len(findings) == 1:
        return findings[0]
    representative = max(
        findings, key=lambda finding: (not finding.is_demoted, len(get_involved_paths(finding)))
    )
    evaluations: dict[Location, TrailStep] = {}
    for finding in (representative, *findings):
        for step in finding.evaluations:
            evaluations.setdefault(step.location, step)
    return replace(representative, evaluations=tuple(evaluations.values()))


def merge_verdicts(verdicts: Iterable[EvaluationVerdict]) -> tuple[EvaluationVerdict, ...]:
    """Return the verdict with the highest severity for each evaluation.

    A provisional verdict is used only if the evaluation has no other kind.
    """
    ranked = sorted(
        verdicts,
        key=lambda verdict: (
            verdict.location.sort_key,
            not verdict.is_provisional,
            _STATUS_SEVERITY[verdict.status],
            verdict.reason,
        ),
    )
    return tuple({verdict.location: verdict for verdict in ranked}.values())
