"""Row sources: splits each table that enters the script into real rows and a shadow value."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakguard.runtime.audit.messages import LabelOrigins, RowIds, RunRequest
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    HeldOutRows,
    ShadowRows,
    TagRegistry,
)
from leakguard.runtime.data import containers

MIN_SOURCE_ROWS = 20
"""A shorter sequence is treated as a list of parameters, not as data."""

# If a source has no held-out rows, its shadow value is a sample of its real rows, which shows where
# held-out rows would flow.
_MAX_PROFILED_ROWS = 1000
_MAX_PLACEHOLDER_ROWS = 40


@dataclass(eq=False)
class RowSource:
    """A set of tables whose rows describe the same samples, such as `X` and `y`."""

    site: InstrumentationSite
    first_id: int
    row_count: int
    training_indices: RowIds
    held_out_indices: RowIds
    """Like `training_indices`, these are indices within the source, not row ids."""
    is_split: bool
    signatures: dict[Any, int] = field(default_factory=dict)
    tables: list[tuple[str, Any]] = field(default_factory=list)
    """In a profiling run, the variable name and a copy of each table as it was registered."""
    label_source_indices: RowIds | None = None

    @property
    def row_ids(self) -> RowIds:
        return np.arange(self.first_id, self.first_id + self.row_count)

    @property
    def is_square(self) -> bool:
        return any(self.row_count in shape[1:] for shape, _ in self.signatures)

    def create_shadow_rows(self, shadow: Any = None) -> ShadowRows:
        row_ids = self.first_id + self.held_out_indices
        held_out = HeldOutRows(
            np.concatenate([row_ids, row_ids + PERMUTED_ID_OFFSET]),
            len(self.training_indices) / max(len(row_ids), 1),
        )
        return ShadowRows(frozenset(), shadow, held_out, self.first_id + self.training_indices)


def compute_checksum(values: NDArray[Any]) -> int:
    if values.dtype == object:
        return zlib.crc32("\0".join(map(str, values.flat)).encode(errors="replace"))
    return zlib.crc32(values.tobytes())


class SourceRegistry(list[RowSource]):
    def __init__(self, request: RunRequest, tags: TagRegistry) -> None:
        super().__init__()
        self._request, self._tags = request, tags
        self.label_origins = (
            request.fold_plan.label_origins if request.fold_plan else LabelOrigins()
        )
        self.labels_by_id: dict[int, Any] = {}
        """The encoded label of each original and label-permuted held-out row, by row id."""

    def register_table(
        self, table: Any, site: InstrumentationSite, name: str = "", source: RowSource | None = None
    ) -> Any:
        """Tag `table` with its shadow value, and return the table for the script to use."""
        shape = containers.get_shape(table)
        signature = shape, tuple(table.columns) if containers.is_dataframe(table) else None
        checksum = (
            0
            if source
            else zlib.crc32(repr(containers.take_and_renumber(table, range(5))).encode())
        )
        source = (
            source
            or self._find_matching_source(shape[0], signature, checksum)
            or self.add_source(shape[0], site)
        )
        source.signatures.setdefault(signature, checksum)
        if self._request.mode == "profiling":
            source.tables.append((name, containers.copy_container(table)))
        label_columns = self._find_label_columns(table)
        if self._request.mode == "shuffle":
            table = self.shuffle_labels(table, label_columns)
        original_rows = permuted_rows = containers.take_and_renumber(table, source.held_out_indices)
        for index, values in label_columns.items():
            label_source_indices = self._assign_label_sources(source, values)
            permuted_rows = containers.replace_cells(
                permuted_rows,
                np.ones(len(label_source_indices), bool),
                index,
                values[label_source_indices],
            )
        real_table = (
            containers.take_and_renumber(table, source.training_indices)
            if source.is_split
            else table
        )
        return self._tags.set_tag(
            real_table,
            source.create_shadow_rows(containers.concatenate_rows([original_rows, permuted_rows])),
        )

    def add_source(self, row_count: int, site: InstrumentationSite) -> RowSource:
        first_id = self[-1].first_id + self[-1].row_count if self else 0
        training_indices, held_out_indices = (
            np.sort(row_ids[(row_ids >= first_id) & (row_ids < first_id + row_count)]) - first_id
            for row_ids in self._request.fold or (np.arange(0), np.arange(0))
        )
        is_split = self._request.fold is not None and bool(
            len(held_out_indices) or len(training_indices)
        )
        if not is_split:
            sample_size = min(
                row_count,
                _MAX_PROFILED_ROWS if self._request.mode == "profiling" else _MAX_PLACEHOLDER_ROWS,
            )
            training_indices = np.arange(row_count)
            held_out_indices = np.sort(
                np.random.Generator(np.random.PCG64(0)).permutation(row_count)[:sample_size]
            )
        self.append(
            RowSource(site, first_id, row_count, training_indices, held_out_indices, is_split)
        )
        return self[-1]

    def _find_matching_source(
        self, row_count: int, signature: Any, checksum: int
    ) -> RowSource | None:
        """Return the source with `row_count` rows that a new table belongs to, or None.

        Tables of equal length share a source, unless they have the same `signature` (shape and
        columns) but a different `checksum`.
        """
        candidates = (source for source in self if source.row_count == row_count)
        return next(
            (
                source
                for source in candidates
                if source.signatures.get(signature, checksum) == checksum
            ),
            None,
        )

    def get_source_indices(self, row_ids: RowIds) -> RowIds:
        """Return the index of the source of each of `row_ids`, or -1 for a synthetic row."""
        first_ids = [source.first_id for source in self]
        return np.where(
            row_ids < 0,
            -1,
            np.searchsorted(first_ids, row_ids % PERMUTED_ID_OFFSET, side="right") - 1,
        )

    def find_by_row_ids(self, row_ids: RowIds) -> RowSource | None:
        """Return the source whose real rows are exactly `row_ids`, in order, or None."""
        candidates = (source for source in self if len(source.training_indices) == len(row_ids))
        return next(
            (
                source
                for source in candidates
                if np.array_equal(source.first_id + source.training_indices, row_ids)
            ),
            None,
        )

    def find_by_row_count(self, number: object) -> RowSource | None:
        """Return the source whose total row count is `number`, as hard-coded in the script."""
        if type(number) is not int:
            return None
        return next(
            (source for source in self if source.row_count == number and not source.is_square), None
        )

    def compute_training_fraction(self, row_ids: RowIds) -> float:
        """Return the number of `row_ids` as a fraction of their number in a run on all rows."""
        source_fractions = np.array(
            [*(len(source.training_indices) / source.row_count for source in self), np.nan]
        )
        row_fractions = source_fractions[self.get_source_indices(row_ids[row_ids >= 0])]
        return float(len(row_fractions) / (1 / row_fractions).sum()) if len(row_fractions) else 1.0

    def _find_label_columns(self, table: Any) -> dict[int, NDArray[Any]]:
        indices = {index for index, _ in self.label_origins.column_keys}
        if not indices:
            return {}
        return {
            index: values
            for index, (_, values) in zip(
                range(max(indices) + 1), containers.iter_columns(table), strict=False
            )
            if index in indices
            and (index, compute_checksum(values)) in self.label_origins.column_keys
        }

    def _assign_label_sources(self, source: RowSource, values: NDArray[Any]) -> RowIds:
        if source.label_source_indices is None:
            labels = containers.encode_values(values)
            pool = (
                source.held_out_indices
                if len(set(labels[source.held_out_indices])) > 1
                else np.arange(len(labels))
            )
            source.label_source_indices = pool[
                sample_different_labels(labels[source.held_out_indices], labels[pool])
            ]
            label_indices = np.concatenate([source.held_out_indices, source.label_source_indices])
            self.labels_by_id.update(
                zip(
                    source.create_shadow_rows().held_out.row_ids.tolist(),
                    labels[label_indices],
                    strict=True,
                )
            )
        return source.label_source_indices

    def shuffle_labels(self, table: Any, label_columns: dict[int, NDArray[Any]]) -> Any:
        for index, values in label_columns.items():
            generator = np.random.Generator(np.random.PCG64(self._request.seed))
            order = generator.permutation(len(values))
            table = containers.replace_cells(
                table, np.ones(len(values), bool), index, values[order]
            )
        return table

    def permute_labels(self, rows: ShadowRows) -> ShadowRows:
        """Return the computed labels `rows` with a different label in each label-permuted row."""
        values = containers.to_vector(rows.shadow_value)
        _, permuted_indices = rows.held_out.pair_indices
        labels = containers.encode_values(values[: rows.held_out.original_count])
        label_source_indices = sample_different_labels(
            labels[rows.held_out.pair_indices[0]], labels
        )
        permuted_mask = np.isin(np.arange(len(values)), permuted_indices)
        shadow = containers.replace_cells(
            rows.shadow_value, permuted_mask, 0, values[label_source_indices]
        )
        new_labels = containers.encode_values(containers.to_vector(shadow))
        self.labels_by_id.update(zip(rows.held_out.row_ids.tolist(), new_labels, strict=True))
        return replace(rows, shadow_value=shadow)


def sample_different_labels(labels: RowIds, pool: RowIds) -> RowIds:
    """Return, for each of `labels`, the index of a different label in `pool`, if there is one."""
    order = np.argsort(pool, kind="stable")
    low, high = (np.searchsorted(pool[order], labels, side) for side in ("left", "right"))
    choice_counts = np.maximum(len(pool) - (high - low), 1)
    offsets = np.random.Generator(np.random.PCG64(0)).integers(choice_counts)
    return np.asarray(
        order[np.where(offsets < low, offsets, offsets + high - low) % max(len(pool), 1)]
    )
