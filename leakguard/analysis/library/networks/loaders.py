"""Data loaders, samplers and graph data sets."""

from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    GRAPH_SAMPLE,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import ONE, ZERO
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.sources import handle_data_source
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    InstanceValue,
    RangeValue,
    SequenceValue,
    TableValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.positions import (
    get_row_count,
    select_rows_by_index,
    select_unknown_subset,
)
from leakguard.analysis.transfer.tables import get_table_state, to_table_state, to_table_value

_SEED_PARAMETERS = ("input_nodes", "edge_label_index", "node_idx")
"""The parameters of a graph loader that choose the nodes or edges of its batches."""


def handle_data_loader(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    context.networks.has_tensors = True
    call.get_argument(None, "num_neighbors")  # Marked as read: it chooses no seed node.
    if sampler := call.get_argument(None, "sampler", "batch_sampler"):
        state = _apply_sampler(call, state, sampler)
    is_node_type = False
    if seeds := call.get_argument(None, *_SEED_PARAMETERS):
        # The seeds of a heterogeneous graph are a pair of a type name and an index.
        key = (
            seeds.items.values[-1]
            if isinstance(seeds, SequenceValue) and seeds.items.values
            else seeds
        )
        is_node_type = isinstance(key, Constant)
        if not is_node_type:
            selected = context.get_item(context.create_table(state), key)
            state = state.replace_rows(to_table_state(context, selected).rows)
    if call.entry.transductive and (is_node_type or not state.rows.partitions):
        # A batch of a graph sampler also has the neighbours of its training nodes.
        sample = Partition(
            PartitionKind.UNKNOWN_SUBSET,
            context.next_timestamp(),
            GRAPH_SAMPLE,
            split=SplitInfo(context.current_site),
        )
        state = state.replace_rows(state.rows.apply_partitions(sample))
    if call.get_argument(None, "collate_fn") and state.named_columns:
        state = tensors.rename_tensor(context, state, "collated")
    return context.create_table(
        state._replace(container_kind=ContainerKind.DATA_LOADER, is_tensor=False)
    )


def _apply_sampler(call: LibraryCall, state: TableState, sampler: AbstractValue) -> TableState:
    context = call.context
    index = (
        to_table_state(context, sampler)
        if isinstance(sampler, RangeValue)
        else get_table_state(context, sampler)
    )
    if index and index.container_kind is ContainerKind.INDEX:
        return state.replace_rows(select_rows_by_index(context, state.rows, index.rows))
    if (
        index
        and not index.is_synthetic
        and state.rows.is_superset_of(index.rows)
        and (index.container_kind is not ContainerKind.UNKNOWN)
    ):
        return state.replace_rows(index.rows)
    return state.replace_rows(select_unknown_subset(context, state.rows))


def handle_length_sampler(call: LibraryCall) -> AbstractValue:
    """Return the indices of a sampler that reads only the length of its first argument."""
    context = call.context
    source = call.get_argument(0, "data_source", "dataset", "weights")
    if source is None:
        return context.create_unknown()
    row_count = get_row_count(context, to_table_state(context, source).rows)
    return to_table_value(context, RangeValue(ZERO, row_count, ONE))


def handle_graph_dataset(call: LibraryCall) -> AbstractValue:
    context = call.context
    options = {name: value for name, value in call.kwargs.items() if "transform" not in name}
    source = handle_data_source(LibraryCall(context, call.entry, call.name, call.args, options))
    state = to_table_state(context, source)
    context.networks.graph_sources.add(state.rows.source)
    return tensors.create_batch(context, state)


def iterate_dataset(context: Context, dataset: InstanceValue, loop: LoopState) -> AbstractValue:
    """Return a batch of a hand-written loader, or an item of a data set."""
    loop.is_over_rows = loop.is_over_batches = True
    return tensors.create_batch(context, to_table_state(context, dataset))


def get_parent_dataset(subset: TableValue) -> TableState:
    """Return `Subset.dataset`: the rows of `subset` before its last split."""
    state = subset.state
    splits = [
        partition
        for partition in state.rows.subsets[0].partitions
        if partition.split and partition.kind not in EXPANSION_KINDS
    ]
    return state.replace_rows(state.rows.remove_partitions(splits[-1:]))
