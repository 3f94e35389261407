"""Plans file edits for a report, one verified repair at a time, and writes them to disk."""

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from leakguard.documents import Diagnostic, UnreadableFileError, read_bytes
from leakguard.documents.overlay import use_overlay
from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.files import format_diff, rewrite_cells
from leakguard.fixes.repairs import REPAIRS, repair_finding
from leakguard.fixes.verification import FileVersion, FixTarget
from leakguard.fixes.writing import write_source_file
from leakguard.lint import Report
from leakguard.lint.checker import run_with_large_stack
from leakguard.model.findings import Finding
from leakguard.project import SettingsResolver

# Garbage collection is disabled during planning, and each `FileVersion` has reference cycles.
_MAX_UNCOLLECTED_VERSIONS = 8


@dataclass(frozen=True, slots=True)
class FileEdit:
    path: str
    old_content: bytes
    new_content: bytes

    @property
    def diff(self) -> str:
        return format_diff(self.path, self.old_content, self.new_content)


@dataclass(frozen=True, slots=True)
class FixPlan:
    edits: tuple[FileEdit, ...] = ()
    fixed: Mapping[Finding, str] = field(default_factory=dict)
    """The description of the repair for each finding that the edits remove."""
    declined: Mapping[Finding, str] = field(default_factory=dict)
    """The reason why each other finding in the report is not repaired."""


def plan_fixes(report: Report, *, unsafe: bool = False) -> FixPlan:
    """Compute the repairs for the findings in `report`, without writing any file.

    With `unsafe`, include the repairs that may break a program for some data.
    """
    with use_overlay(report.overlay):
        return run_with_large_stack(lambda: _build_plan(report, unsafe))


def apply_fixes(plan: FixPlan) -> tuple[Diagnostic, ...]:
    """Write the edits in `plan`. Return a diagnostic for each file that was not written."""
    reasons = {edit.path: _write_edit(edit) for edit in plan.edits}
    return tuple(
        Diagnostic(path, f"not fixed: {reason}") for path, reason in reasons.items() if reason
    )


def _write_edit(edit: FileEdit) -> str | None:
    path = Path(edit.path).resolve()
    try:
        if path.read_bytes() not in (edit.old_content, edit.new_content):
            return "the file changed while it was being checked"
        if not os.access(path, os.W_OK):
            return "the file is read-only"
        write_source_file(path, edit.new_content)
    except OSError as error:
        return f"the file cannot be written: {error.strerror}"
    return None


def _build_plan(report: Report, allow_unsafe: bool) -> FixPlan:
    files, settings_resolver = set(report.files), SettingsResolver(report.overrides)
    fixed: dict[Finding, str] = {}
    declined: dict[Finding, str] = {}
    findings_by_path: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.code not in REPAIRS:
            declined[finding] = f"{finding.code} has no automatic repair"
        elif finding.place.path not in files:
            declined[finding] = "the finding is in a file outside the checked paths"
        else:
            findings_by_path.setdefault(finding.place.path, []).append(finding)
    edits: dict[Path, FileEdit] = {}
    for path, findings in findings_by_path.items():
        entry_points = {
            path,
            *(
                entry_point
                for finding in findings
                for entry_point in report.programs.get(finding, ())
            ),
        }
        edited_files = {file: edit.new_content for file, edit in edits.items()}
        target = FixTarget(
            path,
            sorted(entry_points),
            settings_resolver.resolve_settings(Path(path)),
            edited_files,
            allow_unsafe,
        )
        file_plan = _build_file_plan(target, findings)
        edits.update((Path(path), edit) for edit in file_plan.edits)
        fixed.update(file_plan.fixed)
        declined.update(file_plan.declined)
        gc.collect(0)
    return FixPlan(tuple(edits.values()), _sort_by_location(fixed), _sort_by_location(declined))


def _sort_by_location(messages: Mapping[Finding, str]) -> dict[Finding, str]:
    return dict(sorted(messages.items(), key=lambda item: item[0].place.sort_key))


