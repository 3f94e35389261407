"""Data sources and their columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from leakguard.analysis.domain.call_sites import CallSite
from leakguard.analysis.domain.polynomials import Polynomial


class Provenance(Enum):
    DATA = auto()
    SYNTHETIC = auto()
    """Produced by a random generator, or allocated empty."""
    PARAMETER = auto()
    """A parameter of a function whose callers are unknown."""
    UNDEFINED = auto()
    """The value of an undefined name, such as one from a deleted notebook cell."""
    ROW_INDICES = auto()
    """Row indices that have not yet been applied to a table."""


@dataclass(frozen=True, slots=True, eq=False)
class DataSource:
    """A source of rows. Distinct sources are assumed to share no rows, unless `origin` is equal."""

    site: CallSite
    provenance: Provenance = Provenance.DATA
    row_count: Polynomial | None = None
    origin: Hashable = None
    """The file or data set that was read. Reads with different options have unknown overlap."""
    part: str | None = None
    """The name of the data set's own split, such as "test"."""
    loop_started_at: int = 0
    """The start timestamp of the innermost loop whose iterations vary the path, or 0."""


class SourceColumn(NamedTuple):
    """The identity of a column.

    `name` is a string for a column that was read, an integer for a computed column, and None for
    all columns of `source`.
    """

    source: DataSource
    name: str | int | None
