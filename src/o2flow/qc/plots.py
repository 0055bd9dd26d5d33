"""Distributions and curves, of a run and its overlay. A function gives None if no run has anything to show."""

from collections.abc import Sequence
from typing import Any

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from o2flow.qc.curves import CURVES, Floats, width_of
from o2flow.qc.drawing import COLOURS, add_legend, new_figure, plain_logarithmic, typeset
from o2flow.qc.run import Run
from o2flow.tpc.geometry import PADS, ROWS_PER_SECTOR, SECTORS

_ZOOMED_BINS, _ZOOMED_SHARE = 25, 0.9
_HEADROOM = 1.35  # for the legend
_RATIO_LIMITS = (0.35, 1.65)


def distribution(
    runs: Sequence[Run], name: str, what: str, log_x: bool = False, log_y: bool = False, zoom: bool = False
) -> Figure | None:
    """Per timeframe, so that runs of different lengths compare."""
    if not any(run.entries(name) for run in runs):
        return None
    axis = runs[0].histograms[name].axes[0]
    edges, counts = axis.edges, [run.histograms[name].values() for run in runs]
    if zoom:
        edges, counts = _zoomed(edges, counts)
    scales = [1 / max(run.facts.timeframes, 1) for run in runs]
    figure, axes = _steps(edges, counts, scales, axis.label, f"{what} per timeframe", log_x, log_y)
    outside = [1 - shown.sum() / max(run.entries(name), 1) for run, shown in zip(runs, counts, strict=True)]
    add_legend(axes, runs, [f"{share:.1%} beyond the axis" if share >= 0.005 else "" for share in outside])
    return figure


def tpc_rows(runs: Sequence[Run]) -> Figure | None:
    if not any(run.entries("tpc_clusters") for run in runs):
        return None
    counts = [run.histograms["tpc_clusters"].values().sum(axis=0) for run in runs]
    scales = [1 / (max(run.facts.tpc_timeframes, 1) * SECTORS * PADS) for run in runs]
    figure, axes = _steps(np.arange(ROWS_PER_SECTOR + 1) - 0.5, counts, scales, "pad row", "clusters per pad")
    add_legend(axes, runs)
    return figure


def errors(runs: Sequence[Run], name: str, is_pull: bool = True) -> Figure | None:
    """Each with an area of 1."""
    if not any(run.entries(name) for run in runs):
        return None
    axis = runs[0].histograms[name].axes[0]
    edges, counts = axis.edges, [run.histograms[name].values() for run in runs]
    if not is_pull:
        edges, counts = _zoomed(edges, counts)
    scales = [1 / (max(run.entries(name), 1) * np.diff(edges)) for run in runs]
    figure, axes = _steps(edges, counts, scales, axis.label, "density", has_ratio=False)
    if is_pull:
        x = np.linspace(edges[0], edges[-1], 101)
        axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), ":", color="0.3")
        axes.set_ylim(top=max(axes.get_ylim()[1], 0.4 * _HEADROOM))
    widths = [width_of(run, name) for run in runs]
    add_legend(axes, runs, [f"width {width:.{2 if is_pull else 0}f}" if np.isfinite(width) else "" for width in widths])
    return figure


def curve(runs: Sequence[Run], name: str, log_x: bool = True) -> Figure | None:
    curves = [CURVES[name](run) for run in runs]
    if not any(np.isfinite(each.values).any() for each in curves):
        return None
    figure = new_figure()
    axes, edges = figure.subplots(), curves[0].axis.edges
    middles = np.sqrt(edges[1:] * edges[:-1]) if log_x else curves[0].axis.centers
    for each, colour, face in reversed(list(zip(curves, COLOURS, (COLOURS[0], "white"), strict=False))):
        bars = np.abs([each.values - each.low, each.high - each.values]), np.abs([edges[:-1], edges[1:]] - middles)
        axes.errorbar(middles, each.values, *bars, "o", color=colour, markerfacecolor=face, markersize=4, linewidth=1)
    top = np.nanmax([each.high for each in curves])
    axes.set_ylim(0, 105 if name.startswith("efficiency") else top * 1.2)
    axes.set_ylabel(typeset(curves[0].label))
    axes.grid(axis="y", color="0.9")
    _set_x(axes, edges, curves[0].axis.label, log_x)
    add_legend(axes, runs)
    return figure


def _steps(
    edges: Floats,
    counts: Sequence[Floats],
    scales: Sequence[Any],
    x_label: str,
    y_label: str,
    log_x: bool = False,
    log_y: bool = False,
    has_ratio: bool = True,
) -> tuple[Figure, Axes]:
    figure, values = new_figure(), [each * scale for each, scale in zip(counts, scales, strict=True)]
    if has_ratio and len(counts) > 1 and all(each.any() for each in counts):
        axes, lowest = figure.subplots(2, sharex=True, height_ratios=(3.2, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(counts[1] > 0, values[0] / values[1], np.nan)
        lowest.axhline(1, color=COLOURS[1], linewidth=1)
        lowest.stairs(ratio, edges, baseline=None, color=COLOURS[0], linewidth=1.3)
        lowest.set(ylim=_RATIO_LIMITS, yticks=(0.5, 1, 1.5))
        lowest.set_ylabel("ratio", loc="center")
    else:
        axes = lowest = figure.subplots()
    plain: dict[str, Any] = {"flow": "none", "ax": axes}
    mplhep.histplot(values[0], edges, histtype="fill", color=COLOURS[0], alpha=0.12, **plain)
    for each, colour in reversed(list(zip(values, COLOURS, strict=False))):
        mplhep.histplot(each, edges, color=colour, linewidth=1.3, **plain)
    filled = np.concatenate([each[each > 0] for each in values])
    if log_y and len(filled):
        axes.set(yscale="log", ylim=(filled.min() / 2, filled.max() * 2 * (filled.max() / filled.min()) ** 0.3))
        plain_logarithmic(axes.yaxis)
    else:
        axes.set_ylim(0, _HEADROOM * filled.max() if len(filled) else 1)
    axes.set_ylabel(y_label)
    _set_x(lowest, edges, x_label, log_x)
    return figure, axes


def _set_x(axes: Axes, edges: Floats, label: str, is_logarithmic: bool) -> None:
    if is_logarithmic:
        axes.set_xscale("log")
        plain_logarithmic(axes.xaxis, (1, 2, 5) if edges[-1] / edges[0] < 500 else (1,))
    elif (np.diff(edges) == 1).all():
        axes.locator_params("x", integer=True)
    else:
        axes.locator_params("x", nbins=6)
    axes.set(xlim=(edges[0], edges[-1]), xlabel=typeset(label))


def _zoomed(edges: Floats, counts: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
    """Fewer and wider bins, around most of each run's entries."""
    tails = np.array([1 - _ZOOMED_SHARE, 1 + _ZOOMED_SHARE]) / 2
    ends = [np.searchsorted(np.cumsum(each), tails * each.sum()) for each in counts if each.any()] or [len(edges) // 2]
    low, high = int(np.min(ends)), int(np.max(ends))
    step = min(2 * (high - low) // _ZOOMED_BINS + 1, (len(edges) - 1) // _ZOOMED_BINS)
    span = step * _ZOOMED_BINS
    first = min(max((low + high - span) // 2 + 1, 0), len(edges) - 1 - span)
    return edges[first : first + span + 1 : step], [
        each[first:][:span].reshape(-1, step).sum(axis=1) for each in counts
    ]
