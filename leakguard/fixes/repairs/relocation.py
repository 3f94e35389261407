"""Moves a step from before a split or cross-validation into each consumer of its result."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_method_receiver,
    get_unpacked_targets,
    walk_tree,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.copying import copy_steps
from leakguard.fixes.repairs.extraction import extract_steps
from leakguard.fixes.repairs.holdout import insert_steps_after_split
from leakguard.fixes.repairs.indexed_splits import apply_steps_to_subsets
from leakguard.fixes.repairs.pipeline import move_steps_into_pipeline
from leakguard.fixes.repairs.safety import check_moved_steps
from leakguard.fixes.steps.consumers import CONVERSION_METHODS
from leakguard.fixes.steps.cross_validation import (
    CrossValidationCall,
    find_cross_validation_of_data,
)
from leakguard.fixes.steps.def_use import DefUseChain, build_def_use_chain
from leakguard.fixes.steps.estimators import find_fitted_uses
from leakguard.fixes.steps.fit_steps import parse_fit_step
from leakguard.fixes.steps.formulas import parse_formula_step
from leakguard.fixes.steps.output_uses import is_output_use, is_output_with_model
from leakguard.fixes.steps.splits import (
    SplitCall,
    find_train_test_pair,
    find_validation_split,
    parse_split_call,
)
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep, Step


def move_step(editor: SourceEditor, cause: cst.Call) -> str | None:
    program = editor.program
    step = parse_fit_step(program, cause) or parse_formula_step(program, cause)
    if step is None:
        return None
    chain = _restrict_chain_to_validations(
        program, build_def_use_chain(program, _find_innermost_step(program, step))
    )
    splits = {
        use: split for use in chain.terminal_uses if (split := _find_consuming_split(program, use))
    }
    validations = {
        use: cross_validation
        for use in chain.terminal_uses
        if (cross_validation := find_cross_validation_of_data(program, use))
    }
    indexed_uses = [use for use in chain.terminal_uses if _is_indexed(program, use)]
    if unsupported_uses := [
        use for use in chain.terminal_uses if use not in (*splits, *validations, *indexed_uses)
    ]:
        raise _create_unsupported_use_error(program, chain, unsupported_uses[0])
    if not chain.terminal_uses:
        return None
    last_splits = (
        find_validation_split(program, split, use) or split for use, split in splits.items()
    )
    refit_positions = [split.statement for split in last_splits] + indexed_uses[:1]
    refit_position = refit_positions[0] if len(refit_positions) == 1 and not validations else None
    is_copied = chain.has_holdout_use or _has_output_uses(program, chain, refit_position)
    _require_aligned_labels(program, chain, list(splits.values()), list(validations.values()))
    subsets = [
        subset for use, split in splits.items() for subset in _find_subsets(program, split, use)
    ]
    subsets += filter(None, map(program.get_subscript, indexed_uses))
    check_moved_steps(editor, chain, [*subsets, *validations])
    extraction = copy_steps(editor, chain) if is_copied else extract_steps(editor, chain)
    for use, split in splits.items():
        insert_steps_after_split(extraction, split, use)
    for validation in validations.values():
        move_steps_into_pipeline(extraction, validation)
    if indexed_uses:
        apply_steps_to_subsets(extraction, indexed_uses)
    extraction.flush_comments()
    destination = "into a Pipeline" if validations else "after the split"
    return (
        f"copied the step {destination}, for the model"
        if is_copied
        else f"moved the step {destination}"
    )


def _find_subsets(program: ProgramIndex, split: SplitCall, use: Expression) -> list[Expression]:
    """Return the variables that hold the subsets of `use` after the last split."""
    _, train, test = next(pair for pair in split.pairs if pair.split_input is use)
    second_split = find_validation_split(program, split, use)
    pair = second_split.find_pair_by_binding(program, train) if second_split else None
    return [*pair[1:], test] if pair else [train, test]


def _find_innermost_step(program: ProgramIndex, step: Step) -> Step:
    """Return the innermost fit step nested in `step`. Steps nested on one line are one finding."""
    with suppress(RepairDeclinedError):
        while inner := parse_fit_step(
            program, get_method_receiver(step.data, *CONVERSION_METHODS) or step.data
        ):
            if inner.node not in walk_tree(step.data) or (
                isinstance(step, FitStep) and step.is_sampler
            ):
                break
            step = inner
    return step


def _restrict_chain_to_validations(program: ProgramIndex, chain: DefUseChain) -> DefUseChain:
    """Keep only the cross-validation uses of `chain`, if its input is a training subset.

    A step fitted on a training subset leaks only into a cross-validation of that subset.
    """
    data = program.get_unique_binding(chain.all_steps[0].data)
    pair = find_train_test_pair(program, data) if data else None
    validations = [
        validation
        for use in chain.terminal_uses
        if (validation := find_cross_validation_of_data(program, use))
    ]
    name_uses = (
        use for use in (*chain.terminal_uses, *chain.label_uses) if isinstance(use, cst.Name)
    )
    if (
        not pair
        or data is not pair.train
        or not validations
        or any(map(program.can_mutate_value, name_uses))
    ):
        return chain
    if chain.sampler and any(
        program.get_call_kind(validation.call) == "cross_predict" for validation in validations
    ):
        return chain
    data_uses = tuple(validation.data for validation in validations)
    label_uses = tuple(
        use
        for use in chain.label_uses
        if any(use is validation.labels for validation in validations)
    )
    has_holdout_use = len(data_uses) < len(chain.terminal_uses) and not chain.overwrite
    return (
        replace(chain, terminal_uses=data_uses, label_uses=label_uses, has_holdout_use=True)
        if has_holdout_use
        else chain
    )


def _has_output_uses(
    program: ProgramIndex, chain: DefUseChain, refit_position: Node | None
) -> bool:
    """Return whether the steps' results or fitted state have output uses.

    Decline if the original columns or rows are output together with a model that has other ones.
    """
    output_uses = [*chain.output_uses, *_iter_fitted_state_uses(program, chain, refit_position)]
    for output_use in () if chain.has_fixed_column_count else output_uses:
        if any(is_output_with_model(program, output_use, use) for use in chain.terminal_uses):
            raise program.create_other_use_error(output_use)
    return bool(output_uses)


def _find_consuming_split(program: ProgramIndex, use: Expression) -> SplitCall | None:
    split = parse_split_call(program, program.get_enclosing_call(use))
    return split if split and any(pair.split_input is use for pair in split.pairs) else None


def _is_indexed(program: ProgramIndex, use: Expression) -> bool:
    subscript = program.get_subscript(use)
    return (
        isinstance(use, cst.Name)
        and subscript is not None
        and not program.is_write_target(subscript)
    )


def _create_unsupported_use_error(
    program: ProgramIndex, chain: DefUseChain, use: Expression
) -> RepairDeclinedError:
    if isinstance(program.get_parent(use), cst.Return) or isinstance(
        program.get_statement(use), cst.Return
    ):
        return RepairDeclinedError(
            f"the result escapes its function, at {program.format_location(use)}"
        )
    if chain.steps and use is chain.steps[-1].node:
        return RepairDeclinedError(
            "the result is not passed directly to a split or a cross-validation"
        )
    return program.create_other_use_error(use)


def _iter_fitted_state_uses(
    program: ProgramIndex, chain: DefUseChain, refit_position: Node | None
) -> Iterator[Expression]:
    """Yield the uses of the steps' fitted state that `refit_position` does not dominate.

    Decline unless all of them are output uses.
    """
    step_nodes = [*(step.node for step in chain.all_steps), *chain.collect_statements(program)]
    uses = [use for step in chain.fit_steps for use in find_fitted_uses(program, step.fit_call)]
    definitions = (
        definition
        for step in chain.all_steps
        if not isinstance(step, DataFrameCall)
        for definition in step.definitions
    )
    for name in (name for definition in definitions for name in get_unpacked_targets(definition)):
        uses += program.get_reads(name) if isinstance(name, cst.Name) else ()
    for use in uses:
        is_internal = any(program.is_ancestor_or_self(node, use) for node in step_nodes)
        if not is_internal and not (refit_position and program.is_dominator(refit_position, use)):
            if not is_output_use(program, use):
                raise program.create_other_use_error(use)
            yield use


def _require_aligned_labels(
    program: ProgramIndex,
    chain: DefUseChain,
    splits: list[SplitCall],
    validations: list[CrossValidationCall],
) -> None:
    """Decline unless resampled features and labels are always used together, without other data."""
    if not chain.sampler:
        return
    if len(chain.terminal_uses) != len(splits) + len(validations):
        raise program.create_other_use_error(chain.terminal_uses[0])
    for split in splits:
        if len(split.pairs) != 2 or split.pairs[1].split_input not in chain.label_uses:
            raise RepairDeclinedError(
                f"the inputs of the split at {program.format_location(split.call)}"
                " are not exactly the resampled features and labels"
            )
    for validation in validations:
        if validation.labels not in chain.label_uses:
            raise program.create_other_use_error(validation.data)
    calls = [split.call for split in splits] + [validation.call for validation in validations]
    has_predictions = any(program.get_call_kind(call) == "cross_predict" for call in calls)
    for read in chain.label_uses:
        call = program.get_enclosing_call(read)
        is_scored = has_predictions and program.get_call_kind(call) == "metric"
        if call not in calls and not is_scored:
            raise program.create_other_use_error(read)
