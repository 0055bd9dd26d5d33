"""What describes a track (kernels/state.h). Units: cm, GeV, kG, rad."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from o2flow.compute.headers import dtype_of, enumerators, record
from o2flow.errors import UserError

CURVATURE_PER_Q2PT_AND_KG = -0.299792458e-3  # 1/cm
WEAKEST_FIELD = 0.01  # kG; O2 takes less for none.

TRACK_STATE = dtype_of("track::State")
FAILURES = enumerators("track::Failure")  # in words
TrackFailure = IntEnum("TrackFailure", [words.upper().replace(" ", "_") for words in FAILURES], start=0)  # type: ignore[misc]
TrackFailure.__doc__ = "Why a track could not be propagated or fitted."


class Hypothesis(NamedTuple):
    mass: float
    charge: int = 1

    @property
    def record(self) -> np.void:
        return record("track::Particle", {"mass2": np.float32(self.mass / self.charge) ** 2, "charge": self.charge})


# The PDG's masses to 10 keV or better, in the order of O2's numbers for them.
HYPOTHESES = {
    "electron": Hypothesis(0.000511),
    "muon": Hypothesis(0.105658),
    "pion": Hypothesis(0.13957),
    "kaon": Hypothesis(0.49368),
    "proton": Hypothesis(0.93827),
    "deuteron": Hypothesis(1.87561),
    "triton": Hypothesis(2.80892),
    "helium3": Hypothesis(2.80839, 2),
    "alpha": Hypothesis(3.72738, 2),
}


def hypothesis_named(name: str) -> Hypothesis:
    if not isinstance(name, str) or name not in HYPOTHESES:
        raise UserError(f"the particle must be one of {', '.join(HYPOTHESES)}, not {name!r}")
    return HYPOTHESES[name]
