"""The findings, locations and verdicts that the detectors report."""

from dataclasses import dataclass
from typing import Literal

from leakguard.model.rules import RULES, Severity


@dataclass(frozen=True, slots=True)
class Location:
    """A span of source. Lines, columns and cells count from 1; `end_column` is exclusive.

    In a notebook, `cell` counts every cell and lines count within that cell.
    """

    path: str
    line: int
    column: int = 1
    end_line: int | None = None
    end_column: int | None = None
    cell: int | None = None

    @property
    def sort_key(self) -> tuple[str, int, int, int]:
        return self.path, self.cell or 0, self.line, self.column


@dataclass(frozen=True, slots=True)
class TrailStep:
    """A location, with a label that describes it using the user's variable names."""

    location: Location
    label: str


@dataclass(frozen=True, slots=True)
class Finding:
    """One learning site, with the evaluations that it reaches."""

    code: str
    cause: TrailStep
    evaluations: tuple[TrailStep, ...] = ()
    trail: tuple[TrailStep, ...] = ()
    """The steps from the data source to the first evaluation, inclusive, in execution order."""
    is_demoted: bool = False
    """Whether it is a note whatever its rule's severity, as for a selection on validation rows."""
    configured_severity: Severity | None = None
    """The project's severity for the rule, if it has set one."""
    spans_programs: bool = False
    """Whether the rows or the model pass through a file that another program writes."""

    @property
    def place(self) -> Location:
        return self.cause.location

    @property
    def family(self) -> str:
        return RULES[self.code].family

    @property
    def severity(self) -> Severity:
        return "note" if self.is_demoted else self.configured_severity or RULES[self.code].severity

    @property
    def message(self) -> str:
        return RULES[self.code].message

    @property
    def help(self) -> str:
        return RULES[self.code].help


@dataclass(frozen=True, slots=True)
class EvaluationVerdict:
    """The analyser's status for one scored evaluation."""

    location: Location
    status: Literal["clean", "leaky", "unfollowed"]
    reason: str = ""
    """The cause of an `unfollowed` status."""
    is_provisional: bool = False
    """Whether this program never calls the function. A verdict from a caller overrides it."""
    help: str = ""
    """The next step for an `unfollowed` status. It may have several lines, such as a TOML entry."""


@dataclass(frozen=True, slots=True)
class AnalysisResult:
    """The result for one program: an entry file and the modules that it imports."""

    findings: tuple[Finding, ...] = ()
    verdicts: tuple[EvaluationVerdict, ...] = ()


class LimitExceededError(Exception):
    """The input exceeds a documented limit, which the message names."""
