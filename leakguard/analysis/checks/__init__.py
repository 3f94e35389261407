"""The checks, which derive leaks from facts: one module for each rule family or set of families.

Imports only `analysis.domain`, and never inspects a syntax tree.
"""

from collections.abc import Iterator

from leakguard.analysis.checks import features, grouping, overlap, splitting, temporal, tuning
from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak
from leakguard.analysis.domain.facts import Evaluation


def find_leaks(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> Iterator[Leak]:
    """Yield the leaks that reach `evaluation`, which is a score or an unscored prediction."""
    training_overlaps = list(overlap.find_training_overlaps(evaluation_index, evaluation))
    yield from training_overlaps
    if overlap.is_intended_training_score(evaluation_index, evaluation):
        return  # A training score legitimately has all the taints of the training rows.
    # Report a pipeline that is fitted on the scored rows once, not once for each step.
    training_sites = {leak.site for leak in training_overlaps}
    feature_leaks = features.find_feature_leaks(evaluation_index, evaluation)
    yield from (leak for leak in feature_leaks if leak.site not in training_sites)
    if evaluation_index.is_scored(evaluation):
        yield from overlap.find_duplicate_row_leaks(evaluation)
        yield from features.find_row_selection_leaks(evaluation)
        yield from features.find_label_leaks(evaluation)
        yield from tuning.find_model_selection_leaks(evaluation_index, evaluation)
        yield from temporal.find_lookahead_leaks(evaluation_index, evaluation)
        yield from temporal.find_temporal_split_leaks(evaluation)
        yield from grouping.find_group_leaks(evaluation_index, evaluation)
        yield from splitting.find_split_issues(evaluation_index, evaluation)
