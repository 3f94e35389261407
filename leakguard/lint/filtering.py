"""Filters findings and unfollowed evaluations by rule, comment, baseline and severity."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple, get_args

from leakguard.documents import Diagnostic, to_absolute_path, to_display_path
from leakguard.lint.baseline import create_stale_entry_notice
from leakguard.lint.baseline_matching import BaselineMatcher, Occurrence, is_file_missing
from leakguard.lint.fingerprints import Fingerprint, Fingerprinter
from leakguard.lint.merging import MergedResults, get_involved_paths, merge_findings, merge_verdicts
from leakguard.lint.options import Options
from leakguard.lint.report import Report
from leakguard.lint.suppression import FileSuppressions
from leakguard.model.findings import EvaluationVerdict, Finding
from leakguard.model.rules import Severity
from leakguard.project import Settings
from leakguard.project.codes import UNFOLLOWED_CODE


class _ProgramItem(NamedTuple):
    program: str
    item: Finding | EvaluationVerdict
    settings: Settings


def filter_findings(
    results: MergedResults, options: Options, baseline_matcher: BaselineMatcher
) -> Report:
    return _ReportBuilder(results, options).build_report(baseline_matcher)


class _ReportBuilder:
    def __init__(self, results: MergedResults, options: Options) -> None:
        self._results, self._options = results, options
        self._get_project_codes = cache(options.get_enabled_codes)
        self._get_severities = cache(options.get_severities)
        self._get_suppressions = cache(FileSuppressions)

    def build_report(self, baseline_matcher: BaselineMatcher) -> Report:
        results, options = self._results, self._options
        selected = [*self._iter_selected_findings(), *self._iter_unfollowed()]
        suppressed = dict.fromkeys(each for each in selected if self._is_suppressed(each.item))
        remaining = [each for each in selected if each not in suppressed]
        accepted, stale_notices = self._match_baselines(remaining, baseline_matcher)
        reported = [each for each in remaining if each not in accepted]
        findings = _merge_items(reported)
        reported_keys = {(finding.place, finding.code) for finding in findings}
        gated = [
            (verdict, each in accepted or each in suppressed)
            for each in selected
            if isinstance(verdict := each.item, EvaluationVerdict)
            and options.is_failing_on_unfollowed(each.settings)
        ]
        failing_verdicts = merge_verdicts(
            verdict for verdict, is_accepted in gated if not is_accepted
        )
        baselined = _merge_items(each for each in remaining if each in accepted)
        suppressed_findings = _merge_items(suppressed)
        return Report(
            files=tuple(results.requested_files),
            findings=tuple(findings),
            failures=tuple(
                finding
                for finding, (program, *_) in findings.items()
                if is_failure(
                    finding,
                    options.fail_on or self._get_settings(program, finding.place.path).fail_on,
                )
            ),
            verdicts=merge_verdicts(verdict for _, verdict in results.program_verdicts),
            unfollowed_failures=failing_verdicts,
            accepted_unfollowed=frozenset(verdict.location for verdict, _ in gated)
            - {verdict.location for verdict in failing_verdicts},
            errors=_sort_diagnostics(results.errors),
            skipped=_sort_diagnostics(results.skipped),
            notices=_sort_diagnostics(
                {*results.notices, *self._iter_unused_comments(), *stale_notices}
            ),
            suppressed=tuple(suppressed_findings),
            baselined=tuple(
                each for each in baselined if (each.place, each.code) not in reported_keys
            ),
            programs=suppressed_findings | baselined | findings,
        )

    def _get_settings(self, program: str, path: str) -> Settings:
        return self._results.requested_files.get(path) or self._results.settings_by_program[program]

    def _get_enabled_codes(self, path: str, settings: Settings) -> frozenset[str]:
        codes = self._get_project_codes(settings)
        if not settings.per_file_ignores:
            return codes
        return codes - settings.get_ignored_codes(to_absolute_path(path))

    def _iter_selected_findings(self) -> Iterator[_ProgramItem]:
        for program, finding in self._results.program_findings:
            settings = self._get_settings(program, finding.place.path)
            if finding.code in self._get_enabled_codes(finding.place.path, settings):
                severity = self._get_severities(settings).get(finding.code)
                yield _ProgramItem(
                    program, replace(finding, configured_severity=severity), settings
                )

    def _iter_unfollowed(self) -> Iterator[_ProgramItem]:
        pairs = self._results.program_verdicts
        called_locations = {verdict.location for _, verdict in pairs if not verdict.is_provisional}
        for program, verdict in pairs:
            is_overridden = verdict.is_provisional and verdict.location in called_locations
            if verdict.status == "unfollowed" and not is_overridden:
                yield _ProgramItem(
                    program, verdict, self._get_settings(program, verdict.location.path)
                )

    def _is_suppressed(self, item: Finding | EvaluationVerdict) -> bool:
        code, location = (
            (item.code, item.place)
            if isinstance(item, Finding)
            else (UNFOLLOWED_CODE, item.location)
        )
        return self._get_suppressions(location.path).apply_comments(code, location)

    def _iter_unused_comments(self) -> Iterator[Diagnostic]:
        for path in self._results.get_fully_checked_files():
            codes = self._get_enabled_codes(path, self._results.requested_files[path])
            yield from self._get_suppressions(path).find_unused_comments({*codes, UNFOLLOWED_CODE})

    def _match_baselines(
        self, items: Iterable[_ProgramItem], baseline_matcher: BaselineMatcher
    ) -> tuple[set[_ProgramItem], list[Diagnostic]]:
        """Return the `items` that a baseline accepts, and a notice for each stale entry."""
        fingerprinter = Fingerprinter()
        items_by_occurrence = {
            _create_occurrence(each, fingerprinter): each
            for each in items
            if baseline_matcher.has_baseline(each.settings)
        }
        fingerprints = {occurrence.fingerprint for occurrence in items_by_occurrence}
        unfollowed_calls = {
            (program, each.path, each.cause)
            for each in fingerprints
            if each.code == UNFOLLOWED_CODE
            for program in (each.program, None)
        }

        def is_entry_checked(entry: Fingerprint) -> bool:
            # A leak whose evaluation can no longer be followed is not known to be repaired.
            return self._is_entry_analysed(entry) and not any(
                (entry.program, *evaluation) in unfollowed_calls for evaluation in entry.evaluations
            )

        accepted, stale_entries = baseline_matcher.match_occurrences(
            {occurrence: each.settings for occurrence, each in items_by_occurrence.items()},
            is_entry_checked,
        )
        is_gating = any(
            map(self._options.is_failing_on_unfollowed, self._results.requested_files.values())
        )
        return {items_by_occurrence[occurrence] for occurrence in accepted}, [
            create_stale_entry_notice(entry)
            for entry in stale_entries
            if is_gating or entry.code != UNFOLLOWED_CODE
        ]

    def _is_entry_analysed(self, entry: Fingerprint) -> bool:
        results, path = self._results, to_display_path(entry.path)
        if is_file_missing(entry.program or entry.path):
            return True
        if entry.program:
            program = to_display_path(entry.program)
            if program not in results.settings_by_program or program in results.incomplete_files:
                return False
            settings = results.requested_files.get(path) or results.requested_files.get(program)
        else:  # Format version 1 does not record the program, so any incomplete one may be it.
            settings = None if results.incomplete_files else results.requested_files.get(path)
        return settings is not None and (
            entry.code == UNFOLLOWED_CODE or entry.code in self._get_enabled_codes(path, settings)
        )


def _create_occurrence(program_item: _ProgramItem, fingerprinter: Fingerprinter) -> Occurrence:
    program, item, _ = program_item
    paths = get_involved_paths(item) if isinstance(item, Finding) else [item.location.path]
    return Occurrence(
        replace(fingerprinter.compute_fingerprint(item), program=to_absolute_path(program)),
        frozenset(map(to_absolute_path, paths)),
    )


def _merge_items(items: Iterable[_ProgramItem]) -> dict[Finding, tuple[str, ...]]:
    return merge_findings(
        (program, item) for program, item, _ in items if isinstance(item, Finding)
    )


def is_failure(finding: Finding, threshold: Severity) -> bool:
    descending_severities = get_args(Severity)
    return descending_severities.index(finding.severity) <= descending_severities.index(threshold)


def _sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple(sorted(diagnostics, key=lambda diagnostic: diagnostic.sort_key))
