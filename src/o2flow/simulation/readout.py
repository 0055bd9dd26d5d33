"""From hits to the clusters of readout frames: repeats in the next frame, noise, merging and encoding."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS, COMPACT_CLUSTER, Records
from o2flow.simulation.pixels import Integers, draw_radii, fire_pixels
from o2flow.simulation.topologies import Codebook, encode_clusters
from o2flow.simulation.transport import HIT

Mask = NDArray[np.bool_]

NO_PARTICLE = -1

_REPEAT_CHANCE = 0.001  # that a pixel's signal lasts into the next frame
_MERGE_CELL = 3  # hits in one square of this many pixels a side make one cluster


@dataclass(frozen=True)
class Readout:
    """Clusters in order of frame and chip. Cluster i was made by hits[first_hit[i] : first_hit[i + 1]]."""

    compact: Records  # COMPACT_CLUSTER
    patterns: NDArray[np.uint8]
    frame: Integers
    first_hit: Integers
    hits: Records  # HIT; within a cluster, in order of particle, with noise last


def read_out(
    rng: Generator, hits: Records, frame: Integers, frames: int, noise: float, dead: Mask, codebook: Codebook
) -> Readout:
    """`dead` has an entry for each chip."""
    chips = len(dead)
    repeated = (rng.random(len(hits)) < _REPEAT_CHANCE) & (frame + 1 < frames)
    noise_hits = draw_noise(rng, noise, frames, dead)
    hits = np.concatenate([hits, hits[repeated], noise_hits])
    frame = np.concatenate([frame, frame[repeated] + 1, rng.integers(frames, size=len(noise_hits))])

    cell_row, cell_column = (((hits[name] + 0.5) // _MERGE_CELL).astype(np.int64) for name in ("row", "column"))
    cell = ((frame * chips + hits["chip"]) * CHIP_COLUMNS + cell_column) * CHIP_ROWS + cell_row
    order = np.lexsort((hits["particle"].astype(np.uint32), cell))
    hits, starts = hits[order], np.flatnonzero(np.diff(cell[order], prepend=-1))

    radii = np.where(hits["particle"] == NO_PARTICLE, 0, draw_radii(rng, len(hits)))
    footprints = fire_pixels(rng, _merged(hits, starts), np.sqrt(np.add.reduceat(radii**2, starts)))
    compact = np.empty(len(starts), COMPACT_CLUSTER)
    compact["chip"] = hits["chip"][starts]
    compact["data"], patterns = encode_clusters(footprints, codebook)
    return Readout(compact, patterns, frame[order[starts]], np.append(starts, len(hits)), hits)


def draw_noise(rng: Generator, noise: float, frames: int, dead: Mask) -> Records:
    chips = len(dead)
    hits = np.zeros(rng.poisson(noise * frames * chips * CHIP_ROWS * CHIP_COLUMNS), HIT)
    hits["particle"], hits["position"] = NO_PARTICLE, np.nan
    for name, limit in ("chip", chips), ("row", CHIP_ROWS), ("column", CHIP_COLUMNS):
        hits[name] = rng.integers(limit, size=len(hits))
    return hits.compress(~dead[hits["chip"]])


def _merged(hits: Records, starts: Integers) -> Records:
    merged = hits[starts]
    for name in "row", "column":
        merged[name] = np.add.reduceat(hits[name], starts) / np.diff(starts, append=len(hits))
    return merged
