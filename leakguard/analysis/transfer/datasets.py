"""The rows of a user-defined data set: any object with `__getitem__` or `__iter__`."""

from collections.abc import Callable, Hashable

from leakguard.analysis.domain.data_sources import DataSource, Provenance
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.polynomials import ONE, ZERO, Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context, InductionVariable, LoopState
from leakguard.analysis.state.inspection import (
    collect_taints,
    find_tables,
    get_constant,
    get_identity_key,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    FALSE,
    AbstractValue,
    Constant,
    InstanceValue,
    RangeValue,
    SymbolicNumber,
    SymbolicString,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.positions import (
    accumulate_loop_rows,
    get_row_count,
    is_row_indices,
    to_polynomial,
)
from leakguard.catalog.networks import SPLIT_WORDS

TableConverter = Callable[[AbstractValue], TableState | None]

_SELECTING_KINDS = (PartitionKind.POSITION, PartitionKind.MASK, PartitionKind.WINDOWING)


def has_member(instance: InstanceValue, name: str) -> bool:
    return any(name in cls.scope.bindings for cls in instance.class_value.mro)


def is_dataset(instance: InstanceValue) -> bool:
    return has_member(instance, "__getitem__") or has_member(instance, "__iter__")


def convert_dataset(
    context: Context, instance: InstanceValue, convert_value: TableConverter
) -> TableState:
    """Return the rows that `instance` yields, or rows of its own if those cannot be followed."""
    attributes = tuple(
        (value, value.state.rows if isinstance(value, TableValue) else None)
        for value in instance.attributes.values()
    )
    cached = context.networks.datasets.get(instance)
    if cached and cached[0] == attributes:
        return cached[1]
    # A method that uses the data set itself, such as `len(self)`, must not convert it again.
    context.networks.datasets[instance] = attributes, _create_own_rows(context, instance)
    context.networks.has_tensors, started_at = True, context.next_timestamp()
    with context.suspend_control_state():
        state = _follow_items(context, instance, convert_value)
    if state and _is_opaque(instance, state.rows):
        state = None
    if state:
        # Stacking the items to count or index them repeats no row.
        duplications = [
            partition
            for partition in state.rows.partitions
            if partition.kind is PartitionKind.DUPLICATION
            and partition.split
            and partition.split.site.timestamp > started_at
        ]
        state = state.replace_rows(state.rows.remove_partitions(duplications))
    state = (state or _create_own_rows(context, instance))._replace(
        container_kind=ContainerKind.LABELLED_DATASET, single_row_since=0, is_tensor=False
    )
    context.networks.datasets[instance] = attributes, state
    return state


def _follow_items(
    context: Context, instance: InstanceValue, convert_value: TableConverter
) -> TableState | None:
    loop, symbol = LoopState(context.next_timestamp(), is_over_rows=True), context.next_timestamp()
    length = to_polynomial(context, _call_either(context, instance, "__len__", "len"))
    context.control.induction_variables[symbol] = InductionVariable(
        loop, RangeValue(ZERO, length, ONE)
    )
    if has_member(instance, "__iter__") and not has_member(instance, "__getitem__"):
        iterator = context.call_method(instance, "__iter__")
        item = (
            context.call_method(instance, "__next__")
            if iterator is instance
            else (*context.get_elements(iterator, loop).values, Constant(None))[0]
        )
    else:
        index = SymbolicNumber(Polynomial.from_symbol(symbol))
        item = _call_either(context, instance, "__getitem__", "get", index)
    item_state = convert_value(item)
    if item_state:
        item_state = item_state.replace_rows(accumulate_loop_rows(context, item_state.rows))
        is_windowed = item_state.rows.subsets[0].has_partition_kind(PartitionKind.WINDOWING)
        if is_windowed or _has_length(context, instance, item_state.rows, length):
            return item_state
    # The items may come from lookup tables, with keys in the attribute that `__len__` counts.
    for value in list(instance.attributes.values()):
        state = convert_value(value) if find_tables(value) else None
        if state is None or is_row_indices(state.rows):
            continue
        rows = accumulate_loop_rows(context, state.rows)
        is_same_source = item_state and item_state.rows.source is rows.source
        if _has_length(context, instance, rows, length, is_exact=bool(is_same_source)):
            taints = collect_taints(item) | state.merged_column.taints
            return TableState.from_rows(rows).add_taints(taints)
    return item_state if item_state and _is_selection(context, instance, item_state.rows) else None


def _is_opaque(instance: InstanceValue, rows: RowSet) -> bool:
    """Return whether `instance` reads `rows` itself, and selects them in an unknown way."""
    kinds = {partition.kind for partition in rows.partitions}
    return (
        rows.source.site.timestamp > instance.created_at
        and PartitionKind.RANDOM not in kinds
        and not kinds.isdisjoint((PartitionKind.UNKNOWN_SUBSET, PartitionKind.OPAQUE_CALL))
    )


def _call_either(
    context: Context, instance: InstanceValue, name: str, fallback: str, *args: AbstractValue
) -> AbstractValue:
    """Call the method `name`, or `fallback`, which is its name in a PyG data set."""
    for method in (name, fallback):
        if has_member(instance, method):
            return context.call_method(instance, method, *args)
    return context.create_unknown()


def _has_length(
    context: Context,
    instance: InstanceValue,
    rows: RowSet,
    length: Polynomial,
    is_exact: bool = False,
) -> bool:
    """Return whether `rows` are known data, and the data set's `length` is their count."""
    is_argument = rows.source.site.timestamp < instance.created_at
    if not is_argument and not is_catalogued_source(context, rows.source):
        return False
    row_count = get_row_count(context, rows)
    return row_count == length or (not is_exact and bool(row_count.symbols & length.symbols))


def _is_selection(context: Context, instance: InstanceValue, rows: RowSet) -> bool:
    """Return whether `rows` are a constructor's argument, or windows or a split of known data."""
    arguments = find_tables(*instance.constructor_arguments.values())
    return any(table.state.rows.source is rows.source for table in arguments) or any(
        partition.split
        and (
            partition.kind is PartitionKind.RANDOM
            or (partition.kind in _SELECTING_KINDS and is_catalogued_source(context, rows.source))
        )
        for partition in rows.partitions
    )


def is_catalogued_source(context: Context, source: DataSource) -> bool:
    """Return whether a catalogued call read or generated `source`, so it is known to be data."""
    return source.provenance is Provenance.SYNTHETIC or any(
        known is source and not (isinstance(key, tuple) and key[0] == "value")
        for key, known in context.storage.data_sources.items()
    )


def _create_own_rows(context: Context, instance: InstanceValue) -> TableState:
    source = context.storage.data_sources.setdefault(
        ("value", _get_dataset_key(instance)),
        DataSource(instance.site or context.current_site, part=_get_part_name(instance)),
    )
    return TableState.from_rows(RowSet.from_source(source), ContainerKind.LABELLED_DATASET)


def _get_dataset_key(instance: InstanceValue) -> Hashable:
    """Return a key that is equal for instances that were built from the same path and options."""
    arguments = {
        name: value
        for name, value in instance.constructor_arguments.items()
        if "transform" not in str(name)
    }
    has_path = any(
        isinstance(value, SymbolicString)
        or (isinstance(value, Constant) and isinstance(value.value, str))
        for value in arguments.values()
    )
    # A configuration object may have been modified between two constructions.
    is_immutable = all(
        isinstance(value, Constant | SymbolicString | SymbolicNumber)
        or (isinstance(value, UnknownValue) and (value.member_of or not value.members))
        for value in arguments.values()
    )
    if not is_immutable or not (has_path or instance.site):
        return instance
    constants = frozenset(
        (name, value)
        for name, value in instance.attributes.items()
        if isinstance(value, Constant) and "transform" not in name
    )
    options = frozenset((name, get_identity_key(value)) for name, value in arguments.items())
    # Without a path, only the same call gives the same rows, as it does in each epoch.
    call_stack = tuple(instance.site.iter_call_stack()) if instance.site and not has_path else ()
    return instance.class_value, options, constants, call_stack


def _get_part_name(instance: InstanceValue) -> str | None:
    """Return the split that the constructor's arguments name, as in `split="test"`."""
    for name, value in instance.constructor_arguments.items():
        if name in ("train", "is_train") and value == FALSE:
            return "test"
        if get_constant(value) in SPLIT_WORDS:
            return SPLIT_WORDS[str(get_constant(value))]
    return None
