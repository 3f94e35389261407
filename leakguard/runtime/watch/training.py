"""Handlers for the calls that fit an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.catalog.early_stopping import (
    VALIDATION_FEATURE_ARGUMENTS,
    VALIDATION_SET_ARGUMENTS,
    select_stopping_sets,
)
from leakguard.runtime.base.estimators import (
    get_instance_state,
    get_steps,
    is_search,
    iter_components,
)
from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.label_proxies import find_label_proxies
from leakguard.runtime.data.tables import TableView, create_table_view
from leakguard.runtime.watch import estimators
from leakguard.runtime.watch.calls import (
    UNWATCHED,
    WATCHED,
    HandlerGenerator,
    InterceptedCall,
    NestedCallPolicy,
)
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.registry import (
    FIT_RECORDS,
    USED_MODELS,
    collect_inherited_taints,
    create_transformer_taint,
    encode_labels,
    measure_duplicate_rows,
    resolve_rows,
)
from leakguard.runtime.watch.transforming import record_output

# Their output columns may correlate closely with the label without being proxies.
_PROXY_EXEMPT_TRANSFORMERS = ("LinearDiscriminantAnalysis", "CountVectorizer", "TfidfVectorizer")


class LabelProxyCheck:
    """Finds the label proxies in the features, unless a pipeline drops them before its model."""

    def __init__(
        self,
        estimator: object,
        features: TableView,
        rows: HashedRows[RowTaint],
        labels: TableView | None,
    ) -> None:
        is_exempt = any(
            taint.kind == "target" or taint.estimator_name in _PROXY_EXEMPT_TRANSFORMERS
            for taint in rows.taints
        )
        proxies = {} if labels is None or is_exempt else find_label_proxies(features, labels)
        self._candidate_proxies = tuple(
            f"{features.describe_column(index)} {description}"
            for index, description in proxies.items()
        )
        self.is_inconclusive = bool(proxies) and estimators.can_drop_columns(estimator)
        self._is_dropped = self.is_inconclusive and not estimators.is_user_estimator(estimator)

    def handle_nested_call(self, name: str, args: tuple[Any, ...], result: Any) -> Any:
        is_model = name == "fit" and len(args) > 2 and hasattr(type(args[0]), "predict")
        if self.is_inconclusive and is_model and not estimators.can_drop_columns(args[0]):
            features, labels = create_table_view(args[1]), create_table_view(args[2])
            if features is not None and labels is not None:
                with np.errstate(all="ignore"):
                    self._is_dropped = not find_label_proxies(features, labels)
                self.is_inconclusive = False
        return result

    @property
    def proxies(self) -> tuple[str, ...]:
        return () if self._is_dropped else self._candidate_proxies


def handle_fit(call: InterceptedCall) -> HandlerGenerator:
    """Handle `fit`, `partial_fit` and `fit_transform`."""
    estimator, data = call.args[0], call.get_argument(1)
    table, labels = create_table_view(data), create_table_view(call.get_argument(2))
    is_model = call.name != "fit_transform" and hasattr(estimator, "predict")
    if is_model and (table is None or labels is None) and estimators.is_user_estimator(estimator):
        FIT_RECORDS.discard_key(estimator)
        # It gets its features or labels itself, so watch only the estimators inside it.
        yield WATCHED
    elif table is None:
        FIT_RECORDS.discard_key(estimator)
        if data is not None:
            reason = f"`X`, a `{type(data).__name__}`, cannot be read without side effects"
            call.recording.add_unobserved_call(call.site, reason)
    else:
        handler = _handle_model_fit if is_model else _handle_transformer_fit
        yield from handler(call, table, resolve_rows(data, table, call.recording), labels)
        call.recording.fit_count += 1


def _handle_model_fit(
    call: InterceptedCall, table: TableView, rows: HashedRows[RowTaint], labels: TableView | None
) -> HandlerGenerator:
    model = call.args[0]
    components = list(iter_components(model))
    inherited_taints = collect_inherited_taints(components, call.recording)
    label_codes = encode_labels(labels, table.row_count)
    proxy_check = LabelProxyCheck(model, table, rows, labels)
    if proxy_check.is_inconclusive:
        yield NestedCallPolicy(listener=proxy_check.handle_nested_call)
    else:
        yield WATCHED if estimators.is_user_estimator(model) else UNWATCHED
    record = FitRecord(
        call.site,
        estimators.get_class_name(model),
        rows,
        label_codes,
        can_memorise_rows=label_codes is not None and estimators.can_memorise_rows(components[-1]),
        label_proxies=proxy_check.proxies,
        selection_taints=inherited_taints + _create_selection_taints(call, components, rows),
    )
    if tuned_fit := _find_tuned_fit(model):
        taint = RowTaint(call.site, record.estimator_name, "search", rows)
        record = replace(tuned_fit, selection_taints=(*tuned_fit.selection_taints, taint))
    _record_feature_selection(call, _register_fit(call, record), table, rows)


def _find_tuned_fit(model: object) -> FitRecord | None:
    """Return the fit of the already fitted estimator whose threshold `model` tunes, or None."""
    state = get_instance_state(model)
    if "best_threshold_" not in state:
        return None
    estimator = state.get("estimator")
    if estimators.get_class_name(estimator) == "FrozenEstimator":
        return FIT_RECORDS.get_value(get_instance_state(estimator)["estimator"])
    is_prefit = isinstance(cv := state.get("cv"), str) and cv == "prefit"
    return FIT_RECORDS.get_value(estimator) if is_prefit else None


def _handle_transformer_fit(
    call: InterceptedCall, table: TableView, rows: HashedRows[RowTaint], labels: TableView | None
) -> HandlerGenerator:
    transformer = call.args[0]
    measure_duplicate_rows(transformer, table, rows, call.recording)
    result = yield UNWATCHED
    name, label_codes = (
        estimators.get_class_name(transformer),
        encode_labels(labels, table.row_count),
    )
    record = _register_fit(
        call,
        FitRecord(call.site, name, rows, label_codes, can_memorise_rows=label_codes is not None),
    )
    if call.name == "fit_transform":
        record_output(call, create_transformer_taint(transformer, record), table, rows, result)
    else:
        _record_feature_selection(call, record, table, rows)


def _record_feature_selection(
    call: InterceptedCall, record: FitRecord, table: TableView, rows: HashedRows[RowTaint]
) -> None:
    """Record a selector's columns as an output: the user may index them without `transform`."""
    selector = call.args[0]
    if not hasattr(type(selector), "get_support"):
        return
    try:
        selected_indices = selector.get_support(indices=True)
    except ValueError:  # An invalid threshold raises again in the user's own call.
        return
    if len(selected_indices):
        record_output(
            call,
            create_transformer_taint(selector, record),
            table,
            rows,
            table.select_columns(selected_indices),
        )


