"""Records the scores that the script reports. The shadow value of each is its honest score."""

import math
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakguard.runtime.audit.messages import ObservedLeak, ReportedScore, RowIds
from leakguard.runtime.audit.results import Cause, Refusal
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.sources import MIN_SOURCE_ROWS, SourceRegistry
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowScores,
    TagRegistry,
    ValueTag,
    filter_taints,
)
from leakguard.runtime.data import containers

NUMBER_PATTERN = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
CONFUSION_MATRIX_METRIC = "confusion matrix"

_UNTRACKED_METRIC = "value"
_MAX_CELLS = 200
_MAX_METADATA_ENTRIES = 100_000
_MAX_COMPUTED_SCORES_PER_SITE = 200
_MAX_CAPTION_SEARCH_BYTES = 20_000
_RELATIVE_TOLERANCE = 1e-11


def has_common_ids(left: RowIds, right: RowIds) -> bool:
    return bool(np.isin(right[right >= 0], left).any())


def find_matching_numbers(value: float, text: str) -> Iterator[str]:
    """Yield the numbers in `text` that equal `value` after rounding, or as a percentage."""
    for token in NUMBER_PATTERN.findall(text):
        mantissa, _, exponent = token.partition("e")
        decimals = len(mantissa.partition(".")[2])
        step = float(f"1e{int(exponent or 0) - decimals}")
        candidates = (value, 100 * value) if "." in token or abs(value) > 1 else (100 * value,)
        if any(abs(float(token) - candidate) <= 0.5001 * step for candidate in candidates):
            yield token


@dataclass(frozen=True)
class _ScoreRecord:
    reported_score: ReportedScore
    output_offset: int
    score_metadata: ScoreMetadata
    taints: RuntimeTaintSet


