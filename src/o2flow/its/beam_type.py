"""Tells heavy ions from protons and light ions, by how many clusters a collision makes.

Collisions fall into frames at random. So the variance of the frames' clusters, over their mean, is the size of the
collision that a typical cluster belongs to, at any rate and frame length. Steady noise adds only a floor to the mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.its.records import Records

LEAST_HEAVY_SIZE = 8000  # Clusters. It is about 500 for pp, 4000 for neon and 35,000 for lead.
_FLOOR_SHARE = 0.1  # Of the frames, which are taken to hold just noise.
_EMPTY_FRAMES = 2  # Are added, so that a lone frame has a variance.
_SAMPLED_CLUSTERS = 32


class BeamType(NamedTuple):
    name: str
    source: str  # For the log, after "from".


def beam_type_of(starts: NDArray[np.int32], chips_of: Callable[[slice], Records]) -> str:
    """`starts` are each frame's first cluster, and the end. A frame that a few chips fill holds a burst of noise."""
    counts = (starts[1:] - starts[:-1]).astype(float)
    if counts.max(initial=0) < LEAST_HEAVY_SIZE:
        return "pp"
    rank = int(_FLOOR_SHARE * len(counts))
    excess = np.maximum(counts - (np.partition(counts, rank)[rank] if rank else 0), 0)
    total, squares = excess.sum(), np.square(excess).sum()
    for frame in np.argsort(-excess):
        if total <= 0 or squares / total - total / (len(counts) + _EMPTY_FRAMES) < LEAST_HEAVY_SIZE:
            break
        chips = chips_of(slice(starts[frame], starts[frame + 1]))
        sample = chips[:: len(chips) // _SAMPLED_CLUSTERS + 1].tolist()
        if 2 * len(set(sample)) > len(sample):
            return "PbPb"
        total, squares = total - excess[frame], squares - excess[frame] ** 2
    return "pp"
