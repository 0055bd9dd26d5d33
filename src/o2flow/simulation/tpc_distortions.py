"""A pattern of space-charge distortions, and the map that undoes it. Units: cm, kG, rad.

Ions in the gas draw the drifting electrons away from both field cages, most from the inner one. The magnetic field
turns a part of that into a shift in azimuth. All shifts grow with the drift length.
"""

from dataclasses import dataclass

import numpy as np

from o2flow.simulation.collisions import Indices
from o2flow.simulation.tpc_signals import SECTOR_ANGLE
from o2flow.tpc.geometry import DRIFT_LENGTH, ROW_X
from o2flow.tpc.tracking.correction import CorrectionMap, side_of
from o2flow.track.helix import Floats

_MIDDLE_RADIUS, _HALF_DEPTH = 165.0, 82.0
_OMEGA_TAU_PER_KG = 0.065
_UNDOING_ROUNDS = 5  # Each leaves a tenth of the error, or less.
_NODES_ACROSS, _NODES_ALONG = 5, 14


@dataclass(frozen=True)
class Distortion:
    size: float  # About the largest radial shift: at the inner rows, for a full drift.
    bz: float

    def apparent(self, points: Floats, side: Floats) -> Floats:
        """Where the readout sees these [..., xyz]. `side` is 1 or -1."""
        x, y, z = np.moveaxis(points, -1, 0)
        radius = np.hypot(x, y).clip(1)
        cos, sin, depth = x / radius, y / radius, ((radius - _MIDDLE_RADIUS) / _HALF_DEPTH).clip(-1.5, 1.5)
        drift = 1 - side * z / DRIFT_LENGTH
        growth = self.size * drift * (0.7 + 0.3 * drift) * (0.85 + 0.08 * cos + 0.08 * sin * cos + 0.04 * side)
        outward = growth * (-0.05 + depth * (-0.55 + depth * (0.3 - 0.2 * depth)))
        around = _OMEGA_TAU_PER_KG * self.bz * outward + 0.06 * growth * sin
        along = 0.2 * growth * side * (0.6 * depth**2 - 1)
        shifts = outward * cos - around * sin, outward * sin + around * cos, along
        return np.asarray(points + np.stack(shifts, axis=-1))

    def correction(self) -> CorrectionMap:
        return CorrectionMap.from_function(self._undoing, _NODES_ACROSS, _NODES_ALONG)

    def _undoing(self, sector: Indices, row: Indices, y: Floats, drift_length: Floats) -> tuple[Floats, ...]:
        side, x, alpha = side_of(sector).astype(float), ROW_X[row], (sector + 0.5) * SECTOR_ANGLE
        cos, sin = np.cos(alpha), np.sin(alpha)
        columns = np.broadcast_arrays(x * cos - y * sin, x * sin + y * cos, side * (DRIFT_LENGTH - drift_length))
        true = seen = np.stack(columns, axis=-1)
        for _ in range(_UNDOING_ROUNDS):
            true = true + (seen - self.apparent(true, side))
        dx, dy, dz = np.moveaxis(true - seen, -1, 0)
        return dx * cos + dy * sin, dy * cos - dx * sin, dz
