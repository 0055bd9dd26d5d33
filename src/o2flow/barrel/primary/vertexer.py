"""The stage from tracks to primary vertices, and to each track's collision and DCA."""

import numpy as np

from o2flow.barrel.primary.settings import PrimarySettings
from o2flow.barrel.records import ASSOCIATION, BEAM, PRIMARY_VERTEX, Collisions, Tracks
from o2flow.barrel.shells import shells_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of, record
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan
from o2flow.configs.detector import Detector
from o2flow.its.records import MeanVertex
from o2flow.messages.table import Table
from o2flow.track.state import HYPOTHESES


class PrimaryVertexer:
    def __init__(
        self, backend: Backend, settings: PrimarySettings, detector: Detector, bz: float, mean_vertex: MeanVertex | None
    ) -> None:
        self._backend, self._kernels = backend, backend.kernels("barrel")
        self._cuts, self._shells = record("barrel::PrimaryCuts", vars(settings)), shells_of(detector, bz)
        known = mean_vertex or MeanVertex(0, 0, 0, 0, 0, 0)
        is_sound = min(known.sigma_x, known.sigma_y) > 0
        self._expected = np.array((known.x, known.y, is_sound * known.sigma_x**2, known.sigma_y**2), BEAM)[()]

    def run(self, tracks: Tracks) -> Collisions:
        """It neither copies from the host nor waits."""
        backend, most = self._backend, tracks.count.limit // 2
        result = Collisions(
            vertices=backend.empty_table(most, PRIMARY_VERTEX),
            frame_starts=backend.empty(tracks.frames + 1, np.int32),
            associations=backend.empty_table(tracks.count.limit, ASSOCIATION),
            beam=backend.empty(1, BEAM),
            count=Count(backend.empty(1, np.int32), most),
        )
        with backend.pool.level():
            rough, lines = backend.empty(1, BEAM), backend.empty_table(tracks.count.limit, dtype_of("barrel::Line"))
            bending = self._shells["curvature_per_q2pt"]
            self._kernels.locate_beam(1, tracks, tracks.count, bending, self._expected, rough)
            setup = (self._shells, HYPOTHESES["pion"].record, self._cuts)
            self._kernels.follow_to_beam(tracks.count, tracks, *setup, rough, lines, result.associations)
            self._finish(tracks, lines, rough, *self._find(tracks, lines, rough), result)
        return result

    def _find(self, tracks: Tracks, lines: Table, rough: Array) -> tuple[Array, Array, Count]:
        """The candidates, and where each frame's start."""
        backend, kernels = self._backend, self._kernels
        count = Count(backend.empty(1, np.int32), tracks.count.limit // 2)
        found, starts = self._room(count, "Candidate"), backend.empty(tracks.frames + 1, np.int32)
        with backend.pool.level():
            room = self._room(count, "Candidate")
            densities, surprises = (backend.empty(tracks.count.limit, np.float32) for _ in range(2))
            kernels.find_candidates(tracks.frames, tracks, lines, rough, densities, surprises, room, starts)
            exclusive_scan(backend, starts, tracks.frames, count.value)
            kernels.gather_candidates(tracks.frames, tracks, room, starts, found)
        return found, starts, count

    def _finish(
        self, tracks: Tracks, lines: Table, rough: Array, found: Array, starts: Array, count: Count, result: Collisions
    ) -> None:
        backend, kernels = self._backend, self._kernels
        positions, twins, joined, fits = (
            self._room(count, name) for name in ("FreePosition", "Twin", "Candidate", "Fitted")
        )
        survey = backend.empty(1, dtype_of("barrel::Survey"))
        apart, candidates = ({"all": each, "frame_starts": starts} for each in (found, joined))
        kernels.describe_candidates(count, apart, rough, positions, twins)
        kernels.survey_candidates(1, count, positions, twins, rough, self._expected, survey, result.beam)
        kernels.join_twins(count, apart, twins, survey, joined)

        choices = backend.empty_table(tracks.count.limit, dtype_of("barrel::Choice"))
        weights, places = backend.empty(tracks.count.limit, np.float32), backend.empty(count.limit + 1, np.int32)
        inputs = (tracks, lines, candidates)
        kernels.choose_candidates(tracks.frames, *inputs, choices)
        kernels.fit_candidates(count, *inputs, positions, survey, self._cuts, choices, weights, fits, places)
        exclusive_scan(backend, places, count, result.count.value)
        kernels.publish_vertices(count, candidates, fits, places, rough, result.vertices)
        kernels.find_vertex_starts(tracks.frames + 1, starts, places, result.frame_starts)
        kernels.publish_associations(
            tracks.frames, *inputs, fits, choices, weights, rough, result.beam, result.associations
        )

    def _room(self, count: Count, struct: str) -> Array:
        return self._backend.empty(count.limit, dtype_of(f"barrel::{struct}"))
