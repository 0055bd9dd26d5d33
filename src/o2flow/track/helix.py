"""Helices in a uniform field along z. Every formula also holds for straight lines. Units: cm, GeV, kG, rad.

This is plain geometry in float64, without errors or material, and shares no code with the kernels: the simulator that
tests them is built on it.

A path is measured in the transverse plane, and is NaN where the target is never reached.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.messages.table import Rows
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG

Floats = NDArray[np.float64]
States = Rows  # TRACK_STATE
Points = Mapping[str, Floats]  # x, y and z


def curvature(q2pt: Floats, bz: float) -> Floats:
    """Positive for a left turn."""
    return CURVATURE_PER_Q2PT_AND_KG * bz * q2pt


def wrapped(angle: Floats) -> Floats:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def direction(states: States) -> Floats:
    return np.asarray(states["alpha"] + np.arcsin(states["snp"].clip(-1, 1)), np.float64)


def position(states: States) -> tuple[Floats, Floats]:
    alpha = states["alpha"].astype(np.float64)
    cos, sin = np.cos(alpha), np.sin(alpha)
    return states["x"] * cos - states["y"] * sin, states["x"] * sin + states["y"] * cos


class Approach(NamedTuple):
    phi: Floats
    dca_xy: Floats  # positive where the track passes to the left of the point, as in O2
    dca_z: Floats


@dataclass(frozen=True)
class Helices:
    x: Floats
    y: Floats
    z: Floats
    phi: Floats
    tgl: Floats
    curvature: Floats

    @staticmethod
    def of_states(states: States, curvature: Floats) -> "Helices":
        return Helices(*position(states), states["z"], direction(states), states["tgl"], curvature)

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

    def along_and_across(self, point: Points) -> tuple[Floats, Floats]:
        """How far each helix is ahead of its point, and to the left of it."""
        dx, dy, cos, sin = self.x - point["x"], self.y - point["y"], np.cos(self.phi), np.sin(self.phi)
        return dx * cos + dy * sin, dy * cos - dx * sin

    def approach(self, point: Points) -> Approach:
        """The nearest point in the transverse plane, within half a turn."""
        (along, across), k = self.along_and_across(point), self.curvature
        path = -np.where(k == 0, along, np.arctan2(k * along, 1 + k * across) / np.where(k == 0, 1, k))
        there = self.advanced(path)
        return Approach(wrapped(there.phi), there.along_and_across(point)[1], there.z - point["z"])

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
        start = wrapped(self.phi - alpha)
        with np.errstate(invalid="ignore"):
            end = np.arcsin(np.sin(start) + self.curvature * step)
        path = step / np.cos((start + end) / 2) / np.sinc((end - start) / (2 * np.pi))
        return np.where(np.abs(start) < np.pi / 2, path, np.nan)


def arcs(start: States, end: States) -> tuple[Helices, Floats]:
    """The helices that leave one state for the place of another, and their paths there. No field is needed."""
    (x, y), (end_x, end_y) = position(start), position(end)
    phi, chord = direction(start), np.hypot(end_x - x, end_y - y)
    half_turn = wrapped(np.arctan2(end_y - y, end_x - x) - phi)
    return Helices.of_states(start, 2 * np.sin(half_turn) / chord), chord / np.sinc(half_turn / np.pi)
