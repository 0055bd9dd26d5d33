"""Pictures of one run: the event display, the map of η and φ, and the TPC's end plates."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from o2flow.configs.loader import load_detector
from o2flow.qc.drawing import HEIGHT, WIDTH, new_figure, plain_logarithmic, typeset
from o2flow.qc.facts import Display
from o2flow.qc.run import Run
from o2flow.tpc.geometry import PADS, ROW_X, SECTORS_PER_SIDE
from o2flow.track.helix import Helices

_POINTS_PER_TRACK = 16
_COLOURED_PT = (0.1, 3.0)  # GeV/c
_LAYER_STYLE: dict[str, Any] = {"color": "0.55", "linewidth": 0.7, "zorder": 0}
_SECTOR_ANGLE = 2 * np.pi / SECTORS_PER_SIDE


def event_display(display: Display) -> Figure:
    """Tracks that start on the innermost layer are drawn on to the beam."""
    columns = {name: np.array(values)[:, None] for name, values in display.tracks.items()}
    length, pt, layers = columns.pop("length"), columns.pop("pt").ravel(), load_detector().layers
    helices = Helices(**columns)
    to_beam = -(helices.x * np.cos(helices.phi) + helices.y * np.sin(helices.phi))
    start = np.where(np.hypot(helices.x, helices.y) < layers[0].radius + layers[0].half_thickness, to_beam, 0)
    points = helices.advanced(start + (length - start) * np.linspace(0, 1, _POINTS_PER_TRACK))
    signed_radius = np.hypot(points.x, points.y) * np.where(points.y[:, -1:] < 0, -1, 1)

    figure = new_figure(3 * WIDTH, 1.4 * HEIGHT)
    reach, half_length = 1.12 * layers[-1].radius, 1.06 * layers[-1].half_length
    across, along = figure.subplots(1, 2, width_ratios=(reach, 1.2 * half_length), gridspec_kw={"wspace": 0.13})
    for layer in layers:
        across.add_patch(Circle((0, 0), layer.radius, fill=False, **_LAYER_STYLE))
        along.hlines([-layer.radius, layer.radius], -layer.half_length, layer.half_length, **_LAYER_STYLE)
    vertices = display.vertices
    _draw(across, (points.x, points.y), pt, (vertices["x"], vertices["y"]))
    lines = _draw(along, (points.z, signed_radius), pt, (vertices["z"], np.zeros(len(vertices["z"]))))
    across.set(xlim=(-reach, reach), ylim=(-reach, reach), xlabel="x (cm)", ylabel="y (cm)")
    along.set(xlim=(-half_length, half_length), ylim=(-reach, reach), xlabel="z (cm)", ylabel="r (cm), negative below")
    bar = figure.colorbar(lines, ax=along, label=typeset("pT (GeV/c)"), pad=0.02, fraction=0.1)
    plain_logarithmic(bar.ax.yaxis, (1, 2, 5))
    return figure


def eta_phi(run: Run) -> Figure | None:
    if not run.entries("eta_phi"):
        return None
    figure, histogram = new_figure(), run.histograms["eta_phi"]
    axes = figure.subplots()
    values = np.where(histogram.values() > 0, histogram.values(), np.nan)
    edges = (axis.edges for axis in histogram.axes)
    mesh = axes.pcolormesh(*edges, values.T, rasterized=True)
    figure.colorbar(mesh, label="tracks", pad=0.02, fraction=0.17)
    axes.set(xlabel=histogram.axes[0].label, ylabel=histogram.axes[1].label)
    return figure


def tpc_end_plates(run: Run) -> Figure | None:
    if not run.entries("tpc_clusters"):
        return None
    per_pad = run.histograms["tpc_clusters"].values() / (max(run.facts.tpc_timeframes, 1) * PADS)
    borders = np.concatenate([[2 * ROW_X[0] - ROW_X[1]], ROW_X]) + np.diff(ROW_X[:2]) / 2
    angles, corners = np.arange(SECTORS_PER_SIDE + 1)[:, None] * _SECTOR_ANGLE, borders / np.cos(_SECTOR_ANGLE / 2)
    figure = new_figure(2 * WIDTH)
    plates = figure.subplots(1, 2, gridspec_kw={"wspace": 0.25})
    for number, (axes, side) in enumerate(zip(plates, np.split(per_pad, 2), strict=True)):
        mesh = axes.pcolormesh(
            corners * np.cos(angles),
            corners * np.sin(angles),
            np.where(side > 0, side, np.nan),
            vmin=0,
            vmax=per_pad.max(),
            rasterized=True,
        )
        for sector, angle in enumerate(angles[:-1, 0] + _SECTOR_ANGLE / 2, number * SECTORS_PER_SIDE):
            axes.text(270 * np.cos(angle), 270 * np.sin(angle), sector, ha="center", va="center", size=7, color="0.3")
        axes.text(0, 0, f"{'AC'[number]} side", ha="center", va="center")
        axes.set(aspect="equal", xlim=(-300, 300), ylim=(-300, 300), xlabel="x (cm)", ylabel="y (cm)")
    figure.colorbar(mesh, ax=plates, label="clusters per pad", pad=0.03, fraction=0.1)
    return figure


def _draw(axes: Axes, points: tuple[Any, Any], pt: Any, vertices: tuple[Any, Any]) -> LineCollection:
    lines = LineCollection(
        list(np.stack(points, axis=-1)), array=pt, linewidth=0.7, cmap="viridis_r", norm=LogNorm(*_COLOURED_PT)
    )
    axes.add_collection(lines)
    axes.plot(*vertices, "*", color="crimson", markeredgecolor="white", markeredgewidth=0.5, markersize=11)
    axes.set_aspect("equal")
    return lines
