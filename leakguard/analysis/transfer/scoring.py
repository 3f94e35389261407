"""Recording of evaluations, model selection and reported scores."""

from collections.abc import Sequence
from itertools import combinations, permutations

from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.facts import (
    Evaluation,
    EvaluationPurpose,
    Prediction,
    RowBinding,
    ScoreReport,
)
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, Taint, TaintKind, TaintSet
from leakguard.analysis.state.context import Context, IterationVector
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_scores,
    collect_taints,
    convert_taint_kinds,
    filter_selection_taints,
)
from leakguard.analysis.state.table_state import ColumnState, SourceColumnSet, TableState
from leakguard.analysis.state.values import (
    AbstractValue,
    EstimatorValue,
    InstanceValue,
    Statistic,
    TableValue,
)
from leakguard.analysis.transfer.positions import is_row_indices

_WEIGHT_TAINT_KINDS = (TaintKind.STATISTIC, TaintKind.PROJECTION)


def record_evaluations(
    context: Context,
    state: TableState,
    label_columns: SourceColumnSet,
    purpose: EvaluationPurpose = EvaluationPurpose.RESULT,
    is_curve: bool = False,
) -> Statistic:
    """Record an evaluation of each prediction in `state` against `label_columns`."""
    column = state.merged_column
    iteration_vector = IterationVector(
        tuple((loop, loop.iteration) for loop in context.control.loop_stack), is_curve
    )
    evaluations = []
    for prediction in sorted(column.predictions, key=lambda prediction: prediction.site.timestamp):
        rows = _get_scored_rows(prediction, state.rows)
        taints = prediction.taints | filter_selection_taints(column.taints)
        evaluation = Evaluation(
            prediction,
            rows,
            taints,
            label_columns | prediction.label_columns,
            context.current_site,
            purpose,
        )
        context.control.iteration_vectors[evaluation] = iteration_vector
        evaluations.append(evaluation)
    context.facts.evaluations += evaluations
    return Statistic(scores=frozenset(evaluations))


def _get_scored_rows(prediction: Prediction, rows: RowSet) -> RowSet:
    if is_row_indices(prediction.rows):
        return rows
    is_held_out = any(partition.is_held_out for partition in prediction.rows.partitions)
    is_opaque = any(partition.kind is PartitionKind.OPAQUE_CALL for partition in rows.partitions)
    # An unknown call is assumed only to reshape held-out predictions, but may split other ones.
    return prediction.rows if is_held_out and is_opaque else prediction.rows.intersect_rows(rows)


def infer_predictions(context: Context, state: TableState, labels: TableState) -> TableState | None:
    """Return `state` as predictions of `labels`, from a model or hand-computed, or None."""
    column, label_columns = state.merged_column, labels.merged_column.equivalent_columns
    if column.predictions:
        return state.replace_rows(labels.rows) if is_row_indices(state.rows) else state
    if column.input_columns & label_columns:
        return None
    predictions = frozenset(
        Prediction(
            context.current_site,
            rows,
            (taints - fit_taints)
            | convert_taint_kinds(fit_taints, _WEIGHT_TAINT_KINDS, TaintKind.TRAINING),
            label_columns,
            is_hand_computed=True,
        )
        for rows, taints in [*column.fold_taints, (state.rows, column.taints)]
        if (fit_taints := _filter_label_fit_taints(label_columns, taints, rows))
    )
    return state.replace_columns(column._replace(predictions=predictions)) if predictions else None


def _filter_label_fit_taints(
    label_columns: SourceColumnSet, taints: TaintSet, rows: RowSet
) -> TaintSet:
    def is_class_statistic(taint: Taint) -> bool:
        return any(
            partition.group_columns & label_columns and partition not in rows.partitions
            for partition in taint.rows.partitions
        )

    weight_taints = (taint for taint in taints if taint.kind in _WEIGHT_TAINT_KINDS)
    return frozenset(
        taint
        for taint in weight_taints
        if taint.related_columns & label_columns or is_class_statistic(taint)
    )


def is_label_column(
    context: Context, column: ColumnState, predictions: frozenset[Prediction]
) -> bool:
    """Return whether `column`, which is compared with `predictions`, holds their labels."""
    if column.predictions:
        return False
    names = {source_column.name for source_column in column.equivalent_columns}
    for prediction in predictions:
        if names & {source_column.name for source_column in prediction.label_columns}:
            return True
        if prediction in context.idioms.prediction_inputs:
            features = context.idioms.prediction_inputs[prediction][1].merged_column
            is_different_named_column = _get_named_column_sources(
                prediction.label_columns
            ) & _get_named_column_sources(column.equivalent_columns)
            if not is_different_named_column and not column.input_columns <= features.input_columns:
                return True
    return False


