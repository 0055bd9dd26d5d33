"""Distributions and curves, of a run and its overlay. A function gives None if no run has anything to show."""

from collections.abc import Sequence

import numpy as np

from o2flow.qc.alignment import stave_means
from o2flow.qc.changes import Ratio
from o2flow.qc.curves import CURVES, Floats, width_of
from o2flow.qc.drawing import ALARM, COLOURS, GREY, HEIGHT, WIDTH, Chart, Panel, Scale, around
from o2flow.qc.peaks import Peak, Species
from o2flow.qc.run import Run
from o2flow.qc.staves import FIRST_STAVES, STAVES
from o2flow.qc.trend import Columns

_ZOOMED_BINS, _ZOOMED_SHARE = 25, 0.9
_HEADROOM = 1.3  # for the notes
_RATIO = Scale(0.35, 1.65, "ratio")
_DOTS = "dots", "rings"  # of the run and of its overlay
_LAYER_COLOURS = (*COLOURS, "#1a9850", "#c0307a", "#6a4fc0", "#8c5a2b", "#0fa3b1")


def distribution(
    runs: Sequence[Run],
    name: str,
    what: str,
    log_x: bool = False,
    log_y: bool = False,
    zoom: bool = False,
    along: int = 0,
) -> Chart | None:
    """Along that axis, and per timeframe, so that runs of different lengths compare."""
    if not any(run.entries(name) for run in runs):
        return None
    histograms = [run.histograms[name].project(along) for run in runs]
    axis = runs[0].histograms[name].axes[along]
    edges, counts = axis.edges, [each.values() for each in histograms]
    if zoom:
        edges, counts = _zoomed(edges, counts)
    values = [each / max(run.timeframes_of(name), 1) for run, each in zip(runs, counts, strict=True)]
    chart, panel = steps(edges, values, axis.label, f"{what} per timeframe", log_x, log_y)
    outside = [1 - shown.sum() / (run.entries(name) or np.nan) for run, shown in zip(runs, counts, strict=True)]
    add_notes(panel, [f"{share:.1%} beyond the axis" if share >= 0.005 else "" for share in outside])
    return chart


def errors(runs: Sequence[Run], name: str, is_pull: bool = True) -> Chart | None:
    """Each with an area of 1."""
    if not any(run.entries(name) for run in runs):
        return None
    axis = runs[0].histograms[name].axes[0]
    edges, counts = axis.edges, [run.histograms[name].values() for run in runs]
    if not is_pull:
        edges, counts = _zoomed(edges, counts)
    values = [each / (max(run.entries(name), 1) * np.diff(edges)) for run, each in zip(runs, counts, strict=True)]
    chart, panel = steps(edges, values, axis.label, "density", has_ratio=False, least_top=0.4 * is_pull)
    if is_pull:
        x = np.linspace(edges[0], edges[-1], 61)
        panel.line(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), GREY, "dashed")
    widths = [width_of(run, name) for run in runs]
    add_notes(panel, [f"width {width:.{2 if is_pull else 0}f}" if np.isfinite(width) else "" for width in widths])
    return chart


def by_layer(run: Run, name: str, layers: range, zoom: bool = False) -> Chart | None:
    """A line for each layer, with an area of 1."""
    histogram = run.histograms[name]
    edges, counts = histogram.axes[1].edges, list(histogram.values()[layers])
    if not np.any(counts):
        return None
    if zoom:
        edges, counts = _zoomed(edges, counts)
    values = [100 * each / max(each.sum(), 1) for each in counts]
    chart = Chart()
    panel = chart.panel(_x_scale(edges, histogram.axes[1].label), Scale(0, 1.1 * (np.max(values) or 1), "share (%)"))
    for layer, each, colour in zip(layers, values, _LAYER_COLOURS[layers.start :], strict=False):
        panel.steps(edges, each, colour)
        panel.note(f"layer {layer}", colour)
    return chart


def curve(
    runs: Sequence[Run], name: str, log_x: bool = True, level: float | None = None, reach: float = 20
) -> Chart | None:
    """Its axis starts at 0. If that is its level, it goes at least so far to either side."""
    curves = [CURVES[name](run) for run in runs]
    if not any(np.isfinite(each.values).any() for each in curves):
        return None
    chart, edges, label = Chart(), curves[0].axis.edges, curves[0].label
    top = 105 if "efficiency" in name else 1.2 * max(np.nanmax([each.high for each in curves]), level or 1e-3)
    ends = [(each.low, each.high) for each in curves]
    y = around([*np.ravel(ends), -reach, reach], label) if level == 0 else Scale(0, top, label)
    panel = chart.panel(_x_scale(edges, curves[0].axis.label, log_x), y)
    if level is not None:
        panel.level(level)
    middles = np.sqrt(edges[1:] * edges[:-1]) if log_x else curves[0].axis.centers
    for each, colour, kind in reversed(list(zip(curves, COLOURS, _DOTS, strict=False))):
        panel.line(np.transpose([edges[:-1], edges[1:]]), each.values[:, None], colour, "thin")
        panel.points(middles, each.values, each.low, each.high, colour, kind)
    return chart


