"""Where tracks pass their vertices. They are followed as helices, without the material on the way."""

import numpy as np
from numpy.typing import NDArray

from o2flow.messages.table import Rows
from o2flow.track.helix import Helices, arcs, curvature

_FRAME_APART = 1e4  # cm: further than any z of a vertex, or of a track on its way there


def field_from_bending(tracks: Rows) -> float:
    """For a file without it. The median of a few hundred tracks is good to about 1%, and none give NaN."""
    if not len(tracks):
        return np.nan
    fields = arcs(tracks["inner"], tracks["outer"])[0].curvature / curvature(tracks["inner"]["q2pt"], 1.0)
    finite = fields[np.isfinite(fields)]
    return float(np.median(finite)) if len(finite) else 0.0


def track_helices(tracks: Rows, bz: float) -> Helices:
    return Helices.of_states(tracks["inner"], curvature(tracks["inner"]["q2pt"].astype(np.float64), bz))


def nearest_vertices(helices: Helices, tracks: Rows, vertices: Rows) -> NDArray[np.int32]:
    """Per track, the vertex of its readout frames that is nearest along the beam, or -1."""
    nearest, distance = np.full(len(tracks), -1, np.int32), np.full(len(tracks), np.inf)
    if not len(vertices):
        return nearest
    beam = {"x": np.median(vertices["x"]), "y": np.median(vertices["y"]), "z": np.zeros(())}
    z = helices.approach(beam).dca_z
    places = vertices["frame"] * _FRAME_APART + vertices["z"]
    order = np.argsort(places, kind="stable")
    for frame in (tracks["frame"], tracks["frame"] + (tracks["next_frame"] != 0)):
        above = np.searchsorted(places[order], frame * _FRAME_APART + z.clip(-_FRAME_APART / 2, _FRAME_APART / 2))
        for candidate in (order.take(above - 1, mode="clip"), order.take(above, mode="clip")):
            gap = np.abs(vertices["z"][candidate] - z)
            is_nearer = (vertices["frame"][candidate] == frame) & (gap < distance)
            nearest[is_nearer], distance[is_nearer] = candidate[is_nearer], gap[is_nearer]
    return nearest
