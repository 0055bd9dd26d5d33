"""Brings a timeframe to the QC's collector with all that it can use: conditions, clusters, vertices and V0s."""

from dataclasses import replace
from typing import Any

from o2flow.barrel.chain import Vertexing, find_vertices
from o2flow.compute.cpu import CpuBackend
from o2flow.devices.its.conditions import CONDITION_PARSERS
from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.io.labels import ClusterLabels
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import Clusters
from o2flow.qc.collector import Collector, Detector, check_shapes
from o2flow.qc.filling import Geometry
from o2flow.qc.kinematics import field_of
from o2flow.threads import thread_count
from o2flow.tpc.files.track_file import TrackEntry as TpcEntry


class Feeder:
    def __init__(self, collector: Collector) -> None:
        self.collector, self._backend = collector, CpuBackend(thread_count())
        self._contents: dict[str, bytes | None] = {}
        self._conditions: dict[str, Any] = {}

    def set_condition(self, binding: str, content: bytes | None) -> None:
        if content is self._contents.get(binding):
            return
        self._contents[binding], self._conditions[binding] = content, content and CONDITION_PARSERS[binding](content)
        known, geometry = self._conditions.get, self.collector.detector.geometry
        if binding in ("chips", "dictionary"):
            chips, dictionary = known("chips"), known("dictionary")
            geometry = None if chips is None or dictionary is None else Geometry(chips, dictionary)
        self.collector.detector = Detector(geometry, known("dead_map"), known("time_dead_map"))

    def add(
        self,
        entry: TrackEntry | None,
        clusters: Clusters | None = None,
        labels: ClusterLabels | None = None,
        vertexing: Vertexing | None = None,
        tpc: TpcEntry | None = None,
    ) -> None:
        """What no other device has found of vertices and V0s is found here, with the default settings."""
        if entry:
            check_shapes(entry)
        if entry and (vertexing is None or vertexing.v0s is None):
            try:
                own = self._find_vertices(entry)
            except UserError as error:  # The rest of the QC may show what is wrong with such tracks.
                log.warning("The QC finds no vertices and V0s in timeframe %d: %s", entry.tf_counter, error)
            else:
                vertexing = own if vertexing is None else replace(vertexing, v0s=own.v0s)
        self.collector.add(entry, clusters, labels, vertexing, tpc)

    def _find_vertices(self, entry: TrackEntry) -> Vertexing:
        length = entry.annotations.frame_length
        return find_vertices(
            self._backend,
            entry.reconstruction,
            field_of(entry) or 0.0,
            first_orbit=entry.first_orbit,
            frame_length=None if length is None else int(length[0]),
            mean_vertex=self._conditions.get("mean_vertex"),
        )
