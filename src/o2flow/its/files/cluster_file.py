"""o2clus_its.root: in O2's classes, or with the same leaf names as plain branches.

With staggered readout, each layer has branches of its own, whose names end in _0 to _6. As columns, the layers'
patterns follow each other in one branch, since only the cluster dictionary can tell where they part.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.labels import LABEL_CONTAINER, ClusterLabels, encode_labels, join_labels, label_container, parse_labels
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_list_branch, raw_bytes
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.vector_reader import ListReader
from o2flow.io.root.writer import Branches, Compression, Lists, Objects, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.its import event_frames
from o2flow.its.files.collections import (
    EVENT_MEMBERS,
    FRAME_MEMBERS,
    Collection,
    EventFrames,
    as_lists,
    as_vector,
    event_vector,
    frame_vector,
    layer_suffixes,
    members_of,
    number_vector,
)
from o2flow.its.framing import check_ranges
from o2flow.its.layer_patterns import clusters_by_layer
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, Records
from o2flow.its.staggered import join_frames, labels_of, split_layers
from o2flow.messages.table import Table

CLUSTER_FILE_NAME = "o2clus_its.root"
CLUSTER_FORMAT, O2_CLUSTER_FORMAT = Format("its-clusters", 1, also_read=(2,)), Format("its-clusters", 2)

_TREE = "o2sim"
_CLUSTERS, _FRAMES, _PATTERNS, _LABELS = "ITSClusterComp", "ITSClustersROF", "ITSClusterPatt", "ITSClusterMCTruth"
_EVENTS = "ITSClustersMC2ROF"
_CLUSTER = "o2::itsmft::CompClusterExt"
_CLUSTER_MEMBERS = members_of(_CLUSTER, data="mData", chip="mChipID")
_NO_CLUSTERS = Clusters(Table.empty(0, COMPACT_CLUSTER), np.zeros(0, np.uint8), np.zeros(0, FRAME))


class ClusterFile(TreeFile):
    """Reads timeframe by timeframe, from any number of threads. Staggered layers come one after the other."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, CLUSTER_FORMAT, _TREE)

    def _find_branches(self, tree: Any) -> None:
        suffixes = layer_suffixes(tree, _FRAMES)
        self._clusters = [Collection(tree, _CLUSTERS + suffix, _CLUSTER_MEMBERS) for suffix in suffixes]
        self._frames = [Collection(tree, _FRAMES + suffix, FRAME_MEMBERS) for suffix in suffixes]
        streams = [""] if _PATTERNS in tree else suffixes
        self._patterns = [ListReader(find_list_branch(tree, _PATTERNS + suffix, "u1")) for suffix in streams]
        has_labels = any(_LABELS + suffix in tree for suffix in suffixes)
        self._labels = [
            ListReader(find_branch(tree, _LABELS + suffix), raw_bytes()) for suffix in suffixes if has_labels
        ]
        self._events = EventFrames(tree, _EVENTS)

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    def read(self, entry: int) -> Clusters:
        with self._reading(entry):
            compact = [part.read(entry, partial(Table.empty, dtype=COMPACT_CLUSTER)) for part in self._clusters]
            patterns = np.concatenate([stream[entry] for stream in self._patterns], dtype=np.uint8)
            frames = [part.read(entry, partial(np.empty, dtype=FRAME)) for part in self._frames]
            if len(compact) == 1:
                return Clusters(compact[0], patterns, frames[0])
            return Clusters(Table.joined(compact), patterns, *join_frames(frames, list(map(len, compact))))

    def read_labels(self, entry: int, cluster_count: int | None = None) -> ClusterLabels:
        """Without the number of the entry's clusters, they are read and counted."""
        with self._reading(entry):
            if not self._labels:
                raise FormatError(f"it has no MC labels (branch {_LABELS!r})")
            if len(self._labels) == 1:
                return self._read_labels(0, entry, cluster_count)
            return join_labels([self._read_labels(layer, entry, None) for layer in range(len(self._labels))])

    def read_event_frames(self, entry: int) -> Records | None:
        with self._reading(entry):
            return self._events.read(entry)

    def _read_labels(self, part: int, entry: int, cluster_count: int | None) -> ClusterLabels:
        labels = parse_labels(self._labels[part][entry].data)
        if cluster_count is None:
            cluster_count = self._clusters[part].length(entry, "chip")
        if (labelled := len(labels.first) - 1) != cluster_count:
            raise FormatError(f"{self._clusters[part].name} has {cluster_count} clusters, but MC labels for {labelled}")
        return labels


