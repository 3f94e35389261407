"""Removes a chain's steps, and replaces each use of their result with their input data."""

from dataclasses import dataclass, field, replace

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.imports import ensure_import, remove_unused_import
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_method_receiver,
    get_subscript_index,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.steps.def_use import DefUseChain
from leakguard.fixes.steps.step_types import FitStep

_NON_SEQUENCE_FUNCTIONS = ("map", "filter", "zip", "iter", "values", "keys", "open")
_PRIMARY_NODE_TYPES = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)


@dataclass(slots=True)
class StepExtraction:
    editor: SourceEditor
    chain: DefUseChain
    replaced_statements: list[Node]
    """The statements that the extraction removes or rewrites."""
    input_code: str = ""
    """The code for the steps' input data, which replaces each use of their result."""
    pending_comments: list[str] = field(default_factory=list)
    """The comments of the removed statements that have not been reinserted yet."""
    rewritten_searches: set[Node] = field(default_factory=set)

    @property
    def program(self) -> ProgramIndex:
        return self.editor.program

    def register_search(self, search: Node) -> bool:
        """Record a parameter search, whose uses share one Pipeline. Return whether it is new."""
        is_new = search not in self.rewritten_searches
        self.rewritten_searches.add(search)
        return is_new

    def pop_comments(self) -> list[str]:
        comments, self.pending_comments = self.pending_comments, []
        return comments

    def flush_comments(self) -> None:
        if self.pending_comments:
            first_use = min(self.chain.terminal_uses, key=self.program.get_start_offset)
            self.editor.insert_lines_before(
                self.program.get_statement(first_use), self.pop_comments()
            )

    def render_estimator(self, step: FitStep, position: Node) -> str:
        """Return an expression for the unfitted estimator of `step`, valid at `position`."""
        if step.estimator is None:
            return f"{ensure_import(self.editor, step.class_name, position)}()"
        self.program.require_stable_value(step.estimator, position, self.replaced_statements)
        return self.program.render_source(step.estimator)

    def render_estimator_template(self, step: FitStep, position: Node) -> str:
        """Return an expression for the estimator of `step`, for code that only clones it.

        If the estimator is created after `position` and has no other use, repeat its constructor.
        """
        program, estimator = self.program, step.estimator
        constructor = program.find_constructor_call(estimator) if estimator else None
        if (
            estimator
            and constructor
            and program.get_start_offset(constructor) > program.get_start_offset(position)
        ):
            uses = program.find_object_uses(estimator)
            if all(
                program.is_ancestor_or_self(step.fit_call, use)
                or program.is_ancestor_or_self(step.node, use)
                for use in uses
            ):
                step = replace(step, estimator=constructor)
        return self.render_estimator(step, position)

    def bind_estimator(self, step: FitStep, position: Node) -> tuple[str, list[str]]:
        """Return a variable for the estimator of `step`, and the line that defines it if new."""
        text = self.render_estimator(step, position)
        if isinstance(step.estimator, cst.Name):
            return text, []
        name = self.editor.generate_unique_name(step.entry.role)
        return name, [f"{name} = {text}"]


def extract_steps(editor: SourceEditor, chain: DefUseChain) -> StepExtraction:
    program = editor.program
    extraction = StepExtraction(editor, chain, chain.collect_statements(program))
    removed = list(extraction.replaced_statements)
    if chain.steps:
        extraction.input_code, retained_statement = _prepare_input_code(extraction)
        removed = [statement for statement in removed if statement is not retained_statement]
        for use in (*chain.terminal_uses, *chain.size_uses):
            editor.replace_node(use, extraction.input_code)
    if (overwrite := chain.overwrite) and overwrite.source_column:
        editor.replace_node(overwrite.steps[-1].node, overwrite.render_raw_columns(program))
        removed.remove(overwrite.outer_statement)
    if chain.sampler and chain.sampler.labels:
        _forward_labels(extraction, chain.sampler.labels)
    for step in chain.fit_steps:
        _remove_fit_call(editor, step)
    extraction.pending_comments = editor.remove_statements(*removed)
    return extraction


