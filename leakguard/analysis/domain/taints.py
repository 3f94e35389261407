"""Taints: what a value has learnt, and from which rows."""

from dataclasses import dataclass, field
from enum import Enum, auto

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import SourceColumn
from leakguard.analysis.domain.row_sets import RowSet


class TaintKind(Enum):
    STATISTIC = auto()
    PROJECTION = auto()
    """A statistic that the features are multiplied by."""
    VOCABULARY = auto()
    ONE_HOT_ENCODING = auto()
    """One column for each category."""
    FEATURE_SCREENING = auto()
    """A choice of columns. The taint's `related_columns` shows whether labels were used."""
    FEATURE_SELECTION = auto()
    TARGET_ENCODING = auto()
    ROW_SELECTION = auto()
    """A choice of rows by how well their labels agree with their features."""
    UNKNOWN_FIT = auto()
    """A fit that the catalog does not describe."""
    IMPRECISION = auto()
    """A step that the analysis cannot follow, which may have learnt anything from the rows."""
    TRAINING = auto()
    CROSS_FOLD_TRAINING = auto()
    """Training that a model retains from the other folds of a loop."""
    PARAMETER_SEARCH = auto()
    MODEL_SELECTION = auto()
    EARLY_STOPPING = auto()
    LOOKBACK = auto()
    """A lag or trailing window: evidence of a time series."""
    LOOKAHEAD = auto()
    SMOOTHING = auto()
    """A use of both earlier and later rows, which is a leak only in a time series."""


MODEL_SELECTION_KINDS = (
    TaintKind.PARAMETER_SEARCH,
    TaintKind.MODEL_SELECTION,
    TaintKind.EARLY_STOPPING,
)
TEMPORAL_KINDS = (TaintKind.LOOKBACK, TaintKind.LOOKAHEAD, TaintKind.SMOOTHING)


@dataclass(frozen=True, slots=True)
class Taint:
    kind: TaintKind
    site: CallSite
    rows: RowSet
    related_columns: frozenset[SourceColumn] = frozenset()
    """The columns that were related to each other. The label is identified only at a model fit."""
    input_columns: frozenset[SourceColumn] = field(default=frozenset(), compare=False)
    applied_at: CallSite | None = field(default=None, compare=False)


TaintSet = frozenset[Taint]
NO_TAINTS: TaintSet = frozenset()
