"""What the adapters share: handler types, library objects and deferred calls."""

from collections.abc import Callable, Mapping, Sequence

from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ExternalSymbol,
    PartialFunction,
    UnknownValue,
)

Arguments = Sequence[AbstractValue]
Keywords = Mapping[str, AbstractValue]
Handlers = dict[str, Callable[[Context, Arguments, Keywords], AbstractValue]]


def get_argument(args: Arguments, kwargs: Keywords, position: int, *names: str) -> AbstractValue:
    value = next((kwargs[name] for name in names if name in kwargs), None)
    return value or (args[position] if position < len(args) else NONE)


def get_text(value: AbstractValue | None) -> str:
    return text if isinstance(text := get_constant(value), str) else ""


def handle_identity(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return args[0] if args else context.create_unknown()


def add_methods(target: UnknownValue, class_name: str, *names: str) -> UnknownValue:
    """Give `target` the methods whose handlers are registered as `class_name.name`."""
    for name in names:
        target.members[name] = PartialFunction(ExternalSymbol(f"{class_name}.{name}"), (target,))
    return target


def defer_call(context: Context, function: Callable[[], object]) -> None:
    """Call `function`, as if from the current site, when the current entry point has ended."""
    site = context.current_site

    def call_at_site() -> None:
        with context.enter_call_site(site):
            function()

    context.frameworks.deferred_calls.append(call_at_site)
