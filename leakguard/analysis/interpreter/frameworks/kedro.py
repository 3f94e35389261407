"""Kedro: nodes run in the order of their data sets, which link pipelines as files link programs."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

import libcst as cst

from leakguard.analysis.interpreter.frameworks.base import (
    Arguments,
    Handlers,
    Keywords,
    defer_call,
    get_argument,
    get_text,
)
from leakguard.analysis.interpreter.functions import get_parameters
from leakguard.analysis.interpreter.iteration import unpack_value
from leakguard.analysis.library.artifacts import load_written_file
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_reachable_values
from leakguard.analysis.state.programs import PipelineNode
from leakguard.analysis.state.strings import create_option
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    DictValue,
    ExternalSymbol,
    FunctionValue,
    SequenceValue,
)


def _get_data_set_names(value: AbstractValue) -> dict[int | str, str]:
    if isinstance(value, DictValue):
        return {str(key): get_text(name) for key, name in value.entries.items()}
    names = value.items.values if isinstance(value, SequenceValue) else [value]
    return {index: get_text(name) for index, name in enumerate(names) if name != Constant(None)}


def _add_node(context: Context, node: PipelineNode) -> AbstractValue:
    context.frameworks.pipeline_nodes[value := context.create_unknown()] = node
    return value


def _handle_node(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    outputs = get_argument(args, kwargs, 2, "outputs")
    node = PipelineNode(
        get_argument(args, kwargs, 0, "func"),
        _get_data_set_names(get_argument(args, kwargs, 1, "inputs")),
        {None: name} if (name := get_text(outputs)) else dict(_get_data_set_names(outputs).items()),
        context.current_site,
    )
    return _add_node(context, node)


def _handle_pipeline(context: Context, args: Arguments, kwargs: Keywords) -> AbstractValue:
    nodes = context.frameworks.pipeline_nodes
    members = collect_reachable_values(get_argument(args, kwargs, 0, "nodes", "pipe"))
    values = [value for value in members if value in nodes]
    renames = {
        key if isinstance(key, str) else name: name
        for keyword in ("inputs", "outputs")
        if keyword in kwargs
        for key, name in _get_data_set_names(kwargs[keyword]).items()
    }
    namespace = get_text(kwargs.get("namespace"))
    if renames or namespace:
        context.frameworks.inactive_nodes.update(values)
        values = [
            _add_node(context, _rename_data_sets(nodes[value], renames, namespace))
            for value in values
        ]
    defer_call(context, lambda: _run_pending_nodes(context))
    return context.create_sequence(values)


def _rename_data_sets(
    node: PipelineNode, renames: Mapping[str, str], namespace: str
) -> PipelineNode:
    def rename(name: str) -> str:
        is_namespaced = namespace and name and not _is_parameter_name(name)
        return renames.get(name) or (f"{namespace}.{name}" if is_namespaced else name)

    return node._replace(
        inputs={key: rename(name) for key, name in node.inputs.items()},
        outputs={key: rename(name) for key, name in node.outputs.items()},
    )


def _is_parameter_name(name: str) -> bool:
    return name == "parameters" or name.startswith("params:")


def _get_data_set_path(name: str) -> Constant:
    """Return a path for the data set `name`, without its transcoding suffix."""
    return Constant(f"kedro:/{name.partition('@')[0].replace('.', '/')}")


def _run_pending_nodes(context: Context) -> None:
    pending = context.frameworks.pipeline_nodes
    nodes = [
        node for value, node in pending.items() if value not in context.frameworks.inactive_nodes
    ]
    context.frameworks.inactive_nodes.update(pending)
    producers = {
        _get_data_set_path(name): index
        for index, node in enumerate(nodes)
        for name in node.outputs.values()
    }
    graph = {
        index: [
            producers[path]
            for path in map(_get_data_set_path, node.inputs.values())
            if path in producers
        ]
        for index, node in enumerate(nodes)
    }
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        order = list(graph)
    free_inputs: dict[str, AbstractValue] = {}
    for index in order:
        with context.enter_call_site(nodes[index].site):
            _run_node(context, nodes[index], free_inputs)


def _run_node(context: Context, node: PipelineNode, free_inputs: dict[str, AbstractValue]) -> None:
    def load_input(key: int | str, name: str) -> AbstractValue:
        if not name:
            return context.create_unknown()
        if _is_parameter_name(name):
            return free_inputs.setdefault(name, create_option(context, name, None))
        path = _get_data_set_path(name)
        reader = "pandas.read_parquet" if _is_frame_parameter(node.function, key) else "pickle.load"
        return load_written_file(context, path) or context.call_value(
            ExternalSymbol(reader), [path]
        )

    inputs = {key: load_input(key, name) for key, name in node.inputs.items()}
    result = context.call_value(
        node.function,
        [value for key, value in inputs.items() if isinstance(key, int)],
        {key: value for key, value in inputs.items() if isinstance(key, str)},
    )
    items = unpack_value(context, result, len(node.outputs), None) if 0 in node.outputs else ()
    for key, name in node.outputs.items():
        if isinstance(key, str):
            value = context.get_item(result, Constant(key))
        else:
            value = result if key is None else items[key]
        if name:
            context.call_value(ExternalSymbol("pickle.dump"), [value, _get_data_set_path(name)])


def _is_frame_parameter(function: AbstractValue, key: int | str) -> bool:
    parameters = get_parameters(function.node) if isinstance(function, FunctionValue) else []
    return any(
        key in (index, parameter.name.value)
        and parameter.annotation is not None
        and "DataFrame" in cst.Module([]).code_for_node(parameter.annotation.annotation)
        for index, parameter in enumerate(parameters)
    )


HANDLERS: Handlers = {
    **{
        f"kedro.pipeline.{name}": _handle_node
        for name in ("node", "Node", "node.node", "node.Node")
    },
    **{
        f"kedro.pipeline.{name}": _handle_pipeline
        for name in ("pipeline", "Pipeline", "pipeline.Pipeline", "modular_pipeline.pipeline")
    },
}
