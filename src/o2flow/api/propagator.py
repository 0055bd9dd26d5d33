"""The track model, without a workflow."""

import os
from typing import Any

import awkward
import numpy as np
from numpy.typing import ArrayLike

from o2flow.api.arguments import check_device
from o2flow.api.arrays import FOUR_MOMENTUM, Columns, check_none_missing, records
from o2flow.api.columns import (
    STATE_NAMES,
    distance_columns,
    momentum_columns,
    position_columns,
    state_columns,
    states_in,
)
from o2flow.compute.backends import open_backend
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.track import propagator
from o2flow.track.field import Field
from o2flow.track.material import tubes_of
from o2flow.track.state import HYPOTHESES, TRACK_STATE, hypothesis_named

Material = ArrayLike | os.PathLike[str]

_TARGETS = {"radius": 1, "plane": 2, "point": 3}  # With their numbers of coordinates.
_SAME_MASS = 9e-5  # Half of what tells a triton from helium-3.


class Propagator(propagator.Propagator):
    """Carries tracks and their errors through a field and material, and fits them. Units are cm, GeV/c, kG and rad.

    particle: electron, muon, pion, kaon, proton, deuteron, triton, helium3 or alpha. Only material tells them apart.
    material: a detector's name or file, for its beam pipe and layers. Or tubes about the z axis, as rows of
        (r_min, r_max, x/X0, g/cm²) at normal incidence; () is none.
    device: "cpu", "cuda" or "hip". All give the same bits.

    States are anything that gives O2's x, alpha, y, z, snp, tgl, q2pt and cov (15 numbers) by name, such as a dict of
    arrays. One value may stand for a whole column or target. A call returns `values`, which are states again,
    `failures`, a TrackFailure for each track, and their `counts`. A bad argument raises UserError.
    """

    def __init__(
        self, field: Field, *, particle: str = "pion", material: Material = "its2", device: str = "cpu"
    ) -> None:
        check_device(device)
        super().__init__(open_backend(device), field, particle, _tubes(material))


def propagate(
    tracks: awkward.Array,
    *,
    radius: Any = None,
    plane: tuple[Any, Any] | None = None,
    point: tuple[Any, Any, Any] | awkward.Array | awkward.Record | None = None,
    particle: str | None = None,
    field: Field | None = None,
    material: Material = "its2",
    device: str = "cpu",
) -> awkward.Array:
    """Move the tracks of any reader forward or backward to one target, and return them in the same lists.

    radius: a cylinder about the z axis.
    plane: (x, alpha), the plane at x of the frame turned by alpha.
    point: (x, y, z), or places such as the collisions, which each track is to pass closest, seen along z.
    Each coordinate is a number, or an array that broadcasts to the tracks, such as collisions.x.
    particle: by default the one that the tracks were fitted as.
    field: by default the uniform one that they were fitted in.
    material, device: as for a Propagator.

    A result has the state, position, pt, eta and phi at the target, with mass, charge and bz; at a point also dca_xy,
    dca_z and their errors, which are the track's alone. Its `failure` is a TrackFailure. If that is not 0, the rest is
    NaN. Raises UserError for a bad argument.
    """
    check_device(device)
    given = {name: each for name, each in zip(_TARGETS, (radius, plane, point), strict=True) if each is not None}
    if len(given) != 1:
        raise UserError("give one target: radius, plane or point")
    if not isinstance(tracks, awkward.Array) or not {"state", "bz", "mass"} <= set(tracks.fields):
        raise UserError("the tracks must be an array of them, such as read_aod(…).tracks")
    check_none_missing(tracks)
    ((kind, target),) = given.items()
    if isinstance(point, awkward.Array | awkward.Record) and {"x", "y", "z"} <= set(point.fields):
        target = point["x"], point["y"], point["z"]
    coordinates = _broadcast(kind, (target,) if kind == "radius" else target, tracks.bz)
    flat, counts = tracks, list[awkward.Array]()
    while flat.ndim > 1:
        flat, counts = awkward.flatten(flat), [awkward.num(flat), *counts]
    states = states_in({f"state.{name}": awkward.to_numpy(flat.state[name]) for name in STATE_NAMES})
    particle, bz = particle or _particle_of(awkward.to_numpy(flat.mass)), awkward.to_numpy(flat.bz)
    backend, tubes, results, rows = open_backend(device), _tubes(material), [], []
    for value in np.unique(bz).tolist() or [0]:
        rows.append(own := np.flatnonzero(bz == value))
        carrier = propagator.Propagator(backend, Field.uniform(value) if field is None else field, particle, tubes)
        results.append(getattr(carrier, f"to_{kind}")(states[own], *(each[own] for each in coordinates)))
    order = np.argsort(np.concatenate(rows), kind="stable")
    ends = np.concatenate([each.values for each in results])[order]
    columns: Columns = {
        **momentum_columns(ends, bz, hypothesis_named(particle)),
        **position_columns(ends),
        **({} if ends.dtype == TRACK_STATE else distance_columns(ends)),
        "failure": np.concatenate([each.failures for each in results])[order],
        "bz": bz,
        **state_columns(ends),
    }
    moved = records(columns, FOUR_MOMENTUM)
    for lengths in counts:
        moved = awkward.unflatten(moved, lengths)
    return moved


def _tubes(material: Material) -> ArrayLike:
    return tubes_of(load_detector(material)) if isinstance(material, str | os.PathLike) else material


def _particle_of(masses: ArrayLike) -> str:
    for name, each in HYPOTHESES.items():
        if np.allclose(masses, each.mass, rtol=_SAME_MASS):
            return name
    raise UserError("the tracks do not all have the mass of one particle: name one with particle=")


def _broadcast(kind: str, target: Any, like: awkward.Array) -> list[Any]:
    try:
        wide = [awkward.broadcast_arrays(each, like)[0] for each in target]
        flat = [awkward.to_numpy(awkward.ravel(each)) for each in wide if not each.fields]
    except (ValueError, TypeError):
        flat = []
    if len(flat) != _TARGETS[kind] or any(len(each) != awkward.count(like) for each in flat):
        raise UserError(
            f"{kind} must have {_TARGETS[kind]} coordinate(s), each a number or an array that fits the tracks"
        )
    return flat
