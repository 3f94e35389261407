"""The interpreter's entry points to the framework adapters."""

import libcst as cst

from leakguard.analysis.interpreter.frameworks import (
    command_line,
    configuration,
    futures,
    hydra,
    kedro,
    metaflow,
    ray,
)
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.values import AbstractValue, ClassValue, FunctionValue

FRAMEWORK_HANDLERS = {
    **command_line.HANDLERS,
    **configuration.HANDLERS,
    **futures.HANDLERS,
    **hydra.HANDLERS,
    **kedro.HANDLERS,
    **metaflow.HANDLERS,
    **ray.HANDLERS,
}


def register_definition(context: Context, value: FunctionValue | ClassValue) -> AbstractValue:
    """Return the value to bind to a new function or class, after any framework's decorator."""
    if isinstance(value, ClassValue):
        metaflow.register_flow(context, value)
    elif value.decorators and isinstance(value.node, cst.FunctionDef):
        if "main" in value.decorators:
            return hydra.apply_main_decorator(context, value, value.node)
        if value.decorators & {"command", "group", "option"}:
            return command_line.register_command(context, value, value.node)
    return value


def execute_deferred_calls(context: Context) -> None:
    while context.frameworks.deferred_calls:
        context.frameworks.entry_started_at = context.next_timestamp()
        context.frameworks.deferred_calls.pop(0)()
