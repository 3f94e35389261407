"""Renders the code that applies steps to the training and test subsets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import libcst as cst

from leakguard.fixes.code.syntax import Expression, Node
from leakguard.fixes.repairs.extraction import StepExtraction
from leakguard.fixes.steps.formulas import suggest_statistic_name
from leakguard.fixes.steps.step_types import DataFrameCall, FitStep, FormulaStep, Step


@dataclass(slots=True)
class StepRenderer:
    """A renderer of steps for the training and test subsets, as code at `insertion_point`."""

    extraction: StepExtraction
    insertion_point: Node
    render_training_labels: Callable[[Expression], str]
    render_dataframe_call: Callable[[DataFrameCall, str, bool], str]
    setup_lines: list[str] = field(default_factory=list)
    """The lines that must run first: new estimators, and statistics of the training rows."""

    def render_steps(
        self, steps: Sequence[Step], train_code: str, test_code: str
    ) -> tuple[str, str]:
        """Return the code that applies `steps`, in order, to `train_code` and to `test_code`."""
        for previous_step, step in zip((None, *steps), steps, strict=False):
            needs_parentheses = previous_step and isinstance(
                previous_step.node, cst.BinaryOperation
            )
            if (
                needs_parentheses
                and isinstance(step, FormulaStep)
                and isinstance(step.data, cst.Name)
            ):
                train_code, test_code = f"({train_code})", f"({test_code})"
            if isinstance(step, FitStep):
                train_code, test_code = self._render_fit_step(step, train_code, test_code)
            elif isinstance(step, DataFrameCall):
                train_code, test_code = (
                    self.render_dataframe_call(step, train_code, True),
                    self.render_dataframe_call(step, test_code, False),
                )
            else:
                train_code, test_code = self._render_formula_step(step, train_code, test_code)
        return train_code, test_code

    def _render_fit_step(self, step: FitStep, train_code: str, test_code: str) -> tuple[str, str]:
        name, lines = self.extraction.bind_estimator(step, self.insertion_point)
        self.setup_lines += lines
        labels = f", {self.render_training_labels(step.labels)}" if step.labels else ""
        if step.support_reads:
            render_source, train_replacements = (
                self.extraction.program.render_source,
                dict.fromkeys(step.support_reads, train_code),
            )
            self.setup_lines += (
                f"{name}.fit({train_code}{labels})",
                *(render_source(definition, train_replacements) for definition in step.definitions),
            )
            return (
                render_source(step.node, train_replacements),
                render_source(step.node, dict.fromkeys(step.support_reads, test_code)),
            )
        fit_code = f"{name}.fit_transform({train_code}{labels})"
        if step.entry.transforms_labels and step.fit_call is not step.node:
            fit_code = f"{name}.fit({train_code}{labels}).transform({train_code})"
        return fit_code, f"{name}.transform({test_code})"

    def _render_formula_step(
        self, step: FormulaStep, train_code: str, test_code: str
    ) -> tuple[str, str]:
        program = self.extraction.program
        train_replacements: Mapping[Node, str] = dict.fromkeys(step.data_reads, train_code)
        for statement in (*step.definitions, step.node):
            self._require_stable_variables(statement, step)
        self.setup_lines += (
            program.render_source(definition, train_replacements) for definition in step.definitions
        )
        names: dict[str, str] = {}
        for statistic in step.statistics:
            text = program.render_source(statistic, train_replacements)
            if text not in names:
                names[text] = self.extraction.editor.generate_unique_name(
                    suggest_statistic_name(program, statistic)
                )
                self.setup_lines.append(f"{names[text]} = {text}")
        statistic_names: dict[Node, str] = {
            statistic: names[program.render_source(statistic, train_replacements)]
            for statistic in step.statistics
        }
        train_result, test_result = (
            program.render_source(
                step.node, {**dict.fromkeys(step.data_reads, subset_code), **statistic_names}
            )
            for subset_code in (train_code, test_code)
        )
        return train_result, test_result

    def _require_stable_variables(self, node: Node, step: FormulaStep) -> None:
        program, replaced_statements = self.extraction.program, self.extraction.replaced_statements
        for name in program.find_free_variables(node):
            if not any(program.is_ancestor_or_self(read, name) for read in step.data_reads):
                program.require_stable_value(name, self.insertion_point, replaced_statements)