class ScoreRecorder:
    def __init__(self, tags: TagRegistry, sources: SourceRegistry) -> None:
        self._tags, self._sources = tags, sources
        self.records: list[_ScoreRecord] = []
        self.output_site_ids: set[int] = set()
        self.predicted_row_counts: Counter[int] = Counter()
        """By site id, the number of untracked rows that a model has predicted."""
        self._metadata_by_shadow: dict[tuple[float, float], ScoreMetadata] = {}
        self._computed_scores: dict[int, list[tuple[Any, AggregateTag]]] = defaultdict(list)
        self._selection_row_ids: dict[InstrumentationSite, list[RowIds]] = {}

    def record_cell_metadata(self, shadow_scores: ShadowScores, metadata: ScoreMetadata) -> None:
        """Remember the `metadata` of one score, because a table of scores has only one tag."""
        if len(self._metadata_by_shadow) < _MAX_METADATA_ENTRIES:
            self._metadata_by_shadow[float(shadow_scores[0]), float(shadow_scores[1])] = metadata

    def record_computed_score(self, result: Any) -> None:
        """Remember the scores in `result`, so that they are measured even if never output."""
        for value, tag in self._tags.find_tagged_values([result]):
            if isinstance(tag, AggregateTag) and tag.score_metadata:
                scores = self._computed_scores[tag.score_metadata.site.site_id]
                if len(scores) < _MAX_COMPUTED_SCORES_PER_SITE:
                    scores.append((value, tag))

    def record_model_selection(
        self, site: InstrumentationSite, metadata_list: list[ScoreMetadata]
    ) -> None:
        known_id_sets = self._selection_row_ids.setdefault(site, [])
        known_id_sets += [
            metadata.row_ids
            for metadata in metadata_list
            if not any(metadata.row_ids is row_ids for row_ids in known_id_sets)
        ]

    def record_output(self, site: InstrumentationSite, values: Any) -> None:
        self.output_site_ids.add(site.site_id)
        for slot, (value, tag) in enumerate(self._tags.find_tagged_values(values)):
            if (
                isinstance(tag, AggregateTag)
                and tag.score_metadata
                and not tag.has_taint("dispersion")
            ):
                self.record_score(site, str(slot), value, tag)
            elif (
                (isinstance(value, float) or (containers.is_tensor(value) and not value.shape))
                and tag.has_taint("untracked")
                and tag.has_taint("prediction")
            ):
                self._record_untracked_score(site, str(slot), value, tag)

    def record_score(
        self, site: InstrumentationSite, slot: str, value: Any, tag: AggregateTag
    ) -> None:
        self.output_site_ids.add(site.site_id)
        self.records += [
            _ScoreRecord(score, _get_output_size(), metadata, tag.taints)
            for score, metadata in self._iter_scores(site, slot, value, tag)
        ]

    def _iter_scores(
        self, site: InstrumentationSite, slot: str, value: Any, tag: AggregateTag
    ) -> Iterator[tuple[ReportedScore, ScoreMetadata]]:
        assert tag.score_metadata
        steps = filter_taints(tag.taints, "prediction", "comparison")
        sites = {site, tag.score_metadata.attribute_site or site, *(taint.site for taint in steps)}
        source_locations = frozenset(step.location for step in sites)
        fit_locations = frozenset(
            taint.site.location for taint in filter_taints(tag.taints, "model")
        )
        for index, number, shadow_scores, metadata in _iter_score_cells(
            value, tag.shadow_scores, tag.score_metadata
        ):
            if shadow_scores is not None:
                metadata = self._metadata_by_shadow.get(shadow_scores[:2], metadata)
            score = ReportedScore(
                (site.site_id, metadata.cell_name or f"{slot}:{index}"),
                site.location,
                metadata.site.location,
                metadata.cell_name or metadata.metric,
                number,
                model=metadata.model or _get_model_name(tag.taints),
                row_ids=metadata.row_ids,
                fit_key=_get_fit_key(metadata, tag.taints),
                source_locations=source_locations,
                fit_locations=fit_locations,
            )
            if classified := self._classify_score(score, shadow_scores, metadata, tag.taints):
                yield classified, metadata

    def _record_untracked_score(
        self, site: InstrumentationSite, slot: str, value: float, tag: ValueTag
    ) -> None:
        prediction = min(
            filter_taints(tag.taints, "prediction"), key=lambda taint: taint.site.site_id
        )
        metadata = ScoreMetadata(prediction.site, _UNTRACKED_METRIC, np.arange(0))
        self.record_score(site, slot, value, AggregateTag(tag.taints, None, metadata))

    def _classify_score(
        self,
        score: ReportedScore,
        shadow_scores: ShadowScores | None,
        metadata: ScoreMetadata,
        taints: RuntimeTaintSet,
    ) -> ReportedScore | None:
        """Return `score` with its shadow score or a refusal, or None if it is not a score."""
        if untracked_taints := filter_taints(taints, "untracked"):
            first_taint = min(untracked_taints, key=lambda taint: taint.site.location.sort_key)
            return replace(
                score,
                refusal=Refusal(
                    first_taint.site.location, first_taint.description, first_taint.help
                ),
            )
        if shadow_scores is None or not all(map(math.isfinite, (score.value, *shadow_scores))):
            reason = f"the {metadata.metric} is undefined on the rows of one outer fold"
            return replace(score, refusal=Refusal(score.scored_at, reason, "lower --folds"))
        shadow_score, improved, doubled = shadow_scores
        if abs(improved - shadow_score) <= _RELATIVE_TOLERANCE * abs(shadow_score):
            return None
        if (
            shadow_score
            and doubled / shadow_score > 0
            and abs(growth_exponent := math.log2(doubled / shadow_score)) > 0.25
        ):
            # The score is a total, or has a hard-coded denominator, so scale it to all the rows.
            training_fraction = self._sources.compute_training_fraction(metadata.row_ids)
            shadow_score /= training_fraction**growth_exponent
            score = replace(score, is_total=True)
        return replace(
            score,
            shadow_score=shadow_score,
            higher_is_better=improved > shadow_scores.held_out if metadata.has_direction else None,
            leaks=metadata.leaks | self._find_selection_leaks(metadata.row_ids),
        )

    def _find_selection_leaks(self, row_ids: RowIds) -> frozenset[ObservedLeak]:
        reason = "the best candidate is selected by a score on the reported rows"
        return frozenset(
            ObservedLeak(Cause(site.location, reason), "model_selection", True)
            for site, id_sets in self._selection_row_ids.items()
            if any(has_common_ids(selection_ids, row_ids) for selection_ids in id_sets[:16])
        )

    def get_reported_scores(self, output: str) -> tuple[ReportedScore, ...]:
        """Return the scores that reach no output, followed by those that do."""
        output_bytes = output.encode()
        return self._get_unreported_scores() + tuple(
            replace(record.reported_score, caption=_find_caption(record, output_bytes))
            for record in self.records
            if not self._is_example_prediction(record)
        )

    def _is_example_prediction(self, record: _ScoreRecord) -> bool:
        """Return whether an untracked number comes from predictions for too few rows to score."""
        predictions = filter_taints(record.taints, "prediction")
        row_counts = [self.predicted_row_counts[taint.site.site_id] for taint in predictions]
        is_untracked_number = record.score_metadata.metric == _UNTRACKED_METRIC
        return is_untracked_number and all(0 < count < MIN_SOURCE_ROWS for count in row_counts)

    def _get_unreported_scores(self) -> tuple[ReportedScore, ...]:
        """Return the mean score of each site and metric that no reported score comes from."""
        reported_site_ids = {record.score_metadata.site.site_id for record in self.records}
        scores_by_key = defaultdict(list)
        for site_id in sorted(self._computed_scores.keys() - reported_site_ids):
            for value, tag in self._computed_scores[site_id]:
                assert tag.score_metadata
                for score, _ in self._iter_scores(tag.score_metadata.site, "", value, tag):
                    scores_by_key[site_id, f"unreported {score.metric}"].append(score)
        return tuple(
            replace(_average_scores(scores), key=key, is_output=False)
            for key, scores in scores_by_key.items()
        )


