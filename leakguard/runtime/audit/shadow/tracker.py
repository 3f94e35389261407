"""The state of one instrumented run."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.project import load_catalog
from leakguard.runtime.audit.messages import ObservedLeak, RowIds, RunRequest
from leakguard.runtime.audit.results import Cause
from leakguard.runtime.audit.shadow.reported_scores import ScoreRecorder, has_common_ids
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.sources import SourceRegistry
from leakguard.runtime.audit.shadow.tags import (
    LEARNED_KINDS,
    RuntimeTaint,
    RuntimeTaintKind,
    RuntimeTaintSet,
    ShadowRows,
    TagRegistry,
    filter_taints,
)
from leakguard.runtime.data import containers

USE_PIPELINE_HELP = "move it into a scikit-learn Pipeline and measure that with `leakguard.compare`"

# A training loop learns from thousands of batches at one site. Beyond this limit, they share one
# taint without row ids.
_MAX_TAINTS_PER_SITE = 128


@dataclass(frozen=True)
class ColumnSample:
    """The values of one column for some rows."""

    row_ids: RowIds
    values: NDArray[Any]

    @classmethod
    def from_shadow_rows(cls, rows: ShadowRows) -> ColumnSample:
        return cls(
            rows.held_out.row_ids[: rows.held_out.original_count],
            containers.to_matrix(rows.original_rows),
        )


@dataclass
class RunProfile:
    """The profiling run's observations of the labels and of how the script splits its rows."""

    targets: dict[int, tuple[int, list[ColumnSample]]] = field(default_factory=dict)
    """By site id of a possible score: its confidence rank (0 is certain), and candidate labels."""
    training_labels: list[ColumnSample] = field(default_factory=list)
    computed_columns: dict[int, ColumnSample] = field(default_factory=dict)
    group_split: tuple[InstrumentationSite, ColumnSample] | None = None
    time_split: tuple[InstrumentationSite, RowIds] | None = None
    split_site: InstrumentationSite | None = None
    cutoffs: dict[int, tuple[float, bool]] = field(default_factory=dict)
    sort_columns: list[str] = field(default_factory=list)


