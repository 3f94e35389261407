"""The facts that the interpreter records about a program, for the checks to read."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource, SourceColumn
from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, Taint, TaintKind, TaintSet

UNDEFINED_REASON = "cannot resolve {name} ({location}): no definition or import was found"
UNDEFINED_HELP = (
    "define or import that name; if it is in the project, add its root to `source-roots`"
)


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """The application of a model to `rows`, with the taints of the model and of its features."""

    site: CallSite
    rows: RowSet
    taints: TaintSet
    label_columns: frozenset[SourceColumn] = frozenset()
    label_taints: TaintSet = NO_TAINTS
    label_rows: RowSet | None = None
    """The rows of the training labels, which may have partitions that the feature rows lack."""
    label_leak_site: CallSite | None = None
    """The site where the label became a feature, if any."""
    is_classifier: bool = False
    is_hand_computed: bool = False
    model_name: str = ""
    """The model's library class, or "" if it is unknown."""
    model_site: CallSite | None = None
    """The site that created or loaded the model."""


class EvaluationPurpose(Enum):
    RESULT = auto()
    MONITORING = auto()
    """Logged by a library during training, like Keras' `validation_data`."""
    SEARCH = auto()
    """The `best_score_` of a parameter search."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A prediction that is compared with labels."""

    prediction: Prediction
    rows: RowSet
    taints: TaintSet
    label_columns: frozenset[SourceColumn]
    scored_at: CallSite
    purpose: EvaluationPurpose = EvaluationPurpose.RESULT

    @property
    def site(self) -> CallSite:
        return self.prediction.site

    @cached_property
    def training_taints(self) -> list[Taint]:
        return self.get_taints(TaintKind.TRAINING)

    @cached_property
    def is_on_training_rows(self) -> bool:
        return any(taint.rows.overlaps(self.rows) for taint in self.training_taints)

    def get_taints(self, *kinds: TaintKind) -> list[Taint]:
        """Return the taints of the given `kinds`, in execution order."""
        taints = (taint for taint in self.taints if taint.kind in kinds)
        return sorted(taints, key=lambda taint: (taint.site.timestamp, taint.kind.value))


@dataclass(frozen=True, slots=True)
class ScoreReport:
    """A reported score, with the taints of the model selection that chose it for reporting."""

    site: CallSite
    evaluation: Evaluation
    selection_taints: TaintSet


@dataclass(frozen=True, slots=True)
class Inconclusive:
    """The reason why an evaluation is not known to be clean.

    In `reason`, the driver replaces `{name}` with the function or variable at `cause`, and
    `{location}` with its location. `cause` defaults to `site`.
    """

    site: CallSite
    reason: str
    help: str = ""
    """The next step for the user. By default, it is to describe the unknown call at `cause`."""
    cause: CallSite | None = None


class StageLink(NamedTuple):
    """A write in one program that another program reads."""

    site: CallSite
    row_sets: tuple[RowSet, ...]
    """The rows of the written tables, or those that the written models were fitted on."""


class RowBinding(NamedTuple):
    """The assignment of a table to a variable, attribute or dict key."""

    name: str
    rows: RowSet
    site: CallSite


@dataclass(slots=True)
class Facts:
    predictions: list[Prediction] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    score_reports: list[ScoreReport] = field(default_factory=list)
    inconclusive_scores: list[Inconclusive] = field(default_factory=list)
    imprecisions: dict[CallSite, Inconclusive] = field(default_factory=dict)
    """The explanation of each site with an imprecision taint, unless it is an unknown call."""
    unknown_calls: dict[CallSite, str] = field(default_factory=dict)
    """The dotted name of the callee at each site that has no catalog entry."""
    receiver_sites: dict[CallSite, CallSite] = field(default_factory=dict)
    """For each method call on an unknown value: the site that starts the chain of calls."""
    wrapper_sites: set[CallSite] = field(default_factory=set)
    """The unknown calls that receive a library object, and may return it in another form."""
    objective_sites: dict[CallSite, CallSite] = field(default_factory=dict)
    """For the definition of a function that an unknown search receives: the site of that search."""
    unhandled_syntax: Inconclusive | None = None
    unlinked_calls: list[Inconclusive] = field(default_factory=list)
    """The calls that compute a score by their name, but are part of no evaluation."""
    unscored_model_call: Inconclusive | None = None
    """A call that suggests an evaluation, for a program in which none is found."""
    selection_evaluations: set[Evaluation] = field(default_factory=set)
    """Evaluations whose scores were used for model selection."""
    selection_scores: dict[CallSite, set[Evaluation]] = field(default_factory=dict)
    """The evaluations that each model selection chooses between."""
    saved_selections: set[Taint] = field(default_factory=set)
    """The taints of the model selections that determine what is written to a file."""
    stage_links: dict[StageLink, None] = field(default_factory=dict)
    row_bindings: list[RowBinding] = field(default_factory=list)
    score_names: list[tuple[str, frozenset[Evaluation]]] = field(default_factory=list)
    """The variable names and keys that scores are stored under."""
    dispersion_evaluations: set[Evaluation] = field(default_factory=set)
    """Repeated evaluations whose dispersion is computed, so their best score is not the result."""
    network_predictions: set[Prediction] = field(default_factory=set)
    consumed_predictions: set[Prediction] = field(default_factory=set)
    """Predictions that are part of training: backpropagated, or used as a feature."""
    main_ended_at: int = 0
    """The timestamp at which the entry module ended. Later facts come from uncalled functions."""
    skipped_call_sites: list[CallSite] = field(default_factory=list)
    has_builtin_estimate: bool = False
    """Whether the code reads a held-out score that a model stores, such as `oob_score_`."""
    time_series_sources: set[DataSource] = field(default_factory=set)
    group_splits: list[tuple[RowSet, Partition]] = field(default_factory=list)
    """Each row set that was split by an explicit group, with the partition of that split."""

    def get_unknown_callee(self, site: CallSite) -> str | None:
        """Return the dotted name of the unknown function at `site`, or of its receiver's class."""
        return self.unknown_calls.get(self.receiver_sites.get(site, site))
