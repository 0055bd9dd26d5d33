"""The TPC's plots and maps. A function gives None if there is nothing to show."""

from collections.abc import Sequence

import numpy as np

from o2flow.qc.drawing import ALARM, COLOURS, GREY, HOT, WIDTH, Chart, Scale, as_rgb, shades
from o2flow.qc.plots import add_notes, steps
from o2flow.qc.run import Run
from o2flow.qc.tpc.measures import MIP, drift_length, mip_peak
from o2flow.qc.tpc.occupancy import Occupancy
from o2flow.simulation.tpc_signals import ionisation
from o2flow.tpc.geometry import DRIFT_LENGTH, PADS, ROW_X, ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE
from o2flow.track.state import HYPOTHESES

_SECTOR_ANGLE = 2 * np.pi / SECTORS_PER_SIDE
_PLATE_REACH, _PLATE_PIXELS = 290, 400
_MOST_TIME_BINS = 120
_MIP_SPAN, _MIP_STEP = 1.8, 2  # a factor to either side of the peak; bins
# Each particle's name, and the momentum at which it stands.
_BANDS = {
    "electron": ("e", 0.25),
    "pion": ("π", 0.09),
    "kaon": ("K", 0.2),
    "proton": ("p", 0.33),
    "deuteron": ("d", 0.6),
}


def end_plate(run: Run, side: int, found: Occupancy | None) -> Chart | None:
    """The hot rows do not stretch the scale."""
    if not found or not run.entries("tpc_clusters"):
        return None
    per_pad = run.histograms["tpc_clusters"].values() / (run.facts.tpc_timeframes * PADS)
    borders = np.concatenate([[2 * ROW_X[0] - ROW_X[1]], ROW_X]) + np.diff(ROW_X[:2]) / 2
    places = np.linspace(-_PLATE_REACH, _PLATE_REACH, _PLATE_PIXELS)
    points = places[:, None] + 1j * places
    sector = np.floor(np.angle(points) / _SECTOR_ANGLE).astype(int) % SECTORS_PER_SIDE
    middles = np.exp(1j * _SECTOR_ANGLE * (np.arange(SECTORS_PER_SIDE) + 0.5))
    row = np.searchsorted(borders, (points / middles[sector]).real)
    chart = Chart(WIDTH, 336, scale := Scale(0, per_pad[~found.is_hot].max(initial=0) or 1, "clusters per pad"))
    colours = _marked(scale.share(np.where(per_pad > 0, per_pad, np.nan)), found)
    panel = chart.to_scale(*(Scale(-_PLATE_REACH, _PLATE_REACH, f"{axis} (cm)") for axis in "xy"))
    panel.image(np.pad(colours, ((0, 0), (1, 1), (0, 0)), constant_values=255)[side * SECTORS_PER_SIDE + sector, row])
    for number, middle in enumerate(268 * middles, side * SECTORS_PER_SIDE):
        panel.label(middle.real, middle.imag, str(number), "middle small")
    return chart


def row_map(run: Run, found: Occupancy | None) -> Chart | None:
    """Unlike an end plate, it gives every row a line of its own."""
    if not found or not run.entries("tpc_clusters"):
        return None
    counts = run.histograms["tpc_clusters"].values() / run.facts.tpc_timeframes
    chart = Chart(2 * WIDTH, colours=(scale := Scale(0, counts[~found.is_hot].max(initial=0) or 1, "clusters")))
    x, y = Scale(-0.5, ROWS_PER_SECTOR - 0.5, "pad row"), Scale(-0.5, SECTORS - 0.5, "sector", is_whole=True)
    chart.panel(x, y).image(_marked(scale.share(np.where(counts > 0, counts, np.nan)), found).transpose(1, 0, 2))
    return chart


def rows(runs: Sequence[Run]) -> Chart | None:
    if not any(run.entries("tpc_clusters") for run in runs):
        return None
    pads = [max(run.facts.tpc_timeframes, 1) * SECTORS * PADS for run in runs]
    values = [run.histograms["tpc_clusters"].values().sum(axis=0) / each for run, each in zip(runs, pads, strict=True)]
    return steps(np.arange(ROWS_PER_SECTOR + 1) - 0.5, values, "pad row", "clusters per pad")[0]


