"""Loss and metric objects, which keep the scores of the batches that they have seen."""

from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import set_estimator_state
from leakguard.analysis.library.metrics import handle_metric, handle_model_score
from leakguard.analysis.state.inspection import find_tables, merge_into_statistic
from leakguard.analysis.state.values import AbstractValue, EstimatorValue
from leakguard.catalog.methods import FORWARD_METHODS
from leakguard.catalog.networks import ACCUMULATOR_METHODS


def call_scorer_method(call: LibraryCall, scorer: EstimatorValue) -> AbstractValue | None:
    if call.name == "__call__" and scorer.name.startswith("sklearn."):
        return handle_model_score(call)
    values = call.all_arguments
    is_update = call.name in FORWARD_METHODS | ACCUMULATOR_METHODS or (
        call.name == "compute" and find_tables(*values)
    )
    if is_update:
        # An aggregator, such as `MeanMetric`, receives a score instead of predictions.
        score = merge_into_statistic(*values) if not find_tables(*values) else None
        state = scorer.state._replace(best_result=score or handle_metric(call))
        set_estimator_state(call.context, scorer, state)
    return scorer.state.best_result if is_update or call.name in ("compute", "result") else None
