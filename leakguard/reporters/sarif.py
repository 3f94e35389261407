"""Renders a report as SARIF 2.1.0, for code scanning."""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

from leakguard.documents import Diagnostic, LineCache
from leakguard.lint.report import Report
from leakguard.model.findings import Finding, Location, TrailStep
from leakguard.model.rules import RULES, Rule
from leakguard.project.codes import UNFOLLOWED_CODE
from leakguard.reporters.issues import (
    UNFOLLOWED_MESSAGE,
    ReportedIssue,
    iter_fingerprinted_issues,
    to_repository_path,
)
from leakguard.reporters.rule_pages import read_rule_page
from leakguard.reporters.terminal import escape_terminal_text
from leakguard.version import __version__

JsonObject = dict[str, object]

_SCHEMA_URL = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_UNFOLLOWED_RULE: JsonObject = {
    "id": UNFOLLOWED_CODE,
    "shortDescription": {"text": UNFOLLOWED_MESSAGE},
    "fullDescription": {"text": UNFOLLOWED_MESSAGE},
    "help": {"text": "describe the call that the message names in `[[tool.leakguard.calls]]`"},
    "defaultConfiguration": {"level": "note"},
}


def render_sarif(report: Report) -> str:
    line_cache = LineCache()
    issues = list(iter_fingerprinted_issues(report))
    codes = sorted({issue.code for issue, _ in issues})
    driver = {
        "name": "leakguard",
        "version": __version__,
        "rules": [
            _build_rule(RULES[code]) if code in RULES else _UNFOLLOWED_RULE for code in codes
        ],
    }
    notifications = [
        *(_build_notification("error", diagnostic, line_cache) for diagnostic in report.errors),
        *(
            _build_notification("note", diagnostic, line_cache)
            for diagnostic in (*report.skipped, *report.notices)
        ),
    ]
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}
        ],
        "results": [
            _build_result(issue, line_cache)
            | {
                "ruleIndex": codes.index(issue.code),
                # GitHub code scanning reads only `primaryLocationLineHash`.
                "partialFingerprints": dict.fromkeys(
                    ("leakguard/v1", "primaryLocationLineHash"), fingerprint
                ),
            }
            for issue, fingerprint in issues
        ],
    }
    return json.dumps({"$schema": _SCHEMA_URL, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _build_rule(rule: Rule) -> JsonObject:
    return {
        "id": rule.code,
        "shortDescription": {"text": rule.message},
        "fullDescription": {"text": f"{rule.message}; {rule.help}"},
        "help": {"text": rule.help, "markdown": read_rule_page(rule.code)},
        "defaultConfiguration": {"level": rule.severity},
        "properties": {"tags": ["data-leakage", rule.family]},
    }


def _build_result(issue: ReportedIssue, line_cache: LineCache) -> JsonObject:
    if isinstance(issue.origin, Finding):
        return _build_finding_result(issue.origin, line_cache)
    return {
        "ruleId": issue.code,
        "level": issue.severity,
        "message": {"text": "\n".join(map(_escape_message, (issue.message, *issue.details)))},
        "locations": [_build_location(TrailStep(issue.location, issue.origin.reason), line_cache)],
    }


def _build_finding_result(finding: Finding, line_cache: LineCache) -> JsonObject:
    # Code scanning shows a related location only if the message links to its id.
    links = "".join(
        f" [Evaluation {number}]({number})." for number in range(1, len(finding.evaluations) + 1)
    )
    trail = finding.trail or (finding.cause, *finding.evaluations[:1])
    flow_locations = [{"location": _build_location(step, line_cache)} for step in trail]
    description = (
        f"{finding.message}: {_append_cell_number(finding.cause.label, finding.place.cell)}"
    )
    return {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": _escape_message(f"{description}. Help: {finding.help}.") + links},
        "locations": [_build_location(finding.cause, line_cache)],
        "relatedLocations": [
            _build_location(step, line_cache) | {"id": number}
            for number, step in enumerate(finding.evaluations, 1)
        ],
        "codeFlows": [{"threadFlows": [{"locations": flow_locations}]}],
    }


def _build_notification(level: str, diagnostic: Diagnostic, line_cache: LineCache) -> JsonObject:
    location = Location(diagnostic.path, diagnostic.line or 1, cell=diagnostic.cell)
    sarif_location = _build_location(TrailStep(location, diagnostic.message), line_cache)
    return {"level": level, "message": sarif_location["message"], "locations": [sarif_location]}


def _build_location(step: TrailStep, line_cache: LineCache) -> JsonObject:
    """Build a SARIF location. In a notebook it refers to the JSON line, which code hosts show."""
    location = step.location
    region = {
        "startLine": line_cache.get_file_line_number(location.path, location.cell, location.line)
    }
    if location.cell is None and location.end_line and location.end_column:
        region |= {
            "startColumn": location.column,
            "endLine": location.end_line,
            "endColumn": location.end_column,
        }
    path = Path(to_repository_path(location.path))
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    sarif_location: JsonObject = {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": region},
        "message": {"text": _escape_message(_append_cell_number(step.label, location.cell))},
    }
    if location.cell is not None:
        sarif_location["properties"] = {"cell": location.cell, "line": location.line}
    return sarif_location


def _append_cell_number(text: str, cell: int | None) -> str:
    return text if cell is None else f"{text} (cell {cell})"


def _escape_message(text: str) -> str:
    """Escape links (`[a](b)`) and placeholders (`{0}`) in `text`."""
    escaped = escape_terminal_text(text).replace("](", "] (")
    return re.sub(r"[{}]", r"\g<0>\g<0>", escaped)
