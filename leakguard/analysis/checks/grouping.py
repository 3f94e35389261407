"""LG7xx: an entity has several rows, and the split does not keep them together."""

from collections.abc import Iterator

from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak, iter_train_test_pairs
from leakguard.analysis.checks.overlap import find_expansions_before_split
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import PartitionKind

_EFFECT_MESSAGE = "scores entities that were also trained on"


def find_group_leaks(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> Iterator[Leak]:
    for expansion, partition in find_expansions_before_split(
        evaluation, PartitionKind.SEGMENTATION
    ):
        if expansion.split and partition.kind is PartitionKind.RANDOM:
            cause = "expands each row of {data} into several rows before the split"
            yield Leak("LG701", expansion.split.site, cause, evaluation, _EFFECT_MESSAGE)
    for _, training_subset, partitions in iter_train_test_pairs(evaluation):
        splits = [partition.split for partition in partitions if partition.split]
        if len(splits) < len(partitions) or any(split.is_grouped for split in splits):
            continue
        if splits[0].ignores_groups:
            yield Leak(
                "LG702",
                splits[0].site,
                "this splitter never reads `groups`",
                evaluation,
                _EFFECT_MESSAGE,
            )
        elif partitions[0].kind is PartitionKind.RANDOM and any(
            training_subset in rows.subsets for rows, _ in evaluation_index.facts.group_splits
        ):
            cause = "splits at random, though the training rows are then split by group"
            yield Leak("LG701", splits[0].site, cause, evaluation, _EFFECT_MESSAGE)
