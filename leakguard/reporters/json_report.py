"""Renders a report as JSON. `docs/check.md` documents the keys."""

import json
from collections import Counter

from leakguard.documents import Diagnostic
from leakguard.lint.report import Report
from leakguard.model.findings import Finding, Location, TrailStep
from leakguard.version import __version__


def render_json(report: Report) -> str:
    status_counts = Counter(verdict.status for verdict in report.verdicts)
    unfollowed_failures = set(report.unfollowed_failures)
    content = {
        "version": __version__,
        "findings": [
            serialise_finding(finding)
            | {
                "programs": report.programs.get(finding, ()),
                "not_fixed": report.unfixed.get(finding),
            }
            for finding in report.findings
        ],
        "errors": list(map(_serialise_diagnostic, report.errors)),
        "skipped": list(map(_serialise_diagnostic, report.skipped)),
        "notices": list(map(_serialise_diagnostic, report.notices)),
        "unfollowed": [
            _serialise_location(verdict.location)
            | {
                "reason": verdict.reason,
                "help": verdict.help,
                "fails": verdict in unfollowed_failures,
            }
            for verdict in report.unfollowed
        ],
        "evaluations": [
            _serialise_location(verdict.location)
            | {"status": verdict.status, "reason": verdict.reason or None}
            for verdict in report.verdicts
        ],
        "summary": {
            "files": len(report.files),
            "evaluations": len(report.verdicts),
            **{status: status_counts[status] for status in ("clean", "leaky", "unfollowed")},
            "suppressed": len(report.suppressed),
            "baselined": len(report.baselined),
        },
    }
    return json.dumps(content, indent=2) + "\n"


def serialise_finding(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "family": finding.family,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        **_serialise_step(finding.cause),
        "evaluations": list(map(_serialise_step, finding.evaluations)),
        "trail": list(map(_serialise_step, finding.trail)),
    }


def _serialise_step(step: TrailStep) -> dict[str, object]:
    return _serialise_location(step.location) | {"label": step.label}


def _serialise_location(location: Location) -> dict[str, object]:
    keys = ("path", "cell", "line", "column", "end_line", "end_column")
    return {key: getattr(location, key) for key in keys}


def _serialise_diagnostic(diagnostic: Diagnostic) -> dict[str, object]:
    return {key: getattr(diagnostic, key) for key in ("path", "cell", "line", "message")}
