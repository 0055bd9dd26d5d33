"""The track model, without a workflow."""

import itertools
import os
from typing import Any

import awkward
import numpy as np
from numpy.typing import ArrayLike, NDArray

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

Material = ArrayLike | os.PathLike[str] | None

_TARGETS = {"radius": 1, "plane": 2, "point": 3}  # With their numbers of coordinates.
_PARTICLES = np.array(list(HYPOTHESES.values()), np.float32)  # mass and charge
_SAME_MASS = 9e-5  # Half of what tells a triton from helium-3.
# The ITS's outer shell, supports, the TPC's vessel, its field cage, rods, and gas.
_BEYOND_THE_ITS = [
    (43.5, 47, 0.0383, 1.63),
    (47, 56, 0.0329, 1.15),
    (56, 76, 0.0058, 0.20),
    (76, 81, 0.0117, 0.40),
    (81, 85, 0.0049, 0.17),
    (85, 247, 0.0063, 0.19),
]


class Propagator(propagator.Propagator):
    """Carries tracks and their errors through a field and material, and fits them. Units are cm, GeV/c, kG and rad.

    particle: electron, muon, pion, kaon, proton, deuteron, triton, helium3 or alpha. Only material tells them apart.
    material: by default ALICE's, from the beam pipe to the TPC's last row. Or a detector's name or file, for its beam
        pipe and layers. Or tubes about the z axis, as rows of (r_min, r_max, x/X0, g/cm²) at normal incidence;
        () is none.
    device: "cpu", "cuda" or "hip". All give the same bits.

    States are anything that gives O2's x, alpha, y, z, snp, tgl, q2pt and cov (15 numbers) by name, such as a dict of
    arrays. One value may stand for a whole column or target. A call returns `values`, which are states again,
    `failures`, a TrackFailure for each track, and their `counts`. A bad argument raises UserError.
    """

    def __init__(self, field: Field, *, particle: str = "pion", material: Material = None, device: str = "cpu") -> None:
        check_device(device)
        super().__init__(open_backend(device), field, particle, material_tubes(material))


def propagate(
    tracks: awkward.Array,
    *,
    radius: Any = None,
    plane: tuple[Any, Any] | None = None,
    point: tuple[Any, Any, Any] | awkward.Array | awkward.Record | None = None,
    particle: str | None = None,
    field: Field | None = None,
    material: Material = None,
    device: str = "cpu",
) -> awkward.Array:
    """Move the tracks of any reader forward or backward to one target, and return them in the same lists.

    radius: a cylinder about the z axis.
    plane: (x, alpha), the plane at x of the frame turned by alpha.
    point: (x, y, z), or places such as the collisions, which each track is to pass closest, seen along z.
    Each coordinate is a number, or an array that broadcasts to the tracks, such as collisions.x.
    particle: by default the one that each track was fitted as.
    field: by default a uniform one of their `bz`. Through the TPC, give the solenoid's.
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
    kinds, bz = _particles_of(awkward.to_numpy(flat.mass), particle), awkward.to_numpy(flat.bz)
    backend, tubes, results, rows = open_backend(device), material_tubes(material), [], []
    for value, number in itertools.product(np.unique(bz).tolist() or [0], np.unique(kinds).tolist() or [0]):
        rows.append(own := np.flatnonzero((bz == value) & (kinds == number)))
        own_field = Field.uniform(value) if field is None else field
        carrier = propagator.Propagator(backend, own_field, list(HYPOTHESES)[number], tubes)
        results.append(getattr(carrier, f"to_{kind}")(states[own], *(each[own] for each in coordinates)))
    order = np.argsort(np.concatenate(rows), kind="stable")
    ends = np.concatenate([each.values for each in results])[order]
    columns: Columns = {
        **momentum_columns(ends, bz, tuple(_PARTICLES[kinds].T)),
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


def material_tubes(material: Material) -> ArrayLike:
    if material is None:
        return [*tubes_of(load_detector()), *_BEYOND_THE_ITS]
    return tubes_of(load_detector(material)) if isinstance(material, str | os.PathLike) else material


def _particles_of(masses: NDArray[Any], name: str | None) -> NDArray[np.intp]:
    """O2's numbers for them."""
    if name:
        return np.full(len(masses), list(HYPOTHESES.values()).index(hypothesis_named(name)))
    fits = np.isclose(masses[:, None], _PARTICLES[:, 0], rtol=_SAME_MASS)
    if not fits.any(axis=1).all():
        raise UserError("some tracks do not have the mass of a particle: name one with particle=")
    return np.asarray(fits.argmax(axis=1))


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
