"""LG1xx, LG2xx and LG5xx: features were computed from the scored rows or from their labels."""

from collections.abc import Iterator

from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak
from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import Partition
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import Taint, TaintKind

FEATURE_TAINT_KINDS = (
    TaintKind.STATISTIC,
    TaintKind.PROJECTION,
    TaintKind.VOCABULARY,
    TaintKind.ONE_HOT_ENCODING,
    TaintKind.FEATURE_SCREENING,
    TaintKind.FEATURE_SELECTION,
    TaintKind.TARGET_ENCODING,
)
_SUPERVISED_RULE_CODES = {
    TaintKind.FEATURE_SCREENING: "LG101",
    TaintKind.FEATURE_SELECTION: "LG101",
    TaintKind.PROJECTION: "LG101",
    TaintKind.STATISTIC: "LG502",
    TaintKind.TARGET_ENCODING: "LG502",
}
_UNSUPERVISED_RULE_CODES = {
    TaintKind.FEATURE_SCREENING: "LG102",
    TaintKind.VOCABULARY: "LG203",
    TaintKind.ONE_HOT_ENCODING: "LG203",
}
_UNSCORED_RULE_CODES = {"LG101": "LG109", "LG201": "LG209", "LG502": "LG509"}


def find_feature_leaks(evaluation_index: EvaluationIndex, evaluation: Evaluation) -> Iterator[Leak]:
    is_scored = evaluation_index.is_scored(evaluation)
    leaking_taints = [
        (taint, code)
        for taint in evaluation.get_taints(*FEATURE_TAINT_KINDS)
        if get_effective_taint_rows(taint, evaluation).overlaps(evaluation.rows)
        and (code := _get_rule_code(taint, evaluation))
    ]
    # Statistics that are applied at the same site are one leak, reported at the last of them.
    last_taint_by_site = {
        taint.applied_at or taint.site: taint
        for taint, code in leaking_taints
        if code in ("LG101", "LG502")
    }
    for taint, code in leaking_taints:
        if last_taint_by_site.get(taint.applied_at or taint.site, taint) is not taint:
            continue
        if (
            code in ("LG201", "LG202")
            and is_scored
            and evaluation_index.is_validation_score(evaluation)
        ):
            continue
        if code == "LG202" and (not is_scored or evaluation.prediction.is_hand_computed):
            continue
        is_refit = code == "LG202"
        cause = "is refitted on {data}" if is_refit else "learns from every row of {data}"
        if get_effective_taint_rows(taint, evaluation) is not taint.rows:
            cause = "learns from {data}, which is all rows of one class"
        effect = "scores those same rows" if is_refit else "then holds some of those rows out"
        if not is_scored:
            code, effect = _UNSCORED_RULE_CODES.get(code, code), "then predicts some of those rows"
        # The column of a category that only held-out rows have is constant in training.
        can_inflate_score = taint.kind is not TaintKind.ONE_HOT_ENCODING
        yield Leak(code, taint.site, cause, evaluation, effect, taint.applied_at, can_inflate_score)


def find_row_selection_leaks(evaluation: Evaluation) -> Iterator[Leak]:
    for taint in evaluation.get_taints(TaintKind.ROW_SELECTION):
        if taint.rows.overlaps(evaluation.rows):
            cause = "drops rows of {data} by how well their labels fit their features"
            yield Leak("LG103", taint.site, cause, evaluation, "scores only the rows that remain")


def _get_rule_code(taint: Taint, evaluation: Evaluation) -> str | None:
    if taint.kind in _SUPERVISED_RULE_CODES and is_supervised_taint(taint, evaluation):
        return _SUPERVISED_RULE_CODES[taint.kind]
    training_taints = evaluation.training_taints
    is_refit = bool(training_taints) and all(
        taint.rows.is_disjoint_from(training_taint.rows) for training_taint in training_taints
    )
    if taint.kind in _UNSUPERVISED_RULE_CODES:
        return None if is_refit else _UNSUPERVISED_RULE_CODES[taint.kind]
    return "LG202" if is_refit else "LG201"


def is_supervised_taint(taint: Taint, evaluation: Evaluation) -> bool:
    if taint.kind in (TaintKind.FEATURE_SELECTION, TaintKind.TARGET_ENCODING):
        return True
    label_columns = {column for column in evaluation.label_columns if column.name is not None}
    label_columns = label_columns or set(evaluation.label_columns)
    group_columns = [
        partition.group_columns for partition in _find_group_partitions(taint, evaluation)
    ]
    related_columns = (
        taint.related_columns.union(taint.input_columns, *group_columns)
        if group_columns
        else taint.related_columns
    )
    return bool(related_columns & label_columns)


def _find_group_partitions(taint: Taint, evaluation: Evaluation) -> list[Partition]:
    """Return the partitions that restrict `taint` to one group of the scored rows."""
    scored_axes = {partition.axis for partition in evaluation.rows.partitions}
    return [
        partition
        for subset in taint.rows.subsets
        for partition in subset.partitions
        if partition.group_columns
        and partition.axis not in scored_axes
        and not RowSet((subset,)).is_disjoint_from(evaluation.rows)
    ]


def get_effective_taint_rows(taint: Taint, evaluation: Evaluation) -> RowSet:
    """Return the rows of `taint` without its partitions by class.

    Per-class statistics together depend on all rows and on their labels.
    """
    class_partitions = [
        partition
        for partition in _find_group_partitions(taint, evaluation)
        if partition.group_columns & evaluation.label_columns
    ]
    return taint.rows.remove_partitions(class_partitions) if class_partitions else taint.rows


def find_label_leaks(evaluation: Evaluation) -> Iterator[Leak]:
    site = evaluation.prediction.label_leak_site
    has_statistic = any(
        taint.applied_at
        and taint.kind is TaintKind.STATISTIC
        and is_supervised_taint(taint, evaluation)
        and get_effective_taint_rows(taint, evaluation).overlaps(evaluation.rows)
        for taint in evaluation.taints
    )
    if site and not has_statistic:
        names = {column.name for column in evaluation.label_columns if isinstance(column.name, str)}
        label = f"the label `{min(names)}`" if names and min(names).isidentifier() else "the label"
        is_fit = any(taint.site == site for taint in evaluation.training_taints)
        cause = (
            f"trains on features that contain {label}" if is_fit else f"puts {label} into a feature"
        )
        yield Leak(
            "LG501", site, cause, evaluation, "scores a model that has the label as an input"
        )