def _prepare_input_code(extraction: StepExtraction) -> tuple[str, Node | None]:
    """Return the code for the input data, and the statement retained to define it, if any."""
    program, chain = extraction.program, extraction.chain
    data, uses = chain.steps[0].data, (*chain.terminal_uses, *chain.size_uses)
    require_indexable_data(program, data)
    is_single_lookup = len(uses) == 1 and _is_simple_lookup(data)
    is_inlined = isinstance(data, cst.Name) or chain.sampler or not chain.bindings
    if is_inlined or (
        is_single_lookup
        and not program.find_value_change(data, uses[0], extraction.replaced_statements)
    ):
        for use in uses:
            if not program.is_ancestor_or_self(use, data):
                _require_same_value_at_use(extraction, data, use)
        text = program.render_source(data)
        return text if isinstance(data, _PRIMARY_NODE_TYPES) or data.lpar else f"({text})", None
    name = chain.bindings[0]
    for use in uses:
        if {*program.find_reaching_bindings(name, use)} - {*chain.bindings}:
            raise RepairDeclinedError(
                f"`{name.value}` has a different value at {program.format_location(use)}"
            )
        require_unmutated_data(extraction, data, use)
    extraction.editor.replace_node(
        program.get_assigned_value(name) or data, program.render_source(data)
    )
    return name.value, program.get_statement(name)


def _is_simple_lookup(node: Expression) -> bool:
    match node:
        case cst.Attribute(value=cst.Name()):
            return True
        case cst.Subscript(value=cst.Name()):
            return isinstance(get_subscript_index(node), cst.Name | cst.SimpleString)
    return False


def _require_same_value_at_use(extraction: StepExtraction, data: Expression, use: Node) -> None:
    program = extraction.program
    program.require_stable_value(data, use, extraction.replaced_statements)
    if program.get_enclosing_function(use) is not program.get_enclosing_function(data):
        for name in program.find_free_variables(data):
            for read in filter(program.is_read, program.get_occurrences(name.value)):
                is_later = program.get_start_offset(read) > program.get_end_offset(data)
                if is_later and program.can_mutate_value(read):
                    raise program.create_other_use_error(read)


def require_unmutated_data(extraction: StepExtraction, data: Expression, use: Node) -> None:
    """Decline if `data` may be mutated before `use`.

    The step returned a copy. Without the step, `use` may read a view of the mutated data.
    """
    program = extraction.program
    if get_method_receiver(data, "drop", "copy", "astype"):
        return
    for name in program.find_free_variables(data):
        if mutation := program.find_view_mutation(name, data, use, extraction.replaced_statements):
            raise program.create_other_use_error(mutation)
        for read in filter(program.is_read, program.get_occurrences(name.value)):
            if (
                program.can_run_between(read, data, use)
                and program.can_mutate_value(read)
                and program.find_reaching_bindings(read) == program.find_reaching_bindings(name)
            ):
                raise program.create_other_use_error(read)


def require_indexable_data(program: ProgramIndex, data: Expression) -> None:
    value = program.resolve_expression(data)
    is_lazy = isinstance(value, cst.Call) and get_callee_name(value) in _NON_SEQUENCE_FUNCTIONS
    if is_lazy or isinstance(value, cst.GeneratorExp):
        raise RepairDeclinedError(
            f"{program.format_snippet(data)} is not a sequence, so it cannot be split"
        )


def _forward_labels(extraction: StepExtraction, labels: Expression) -> None:
    for read in extraction.chain.label_uses:
        _require_same_value_at_use(extraction, labels, read)
        extraction.editor.replace_node(read, extraction.program.render_source(labels))


def _remove_fit_call(editor: SourceEditor, step: FitStep) -> None:
    """Rewrite `scaler = Scaler().fit(X)` as `scaler = Scaler()`.

    If `step` is a function such as `scale`, remove its unused import instead.
    """
    program = editor.program
    if step.estimator is None:
        remove_unused_import(editor, step.fit_call.func)
    elif program.get_assigned_name(step.fit_call) and (
        estimator := get_method_receiver(step.fit_call, "fit")
    ):
        editor.replace_node(step.fit_call, program.render_source(estimator))
