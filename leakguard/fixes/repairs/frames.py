"""Renders a `pd.DataFrame(scaled, columns=...)` step for one subset of a split."""

import libcst as cst

from leakguard.catalog.methods import SKLEARN_PREDICT_METHODS
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_keyword_argument,
    get_positional_arguments,
    normalise_source,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.steps.splits import TrainTestPair
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep
from leakguard.fixes.steps.tables import infer_container_type

_INDEX_AGNOSTIC_CALLS = SKLEARN_PREDICT_METHODS | {"fit", "score", "len"}


def render_dataframe_call(
    extraction: StepExtraction,
    step: DataFrameCall,
    data_code: str,
    pair: TrainTestPair,
    *,
    is_train: bool,
) -> str:
    program, chain = extraction.program, extraction.chain
    subset_name = (pair.train if is_train else pair.test).value
    data = chain.overwrite.frame if chain.overwrite else chain.steps[0].data
    if len(get_positional_arguments(step.node)) > 1:
        raise RepairDeclinedError(
            f"{program.format_snippet(step.node)} has positional arguments after `data`"
        )
    # With a fit step after the first step, the subset may hold an earlier result, not the input.
    has_no_later_fit = not any(
        isinstance(later_step, FitStep) for later_step in chain.all_steps[1:]
    )
    label_sources = _find_axis_label_sources(program, step, data) if has_no_later_fit else []
    arguments = [data_code]
    for argument in step.node.args:
        if argument.value is not step.data and argument.value is not get_keyword_argument(
            step.node, "index"
        ):
            for name in program.find_free_variables(argument.value):
                if not any(program.is_ancestor_or_self(source, name) for source in label_sources):
                    program.require_stable_value(name, pair.train, extraction.replaced_statements)
            keyword = argument.keyword.value if argument.keyword else ""
            replacements = dict.fromkeys(label_sources, subset_name)
            arguments.append(f"{keyword}={program.render_source(argument.value, replacements)}")
    is_frame = has_no_later_fit and (
        bool(label_sources) or infer_container_type(program, data) == "frame"
    )
    if is_frame:
        _require_same_index(program, step, label_sources, pair)
        arguments.append(f"index={subset_name}.index")
    elif use := _find_index_use(program, pair):
        raise RepairDeclinedError(
            f"{program.format_snippet(use)} would have a different index"
            f" at {program.format_location(use)}"
        )
    return f"{program.render_source(step.node.func)}({', '.join(arguments)})"


def _find_axis_label_sources(
    program: ProgramIndex, step: DataFrameCall, data: Expression
) -> list[Node]:
    """Return each `X` in `columns=X.columns` and `index=X.index` where `X` equals `data`."""
    return [
        value.value
        for value in (
            get_keyword_argument(step.node, "columns"),
            get_keyword_argument(step.node, "index"),
        )
        if isinstance(value, cst.Attribute) and value.attr.value in ("columns", "index")
        if normalise_source(value.value) == normalise_source(data)
        and not program.find_value_change(data, value)
    ]


def _require_same_index(
    program: ProgramIndex, step: DataFrameCall, label_sources: list[Node], pair: TrainTestPair
) -> None:
    """Decline if the repair may change the index of a subset whose index is used.

    The repaired subsets keep the input data's index, whereas `step` may have set another.
    """
    index = get_keyword_argument(step.node, "index")
    if isinstance(index, cst.Attribute) and index.value in label_sources:
        return
    for name in pair[1:]:
        for read in program.get_reads(name) if isinstance(name, cst.Name) else ():
            if program.get_attribute_access(read, "index", "loc", "sort_index", "join"):
                raise RepairDeclinedError(
                    f"`{read.value}` would have a different index"
                    f" at {program.format_location(read)}"
                )


def _find_index_use(program: ProgramIndex, pair: TrainTestPair) -> Node | None:
    for read in (*program.get_reads(pair.train), *program.get_reads(pair.test)):
        call = program.get_enclosing_call(read)
        is_index_agnostic = call is not None and get_callee_name(call) in _INDEX_AGNOSTIC_CALLS
        if not is_index_agnostic and not program.get_attribute_access(
            read, "shape", "columns", "values"
        ):
            return read
    return None
