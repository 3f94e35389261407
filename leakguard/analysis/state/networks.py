"""What the interpreter records about neural networks, their batches and their losses."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource, SourceColumn
from leakguard.analysis.domain.facts import Evaluation, Prediction
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.table_state import SourceColumnSet, TableState
from leakguard.analysis.state.values import (
    AbstractValue,
    DictValue,
    EstimatorValue,
    InstanceValue,
    LexicalScope,
    TableValue,
)


@dataclass(slots=True)
class NetworkState:
    has_networks: bool = False
    construction_depth: int = 0
    """The number of networks whose `__init__` is being interpreted."""
    has_tensors: bool = False
    graph_sources: set[DataSource] = field(default_factory=set)
    graph_labels: set[SourceColumn] = field(default_factory=set)
    assigned_fields: dict[TableValue, DictValue] = field(default_factory=dict)
    """The attributes and items that the program assigned on a batch or a graph."""
    datasets: dict[InstanceValue, tuple[Hashable, TableState]] = field(default_factory=dict)
    """For each data set instance: its attributes when it was last converted, and the result."""
    upstream_predictions: dict[Prediction, frozenset[Prediction]] = field(default_factory=dict)
    """The outputs of other networks that were the input of a prediction."""
    loss_rows: dict[Prediction, RowSet] = field(default_factory=dict)
    """The rows on which a prediction's loss was backpropagated."""
    unlabelled_losses: set[Evaluation] = field(default_factory=set)
    possible_losses: set[SourceColumnSet] = field(default_factory=set)
    """The outputs of networks that may have received the labels and returned a loss."""
    forward_sites: list[CallSite] = field(default_factory=list)
    """The calls whose `forward` methods are being interpreted, outermost first."""
    first_uses: dict[SourceColumn, CallSite] = field(default_factory=dict)
    """Where the current `forward` first passes a field to a layer or combines it with another."""
    extra_inputs: dict[Prediction, dict[SourceColumn, CallSite]] = field(default_factory=dict)
    """The first uses of the fields, other than the first argument, that reach a prediction."""
    pending_losses: tuple[LexicalScope, list[Evaluation]] | None = None
    """Losses differentiated in evaluation mode. They train only if that scope calls `step`."""
    logged_scores: dict[object, AbstractValue] = field(default_factory=dict)
    """The values that Lightning modules logged, by name."""
    session: EstimatorValue | None = None
    """The latest TensorFlow 1 session."""
