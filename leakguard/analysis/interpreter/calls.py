"""Call dispatch on abstract values."""

from collections.abc import Mapping, Sequence

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import UNDEFINED_HELP, UNDEFINED_REASON, Inconclusive
from leakguard.analysis.interpreter import containers
from leakguard.analysis.interpreter.builtins import BUILTIN_HANDLERS
from leakguard.analysis.interpreter.frameworks.futures import FUTURE_METHODS, call_future_method
from leakguard.analysis.interpreter.frameworks.registry import FRAMEWORK_HANDLERS
from leakguard.analysis.interpreter.functions import (
    call_function,
    has_class_member,
    instantiate_class,
)
from leakguard.analysis.interpreter.source_locations import format_site_name
from leakguard.analysis.interpreter.storage import (
    STORAGE_HANDLERS,
    STORAGE_METHODS,
    call_storage_method,
)
from leakguard.analysis.library import methods
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.dispatch import dispatch_call, handle_unknown_call
from leakguard.analysis.library.estimators import call_estimator_method
from leakguard.analysis.library.networks import lightning, sessions, tensor_calls
from leakguard.analysis.library.unread_arguments import taint_unread_fit_arguments
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_reachable_values, find_tables, resolve_value
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    BoundMethod,
    ClassValue,
    ColumnNames,
    Constant,
    DictValue,
    EstimatorValue,
    ExternalSymbol,
    FunctionValue,
    InstanceValue,
    PartialFunction,
    SequenceValue,
    Statistic,
    SymbolicString,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer.imprecision import create_imprecision_taints, taint_in_place
from leakguard.analysis.transfer.joins import join_alternatives
from leakguard.catalog.call_names import DISPLAY_NAME_PATTERN, SEARCH_NAME_PATTERN
from leakguard.catalog.methods import (
    LEARNING_METHODS,
)

_FUNCTION_HANDLERS = BUILTIN_HANDLERS | FRAMEWORK_HANDLERS | STORAGE_HANDLERS


