"""The state of one abstract interpretation, and the operations that all handlers share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import DataSource, Provenance, SourceColumn
from leakguard.analysis.domain.facts import Evaluation, Facts, Prediction
from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, Taint, TaintKind, TaintSet
from leakguard.analysis.state.heap import Heap
from leakguard.analysis.state.networks import NetworkState
from leakguard.analysis.state.programs import (
    AmbiguousWriters,
    FrameworkState,
    StageOutput,
    StageState,
)
from leakguard.analysis.state.table_state import (
    NO_COLUMNS,
    ContainerKind,
    SourceColumnSet,
    TableState,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    ClassValue,
    DictValue,
    EstimatorValue,
    FunctionValue,
    InstanceValue,
    LexicalScope,
    ModuleValue,
    RangeValue,
    SequenceItems,
    SequenceValue,
    SourceUnit,
    TableValue,
    UnknownValue,
)
from leakguard.catalog import Catalog
from leakguard.project.paths import PathPattern

if TYPE_CHECKING:
    import libcst

    from leakguard.parsing import SourceFile
    from leakguard.project import ModuleLoader


@dataclass(slots=True)
class CallFrame:
    """The frame of a module, class body or function that is being executed."""

    unit: SourceUnit
    scope: LexicalScope
    caller: CallSite | None = None
    receiver: tuple[InstanceValue, ClassValue] | None = None
    return_values: list[AbstractValue] = field(default_factory=list)
    yielded_values: SequenceValue | None = None
    is_class_body: bool = False


@dataclass(slots=True, eq=False)
class LoopState:
    """The state of a loop that is being executed."""

    started_at: int
    is_symbolic: bool = True
    iteration: int = 0
    iteration_started_at: int = 0
    is_over_rows: bool = False
    is_over_folds: bool = False
    is_over_batches: bool = False
    is_over_segments: bool = False
    """Whether it iterates over the segments of one row, such as the sentences of a document."""
    trained_models: list[EstimatorValue] = field(default_factory=list)
    exit_taints: TaintSet = NO_TAINTS


@dataclass(frozen=True, slots=True)
class InductionVariable:
    """The offset of a `range` loop's variable from the start of the range."""

    loop: LoopState
    loop_range: RangeValue


@dataclass(frozen=True, slots=True)
class IterationVector:
    """The active loops and their iteration numbers, which identify a score's candidate."""

    iterations: tuple[tuple[LoopState, int], ...]
    is_curve: bool


@dataclass(slots=True)
class ModuleRegistry:
    """The modules of the program."""

    entry_source: SourceFile
    loader: ModuleLoader
    by_path: dict[str, ModuleValue] = field(default_factory=dict)
    resolving_names: set[tuple[ModuleValue, str]] = field(default_factory=set)
    """The imported names whose resolution is in progress, which stops circular imports."""


@dataclass(slots=True)
class ControlState:
    """The enclosing loops and branches."""

    loop_stack: list[LoopState] = field(default_factory=list)
    is_second_iteration: bool = False
    """Whether a loop body is being rerun to propagate loop-carried state."""
    unroll_factor: int = 1
    taints: TaintSet = NO_TAINTS
    """The taints of the enclosing branch conditions."""
    path_conditions: list[tuple[int, Partition]] = field(default_factory=list)
    """For each enclosing branch, its timestamp and the partition it applies to a loop's rows."""
    induction_variables: dict[int, InductionVariable] = field(default_factory=dict)
    iteration_vectors: dict[Evaluation, IterationVector] = field(default_factory=dict)


@dataclass(slots=True)
class CallState:
    """The active calls, and the counters of the analysis budget."""

    stack: list[object] = field(default_factory=list)
    counts: Counter[object] = field(default_factory=Counter)
    skipped_functions: set[object] = field(default_factory=set)
    model_calls: dict[libcst.Call, tuple[CallSite, bool]] = field(default_factory=dict)
    """The reached calls whose names have a `CallRole`, and whether the effect of each is known."""
    discarded_node: object = None
    """The expression of the last expression statement, which can only act through side effects."""
    has_data_evidence: bool = False
    imported_step_count: int = 0
    pending_definitions: list[FunctionValue | ClassValue] = field(default_factory=list)
    """The definitions to interpret after the entry module, if nothing calls them."""


