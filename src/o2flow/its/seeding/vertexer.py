"""Finds the collisions (lines.h, vertices.h)."""

import math
from dataclasses import asdict, dataclass
from typing import TypeVar

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of, record
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan
from o2flow.its.clustering.decoding import SpacePoints
from o2flow.its.hit_table import HitTable
from o2flow.its.records import CONTRIBUTOR, VERTEX, Records
from o2flow.its.report import Recorder
from o2flow.its.seeding.line_search import prepare_line_search
from o2flow.its.seeding.road_ends import RoadEnds
from o2flow.its.settings import Settings

_OFF = ("extra_sigma", "extra_tolerance", "lines_per_root", "survey_bin_width", "sag_share", "max_earlier_vertices")

# No particle that can cross the detector bends or scatters more, so looser cuts would add only chance lines.
WIDEST_TURN, WIDEST_KINK = 0.03, 0.05
FOUND_BEAM_SIGMA = 0.005  # cm; the LHC's beam is narrower than this.
N_SIGMA = 3
MOST_CHANCE_LINES = 2
_TYPICAL_PT, _TYPICAL_KINK = 0.3, 0.004  # The kink is that of scattering and of the hits' errors.
_BUSY_LENGTH = 15  # cm; most hits of an inner layer lie within so much of z.
# O2's cuts for ultra-peripheral collisions, whose two or so tracks are often soft.
UPC_ANGLE, UPC_SIGMA, UPC_N_SIGMA = 0.015, 0.33, 6
# A crowded frame's bins in z are this share of the first layer's radius, which is about twice a line's error.
_FINE_BIN_PER_RADIUS, _Z_BINS, _MOST_ZOOM = 0.006, constant("its::kZBins"), 64


@dataclass(frozen=True)
class Vertices:
    records: Array  # VERTEX, in order of frame
    count: Count
    frame_starts: Array
    standard_counts: Array  # Per frame. Its further vertices are UPC ones.
    is_crowded: Array  # Per frame: whether it has too many collisions for each to seed its own tracks.
    contributors: Array  # CONTRIBUTOR, in no fixed order; empty unless asked for.
    contributor_count: Array
    counts: Array  # What split_counts divides, so that one copy downloads it all.


_Counts = TypeVar("_Counts", Array, Records)


def split_counts(counts: _Counts) -> tuple[_Counts, _Counts, _Counts, _Counts]:
    """Views of frame_starts, standard_counts, is_crowded and contributor_count, on the device or on the host."""
    frames = (counts.size - 2) // 3
    return counts[: frames + 1], counts[frames + 1 : 2 * frames + 1], counts[2 * frames + 1 : -1], counts[-1:]


def line_cuts(settings: Settings, model: np.void, **changes: float) -> np.void:
    """The angles are widened by what the misalignment and the beam's width do to a straight line."""
    cuts = asdict(settings.vertexer) | dict.fromkeys(_OFF, 0) | changes
    layers = model["layers"][:3]
    radii, across, along = (layers[name].astype(float) for name in ("radius", "extra_variance_y", "extra_variance_z"))
    first, second = 1 / np.diff(radii)
    per_turn, per_kink = np.array([1 / radii[0], 1 / radii[1], 0]) ** 2, np.array([first, first + second, second]) ** 2
    beam_turn = FOUND_BEAM_SIGMA * (1 / radii[0] - 1 / radii[1])

    def widened(cut: float, variance: float) -> float:
        return math.sqrt(cut**2 + N_SIGMA**2 * variance)

    cuts["max_turn"] = widened(min(cuts["phi_cut"], WIDEST_TURN), across @ per_turn + beam_turn**2)
    cuts["max_bend"] = widened(min(cuts["phi_cut"], WIDEST_KINK), across @ per_kink)
    cuts["max_tilt"] = widened(min(cuts["tan_lambda_cut"], WIDEST_KINK), along @ per_kink)
    cuts["zoom"] = min(math.ceil(2 * cuts["max_z"] / _Z_BINS / (_FINE_BIN_PER_RADIUS * radii[0])), _MOST_ZOOM)
    return record("its::VertexerCuts", cuts)


def _typical_bend(model: np.void) -> float:
    """Of a line, by the field."""
    inner, _, outer = model["layers"]["radius"][:3].tolist()
    return float(abs(model["curvature_per_q2pt"]) / _TYPICAL_PT * (outer - inner) / 2)


