"""Compares primary vertices, the tracks' collisions and DCAs, and V0s with the truth.

A track belongs to the particle that made most of its clusters. A vertex belongs to the collision of most of its
contributors, if it lies within 1 mm of it in z, and is false otherwise. Of several vertices, all but the largest are
split.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.mc import majority
from o2flow.barrel.records import AssociationFlag
from o2flow.messages.table import Rows
from o2flow.simulation.collisions import K0_SHORT, LAMBDA, PHOTON, PION, POSITRON, PROTON, Species
from o2flow.simulation.scoring import VERTEX_MIN_PARTICLES, Tally, core_width, join_tallies, match_timeframe, rate
from o2flow.simulation.truth import Truth
from o2flow.simulation.truth_source import Comparison

_Z_TOLERANCE = 0.1
_VARIANCES = {"x": 0, "y": 2, "z": 5}  # in the lower triangle


@dataclass(frozen=True)
class _Decay:
    parent: Species
    window: float  # GeV/c²: the half-width within which the purity counts
    channels: dict[str, tuple[int, int, int]]  # by the member with its mass: parent, positive and negative daughter


_DECAYS = {
    "K0S": _Decay(K0_SHORT, 0.03, {"mass_k0s": (K0_SHORT.pdg, PION.pdg, -PION.pdg)}),
    "Lambda": _Decay(
        LAMBDA,
        0.01,
        {"mass_lambda": (LAMBDA.pdg, PROTON.pdg, -PION.pdg), "mass_antilambda": (-LAMBDA.pdg, PION.pdg, -PROTON.pdg)},
    ),
    "photon": _Decay(PHOTON, 0.03, {"mass_photon": (PHOTON.pdg, POSITRON.pdg, -POSITRON.pdg)}),
}


@dataclass(frozen=True)
class DecayScore:
    findable: int  # Primary ones whose two daughters have tracks.
    efficiency: float
    purity: float  # of the candidates within the window around the true mass
    peak_shift: float  # GeV/c²: the median mass of the true candidates, less the true mass
    peak_width: float


@dataclass(frozen=True)
class VertexScore:
    """Rates are fractions of 1. Widths are those of the central 68%. NaN says that there is nothing to count."""

    vertices: int
    efficiency: float  # of collisions with at least 5 long particles
    split_rate: float
    false_rate: float
    pull_widths: dict[str, float]  # by axis, of the same collisions
    z_resolution: float  # cm
    wrong_collision_rate: float  # This and all below are of the primaries' tracks.
    no_collision_rate: float
    ambiguous_rate: float
    dca_pull_widths: dict[str, float]  # xy and z, of those with the right collision
    decays: dict[str, DecayScore]  # K0S, Lambda and photon; empty without V0s, or a truth without mothers


def tally_vertexing(comparison: Comparison, vertices: Rows, associations: Rows, v0s: Rows | None = None) -> Tally:
    """Of one timeframe, for score_vertexing."""
    truth, _, result = comparison
    _, long = match_timeframe(*comparison)
    particle = _owners(truth["cluster_particle"], result.track_clusters)
    event = np.append(truth["particle_event"], -1)[particle]
    vertex, flags = associations["vertex"], associations["flags"]
    collision = majority(np.where(flags & AssociationFlag.CONTRIBUTOR, vertex, -1), event, len(vertices))
    collision[~(np.abs(np.append(truth["event_z"], np.inf)[collision] - vertices["z"]) < _Z_TOLERANCE)] = -1
    largest = np.full(len(truth["event_z"]) + 1, -1)  # The last takes the false ones.
    by_size = np.argsort(-vertices["contributors"], kind="stable")
    present, first = np.unique(collision[by_size], return_index=True)
    largest[present] = by_size[first]
    findable = np.flatnonzero(np.bincount(truth["particle_event"][long]) >= VERTEX_MIN_PARTICLES)
    found = findable[largest[findable] >= 0]

    is_primary = np.append(truth["particle_primary"], False)[particle]
    is_right = np.append(collision, -1)[vertex] == event
    passes = is_primary & is_right & (flags & AssociationFlag.NO_APPROACH == 0)
    tally: Tally = {
        "found": largest[findable] >= 0,
        "split": (collision >= 0) & (largest[collision] != np.arange(len(vertices))),
        "false": collision < 0,
        "wrong": (~is_right & (vertex >= 0))[is_primary],
        "none": vertex[is_primary] < 0,
        "ambiguous": flags[is_primary] & AssociationFlag.AMBIGUOUS != 0,
        "dca_xy": associations["dca_xy"][passes] / np.sqrt(associations["dca_cov"][passes, 0]),
        "dca_z": associations["dca_z"][passes] / np.sqrt(associations["dca_cov"][passes, 2]),
    }
    for axis, place in _VARIANCES.items():
        if f"event_{axis}" in truth:
            tally[f"residual_{axis}"] = residual = vertices[axis][largest[found]] - truth[f"event_{axis}"][found]
            tally[f"pull_{axis}"] = residual / np.sqrt(vertices["cov"][largest[found], place])
    if v0s is not None and "particle_mother" in truth:
        for name, decay in _DECAYS.items():
            parts = [_tally_channel(truth, particle, v0s, decay, mass) for mass in decay.channels]
            tally |= {f"{name}_{what}": values for what, values in join_tallies(parts).items()}
    return tally


def score_vertexing(tallies: Iterable[Tally]) -> VertexScore:
    tally = join_tallies(tallies)
    return VertexScore(
        vertices=len(tally["false"]),
        efficiency=rate(tally["found"]),
        split_rate=rate(tally["split"]),
        false_rate=rate(tally["false"]),
        pull_widths={axis: core_width(tally[f"pull_{axis}"]) for axis in _VARIANCES},
        z_resolution=core_width(tally["residual_z"]),
        wrong_collision_rate=rate(tally["wrong"]),
        no_collision_rate=rate(tally["none"]),
        ambiguous_rate=rate(tally["ambiguous"]),
        dca_pull_widths={axis: core_width(tally[f"dca_{axis}"]) for axis in ("xy", "z")},
        decays={name: _score_decay(tally, name) for name in _DECAYS if f"{name}_found" in tally},
    )


def _owners(made_by: NDArray[np.integer], track_clusters: NDArray[np.int32]) -> NDArray[np.int32]:
    """Each track's particle, or -1."""
    track, layer = np.nonzero(track_clusters >= 0)
    particle, count = made_by[track_clusters[track, layer]], len(track_clusters)
    owners = majority(track, particle, count)
    votes = np.bincount(track[particle == owners[track]], minlength=count)
    return np.where(2 * votes > np.bincount(track, minlength=count), owners, -1)


