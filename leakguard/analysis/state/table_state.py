"""The abstract contents of a table: its rows, and the lineage and taints of each column."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource, Provenance, SourceColumn
from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, TaintKind, TaintSet

SourceColumnSet = frozenset[SourceColumn]
NO_COLUMNS: SourceColumnSet = frozenset()
POSITIONAL_NAME_PREFIX = "#"
"""The prefix of the name of a column that the code refers to only by position."""


class ColumnState(NamedTuple):
    """The state of one column, or of several that cannot be distinguished."""

    taints: TaintSet = NO_TAINTS
    equivalent_columns: SourceColumnSet = NO_COLUMNS
    """The source columns that this column is a recoding of."""
    input_columns: SourceColumnSet = NO_COLUMNS
    """All source columns that it was computed from, row by row."""
    predictions: frozenset[Prediction] = frozenset()
    compared_labels: SourceColumnSet | None = None
    """The labels that `predictions` were compared with. Reducing the column then gives a score."""
    assigned_at: CallSite | None = None
    fold_taints: frozenset[tuple[RowSet, TaintSet]] = frozenset()
    """For a column that is filled fold by fold: one fold's rows, with the taints of its values."""
    assembled_from: TableState | None = None
    """For a feature vector in one column, as in PySpark: the columns it was assembled from."""
    assigned_constants: frozenset[tuple[RowSet, Hashable]] = frozenset()
    """Its constant value in each subset of a concatenation, as after `train["is_train"] = 1`."""

    @staticmethod
    def from_source_columns(*source_columns: SourceColumn) -> ColumnState:
        return ColumnState(
            equivalent_columns=frozenset(source_columns), input_columns=frozenset(source_columns)
        )

    def add_taints(self, taints: TaintSet) -> ColumnState:
        return self._replace(taints=self.taints | taints) if not taints <= self.taints else self


def merge_columns(columns: Iterable[ColumnState]) -> ColumnState:
    """Merge adjacent columns, or the alternatives for one column, into one state."""
    column_list = list(columns)
    if len(column_list) < 2:
        return column_list[0] if column_list else ColumnState()
    taints, equivalents, inputs, predictions, compared_labels, sites, fold_taints, _, constants = (
        zip(*column_list, strict=True)
    )
    union: Callable[..., frozenset[Any]] = frozenset().union
    return ColumnState(
        union(*taints),
        union(*equivalents),
        union(*inputs),
        union(*predictions),
        next((labels for labels in compared_labels if labels is not None), None),
        next(filter(None, sites), None),
        union(*fold_taints),
        None,
        union(*constants),
    )


class ContainerKind(Enum):
    ARRAY = auto()
    DATA_FRAME = auto()
    COLUMN = auto()
    LIST = auto()
    INDEX = auto()
    """Positions or labels of rows."""
    LABELLED_DATASET = auto()
    """Features and labels in one dataset, as columns "0" and "1"."""
    DATA_LOADER = auto()
    """A loader that yields batches of a labelled dataset."""
    UNKNOWN = auto()
    """An unknown value that the code uses as a table."""


