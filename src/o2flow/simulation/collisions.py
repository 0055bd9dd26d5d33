"""The event generator: collisions, their charged primaries, and secondaries from decays and conversions.

Spectra and yields are simple shapes, tuned to resemble Pythia 8 at LHC energies. Units: cm, GeV.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.configs.loader import Material
from o2flow.its.records import Records
from o2flow.track.state import HYPOTHESES

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

COLLISION = np.dtype([("position", "f8", (3,)), ("frame", "i4")])

# A particle where it starts. Its mother is a row of the neutral particles, or -1.
PARTICLE = np.dtype(
    [(name, "f8") for name in ("x", "y", "z", "pt", "phi", "tgl", "mass", "decay_length")]
    + [("event", "i4"), ("pdg", "i4"), ("mother", "i4"), ("charge", "i1"), ("primary", "?")]
)

LUMINOUS_REGION = (30e-4, 30e-4, 6.0)  # standard deviations in x, y and z
MAX_ETA = 2.5
_PT_SHAPE, _PT_TAIL = 2.7, 5.0  # a ratio of gamma variates: it rises like a thermal spectrum and falls like a power


@dataclass(frozen=True)
class Species:
    pdg: int  # of the positive particle
    mass: float
    decay_length: float  # c·τ
    mean_pt: float
    per_primary: float


PION = Species(211, HYPOTHESES["pion"].mass, 780.4, 0.50, 0.83)
KAON = Species(321, HYPOTHESES["kaon"].mass, 371.1, 0.78, 0.11)
PROTON = Species(2212, HYPOTHESES["proton"].mass, np.inf, 0.95, 0.05)
POSITRON = Species(-11, HYPOTHESES["electron"].mass, np.inf, 0.25, 0.01)
# The yields of these count only the decays into two charged particles.
K0_SHORT = Species(310, 0.49761, 2.684, 0.78, 0.04)
LAMBDA = Species(3122, 1.11568, 7.89, 1.05, 0.015)
PHOTON = Species(22, 0, np.inf, 0.28, 1.0)
# Each parent with the branching ratio to its two daughters.
_DECAYS = ((K0_SHORT, 0.692, PION, PION), (LAMBDA, 0.641, PROTON, PION))


@dataclass(frozen=True)
class Beam:
    frame_length: int  # bunch crossings
    collisions_per_frame: float  # at the nominal interaction rate
    mean_primaries: float


@dataclass(frozen=True)
class CollisionSystem(Beam):
    draw_activity: Callable[[Generator, int], Floats]  # each collision's multiplicity over the mean


def _proton_activity(rng: Generator, count: int) -> Floats:
    return rng.gamma(1.3, 1 / 1.3, count)


def _lead_activity(rng: Generator, count: int) -> Floats:
    """Minimum bias: the most central collisions have four times the mean, which is dN/dη = 2000."""
    return 4 * rng.random(count) ** 3 + 0.002


SYSTEMS = {
    "pp": CollisionSystem(198, 2.47, 32, _proton_activity),  # 500 kHz
    "PbPb": CollisionSystem(594, 0.74, 2500, _lead_activity),  # 50 kHz
}


def draw_collisions(rng: Generator, count: int, frames: int, beam_x: float, beam_y: float) -> Records:
    collisions = np.empty(count, COLLISION)
    collisions["position"] = rng.normal((beam_x, beam_y, 0), LUMINOUS_REGION, (count, 3))
    collisions["frame"] = np.sort(rng.integers(frames, size=count))
    return collisions


def draw_particles(
    rng: Generator, system: CollisionSystem, collisions: Records, materials: Sequence[Material]
) -> tuple[Records, Records]:
    """The charged particles, with the primaries first, and the neutral ones. Of photons, only those that convert."""
    primaries = system.mean_primaries * system.draw_activity(rng, len(collisions))

    def sources(per_primary: float, stream: Generator = rng) -> tuple[Indices, Floats]:
        event = np.repeat(np.arange(len(collisions)), stream.poisson(primaries * per_primary))
        return event, collisions["position"][event]

    charged = [_primaries(rng, kind, *sources(kind.per_primary)) for kind in (PION, KAON, PROTON, POSITRON)]
    families = [_decays(rng, parent, pair, *sources(parent.per_primary)) for parent, _, *pair in _DECAYS]
    for material in materials:
        # The path through a cylinder grows as cosh η, and so does the chance to convert.
        chance = 7 / 9 * material.x_over_x0 * np.sinh(MAX_ETA) / MAX_ETA
        families.append(_conversions(rng, material.radius, *sources(PHOTON.per_primary * chance)))
    neutral: list[Records] = []
    for parents, *daughters in families:
        for each in daughters:
            each["mother"] = sum(map(len, neutral)) + np.arange(len(parents))
        neutral.append(parents)
        charged += daughters
    (aside,) = rng.spawn(1)  # Decays into neutral particles leave no hit.
    for parent, ratio, *_ in _DECAYS:
        event, origin = sources(parent.per_primary * (1 - ratio) / ratio, aside)
        momentum = _momenta(aside, parent.mean_pt, draw_slopes(aside, len(event)))
        neutral.append(_neutral_primaries(parent, _signs(aside, len(event)), event, origin, momentum))
    return np.concatenate(charged), np.concatenate(neutral)


def _momenta(rng: Generator, mean_pt: float, tgl: Floats) -> Floats:
    pt = mean_pt * (_PT_TAIL - 1) / _PT_SHAPE * rng.gamma(_PT_SHAPE, size=len(tgl)) / rng.gamma(_PT_TAIL, size=len(tgl))
    phi = rng.uniform(0, 2 * np.pi, len(tgl))
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * tgl], axis=1)


def draw_slopes(rng: Generator, count: int) -> Floats:
    """tan λ, flat in η."""
    return np.sinh(rng.uniform(-MAX_ETA, MAX_ETA, count))


def _signs(rng: Generator, count: int) -> Indices:
    return 2 * rng.integers(2, size=count) - 1


def make_particles(species: Species, charge: Indices, event: Indices, position: Floats, momentum: Floats) -> Records:
    particles = np.zeros(len(event), PARTICLE)
    particles["x"], particles["y"], particles["z"] = position.T
    particles["pt"] = np.hypot(momentum[:, 0], momentum[:, 1])
    particles["phi"] = np.arctan2(momentum[:, 1], momentum[:, 0])
    particles["tgl"] = momentum[:, 2] / particles["pt"]
    particles["mass"], particles["decay_length"] = species.mass, species.decay_length
    particles["event"], particles["pdg"], particles["charge"] = event, species.pdg * charge, charge
    particles["mother"] = -1
    return particles


def _neutral_primaries(species: Species, sign: Indices, event: Indices, origin: Floats, momentum: Floats) -> Records:
    particles = make_particles(species, sign if species is LAMBDA else np.abs(sign), event, origin, momentum)
    particles["charge"], particles["primary"] = 0, True
    return particles


def _primaries(rng: Generator, species: Species, event: Indices, origin: Floats) -> Records:
    momentum = _momenta(rng, species.mean_pt, draw_slopes(rng, len(event)))
    particles = make_particles(species, _signs(rng, len(event)), event, origin, momentum)
    particles["primary"] = True
    return particles


def _decays(
    rng: Generator, parent: Species, daughters: Sequence[Species], event: Indices, origin: Floats
) -> list[Records]:
    """The parents, their first daughters, and their second."""
    first, second = daughters
    momentum = _momenta(rng, parent.mean_pt, draw_slopes(rng, len(event)))
    position = origin + momentum / parent.mass * rng.exponential(parent.decay_length, (len(event), 1))
    boosted = daughter_momenta(rng, momentum, parent.mass, first.mass, second.mass)
    charge = _signs(rng, len(event))
    return [
        _neutral_primaries(parent, charge, event, origin, momentum),
        make_particles(first, charge, event, position, boosted),
        make_particles(second, -charge, event, position, momentum - boosted),
    ]


def daughter_momenta(rng: Generator, momentum: Floats, parent_mass: float, mass: float, other_mass: float) -> Floats:
    """Of one of two daughters, from the parents' [particle, xyz]."""
    boost = momentum / parent_mass  # βγ
    rest_energy = (parent_mass**2 + mass**2 - other_mass**2) / (2 * parent_mass)
    at_rest = rng.normal(size=momentum.shape)
    at_rest *= np.sqrt(rest_energy**2 - mass**2) / np.linalg.norm(at_rest, axis=1, keepdims=True)
    gamma = np.sqrt(1 + (boost**2).sum(axis=1, keepdims=True))
    return np.asarray(at_rest + boost * ((boost * at_rest).sum(axis=1, keepdims=True) / (gamma + 1) + rest_energy))


def _conversions(rng: Generator, radius: float, event: Indices, origin: Floats) -> list[Records]:
    momentum = _momenta(rng, PHOTON.mean_pt, rng.uniform(-1, 1, len(event)) * np.sinh(MAX_ETA))
    direction = momentum / np.hypot(momentum[:, :1], momentum[:, 1:2])
    along = (origin[:, :2] * direction[:, :2]).sum(axis=1, keepdims=True)
    inside = radius**2 - (origin[:, :2] ** 2).sum(axis=1, keepdims=True)
    position = origin + direction * (np.sqrt(along**2 + inside) - along)
    share = rng.uniform(0.02, 0.98, (len(event), 1))
    positive = np.ones(len(event), np.int64)
    return [
        _neutral_primaries(PHOTON, positive, event, origin, momentum),
        make_particles(POSITRON, positive, event, position, share * momentum),
        make_particles(POSITRON, -positive, event, position, (1 - share) * momentum),
    ]