def _register_fit(call: InterceptedCall, record: FitRecord) -> FitRecord:
    estimator = call.args[0]
    previous = FIT_RECORDS.get_value(estimator)
    if previous is not None and _is_incremental_fit(call):
        record = merge_fit_records(previous, record, is_used=bool(USED_MODELS.get_value(estimator)))
    _propagate_fit_record(estimator, record)
    return record


def _is_incremental_fit(call: InterceptedCall) -> bool:
    return bool(
        call.name == "partial_fit"
        or get_instance_state(call.args[0]).get("warm_start")
        or any(call.kwargs.get(name) is not None for name in ("xgb_model", "init_model"))
    )


def merge_fit_records(previous: FitRecord, latest: FitRecord, is_used: bool) -> FitRecord:
    new_indices = np.flatnonzero(~previous.rows.match_ids(latest.rows.ids))
    rows, labels = previous.rows, previous.labels
    if len(new_indices):
        rows = HashedRows.concatenate_rows([rows, latest.rows.take_rows(new_indices)])
        if labels is None or latest.labels is None:
            labels = None
        else:
            labels = np.concatenate([labels, latest.labels[new_indices]])
    return replace(latest, rows=rows, labels=labels, latest_rows=latest.rows if is_used else None)


def _propagate_fit_record(estimator: object, record: FitRecord) -> None:
    """Register `record` for `estimator` and its steps or best estimator, which users access."""
    FIT_RECORDS.set_value(estimator, record)
    best_estimator = get_instance_state(estimator).get("best_estimator_")
    for component in get_steps(estimator) if best_estimator is None else [best_estimator]:
        _propagate_fit_record(component, record)


def _create_selection_taints(
    call: InterceptedCall, components: list[Any], rows: HashedRows[RowTaint]
) -> tuple[RowTaint, ...]:
    if search := next(filter(is_search, components), None):
        return (RowTaint(call.site, estimators.get_class_name(search), "search", rows),)
    validation_features = _get_validation_features(call, components[0]) if call.kwargs else ()
    if not validation_features or not _has_early_stopping(components[0]):
        return ()
    name = estimators.get_class_name(components[0])
    return tuple(
        RowTaint(call.site, name, "stopping", resolve_rows(features, table, call.recording))
        for features in validation_features
        if (table := create_table_view(features))
    )


def _get_validation_features(call: InterceptedCall, model: Any) -> list[Any]:
    """Return the features of the validation sets that can stop the training of `model`."""
    if not (validation_sets := _list_validation_features(call.kwargs)):
        return []
    callbacks = get_instance_state(model).get("callbacks")
    # XGBoost's `EarlyStopping` stores its `data_name` parameter as `data`.
    names = (
        (get_instance_state(callback).get("data") for callback in callbacks)
        if isinstance(callbacks, list | tuple)
        else ()
    )
    model_class: type = type(model)
    data_name = next((name for name in names if isinstance(name, str)), None)
    entry = estimators.get_estimator_entry(model_class)
    selected = select_stopping_sets(entry, validation_sets, data_name)
    # LightGBM skips the training set.
    return [features for features in selected if features is not call.get_argument(1)] or [
        *selected
    ]


def _list_validation_features(kwargs: Mapping[str, Any]) -> Sequence[Any]:
    for name in VALIDATION_SET_ARGUMENTS:
        match kwargs.get(name):
            case [*_, (_, _)] as pairs:
                return [pair[0] for pair in pairs if isinstance(pair, list | tuple) and pair]
            case (features, _):
                return [features]
    for name in VALIDATION_FEATURE_ARGUMENTS:
        if (features := kwargs.get(name)) is not None:
            return features if isinstance(features, tuple) else [features]
    return ()


def _has_early_stopping(model: Any) -> bool:
    state = get_instance_state(model)
    return bool(
        state.get("early_stopping_rounds")
        or state.get("do_early_stopping_")
        or getattr(model, "best_iteration_", None)
        or hasattr(model, "best_iteration")
    )
