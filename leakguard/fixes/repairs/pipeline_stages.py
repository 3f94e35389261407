"""Converts a chain's steps into the transformers of a Pipeline."""

import re
from typing import NamedTuple

import libcst as cst

from leakguard.fixes.code.imports import ensure_import
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_method_receiver,
    walk_tree,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.steps.columns import ColumnOverwrite
from leakguard.fixes.steps.consumers import ELEMENTWISE_FUNCTIONS
from leakguard.fixes.steps.estimators import iter_model_calls
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep, FormulaStep, Step
from leakguard.fixes.steps.tables import (
    infer_container_type,
    is_column_list,
    parse_column_selection,
    resolve_column_names,
)

_STEP_NAME_PATTERN = re.compile(r"[a-z]{3,}(?:_[a-z\d]+)*")
_RESERVED_STEP_NAMES = (
    "model",
    "steps",
    "memory",
    "verbose",
    "remainder",
    "transformers",
    "transform_input",
)
_COLUMN_OPTION_PATTERN = re.compile(r"categorical|cat_|_constraints|_cst")
_CATEGORY_DTYPE_PATTERN = re.compile(r"""["']category["']\s*[)}]|Categorical(?:Dtype)?\(""")
_RESHAPE_METHODS = ("to_numpy", "copy", "ravel", "flatten", "reshape")


class PipelineStage(NamedTuple):
    name: str
    code: str


def build_stages(
    extraction: StepExtraction, model: Expression, position: Node
) -> list[PipelineStage]:
    """Return the stages that precede `model`, as code that is valid at `position`."""
    chain = extraction.chain
    stages = (
        [_build_column_stage(extraction, chain.overwrite, model, position)]
        if chain.overwrite
        else []
    )
    return stages + [
        stage for step in chain.steps if (stage := _build_stage(extraction, step, model, position))
    ]


def _build_stage(
    extraction: StepExtraction, step: Step, model: Expression, position: Node
) -> PipelineStage | None:
    """Return the stage for `step`, or None for a container conversion that `model` can omit."""
    program = extraction.program
    if isinstance(step, FitStep):
        if step.entry.transforms_labels:
            raise RepairDeclinedError(
                f"{program.format_snippet(step.node)} does not work inside a Pipeline"
            )
        if step.support_reads and infer_container_type(program, step.data) != "array":
            _require_column_agnostic_model(extraction, model)
        text = extraction.render_estimator_template(step, position)
        is_valid_name = _STEP_NAME_PATTERN.fullmatch(text) and text not in _RESERVED_STEP_NAMES
        return PipelineStage(text if is_valid_name else step.entry.role, text)
    if isinstance(step, FormulaStep) and (step.statistics or step.definitions):
        raise RepairDeclinedError(
            f"{program.format_snippet(step.node)} must be written as a transformer to be part of"
            " a Pipeline"
        )
    if program.get_library_name(step.node) in ELEMENTWISE_FUNCTIONS and isinstance(
        step.node, cst.Call
    ):
        wrapper = ensure_import(
            extraction.editor, "sklearn.preprocessing.FunctionTransformer", position
        )
        program.require_stable_value(step.node.func, position)
        return PipelineStage(
            get_callee_name(step.node), f"{wrapper}({program.render_source(step.node.func)})"
        )
    is_values = isinstance(step.node, cst.Attribute) or get_method_receiver(
        step.node, "to_numpy", "copy"
    )
    if (
        isinstance(step, DataFrameCall)
        or is_values
        or program.get_library_name(step.node).endswith("array")
    ):
        _require_column_agnostic_model(extraction, model)
        return None
    raise RepairDeclinedError(
        f"{program.format_snippet(step.node)} has no equivalent Pipeline step"
    )


def _is_column_agnostic(extraction: StepExtraction, model: Expression) -> bool:
    """Return whether `model` is known not to select columns by name or by index."""
    calls = list(iter_model_calls(extraction.program, model))
    entries = [extraction.program.get_catalog_entry(call) for call in calls]
    options = (
        argument.keyword.value for call in calls for argument in call.args if argument.keyword
    )
    return (
        any(entry and entry.kind == "model" for entry in entries)
        and all(
            entry and entry.kind != "union" and entry.learns != "vocabulary" for entry in entries
        )
        and not any(map(_COLUMN_OPTION_PATTERN.search, options))
        and not _CATEGORY_DTYPE_PATTERN.search(extraction.program.code)
        and not any(get_callee_name(call) in ("FunctionTransformer", "SMOTENC") for call in calls)
    )


