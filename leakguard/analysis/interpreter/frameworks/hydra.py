"""Hydra: composed configs, `instantiate` and sweeps."""

import re
from dataclasses import replace
from pathlib import Path

import libcst as cst

from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS
from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    defer_call,
    get_argument,
    get_text,
    handle_identity,
)
from leakguard.analysis.interpreter.frameworks.configuration import (
    create_configuration,
    read_project_file,
)
from leakguard.analysis.interpreter.modules import get_module, get_module_attribute, resolve_name
from leakguard.analysis.state.context import CallFrame, Context
from leakguard.analysis.state.inspection import collect_scores, get_constant
from leakguard.analysis.state.strings import get_command_lines
from leakguard.analysis.state.table_state import NO_COLUMNS, ColumnState, TableState
from leakguard.analysis.state.values import (
    NONE,
    TRUE,
    AbstractValue,
    Constant,
    DeferredImport,
    ExternalSymbol,
    FunctionValue,
    LexicalScope,
    PartialFunction,
    SequenceValue,
    Statistic,
    UnknownValue,
)
from leakguard.analysis.transfer.scoring import (
    record_evaluations,
    record_model_selection,
    record_score_reports,
)
from leakguard.analysis.transfer.tables import create_opaque_result
from leakguard.documents import to_absolute_path
from leakguard.project.configuration import Configuration, compose_configuration, get_node

_RUN_TASK = "hydra.main.run_task"
_OPTIMISING_SWEEPER_PATTERN = re.compile(r"hydra/sweeper\W+(?:optuna|ax|nevergrad)\b")
_TEST_KEY_PATTERN = re.compile(r"""["'](?:[^"']*[^a-z])?test(?:[^a-z][^"']*)?["']""")
_BASE_CLASSES_BY_GROUP = {
    "data": "LightningDataModule",
    "datamodule": "LightningDataModule",
    "model": "LightningModule",
}


def apply_main_decorator(
    context: Context, function: FunctionValue, node: cst.FunctionDef
) -> AbstractValue:
    calls = (item.decorator for item in node.decorators if isinstance(item.decorator, cst.Call))
    main = ExternalSymbol("hydra.main")
    call = next((call for call in calls if context.evaluate_expression(call.func) == main), None)
    if call is None:
        return function
    task = PartialFunction(ExternalSymbol(_RUN_TASK), (function, context.evaluate_expression(call)))
    if function.unit.source is context.modules.entry_source:
        defer_call(context, lambda: context.calls.counts[node] or context.call_value(task, []))
    return task


