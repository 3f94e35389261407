"""Groups leaks into findings: one for each learning site, and one for each search."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from leakguard.analysis.checks.evaluation_index import Leak
from leakguard.analysis.checks.tuning import SAVED_MODEL_EFFECT
from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.facts import Evaluation, Facts


def group_leaks(leaks: Iterable[Leak], facts: Facts) -> list[list[Leak]]:
    """Return the leaks of each finding. The first of a group gives its code, site and severity."""
    search_sites = _map_selections_to_searches(facts)
    groups: dict[Hashable, list[Leak]] = defaultdict(list)
    for leak in leaks:
        is_selection = leak.code.startswith("LG4")
        key = search_sites.get(leak.site, leak.site) if is_selection else (leak.code, leak.site)
        groups[key].append(leak)
    return [
        sorted(group, key=lambda leak: (leak.is_demoted, leak.effect == SAVED_MODEL_EFFECT))
        for group in groups.values()
    ]


def _map_selections_to_searches(facts: Facts) -> dict[CallSite, CallSite]:
    """Map each selection site to the first one that chooses between some of the same scores."""
    first_sites: dict[Evaluation, CallSite] = {}
    search_sites = {}
    for site, scores in facts.selection_scores.items():
        earlier_sites = (first_sites[score] for score in scores if score in first_sites)
        search_site = min(earlier_sites, key=lambda other: other.timestamp, default=site)
        search_sites[site] = search_site
        first_sites.update(dict.fromkeys(scores, search_site))
    return search_sites
