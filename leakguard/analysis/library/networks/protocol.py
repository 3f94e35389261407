"""The methods that show an object's part in a training loop, whatever library it comes from."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.networks import modules, sessions, tensor_calls, training
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    EstimatorValue,
    Statistic,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.catalog.methods import LEARNING_METHODS, SKLEARN_PREDICT_METHODS
from leakguard.catalog.networks import BACKWARD_METHODS, NETWORK_ONLY_METHODS


def call_protocol_method(
    context: Context,
    owner: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    """Call a method of a loss, tensor, loader or unknown object. Return None for other methods."""
    values = [*args, *kwargs.values()]
    if name in BACKWARD_METHODS and training.backpropagate_losses(
        context, [owner, *args[:1]], has_step=name != "backward"
    ):
        return context.create_unknown()
    match owner:
        case TableValue(state=state) if state.container_kind is ContainerKind.DATA_LOADER:
            if name in ("next", "__next__"):
                return tensor_calls.get_next_batch(context, owner)
            return owner if name == "__iter__" else None
        case TableValue(state=state) if state.is_tensor:
            return tensor_calls.call_tensor_method(context, owner, name, args, kwargs)
        case Statistic(scores=scores) if scores and tensors.find_tensors(context, *values):
            return owner
        case UnknownValue():
            return _call_unknown_method(context, owner, name, args, kwargs)
    return None


def _call_unknown_method(
    context: Context,
    owner: UnknownValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue | None:
    values = [*args, *kwargs.values()]
    if name in ("minimize", "apply_gradients"):
        return sessions.TRAINING_OPERATION
    if context.networks.session and name == "eval" and values:
        return sessions.run_session(context, owner, values[0])
    is_mode_switch = name == "train" and context.networks.has_tensors
    if (name in NETWORK_ONLY_METHODS or is_mode_switch) and not values:
        return context.call_method(modules.refine_to_network(context, owner), name)
    if name == "step":
        training.apply_optimiser_step(context, values)
    if name in LEARNING_METHODS | SKLEARN_PREDICT_METHODS | {"score", "split", "transform"} and (
        not tensors.is_in_batch_loop(context)
    ):
        return None
    return tensor_calls.call_unknown_method(context, owner, name, values)


def call_network_method(
    call: LibraryCall, network: EstimatorValue, receiver: AbstractValue
) -> AbstractValue | None:
    if call.name in BACKWARD_METHODS:
        training.backpropagate_losses(call.context, call.args[:1], has_step=True)
        return NONE
    return modules.call_module_method(call, network, receiver)
