"""o2clus_its.root: O2's file, and o2flow's, which has the same leaf names as plain branches.

With staggered readout, each layer has branches of its own, whose names end in _0 to _6. In o2flow's files the layers'
patterns follow each other in one branch, since only the cluster dictionary could tell where they part.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_list_branch, view_list
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.writer import Compression, Lists, RootWriter
from o2flow.its.files.collections import FRAME_MEMBERS, RAW_BYTES, Collection, as_lists, layer_suffixes
from o2flow.its.labels import ClusterLabels, encode_labels, parse_labels
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters
from o2flow.its.staggered import join_frames, join_labels, labels_of, split_layers
from o2flow.messages.table import Table

CLUSTER_FILE_NAME = "o2clus_its.root"
CLUSTER_FORMAT = Format("its-clusters", 1)

_TREE = "o2sim"
_CLUSTERS, _FRAMES, _PATTERNS, _LABELS = "ITSClusterComp", "ITSClustersROF", "ITSClusterPatt", "ITSClusterMCTruth"
_CLUSTER_MEMBERS = {"data": ("mData", "u4"), "chip": ("mChipID", "u2")}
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
        self._patterns = [find_list_branch(tree, _PATTERNS + suffix, "u1") for suffix in streams]
        has_labels = any(_LABELS + suffix in tree for suffix in suffixes)
        self._labels = [find_branch(tree, _LABELS + suffix) for suffix in suffixes if has_labels]

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    def read(self, entry: int) -> Clusters:
        with self._reading(entry):
            compact = [part.read(entry, partial(Table.empty, dtype=COMPACT_CLUSTER)) for part in self._clusters]
            patterns = np.concatenate([view_list(branch, entry) for branch in self._patterns], dtype=np.uint8)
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

    def _read_labels(self, part: int, entry: int, cluster_count: int | None) -> ClusterLabels:
        labels = parse_labels(view_list(self._labels[part], entry, RAW_BYTES).data)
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
    ) -> None:
        super().__init__(Path(path), CLUSTER_FORMAT, provenance, compression)
        self._tree_name = tree_name
        self._names: list[str] = []

    def write(self, clusters: Clusters, labels: ClusterLabels | None = None) -> None:
        branches = _branches(clusters, labels)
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
                self.declare(self._tree_name, _branches(_NO_CLUSTERS, None), separator=".")
        finally:
            super().close()


def _branches(clusters: Clusters, labels: ClusterLabels | None) -> dict[str, Lists]:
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


def _byte_list(values: NDArray[np.uint8]) -> Lists:
    return Lists([len(values)], values)