class ClusterWriter(RootWriter):
    """Writes one entry per call. The first fixes whether there are labels, and whether the layers are staggered."""

    def __init__(
        self,
        path: str | Path,
        compression: Compression = Compression.LZ4,
        provenance: Provenance = VERSION_ONLY,
        tree_name: str = _TREE,
        root_layout: str = RootLayout.COLUMNS,
    ) -> None:
        self._has_classes = RootLayout(root_layout) == RootLayout.O2
        super().__init__(
            Path(path), O2_CLUSTER_FORMAT if self._has_classes else CLUSTER_FORMAT, provenance, compression
        )
        self._tree_name = tree_name
        self._names: list[str] = []

    def write(
        self,
        clusters: Clusters,
        labels: ClusterLabels | None = None,
        events: Records | None = None,
        topologies: Records | None = None,
    ) -> None:
        """`events` are the MC2ROF records. Staggered layers in O2's classes need the dictionary's `topologies`."""
        branches = self._branches(clusters, labels, events, topologies)
        self._names = self._names or list(branches)
        if list(branches) != self._names:
            raise UserError(
                f"cannot write {self._path}: a timeframe differs from the first one "
                "in having MC labels or staggered layers"
            )
        self.extend(self._tree_name, branches, separator=".")

    def close(self) -> None:
        try:
            if not self._names:
                self.declare(self._tree_name, self._branches(_NO_CLUSTERS, None, None, None), separator=".")
        finally:
            super().close()

    def _branches(
        self, clusters: Clusters, labels: ClusterLabels | None, events: Records | None, topologies: Records | None
    ) -> Branches:
        has_events = labels is not None and clusters.layer_starts is None  # O2 gave them up when it began to stagger
        if not self._has_classes:
            given = {_EVENTS: as_lists(events, EVENT_MEMBERS)} if has_events and events is not None else {}
            return _column_branches(clusters, labels) | given
        branches = _class_branches(clusters, labels, topologies)
        if labels and has_events:
            branches[_EVENTS] = event_vector(
                event_frames.of_clusters(clusters.frames, labels) if events is None else events
            )
        return branches


def _column_branches(clusters: Clusters, labels: ClusterLabels | None) -> dict[str, Lists]:
    if clusters.layer_starts is None:
        parts = {"": (clusters.compact, clusters.frames, labels)}
    else:
        layers = split_layers(clusters.compact["chip"], clusters.frames, clusters.layer_starts)
        parts = {
            f"_{layer}": (clusters.compact[rows], frames, labels and labels_of(labels, rows))
            for layer, (rows, frames) in enumerate(layers)
        }
    branches = {_PATTERNS: _byte_list(clusters.patterns)}
    for suffix, (compact, frames, own_labels) in parts.items():
        branches[_CLUSTERS + suffix] = as_lists(compact, _CLUSTER_MEMBERS)
        branches[_FRAMES + suffix] = as_lists(frames, FRAME_MEMBERS)
        if own_labels:
            branches[_LABELS + suffix] = _byte_list(np.frombuffer(encode_labels(own_labels), np.uint8))
    return branches


def _class_branches(clusters: Clusters, labels: ClusterLabels | None, topologies: Records | None) -> dict[str, Any]:
    if clusters.layer_starts is None:
        parts = {"": clusters}
    elif topologies is None:
        raise UserError("O2's classes hold each staggered layer's patterns apart, which takes the cluster dictionary")
    else:
        parts = {f"_{layer}": part for layer, part in enumerate(clusters_by_layer(clusters, topologies))}
    branches: dict[str, Any] = {}
    rows = slice(0, 0)
    for suffix, part in parts.items():
        rows = slice(rows.stop, rows.stop + len(part.compact))
        check_ranges(part.frames, len(part.compact))  # O2 would read past the end
        branches[_CLUSTERS + suffix] = as_vector(_CLUSTER, part.compact, _CLUSTER_MEMBERS)
        branches[_PATTERNS + suffix] = number_vector("unsigned char", part.patterns)
        branches[_FRAMES + suffix] = frame_vector(part.frames)
        if labels:
            container = label_container(labels_of(labels, rows) if suffix else labels)
            branches[_LABELS + suffix] = Objects(LABEL_CONTAINER, [container], O2_CLASSES, is_split=False)
    return branches


def _byte_list(values: NDArray[np.uint8]) -> Lists:
    return Lists([len(values)], values)
