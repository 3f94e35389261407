"""Detects the arguments that a handler did not read, and taints its result with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.partitions import Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.taints import TaintSet
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.state.inspection import collect_reachable_values, find_tables
from leakguard.analysis.state.table_state import TableState, merge_columns
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    EstimatorValue,
    Statistic,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.imprecision import create_imprecision_taints, taint_in_place
from leakguard.analysis.transfer.tables import map_row_sets, to_table_state
from leakguard.catalog.harmless_arguments import (
    COVARIATE_KEYWORDS,
    HARMLESS_KEYWORDS,
    OPTION_SENSITIVE_KINDS,
    ROW_SELECTING_KINDS,
    UNCHECKED_KINDS,
)
from leakguard.catalog.signatures import parse_parameters


class _TrackedPositionals(Sequence[AbstractValue]):
    def __init__(self, values: Sequence[AbstractValue], unread_keys: set[int | str]) -> None:
        self._values, self._unread_keys = values, unread_keys

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        indices = range(len(self._values))[index]
        self._unread_keys.difference_update(indices if isinstance(indices, range) else [indices])
        return self._values[index]


class _TrackedKeywords(Mapping[str, AbstractValue]):
    def __init__(self, values: Mapping[str, AbstractValue], unread_keys: set[int | str]) -> None:
        self._values, self._unread_keys = values, unread_keys

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __contains__(self, name: object) -> bool:
        self._unread_keys.discard(str(name))
        return name in self._values

    def __getitem__(self, name: str) -> AbstractValue:
        self._unread_keys.discard(name)
        return self._values[name]


def call_handler(
    handler: Callable[[LibraryCall], AbstractValue], call: LibraryCall
) -> AbstractValue:
    """Return the result of `handler`, tainted by each significant argument that it did not read."""
    if call.entry.kind in ("cross_validate", "cross_predict"):
        call = _taint_unknown_folds(call)
    if call.entry.kind in UNCHECKED_KINDS or len(call.args) + len(call.kwargs) < 2:
        return handler(call)
    unread_keys: set[int | str] = {
        *range(1, len(call.args)),
        *call.kwargs.keys() - HARMLESS_KEYWORDS,
    }
    if not unread_keys:
        return handler(call)
    result = handler(
        replace(
            call,
            args=_TrackedPositionals(call.args, unread_keys),
            kwargs=_TrackedKeywords(call.kwargs, unread_keys),
        )
    )
    for key in sorted(unread_keys, key=str):
        value = call.args[key] if isinstance(key, int) else call.kwargs[key]
        if _is_significant_argument(call, key, value):
            return _taint_result(call, key, result)
    return result


def _taint_unknown_folds(call: LibraryCall) -> LibraryCall:
    """Taint the features of a cross-validation whose `cv` is the result of an unknown call."""
    context, splitter = call.context, call.get_argument(None, "cv")
    if not isinstance(splitter, UnknownValue) or splitter.site not in context.facts.unknown_calls:
        return call
    args = list(call.args)
    if len(args) > 1:
        features = to_table_state(context, args[1])
        reason = "cannot determine how {name} ({location}) splits the rows"
        with context.enter_call_site(splitter.site):
            taints = create_imprecision_taints(context, [features], reason)
        args[1] = context.create_table(features.add_taints(taints))
    return replace(call, args=args)


def _is_significant_argument(call: LibraryCall, key: int | str, value: AbstractValue) -> bool:
    kind = call.entry.kind
    if value == NONE or call.context.catalog.get_user_entry(call.name):
        return False  # A project's own entry declares all that the call does.
    if any(
        parameter.role == key and Constant(parameter.default) == value
        for parameter in parse_parameters(call.entry.arguments)
    ):
        return False
    is_keyword = isinstance(key, str) and key != "**"
    return (
        kind in ROW_SELECTING_KINDS
        or (is_keyword and kind in OPTION_SENSITIVE_KINDS)
        or _has_other_rows(value, find_tables(call.first_argument))
    )


def _has_other_rows(value: AbstractValue, inputs: Sequence[TableValue]) -> bool:
    return any(
        not table.state.is_synthetic
        and not any(other.state.rows.is_superset_of(table.state.rows) for other in inputs)
        for table in find_tables(value)
    )


def _taint_result(call: LibraryCall, key: int | str, result: AbstractValue) -> AbstractValue:
    context = call.context
    taints = _create_argument_taints(call, key, find_tables(*call.all_arguments))
    if call.entry.kind in ROW_SELECTING_KINDS and taints:
        partition = Partition(
            PartitionKind.OPAQUE_CALL,
            context.next_timestamp(),
            split=SplitInfo(context.current_site),
        )
        result = map_row_sets(context, result, lambda rows: rows.apply_partitions(partition))
    if isinstance(result, Statistic):
        return replace(result, taints=result.taints | taints)
    for value in collect_reachable_values(result):
        taint_in_place(context, value, taints)
    return result


def taint_unread_fit_arguments(
    call: LibraryCall, estimator: EstimatorValue, predictions: Sequence[Prediction]
) -> None:
    """Taint `estimator` with the rows that its fit received, but neither trained on nor scored.

    `predictions` are those that the fit made, such as on a validation set.
    """
    inputs = [
        *find_tables(call.first_argument),
        *(call.context.create_table(TableState(prediction.rows)) for prediction in predictions),
    ]
    for key, value in call.kwargs.items():
        tables = find_tables(value)
        if key in COVARIATE_KEYWORDS:
            features = merge_columns(table.state.merged_column for table in tables)
            taint_in_place(call.context, estimator, features.taints)
            continue
        is_unread = all(_has_other_rows(table, inputs) for table in tables)
        if tables and inputs and is_unread and key not in ("y", "callbacks"):
            taints = _create_argument_taints(call, key, tables)
            taint_in_place(call.context, estimator, taints)


def _create_argument_taints(
    call: LibraryCall, key: int | str, tables: Sequence[TableValue]
) -> TaintSet:
    argument = f"`{key}`" if isinstance(key, str) else "a positional argument"
    return create_imprecision_taints(
        call.context,
        (table.state for table in tables),
        f"cannot determine the effect of {argument} on {{name}} ({{location}}): "
        "the catalog does not describe that argument",
        "write the call without that argument, or move it into a function of your own and "
        "describe the function in `[[tool.leakguard.calls]]`",
    )
