"""The record of each fit, and the taints that it puts on rows."""

from dataclasses import dataclass, field
from itertools import count

from leakguard.runtime.data.hashed_rows import HashedRows
from leakguard.runtime.data.tables import Codes
from leakguard.runtime.watch.sites import BytecodeSite


@dataclass(frozen=True, slots=True, eq=False)
class FitRecord:
    """The record of one fit of an estimator."""

    site: BytecodeSite
    estimator_name: str
    rows: HashedRows[RowTaint]
    labels: Codes | None = None
    can_memorise_rows: bool = True
    """False if a score on training rows is not inflated, as for clustering or a dummy model.
    """
    latest_rows: HashedRows[RowTaint] | None = None
    """The rows of the last call only, for an incremental fit of a model that has predicted."""
    label_proxies: tuple[str, ...] = ()
    selection_taints: tuple[RowTaint, ...] = ()
    """The taints of the estimator's configuration, such as the best parameters of a search."""
    sequence_number: int = field(default_factory=count().__next__)


@dataclass(frozen=True, slots=True)
class RowTaint:
    """The dependence of a value on the rows that a transformer, a sampler or a search used."""

    site: BytecodeSite
    estimator_name: str
    kind: str
    rows: HashedRows[RowTaint]
    sequence_number: int = 0
    """The `sequence_number` of the fit, which is greater for later fits."""
