"""What describes a track (kernels/state.h). Units: cm, GeV, kG, rad."""

from typing import NamedTuple

import numpy as np

CURVATURE_PER_Q2PT_AND_KG = -0.299792458e-3  # 1/cm
WEAKEST_FIELD = 0.01  # kG; O2 takes less for none.

# O2's track parameters, and the lower triangle of their covariance by rows.
TRACK_STATE = np.dtype(
    [(name, "f4") for name in ("x", "alpha", "y", "z", "snp", "tgl", "q2pt")] + [("cov", "f4", (15,))]
)
_PARTICLE = np.dtype([("mass2", "f4"), ("charge", "f4")])


class Hypothesis(NamedTuple):
    mass: float
    charge: int = 1

    @property
    def record(self) -> np.void:
        """The struct Particle."""
        record: np.void = np.array([(np.float32(self.mass / self.charge) ** 2, self.charge)], _PARTICLE)[0]
        return record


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
