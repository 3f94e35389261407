"""The entry points that produce a `Report`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from leakguard.documents import to_absolute_path, to_display_path
from leakguard.documents.overlay import use_overlay
from leakguard.lint.baseline_matching import BaselineMatcher
from leakguard.lint.filtering import filter_findings
from leakguard.lint.merging import MergedResults
from leakguard.lint.options import Options
from leakguard.lint.program_result import ProgramResult
from leakguard.lint.programs import check_programs
from leakguard.lint.report import Report
from leakguard.model.findings import Finding
from leakguard.project import DiscoveryResult, Settings, SettingsResolver, discover_files


def lint(
    paths: Iterable[Path | str],
    options: Options | None = None,
    *,
    sources: Mapping[Path, bytes] | None = None,
) -> Report:
    """Check the scripts and notebooks at or below `paths`, each under its project's settings.

    Programs that import them are also analysed, for the findings that involve them. Raises
    `ConfigError` if a setting, an option or the baseline is invalid.

    `sources` replaces the content of files, requested or imported. They need not exist on disk.
    """
    overlay = {to_absolute_path(path): data for path, data in (sources or {}).items()}
    options = options or Options()
    with use_overlay(overlay):
        return replace(_lint_paths(paths, options), overlay=overlay, overrides=options.overrides)


def _lint_paths(paths: Iterable[Path | str], options: Options) -> Report:
    options.validate_values()
    discovery = discover_files(paths, options.skip_excluded, options.overrides)
    requested_files = {
        to_display_path(file): settings for file, settings in discovery.settings_by_file.items()
    }
    baseline_matcher = BaselineMatcher(
        [*requested_files.values(), *discovery.settings_by_directory.values()], options
    )
    results = MergedResults(requested_files, set(discovery.errors), notices=set(discovery.notices))
    for settings, program_results in _iter_project_results(discovery, options):
        results.add_results(settings, program_results, report_dependents=options.report_dependents)
    return filter_findings(results, options, baseline_matcher)


def triage_findings(findings: Iterable[Finding], options: Options | None = None) -> Report:
    """Filter `findings` from another detector by the settings, suppressions and baseline."""
    options = options or Options()
    options.validate_values()
    settings_resolver = SettingsResolver(options.overrides)
    results = MergedResults(
        {}, set(), program_findings=[(finding.place.path, finding) for finding in findings]
    )
    for path, _ in results.program_findings:
        results.settings_by_program[path] = settings_resolver.resolve_settings(Path(path))
    baseline_matcher = BaselineMatcher(
        [settings_resolver.resolve_settings(Path()), *results.settings_by_program.values()], options
    )
    return replace(filter_findings(results, options, baseline_matcher), notices=(), programs={})


def _iter_project_results(
    discovery: DiscoveryResult, options: Options
) -> Iterator[tuple[Settings, dict[Path, ProgramResult]]]:
    files_by_project: dict[Settings, list[Path]] = {}
    for file, settings in discovery.settings_by_file.items():
        files_by_project.setdefault(settings, []).append(file)
    for settings, files in files_by_project.items():
        is_whole_project = any(map(settings.root.is_relative_to, discovery.settings_by_directory))
        program_results = check_programs(
            files,
            settings,
            include_importers=not is_whole_project,
            use_cache=options.cache,
            jobs=options.jobs,
        )
        yield settings, program_results
