"""The observations from one part of a run: a test, a fixture or a `with` block."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from leakguard.runtime.data.collisions import CollisionProbabilities
from leakguard.runtime.watch.classification import WatchEvaluation
from leakguard.runtime.watch.fits import FitRecord, RowTaint
from leakguard.runtime.watch.network_history import NetworkState, NetworkTracker
from leakguard.runtime.watch.outputs import TransformOutput
from leakguard.runtime.watch.predictions import ObservedPrediction
from leakguard.runtime.watch.sites import BytecodeSite

_MAX_OUTPUTS = 64
_MAX_OUTPUTS_PER_SITE = 4
_MAX_PREDICTIONS = 4096
_MAX_PREDICTED_ROWS = 5_000_000


@dataclass(frozen=True, slots=True)
class ObservedBestCandidate:
    """A search's best parameters, which user code has read and may pass to another model."""

    taint: RowTaint
    parameters: Mapping[str, object]


class Recording:
    def __init__(self, inherited: Iterable[Recording] = ()) -> None:
        self.outputs: list[TransformOutput] = []
        self.predictions: deque[ObservedPrediction] = deque()
        self.best_candidates: dict[BytecodeSite, ObservedBestCandidate] = {}
        self.copied_fits: dict[int, FitRecord] = {}
        """By fingerprint, the fits of the estimators that were pickled or copied."""
        self.collision_probabilities = CollisionProbabilities()
        self.fit_count = 0
        self.assertion_count = 0
        self.evaluations: list[WatchEvaluation] = []
        self.inner_evaluations: list[WatchEvaluation] = []
        """The evaluations made inside an estimator's `fit`, possibly for tuning."""
        self.threshold_selections: dict[tuple[BytecodeSite, int], WatchEvaluation] = {}
        """By metric site and row checksum, the scores that select a threshold."""
        self.deferred_predictions: dict[ObservedPrediction, None] = {}
        """The scored predictions that are not yet in `evaluations`."""
        self.network_trackers: dict[NetworkTracker, None] = {}
        self.network_states: dict[int, NetworkState] = {}
        """By fingerprint, the states that a checkpoint or a copy of a module may have."""
        self.first_fit_by_checksum: dict[int, int] = {}
        """By checksum of the scored rows, the `fit_id` of the first model scored on them."""
        self.unobserved_calls: dict[tuple[BytecodeSite, str], None] = {}
        self._predicted_row_count = 0
        for recording in inherited:
            self.inherit_state(recording)

    def inherit_state(self, other: Recording) -> None:
        """Inherit the outputs, predictions and other state of `other`, but not its evaluations."""
        self.outputs = list(dict.fromkeys([*self.outputs, *other.outputs]))[-_MAX_OUTPUTS:]
        existing = set(self.predictions)
        for prediction in other.predictions:
            if prediction not in existing:
                self.add_prediction(prediction)
        self.copied_fits |= other.copied_fits
        self.network_trackers |= other.network_trackers
        self.network_states |= other.network_states
        self.best_candidates |= other.best_candidates
        self.collision_probabilities.merge_probabilities(other.collision_probabilities)

    def add_output(self, output: TransformOutput) -> None:
        """Add `output`. Each site has its own limit, so a loop evicts only its own outputs."""
        site = output.site
        site_outputs = [
            stored
            for stored in self.outputs
            if stored.site.offset == site.offset and stored.site == site
        ]
        if len(site_outputs) >= _MAX_OUTPUTS_PER_SITE:
            self.outputs.remove(site_outputs[0])
        self.outputs = [*self.outputs[1 - _MAX_OUTPUTS :], output]

    def add_prediction(self, prediction: ObservedPrediction) -> None:
        self.predictions.append(prediction)
        self._predicted_row_count += len(prediction.rows)
        while len(self.predictions) > _MAX_PREDICTIONS or (
            self._predicted_row_count > _MAX_PREDICTED_ROWS and len(self.predictions) > 16
        ):
            self._predicted_row_count -= len(self.predictions.popleft().rows)

    def add_unobserved_call(self, site: BytecodeSite, reason: str) -> None:
        self.unobserved_calls[site, reason] = None