def _get_named_column_sources(source_columns: SourceColumnSet) -> set[DataSource]:
    return {
        source_column.source
        for source_column in source_columns
        if isinstance(source_column.name, str)
    }


def match_predictions_and_labels(
    context: Context, tables: Sequence[TableState]
) -> tuple[TableState, TableState] | None:
    """Return the first two `tables` as (predictions, labels), or None if they are no such pair."""
    for candidate, labels in permutations(tables[:2], 2):
        label_column, predictions = labels.merged_column, candidate.merged_column.predictions
        predicted = (
            None if label_column.predictions else infer_predictions(context, candidate, labels)
        )
        if predicted and (not predictions or is_label_column(context, label_column, predictions)):
            return predicted, labels
    return None


def score_matching_tables(context: Context, tables: Sequence[TableState]) -> Statistic | None:
    matched = match_predictions_and_labels(context, tables)
    return (
        record_evaluations(context, matched[0], matched[1].merged_column.equivalent_columns)
        if matched
        else None
    )


def record_model_selection(context: Context, scores: frozenset[Evaluation]) -> TaintSet:
    context.facts.selection_evaluations.update(scores)
    context.facts.selection_scores.setdefault(context.current_site, set()).update(scores)
    rows = RowSet.union(
        score.rows for score in sorted(scores, key=lambda score: score.scored_at.timestamp)
    )
    return context.create_taints(TaintKind.MODEL_SELECTION, rows)


def select_best_candidate(context: Context, *values: AbstractValue) -> TaintSet:
    """Record model selection if `values` score several candidates, and return its taints."""
    scores = [
        score
        for score in collect_scores(*values)
        if score.prediction not in context.facts.consumed_predictions
    ]
    scores = [score for score in scores if not score.is_on_training_rows] or scores
    row_sets = {
        score.rows
        for score in scores
        if not any(partition.loop_started_at for partition in score.rows.partitions)
    }
    if any(left.is_disjoint_from(right) for left, right in combinations(row_sets, 2)):
        # With both validation and test scores, the one that drives the selection is unknown.
        return NO_TAINTS
    candidates = set()
    for score in scores:
        iteration_vector = context.control.iteration_vectors[score]
        iterations = [
            (loop, iteration)
            for loop, iteration in iteration_vector.iterations
            if not loop.is_over_folds and not loop.is_over_rows
        ]
        if iteration_vector.is_curve or any(
            loop not in context.control.loop_stack for loop, _ in iterations
        ):
            return record_model_selection(context, frozenset(scores))
        candidates.add((score.site, score.site.caller, *iterations))
    return record_model_selection(context, frozenset(scores)) if len(candidates) > 1 else NO_TAINTS


def is_candidate_comparison(
    context: Context, left_scores: frozenset[Evaluation], right_scores: frozenset[Evaluation]
) -> bool:
    """Return whether the two score sets evaluate different candidates on the same rows."""
    return any(
        left is not right
        and left.prediction not in context.facts.consumed_predictions
        and not left.rows.is_disjoint_from(right.rows)
        for left in left_scores
        for right in right_scores
    )


def record_score_reports(context: Context, *values: AbstractValue) -> None:
    for value in collect_reachable_values(*values):
        if isinstance(value, Statistic) and value.scores:
            site, selection_taints = context.current_site, filter_selection_taints(value.taints)
            ordered = sorted(value.scores, key=lambda score: score.scored_at.timestamp)
            context.facts.score_reports += [
                ScoreReport(site, score, selection_taints) for score in ordered
            ]


def record_name(context: Context, name: object, value: AbstractValue) -> None:
    """Record that a table or a score is stored under the variable name or dict key `name`."""
    if type(value) is TableValue and isinstance(name, str):
        context.facts.row_bindings.append(RowBinding(name, value.state.rows, context.current_site))
    elif type(value) is Statistic and value.scores and isinstance(name, str):
        context.facts.score_names.append((name, value.scores))


def record_saved_selections(context: Context, value: AbstractValue) -> None:
    """Record the selections that chose a model in `value`, or that decide whether it is saved."""
    for item in collect_reachable_values(value):
        model = item.base_estimator if isinstance(item, InstanceValue) else item
        if isinstance(model, EstimatorValue) and model.state.fit_taints:
            taints = context.control.taints | collect_taints(model) | model.state.fit_taints
            context.facts.saved_selections |= filter_selection_taints(taints)
