"""Brings a timeframe to the QC's collector with all that it can use: conditions, clusters, vertices and V0s."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.barrel.chain import Vertexing, find_vertices
from o2flow.compute.cpu import CpuBackend
from o2flow.devices.its.conditions import CONDITION_PARSERS
from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.its.files.track_file import TrackEntry, read_tracks
from o2flow.its.labels import ClusterLabels
from o2flow.its.records import Clusters
from o2flow.qc.collector import Collector, Detector, check_shapes
from o2flow.qc.filling import Geometry
from o2flow.qc.kinematics import field_of
from o2flow.qc.staves import FIRST_CHIPS, LAYERS
from o2flow.simulation.matching import with_their_clusters
from o2flow.simulation.truth_source import TruthSource
from o2flow.threads import thread_count

_CHECKED_TRACKS = 256

Entries = Iterator[tuple[TrackEntry, Clusters | None, ClusterLabels | None]]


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
        entry: TrackEntry,
        clusters: Clusters | None,
        labels: ClusterLabels | None,
        vertexing: Vertexing | None = None,
    ) -> None:
        """What no other device has found of vertices and V0s is found here, with the default settings."""
        check_shapes(entry)
        if vertexing is None or vertexing.v0s is None:
            try:
                own = self._find_vertices(entry)
            except UserError as error:  # The rest of the QC may show what is wrong with such tracks.
                log.warning("The QC finds no vertices and V0s in timeframe %d: %s", entry.tf_counter, error)
            else:
                vertexing = own if vertexing is None else replace(vertexing, v0s=own.v0s)
        self.collector.add(entry, clusters, labels, vertexing)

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


def file_entries(
    tracks: Path, truth: TruthSource | None, named: Path | None = None, tree_name: str = "o2sim"
) -> Entries:
    """Clusters that just lie beside the tracks may be others'. Unless the truth needs them, they are then left out."""
    if truth and truth.takes_clusters:
        yield from truth.entries(tracks, named, tree_name)
        return
    done = 0
    try:
        for entry, clusters, _ in with_their_clusters(
            tracks, named, tree_name, takes_clusters=True, needs_labels=False
        ):
            if clusters is not None:
                _check_are_theirs(entry, clusters)
            done += 1
            yield entry, clusters, None
    except UserError as error:
        if named:
            raise
        for number, entry in enumerate(read_tracks(tracks, tree_name, slice(done, None))):
            if not number:
                log.warning("From timeframe %d on, there are no chip maps and residuals: %s", entry.tf_counter, error)
            yield entry, None, None


def _check_are_theirs(entry: TrackEntry, clusters: Clusters) -> None:
    used = entry.reconstruction.track_clusters[:, :LAYERS]
    used = used[:: len(used) // _CHECKED_TRACKS + 1]
    rows, layers = used[used >= 0], np.nonzero(used >= 0)[1]
    chips = clusters.compact["chip"]
    if (rows >= len(chips)).any() or (np.searchsorted(FIRST_CHIPS, chips[rows], "right") - 1 != layers).any():
        raise UserError(f"the tracks of timeframe {entry.tf_counter} were not made from the cluster file's clusters")
