"""Recognises splits, and the variables that hold their training and test subsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import libcst as cst

from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_assignment_target,
    get_callee_name,
    get_elements,
    get_method_receiver,
    get_positional_arguments,
    has_starred_argument,
)


class TrainTestPair(NamedTuple):
    split_input: Expression
    train: cst.Name
    test: cst.Name


@dataclass(frozen=True, slots=True)
class SplitCall:
    call: cst.Call
    statement: Node
    pairs: tuple[TrainTestPair, ...]

    def find_pair_by_value(
        self, program: ProgramIndex, split_input: Expression
    ) -> TrainTestPair | None:
        """Return the pair whose input has the same value as `split_input`."""
        matches = (
            pair
            for pair in self.pairs
            if pair.split_input is split_input
            or program.has_same_value(pair.split_input, split_input)
        )
        return next(matches, None)

    def find_pair_by_binding(
        self, program: ProgramIndex, binding: cst.Name
    ) -> TrainTestPair | None:
        return next(
            (
                pair
                for pair in self.pairs
                if program.get_unique_binding(pair.split_input) is binding
            ),
            None,
        )


def parse_split_call(program: ProgramIndex, call: Node | None) -> SplitCall | None:
    if (
        not isinstance(call, cst.Call)
        or program.get_library_name(call) != "sklearn.train_test_split"
    ):
        return None
    statement, split_inputs = program.get_statement(call), get_positional_arguments(call)
    names = [
        target
        for target in get_elements(get_assignment_target(statement)) or ()
        if isinstance(target, cst.Name)
    ]
    is_simple_assignment = program.get_parent(call) is statement and not has_starred_argument(call)
    if not is_simple_assignment or len({name.value for name in names}) != 2 * len(split_inputs):
        return None
    return SplitCall(
        call,
        statement,
        tuple(map(TrainTestPair, split_inputs, names[::2], names[1::2], strict=True)),
    )


def iter_split_calls(program: ProgramIndex) -> Iterator[SplitCall]:
    return filter(None, (parse_split_call(program, call) for call in program.find_nodes(cst.Call)))


def find_validation_split(
    program: ProgramIndex, split: SplitCall, split_input: Expression
) -> SplitCall | None:
    """Return the second split, which takes validation rows from the training subset of `split`.

    Return None if either subset of `split_input` may be used before it.
    """
    pair = next(candidate for candidate in split.pairs if candidate.split_input is split_input)
    reads = program.get_reads(pair.train)
    second_split = (
        parse_split_call(program, program.get_enclosing_call(reads[0])) if len(reads) == 1 else None
    )
    if second_split is None or (
        program.get_enclosing_block(second_split.call)
        is not program.get_enclosing_block(split.call)
    ):
        return None
    test_bindings = program.find_reaching_bindings(pair.test, second_split.call)
    is_test_unused = test_bindings == [pair.test] and all(
        program.is_dominator(second_split.statement, read) for read in program.get_reads(pair.test)
    )
    names = {
        name.value
        for second_pair in second_split.pairs
        for name in (second_pair.train, second_pair.test)
    }
    is_train_split = (
        second_split.find_pair_by_binding(program, pair.train) and pair.test.value not in names
    )
    return second_split if is_test_unused and is_train_split else None


def find_train_test_pair(program: ProgramIndex, binding: cst.Name) -> TrainTestPair | None:
    """Return the pair that contains `binding`: an array's two subsets, or a fold's indices."""
    binding_node = program.get_binding_node(binding)
    if isinstance(binding_node, cst.Assign) and (
        split := parse_split_call(program, binding_node.value)
    ):
        return next((pair for pair in split.pairs if binding in pair[1:]), None)
    if not isinstance(binding_node, cst.For | cst.Assign):
        return None
    source = binding_node.iter if isinstance(binding_node, cst.For) else binding_node.value
    if (
        isinstance(source, cst.Call)
        and get_callee_name(source) in ("enumerate", "next")
        and source.args
    ):
        source = source.args[0].value
    splitter = get_method_receiver(source, "split")
    if splitter and program.get_call_kind(program.find_constructor_call(splitter)) == "splitter":
        match get_elements(program.get_parent(program.get_parent(binding) or binding)):
            case [cst.Name() as train, cst.Name() as test]:
                return TrainTestPair(source, train, test)
    return None
