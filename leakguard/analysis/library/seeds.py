"""The state of random generators, which determines whether two random draws are equal."""

from collections.abc import Hashable

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_identity_key
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    DictValue,
    EstimatorValue,
)

SEED_PARAMETERS = ("random_state", "seed", "generator")
_GLOBAL_GENERATORS = ("numpy", "torch", "random")
_STATE_KEY = "seed"


def handle_seed(call: LibraryCall) -> AbstractValue:
    """Seed the global generator of the call's library, or all of them for a helper library."""
    context, library = call.context, call.name.partition(".")[0]
    states = context.storage.library_globals
    seed = call.get_argument(0, "seed", "a") or context.create_unknown()
    for name in [library] if library in _GLOBAL_GENERATORS else _GLOBAL_GENERATORS:
        context.heap.set_item(states, states.entries, name, seed)
    return seed


def draw_seed_key(call: LibraryCall, seed: AbstractValue | None = None) -> Hashable:
    """Return a key that is equal only for calls that draw from equal generator states.

    The call draws from `seed`, its own seed argument or a global generator. A generator advances.
    The result is None if it is unseeded.
    """
    context, library = call.context, call.name.partition(".")[0]
    seed = seed or call.get_argument(None, *SEED_PARAMETERS)
    if isinstance(seed, EstimatorValue):
        if seed.args:
            seed.params.setdefault(_STATE_KEY, seed.args[0])
        return _advance_generator(context, seed, _STATE_KEY, call.short_name)
    if seed is not None:
        return get_identity_key(seed)
    name = library if library in _GLOBAL_GENERATORS else "numpy"
    return _advance_generator(context, context.storage.library_globals, name, call.short_name)


def advance_global_generators(context: Context, operation: str) -> None:
    """Record that `operation`, such as a fit, may draw from any global generator."""
    for name in _GLOBAL_GENERATORS:
        _advance_generator(context, context.storage.library_globals, name, operation)


def _advance_generator(
    context: Context, owner: DictValue | EstimatorValue, key: str, operation: str
) -> Hashable:
    """Return the key of the state that `owner` holds under `key`, and store its successor."""
    slots = owner.entries if isinstance(owner, DictValue) else owner.params
    state = slots.get(key, NONE)
    if state == NONE:
        return None
    state_key = get_identity_key(state)
    successor = Constant(("generator", context.intern_key("draw", state_key, operation)))
    context.heap.set_item(owner, slots, key, successor)
    return state_key
