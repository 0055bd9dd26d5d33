"""The clusters of a timeframe as places, and its tracks fitted anew to those."""

import awkward
import numpy as np

from o2flow.api.arrays import Columns, columns_of
from o2flow.api.columns import distance_columns, momentum_columns, state_columns, states_in
from o2flow.compute.backend import Backend
from o2flow.compute.slices import NO_SPARE_ROOM
from o2flow.errors import UserError
from o2flow.its.clustering.decoding import Decoder
from o2flow.its.clustering.inputs import check_size
from o2flow.its.finding.refit import LEAST_CLUSTERS, refit
from o2flow.its.model import make_model
from o2flow.its.records import Clusters, Conditions, Records
from o2flow.its.settings import Settings
from o2flow.track.field import Field
from o2flow.track.helix import position
from o2flow.track.material import tubes_of
from o2flow.track.propagator import Propagator
from o2flow.track.state import hypothesis_named

_FURTHEST_FROM_CLUSTER = 0.5  # cm
_SAME_FIELD = 0.03  # O2's track files have theirs only from the tracks' bending.


def space_points(backend: Backend, decoder: Decoder, clusters: Clusters) -> Records:
    """Of all clusters in their own order, whatever their frames are."""
    check_size(clusters)
    starts, follows = np.array([0, len(clusters.compact)]), np.zeros(0, np.uint8)
    with backend.pool.level():
        uploaded = decoder.upload(clusters.compact, clusters.patterns, starts, follows, NO_SPARE_ROOM)
        decoder.decode(uploaded)
        decoder.verify(clusters.compact, clusters.patterns.size, 0, int, backend.download(uploaded.findings))
        return backend.download(uploaded.points.points)


def point_columns(points: Records) -> Columns:
    return {name: points[name].copy() for name in ("x", "y", "z", "layer", "pixels", "alpha")} | {
        "sigma_rphi": np.sqrt(points["variance_y"]),
        "sigma_z": np.sqrt(points["variance_z"]),
    }


def refitted_columns(
    backend: Backend, settings: Settings, conditions: Conditions, timeframe: awkward.Record, points: Records, name: str
) -> Columns:
    tracks, particle, bz = columns_of(timeframe.tracks), hypothesis_named(name), float(np.nan_to_num(timeframe.bz))
    bz = conditions.bz if np.isclose(bz, conditions.bz, rtol=_SAME_FIELD) else bz
    old, clusters = states_in(tracks), tracks["clusters"]
    _check_fit(old, clusters, points, len(settings.detector.layers))
    model = make_model(settings, bz, conditions.chips)
    fitted = refit(backend, settings, model, points, clusters, old["q2pt"], particle)

    places = [awkward.to_numpy(timeframe.vertices[axis]) for axis in "xyz"]
    targets = [np.append(each, np.median(each) if len(each) else 0)[tracks["vertex"]] for each in places]
    before, after = (
        Propagator(backend, Field.uniform(bz), own, tubes_of(settings.detector)).to_point(states, *targets).values
        for own, states in (("pion", old), (name, fitted["inner"]))
    )
    # The track's own distances refer to its vertex as fitted without it. That vertex, and its errors, stay.
    earlier, later = distance_columns(before), distance_columns(after)
    for distance, error in ("dca_xy", "sigma_dca_xy"), ("dca_z", "sigma_dca_z"):
        tracks[distance] = tracks[distance] + later[distance] - earlier[distance]
        tracks[error] = np.sqrt(later[error] ** 2 + np.maximum(tracks[error] ** 2 - earlier[error] ** 2, 0))
    momenta = momentum_columns(
        np.where(np.isnan(after["x"]), fitted["inner"], after[list(old.dtype.names or ())]), bz, particle
    )
    states = state_columns(fitted["inner"]) | state_columns(fitted["outer"], "outer_state")
    return tracks | momenta | states | {"chi2": fitted["chi2"].copy(), "bz": np.full(len(old), bz, np.float32)}


def _check_fit(states: Records, clusters: Records, points: Records, layers: int) -> None:
    """That the tracks belong to these clusters."""
    is_there = clusters >= 0
    if clusters.shape[1:] != (layers,) or (is_there.sum(axis=1) < LEAST_CLUSTERS).any():
        raise UserError(f"each track needs a cluster on at least {LEAST_CLUSTERS} of {layers} layers")
    if clusters.max(initial=-1) < len(points) and (points["layer"][clusters[is_there]] == is_there.nonzero()[1]).all():
        innermost = points[clusters[np.arange(len(clusters)), is_there.argmax(axis=1)]]
        gaps = np.subtract([*position(states), states["z"]], [innermost[axis] for axis in "xyz"])
        if (np.abs(gaps) < _FURTHEST_FROM_CLUSTER).all() and np.isfinite(states["q2pt"]).all():
            return
    raise UserError(
        "the tracks do not lie on these clusters: give those of the same timeframe, and after clustering the new ones"
    )
