"""Pictures of one run: the event display, and maps of the chips and of two-dimensional counts."""

from typing import Any

import numpy as np

from o2flow.configs.loader import load_detector
from o2flow.qc.chips import LayerChips
from o2flow.qc.drawing import ALARM, GREY, HOT, WIDTH, Chart, Panel, Scale, as_rgb, shades
from o2flow.qc.facts import Display, DrawnTracks
from o2flow.qc.run import Run
from o2flow.tpc.geometry import DRIFT_LENGTH, SECTORS_PER_SIDE
from o2flow.track.helix import Helices

_POINTS_PER_TRACK, _SHADES_OF_PT = 8, 12
_PT = Scale(0.1, 3.0, "pT (GeV/c)", is_logarithmic=True)
_FIELD_CAGE = (83.0, 250.0)  # cm: the radii around the pad rows
_RINGED_CHIPS = 40  # at most, in a layer


def event_display(display: Display, with_tpc: bool) -> tuple[Chart, Chart]:
    """In xy and rz. ITS tracks that start on the innermost layer are drawn on to the beam."""
    layers = load_detector().layers
    cylinders = [(layer.radius, layer.half_length) for layer in layers]
    cylinders += [(radius, DRIFT_LENGTH) for radius in _FIELD_CAGE] * with_tpc
    reach, half_length = 1.12 * cylinders[-1][0], 1.06 * cylinders[-1][1]
    charts = Chart(WIDTH, 394), Chart(2 * WIDTH, 394, _PT)
    if with_tpc:
        charts, reach = (Chart(1.5 * WIDTH, 546), Chart(1.5 * WIDTH, 546, _PT)), half_length
    across = charts[0].to_scale(Scale(-reach, reach, "x (cm)"), Scale(-reach, reach, "y (cm)"))
    along = charts[1].to_scale(
        Scale(-half_length, half_length, "z (cm)"), Scale(-reach, reach, "r (cm), negative below")
    )
    turn = np.linspace(0, 2 * np.pi, 61)
    for radius, end in cylinders:
        across.line(radius * np.cos(turn), radius * np.sin(turn), GREY, "thin")
        along.line([[-end, end]], [[-radius], [radius]], GREY, "thin")
    drawn = [(display.tracks, layers[0].radius + layers[0].half_thickness, _POINTS_PER_TRACK)]
    if with_tpc and display.tpc:
        drawn.append((display.tpc.tracks, 0, 2 * _POINTS_PER_TRACK))
        gaps = np.exp(2j * np.pi * np.arange(SECTORS_PER_SIDE) / SECTORS_PER_SIDE)[:, None] * _FIELD_CAGE
        across.line(gaps.real, gaps.imag, GREY, "thin")
        for sign in 1, -1:
            along.line(DRIFT_LENGTH * np.arange(-1, 2)[:, None], sign * np.array([_FIELD_CAGE]), GREY, "thin")
    for tracks, innermost, count in drawn:
        points = _points_of(tracks, innermost, count)
        signed_radius = np.hypot(points.x, points.y) * np.where(points.y[:, -1:] < 0, -1, 1)
        _draw(across, points.x, points.y, np.array(tracks["pt"]))
        _draw(along, points.z, signed_radius, np.array(tracks["pt"]))
    x, y, z = (np.array(display.vertices[axis]) for axis in "xyz")
    across.points(x, y, y, y, ALARM)
    along.points(z, 0 * z, 0 * z, 0 * z, ALARM)
    return charts


def _points_of(tracks: DrawnTracks, innermost: float, count: int) -> Helices:
    columns = {name: np.array(values)[:, None] for name, values in tracks.items() if name != "pt"}
    length, helices = columns.pop("length"), Helices(**columns)
    to_beam = -(helices.x * np.cos(helices.phi) + helices.y * np.sin(helices.phi))
    start = np.where(np.hypot(helices.x, helices.y) < innermost, to_beam, 0)
    return helices.advanced(start + (length - start) * np.linspace(0, 1, count))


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


def _draw(panel: Panel, x: Any, y: Any, pt: Any) -> None:
    steps = np.nan_to_num(_PT.share(pt).clip(0, 1) * _SHADES_OF_PT).round()
    for step in np.unique(steps):
        colour = f"#{shades(step / _SHADES_OF_PT).tobytes().hex()}"
        panel.line(x[steps == step], y[steps == step], colour, "thin")
