"""The rows that a PyTorch module has been trained on, at each state of its parameters."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from leakguard.runtime.data.tables import Codes, TableView
from leakguard.runtime.watch.sites import BytecodeSite

_FINGERPRINT_VALUE_COUNT = 8
_MIN_COMPACTION_ROWS = 100_000
_MAX_CHANCE_MATCH_RATE = 0.1
_SAMPLE_ROW_COUNT = 64
_MIN_DISTINCT_VALUES = 12
_MIN_ROW_BITS = 64


class TrainingLog:
    """The distinct rows of all training steps. Its size does not grow with the epoch count."""

    def __init__(self) -> None:
        self.step_count = 0
        self._hashes: Codes = np.zeros(0, np.uint64)
        self._counts = np.zeros(0, np.int64)
        self._first_steps = np.zeros(0, np.int64)
        self._new_batches: list[Codes] = []
        self._new_row_count = 0

    def add_batch(self, hashes: Codes) -> None:
        self._new_batches.append(hashes)
        self._new_row_count += len(hashes)
        self.step_count += 1
        if self._new_row_count > max(_MIN_COMPACTION_ROWS, len(self._hashes)):
            self._compact_batches()

    def copy_steps(self, step_count: int) -> TrainingLog:
        """Return a log of the first `step_count` steps."""
        self._compact_batches()
        log, mask = TrainingLog(), self._first_steps < step_count
        log.step_count = step_count
        log._hashes, log._counts = self._hashes[mask], self._counts[mask]
        log._first_steps = self._first_steps[mask]
        return log

    def estimate_epoch(self, step_count: int, scored: Codes, *, has_rare_rows: bool) -> Codes:
        """Return the rows of the first `step_count` steps, each as often as one epoch has it.

        The overlap test needs the training set's own duplicates, which epochs multiply. Complete
        epochs divide every count. Randomly drawn batches do not, so the median count stands for a
        unique row, provided that `has_rare_rows` and that `scored` has few duplicates.
        """
        log = self.copy_steps(step_count)
        epoch_count = float(np.gcd.reduce(log._counts))
        scored_counts = np.unique(scored, return_counts=True)[1]
        collision_rate = scored_counts @ (scored_counts - 1) / len(scored) ** 2
        has_few_duplicates = collision_rate * len(log._hashes) < _MAX_CHANCE_MATCH_RATE
        if epoch_count == 1 and has_rare_rows and has_few_duplicates:
            epoch_count = float(np.median(log._counts))
        return np.repeat(log._hashes, np.maximum(1, (log._counts / epoch_count + 0.25).astype(int)))

    def _compact_batches(self) -> None:
        if not self._new_batches:
            return
        steps = np.arange(self.step_count - len(self._new_batches), self.step_count)
        steps = np.repeat(steps, list(map(len, self._new_batches)))
        self._hashes, first_indices, inverse_indices = np.unique(
            np.concatenate([self._hashes, *self._new_batches]),
            return_index=True,
            return_inverse=True,
        )
        self._first_steps = np.concatenate([self._first_steps, steps])[first_indices]
        weights = np.concatenate([self._counts, np.ones(len(steps))])
        self._counts = np.bincount(inverse_indices, weights).astype(np.int64)
        self._new_batches, self._new_row_count = [], 0


@dataclass(frozen=True, slots=True, eq=False)
class NetworkState:
    """One value of a module's parameters: the result of the first `step_count` steps of `log`."""

    module_name: str
    log: TrainingLog = field(default_factory=TrainingLog)
    step_count: int = 0
    site: BytecodeSite | None = None
    """The forward call of the latest training step."""
    sequence_number: int = field(default_factory=count(-1, -1).__next__)
    """Negative, to differ from that of any `FitRecord`."""


@dataclass(frozen=True, slots=True)
class GradientBatch:
    """The rows of a forward call whose gradients have been computed."""

    hashes: Codes
    site: BytecodeSite
    has_input_gradient: bool


class NetworkTracker:
    """Counts a batch as trained on once a backward pass is followed by a change of parameters.

    So saliency maps and adversarial examples, which update no parameter, are not training.
    """

    def __init__(self, module: Any) -> None:
        parameters = list(module.parameters())
        parameters = [tensor for tensor in parameters if tensor.requires_grad] or parameters
        self.parameters = parameters[:1] + parameters[1:][-2:]
        """The parameters that `fingerprint` samples."""
        self.state = NetworkState(type(module).__name__)
        self.fingerprint: int | None = None
        self.gradient_batches: list[GradientBatch] = []
        self.has_rare_rows = False
        """Whether the first input has so many values that its rows are rarely equal by chance."""

    def measure_input(self, table: TableView) -> None:
        rows = np.unique(table.row_hashes[:_SAMPLE_ROW_COUNT], return_index=True)[1]
        codes = np.sort(table.take_rows(rows).encode_cells(), axis=0)
        distinct_counts = 1 + np.count_nonzero(codes[1:] != codes[:-1], axis=0)
        self.has_rare_rows = bool(
            distinct_counts.max() == len(rows) >= _MIN_DISTINCT_VALUES
            or np.log2(distinct_counts).sum() >= _MIN_ROW_BITS
        )

    def update_state(self, known_states: dict[int, NetworkState]) -> None:
        """Set `state` from the parameters. `known_states` identifies checkpoints and copies."""
        fingerprint = hash(
            tuple(
                tuple(tensor.data.reshape(-1)[:_FINGERPRINT_VALUE_COUNT].tolist())
                for tensor in self.parameters
            )
        )
        if fingerprint == self.fingerprint:
            if self.gradient_batches and self.gradient_batches[-1].has_input_gradient:
                self.gradient_batches.pop()
            return
        batches, self.gradient_batches, self.fingerprint = self.gradient_batches, [], fingerprint
        state = self.state
        if not batches:
            self.state = known_states.get(fingerprint) or NetworkState(state.module_name)
            return
        log = state.log
        if log.step_count != state.step_count:
            log = log.copy_steps(state.step_count)
        for batch in batches:
            log.add_batch(batch.hashes)
        self.state = NetworkState(state.module_name, log, log.step_count, batches[-1].site)
