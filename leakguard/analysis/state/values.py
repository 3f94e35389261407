"""The abstract values. Those with identity are mutated only through the heap."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.taints import NO_TAINTS, TaintSet
from leakguard.analysis.state.table_state import (
    NO_COLUMNS,
    ColumnState,
    SourceColumnSet,
    TableState,
)
from leakguard.catalog import Entry

if TYPE_CHECKING:
    import libcst

    from leakguard.parsing import ParsedCell, SourceFile


_MAX_EXACT_ITEMS = 1_000
_MAX_ITEMS_PER_END = 10


class AbstractValue:
    """The base class of all results of evaluating an expression."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Constant(AbstractValue):
    value: Hashable


NONE, TRUE, FALSE = Constant(None), Constant(True), Constant(False)


@dataclass(frozen=True, slots=True)
class SymbolicNumber(AbstractValue):
    """A count or position that depends on symbols."""

    polynomial: Polynomial


@dataclass(frozen=True, slots=True)
class SymbolicString(AbstractValue):
    """A string or path with unknown parts. Equal keys mean equal text."""

    key: int


@dataclass(frozen=True, slots=True)
class RangeValue(AbstractValue):
    start: Polynomial
    stop: Polynomial
    step: Polynomial


@dataclass(frozen=True, slots=True)
class SliceValue(AbstractValue):
    start: AbstractValue
    stop: AbstractValue
    step: AbstractValue = NONE

    @property
    def is_unbounded(self) -> bool:
        return self.start == NONE and self.stop == NONE


@dataclass(frozen=True, slots=True, eq=False)
class Statistic(AbstractValue):
    """A value computed across rows: a statistic, a ranking, a selection or a score."""

    taints: TaintSet = NO_TAINTS
    scores: frozenset[Evaluation] = frozenset()
    is_sorted: bool = False
    is_comparison: bool = False
    """Whether it is a comparison of two scores, so that branching on it is model selection."""
    source_table: TableState | None = None
    """For an association matrix: the table it was computed from, to resolve column names."""
    scores_by_column: Mapping[object, frozenset[Evaluation]] | None = None
    """For a table of results: the scores in each column. The key None has the sort scores."""


@dataclass(eq=False)
class ColumnNames(AbstractValue):
    """The column names of a table whose schema is not fully known."""

    created_at: int
    table_state: TableState


class UnknownValue(AbstractValue):
    """A value of unknown type, which is refined when the code uses it as a table or estimator."""

    def __init__(
        self,
        site: CallSite,
        inputs: tuple[AbstractValue, ...] = (),
        member_of: tuple[UnknownValue, str] | None = None,
        provenance: Provenance = Provenance.DATA,
    ) -> None:
        self.site = site
        self.inputs = inputs
        self.member_of = member_of
        self.provenance = provenance
        self.is_empty_container = False
        """Whether it is an array or data frame that was allocated empty, to be filled later."""
        self.members: dict[str, AbstractValue] = {}
        self.refined_value: AbstractValue | None = None

    @property
    def is_parameter(self) -> bool:
        return self.provenance is Provenance.PARAMETER

    @property
    def created_at(self) -> int:
        return self.site.timestamp


@dataclass(eq=False)
class TableValue(AbstractValue):
    """An array, data frame, tensor or dataset."""

    created_at: int
    state: TableState
    view_of: tuple[TableValue, AbstractValue] | None = None
    """The table and key that it was read from, for `df[key].fillna(0, inplace=True)`."""


class SequenceItems(NamedTuple):
    values: tuple[AbstractValue, ...] = ()
    is_exact: bool = True
    """False if `values` only summarises the contents, as after appending in a loop."""
    taints: TaintSet = NO_TAINTS
    is_sorted: bool = False

    def add_unordered_item(self, value: AbstractValue) -> SequenceItems:
        """Return the items with `value` inserted at an unknown index."""
        return self._replace(values=(*self.values, value), is_exact=False).widen_items()

    def widen_items(self) -> SequenceItems:
        """Return the items, with a long list summarised by its first and last values."""
        values = self.values
        is_short = len(values) <= (_MAX_EXACT_ITEMS if self.is_exact else 2 * _MAX_ITEMS_PER_END)
        if is_short or (len(values) <= _MAX_EXACT_ITEMS and type(values[-1]) is Constant):
            return self
        end_values = values[:_MAX_ITEMS_PER_END] + values[-_MAX_ITEMS_PER_END:]
        return self._replace(values=end_values, is_exact=False)


@dataclass(eq=False)
class SequenceValue(AbstractValue):
    """A list, tuple or set."""

    created_at: int
    items: SequenceItems


@dataclass(eq=False)
class DictValue(AbstractValue):
    """A dict. Entries with non-constant keys are in `unknown_key_items`, as key-value pairs."""

    created_at: int
    entries: dict[Hashable, AbstractValue] = field(default_factory=dict)
    unknown_key_items: SequenceItems = field(default_factory=SequenceItems)
    default_factory: AbstractValue | None = None
    """The callable that creates a missing value, as in a `defaultdict`."""


@dataclass(frozen=True, slots=True, eq=False)
class ZipValue(AbstractValue):
    """The result of `zip` or `enumerate`."""

    COUNTER: ClassVar[AbstractValue] = AbstractValue()
    iterables: tuple[AbstractValue, ...]


