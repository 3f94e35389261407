"""Read dotted names as JSON from standard input, and write their signatures to `sys.argv[1]`.

Further arguments are modules to import first. `.ci/catalog` runs this in each library's
environment, so it must also parse on Python 3.11.
"""

import importlib
import inspect
import json
import sys
from pathlib import Path


def resolve_name(name):
    root, *attributes = name.split(".")
    value = importlib.import_module(root)
    for attribute in attributes:
        is_proxy = inspect.isclass(value) and hasattr(value, "__getattr__")
        if inspect.isfunction(value) or (is_proxy and not hasattr(value, attribute)):
            return None  # The methods of a factory's result or of a proxy are unknown.
        if inspect.ismodule(value) and not hasattr(value, attribute):
            value = importlib.import_module(f"{value.__name__}.{attribute}")
        else:
            value = getattr(value, attribute)
    return value


def describe_signature(name):
    try:
        value = resolve_name(name)
    except (AttributeError, ImportError) as error:
        return {"error": f"{type(error).__name__}: {error}"}
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):  # fmt: skip
        return {"defaults": {}}
    if parameters and parameters[0].name in ("self", "cls"):
        del parameters[0]
    if parameters and parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
        return {"defaults": {}}
    # A decorator may replace `**kwargs` in the signature with only some of the accepted names.
    code_flags = value.__code__.co_flags if inspect.isfunction(value) else 0
    return {
        "defaults": {p.name: repr(p.default) for p in parameters},
        "is_variadic": any(p.kind == p.VAR_KEYWORD for p in parameters)
        or bool(code_flags & inspect.CO_VARKEYWORDS),
    }


if __name__ == "__main__":
    for module_name in sys.argv[2:]:
        importlib.import_module(module_name)
    signatures = {name: describe_signature(name) for name in json.load(sys.stdin)}
    Path(sys.argv[1]).write_text(json.dumps(signatures), encoding="utf-8")
