"""Builds the def-use chain from a preprocessing step to every use of its result."""

from dataclasses import dataclass, replace
from itertools import chain

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_assignment_target,
    get_elements,
    get_subscript_index,
    is_constant,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.steps.columns import ColumnOverwrite, ColumnUseTracer, parse_column_overwrite
from leakguard.fixes.steps.consumers import find_consuming_step
from leakguard.fixes.steps.output_uses import is_output_use
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep, FormulaStep, Step
from leakguard.fixes.steps.tables import infer_container_type


@dataclass(frozen=True, slots=True)
class DefUseChain:
    """A sequence of steps, each consuming the previous result, and the uses of the results."""

    steps: tuple[Step, ...] = ()
    bindings: tuple[cst.Name, ...] = ()
    """The bindings of the intermediate and final results."""
    terminal_uses: tuple[Expression, ...] = ()
    size_uses: tuple[Expression, ...] = ()
    """The reads of a result that need only a size that the steps preserve."""
    overwrite: ColumnOverwrite | None = None
    """The column overwrite that precedes `steps`, if any."""
    label_uses: tuple[cst.Name, ...] = ()
    """The reads of the labels that a sampler returns."""
    output_uses: tuple[Expression, ...] = ()
    """The reads that only output or inspect a result, and so need the original steps."""
    has_holdout_use: bool = False
    """Whether the original steps are needed for a hold-out score, which they do not inflate."""

    @property
    def has_fixed_column_count(self) -> bool:
        return all(map(_has_fixed_column_count, self.all_steps))

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return (*(self.overwrite.steps if self.overwrite else ()), *self.steps)

    @property
    def fit_steps(self) -> list[FitStep]:
        return [step for step in self.all_steps if isinstance(step, FitStep)]

    @property
    def sampler(self) -> FitStep | None:
        return next((step for step in self.fit_steps if step.is_sampler), None)

    def collect_statements(self, program: ProgramIndex) -> list[Node]:
        """Return the statements that exist only to perform the steps, in source order."""
        statements = {program.get_statement(name) for name in self.bindings}
        for step in self.all_steps:
            if not isinstance(step, DataFrameCall):
                statements.update(step.definitions)
            if isinstance(step, FitStep) and isinstance(
                program.get_parent(step.fit_call), cst.Expr
            ):
                statements.add(program.get_statement(step.fit_call))
        if self.overwrite:
            statements.add(self.overwrite.outer_statement)
        return sorted(statements, key=program.get_start_offset)


def build_def_use_chain(program: ProgramIndex, first_step: Step) -> DefUseChain:
    if isinstance(first_step, FitStep) and first_step.is_sampler:
        return _build_sampler_chain(program, first_step)
    steps = _collect_nested_steps(program, first_step)
    overwrite = parse_column_overwrite(program, steps)
    if overwrite is None:
        return _build_value_chain(program, steps)
    tracer = ColumnUseTracer(program, overwrite)
    terminal_uses = tracer.find_terminal_uses()
    if len(terminal_uses) == 1 and (step := _find_next_step(program, terminal_uses[0])):
        value_chain = _build_value_chain(program, _collect_nested_steps(program, step))
        return replace(
            value_chain,
            overwrite=overwrite,
            output_uses=(*tracer.output_uses, *value_chain.output_uses),
        )
    size_uses = [
        use for use in terminal_uses if _is_size_query(program, use, is_column_count_preserved=True)
    ]
    terminal_uses = [use for use in terminal_uses if use not in size_uses]
    return DefUseChain(
        terminal_uses=tuple(terminal_uses),
        overwrite=overwrite,
        output_uses=tuple(tracer.output_uses),
    )


def _find_next_step(program: ProgramIndex, data: Expression) -> Step | None:
    step = find_consuming_step(program, data)
    if isinstance(step, FitStep) and step.is_sampler:
        raise program.create_other_use_error(data)
    return step


