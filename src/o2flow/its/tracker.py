"""The ITS tracker: from clusters to tracks and vertices. `Tracker.find` is the method, and job.py feeds it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuChoice
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.jobs import Runner
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish, Overlap
from o2flow.compute.slices import MAX_SLICE_BYTES, Slice, Slicer
from o2flow.its.clustering.decoding import Decoder, SpacePoints
from o2flow.its.clustering.inputs import ClusterInput, Input, PointInput
from o2flow.its.finding.track_finder import FoundTracks, SearchInput, TrackFinder
from o2flow.its.finding.track_fitter import TrackFitter
from o2flow.its.hit_table import HitTable
from o2flow.its.job import TrackingJob
from o2flow.its.limits import apply_per_cluster_limits, check_searches
from o2flow.its.model import make_model
from o2flow.its.records import Clusters, Conditions, FrameFlag, MeanVertex, Points, Reconstruction, Records
from o2flow.its.report import Recorder, Recorders, Report, new_tallies
from o2flow.its.results import Found
from o2flow.its.seeding import frame_mask
from o2flow.its.seeding.road_ends import RoadEnds
from o2flow.its.seeding.survey import AddSlice, Surveyor
from o2flow.its.seeding.vertexer import Vertexer, Vertices
from o2flow.its.settings import Settings, without_cuts


def open_tracker_backend(name: str, settings: Settings, lane: int = 0) -> Backend:
    return open_backend(name, settings.threads, settings.memory_limit, GpuChoice(lane), settings.streams)


def overlapping_trackers(backend: Backend, settings: Settings, is_allowed: bool = True) -> Overlap["Tracker"]:
    """Under a memory limit, only so many that none needs more slices than it would alone."""
    return Overlap(backend, partial(Tracker, settings=settings), is_allowed, least_share=MAX_SLICE_BYTES)


class Tracker:
    """Call set_conditions before the first timeframe. No other state passes from one timeframe to the next."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.backend, self.settings, self._host = backend, settings, CpuBackend()
        for folder in ("compute", "its"):  # Compiles them now, not inside the first timeframe.
            backend.kernels(folder)
        mask = settings.mask
        self.has_waits = bool(mask.multiplicities or mask.random_fraction or mask.contributors)

    def set_conditions(self, conditions: Conditions) -> None:
        self._prepare(conditions.bz, conditions.chips, conditions.mean_vertex)
        self._decoder = Decoder(self.backend, conditions, self.model)
        self._set_up: Callable[[Tracker], None] = lambda other: other.set_conditions(conditions)

    def set_field(self, bz: float) -> None:
        """Instead of set_conditions, for timeframes of Points."""
        self._prepare(bz, None, None)
        self._set_up = lambda other: other.set_field(bz)

    def run(self, timeframe: Clusters | Points, lists_contributors: bool = False) -> tuple[Reconstruction, Report]:
        """Raises RefusedTimeframeError if the timeframe passes a limit, or gives far fewer tracks than it should."""
        return self.start(timeframe, lists_contributors)(self.backend.host_bytes)

    def start(
        self, timeframe: Clusters | Points, lists_contributors: bool = False
    ) -> Finish[tuple[Reconstruction, Report]]:
        """The tracks and their clusters will lie in the memory taken, if they fit it."""
        job = self.job(timeframe, lists_contributors)
        finish = self._runner.start(job)

        def finish_and_judge(take_memory: TakeMemory) -> tuple[Reconstruction, Report]:
            result, report = finish(take_memory)
            check_searches(report)
            if report.track_yield.is_too_low(self.settings):
                report = self._blame_keys(timeframe, report)
            return apply_per_cluster_limits(self.settings, job.results.clusters_searched, result, report)

        return finish_and_judge

    def job(self, timeframe: Clusters | Points, lists_contributors: bool = False) -> TrackingJob:
        return TrackingJob(self, self._open(timeframe), lists_contributors)

    def find(
        self, source: Input, frames: range, points: SpacePoints, must_survey: bool, lists_contributors: bool
    ) -> Found:
        """The stages, for the space points of these frames."""
        backend, settings = self.backend, self.settings
        recorders = Recorders(backend, len(settings.iterations))
        overall = recorders.overall
        found = FoundTracks.empty(backend, points.points.size, settings)
        vertices = self._vertexer.make_room(points, lists_contributors)
        multi_pixel = backend.empty(points.frames * len(settings.detector.layers), np.int32)
        with overall.stage("noise"):
            noise_sources = source.flag_noise(points, overall.tally)
        with backend.pool.level():
            with overall.stage("index tables"):
                table = HitTable(backend, self.model, points, self._surveyor.coverage, multi_pixel=multi_pixel)
            with backend.pool.level():
                road_ends = self._road_ends_on_demand(table, points, overall.tally)
                if must_survey:
                    with overall.stage("beam"):
                        self._surveyor.run(lambda add: add(table, road_ends, 0))
                flags = self._find_vertices(
                    table, road_ends, source.frames[frames.start : frames.stop], vertices, overall
                )
            inputs = SearchInput(points, frames.start, vertices, self._surveyor.beam, found)
            self._finder.run(table, inputs, recorders.iterations)
            with overall.stage("outliers"):
                self._fitter.drop_outliers(points, table, found, overall.tally)
        with overall.stage("fit"):
            fitted = self._fitter.fit(points, found, frames.start, int(source.starts[frames.start]), overall.tally)
        return Found(fitted, vertices, flags, self._surveyor.findings, multi_pixel, noise_sources, recorders)

    def survey_in_slices(self, source: Input, slicer: Slicer, hit_starts: NDArray[np.integer]) -> None:
        """Ahead of `find`, if its first slice does not hold all the frames that the survey takes."""

        def feed(add: AddSlice, piece: Slice) -> None:
            with self.backend.pool.level():
                points = source.load(piece.loaded)
                table = HitTable(self.backend, self.model, points, self._surveyor.coverage)
                road_ends = self._road_ends_on_demand(table, points, new_tallies(self.backend))
                add(table, road_ends, int(hit_starts[piece.loaded.start]))

        self._surveyor.run(lambda add: list(slicer.map(partial(feed, add))))

    def space_points(self, clusters: Clusters) -> Records:
        """Decoding alone."""
        source = self._open(clusters)
        with self.backend.pool.level():
            decoded = source.load(range(len(clusters.frames)))
            verify, points = source.fetch_check(), self.backend.download(decoded.points)
        verify()
        return points

    def _prepare(self, bz: float, chips: Records | None, mean_vertex: MeanVertex | None) -> None:
        backend, settings = self.backend, self.settings
        self.model = model = make_model(settings, bz, chips)
        self._surveyor = Surveyor(backend, settings, bz, model, mean_vertex)
        self._vertexer = Vertexer(backend, settings, model, self._surveyor.beam)
        self._finder = TrackFinder(backend, settings, bz, model)
        self._fitter = TrackFitter(backend, settings, bz, model)
        self._runner = Runner(backend)
        self._control: Tracker | None = None  # The same, without the keys that choose among tracks.

    def _open(self, timeframe: Clusters | Points) -> Input:
        if isinstance(timeframe, Points):
            return PointInput(timeframe, self.backend, len(self.settings.detector.layers))
        return ClusterInput(timeframe, self._decoder, self.backend, self._host)

    def _blame_keys(self, timeframe: Clusters | Points, report: Report) -> Report:
        """Few tracks are right only if keys have asked for them, which a search without those shows."""
        if (plain := without_cuts(self.settings)) == self.settings:
            raise report.track_yield.refusal(plain)
        if not self._control:
            self._control = Tracker(self.backend, plain)
            self._set_up(self._control)
        return replace(report, tracks_without_keys=len(self._control.run(timeframe)[0].tracks))

    def _road_ends_on_demand(self, table: HitTable, decoded: SpacePoints, tally: Array) -> Callable[[], RoadEnds]:
        """They can be found only once the dead parts are known."""
        return cache(partial(self._surveyor.road_end_finder.run, table, decoded, tally))

    def _find_vertices(
        self,
        table: HitTable,
        road_ends: Callable[[], RoadEnds],
        frames: Records,
        vertices: Vertices,
        recorder: Recorder,
    ) -> Records:
        """Returns the FrameFlag of each frame, and leaves no hit of a masked one in the table."""
        settings, mask, flags = self.settings, self.settings.mask, np.zeros(len(frames), np.uint8)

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
            found = self.backend.download(vertices.records[: self.backend.download(vertices.count.value)[0]])
            leave_out(frame_mask.masked_by_vertices(found, len(frames), mask), FrameFlag.MASKED_BY_VERTICES)
        return flags
