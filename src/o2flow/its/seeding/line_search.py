"""Gets the search for lines ready: the hits to begin at, and the rings to look into (lines.h, rings.h)."""

from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.its.hit_table import HitTable
from o2flow.its.records import MAX_CLUSTERS
from o2flow.its.seeding.road_ends import RoadEnds

_RINGS_PER_FRAME = constant("its::kRingsPerFrame")


def prepare_line_search(
    backend: Backend,
    table: HitTable,
    model: np.void,
    cuts: np.void,
    beam: Array,
    road_ends: RoadEnds,
    hits: int = MAX_CLUSTERS,
) -> tuple[Count, dict[str, Any]]:
    """The items to launch, and the struct LineSearch. It takes the frames that begin among the first so many hits."""
    kernels, room = backend.kernels("its"), table.capacity
    rings = {"hits": backend.empty(room, dtype_of("its::RingHit")), "column_starts": backend.empty(room, np.int32)}
    listed, count = backend.empty(room, np.int32), backend.zeros(1, np.int32)
    kernels.list_line_hits(table.frames, table.view, cuts, road_ends.last_layers, hits, listed, count)
    kernels.fill_rings(_RINGS_PER_FRAME * table.frames, table.view, beam, hits, cuts["max_pairs"], rings)
    search = {"table": table.view, "model": model, "cuts": cuts, "beams": beam, "rings": rings, "road_ends": road_ends}
    return Count(count, room), search | {"listed": listed}
