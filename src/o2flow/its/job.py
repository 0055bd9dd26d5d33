"""What the tracker takes up to the device and brings down again, for each slice of a timeframe.

Every array is sized from the number of clusters, and every count stays on the device. So the host waits only at the
end of a slice, unless it must mask frames.
"""

import time
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.jobs import Chain, Job
from o2flow.compute.slices import NO_SPARE_ROOM, Slice, Slicer
from o2flow.compute.timing import StageTimer
from o2flow.its.beam_type import BeamType
from o2flow.its.clustering.inputs import Input
from o2flow.its.limits import check_cosmics_density, memory_needs
from o2flow.its.records import Reconstruction
from o2flow.its.report import Report
from o2flow.its.results import Found, Results
from o2flow.its.seeding.survey import SURVEY_CLUSTERS
from o2flow.its.sequel import Sequel

if TYPE_CHECKING:
    from o2flow.its.tracker import Tracker


class TrackingJob(Job[Found, tuple[Reconstruction, Report]]):
    slicer: Slicer

    def __init__(
        self,
        tracker: "Tracker",
        source: Input,
        beam_type: BeamType,
        chips_off: int,
        lists_contributors: bool,
        sequel: Sequel | None,
    ) -> None:
        self._started, self._tracker, self._source = time.perf_counter(), tracker, source
        self._backend, settings = tracker.backend, tracker.settings
        self.beam_type, self._chips_off = beam_type, chips_off
        check_cosmics_density(settings, source)
        # How far the frames lie that have a say in a frame's tracks: two for each step that crosses a border.
        neighbours = 2 * (settings.tracks_across_frames + settings.vertexer.delta_frames)
        sizes = (memory_needs(settings), settings.frames_per_slice or 0, neighbours)
        self.slicer, self.launch_shape = Slicer(self._backend.pool, source.starts, *sizes), settings.launch
        self.results, self._lists_contributors = Results(self._backend, settings, source, sequel), lists_contributors
        self._sequel = None if settings.per_cluster_limits else sequel

    def prepare(self, piece: Slice) -> None:
        """Noise, dead parts and the beam are properties of the whole timeframe."""
        self._timer, self._must_survey = StageTimer(self._backend), self.slicer.is_whole(piece)
        if piece.own.start == 0 and not self._must_survey:
            with self._timer.stage("noise"):
                self._source.find_noise()
            with self._timer.stage("beam"):
                hit_starts = self._source.hit_starts()
                surveyed_frames = int(np.searchsorted(hit_starts[:-1], SURVEY_CLUSTERS))
                self._must_survey = surveyed_frames <= piece.loaded.stop
                if not self._must_survey:
                    head = self.slicer.head(surveyed_frames)
                    self._tracker.survey_in_slices(self._source, self.beam_type.name, head, hit_starts)

    def load(self, piece: Slice) -> Chain[Found]:
        source, choices = self._source, (self.beam_type.name, self._lists_contributors)
        repeats = self._backend.can_record and not self._tracker.has_waits and self.slicer.is_whole(piece)
        with self._timer.stage("decoding"):
            points, sizes = source.upload(piece.loaded, self.slicer.steady_room() if repeats else NO_SPARE_ROOM)
        stages = partial(self._tracker.find, source, piece.loaded, points, self._must_survey, *choices)
        key = type(source), sizes, choices
        if not (self._sequel and source.plain_frame_length and self.slicer.is_whole(piece)):
            return Chain(stages, key if repeats else None)
        further, further_key = self._sequel.load(source.frames, source.plain_frame_length, points.frames)

        def all_stages() -> Found:
            found = stages()
            return found._replace(further=further(found.tracks, found.recorders.overall))

        return Chain(all_stages, (key, further_key) if repeats else None)

    def meanwhile(self, piece: Slice) -> None:
        if piece.own.stop < len(self._source.frames):
            self._source.prepare(self.slicer.beginning_at(piece.own.stop).loaded.stop)

    def collect(self, piece: Slice, output: Found, take_memory: TakeMemory) -> None:
        self.results.collect(piece, output, self._timer, take_memory)

    def result(self) -> tuple[Reconstruction, Report]:
        seconds = time.perf_counter() - self._started
        return self._source.restored(
            *self.results.finish(self._tracker.model, seconds, self.beam_type, self._chips_off)
        )
