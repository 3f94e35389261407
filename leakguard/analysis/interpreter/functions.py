"""Definition, binding and calling of user-defined functions and classes."""

from collections.abc import Mapping, Sequence
from functools import partial

import libcst as cst

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import Inconclusive
from leakguard.analysis.interpreter.budget import consume_call_budget
from leakguard.analysis.library.custom_estimators import summarise_method
from leakguard.analysis.library.estimators import get_estimator_attribute
from leakguard.analysis.library.fitting import create_estimator
from leakguard.analysis.library.networks.modules import (
    get_network,
    get_submodule,
    initialise_network,
)
from leakguard.analysis.state.context import CallFrame, Context
from leakguard.analysis.state.inspection import resolve_value
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    BoundMethod,
    ClassValue,
    ExternalSymbol,
    FunctionValue,
    InstanceValue,
    LexicalScope,
    PartialFunction,
    Statistic,
    SuperProxy,
    UnknownValue,
)
from leakguard.analysis.transfer.inferred_scores import infer_returned_scores
from leakguard.analysis.transfer.joins import join_alternatives
from leakguard.analysis.transfer.tables import create_opaque_result
from leakguard.catalog.call_names import EVALUATION_FUNCTION_PATTERN

_BUDGET_REASON = (
    "cannot follow {name} ({location}): the call is recursive, or exceeds the depth, call count or "
    "step limit"
)
_PROPERTY_DECORATORS = frozenset({"property", "cached_property"})