@dataclass(frozen=True, slots=True)
class ProgramOption:
    """A command-line option, an environment variable or a configuration value."""

    name: str
    default: AbstractValue | None


@dataclass(frozen=True, slots=True)
class FileWrite:
    pattern: PathPattern
    value: AbstractValue
    site: CallSite


@dataclass(slots=True)
class StorageState:
    """The files that the program writes, and the data sources that it reads."""

    written_files: DictValue = field(default_factory=lambda: DictValue(created_at=0))
    data_sources: dict[Hashable, DataSource] = field(default_factory=dict)
    library_globals: DictValue = field(default_factory=lambda: DictValue(created_at=0))
    """The global state of libraries, such as a random generator or the current experiment."""
    file_writes: dict[Hashable, FileWrite] = field(default_factory=dict)
    """The last write to each key of `written_files`, including writes that were rolled back."""
    string_parts: dict[AbstractValue, Sequence[AbstractValue]] = field(default_factory=dict)
    """The values that each string with unknown parts was concatenated from."""
    derived_paths: dict[tuple[AbstractValue, str], AbstractValue] = field(default_factory=dict)
    """The `parent`, `name` and `stem` of unknown paths."""
    options: dict[AbstractValue, ProgramOption] = field(default_factory=dict)


@dataclass(slots=True)
class IdiomEvidence:
    """What one step of a multi-step idiom records for a later step."""

    prediction_inputs: dict[Prediction, tuple[EstimatorValue, TableState]] = field(
        default_factory=dict
    )
    keras_models_by_input: dict[AbstractValue | None, EstimatorValue] = field(default_factory=dict)
    """The last Keras model that was built on each input layer."""
    fold_id_columns: set[SourceColumn] = field(default_factory=set)
    """The columns that store the subset or fold to which each row was assigned."""
    cumulative_column_inputs: dict[SourceColumnSet, SourceColumnSet] = field(default_factory=dict)
    first_extremum_names: dict[frozenset[Evaluation], str] = field(default_factory=dict)
    date_column_names: set[object] = field(default_factory=set)
    """The names of the columns that the code parses as dates."""
    row_length_symbols: set[int] = field(default_factory=set)
    """The symbols that denote the length of one row, such as a document's token count."""


