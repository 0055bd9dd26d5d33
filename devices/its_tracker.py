"""its-tracker and its-gpu-tracker: clusters in, tracks and vertices out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.gpu import GpuChoice
from o2flow.devices.backend_option import BACKENDS
from o2flow.devices.its_specs import tracker_settings
from o2flow.devices.layouts import check_layouts
from o2flow.devices.timeframe_errors import naming_timeframe
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.its.condition_files import parse_dictionary, parse_field, parse_geometry
from o2flow.its.labels import ClusterLabels, label_tracks
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, Conditions, Reconstruction
from o2flow.its.tracker import Tracker
from o2flow.messages.headers import Timing

# By binding, which is also the field of Conditions.
CONDITION_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "bz": parse_field,
    "chips": parse_geometry,
    "dictionary": parse_dictionary,
}
_LAYOUTS = {
    "compact": COMPACT_CLUSTER,
    "patterns": np.dtype("u1"),
    "frames": FRAME,
    "labels": np.dtype("u8"),
    "first_label": np.dtype("u4"),
}


class TrackerDevice(Processor):
    def __init__(self, context: Context, backend: Backend | None = None) -> None:
        """A device that hosts this one lends it its back end."""
        settings = tracker_settings(context.options, context.key_values)
        backend = backend or open_backend(
            BACKENDS[context.options["gpu-device"]], settings.threads, settings.memory_limit, GpuChoice(context.lane)
        )
        log.info("ITSTracker runs in %s mode on %s", settings.mode, backend.description)
        if backend.kind == "GPU" and settings.threads > 1:
            log.info("nThreads has no effect on a GPU")
        self._tracker = Tracker(backend, settings)
        self._conditions: dict[str, Any] = {}
        self._has_new_conditions = False

    def update_condition(self, binding: str, content: bytes) -> None:
        self._conditions[binding] = CONDITION_PARSERS[binding](content)
        self._has_new_conditions = True

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        if self._has_new_conditions:
            self._tracker.set_conditions(Conditions(**self._conditions))
            self._has_new_conditions = False
        with naming_timeframe(timing):
            check_layouts(inputs, _LAYOUTS)
            if "labels" in inputs and len(inputs.get("first_label", ())) != len(inputs["compact"]) + 1:
                raise UserError("ITS/CLUSTERSMCTR/1 must give the first label of each cluster, and the end")
        result = self._reconstruct(timing, Clusters(inputs["compact"], inputs["patterns"], inputs["frames"]))
        if "labels" not in inputs:
            return vars(result)
        labels = ClusterLabels(inputs["first_label"], inputs["labels"])
        return vars(result) | {"labels": label_tracks(result.track_clusters, labels)}

    def _reconstruct(self, timing: Timing, clusters: Clusters) -> Reconstruction:
        log.info("ITSTracker pulled %d clusters, %d RO frames", len(clusters.compact), len(clusters.frames))
        with naming_timeframe(timing):
            result, report = self._tracker.run(clusters)
        for line in report.lines():
            log.info("%s", line)
        for line in report.warnings():
            log.warning("Timeframe %d: %s", timing.tf_counter, line)
        log.info("ITSTracker pushed %d tracks and %d vertices", len(result.tracks), len(result.vertices))
        return result