def _handle_main(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    return context.create_sequence(
        [get_argument(args, kwargs, 0, "config_path"), get_argument(args, kwargs, 1, "config_name")]
    )


def _compose(context: Context, root: Path, name: str) -> Configuration:
    def read_file(config_name: str) -> bytes:
        stem = re.sub(r"\.ya?ml$", "", config_name)
        return read_project_file(context, (root / f"{stem}.{suffix}" for suffix in ("yaml", "yml")))

    return compose_configuration(read_file, name)


def _handle_task(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    function, location, *explicit_args = args
    if explicit_args or kwargs or not isinstance(function, FunctionValue):
        return context.call_value(function, explicit_args, kwargs)
    directory, name = (get_text(context.get_item(location, Constant(index))) for index in (0, 1))
    root = to_absolute_path(to_absolute_path(function.unit.source.path).parent / directory)
    configuration = _compose(context, root, name)
    if directory and not configuration:  # The user must then pass another `--config-name`.
        names = context.modules.loader.query_project("configurations", str(root))
        configuration = _compose(context, root, names[0]) if names else {}
    result = context.call_value(function, [create_configuration(context, configuration)])
    if _has_optimising_sweeper(context, function, configuration):
        _record_sweep(context, function, result)
    return NONE


def _has_optimising_sweeper(
    context: Context, function: FunctionValue, configuration: Configuration
) -> bool:
    """Return whether the config, a command line or the script's own usage text selects one."""
    texts = [
        f"hydra/sweeper={get_node(configuration, 'hydra.sweeper.name')}",
        *(" ".join(line) for line in get_command_lines(context)),
        *(cell.content.code for cell in function.unit.source.cells),
    ]
    return any(map(_OPTIMISING_SWEEPER_PATTERN.search, texts))


def _record_sweep(context: Context, function: FunctionValue, result: AbstractValue) -> None:
    """Record that the sweeper selects the trial with the best `result`, and reports that score."""
    line = function.node.body.body[-1] if isinstance(function.node, cst.FunctionDef) else None
    last = line.body[-1] if isinstance(line, cst.SimpleStatementLine) else None
    objective = last.value if isinstance(last, cst.Return) else None
    with context.enter_frame(CallFrame(function.unit, function.scope, context.current_site)):
        context.current_node = objective or function.node.params
        scores = collect_scores(result)
        if any(left.rows.is_disjoint_from(right.rows) for left in scores for right in scores):
            scores = frozenset()  # It is unknown which of them is returned.
        if not scores and _is_named_test_score(objective):
            scores = _create_opaque_score(context).scores
        if scores:
            record_score_reports(
                context, Statistic(record_model_selection(context, scores), scores)
            )


def _is_named_test_score(node: cst.BaseExpression | None) -> bool:
    index = node.slice[0].slice if isinstance(node, cst.Subscript) else None
    key = index.value if isinstance(index, cst.Index) else None
    return isinstance(key, cst.SimpleString) and bool(_TEST_KEY_PATTERN.fullmatch(key.value))


def _create_opaque_score(context: Context) -> Statistic:
    """Return a score on unknown rows. A sweep selects on the rows of its objective, whichever."""
    rows = RowSet.from_source(DataSource(context.current_site))
    column = ColumnState(predictions=frozenset({Prediction(context.current_site, rows, NO_TAINTS)}))
    return record_evaluations(context, TableState(rows, unnamed_columns=column), NO_COLUMNS)


def _handle_instantiate(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    node = get_argument(args, kwargs, 0, "config")
    overrides = {name: value for name, value in kwargs.items() if name != "config"}
    entries = context.frameworks.configuration_nodes.get(node, {})
    if "_target_" in entries or (entries and not overrides):
        return _instantiate_node(context, node, args[1:], overrides)
    if target := _infer_target(context, node):
        return context.call_value(target, args[1:], overrides)
    return create_opaque_result(context, *args, *kwargs.values())


def _instantiate_node(
    context: Context, node: AbstractValue, args: Arguments, overrides: Keywords
) -> AbstractValue:
    entries = context.frameworks.configuration_nodes.get(node)
    if entries is None:
        default = _get_default(context, node)
        if isinstance(default, SequenceValue):
            items = default.items.values
            return context.create_sequence(
                _instantiate_node(context, item, (), {}) for item in items
            )
        # A flag stays unknown, so that both of its branches are checked.
        return node if default is None or isinstance(get_constant(default), bool) else default
    settings = {name: _get_default(context, entry) for name, entry in entries.items()} | dict(
        overrides
    )
    is_recursive = get_constant(settings.get("_recursive_")) is not False
    keywords = {
        name: _instantiate_node(context, entry, (), {}) if is_recursive else entry
        for name, entry in entries.items()
        if name not in overrides
    } | dict(overrides)
    if not (target_name := get_text(settings.get("_target_"))):
        return (
            node
            if all(keywords[name] is entries[name] for name in entries)
            else context.create_dict(keywords)
        )
    positional = keywords.get("_args_")
    args = args or (positional.items.values if isinstance(positional, SequenceValue) else ())
    keywords = {name: value for name, value in keywords.items() if not re.fullmatch(r"_\w+_", name)}
    target = _import_object(context, target_name)
    if settings.get("_partial_") == TRUE:
        return PartialFunction(target, tuple(args), keywords)
    return context.call_value(target, args, keywords)


def _import_object(context: Context, dotted_name: str) -> AbstractValue:
    module_name, _, name = dotted_name.rpartition(".")
    frame = context.current_frame
    deferred_import = DeferredImport(frame.unit.source, module_name or "builtins", name=name)
    with context.enter_frame(
        replace(frame, scope=LexicalScope(0, bindings={name: deferred_import}))
    ):
        return resolve_name(context, name)


def _get_default(context: Context, value: AbstractValue) -> AbstractValue | None:
    option = context.storage.options.get(value)
    return option.default if option else None


def _infer_target(context: Context, node: AbstractValue) -> AbstractValue | None:
    """Return the only class of the project that fits a config group whose option is unknown."""
    option = context.storage.options.get(node)
    member_of = node.member_of if isinstance(node, UnknownValue) else None
    group = option.name if option else member_of[1] if member_of else ""
    loader = context.modules.loader
    if group == "trainer" and loader.query_project("subclasses", "LightningModule"):
        return ExternalSymbol("lightning.Trainer")
    base_name = _BASE_CLASSES_BY_GROUP.get(group)
    classes = loader.query_project("subclasses", base_name) if base_name else ()
    if len(classes) != 1:
        return None
    path, _, name = classes[0].rpartition(":")
    module = get_module(context, loader.load_file(Path(path)), Path(path).stem)
    return get_module_attribute(context, module, name)


def _handle_locate(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    path = get_argument(args, kwargs, 0, "path")
    name = get_text(_get_default(context, path) or path)
    return _import_object(context, name) if name else context.create_unknown()


HANDLERS: Handlers = {
    "hydra.main": _handle_main,
    _RUN_TASK: _handle_task,
    "hydra.utils.instantiate": _handle_instantiate,
    "hydra.utils.call": _handle_instantiate,
    "hydra.utils.get_class": _handle_locate,
    "hydra.utils.get_method": _handle_locate,
    "hydra.utils.to_absolute_path": handle_identity,
}
