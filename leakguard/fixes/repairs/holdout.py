"""Moves steps after `train_test_split`, to fit on the training subset and transform each one."""

import re
from collections.abc import Iterator

import libcst as cst

from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    get_subscript_index,
    is_in_place,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.repairs.frames import render_dataframe_call
from leakguard.fixes.repairs.step_rendering import StepRenderer
from leakguard.fixes.steps.columns import ColumnOverwrite
from leakguard.fixes.steps.formulas import FILL_METHODS
from leakguard.fixes.steps.splits import SplitCall, TrainTestPair, find_validation_split
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep, FormulaStep, Step


def insert_steps_after_split(extraction: StepExtraction, split: SplitCall, use: Expression) -> None:
    program, chain = extraction.program, extraction.chain
    validation_split = find_validation_split(program, split, use)
    last_split = validation_split or split

    def require_pair(split_input: Expression) -> TrainTestPair:
        matching_pair = split.find_pair_by_value(program, split_input)
        matching_pair = (
            validation_split.find_pair_by_binding(program, matching_pair.train)
            if matching_pair and validation_split
            else matching_pair
        )
        if matching_pair is None:
            raise RepairDeclinedError(
                f"the step is fitted on {program.format_snippet(split_input)}, which is not"
                f" an input of the split at {program.format_location(last_split.call)}"
            )
        return matching_pair

    def render_frame(step: DataFrameCall, data_code: str, is_train: bool) -> str:
        render_dataframe_call(
            extraction, step, data_code, pair._replace(test=first_pair.test), is_train=is_train
        )
        return render_dataframe_call(extraction, step, data_code, pair, is_train=is_train)

    first_pair = next(candidate for candidate in split.pairs if candidate.split_input is use)
    pair = require_pair(use) if validation_split else first_pair
    renderer = StepRenderer(
        extraction, last_split.call, lambda labels: require_pair(labels).train.value, render_frame
    )
    if any(step.estimator is None for step in chain.fit_steps) and first_pair is not split.pairs[0]:
        raise RepairDeclinedError(
            "the scaled data may be one-dimensional, which the equivalent scaler class rejects"
        )
    lines: list[str] = []
    if sampler := chain.sampler:
        training_names = (
            require_pair(split_pair.split_input).train.value for split_pair in split.pairs
        )
        names = ", ".join(training_names)
        estimator = extraction.render_estimator(sampler, last_split.call)
        lines.append(f"{names} = {estimator}.{get_callee_name(sampler.fit_call)}({names})")
    else:
        lines += _render_overwrite_lines(renderer, chain.overwrite, pair) if chain.overwrite else ()
        lines += _render_transform_lines(renderer, chain.steps, pair)
    if validation_split:
        lines = list(
            _duplicate_lines_for_test(first_pair.test.value, lines, validation_name=pair.test.value)
        )
    extraction.editor.insert_lines_after(last_split.statement, [*extraction.pop_comments(), *lines])


def _duplicate_lines_for_test(
    test_name: str, lines: list[str], validation_name: str
) -> Iterator[str]:
    """Yield `lines`, repeating each assignment to `validation_name` for `test_name`."""
    name_pattern = re.compile(
        rf"""("[^"]*"|'[^']*')|(?<![\w.]){re.escape(validation_name)}\b(?!=)"""
    )
    for line in lines:
        yield line
        if name_pattern.match(line.lstrip()):
            yield name_pattern.sub(lambda match: match[1] or test_name, line)


def _render_transform_lines(
    renderer: StepRenderer, steps: tuple[Step, ...], pair: TrainTestPair
) -> Iterator[str]:
    """Yield a training and a test assignment for each fit step and the conversions after it."""
    groups: list[list[Step]] = []
    for step in steps:
        if not groups or isinstance(step, FitStep):
            groups.append([])
        groups[-1].append(step)
    for group in groups:
        train, test = renderer.render_steps(group, pair.train.value, pair.test.value)
        yield from renderer.setup_lines
        yield from (f"{pair.train.value} = {train}", f"{pair.test.value} = {test}")
        renderer.setup_lines.clear()


