"""Runs the interpreter and the checks on one program, and builds its findings and verdicts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from leakguard.analysis.checks import find_leaks
from leakguard.analysis.checks.claims import Claim, ClaimIndex, parse_claim
from leakguard.analysis.checks.evaluation_index import EvaluationIndex, Leak, iter_train_test_pairs
from leakguard.analysis.checks.leak_groups import group_leaks
from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Facts, StageLink
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.interpreter.program import interpret_program
from leakguard.analysis.interpreter.source_locations import (
    format_operand_names,
    get_site_source,
    get_site_text,
    is_training_step,
    resolve_locations,
)
from leakguard.analysis.verdicts import collect_inconclusive_reasons, iter_verdicts
from leakguard.catalog import Catalog
from leakguard.model.findings import AnalysisResult, Finding, Location, TrailStep
from leakguard.model.rules import RULES
from leakguard.parsing import SourceFile
from leakguard.project import ModuleLoader

LeakTrail = list[tuple[CallSite, str]]

_MAX_TRAIL_SPLITS = 2


def analyse_program(
    entry: SourceFile, module_loader: ModuleLoader, catalog: Catalog
) -> AnalysisResult:
    return analyse_facts(interpret_program(entry, module_loader, catalog))


def analyse_facts(facts: Facts) -> AnalysisResult:
    evaluation_index = EvaluationIndex(facts, ClaimIndex(facts, cache(get_site_text)))
    leaks: list[Leak] = []
    for evaluation in [
        *evaluation_index.scored_evaluations,
        *evaluation_index.unscored_evaluations,
    ]:
        leaks += find_leaks(evaluation_index, evaluation)
    groups = group_leaks(leaks, facts)
    trails = [_build_trail(group, evaluation_index.claims, facts.stage_links) for group in groups]
    reasons = collect_inconclusive_reasons(evaluation_index)
    locations = resolve_locations(
        [
            *(site for trail in trails for site, _ in trail),
            *(leak.evaluation.site for group in groups for leak in group),
            *reasons,
            *(reason.cause or reason.site for reason in reasons.values() if reason),
        ]
    )
    findings = (
        _build_finding(group, trail, locations, facts.stage_links)
        for group, trail in zip(groups, trails, strict=True)
    )
    leaky_sites = {
        leak.evaluation.site
        for leak in leaks
        if RULES[leak.code].severity != "note" and not leak.is_demoted
    }
    return AnalysisResult(
        _merge_findings_by_line(findings),
        tuple(iter_verdicts(facts, reasons, leaky_sites, locations)),
    )


def _build_trail(
    group: list[Leak], claims: ClaimIndex, stage_links: Iterable[StageLink]
) -> LeakTrail:
    leak = group[0]
    evaluation = leak.evaluation
    steps: dict[CallSite, str] = {
        leak.site: leak.cause.replace("{data}", _format_data_names(leak, claims)),
    }
    steps.setdefault(evaluation.site, leak.effect)
    for other in group:
        steps.setdefault(
            other.site, other.cause.replace("{data}", _format_data_names(other, claims))
        )
    steps.setdefault(evaluation.rows.source.site, "the rows come from here")
    if leak.applied_at:
        steps.setdefault(leak.applied_at, "the result is used here")
    for _, _, partitions in iter_train_test_pairs(evaluation):
        if partitions[0].split:
            steps.setdefault(partitions[0].split.site, "the rows are split here")
            break
    for site, label in _iter_overlap_steps(leak, claims):
        steps.setdefault(site, label)
    for taint in evaluation.training_taints[-1:]:
        steps.setdefault(taint.site, "the model is trained here")
    row_sets = [evaluation.rows, *(taint.rows for taint in evaluation.training_taints)]
    for link in stage_links:
        if any(written.overlaps(rows) for written in link.row_sets for rows in row_sets):
            steps.setdefault(link.site, "writes a file that a later program reads")
    for caller in _iter_cross_file_callers(leak.site):
        steps.setdefault(caller, "calls the code that causes the leak")
    return sorted(steps.items(), key=lambda step: (step[0] == evaluation.site, step[0].timestamp))


def _format_data_names(leak: Leak, claims: ClaimIndex) -> str:
    """Format the names of the data that `leak.site` learns from."""
    bindings = claims.get_bindings(leak.rows) if leak.rows else []
    names = [binding.name for binding in bindings if binding.site.timestamp < leak.site.timestamp]
    name = next(filter(parse_claim, reversed(names)), names[0] if names else None)
    default = f"`{name}`" if name else "the data"
    return default if is_training_step(leak.site) else format_operand_names(leak.site, default)


def _iter_overlap_steps(leak: Leak, claims: ClaimIndex) -> Iterator[tuple[CallSite, str]]:
    """Yield the splits and assignments that make the training rows and the scored rows overlap."""
    if leak.rows is None:
        return
    evaluation = leak.evaluation
    for rows, description in ((evaluation.rows, "scored"), (leak.rows, "training")):
        for partition in rows.partitions[-_MAX_TRAIL_SPLITS:]:
            if partition.split and partition.kind is not PartitionKind.OPAQUE_CALL:
                yield partition.split.site, f"the {description} rows are selected here"
    scored_bindings = claims.get_bindings(evaluation.rows)
    for binding in scored_bindings:
        if parse_claim(binding.name) in (Claim.VALIDATION, Claim.TEST):
            if (
                binding.site.timestamp < evaluation.site.timestamp
                and leak.rows.is_superset_of(evaluation.rows)
                and evaluation.rows.is_superset_of(leak.rows)
            ):
                yield binding.site, f"`{binding.name}` is assigned the training rows"
            break
    if len(leak.rows.subsets) > 1:
        for binding in claims.get_bindings(leak.rows)[:1]:
            yield binding.site, f"`{binding.name}` is assigned rows that include the scored rows"


def _iter_cross_file_callers(site: CallSite) -> Iterator[CallSite]:
    while site.caller:
        if get_site_source(site.caller) is not get_site_source(site):
            yield site.caller
        site = site.caller


def _build_finding(
    group: list[Leak],
    trail: LeakTrail,
    locations: Mapping[CallSite, Location],
    stage_links: Iterable[StageLink],
) -> Finding:
    first = group[0]
    effects: dict[CallSite, str] = {}
    for leak in group:
        if leak.can_inflate_score:
            effects.setdefault(leak.evaluation.site, leak.effect)
    return Finding(
        first.code,
        TrailStep(locations[first.site], dict(trail)[first.site]),
        tuple(TrailStep(locations[site], effect) for site, effect in effects.items()),
        tuple(TrailStep(locations[site], label) for site, label in trail),
        first.is_demoted,
        spans_programs=any(link.site in dict(trail) for link in stage_links),
    )


def _merge_findings_by_line(findings: Iterator[Finding]) -> tuple[Finding, ...]:
    """Merge findings with the same code and line, such as in `(X - X.mean()) / X.std()`."""
    merged: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=lambda finding: (finding.place.sort_key, finding.code)):
        key = finding.code, *finding.place.sort_key[:3]
        first = merged.setdefault(key, finding)
        evaluations = tuple(dict.fromkeys(first.evaluations + finding.evaluations))
        merged[key] = replace(
            first, evaluations=evaluations, is_demoted=first.is_demoted and finding.is_demoted
        )
    return tuple(merged.values())
