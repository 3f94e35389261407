"""Cross-validation folds that no splitter creates: slices around a fold, and numbered files."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations

from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.partitions import (
    CategorySet,
    Interval,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import get_identity_key, get_polynomial
from leakguard.analysis.state.strings import get_file_path, get_string_parts
from leakguard.analysis.state.values import AbstractValue
from leakguard.catalog.networks import SPLIT_WORDS

_FIELD = "\0"
_FOLD_NUMBER_PATTERN = re.compile(rf"(?<![a-z])(?:k?folds?|cv)[-_/]?{_FIELD}", re.IGNORECASE)
_SPLIT_WORD_PATTERN = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])", re.IGNORECASE)


def _find_varying_loop(context: Context, number: object) -> LoopState | None:
    """Return the innermost active loop whose variable occurs in the polynomial `number`."""
    variables = context.control.induction_variables
    symbols: Iterable[int] = number.symbols if isinstance(number, Polynomial) else ()
    loops = {variables[symbol].loop for symbol in symbols if symbol in variables}
    return next((loop for loop in reversed(context.control.loop_stack) if loop in loops), None)


def mark_fold_complement(context: Context, rows: RowSet) -> RowSet:
    """Mark the slices of `concatenate([X[:start], X[stop:]])` as the training rows of a fold."""
    if not context.control.loop_stack:
        return rows
    loops: dict[Partition, LoopState] = {}
    last_partitions = [subset.partitions[-1] for subset in rows.subsets if subset.partitions]
    for before, after in permutations(last_partitions, 2):
        match before.extent, after.extent:
            case Interval(None, start), Interval(stop, None) if after.is_after(before):
                loop = _find_varying_loop(context, start)
                if loop and start != stop and loop is _find_varying_loop(context, stop):
                    loops[before] = loops[after] = loop

    def mark_partition(partition: Partition) -> Partition:
        if partition not in loops:
            return partition
        return replace(partition, loop_started_at=loops[partition].started_at, is_held_out=False)

    subsets = (
        replace(subset, partitions=tuple(map(mark_partition, subset.partitions)))
        for subset in rows.subsets
    )
    return RowSet(tuple(subsets), rows.order) if loops else rows


def get_fold_file_rows(context: Context, path: AbstractValue | None) -> RowSet | None:
    """Return the rows of a file such as `f"fold{index}/train.csv"`, where a loop varies `index`.

    The files of all folds are splits of one data source. Return None for any other `path`.
    """
    if path is None or not context.control.loop_stack:
        return None
    parts = get_string_parts(context, get_file_path(path))
    text = "".join(part.replace(_FIELD, "") if isinstance(part, str) else _FIELD for part in parts)
    number_match, sides = _FOLD_NUMBER_PATTERN.search(text), _SPLIT_WORD_PATTERN.findall(text)
    if not number_match or len(sides) != 1:
        return None
    fields = [part for part in parts if not isinstance(part, str)]
    number = fields.pop(text.count(_FIELD, 0, number_match.start()))
    loop = _find_varying_loop(context, get_polynomial(number))
    if loop is None:
        return None
    loop.is_over_folds = True
    key = "folds", _SPLIT_WORD_PATTERN.sub("", text), *map(get_identity_key, fields)
    source = context.storage.data_sources.setdefault(key, DataSource(context.current_site))
    side = SPLIT_WORDS[sides[0].lower()]
    partition = Partition(
        PartitionKind.MASK,
        context.intern_key("fold file", number),
        CategorySet(side),
        split=SplitInfo(
            context.current_site, is_stratified=True, is_grouped=True, is_cross_validation=True
        ),
        is_held_out=side != "train",
        loop_started_at=loop.started_at,
    )
    return RowSet.from_source(source).apply_partitions(partition)
