"""The tracking iterations: cells, roads and selection (kernels/cells.h, roads.h, selection.h)."""

from typing import NamedTuple

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import list_flagged
from o2flow.its.hit_table import HitTable
from o2flow.its.model import CURVATURE_PER_Q2PT_AND_KG, NOMINAL_BZ
from o2flow.its.report import Recorder
from o2flow.its.settings import Iteration, Settings
from o2flow.its.vertexer import Vertices

MIN_TRACK_LENGTH = 4
SOFTEST_SEED_PT = 0.05  # GeV; a softer particle stops in the detector, however weak the field.
SCATTERING_CURVATURE = 0.002  # 1/cm; scattering alone makes a soft track look this curved.
DEVICE_WIDE_ROUNDS = 3

# The struct IterationCuts.
_REAL_CUTS = (
    "n_sigma",
    "max_chance_hits",
    "min_tracklet_score",
    "min_cell_score",
    "min_score",
    "origin_sigma_xy",
    "origin_sigma_z",
)
_WHOLE_CUTS = ("displaced", "max_seed_gaps", "max_holes", "min_length")
_CUTS = np.dtype([(name, "f4") for name in ("max_curvature", *_REAL_CUTS)] + [(name, "i4") for name in _WHOLE_CUTS])


class FoundTracks(NamedTuple):
    """The struct of that name."""

    clusters: Array
    outermost_cluster: Array
    iteration: Array
    total: Array

    @classmethod
    def empty(cls, backend: Backend, n_clusters: int, n_layers: int) -> "FoundTracks":
        capacity = n_clusters // MIN_TRACK_LENGTH
        return cls(
            clusters=backend.empty(capacity * n_layers, np.int32),
            outermost_cluster=backend.empty(capacity, np.int32),
            iteration=backend.empty(capacity, np.int32),
            total=backend.zeros(1, np.int32),
        )

    @property
    def items(self) -> Count:
        return Count(self.total, self.iteration.size)


def select_candidates(backend: Backend, auction: tuple[Array, ...], count: int | Count, n_layers: int) -> None:
    """Accept or reject every candidate of the struct Auction."""
    kernels = backend.kernels("its")
    for _ in range(DEVICE_WIDE_ROUNDS):
        for step in (kernels.place_bids, kernels.claim_hits, kernels.withdraw_bids):
            step(count, auction, n_layers)
    with backend.pool.level():
        undecided, left = backend.empty(auction[0].size, np.int32), backend.zeros(1, np.int32)
        kernels.list_undecided(count, auction, undecided, left)
        kernels.finish_auction(1, auction, n_layers, undecided, left)


class TrackFinder:
    def __init__(self, backend: Backend, settings: Settings, bz: float, model: np.void) -> None:
        self._backend, self._kernels, self._model = backend, backend.kernels("its"), model
        self._n_layers = len(settings.detector.layers)
        self._iterations = [(iteration, _cuts(iteration, bz)) for iteration in settings.iterations]

    def run(self, table: HitTable, vertices: Vertices, found: FoundTracks, recorders: list[Recorder]) -> None:
        for number, recorder in enumerate(recorders):
            with self._backend.pool.level():
                self._iterate(number, table, vertices, found, recorder)
            with recorder.stage("index tables"):
                table.drop_used_hits()

    def _iterate(
        self, number: int, table: HitTable, vertices: Vertices, found: FoundTracks, recorder: Recorder
    ) -> None:
        backend, kernels, tally = self._backend, self._kernels, recorder.tally
        iteration, cuts = self._iterations[number]
        with recorder.stage("cells"):
            scene = (table.view, self._model, cuts, self._origins(iteration, cuts, vertices, table.frames))
            cells = backend.empty(table.capacity, kernels.record("CellSlots"))
            has_cell = backend.empty(table.capacity + 1, np.int32)
            kernels.find_cells(table.count, *scene, cells, has_cell, tally)
            outer_hits, count = list_flagged(backend, has_cell, table.count)
        with recorder.stage("roads"):
            candidates = (
                backend.empty(table.capacity, kernels.record("Candidate")),
                backend.empty(table.capacity * self._n_layers, np.int32),
            )
            kernels.build_roads(count, *scene, outer_hits, cells, candidates, tally)
        with recorder.stage("selection"):
            auction = (*candidates, backend.zeros(table.capacity, np.uint64), table.is_free)
            select_candidates(backend, auction, count, self._n_layers)
            kernels.collect_tracks(count, auction, table.view, self._n_layers, number, found, tally)

    def _origins(self, iteration: Iteration, cuts: np.void, vertices: Vertices, frames: int) -> tuple[Array, Array]:
        backend, kernels = self._backend, self._kernels
        if iteration.origin == "beam line":
            origins, frame_starts = backend.empty(frames, kernels.record("Origin")), backend.zeros(frames + 1, np.int32)
            kernels.origins_on_beam_line(frames, vertices.beam, cuts, origins, frame_starts)
            return origins, frame_starts
        origins = backend.empty(vertices.records.size, kernels.record("Origin"))
        kernels.origins_at_vertices(vertices.count, vertices.records, vertices.frame_starts, cuts, origins)
        return origins, vertices.frame_starts


def _cuts(iteration: Iteration, bz: float) -> np.void:
    min_pt = max(iteration.min_pt * abs(bz) / NOMINAL_BZ, min(iteration.min_pt, SOFTEST_SEED_PT))
    max_curvature = max(abs(CURVATURE_PER_Q2PT_AND_KG * bz) / min_pt, SCATTERING_CURVATURE * SOFTEST_SEED_PT / min_pt)
    cuts: np.void = np.array(
        [(max_curvature, *(getattr(iteration, name) for name in _REAL_CUTS + _WHOLE_CUTS))], _CUTS
    )[0]
    return cuts
