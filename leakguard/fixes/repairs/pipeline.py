"""Moves the steps that precede a cross-validation to the start of a Pipeline."""

from itertools import count

import libcst as cst

from leakguard.fixes.code.imports import ensure_import, remove_unused_import
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_callee_name,
    get_elements,
    get_keyword_argument,
    get_string_value,
    has_starred_argument,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.repairs.parameters import prefix_parameters, require_compatible_search_uses
from leakguard.fixes.repairs.pipeline_stages import PipelineStage, build_stages
from leakguard.fixes.steps.cross_validation import CrossValidationCall
from leakguard.fixes.steps.estimators import iter_component_calls

_MODEL_STEP_NAME = "model"
_FIT_OPTIONS = ("params", "fit_params", "return_estimator")


def move_steps_into_pipeline(extraction: StepExtraction, validation: CrossValidationCall) -> None:
    program, search = extraction.program, validation.search_constructor
    _require_compatible_options(extraction, validation)
    if search and not extraction.register_search(search):
        return
    if search:
        require_compatible_search_uses(extraction, validation)
    model = get_argument(search, 0, "estimator") if search else validation.estimator
    if model is None or (search and has_starred_argument(search)):
        raise RepairDeclinedError(
            f"cannot resolve the arguments of {program.format_snippet(search or validation.call)}"
        )
    if not _extend_pipeline(extraction, model, has_grid=bool(search)):
        _wrap_model_in_pipeline(extraction, model)
        prefix_parameters(extraction.editor, validation, f"{_MODEL_STEP_NAME}__")


def _require_compatible_options(
    extraction: StepExtraction, validation: CrossValidationCall
) -> None:
    program, call = extraction.program, validation.call
    keywords = {argument.keyword.value for argument in call.args if argument.keyword}
    unsupported_keywords = (
        keywords - {"X", "y", "groups"}
        if get_callee_name(call) == "fit"
        else keywords & {*_FIT_OPTIONS}
    )
    if unsupported_keywords or has_starred_argument(call):
        raise RepairDeclinedError(
            f"the options at {program.format_location(call)} would not reach the model"
        )
    if extraction.chain.sampler and get_keyword_argument(call, "groups"):
        raise RepairDeclinedError("`groups` describes the resampled rows")
    for step in extraction.chain.fit_steps:
        labels = validation.labels
        has_same_labels = step.labels and labels and program.has_same_value(step.labels, labels)
        if step.labels and not has_same_labels and not step.is_sampler:
            raise RepairDeclinedError(
                f"the step is fitted on {program.format_snippet(step.labels)},"
                f" which may differ from the labels at {program.format_location(call)}"
            )
    for scorer in filter(
        None, [get_keyword_argument(call, "scoring"), _get_search_scoring(validation)]
    ):
        if isinstance(program.resolve_expression(scorer), cst.Lambda) or any(
            isinstance(program.get_binding_node(binding), cst.FunctionDef)
            for binding in (
                program.find_reaching_bindings(scorer) if isinstance(scorer, cst.Name) else ()
            )
        ):
            raise RepairDeclinedError(
                f"the scorer {program.format_snippet(scorer)} would receive a Pipeline"
            )


def _get_search_scoring(validation: CrossValidationCall) -> Expression | None:
    return (
        get_keyword_argument(validation.search_constructor, "scoring")
        if validation.search_constructor
        else None
    )


def _import_pipeline_constructor(extraction: StepExtraction, name: str, position: Node) -> str:
    package = "imblearn" if extraction.chain.sampler else "sklearn"
    return ensure_import(extraction.editor, f"{package}.pipeline.{name}", position)


def _render_step_pairs(
    extraction: StepExtraction, stages: list[PipelineStage], used_names: set[str | None]
) -> list[str]:
    pairs = []
    for stage in stages:
        candidates = (
            stage.name if number == 1 else f"{stage.name}_{number}" for number in count(1)
        )
        used_names.add(
            name := next(candidate for candidate in candidates if candidate not in used_names)
        )
        pairs.append(f"({extraction.editor.format_string_literal(name)}, {stage.code})")
    return pairs


