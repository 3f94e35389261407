"""The base class of results, and their rendering as text, notebook HTML, plots and pages."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakguard.reporters import escape_html, escape_terminal_text, render_html_page
from leakguard.runtime.base import plots
from leakguard.runtime.base.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_PLOT_HTML = '<p class="muted">Install matplotlib to see the plot.</p>'
_PAGE_CSS = """
figure { margin: 1.5rem 0; padding: 0.5rem; background: #fff; border-radius: 6px; }
figure svg { display: block; width: 100%; height: auto; }
table { margin-bottom: 1.5rem; }
td { font-variant-numeric: tabular-nums; }
"""

TextTable = Sequence[Sequence[str]]
"""A header row followed by the data rows."""


@dataclass(frozen=True)
class ResultSummary:
    title: str
    tables: Sequence[TextTable]
    notes: Sequence[str] = ()


class HarnessResult(ABC):
    @abstractmethod
    def build_summary(self) -> ResultSummary: ...

    @abstractmethod
    def draw_plot(self, axes: Axes) -> None: ...

    def __repr__(self) -> str:
        summary = self.build_summary()
        tables = ["\n".join(_format_text_table(table)) for table in summary.tables]
        notes = "\n".join(textwrap.fill(escape_terminal_text(note), 88) for note in summary.notes)
        return "\n\n".join(filter(None, [escape_terminal_text(summary.title), *tables, notes]))

    def _repr_html_(self) -> str:
        summary = self.build_summary()
        return f"<div><p><b>{escape_html(summary.title)}</b></p>{_render_html_body(summary)}</div>"

    # Quoted, or `inspect.signature` would evaluate `Axes`, which is not imported at run time.
    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw the result with matplotlib, on `ax` or on a new figure."""
        axes = plots.create_axes() if ax is None else ax
        self.draw_plot(axes)
        return plots.set_title(axes, self.build_summary().title)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Return a self-contained HTML page, and write it to `path` unless that is None."""
        summary = self.build_summary()
        figures = [
            plots.render_svg(plot_function, summary.title)
            for plot_function in self.get_plot_functions()
        ]
        figures_html = "".join(f"<figure>{figure}</figure>" for figure in figures if figure)
        page = render_html_page(
            summary.title,
            _render_html_body(summary) + (figures_html or _NO_PLOT_HTML),
            style=_PAGE_CSS,
        )
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        return [self.draw_plot]


def format_number(value: float, scale: float | None = None, *, sign: str = "-") -> str:
    """Format `value` with a precision suited to the magnitude of `scale`, or of `value` if None."""
    magnitude = abs(value if scale is None else scale)
    if magnitude == 0 or not math.isfinite(magnitude):
        magnitude = 1.0
    if not 1e-4 <= magnitude < 1e9:
        return f"{value:{sign}z.3g}"
    decimals = 3 if 0.01 <= magnitude < 10 else max(0, 3 - math.floor(math.log10(magnitude)))
    return f"{value:{sign}z,.{decimals}f}"


def format_interval(interval: Interval, scale: float | None = None, *, sign: str = "-") -> str:
    if scale is None:
        scale = max((abs(end) for end in interval if math.isfinite(end)), default=1.0)
    return " to ".join(format_number(end, scale, sign=sign) for end in interval)


def format_parameters(parameters: Mapping[str, Any]) -> str:
    """Format the `parameters` of a search candidate on one line."""
    pairs = (f"{name}={format_parameter_value(value)}" for name, value in parameters.items())
    return ", ".join(pairs) or "the estimator as given"


def format_parameter_value(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    return textwrap.shorten(str(getattr(value, "__name__", value)), 60, placeholder="...")


def to_readonly_array(values: ArrayLike) -> NDArray[np.float64]:
    array = np.array(values, dtype=float)
    array.flags.writeable = False
    return array


def _format_text_table(table: TextTable) -> list[str]:
    cells = [[escape_terminal_text(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def _render_html_body(summary: ResultSummary) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        cell_elements = (
            f'<{tag} style="text-align:left">{escape_html(cell)}</{tag}>' for cell in cells
        )
        return f"<tr>{''.join(cell_elements)}</tr>"

    tables = (
        f"<table><thead>{render_row('th', headings)}</thead>"
        f"<tbody>{''.join(render_row('td', cells) for cells in rows)}</tbody></table>"
        for headings, *rows in summary.tables
    )
    return "\n".join([*tables, *(f"<p>{escape_html(note)}</p>" for note in summary.notes)])
