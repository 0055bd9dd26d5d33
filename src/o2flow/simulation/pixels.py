"""The chip's response: which pixels a hit fires.

The charge covers an ellipse of random size, stretched along the particle's way through the sensor. It fires the
pixels whose centres it covers, and always the nearest one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, COLUMN_PITCH, ROW_PITCH, Records

MAX_SPAN = 8  # a shape is 64 bits: bit 8·r + c is the pixel in row r and column c of its bounding box

_REACH = 3  # pixels to each side of the nearest one
_SENSITIVE_DEPTH = 18e-4
_MEDIAN_RADIUS, _RADIUS_SPREAD = 25e-4, 0.33  # cm, and the width of its logarithm
_CHARGE_JITTER = 3.5e-4

Integers = NDArray[np.int64]
Shapes = NDArray[np.uint64]


@dataclass(frozen=True)
class Footprints:
    """Per cluster: the corner of its bounding box on the chip, and its shape."""

    top: Integers
    left: Integers
    shape: Shapes


def draw_radii(rng: Generator, count: int) -> NDArray[np.float64]:
    return rng.lognormal(np.log(_MEDIAN_RADIUS), _RADIUS_SPREAD, count)


def fire_pixels(rng: Generator, hits: Records, radii: NDArray[np.float64]) -> Footprints:
    """A radius of 0 fires one pixel."""
    row, half_height = _extent(rng, hits["row"], hits["row_slope"], radii, ROW_PITCH, CHIP_ROWS)
    column, half_width = _extent(rng, hits["column"], hits["column_slope"], radii, COLUMN_PITCH, CHIP_COLUMNS)
    top, left = np.rint(row) - _REACH, np.rint(column) - _REACH
    lowest, highest = np.maximum(-left, 0), np.minimum(CHIP_COLUMNS - 1 - left, 2 * _REACH)
    window = np.full(len(hits), 1 << (MAX_SPAN * _REACH + _REACH), np.uint64)
    for line in range(2 * _REACH + 1):
        covered = 1 - ((top + line - row) / half_height) ** 2
        lit = np.flatnonzero((covered > 0) & (top + line >= 0) & (top + line < CHIP_ROWS))
        middle, half_chord = column[lit] - left[lit], half_width[lit] * np.sqrt(covered[lit])
        first = np.maximum(np.ceil(middle - half_chord), lowest[lit]).astype(np.uint64)
        end = np.minimum(np.floor(middle + half_chord), highest[lit]).astype(np.uint64) + 1
        window[lit] |= ((1 << end) - (1 << first)) << MAX_SPAN * line
    return _trimmed(top.astype(np.int64), left.astype(np.int64), window)


def _extent(
    rng: Generator, middle: Records, slope: Records, radii: NDArray[np.float64], pitch: float, pixels: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The ellipse's middle and half-axis along one direction, in pixels."""
    jittered = np.clip(middle + rng.normal(0, _CHARGE_JITTER / pitch, len(middle)), 0, pixels - 1)
    return jittered, np.maximum(np.hypot(radii, slope * _SENSITIVE_DEPTH / 2) / pitch, 1e-3)


def _trimmed(top: Integers, left: Integers, window: Shapes) -> Footprints:
    empty_rows = _trailing_zeros(window) // MAX_SPAN
    lit_columns = window.copy()
    for shift in (32, 16, 8):
        lit_columns |= lit_columns >> np.uint64(shift)
    empty_columns = _trailing_zeros(lit_columns)
    return Footprints(top + empty_rows, left + empty_columns, window >> (MAX_SPAN * empty_rows + empty_columns))


def _trailing_zeros(bits: Shapes) -> NDArray[np.uint8]:
    return np.asarray(np.bitwise_count(~bits & (bits - 1)))


@dataclass(frozen=True)
class ShapeTable:
    """What a list of shapes look like. The means count from the corner of the bounding box."""

    bitmaps: NDArray[np.bool_]  # [shape, row, column]
    rows: Integers
    columns: Integers
    pixels: Integers
    mean_row: NDArray[np.float64]
    mean_column: NDArray[np.float64]


def describe_shapes(shapes: Shapes) -> ShapeTable:
    bits = np.unpackbits(shapes.astype("<u8").view(np.uint8), bitorder="little")
    bitmaps = bits.reshape(-1, MAX_SPAN, MAX_SPAN).astype(bool)
    per_row, per_column, place = bitmaps.sum(axis=2), bitmaps.sum(axis=1), np.arange(MAX_SPAN)
    pixels = per_row.sum(axis=1)
    rows, columns = (((counts > 0) * (place + 1)).max(axis=1) for counts in (per_row, per_column))
    return ShapeTable(bitmaps, rows, columns, pixels, per_row @ place / pixels, per_column @ place / pixels)
