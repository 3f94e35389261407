"""The request and result messages between the driver and one run of the script."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from leakguard.model.findings import Location
from leakguard.runtime.audit.results import INDEPENDENT_OPTION, Cause, Refusal

RowIds = NDArray[np.int64]
"""Row ids. Each row source is assigned the next unused range of consecutive ids."""

RunMode = Literal["uninstrumented", "split_search", "profiling", "fold", "shuffle"]


@dataclass(frozen=True)
class RowStructure:
    """The dependence between rows that the user declared: `groups`, `time` or `independent`."""

    group_column: str | None = None
    time_column: str | None = None
    is_independent: bool = False


@dataclass(frozen=True)
class SplitPoint:
    """The site and visit at which inline data is complete, and its row count."""

    site_id: int
    visit_number: int
    row_count: int


@dataclass(frozen=True)
class LabelOrigins:
    """Where the labels enter the script."""

    column_keys: frozenset[tuple[int, int]] = frozenset()
    """The index and checksum of each source column that contains labels."""
    computation_sites: frozenset[int] = frozenset()
    """The ids of the sites that compute the labels, if no source column contains them."""


@dataclass(frozen=True)
class FoldPlan:
    """The rows that reach a score, and how to divide them into outer folds."""

    row_ids: RowIds
    """In time order if `is_ordered`."""
    label_origins: LabelOrigins = LabelOrigins()
    classes: RowIds | None = None
    groups: RowIds | None = None
    is_ordered: bool = False
    reason: str = ""
    """The reason why the folds are grouped or time-ordered."""
    dependence_cause: Cause | None = None
    """The script's own split, if it ignores the groups or the time order."""
    cutoffs: Mapping[int, tuple[float, bool]] = field(default_factory=dict)
    """By site id, for a mask with one transition: its fractional index, and the first value."""
    test_start: int | None = None
    """The index in `row_ids` of the script's own test period, if only its rows are held out."""
    alternative: FoldPlan | None = None
    """The other plausible plan, if the data does not settle the structure of the rows."""
    option: str = INDEPENDENT_OPTION
    """The command-line option that selects this plan."""


@dataclass(frozen=True)
class RunRequest:
    mode: RunMode
    script: Path
    arguments: tuple[str, ...] = ()
    structure: RowStructure = RowStructure()
    split_point: SplitPoint | None = None
    fold_plan: FoldPlan | None = None
    fold: tuple[RowIds, RowIds] | None = None
    """The row ids to train on and to hold out."""
    seed: int = 0
    traces_leaks: bool = False
    """Whether to determine which lines leak."""


@dataclass(frozen=True)
class ObservedLeak:
    """An operation that, during a run, learned from rows that were later scored."""

    cause: Cause
    kind: str
    uses_labels: bool
    is_training_score: bool = False
    """Whether the scored rows are exactly the rows that a model was trained on."""


@dataclass(frozen=True)
class ReportedScore:
    """A score that one run printed, logged or displayed."""

    key: tuple[int, str]
    """The id of the output site, and the index of the score within the output values."""
    reported_at: Location
    scored_at: Location
    metric: str
    value: float
    shadow_score: float | None = None
    """The same score on the held-out rows."""
    refusal: Refusal | None = None
    higher_is_better: bool | None = None
    """None if the run does not show the direction."""
    leaks: frozenset[ObservedLeak] = frozenset()
    caption: str = ""
    """The line of output that contains the score."""
    model: str = ""
    row_ids: RowIds = field(default_factory=lambda: np.arange(0), compare=False)
    """The ids of the real rows that were scored."""
    fit_key: frozenset[tuple[int, str]] = frozenset()
    """The site id and name of each fit behind the score, which identify the model."""
    source_locations: frozenset[Location] = frozenset()
    """The predictions and comparisons behind the score, and the site that outputs it."""
    fit_locations: frozenset[Location] = frozenset()
    is_total: bool = False
    """Whether the value grows with the number of scored rows."""
    is_output: bool = True
    """False for a score that the script computes but never outputs."""


@dataclass(frozen=True)
class RunResult:
    output: str = ""
    failure: Refusal | None = None
    """The reason why the script did not run to completion. Earlier scores are still reported."""
    reported_scores: tuple[ReportedScore, ...] = ()
    output_site_ids: frozenset[int] = frozenset()
    """The id of every site that produced output, whether or not it was a score."""
    split_point: SplitPoint | None = None
    fold_plan: FoldPlan | None = None
    refusal: Refusal | None = None
    """The reason why the profiling run could not choose a fold plan."""
    notes: frozenset[Cause] = frozenset()
    locations_before_split: frozenset[Location] = frozenset()
    """The locations that executed before the inline data was split."""
    executed_locations: frozenset[Location] = frozenset()
    """The location of every operation that the profiling run executed."""