def get_parameters(node: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    params = node.params
    return [*params.posonly_params, *params.params, *params.kwonly_params]


def define_function(context: Context, node: cst.FunctionDef | cst.Lambda) -> FunctionValue:
    defaults = {
        param.name.value: context.evaluate_expression(param.default)
        for param in get_parameters(node)
        if param.default
    }
    decorators = node.decorators if isinstance(node, cst.FunctionDef) else ()
    decorator_names = frozenset(
        _get_decorator_name(decorator.decorator) for decorator in decorators
    )
    scope = context.current_frame.scope
    if context.current_frame.is_class_body and scope.parent:
        scope = scope.parent
    return FunctionValue(node, context.current_frame.unit, scope, defaults, decorator_names)


def _get_decorator_name(node: cst.BaseExpression) -> str:
    if isinstance(node, cst.Call):
        return _get_decorator_name(node.func)
    if isinstance(node, cst.Attribute):
        return node.attr.value
    return node.value if isinstance(node, cst.Name) else ""


def define_class(context: Context, node: cst.ClassDef) -> ClassValue:
    bases = tuple(context.evaluate_expression(base.value) for base in node.bases)
    scope = LexicalScope(context.next_timestamp(), context.current_frame.scope)
    with context.enter_frame(
        CallFrame(
            context.current_frame.unit, scope, context.current_frame.caller, is_class_body=True
        )
    ):
        context.execute_statements(node.body.body)
    annotated_names = [
        statement.target.value
        for line in node.body.body
        for statement in (line.body if isinstance(line, cst.SimpleStatementLine) else [line])
        if isinstance(statement, cst.AnnAssign) and isinstance(statement.target, cst.Name)
    ]
    inherited_names = [
        name for base in bases if isinstance(base, ClassValue) for name in base.field_names
    ]
    return ClassValue(bases, scope, tuple(dict.fromkeys([*inherited_names, *annotated_names])))


def call_function(
    context: Context,
    function: FunctionValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    node, arguments = function.node, [*args, *kwargs.values()]
    if not consume_call_budget(context, function, arguments):
        site = context.current_site
        context.facts.imprecisions[site] = Inconclusive(site, _BUDGET_REASON)
        return create_opaque_result(context, *arguments)
    scope = LexicalScope(
        context.next_timestamp(), function.scope, _bind_arguments(context, function, args, kwargs)
    )
    frame = CallFrame(function.unit, scope, context.current_site, _find_receiver(function, args))
    prediction_count = len(context.facts.predictions)
    context.calls.stack.append(node)
    with context.enter_frame(frame):
        if isinstance(node, cst.Lambda):
            frame.return_values.append(context.evaluate_expression(node.body))
        else:
            context.execute_statements(node.body.body)
    context.calls.stack.pop()
    if frame.yielded_values:
        if "contextmanager" in function.decorators:
            return (
                frame.yielded_values.items.values[0] if frame.yielded_values.items.values else NONE
            )
        return frame.yielded_values
    result = join_alternatives(context, frame.return_values) if frame.return_values else NONE
    name = node.name.value if isinstance(node, cst.FunctionDef) else ""
    if len(context.facts.predictions) > prediction_count:
        if EVALUATION_FUNCTION_PATTERN.search(name):
            return infer_returned_scores(context, result, prediction_count)
    elif frame.receiver and not get_network(frame.receiver[0]):
        return summarise_method(context, frame.receiver[0], name, args[1:], result)
    return result


def _find_receiver(
    function: FunctionValue, args: Sequence[AbstractValue]
) -> tuple[InstanceValue, ClassValue] | None:
    if args and isinstance(instance := args[0], InstanceValue):
        for owner in instance.class_value.mro:
            if any(value is function for value in owner.scope.bindings.values()):
                return instance, owner
    return None


def _bind_arguments(
    context: Context,
    function: FunctionValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> dict[str, AbstractValue]:
    params = function.node.params
    positional_names = [param.name.value for param in (*params.posonly_params, *params.params)]
    bindings = dict(zip(positional_names, args, strict=False))
    remaining_kwargs = dict(kwargs)
    unpacked_kwargs = kwargs.get("**")
    for param in get_parameters(function.node):
        name = param.name.value
        if name in remaining_kwargs:
            bindings[name] = remaining_kwargs.pop(name)
        elif name not in bindings and unpacked_kwargs:
            bindings[name] = (
                unpacked_kwargs
                if isinstance(unpacked_kwargs, Statistic)
                else create_opaque_result(context, unpacked_kwargs)
            )
        elif name not in bindings:
            site = CallSite(param, function.unit, context.next_timestamp(), None)
            bindings[name] = function.defaults.get(name) or UnknownValue(
                site, provenance=Provenance.PARAMETER
            )
    if isinstance(params.star_arg, cst.Param):
        bindings[params.star_arg.name.value] = context.create_sequence(
            args[len(positional_names) :]
        )
    if params.star_kwarg:
        bindings[params.star_kwarg.name.value] = context.create_dict(remaining_kwargs)
    return bindings


def instantiate_class(
    context: Context,
    cls: ClassValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> InstanceValue:
    instance = InstanceValue(context.next_timestamp(), cls, site=context.current_site)
    instance.constructor_arguments = dict([*enumerate(args), *kwargs.items()])
    for base in (base for ancestor in cls.mro for base in ancestor.bases):
        entry = context.catalog.get_entry(base.name) if isinstance(base, ExternalSymbol) else None
        if entry and entry.kind in ("model", "transformer", "dataset", "search", "splitter"):
            instance.base_estimator = create_estimator(context, entry, "", args, kwargs)
    if initialiser := _find_in_mro(cls.mro, "__init__"):
        initialise = partial(context.call_value, initialiser, [instance, *args], kwargs)
        if get_network(instance):
            context.networks.has_networks = True
            initialise_network(context, instance, initialise)
        else:
            initialise()
        return instance
    defaults = {name: _find_in_mro(cls.mro, name) for name in cls.field_names}
    instance.attributes.update((name, value) for name, value in defaults.items() if value)
    instance.attributes.update(zip(cls.field_names, args, strict=False))
    instance.attributes.update(kwargs)
    if post_init := _find_in_mro(cls.mro, "__post_init__"):
        context.call_value(post_init, [instance])
    return instance


def _find_in_mro(mro: list[ClassValue], name: str) -> AbstractValue | None:
    return next((cls.scope.bindings[name] for cls in mro if name in cls.scope.bindings), None)


def get_class_attribute(
    context: Context, owner: InstanceValue | ClassValue | SuperProxy, name: str, is_called: bool
) -> AbstractValue:
    if isinstance(owner, ClassValue):
        member = _find_in_mro(owner.mro, name)
        if isinstance(member, FunctionValue) and "classmethod" in member.decorators:
            return PartialFunction(member, (owner,))
        if member is None and name == "load_from_checkpoint":
            return BoundMethod(owner, name)
        return member or context.create_unknown()
    instance = owner.instance if isinstance(owner, SuperProxy) else owner
    mro = instance.class_value.mro
    if isinstance(owner, SuperProxy):
        mro = mro[mro.index(owner.current_class) + 1 :]
    elif name in instance.attributes:
        return get_submodule(instance, name, resolve_value(instance.attributes[name]), is_called)
    elif name in ("forward", "__call__") and get_network(instance):
        return BoundMethod(instance, name)
    member = _find_in_mro(mro, name)
    if isinstance(member, FunctionValue):
        return _bind_method(context, member, instance, name)
    if member:
        return member
    if is_called:
        return BoundMethod(instance, name)
    if name == "module" and get_network(instance):  # The network inside a `DataParallel`.
        return instance
    if instance.base_estimator:
        return get_estimator_attribute(context, instance.base_estimator, name)
    return instance.attributes.setdefault(
        name, UnknownValue(context.current_site, provenance=Provenance.PARAMETER)
    )


def _bind_method(
    context: Context, function: FunctionValue, instance: InstanceValue, name: str
) -> AbstractValue:
    if "staticmethod" in function.decorators:
        return function
    if function.decorators & _PROPERTY_DECORATORS:
        value = context.call_value(function, [instance])
        if "cached_property" in function.decorators:
            context.heap.set_item(instance, instance.attributes, name, value)
        return value
    return PartialFunction(
        function, (instance.class_value if "classmethod" in function.decorators else instance,)
    )


def has_class_member(instance: InstanceValue, name: str) -> bool:
    return _find_in_mro(instance.class_value.mro, name) is not None
