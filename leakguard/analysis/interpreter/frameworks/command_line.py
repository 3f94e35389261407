"""Command-line options and entry points: `sys.argv`, argparse, click, Typer and Fire."""

from collections.abc import Sequence
from dataclasses import replace

import libcst as cst

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    add_methods,
    defer_call,
    get_argument,
    get_text,
    handle_identity,
)
from leakguard.analysis.interpreter.functions import get_parameters
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.strings import create_command_option
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    Constant,
    DictValue,
    FunctionValue,
    UnionValue,
    UnknownValue,
)

_PARSER = "argparse.ArgumentParser"
_PARSER_FACTORIES = (
    "add_argument_group",
    "add_mutually_exclusive_group",
    "add_subparsers",
    "add_parser",
)
_PARSER_METHODS = ("add_argument", "set_defaults", "parse_args", "parse_known_args")


def _get_option_name(declarations: Sequence[str]) -> str:
    """Return the Python name of an option: the bare name, or else the first long flag."""
    name = min(declarations, key=lambda text: (text[:1] == "-", text[:2] != "--"), default="")
    return name.partition("/")[0].lstrip("-").replace("-", "_")


def _handle_parser(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    parser = add_methods(context.create_unknown(), _PARSER, *_PARSER_FACTORIES, *_PARSER_METHODS)
    parser.members["namespace"] = context.create_unknown()
    parser.members["positional_count"] = Constant(0)
    return parser


def _get_namespace(context: Context, args: Arguments) -> UnknownValue:
    parser = args[0] if args else NONE
    namespace = parser.members.get("namespace") if isinstance(parser, UnknownValue) else None
    return namespace if isinstance(namespace, UnknownValue) else context.create_unknown()


def _handle_add_argument(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    flags = [get_text(arg) for arg in args[1:]]
    name, position = get_text(kwargs.get("dest")) or _get_option_name(flags), None
    if flags and not flags[0].startswith("-") and isinstance(parser := args[0], UnknownValue):
        count = parser.members.get("positional_count")
        position = (
            count.value if isinstance(count, Constant) and isinstance(count.value, int) else 0
        )
        parser.members["positional_count"] = Constant(position + 1)
    _get_namespace(context, args).members[name] = create_command_option(
        context, name, kwargs.get("default"), flags, position
    )
    return context.create_unknown()


def _handle_set_defaults(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    members = _get_namespace(context, args).members
    for name, value in kwargs.items():
        if isinstance(value, FunctionValue):  # The function of a subcommand.
            others = members.get(name)
            members[name] = UnionValue(
                (*(others.alternatives if isinstance(others, UnionValue) else ()), value)
            )
        else:
            members[name] = create_command_option(context, name, value)
    return NONE


def _handle_parse_known_args(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return context.create_sequence([_get_namespace(context, args), context.create_unknown()])


def register_command(
    context: Context, function: FunctionValue, node: cst.FunctionDef
) -> FunctionValue:
    """Bind the parameters of a click or Typer command to options, and schedule its call."""
    command, position = _bind_options(context, function), 0
    for call in (decorator.decorator for decorator in node.decorators):
        if not isinstance(call, cst.Call):
            continue
        kind = getattr(getattr(call.func, "attr", call.func), "value", None)
        if kind not in ("option", "argument"):
            continue
        flags = [
            get_text(context.evaluate_expression(arg.value)) for arg in call.args if not arg.keyword
        ]
        defaults = (arg for arg in call.args if arg.keyword and arg.keyword.value == "default")
        default = next((context.evaluate_expression(arg.value) for arg in defaults), None)
        name = _get_option_name(flags).lower()
        command.defaults[name] = create_command_option(
            context, name, default, flags, position if kind == "argument" else None
        )
        position += kind == "argument"
    if function.unit.source is context.modules.entry_source:
        defer_call(context, lambda: context.calls.counts[node] or context.call_value(command, []))
    return command


def _bind_options(context: Context, function: FunctionValue) -> FunctionValue:
    """Return `function` with an option as the default of each parameter."""
    names = [parameter.name.value for parameter in get_parameters(function.node)]
    is_declared = bool(function.decorators & {"option", "argument"})
    options: dict[str, AbstractValue] = {
        name: create_command_option(
            context, name, function.defaults.get(name), position=None if is_declared else position
        )
        for position, name in enumerate(name for name in names if name != "self")
    }
    return replace(function, defaults=options)


def _handle_entry_point(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    """Call each command of `typer.run(function)` or `fire.Fire(component)`."""
    component = get_argument(args, kwargs, 0, "component", "function")
    if isinstance(component, ClassValue):
        component = context.call_value(component, [])
    members, receiver = [component], []
    if isinstance(component, DictValue):
        members = list(component.entries.values())
    elif class_value := getattr(component, "class_value", None):
        bindings, receiver = class_value.scope.bindings, [component]
        members = [member for name, member in bindings.items() if not name.startswith("_")]
    for member in members:
        if isinstance(member, FunctionValue):
            is_static = "staticmethod" in member.decorators
            context.call_value(_bind_options(context, member), [] if is_static else receiver)
    return NONE


def _handle_typer_parameter(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    default = get_argument(args, kwargs, 0, "default")
    return NONE if default == Constant(...) else default


HANDLERS: Handlers = {
    _PARSER: _handle_parser,
    **{f"{_PARSER}.{name}": handle_identity for name in _PARSER_FACTORIES},
    f"{_PARSER}.add_argument": _handle_add_argument,
    f"{_PARSER}.set_defaults": _handle_set_defaults,
    f"{_PARSER}.parse_args": lambda context, args, kwargs: _get_namespace(context, args),
    f"{_PARSER}.parse_known_args": _handle_parse_known_args,
    "fire.Fire": _handle_entry_point,
    "typer.run": _handle_entry_point,
    "typer.Option": _handle_typer_parameter,
    "typer.Argument": _handle_typer_parameter,
}
