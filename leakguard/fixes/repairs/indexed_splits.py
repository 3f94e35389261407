"""Applies steps to `X[train]` and `X[test]` separately, as in a loop over folds."""

from collections.abc import Sequence
from typing import NoReturn

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import Expression, Node, get_subscript_index, normalise_source
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.repairs.step_rendering import StepRenderer
from leakguard.fixes.steps.splits import find_train_test_pair
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep
from leakguard.fixes.steps.tables import infer_container_type


def apply_steps_to_subsets(extraction: StepExtraction, uses: Sequence[Expression]) -> None:
    program, chain = extraction.program, extraction.chain
    first_subset, *other_subsets = subsets = [
        subset for use in uses if (subset := program.get_subscript(use))
    ]
    training_flags = [_is_training_subset(program, subset) for subset in subsets]
    if (
        chain.overwrite
        or any(step.support_reads for step in chain.fit_steps)
        or None in training_flags
        or not other_subsets
    ):
        raise program.create_other_use_error(
            uses[training_flags.index(None) if None in training_flags else 0]
        )
    if not training_flags[0] or not all(
        program.is_dominator(first_subset, subset) for subset in other_subsets
    ):
        raise RepairDeclinedError(
            "the training rows are not always selected before the held-out rows"
        )
    for subset, is_training in zip(other_subsets, training_flags[1:], strict=True):
        if is_training and _render_subscript(program, subset) != _render_subscript(
            program, first_subset
        ):
            raise program.create_other_use_error(subset.value)
        loops = program.get_enclosing_loops(first_subset)
        if program.get_enclosing_loops(subset)[-len(loops) :] != loops:
            raise program.create_other_use_error(subset.value)
    statement = program.get_statement(first_subset)
    if program.get_enclosing_scopes(first_subset) != program.get_enclosing_scopes(statement):
        raise program.create_other_use_error(first_subset.value)
    indexer = extraction.input_code + _get_row_accessor(extraction, first_subset)
    renderer = StepRenderer(
        extraction,
        first_subset,
        lambda labels: _render_training_labels(program, labels, first_subset),
        _reject_dataframe_call,
    )
    placeholder = "\0"
    train_code, other_code = renderer.render_steps(
        chain.steps, indexer + _render_subscript(program, first_subset), placeholder
    )
    extraction.editor.insert_lines_before(
        statement, [*extraction.pop_comments(), *renderer.setup_lines]
    )
    for subset in subsets:
        text = (
            train_code
            if subset is first_subset
            else other_code.replace(placeholder, indexer + _render_subscript(program, subset))
        )
        extraction.editor.replace_node(subset, text)


def _reject_dataframe_call(step: DataFrameCall, data_code: str, is_train: bool) -> NoReturn:
    raise RepairDeclinedError("the result is a DataFrame, whose rows would get a different index")


def _render_subscript(program: ProgramIndex, subset: cst.Subscript) -> str:
    start, end = program.get_end_offset(subset.value), program.get_end_offset(subset)
    return program.code[start:end].lstrip(") ")


def _is_training_subset(program: ProgramIndex, subset: cst.Subscript) -> bool | None:
    """Return whether `subset` selects the training rows.

    Return None unless its key is one side of a split: a splitter's indices, `:n` or `n:`.
    """
    row_key, *column_keys = (element.slice for element in subset.slice)
    if any(normalise_source(key) != ":" for key in column_keys) or len(column_keys) > 1:
        return None
    if isinstance(row_key, cst.Slice):
        is_one_sided = (row_key.lower is None) != (row_key.upper is None) and not row_key.step
        return row_key.lower is None if is_one_sided else None
    binding = program.get_unique_binding(row_key.value) if isinstance(row_key, cst.Index) else None
    pair = find_train_test_pair(program, binding) if binding else None
    return binding is pair.train if pair else None


def _get_row_accessor(extraction: StepExtraction, subset: cst.Subscript) -> str:
    """Return `.iloc` if the steps returned an array but their input is a frame, otherwise ""."""
    data = extraction.chain.steps[0].data
    container_type = infer_container_type(extraction.program, data)
    is_slice = len(subset.slice) == 1 and get_subscript_index(subset) is None
    is_container_preserved = not any(
        isinstance(step, FitStep) for step in extraction.chain.steps[:1]
    )
    if (
        is_slice
        or container_type == "array"
        or (is_container_preserved and len(extraction.chain.steps) == 1)
    ):
        return ""
    if container_type == "frame":
        return ".iloc"
    raise RepairDeclinedError(
        f"cannot infer whether {extraction.program.format_snippet(data)} is an array or a frame"
    )


def _render_training_labels(
    program: ProgramIndex, labels: Expression, subset: cst.Subscript
) -> str:
    """Return an existing expression that indexes `labels` with the same key as `subset`."""
    key = normalise_source(subset.slice[0].slice)
    for subscript in program.find_nodes(cst.Subscript):
        table: Node = subscript.value
        if isinstance(table, cst.Attribute) and table.attr.value == "iloc":
            table = table.value
        has_same_key = (
            len(subscript.slice) == 1 and normalise_source(subscript.slice[0].slice) == key
        )
        is_labels = (
            has_same_key and isinstance(table, cst.Name) and program.has_same_value(labels, table)
        )
        if (
            is_labels
            and not program.is_write_target(subscript)
            and not program.find_value_change(subscript, subset)
        ):
            return program.render_source(subscript)
    raise RepairDeclinedError(
        f"no expression selects the training rows of {program.format_snippet(labels)}"
    )