class TableState(NamedTuple):
    rows: RowSet
    container_kind: ContainerKind = ContainerKind.ARRAY
    named_columns: Mapping[str, ColumnState] = MappingProxyType({})
    unnamed_columns: ColumnState | None = None
    """The merged state of the columns with unknown names, or None if there are none."""
    dropped_names: frozenset[str] = frozenset()
    has_open_schema: bool = False
    """Whether `unnamed_columns` still includes all remaining columns of the source."""
    single_row_since: int = 0
    """For a single row: the start timestamp of the loop over the rows. Otherwise 0."""
    is_transposed: bool = False
    is_index_reset: bool = False
    is_group_aggregate: bool = False
    """Whether it has one row for each group of another table."""
    is_tensor: bool = False
    """Whether it is a batch, a graph or a network's output, as `transfer.tensors` describes."""
    mask_partitions: tuple[Partition, ...] = ()
    """For a boolean mask: the partition that it selects, then any partitions that this implies."""

    @staticmethod
    def from_rows(rows: RowSet, container_kind: ContainerKind = ContainerKind.ARRAY) -> TableState:
        return TableState(
            rows,
            container_kind,
            unnamed_columns=ColumnState.from_source_columns(SourceColumn(rows.source, None)),
            has_open_schema=True,
        )

    @property
    def columns(self) -> list[ColumnState]:
        return (
            [*self.named_columns.values(), self.unnamed_columns]
            if self.unnamed_columns
            else [*self.named_columns.values()]
        )

    @property
    def merged_column(self) -> ColumnState:
        return (
            merge_columns(self.columns)
            if self.named_columns
            else self.unnamed_columns or ColumnState()
        )

    @property
    def is_synthetic(self) -> bool:
        return self.rows.source.provenance in (Provenance.SYNTHETIC, Provenance.ROW_INDICES)

    @property
    def open_schema_sources(self) -> list[DataSource]:
        """The sources whose unnamed columns are all still present."""
        source_columns = (
            self.unnamed_columns.equivalent_columns
            if self.unnamed_columns and self.has_open_schema
            else ()
        )
        return [
            source_column.source for source_column in source_columns if source_column.name is None
        ]

    def get_column(self, name: str) -> ColumnState:
        if name in self.named_columns:
            return self.named_columns[name]
        unnamed = self.unnamed_columns or self.merged_column
        source_columns = self.create_source_columns(name) | {
            SourceColumn(source, name) for source in self.open_schema_sources
        }
        return unnamed._replace(equivalent_columns=source_columns, input_columns=source_columns)

    def replace_columns(
        self, column: ColumnState, container_kind: ContainerKind = ContainerKind.COLUMN
    ) -> TableState:
        """Return a table with the same rows and `column` as its only contents."""
        return self._replace(
            container_kind=container_kind,
            named_columns={},
            unnamed_columns=column,
            has_open_schema=False,
            is_transposed=False,
            mask_partitions=(),
        )

    def map_columns(self, transform: Callable[[ColumnState], ColumnState]) -> TableState:
        named = {name: transform(column) for name, column in self.named_columns.items()}
        return self._replace(
            named_columns=named,
            unnamed_columns=self.unnamed_columns and transform(self.unnamed_columns),
            mask_partitions=(),
        )

    def create_source_columns(self, identity: str | int) -> SourceColumnSet:
        return frozenset(SourceColumn(subset.source, identity) for subset in self.rows.subsets)

    def keep_columns(self, names: Iterable[str]) -> TableState:
        named = {name: self.get_column(name) for name in names}
        return self._replace(
            named_columns=named, unnamed_columns=None, dropped_names=frozenset(), mask_partitions=()
        )

    def remove_columns(self, names: Iterable[str]) -> TableState:
        removed_names = frozenset(names)
        named = {
            name: column for name, column in self.named_columns.items() if name not in removed_names
        }
        unnamed = self.unnamed_columns
        if unnamed and not removed_names <= self.named_columns.keys():
            # The removed column may be any of those that were merged into `unnamed_columns`.
            unnamed = unnamed._replace(
                input_columns=frozenset(
                    source_column
                    for source_column in unnamed.input_columns
                    if source_column.name is None
                )
            )
        return self._replace(
            named_columns=named,
            unnamed_columns=unnamed,
            dropped_names=self.dropped_names | removed_names,
        )

    def set_column(self, name: str, column: ColumnState) -> TableState:
        return self._replace(named_columns={**self.named_columns, name: column})

    def widen_columns(self, identity: int) -> TableState:
        """Return the table after the removal of unknown columns.

        Any taint may remain, but no source column definitely does.
        """

        def widen_column(column: ColumnState) -> ColumnState:
            # A look-ahead column is usually the label, which such a selection excludes.
            taints = frozenset(
                taint for taint in column.taints if taint.kind is not TaintKind.LOOKAHEAD
            )
            return column._replace(
                taints=taints, input_columns=self.create_source_columns(identity)
            )

        state = self.map_columns(widen_column)
        return state._replace(
            unnamed_columns=state.unnamed_columns
            and state.unnamed_columns._replace(
                equivalent_columns=self.create_source_columns(identity)
            )
        )

    def select_unknown_columns(self, identity: int) -> TableState:
        """Return a selection of columns by position or by unknown names."""
        return self._replace(named_columns={}, unnamed_columns=self.merged_column).widen_columns(
            identity
        )

    def add_taints(self, taints: TaintSet) -> TableState:
        return self.map_columns(lambda column: column.add_taints(taints)) if taints else self

    def replace_rows(self, rows: RowSet) -> TableState:
        return self._replace(rows=rows, is_index_reset=False)


def merge_table_states(rows: RowSet, states: list[TableState]) -> TableState:
    """Merge tables with the same columns, which are concatenated by row or are alternatives."""
    first = states[0]
    named = dict(first.named_columns)
    differing_names = {
        name: None
        for state in states[1:]
        for left, right in ((first, state), (state, first))
        for name, column in left.named_columns.items()
        if right.named_columns.get(name) is not column
    }
    for name in differing_names:
        states_with_column = [
            state for state in states if name in state.named_columns or state.unnamed_columns
        ]
        named[name] = merge_columns(state.get_column(name) for state in states_with_column)
        if any(name in state.dropped_names and name not in state.named_columns for state in states):
            del named[name]
    unnamed = [state.unnamed_columns for state in states if state.unnamed_columns]
    dropped_names = frozenset().union(*(state.dropped_names for state in states))
    return first._replace(
        rows=rows,
        named_columns=named,
        unnamed_columns=merge_columns(unnamed) if unnamed else None,
        dropped_names=dropped_names,
    )
