"""Operations on statistics and scores, which propagate taints and may perform model selection."""

from collections.abc import Sequence
from dataclasses import replace

from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_scores,
    collect_taints,
    find_tables,
    get_constant,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    DictValue,
    SequenceValue,
    Statistic,
    ZipValue,
)
from leakguard.analysis.transfer.arithmetic import add_related_columns
from leakguard.analysis.transfer.indexing import SubscriptTuple
from leakguard.analysis.transfer.scoring import select_best_candidate
from leakguard.catalog import Entry


def is_statistic(value: AbstractValue | None) -> bool:
    """Return whether `value` is a statistic, or a container with statistics and no rows."""
    if not isinstance(value, SequenceValue | DictValue | ZipValue):
        return isinstance(value, Statistic)
    # An element of an unknown iterable counts as a row only if the container holds no score.
    has_scores = bool(collect_scores(value))
    has_rows = any(
        not (has_scores and table.state.single_row_since) for table in find_tables(value)
    )
    return not has_rows and any(
        isinstance(item, Statistic) for item in collect_reachable_values(value)
    )


def apply_statistic_function(
    context: Context, entry: Entry | None, name: str, values: Sequence[AbstractValue]
) -> Statistic:
    """Apply the library function or method `name` to the statistic `values[0]`."""
    first, others = values[0], values[1:]
    statistic = (
        first
        if isinstance(first, Statistic)
        else Statistic(scores_by_column=_collect_scores_by_column(first))
    )
    result = replace(
        statistic,
        taints=collect_taints(*values),
        scores=collect_scores(*values),
        is_comparison=False,
    )
    record_dispersion(context, name, first, has_axis=bool(others))
    if entry is None or not (entry.picks or entry.kind == "sort"):
        is_first_row = entry and entry.kind in ("head", "tail") and list(others) == [Constant(1)]
        return get_statistic_item(context, result, Constant(0)) if is_first_row else result
    result, scores_by_column = relate_named_columns(result, others), result.scores_by_column or {}
    key_scores = next(
        (
            scores_by_column[key]
            for value in others
            if (key := get_constant(value)) and key in scores_by_column
        ),
        None,
    )
    if entry.kind == "sort":
        return replace(
            result,
            is_sorted=True,
            scores_by_column={**scores_by_column, None: key_scores or result.scores},
        )
    is_index_result = "arg" in name.removeprefix("nlarg") or "idx" in name
    taints = result.taints | select_best_candidate(
        context, Statistic(scores=key_scores) if key_scores else first
    )
    return Statistic(taints, frozenset() if is_index_result else result.scores)


def _collect_scores_by_column(results: AbstractValue) -> dict[object, frozenset[Evaluation]]:
    scores_by_column: dict[object, frozenset[Evaluation]] = {}
    for record in (
        item for item in collect_reachable_values(results) if isinstance(item, DictValue)
    ):
        for key, value in record.entries.items():
            scores_by_column[key] = scores_by_column.get(key, frozenset()) | collect_scores(value)
    return scores_by_column


def record_dispersion(
    context: Context, name: str, value: AbstractValue, has_axis: bool = False
) -> None:
    scores = collect_scores(value)
    if has_axis or not any(
        loop not in context.control.loop_stack
        for score in scores
        for loop, _ in context.control.iteration_vectors[score].iterations
        if not loop.is_over_folds
    ):
        return
    is_opposite_extremum = (
        name in ("min", "max")
        and context.idioms.first_extremum_names.setdefault(scores, name) != name
    )
    if is_opposite_extremum or name == "std":
        context.facts.dispersion_evaluations.update(scores)


def relate_named_columns(statistic: Statistic, keys: Sequence[AbstractValue]) -> Statistic:
    """Relate every column of an association matrix to those in `keys`, as in `df.corr()["y"]`."""
    if statistic.source_table is None:
        return statistic
    flat_keys = [
        value
        for key in keys
        for value in (key.items.values if isinstance(key, SequenceValue) else (key,))
    ]
    names = [name for key in flat_keys if isinstance(name := get_constant(key), str)]
    if not names:
        return statistic
    source_columns = frozenset().union(
        *(statistic.source_table.get_column(name).equivalent_columns for name in names)
    )
    return replace(
        statistic, taints=add_related_columns(statistic.taints, source_columns), source_table=None
    )


def get_statistic_item(context: Context, statistic: Statistic, key: AbstractValue) -> Statistic:
    """Return `statistic[key]`."""
    result = replace(statistic, taints=statistic.taints | collect_taints(key), is_comparison=False)
    keys = key.items.values if isinstance(key, SubscriptTuple) else (key,)
    if statistic.is_sorted and keys[0] in (Constant(0), Constant(-1)):
        sort_key = Statistic(scores=(statistic.scores_by_column or {}).get(None, statistic.scores))
        result = replace(
            result, taints=result.taints | select_best_candidate(context, sort_key), is_sorted=False
        )
    return get_statistic_field(relate_named_columns(result, keys), get_constant(keys[-1]))


def get_statistic_field(statistic: Statistic, name: object) -> Statistic:
    """Return the column or field `name` of a result. Parameter fields carry no scores."""
    if not isinstance(name, str):
        return statistic
    if statistic.scores_by_column and name in statistic.scores_by_column:
        return replace(statistic, scores=statistic.scores_by_column[name])
    return Statistic(statistic.taints) if "param" in name else statistic