def times(runs: Sequence[Run]) -> Chart | None:
    """Over the part of the timeframe that has tracks."""
    axis, counts = runs[0].histograms["tpc_time0"].axes[0], [run.histograms["tpc_time0"].values() for run in runs]
    if not len(filled := np.flatnonzero(np.sum(counts, axis=0))):
        return None
    firsts = np.arange(filled[0], filled[-1] + 1, step := np.ptp(filled) // _MOST_TIME_BINS + 1)
    values = [np.add.reduceat(each, firsts) / _tracked(run) for run, each in zip(runs, counts, strict=True)]
    edges = axis.edges[firsts[0]] + step * axis.widths[0] * np.arange(len(firsts) + 1)
    return steps(edges, values, axis.label, "tracks per timeframe", has_ratio=False)[0]


def dedx_map(run: Run) -> Chart | None:
    histogram = run.histograms["tpc_dedx_p"]
    if not (counts := histogram.values()).any():
        return None
    chart = Chart(2 * WIDTH, 440, scale := Scale(1, max(counts.max(), 10), "tracks", is_logarithmic=True))
    x, y = (Scale(axis.edges[0], axis.edges[-1], axis.label, is_logarithmic=True) for axis in histogram.axes)
    panel = chart.panel(x, y)
    panel.image(shades(scale.share(np.where(counts > 0, counts, np.nan))))
    momenta = histogram.axes[0].edges
    for particle, (symbol, place) in _BANDS.items():
        mass = HYPOTHESES[particle].mass
        panel.line(momenta, MIP * ionisation(momenta / mass), ALARM, "thin")
        panel.label(1.1 * place, 1.2 * MIP * float(ionisation(np.array(place / mass))), symbol, "middle note")
    return chart


def mip(runs: Sequence[Run]) -> Chart | None:
    axis, peaks = runs[0].histograms["tpc_mip_sector"].axes[1], list(map(mip_peak, runs))
    if not (positions := [each.position for each in peaks if each]):
        return None
    ends = np.searchsorted(axis.edges, [min(*positions, MIP) / _MIP_SPAN, max(*positions, MIP) * _MIP_SPAN])
    places = np.arange(ends[0], min(ends[1], axis.size) + 1, _MIP_STEP)
    below = [
        np.append(0, run.histograms["tpc_mip_sector"].values().sum(axis=0).cumsum()) / _tracked(run) for run in runs
    ]
    values = [np.diff(each[places]) for each in below]
    chart, panel = steps(axis.edges[places], values, axis.label, "tracks per timeframe", has_ratio=False)
    panel.line([MIP, MIP], [0, 2 * np.max(values)], GREY, "dashed")
    add_notes(panel, [f"at {each.position:.1f}, σ {each.width:.1%}" if each else "" for each in peaks])
    return chart


def drift(run: Run) -> Chart | None:
    sides = [run.histograms[f"tpc_drift_{side}"] for side in "ac"]
    values = [each.values().reshape(-1, 4).sum(axis=1) / _tracked(run) for each in sides]
    if not np.any(values):
        return None
    axis = sides[0].axes[0]
    chart, panel = steps(axis.edges[::4], values, axis.label, "sampled tracks per timeframe", has_ratio=False)
    panel.line([DRIFT_LENGTH] * 2, [0, 2 * np.max(values)], GREY, "dashed")
    panel.legend("AC", COLOURS)
    if length := drift_length(run):
        panel.note(f"together {length.position:.1f} ± {length.error:.1f}")
    return chart


def _tracked(run: Run) -> int:
    return max(run.exposure("TPC timeframes with tracking"), 1)


def _marked(shares: np.ndarray, found: Occupancy) -> np.ndarray:
    colours = shades(shares)
    colours[found.is_dead], colours[found.is_hot] = as_rgb(ALARM), as_rgb(HOT)
    return colours
