"""Project classes with `fit` and `predict` whose arithmetic cannot be followed."""

from collections.abc import Sequence

from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.fitting import create_estimator, record_prediction, train_model
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_taints, find_tables
from leakguard.analysis.state.values import AbstractValue, EstimatorValue, InstanceValue, TableValue
from leakguard.analysis.transfer.tables import get_table_state
from leakguard.catalog import Entry

_STATE_ATTRIBUTE = "<fitted state>"
_MODEL_ENTRY = Entry("model")


def summarise_method(
    context: Context,
    instance: InstanceValue,
    name: str,
    args: Sequence[AbstractValue],
    result: AbstractValue,
) -> AbstractValue:
    """Return the `result` of the method `name`, which recorded no prediction of its own.

    `fit(X, y)` is assumed to train on `X`. Since it may split `X` itself, `predict` gives
    predictions only for rows that are disjoint from `X`.
    """
    if name not in ("fit", "predict", "predict_proba"):
        return result
    states = [state for arg in args[:2] if (state := get_table_state(context, arg))]
    if name == "fit":
        if len(states) == 2:
            fitted = create_estimator(context, _MODEL_ENTRY, "", (), {})
            train_model(context, fitted, states[0], states[1])
            context.heap.set_item(instance, instance.attributes, _STATE_ATTRIBUTE, fitted)
        return result
    model, taints = instance.attributes.get(_STATE_ATTRIBUTE), collect_taints(result)
    is_followed = any(table.state.merged_column.predictions for table in find_tables(result)) or (
        isinstance(result, TableValue) and any(taint.related_columns for taint in taints)
    )
    if is_followed or len(states) != 1 or not isinstance(model, EstimatorValue):
        return result
    features, labels = states[0], model.state.label_table
    if labels is None or not features.rows.is_split_from(labels.rows):
        return result
    # Only taints from outside the model remain: those that cover rows other than its inputs.
    input_rows = RowSet.union([features.rows, labels.rows])
    taints = frozenset(taint for taint in taints if not input_rows.is_superset_of(taint.rows))
    return context.create_table(record_prediction(context, model, features.add_taints(taints)))