@dataclass(frozen=True, slots=True)
class UnionValue(AbstractValue):
    """One of several objects, depending on a branch or a selection."""

    alternatives: tuple[AbstractValue, ...]


@dataclass(frozen=True, slots=True)
class ExternalSymbol(AbstractValue):
    """A module, class or function outside the project, by its dotted name."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class BoundMethod(AbstractValue):
    receiver: AbstractValue
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class PartialFunction(AbstractValue):
    """A callable with bound leading arguments: a bound method or a `functools.partial`."""

    function: AbstractValue
    args: tuple[AbstractValue, ...]
    kwargs: dict[str, AbstractValue] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class TableIndexer(AbstractValue):
    """`table.loc` or `table.iloc`."""

    table: TableValue
    is_positional: bool


@dataclass(frozen=True, slots=True, eq=False)
class GroupedTable(AbstractValue):
    """The result of `groupby` on a table."""

    table_state: TableState
    key_column: ColumnState
    has_selected_columns: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class WindowedTable(AbstractValue):
    """The result of `rolling` or a similar method. Any aggregation returns `table_state`."""

    table_state: TableState


@dataclass(frozen=True, slots=True, eq=False)
class ColumnExpression(AbstractValue):
    """A polars or PySpark column expression, which is evaluated later on a data frame."""

    name: str | None
    evaluator: Callable[[AbstractValue], AbstractValue]


@dataclass(frozen=True, slots=True, eq=False)
class SymbolicFolds(AbstractValue):
    """The folds of a splitter, represented by the held-out partition of one symbolic fold."""

    held_out_partition: Partition
    chunked_table: TableState | None = None
    """Set if the folds are the held-out chunks of this table, not pairs of indices."""


class CrossValidationRun(NamedTuple):
    """The inputs of a search, from which its scores are computed when the code reads them."""

    estimator: AbstractValue
    features: TableState
    labels: TableState | None
    held_out_partition: Partition


class EstimatorState(NamedTuple):
    """The fitted state of an estimator."""

    fit_taints: TaintSet = NO_TAINTS
    selection_taints: TaintSet = NO_TAINTS
    """The taints of the selections that determined its parameters, which survive a refit."""
    initialised_at: int = 0
    """The timestamp at which it was created or last reset."""
    label_columns: SourceColumnSet = NO_COLUMNS
    label_table: TableState | None = None
    label_leak_site: CallSite | None = None
    best_result: AbstractValue | None = None
    """A search's refitted best candidate, or a study's best value."""
    search_run: CrossValidationRun | None = None


@dataclass(eq=False)
class EstimatorValue(AbstractValue):
    """A library object that the catalog describes: a model, a splitter, a callback."""

    created_at: int
    entry: Entry
    name: str
    args: tuple[AbstractValue, ...]
    params: dict[str, AbstractValue]
    state: EstimatorState
    site: CallSite | None = None


@dataclass(frozen=True, slots=True, eq=False)
class SourceUnit:
    """One top-level statement, with the cell and the file that contain it."""

    source: SourceFile
    cell: ParsedCell
    statement: libcst.CSTNode


@dataclass(eq=False)
class LexicalScope:
    created_at: int
    parent: LexicalScope | None = None
    bindings: dict[str, AbstractValue] = field(default_factory=dict)
    nonlocal_scopes: dict[str, LexicalScope] = field(default_factory=dict)
    """The scope that binds each `global` or `nonlocal` name."""
    star_imports: list[AbstractValue] = field(default_factory=list)

    def iter_scope_chain(self) -> Iterator[LexicalScope]:
        scope: LexicalScope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


@dataclass(eq=False)
class ModuleValue(AbstractValue):
    """A module of the project. It is executed when one of its names is first needed."""

    source: SourceFile
    name: str
    scope: LexicalScope | None = None


@dataclass(slots=True, eq=False)
class DeferredImport(AbstractValue):
    """An imported module or name. The module is not parsed until the import is used."""

    importer: SourceFile
    module_name: str
    level: int = 0
    name: str | None = None
    resolved_value: AbstractValue | None = None
    """The resolved module, or the external symbol if the import is from a library."""


@dataclass(frozen=True, slots=True, eq=False)
class FunctionValue(AbstractValue):
    node: libcst.FunctionDef | libcst.Lambda
    unit: SourceUnit
    scope: LexicalScope
    defaults: dict[str, AbstractValue]
    decorators: frozenset[str] = frozenset()


@dataclass(eq=False)
class ClassValue(AbstractValue):
    bases: tuple[AbstractValue, ...]
    scope: LexicalScope
    field_names: tuple[str, ...] = ()
    """The annotated names, which a dataclass takes as arguments."""

    @cached_property
    def mro(self) -> list[ClassValue]:
        ancestors = (
            ancestor for base in self.bases if isinstance(base, ClassValue) for ancestor in base.mro
        )
        return [self, *dict.fromkeys(ancestors)]


@dataclass(eq=False)
class InstanceValue(AbstractValue):
    created_at: int
    class_value: ClassValue
    attributes: dict[str, AbstractValue] = field(default_factory=dict)
    base_estimator: EstimatorValue | None = None
    """The state of its library base class, as for a subclass of `torch.nn.Module`."""
    site: CallSite | None = None
    constructor_arguments: Mapping[int | str, AbstractValue] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class SuperProxy(AbstractValue):
    instance: InstanceValue
    current_class: ClassValue
