"""Calls of networks. A network and its submodules share one fitted state."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from leakguard.analysis.domain.data_sources import DataSource, Provenance
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator, record_prediction
from leakguard.analysis.library.networks.tensor_calls import call_unknown_on_tensors
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_scores,
    collect_taints,
    find_tables,
    resolve_value,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    BoundMethod,
    EstimatorValue,
    FunctionValue,
    InstanceValue,
    Statistic,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.datasets import is_catalogued_source
from leakguard.analysis.transfer.tables import collect_table_states, to_table_state
from leakguard.catalog import Entry
from leakguard.catalog.methods import FORWARD_METHODS, LEARNING_METHODS, SCORE_METHODS
from leakguard.catalog.networks import FORWARD_HOOKS, is_loss_name

_MAX_FORWARD_DEPTH = 3
_MAX_CONSTRUCTION_DEPTH = 2
NETWORK_ENTRY = Entry("model", accumulates=True)


def get_network(value: AbstractValue | None) -> EstimatorValue | None:
    """Return the fitted state of `value` if it is a network."""
    value = value and resolve_value(value)
    estimator = value.base_estimator if isinstance(value, InstanceValue) else value
    is_network = (
        isinstance(estimator, EstimatorValue)
        and estimator.entry.kind == "model"
        and estimator.entry.accumulates
    )
    return estimator if is_network and isinstance(estimator, EstimatorValue) else None


def find_networks(*values: AbstractValue) -> list[EstimatorValue]:
    return [
        network for value in collect_reachable_values(*values) if (network := get_network(value))
    ]


def refine_to_network(context: Context, unknown: UnknownValue) -> EstimatorValue:
    network = create_estimator(context, NETWORK_ENTRY, "", [Statistic(collect_taints(unknown))], {})
    unknown.refined_value = network
    return network


def initialise_network(
    context: Context, instance: InstanceValue, initialise: Callable[[], object]
) -> None:
    """Call `initialise`, unless `instance` is so deep in a network that it is only a layer."""
    if context.networks.construction_depth >= _MAX_CONSTRUCTION_DEPTH:
        instance.attributes["layers"] = context.create_unknown()
        return
    context.networks.construction_depth += 1
    try:
        initialise()
    finally:
        context.networks.construction_depth -= 1


def get_submodule(
    parent: InstanceValue, name: str, value: AbstractValue, is_called: bool
) -> AbstractValue:
    """Return `value`, the attribute `name` of `parent`, with the state of `parent` if a layer."""
    network = get_network(parent)
    if network is None:
        return value
    if isinstance(value, UnionValue):
        alternatives = (get_submodule(parent, name, item, is_called) for item in value.alternatives)
        return UnionValue(tuple(dict.fromkeys(alternatives)))
    if isinstance(value, UnknownValue) and is_called:
        return BoundMethod(parent, name)
    if not get_network(value):
        return value
    if isinstance(value, InstanceValue):
        return InstanceValue(value.created_at, value.class_value, value.attributes, network)
    return network


def call_module_method(
    call: LibraryCall, network: EstimatorValue, receiver: AbstractValue
) -> AbstractValue | None:
    """Call a method that every network has, or one that applies `network` to tensors."""
    context, name = call.context, call.name
    if name in ("train", "eval") and not find_tables(*call.all_arguments):
        mode = FALSE if name == "eval" else call.get_argument(0, "mode") or TRUE
        context.heap.set_item(network, network.params, "training", mode)
        return receiver
    if name in ("append", "extend", "add_module", "register_buffer", "requires_grad_"):
        return receiver
    if (
        name == "load_state_dict"
        and not find_networks(*call.all_arguments)
        and (checkpoint := _find_recent_checkpoint(context, network))
    ):
        return context.call_method(network, name, checkpoint)
    values = call.all_arguments
    if name == "apply" and len(call.args) > 1:  # Flax passes the parameters first.
        name, values = "__call__", values[1:]
    if name in FORWARD_METHODS:
        if not values and (forward := _find_forward(receiver)):
            return _interpret_forward(call, forward, receiver, [])  # It reads a global graph.
        return _call_forward(call, network, receiver, values) if values else None
    if name in LEARNING_METHODS | SCORE_METHODS or not tensors.find_tensors(context, *values):
        return None
    has_predictions = _has_predictions(context, *values)
    if has_predictions and tensors.find_labels(context, values):
        if isinstance(receiver, InstanceValue) or is_loss_name(name) or name == "test":
            return call_unknown_on_tensors(context, values)
        return tensors.create_tensor(context, tensors.compare_tensors(context, values))
    output = apply_network(context, network, values)
    return tensors.get_tensor_field(context, output, name)


def _find_recent_checkpoint(context: Context, network: EstimatorValue) -> EstimatorValue | None:
    """Return the last saved state of the trained `network`, for a path that cannot be resolved."""
    loops = context.control.loop_stack
    since = max((loop.iteration_started_at or loop.started_at for loop in loops), default=0)
    writes = sorted(context.storage.file_writes.items(), key=lambda item: -item[1].site.timestamp)
    checkpoints = [
        saved
        for key, write in writes
        if write.site.timestamp > since
        for saved in find_networks(context.storage.written_files.entries.get(key, NONE))
        if saved.state.fit_taints & network.state.fit_taints
    ]
    return max(checkpoints, key=lambda saved: bool(saved.state.selection_taints), default=None)


def _has_predictions(context: Context, *values: AbstractValue) -> bool:
    return any(table.state.merged_column.predictions for table in find_tables(*values))


def _find_forward(receiver: AbstractValue) -> FunctionValue | None:
    classes = receiver.class_value.mro if isinstance(receiver, InstanceValue) else []
    members = (cls.scope.bindings.get(name) for cls in classes for name in FORWARD_HOOKS)
    return next((member for member in members if isinstance(member, FunctionValue)), None)


def _has_layers(receiver: AbstractValue) -> bool:
    if not isinstance(receiver, InstanceValue):
        return True
    return any(
        isinstance(value, UnknownValue | InstanceValue) or get_network(value)
        for value in collect_reachable_values(*receiver.attributes.values())
    )


def _call_forward(
    call: LibraryCall,
    network: EstimatorValue,
    receiver: AbstractValue,
    values: Sequence[AbstractValue],
) -> AbstractValue:
    """Apply a module. Its `forward` is interpreted only if it may read labels or is a loss."""
    context, forward = call.context, _find_forward(receiver)
    states = tensors.find_tensors(context, *values)
    has_predictions = _has_predictions(context, *values)
    labels = tensors.find_labels(context, values)
    is_batch = tensors.is_in_batch_loop(context)
    has_extra_inputs = is_batch and len(labels) > (not has_predictions)
    is_loss = has_predictions and (
        not _has_layers(receiver) or (bool(labels) and not context.networks.forward_sites)
    )
    if forward and states and (has_extra_inputs or is_loss):
        if len(context.networks.forward_sites) < _MAX_FORWARD_DEPTH:
            result = _interpret_forward(call, forward, receiver, labels[not has_predictions :])
            if not _has_layers(receiver) and not context.networks.forward_sites:
                result = tensors.convert_to_score(context, result)
            if collect_scores(result) or _has_predictions(context, result):
                return result
        if is_loss and not _has_layers(receiver):
            return call_unknown_on_tensors(context, values)
    output = apply_network(context, network, values)
    if len(labels) > 1 or "**" in call.kwargs:
        context.networks.possible_losses.add(output.state.merged_column.equivalent_columns)
    return output


def _interpret_forward(
    call: LibraryCall, forward: FunctionValue, receiver: AbstractValue, extras: list[TableState]
) -> AbstractValue:
    context, networks = call.context, call.context.networks
    if not networks.forward_sites:
        networks.first_uses = {}
    networks.forward_sites.append(context.current_site)
    try:
        result = context.call_value(forward, [receiver, *call.args], call.kwargs)
    finally:
        networks.forward_sites.pop()
    if networks.forward_sites:
        return result
    extra_columns = [
        column for state in extras for column in state.merged_column.equivalent_columns
    ]
    for state in tensors.find_tensors(context, result)[:1]:
        output = state.merged_column
        for prediction in output.predictions:
            networks.extra_inputs[prediction] = {
                column: networks.first_uses[column]
                for column in extra_columns
                if column in output.input_columns and column in networks.first_uses
            }
    return result


def _get_network_input(context: Context, values: Sequence[AbstractValue]) -> TableState:
    states = [
        state
        for value in values
        for state in tensors.find_tensors(context, value) or collect_table_states(context, [value])
    ]
    state = min(
        states or [to_table_state(context, values[0])],
        key=lambda state: (state.is_synthetic, not state.merged_column.predictions),
    )
    if not state.is_tensor and _is_opaque_read_in_loop(context, state):
        state = state.replace_rows(_get_call_path_rows(context))
    if state.container_kind in (ContainerKind.LABELLED_DATASET, ContainerKind.DATA_LOADER):
        state = tensors.rename_tensor(context, state, "features")
    return state.add_taints(collect_taints(*values))


def _is_opaque_read_in_loop(context: Context, state: TableState) -> bool:
    source, loops = state.rows.source, context.control.loop_stack
    return (
        bool(loops)
        and source.site.timestamp > loops[0].started_at
        and source.provenance is Provenance.DATA
        and not any(partition.split for partition in state.rows.partitions)
        and not is_catalogued_source(context, source)
    )


def _get_call_path_rows(context: Context) -> RowSet:
    """Return rows that are the same in every epoch that reaches this call by the same path."""
    site = context.current_site
    iterations = tuple(
        loop.iteration for loop in context.control.loop_stack if not loop.is_symbolic
    )
    key = "value", tuple(site.iter_call_stack()), iterations
    return RowSet.from_source(context.storage.data_sources.setdefault(key, DataSource(site)))


def apply_network(
    context: Context, network: EstimatorValue, values: Sequence[AbstractValue]
) -> TableValue:
    """Return the output of `network`, or of one of its layers, for the inputs in `values`."""
    features, networks = _get_network_input(context, values), context.networks
    column, inputs = features.merged_column, context.idioms.prediction_inputs
    if networks.forward_sites:
        tensors.record_first_uses(context, [features])
    if column.predictions and all(
        prediction in inputs and inputs[prediction][0] is network
        for prediction in column.predictions
    ):
        hidden = features.replace_columns(
            column._replace(compared_labels=None), ContainerKind.ARRAY
        )
        return tensors.create_tensor(context, hidden)
    site = networks.forward_sites[0] if networks.forward_sites else None
    # Unless the training rows are known, a statistic of the input may be one of those rows.
    statistics = frozenset(
        taint
        for taint in column.taints
        if taint.kind is TaintKind.STATISTIC and not network.state.fit_taints
    )
    scored = features.map_columns(lambda column: column._replace(taints=column.taints - statistics))
    with context.enter_call_site(site) if site else nullcontext():
        state = record_prediction(context, network, scored)
    output = state.merged_column.add_taints(statistics)
    context.facts.network_predictions.update(output.predictions)
    for prediction in output.predictions:
        inputs[prediction] = network, inputs[prediction][1].add_taints(statistics)
        networks.upstream_predictions[prediction] = column.predictions
    if site:
        output = output._replace(input_columns=output.input_columns | column.input_columns)
    return tensors.create_tensor(context, state.replace_columns(output, ContainerKind.ARRAY))


def handle_wrapper(call: LibraryCall) -> AbstractValue:
    """Return the first argument, as `DataParallel`, `torch.compile` and `jax.jit` do in effect."""
    return call.get_argument(0, "module", "model", "fun", "loader") or call.context.create_unknown()
