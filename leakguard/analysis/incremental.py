"""Analyses a program that grows by one cell at a time, and interprets each cell only once."""

from bisect import bisect_left
from collections.abc import Container, Sized
from dataclasses import fields, replace

from leakguard.analysis.checks.evaluation_index import is_training_score
from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Evaluation, Facts
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.driver import analyse_facts
from leakguard.analysis.interpreter.frameworks.registry import execute_deferred_calls
from leakguard.analysis.interpreter.modules import execute_cells, execute_module, get_module
from leakguard.analysis.interpreter.program import Interpreter
from leakguard.analysis.interpreter.reconciliation import reconcile_with_syntax
from leakguard.analysis.state.context import CallFrame
from leakguard.analysis.state.values import LexicalScope, SourceUnit
from leakguard.catalog import Catalog
from leakguard.model.findings import AnalysisResult, Finding
from leakguard.parsing import ParsedCell, SourceFile
from leakguard.project import ModuleLoader

_SPLIT_KINDS = (PartitionKind.RANDOM, PartitionKind.POSITION)


def _is_training_split_score(evaluation: Evaluation) -> bool:
    return is_training_score(evaluation) and any(
        partition.split and partition.kind in _SPLIT_KINDS and not partition.is_held_out
        for partition in evaluation.rows.partitions
    )


class IncrementalAnalyser(Interpreter):
    """Unlike `analyse_program`, it interprets a function only if a cell calls it.

    The state is undefined after `append_cell` raises, so the instance must then be discarded.
    """

    def __init__(self, path: str, module_loader: ModuleLoader, catalog: Catalog) -> None:
        self.cells: list[ParsedCell] = []
        self._end_timestamps: list[int] = []
        self._source = SourceFile(path, self.cells)
        self._cached_findings: tuple[list[object], tuple[Finding, ...]] = [], ()
        super().__init__(self._source, module_loader, catalog)
        self.calls.has_data_evidence = self.stages.is_following = True

    def append_cell(self, cell: ParsedCell) -> None:
        module = get_module(self, self._source, "__main__")
        self.current_node = cell.tree
        self.current_frame = CallFrame(SourceUnit(self._source, cell, cell.tree), LexicalScope(0))
        scope = module.scope or execute_module(self, module)
        self.cells.append(cell)
        # The limits apply to each cell, or a long session would exhaust them.
        self._step_count = self.calls.imported_step_count = 0
        self.calls.counts.clear()
        execute_cells(self, self._source, [cell], scope)
        execute_deferred_calls(self)
        self.facts.main_ended_at = self.next_timestamp()
        self._end_timestamps.append(self.facts.main_ended_at)

    def compute_findings(self, cell_numbers: Container[int]) -> tuple[Finding, ...]:
        """Return the findings that reach a score or a prediction computed by `cell_numbers`.

        A score on the training side of a split does not count as the result, because a later cell
        may score the other side. The checks are skipped if no fact is new since the previous call.
        """
        facts = self._select_facts(cell_numbers)
        if not facts.evaluations and not facts.predictions:
            return ()
        key: list[object] = [facts.evaluations, facts.predictions]
        for field in fields(facts):
            if isinstance(value := getattr(facts, field.name), Sized | bool):
                key.append(value if isinstance(value, bool) else len(value))
        if key != self._cached_findings[0]:
            facts.score_reports = [
                report
                for report in facts.score_reports
                if not _is_training_split_score(report.evaluation)
            ]
            self._cached_findings = key, analyse_facts(facts).findings
        return self._cached_findings[1]

    def compute_result(self, cell_numbers: Container[int]) -> AnalysisResult:
        """Return those findings with every verdict, including calls that were not followed."""
        original_facts = self.facts
        self.facts = replace(original_facts, unlinked_calls=[*original_facts.unlinked_calls])
        try:
            if self.cells:
                reconcile_with_syntax(self)
            return analyse_facts(self._select_facts(cell_numbers))
        finally:
            self.facts = original_facts

    def _select_facts(self, cell_numbers: Container[int]) -> Facts:
        def is_selected(site: CallSite) -> bool:
            index = bisect_left(self._end_timestamps, site.timestamp)
            if index < len(self.cells):
                return self.cells[index].number in cell_numbers
            # A call that was never reached belongs to the cell that contains it.
            return isinstance(site.unit, SourceUnit) and site.unit.cell.number in cell_numbers

        facts = self.facts
        return replace(
            facts,
            predictions=[each for each in facts.predictions if is_selected(each.site)],
            evaluations=[each for each in facts.evaluations if is_selected(each.scored_at)],
            inconclusive_scores=[
                each for each in facts.inconclusive_scores if is_selected(each.site)
            ],
            unlinked_calls=[each for each in facts.unlinked_calls if is_selected(each.site)],
            skipped_call_sites=list(filter(is_selected, facts.skipped_call_sites)),
        )
