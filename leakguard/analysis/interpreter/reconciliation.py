"""Compares the evaluations that the interpreter found with the calls in the entry file's syntax.

A call that trains or scores a model, but is part of no evaluation, is reported as unfollowed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import libcst as cst

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Inconclusive
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import collect_scores, resolve_value
from leakguard.analysis.state.values import (
    AbstractValue,
    BoundMethod,
    Constant,
    ExternalSymbol,
    SourceUnit,
    TableValue,
    UnknownValue,
)
from leakguard.catalog.call_names import (
    METRIC_WORD_PATTERN,
    MODEL_CALL_PATTERN,
    CallRole,
    get_call_role,
)
from leakguard.documents.scanning import strip_comments

_UNLINKED_SCORE_REASON = "cannot link {name} to a model's predictions"
_UNREACHED_REASON = (
    "cannot follow {name}: it is not reached with the program's constants, or within the limits"
)
_UNREACHED_HELP = "call the enclosing function with arguments that reach it, as a test would"
_UNKNOWN_TRAINING_REASON = "cannot determine whether {name} scores the model that it trains"
_MISSING_SCORE_REASON = (
    "cannot find the score of the model in {name}, though the file names a metric"
)
_METRIC_HELP = (
    "compute the score with a library metric, or in a function that `[[tool.leakguard.calls]]` "
    'describes with `kind = "metric"`'
)


def get_callee_name(node: cst.Call) -> str:
    function = node.func
    if type(function) is cst.Attribute:
        return function.attr.value
    return function.value if type(function) is cst.Name else ""


def execute_model_call(
    context: Context,
    node: cst.Call,
    callee: AbstractValue,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Call a `callee` whose name has a `CallRole`, and record whether its effect is known."""
    facts, site = context.facts, context.current_site
    score_count = len(facts.evaluations) + len(facts.inconclusive_scores)
    result = context.call_value(callee, args, kwargs)
    has_inputs = any(type(value) is not Constant for value in (*args, *kwargs.values()))
    if get_call_role(get_callee_name(node)) is CallRole.SCORING:
        is_linked = (
            len(facts.evaluations) + len(facts.inconclusive_scores) > score_count
            or bool(collect_scores(result))
            or not has_inputs
            or _has_only_random_numbers([*args, *kwargs.values()])
            or _is_described_as_other_kind(context, callee)
        )
    else:
        is_linked = not _is_unknown_callee(context, callee) or not (args or kwargs)
    if is_linked or node not in context.calls.model_calls:
        context.calls.model_calls[node] = site, is_linked
    return result


def _has_only_random_numbers(values: Sequence[AbstractValue]) -> bool:
    return all(
        isinstance(value, TableValue)
        and value.state.is_synthetic
        and not value.state.rows.partitions
        and not value.state.merged_column.taints
        for value in values
    )


def _is_described_as_other_kind(context: Context, callee: AbstractValue) -> bool:
    entry = context.catalog.get_entry(callee.name) if isinstance(callee, ExternalSymbol) else None
    return entry is not None and entry.kind not in ("metric", "cross_validate", "score_model")


def _is_unknown_callee(context: Context, callee: AbstractValue) -> bool:
    if isinstance(callee, ExternalSymbol):
        return context.catalog.get_entry(callee.name) is None
    receiver = callee.receiver if isinstance(callee, BoundMethod) else callee
    return isinstance(resolve_value(receiver), UnknownValue)


def reconcile_with_syntax(context: Context) -> None:
    facts, entry = context.facts, context.modules.entry_source
    reached = [
        (site, get_call_role(get_callee_name(node)), is_linked)
        for node, (site, is_linked) in context.calls.model_calls.items()
    ]
    facts.unlinked_calls += [
        Inconclusive(
            site, _UNLINKED_SCORE_REASON, "" if site in facts.unknown_calls else _METRIC_HELP
        )
        for site, role, is_linked in reached
        if role is CallRole.SCORING and not is_linked and not _is_graph_operation(context, site)
    ]
    code = "\n".join(strip_comments(cell.content.code) for cell in entry.cells)
    unreached = list(_iter_unreached_calls(context, code))
    facts.unlinked_calls += [
        Inconclusive(site, _UNREACHED_REASON, _UNREACHED_HELP)
        for site, role in unreached
        if role is CallRole.SCORING
    ]
    entry_calls = [
        (site, role, is_linked)
        for site, role, is_linked in reached
        if isinstance(site.unit, SourceUnit) and site.unit.source is entry
    ]
    for site, role, is_linked in entry_calls:
        if role is CallRole.TRAINING and not is_linked and site.timestamp < facts.main_ended_at:
            facts.unscored_model_call = Inconclusive(site, _UNKNOWN_TRAINING_REASON)
            return
    calls = [*((site, role) for site, role, _ in entry_calls), *unreached]
    sites = [site for site, role in calls if role is not CallRole.SCORING]
    if sites and METRIC_WORD_PATTERN.search(code):
        facts.unscored_model_call = Inconclusive(sites[0], _MISSING_SCORE_REASON, _METRIC_HELP)


def _is_graph_operation(context: Context, site: CallSite) -> bool:
    """Return whether `site` only defines a TensorFlow 1 metric, which a session computes."""
    callee = context.facts.unknown_calls.get(site, "")
    return bool(context.networks.session) and callee.startswith("tensorflow.")


def _iter_unreached_calls(context: Context, code: str) -> Iterator[tuple[CallSite, CallRole]]:
    """Walk the tree, which is slow, only if `code` has more model calls than were reached."""
    entry, model_calls = context.modules.entry_source, context.calls.model_calls
    name_counts = Counter(
        match[2]
        for match in re.finditer(r"(\bdef\s+)?\b(\w++)\s*+\(", code)
        if not match[1] and MODEL_CALL_PATTERN.fullmatch(match[2])
    )
    name_counts.subtract(
        get_callee_name(node)
        for node, (site, _) in model_calls.items()
        if isinstance(site.unit, SourceUnit) and site.unit.source is entry
    )
    if not +name_counts:
        return
    for cell in entry.cells:
        for statement in cell.tree.body:
            for node in _iter_calls(statement):
                if node not in model_calls and (role := get_call_role(get_callee_name(node))):
                    unit = SourceUnit(entry, cell, statement)
                    yield CallSite(node, unit, context.next_timestamp(), None), role


def _iter_calls(root: cst.CSTNode) -> Iterator[cst.Call]:
    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, list | tuple):
            pending += reversed(value)
        elif fields := _CHILD_FIELDS.get(type(value)):
            pending += [getattr(value, name) for name in fields]
            if type(value) is cst.Call:
                yield value


_CHILD_FIELDS: dict[type, list[str]] = {
    cls: [
        name
        for name in reversed(cls.__dataclass_fields__)
        if not re.match(
            "_|whitespace|[lr](?:par|brac)|comma|semicolon|operator|equal|.*lines", name
        )
    ]
    for cls in vars(cst).values()
    if isinstance(cls, type) and issubclass(cls, cst.CSTNode)
}
