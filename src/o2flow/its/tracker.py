"""The ITS tracker: from clusters to tracks and vertices. `Tracker.find` is the method, and job.py feeds it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuChoice
from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.jobs import Runner
from o2flow.compute.late_starts import OverlapWithLateStarts
from o2flow.compute.launches import MOST_IN_FLIGHT
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish, Overlap
from o2flow.compute.parcel import Parcel
from o2flow.compute.slices import MAX_SLICE_BYTES, Slice, Slicer
from o2flow.its.beam_type import BeamType, beam_type_of
from o2flow.its.clustering.decoding import Decoder, SpacePoints
from o2flow.its.clustering.inputs import ClusterInput, Input, PointInput, Reading, check_size
from o2flow.its.clustering.staggered_input import StaggeredInput
from o2flow.its.finding.track_finder import FoundTracks, SearchInput, TrackFinder
from o2flow.its.finding.track_fitter import TrackFitter
from o2flow.its.frames import Readout
from o2flow.its.hit_table import DeadMaps, HitTable
from o2flow.its.job import TrackingJob
from o2flow.its.limits import apply_per_cluster_limits, check_searches
from o2flow.its.model import make_model
from o2flow.its.records import Clusters, Conditions, FrameFlag, Points, Reconstruction, Records
from o2flow.its.report import Recorder, Recorders, Report, new_tallies
from o2flow.its.results import USUAL_VERTICES, Found
from o2flow.its.seeding import frame_mask
from o2flow.its.seeding.chips_off import ChipsOffMap, chips_off_at
from o2flow.its.seeding.road_ends import RoadEnds
from o2flow.its.seeding.survey import AddSlice, Surveyor
from o2flow.its.seeding.vertexer import Vertexer, Vertices
from o2flow.its.sequel import Sequel
from o2flow.its.settings import Settings, without_cuts


def open_tracker_backend(name: str, settings: Settings, lane: int = 0) -> Backend:
    return open_backend(name, settings.threads, settings.memory_limit, GpuChoice(lane), settings.streams)


def overlapping_trackers(
    backend: Backend, settings: Settings, is_allowed: bool = True, kind: Callable[..., "Tracker"] | None = None
) -> Overlap["Tracker"]:
    """Under a memory limit, only so many that none needs more slices than it would alone."""
    return OverlapWithLateStarts(
        backend, partial(kind or Tracker, settings=settings), is_allowed, MAX_SLICE_BYTES, depth=MOST_IN_FLIGHT
    )


class _Seeding(NamedTuple):
    """The stages whose cuts depend on the beam type."""

    surveyor: Surveyor
    vertexer: Vertexer
    dead_maps: DeadMaps


def _road_ends_on_demand(
    surveyor: Surveyor, table: HitTable, decoded: SpacePoints, tally: Array
) -> Callable[[], RoadEnds]:
    """They can be found only once the dead parts are known."""
    return cache(partial(surveyor.road_end_finder.run, table, decoded, tally))


class Tracker:
    """Call set_conditions before the first timeframe. No other state passes from one timeframe to the next."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.backend, self.settings, self._host = backend, settings, CpuBackend()
        for folder in ("compute", "its"):  # Compiles them now, not inside the first timeframe.
            backend.kernels(folder)
        mask = settings.mask
        self.has_waits = bool(mask.multiplicities or mask.random_fraction or mask.contributors)

    def set_conditions(self, conditions: Conditions) -> None:
        self._prepare(conditions.bz, conditions)
        readout = Readout(self.settings.readout_keys, conditions.alpide_param or {})
        decoder = Decoder(self.backend, conditions, self.model)
        self._reading = Reading(self.settings, readout, decoder, self.backend, self._host)
        self._set_up: Callable[[Tracker], None] = lambda other: other.set_conditions(conditions)

    def set_field(self, bz: float) -> None:
        """Instead of set_conditions, for timeframes of Points."""
        self._prepare(bz, None)
        self._set_up = lambda other: other.set_field(bz)

    def run(
        self, timeframe: Clusters | Points, lists_contributors: bool = False, first_orbit: int | None = None
    ) -> tuple[Reconstruction, Report]:
        """Raises RefusedTimeframeError if the timeframe passes a limit, or gives far fewer tracks than it should."""
        return self.start(timeframe, lists_contributors, first_orbit)(self.backend.host_bytes)

    def start(
        self,
        timeframe: Clusters | Points,
        lists_contributors: bool = False,
        first_orbit: int | None = None,
        sequel: Sequel | None = None,
    ) -> Finish[tuple[Reconstruction, Report]]:
        """The tracks and their clusters will lie in the memory taken, if they fit it."""
        job = self.job(timeframe, lists_contributors, first_orbit, sequel)
        finish = self._runner.start(job)

        def finish_and_judge(take_memory: TakeMemory) -> tuple[Reconstruction, Report]:
            result, report = finish(take_memory)
            check_searches(report)
            if report.track_yield.is_too_low(self.settings):
                report = self._blame_keys(timeframe, first_orbit, report)
            return apply_per_cluster_limits(self.settings, job.results.clusters_searched, result, report)

        return finish_and_judge

    def job(
        self,
        timeframe: Clusters | Points,
        lists_contributors: bool = False,
        first_orbit: int | None = None,
        sequel: Sequel | None = None,
    ) -> TrackingJob:
        source = self._open(timeframe, first_orbit)
        beam_type, chips_off = self._beam_type(source), self._show_chips_off(source, first_orbit)
        return TrackingJob(self, source, beam_type, chips_off, lists_contributors or source.needs_contributors, sequel)

    def find(
        self,
        source: Input,
        frames: range,
        points: SpacePoints,
        must_survey: bool,
        beam_type: str,
        lists_contributors: bool,
    ) -> Found:
        """The stages, for these frames, which the source has uploaded."""
        backend, settings, (surveyor, vertexer, dead_maps) = self.backend, self.settings, self._seeding[beam_type]
        recorders = Recorders(backend, len(settings.iterations))
        overall = recorders.overall
        found = FoundTracks.empty(backend, points.points.size, settings)
        vertices = vertexer.make_room(points, lists_contributors)
        backend.clear(usual_vertices := vertices.records[:USUAL_VERTICES])  # They come down whether filled or not.
        multi_pixel = backend.empty(points.frames * len(settings.detector.layers), np.int32)
        with overall.stage("decoding"):
            source.decode()
        with overall.stage("noise"):
            noise_sources = source.flag_noise(points, overall.tally)
        with backend.pool.level():
            with overall.stage("index tables"):
                table = HitTable(backend, self.model, points, dead_maps, multi_pixel=multi_pixel)
            with backend.pool.level():
                road_ends = _road_ends_on_demand(surveyor, table, points, overall.tally)
                if must_survey:
                    with overall.stage("beam"):
                        surveyor.run(lambda add: add(table, road_ends, 0))
                flags = self._find_vertices(
                    vertexer, table, road_ends, source.frames[frames.start : frames.stop], vertices, overall
                )
            inputs = SearchInput(points, frames.start, vertices, surveyor.beam, found)
            self._finder.run(table, inputs, recorders.iterations)
            with overall.stage("outliers"):
                self._fitter.drop_outliers(points, table, found, overall.tally)
        with overall.stage("fit"):
            fitted = self._fitter.fit(points, found, frames.start, int(source.starts[frames.start]), overall.tally)
        parts = (fitted.frame_starts, vertices.counts, usual_vertices, recorders.tallies)
        summary = Parcel(backend, *parts, surveyor.findings, source.findings or fitted.frame_starts[:0])
        return Found(fitted, vertices, flags, summary, multi_pixel, noise_sources, recorders)

    def survey_in_slices(self, source: Input, beam_type: str, slicer: Slicer, hit_starts: NDArray[np.integer]) -> None:
        """Ahead of `find`, if its first slice does not hold all the frames that the survey takes."""
        surveyor, _, dead_maps = self._seeding[beam_type]

        def feed(add: AddSlice, piece: Slice) -> None:
            with self.backend.pool.level():
                points = source.load(piece.loaded)
                table = HitTable(self.backend, self.model, points, dead_maps)
                road_ends = _road_ends_on_demand(surveyor, table, points, new_tallies(self.backend))
                add(table, road_ends, int(hit_starts[piece.loaded.start]))

        surveyor.run(lambda add: list(slicer.map(partial(feed, add))))

    def space_points(self, clusters: Clusters) -> Records:
        """Decoding alone, of the good frames."""
        source = self._open(clusters, None)
        with self.backend.pool.level():
            decoded = source.load(range(len(source.frames)))
            if source.findings:
                source.verify(self.backend.download(source.findings))
            return self.backend.download(decoded.points)

    def _prepare(self, bz: float, conditions: Conditions | None) -> None:
        backend, settings, self._conditions = self.backend, self.settings, conditions
        self.model = model = make_model(settings, bz, conditions.chips if conditions else None)
        self._chips_off, self._seeding = ChipsOffMap(backend, model), dict[str, _Seeding]()
        for name, own in settings.by_beam_type().items():
            surveyor = Surveyor(backend, own, bz, model, conditions.mean_vertex if conditions else None)
            dead_maps = DeadMaps(surveyor.coverage, self._chips_off.on_device)
            self._seeding[name] = _Seeding(surveyor, Vertexer(backend, own, model, surveyor.beam), dead_maps)
        self._finder = TrackFinder(backend, settings, bz, model)
        self._fitter = TrackFitter(backend, settings, bz, model)
        self._runner = Runner(backend)
        self._control: Tracker | None = None  # The same, without the keys that choose among tracks.

    def _open(self, timeframe: Clusters | Points, first_orbit: int | None) -> Input:
        check_size(timeframe)
        if isinstance(timeframe, Points):
            return PointInput(timeframe, self.backend, len(self.settings.detector.layers))
        kind = ClusterInput if timeframe.layer_starts is None else StaggeredInput
        return kind(timeframe, first_orbit, self._reading)

    def _beam_type(self, source: Input) -> BeamType:
        if self.settings.beam_type:
            return BeamType(self.settings.beam_type, "the option")
        if self._conditions and self._conditions.beam_type:
            return BeamType(self._conditions.beam_type, "the conditions (GLO/Config/GRPLHCIF)")
        return BeamType(beam_type_of(source.starts, source.chips), "the data")

    def _show_chips_off(self, source: Input, first_orbit: int | None) -> int:
        """Returns their number."""
        if not self._conditions or not len(source.frames):
            return 0
        chips = chips_off_at(self._conditions, int(source.frames["orbit"][0]) if first_orbit is None else first_orbit)
        self._chips_off.show(chips, self._conditions.chips)
        return len(chips)

    def _blame_keys(self, timeframe: Clusters | Points, first_orbit: int | None, report: Report) -> Report:
        """Few tracks are right only if keys have asked for them, which a search without those shows."""
        if (plain := without_cuts(self.settings)) == self.settings:
            raise report.track_yield.refusal(plain)
        if not self._control:
            self._control = Tracker(self.backend, plain)
            self._set_up(self._control)
        return replace(report, tracks_without_keys=len(self._control.run(timeframe, False, first_orbit)[0].tracks))

    def _find_vertices(
        self,
        vertexer: Vertexer,
        table: HitTable,
        road_ends: Callable[[], RoadEnds],
        frames: Records,
        vertices: Vertices,
        recorder: Recorder,
    ) -> Records:
        """Returns the FrameFlag of each frame, and leaves no hit of a masked one in the table."""
        settings, mask, flags = self.settings, self.settings.mask, np.zeros(table.frames, np.uint8)

        def leave_out(is_masked: frame_mask.Flags, flag: FrameFlag) -> None:
            flags[is_masked] = flag
            table.use_up_frames(is_masked)
            table.drop_used_hits()

        if mask.multiplicities or mask.random_fraction:
            is_masked = frame_mask.masked_by_clusters(table.hit_counts(), frames, mask, settings.detector)
            leave_out(is_masked, FrameFlag.MASKED_BY_CLUSTERS)
        if settings.has_vertexer:
            vertexer.run(table, road_ends(), vertices, recorder)
        if mask.contributors:
            found = self.backend.download(vertices.records[: self.backend.download(vertices.count.value)[0]])
            leave_out(frame_mask.masked_by_vertices(found, len(frames), mask), FrameFlag.MASKED_BY_VERTICES)
        return flags
