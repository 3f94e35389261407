"""TensorFlow 1 sessions. The graph is not modelled: the rows of each run are those of its feed."""

from collections.abc import Sequence

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator, set_estimator_state, train_model
from leakguard.analysis.library.networks.modules import apply_network
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_reachable_values
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    DictValue,
    EstimatorState,
    EstimatorValue,
    ExternalSymbol,
    SequenceValue,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer import tensors
from leakguard.analysis.transfer.tables import get_table_state, to_table_value

TRAINING_OPERATION = ExternalSymbol("tensorflow.compat.v1.Operation.training")
_INITIALISER = ExternalSymbol("tensorflow.compat.v1.Operation.initialiser")


def handle_session(call: LibraryCall) -> AbstractValue:
    context = call.context
    if "initiali" in call.short_name:
        return _INITIALISER
    context.networks.session = create_estimator(context, call.entry, call.name, (), {})
    return context.networks.session


def call_session_method(call: LibraryCall, session: EstimatorValue) -> AbstractValue | None:
    if call.name != "run":
        return None
    call.context.networks.session = session
    fetches = call.get_argument(0, "fetches") or NONE
    return run_session(call.context, fetches, call.get_argument(1, "feed_dict"))


def run_session(
    context: Context, fetches: AbstractValue, feed: AbstractValue | None
) -> AbstractValue:
    session, operations = context.networks.session, collect_reachable_values(fetches)
    if session and _INITIALISER in operations:
        set_estimator_state(
            context, session, EstimatorState(initialised_at=context.next_timestamp())
        )
    tables = _get_fed_tables(context, feed)
    if session is None or not tables:
        return context.create_unknown()
    if TRAINING_OPERATION in operations:
        labels = tables[1].state if len(tables) > 1 else None
        train_model(context, session, tables[0].state, labels, is_incremental=True)
        return context.create_unknown()
    predicted = [table for table in tables if table.state.merged_column.predictions]
    output = predicted[0] if predicted else apply_network(context, session, tables[:1])
    if len(tables) == 1:
        return output
    label_table = tables[0] if tables[1] is output else tables[1]
    state = tensors.compare_tensors(context, [output, label_table], is_exact=True)
    return tensors.score_tensor(context, state)


def _get_fed_tables(context: Context, feed: AbstractValue | None) -> list[TableValue]:
    """Return the values of `feed` that have rows. The first is assumed to hold the features."""
    if not isinstance(feed, DictValue):
        return []
    pairs = [pair for pair in feed.unknown_key_items.values if isinstance(pair, SequenceValue)]
    return [
        to_table_value(context, value)
        for value in [*feed.entries.values(), *(pair.items.values[1] for pair in pairs)]
        if get_table_state(context, value) or (isinstance(value, UnknownValue) and value.member_of)
    ]


def run_operation(
    context: Context, name: str, values: Sequence[AbstractValue]
) -> AbstractValue | None:
    """Handle `operation.run(feed_dict)`, given its dotted `name`. Return None for other names."""
    operation = ExternalSymbol(name.removesuffix(".run"))
    if operation not in (TRAINING_OPERATION, _INITIALISER):
        return None
    return run_session(context, operation, values[0] if values else None)
