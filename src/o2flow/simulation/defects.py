"""What is wrong with the chips throughout a sample: some are dead, and none is quite where the geometry says."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Streams of their own, so that a sample with defects has the collisions of the same seed without them.
_DEAD_STREAM, _SHIFT_STREAM = (0, 1), (0, 2)
_CM_PER_MICROMETRE = 1e-4


@dataclass(frozen=True)
class ChipDefects:
    dead: NDArray[np.bool_]
    shifts: NDArray[np.float64]  # [chip, (x, z)]: its true place, in cm along its own axes


def draw_defects(seed: int, chips: int, dead_fraction: float, misalignment: float) -> ChipDefects:
    """The misalignment is a standard deviation in µm."""
    dead_rng, shift_rng = (
        np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream))
        for stream in (_DEAD_STREAM, _SHIFT_STREAM)
    )
    return ChipDefects(
        dead_rng.permutation(chips) < round(dead_fraction * chips),
        shift_rng.normal(0, misalignment * _CM_PER_MICROMETRE, (chips, 2)),
    )


def lost_layers(
    particle: NDArray[np.int32], layer: NDArray[np.int8], on_dead_chip: NDArray[np.bool_], particles: int
) -> NDArray[np.uint16]:
    """From columns of hits: per particle, a bit for each layer where it crossed dead chips only."""
    crossed, seen = np.zeros((2, particles), np.uint16)
    bits = 1 << layer.astype(np.uint16)
    np.bitwise_or.at(crossed, particle, bits)
    np.bitwise_or.at(seen, particle[~on_dead_chip], bits[~on_dead_chip])
    return np.asarray(crossed & ~seen)
