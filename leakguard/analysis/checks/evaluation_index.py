"""The evaluations of one program, classified by how their scores are used."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from leakguard.analysis.checks.claims import ClaimIndex
from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.facts import Evaluation, EvaluationPurpose, Facts
from leakguard.analysis.domain.partitions import Partition, PartitionKind
from leakguard.analysis.domain.row_sets import RowSet, RowSubset
from leakguard.analysis.domain.taints import MODEL_SELECTION_KINDS, NO_TAINTS, Taint, TaintSet


@dataclass(frozen=True, slots=True)
class Leak:
    """A violation of rule `code` at `site` that reaches `evaluation`.

    In `cause`, the driver replaces `{data}` with the user's variable names at `site`.
    """

    code: str
    site: CallSite
    cause: str
    evaluation: Evaluation
    effect: str
    applied_at: CallSite | None = None
    can_inflate_score: bool = True
    is_demoted: bool = False
    """Whether it is only a note, because the program does not present the score as a test score."""
    rows: RowSet | None = None
    """The rows that `site` learns from, if the trail should show where they were assigned."""


def iter_train_test_pairs(
    evaluation: Evaluation,
) -> Iterator[tuple[RowSubset, RowSubset, list[Partition]]]:
    """Yield each disjoint pair of scored and training subsets, with the separating partitions."""
    for taint in evaluation.training_taints:
        yield from evaluation.rows.iter_disjoint_pairs(taint.rows)


def has_known_callers(evaluation: Evaluation) -> bool:
    """Return False if the rows are a parameter with unknown callers, which may score other rows."""
    return evaluation.rows.source.provenance is not Provenance.PARAMETER


class EvaluationIndex:
    def __init__(self, facts: Facts, claims: ClaimIndex) -> None:
        self.facts = facts
        self.claims = claims
        self.reported_scores: dict[Evaluation, TaintSet] = {}
        """The reported scores, each with the taints of the model selection that chose it."""
        for report in facts.score_reports:
            self.reported_scores[report.evaluation] = (
                self.reported_scores.get(report.evaluation, NO_TAINTS) | report.selection_taints
            )
        evaluations = self._deduplicate_evaluations(
            evaluation
            for evaluation in facts.evaluations
            if evaluation.prediction not in facts.consumed_predictions
        )
        # A training loop often scores the network once before its first step.
        trained_scores = {
            _get_score_key(evaluation) for evaluation in evaluations if evaluation.training_taints
        }
        evaluations = [
            evaluation
            for evaluation in evaluations
            if evaluation.training_taints
            or evaluation.prediction not in facts.network_predictions
            or _get_score_key(evaluation) not in trained_scores
        ]
        self._in_sample_evaluations = {
            evaluation for evaluation in evaluations if evaluation.is_on_training_rows
        }
        self.held_out_evaluations = [
            evaluation
            for evaluation in evaluations
            if evaluation not in self._in_sample_evaluations
        ]
        self.held_out_results = [
            evaluation
            for evaluation in self.held_out_evaluations
            if evaluation.purpose is EvaluationPurpose.RESULT
        ]
        self._test_evaluations = {
            _TestEvaluation.from_evaluation(evaluation) for evaluation in self.held_out_results
        }
        self._tests_by_selection = {
            taint: [test] for test in self._test_evaluations for taint in test.selection_taints
        }
        self._independent_test_cache: dict[tuple[frozenset[RowSet], Taint | None], bool] = {}
        self.scored_evaluations = [
            evaluation for evaluation in evaluations if self._is_result_score(evaluation)
        ]
        used_predictions = {evaluation.prediction for evaluation in facts.evaluations}
        used_predictions |= facts.consumed_predictions
        self.unscored_evaluations = self._deduplicate_evaluations(
            Evaluation(
                prediction,
                prediction.rows,
                prediction.taints,
                prediction.label_columns,
                prediction.site,
            )
            for prediction in facts.predictions
            if prediction not in used_predictions
        )
        self._unscored_set = set(self.unscored_evaluations)

    def _deduplicate_evaluations(self, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
        """Drop evaluations that no check can distinguish, as from loops or multiple metrics."""
        unique: dict[Hashable, Evaluation] = {}
        for evaluation in evaluations:
            usage = (
                evaluation.purpose,
                self.reported_scores.get(evaluation),
                evaluation in self.facts.selection_evaluations,
            )
            key = evaluation.site, evaluation.rows, evaluation.taints, evaluation.label_columns
            unique.setdefault((*key, usage), evaluation)
        return list(unique.values())

    def _is_result_score(self, evaluation: Evaluation) -> bool:
        """Return whether `evaluation` counts as a result.

        A score that only guides training or selection does not, provided that another does.
        """
        if evaluation.purpose is EvaluationPurpose.MONITORING:
            return not self.held_out_results or bool(self.reported_scores.get(evaluation))
        if evaluation.prediction.is_hand_computed and not _is_held_out(evaluation):
            return False  # A residual computation, which any numerical code may contain.
        return evaluation in self.reported_scores or not self.is_validation_score(evaluation)

    def is_scored(self, evaluation: Evaluation) -> bool:
        return evaluation not in self._unscored_set

    def is_validation_score(self, evaluation: Evaluation) -> bool:
        """Return whether `evaluation` guides a selection that is tested on a third row set."""
        is_used_for_selection = (
            evaluation in self.facts.selection_evaluations
            or evaluation.purpose is not EvaluationPurpose.RESULT
        )
        return is_used_for_selection and self.has_independent_test(evaluation)

    def has_independent_test(
        self, evaluation: Evaluation, selection_taint: Taint | None = None
    ) -> bool:
        """Return whether a model built on the same data is also scored on unused rows.

        Unused rows overlap neither the training rows of `evaluation` nor the rows of
        `selection_taint` (by default, the rows of `evaluation`).
        """
        used_row_sets = frozenset(
            [
                (selection_taint or evaluation).rows,
                *(taint.rows for taint in evaluation.training_taints),
            ]
        )
        if (used_row_sets, selection_taint) not in self._independent_test_cache:
            # A selection is usually tested by the score of its best candidate, so try those first.
            selection_taints = evaluation.get_taints(*MODEL_SELECTION_KINDS)
            tests = chain(
                *(self._tests_by_selection.get(taint, ()) for taint in selection_taints),
                self._test_evaluations,
            )
            self._independent_test_cache[used_row_sets, selection_taint] = any(
                test.is_independent_test(used_row_sets, selection_taint) for test in tests
            )
        return self._independent_test_cache[used_row_sets, selection_taint]


class _TestEvaluation(NamedTuple):
    """The properties of a held-out score that determine which selections it tests."""

    rows: RowSet
    training_row_sets: frozenset[RowSet]
    selection_taints: TaintSet

    @staticmethod
    def from_evaluation(evaluation: Evaluation) -> _TestEvaluation:
        training_row_sets = frozenset(taint.rows for taint in evaluation.training_taints)
        return _TestEvaluation(
            evaluation.rows,
            training_row_sets,
            frozenset(evaluation.get_taints(*MODEL_SELECTION_KINDS)),
        )

    def is_independent_test(
        self, used_row_sets: frozenset[RowSet], selection_taint: Taint | None
    ) -> bool:
        if any(
            rows.overlaps(self.rows) or _is_same_fold(rows, self.rows) for rows in used_row_sets
        ):
            return False
        has_shared_training_rows = any(
            rows.overlaps(training_rows)
            for rows in used_row_sets
            for training_rows in self.training_row_sets
        )
        return (
            has_shared_training_rows
            or not self.training_row_sets
            or selection_taint in self.selection_taints
        )


def _get_score_key(evaluation: Evaluation) -> Hashable:
    return evaluation.site, evaluation.rows, evaluation.prediction.model_name


def _is_same_fold(left: RowSet, right: RowSet) -> bool:
    """Return whether both are the same side of one split, after any unknown earlier steps."""
    partitions = left.partitions[-1:]
    return (
        left.source is right.source
        and partitions == right.partitions[-1:]
        and any(partition.is_held_out for partition in partitions)
        and not left.is_disjoint_from(right)
    )


def _is_held_out(evaluation: Evaluation) -> bool:
    rows = evaluation.rows
    if evaluation.is_on_training_rows:
        return any(
            partition.is_held_out and partition.kind is PartitionKind.RANDOM
            for partition in rows.partitions
        )
    return any(rows.is_split_from(taint.rows) for taint in evaluation.training_taints)


def is_training_score(evaluation: Evaluation) -> bool:
    rows = evaluation.rows
    return any(
        taint.rows.is_superset_of(rows) and rows.is_superset_of(taint.rows)
        for taint in evaluation.training_taints
    )
