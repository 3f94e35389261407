"""Plots of results. matplotlib is optional, and is imported only to create a figure."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakguard.reporters import escape_terminal_text
from leakguard.runtime.base.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PlotFunction = Callable[["Axes"], object]

# Okabe and Ito's palette, which colour-blind readers can distinguish.
INFLATED_COLOUR = "#D55E00"
HONEST_COLOUR = "#0072B2"
NEUTRAL_COLOUR = "#999999"
FOREGROUND_COLOUR = "#222222"
_FIGURE_SIZE = (7.5, 3.7)
_MAX_TICKS = 12


def create_axes() -> Axes:
    if find_spec("matplotlib") is None:
        raise ModuleNotFoundError("plots need matplotlib: pip install matplotlib")
    from matplotlib import pyplot

    return pyplot.figure(figsize=_FIGURE_SIZE, layout="constrained").add_subplot()


def render_svg(draw_plot: PlotFunction, title: str = "") -> str:
    """Return the plot as an inline `<svg>` element, or "" if matplotlib is not installed."""
    if find_spec("matplotlib") is None:
        return ""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    buffer = io.StringIO()
    with rc_context({"svg.hashsalt": "leakguard"}):
        figure = Figure(figsize=_FIGURE_SIZE, layout="constrained")
        axes = figure.add_subplot()
        draw_plot(axes)
        set_title(axes, title)
        empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=empty_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def set_title(axes: Axes, title: str) -> Axes:
    """Set `title` unless `axes` has one, above any legend that `_format_axes` placed."""
    if not (axes.get_title() or axes.get_title("left")):
        has_top_legend = axes.get_legend() is not None and axes.get_aspect() == "auto"
        pad = 26 if has_top_legend else 8
        axes.set_title(_escape_mathtext(title), loc="left", pad=pad, fontsize=11, weight="bold")
    return axes


def draw_estimates(
    axes: Axes,
    estimates: Sequence[tuple[str, float, Interval | None, bool]],
    metric: str,
    interval_label: str = "95% interval",
) -> None:
    """Draw a point and its interval for each `(label, score, interval, is_inflated)`."""
    for index, (_, score, interval, is_inflated) in enumerate(estimates):
        colour = INFLATED_COLOUR if is_inflated else HONEST_COLOUR
        if interval is not None and all(map(math.isfinite, interval)):
            axes.plot(interval, [index, index], color=colour, linewidth=2.5, marker="|", ms=12)
        axes.plot([score], [index], "o", color=colour, markersize=9)
        text = f"{score:.4g}" if abs(score) >= 1 else f"{score:.3g}"
        point = (score, index)
        axes.annotate(text, point, (0, 10), textcoords="offset points", ha="center", color=colour)
    axes.set_yticks(range(len(estimates)), [_escape_mathtext(label) for label, *_ in estimates])
    axes.set_ylim(len(estimates) - 0.4, -0.7)
    has_intervals = any(interval is not None for _, _, interval, _ in estimates)
    _format_axes(axes, f"{metric}, with {interval_label}" if has_intervals else metric)


def draw_fold_scores(
    axes: Axes, scores: ArrayLike, mean: float, interval: Interval, metric: str
) -> None:
    values = np.asarray(scores)
    if all(map(math.isfinite, interval)):
        axes.axhspan(*interval, color=HONEST_COLOUR, alpha=0.12, linewidth=0, label="95% interval")
    axes.axhline(mean, color=HONEST_COLOUR, label="mean")
    axes.plot(
        np.arange(1, len(values) + 1),
        values,
        "o",
        color=FOREGROUND_COLOUR,
        markersize=4,
        label="fold",
    )
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    _format_axes(axes, "fold", metric)


def draw_validation_curve(
    axes: Axes,
    curve: tuple[Sequence[str], NDArray[Any], NDArray[Any]],
    chosen_index: int,
    parameter: str,
    metric: str,
) -> None:
    """Draw `curve`, which holds the candidates' labels, mean scores and standard errors."""
    labels, means, standard_errors = curve
    positions, best_index = np.arange(len(means)), int(np.argmax(means))
    band = (means[best_index] - standard_errors[best_index], means[best_index])
    axes.axhspan(*band, color=HONEST_COLOUR, alpha=0.15, lw=0, label="within one standard error")
    finite_mask = np.isfinite(means)
    axes.errorbar(
        positions[finite_mask],
        means[finite_mask],
        standard_errors[finite_mask],
        fmt="o-",
        color=NEUTRAL_COLOUR,
        ms=4,
    )
    axes.plot([best_index], [means[best_index]], "o", color=INFLATED_COLOUR, label="best", zorder=3)
    axes.plot(
        [chosen_index],
        [means[chosen_index]],
        "o",
        c=HONEST_COLOUR,
        mfc="none",
        ms=14,
        mew=2,
        label="selected",
    )
    tick_step = math.ceil(len(labels) / _MAX_TICKS)
    axes.set_xticks(
        positions[::tick_step], [_escape_mathtext(label) for label in labels[::tick_step]]
    )
    if max(map(len, labels)) > 8:
        for tick in axes.get_xticklabels():
            tick.set(rotation=30, horizontalalignment="right")
    _format_axes(axes, parameter, metric)


