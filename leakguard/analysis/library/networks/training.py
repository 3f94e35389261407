"""Hand-written training: backpropagation, optimiser steps, gradients and checkpoints."""

from collections.abc import Iterable, Sequence

from leakguard.analysis.domain.facts import Evaluation, Prediction
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import train_model
from leakguard.analysis.library.networks.modules import find_networks
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_scores,
    find_tables,
)
from leakguard.analysis.state.table_state import ColumnState, SourceColumnSet
from leakguard.analysis.state.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    Constant,
    EstimatorValue,
    ExternalSymbol,
    FunctionValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.arithmetic import compute_association
from leakguard.analysis.transfer.scoring import record_model_selection, record_score_reports
from leakguard.analysis.transfer.tables import collect_table_states
from leakguard.catalog.networks import LAUNCHER_WRAPPING_METHODS


def backpropagate_losses(
    context: Context, values: Sequence[AbstractValue], has_step: bool = False
) -> bool:
    """Train the networks that produced the losses in `values`; return whether there were any.

    A differentiated loss is a training step, not a score. In evaluation mode the gradient may
    serve an attack or a saliency map instead, so training waits for a step, unless `has_step`.
    """
    losses = set(collect_scores(*values))
    for table in find_tables(*values):
        if table.state.merged_column.predictions:
            losses |= tensors.score_tensor(context, table.state).scores
    ordered = sorted(losses, key=lambda loss: (loss.site.timestamp, loss.scored_at.timestamp))
    inputs = context.idioms.prediction_inputs
    modes = [
        inputs[loss.prediction][0].params.get("training")
        for loss in losses
        if loss.prediction in inputs
    ]
    context.networks.pending_losses = None
    if not has_step and modes and all(mode == FALSE for mode in modes):
        context.networks.pending_losses = context.current_frame.scope, ordered
    else:
        _train_on_losses(context, ordered)
    return bool(losses)


def _train_on_losses(context: Context, losses: Sequence[Evaluation]) -> None:
    # A regulariser on unlabelled rows is transductive by design, so only labelled rows count.
    labelled = [loss for loss in losses if loss not in context.networks.unlabelled_losses]
    for loss in labelled or losses:
        _train_on_prediction(context, loss.prediction, loss.rows, loss.label_columns)
    context.facts.consumed_predictions.update(loss.prediction for loss in losses)


def _train_on_prediction(
    context: Context, prediction: Prediction, rows: RowSet, label_columns: SourceColumnSet
) -> None:
    if prediction not in context.idioms.prediction_inputs:
        return
    model, features = context.idioms.prediction_inputs[prediction]
    for upstream in context.networks.upstream_predictions.get(prediction, ()):
        _train_on_prediction(context, upstream, upstream.rows.intersect_rows(rows), label_columns)
    features = features.replace_rows(rows)
    context.networks.loss_rows[prediction] = rows
    is_self_supervised = not label_columns & context.networks.graph_labels
    if (
        rows.source in context.networks.graph_sources
        and is_self_supervised
        and ({partition.kind for partition in rows.partitions} == {PartitionKind.UNKNOWN_SUBSET})
    ):
        # Learning from the structure of a whole graph uses no held-out label.
        features = tensors.select_graph_split(context, features, "train")
    labels = features.replace_columns(ColumnState.from_source_columns(*label_columns))
    for network in dict.fromkeys([model, *find_networks(*model.args, *model.params.values())]):
        train_model(context, network, features, labels, is_incremental=True)


def apply_optimiser_step(context: Context, values: Sequence[AbstractValue]) -> None:
    """Handle `step`, whose `values` may be a closure or the score that a scheduler monitors."""
    pending = context.networks.pending_losses
    if pending and pending[0] is context.current_frame.scope:
        context.networks.pending_losses = None
        _train_on_losses(context, pending[1])
    for value in values:
        if isinstance(value, FunctionValue):
            context.call_value(value, [])
    scores = filter_held_out_scores(context, collect_scores(*values))
    if scores and context.control.loop_stack:
        context.control.loop_stack[-1].exit_taints |= record_model_selection(context, scores)


def filter_held_out_scores(context: Context, scores: Iterable[Evaluation]) -> frozenset[Evaluation]:
    return frozenset(
        score
        for score in scores
        if score.prediction not in context.facts.consumed_predictions
        and not score.is_on_training_rows
    )


def call_gradient_function(call: LibraryCall, gradient: EstimatorValue) -> AbstractValue | None:
    """Call the result of `jax.grad`, which trains on the rows that its function reads."""
    context = call.context
    if call.name != "__call__" or not gradient.args:
        return None
    result = context.call_value(gradient.args[0], call.args, call.kwargs)
    has_aux = gradient.params.get("has_aux") == TRUE
    loss = context.get_item(result, Constant(0)) if has_aux else result
    backpropagate_losses(context, [loss], has_step=True)
    tables = collect_table_states(context, call.all_arguments[1:])
    gradients = compute_association(context, tables) if tables else context.create_unknown()
    if "value" in gradient.name.rpartition(".")[2]:
        return context.create_sequence([result, gradients])
    return (
        context.create_sequence([gradients, context.get_item(result, Constant(1))])
        if has_aux
        else gradients
    )


def call_launcher_method(call: LibraryCall, launcher: EstimatorValue) -> AbstractValue | None:
    """Call a method of Accelerate's `Accelerator` or Lightning's `Fabric`."""
    context = call.context
    if call.name in LAUNCHER_WRAPPING_METHODS and call.args:
        return call.args[0] if len(call.args) == 1 else context.create_sequence(call.args)
    if call.name == "backward":
        backpropagate_losses(context, call.args[:1])
        return NONE
    if call.name in ("print", "log", "log_dict"):
        record_score_reports(context, *call.all_arguments)
        return NONE
    if call.name == "save" and len(call.args) > 1:
        args = call.args[1::-1] if launcher.name.endswith("Fabric") else call.args[:2]
        return context.call_value(ExternalSymbol("torch.save"), args)
    return None
