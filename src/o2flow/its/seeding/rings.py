"""The hits of layers 0 and 2 in order of their azimuth about the beam, where lines are sought (rings.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array
from o2flow.its.hit_table import HitTable
from o2flow.its.records import MAX_CLUSTERS

_PER_FRAME = constant("its::kRingsPerFrame")


def fill_rings(
    backend: Backend, table: HitTable, beam: Array, cuts: np.void, hits: int = MAX_CLUSTERS
) -> dict[str, Array]:
    """The struct Rings, for the frames that begin among the first so many hits."""
    room = table.capacity
    rings = {"hits": backend.empty(room, dtype_of("its::RingHit")), "column_starts": backend.empty(room, np.int32)}
    backend.kernels("its").fill_rings(_PER_FRAME * table.frames, table.view, beam, hits, cuts["max_pairs"], rings)
    return rings
