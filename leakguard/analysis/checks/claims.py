"""What the program's names and labels claim about a score: training, validation or test.

A claim determines the severity of a leak. It never determines whether rows overlap.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cached_property, lru_cache

from leakguard.analysis.domain.call_sites import CallSite, SiteText
from leakguard.analysis.domain.facts import Evaluation, Facts, RowBinding
from leakguard.analysis.domain.partitions import GRAPH_SAMPLE, CategorySet, PartitionKind
from leakguard.analysis.domain.row_sets import RowSet, RowSubset


class Claim(Enum):
    """The value is a pattern of the words that make the claim."""

    TRAINING = "train|training|trn|insample|resubstitution"
    VALIDATION = "val|vali|valid|validate|validation|dev"
    TEST = "test|testing|tst|holdout|heldout"


_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CLAIM_PATTERNS = {
    claim: re.compile(rf"[xy]?(?:{claim.value})(?:[xy]|set|loader|data|gen|ds|dl|df|acc|loss)?")
    for claim in Claim
}
# Here, `val` abbreviates "value", and the others describe a method.
_NEUTRAL_TEXT_PATTERN = re.compile(
    r"\b(?:best|max|min|ret|new|old)_val\b|cross.?val\w*|test_size", re.I
)


@lru_cache(4096)
def parse_claim(text: str) -> Claim | None:
    """Return the claim of a name or label, or None if it makes no claim or several."""
    words = [word.lower() for word in _WORD_PATTERN.findall(_NEUTRAL_TEXT_PATTERN.sub(" ", text))]
    claims = [
        claim for claim, pattern in _CLAIM_PATTERNS.items() if any(map(pattern.fullmatch, words))
    ]
    return claims[0] if len(claims) == 1 else None


def _parse_claims(texts: Iterable[str]) -> set[Claim]:
    return {claim for text in texts if (claim := parse_claim(text))}


def _parse_sole_claim(texts: Iterable[str]) -> set[Claim]:
    """Return the claim of one statement's `texts`. If they differ, it has several subjects."""
    claims = _parse_claims(texts)
    return claims if len(claims) == 1 else set()


class ClaimIndex:
    def __init__(self, facts: Facts, get_site_text: Callable[[CallSite], SiteText]) -> None:
        self._facts = facts
        self._get_site_text = get_site_text

    def get_row_claims(self, evaluation: Evaluation) -> set[Claim]:
        """Return the claims of the names of the scored rows, and of the files they come from."""
        if all(map(_is_graph_training_split, evaluation.rows.subsets)):
            return {Claim.TRAINING}  # The mask overrides the name of the loader that it indexes.
        claims = self._get_binding_claims(evaluation.rows)
        for site in (evaluation.site, evaluation.scored_at):
            claims = claims or self._find_innermost_claim(site, lambda text: text.operands)
        return claims | self._get_source_claims(evaluation)

    def get_score_claims(self, evaluation: Evaluation) -> set[Claim]:
        """Return the claims of the score's variable names and printed labels."""
        key = evaluation.site, evaluation.rows
        claims = _parse_claims(self._names_by_score.get(key, ()))
        for site in self._report_sites_by_score.get(key, ()):
            claims |= _parse_sole_claim(self._get_site_text(site).labels)
        if caller := evaluation.site.caller:
            claims |= self._find_innermost_claim(caller, lambda text: text.labels)
        return claims

    def get_bindings(self, rows: RowSet) -> list[RowBinding]:
        """Return the assignments of tables that have exactly `rows`, in execution order."""
        return self._bindings_by_rows.get(rows.subsets, [])

    def _find_innermost_claim(
        self, site: CallSite, select_texts: Callable[[SiteText], Iterable[str]]
    ) -> set[Claim]:
        claims = (
            _parse_sole_claim(select_texts(self._get_site_text(caller)))
            for caller in site.iter_call_stack()
        )
        return next(filter(None, claims), set())

    def _get_binding_claims(self, rows: RowSet) -> set[Claim]:
        """Return the claims of the smallest named tables that contain `rows`."""
        supersets = [named for named in self._claims_by_rows if named.is_superset_of(rows)]
        return {
            claim
            for named in supersets
            if all(
                other.is_superset_of(named) for other in supersets if named.is_superset_of(other)
            )
            for claim in self._claims_by_rows[named]
            # Held-out rows are usually split from a table that is named `train`.
            if claim is not Claim.TRAINING or rows.is_superset_of(named)
        }

    def _get_source_claims(self, evaluation: Evaluation) -> set[Claim]:
        """Return the claims of the paths and split names of sources that are only scored."""
        training_subsets = [
            subset for taint in evaluation.training_taints for subset in taint.rows.subsets
        ]
        claims = set()
        for subset in evaluation.rows.subsets:
            claims |= _parse_claims(_iter_member_names(subset))
            is_split_for_training = subset.partitions and any(
                other.source is subset.source and other.find_disjoint_partitions(subset)
                for other in training_subsets
            )
            if not is_split_for_training:
                claims |= _parse_claims([getattr(subset.source, "part", None) or ""]) or (
                    self._find_innermost_claim(subset.source.site, _get_file_names)
                )
        return claims - {Claim.TRAINING}

    @cached_property
    def _bindings_by_rows(self) -> dict[tuple[RowSubset, ...], list[RowBinding]]:
        bindings = defaultdict(list)
        for binding in self._facts.row_bindings:
            bindings[binding.rows.subsets].append(binding)
        return bindings

    @cached_property
    def _claims_by_rows(self) -> dict[RowSet, set[Claim]]:
        claims = defaultdict(set)
        for binding in self._facts.row_bindings:
            if claim := parse_claim(binding.name):
                claims[RowSet(binding.rows.subsets)].add(claim)
        return claims

    @cached_property
    def _names_by_score(self) -> dict[tuple[CallSite, RowSet], set[str]]:
        names = defaultdict(set)
        for name, scores in self._facts.score_names:
            for score in scores if parse_claim(name) else ():
                names[score.site, score.rows].add(name)
        return names

    @cached_property
    def _report_sites_by_score(self) -> dict[tuple[CallSite, RowSet], set[CallSite]]:
        sites = defaultdict(set)
        for report in self._facts.score_reports:
            sites[report.evaluation.site, report.evaluation.rows].add(report.site)
        return sites


def _get_file_names(text: SiteText) -> Iterator[str]:
    return (label.rstrip("/").rpartition("/")[2] for label in text.labels)


def _is_graph_training_split(subset: RowSubset) -> bool:
    extents = [partition.extent for partition in subset.partitions]
    return GRAPH_SAMPLE in extents and CategorySet("train") in extents


def _iter_member_names(subset: RowSubset) -> Iterator[str]:
    for partition in subset.partitions:
        if partition.kind is PartitionKind.MEMBER and isinstance(partition.extent, CategorySet):
            yield str(partition.extent.value)
