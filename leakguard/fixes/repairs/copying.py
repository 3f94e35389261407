"""Keeps a chain's steps for their other uses, and passes the raw data to its terminal uses."""

from collections.abc import Sequence

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import Expression, Node, get_assignment_target, get_method_receiver
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import (
    StepExtraction,
    require_indexable_data,
    require_unmutated_data,
)
from leakguard.fixes.steps.columns import ColumnOverwrite
from leakguard.fixes.steps.def_use import DefUseChain
from leakguard.fixes.steps.output_uses import is_output_use

_DISPLAY_ONLY_COMMENT = "# Kept for display only."


def copy_steps(editor: SourceEditor, chain: DefUseChain) -> StepExtraction:
    program, extraction = editor.program, StepExtraction(editor, chain, [])
    if chain.overwrite:
        _bypass_overwrite(extraction, chain.overwrite)
    else:
        require_indexable_data(program, chain.steps[0].data)
        extraction.input_code = _bind_raw_data(extraction, chain.steps[0].data, chain.terminal_uses)
    if chain.sampler and chain.sampler.labels:
        labels = _bind_raw_data(extraction, chain.sampler.labels, chain.label_uses)
        for read in chain.label_uses:
            editor.replace_node(read, labels)
    is_output_only = all(is_output_use(program, output_use) for output_use in chain.output_uses)
    if is_output_only and not chain.overwrite and not chain.has_holdout_use:
        editor.insert_lines_before(chain.collect_statements(program)[0], [_DISPLAY_ONLY_COMMENT])
    for use in chain.terminal_uses if chain.steps else ():
        editor.replace_node(use, extraction.input_code)
    for name in chain.bindings[-1:]:
        is_alias = isinstance(program.get_assigned_value(name), cst.Name)
        if is_alias and {*program.get_reads(name)} <= {*chain.terminal_uses}:
            extraction.pending_comments = editor.remove_statements(program.get_statement(name))
    return extraction


def _generate_raw_name(editor: SourceEditor, value: Node) -> str:
    stem = value.value.removesuffix("_raw") if isinstance(value, cst.Name) else "data"
    return editor.generate_unique_name(f"{stem}_raw")


def _require_same_scope_statement(program: ProgramIndex, value: Node) -> Node:
    statement = program.get_statement(value)
    if program.get_enclosing_scopes(value) != program.get_enclosing_scopes(statement):
        raise program.create_other_use_error(value)
    return statement


def _bind_raw_data(extraction: StepExtraction, data: Expression, uses: Sequence[Expression]) -> str:
    """Return a variable that holds `data` at each of `uses`, adding one if the steps rebind it."""
    program, editor = extraction.program, extraction.editor
    for use in uses:
        if program.get_enclosing_function(use) is not program.get_enclosing_function(data):
            raise program.create_other_use_error(use)
        require_unmutated_data(extraction, data, use)
    if isinstance(data, cst.Name) and not any(program.find_value_change(data, use) for use in uses):
        return data.value
    name = _generate_raw_name(editor, data)
    editor.insert_lines_before(
        _require_same_scope_statement(program, data), [f"{name} = {program.render_source(data)}"]
    )
    if not isinstance(data, cst.Name):
        editor.replace_node(data, name)
    return name


def _bypass_overwrite(extraction: StepExtraction, overwrite: ColumnOverwrite) -> None:
    """Copy the values that `overwrite` replaces, and pass the copy to the frame's consumers."""
    program, editor, chain = extraction.program, extraction.editor, extraction.chain
    frame, statement = overwrite.frame, overwrite.outer_statement
    binding = frame if program.is_binding(frame) else program.get_unique_binding(frame)
    if program.get_enclosing_loops(statement) != program.get_enclosing_loops(binding or statement):
        raise RepairDeclinedError(f"`{frame.value}` is overwritten in each iteration of a loop")
    uses = [chain.steps[0].data] if chain.steps else chain.terminal_uses
    is_unchanged = binding is not frame and all(
        program.get_unique_binding(use) is binding
        and not program.find_value_change(frame, use, [statement])
        for use in uses
    )
    if is_unchanged and not overwrite.source_column:
        name = _generate_raw_name(editor, frame)
        editor.insert_lines_before(statement, [f"{name} = {frame.value}.copy()"])
        names = [name for _ in uses]
    else:
        saved_name = _save_raw_columns(editor, overwrite)
        names = [_restore_raw_columns(extraction, overwrite, saved_name, use) for use in uses]
    extraction.input_code = names[0]
    for use, name in () if chain.steps else zip(uses, names, strict=True):
        editor.replace_node(use, name)


def _save_raw_columns(editor: SourceEditor, overwrite: ColumnOverwrite) -> str:
    program, frame, columns = editor.program, overwrite.frame.value, overwrite.columns or ()
    stem = frame if overwrite.is_whole_frame else "columns"
    name = editor.generate_unique_name(f"{min(columns).lower() if len(columns) == 1 else stem}_raw")
    editor.insert_lines_before(
        overwrite.outer_statement, [f"{name} = {overwrite.render_raw_columns(program)}.copy()"]
    )
    return name


def _restore_raw_columns(
    extraction: StepExtraction, overwrite: ColumnOverwrite, saved_name: str, use: Expression
) -> str:
    """Return a variable for the frame at `use`, with its columns restored from `saved_name`."""
    program, editor = extraction.program, extraction.editor
    statement, text = _require_same_scope_statement(program, use), program.render_source(use)
    if program.get_enclosing_function(use) is not program.get_enclosing_function(overwrite.frame):
        raise RepairDeclinedError(
            f"the result escapes its function, at {program.format_location(use)}"
        )
    column_selector = overwrite.loop.iter if overwrite.loop else overwrite.key
    if column_selector and not isinstance(column_selector, cst.SimpleString):
        program.require_stable_value(column_selector, use)
    name = text if _is_unshared_copy(program, use) else _generate_raw_name(editor, use)
    if overwrite.is_whole_frame:
        lines = [f"{name} = {saved_name}[{text}.columns]"]
    else:
        lines = [] if name == text else [f"{name} = {text}.copy()"]
        lines.append(f"{overwrite.render_selection(program, name)} = {saved_name}")
    editor.insert_lines_before(statement, lines)
    return name


def _is_unshared_copy(program: ProgramIndex, use: Expression) -> bool:
    """Return whether `use` reads a copy whose only other uses are assignments to its columns."""
    binding = program.get_unique_binding(use)
    if not binding or not get_method_receiver(program.get_assigned_value(binding), "copy"):
        return False
    other_reads = (read for read in program.get_reads(binding) if read is not use)
    return program.get_enclosing_loops(binding) == program.get_enclosing_loops(use) and all(
        get_assignment_target(program.get_statement(read)) is program.get_parent(read)
        for read in other_reads
    )
