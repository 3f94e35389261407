"""Adds the step prefix to the parameter names of a model that moves into a Pipeline."""

import re

import libcst as cst

from leakguard.catalog.methods import FORMAT_CALLS, PREDICT_METHODS, PRINT_CALLS, SCORE_METHODS
from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_callee_name,
    get_keyword_argument,
    get_string_value,
    get_subscript_index,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.steps.cross_validation import (
    CrossValidationCall,
    get_grid_keys,
    get_parameter_grid,
    parse_cross_validation,
)
from leakguard.fixes.steps.output_uses import find_output_statements

_UNAFFECTED_ATTRIBUTES = ("best_score_", "best_index_", "n_splits_", "refit_time_")
_PARAMETER_KEYED_ATTRIBUTES = ("best_params_", "cv_results_")
_PARAMETER_COLUMN_PREFIX = "param_"


def require_compatible_search_uses(
    extraction: StepExtraction, validation: CrossValidationCall
) -> None:
    """Decline unless each use of the search stays valid when it fits a Pipeline on raw data."""
    program = extraction.program
    for use in program.find_object_uses(validation.estimator):
        other_validation = parse_cross_validation(
            program, program.get_method_call(use, "fit") or program.get_enclosing_call(use)
        )
        attribute = program.get_attribute_access(use)
        if (
            other_validation and other_validation.data in extraction.chain.terminal_uses
        ) or is_only_printed(program, attribute or use):
            continue
        name = attribute.attr.value if attribute else ""
        key = (
            get_string_value(get_subscript_index(program.get_subscript(attribute)))
            if attribute
            else None
        )
        is_lookup = name in _PARAMETER_KEYED_ATTRIBUTES and key not in (None, "params")
        is_output_only = (
            attribute
            and name in _PARAMETER_KEYED_ATTRIBUTES
            and _has_no_parameter_references(program, validation, attribute)
        )
        is_prediction = extraction.chain.sampler and _is_prediction_only(program, use)
        if name not in _UNAFFECTED_ATTRIBUTES and not (
            is_lookup or is_output_only or is_prediction
        ):
            raise program.create_other_use_error(attribute or use)


def _is_prediction_only(program: ProgramIndex, model: Expression) -> bool:
    """Return whether `model` only predicts or scores, in which case a Pipeline skips samplers."""
    if best_estimator := program.get_attribute_access(model, "best_estimator_"):
        uses = _find_value_uses(program, best_estimator)
        return bool(uses) and all(
            _is_prediction_only(program, use) or is_only_printed(program, use) for use in uses
        )
    return program.get_method_call(model, *PREDICT_METHODS, *SCORE_METHODS) is not None


def _has_no_parameter_references(
    program: ProgramIndex, validation: CrossValidationCall, results: Expression
) -> bool:
    """Return whether `results` is only output, and never indexed by an unprefixed parameter."""
    grid = get_parameter_grid(validation.search_constructor or validation.call)
    keys = get_grid_keys(program.resolve_expression(grid)) if grid else None
    statements = find_output_statements(program, results)
    if not keys or statements is None:
        return False
    alternatives = "|".join(
        re.escape(get_string_value(key) or program.render_source(key)) for key in keys
    )
    parameter_pattern = re.compile(rf"\b(?:{_PARAMETER_COLUMN_PREFIX}|(?:{alternatives})\b)")
    nodes = [
        *statements,
        *(literal for literal in program.find_nodes(cst.SimpleString) if literal not in keys),
    ]
    return not any(parameter_pattern.search(program.render_source(node)) for node in nodes)


def is_only_printed(program: ProgramIndex, node: Node) -> bool:
    parent, call = program.get_parent(node), program.get_enclosing_call(node)
    if isinstance(parent, cst.Element):
        return is_only_printed(program, program.get_parent(parent) or parent)
    if isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, cst.Modulo):
        return parent.right is node and "%(" not in program.render_source(parent.left)
    if name := program.get_assigned_name(node):
        program.require_known_uses(name)
        return all(is_only_printed(program, read) for read in program.get_reads(name))
    is_printed = call is not None and get_callee_name(call) in PRINT_CALLS | FORMAT_CALLS
    return is_printed or isinstance(parent, cst.Expr | cst.FormattedStringExpression)


def prefix_parameters(editor: SourceEditor, validation: CrossValidationCall, prefix: str) -> None:
    program, search = editor.program, validation.search_constructor
    if program.get_library_name(validation.call) == "sklearn.validation_curve":
        _prefix_key(
            editor, get_argument(validation.call, 3, "param_name") or validation.call, prefix
        )
    if search is None:
        return
    grid = get_parameter_grid(search)
    resource = get_keyword_argument(search, "resource")
    if grid is None or resource or isinstance(get_keyword_argument(search, "refit"), cst.Lambda):
        raise RepairDeclinedError(
            f"the search at {program.format_location(search)} may name parameters outside its grid"
        )
    _prefix_grid(editor, grid, prefix)
    for use in program.find_object_uses(validation.estimator):
        attribute = program.get_attribute_access(use, *_PARAMETER_KEYED_ATTRIBUTES)
        key = get_subscript_index(program.get_subscript(attribute)) if attribute else None
        if attribute and key and attribute.attr.value == "best_params_":
            _prefix_key(editor, key, prefix)
        elif key and (get_string_value(key) or "").startswith(_PARAMETER_COLUMN_PREFIX):
            editor.replace_node(
                key,
                program.render_source(key).replace(
                    _PARAMETER_COLUMN_PREFIX, _PARAMETER_COLUMN_PREFIX + prefix, 1
                ),
            )


def _prefix_grid(editor: SourceEditor, grid: Expression, prefix: str) -> None:
    program = editor.program
    binding = program.get_unique_binding(grid)
    value = program.get_assigned_value(binding) if binding else grid
    keys = get_grid_keys(value) if value else None
    if binding:
        program.require_known_uses(binding)
    if keys is not None and (binding is None or program.get_reads(binding) == [grid]):
        for key in keys:
            _prefix_key(editor, key, prefix)
    elif isinstance(value, cst.Dict | cst.DictComp) or (keys and isinstance(value, cst.Call)):
        for_clause = f"for key, values in {program.render_source(grid)}.items()"
        editor.replace_node(
            grid, f"{{{editor.format_string_literal(prefix)} + key: values {for_clause}}}"
        )
    else:
        raise RepairDeclinedError(
            f"the keys of the grid {program.format_snippet(grid)} cannot be renamed"
        )


def _prefix_key(editor: SourceEditor, key: Expression, prefix: str) -> None:
    program = editor.program
    if isinstance(key, cst.SimpleString):
        start = len(key.prefix + key.quote)
        editor.replace_node(key, key.value[:start] + prefix + key.value[start:])
    elif isinstance(key, cst.Name) and not program.is_read(key):
        editor.replace_node(key, prefix + key.value)
    else:
        raise RepairDeclinedError(f"the parameter {program.format_snippet(key)} cannot be renamed")


def _find_value_uses(program: ProgramIndex, value: Expression) -> list[Expression]:
    """Return the reads of the variable assigned `value`, or `[value]` if it is not assigned.

    The result is empty if any read may mutate the value or be reached by another binding.
    """
    name = program.get_assigned_name(value)
    if name is None:
        return [value]
    reads = program.get_reads(name)
    is_unchanged = all(
        program.get_unique_binding(read) is name and not program.can_mutate_value(read)
        for read in reads
    )
    return list(reads) if is_unchanged else []