def _wrap_model_in_pipeline(extraction: StepExtraction, model: Expression) -> None:
    program, editor = extraction.program, extraction.editor
    statement = program.get_statement(model)
    stages = [
        *build_stages(extraction, model, model),
        PipelineStage(_MODEL_STEP_NAME, program.render_source(model)),
    ]
    pairs = _render_step_pairs(extraction, stages, set())
    prefix = f"{_import_pipeline_constructor(extraction, 'Pipeline', statement)}(["
    is_simple = isinstance(statement, cst.Assign | cst.Expr | cst.Return)
    is_conditional = any(
        isinstance(ancestor, cst.IfExp | cst.BooleanOperation)
        for ancestor in program.iter_ancestors(model)
    )
    can_insert_before = is_simple and editor.has_own_lines(statement) and not is_conditional
    if can_insert_before and (
        program.get_enclosing_scopes(model) == program.get_enclosing_scopes(statement)
    ):
        name = editor.generate_unique_name("pipeline")
        lines = editor.format_multiline_items(statement, f"{name} = {prefix}", pairs, "])")
        editor.insert_lines_before(statement, [*extraction.pop_comments(), *lines])
        editor.replace_node(model, name)
    else:
        editor.replace_node(model, f"{prefix}{', '.join(pairs)}])")


def _extend_pipeline(extraction: StepExtraction, model: Expression, *, has_grid: bool) -> bool:
    """Prepend the steps to `model` if it is a pipeline with no other use. Return whether it is."""
    program, constructor = extraction.program, extraction.program.resolve_expression(model)
    if not isinstance(constructor, cst.Call) or not _is_extensible(
        extraction, constructor, model, has_grid=has_grid
    ):
        return False
    steps = get_elements(get_argument(constructor, 0, "steps"))
    name = program.get_library_name(constructor).rpartition(".")[2]
    stages = build_stages(extraction, model, constructor)
    if name == "Pipeline" and steps:
        used_names = {get_string_value(pair[0]) for step in steps if (pair := get_elements(step))}
        first_item, items = steps[0], _render_step_pairs(extraction, stages, used_names)
    else:
        first_item, items = constructor.args[0].value, [stage.code for stage in stages]
    extraction.editor.prepend_items(first_item, items)
    if extraction.chain.sampler and not program.get_library_name(constructor).startswith(
        "imblearn."
    ):
        remove_unused_import(extraction.editor, constructor.func)
        extraction.editor.replace_node(
            constructor.func,
            _import_pipeline_constructor(extraction, name, program.get_statement(constructor)),
        )
    return True


def _is_extensible(
    extraction: StepExtraction, constructor: cst.Call, model: Expression, *, has_grid: bool
) -> bool:
    program = extraction.program
    if (
        program.get_call_kind(constructor) != "pipeline"
        or not constructor.args
        or has_starred_argument(constructor)
    ):
        return False
    if program.find_object_uses(model) != [model]:
        return False
    estimators = [step.estimator for step in extraction.chain.fit_steps if step.estimator]
    key = extraction.chain.overwrite and extraction.chain.overwrite.key
    dependencies = [*estimators, *([key] if key and program.get_parent(key) else [])]
    if any(
        program.find_value_change(dependency, constructor, extraction.replaced_statements)
        for dependency in dependencies
    ):
        return False
    is_imblearn = extraction.chain.sampler or program.get_library_name(constructor).startswith(
        "imblearn."
    )
    if is_imblearn and _has_nested_pipeline(program, [constructor, *estimators]):
        return False
    if program.get_library_name(constructor).endswith(".Pipeline"):
        return bool(get_elements(get_argument(constructor, 0, "steps")))
    # `make_pipeline` numbers steps of the same class, which would change a grid's keys.
    classes = {
        program.get_library_name(call).rpartition(".")[2]
        for call in iter_component_calls(program, constructor)
    }
    is_distinct = all(
        step.class_name.rpartition(".")[2] not in classes for step in extraction.chain.fit_steps
    )
    has_only_fit_steps = not extraction.chain.overwrite and (
        len(extraction.chain.fit_steps) == len(extraction.chain.steps)
    )
    return not has_grid or (is_distinct and has_only_fit_steps)


def _has_nested_pipeline(program: ProgramIndex, estimators: list[Expression]) -> bool:
    """Return whether `estimators` contain several pipelines, which imbalanced-learn cannot nest."""
    calls = (call for estimator in estimators for call in iter_component_calls(program, estimator))
    return sum(program.get_call_kind(call) == "pipeline" for call in calls) > 1
