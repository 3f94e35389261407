"""LG6xx: the data is a time series, and later rows reach training."""

from collections.abc import Iterator

from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak, iter_train_test_pairs
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import Partition, PartitionKind
from leakguard.analysis.domain.row_sets import RowSubset
from leakguard.analysis.domain.taints import TaintKind


def find_lookahead_leaks(
    evaluation_index: EvaluationIndex, evaluation: Evaluation
) -> Iterator[Leak]:
    for taint in evaluation.get_taints(TaintKind.LOOKAHEAD, TaintKind.SMOOTHING):
        is_time_series = (
            taint.kind is TaintKind.LOOKAHEAD
            or taint.rows.source in evaluation_index.facts.time_series_sources
        )
        is_from_joined_table = all(
            subset.source is not taint.rows.source for subset in evaluation.rows.subsets
        )
        is_trained_on = any(
            training_taint.rows.source is taint.rows.source
            for training_taint in evaluation.training_taints
        )
        if is_time_series and (
            taint.rows.overlaps(evaluation.rows) or (is_from_joined_table and not is_trained_on)
        ):
            cause = "reads later rows of {data}"
            yield Leak(
                "LG601",
                taint.site,
                cause,
                evaluation,
                "scores a model whose features depend on later rows",
            )


def find_temporal_split_leaks(evaluation: Evaluation) -> Iterator[Leak]:
    label_lookaheads = [
        taint for taint in evaluation.prediction.label_taints if taint.kind is TaintKind.LOOKAHEAD
    ]
    time_series_sources = {
        subset.source
        for taint in [*evaluation.get_taints(TaintKind.LOOKBACK), *label_lookaheads]
        for subset in taint.rows.subsets
    }
    for scored_subset, training_subset, partitions in iter_train_test_pairs(evaluation):
        if (
            scored_subset.source in time_series_sources
            and all(
                _has_time_order_violation(partition, training_subset) for partition in partitions
            )
            and (split := partitions[0].split)
        ):
            cause = "splits the series without regard to time"
            effect = "scores rows that come before some training rows"
            yield Leak("LG602", split.site, cause, evaluation, effect)


def _has_time_order_violation(partition: Partition, training_subset: RowSubset) -> bool:
    if partition.split is None or partition.split.is_grouped or partition.split.is_chronological:
        return False
    if partition.kind is not PartitionKind.POSITION:
        return partition.kind is PartitionKind.RANDOM
    if partition.split.is_newest_first:
        return partition.split.is_cross_validation or any(
            partition.is_after(other) for other in training_subset.partitions
        )
    return partition.split.is_cross_validation or any(
        other.is_after(partition) for other in training_subset.partitions
    )
