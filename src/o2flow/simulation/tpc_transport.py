"""Carries the particles that have left the ITS through the TPC, in short steps. Units: cm, GeV, kG, rad, µs.

A step is a helix in the field at its middle, and its material acts at its end. A particle may spiral, and leave and
enter the gas again. It ends when it stops, decays, is absorbed or leaves the vessel.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.its.records import Records
from o2flow.simulation.collisions import KAON, PION, Indices, daughter_momenta, make_particles
from o2flow.simulation.cosmics import ANTIMUON
from o2flow.simulation.transport import scatter_and_slow
from o2flow.tpc.geometry import DRIFT_LENGTH
from o2flow.track.field import Field
from o2flow.track.helix import Floats, Helices, curvature
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG

INNERMOST_SHELL = 43.5  # The ITS must end before it.

# From and to which radius, x/X0 and g/cm²: the ITS's shell, supports, the vessel, the field cage, rods, and the gas.
_SHELLS = np.array(
    [
        (44.9, 46, 0.0383, 1.63),
        (49, 55, 0.0329, 1.15),
        (60.5, 61.5, 0.0058, 0.20),
        (76.5, 79, 0.0117, 0.40),
        (81, 85, 0.0049, 0.17),
        (85, 300, 215 / 31_850, 215 * 0.954e-3),
    ]
)
_EDGES = _SHELLS[:, :2].ravel()
_MATERIAL_INSIDE_EDGES = np.cumsum(np.vstack([(0, 0), _SHELLS[:, 2:]]), axis=0).repeat(2, axis=0)[1:-1].T
_GAS_FROM, _WALLS_END, _GAS_TO = 79.0, 85.0, 254.0
_LEAST_STEP, _STEP_IN_WALLS, _STEP_IN_GAS, _MAX_TURN, _MAX_STEPS = 0.2, 3.0, 6.0, 0.25, 200
_PAST_ELECTRODE = 1e-6  # A step ends this far behind the central electrode, so that each has one side.
_TYPICAL_THICKNESS = 0.01  # x/X0. Highland's logarithm is meant for a whole wall, and not for a step through it.
_SOLENOID_UNIT, _LIGHT_SPEED = 250.0, 29_979.2
_NEUTRAL_PION_MASS, _KAONS_TO_MUONS = 0.134977, 0.64


class Steps(NamedTuple):
    """Those in the gas. Each particle's are in order."""

    particle: Indices
    first_leg: NDArray[np.bool_]  # Whether the particle has not yet turned towards the beam or away from it.
    points: Floats  # [step, (start, middle, end), xyz]
    pt: Floats
    tgl: Floats
    age: Floats  # since the collision


def follow(rng: Generator, particles: Records, field: Field) -> tuple[Steps, Records]:
    """The steps of at least one particle, and the charged daughters of those that decay."""
    flying, index = particles.copy(), np.arange(len(particles))
    lifetimes = rng.exponential(size=len(flying))
    age = np.sqrt(flying["x"] ** 2 + flying["y"] ** 2 + flying["z"] ** 2) / _speed(flying)
    set_out_outward, first_leg = _heads_outward(flying), np.ones(len(flying), bool)
    steps, decayed = [], []
    for _ in range(_MAX_STEPS):
        start, path, across = _next_step(flying, field)
        to_decay = lifetimes * flying["decay_length"] * flying["pt"] / flying["mass"]
        path = np.minimum(path, to_decay)
        middle, end = start.advanced(path / 2), start.advanced(path)
        points = np.stack([(each.x, each.y, each.z) for each in (start, middle, end)]).transpose(2, 0, 1)
        radius, end_radius = np.hypot(start.x, start.y), np.hypot(end.x, end.y)
        in_gas = np.maximum(radius, end_radius) > _GAS_FROM
        steps.append([values[in_gas] for values in (index, first_leg, points, flying["pt"], start.tgl, age)])

        length = path * np.hypot(1, start.tgl)
        age = age + length / _speed(flying)
        lifetimes *= 1 - path / to_decay
        end = _deflected(end, across, flying["charge"] / flying["pt"] * path)
        x_over_x0, areal_density = _material_between(radius, end_radius) * length
        goes_on = scatter_and_slow(rng, flying, end, x_over_x0, areal_density, _TYPICAL_THICKNESS)
        goes_on &= (end_radius < _GAS_TO) & (np.abs(end.z) < DRIFT_LENGTH)
        decayed.append(flying.compress(goes_on & (path == to_decay)))
        first_leg &= _heads_outward(flying) == set_out_outward
        goes_on &= path < to_decay
        flying, index, lifetimes, age, set_out_outward, first_leg = (
            values.compress(goes_on) for values in (flying, index, lifetimes, age, set_out_outward, first_leg)
        )
        if not len(flying):
            break
    return Steps(*map(np.concatenate, zip(*steps, strict=True))), _daughters(rng, np.concatenate(decayed))