def _require_column_agnostic_model(extraction: StepExtraction, model: Expression) -> None:
    if not _is_column_agnostic(extraction, model):
        raise RepairDeclinedError(
            f"{extraction.program.format_snippet(model)} may select columns by name,"
            " but would receive an array"
        )


def _build_column_stage(
    extraction: StepExtraction, overwrite: ColumnOverwrite, model: Expression, position: Node
) -> PipelineStage:
    program, first_step = extraction.program, overwrite.steps[0]
    stage = _build_stage(extraction, first_step, model, position)
    is_reshaped = all(
        get_method_receiver(step.node, *_RESHAPE_METHODS) or isinstance(step, DataFrameCall)
        for step in overwrite.steps[1:]
    )
    if stage is None or not is_reshaped:
        raise RepairDeclinedError(
            f"the statement at {program.format_location(first_step.node)} has more than one step"
        )
    if isinstance(overwrite.target, cst.Name) or _has_only_overwritten_column_uses(
        extraction, overwrite
    ):
        _require_column_agnostic_model(extraction, model)
        return stage
    if isinstance(first_step, FitStep) and (
        first_step.estimator is None or first_step.entry.role == "vectorizer"
    ):
        raise RepairDeclinedError(
            f"{program.format_snippet(first_step.node)} does not accept a list of columns"
        )
    wrapper = ensure_import(extraction.editor, "sklearn.compose.ColumnTransformer", position)
    format_literal = extraction.editor.format_string_literal
    columns = _render_column_list(extraction, overwrite, position)
    entry = f"({format_literal(stage.name)}, {stage.code}, {columns})"
    text = f"{wrapper}([{entry}], remainder={format_literal('passthrough')}"
    if _is_column_agnostic(extraction, model) and not extraction.chain.steps:
        return PipelineStage(stage.name, f"{text})")
    _require_selection_by_name(extraction, model, first_step)
    text += f", verbose_feature_names_out=False).set_output(transform={format_literal('pandas')})"
    return PipelineStage(stage.name, text)


def _has_only_overwritten_column_uses(
    extraction: StepExtraction, overwrite: ColumnOverwrite
) -> bool:
    """Return whether every use selects exactly the columns of `overwrite`."""
    program, chain = extraction.program, extraction.chain
    uses = [chain.steps[0].data] if chain.steps else chain.terminal_uses
    selections = [parse_column_selection(program, program.resolve_expression(use)) for use in uses]
    key = overwrite.key
    is_key_in_source = (
        key is not None and program.get_parent(key) is not None and not overwrite.loop
    )
    return is_key_in_source and all(
        key and selection and program.has_same_value(key, selection[1]) for selection in selections
    )


def _render_column_list(
    extraction: StepExtraction, overwrite: ColumnOverwrite, position: Node
) -> str:
    program = extraction.program
    key = overwrite.loop.iter if overwrite.loop else overwrite.key
    if overwrite.columns and len(overwrite.columns) == 1:
        return f"[{extraction.editor.format_string_literal(*overwrite.columns)}]"
    if key is None:
        raise RepairDeclinedError(
            f"{program.format_snippet(overwrite.target)} is not a list of named columns"
        )
    program.require_stable_value(key, position, extraction.replaced_statements)
    is_tuple = isinstance(program.resolve_expression(key), cst.Tuple)
    return (
        f"list({program.render_source(key)})"
        if is_tuple and overwrite.loop
        else program.render_source(key)
    )


def _require_selection_by_name(extraction: StepExtraction, model: Expression, step: Step) -> None:
    """Decline unless `model` selects columns by name, since a ColumnTransformer reorders them."""
    program = extraction.program
    unions = [
        call for call in iter_model_calls(program, model) if program.get_call_kind(call) == "union"
    ]
    entries = (node for call in unions for node in walk_tree(call) if isinstance(node, cst.Tuple))
    keys = (entry.elements[-1].value for entry in entries if entry.elements)
    if not unions or not all(
        is_column_list(program, key) or resolve_column_names(program, key) for key in keys
    ):
        raise RepairDeclinedError(
            f"{program.format_snippet(model)} may rely on the order of the columns"
        )
    # `set_output` mutates the transformer itself, so it would affect any other use of it.
    if isinstance(step, FitStep) and step.estimator:
        for use in program.find_object_uses(step.estimator):
            if not program.is_ancestor_or_self(
                step.fit_call, use
            ) and not program.is_ancestor_or_self(step.node, use):
                raise program.create_other_use_error(use)
