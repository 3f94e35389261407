"""The rows that a source gives, as a function of its arguments."""

import re
from collections.abc import Hashable
from itertools import product

from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.polynomials import ONE, Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    find_tables,
    get_constant,
    get_identity_key,
    get_polynomial,
)
from leakguard.analysis.state.strings import get_path_key, get_string_parts
from leakguard.analysis.state.values import NONE, AbstractValue, Constant, RangeValue, SequenceValue
from leakguard.analysis.transfer.positions import (
    get_row_count,
    restrict_rows,
    slice_rows,
    to_polynomial,
)
from leakguard.analysis.transfer.tables import concatenate_rows, to_table_state
from leakguard.catalog.signatures import bind_arguments
from leakguard.catalog.sources import (
    FORMAT_PARAMETERS,
    PATH_PARAMETERS,
    ROW_LIMIT_PARAMETERS,
    ROW_OFFSET_PARAMETERS,
)

_MAX_PREAMBLE_LINES = 20
_COMBINED_PARTS: dict[object, tuple[str, ...]] = {
    "all": ("train", "test"),
    "trainval": ("train", "val"),
}
_SUBSET_PARAMETERS = ("validation_subset", "validation_split")
_SPLIT_PATTERN = re.compile(r"\s*([\w.]+)(?:\[(-?\d+%?)?:(-?\d+%?)?\])?\s*")


def get_path_argument(call: LibraryCall) -> AbstractValue | None:
    return call.get_argument(0, *PATH_PARAMETERS)


def get_source_rows(call: LibraryCall, member: str | None = None) -> RowSet:
    """Return the rows that `call` reads. `member` names one of the tables that it returns.

    The path and `entry.parts` identify an origin. Calls that differ in an argument of unknown
    meaning give distinct sources of that origin.
    """
    context = call.context
    options = {
        name: value
        for name, value in bind_arguments(call.entry.arguments, call.args, call.kwargs).items()
        if value != NONE and name not in FORMAT_PARAMETERS
    }
    path_keys = tuple(
        get_path_key(context, options.pop(name))
        for name in ("#0", *PATH_PARAMETERS)
        if name in options
    )
    part_choices = [_list_parts(context, options.pop(name, NONE)) for name in call.entry.parts]
    start, stop = _pop_row_range(context, options)
    for name in ("split_slice", *(_SUBSET_PARAMETERS if "validation_subset" in options else ())):
        options.pop(name, None)
    option_keys = frozenset((name, get_path_key(context, value)) for name, value in options.items())
    row_sets = []
    for parts in product(*part_choices):
        # Every reader of frames gives the same rows for one file.
        origin = call.entry.frame or call.name, path_keys, parts, member
        source = DataSource(
            context.current_site,
            origin=origin,
            part=member or _get_part_name(call),
            loop_started_at=_find_path_loop(call),
        )
        source = context.storage.data_sources.setdefault((origin, option_keys), source)
        row_sets.append(RowSet.from_source(source))
    rows = row_sets[0] if len(row_sets) == 1 else RowSet.union(row_sets)
    return slice_rows(context, rows, start, stop) if start or stop else rows


def _find_path_loop(call: LibraryCall) -> int:
    """Return the start timestamp of the innermost loop that varies the path of `call`, or 0."""
    context, path = call.context, get_path_argument(call)
    if path is None or not context.control.loop_stack:
        return 0
    parts = [part for part in get_string_parts(context, path) if not isinstance(part, str)]
    variables = context.control.induction_variables
    timestamps = [
        *(table.state.single_row_since for table in find_tables(*parts)),
        *(
            variables[symbol].loop.started_at
            for polynomial in filter(None, map(get_polynomial, parts))
            for symbol in polynomial.symbols & variables.keys()
        ),
        # Only a new source is stored, so its path differs from those of earlier iterations.
        *(
            loop.started_at
            for loop in context.control.loop_stack
            if loop.iteration and not loop.is_symbolic
        ),
    ]
    return max(timestamps, default=0)


