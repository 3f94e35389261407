"""Finds the split point: where inline data is complete and nothing has yet learned from it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakguard.catalog.methods import is_fit_method
from leakguard.model.findings import Location
from leakguard.runtime.audit.handlers import expressions, forecasts
from leakguard.runtime.audit.messages import SplitPoint
from leakguard.runtime.audit.shadow.operation import TrackedOperation
from leakguard.runtime.audit.shadow.sources import MIN_SOURCE_ROWS
from leakguard.runtime.audit.shadow.tracker import ShadowTracker
from leakguard.runtime.data import containers

_LOADER_KINDS = frozenset({"source", "archive", "bundled"})
_LEARNING_KINDS = frozenset(
    {"split", "cross_validate", "cross_predict", "metric", "group", "lag", "fit_transform", "bins"}
    | {"dataset", "association", "batches"}
)
_LEARNING_METHODS = frozenset({"split", "rolling", "ewm", "expanding", "pct_change"})
_IGNORED_OPERATIONS = frozenset(
    {"len", "shape", "size", "ndim", "dtype", "dtypes", "columns", "print", "append", "extend"}
    | {"loc", "iloc", "at", "iat", "str", "dt", "cat", "__setattr__", "insert", "head", "info"}
)


class SplitSearchFinished(BaseException):
    """The signal to end the run. A `BaseException`, so that `except Exception` cannot catch it."""


@dataclass(frozen=True)
class _SplitCandidate:
    split_point: SplitPoint
    location: Location
    preceding_location_count: int
    """The number of distinct locations that had executed before this candidate."""
    is_single_row: bool = False
    is_row_selection: bool = False

    def is_invalidated_by_draw(self, size: int) -> bool:
        """Return whether a later random draw of `size` rows shows that the data was incomplete.

        It does not if this candidate selects a subset of the rows: noise added to a subset creates
        near-duplicates, not new data.
        """
        return self.is_single_row or (
            self.split_point.row_count == size and not self.is_row_selection
        )


class SplitPointSearch:
    """An observer of operations that finds where data generation ends.

    A fit, a split or a per-column statistic always ends it. A scalar statistic, or a selection or
    reordering of rows, ends it only if no more data is drawn afterwards.
    """

    def __init__(self, tracker: ShadowTracker) -> None:
        self._tags = tracker.tags
        self._visit_counts: Counter[int] = Counter()
        self._candidates: list[_SplitCandidate] = []
        self._table_lengths: set[int] = set()
        self._visited_locations: dict[Location, None] = {}
        self._root_tables: dict[int, tuple[Any, frozenset[int]]] = {}
        self._current_line: tuple[object, ...] = ()
        self._line_start = (0, 0)
        self._has_loaded_data = self._is_writing = False

    def get_split_point(self) -> SplitPoint | None:
        candidate = self._find_first_candidate()
        return candidate.split_point if candidate else None

    def get_locations_before_split(self) -> frozenset[Location]:
        candidate = self._find_first_candidate()
        if candidate is None:
            return frozenset()
        earlier_locations = list(self._visited_locations)[: candidate.preceding_location_count]
        return frozenset(
            location
            for location in earlier_locations
            if location.sort_key[:3] != candidate.location.sort_key[:3]
        )

    def _find_first_candidate(self) -> _SplitCandidate | None:
        candidates = (
            candidate
            for candidate in self._candidates
            if candidate.split_point.row_count in self._table_lengths
        )
        return None if self._has_loaded_data else next(candidates, None)

    def expect_write(self) -> None:
        self._is_writing = True

    def observe_operation(self, operation: TrackedOperation) -> Any:
        self._visit_counts[operation.site.site_id] += 1
        if operation.site.location.sort_key[:3] != self._current_line:
            # Split at the start of a line, or its intermediate values would keep all their rows.
            self._current_line = operation.site.location.sort_key[:3]
            self._line_start = operation.site.site_id, self._visit_counts[operation.site.site_id]
        preceding_location_count = len(self._visited_locations)
        self._visited_locations[operation.site.location] = None
        tables = _find_tables([*operation.args, *operation.kwargs.values()])
        self._table_lengths |= {
            containers.get_table_length(table) for table in tables if _is_feature_table(table)
        }
        is_learning = (
            operation.kind in _LEARNING_KINDS
            or operation.name in _LEARNING_METHODS
            or is_fit_method(operation.name)
        )
        row_count = containers.get_table_length(tables[0]) if tables else 0
        candidate = _SplitCandidate(
            SplitPoint(*self._line_start, row_count),
            operation.site.location,
            preceding_location_count,
        )
        if forecasts.is_forecaster_class(operation.function) and tables:
            # A series is data even though it has one column, and so is the one it was sliced from.
            self._table_lengths |= {
                earlier.split_point.row_count
                for earlier in self._candidates
                if earlier.is_row_selection
            }
            is_learning = True
        if is_learning and tables:
            self._table_lengths.add(row_count)
            self._finish_search(candidate)
        result = operation.function(*operation.args, **operation.kwargs)
        if operation.kind in _LOADER_KINDS and _find_tables([result]):
            self._has_loaded_data = True
            raise SplitSearchFinished
        if operation.kind in ("random", "draw") and not (operation.name == "choice" and tables):
            self._discard_candidates(
                lambda earlier: earlier.is_invalidated_by_draw(containers.get_table_length(result))
            )
        elif operation.name == "__setitem__":
            self._is_writing = False
            self._discard_candidates(
                lambda earlier: (
                    earlier.location.line == operation.site.location.line
                    and earlier.split_point.site_id in self._row_read_site_ids
                )
            )
        elif tables and operation.name not in _IGNORED_OPERATIONS and not self._is_writing:
            self._classify_operation(operation, candidate, tables, result)
        self._record_lineage(tables, result)
        return result

    @property
    def _row_read_site_ids(self) -> set[int]:
        return {
            candidate.split_point.site_id
            for candidate in self._candidates
            if candidate.is_single_row or candidate.is_row_selection
        }

    def _classify_operation(
        self,
        operation: TrackedOperation,
        candidate: _SplitCandidate,
        tables: list[Any],
        result: Any,
    ) -> None:
        row_count = candidate.split_point.row_count
        if (
            operation.name == "__getitem__"
            and not _find_tables(operation.args[:1])
            and containers.get_table_length(result) == row_count
        ):
            return
        if operation.name == "__getitem__" and _is_row_selection(operation):
            # A longer result broadcasts values to more rows, which is still data generation.
            if containers.get_table_length(result) <= row_count:
                is_single_row = len(containers.get_shape(result)) < len(
                    containers.get_shape(tables[0])
                )
                is_subset = not is_single_row and containers.get_table_length(result) < row_count
                self._candidates.append(
                    replace(candidate, is_single_row=is_single_row, is_row_selection=is_subset)
                )
        elif _can_add_rows(operation) and row_count not in containers.get_shape(result):
            roots = [self._get_root_ids(table) for table in tables]
            if sum(map(len, roots)) > len(frozenset().union(*roots)):
                # Some inputs derive from the same table, so the result duplicates rows.
                self._candidates.append(candidate)
        elif (
            row_count not in containers.get_shape(result)
            or operation.name == "__loop__"
            or any(map(expressions.is_expression, (*operation.args, *operation.kwargs.values())))
            or operation.kind in ("sample", "shuffle", "sort")
        ):
            if operation.name != "permutation" and not isinstance(tables[0], range):
                self._candidates.append(candidate)
            if (
                containers.get_shape(result)
                and operation.kind == "statistic"
                and _is_feature_table(tables[0])
            ):
                self._finish_search(candidate)

    def _finish_search(self, candidate: _SplitCandidate) -> None:
        self._candidates.append(candidate)
        raise SplitSearchFinished

    def _discard_candidates(self, is_invalidated: Any) -> None:
        self._candidates = [
            candidate for candidate in self._candidates if not is_invalidated(candidate)
        ]

    def _get_root_ids(self, table: Any) -> frozenset[int]:
        return self._root_tables.setdefault(id(table), (table, frozenset({id(table)})))[1]

    def _record_lineage(self, tables: list[Any], result: Any) -> None:
        parents = [
            self._get_root_ids(table)
            for table in tables
            if containers.get_table_length(table) == containers.get_table_length(result)
        ]
        if parents:
            self._root_tables[id(result)] = result, frozenset().union(*parents)


def _can_add_rows(operation: TrackedOperation) -> bool:
    is_list_concatenation = operation.name in ("__add__", "__iadd__", "__mul__") and isinstance(
        operation.first_argument, list
    )
    return is_list_concatenation or operation.kind in ("stack", "beside", "repeat", "table")


def _is_row_selection(operation: TrackedOperation) -> bool:
    owner, key = operation.args
    row_key = key[0] if isinstance(key, tuple) else key
    if containers.is_dataframe(owner):
        return isinstance(row_key, slice) or containers.is_mask(row_key)
    return not (
        row_key is None or row_key is ... or (isinstance(row_key, slice) and row_key == slice(None))
    )


def _is_feature_table(table: Any) -> bool:
    if isinstance(table, list):
        if isinstance(table[0], list) and all(isinstance(cell, str) for cell in table[0]):
            return False  # The raw lines of a file, perhaps with its header.
        return isinstance(table[0], list | dict | tuple | np.ndarray) or " " in str(table[0])
    return len(containers.get_shape(table)) > 1


def _find_tables(values: Any, depth: int = 2) -> list[Any]:
    tables = []
    for value in values:
        value = containers.unwrap_indexer(value)
        if containers.get_table_length(value) >= MIN_SOURCE_ROWS and not isinstance(value, range):
            tables.append(value)
        elif depth and isinstance(value, list | tuple | dict) and len(value) < MIN_SOURCE_ROWS:
            tables += _find_tables(value.values() if isinstance(value, dict) else value, depth - 1)
    return tables
