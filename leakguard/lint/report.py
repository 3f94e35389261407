"""The result of a lint run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from leakguard.documents import Diagnostic
from leakguard.documents.overlay import Overlay
from leakguard.model.findings import EvaluationVerdict, Finding, Location
from leakguard.project.settings import SettingsOverrides


@dataclass(frozen=True, slots=True)
class Report:
    files: tuple[str, ...] = ()
    """The requested files, as display paths."""
    findings: tuple[Finding, ...] = ()
    """Selected findings that are not suppressed or baselined: one per location and code, sorted."""
    failures: tuple[Finding, ...] = ()
    """The findings whose severity is at or above the `fail-on` level."""
    verdicts: tuple[EvaluationVerdict, ...] = ()
    errors: tuple[Diagnostic, ...] = ()
    """Files and cells that could not be checked."""
    skipped: tuple[Diagnostic, ...] = ()
    """Notebooks in other languages."""
    notices: tuple[Diagnostic, ...] = ()
    """Messages that do not fail the run, such as unused comments and stale baseline entries."""
    suppressed: tuple[Finding, ...] = ()
    baselined: tuple[Finding, ...] = ()
    programs: Mapping[Finding, tuple[str, ...]] = field(default_factory=dict)
    """For each finding, the entry files whose analysis produced it."""
    unfixed: Mapping[Finding, str] = field(default_factory=dict)
    """After `--fix`, the reason that each remaining finding was not fixed."""
    unfollowed_failures: tuple[EvaluationVerdict, ...] = ()
    """The unfollowed evaluations that fail the run under `fail-on-unfollowed`."""
    accepted_unfollowed: frozenset[Location] = frozenset()
    """Under `fail-on-unfollowed`, the evaluations that the baseline or a comment accepts."""
    overlay: Overlay = field(default_factory=dict)
    """The in-memory contents that were checked in place of files."""
    overrides: SettingsOverrides | None = None
    """The changes to the settings that the run used."""
    data_summary: str | None = None
    """From `leakguard data`, which has no evaluations: what it checked, as "Checked 80 rows"."""

    @property
    def unfollowed(self) -> list[EvaluationVerdict]:
        """The unfollowed evaluations that are not accepted, sorted by location."""
        verdicts = {
            verdict.location: verdict
            for verdict in (*self.verdicts, *self.unfollowed_failures)
            if verdict.status == "unfollowed" and verdict.location not in self.accepted_unfollowed
        }
        return sorted(verdicts.values(), key=lambda verdict: verdict.location.sort_key)

    @property
    def exit_status(self) -> int:
        return 2 if self.errors else 1 if self.failures or self.unfollowed_failures else 0
