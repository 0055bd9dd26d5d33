"""Finds the beam and the collisions (kernels/lines.h, kernels/vertices.h)."""

from dataclasses import asdict, dataclass

import numpy as np

from o2flow.compute.arguments import plain_struct
from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan
from o2flow.its.decoding import SpacePoints
from o2flow.its.hit_table import HitTable
from o2flow.its.records import CONTRIBUTOR, VERTEX, MeanVertex
from o2flow.its.report import Recorder
from o2flow.its.settings import VertexerSettings

BEAM = np.dtype([(name, "f4") for name in ("x", "y", "sigma", "tolerance")])
_REAL_CUTS = (
    *("phi_cut", "tan_lambda_cut", "pair_cut", "max_z", "cluster_cut", "low_multiplicity_distance"),
    *("max_beam_distance", "extra_sigma"),
)
_WHOLE_CUTS = (
    *("contributors_cut", "min_contributors", "max_pairs", "delta_frames"),
    *("max_lines", "max_earlier_hits", "max_earlier_vertices"),
)
_ANY_NUMBER = 2**31 - 1

MAX_BEAM_OFFSET = 0.2  # cm from where it is assumed
FOUND_BEAM_SIGMA = 0.005  # cm; the LHC's beam is narrower than this.
SURVEY_CLUSTERS = 1_000_000  # The frames that begin among the first so many find the beam to a few µm.
SURVEY_LINES_PER_FRAME = 200
MIN_SURVEY_CONTRIBUTORS = 30
# O2's cuts for ultra-peripheral collisions, whose two or so tracks are often soft.
UPC_ANGLE, UPC_SIGMA, UPC_N_SIGMA = 0.015, 0.33, 6


@dataclass(frozen=True)
class Vertices:
    records: Array  # VERTEX, in order of frame
    count: Count
    frame_starts: Array
    standard_counts: Array  # Per frame. Its further vertices are UPC ones.
    contributors: Array  # CONTRIBUTOR, in no fixed order; empty unless asked for.
    contributor_count: Array


def _cuts(settings: VertexerSettings, **changes: float) -> np.void:
    usual = {"extra_sigma": 0, "max_lines": _ANY_NUMBER, "max_earlier_hits": _ANY_NUMBER, "max_earlier_vertices": 0}
    return plain_struct(_REAL_CUTS, _WHOLE_CUTS, asdict(settings) | usual | changes)


def _passes(settings: VertexerSettings) -> list[np.void]:
    if settings.upc_threshold is None:
        return [_cuts(settings)]
    second = _cuts(
        settings,
        phi_cut=max(settings.phi_cut, UPC_ANGLE),
        tan_lambda_cut=max(settings.tan_lambda_cut, UPC_ANGLE),
        extra_sigma=UPC_SIGMA,
        max_beam_distance=UPC_N_SIGMA * UPC_SIGMA,
        delta_frames=0,
        max_earlier_vertices=settings.upc_threshold,
    )
    return [_cuts(settings), second]


def _assumed_beam(settings: VertexerSettings, mean: MeanVertex | None) -> np.void:
    x, y, sigma = (mean.x, mean.y, max(mean.sigma_x, mean.sigma_y)) if mean else (0, 0, 0)
    sigma = max(sigma, FOUND_BEAM_SIGMA) if mean and settings.uses_mean_vertex else settings.radius_sigma
    beam: np.void = np.array([(x, y, sigma, 0 if settings.uses_mean_vertex else MAX_BEAM_OFFSET)], BEAM)[0]
    return beam


class Vertexer:
    """A wide search on a sample of the hits finds the beam, and a narrow one on all of them the vertices."""

    def __init__(self, backend: Backend, settings: VertexerSettings, model: np.void, mean: MeanVertex | None) -> None:
        self._backend, self._kernels, self._model = backend, backend.kernels("its"), model
        self._assumed_beam, self._passes = _assumed_beam(settings, mean), _passes(settings)
        self._survey_cuts = _cuts(
            settings,
            max_lines=SURVEY_LINES_PER_FRAME,
            max_earlier_hits=SURVEY_CLUSTERS - 1,
            min_contributors=2,
            delta_frames=0,
        )
        self._survey = backend.pool.take_lasting(1, self._kernels.record("Survey"))
        self.beam = backend.pool.take_lasting(1, BEAM)

    def assume_beam(self) -> None:
        """Forgets any survey."""
        self._kernels.assume_beam(1, self._assumed_beam, self.beam, self._survey)

    def survey(self, table: HitTable) -> None:
        """Adds the frames that begin among the table's first SURVEY_CLUSTERS to the survey."""
        backend = self._backend
        with backend.pool.level():
            (lines, slots), counts = self._scratch(table), backend.zeros(table.frames, np.int32)
            self._search(table, self._survey_cuts, False, lines, slots, counts, Recorder(backend))
            self._kernels.add_to_survey(1, table.view, slots, counts, self._survey)

    def locate_beam(self) -> None:
        self._kernels.locate_beam(1, self._survey, MIN_SURVEY_CONTRIBUTORS, FOUND_BEAM_SIGMA, self.beam)

    def make_room(self, decoded: SpacePoints, lists_contributors: bool) -> Vertices:
        """With no vertex in it."""
        backend = self._backend
        records, starts = backend.empty(decoded.points.size // 2, VERTEX), backend.zeros(decoded.frames + 1, np.int32)
        return Vertices(
            records=records,
            count=Count(starts[-1:], records.size),
            frame_starts=starts,
            standard_counts=backend.zeros(decoded.frames, np.int32),
            contributors=backend.empty(decoded.points.size * lists_contributors, CONTRIBUTOR),
            contributor_count=backend.zeros(1, np.int32),
        )

    def run(self, table: HitTable, vertices: Vertices, recorder: Recorder) -> None:
        kernels, starts = self._kernels, vertices.frame_starts
        with self._backend.pool.level():
            (lines, slots), counts = self._scratch(table), starts[:-1]
            for number, cuts in enumerate(self._passes):
                self._search(table, cuts, number > 0, lines, slots, counts, recorder)
                if number == 0:
                    kernels.copy_counts(table.frames, counts, vertices.standard_counts)
            with recorder.stage("vertices"):
                exclusive_scan(self._backend, starts, table.frames)
                kernels.gather_vertices(table.frames, table.view, slots, starts, vertices.records)
                if vertices.contributors.size:
                    listed = (vertices.contributors, vertices.contributor_count)
                    kernels.list_contributors(table.count, table.sources, lines, starts, *listed)

    def _scratch(self, table: HitTable) -> tuple[Array, Array]:
        empty = self._backend.empty
        return empty(table.capacity, self._kernels.record("Line")), empty(table.capacity // 2, VERTEX)

    def _search(
        self, table: HitTable, cuts: np.void, again: bool, lines: Array, slots: Array, counts: Array, recorder: Recorder
    ) -> None:
        with recorder.stage("lines"):
            scene = (table.view, self._model, cuts, self.beam)
            self._kernels.find_lines(table.count, *scene, counts, int(again), lines, recorder.tally)
        with recorder.stage("vertices"):
            self._kernels.find_vertices(counts.size, table.view, cuts, self.beam, lines, slots, counts)
