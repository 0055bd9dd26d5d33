"""What is wrong with the chips throughout a sample: some are dead, some have hot pixels, and all are a bit off."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, Records

HOT_PIXEL = np.dtype([("chip", "u2"), ("column", "u2"), ("row", "u2"), ("chance", "f8")])  # to fire in a frame

# Streams of their own, so that a sample with defects has the collisions of the same seed without them.
_DEAD_STREAM, _SHIFT_STREAM, _HOT_STREAM = (0, 1), (0, 2), (0, 3)
_LOWEST_HOT_CHANCE = 0.5
_CM_PER_MICROMETRE = 1e-4


@dataclass(frozen=True)
class ChipDefects:
    dead: NDArray[np.bool_]
    shifts: NDArray[np.float64]  # [chip, (x, z)]: its true place, in cm along its own axes
    hot_pixels: Records  # HOT_PIXEL, on live chips, in order of chip, column and row


def draw_defects(seed: int, chips: int, dead_fraction: float, misalignment: float, hot_pixels: int = 0) -> ChipDefects:
    """The misalignment is a standard deviation in µm."""
    dead_rng, shift_rng, hot_rng = (
        np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream))
        for stream in (_DEAD_STREAM, _SHIFT_STREAM, _HOT_STREAM)
    )
    dead = dead_rng.permutation(chips) < round(dead_fraction * chips)
    shifts = shift_rng.normal(0, misalignment * _CM_PER_MICROMETRE, (chips, 2))
    return ChipDefects(dead, shifts, _draw_hot_pixels(hot_rng, np.flatnonzero(~dead), hot_pixels))


def _draw_hot_pixels(rng: np.random.Generator, live_chips: Records, count: int) -> Records:
    shape = (len(live_chips), CHIP_COLUMNS, CHIP_ROWS)
    if count > math.prod(shape):
        raise UserError(f"{len(live_chips)} live chips have no room for {count} hot pixels")
    hot = np.empty(count, HOT_PIXEL)
    places = np.sort(rng.choice(math.prod(shape), count, replace=False))
    chip, hot["column"], hot["row"] = np.unravel_index(places, shape)
    hot["chip"], hot["chance"] = live_chips[chip], rng.uniform(_LOWEST_HOT_CHANCE, 1, count)
    return hot


def lost_layers(
    particle: NDArray[np.int32], layer: NDArray[np.int8], on_dead_chip: NDArray[np.bool_], particles: int
) -> NDArray[np.uint16]:
    """From columns of hits: per particle, a bit for each layer where it crossed dead chips only."""
    crossed, seen = np.zeros((2, particles), np.uint16)
    bits = 1 << layer.astype(np.uint16)
    np.bitwise_or.at(crossed, particle, bits)
    np.bitwise_or.at(seen, particle[~on_dead_chip], bits[~on_dead_chip])
    return np.asarray(crossed & ~seen)
