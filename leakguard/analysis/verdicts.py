"""The status of each evaluation, with the reason and the next step for an unfollowed one."""

from collections.abc import Iterator, Mapping

from leakguard.analysis.checks.evaluation_index import EvaluationIndex
from leakguard.analysis.checks.inconclusive import find_inconclusive_reason
from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Facts, Inconclusive
from leakguard.analysis.interpreter.source_locations import format_site_name
from leakguard.catalog.call_names import guess_entry_kind
from leakguard.model.findings import EvaluationVerdict, Location

InconclusiveReasons = Mapping[CallSite, Inconclusive | None]

_SKIPPED_CALL_REASON = "cannot follow {name}: the call exceeds the depth, call count or step limit"
_DEFAULT_HELP = (
    "move this step into a function of your own, and describe the function in "
    "`[[tool.leakguard.calls]]`"
)
_KIND_COMMENTS = {
    "fit_transform": 'or "rowwise" without `learns`, if each output row depends on one input row',
    "transformer": 'or "model" without `learns`, if it predicts the label',
}


def collect_inconclusive_reasons(evaluation_index: EvaluationIndex) -> InconclusiveReasons:
    """Map each evaluation site to the reason why it is not known to be clean, or to None."""
    facts = evaluation_index.facts
    reasons: dict[CallSite, Inconclusive | None] = {
        inconclusive.site: inconclusive
        for inconclusive in (*facts.unlinked_calls, *facts.inconclusive_scores)
    }
    for site in facts.skipped_call_sites:
        reasons[site] = Inconclusive(site, _SKIPPED_CALL_REASON)
    for evaluation in evaluation_index.scored_evaluations:
        if not reasons.get(evaluation.site):
            reasons[evaluation.site] = find_inconclusive_reason(evaluation_index, evaluation)
    if not reasons and (call := facts.unhandled_syntax or facts.unscored_model_call):
        reasons[call.site] = call
    return reasons


def iter_verdicts(
    facts: Facts,
    reasons: InconclusiveReasons,
    leaky_sites: set[CallSite],
    locations: Mapping[CallSite, Location],
) -> Iterator[EvaluationVerdict]:
    for site, inconclusive in reasons.items():
        location = locations[site]
        if site in leaky_sites or inconclusive is None:
            yield EvaluationVerdict(location, "leaky" if site in leaky_sites else "clean")
            continue
        cause = inconclusive.cause or inconclusive.site
        reason = inconclusive.reason.replace("{name}", format_site_name(cause))
        yield EvaluationVerdict(
            location,
            "unfollowed",
            reason.replace("{location}", _format_relative_location(location, locations[cause])),
            is_provisional=site.timestamp > facts.main_ended_at,
            help=inconclusive.help or _format_entry_help(facts.get_unknown_callee(cause)),
        )


def _format_entry_help(dotted_name: str | None) -> str:
    module, _, name = (dotted_name or "").rpartition(".")
    if not module:
        return _DEFAULT_HELP
    kind = guess_entry_kind(name)
    lines = [
        f"describe `{name}` in pyproject.toml, after checking that the kind is right:",
        "[[tool.leakguard.calls]]",
        f'module = "{module}"',
        f'names = ["{name}"]',
        f'kind = "{kind}"',
    ]
    if kind in _KIND_COMMENTS:
        lines[-1] += f"  # {_KIND_COMMENTS[kind]}"
        lines.append('learns = "statistic"  # "selection" or "target" if it uses the labels')
    return "\n".join(lines)


def _format_relative_location(base: Location, target: Location) -> str:
    line = (
        f"line {target.line}"
        if target.cell in (None, base.cell)
        else f"cell {target.cell}, line {target.line}"
    )
    return line if target.path == base.path else f"{target.path}:{target.line}"
