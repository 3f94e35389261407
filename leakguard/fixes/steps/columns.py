"""Recognises a step that overwrites columns of a frame, and traces the uses of those columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from leakguard.catalog.methods import VIEW_CALLS
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_assignment_target,
    get_keyword_argument,
    get_method_receiver,
    get_root_expression,
    get_string_value,
    is_constant,
    is_in_place,
    normalise_source,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.steps.formulas import unwrap_statistic
from leakguard.fixes.steps.output_uses import is_output_use
from leakguard.fixes.steps.step_types import DataFrameCall, FormulaStep, Step
from leakguard.fixes.steps.tables import (
    find_excluded_columns,
    get_dropped_columns,
    infer_container_type,
    is_column_list,
    parse_column_selection,
    parse_positional_selection,
    resolve_column_names,
)

_VIEW_ATTRIBUTES = VIEW_CALLS | {"T", "values", "iloc"}


@dataclass(frozen=True, slots=True)
class ColumnOverwrite:
    """A statement `df[key] = step(df[key])`, or its equivalent with `inplace=True`."""

    statement: Node
    target: Expression
    frame: cst.Name
    key: Expression | None
    """None unless the columns are selected by name."""
    columns: frozenset[str] | None
    """None unless the column names resolve to string literals."""
    steps: tuple[Step, ...]
    loop: cst.For | None = None
    """The loop over columns whose only statement is `statement`, if any."""
    source_column: Expression | None = None
    """The expression `df["old"]` in `df["new"] = step(df["old"])`."""

    @property
    def outer_statement(self) -> Node:
        return self.loop or self.statement

    @property
    def is_whole_frame(self) -> bool:
        return isinstance(self.target, cst.Name)

    def render_selection(self, program: ProgramIndex, frame: str) -> str:
        """Return code that selects the overwritten columns from the variable named `frame`."""
        if self.loop:
            text = program.render_source(self.loop.iter)
            is_list = isinstance(
                program.resolve_expression(self.loop.iter), cst.List | cst.ListComp
            )
            return f"{frame}[{text}]" if is_list else f"{frame}[list({text})]"
        if self.key is None:
            return program.render_source(self.target, {self.frame: frame})
        # The key of `df.age` is a synthetic node, which has no source text to render.
        text = (
            self.key.value
            if isinstance(self.key, cst.SimpleString)
            else program.render_source(self.key)
        )
        return f"{frame}[{text}]"

    def render_raw_columns(self, program: ProgramIndex) -> str:
        """Return code for the values that the columns would have without the steps."""
        if self.source_column is None:
            return self.render_selection(program, self.frame.value)
        return program.render_source(self.source_column)


def parse_column_overwrite(program: ProgramIndex, steps: Sequence[Step]) -> ColumnOverwrite | None:
    """Return the overwrite that the nested `steps` perform, or None if they overwrite nothing."""
    result, data = steps[-1].node, steps[0].data
    statement = program.get_statement(result)
    is_in_place_call = isinstance(result, cst.Call) and is_in_place(result)
    target = data if is_in_place_call else get_assignment_target(statement)
    if program.get_parent(result) is not statement or target is None:
        return None
    if (
        isinstance(target, cst.Name)
        and not is_in_place_call
        and not _is_label_imputation(program, steps)
    ):
        return None
    frame, key = parse_column_selection(program, target) or (target, None)
    source_column = None
    if (positional := parse_positional_selection(target)) and (
        normalise_source(target) == normalise_source(data)
    ):
        frame = positional[0]
    elif not isinstance(frame, cst.Name) or not (
        _is_target_column_read(program, data, frame, key)
        or (source_column := _find_source_column(program, data, frame, key))
    ):
        raise RepairDeclinedError(
            f"the result is assigned to {program.format_snippet(target)}, not to its input columns"
        )
    if any(
        isinstance(step, DataFrameCall) and not get_keyword_argument(step.node, "index")
        for step in steps
    ):
        raise RepairDeclinedError(f"the new columns of `{frame.value}` are aligned by index")
    loop = _find_column_loop(program, statement, key)
    column_selector = loop.iter if loop else key
    columns = resolve_column_names(program, column_selector)
    if column_selector and not columns and not is_column_list(program, column_selector):
        raise RepairDeclinedError(
            f"cannot determine which columns {program.format_snippet(target)} selects"
        )
    return ColumnOverwrite(
        statement, target, frame, key, columns, tuple(steps), loop, source_column
    )


def _is_label_imputation(program: ProgramIndex, steps: Sequence[Step]) -> bool:
    """Return whether `steps` are `df = df.fillna(df.mean())`, and labels then come from `df`."""
    name = program.get_assigned_name(steps[0].node)
    if (
        not name
        or normalise_source(name) != normalise_source(steps[0].data)
        or not _is_columnwise_imputation(program, steps)
    ):
        return False
    return any(
        _is_column_extraction(program, read) and not is_output_use(program, read)
        for read in program.get_reads(name)
    )


def _is_columnwise_imputation(program: ProgramIndex, steps: Sequence[Step]) -> bool:
    """Return whether `steps` impute each column from its own values, independently of others."""
    match steps:
        case [FormulaStep(node=node, statistics=[statistic])] if get_method_receiver(
            node, "fillna"
        ):
            return not program.get_library_name(unwrap_statistic(statistic))
    return False


def _is_single_column_read(program: ProgramIndex, frame: Expression) -> bool:
    access = _get_frame_access(program, frame)
    if access is None or (isinstance(frame, cst.Name) and program.can_mutate_value(frame)):
        return False
    if positional := parse_positional_selection(access):
        return isinstance(positional[1], cst.Index) and is_constant(positional[1].value)
    selection = parse_column_selection(program, access)
    return (
        selection is not None
        and get_string_value(program.resolve_expression(selection[1])) is not None
    )


def _is_column_extraction(program: ProgramIndex, frame: Expression) -> bool:
    """Return whether this use of `frame` reads one column, such as the labels, or removes some."""
    drop_call = program.get_method_call(frame, "drop")
    is_dropped = drop_call and is_in_place(drop_call) and get_dropped_columns(program, drop_call)
    return bool(is_dropped or program.get_method_call(frame, "pop")) or _is_single_column_read(
        program, frame
    )


def _get_frame_access(program: ProgramIndex, frame: Expression) -> Expression | None:
    locator = program.get_attribute_access(frame, "loc", "iloc")
    return program.get_subscript(locator or frame) or program.get_attribute_access(frame)


def _find_source_column(
    program: ProgramIndex, data: Expression, frame: cst.Name, key: Expression | None
) -> Expression | None:
    """Return the single column of `frame` from which `data` computes the new column `key`."""
    data = _strip_conversions(data)
    source, source_key = parse_column_selection(program, data) or (None, None)
    is_single_column = (
        get_string_value(key) and len(resolve_column_names(program, source_key) or ()) == 1
    )
    return data if is_single_column and source and source.value == frame.value else None


def _strip_conversions(data: Expression) -> Expression:
    while inner := (
        get_method_receiver(data, "reshape", "to_numpy", "astype") or _get_values_receiver(data)
    ):
        data = inner
    return data


def _is_target_column_read(
    program: ProgramIndex, data: Expression, frame: cst.Name, key: Expression | None
) -> bool:
    data = _strip_conversions(data)
    source, source_key = parse_column_selection(program, data) or (data, None)
    if not isinstance(source, cst.Name) or source.value != frame.value:
        return False
    if key is None or source_key is None:
        return key is source_key
    return normalise_source(source_key).strip("[]") == normalise_source(key).strip("[]")


def _get_values_receiver(node: Node) -> Expression | None:
    return node.value if isinstance(node, cst.Attribute) and node.attr.value == "values" else None


def _find_binding_loop(program: ProgramIndex, key: Expression | None) -> cst.For | None:
    variable = program.get_unique_binding(key)
    loop = program.get_binding_node(variable) if variable else None
    return loop if isinstance(loop, cst.For) else None


def _find_column_loop(
    program: ProgramIndex, statement: Node, key: Expression | None
) -> cst.For | None:
    variable, loop = program.get_unique_binding(key), _find_binding_loop(program, key)
    if variable is None or loop is None:
        return None
    match loop:
        case cst.For(body=cst.IndentedBlock(body=[cst.SimpleStatementLine(body=[_])]), orelse=None):
            if all(
                program.is_ancestor_or_self(statement, read) for read in program.get_reads(variable)
            ):
                return loop
    raise RepairDeclinedError(
        f"the loop at {program.format_location(loop)} contains or affects code other than this step"
    )


class ColumnUseTracer:
    """A tracer of overwritten columns through operations that preserve them and the rows."""

    def __init__(self, program: ProgramIndex, overwrite: ColumnOverwrite) -> None:
        self._program, self._overwrite = program, overwrite
        self._columns = overwrite.columns
        column_selector = overwrite.loop.iter if overwrite.loop else overwrite.key
        self._excluded_columns = (
            find_excluded_columns(program, column_selector) if column_selector else frozenset()
        )
        self._is_separable = overwrite.is_whole_frame and _is_columnwise_imputation(
            program, overwrite.steps
        )
        self.output_uses: list[Expression] = []
        """The traced uses that need the original step: output, and extraction of the labels."""

    def find_terminal_uses(self) -> list[Expression]:
        """Return the expressions containing the columns that cannot be traced any further."""
        program, frame, statement = (
            self._program,
            self._overwrite.frame,
            self._overwrite.outer_statement,
        )
        binding = self._require_unaliased_binding()
        program.require_known_uses(binding)
        terminal_uses: list[Expression] = []
        for read in program.get_reads(binding):
            if program.is_ancestor_or_self(statement, read) or self._is_in_definition(read):
                continue
            is_earlier = program.get_end_offset(read) < program.get_start_offset(statement)
            if is_earlier and not program.is_deferred(read):
                is_shared = program.is_aliased(read) or self._can_create_view(read)
                if is_shared or any(
                    program.is_ancestor_or_self(loop, read)
                    for loop in program.get_enclosing_loops(statement)
                ):
                    raise program.create_other_use_error(read)
            elif (uses := list(self._iter_terminal_uses(read))) and not program.is_dominator(
                statement, read
            ):
                raise RepairDeclinedError(
                    f"`{frame.value}` is not overwritten on every path to its uses"
                )
            else:
                terminal_uses += uses
        return terminal_uses

    def _can_create_view(self, read: cst.Name) -> bool:
        """Return whether `read` may create a view, which a positional overwrite also changes."""
        program = self._program
        access = program.get_subscript(read) or program.get_attribute_access(
            read, *_VIEW_ATTRIBUTES
        )
        is_assigned = isinstance(program.get_statement(read), cst.Assign | cst.AnnAssign)
        is_view = access is not None and not (
            program.get_enclosing_call(access) or program.is_write_target(access)
        )
        return (
            is_assigned
            and is_view
            and parse_positional_selection(self._overwrite.target) is not None
        )

    def _is_in_definition(self, read: Node) -> bool:
        formulas = (step for step in self._overwrite.steps if isinstance(step, FormulaStep))
        return any(
            self._program.is_ancestor_or_self(definition, read)
            for formula in formulas
            for definition in formula.definitions
        )

    def _require_unaliased_binding(self) -> cst.Name:
        """Return the frame's binding. Decline if the frame may have an alias."""
        program, frame = self._program, self._overwrite.frame
        binding = frame if program.is_binding(frame) else program.get_unique_binding(frame)
        if binding and isinstance(assignment := program.get_binding_node(binding), cst.Assign):
            value = program.get_assigned_value(binding) or assignment.value
            is_new = isinstance(value, cst.Call) or self._is_unaliased(value)
            is_local = program.get_enclosing_function(binding) is program.get_enclosing_function(
                frame
            )
            if (
                is_new
                and is_local
                and len(assignment.targets) == 1
                and not isinstance(value, cst.Name)
            ):
                return binding
        raise RepairDeclinedError(f"`{frame.value}` is mutated in place, and may have aliases")

    def _is_unaliased(self, value: Expression) -> bool:
        """Return whether `value` copies columns, or is a view of data that is not read again."""
        program, base = self._program, get_root_expression(value)
        selection = parse_column_selection(program, value)
        if selection and is_column_list(program, selection[1]):
            return True
        binding, statement = program.get_unique_binding(base), self._overwrite.outer_statement
        reads = program.get_reads(binding) if binding else []
        has_no_later_reads = all(
            program.get_end_offset(read) < program.get_start_offset(statement)
            and not program.is_deferred(read)
            for read in reads
        )
        return has_no_later_reads and infer_container_type(program, value) is not None

    def _iter_terminal_uses(self, node: Expression) -> Iterator[Expression]:
        program = self._program
        if self._is_unrelated_use(node):
            return
        if is_output_use(program, node) or (
            self._is_separable and _is_column_extraction(program, node)
        ):
            self.output_uses.append(node)
        elif (
            derived_frame := self._find_column_subset(node)
            if self._is_separable
            else self._find_derived_frame(node)
        ):
            yield from self._iter_terminal_uses(derived_frame)
        elif name := program.find_target_name(node):
            program.require_known_uses(name)
            for read in program.get_reads(name):
                if program.get_unique_binding(read) is not name and not self._is_unrelated_use(
                    read
                ):
                    raise program.create_other_use_error(read)
                yield from self._iter_terminal_uses(read)
        else:
            yield node

    def _find_selection(self, node: Expression) -> tuple[Expression, Expression] | None:
        access = _get_frame_access(self._program, node)
        selection = parse_column_selection(self._program, access)
        return (access, selection[1]) if access and selection else None

    def _is_disjoint_from_overwrite(self, names: frozenset[str] | None) -> bool:
        if names and self._columns:
            return names.isdisjoint(self._columns)
        return bool(names and names <= self._excluded_columns)

    def _is_unrelated_use(self, node: Expression) -> bool:
        program = self._program
        if selection := self._find_selection(node):
            loop = _find_binding_loop(program, selection[1])
            return self._is_disjoint_from_overwrite(
                resolve_column_names(program, loop.iter if loop else selection[1])
            )
        match program.get_subscript(program.get_attribute_access(node, "loc") or node):
            case cst.Subscript(
                value=cst.Attribute(), slice=[_, cst.SubscriptElement(cst.Index(key))]
            ):
                return self._is_disjoint_from_overwrite(resolve_column_names(program, key))
        if call := program.get_method_call(node, "pop"):
            return self._is_disjoint_from_overwrite(
                resolve_column_names(program, get_argument(call, 0, "item"))
            )
        if (call := program.get_method_call(node, "drop")) and (
            dropped_columns := get_dropped_columns(program, call)
        ):
            if is_in_place(call):
                return self._is_disjoint_from_overwrite(dropped_columns)
            return bool(self._columns and self._columns <= dropped_columns)
        return program.get_attribute_access(node, "shape", "columns", "index") is not None and (
            not program.is_write_target(program.get_parent(node) or node)
        )

    def _is_numeric(self) -> bool:
        first_step = self._overwrite.steps[0]
        statistics = (
            first_step.statistics if isinstance(first_step, FormulaStep) and self._columns else ()
        )
        return any(get_method_receiver(statistic, "mean", "median") for statistic in statistics)

    def _find_column_subset(self, node: Expression) -> Expression | None:
        """Return the copy or column subset taken from `node`, a frame that is imputed whole."""
        program, access = self._program, _get_frame_access(self._program, node)
        if call := program.get_method_call(node, "drop"):
            return call if get_dropped_columns(program, call) and not is_in_place(call) else None
        positional, selection = (
            parse_positional_selection(access),
            parse_column_selection(program, access),
        )
        is_range = positional and isinstance(positional[1], cst.Slice)
        if access and (is_range or (selection and is_column_list(program, selection[1]))):
            return None if program.is_write_target(access) else access
        return program.get_method_call(node, "copy")

    def _find_derived_frame(self, node: Expression) -> Expression | None:
        """Return a frame derived from `node` that preserves its rows and overwritten columns."""
        program, overwrite_key = self._program, self._overwrite.key
        if (selection := self._find_selection(node)) and not program.is_write_target(selection[0]):
            access, key = selection
            if (
                isinstance(key, cst.Name | cst.List | cst.BinaryOperation)
                and overwrite_key is not None
            ):
                names = resolve_column_names(program, key)
                if names and self._columns:
                    is_list = not isinstance(program.resolve_expression(key), cst.SimpleString)
                    return access if is_list and self._columns <= names else None
                return access if program.has_same_value(overwrite_key, key) else None
        if (call := program.get_method_call(node, "drop")) and not is_in_place(call):
            return (
                call
                if self._is_disjoint_from_overwrite(get_dropped_columns(program, call))
                else None
            )
        call = program.get_enclosing_call(node)
        if call and program.get_library_name(call) == "pandas.get_dummies":
            encoded_columns = resolve_column_names(program, get_keyword_argument(call, "columns"))
            is_unencoded = (
                self._is_disjoint_from_overwrite(encoded_columns)
                if get_keyword_argument(call, "columns")
                else self._is_numeric()
            )
            return call if is_unencoded and get_argument(call, 0, "data") is node else None
        return program.get_method_call(node, "copy")
