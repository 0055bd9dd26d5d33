"""What follows from the histograms: rates and widths, with their errors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.qc.run import Run
from o2flow.simulation.scoring import CORE_QUANTILES, RESOLUTION_PT, wilson_interval

_FEWEST_FOR_A_WIDTH = 20
_WIDTH_ERROR = 0.96  # over the root of the count: the relative error of half a Gaussian's central 68%

Floats = NDArray[Any]


class Curve(NamedTuple):
    """Values are NaN in bins with too few entries."""

    axis: Any
    label: str
    values: Floats
    low: Floats
    high: Floats
    entries: Floats


def core_width(counts: Floats, edges: Floats) -> float:
    """Half the central 68%. The counts include under- and overflow."""
    below = np.cumsum(counts)
    wanted = np.multiply(CORE_QUANTILES, below[-1])
    if below[-1] < _FEWEST_FOR_A_WIDTH or wanted[0] < below[0] or wanted[1] > below[-2]:
        return float("nan")
    low, high = np.interp(wanted, below[:-1], edges)
    return float(high - low) / 2


def width_of(run: Run, name: str, true_pt: tuple[float, float] | None = None) -> float:
    histogram = run.histograms[name]
    counts = histogram.values(flow=True)
    if true_pt:
        first, end = (1 + histogram.axes[0].index(pt) for pt in true_pt)
        counts = counts[first:end].sum(axis=0)
    return core_width(counts, histogram.axes[-1].edges)


def key_figures(run: Run) -> dict[str, str]:
    """One that is not known is empty."""

    def ratio(name: str, total: int, form: str) -> str:
        return format(run.entries(name) / total, form) if total else ""

    def width(value: float, unit: str = "") -> str:
        return f"{value:.2f}{unit}" if np.isfinite(value) else ""

    facts = run.facts
    return {
        "timeframes": f"{facts.timeframes:,}",
        "dropped by the tracker": f"{facts.dropped_timeframes:,}" if facts.dropped_timeframes else "",
        "tracks per timeframe": ratio("pt", facts.timeframes, ",.0f"),
        "vertices per timeframe": ratio("vertex_z", facts.timeframes, ",.1f"),
        "efficiency": ratio("found_pt", run.entries("findable_pt"), ".2%"),
        "fake rate": ratio("fake_pt", run.entries("judged_pt"), ".2%"),
        "pT resolution": width(width_of(run, "residual_q2pt", RESOLUTION_PT), "%"),
        "q/pT pull width": width(width_of(run, "pull_q2pt")),
        "TPC clusters per timeframe": ratio("tpc_clusters", facts.tpc_timeframes, ",.0f"),
    }


def _rate(label: str, some: str, of: str, run: Run) -> Curve:
    passed, total = run.histograms[some].values(), run.histograms[of].values()
    with np.errstate(invalid="ignore", divide="ignore"):
        share, (low, high) = passed / total, wilson_interval(passed, total, 1)
    return Curve(run.histograms[of].axes[0], label, 100 * share, 100 * low, 100 * high, total)


def _widths(label: str, name: str, run: Run) -> Curve:
    histogram = run.histograms[name]
    rows = histogram.values(flow=True)[1:-1]
    widths = np.array([core_width(row, histogram.axes[1].edges) for row in rows])
    entries = rows.sum(axis=1)
    errors = widths * _WIDTH_ERROR / np.sqrt(np.maximum(entries, 1))
    return Curve(histogram.axes[0], label, widths, widths - errors, widths + errors, entries)


CURVES: dict[str, Callable[[Run], Curve]] = {
    "efficiency_pt": partial(_rate, "efficiency (%)", "found_pt", "findable_pt"),
    "efficiency_eta": partial(_rate, "efficiency (%)", "found_eta", "findable_eta"),
    "fake_rate_pt": partial(_rate, "fake rate (%)", "fake_pt", "judged_pt"),
    "resolution_pt": partial(_widths, "pT resolution (%)", "residual_q2pt"),
    "resolution_dxy": partial(_widths, "d_xy resolution (µm)", "residual_dxy"),
    "resolution_dz": partial(_widths, "d_z resolution (µm)", "residual_dz"),
}
