"""Tracks and vertices from arrays of space points, without a workflow. Units: cm, GeV/c, kG, rad."""

import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.api.arguments import Keys, check_device, its_settings
from o2flow.configs.detector import MAX_FIELD
from o2flow.configs.loader import Detector, load_detector
from o2flow.errors import UserError
from o2flow.its.idle_keys import key_warnings
from o2flow.its.loose_points import check_points
from o2flow.its.plain_results import PLAIN_TRACK, PLAIN_VERTEX, plain_tracks, plain_vertices, point_indices
from o2flow.its.track_yield import RunYield
from o2flow.its.tracker import Tracker, open_tracker_backend
from o2flow.track.state import WEAKEST_FIELD


@dataclass(frozen=True)
class TrackingResult:
    """Tracks and vertices are structured arrays, in order of timeframe and frame.

    tracks: timeframe, frame, chi2 and n_points; and at the innermost point pt, eta, phi, charge, x, y, z, q2pt and
        sigma_q2pt. Without a field, the momenta are NaN and the charge is 0.
    point_indices: [track, layer]: the point's index in the caller's arrays, or -1.
    vertices: timeframe, frame, x, y, z, sigma_x, sigma_y, sigma_z and contributors.
    bz: the field that was used.
    warnings: dead parts of layers, limits that were passed, and keys that have no meaning here.
    """

    tracks: NDArray[Any]
    point_indices: NDArray[np.int64]
    vertices: NDArray[Any]
    bz: float
    warnings: tuple[str, ...]


def track_points(
    x: ArrayLike,
    y: ArrayLike,
    z: ArrayLike,
    *,
    detector: str | os.PathLike[str],
    bz: float | None = None,
    layer: ArrayLike | None = None,
    frame: ArrayLike | None = None,
    timeframe: ArrayLike | None = None,
    sigma_rphi: ArrayLike | None = None,
    sigma_z: ArrayLike | None = None,
    mode: str | None = None,
    beam_type: str = "pp",
    keys: Keys | None = None,
    device: str = "cpu",
) -> TrackingResult:
    """Find the tracks and vertices among points that come in any order. Every array has one value per point.

    detector: "its2", "its3", "alice3", or the path of a TOML file.
    bz: the field along z; by default the detector's nominal one.
    layer: counted from 0. It is checked against the radius, which decides without it.
    frame: the number of the point's event or readout frame; by default all points are in one.
    timeframe: groups of frames that are tracked one after the other, each with its own beam position.
    sigma_rphi, sigma_z: the errors along the layer's surface; by default the detector's resolutions.
    mode: "async", the quicker "sync", or "cosmics"; by default that of ITSCATrackerParam.trackingMode, or else "async".
    beam_type: "pp" or "PbPb", which chooses the vertexer's cuts.
    keys: O2's keys, such as {"ITSCATrackerParam.nThreads": 8}.
    device: "cpu", "cuda" or "hip".

    Raises UserError for bad input, a bad setting, a missing GPU, or many points that give almost no tracks.
    """
    check_device(device)
    layout = load_detector(detector)
    settings, bz = its_settings(mode, beam_type, keys, layout), _field(bz, layout)
    places = {"x": x, "y": y, "z": z, "layer": layer, "frame": frame, "timeframe": timeframe}
    points = check_points(layout, {**places, "sigma_rphi": sigma_rphi, "sigma_z": sigma_z})

    tracker = Tracker(open_tracker_backend(device, settings), settings)
    tracker.set_field(bz)
    tracks, vertices = [np.empty(0, PLAIN_TRACK)], [np.empty(0, PLAIN_VERTEX)]
    indices = [np.empty((0, len(layout.layers)), np.int64)]
    warnings, track_yield = key_warnings(settings), RunYield(settings)
    for part in points.timeframes():
        reconstruction, report = tracker.run(part.points)
        track_yield.add(report.track_yield)
        tracks.append(plain_tracks(reconstruction, part, has_field=abs(bz) >= WEAKEST_FIELD))
        indices.append(point_indices(reconstruction, part))
        vertices.append(plain_vertices(reconstruction, part))
        warnings += [f"timeframe {part.number}: {warning}" for warning in (*report.warnings(), report.error) if warning]
    track_yield.check()
    return TrackingResult(
        np.concatenate(tracks), np.concatenate(indices), np.concatenate(vertices), bz, tuple(warnings)
    )


def _field(bz: float | None, detector: Detector) -> float:
    field = detector.bz if bz is None else bz
    if field is None:
        raise UserError(f"{detector.name} has no nominal field: give bz in kG, here or in its file")
    if not isinstance(field, numbers.Real) or not abs(field) <= MAX_FIELD:
        raise UserError(f"bz must be a number from {-MAX_FIELD:g} to {MAX_FIELD:g} kG, not {field!r}")
    return float(field)
