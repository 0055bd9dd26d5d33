"""One timeframe's way through the stages, slice by slice: clusters go up once, and tracks and vertices come down once.

Every array is sized from the number of clusters, and every count stays on the device, so the host waits only at the
end of a slice, unless it must mask frames or take vertices one by one. Without those, the stages after decoding are a
Routine for a timeframe of one slice.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuChoice
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish, Halves, Overlap, started
from o2flow.compute.routines import Routine
from o2flow.compute.timing import StageTimer
from o2flow.its.clustering.decoding import Decoder, SpacePoints
from o2flow.its.clustering.inputs import ClusterInput, Input, PointInput
from o2flow.its.finding.track_finder import FoundTracks, SearchInput, TrackFinder
from o2flow.its.finding.track_fitter import FittedTracks, TrackFitter
from o2flow.its.hit_table import HitTable
from o2flow.its.limits import apply_per_cluster_limits, check_cosmics_density, check_searches
from o2flow.its.model import make_model
from o2flow.its.records import Clusters, Conditions, FrameFlag, MeanVertex, Points, Reconstruction, Records
from o2flow.its.report import Recorder, Recorders, Report, Section
from o2flow.its.results import Extents, Results
from o2flow.its.seeding import frame_mask
from o2flow.its.seeding.road_ends import RoadEnds
from o2flow.its.seeding.survey import SURVEY_CLUSTERS, Step, Surveyor
from o2flow.its.seeding.vertexer import Vertexer, Vertices
from o2flow.its.settings import Settings, without_cuts
from o2flow.its.slices import MAX_SLICE_BYTES, Slice, Slicer


def open_tracker_backend(name: str, settings: Settings, lane: int = 0) -> Backend:
    return open_backend(name, settings.threads, settings.memory_limit, GpuChoice(lane), settings.streams)


def overlapping_trackers(backend: Backend, settings: Settings, is_allowed: bool = True) -> Overlap["Tracker"]:
    """Under a memory limit, only so many that none needs more slices than it would alone."""
    return Overlap(backend, partial(Tracker, settings=settings), is_allowed, least_share=MAX_SLICE_BYTES)


class _Found(NamedTuple):
    tracks: FittedTracks
    vertices: Vertices
    frame_flags: Records
    multi_pixel: Array
    noise_sources: Array | None
    recorders: Recorders


class Tracker:
    """Call set_conditions before the first timeframe. No other state passes from one timeframe to the next."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self._settings, self._host = backend, settings, CpuBackend()
        for folder in ("compute", "its"):  # Compiles them now, not inside the first timeframe.
            backend.kernels(folder)
        # How far the frames lie that have a say in a frame's tracks: two for each step that crosses a border.
        self._neighbours = 2 * (settings.tracks_across_frames + settings.vertexer.delta_frames)
        mask = settings.mask
        self._has_waits = bool(settings.per_vertex or mask.multiplicities or mask.random_fraction or mask.contributors)
        self._control: Tracker | None = None  # The same, without the keys that choose among tracks.

    def set_conditions(self, conditions: Conditions) -> None:
        self._prepare(conditions.bz, conditions.chips, conditions.mean_vertex)
        self._decoder = Decoder(self._backend, conditions, self._model)
        self._set_up: Callable[[Tracker], None] = lambda other: other.set_conditions(conditions)

    def set_field(self, bz: float) -> None:
        """Instead of set_conditions, for timeframes of Points."""
        self._prepare(bz, None, None)
        self._set_up = lambda other: other.set_field(bz)

    def space_points(self, clusters: Clusters) -> Records:
        """Decoding alone."""
        source = self._open(clusters)
        with self._backend.pool.level():
            decoded = source.load(range(len(clusters.frames)))
            verify, points = source.fetch_check(), self._backend.download(decoded.points)
        verify()
        return points

    def run(self, timeframe: Clusters | Points, lists_contributors: bool = False) -> tuple[Reconstruction, Report]:
        """Raises RefusedTimeframeError if the timeframe passes a limit, or gives far fewer tracks than it should."""
        return self.start(timeframe, lists_contributors)(self._backend.host_bytes)

    def start(
        self, timeframe: Clusters | Points, lists_contributors: bool = False
    ) -> Finish[tuple[Reconstruction, Report]]:
        """Starts the first slice. The tracks and their clusters will lie in the memory taken, if they fit it."""
        return started(self._work_through(timeframe, lists_contributors))

    def _work_through(
        self, timeframe: Clusters | Points, lists_contributors: bool
    ) -> Halves[tuple[Reconstruction, Report]]:
        start, source = time.perf_counter(), self._open(timeframe)
        check_cosmics_density(self._settings, source)
        slicer = Slicer(self._backend.pool, self._settings, source.starts)
        results = Results(self._backend, self._settings, source, lists_contributors)
        slices = slicer.map(
            lambda piece: started(self._reconstruct(source, slicer, piece, results)),
            len(source.frames),
            self._neighbours,
        )
        with self._backend.launching(self._settings.launch):
            first = next(slices)
            take_memory = yield
            for finish in itertools.chain([first], slices):
                findings = finish(take_memory)
        result, report = results.finish(findings, self._model, time.perf_counter() - start)
        check_searches(report)
        if report.track_yield.is_too_low(self._settings):
            report = self._blame_keys(timeframe, report)
        return apply_per_cluster_limits(self._settings, results.clusters_searched, result, report)

    def _blame_keys(self, timeframe: Clusters | Points, report: Report) -> Report:
        """Few tracks are right only if keys have asked for them, which a search without those shows."""
        if (plain := without_cuts(self._settings)) == self._settings:
            raise report.track_yield.refusal(plain)
        if not self._control:
            self._control = Tracker(self._backend, plain)
            self._set_up(self._control)
        return replace(report, tracks_without_keys=len(self._control.run(timeframe)[0].tracks))

    def _prepare(self, bz: float, chips: Records | None, mean_vertex: MeanVertex | None) -> None:
        backend, settings = self._backend, self._settings
        self._model = model = make_model(settings, bz, chips)
        self._surveyor = Surveyor(backend, settings, bz, model, mean_vertex)
        self._vertexer = Vertexer(backend, settings, model, self._surveyor.beam)
        self._finder = TrackFinder(backend, settings, bz, model)
        self._fitter = TrackFitter(backend, settings, bz, model)
        self._routine = Routine[_Found](backend)
        self._control = None

    def _open(self, timeframe: Clusters | Points) -> Input:
        if isinstance(timeframe, Points):
            return PointInput(timeframe, self._backend, len(self._settings.detector.layers))
        return ClusterInput(timeframe, self._decoder, self._backend, self._host)

    def _reconstruct(self, source: Input, slicer: Slicer, piece: Slice, results: Results) -> Halves[np.void]:
        """Returns the survey's findings."""
        backend, timer, is_whole = self._backend, StageTimer(self._backend), len(piece.own) == len(source.frames)
        must_survey = is_whole
        if piece.own.start == 0 and not is_whole:
            with timer.stage("noise"):
                source.find_noise()
            with timer.stage("beam"):
                must_survey = not self._survey_apart(source, slicer, piece)
        is_routine = backend.can_record and not self._has_waits and is_whole
        with backend.pool.level():
            with timer.stage("decoding"):
                decoded = source.load(piece.loaded, slicer.steady_room() if is_routine else 0)
            stages = partial(self._run_stages, source, piece, decoded, must_survey, results.lists_contributors)
            key = (type(source), decoded.points.size, decoded.frames, results.lists_contributors)
            with self._routine.run(stages, key if is_routine else None) as found:
                fitted, vertices, flags, multi_pixel, noise_sources, recorders = found
                if piece.own.stop < len(source.frames):
                    source.prepare(slicer.end_of_slice(piece.own.stop, self._neighbours) + self._neighbours)

                take_memory = yield
                # Not asked for earlier: copies that wait for kernels could hold up another timeframe's download.
                verify, extents = source.fetch_check(), Extents.fetch(backend, fitted, vertices)
                tallies, findings = backend.fetch(recorders.tallies), backend.fetch(self._surveyor.findings)
                backend.wait()
                verify()
                timer.resume()
                with timer.stage("download"):
                    results.fetch_tracks(piece, fitted, extents, take_memory)
                    fetched = results.fetch_vertices(vertices, extents)
                overall, *iterations = recorders.sections(tallies)
                results.fetch_health(
                    piece, multi_pixel, noise_sources and noise_sources[: overall.counts["noise sources"]]
                )
                backend.wait()
        results.add_vertices(piece, *fetched, extents)
        results.add_report(piece, [Section(Counter(), timer.milliseconds()).plus(overall), *iterations], flags)
        record: np.void = findings[0]
        return record

    def _run_stages(
        self, source: Input, piece: Slice, decoded: SpacePoints, must_survey: bool, lists_contributors: bool
    ) -> _Found:
        backend, settings = self._backend, self._settings
        recorders = Recorders(backend, len(settings.iterations))
        overall = recorders.overall
        found = FoundTracks.empty(backend, decoded.points.size, settings)
        vertices = self._vertexer.make_room(decoded, lists_contributors)
        multi_pixel = backend.empty(decoded.frames * len(settings.detector.layers), np.int32)
        with overall.stage("noise"):
            noise_sources = source.flag_noise(decoded, overall.tally)
        with backend.pool.level():
            with overall.stage("index tables"):
                table = HitTable(backend, self._model, decoded, self._surveyor.coverage, multi_pixel=multi_pixel)
            with backend.pool.level():
                road_ends = self._road_ends_on_demand(table, decoded, overall)
                if must_survey:
                    with overall.stage("beam"):
                        self._surveyor.begin()
                        for step in self._surveyor.steps:
                            step.add(table, road_ends, 0)
                            step.conclude()
                frames = source.frames[piece.loaded.start : piece.loaded.stop]
                flags = self._find_vertices(table, road_ends, frames, vertices, overall)
            inputs = SearchInput(decoded, piece.loaded.start, vertices, self._surveyor.beam, found)
            self._finder.run(table, inputs, recorders.iterations)
            with overall.stage("outliers"):
                self._fitter.drop_outliers(decoded, table, found, overall.tally)
        with overall.stage("fit"):
            fitted = self._fitter.fit(decoded, found, piece.loaded.start, int(source.starts[piece.loaded.start]))
        return _Found(fitted, vertices, flags, multi_pixel, noise_sources, recorders)

    def _road_ends_on_demand(self, table: HitTable, decoded: SpacePoints, recorder: Recorder) -> Callable[[], RoadEnds]:
        """They can be found only once the dead parts are known."""
        return cache(partial(self._surveyor.road_end_finder.run, table, decoded, recorder))

    def _survey_apart(self, source: Input, slicer: Slicer, first: Slice) -> bool:
        """Surveys slice by slice, unless the first slice holds all frames for that. Returns whether it has."""
        hit_starts = source.hit_starts()
        frames = int(np.searchsorted(hit_starts[:-1], SURVEY_CLUSTERS))
        if frames <= first.loaded.stop:
            return False

        def add(step: Step, piece: Slice) -> None:
            with self._backend.pool.level():
                decoded = source.load(piece.loaded)
                table = HitTable(self._backend, self._model, decoded, self._surveyor.coverage)
                road_ends = self._road_ends_on_demand(table, decoded, Recorder(self._backend))
                step.add(table, road_ends, int(hit_starts[piece.loaded.start]))

        self._surveyor.begin()
        for step in self._surveyor.steps:
            list(slicer.map(partial(add, step), frames, neighbours=0))
            step.conclude()
        return True

    def _find_vertices(
        self,
        table: HitTable,
        road_ends: Callable[[], RoadEnds],
        frames: Records,
        vertices: Vertices,
        recorder: Recorder,
    ) -> Records:
        """Returns the FrameFlag of each frame, and leaves no hit of a masked one in the table."""
        settings, mask, flags = self._settings, self._settings.mask, np.zeros(len(frames), np.uint8)

        def leave_out(is_masked: frame_mask.Flags, flag: FrameFlag) -> None:
            flags[is_masked] = flag
            table.use_up_frames(is_masked)
            table.drop_used_hits()

        if mask.multiplicities or mask.random_fraction:
            is_masked = frame_mask.masked_by_clusters(table.hit_counts(), frames, mask, settings.detector)
            leave_out(is_masked, FrameFlag.MASKED_BY_CLUSTERS)
        if settings.has_vertexer:
            self._vertexer.run(table, road_ends(), vertices, recorder)
        if mask.contributors:
            found = self._backend.download(vertices.records[: self._backend.download(vertices.count.value)[0]])
            leave_out(frame_mask.masked_by_vertices(found, len(frames), mask), FrameFlag.MASKED_BY_VERTICES)
        return flags
