"""Handlers for builtins, and for library functions that affect control flow or containers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import libcst as cst

from leakguard.analysis.domain.polynomials import ONE, ZERO, Polynomial
from leakguard.analysis.interpreter.containers import extend_sequence, update_dict
from leakguard.analysis.interpreter.iteration import append_item, unpack_value
from leakguard.analysis.interpreter.paths import PATH_HANDLERS
from leakguard.analysis.library.fitting import copy_value
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    create_number,
    find_tables,
    get_column_names,
    get_constant,
    get_identity_key,
    merge_into_statistic,
    resolve_value,
)
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnNames,
    Constant,
    ExternalSymbol,
    InstanceValue,
    PartialFunction,
    RangeValue,
    SequenceItems,
    SequenceValue,
    SliceValue,
    Statistic,
    SuperProxy,
    SymbolicFolds,
    SymbolicNumber,
    TableValue,
    UnknownValue,
    ZipValue,
)
from leakguard.analysis.transfer.arithmetic import apply_elementwise, reduce_rows
from leakguard.analysis.transfer.indexing import SubscriptTuple
from leakguard.analysis.transfer.joins import add_selection_taints, join_alternatives
from leakguard.analysis.transfer.operators import concatenate_strings
from leakguard.analysis.transfer.positions import (
    get_row_count,
    select_unknown_subset,
    to_polynomial,
)
from leakguard.analysis.transfer.scoring import (
    record_evaluations,
    record_model_selection,
    record_score_reports,
    select_best_candidate,
)
from leakguard.analysis.transfer.statistics import record_dispersion
from leakguard.analysis.transfer.tables import (
    collect_table_states,
    create_opaque_result,
    get_table_state,
    infer_table_state,
    map_row_sets,
    to_table_value,
)

_MAX_ENUMERATED_NAMES = 12

PositionalArguments = Sequence[AbstractValue]
KeywordArguments = Mapping[str, AbstractValue]
BuiltinHandler = Callable[[Context, PositionalArguments, KeywordArguments], AbstractValue]

BUILTIN_HANDLERS: dict[str, BuiltinHandler] = {**PATH_HANDLERS}


def _register_builtin(
    names: str, module: str = "builtins"
) -> Callable[[BuiltinHandler], BuiltinHandler]:
    def register_handler(handler: BuiltinHandler) -> BuiltinHandler:
        BUILTIN_HANDLERS.update({f"{module}.{name}": handler for name in names.split()})
        return handler

    return register_handler


def _get_first_argument(args: PositionalArguments) -> AbstractValue:
    return resolve_value(args[0]) if args else NONE


@_register_builtin("print display")
def _handle_print(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    record_score_reports(context, *args)
    return NONE


@_register_builtin("len")
def handle_len(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    if isinstance(value, SequenceValue) and value.items.is_exact:
        return Constant(len(value.items.values))
    if isinstance(value, Statistic) and any(
        context.control.iteration_vectors[score].is_curve for score in value.scores
    ):
        # The length of an `xgb.cv` result is the number of rounds that early stopping selected.
        return Statistic(record_model_selection(context, value.scores))
    if (
        isinstance(value, TableValue)
        and (label_columns := value.state.merged_column.compared_labels) is not None
    ):
        return record_evaluations(context, value.state, label_columns)
    state = get_table_state(context, value) or (
        infer_table_state(context, value) if isinstance(value, UnknownValue) else None
    )
    if state is None or state.is_transposed:
        return SymbolicNumber(
            Polynomial.from_symbol(context.intern_key("length", get_identity_key(value)))
        )
    if state.single_row_since:
        context.idioms.row_length_symbols.add(symbol := context.next_timestamp())
        return SymbolicNumber(Polynomial.from_symbol(symbol))
    return create_number(get_row_count(context, state.rows))


@_register_builtin("range xrange")
@_register_builtin("trange", "tqdm")
def _handle_range(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    match context.current_node:
        case cst.Call(args=[cst.Arg(cst.Call(cst.Name("len"), [cst.Arg(cst.Name() as name)]))]):
            # The indices of a few names are enumerated, so that each selects its own file.
            names = context.evaluate_expression(name)
            if isinstance(names, SequenceValue) and names.items.is_exact:
                name_count = len(get_column_names(names) or ())
                if 0 < name_count <= _MAX_ENUMERATED_NAMES:
                    return context.create_sequence(map(Constant, range(name_count)))
    bounds = [to_polynomial(context, arg) for arg in args]
    if len(bounds) < 2:
        return RangeValue(ZERO, bounds[0] if bounds else ZERO, ONE)
    return RangeValue(bounds[0], bounds[1], bounds[2] if len(bounds) > 2 else ONE)


@_register_builtin("int float round abs")
@_register_builtin("ceil floor", "math")
def _handle_numeric_conversion(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    if isinstance(value, Constant) and not isinstance(value.value, int):
        return SymbolicNumber(Polynomial.from_symbol(context.intern_key("number", value)))
    return (
        value
        if isinstance(value, Constant | SymbolicNumber | UnknownValue | Statistic)
        else apply_elementwise(context, [value])
    )


@_register_builtin("str repr format")
def _handle_string_conversion(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return concatenate_strings(context, list(args))


@_register_builtin("list tuple set frozenset")
@_register_builtin("deque", "collections")
def _handle_sequence_constructor(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    match _get_first_argument(args):
        case TableValue(state=state) if state.container_kind is ContainerKind.DATA_FRAME:
            return ColumnNames(context.next_timestamp(), state)
        case TableValue(state=state) if state.container_kind in (
            ContainerKind.COLUMN,
            ContainerKind.ARRAY,
        ):
            return context.create_table(state._replace(container_kind=ContainerKind.LIST))
        case ColumnNames(table_state=state):
            return ColumnNames(context.next_timestamp(), state)
        case SequenceValue(items=items):
            return SequenceValue(context.next_timestamp(), items)
        case RangeValue() as range_value if range_value.stop.symbols:
            return context.call_value(context.get_attribute(range_value, "copy"), [])
        case TableValue() | Statistic() | SymbolicFolds() | UnknownValue() | RangeValue() as value:
            return value
        case ZipValue(iterables) as zip_value if len(
            collect_table_states(context, iterables)
        ) == len(iterables):
            return to_table_value(context, zip_value)
    sequence = context.create_sequence([])
    if args:
        extend_sequence(context, sequence, args[0])
    return sequence


@_register_builtin("dict frozendict")
@_register_builtin("MappingProxyType", "types")
@_register_builtin("OrderedDict", "collections")
def _handle_dict(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    source = _get_first_argument(args)
    if isinstance(source, Statistic | TableValue | UnknownValue):
        return source
    mapping = context.create_dict(kwargs)
    update_dict(context, mapping, source)
    return mapping


@_register_builtin("defaultdict", "collections")
def _handle_defaultdict(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    mapping = context.create_dict({})
    mapping.default_factory = _get_first_argument(args) if args else None
    return mapping


@_register_builtin("zip")
def _handle_zip(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    sole_argument = _get_first_argument(args) if len(args) == 1 else None
    # A single argument comes from `zip(*rows)`, where one symbolic row represents all rows.
    if isinstance(sole_argument, TableValue | SequenceValue):
        column_count = len(
            sole_argument.items.values
            if isinstance(sole_argument, SequenceValue)
            else sole_argument.state.named_columns
        )
        return context.create_sequence(
            context.create_sequence([column], is_exact=False)
            for column in unpack_value(context, sole_argument, column_count, None)
        )
    return ZipValue(tuple(args))


@_register_builtin("enumerate")
def _handle_enumerate(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return ZipValue((ZipValue.COUNTER, _get_first_argument(args)))


@_register_builtin("product", "itertools")
def _handle_product(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    elements = [
        join_alternatives(
            context, context.get_elements(arg, LoopState(context.next_timestamp())).values
        )
        for arg in args
    ]
    return context.create_sequence([context.create_sequence(elements)], is_exact=False)


@_register_builtin("iter reversed")
@_register_builtin("delayed", "joblib")
@_register_builtin("tqdm auto.tqdm notebook.tqdm tqdm_notebook", "tqdm")
def _handle_passthrough(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return _get_first_argument(args) if args else context.create_unknown()


@_register_builtin("Parallel", "joblib")
def _handle_joblib_parallel(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return ExternalSymbol("builtins.list")


@_register_builtin("next")
def _handle_next(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    if isinstance(value, SymbolicFolds):
        return context.get_item(value, Constant(0))
    element = (
        *context.get_elements(value, LoopState(context.next_timestamp())).values,
        context.create_unknown(),
    )[0]
    state = get_table_state(context, element)
    if state is None or not (
        state.single_row_since or state.container_kind is ContainerKind.LABELLED_DATASET
    ):
        return element
    subset_id = context.next_timestamp()
    return map_row_sets(
        context, element, lambda rows: select_unknown_subset(context, rows, subset_id)
    )


@_register_builtin("sorted")
def _handle_sorted(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    keys = (
        [
            context.call_value(kwargs["key"], [element])
            for element in _get_element_values(context, value)
        ]
        if "key" in kwargs
        else []
    )
    if isinstance(value, Statistic):
        return Statistic(value.taints | collect_taints(*keys), value.scores, is_sorted=True)
    result = _handle_sequence_constructor(
        context,
        [context.create_sequence(_get_element_values(context, value), False) if keys else value],
        {},
    )
    if isinstance(result, SequenceValue) and (
        statistic := merge_into_statistic(*keys, *result.items.values)
    ):
        taints = collect_taints(*keys) | (
            select_best_candidate(context, *keys)
            if keys and not collect_scores(result)
            else frozenset()
        )
        result.items = result.items._replace(
            is_sorted=bool(statistic.scores), taints=result.items.taints | taints
        )
    return result


def _get_element_values(context: Context, iterable: AbstractValue) -> tuple[AbstractValue, ...]:
    return context.get_elements(iterable, LoopState(context.next_timestamp())).values


def _handle_extremum(
    name: str, context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    record_dispersion(context, name, _get_first_argument(args))
    if (
        len(args) == 1
        and not collect_scores(args[0])
        and (state := get_table_state(context, args[0]))
    ):
        return (
            apply_elementwise(context, args)
            if state.single_row_since
            else reduce_rows(context, state)
        )
    if len(args) > 1 and find_tables(*args):
        return apply_elementwise(context, args)
    candidates = _get_element_values(context, args[0]) if len(args) == 1 else args
    keys = candidates
    if "key" in kwargs:
        with context.enter_loop():
            keys = [context.call_value(kwargs["key"], [candidate]) for candidate in candidates]
    taints = select_best_candidate(context, *keys) | collect_taints(
        *(key for key in keys if isinstance(key, Statistic))
    )
    if not taints and not collect_scores(*candidates):
        return SymbolicNumber(
            Polynomial.from_symbol(context.intern_key("extreme", *map(get_identity_key, args)))
        )
    best_candidate: AbstractValue = add_selection_taints(
        context, join_alternatives(context, candidates), taints
    )
    return best_candidate


BUILTIN_HANDLERS.update(
    {f"builtins.{name}": partial(_handle_extremum, name) for name in ("max", "min")}
)


@_register_builtin("sum any all")
def _handle_reduction(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    state = get_table_state(context, value)
    if state is None or collect_scores(value):
        return merge_into_statistic(value) or context.create_unknown()
    if state.single_row_since or state.is_transposed:
        return context.create_table(state._replace(is_transposed=False))
    return reduce_rows(context, state)


@_register_builtin("map")
def _handle_map(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    result, loop = context.create_sequence([]), LoopState(context.next_timestamp())
    items = context.get_elements(ZipValue(tuple(args[1:])), loop)
    loop.is_symbolic = not items.is_exact
    with context.enter_loop(loop):
        for row in items.values[:20]:
            append_item(
                context,
                result,
                context.call_value(_get_first_argument(args), _get_element_values(context, row)),
            )
    return result


@_register_builtin("getattr")
def _handle_getattr(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    name = get_constant(args[1]) if len(args) > 1 else None
    return (
        context.get_attribute(args[0], name)
        if isinstance(name, str)
        else create_opaque_result(context, *args)
    )


@_register_builtin("setattr")
def _handle_setattr(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    owner = _get_first_argument(args)
    if len(args) == 3 and isinstance(owner, InstanceValue) and isinstance(args[1], Constant):
        context.heap.set_item(owner, owner.attributes, args[1].value, args[2])
    return NONE


@_register_builtin("isinstance hasattr type callable id")
def _handle_introspection(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return context.create_unknown()


@_register_builtin("slice")
def _handle_slice(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return SliceValue(*args[:3]) if len(args) > 1 else SliceValue(NONE, _get_first_argument(args))


@_register_builtin("ix_", "numpy")
def _handle_numpy_ix(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return SubscriptTuple(context.next_timestamp(), SequenceItems(tuple(args)))


@_register_builtin("super")
def _handle_super(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return (
        SuperProxy(*context.current_frame.receiver)
        if context.current_frame.receiver
        else context.create_unknown()
    )


@_register_builtin("partial", "functools")
def _handle_partial(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return PartialFunction(_get_first_argument(args), tuple(args[1:]), dict(kwargs))


@_register_builtin("copy deepcopy", "copy")
def _handle_copy(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    return copy_value(context, _get_first_argument(args), keeps_state=True)


@_register_builtin("field", "dataclasses")
def _handle_dataclass_field(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    if "default_factory" in kwargs:
        return context.call_value(kwargs["default_factory"], [])
    return kwargs.get("default") or context.create_unknown()


@_register_builtin("asdict", "dataclasses")
@_register_builtin("vars")
def _handle_asdict(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    return (
        context.create_dict(value.attributes)
        if isinstance(value, InstanceValue)
        else create_opaque_result(context, value)
    )


@_register_builtin("replace", "dataclasses")
def _handle_dataclass_replace(
    context: Context, args: PositionalArguments, kwargs: KeywordArguments
) -> AbstractValue:
    value = _get_first_argument(args)
    if isinstance(value, InstanceValue):
        return InstanceValue(
            context.next_timestamp(),
            value.class_value,
            {**value.attributes, **kwargs},
            value.base_estimator,
        )
    return create_opaque_result(context, *args, *kwargs.values())