class Context(ABC):
    current_frame: CallFrame
    current_node: libcst.CSTNode

    def __init__(self, entry: SourceFile, module_loader: ModuleLoader, catalog: Catalog) -> None:
        self.catalog = catalog
        self.facts = Facts()
        self.heap = Heap()
        self.modules = ModuleRegistry(entry, module_loader)
        self.control = ControlState()
        self.calls = CallState()
        self.storage = StorageState()
        self.stages = StageState()
        self.frameworks = FrameworkState()
        self.idioms = IdiomEvidence()
        self.networks = NetworkState()
        self._last_timestamp = 0
        self._interned_keys: dict[Hashable, int] = {}

    @abstractmethod
    def execute_program(self, *, has_uncalled_functions: bool = True) -> None: ...

    @abstractmethod
    def load_stage_output(self, path: AbstractValue) -> StageOutput | AmbiguousWriters | None:
        """Return what another program writes to `path`, or None if no program does."""

    @abstractmethod
    def evaluate_expression(self, node: libcst.BaseExpression) -> AbstractValue: ...

    @abstractmethod
    def evaluate_subscript_key(self, node: libcst.Subscript) -> AbstractValue: ...

    @abstractmethod
    def execute_statements(self, statements: Sequence[libcst.CSTNode]) -> None: ...

    @abstractmethod
    def call_value(
        self,
        callee: AbstractValue,
        args: Sequence[AbstractValue],
        kwargs: Mapping[str, AbstractValue] | None = None,
    ) -> AbstractValue: ...

    @abstractmethod
    def get_attribute(self, value: AbstractValue, name: str) -> AbstractValue: ...

    @abstractmethod
    def get_method(self, value: AbstractValue, name: str) -> AbstractValue:
        """Return the attribute `name` of `value` for use as a callee."""

    @abstractmethod
    def get_item(self, value: AbstractValue, key: AbstractValue) -> AbstractValue: ...

    @abstractmethod
    def get_elements(self, value: AbstractValue, loop: LoopState) -> SequenceItems:
        """Return the elements that `loop` receives when it iterates over `value`."""

    def call_method(
        self, receiver: AbstractValue, name: str, /, *args: AbstractValue, **kwargs: AbstractValue
    ) -> AbstractValue:
        return self.call_value(self.get_method(receiver, name), args, kwargs)

    @contextmanager
    def enter_frame(self, frame: CallFrame) -> Iterator[None]:
        outer_frame, outer_node = self.current_frame, self.current_node
        self.current_frame = frame
        try:
            yield
        finally:
            self.current_frame, self.current_node = outer_frame, outer_node

    @contextmanager
    def enter_loop(self, loop: LoopState | None = None) -> Iterator[None]:
        """Execute the body as an iteration of `loop`, or of an implicit loop, as in a library."""
        self.control.loop_stack.append(loop or LoopState(self.next_timestamp()))
        try:
            yield
        finally:
            self.control.loop_stack.pop()

    @contextmanager
    def enter_call_site(self, site: CallSite) -> Iterator[None]:
        """Execute a deferred operation as if at `site`, which requested it."""
        with self.enter_frame(
            CallFrame(cast("SourceUnit", site.unit), self.current_frame.scope, site.caller)
        ):
            self.current_node = cast("libcst.CSTNode", site.node)
            yield

    @contextmanager
    def suspend_control_state(self) -> Iterator[None]:
        """Execute code, such as a module, independently of the enclosing loops and branches."""
        control = self.control
        loop_stack, is_second_iteration = control.loop_stack, control.is_second_iteration
        unroll_factor, taints = control.unroll_factor, control.taints
        control.loop_stack, control.is_second_iteration = [], False
        control.unroll_factor, control.taints = 1, NO_TAINTS
        try:
            yield
        finally:
            control.loop_stack, control.is_second_iteration = loop_stack, is_second_iteration
            control.unroll_factor, control.taints = unroll_factor, taints

    def next_timestamp(self) -> int:
        self._last_timestamp += 1
        return self._last_timestamp

    def intern_key(self, *identity: Hashable) -> int:
        """Return an integer that is the same for every call with an equal `identity`."""
        if identity not in self._interned_keys:
            self._interned_keys[identity] = self.next_timestamp()
        return self._interned_keys[identity]

    @property
    def current_site(self) -> CallSite:
        return CallSite(
            self.current_node,
            self.current_frame.unit,
            self.next_timestamp(),
            self.current_frame.caller,
        )

    def create_unknown(self, *inputs: AbstractValue) -> UnknownValue:
        return UnknownValue(self.current_site, inputs)

    def create_table(self, state: TableState) -> TableValue:
        return TableValue(self.next_timestamp(), state)

    def create_source_table(
        self,
        provenance: Provenance = Provenance.DATA,
        container_kind: ContainerKind = ContainerKind.ARRAY,
        row_count: Polynomial | None = None,
    ) -> TableValue:
        return self.create_table(
            TableState.from_rows(
                RowSet.from_source(DataSource(self.current_site, provenance, row_count)),
                container_kind,
            )
        )

    def create_sequence(
        self, values: Iterable[AbstractValue], is_exact: bool = True
    ) -> SequenceValue:
        return SequenceValue(self.next_timestamp(), SequenceItems(tuple(values), is_exact))

    def create_dict(self, entries: Mapping[str, AbstractValue]) -> DictValue:
        return DictValue(self.next_timestamp(), dict(entries.items()))

    def create_taints(
        self, kind: TaintKind, rows: RowSet, related_columns: SourceColumnSet = NO_COLUMNS
    ) -> TaintSet:
        return frozenset({Taint(kind, self.current_site, rows, related_columns)})
