"""What follows from the histograms: rates and widths, with their errors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.qc.run import Run
from o2flow.qc.tpc.measures import mip_peak
from o2flow.simulation.scoring import CORE_QUANTILES, RESOLUTION_PT, wilson_interval

FEWEST_FOR_A_WIDTH = 20
_DCA_PT = (0.81, 1.2)  # GeV/c: one bin
_WIDTH_ERROR = 0.96  # over the root of the count: the relative error of half a Gaussian's central 68%
_MEDIAN_ERROR = 1.25  # the same for the median, in that width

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
    if below[-1] < FEWEST_FOR_A_WIDTH or wanted[0] < below[0] or wanted[1] > below[-2]:
        return float("nan")
    low, high = np.interp(wanted, below[:-1], edges)
    return float(high - low) / 2


def width_of(run: Run, name: str, pt_range: tuple[float, float] | None = None) -> float:
    histogram = run.histograms[name]
    counts = histogram.values(flow=True)
    if pt_range:
        first, end = (1 + histogram.axes[0].index(pt) for pt in pt_range)
        counts = counts[first:end].sum(axis=0)
    return core_width(counts, histogram.axes[-1].edges)


def median_of(run: Run, name: str) -> tuple[float, float]:
    """Along the second axis, over all of the first. Its error is NaN for too few entries."""
    counts, edges = run.histograms[name].values(flow=True).sum(axis=0), run.histograms[name].axes[1].edges
    return _median(counts, edges), core_width(counts, edges) * _MEDIAN_ERROR / np.sqrt(max(counts.sum(), 1))


def key_figures(run: Run) -> dict[str, str]:
    """One that is not known is empty."""

    def ratio(name: str, total: int, form: str) -> str:
        return format(run.entries(name) / total, form) if total else ""

    def width(value: float, unit: str = "", digits: int = 2) -> str:
        return f"{value:.{digits}f}{unit}" if np.isfinite(value) else ""

    facts, vertexed = run.facts, run.exposure("timeframes with vertexing")
    clusters, mip = run.exposure("their clusters"), mip_peak(run)
    return {
        "timeframes": f"{facts.timeframes:,}",
        "dropped": f"{facts.dropped_timeframes:,}" if facts.dropped_timeframes else "",
        "tracks per timeframe": ratio("pt", run.its_timeframes, ",.0f"),
        "vertices per timeframe": ratio("primary_z", vertexed, ",.1f") or ratio("vertex_z", run.its_timeframes, ",.1f"),
        "DCA width at 1 GeV/c": width(width_of(run, "dca_xy_pt", _DCA_PT), " µm", 0),
        "efficiency": ratio("found_pt", run.entries("findable_pt"), ".2%"),
        "fake rate": ratio("fake_pt", run.entries("judged_pt"), ".2%"),
        "pT resolution": width(width_of(run, "residual_q2pt", RESOLUTION_PT), "%"),
        "q/pT pull width": width(width_of(run, "pull_q2pt")),
        "TPC clusters per timeframe": ratio("tpc_clusters", facts.tpc_timeframes, ",.0f"),
        "TPC tracks per timeframe": ratio("tpc_pt", run.timeframes_of("tpc_pt"), ",.0f"),
        "TPC clusters on tracks": f"{run.exposure('those on tracks') / clusters:.1%}" if clusters else "",
        "TPC MIP position": f"{mip.position:.1f}" if mip else "",
        "TPC dE/dx resolution": f"{mip.width:.1%}" if mip else "",
        "TPC efficiency": ratio("tpc_found_pt", run.entries("tpc_findable_pt"), ".2%"),
        "TPC fake rate": ratio("tpc_fake_pt", run.entries("tpc_judged_pt"), ".2%"),
        "TPC clone rate": ratio("tpc_clone_pt", run.entries("tpc_found_pt"), ".2%"),
        "TPC pT resolution": width(width_of(run, "tpc_residual_q2pt", RESOLUTION_PT), "%"),
    }


def _rate(label: str, some: str, of: str, run: Run) -> Curve:
    passed, total = run.histograms[some].values(), run.histograms[of].values()
    with np.errstate(invalid="ignore", divide="ignore"):
        share, (low, high) = passed / total, wilson_interval(passed, total, 1)
    return Curve(run.histograms[of].axes[0], label, 100 * share, 100 * low, 100 * high, total)


def _median(counts: Floats, edges: Floats) -> float:
    below = counts.cumsum()
    return float(np.interp(below[-1] / 2, below[:-1], edges))


def _medians(label: str, name: str, run: Run) -> Curve:
    widths, histogram = _widths(label, name, run), run.histograms[name]
    medians = np.array([_median(row, histogram.axes[1].edges) for row in histogram.values(flow=True)[1:-1]])
    errors = widths.values * _MEDIAN_ERROR / np.sqrt(np.maximum(widths.entries, 1))
    medians[np.isnan(errors)] = np.nan
    return widths._replace(values=medians, low=medians - errors, high=medians + errors)


def _means(label: str, name: str, run: Run) -> Curve:
    histogram = run.histograms[name]
    counts, values = histogram.values(), histogram.axes[1].centers
    with np.errstate(invalid="ignore", divide="ignore"):
        entries = counts.sum(axis=1)
        means = counts @ values / entries
        errors = np.sqrt(np.maximum(counts @ values**2 / entries - means**2, 0) / entries)
    return Curve(histogram.axes[0], label, means, means - errors, means + errors, entries)


def _mip_positions(run: Run) -> Curve:
    sectors = run.histograms["tpc_mip_sector"].axes[0]
    peaks = [mip_peak(run, slice(sector, sector + 1)) for sector in range(sectors.size)]
    rows = [
        (each.position, each.position * each.error, each.entries) if each else (np.nan, np.nan, 0) for each in peaks
    ]
    positions, errors, entries = np.transpose(rows)
    return Curve(sectors, "MIP position", positions, positions - errors, positions + errors, entries)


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
    **{
        f"dca_width_{name}": partial(_widths, f"width of the DCA in {name} (µm)", f"dca_{name}_pt")
        for name in ("xy", "z")
    },
    **{
        f"dca_median_{name}": partial(_medians, f"median DCA in {name} (µm)", f"dca_{name}_phi") for name in ("xy", "z")
    },
    **{
        f"layer_width_{name}": partial(_widths, "width of the residuals (µm)", f"layer_residual_{name}")
        for name in "yz"
    },
    **{f"layer_pull_width_{name}": partial(_widths, "width of the pulls", f"layer_pull_{name}") for name in "yz"},
    "mean_cluster_size": partial(_means, "mean pixels", "cluster_sizes"),
    "tpc_mean_length": partial(_means, "mean clusters per track", "tpc_length_sector"),
    "tpc_median_chi2": partial(_medians, "median χ² / ndf", "tpc_chi2_sector"),
    "tpc_mip_position": _mip_positions,
    **{f"tpc_dca_median_{side}": partial(_medians, "median DCA (cm)", f"tpc_dca_phi_{side}") for side in "ac"},
    "tpc_efficiency_pt": partial(_rate, "efficiency (%)", "tpc_found_pt", "tpc_findable_pt"),
    "tpc_efficiency_eta": partial(_rate, "efficiency (%)", "tpc_found_eta", "tpc_findable_eta"),
    "tpc_fake_rate_pt": partial(_rate, "fake rate (%)", "tpc_fake_pt", "tpc_judged_pt"),
    "tpc_clone_rate_pt": partial(_rate, "clone rate (%)", "tpc_clone_pt", "tpc_found_pt"),
    "tpc_resolution_pt": partial(_widths, "pT resolution (%)", "tpc_residual_q2pt"),
}
