"""tpc-tracker: clusters in, tracks out. It may host the decoder or the encoder, so the clusters stay on its GPU."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import HostBuffer
from o2flow.compute.memory import Array
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.tpc import specs
from o2flow.devices.tpc.decoder import DecoderDevice
from o2flow.devices.tpc.encoder import EncoderDevice
from o2flow.devices.tpc.messages import TRACK_SETUP, cluster_input, cluster_labels, track_outputs
from o2flow.devices.tpc.steering import SteeringSource
from o2flow.devices.tpc.tracking_conditions import TrackingConditionsSource
from o2flow.devices.tpc.tracking_conditions_specs import SHIFTS
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Drop, OverlappingProcessor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.cluster_order import in_order
from o2flow.tpc.clusters import ClustersByRow, NativeClusters
from o2flow.tpc.labels import label_tracks
from o2flow.tpc.settings import tracking_settings
from o2flow.tpc.tracking.records import Report, TpcTracks
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.tpc.tracking_field import field_for_tracking


class TrackerDevice(OverlappingProcessor):
    def __init__(self, context: Context, backend: Backend | None = None) -> None:
        """A device that hosts this one lends it its back end."""
        self._context, self._settings = context, tracking_settings(context.key_values)
        settings = specs.tpc_settings(context.options, context.key_values)
        self._backend = backend = backend or open_tpc_backend(settings, context.lane)
        log.info("TPC tracks are found on %s", backend.description)
        log.info("dE/dx is scaled to nominal gains: no calibration of pads, topology or time is applied")
        self._decoder = DecoderDevice(context, backend, self._track) if specs.decodes(context.options) else None
        self._encoder = EncoderDevice(context, backend) if specs.encodes(context.spec) else None
        self._source, self._steering = TrackingConditionsSource(context), SteeringSource(context, settings)
        if shifts := context.options[SHIFTS.name]:
            context.note_input(Path(shifts))
        self._configured_bz = settings.conditions.bz
        self._given: TrackingConditions | None = None
        self._tracker = Tracker(backend)
        self._tracks = TpcTracks()  # of the timeframe in hand, with their report or the reason for dropping it
        self._outcome: Report | str | None = None
        self._bz, self._setup = 0.0, np.array([(np.nan, np.nan, np.nan, False)], TRACK_SETUP)
        # A timeframe has one output memory, and clusters are larger than tracks.
        has_larger = self._encoder or (self._decoder and self._decoder.downloads)
        self._take_memory = HostBuffer().take if has_larger else context.output_memory

    def has_room(self) -> bool:
        """The tracker waits for its device again and again. Only its decoder can run ahead."""
        return bool(self._decoder and self._decoder.has_room())

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        work = self._decoder.start(timing, inputs) if self._decoder else partial(self._track_given, timing, inputs)
        return partial(self._complete, timing, work)

    def finish(self) -> None:
        if self._decoder:
            self._decoder.finish()
        log.info("TPC tracking has held at most %.1f MB", self._backend.pool.peak / 1e6)

    def _complete(self, timing: Timing, work: Callable[[], Arrays]) -> Arrays:
        try:
            self._take_conditions(timing)
            self._outcome = None
        except RefusedTimeframeError as error:
            if not self._settings.drops_failed_timeframes:
                raise UserError(f"Timeframe {timing.tf_counter}: {error}") from None
            self._tracks, self._outcome = TpcTracks(), str(error)
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        outputs = work()
        if not isinstance(self._outcome, Report):
            log.error("Timeframe %d: %s ...Dropping Timeframe...", timing.tf_counter, self._outcome)
            raise Drop(str(self._outcome), stand_in=outputs)
        self._log(self._outcome)
        seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
        log.info("GPU Reconstruction time for this TF %.4g s (cpu), %.4g s (wall)", *seconds)
        return outputs

    def _take_conditions(self, timing: Timing) -> None:
        if (given := self._source.at(timing)) is self._given:
            return
        field = field_for_tracking(given.field, self._configured_bz, self._settings.has_uniform_field)
        if (tuning := self._settings.tuning(field.central)) != self._tracker.tuning:
            self._tracker = Tracker(self._backend, tuning)
        self._tracker.set_conditions(replace(given, field=field))
        self._given, self._bz, drift = given, field.central, given.drift
        self._setup = np.array([(self._bz, drift.velocity, drift.offset, given.correction is not None)], TRACK_SETUP)

    def _track_given(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            native = cluster_input(inputs)
            labels = cluster_labels(inputs, len(native.clusters)) if self._context.use_mc else None
            log.info("Event has %d TPC Clusters, 0 TRD Tracklets", len(native.clusters))
            outputs = self._backend.pool.run(partial(self._sort_and_track, timing, native), 0)
            self._context.note_counts({"TPC clusters": len(native.clusters)})
            if labels is None or not self._context.is_consumed("tpc_track_labels"):
                return outputs
            return {**outputs, "tpc_track_labels": label_tracks(self._tracks, labels)}

    def _sort_and_track(self, timing: Timing, native: NativeClusters) -> Arrays:
        with in_order(self._backend, native) as ordered:
            outputs = self._track(timing, ordered.clusters)
            ordered.renumber(self._tracks)
        return outputs

    def _track(self, timing: Timing, clusters: ClustersByRow) -> Arrays:
        try:
            if not isinstance(self._outcome, str):
                self._tracks, self._outcome = self._tracker.track(clusters, self._take_memory)
        except RefusedTimeframeError as error:
            comes_again = self._decoder and self._backend.pool.limit and isinstance(clusters.clusters, Array)
            if comes_again or not self._settings.drops_failed_timeframes:
                raise
            self._tracks, self._outcome = TpcTracks(), str(error)
        outputs = track_outputs(self._tracks, clusters.counts, self._setup)
        if not self._encoder:
            return outputs
        clusters = replace(clusters, conditions=self._steering.for_encoding(timing, clusters.conditions, self._bz))
        return {**outputs, **self._encoder.behind_tracker(timing, clusters, self._tracks)}

    def _log(self, report: Report) -> None:
        counts = "".join(f"; {number} {what}" for what, number in report.counts.items())
        sizes = report.tracks, report.attached, report.clusters
        log.info("Output Tracks: %d (%d / %d clusters (attached / total))%s", *sizes, counts)
        log.info("found %d track(s)", report.tracks)
        stages = ", ".join(f"{name} {time:.2f}" for name, time in report.milliseconds.items())
        sliced = f" in {report.slices} slices of time" * (report.slices > 1)
        log.info("TPC tracking completed%s in: %.2f ms (%s)", sliced, sum(report.milliseconds.values()), stages)
        self._context.note_counts({"TPC tracks": report.tracks})
        self._context.note_stage_times({f"TPC {name}": time for name, time in report.milliseconds.items()})
