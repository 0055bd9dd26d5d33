"""Roads from around the beam line, which give the vertexer its lines where its own layers fail (road_ends.h)."""

from typing import Any, NamedTuple

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.its.clustering.decoding import SpacePoints
from o2flow.its.hit_table import HitTable

_BRANCHES = constant("its::kBranches")


class RoadEnds(NamedTuple):
    """The struct of that name."""

    last_layers: Array
    by_cluster: Array
    points: Array


def empty_cells(backend: Backend, room: int) -> dict[str, Array]:
    """The struct Cells. `has_any` has room for a scan."""
    return {
        "best": backend.empty(room * _BRANCHES, dtype_of("its::Cell")),
        "offered": backend.empty(room, np.int32),
        "has_any": backend.empty(room + 1, np.int32),
        "hits_taken": backend.zeros(1, np.int32),
    }


def empty_candidates(backend: Backend, room: int, n_layers: int) -> dict[str, Any]:
    records = backend.empty(room, dtype_of("its::Candidate"))
    return {"all": records, "hits": backend.empty(room * n_layers, np.int32), "n_layers": n_layers}


class RoadEndFinder:
    def __init__(self, backend: Backend, model: np.void, beam: np.void, cuts: np.void, max_pairs: float) -> None:
        """A frame needs the roads if the product of its hits on layers 0 and 2 is above `max_pairs`."""
        self._backend, self._kernels, self._model, self._beam = backend, backend.kernels("its"), model, beam
        self._n_layers, self._cuts, self._max_pairs = int(model["n_layers"]), cuts, max_pairs

    def run(self, table: HitTable, decoded: SpacePoints, tally: Array) -> RoadEnds:
        backend, kernels, room = self._backend, self._kernels, table.capacity
        last_layers, road_ends = backend.empty(table.frames, np.int32), backend.empty(room, dtype_of("its::RoadEnd"))
        with backend.pool.level():
            counts, starts = backend.empty(2, np.int32), backend.empty(table.frames + 1, np.int32)
            origins = backend.empty(table.frames, dtype_of("its::Origin"))
            setting = (table.view, self._model, self._cuts, {"all": origins, "frame_starts": starts})
            hits, roads = Count(counts[:1], room), Count(counts[1:], room)
            cells = empty_cells(backend, room)
            outer_hits, curvatures = backend.empty(room, np.int32), cells["has_any"].view(np.float32)
            candidates = empty_candidates(backend, room, self._n_layers)
            frames = (table.view, self._n_layers, self._max_pairs)
            kernels.prepare_road_ends(1, *frames, self._beam, self._cuts, last_layers, origins, starts, counts)
            kernels.find_cells(hits, *setting, cells, tally)
            kernels.list_cell_owners(hits, table.sources, cells["has_any"], outer_hits, roads.value, road_ends)
            kernels.build_roads(roads, *setting, outer_hits, cells, candidates, curvatures, tally)
            kernels.keep_road_ends(roads, candidates, curvatures, table.sources, road_ends)
        return RoadEnds(last_layers, road_ends, decoded.points)