def is_in_vessel(particles: Records) -> NDArray[np.bool_]:
    return np.asarray((np.hypot(particles["x"], particles["y"]) < _GAS_TO) & (np.abs(particles["z"]) < DRIFT_LENGTH))


def _speed(particles: Records) -> Floats:
    momentum = particles["pt"] * np.hypot(1, particles["tgl"])
    return np.asarray(_LIGHT_SPEED * momentum / np.hypot(momentum, particles["mass"]))


def _heads_outward(particles: Records) -> NDArray[np.bool_]:
    return np.asarray(particles["x"] * np.cos(particles["phi"]) + particles["y"] * np.sin(particles["phi"]) > 0)


def _next_step(particles: Records, field: Field) -> tuple[Helices, Floats, tuple[Floats, Floats]]:
    """Its helix, its transverse path, and the field's x and y."""
    x, y, z, phi, tgl = (particles[name].copy() for name in ("x", "y", "z", "phi", "tgl"))
    q2pt = particles["charge"] / particles["pt"]
    to_gas = _WALLS_END - np.hypot(x, y)  # No step takes the walls' scattering behind the first row.
    path = np.where(to_gas > 0, to_gas.clip(_LEAST_STEP, _STEP_IN_WALLS), _STEP_IN_GAS)
    with np.errstate(divide="ignore", invalid="ignore"):
        path = np.minimum(path, _MAX_TURN / np.abs(curvature(q2pt, field.central)))
        path = np.where(z * tgl < 0, np.minimum(path, _PAST_ELECTRODE - z / tgl), path)
    x_mid, y_mid, z_mid = np.array([x, y, z]) + path / 2 * np.array([np.cos(phi), np.sin(phi), tgl])
    along, radius2 = z_mid / _SOLENOID_UNIT, (x_mid**2 + y_mid**2) / _SOLENOID_UNIT**2
    bz = field.central + field.linear * along + field.quadratic * (along**2 - radius2 / 2)
    outward = -(field.linear / 2 + field.quadratic * along) / _SOLENOID_UNIT
    return Helices(x, y, z, phi, tgl, curvature(q2pt * bz, 1)), path, (outward * x_mid, outward * y_mid)


def _deflected(end: Helices, field: tuple[Floats, Floats], q2pt_times_path: Floats) -> Helices:
    """By the field's x and y."""
    (bx, by), cos, sin = field, np.cos(end.phi), np.sin(end.phi)
    kick = -CURVATURE_PER_Q2PT_AND_KG * q2pt_times_path
    phi = end.phi + kick * end.tgl * (bx * cos + by * sin)
    tgl = end.tgl + kick * (1 + end.tgl**2) * (by * cos - bx * sin)
    return Helices(end.x, end.y, end.z, phi, tgl, end.curvature)


def _material_between(radius: Floats, end_radius: Floats) -> Floats:
    """The mean x/X0 and g/cm² per cm."""
    inner = np.minimum(radius, end_radius)
    outer = np.maximum(np.maximum(radius, end_radius), inner + 1e-3)
    inside = np.array([np.interp([inner, outer], _EDGES, each) for each in _MATERIAL_INSIDE_EDGES])
    return np.asarray((inside[:, 1] - inside[:, 0]) / (outer - inner))


def _daughters(rng: Generator, parents: Records) -> Records:
    """A pion gives a muon. A kaon does too, or else a pion, with a neutral one. None decays again."""
    is_kaon = np.abs(parents["pdg"]) == KAON.pdg
    to_pion = is_kaon & (rng.random(len(parents)) > _KAONS_TO_MUONS)
    channels = (
        (~is_kaon, PION, ANTIMUON, 0.0),
        (is_kaon & ~to_pion, KAON, ANTIMUON, 0.0),
        (to_pion, KAON, PION, _NEUTRAL_PION_MASS),
    )
    daughters = []
    for is_chosen, parent, daughter, other_mass in channels:
        chosen = parents.compress(is_chosen)
        momentum = (chosen["pt"] * [np.cos(chosen["phi"]), np.sin(chosen["phi"]), chosen["tgl"]]).T
        momentum = daughter_momenta(rng, momentum, parent.mass, daughter.mass, other_mass)
        position = np.stack([chosen[axis] for axis in "xyz"], axis=1)
        daughters.append(make_particles(daughter, chosen["charge"].astype(int), chosen["event"], position, momentum))
    stable = np.concatenate(daughters)
    stable["decay_length"] = np.inf
    return stable