def _tally_channel(truth: Truth, particle: NDArray[np.int32], v0s: Rows, decay: _Decay, mass: str) -> Tally:
    parent, *daughters = decay.channels[mass]
    pdg, mother = np.append(truth["particle_pdg"], 0), np.append(truth["particle_mother"], -1)[particle]
    # Each track's mother, if it is that daughter of such a parent.
    positive, negative = (np.where((pdg[particle] == each) & (pdg[mother] == parent), mother, -1) for each in daughters)
    findable = np.intersect1d(positive[positive >= 0], negative)
    findable = findable[truth["particle_primary"][findable]]
    source, offset = positive[v0s["positive"]], v0s[mass] - decay.parent.mass
    is_true = (source >= 0) & (source == negative[v0s["negative"]])
    return {
        "found": np.isin(findable, source[is_true]),
        "true": is_true[np.abs(offset) < decay.window],
        "offset": offset[is_true & np.isfinite(offset)],
    }


def _score_decay(tally: Tally, name: str) -> DecayScore:
    found, is_true, offsets = (tally[f"{name}_{what}"] for what in ("found", "true", "offset"))
    shift = float(np.median(offsets)) if len(offsets) else float("nan")
    return DecayScore(len(found), rate(found), rate(is_true), shift, core_width(offsets))
