"""The result of a watch, and its text report."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakguard.lint import Options, triage_findings
from leakguard.model.findings import Finding, TrailStep
from leakguard.reporters import escape_terminal_text, format_location, render_finding
from leakguard.reporters.terminal import format_count
from leakguard.runtime.watch.findings import build_findings
from leakguard.runtime.watch.recording import Recording
from leakguard.runtime.watch.torch_modules import classify_network_predictions


@dataclass(frozen=True, slots=True)
class WatchResult:
    findings: tuple[Finding, ...] = ()
    """The findings that the settings select."""
    failures: tuple[Finding, ...] = ()
    """The findings that are severe enough to fail."""
    fits: int = 0
    evaluations: int = 0
    """The number of scores that were traced to their training rows."""
    unseen: tuple[TrailStep, ...] = ()
    """The location of each unobserved call, with the reason as its label."""

    @classmethod
    def from_recordings(
        cls,
        recordings: Sequence[Recording],
        options: Options,
        *,
        allows_training_scores: bool = False,
    ) -> WatchResult:
        for recording in recordings:
            classify_network_predictions(recording)
        evaluations = [
            evaluation for recording in recordings for evaluation in recording.evaluations
        ] or [evaluation for recording in recordings for evaluation in recording.inner_evaluations]
        unobserved_calls = dict.fromkeys(
            call for recording in recordings for call in recording.unobserved_calls
        )
        selections = [
            selection
            for recording in recordings
            for selection in recording.threshold_selections.values()
        ]
        findings = build_findings(
            [*evaluations, *selections], allows_training_scores=allows_training_scores
        )
        report = triage_findings(findings, options) if findings else None
        return cls(
            findings=report.findings if report else (),
            failures=report.failures if report else (),
            fits=sum(recording.fit_count for recording in recordings),
            evaluations=len(evaluations),
            unseen=tuple(TrailStep(site.location, reason) for site, reason in unobserved_calls),
        )

    @property
    def unseen_lines(self) -> list[str]:
        return [
            escape_terminal_text(f"{format_location(step.location)}: {step.label}")
            for step in self.unseen
        ]

    @property
    def non_failing_lines(self) -> list[str]:
        """One line for each selected finding whose severity is too low to fail."""
        return [
            escape_terminal_text(
                f"{format_location(finding.place)}: {finding.code} {finding.message}"
            )
            for finding in self.findings
            if finding not in self.failures
        ]

    def __str__(self) -> str:
        fits = format_count(self.fits, "fit")
        evaluations = format_count(self.evaluations, "evaluation")
        totals = f"leakguard watched {fits} and {evaluations}"
        summary = "\n".join([totals, *(f"not seen: {line}" for line in self.unseen_lines)])
        return "\n\n".join([*map(render_finding, self.findings), summary])
