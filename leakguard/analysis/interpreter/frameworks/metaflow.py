"""Metaflow: steps run in the order of their `self.next` calls, each branch on its own copy."""

from typing import NamedTuple

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    defer_call,
    get_argument,
    get_text,
)
from leakguard.analysis.interpreter.functions import get_parameters
from leakguard.analysis.library.fitting import copy_value
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import collect_reachable_values
from leakguard.analysis.state.strings import create_command_option
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    ExternalSymbol,
    FunctionValue,
    InstanceValue,
    PartialFunction,
)

_NEXT = "metaflow.FlowSpec.next"
_TRANSITION = "<transition>"
_MAX_FOREACH_TASKS = 4


class _PendingJoin(NamedTuple):
    """A branch that has reached the step that joins it."""

    task: InstanceValue
    last_step: FunctionValue
    join_step: FunctionValue


def register_flow(context: Context, cls: ClassValue) -> None:
    start = cls.scope.bindings.get("start")
    if isinstance(start, FunctionValue) and "step" in start.decorators:
        task = InstanceValue(context.next_timestamp(), cls)
        if start.unit.source is context.modules.entry_source:
            defer_call(context, lambda: _run_steps(context, task, start, frozenset()))


def _run_steps(
    context: Context, task: InstanceValue, step: FunctionValue, visited: frozenset[FunctionValue]
) -> _PendingJoin | None:
    """Run from `step` to the end of the flow, or to the join of the enclosing split."""
    inputs: list[AbstractValue] = []
    while step not in visited:
        visited |= {step}
        task.attributes["next"] = PartialFunction(ExternalSymbol(_NEXT), (task,))
        task.attributes["merge_artifacts"] = ExternalSymbol("builtins.id")
        context.call_value(step, [task, *inputs])
        transition = task.attributes.pop(_TRANSITION, NONE)
        targets = [
            value.function
            for value in collect_reachable_values(transition)
            if isinstance(value, PartialFunction) and isinstance(value.function, FunctionValue)
        ]
        items = task.attributes.pop("<foreach>", None)
        if len(targets) == 1 and items is None:
            if len(get_parameters(targets[0].node)) > 1:
                return _PendingJoin(task, step, targets[0])
            step, inputs = targets[0], []
            continue
        branches = _run_branches(context, task, targets, items, visited)
        if not branches:
            break
        step, inputs = branches[0].join_step, [_create_inputs(context, branches)]
        # The join keeps every artifact, since `merge_artifacts` may.
        artifacts = {
            name: value for branch in branches for name, value in branch.task.attributes.items()
        }
        task = InstanceValue(context.next_timestamp(), task.class_value, artifacts)
    return None


def _run_branches(
    context: Context,
    task: InstanceValue,
    targets: list[FunctionValue],
    items: AbstractValue | None,
    visited: frozenset[FunctionValue],
) -> list[_PendingJoin]:
    def run_branch(step: FunctionValue, item: AbstractValue | None = None) -> _PendingJoin | None:
        branch = copy_value(context, task, keeps_state=True)
        assert isinstance(branch, InstanceValue)
        branch.attributes |= {"input": item} if item else {}
        return _run_steps(context, branch, step, visited)

    if items is None or not targets:
        return [join for step in targets if (join := run_branch(step))]
    loop, joins = LoopState(context.next_timestamp()), []
    elements = context.get_elements(items, loop)
    loop.is_symbolic = not elements.is_exact
    with context.enter_loop(loop):
        for item in elements.values[:_MAX_FOREACH_TASKS]:
            joins.append(run_branch(targets[0], item))
            loop.iteration += 1
    return [join for join in joins if join]


def _create_inputs(context: Context, branches: list[_PendingJoin]) -> AbstractValue:
    """Return the join's argument: a namespace if the code reads it by step name, or a sequence."""
    join_step = branches[0].join_step
    tasks: dict[str, AbstractValue] = {
        name: branch.task
        for branch in branches
        for name, member in branch.task.class_value.scope.bindings.items()
        if member is branch.last_step
    }
    parameter = get_parameters(join_step.node)[1].name.value
    if any(f"{parameter}.{name}." in join_step.unit.cell.content.code for name in tasks):
        namespace = context.create_unknown()
        namespace.members |= tasks
        return namespace
    return context.create_sequence((branch.task for branch in branches), len(branches) > 1)


def _handle_next(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    if args and isinstance(task := args[0], InstanceValue):
        task.attributes[_TRANSITION] = context.create_sequence(args[1:])
        if name := get_text(kwargs.get("foreach")):
            task.attributes["<foreach>"] = context.get_attribute(task, name)
    return NONE


def _handle_parameter(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    name = get_text(get_argument(args, kwargs, 0, "name")).replace("-", "_")
    return create_command_option(context, name, get_argument(args, kwargs, 1, "default"))


HANDLERS: Handlers = {_NEXT: _handle_next, "metaflow.Parameter": _handle_parameter}
