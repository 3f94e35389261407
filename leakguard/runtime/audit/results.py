"""The result types of an audit."""

from dataclasses import dataclass
from typing import Literal, get_args

from leakguard.model.findings import Location

GapKind = Literal[
    "leak", "inconclusive", "structure", "unexplained", "pessimistic",
    "luck", "noise", "none", "training", "unreported",
]  # fmt: skip
GAP_KINDS: tuple[GapKind, ...] = get_args(GapKind)
"""The kinds of gap, from the most to the least severe."""
INDEPENDENT_OPTION = "--independent"


@dataclass(frozen=True)
class Cause:
    """A line of the script, and how it affects the score."""

    place: Location
    reason: str
    code: str | None = None


@dataclass(frozen=True)
class Refusal:
    """The reason why a score has no honest estimate, and how to resolve it."""

    place: Location
    reason: str
    help: str = ""
    traceback: str = ""


class RefusalError(Exception):
    """The exception that propagates a `Refusal` to the caller."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal


@dataclass(frozen=True)
class Alternative:
    """The honest score under the other plausible structure of the rows, which `option` selects."""

    option: str
    honest: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class AuditEstimate:
    """A score that the script reports, and its value on rows that the script never saw.

    Attributes
    ----------
    place : Location
        Where the score is computed. `shown_at` is where it is printed, as `caption`.
    optimism : float
        How much better `reported` is than `honest`, for either direction of the metric.
    bias, bias_interval
        The mean optimism of the same procedure within the outer folds. It excludes the sampling
        noise of the script's own split.
    gap : str
        The verdict, which all metrics of the same predictions share. `docs/audit.md` lists the
        values.
    causes : tuple of Cause
        The lines that the gap is attributed to or, if `gap` is "inconclusive", suspected of it.
    harmless : tuple of Cause
        Leaks that have no measurable effect on this score.
    alternative : Alternative or None
        Set if the data does not settle whether its rows are independent.
    """

    place: Location
    shown_at: Location
    caption: str
    metric: str
    reported: float
    honest: float
    interval: tuple[float, float]
    fold_scores: tuple[float, ...]
    optimism: float
    bias: float
    bias_interval: tuple[float, float]
    gap: GapKind
    causes: tuple[Cause, ...] = ()
    harmless: tuple[Cause, ...] = ()
    too_optimistic: bool = False
    model: str = ""
    higher_is_better: bool = True
    alternative: Alternative | None = None


@dataclass(frozen=True)
class Shuffled:
    """A score that the script reports when its labels are shuffled, and so carry no signal."""

    place: Location
    metric: str
    reported: float
    shuffled: float
    chance: float | None
    """The expected score without a leak, or None if the metric has no chance level."""


@dataclass(frozen=True, repr=False)
class AuditData:
    """The fields of `Audit`, which the text, JSON and HTML formatters read."""

    script: str
    estimates: tuple[AuditEstimate, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    shuffled: tuple[Shuffled, ...] = ()
    folds: str = ""
    structure: str = ""
    """The evidence that the rows are grouped or time-ordered."""
    structure_option: str = ""
    """The option that selects the folds of the honest scores, if there is an alternative."""
    notes: tuple[Cause, ...] = ()
    """The assumptions that the audit made."""
    max_optimism: float = 0.0

    @property
    def undecided_count(self) -> int:
        """The number of scores with a large gap that can be neither confirmed nor excluded.

        A "structure" gap counts only if the evidence, such as a subject id, favours grouped folds.
        """
        is_dependence_likely = self.structure_option != INDEPENDENT_OPTION
        return sum(
            estimate.gap == "inconclusive" or (estimate.gap == "structure" and is_dependence_likely)
            for estimate in self.estimates
        )

    @property
    def exit_status(self) -> int:
        if self.refusals:
            return 2
        if any(estimate.too_optimistic for estimate in self.estimates):
            return 1
        return 2 if self.undecided_count else 0

    @property
    def passed(self) -> bool:
        """Whether every score was measured and decided, and none is too optimistic."""
        return self.exit_status == 0
