"""The findings and messages of one `leakguard data` run."""

from dataclasses import dataclass, field
from pathlib import Path

from leakguard.documents import Diagnostic, to_display_path
from leakguard.model.findings import Finding, Location, TrailStep


class DataFileError(Exception):
    """The file at `path` cannot be checked. The message names the cause."""

    def __init__(self, path: Path, message: str) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(to_display_path(path), message)


@dataclass(slots=True)
class DataResult:
    summary: str = "Checked no data"
    findings: list[Finding] = field(default_factory=list)
    errors: list[Diagnostic] = field(default_factory=list)
    notices: list[Diagnostic] = field(default_factory=list)

    def add_finding(self, code: str, path: Path, description: str | None) -> None:
        """Add a finding, unless `description` is None, which is the result of a passed check."""
        if description:
            location = Location(to_display_path(path), line=1)
            self.findings.append(Finding(code, TrailStep(location, description)))

    def add_notice(self, path: Path, message: str) -> None:
        self.notices.append(Diagnostic(to_display_path(path), message))
