"""Cosmic muons, which come from above (+y) and pass the beam line at any distance. Units: cm, GeV.

A muon is two particles that start back to back at its closest approach to the axis. The upper one is the muon's way
in, reversed in time, and so has the opposite charge.
"""

import numpy as np
from numpy.random import Generator

from o2flow.configs.loader import Layer
from o2flow.its.records import Records
from o2flow.simulation.collisions import COLLISION, Beam, Floats, Species, make_particles
from o2flow.track.state import HYPOTHESES

COSMICS = Beam(frame_length=198, collisions_per_frame=0.5, mean_primaries=2)
ANTIMUON = Species(-13, HYPOTHESES["muon"].mass, np.inf, mean_pt=5, per_primary=1)

_MIN_MOMENTUM, _MOMENTUM_SPREAD = 0.5, 1.0  # the spread is that of the logarithm
_POSITIVE_SHARE = 0.56


def draw_muons(rng: Generator, count: int, frames: int, outermost: Layer) -> tuple[Records, Records]:
    """A COLLISION at each muon's closest approach, and the PARTICLE records of all lower and then all upper legs."""
    sizes = _MIN_MOMENTUM + rng.lognormal(np.log(ANTIMUON.mean_pt) - _MOMENTUM_SPREAD**2 / 2, _MOMENTUM_SPREAD, count)
    momentum = sizes[:, None] * _downward_directions(rng, count)
    phi, impact = np.arctan2(momentum[:, 1], momentum[:, 0]), rng.uniform(-1, 1, count) * outermost.radius
    z = rng.uniform(-1, 1, count) * outermost.half_length

    passages = np.empty(count, COLLISION)
    passages["position"] = np.stack([-impact * np.sin(phi), impact * np.cos(phi), z], axis=1)
    passages["frame"] = np.sort(rng.integers(frames, size=count))
    charge = np.where(rng.random(count) < _POSITIVE_SHARE, 1, -1)
    legs = np.concatenate(
        [
            make_particles(ANTIMUON, way * charge, np.arange(count), passages["position"], way * momentum)
            for way in (1, -1)
        ]
    )
    legs["primary"] = True
    return passages, legs


def _downward_directions(rng: Generator, count: int) -> Floats:
    """The intensity goes as the square of the cosine of the zenith angle."""
    down, around = np.cbrt(1 - rng.random(count)), rng.uniform(0, 2 * np.pi, count)
    sideways = np.sqrt(1 - down**2)
    return np.stack([sideways * np.cos(around), -down, sideways * np.sin(around)], axis=1)
