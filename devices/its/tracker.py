"""its-tracker and its-gpu-tracker: clusters in, tracks and vertices out. The planner may add the later stages."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from o2flow.barrel.frame_times import frame_bias
from o2flow.barrel.hosted import ChainedTracker
from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import HostBuffer
from o2flow.compute.overlap import Finish
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.devices.barrel.chain_outputs import ChainOutputs
from o2flow.devices.barrel.vertexing_specs import stage_settings, steps_of
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.common.overlap_log import log_overlap
from o2flow.devices.its.cluster_messages import clusters_of
from o2flow.devices.its.conditions import CONDITION_PARSERS
from o2flow.devices.its.health_log import HealthLog
from o2flow.devices.its.specs import RECONSTRUCTION, tracker_settings
from o2flow.devices.its.tracker_log import log_conditions, log_start, log_timeframe
from o2flow.devices.tpc import specs as tpc
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Drop, OverlappingProcessor
from o2flow.framework.log import log
from o2flow.io.labels import ClusterLabels
from o2flow.its.frames import Readout
from o2flow.its.labels import label_tracks, label_vertices
from o2flow.its.records import (
    CONTRIBUTOR,
    Clusters,
    Conditions,
    FrameFlag,
    Records,
    empty_reconstruction,
)
from o2flow.its.report import STAGES
from o2flow.its.results import shares_clusters, vertexing_modes
from o2flow.its.staggered import layer_firsts
from o2flow.its.tracker import Tracker, open_tracker_backend, overlapping_trackers
from o2flow.messages.headers import Timing

_FROM_TRACKS = {"tracks", "track_clusters", "shares_clusters"}
_FROM_LABELS = {"labels", "labelled_layers", "vertex_labels", "vertex_purities"}


class TrackerDevice(OverlappingProcessor):
    def __init__(self, context: Context, backend: Backend | None = None) -> None:
        """A device that hosts this one lends it its back end, and so its pool and its streams."""
        self._settings = settings = tracker_settings(context.options, context.key_values)
        host = context.spec.name if backend else None
        backend = backend or open_tracker_backend(BACKENDS[context.options["gpu-device"]], settings, context.lane)
        log_start(settings, backend, host)
        kind: Callable[..., Tracker] = Tracker
        self._chain: ChainOutputs | None = None
        if steps := steps_of(context.spec):
            following = stage_settings(steps, context.options, context.key_values)
            kind, self._chain = (
                partial(ChainedTracker, following=following),
                ChainOutputs(context, following, "in this process"),
            )
        self._consumed = {spec.binding for spec in RECONSTRUCTION if context.is_consumed(spec.binding)}
        self._trackers = overlapping_trackers(backend, settings, context.may_overlap and not host, kind)
        log_overlap(self._trackers)
        # A timeframe has one output memory, and the TPC's outputs are larger.
        has_tpc = tpc.decodes(context.options) or tpc.tracks(context.spec)
        self._output_memory = HostBuffer().take if has_tpc else context.output_memory
        self._note_stage_times, self._note_counts = context.note_stage_times, context.note_counts
        self._conditions: dict[str, Any] = {}
        self._has_new_conditions = False
        self._health = HealthLog(settings)
        self._timeframes = self._dropped = 0

    def update_condition(self, binding: str, content: bytes) -> None:
        self._conditions[binding] = CONDITION_PARSERS[binding](content)
        self._has_new_conditions = True

    def drop_condition(self, binding: str) -> None:
        del self._conditions[binding]
        self._has_new_conditions = True

    def has_room(self) -> bool:
        return self._trackers.has_room()

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        if self._has_new_conditions:
            conditions = Conditions(**self._conditions)
            log_conditions(conditions, self._settings)
            self._readout = Readout(self._settings.readout_keys, conditions.alpide_param or {})
            if self._chain:
                self._chain.take_field(conditions.bz)
            self._trackers.set_up(lambda tracker: tracker.set_conditions(conditions))
            self._has_new_conditions = False
        with naming_timeframe(timing):
            clusters = clusters_of(inputs)
            if "labels" in inputs and len(inputs.get("first_label", ())) != len(inputs["compact"]) + 1:
                raise UserError("ITS/CLUSTERSMCTR/1 must give the first label of each cluster, and the end")
        log.info("ITSTracker pulled %d clusters, %d RO frames", len(clusters.compact), len(clusters.frames))
        with naming_timeframe(timing):
            finish = self._trackers.start(partial(self._start_job, clusters, "labels" in inputs, timing.first_orbit))
        return partial(self._complete, timing, inputs, finish)

    def _start_job(self, clusters: Clusters, has_labels: bool, first_orbit: int, tracker: Tracker) -> Finish[Any]:
        if self._chain and isinstance(tracker, ChainedTracker):
            return tracker.start_chain(clusters, has_labels, first_orbit, self._chain.wanted, self._wants(has_labels))
        return tracker.start(clusters, has_labels, first_orbit)

    def _wants(self, has_labels: bool) -> bool:
        """Whether a consumer needs the tracks on the host."""
        return bool(self._consumed & (_FROM_TRACKS | _FROM_LABELS if has_labels else _FROM_TRACKS))

    def _complete(self, timing: Timing, inputs: Arrays, finish: Finish[Any]) -> Arrays:
        self._timeframes += 1
        with naming_timeframe(timing):
            try:
                result, report, *products = finish(self._output_memory)
            except RefusedTimeframeError as error:
                if not self._settings.drops_failed_timeframes:
                    raise
                why_dropped = str(error)
            else:
                self._note_stage_times(dict.fromkeys(STAGES, 0.0) | report.milliseconds)
                log_timeframe(timing.tf_counter, report, self._settings, self._trackers)
                self._health.add(timing.tf_counter, report)
                flagged = {"frame_flags": report.frame_flags, "vertex_is_upc": report.vertex_is_upc}
                if report.frame_length:
                    flagged["frame_length"] = np.array([report.frame_length.bc], np.int32)
                    flagged["frame_bias"] = np.array([frame_bias(self._readout, report.frame_length.bc)], np.int32)
                outputs = self._annotated(vars(result) | flagged, inputs, report.contributors)
                if self._chain:
                    outputs |= self._chain.of(products[0], self._conditions["bz"], report.frame_flags)
                return outputs
        raise self._drop(timing, inputs, why_dropped)

    def _drop(self, timing: Timing, inputs: Arrays, why: str) -> Drop:
        self._dropped += 1
        log.error("Timeframe %d: %s ...Dropping Timeframe... (%d so far)", timing.tf_counter, why, self._dropped)
        outputs = vars(empty_reconstruction(inputs["frames"], len(self._settings.detector.layers)))
        outputs["frame_flags"] = np.full(len(inputs["frames"]), FrameFlag.DROPPED, np.uint8)
        further = self._chain.stand_in(timing, self._conditions["bz"]) if self._chain else {}
        return Drop(why, stand_in=self._annotated(outputs, inputs, np.zeros(0, CONTRIBUTOR)) | further)

    def _annotated(self, outputs: dict[str, Records], inputs: Arrays, contributors: Records) -> dict[str, Any]:
        tracks, vertices = int(outputs["track_frames"]["count"].sum()), len(outputs["vertices"])
        log.info("ITSTracker pushed %d tracks and %d vertices", tracks, vertices)
        self._note_counts({"ITS clusters": len(inputs["compact"]), "ITS tracks": tracks, "ITS vertices": vertices})
        outputs["bz"] = np.array([self._conditions["bz"]], np.float32)
        outputs["vertexing_modes"] = vertexing_modes(self._settings, outputs["vertex_frames"], outputs["frame_flags"])
        if "layer_starts" in inputs:
            outputs["layer_firsts"] = layer_firsts(inputs["compact"]["chip"])
        elif "event_frames" in inputs:
            outputs["event_frames"] = inputs["event_frames"].copy()
        if not self._wants("labels" in inputs):  # They may be a sample.
            return {name: value for name, value in outputs.items() if name not in _FROM_TRACKS}
        if self._settings.shares_clusters:
            outputs["shares_clusters"] = shares_clusters(outputs["track_clusters"])
        if "labels" in inputs:
            labels = ClusterLabels(inputs["first_label"], inputs["labels"])
            outputs["labels"], outputs["labelled_layers"] = label_tracks(outputs["track_clusters"], labels)
            outputs["vertex_labels"], outputs["vertex_purities"] = label_vertices(
                len(outputs["vertices"]), contributors["vertex"], contributors["cluster"], labels
            )
        return outputs

    def finish(self) -> None:
        if self._dropped:
            log.warning("ITSTracker has dropped %d of %d timeframes", self._dropped, self._timeframes)
        self._health.finish()
        if self._chain:
            self._chain.finish()
