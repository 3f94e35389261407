"""Executes both branches of a condition and joins their effects."""

from collections.abc import Callable
from enum import Enum, auto

import libcst as cst

from leakguard.analysis.domain.facts import Evaluation
from leakguard.analysis.domain.partitions import Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.taints import NO_TAINTS, TaintSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.heap import MISSING, WriteSet
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    filter_selection_taints,
    find_tables,
    get_identity_key,
    get_truth_value,
)
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Statistic,
    SymbolicNumber,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer.joins import BranchJoin, add_selection_taints
from leakguard.analysis.transfer.scoring import record_model_selection
from leakguard.analysis.transfer.tensors import convert_to_score


class ExitKind(Enum):
    """The way in which a block exits."""

    NORMAL = auto()
    CONTINUE = auto()
    BREAK = auto()
    RETURN = auto()
    RAISE = auto()


BranchBody = Callable[[], ExitKind]


def is_score_comparison(condition: AbstractValue) -> bool:
    return isinstance(condition, Statistic) and condition.is_comparison


def execute_branches(
    context: Context, condition: AbstractValue, then_branch: BranchBody, else_branch: BranchBody
) -> ExitKind:
    truth_value = get_truth_value(condition)
    if truth_value is not None:
        return then_branch() if truth_value else else_branch()
    hit_scores = _score_hit_condition(context, condition)
    selection_taints = _record_branch_selection(context, condition)
    condition_taints = collect_taints(condition) if isinstance(condition, Statistic) else NO_TAINTS
    outer_taints = context.control.taints
    context.control.taints = outer_taints | condition_taints | selection_taints
    branches: list[tuple[ExitKind, WriteSet]] = []
    partition = get_condition_partition(context, condition)
    for body, branch_partition in ((then_branch, partition), (else_branch, ~partition)):
        return_count = len(context.current_frame.return_values)
        context.control.path_conditions.append((context.next_timestamp(), branch_partition))
        with context.heap.begin_transaction(context.next_timestamp()) as writes:
            exit_kind = body()
        context.control.path_conditions.pop()
        if selection_taints:
            context.current_frame.return_values[return_count:] = [
                add_selection_taints(context, value, selection_taints)
                for value in context.current_frame.return_values[return_count:]
            ]
        if exit_kind in (ExitKind.BREAK, ExitKind.RETURN) and context.control.loop_stack:
            context.control.loop_stack[-1].exit_taints |= filter_selection_taints(
                context.control.taints
            )
        branches.append((exit_kind, writes))
    context.control.taints = outer_taints
    _join_branch_writes(
        context,
        BranchJoin(context, context.intern_key("branch", get_identity_key(condition))),
        branches,
        selection_taints,
    )
    if hit_scores:
        _add_scores_to_counters(context, {**branches[0][1], **branches[1][1]}, hit_scores)
    return min((exit_kind for exit_kind, _ in branches), key=lambda exit_kind: exit_kind.value)


def _score_hit_condition(context: Context, condition: AbstractValue) -> frozenset[Evaluation]:
    """Return the scores of `condition` if it is `predicted == label` in a loop."""
    match context.current_node:
        case cst.Comparison(comparisons=[cst.ComparisonTarget(cst.Equal() | cst.NotEqual())]) if (
            context.control.loop_stack and not is_score_comparison(condition)
        ):
            return collect_scores(convert_to_score(context, condition))
    return frozenset()


def _add_scores_to_counters(
    context: Context, writes: WriteSet, scores: frozenset[Evaluation]
) -> None:
    """Make each number in `writes` a score, as `hit_count` is after `hit_count += 1`."""
    for write in writes.values():
        value = write.slots.get(write.key)
        is_counter = isinstance(write.value, SymbolicNumber | Statistic) or (
            isinstance(write.value, UnknownValue) and not find_tables(write.value)
        )
        if is_counter and isinstance(value, AbstractValue):
            counter = Statistic(collect_taints(value), scores | collect_scores(value))
            context.heap.set_item(write.owner, write.slots, write.key, counter)


def get_condition_partition(context: Context, condition: AbstractValue) -> Partition:
    if isinstance(condition, TableValue) and condition.state.mask_partitions:
        return condition.state.mask_partitions[0]
    return Partition(
        PartitionKind.UNKNOWN_SUBSET,
        context.intern_key("branch", get_identity_key(condition)),
        split=SplitInfo(context.current_site),
    )


def _record_branch_selection(context: Context, condition: AbstractValue) -> TaintSet:
    if isinstance(condition, Statistic) and condition.is_comparison:
        return record_model_selection(context, condition.scores)
    return NO_TAINTS


def _join_branch_writes(
    context: Context,
    join: BranchJoin,
    branches: list[tuple[ExitKind, WriteSet]],
    selection_taints: TaintSet,
) -> None:
    local_bindings = context.current_frame.scope.bindings
    for slot, write in {**branches[0][1], **branches[1][1]}.items():
        previous_value = write.slots.get(write.key, MISSING)
        values = [
            writes[slot].value if slot in writes else previous_value
            for exit_kind, writes in branches
            if exit_kind is not ExitKind.RAISE
            and not (exit_kind is ExitKind.RETURN and write.slots is local_bindings)
        ]
        if selection_taints and len(values) == 2 and isinstance(previous_value, AbstractValue):
            # The running best is replaced at least once, which discards an earlier search's value.
            values = [value for value in values if value is not previous_value] or values
        if values:
            value = join.join_slots(values[0], values[-1])
            context.heap.set_item(
                write.owner,
                write.slots,
                write.key,
                add_selection_taints(context, value, selection_taints),
            )


def evaluate_conditional(
    context: Context,
    condition: AbstractValue,
    then_branch: Callable[[], AbstractValue],
    else_branch: Callable[[], AbstractValue],
) -> AbstractValue:
    """Evaluate `then_branch() if condition else else_branch()`."""
    truth_value = get_truth_value(condition)
    if truth_value is not None:
        return then_branch() if truth_value else else_branch()
    selection_taints = _record_branch_selection(context, condition)
    value = BranchJoin(
        context, context.intern_key("branch", get_identity_key(condition))
    ).join_values(then_branch(), else_branch())
    if (
        isinstance(condition, TableValue)
        and condition.state.single_row_since
        and not isinstance(value, TableValue)
    ):
        return context.create_table(
            condition.state._replace(mask_partitions=()).add_taints(collect_taints(value))
        )
    result: AbstractValue = add_selection_taints(context, value, selection_taints)
    return context.create_unknown() if result == NONE else result
