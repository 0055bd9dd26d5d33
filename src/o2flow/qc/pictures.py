"""Pictures of one run: the event display, and maps of the chips, the TPC's end plates and two-dimensional counts."""

from typing import Any

import numpy as np

from o2flow.configs.loader import load_detector
from o2flow.qc.chips import LayerChips
from o2flow.qc.drawing import ALARM, GREY, HOT, WIDTH, Chart, Panel, Scale, as_rgb, shades
from o2flow.qc.facts import Display
from o2flow.qc.run import Run
from o2flow.tpc.geometry import PADS, ROW_X, SECTORS_PER_SIDE
from o2flow.track.helix import Helices

_POINTS_PER_TRACK, _SHADES_OF_PT = 8, 12
_PT = Scale(0.1, 3.0, "pT (GeV/c)", is_logarithmic=True)
_SECTOR_ANGLE = 2 * np.pi / SECTORS_PER_SIDE
_PLATE_REACH, _PLATE_PIXELS = 290, 400
_RINGED_CHIPS = 40  # at most, in a layer


def event_display(display: Display) -> tuple[Chart, Chart]:
    """In xy and rz. Tracks that start on the innermost layer are drawn on to the beam."""
    columns = {name: np.array(values)[:, None] for name, values in display.tracks.items()}
    length, pt, layers = columns.pop("length"), columns.pop("pt").ravel(), load_detector().layers
    helices = Helices(**columns)
    to_beam = -(helices.x * np.cos(helices.phi) + helices.y * np.sin(helices.phi))
    start = np.where(np.hypot(helices.x, helices.y) < layers[0].radius + layers[0].half_thickness, to_beam, 0)
    points = helices.advanced(start + (length - start) * np.linspace(0, 1, _POINTS_PER_TRACK))
    signed_radius = np.hypot(points.x, points.y) * np.where(points.y[:, -1:] < 0, -1, 1)

    reach, half_length = 1.12 * layers[-1].radius, 1.06 * layers[-1].half_length
    charts = Chart(WIDTH, 394), Chart(2 * WIDTH, 394, _PT)
    across = charts[0].to_scale(Scale(-reach, reach, "x (cm)"), Scale(-reach, reach, "y (cm)"))
    along = charts[1].to_scale(
        Scale(-half_length, half_length, "z (cm)"), Scale(-reach, reach, "r (cm), negative below")
    )
    turn = np.linspace(0, 2 * np.pi, 61)
    for layer in layers:
        across.line(layer.radius * np.cos(turn), layer.radius * np.sin(turn), GREY, "thin")
        along.line([[-layer.half_length, layer.half_length]], [[-layer.radius], [layer.radius]], GREY, "thin")
    vertices = {axis: np.array(values) for axis, values in display.vertices.items()}
    _draw(across, (points.x, points.y), pt, (vertices["x"], vertices["y"]))
    _draw(along, (points.z, signed_radius), pt, (vertices["z"], 0 * vertices["z"]))
    return charts


def counts_map(run: Run, name: str, what: str) -> Chart | None:
    histogram = run.histograms[name]
    if not (values := histogram.values()).any():
        return None
    chart = Chart(colours=(scale := Scale(0, values.max(), what, is_whole=True)))
    x, y = (Scale(axis.edges[0], axis.edges[-1], axis.label) for axis in histogram.axes)
    panel = chart.panel(x, y)
    panel.image(shades(scale.share(np.where(values > 0, values, np.nan))))
    return chart


def chip_map(layer: LayerChips, dispersion: float) -> Chart:
    """The hot chips do not stretch the scale."""
    staves, chips = (clusters := dispersion * layer.clusters).shape
    chart = Chart(
        colours=(scale := Scale(0, max(clusters[~layer.is_hot].max(initial=0), 1), "clusters", is_whole=True))
    )
    x, y = (
        Scale(-0.5, chips - 0.5, "chip in the stave", is_whole=True),
        Scale(-0.5, staves - 0.5, "stave", is_whole=True),
    )
    panel, pixels = chart.panel(x, y), shades(scale.share(np.where(clusters > 0, clusters, np.nan)))
    for is_marked, colour in (layer.is_known, GREY), (layer.is_dead, ALARM), (layer.is_hot, HOT):
        pixels[is_marked] = as_rgb(colour)
    panel.image(pixels.transpose(1, 0, 2))
    for is_marked, colour in (layer.is_dead, ALARM), (layer.is_hot, HOT):
        if chips > staves and is_marked.sum() <= _RINGED_CHIPS:  # One alone would be overlooked.
            stave, chip = np.nonzero(is_marked)
            panel.points(chip, stave, stave, stave, colour)
    return chart


def tpc_end_plate(run: Run, side: int) -> Chart | None:
    if not run.entries("tpc_clusters"):
        return None
    per_pad = run.histograms["tpc_clusters"].values() / (max(run.facts.tpc_timeframes, 1) * PADS)
    borders = np.concatenate([[2 * ROW_X[0] - ROW_X[1]], ROW_X]) + np.diff(ROW_X[:2]) / 2
    places = np.linspace(-_PLATE_REACH, _PLATE_REACH, _PLATE_PIXELS)
    points = places[:, None] + 1j * places
    sector = np.floor(np.angle(points) / _SECTOR_ANGLE).astype(int) % SECTORS_PER_SIDE
    middles = np.exp(1j * _SECTOR_ANGLE * (np.arange(SECTORS_PER_SIDE) + 0.5))
    row = np.searchsorted(borders, (points / middles[sector]).real)
    chart = Chart(WIDTH, 336, scale := Scale(0, per_pad.max() or 1, "clusters per pad"))
    colours = shades(
        scale.share(np.pad(np.where(per_pad > 0, per_pad, np.nan), ((0, 0), (1, 1)), constant_values=np.nan))
    )
    panel = chart.to_scale(*(Scale(-_PLATE_REACH, _PLATE_REACH, f"{axis} (cm)") for axis in "xy"))
    panel.image(colours[side * SECTORS_PER_SIDE + sector, row])
    for number, middle in enumerate(268 * middles, side * SECTORS_PER_SIDE):
        panel.label(middle.real, middle.imag, str(number), "middle small")
    return chart


def _draw(panel: Panel, points: tuple[Any, Any], pt: Any, vertices: tuple[Any, Any]) -> None:
    steps = np.nan_to_num(_PT.share(pt).clip(0, 1) * _SHADES_OF_PT).round()
    for step in np.unique(steps):
        colour = f"#{shades(step / _SHADES_OF_PT).tobytes().hex()}"
        panel.line(points[0][steps == step], points[1][steps == step], colour, "thin")
    panel.points(*vertices, vertices[1], vertices[1], ALARM)
