"""The cuts of the search for V0s, from O2's keys. It imports no numpy, since commands wait for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from o2flow.configs.keys import Keys

KEY_PREFIXES = ("svertexer",)

_FAR = 1e4  # cm, or a chi² that cuts nothing
# O2's nine numbers for a window of mass, with a margin for the K0S, which the ITS alone measures less well.
_PID_CUTS = {
    "Photon": (0.001, 20, 0.10, 20, 0.10, 0, 0, 0, 0),
    "K0": (0, 20, 0.02, 5, 0, 2.84798e-03, 9.84206e-04, 3.31951e-03, 2.39438),
    "Lambda": (0, 20, 0, 5, 0, 1.09004e-03, 2.62291e-04, 8.93179e-03, 2.83121),
}
_FOR_CASCADES = {f"svertexer.pidCuts{name}[{index}]" for name in _PID_CUTS for index in (3, 4)}


class MassWindow(NamedTuple):
    """Its half width in GeV is constant + per_pt * pT + soft * exp(-fall * pT)."""

    constant: float
    per_pt: float
    soft: float = 0
    fall: float = 0


@dataclass(frozen=True)
class V0Settings:
    """Units: cm, GeV."""

    min_daughter_chi2: float  # of a track's miss of its own primary vertex, in both directions
    min_daughter_dca: float  # across the beam
    min_clusters: int
    takes_outer_tracks: int  # those with just the four outer layers, whatever min_clusters says
    max_contributors: int  # how many of the two may be in the fit of a primary vertex
    min_score: float  # score.h
    max_chi2: float  # of the two tracks' meeting
    max_pointing_chi2: float
    min_decay_sigmas: float  # the distance from the primary vertex, over its error
    max_daughter_distance: float
    min_radius: float  # from the beam, like the next
    max_radius: float
    max_beyond_cluster: float  # the radius of the decay, less that of a daughter's innermost cluster
    max_before_cluster: float  # the opposite
    min_pt: float
    max_tgl: float
    min_cos_pointing: float
    min_cos_pointing_xy: float  # to the beam, like the next
    max_dca_xy: float
    checks_mass: int
    photon: MassWindow
    k0s: MassWindow
    lambdas: MassWindow
    ignored_keys: tuple[str, ...]


def v0_settings(key_values: Mapping[str, str]) -> V0Settings:
    keys = Keys({key: text for key, text in key_values.items() if key not in _FOR_CASCADES})

    def number(name: str, default: float, low: float = 0, high: float = _FAR) -> float:
        return keys.number(f"svertexer.{name}", default, low, high)

    def window(name: str) -> MassWindow:
        sigma, sigmas, margin, c0, c1, c2, c3 = (
            number(f"pidCuts{name}[{index}]", _PID_CUTS[name][index]) for index in (0, 1, 2, 5, 6, 7, 8)
        )
        if name == "Photon":
            return MassWindow(sigmas * sigma + margin, sigmas * sigma * c0)
        return MassWindow(sigmas * c0 + margin, sigmas * c1, sigmas * c2, c3)

    return V0Settings(
        min_daughter_chi2=number("minDCAChi2ToPV", 6),
        min_daughter_dca=number("minDCAToPV", 0, -_FAR),
        min_clusters=keys.integer("svertexer.mITSSAminNclu", 4, 0, 255),
        takes_outer_tracks=int(not keys.flag("svertexer.mRejectITSonlyOBtrack")),
        max_contributors=keys.integer("svertexer.maxPVContributors", 2, 0, 1000),
        min_score=number("minV0Score", -1.5, -_FAR),
        max_chi2=number("maxFitChi2", 25),
        max_pointing_chi2=number("maxPointingChi2", 30),
        min_decay_sigmas=number("minDecayLengthSigmas", 2),
        # O2's chi² is the mean square of the two distances to the middle.
        max_daughter_distance=2 * math.sqrt(number("maxChi2", 2)),
        min_radius=number("minRToMeanVertex", 0),
        max_radius=number("maxRIni", 150),
        max_beyond_cluster=number("causalityRTolerance", 1),
        max_before_cluster=number("maxV0ToProngsRDiff", 50),
        min_pt=number("minPtV0", 0.01),
        max_tgl=number("maxTglV0", _FAR),
        min_cos_pointing=number("minCosPA", 0.9, -1, 1),
        min_cos_pointing_xy=number("minCosPAXYMeanVertex", 0, -1, 1),
        max_dca_xy=number("maxDCAXYToMeanVertex", 2),
        checks_mass=int(keys.flag("svertexer.checkV0Hypothesis", True)),
        photon=window("Photon"),
        k0s=window("K0"),
        lambdas=window("Lambda"),
        ignored_keys=(*keys.check_unread("svertexer_keys"), *sorted(_FOR_CASCADES & key_values.keys())),
    )