def _build_file_plan(target: FixTarget, findings: Sequence[Finding]) -> FixPlan:
    try:
        return _repair_findings(FileVersion(target, read_bytes(Path(target.path))), findings)
    except (RepairDeclinedError, UnreadableFileError) as error:
        reason = str(error)
    except Exception as error:  # A bug in one file's repair must not abort the other files.
        reason = f"internal error ({type(error).__name__}: {error}); please report it"
    return FixPlan(declined=dict.fromkeys(findings, reason))


def _repair_findings(original: FileVersion, findings: Sequence[Finding]) -> FixPlan:
    """Repair `findings` in repeated passes, until a pass makes no repair.

    The last finding is tried first, because moving a later step can unblock an earlier one.
    """
    current_findings = {(finding.code, finding.place): finding for finding in original.findings}
    if any((finding.code, finding.place) not in current_findings for finding in findings):
        raise RepairDeclinedError("the file changed while it was being checked")
    remaining = {
        finding: current_findings[finding.code, finding.place] for finding in reversed(findings)
    }
    version, fixed, declined = original, {}, {}
    previous_version, version_counter = None, count(1)
    while version is not previous_version:
        previous_version = version
        for finding in list(remaining):
            if finding not in remaining:
                continue
            try:
                version, successors, description = _attempt_repair(version, remaining[finding])
            except RepairDeclinedError as error:
                declined[finding] = str(error)
                continue
            if next(version_counter) % _MAX_UNCOLLECTED_VERSIONS == 0:
                gc.collect()
            fixed.update(
                {
                    reported: description
                    for reported, current in remaining.items()
                    if current not in successors
                }
            )
            remaining = {
                reported: successors[current]
                for reported, current in remaining.items()
                if current in successors
            }
    if version is original:
        return FixPlan(declined=declined)
    reasons = {
        finding: _get_decline_reason(original, current_findings[finding.code, finding.place])
        for finding in remaining
    }
    edit = FileEdit(original.target.path, original.content, version.content)
    return FixPlan(
        (edit,), fixed, {finding: reasons[finding] or declined[finding] for finding in remaining}
    )


def _get_decline_reason(original: FileVersion, finding: Finding) -> str | None:
    """Return why `finding` is declined in `original`, whose line numbers match the file on disk."""
    try:
        _attempt_repair(original, finding)
    except RepairDeclinedError as error:
        return str(error)
    return None


def _attempt_repair(
    version: FileVersion, finding: Finding
) -> tuple[FileVersion, dict[Finding, Finding], str]:
    repaired_version, description, unsafe_reason = _create_repaired_version(version, finding)
    # Once the score uses held-out rows, an earlier step can become a leak, so repair that too.
    absent_codes = REPAIRS.keys() - {existing.code for existing in version.findings}
    for exposed in [
        candidate for candidate in repaired_version.findings if candidate.code in absent_codes
    ][-1:]:
        with suppress(RepairDeclinedError):
            if exposed.place.path == version.target.path:
                repaired_version, extra_description, extra_reason = _create_repaired_version(
                    repaired_version, exposed
                )
                description = f"{description}, and {extra_description}"
                unsafe_reason = unsafe_reason or extra_reason
    successors = version.verify_repair(finding, repaired_version)
    if unsafe_reason and not version.target.allow_unsafe:
        raise RepairDeclinedError(f"the repair needs --unsafe-fixes, because {unsafe_reason}")
    return (
        repaired_version,
        successors,
        description + (f" (unsafe: {unsafe_reason})" if unsafe_reason else ""),
    )


def _create_repaired_version(
    version: FileVersion, finding: Finding
) -> tuple[FileVersion, str, str | None]:
    """Return the edited version, the repair's description, and why it is unsafe."""
    editor = SourceEditor(version.program)
    description = repair_finding(editor, finding)
    content = rewrite_cells(
        Path(version.target.path), version.content, editor.render_edited_cells()
    )
    return FileVersion(version.target, content), description, editor.unsafe_reason