def _average_scores(scores: list[ReportedScore]) -> ReportedScore:
    if refused_score := next((score for score in scores if score.refusal), None):
        return refused_score
    return replace(
        scores[0],
        value=float(np.mean([score.value for score in scores])),
        shadow_score=float(np.mean(np.array([score.shadow_score for score in scores]))),
        leaks=frozenset().union(*(score.leaks for score in scores)),
    )


def _get_fit_key(metadata: ScoreMetadata, taints: RuntimeTaintSet) -> frozenset[tuple[int, str]]:
    """Identify a model by its fits, or by the site that both fits and scores it."""
    fits = {(taint.site.site_id, taint.description) for taint in filter_taints(taints, "model")}
    if not fits and not filter_taints(taints, "prediction"):
        fits = {(metadata.site.site_id, metadata.model)}
    predictions = () if fits else filter_taints(taints, "prediction")
    return frozenset(fits).union((taint.site.site_id, taint.description) for taint in predictions)


def _get_model_name(taints: RuntimeTaintSet) -> str:
    """Return the name of the last model that predicted, which is the outer one in a stack."""
    predictions = [taint for taint in filter_taints(taints, "prediction") if taint.description]
    last_site_id = max((taint.site.site_id for taint in predictions), default=None)
    names = {taint.description for taint in predictions if taint.site.site_id == last_site_id}
    return names.pop() if len(names) == 1 else ""


def _find_caption(record: _ScoreRecord, output: bytes) -> str:
    start = output.rfind(b"\n", 0, record.output_offset) + 1
    lines = output[start : start + _MAX_CAPTION_SEARCH_BYTES].decode(errors="replace").splitlines()
    matching_lines = (
        line for line in lines if any(find_matching_numbers(record.reported_score.value, line))
    )
    return " ".join(next(matching_lines, "").split())


def _get_output_size() -> int:
    if sys.__stdout__ and not sys.__stdout__.closed:
        sys.__stdout__.flush()
    return os.fstat(1).st_size


def _iter_score_cells(
    value: Any, shadow_scores: ShadowScores | None, metadata: ScoreMetadata
) -> Iterator[tuple[str, float, ShadowScores | None, ScoreMetadata]]:
    """Yield the key, value, shadow scores and metadata of each possible score in `value`."""
    values = [containers.from_tensor(item) for item in (value, *(shadow_scores or ()))]
    if metadata.metric == CONFUSION_MATRIX_METRIC and len(containers.get_shape(value)) == 2:
        values = [np.trace(array) / np.sum(array) for array in map(np.asarray, values)]
        metadata = replace(metadata, metric="accuracy")
    elif metadata.is_per_fold and len(containers.get_shape(value)) == 1:
        values = [np.mean(array) for array in values]
    elif metadata.metric.endswith("curve") and containers.get_shape(value):
        return
    if metadata.metric == CONFUSION_MATRIX_METRIC:
        metadata = replace(metadata, metric="score")
    real_cells, *shadow_cells = (np.asarray(array, dtype=object).ravel() for array in values)
    if len(real_cells) <= _MAX_CELLS and all(
        len(array) == len(real_cells) for array in shadow_cells
    ):
        for index, number in enumerate(real_cells):
            if isinstance(number, float | np.floating):
                cell_scores = (
                    ShadowScores(*(float(array[index]) for array in shadow_cells))
                    if shadow_cells
                    else None
                )
                yield str(index), float(number), cell_scores, metadata
