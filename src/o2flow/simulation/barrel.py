"""Places flat chips on the layers of a detector, the way ITS2 does. Units: cm, rad.

A strip is a line of chips along z. Near the beam each strip is a stave, tilted so that neighbours overlap. Further
out a stave has four strips on two half-staves, which overlap each other and leave a gap between their own two strips.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.loader import Detector, Layer
from o2flow.errors import UserError
from o2flow.its.records import CHIP, CHIP_COLUMNS, CHIP_ROWS, COLUMN_PITCH, FIRST_ROW_X, ROW_PITCH, Records

SENSOR_WIDTH, SENSOR_LENGTH = CHIP_ROWS * ROW_PITCH, CHIP_COLUMNS * COLUMN_PITCH
CHIP_SPACING = 3.015

# A strip lies in the plane x = distance of the frame turned by alpha, with its middle at y = offset.
# facing is +1 where the chips' x and z run along that frame's y and z, and -1 where they run against them.
STRIP = np.dtype([(name, "f8") for name in ("alpha", "distance", "offset", "facing")])

_SENSOR_MIDDLE_X = FIRST_ROW_X - (CHIP_ROWS - 1) / 2 * ROW_PITCH
_TILTED_BELOW_RADIUS, _TILT = 10.0, 0.3
_STAVE_OFFSETS = np.array([-2.05, -0.535, 0.535, 2.05])
_STAVE_LIFTS = np.array([-0.18, -0.18, 0.18, 0.18])
_STAVE_FACINGS = np.array([1, -1, 1, -1])


@dataclass(frozen=True)
class BarrelLayer:
    nominal: Layer
    first_chip: int
    chips_per_strip: int
    strips: Records  # STRIP, in rising azimuth

    @property
    def strip_azimuths(self) -> NDArray[np.float64]:
        return np.asarray(self.strips["alpha"] + np.arctan2(self.strips["offset"], self.strips["distance"]))


def build_barrel(detector: Detector) -> list[BarrelLayer]:
    barrel, first_chip = [], 0
    for number, layer in enumerate(detector.layers):
        chips_per_strip = max(round(2 * layer.half_length / CHIP_SPACING), 1)
        per_stave = chips_per_strip * (1 if layer.radius < _TILTED_BELOW_RADIUS else len(_STAVE_OFFSETS))
        if layer.chips % per_stave or layer.radius < SENSOR_WIDTH:
            raise UserError(
                f"cannot place the chips of layer {number} of {detector.name}: that takes whole staves of {per_stave}"
                f" chips, at a radius of at least {SENSOR_WIDTH:.1f} cm. Without chips, layers are plain cylinders"
            )
        place = _tilted_strips if layer.radius < _TILTED_BELOW_RADIUS else _staggered_strips
        barrel.append(
            BarrelLayer(layer, first_chip, chips_per_strip, place(layer.radius, layer.chips // chips_per_strip))
        )
        first_chip += layer.chips
    return barrel


def layers_of(barrel: list[BarrelLayer], chips: NDArray[np.integer]) -> NDArray[np.int8]:
    return (np.searchsorted([layer.first_chip for layer in barrel], chips, side="right") - 1).astype(np.int8)


def _middle_radius(mean_radius: float, width: float) -> float:
    """A flat stave's edges lie further out than its middle."""
    return float(np.sqrt(mean_radius**2 - width**2 / 12))


def _tilted_strips(radius: float, count: int) -> Records:
    middle = _middle_radius(radius, SENSOR_WIDTH)
    strips = np.empty(count, STRIP)
    strips["alpha"] = 2 * np.pi * (np.arange(count) + 0.5) / count - _TILT
    strips["distance"], strips["offset"], strips["facing"] = middle * np.cos(_TILT), middle * np.sin(_TILT), -1
    return strips


def _staggered_strips(radius: float, count: int) -> Records:
    staves = count // len(_STAVE_OFFSETS)
    strips = np.empty((staves, len(_STAVE_OFFSETS)), STRIP)
    strips["alpha"] = 2 * np.pi * (np.arange(staves)[:, None] + 0.5) / staves
    strips["distance"] = _middle_radius(radius, np.ptp(_STAVE_OFFSETS) + SENSOR_WIDTH) + _STAVE_LIFTS
    strips["offset"], strips["facing"] = _STAVE_OFFSETS, _STAVE_FACINGS
    return strips.ravel()


def place_chips(barrel: list[BarrelLayer]) -> Records:
    """CHIP records, numbered by layer, strip and rising z."""
    return np.concatenate([_layer_chips(layer) for layer in barrel])


def _layer_chips(layer: BarrelLayer) -> Records:
    strips = np.repeat(layer.strips, layer.chips_per_strip)
    cos, sin, facing = np.cos(strips["alpha"]), np.sin(strips["alpha"]), strips["facing"]
    x, y = strips["distance"], strips["offset"] - facing * _SENSOR_MIDDLE_X
    z = (np.arange(len(strips)) % layer.chips_per_strip - (layer.chips_per_strip - 1) / 2) * CHIP_SPACING
    zero = np.zeros(len(strips))
    matrices = [
        [-sin * facing, -cos, zero, x * cos - y * sin],
        [cos * facing, -sin, zero, x * sin + y * cos],
        [zero, zero, facing, z],
    ]
    chips = np.empty(len(strips), CHIP)
    chips["to_global"] = np.moveaxis(np.array(matrices), 2, 0)
    chips["alpha"] = strips["alpha"] % (2 * np.pi)
    return chips