def mass(runs: Sequence[Run], species: Species, peak: Peak | None) -> Chart | None:
    """The overlay is scaled to the run's number of tracks."""
    if not runs[0].entries(species.histogram):
        return None
    axis = runs[0].histograms[species.histogram].axes[0]
    first, end = (axis.index(each + axis.widths[0] / 2) for each in species.fitted)
    step = 2 if runs[0].histograms[species.histogram].values().max() < 60 else 1
    end -= (end - first) % step
    edges, tracks = 1e3 * axis.edges[first : end + 1 : step], [run.exposure("tracks searched for V0s") for run in runs]
    counts, *others = (run.histograms[species.histogram].values()[first:end].reshape(-1, step).sum(1) for run in runs)
    chart, label = Chart(), f"candidates per {edges[1] - edges[0]:.0f} MeV/c²"
    top = _HEADROOM * (counts + np.sqrt(counts)).max() + 1
    panel = chart.panel(
        Scale(edges[0], edges[-1], axis.label.replace("GeV", "MeV")), Scale(0, top, label, is_whole=True)
    )
    panel.line([1e3 * species.mass] * 2, [0, top], GREY, "dashed")
    for each, total in zip(others, tracks[1:], strict=True):
        panel.steps(edges, each * tracks[0] / (total or np.nan), COLOURS[1])
    middles = (edges[1:] + edges[:-1]) / 2
    panel.points(middles, counts, counts - np.sqrt(counts), counts + np.sqrt(counts), COLOURS[0], "small dots")
    if peak:
        panel.line(1e3 * peak.masses, step * peak.background, ALARM, "dashed")
        panel.line(1e3 * peak.masses, step * peak.total, ALARM)
        panel.note(f"at {1e3 * peak.position:.1f} ± {1e3 * peak.position_error:.1f}")
        panel.note(f"σ {1e3 * peak.width:.1f}")
        panel.note(f"{peak.decays:,.0f} ± {peak.decays_error:,.0f} decays")
    else:
        panel.note("no clear peak")
    return chart


def staves(run: Run, axis: str, layers: range) -> Chart | None:
    rows = np.arange(FIRST_STAVES[layers.start], FIRST_STAVES[layers.stop])
    values, spreads = (each[rows] for each in stave_means(run, axis)[:2])
    if np.isnan(values).all():
        return None
    chart, y = (
        Chart(WIDTH * (2 if layers.start else 1)),
        around([*values, -15, 15], "mean residual (µm)", room_above=0.2),
    )
    step = 10 if layers.start else 5
    numbers = {FIRST_STAVES[layer] + stave: stave for layer in layers for stave in range(0, STAVES[layer] - 3, step)}
    panel = chart.panel(Scale(rows[0] - 0.5, rows[-1] + 0.5, "stave", numbers=numbers), y)
    for layer in layers:
        first, end = FIRST_STAVES[layer : layer + 2] - 0.5
        if layer % 2:
            panel.band(first, end, GREY)
        panel.label((first + end) / 2, y.high - 0.05 * (y.high - y.low), f"layer {layer}")
    panel.level(0)
    panel.points(rows, values, values - spreads, values + spreads, COLOURS[0], "small dots")
    return chart


def trend(
    sums: Columns, ratios: Sequence[Ratio], label: str, least_span: float = 0, names: Sequence[str] = ()
) -> Chart | None:
    """Without a least span, the axis starts at 0."""
    values, spreads = (
        np.array([each.value for each in ratios]),
        np.nan_to_num([each.error for each in ratios], posinf=0),
    )
    if np.isfinite(values).sum(axis=1).max(initial=0) < 2:
        return None
    if len(set(sums["run"])) == 1 and (np.diff(sums["seconds"]) > 0).all():
        unit, name = (1e-3, "ms") if sums["seconds"][-1] < 1 else (1, "s") if sums["seconds"][-1] < 600 else (60, "min")
        times, x_label = sums["seconds"] / unit, f"time ({name})"
    else:
        times, x_label = sums["timeframes"].cumsum(), "timeframes, in order of run and orbit"
    ends, headroom = np.array([values - spreads, values + spreads]), 0.1 + 0.5 * bool(names)
    y = around(ends, label, least_span, headroom) if least_span else Scale(0, 1.2 * (np.nanmax(ends) or 1), label)
    chart, margin = Chart(), 0.04 * np.ptp(times)
    panel = chart.panel(Scale(times[0] - margin, times[-1] + margin, x_label), y)
    for number, colour in enumerate(_LAYER_COLOURS[: len(ratios)]):
        panel.line(times, values[number], colour, "thin")
        panel.points(times, values[number], ends[0, number], ends[1, number], colour, "small dots")
    panel.legend(names, _LAYER_COLOURS)
    return chart


def steps(
    edges: Floats,
    values: Sequence[Floats],
    x_label: str,
    y_label: str,
    log_x: bool = False,
    log_y: bool = False,
    has_ratio: bool = True,
    least_top: float = 0,
) -> tuple[Chart, Panel]:
    x, filled = _x_scale(edges, x_label, log_x), np.concatenate([each[each > 0] for each in values])
    if log_y and len(filled):
        y = Scale(filled.min() / 2, filled.max() * 2 * (filled.max() / filled.min()) ** 0.2, y_label, True)
    else:
        y = Scale(0, _HEADROOM * filled.max(initial=least_top) or 1, y_label)
    has_ratio &= len(values) > 1 and all(each.any() for each in values)
    chart = Chart(height=HEIGHT + 30 * has_ratio)
    panel = chart.panel(x, y, (0, 0.75 if has_ratio else 1))
    for number, each in reversed(list(enumerate(values))):
        panel.steps(edges, each, COLOURS[number], is_filled=not number)
    if has_ratio:
        lower = chart.panel(x, _RATIO, (0.78, 1))
        lower.level(1, COLOURS[1])
        lower.steps(edges, values[0] / np.where(values[1] > 0, values[1], np.nan), COLOURS[0])
    return chart, panel


def _x_scale(edges: Floats, label: str, is_logarithmic: bool = False) -> Scale:
    return Scale(edges[0], edges[-1], label, is_logarithmic, bool((np.diff(edges) == 1).all()))


def add_notes(panel: Panel, notes: Sequence[str]) -> None:
    for text, colour in zip(notes, COLOURS, strict=False):
        if text:
            panel.note(text, colour)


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