def _list_parts(context: Context, value: AbstractValue) -> list[Hashable]:
    names = _COMBINED_PARTS.get(get_constant(value))
    parts = list(map(Constant, names)) if names else [value]
    return [get_path_key(context, part) for part in parts]


def _get_part_name(call: LibraryCall) -> str | None:
    for name in call.entry.parts:
        value = get_constant(call.get_catalog_argument(name))
        if isinstance(value, bool):
            return "train" if value else "test"
        if isinstance(value, str) and value != "all":
            return value
    return None


def _pop_row_range(
    context: Context, options: dict[str, AbstractValue]
) -> tuple[Polynomial | None, Polynomial | None]:
    """Remove the arguments that select a range of rows from `options`, and return its bounds."""
    start = stop = None
    for name in options.keys() & ROW_OFFSET_PARAMETERS:
        skipped = options[name]
        if isinstance(skipped, RangeValue) and skipped.start == ONE == skipped.step:
            start = skipped.stop - ONE  # Line 0 is the header.
        elif isinstance(skipped, SequenceValue) or not (start := get_polynomial(skipped)):
            continue
        elif (start.constant_value or _MAX_PREAMBLE_LINES) < _MAX_PREAMBLE_LINES:
            start = None
        del options[name]
    for name in options.keys() & ROW_LIMIT_PARAMETERS:
        row_count = to_polynomial(context, options.pop(name))
        stop = start + row_count if start else row_count
    return start, stop


def split_validation_subsets(call: LibraryCall, rows: RowSet) -> list[RowSet]:
    """Return the subsets of `rows` that Keras' `subset` argument requests, or else `[rows]`."""
    context, subset = call.context, call.get_argument(None, "validation_subset")
    if subset is None:
        return [rows]
    is_shuffled = call.entry.shuffles and call.get_constant_argument(None, "shuffle") is not False
    seed, fraction = (call.get_argument(None, name) for name in ("seed", "validation_split"))
    seed_key = get_identity_key(seed) if is_shuffled else None
    axis = context.intern_key("validation_subset", call.entry.shuffles, seed_key)
    name = get_constant(subset)
    if fraction:
        axis = context.intern_key(axis, get_identity_key(fraction))
    return [
        restrict_rows(
            context,
            rows,
            Partition(
                PartitionKind.RANDOM if isinstance(name, str) else PartitionKind.UNKNOWN_SUBSET,
                axis,
                CategorySet(side or subset, is_known=side is not None),
                split=SplitInfo(context.current_site, is_stratified=True),
                is_held_out=side == "validation",
            ),
        )
        for side in (("training", "validation") if name == "both" else (name,))
    ]


def select_archive_split(
    context: Context, archive: AbstractValue, split: AbstractValue
) -> AbstractValue:
    """Return the rows of `archive` that a Hugging Face split such as "train[:90%]+test" names."""
    if isinstance(split, SequenceValue):
        return context.create_sequence(
            select_archive_split(context, archive, item) for item in split.items.values
        )
    text = get_constant(split)
    if text == "all":
        return context.create_table(to_table_state(context, archive))
    matches = [_SPLIT_PATTERN.fullmatch(term) for term in str(text).split("+")]
    if not isinstance(text, str) or not all(matches):
        return context.get_item(archive, context.create_unknown() if text else split)
    if text.isidentifier():
        return context.get_item(archive, split)
    states = []
    for match in filter(None, matches):
        state = to_table_state(context, context.get_item(archive, Constant(match[1])))
        start, stop = (_parse_bound(context, state.rows, bound) for bound in match.groups()[1:])
        states.append(state.replace_rows(slice_rows(context, state.rows, start, stop)))
    return context.create_table(
        states[0] if len(states) == 1 else concatenate_rows(context, states)
    )


def _parse_bound(context: Context, rows: RowSet, text: str | None) -> Polynomial | None:
    if text is None:
        return None
    if text.endswith("%"):
        return Polynomial.from_constant(int(text[:-1]) / 100) * get_row_count(context, rows)
    return Polynomial.from_constant(int(text))
