"""Tracks and vertices in the terms of an analysis, and of the user's own points and frames."""

import numpy as np
from numpy.typing import NDArray

from o2flow.its.loose_points import SortedTimeframe
from o2flow.its.records import Reconstruction, Records
from o2flow.messages.table import Rows
from o2flow.track.helix import position

_WHEN = [("timeframe", "i8"), ("frame", "i8")]

# At the innermost point.
PLAIN_TRACK = np.dtype(
    [*_WHEN, ("pt", "f4"), ("eta", "f4"), ("phi", "f4"), ("charge", "i1"), ("chi2", "f4"), ("n_points", "i1")]
    + [(name, "f4") for name in ("x", "y", "z", "q2pt", "sigma_q2pt")]
)
PLAIN_VERTEX = np.dtype(
    [*_WHEN, *((name, "f4") for name in ("x", "y", "z", "sigma_x", "sigma_y", "sigma_z")), ("contributors", "i4")]
)


def momenta(states: Rows, has_field: bool) -> dict[str, Records]:
    q2pt = states["q2pt"] if has_field else np.full(len(states), np.nan, np.float32)
    with np.errstate(divide="ignore"):
        pt = 1 / np.abs(q2pt)
    return {"pt": pt, "eta": np.arcsinh(states["tgl"]), "charge": np.sign(np.nan_to_num(q2pt)).astype(np.int8)}


def vertex_positions(vertices: Rows) -> dict[str, Records]:
    """With their errors and their numbers of contributors."""
    errors = {f"sigma_{axis}": np.sqrt(vertices["cov"][:, at]) for axis, at in (("x", 0), ("y", 2), ("z", 5))}
    return {axis: vertices[axis] for axis in "xyz"} | errors | {"contributors": vertices["contributors"]}


def plain_tracks(reconstruction: Reconstruction, timeframe: SortedTimeframe, has_field: bool) -> Records:
    fitted, state = reconstruction.tracks, reconstruction.tracks["inner"]
    tracks = np.zeros(len(fitted), PLAIN_TRACK)
    tracks["timeframe"], tracks["frame"] = timeframe.number, timeframe.frame_numbers[fitted["frame"]]
    tracks["chi2"], tracks["n_points"] = fitted["chi2"], (reconstruction.track_clusters >= 0).sum(axis=1)
    alpha = state["alpha"].astype(np.float64)
    tracks["x"], tracks["y"], tracks["z"] = *position(state), state["z"]
    tracks["phi"] = np.angle(np.exp(1j * (alpha + np.arcsin(state["snp"]))))
    for name, values in momenta(state, has_field).items():
        tracks[name] = values
    tracks["q2pt"], tracks["sigma_q2pt"] = (
        (state["q2pt"], np.sqrt(state["cov"][:, -1])) if has_field else (np.nan, np.nan)
    )
    return tracks


def point_indices(reconstruction: Reconstruction, timeframe: SortedTimeframe) -> NDArray[np.int64]:
    clusters = reconstruction.track_clusters
    return np.where(clusters < 0, -1, timeframe.indices[clusters])


def plain_vertices(reconstruction: Reconstruction, timeframe: SortedTimeframe) -> Records:
    found = reconstruction.vertices
    vertices = np.zeros(len(found), PLAIN_VERTEX)
    vertices["timeframe"], vertices["frame"] = timeframe.number, timeframe.frame_numbers[found["frame"]]
    for name, values in vertex_positions(found).items():
        vertices[name] = values
    return vertices