def draw_histograms(
    axes: Axes,
    samples: Sequence[tuple[str, ArrayLike, str]],
    reference_lines: Mapping[str, float],
    label: str,
    *,
    interval: Interval | None = None,
    interval_label: str = "95% interval",
) -> None:
    """Draw a histogram for each `(name, values, colour)`, and the vertical `reference_lines`."""
    edges = _compute_bin_edges(np.concatenate([np.ravel(values) for _, values, _ in samples]))
    if interval is not None:
        axes.axvspan(*interval, color=HONEST_COLOUR, alpha=0.1, linewidth=0, label=interval_label)
    counts = [
        (name, np.histogram(np.asarray(values), edges)[0], colour)
        for name, values, colour in samples
    ]
    draw_binned_counts(axes, edges, counts, reference_lines, label)


def draw_binned_counts(
    axes: Axes,
    edges: ArrayLike,
    histograms: Sequence[tuple[str, ArrayLike, str]],
    reference_lines: Mapping[str, float],
    label: str,
) -> None:
    for name, counts, colour in histograms:
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.7, label=name)
    for name, value in reference_lines.items():
        axes.axvline(value, color=FOREGROUND_COLOUR, linestyle="--", linewidth=1.2, label=name)
    axes.locator_params(axis="y", integer=True)
    _format_axes(axes, label, "count")


def draw_decomposition(
    axes: Axes, components: Mapping[str, float], total: float, label: str
) -> None:
    """Draw `components` as a waterfall chart, above a bar for the measured `total`."""
    sizes = list(components.values())
    bars = axes.barh(list(components), sizes, left=np.cumsum([0, *sizes[:-1]]), color=HONEST_COLOUR)
    axes.bar_label(bars, [f"{size:.4g}" for size in sizes], padding=4)
    axes.bar_label(axes.barh(["measured"], [total], color=NEUTRAL_COLOUR), fmt="%.4g", padding=4)
    axes.set_xlim(0, 1.12 * max(total, sum(sizes)) or 1)
    axes.invert_yaxis()
    _format_axes(axes, label)


def draw_fractions(axes: Axes, fractions: Mapping[str, float], label: str) -> None:
    positions = range(len(fractions))
    axes.barh(positions, list(fractions.values()), color=HONEST_COLOUR)
    axes.set_yticks(positions, [_escape_mathtext(name[:40]) for name in fractions], fontsize=8)
    axes.set_xlim(0, 1)
    axes.invert_yaxis()
    _format_axes(axes, label)


def draw_unit_curves(
    axes: Axes,
    curves: Sequence[tuple[str, ArrayLike, ArrayLike]],
    x_label: str,
    y_label: str,
    marker: str = "",
) -> None:
    """Draw each `(name, x, y)` in the unit square, with the diagonal for reference."""
    axes.plot([0, 1], [0, 1], color=NEUTRAL_COLOUR, linestyle="--", linewidth=1)
    for name, x, y in curves:
        colour = HONEST_COLOUR if len(curves) == 1 else None
        axes.plot(x, y, marker=marker, markersize=4, color=colour, label=_escape_mathtext(name))
    _format_axes(axes, x_label, y_label)
    axes.set_aspect("equal")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)


def draw_confusion_matrix(axes: Axes, counts: NDArray[Any], class_names: Sequence[str]) -> None:
    """Draw `counts`, which has a row for each true class. Colour shows the share of that row."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    font_size = min(10, 70 / len(counts))
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else FOREGROUND_COLOUR
        axes.text(column, row, str(count), ha="center", va="center", c=colour, size=font_size)
    names = [_escape_mathtext(name[:20]) for name in class_names]
    rotation = 90 if sum(map(len, names)) > 30 else 0
    axes.set_xticks(range(len(names)), names, rotation=rotation)
    axes.set_yticks(range(len(names)), names)
    _format_axes(axes, "predicted class", "true class")


def draw_predicted_values(axes: Axes, observed: NDArray[Any], predicted: NDArray[Any]) -> None:
    is_dense = len(observed) > 2000  # As vector graphics, so many points would make a page slow.
    axes.plot(predicted, observed, ".", color=HONEST_COLOUR, alpha=0.5, rasterized=is_dense)
    centre = float(np.mean(observed))
    axes.axline((centre, centre), slope=1, color=NEUTRAL_COLOUR, linestyle="--", linewidth=1)
    _format_axes(axes, "predicted", "observed")


def _compute_bin_edges(values: NDArray[Any]) -> NDArray[Any]:
    """Return bin edges, with one bin per step if `values` are discrete, as accuracies are.

    Bins that are not aligned with the steps would show spurious gaps.
    """
    distinct_values = np.unique(values.round(9))
    if len(distinct_values) > 1:
        step = np.diff(distinct_values).min()
        if np.ptp(distinct_values) / step <= 60:
            return np.arange(distinct_values[0] - step / 2, distinct_values[-1] + step, step)
    return np.histogram_bin_edges(values, bins=min(40, math.ceil(math.sqrt(len(values)))))


def _format_axes(axes: Axes, x_label: str, y_label: str = "") -> None:
    axes.set_xlabel(_escape_mathtext(x_label))
    axes.set_ylabel(_escape_mathtext(y_label))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9)


def _escape_mathtext(text: str) -> str:
    """Escape control characters and `$`, which delimits a formula in matplotlib."""
    return escape_terminal_text(text).replace("$", r"\$")
