"""Renders a report in GitLab's Code Quality format."""

import json

from leakguard.documents import Diagnostic, LineCache
from leakguard.lint.report import Report
from leakguard.model.findings import Location
from leakguard.project.imports import compute_digest
from leakguard.reporters.issues import iter_fingerprinted_issues, to_repository_path
from leakguard.reporters.terminal import escape_terminal_text

_GITLAB_SEVERITIES = {"error": "critical", "warning": "major", "note": "info"}


def render_gitlab(report: Report) -> str:
    line_cache = LineCache()

    def build_location(location: Location | Diagnostic) -> dict[str, object]:
        line = line_cache.get_file_line_number(location.path, location.cell, location.line or 1)
        return {"path": to_repository_path(location.path), "lines": {"begin": line}}

    entries = [
        {
            "check_name": issue.code,
            "description": f"{issue.code}: {issue.message}. {issue.details[0]}",
            "severity": _GITLAB_SEVERITIES[issue.severity],
            "fingerprint": fingerprint,
            "location": build_location(issue.location),
        }
        for issue, fingerprint in iter_fingerprinted_issues(report)
    ] + [
        {
            "check_name": "unchecked",
            "description": escape_terminal_text(error.message),
            "severity": "blocker",
            "fingerprint": compute_digest(ascii(error.sort_key).encode()),
            "location": build_location(error),
        }
        for error in report.errors
    ]
    return json.dumps(entries, indent=2) + "\n"
