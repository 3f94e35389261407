"""Converts the result of `leakguard data` to a report, under the project's rule settings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from leakguard.documents import to_absolute_path, to_display_path
from leakguard.lint.filtering import is_failure
from leakguard.lint.options import Options
from leakguard.lint.report import Report
from leakguard.project import Settings
from leakguard.runtime.files.results import DataResult


def build_report(
    result: DataResult, paths: Sequence[Path], options: Options, settings: Settings
) -> Report:
    # `check` hides LG801 by default because it reports only a risk. Here the shares are measured.
    settings = replace(settings, extend_select=(*settings.extend_select, "LG8"))
    codes, severities = options.get_enabled_codes(settings), options.get_severities(settings)
    findings = tuple(
        replace(finding, configured_severity=severities.get(finding.code))
        for finding in result.findings
        if finding.code in codes - settings.get_ignored_codes(to_absolute_path(finding.place.path))
    )
    fail_on = options.fail_on or settings.fail_on
    return Report(
        files=tuple(dict.fromkeys(map(to_display_path, paths))),
        findings=findings,
        failures=tuple(finding for finding in findings if is_failure(finding, fail_on)),
        errors=tuple(dict.fromkeys(result.errors)),
        notices=tuple(result.notices),
        # The reporters would otherwise read a data file, and quote its first line as source code.
        overlay={to_absolute_path(finding.place.path): b"" for finding in findings},
        data_summary=result.summary,
    )
