"""The text of strings with unknown parts, and the path patterns that they denote."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from string import Formatter

from leakguard.analysis.state.context import Context, ProgramOption
from leakguard.analysis.state.inspection import get_constant, get_identity_key, resolve_value
from leakguard.analysis.state.values import NONE, AbstractValue, Constant, UnknownValue
from leakguard.documents import to_absolute_path
from leakguard.project.commands import find_argument
from leakguard.project.paths import FIELD_PATTERN, PathPattern, parse_path_pattern

_MAX_EXPANDED_PARTS = 200
_PERCENT_FIELD_PATTERN = re.compile(r"%(?:\((\w+)\))?([-#0 +]*\d*(?:\.\d+)?[a-zA-Z%])")
_PADDED_INTEGER_PATTERN = re.compile(r"0\dd?")


def create_option(context: Context, name: str, default: AbstractValue | None) -> UnknownValue:
    """Return the value of an option. It is unknown, except that a path assumes `default`."""
    option = context.create_unknown()
    context.storage.options[option] = ProgramOption(name, None if default == NONE else default)
    return option


def get_command_lines(context: Context) -> list[list[str]]:
    """Return the arguments of each command in the project that runs the entry program."""
    program = str(to_absolute_path(context.modules.entry_source.path))
    return [line.split("\0") for line in context.modules.loader.query_project("commands", program)]


def create_command_option(
    context: Context,
    name: str,
    default: AbstractValue | None,
    flags: Sequence[str] = (),
    position: int | None = None,
) -> UnknownValue:
    """Return an option whose default is the value that all of the project's commands pass, if any.

    `position` is its index among the positional arguments, if it can be one.
    """
    flags = [*flags, f"--{name}", f"--{name.replace('_', '-')}"]
    values = {find_argument(line, flags, position) for line in get_command_lines(context)}
    if len(values) == 1 and (text := values.pop()):
        pieces = FIELD_PATTERN.split(text)
        default = context.create_unknown()
        context.storage.string_parts[default] = [
            create_option(context, piece or name, None) if index % 2 else Constant(piece)
            for index, piece in enumerate(pieces)
        ]
        if FIELD_PATTERN.fullmatch(text):
            default = None
    return create_option(context, name, default)


def get_option_names(context: Context, pattern: PathPattern) -> list[str]:
    """Return the configuration keys whose value has the file name of `pattern`."""
    return sorted(context.stages.keys_by_file_name.get(pattern.file_name, ()))


def get_string_parts(
    context: Context, value: AbstractValue, *, uses_defaults: bool = False
) -> list[str | AbstractValue]:
    """Return the literal text and the unknown values that the string `value` consists of."""
    parts: list[str | AbstractValue] = []
    pending, remaining_count = [value], _MAX_EXPANDED_PARTS
    while pending:
        part = pending.pop()
        remaining_count -= 1
        option = context.storage.options.get(part) if uses_defaults else None
        if isinstance(part, Constant):
            parts.append(str(part.value))
        elif remaining_count > 0 and option and option.default:
            pending.append(option.default)
        elif remaining_count > 0 and part in context.storage.string_parts:
            pending += reversed(context.storage.string_parts[part])
        else:
            parts.append(part)
    return [
        merged
        for is_text, group in groupby(filter(None, parts), lambda part: isinstance(part, str))
        for merged in (["".join(map(str, group))] if is_text else group)
    ]


def get_file_path(value: AbstractValue) -> AbstractValue:
    """Return the path of `value` if it is an open file, otherwise `value`."""
    while isinstance(value, UnknownValue) and "mode" in value.members and "name" in value.members:
        value = value.members["name"]
    return value


def get_path_key(context: Context, path: AbstractValue) -> Hashable:
    """Return a key that is equal only for paths or open files that are definitely equal."""
    parts = get_string_parts(context, get_file_path(path))
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0].startswith("/"), parse_path_pattern(parts[0])
    return tuple(
        re.sub("/+", "/", part) if isinstance(part, str) else get_identity_key(resolve_value(part))
        for part in parts
    )


def get_path_pattern(context: Context, path: AbstractValue) -> PathPattern:
    """Return the pattern of a path or open file. A field is named after its option or attribute."""
    return parse_path_pattern(
        "".join(
            re.sub("[{}]", "_", part)
            if isinstance(part, str)
            else "{" + re.sub(r"\W", "_", _get_field_name(context, part)) + "}"
            for part in get_string_parts(context, get_file_path(path), uses_defaults=True)
        )
    )


def _get_field_name(context: Context, value: AbstractValue) -> str:
    if option := context.storage.options.get(value):
        return option.name
    return value.member_of[1] if isinstance(value, UnknownValue) and value.member_of else ""


def expand_percent_template(
    context: Context,
    template: str,
    args: Sequence[AbstractValue],
    fields: Mapping[Hashable, AbstractValue],
) -> list[AbstractValue]:
    """Return the parts of `template % args` or `template % fields`."""
    pieces, remaining_args = _PERCENT_FIELD_PATTERN.split(template), iter(args)
    parts: list[AbstractValue] = [Constant(pieces[0])]
    for name, specifier, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if specifier == "%":
            parts.append(Constant(f"%{text}"))
            continue
        value = fields.get(name) if name else next(remaining_args, None)
        parts += [format_field(value or context.create_unknown(), specifier), Constant(text)]
    return [*parts, *remaining_args]


def expand_format_template(
    template: str, args: Sequence[AbstractValue], kwargs: Mapping[str, AbstractValue]
) -> list[AbstractValue] | None:
    """Return the parts of `template.format(...)`, or None unless each field is one argument."""
    arguments = {str(index): value for index, value in enumerate(args)} | dict(kwargs)
    parts: list[AbstractValue] = []
    automatic_names = map(str, range(len(template)))
    try:
        for text, name, specifier, _ in Formatter().parse(template):
            parts.append(Constant(text))
            if name is not None:
                parts.append(
                    format_field(arguments[name or next(automatic_names)], specifier or "")
                )
    except KeyError, ValueError:
        return None
    return parts


def format_field(value: AbstractValue, specifier: str) -> AbstractValue:
    """Apply zero padding, the only format that is common in file names, to a constant integer."""
    number = get_constant(value)
    is_padded = type(number) is int and _PADDED_INTEGER_PATTERN.fullmatch(specifier)
    return Constant(format(number, specifier)) if is_padded else value
