"""Models whose constructor takes the training data, as arrays or as a formula."""

from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import AbstractValue, EstimatorValue
from leakguard.analysis.transfer.queries import parse_formula_columns
from leakguard.analysis.transfer.tables import to_table_state


def _bind_model_arguments(model: EstimatorValue) -> dict[str, AbstractValue]:
    return dict(zip(model.entry.arguments, model.args, strict=False)) | model.params


def get_training_data(
    context: Context, model: EstimatorValue
) -> tuple[TableState, TableState | None]:
    arguments = _bind_model_arguments(model)
    if "data" not in arguments:
        labels = to_table_state(context, arguments.get("endog") or context.create_unknown())
        if model.entry.chronological:
            context.facts.time_series_sources.update(
                subset.source for subset in labels.rows.subsets
            )
        return (
            (to_table_state(context, arguments["exog"]), labels)
            if "exog" in arguments
            else (labels, None)
        )
    state = to_table_state(context, arguments["data"])
    formula = get_constant(arguments.get("formula"))
    response = parse_formula_columns(formula.partition("~")[0]) if isinstance(formula, str) else []
    features = select_formula_columns(context, model, state)
    if not response:
        return features, None
    return features, state.keep_columns(response)._replace(container_kind=ContainerKind.COLUMN)


def select_formula_columns(
    context: Context, model: EstimatorValue, state: TableState
) -> TableState:
    """Return the columns of `state` that `model` reads: those in its formula, if it has one."""
    if "formula" not in model.entry.arguments:
        return state
    formula = get_constant(_bind_model_arguments(model).get("formula"))
    is_known = isinstance(formula, str)
    return (
        state.keep_columns(parse_formula_columns(str(formula).partition("~")[2]))
        if is_known
        else state.widen_columns(context.next_timestamp())
    )
