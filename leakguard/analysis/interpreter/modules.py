"""Name resolution: scopes, imports and the project's modules."""

import builtins
from collections.abc import Iterable

from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.state.context import CallFrame, Context
from leakguard.analysis.state.inspection import resolve_value
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    DeferredImport,
    ExternalSymbol,
    LexicalScope,
    ModuleValue,
    SourceUnit,
    UnknownValue,
)
from leakguard.parsing import ParsedCell, SourceFile

# The listed names are builtins of IPython, or of other Python versions than the running one.
_BUILTIN_NAMES = frozenset(dir(builtins)) | {"display", "xrange", "frozendict", "sentinel"}
# The assumed modules for aliases that are never imported, as when a notebook cell was deleted.
_CONVENTIONAL_IMPORT_ALIASES = {
    "np": "numpy",
    "pd": "pandas",
    "plt": "matplotlib.pyplot",
    "sns": "seaborn",
}


def resolve_name(context: Context, name: str) -> AbstractValue:
    scope: LexicalScope | None = context.current_frame.scope
    module_scope = context.current_frame.scope
    while scope is not None:
        value = scope.bindings.get(name)
        if value is not None:
            return _resolve_lazy_value(context, value)
        module_scope, scope = scope, scope.parent
    if star_imported := _resolve_star_import(context, module_scope, name):
        return star_imported
    if name in _BUILTIN_NAMES:
        return ExternalSymbol(f"builtins.{name}")
    if name in _CONVENTIONAL_IMPORT_ALIASES:
        return ExternalSymbol(_CONVENTIONAL_IMPORT_ALIASES[name])
    return module_scope.bindings.setdefault(
        name, UnknownValue(context.current_site, provenance=Provenance.UNDEFINED)
    )


def bind_name(context: Context, name: str, value: AbstractValue) -> None:
    scope = context.current_frame.scope.nonlocal_scopes.get(name, context.current_frame.scope)
    context.heap.set_item(scope, scope.bindings, name, value)


def _resolve_lazy_value(context: Context, value: AbstractValue) -> AbstractValue:
    if type(value) is not DeferredImport:
        return resolve_value(value)
    resolved = value.resolved_value = value.resolved_value or _load_import(context, value)
    if isinstance(resolved, ModuleValue) and value.name:
        return get_module_attribute(context, resolved, value.name)
    return resolved


def _load_import(context: Context, deferred_import: DeferredImport) -> AbstractValue:
    name = deferred_import.module_name
    source = context.modules.loader.load_module(
        deferred_import.importer, name, deferred_import.level
    )
    # Use the catalog for a known library, even in its own repository or a vendored copy.
    is_library = not deferred_import.level and context.catalog.has_library(name)
    if source and not (is_library and (source.is_package or "." in name)):
        return get_module(context, source, name)
    if deferred_import.level:
        return UnknownValue(context.current_site, provenance=Provenance.UNDEFINED)
    return ExternalSymbol(f"{name}.{deferred_import.name}" if deferred_import.name else name)


def _resolve_star_import(context: Context, scope: LexicalScope, name: str) -> AbstractValue | None:
    for module in (
        _resolve_lazy_value(context, star_import) for star_import in reversed(scope.star_imports)
    ):
        if isinstance(module, ModuleValue):
            if resolved := _resolve_module_global(context, module, name):
                return resolved
        elif isinstance(module, ExternalSymbol) and name not in _BUILTIN_NAMES:
            dotted_name = f"{module.name}.{name}"
            if context.catalog.get_entry(dotted_name) and context.catalog.is_star_importable(
                dotted_name
            ):
                return ExternalSymbol(dotted_name)
    return None


def get_module(context: Context, source: SourceFile, name: str) -> ModuleValue:
    return context.modules.by_path.setdefault(source.path, ModuleValue(source, name))


def get_module_attribute(context: Context, module: ModuleValue, name: str) -> AbstractValue:
    dotted_name = f"{module.name}.{name}"
    if context.catalog.get_user_entry(dotted_name):
        return ExternalSymbol(dotted_name)
    if resolved := _resolve_module_global(context, module, name):
        return resolved
    if module.source.is_package and (
        source := context.modules.loader.load_module(module.source, name, 1)
    ):
        return get_module(context, source, dotted_name)
    if module.source.is_package and not module.source.path.endswith(".py"):
        return ExternalSymbol(dotted_name)  # An installed package precedes a namespace package.
    return UnknownValue(context.current_site, provenance=Provenance.UNDEFINED)


def _resolve_module_global(
    context: Context, module: ModuleValue, name: str
) -> AbstractValue | None:
    if (module, name) in context.modules.resolving_names:
        return None
    context.modules.resolving_names.add((module, name))
    try:
        scope = module.scope or execute_module(context, module)
        value = scope.bindings.get(name)
        return (
            _resolve_lazy_value(context, value)
            if value
            else _resolve_star_import(context, scope, name)
        )
    finally:
        context.modules.resolving_names.discard((module, name))


def execute_module(context: Context, module: ModuleValue) -> LexicalScope:
    # The scope has a new timestamp, so the branch that first needs it does not roll it back.
    scope = module.scope = LexicalScope(
        context.next_timestamp(), bindings={"__name__": Constant(module.name)}
    )
    execute_cells(context, module.source, module.source.cells, scope)
    return scope


def execute_cells(
    context: Context, source: SourceFile, cells: Iterable[ParsedCell], scope: LexicalScope
) -> None:
    with (
        context.suspend_control_state(),
        context.enter_frame(CallFrame(context.current_frame.unit, scope)),
    ):
        for cell in cells:
            for statement in cell.tree.body:
                context.current_frame.unit = SourceUnit(source, cell, statement)
                context.execute_statements([statement])
