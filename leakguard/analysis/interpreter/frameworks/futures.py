"""Tasks of Prefect, Ray, `concurrent.futures` and `spawn`. A future stands for its result."""

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    get_argument,
)
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    DictValue,
    EstimatorValue,
    FunctionValue,
    SequenceValue,
    TableValue,
    UnknownValue,
)

FUTURE_METHODS = frozenset({"submit", "remote", "fn", "result"})


def call_future_method(
    context: Context, owner: AbstractValue, name: str, args: Arguments, kwargs: Keywords
) -> AbstractValue | None:
    """Call one of `FUTURE_METHODS`. Return None if `owner` is no task, executor or future."""
    if name == "result":
        is_model = isinstance(owner, EstimatorValue) and owner.entry.kind in (
            "model",
            "transformer",
            "pipeline",
        )
        is_data = isinstance(owner, TableValue | SequenceValue | DictValue)
        return owner if not args and (is_model or is_data) else None
    if isinstance(owner, FunctionValue):
        return context.call_value(owner, args, kwargs)
    if (
        name == "submit"
        and isinstance(owner, UnknownValue)
        and args
        and isinstance(args[0], FunctionValue)
    ):
        return context.call_value(args[0], args[1:], kwargs)
    return None


def _handle_spawn(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    """Call `fn(rank, *args)` once, for every process of `torch.multiprocessing.spawn`."""
    arguments = get_argument(args, kwargs, 1, "args")
    if arguments == NONE or (isinstance(arguments, SequenceValue) and arguments.items.is_exact):
        values = arguments.items.values if isinstance(arguments, SequenceValue) else ()
        context.call_value(get_argument(args, kwargs, 0, "fn"), [context.create_unknown(), *values])
    return NONE


HANDLERS: Handlers = {"torch.multiprocessing.spawn": _handle_spawn}
