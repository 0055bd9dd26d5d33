"""Helices in a uniform field along z. Every formula also holds for straight lines. Units: cm, GeV, kG, rad.

A path is measured in the transverse plane, and is NaN where the target is never reached.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.its.model import CURVATURE_PER_Q2PT_AND_KG

Floats = NDArray[np.float64]


def curvature(q2pt: Floats, bz: float) -> Floats:
    """Positive for a left turn."""
    return CURVATURE_PER_Q2PT_AND_KG * bz * q2pt


@dataclass(frozen=True)
class Helices:
    x: Floats
    y: Floats
    z: Floats
    phi: Floats
    tgl: Floats
    curvature: Floats

    def __getitem__(self, selection: NDArray[np.bool_] | NDArray[np.int64]) -> "Helices":
        return Helices(*(values[selection] for values in vars(self).values()))

    def advanced(self, path: Floats) -> "Helices":
        half_turn = self.curvature * path / 2
        chord = path * np.sinc(half_turn / np.pi)
        return Helices(
            self.x + chord * np.cos(self.phi + half_turn),
            self.y + chord * np.sin(self.phi + half_turn),
            self.z + path * self.tgl,
            self.phi + 2 * half_turn,
            self.tgl,
            self.curvature,
        )

    def path_to_radius(self, radius: float) -> Floats:
        """From inside the cylinder, within half a turn."""
        cos, sin, k = np.cos(self.phi), np.sin(self.phi), self.curvature
        along, across = self.x * cos + self.y * sin, self.y * cos - self.x * sin
        gap = radius**2 - self.x**2 - self.y**2
        # In t = 2 tan(k·path / 2) / k, the condition on the radius is a quadratic equation.
        with np.errstate(invalid="ignore", divide="ignore"):
            t = gap / (along + np.sqrt(along**2 + gap * (1 + across * k - gap * k**2 / 4)))
            path = t / np.sinc(np.arctan(k * t / 2) / np.pi) / np.hypot(1, k * t / 2)
        return np.where((gap > 0) & (t > 0), path, np.nan)

    def path_to_plane(self, alpha: Floats, distance: Floats) -> Floats:
        """Forward or backward, to where the helix crosses x = distance outward in the frame turned by alpha."""
        step = distance - self.x * np.cos(alpha) - self.y * np.sin(alpha)
        start = (self.phi - alpha + np.pi) % (2 * np.pi) - np.pi
        with np.errstate(invalid="ignore"):
            end = np.arcsin(np.sin(start) + self.curvature * step)
        path = step / np.cos((start + end) / 2) / np.sinc((end - start) / (2 * np.pi))
        return np.where(np.abs(start) < np.pi / 2, path, np.nan)
