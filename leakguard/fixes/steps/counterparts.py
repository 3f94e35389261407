"""Finds the training counterpart of held-out rows: the same columns of the training subset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import Expression, get_root_expression, get_subscript_index
from leakguard.fixes.steps.splits import find_train_test_pair


@dataclass(frozen=True, slots=True)
class _SplitLineage:
    split_input: Expression
    """The input of the earliest split."""
    is_training: bool
    steps: tuple[str, ...]
    """The source of each step between the split and the variable, with its table as `_`."""


def _trace_split_lineage(program: ProgramIndex, name: cst.Name) -> _SplitLineage | None:
    """Return the split that the rows of `name` come from, tracing through single-table steps."""
    seen, lineage = set(), None
    steps: list[str] = []
    while (binding := program.get_unique_binding(name)) and binding not in seen:
        seen.add(binding)
        if pair := find_train_test_pair(program, binding):
            is_training = binding is pair.train and (lineage is None or lineage.is_training)
            lineage = _SplitLineage(pair.split_input, is_training, tuple(steps))
            if not isinstance(pair.split_input, cst.Name):
                break
            name = pair.split_input
        elif (value := program.get_assigned_value(binding)) and (
            table := _find_source_table(program, value)
        ):
            text = program.render_source(value, {table: "_"}).replace("fit_transform", "transform")
            steps.append(re.sub(r"\s+|(?<=\(_),.*", "", text))
            name = table
        else:
            break
    return lineage


def _find_source_table(program: ProgramIndex, value: Expression) -> cst.Name | None:
    match value:
        case cst.Call(func=cst.Attribute(attr=cst.Name("transform" | "fit_transform")), args=args):
            return _find_source_table(program, args[0].value) if args else None
        case cst.Subscript() if (key := get_subscript_index(value)) and (
            binding := program.get_unique_binding(key)
        ):
            if isinstance(key, cst.Name) and find_train_test_pair(program, binding):
                return key
    base = get_root_expression(value)
    return base if isinstance(base, cst.Name) else None


def is_held_out(program: ProgramIndex, data: Expression) -> bool:
    """Return whether `data` comes from the held-out subset of a split in this file."""
    lineages = (_trace_split_lineage(program, name) for name in program.find_free_variables(data))
    return {lineage.is_training for lineage in lineages if lineage} == {False}


def find_training_counterpart(
    editor: SourceEditor, candidates: Mapping[cst.Call, Expression], held_out: Expression
) -> cst.Call | None:
    """Return the call in `candidates` whose data is the training counterpart of `held_out`.

    Without a common split, the only candidate of the same form is chosen, which is unsafe.
    """
    program = editor.program
    similar_calls = [
        call
        for call, data in candidates.items()
        if _pair_variables(program, data, held_out) and not is_held_out(program, data)
    ]
    for call in reversed(similar_calls):
        if is_counterpart_pair(program, candidates[call], held_out):
            return call
    if len(similar_calls) != 1:
        return None
    editor.mark_unsafe(
        f"{program.format_snippet(held_out)} may have other columns than"
        f" {program.format_snippet(candidates[similar_calls[0]])}"
    )
    return similar_calls[0]


def is_counterpart_pair(program: ProgramIndex, train: Expression, held_out: Expression) -> bool:
    """Return whether `train` and `held_out` apply the same steps to the subsets of one split."""
    pairs = _pair_variables(program, train, held_out)
    return bool(pairs) and all(_is_train_test_pair(program, *pair) for pair in pairs)


def _pair_variables(
    program: ProgramIndex, first: Expression, second: Expression
) -> list[tuple[cst.Name, cst.Name]]:
    """Return the variables in which `first` and `second` differ, if nothing else differs."""
    names = [
        sorted(program.find_free_variables(node), key=program.get_start_offset)
        for node in (first, second)
    ]
    templates = {
        "".join(program.render_source(node, dict.fromkeys(used, "_")).replace("'", '"').split())
        for node, used in zip((first, second), names, strict=True)
    }
    if len(templates) != 1:
        return []
    return [
        (left, right)
        for left, right in zip(*names, strict=True)
        if program.find_reaching_bindings(left) != program.find_reaching_bindings(right)
    ]


def _is_train_test_pair(program: ProgramIndex, train: cst.Name, held_out: cst.Name) -> bool:
    first, second = _trace_split_lineage(program, train), _trace_split_lineage(program, held_out)
    return (
        first is not None
        and first.is_training
        and second == _SplitLineage(first.split_input, False, first.steps)
    )
