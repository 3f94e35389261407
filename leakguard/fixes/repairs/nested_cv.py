"""Replaces a score computed on a search's own rows with nested cross-validation."""

from collections.abc import Sequence

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.imports import ensure_import
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_keyword_argument,
    get_method_receiver,
    get_positional_arguments,
    has_starred_argument,
    is_constant,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.safety import check_inner_folds
from leakguard.fixes.steps.cross_validation import (
    CrossValidationCall,
    parse_cross_validation,
)
from leakguard.fixes.steps.estimators import find_fit_calls, find_fitted_uses

_OUTER_FUNCTION = "sklearn.model_selection.cross_val_score"


def replace_best_score(editor: SourceEditor, cause: cst.Call) -> str | None:
    """Replace `search.best_score_` with the mean of `cross_val_score(search, ...)`."""
    program = editor.program
    fit = _parse_search_fit(program, cause)
    uses = find_fitted_uses(program, cause) if fit else []
    best_scores = [
        attribute for use in uses if (attribute := program.get_attribute_access(use, "best_score_"))
    ]
    if fit is None or not best_scores:
        return None
    _NestedCVRewriter(editor, fit).replace_scores(best_scores, is_only_use=len(uses) == 1)
    return "cross-validated the whole search"


def _parse_search_fit(program: ProgramIndex, call: cst.Call) -> CrossValidationCall | None:
    return parse_cross_validation(program, call) if get_method_receiver(call, "fit") else None


class _NestedCVRewriter:
    def __init__(self, editor: SourceEditor, fit: CrossValidationCall) -> None:
        self._editor, self._program, self._search_fit = editor, editor.program, fit
        self._search_constructor = search = fit.search_constructor or fit.call
        self._groups = get_keyword_argument(fit.call, "groups")
        program, call = editor.program, fit.call
        keywords = {argument.keyword.value for argument in call.args if argument.keyword}
        is_routed = self._groups and "enable_metadata_routing" in program.code
        if (
            keywords - {"X", "y", "groups"}
            or has_starred_argument(call)
            or get_positional_arguments(call)[2:]
            or is_routed
        ):
            raise RepairDeclinedError(
                f"the options at {program.format_location(call)} would not reach the search"
            )
        if has_starred_argument(search) or len(get_positional_arguments(search)) > 2:
            raise RepairDeclinedError(
                f"{program.format_snippet(search)} has starred or extra positional arguments"
            )
        if is_constant(get_keyword_argument(search, "refit"), "False"):
            raise RepairDeclinedError(
                "with `refit=False` the search cannot be scored on held-out rows"
            )
        check_inner_folds(editor, search)

    def replace_scores(self, scores: Sequence[Expression], *, is_only_use: bool) -> None:
        editor, program, fit = self._editor, self._program, self._search_fit.call
        if is_only_use and program.is_ancestor_or_self(scores[0], fit):
            function = ensure_import(editor, _OUTER_FUNCTION, fit)
            call = f"{function}({', '.join(self._render_arguments(fit))})"
            editor.replace_node(scores[0], f"{call}.mean()")
            return
        statement = program.get_statement(fit)
        if program.get_parent(fit) is not statement:
            raise RepairDeclinedError("the search is fitted inside a larger expression")
        for score in scores:
            self._require_unique_reaching_fit(score)
        name = editor.generate_unique_name("nested_scores")
        prefix = f"{name} = {ensure_import(editor, _OUTER_FUNCTION, fit)}("
        arguments = self._render_arguments(fit)
        if search_name := program.get_assigned_name(fit):
            arguments[0] = search_name.value
        editor.insert_lines_after(statement, editor.wrap_items(statement, prefix, arguments, ")"))
        for score in scores:
            editor.replace_node(score, f"{name}.mean()")

    def _require_unique_reaching_fit(self, score: Node) -> None:
        program, fit = self._program, self._search_fit.call
        refits = (
            call for call in find_fit_calls(program, self._search_fit.estimator) if call is not fit
        )
        if (
            program.get_enclosing_function(score) is not program.get_enclosing_function(fit)
            or not program.is_dominator(fit, score)
            or any(program.can_run_between(refit, fit, score) for refit in refits)
        ):
            raise RepairDeclinedError(
                f"{program.format_snippet(score)} does not always come from this fit"
            )

    def _render_search(self, position: Node) -> str:
        """Return an expression for the search that is valid at `position`."""
        program, fit = self._program, self._search_fit
        name = program.get_assigned_name(fit.call)
        if name and program.find_reaching_bindings(name, position) == [name]:
            return name.value
        program.require_stable_value(fit.estimator, position)
        return program.render_source(fit.estimator)

    def _render_arguments(self, position: Node) -> list[str]:
        """Return the arguments of the outer cross-validation, which reuses the search's `cv`."""
        program, fit = self._program, self._search_fit
        options = [
            ("cv=", get_keyword_argument(self._search_constructor, "cv")),
            ("groups=", self._groups),
        ]
        arguments = [self._render_search(position)]
        for prefix, value in [("", fit.data), ("", fit.labels), *options]:
            if value:
                program.require_stable_value(value, position)
                arguments.append(prefix + program.render_source(value))
        return [*arguments, self._render_inner_groups(self._groups)] if self._groups else arguments

    def _render_inner_groups(self, groups: Expression) -> str:
        key = self._editor.format_string_literal("groups")
        return f"params={{{key}: {self._program.render_source(groups)}}}"
