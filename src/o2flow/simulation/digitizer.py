"""From hits to the pixels that fire in each readout frame: signals that last into the next frames, and noise.

A collision happens at any moment of its frame. A pixel then stays over its threshold for a time that varies from hit
to hit, and falls off from the middle of the hit's charge. So late collisions repeat most, and their clusters shrink.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, Records
from o2flow.simulation.defects import ChipDefects
from o2flow.simulation.pixels import Integers, describe_shapes, draw_radii, fire_pixels
from o2flow.simulation.readout import NO_PARTICLE, draw_noise
from o2flow.simulation.transport import HIT

# A pixel of a frame is one number, in the digits' order. Rows and columns have a spare bit, so no neighbour wraps.
COLUMN_SHIFT, CHIP_SHIFT, FRAME_SHIFT = 10, 21, 37

_MAX_REPEATS = 2  # frames; the chip clips a long pulse
_PULSE_SPREAD = 0.3  # of the logarithm of a hit's time over threshold
_PULSE_HALVING = 5.0  # the squared distance from the middle, in pixels, at which that time is halved

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class FiredPixels:
    """Digit i was fired by hits[sources[first_source[i] : first_source[i + 1]]]."""

    keys: Integers  # sorted
    first_source: Integers
    sources: Integers  # for one digit, in order of particle, with noise last
    hits: Records  # HIT; the last stands for all noise


def pixel_keys(frame: Records | int, chip: Records, column: Records, row: Records) -> Integers:
    fields = zip((frame, chip, column, row), (FRAME_SHIFT, CHIP_SHIFT, COLUMN_SHIFT, 0), strict=True)
    return np.asarray(sum(np.asarray(field, np.int64) << shift for field, shift in fields))


def pixel_fields(keys: Integers) -> tuple[Integers, Integers, Integers, Integers]:
    """Frame, chip, column and row."""
    column, row = keys >> COLUMN_SHIFT & CHIP_COLUMNS - 1, keys & CHIP_ROWS - 1
    return keys >> FRAME_SHIFT, keys >> CHIP_SHIFT & 0xFFFF, column, row


def expand(counts: Integers, firsts: Integers) -> tuple[Integers, Integers]:
    """For ranges of a list: each item's range, and its index."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (firsts - (np.cumsum(counts) - counts))[owner]


def digitize(
    rng: Generator,
    hits: Records,
    frame: Integers,
    moment: Floats,
    *,
    frames: int,
    repeats: float,
    noise: float,
    defects: ChipDefects,
) -> FiredPixels:
    """`moment` is the share of its frame that has passed at each hit. The repeats change no other pixel."""
    source, keys, pulse_share = _fire(rng, hits, frame)
    pulse = rng.lognormal(0, _PULSE_SPREAD, len(hits))
    all_keys, all_sources = [keys], [source]
    if repeated := round(repeats * len(hits)):
        # The pulses are just so long that this many hits reach the next frame.
        scale = np.partition((1 - moment) / pulse, repeated - 1)[repeated - 1]
        for later in range(1, _MAX_REPEATS + 1):
            lasts = (((later - moment) / pulse)[source] <= scale * pulse_share) & (frame[source] + later < frames)
            all_keys.append(keys[lasts] + (later << FRAME_SHIFT))
            all_sources.append(source[lasts])
    all_keys.append(_noise_keys(rng, frames, noise, defects))
    all_sources.append(np.full(len(all_keys[-1]), len(hits)))
    hits = np.append(hits, np.zeros(1, HIT))
    hits["particle"][-1], hits["position"][-1] = NO_PARTICLE, np.nan
    return FiredPixels(*distinct_sources(np.concatenate(all_keys), np.concatenate(all_sources), hits), hits)


def distinct_sources(owners: Integers, sources: Integers, hits: Records) -> tuple[Integers, Integers, Integers]:
    """The owners in order, where each one's sources begin, and those: one hit for each of its particles."""
    particle = hits["particle"][sources].astype(np.uint32)
    order = np.lexsort((particle, owners))
    order = order[(np.diff(owners[order], prepend=-1) != 0) | (np.diff(particle[order], prepend=0) != 0)]
    starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    return owners[order[starts]], np.append(starts, len(order)), sources[order]


def _fire(rng: Generator, hits: Records, frame: Integers) -> tuple[Integers, Integers, Floats]:
    """Per pixel: its hit, its key, and its time over threshold as a share of the hit's longest."""
    footprints = fire_pixels(rng, hits, draw_radii(rng, len(hits)))
    shapes, which = np.unique(footprints.shape, return_inverse=True)
    table = describe_shapes(shapes)
    shape, row, column = np.nonzero(table.bitmaps)
    firsts = np.cumsum(table.pixels) - table.pixels
    distance = (row - table.mean_row[shape]) ** 2 + (column - table.mean_column[shape]) ** 2
    pulse_share = 1 / (1 + (distance - np.minimum.reduceat(distance, firsts)[shape]) / _PULSE_HALVING)
    source, pixel = expand(table.pixels[which], firsts[which])
    corners = pixel_keys(frame, hits["chip"], footprints.left, footprints.top)
    return source, corners[source] + (column << COLUMN_SHIFT | row)[pixel], pulse_share[pixel]


def _noise_keys(rng: Generator, frames: int, noise: float, defects: ChipDefects) -> Integers:
    random, hot = draw_noise(rng, noise, frames, defects.dead), defects.hot_pixels
    keys = [pixel_keys(rng.integers(frames, size=len(random)), random["chip"], random["column"], random["row"])]
    hot_keys = pixel_keys(0, hot["chip"], hot["column"], hot["row"])
    keys += [hot_keys[rng.random(len(hot)) < hot["chance"]] + (frame << FRAME_SHIFT) for frame in range(frames)]
    return np.concatenate(keys)