class ShadowTracker:
    def __init__(
        self,
        request: RunRequest,
        run_directory: Path,
        track_operation: Callable[[Any], Any],
        has_written_file: Callable[[str], bool],
    ) -> None:
        self.request, self.run_directory = request, run_directory
        self.track_operation = track_operation
        """Executes a `TrackedOperation`, for handlers that decompose one operation into several."""
        self.has_written_file = has_written_file
        """Returns whether this run has written the file at a path."""
        self.tags = TagRegistry()
        self.catalog = load_catalog(request.script)
        self.sources = SourceRegistry(request, self.tags)
        self.score_recorder = ScoreRecorder(self.tags, self.sources)
        self.profile = RunProfile()
        self.notes: set[Cause] = set()
        self.saved_files: dict[str, Any] = {}
        """The `SavedFile` of each file that this run wrote, by path."""
        self.label_dependency_sites: dict[Any, InstrumentationSite] = {}
        """By column name, the site at which the column first depended on the label."""
        self.passive_taints: set[RuntimeTaint] | None = None
        """While tracking is suspended, the taints of the values that the user's callbacks read."""
        self.agreements: dict[RuntimeTaint, ColumnSample] = {}
        """By comparison taint, a value for each shadow row that is higher where it is better."""
        self.sliced_tables: dict[int, tuple[Any, ShadowRows]] = {}
        """By site id, the last table whose first rows were sliced off, and its tag."""
        self.current_loop: Any = None
        self.visit_counts: Counter[Any] = Counter()
        self._taint_cache: dict[Any, RuntimeTaint] = {}

    @property
    def has_permuted_rows(self) -> bool:
        return self.request.mode == "fold"

    @property
    def is_profiling(self) -> bool:
        return self.request.mode == "profiling"

    @contextmanager
    def suspend_tracking(self) -> Iterator[set[RuntimeTaint]]:
        """Run user code untracked, as in a library's callback, and yield the taints it reads."""
        outer_taints, read_taints = self.passive_taints, set[RuntimeTaint]()
        self.passive_taints = read_taints
        try:
            yield read_taints
        finally:
            self.passive_taints = outer_taints

    @contextmanager
    def resume_tracking(self) -> Iterator[None]:
        outer_taints, self.passive_taints = self.passive_taints, None
        try:
            yield
        finally:
            self.passive_taints = outer_taints

    @contextmanager
    def enter_row_loop(self, loop: Any) -> Iterator[None]:
        self.current_loop = loop
        try:
            with self.suspend_tracking() as loop.passive_taints:
                yield
        finally:
            self.current_loop = None

    def create_taint(
        self,
        site: InstrumentationSite,
        kind: RuntimeTaintKind,
        description: str = "",
        row_ids: RowIds | None = None,
        **details: Any,
    ) -> RuntimeTaint:
        """Return the interned taint with these fields."""
        site_key = (site.site_id, kind, description, *details.values())
        if self.visit_counts[site_key] >= _MAX_TAINTS_PER_SITE:
            row_ids = None
        key = (*site_key, None if row_ids is None else hash(row_ids.tobytes()))
        if key not in self._taint_cache:
            self.visit_counts[site_key] += 1
            self._taint_cache[key] = RuntimeTaint(site, kind, description, row_ids, **details)
        return self._taint_cache[key]

    def create_untracked_taint(
        self, site: InstrumentationSite, reason: str, help: str = USE_PIPELINE_HELP
    ) -> RuntimeTaint:
        return self.create_taint(site, "untracked", reason, help=help)

    def add_note(self, site: InstrumentationSite, text: str) -> None:
        if self.has_permuted_rows:
            self.notes.add(Cause(site.location, text))

    def find_leaks(self, taints: RuntimeTaintSet, row_ids: RowIds) -> frozenset[ObservedLeak]:
        """Return a leak for each of `taints` that learned from any of `row_ids`."""
        if not self.request.traces_leaks:
            return frozenset()
        candidates = filter_taints(taints, *LEARNED_KINDS, "duplicates", "filter")
        leaking_taints = {
            taint
            for taint in candidates
            if taint.row_ids is not None and has_common_ids(taint.row_ids, row_ids)
        }
        if (
            filter_taints(leaking_taints, "duplicates")
            and not filter_taints(leaking_taints, "model")
            and not any(map(_has_copies, (row_ids, *_get_learned_row_ids(taints))))
        ):
            # The copies became values, as in imputation by sampling, and not rows.
            leaking_taints -= filter_taints(leaking_taints, "duplicates")
        is_training_score = _is_training_score(filter_taints(leaking_taints, "model"), row_ids)
        if filter_taints(leaking_taints, "duplicates") and not is_training_score:
            # The model saw those rows only because they were duplicated.
            leaking_taints -= filter_taints(leaking_taints, "model")
        return frozenset(
            ObservedLeak(
                Cause(taint.site.location, taint.description),
                taint.kind,
                taint.uses_labels,
                is_training_score and taint.kind == "model",
            )
            for taint in leaking_taints
        )

    def get_time_ranks(self, row_ids: RowIds) -> RowIds:
        """Return the time rank of each of `row_ids`, or the ids if the folds are not ordered."""
        fold_plan = self.request.fold_plan
        if fold_plan is None or not fold_plan.is_ordered:
            return row_ids
        ranks: RowIds = np.full(self.sources[-1].first_id + self.sources[-1].row_count, -1)
        known_mask = fold_plan.row_ids < len(ranks)
        ranks[fold_plan.row_ids[known_mask]] = np.flatnonzero(known_mask)
        return ranks[row_ids]


def _get_learned_row_ids(taints: RuntimeTaintSet) -> list[RowIds]:
    learned_taints = filter_taints(taints, *LEARNED_KINDS)
    return [taint.row_ids for taint in learned_taints if taint.row_ids is not None]


def _has_copies(row_ids: RowIds) -> bool:
    """Return whether `row_ids` has a repeated or a synthetic row."""
    return bool((row_ids < 0).any()) or len(np.unique(row_ids)) < len(row_ids)


def _is_training_score(model_taints: RuntimeTaintSet, row_ids: RowIds) -> bool:
    """Return whether `row_ids` are the training rows of the models, before or after resampling."""
    if not (id_sets := _get_learned_row_ids(model_taints)):
        return False
    training_ids = np.concatenate(id_sets)
    if _has_copies(row_ids):
        return np.array_equal(np.sort(row_ids), np.sort(training_ids))
    return np.array_equal(np.sort(row_ids), np.unique(training_ids[training_ids >= 0]))
