"""Interprets a program: its entry module, then its uncalled functions."""

from collections.abc import Mapping, Sequence

import libcst as cst

from leakguard.analysis.domain.facts import Facts
from leakguard.analysis.interpreter import (
    attributes,
    calls,
    expressions,
    iteration,
    stages,
    subscripts,
)
from leakguard.analysis.interpreter.budget import MAX_STEPS, MAX_STEPS_WITHOUT_DATA, has_model_calls
from leakguard.analysis.interpreter.frameworks.registry import execute_deferred_calls
from leakguard.analysis.interpreter.functions import instantiate_class
from leakguard.analysis.interpreter.modules import execute_module, get_module
from leakguard.analysis.interpreter.reconciliation import reconcile_with_syntax
from leakguard.analysis.interpreter.statements import execute_block
from leakguard.analysis.library.networks.modules import get_network
from leakguard.analysis.state.context import CallFrame, Context, LoopState
from leakguard.analysis.state.programs import AmbiguousWriters, StageOutput
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ClassValue,
    FunctionValue,
    InstanceValue,
    LexicalScope,
    SequenceItems,
    SourceUnit,
)
from leakguard.analysis.transfer.imprecision import record_unhandled_node
from leakguard.catalog import Catalog
from leakguard.model.findings import LimitExceededError
from leakguard.parsing import SourceFile
from leakguard.project import ModuleLoader


def interpret_program(entry: SourceFile, module_loader: ModuleLoader, catalog: Catalog) -> Facts:
    context = Interpreter(entry, module_loader, catalog)
    if entry.cells:
        # Most stages score nothing, so their inputs' writers need not be interpreted.
        context.stages.is_following = has_model_calls(entry)
        context.execute_program()
        if context.stages.has_skipped_reads and (
            context.facts.predictions or context.facts.inconclusive_scores
        ):
            context = Interpreter(entry, module_loader, catalog)
            context.execute_program()
        stages.publish_written_paths(context)
        reconcile_with_syntax(context)
    return context.facts


class Interpreter(Context):
    _step_count = 0

    def execute_program(self, *, has_uncalled_functions: bool = True) -> None:
        entry = self.modules.entry_source
        self.calls.has_data_evidence = has_model_calls(entry)
        self.current_node = entry.cells[0].tree
        self.current_frame = CallFrame(
            SourceUnit(entry, entry.cells[0], self.current_node), LexicalScope(0)
        )
        execute_module(self, get_module(self, entry, "__main__"))
        execute_deferred_calls(self)
        self.facts.main_ended_at = self.next_timestamp()
        # Later definitions are more likely to call the others, so execute them first.
        while (
            has_uncalled_functions
            and self.calls.pending_definitions
            and self._has_remaining_budget()
        ):
            definition = self.calls.pending_definitions.pop()
            if isinstance(definition, ClassValue):
                self._execute_uncalled_methods(definition)
            elif self._is_uncalled_function(definition):
                self._execute_uncalled_function(definition, [])

    def _has_remaining_budget(self) -> bool:
        return self.calls.has_data_evidence or self._step_count < MAX_STEPS_WITHOUT_DATA

    def _is_uncalled_function(self, value: AbstractValue) -> bool:
        return (
            isinstance(value, FunctionValue)
            and value.unit.source is self.modules.entry_source
            and not self.calls.counts[value.node]
        )

    def _execute_uncalled_methods(self, cls: ClassValue) -> None:
        instance: InstanceValue | None = None
        for name, method in reversed(list(cls.scope.bindings.items())):
            if (
                isinstance(method, FunctionValue)
                and self._is_uncalled_function(method)
                and self._has_remaining_budget()
            ):
                self.current_frame = CallFrame(method.unit, method.scope)
                self.current_node = method.node.params
                instance = instance or instantiate_class(self, cls, [], {})
                # The hooks of a network have no meaning without the loop that calls them.
                is_hook = get_network(instance) and not name.startswith(("fit", "run"))
                if name != "__init__" and not is_hook:
                    receiver = cls if "classmethod" in method.decorators else instance
                    self._execute_uncalled_function(
                        method, [] if "staticmethod" in method.decorators else [receiver]
                    )

    def _execute_uncalled_function(
        self, function: FunctionValue, args: list[AbstractValue]
    ) -> None:
        node = function.node
        self.current_frame = CallFrame(function.unit, function.scope)
        self.current_node = node.name if isinstance(node, cst.FunctionDef) else node
        # A default of None only makes the parameter optional; callers may pass any value.
        defaults = {name: value for name, value in function.defaults.items() if value != NONE}
        unbound = FunctionValue(node, function.unit, function.scope, defaults, function.decorators)
        self.frameworks.entry_started_at = self.next_timestamp()
        with self.heap.begin_transaction(self.next_timestamp()):
            self.call_value(function if args else unbound, args)
            execute_deferred_calls(self)

    def load_stage_output(self, path: AbstractValue) -> StageOutput | AmbiguousWriters | None:
        return stages.load_stage_output(self, path)

    def evaluate_expression(self, node: cst.BaseExpression) -> AbstractValue:
        self._step_count += 1
        self.calls.imported_step_count += (
            self.current_frame.unit.source is not self.modules.entry_source
        )
        if self._step_count > MAX_STEPS:
            raise LimitExceededError(f"the analysis exceeds the limit of {MAX_STEPS:,} steps")
        handler = expressions.EXPRESSION_HANDLERS.get(type(node))
        return handler(self, node) if handler else record_unhandled_node(self, node)

    def evaluate_subscript_key(self, node: cst.Subscript) -> AbstractValue:
        return expressions.evaluate_subscript_key(self, node)

    def execute_statements(self, statements: Sequence[cst.CSTNode]) -> None:
        execute_block(self, statements)

    def call_value(
        self,
        callee: AbstractValue,
        args: Sequence[AbstractValue],
        kwargs: Mapping[str, AbstractValue] | None = None,
    ) -> AbstractValue:
        return calls.call_value(self, callee, args, kwargs or {})

    def get_attribute(self, value: AbstractValue, name: str) -> AbstractValue:
        return attributes.get_attribute(self, value, name)

    def get_method(self, value: AbstractValue, name: str) -> AbstractValue:
        return attributes.get_attribute(self, value, name, is_called=True)

    def get_item(self, value: AbstractValue, key: AbstractValue) -> AbstractValue:
        return subscripts.get_item(self, value, key)

    def get_elements(self, value: AbstractValue, loop: LoopState) -> SequenceItems:
        return iteration.get_elements(self, value, loop)
