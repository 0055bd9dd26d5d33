"""Compares TPC tracks with the truth.

A particle is findable with |η| < 0.9, pT > 0.1 GeV/c and 70 clusters on its first leg. A track is good if one particle
has a part in 90% of its clusters, and otherwise fake. It finds that particle if most of those lie on the first leg.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.io.labels import IDENTITY_MASK, is_particle
from o2flow.simulation.collisions import PION, Floats, Indices
from o2flow.simulation.scoring import Mask, Tally, core_width, join_tallies, rate
from o2flow.simulation.tpc_truth import TpcTruth
from o2flow.tpc.labels import ballots_of, most_voted
from o2flow.tpc.tracking.drift import TIME_BIN_US
from o2flow.tpc.tracking.records import TpcTracks

MIN_CLUSTERS, MIN_PT, MAX_ETA = 70, 0.1, 0.9
SOFT_PT = 0.2

_LEAST_PERCENT = 90
_FITTED_PT, _DEDX_MOMENTA = (0.5, 2.0), (0.4, 0.6)
_PULLS = {"q/pT": 14, "tgl": 9}  # with their places in the covariance


class Findings(NamedTuple):
    """Particles are rows of the truth's `particles`."""

    # For each track:
    is_good: Mask
    found: Indices  # the particle that it finds, or -1
    # For each particle:
    findable: Mask
    times_found: Indices
    best: Indices  # of the tracks that find it, the one with most clusters of its first leg, or -1
    attached: Floats  # the share of those clusters that this track has


@dataclass(frozen=True)
class TpcScore:
    """Rates are shares, and NaN of nothing. Widths are half the central 68%, for primaries of 0.5 to 2 GeV/c."""

    timeframes: int
    tracks: int
    findable: int  # primaries
    efficiency: float  # of findable primaries
    soft_efficiency: float  # of those below 0.2 GeV/c
    secondary_efficiency: float
    clone_rate: float  # further tracks for each primary that is found
    fake_rate: float
    later_leg_rate: float  # good tracks that find nothing
    attached: float
    q2pt_resolution: float  # relative, at the first row
    q2pt_bias: float
    pull_widths: dict[str, float]
    time_resolution: float  # time bins
    dedx_resolution: float  # relative, of pions of 0.4 to 0.6 GeV/c


def compare_tpc(truth: TpcTruth, tracks: TpcTracks) -> Findings:
    particles, sizes, count = truth.particles, tracks.table["clusters"], len(truth.particles["pt"])
    if len(tracks.clusters) and (last := tracks.clusters.max()) >= (known := len(truth.labels.first) - 1):
        raise UserError(f"a track has TPC cluster {last}, but its timeframe of the truth has only {known}")
    track, part = ballots_of(tracks.table["first_cluster"], sizes, tracks.clusters, truth.labels)
    track, part = (values[truth.particle[part] >= 0] for values in (track, part))
    winners, votes = most_voted(track, truth.particle[part].astype(np.uint64), len(sizes))
    owner = np.where(is_particle(winners), (winners & IDENTITY_MASK).astype(np.int64), -1)
    on_first_leg = np.bincount(
        track[(truth.particle[part] == owner[track]) & truth.first_leg[part]], minlength=len(sizes)
    )
    is_good = (owner >= 0) & (100 * votes >= _LEAST_PERCENT * sizes)
    found = np.where(is_good & (2 * on_first_leg > votes), owner, -1)

    finders = np.flatnonzero(found >= 0)
    finders = finders[np.argsort(-on_first_leg[finders], kind="stable")]
    present, first = np.unique(found[finders], return_index=True)
    best = np.full(count, -1)
    best[present] = finders[first]
    clusters = np.bincount(truth.particle[truth.first_leg & (truth.particle >= 0)], minlength=count)
    findable = (particles["pt"] > MIN_PT) & (np.abs(particles["tgl"]) < np.sinh(MAX_ETA)) & (clusters >= MIN_CLUSTERS)
    attached = np.append(on_first_leg, 0)[best] / np.maximum(clusters, 1)
    return Findings(is_good, found, findable, np.bincount(found[finders], minlength=count), best, attached)


def tally_tpc(truth: TpcTruth, tracks: TpcTracks, min_pt: float | None = None) -> Tally:
    particles, table, findings = truth.particles, tracks.table, compare_tpc(truth, tracks)
    pt, is_found = particles["pt"], findings.best >= 0
    is_counted = findings.findable & (pt > (min_pt or 0))
    is_primary = is_counted & particles["primary"]
    tpc_pt = np.hypot(particles["tpc_px"], particles["tpc_py"], dtype=np.float64)
    is_pion = (np.abs(particles["pdg"]) == PION.pdg) & _within(np.hypot(tpc_pt, particles["tpc_pz"]), _DEDX_MOMENTA)
    fitted = np.flatnonzero(is_primary & is_found & _within(pt, _FITTED_PT))
    best, inner = findings.best[fitted], table["inner"]
    states = {name: inner[name][best] for name in ("tgl", "q2pt", "cov")}
    true_q2pt = particles["charge"][fitted] / tpc_pt[fitted]
    misses = {
        "q/pT": states["q2pt"] - true_q2pt,
        "tgl": states["tgl"] - particles["tpc_pz"][fitted] / tpc_pt[fitted],
    }
    is_stiff = np.abs(inner["q2pt"]) * (min_pt or 0) < 1
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {f"{name} pulls": misses[name] / np.sqrt(states["cov"][:, place]) for name, place in _PULLS.items()}
    return pulls | {
        "timeframes": np.ones(1, bool),
        "fake": ~findings.is_good[is_stiff],
        "later leg": (findings.is_good & (findings.found < 0))[is_stiff],
        "primaries": is_found[is_primary],
        "soft": is_found[is_primary & (pt < SOFT_PT)],
        "secondaries": is_found[is_counted & ~is_primary],
        "clones": findings.times_found[is_primary & is_found] - 1,
        "attached": findings.attached[is_primary & is_found],
        "q/pT": misses["q/pT"] / true_q2pt,
        "time": table["time0"][best] - particles["time"][fitted] / TIME_BIN_US,
        "dE/dx": table["dedx"]["total"][findings.best[is_primary & is_found & is_pion], -1],
    }


def score_tpc(tallies: Iterable[Tally]) -> TpcScore:
    tally = join_tallies(tallies)
    return TpcScore(
        timeframes=len(tally["timeframes"]),
        tracks=len(tally["fake"]),
        findable=len(tally["primaries"]),
        efficiency=rate(tally["primaries"]),
        soft_efficiency=rate(tally["soft"]),
        secondary_efficiency=rate(tally["secondaries"]),
        clone_rate=rate(tally["clones"]),
        fake_rate=rate(tally["fake"]),
        later_leg_rate=rate(tally["later leg"]),
        attached=rate(tally["attached"]),
        q2pt_resolution=core_width(tally["q/pT"]),
        q2pt_bias=_median(tally["q/pT"]),
        pull_widths={name: core_width(tally[f"{name} pulls"]) for name in _PULLS},
        time_resolution=core_width(tally["time"]),
        dedx_resolution=core_width(tally["dE/dx"]) / (_median(tally["dE/dx"]) or np.nan),
    )


def _within(values: NDArray[np.floating], limits: tuple[float, float]) -> Mask:
    return (values > limits[0]) & (values < limits[1])


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else np.nan
