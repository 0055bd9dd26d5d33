"""What the first frames of a timeframe tell about all: which parts of the layers live, and where the beam is.

The kernels are in dead_parts.h and beam.h.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of, record
from o2flow.compute.memory import Array
from o2flow.its.finding.iterations import vertexing_iteration
from o2flow.its.hit_table import HitTable
from o2flow.its.model import iteration_cuts
from o2flow.its.records import BEAM, MeanVertex
from o2flow.its.seeding.line_search import prepare_line_search
from o2flow.its.seeding.road_ends import RoadEndFinder, RoadEnds
from o2flow.its.seeding.vertexer import FOUND_BEAM_SIGMA, line_cuts, most_hit_pairs, sag_share
from o2flow.its.settings import Settings

FINDINGS = np.dtype([("beam", BEAM), ("coverage", dtype_of("its::Coverage"))])
_SURVEY = dtype_of("its::Survey")
_SUMS = np.dtype([("wide", _SURVEY), ("narrow", _SURVEY), ("occupancy", dtype_of("its::Occupancy"))])

SURVEY_CLUSTERS = 500_000  # The frames that begin among the first so many, noise aside, find the beam to a few µm.
MAX_BEAM_OFFSET = 1.0  # cm from where it is assumed
UNSURE_BEAM_OFFSET = 0.2  # cm from where too few lines have left it
MIN_SURVEY_LINES = 30
_SMALLEST_WIDE_BARREL = 1.6  # cm; inside a smaller first layer, the beam has less room in proportion.


class _BeamSearch(NamedTuple):
    """Lengths are in cm."""

    share: float  # Of SURVEY_CLUSTERS.
    offset: float  # How far it looks beyond the beam's own tolerance.
    bin_width: float  # It covers 31 bins around the beam.
    lines_per_root: float
    found_sigma: float  # With at least MIN_SURVEY_LINES, the beam is then known so well,
    found_tolerance: float  # and later searches look so far around it.


_WIDE = _BeamSearch(0.2, MAX_BEAM_OFFSET - UNSURE_BEAM_OFFSET, 0.05, 1.5, 0.02, 0.1)
_NARROW = _BeamSearch(1, 0, 0.025, 6.0, FOUND_BEAM_SIGMA, 0)


# Takes a slice's table, its road ends, and the number of hits before it.
AddSlice = Callable[[HitTable, Callable[[], RoadEnds], int], None]
_BeamStep = tuple[AddSlice, dict[str, float], Array]  # With the vote that concludes it, and its sums.


class Surveyor:
    def __init__(
        self, backend: Backend, settings: Settings, bz: float, model: np.void, mean: MeanVertex | None
    ) -> None:
        self._backend, self._kernels, self._model = backend, backend.kernels("its"), model
        self.findings = backend.pool.take_lasting(1, FINDINGS)
        backend.clear(self.findings)  # It is downloaded whole, but kernels fill only the layers that exist.
        self.beam, self.coverage = member_of(self.findings, "beam"), member_of(self.findings, "coverage")

        self._sums = backend.pool.take_lasting(1, _SUMS)
        self._occupancy = member_of(self._sums, "occupancy")

        scale = min(float(model["layers"]["r_min"][0]) / _SMALLEST_WIDE_BARREL, 1)
        is_given = mean is not None and settings.vertexer.uses_mean_vertex
        self._assumed_beam = _assumed_beam(settings, mean, is_given, scale)
        road_cuts = iteration_cuts(vertexing_iteration(beam_room=scale * (not is_given)), bz)
        max_pairs = most_hit_pairs(settings, model)
        self.road_end_finder = RoadEndFinder(backend, model, self._assumed_beam, road_cuts, max_pairs)
        searches = {"wide": _WIDE, "narrow": _NARROW} if settings.has_vertexer and not is_given else {}
        self._beam_steps = [self._beam_step(settings, search, scale, name) for name, search in searches.items()]

    def run(self, feed: Callable[[AddSlice], object]) -> None:
        """For each step, `feed` must pass every slice of the surveyed frames to the function that it is given."""
        self._backend.clear(self._sums)
        self._kernels.assume_beam(1, self._assumed_beam, self.beam)
        feed(self._mark_occupied_cells)
        self._kernels.find_dead_parts(1, self._occupancy, self._model, self.coverage)
        for add_lines, vote, sums in self._beam_steps:
            feed(add_lines)
            self._kernels.locate_beam(1, sums, vote, self.beam)

    def _mark_occupied_cells(self, table: HitTable, _: Callable[[], RoadEnds], earlier: int) -> None:
        hits = SURVEY_CLUSTERS - earlier
        self._kernels.mark_occupied_cells(
            table.frames * int(self._model["n_layers"]), table.view, self._model, hits, self._occupancy
        )

    def _beam_step(self, settings: Settings, search: _BeamSearch, scale: float, name: str) -> _BeamStep:
        sums = member_of(self._sums, name)
        lengths = {length: scale * getattr(search, length) for length in ("bin_width", "found_tolerance")}
        cuts = line_cuts(
            settings,
            self._model,
            extra_tolerance=scale * search.offset,
            lines_per_root=search.lines_per_root,
            survey_bin_width=lengths["bin_width"],
            sag_share=sag_share(self._model),
            delta_frames=0,
        )

        def add_lines(table: HitTable, road_ends: Callable[[], RoadEnds], earlier: int) -> None:
            ends, hits = road_ends(), int(search.share * SURVEY_CLUSTERS) - earlier
            with self._backend.pool.level():
                search_of_lines = prepare_line_search(self._backend, table, self._model, cuts, self.beam, ends, hits)
                self._kernels.survey_lines(*search_of_lines, sums)

        return add_lines, {**lengths, "found_sigma": search.found_sigma, "min_lines": MIN_SURVEY_LINES}, sums


def _assumed_beam(settings: Settings, mean: MeanVertex | None, is_given: bool, scale: float) -> np.void:
    shift_x, shift_y, _ = settings.mean_vertex_shift
    x, y, sigma = (mean.x + shift_x, mean.y + shift_y, max(mean.sigma_x, mean.sigma_y)) if mean else (0, 0, 0)
    sigma, tolerance = (
        (max(sigma, FOUND_BEAM_SIGMA), 0) if is_given else (settings.vertexer.radius_sigma, scale * UNSURE_BEAM_OFFSET)
    )
    return record("its::Beam", {"x": x, "y": y, "sigma": sigma, "tolerance": tolerance})