def _collect_nested_steps(program: ProgramIndex, first_step: Step) -> list[Step]:
    steps = [first_step]
    while step := _find_next_step(program, steps[-1].node):
        steps.append(step)
    return steps


def _build_value_chain(program: ProgramIndex, steps: list[Step]) -> DefUseChain:
    bindings: list[cst.Name] = []
    size_uses: list[Expression] = []
    output_uses: list[Expression] = []
    terminal_uses = [steps[-1].node]
    while len(terminal_uses) == 1 and (name := program.get_assigned_name(terminal_uses[0])):
        bindings.append(name)
        reads = _require_exclusive_reads(program, name, terminal_uses[0])
        terminal_uses = []
        for read in reads:
            if _is_size_query(
                program, read, is_column_count_preserved=all(map(_has_fixed_column_count, steps))
            ):
                # The input may be a list, which supports `len` but has no `shape`.
                is_supported_by_input = infer_container_type(program, steps[0].data) or (
                    not program.get_attribute_access(read)
                )
                (size_uses if is_supported_by_input else output_uses).append(read)
            else:
                (output_uses if is_output_use(program, read) else terminal_uses).append(read)
        step = _find_next_step(program, terminal_uses[0]) if terminal_uses else None
        if step and all(_is_step_input(program, step, read) for read in terminal_uses):
            steps += _collect_nested_steps(program, step)
            terminal_uses = [steps[-1].node]
    return DefUseChain(
        tuple(steps),
        tuple(bindings),
        tuple(terminal_uses),
        tuple(size_uses),
        output_uses=tuple(output_uses),
    )


def _is_step_input(program: ProgramIndex, step: Step, read: Node) -> bool:
    return read in step.data_reads or (
        isinstance(step, FitStep) and program.is_ancestor_or_self(step.fit_call, read)
    )


def _require_exclusive_reads(
    program: ProgramIndex, name: cst.Name, definition: Node
) -> list[cst.Name]:
    program.require_known_uses(name)
    reads = program.get_reads(name)
    for read in reads:
        if program.get_unique_binding(read) is not name or not program.is_dominator(
            definition, read
        ):
            raise RepairDeclinedError(
                f"`{name.value}` at {program.format_location(read)}"
                " is not always the result of this step"
            )
    return reads


def _build_sampler_chain(program: ProgramIndex, sampler: FitStep) -> DefUseChain:
    statement = program.get_parent(sampler.node)
    match get_elements(get_assignment_target(statement)):
        case [cst.Name() as features, cst.Name() as labels] if sampler.labels:
            reads = [
                _require_exclusive_reads(program, name, sampler.node) for name in (features, labels)
            ]
            output_uses = tuple(read for read in chain(*reads) if is_output_use(program, read))
            terminal_uses, label_uses = (
                tuple(read for read in name_reads if read not in output_uses)
                for name_reads in reads
            )
            return DefUseChain(
                (sampler,),
                (features,),
                terminal_uses,
                label_uses=label_uses,
                output_uses=output_uses,
            )
    raise RepairDeclinedError("the sampler's result is not unpacked into features and labels")


def _has_fixed_column_count(step: Step) -> bool:
    if isinstance(step, FitStep):
        return step.entry.role == "scaler"
    return not isinstance(step, FormulaStep) or bool(step.statistics or step.definitions)


def _is_size_query(
    program: ProgramIndex, read: Expression, *, is_column_count_preserved: bool
) -> bool:
    if shape := program.get_attribute_access(read, "shape"):
        return is_column_count_preserved or is_constant(
            get_subscript_index(program.get_subscript(shape)), "0"
        )
    call = program.get_enclosing_call(read)
    match call:
        case cst.Call(func=cst.Name("len")):
            return True
        case cst.Call(func=cst.Attribute(value=splitter, attr=cst.Name("split" | "get_n_splits"))):
            is_first_argument = call.args[0].value is read
            return (
                is_first_argument
                and program.get_call_kind(program.find_constructor_call(splitter)) == "splitter"
            )
    return False
