"""The public result of `audit`: its data, with the three output formats."""

import math
from dataclasses import dataclass
from typing import Any

from leakguard.runtime.audit.html_report import render_html, render_html_fragment
from leakguard.runtime.audit.reports import format_cause, render_json, render_text
from leakguard.runtime.audit.results import AuditData

_FRAME_COLUMNS = (
    "path", "cell", "line", "model", "metric", "reported", "honest", "low", "high", "optimism",
    "gap", "too_optimistic", "alternative", "causes",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Audit(AuditData):
    """The honest value of every score that a script reports. Print it for the full report."""

    def to_json(self) -> str:
        return render_json(self)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_html(self)

    def to_frame(self) -> Any:
        """Return a pandas `DataFrame` with one row for each estimate. Sweeps are not collapsed."""
        import pandas as pd

        rows = [
            (
                *(estimate.place.path, estimate.place.cell, estimate.place.line),
                *(estimate.model, estimate.metric, estimate.reported, estimate.honest),
                *(*estimate.interval, estimate.optimism, estimate.gap, estimate.too_optimistic),
                estimate.alternative.honest if estimate.alternative else math.nan,
                "; ".join(map(format_cause, estimate.causes)),
            )
            for estimate in self.estimates
        ]
        return pd.DataFrame(rows, columns=_FRAME_COLUMNS)

    def __repr__(self) -> str:
        return render_text(self)

    def _repr_html_(self) -> str:
        return render_html_fragment(self)
