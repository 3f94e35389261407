"""The notation for parameters in `arguments` and `methods`, and the binding of arguments."""

import re
from ast import literal_eval
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

_PARAMETER = re.compile(r"(?P<name>\w+)(:(?P<role>\w+))?(=(?P<default>.+))?")
_METHOD = re.compile(r"(?P<action>[\w.]+)(\((?P<parameters>.*)\))?")


class Parameter(NamedTuple):
    """A parameter, written as `name`, `name:role`, `name=default` or `name:role=default`."""

    name: str
    role: str
    """The name under which handlers read the argument."""
    position: int | None
    """The index among the positional parameters, or None for a keyword-only parameter."""
    default: Hashable = None


class MethodSignature(NamedTuple):
    """A method, written as `action` or `action(parameter, ...)`."""

    action: str
    arguments: tuple[str, ...]


@cache
def parse_parameters(arguments: tuple[str, ...]) -> tuple[Parameter, ...]:
    """Parse `arguments`, in which the parameters after `*` are keyword-only."""
    positional_count = arguments.index("*") if "*" in arguments else len(arguments)
    parameters = []
    for index, text in enumerate(text for text in arguments if text != "*"):
        match = _PARAMETER.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} is not of the form `name:role=default`")
        try:
            default = literal_eval(match["default"] or "None")
            hash(default)
        except SyntaxError, TypeError, ValueError:
            raise ValueError(f"the default in {text!r} is not a Python constant") from None
        position = index if index < positional_count else None
        parameters.append(
            Parameter(match["name"], match["role"] or match["name"], position, default)
        )
    return tuple(parameters)


@cache
def parse_method(text: str) -> MethodSignature:
    match = _METHOD.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not of the form `action(parameter, ...)`")
    arguments = tuple((match["parameters"] or "").replace(",", " ").split())
    parse_parameters(arguments)
    return MethodSignature(match["action"], arguments)


def bind_arguments[T](
    arguments: tuple[str, ...], args: Sequence[T], kwargs: Mapping[str, T]
) -> dict[str, T]:
    """Return `args` and `kwargs` by role. An undeclared positional argument is named `#index`."""
    parameters = parse_parameters(arguments)
    roles_by_position = {parameter.position: parameter.role for parameter in parameters}
    roles_by_name = {parameter.name: parameter.role for parameter in parameters}
    bound = {roles_by_position.get(index, f"#{index}"): arg for index, arg in enumerate(args)}
    return bound | {roles_by_name.get(name, name): value for name, value in kwargs.items()}