def _render_overwrite_lines(
    renderer: StepRenderer, overwrite: ColumnOverwrite, pair: TrainTestPair
) -> list[str]:
    extraction, program = renderer.extraction, renderer.extraction.program
    frame_reads = [
        name
        for name in program.find_free_variables(overwrite.outer_statement)
        if name.value == overwrite.frame.value
    ]
    frame_reads.append(overwrite.frame)

    def render_for_subset(subset: cst.Name, node: Node) -> str:
        replacements: dict[Node, str] = dict.fromkeys(frame_reads, subset.value)
        if source_column := overwrite.source_column:
            key = overwrite.render_selection(program, "")
            is_list = isinstance(
                program.resolve_expression(get_subscript_index(source_column) or source_column),
                cst.List,
            )
            replacements[source_column] = subset.value + (f"[{key}]" if is_list else key)
        return program.render_source(node, replacements)

    data, last_step = overwrite.steps[0].data, overwrite.steps[-1]
    _require_same_columns(extraction, overwrite, frame_reads, renderer.insertion_point)
    values = renderer.render_steps(
        overwrite.steps, render_for_subset(pair.train, data), render_for_subset(pair.test, data)
    )
    if (
        isinstance(last_step, FormulaStep)
        and isinstance(last_step.node, cst.Call)
        and is_in_place(last_step.node)
    ):
        values = _remove_inplace_argument(extraction, last_step.node, values)
    lines = [*renderer.setup_lines]
    lines += (
        f"{render_for_subset(subset, overwrite.target)} = {value}"
        for subset, value in zip(pair[1:], values, strict=True)
    )
    renderer.setup_lines.clear()
    if not (loop := overwrite.loop):
        return lines
    indent = extraction.editor.get_indent_unit(loop)
    header = (
        f"for {program.render_source(loop.target)} in {render_for_subset(pair.train, loop.iter)}:"
    )
    return [header, *(indent + line for line in lines)]


def _require_same_columns(
    extraction: StepExtraction,
    overwrite: ColumnOverwrite,
    frame_reads: list[cst.Name],
    position: Node,
) -> None:
    program, loop = extraction.program, overwrite.loop
    column_selector = loop.iter if loop else overwrite.target
    for name in program.find_free_variables(column_selector):
        if name not in frame_reads:
            program.require_stable_value(name, position, extraction.replaced_statements)
        elif not loop and name is not overwrite.frame:
            raise RepairDeclinedError(
                f"{program.format_snippet(column_selector)} may select different columns"
                " in a subset"
            )
    if loop and isinstance(loop.target, cst.Name):
        for read in program.get_occurrences(loop.target.value):
            is_later = program.get_start_offset(read) > program.get_start_offset(position)
            if (
                is_later
                and program.is_read(read)
                and any(
                    program.get_start_offset(binding) < program.get_start_offset(position)
                    for binding in program.find_reaching_bindings(read)
                )
            ):
                raise program.create_other_use_error(read)


def _remove_inplace_argument(
    extraction: StepExtraction, call: cst.Call, values: tuple[str, str]
) -> tuple[str, str]:
    """Return `values` without the `inplace` argument of `call`, for use in an assignment.

    `df[key].fillna(inplace=True)` does not update `df` in pandas 3, whereas an assignment does.
    """
    program, flag = extraction.program, get_keyword_argument(call, "inplace")
    if call.args[-1].value is not flag or not get_method_receiver(call, *FILL_METHODS):
        raise RepairDeclinedError(f"{program.format_snippet(call)} mutates its input in place")
    suffix = program.code[
        program.get_end_offset(call.args[-2].value) : program.get_end_offset(call)
    ]
    suffix = suffix[suffix.index(",") :]
    train_code, test_code = (value.removesuffix(suffix) + ")" for value in values)
    return train_code, test_code
