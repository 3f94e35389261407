"""Scores whose arithmetic cannot be followed, inferred from the predictions that precede them.

The checks need only the scored rows and the model, so the metric's formula may stay unknown.
"""

from collections.abc import Sequence

from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_scores, collect_taints, resolve_value
from leakguard.analysis.state.table_state import ColumnState, TableState
from leakguard.analysis.state.values import (
    AbstractValue,
    DictValue,
    SequenceValue,
    Statistic,
    SymbolicNumber,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors

_MAX_RECENT_PREDICTIONS = 50
_MAX_NESTING_DEPTH = 3


def _filter_network_outputs(
    context: Context, predictions: Sequence[Prediction]
) -> list[Prediction]:
    """Return the `predictions` of networks that no training step has consumed."""
    facts = context.facts
    return [
        prediction
        for prediction in predictions
        if prediction in facts.network_predictions and prediction not in facts.consumed_predictions
    ]


def _create_output_state(prediction: Prediction) -> TableState:
    column = ColumnState(predictions=frozenset({prediction}))
    return TableState(prediction.rows, unnamed_columns=column)


def find_recent_output(context: Context, label_rows: RowSet) -> AbstractValue | None:
    """Return the last output of a network for `label_rows`, if it is recent."""
    recent = _filter_network_outputs(context, context.facts.predictions[-_MAX_RECENT_PREDICTIONS:])
    for prediction in reversed(recent):
        if prediction.rows.subsets == label_rows.subsets:
            return tensors.create_tensor(context, _create_output_state(prediction))
    return None


def infer_returned_scores(
    context: Context, result: AbstractValue, prediction_count: int
) -> AbstractValue:
    """Return the `result` of an evaluation function, with its unknown numbers as scores.

    The function made the predictions from index `prediction_count` on. They must all be outputs of
    networks for the same rows.
    """
    predictions = context.facts.predictions[prediction_count:]
    if (
        collect_scores(result)
        or _filter_network_outputs(context, predictions) != predictions
        or len({prediction.rows.subsets for prediction in predictions}) != 1
    ):
        return result
    scores: list[Statistic] = []

    def convert_value(value: AbstractValue, depth: int) -> AbstractValue:
        match resolve_value(value):
            case SequenceValue(items=items) if items.is_exact and depth < _MAX_NESTING_DEPTH:
                return context.create_sequence(
                    convert_value(item, depth + 1) for item in items.values
                )
            case DictValue(entries=entries) if entries and depth < _MAX_NESTING_DEPTH:
                converted = {key: convert_value(item, depth + 1) for key, item in entries.items()}
                return DictValue(context.next_timestamp(), converted)
            case UnknownValue() | SymbolicNumber() | Statistic() | DictValue():
                if not scores:
                    state = _create_output_state(predictions[-1])
                    state = tensors.compare_with_own_labels(context, state)
                    scores.append(tensors.score_tensor(context, state))
                return Statistic(collect_taints(value), scores[0].scores)
        return value

    converted_result = convert_value(result, 0)
    return converted_result if scores else result
