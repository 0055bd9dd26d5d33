"""Finds the beam and the collisions (kernels/lines.h, kernels/vertices.h)."""

from dataclasses import dataclass

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan
from o2flow.its.decoding import MAX_CLUSTERS, SpacePoints
from o2flow.its.hit_table import HitTable
from o2flow.its.records import VERTEX
from o2flow.its.report import Recorder
from o2flow.its.settings import VertexerSettings

BEAM = np.dtype([(name, "f4") for name in ("x", "y", "sigma", "tolerance")])
_REAL_CUTS = ("phi_cut", "tan_lambda_cut", "max_z", "cluster_cut", "low_multiplicity_distance")
_CUTS = np.dtype([(name, "f4") for name in _REAL_CUTS] + [("contributors_cut", "i4"), ("max_lines", "i4")])

MAX_BEAM_OFFSET = 0.2  # cm from the axis
FOUND_BEAM_SIGMA = 0.005  # cm; the LHC's beam is narrower than this.
SURVEY_LINES_PER_FRAME = 200
MIN_SURVEY_CONTRIBUTORS = 30


@dataclass(frozen=True)
class Vertices:
    records: Array  # VERTEX, in order of frame
    count: Count
    frame_starts: Array
    beam: Array  # One BEAM.


class Vertexer:
    def __init__(self, backend: Backend, settings: VertexerSettings, model: np.void) -> None:
        self._backend, self._kernels, self._model = backend, backend.kernels("its"), model
        self._unknown_beam = np.array([(0, 0, settings.radius_sigma, MAX_BEAM_OFFSET)], BEAM)
        cuts = (*(getattr(settings, name) for name in _REAL_CUTS), settings.contributors_cut)
        self._survey_cuts, self._cuts = np.array([(*cuts, SURVEY_LINES_PER_FRAME), (*cuts, MAX_CLUSTERS)], _CUTS)

    def make_room(self, decoded: SpacePoints) -> Vertices:
        records = self._backend.empty(decoded.points.size // 2, VERTEX)
        frame_starts = self._backend.empty(decoded.frames + 1, np.int32)
        count = Count(frame_starts[-1:], records.size)
        return Vertices(records, count, frame_starts, self._backend.upload(self._unknown_beam))

    def run(self, table: HitTable, vertices: Vertices, recorder: Recorder) -> None:
        """A wide search on a sample of the hits finds the beam, and a narrow one on all of them the vertices."""
        backend, records, count, beam = self._backend, vertices.records, vertices.count, vertices.beam
        with backend.pool.level():
            lines = backend.empty(table.capacity, self._kernels.record("Line"))
            with recorder.stage("beam"):
                self._find_lines(table, self._survey_cuts, beam, lines, Recorder(backend))
                self._find_vertices(table, self._survey_cuts, lines, vertices)
                self._kernels.locate_beam(1, records, count, MIN_SURVEY_CONTRIBUTORS, FOUND_BEAM_SIGMA, beam)
            with recorder.stage("lines"):
                self._find_lines(table, self._cuts, beam, lines, recorder)
            with recorder.stage("vertices"):
                self._find_vertices(table, self._cuts, lines, vertices)

    def _find_lines(self, table: HitTable, cuts: np.void, beam: Array, lines: Array, recorder: Recorder) -> None:
        self._kernels.find_lines(table.count, table.view, self._model, cuts, beam, lines, recorder.tally)

    def _find_vertices(self, table: HitTable, cuts: np.void, lines: Array, vertices: Vertices) -> None:
        with self._backend.pool.level():
            slots, starts = self._backend.empty(vertices.records.size, VERTEX), vertices.frame_starts
            self._kernels.find_vertices(table.frames, table.view, cuts, vertices.beam, lines, slots, starts)
            exclusive_scan(self._backend, starts, table.frames)
            self._kernels.gather_vertices(table.frames, table.view, slots, starts, vertices.records)
