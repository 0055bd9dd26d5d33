"""The MC tables of AO2D.root, from what was generated in a timeframe. Units: cm, GeV, ns."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod import schema
from o2flow.io.labels import FAKE_FLAG, NOT_SET, Labels, is_particle
from o2flow.its.records import Records

Rows = NDArray[np.integer]

# The time counts from `bc`, and that from orbit 0. `generators` has the numbers of generator, source and subgenerator.
MC_COLLISION = np.dtype(
    [("bc", "i8"), ("generators", "i2")]
    + [(name, "f4") for name in ("x", "y", "z", "time", "weight", "impact_parameter", "plane_angle")]
)
# The status is the generator's, or the process that made it in transport. Mothers, and the first and last daughter,
# are rows or -1.
MC_PARTICLE = np.dtype(
    [("collision", "i4"), ("pdg", "i4"), ("status", "i4"), ("mothers", "i4", (2,)), ("daughters", "i4", (2,))]
    + [(name, "f4") for name in ("weight", "px", "py", "pz", "e", "x", "y", "z", "time")]
    + [("flags", "u1")]
)

_KEPT_BITS = np.uint32(0xFFFFFFF0)  # 19 of the mantissa
_LAYER_BITS, _NOISE_BIT = 0x7F, 14


class ParticleFlag(IntFlag):
    MADE_IN_TRANSPORT = 1
    OF_BACKGROUND = 2  # Of source 0, even if no signal is embedded in it.
    PHYSICAL_PRIMARY = 4


@dataclass(frozen=True)
class Generated:
    """The collisions of a timeframe in order of time, their particles in that order, and what made each track."""

    collisions: Records  # MC_COLLISION
    particles: Records  # MC_PARTICLE
    track_particles: Rows  # -1 for none
    track_labels: Labels  # They say which tracks are fake, or of noise.
    foreign_layers: Rows | None = None  # For each track, a bit for each layer whose cluster its particle did not make.


def mc_tables(
    generated: Generated,
    bcs: NDArray[np.integer],
    track_order: Rows,
    contributes_to: Rows,
    collisions: int,
) -> dict[str, dict[str, Any]]:
    """Columns by tree and branch. The list of mothers is a pair of its counts and its values.

    `bcs` is the rising fGlobalBC, which must hold the generated collisions' too. For each row of the track tables,
    `track_order` has its number among the labelled tracks, and `contributes_to` the collision whose fit has it, or -1.
    """
    labels, particles = generated.track_labels[track_order], generated.track_particles[track_order]
    is_fake, is_noise = labels >= FAKE_FLAG, ~is_particle(labels) & (labels != NOT_SET)
    masks = is_fake << schema.FAKE_BIT | is_noise << _NOISE_BIT
    if generated.foreign_layers is not None:
        masks |= generated.foreign_layers[track_order] & _LAYER_BITS
    sources = np.append(generated.particles["collision"], np.int32(-1))[particles]
    return {
        "O2mccollision_001": _collision_columns(generated.collisions, bcs),
        "O2mcparticle_001": _particle_columns(generated.particles),
        "O2mctracklabel": {
            "fIndexMcParticles": particles.astype(np.int32),
            "fMcMask": masks.astype(np.uint16),
        },
        "O2mccollisionlabel": {
            "fIndexMcCollisions": majority(contributes_to, sources, collisions),
            "fMcMask": np.zeros(collisions, np.uint16),
        },
    }


def majority(voters: Rows, choices: Rows, count: int) -> NDArray[np.int32]:
    """For each of so many voters, its commonest choice, the lowest of equals, or -1. Negative numbers do not count."""
    ballots = (voters.astype(np.int64) << 32 | choices)[(voters >= 0) & (choices >= 0)]
    ballots, votes = np.unique(ballots, return_counts=True)
    ballots = ballots[np.argsort(-votes, kind="stable")]
    present, best = np.unique(ballots >> 32, return_index=True)
    winners = np.full(count, -1, np.int32)
    winners[present] = ballots[best] & 0xFFFFFFFF
    return winners


def _truncated(rows: Records, **branches: str) -> dict[str, NDArray[np.float32]]:
    return {branch: (rows[name].view(np.uint32) & _KEPT_BITS).view(np.float32) for branch, name in branches.items()}


def _collision_columns(collisions: Records, bcs: NDArray[np.integer]) -> dict[str, Any]:
    return {
        "fIndexBCs": np.searchsorted(bcs.astype(np.int64), collisions["bc"]).astype(np.int32),
        "fGeneratorsID": collisions["generators"].copy(),
        **_truncated(collisions, fPosX="x", fPosY="y", fPosZ="z", fT="time", fWeight="weight"),
        "fImpactParameter": collisions["impact_parameter"].copy(),
        "fEventPlaneAngle": collisions["plane_angle"].copy(),
    }


def _particle_columns(particles: Records) -> dict[str, Any]:
    has_mother, (first, last) = particles["mothers"] >= 0, particles["daughters"].T
    first, last = np.where(first < 0, last, first), np.where(last < 0, first, last)
    return {
        "fIndexMcCollisions": particles["collision"].copy(),
        "fPdgCode": particles["pdg"].copy(),
        "fStatusCode": particles["status"].copy(),
        "fFlags": particles["flags"].copy(),
        "fIndexArray_Mothers": (has_mother.sum(axis=1, dtype=np.int32), particles["mothers"][has_mother]),
        "fIndexSlice_Daughters": np.stack([np.minimum(first, last), np.maximum(first, last)], axis=1),
        **_truncated(particles, fWeight="weight", fPx="px", fPy="py", fPz="pz", fE="e"),
        **_truncated(particles, fVx="x", fVy="y", fVz="z", fVt="time"),
    }