def call_value(
    context: Context,
    callee: AbstractValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    match resolve_value(callee):
        case BoundMethod(owner, name):
            return _dispatch_method(context, resolve_value(owner), name, args, kwargs)
        case ExternalSymbol(name):
            if context.networks.session and (
                result := sessions.run_operation(context, name, [*args, *kwargs.values()])
            ):
                return result
            if context.networks.has_tensors and (
                result := tensor_calls.call_tensor_function(context, name, args, kwargs)
            ):
                return result
            if handler := _FUNCTION_HANDLERS.get(name):
                return handler(context, args, kwargs)
            if entry := context.catalog.get_entry(name):
                return dispatch_call(LibraryCall(context, entry, name, args, kwargs))
        case FunctionValue() as function:
            return call_function(context, function, args, kwargs)
        case PartialFunction(function, bound_args, bound_kwargs):
            return call_value(context, function, [*bound_args, *args], {**bound_kwargs, **kwargs})
        case ClassValue() as cls:
            return instantiate_class(context, cls, args, kwargs)
        case InstanceValue() | EstimatorValue() as target:
            return context.call_value(context.get_method(target, "__call__"), args, kwargs)
        case UnionValue(alternatives):
            return join_alternatives(
                context,
                [call_value(context, alternative, args, kwargs) for alternative in alternatives],
            )
        case UnknownValue(member_of=(owner, name)):
            return _dispatch_method(context, resolve_value(owner), name, args, kwargs)
        case Statistic() as statistic:
            return call_value(context, ExternalSymbol("numpy.add"), [*args, statistic], kwargs)
    if isinstance(callee, ExternalSymbol) and "assert" in callee.name:
        return NONE
    if context.networks.has_tensors and (
        result := tensor_calls.call_unknown_callee(context, callee, [*args, *kwargs.values()])
    ):
        return result
    return _call_unknown_function(context, callee, [*args, *kwargs.values()])


def _call_unknown_function(
    context: Context, callee: AbstractValue, arguments: Sequence[AbstractValue]
) -> AbstractValue:
    site = context.current_site
    name = callee.name if isinstance(callee, ExternalSymbol) else ""
    if isinstance(callee, UnknownValue) and callee.provenance is Provenance.UNDEFINED:
        context.facts.imprecisions[site] = Inconclusive(site, UNDEFINED_REASON, UNDEFINED_HELP)
        name = format_site_name(site).strip("`")
    if name:
        context.facts.unknown_calls[site] = name
    is_mutation = name and site.node is context.calls.discarded_node
    if is_mutation and not (context.catalog.has_library(name) or DISPLAY_NAME_PATTERN.search(name)):
        tables = [table.state for table in find_tables(*arguments)]
        taints = create_imprecision_taints(context, tables)
        for value in collect_reachable_values(*arguments):
            taint_in_place(context, value, taints)
    _record_objectives(context, name, arguments)
    objects = [value for value in arguments if isinstance(value, EstimatorValue | InstanceValue)]
    if name and any(isinstance(value, EstimatorValue) for value in objects):
        context.facts.wrapper_sites.add(site)
    attribute_tables = find_tables(
        *(
            attribute
            for value in objects
            if isinstance(value, InstanceValue) and not find_tables(*arguments)
            for attribute in value.attributes.values()
        )
    )
    result = handle_unknown_call(context, [*arguments, *attribute_tables, callee])
    # The result for a fitted model may be a wrapper that predicts, not only a statistic.
    is_wrapper = objects and isinstance(result, Statistic) and not result.scores
    return context.create_unknown(result) if is_wrapper else result


def _record_objectives(context: Context, name: str, arguments: Sequence[AbstractValue]) -> None:
    """Record the functions in `arguments` as objectives if the unknown call `name` is a search."""
    if not SEARCH_NAME_PATTERN.search(name.rpartition(".")[2]):
        return
    for value in arguments:
        function = value.function if isinstance(value, PartialFunction) else value
        if isinstance(function, FunctionValue):
            node = getattr(function.node, "name", function.node)
            context.facts.objective_sites[CallSite(node, function.unit, 0, None)] = (
                context.current_site
            )


def _dispatch_method(
    context: Context,
    owner: AbstractValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    if name in STORAGE_METHODS and (
        stored := call_storage_method(context, owner, name, args, kwargs)
    ):
        return stored
    if name in FUTURE_METHODS and (
        awaited := call_future_method(context, owner, name, args, kwargs)
    ):
        return awaited
    result = None
    match owner:
        case SequenceValue():
            result = containers.call_list_method(context, owner, name, args)
        case DictValue():
            result = containers.call_dict_method(context, owner, name, args, kwargs)
        case ColumnNames():
            result = containers.call_column_names_method(context, owner, name, args)
        case Constant(str()) | SymbolicString():
            result = containers.call_string_method(context, owner, name, args, kwargs)
        case EstimatorValue():
            call = LibraryCall(context, owner.entry, name, args, kwargs)
            prediction_count = len(context.facts.predictions)
            result = call_estimator_method(call, owner, owner)
            if kwargs and name in LEARNING_METHODS:
                taint_unread_fit_arguments(
                    call, owner, context.facts.predictions[prediction_count:]
                )
        case UnknownValue(is_empty_container=True) if name == "append" and find_tables(*args[:1]):
            frames = context.create_sequence(args[:1])
            result = context.call_value(ExternalSymbol("pandas.concat"), [frames])
        case UnknownValue():
            receiver_sites = context.facts.receiver_sites
            receiver_sites[context.current_site] = receiver_sites.get(owner.site, owner.site)
            _record_objectives(context, name, [*args, *kwargs.values()])
        case InstanceValue():
            result = lightning.call_inherited_hook(
                context, owner, name, args, kwargs
            ) or _call_inherited_method(context, owner, name, args, kwargs)
        case ClassValue():
            result = lightning.load_from_checkpoint(context, owner, args, kwargs)
    return result or methods.call_library_method(context, owner, name, args, kwargs)


def _call_inherited_method(
    context: Context,
    instance: InstanceValue,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Call a method that the user's class inherits from a library base class."""
    if (
        name == "fit_transform"
        and has_class_member(instance, "fit")
        and has_class_member(instance, "transform")
    ):
        context.call_value(context.get_method(instance, "fit"), args, kwargs)
        return context.call_method(instance, "transform", *args[:1])
    if name == "score" and has_class_member(instance, "predict") and len(args) > 1:
        predictions = context.call_method(instance, "predict", args[0])
        return context.call_value(
            ExternalSymbol("sklearn.metrics.accuracy_score"), [args[1], predictions]
        )
    if name in ("_replace", "_asdict"):
        function_name = "dataclasses.replace" if name == "_replace" else "dataclasses.asdict"
        return context.call_value(ExternalSymbol(function_name), [instance], kwargs)
    if name == "set_params":
        for key, value in kwargs.items():
            context.heap.set_item(instance, instance.attributes, key, value)
        return instance
    if base_estimator := instance.base_estimator:
        return call_estimator_method(
            LibraryCall(context, base_estimator.entry, name, args, kwargs), base_estimator, instance
        )
    return (
        instance if name == "__enter__" else handle_unknown_call(context, [*args, *kwargs.values()])
    )
