"""LG8xx: splits that do not leak, but make the score less reliable."""

from collections.abc import Iterator

from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak, iter_train_test_pairs
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import PartitionKind


def find_split_issues(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> Iterator[Leak]:
    for scored_subset, _, partitions in iter_train_test_pairs(evaluation):
        partition, split = partitions[0], partitions[0].split
        if split is None or split.is_grouped or split.is_chronological:
            continue
        can_be_stratified = partition.kind is PartitionKind.RANDOM or split.is_cross_validation
        if can_be_stratified and evaluation.prediction.is_classifier and not split.is_stratified:
            cause = "may give the subsets different class proportions"
            yield Leak("LG801", split.site, cause, evaluation, "scores a classifier")
        if (
            split.sorted_at
            and partition.kind is PartitionKind.POSITION
            and scored_subset.source not in evaluation_index.facts.time_series_sources
        ):
            cause = "splits the rows in their sorted order"
            effect = "scores rows distributed differently from the training rows"
            yield Leak("LG802", split.site, cause, evaluation, effect, split.sorted_at)