def sag_share(model: np.void) -> float:
    """The part of the variance of a line's bend that is the field's."""
    return _typical_bend(model) ** 2 / (_typical_bend(model) ** 2 + _TYPICAL_KINK**2)


def most_hit_pairs(settings: Settings, model: np.void) -> float:
    """The product of a frame's hits on layers 0 and 2 at which a middle hit has MOST_CHANCE_LINES.

    It is negative if those layers lie so far apart that a typical track is not straight across them.
    """
    if _typical_bend(model) > WIDEST_TURN:
        return -1
    cuts, (_, middle, outer) = line_cuts(settings, model), model["layers"]["radius"][:3].tolist()
    step = outer - middle
    share_of_inner = float(cuts["max_turn"]) / math.pi
    share_of_outer = float(cuts["max_bend"] * cuts["max_tilt"]) * 4 * step**2 / (2 * math.pi * outer * _BUSY_LENGTH)
    return MOST_CHANCE_LINES / max(share_of_inner * share_of_outer, 1e-30)


def _upc_cuts(settings: Settings, model: np.void, threshold: int) -> np.void:
    return line_cuts(
        settings,
        model,
        phi_cut=max(settings.vertexer.phi_cut, UPC_ANGLE),
        tan_lambda_cut=max(settings.vertexer.tan_lambda_cut, UPC_ANGLE),
        extra_sigma=UPC_SIGMA,
        max_beam_distance=UPC_N_SIGMA * UPC_SIGMA,
        delta_frames=0,
        max_earlier_vertices=threshold,
    )


class Vertexer:
    def __init__(self, backend: Backend, settings: Settings, model: np.void, beam: Array) -> None:
        self._backend, self._kernels, self._model, self._beam = backend, backend.kernels("its"), model, beam
        self._passes = [line_cuts(settings, model)]
        if (threshold := settings.vertexer.upc_threshold) is not None:
            self._passes.append(_upc_cuts(settings, model, threshold))

    def make_room(self, decoded: SpacePoints, lists_contributors: bool) -> Vertices:
        """With no vertex in it."""
        backend, frames = self._backend, decoded.frames
        records, counts = backend.empty(decoded.points.size // 2, VERTEX), backend.zeros(3 * frames + 2, np.int32)
        starts, standard_counts, is_crowded, contributor_count = split_counts(counts)
        return Vertices(
            records=records,
            count=Count(starts[-1:], records.size),
            frame_starts=starts,
            standard_counts=standard_counts,
            is_crowded=is_crowded,
            contributors=backend.empty(decoded.points.size * lists_contributors, CONTRIBUTOR),
            contributor_count=contributor_count,
            counts=counts,
        )

    def run(self, table: HitTable, road_ends: RoadEnds, vertices: Vertices, recorder: Recorder) -> None:
        backend, kernels, starts, tally = self._backend, self._kernels, vertices.frame_starts, recorder.tally
        with backend.pool.level():
            lines, counts = backend.empty(table.capacity, dtype_of("its::Line")), starts[:-1]
            slots = backend.empty(table.capacity // 2, VERTEX)
            for number, cuts in enumerate(self._passes):
                with recorder.stage("lines"), backend.pool.level():
                    search = prepare_line_search(backend, table, self._model, cuts, self._beam, road_ends)
                    kernels.find_lines(*search, counts, int(number > 0), lines, tally)
                with recorder.stage("vertices"), backend.pool.level():
                    lists = backend.empty(2 * (1 + cuts["delta_frames"].item()) * table.capacity, np.int32)
                    found = (lines, road_ends.last_layers, slots, counts, vertices.is_crowded, lists)
                    kernels.find_vertices(table.frames, table.view, cuts, self._beam, *found, tally)
                if number == 0:
                    kernels.copy_counts(table.frames, counts, vertices.standard_counts)
            with recorder.stage("vertices"):
                exclusive_scan(backend, starts, table.frames)
                kernels.gather_vertices(table.frames, table.view, slots, starts, vertices.records)
                if vertices.contributors.size:
                    listed = (vertices.contributors, vertices.contributor_count)
                    kernels.list_contributors(table.count, table.sources, lines, road_ends.last_layers, starts, *listed)
