"""The tracking iterations: cells, roads and ambiguity resolution (cells.h, roads.h, ambiguities.h)."""

from typing import Any, NamedTuple

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of, record
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import list_flagged
from o2flow.its.clustering.decoding import SpacePoints
from o2flow.its.finding.iterations import Iteration
from o2flow.its.hit_table import HitTable
from o2flow.its.model import iteration_cuts
from o2flow.its.report import Recorder
from o2flow.its.seeding.road_ends import empty_candidates, empty_cells
from o2flow.its.seeding.vertexer import Vertices
from o2flow.its.settings import Settings

DEVICE_WIDE_ROUNDS = 3


class Sharing(NamedTuple):
    """The struct of that name."""

    max_shared: int = 0
    first_is_free: bool = False


NO_SHARING = Sharing()


class FoundTracks(NamedTuple):
    """The struct of that name."""

    tracks: Array
    clusters: Array
    keys: Array
    total: Array

    @classmethod
    def empty(cls, backend: Backend, n_clusters: int, settings: Settings) -> "FoundTracks":
        capacity = n_clusters // settings.fewest_own_clusters
        return cls(
            tracks=backend.empty(capacity, dtype_of("its::FoundTrack")),
            clusters=backend.empty(capacity * len(settings.detector.layers), np.int32),
            keys=backend.empty(capacity, np.int32),
            total=backend.zeros(1, np.int32),
        )

    @property
    def items(self) -> Count:
        return Count(self.total, self.keys.size)


class SearchInput(NamedTuple):
    """What every iteration works on."""

    decoded: SpacePoints
    first_frame: int  # The number of the first frame in its timeframe.
    vertices: Vertices
    beam: Array
    found: FoundTracks


def resolve_ambiguities(
    backend: Backend, candidates: dict[str, Any], is_free: Array, count: int | Count, sharing: Sharing
) -> None:
    """Accept or reject every candidate."""
    kernels = backend.kernels("its")
    with backend.pool.level():
        resolver = {
            "candidates": candidates,
            "best_claims": backend.zeros(is_free.size, np.uint64),
            "is_free": is_free,
            "is_beyond_first": backend.zeros(is_free.size * sharing.first_is_free, np.uint8),
            "sharing": sharing,
        }
        for _ in range(1 if backend.is_serial else DEVICE_WIDE_ROUNDS):
            for step in (kernels.claim_hits, kernels.accept_winners, kernels.reject_losers):
                step(count, resolver)
        undecided, left = backend.empty(candidates["all"].size, np.int32), backend.zeros(1, np.int32)
        kernels.list_undecided(count, resolver, undecided, left)
        kernels.finish_resolution(1, resolver, undecided, left)


class TrackFinder:
    def __init__(self, backend: Backend, settings: Settings, bz: float, model: np.void) -> None:
        self._backend, self._kernels, self._model, self._settings = backend, backend.kernels("its"), model, settings
        self._cuts = [iteration_cuts(iteration, bz) for iteration in settings.iterations]
        self._sharing = Sharing(settings.max_shared_clusters, settings.shares_first_cluster)
        diamond = {"x": settings.diamond[0], "y": settings.diamond[1], "sigma": 0, "tolerance": 0}
        self._diamond = backend.upload_lasting(np.array([record("its::Beam", diamond)]))

    def run(self, table: HitTable, inputs: SearchInput, recorders: list[Recorder]) -> None:
        for number, (iteration, recorder) in enumerate(zip(self._settings.iterations, recorders, strict=True)):
            if iteration.across_frames:
                for parity in (0, 1):
                    self._search_pairs(number, (inputs.first_frame + parity) % 2, table, inputs, recorder)
            else:
                self._search(number, table, inputs, recorder)

    def _search_pairs(self, number: int, first: int, table: HitTable, inputs: SearchInput, recorder: Recorder) -> None:
        """Pairs do not overlap, so a choice in one has no say in frames further off, and slices stay independent."""
        with self._backend.pool.level():
            with recorder.stage("index tables"):
                pairs = HitTable(self._backend, self._model, inputs.decoded, table.dead_maps, pairs_from=first)
                pairs.use_up_all_but(table)
                pairs.drop_used_hits()
            self._search(number, pairs, inputs, recorder)
            table.use_up_all_but(pairs)
        with recorder.stage("index tables"):
            table.drop_used_hits()

    def _search(self, number: int, table: HitTable, inputs: SearchInput, recorder: Recorder) -> None:
        backend, kernels, tally = self._backend, self._kernels, recorder.tally
        iteration, cuts = self._settings.iterations[number], self._cuts[number]
        launches, room = iteration.launches, table.capacity
        with backend.pool.level():
            with recorder.stage("cells"):
                setting = (table.view, self._model, cuts, self._origins(iteration, cuts, table, inputs))
                cells = empty_cells(backend, room)
                find_cells = kernels.find_cosmic_cells if iteration.origin == "anywhere" else kernels.find_cells
                with backend.launching(launches["LayerTracklets"]):
                    find_cells(table.count, *setting, cells, tally)
                with backend.launching(launches["LayerCells"]):
                    outer_hits, count = list_flagged(backend, cells["has_any"], table.count)
            with recorder.stage("roads"), backend.launching(launches["FindNeighbours"]):
                candidates = empty_candidates(backend, room, len(self._settings.detector.layers))
                curvatures = cells["has_any"].view(np.float32)  # The flags have served.
                kernels.build_roads(count, *setting, outer_hits, cells, candidates, curvatures, tally)
            with recorder.stage("selection"):
                with backend.launching(launches["ProcessNeighbours"]):
                    sharing = NO_SHARING if iteration.across_frames else self._sharing
                    resolve_ambiguities(backend, candidates, table.is_free, count, sharing)
                with backend.launching(launches["TracksSeeds"]):
                    hits = (table.view, inputs.decoded.points, number, iteration.across_frames)
                    kernels.collect_tracks(count, candidates, curvatures, *hits, inputs.found, tally)
        with recorder.stage("index tables"):
            table.drop_used_hits()

    def _origins(self, iteration: Iteration, cuts: np.void, table: HitTable, inputs: SearchInput) -> dict[str, Array]:
        backend, kernels, vertices = self._backend, self._kernels, inputs.vertices
        if iteration.origin == "vertices":
            origins = backend.empty(vertices.records.size, dtype_of("its::Origin"))
            listed = (vertices.records, vertices.frame_starts, vertices.standard_counts, vertices.is_crowded)
            kernels.origins_at_vertices(vertices.count, *listed, inputs.beam, cuts, origins)
            return {"all": origins, "frame_starts": table.grouped(vertices.frame_starts)}
        origins = backend.empty(table.frames, dtype_of("its::Origin"))
        frame_starts = backend.zeros(table.frames + 1, np.int32)
        line = (self._diamond, self._settings.diamond[2]) if iteration.origin == "diamond" else (inputs.beam, 0.0)
        is_crowded = vertices.is_crowded[: 0 if iteration.across_frames else None]
        is_anywhere = iteration.origin == "anywhere"
        kernels.origins_on_line(table.frames, *line, is_anywhere, is_crowded, cuts, origins, frame_starts)
        return {"all": origins, "frame_starts": frame_starts}
