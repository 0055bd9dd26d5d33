"""o2clus_its.root: O2's file, and the simulator's, which has the same leaf names as plain branches."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_list_branch, view_list
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.writer import FAST_COMPRESSION, Lists, RootWriter
from o2flow.its.labels import ClusterLabels, encode_labels, parse_labels
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters
from o2flow.messages.table import Rows, Table

CLUSTER_FILE_NAME = "o2clus_its.root"
CLUSTER_FORMAT = Format("its-clusters", 1)

_TREE = "o2sim"
_CLUSTERS, _FRAMES, _PATTERNS, _LABELS = "ITSClusterComp", "ITSClustersROF", "ITSClusterPatt", "ITSClusterMCTruth"
# Per collection: our field, then O2's member and its stored type.
_MEMBERS = {
    _CLUSTERS: {"data": ("mData", "u4"), "chip": ("mChipID", "u2")},
    _FRAMES: {
        "orbit": ("mBCData.orbit", "u4"),
        "bc": ("mBCData.bc", "u2"),
        "first": ("mROFEntry.mFirstEntry", "i4"),
        "count": ("mROFEntry.mEntries", "i4"),
    },
}
_RAW_BYTES = uproot.AsJagged(uproot.AsDtype("u1"))


class ClusterFile(TreeFile):
    """Reads timeframe by timeframe, from any number of threads."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, CLUSTER_FORMAT, _TREE)

    def _find_branches(self, tree: Any) -> None:
        self._branches = {
            collection: {
                field: find_list_branch(tree, f"{collection}.{member}", dtype)
                for field, (member, dtype) in members.items()
            }
            for collection, members in _MEMBERS.items()
        }
        self._patterns = find_list_branch(tree, _PATTERNS, "u1")
        self._labels = find_branch(tree, _LABELS) if _LABELS in tree else None

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    def read(self, entry: int) -> Clusters:
        with self._reading(entry):
            return Clusters(
                compact=self._read(_CLUSTERS, entry, partial(Table.empty, dtype=COMPACT_CLUSTER)),
                patterns=np.array(view_list(self._patterns, entry), np.uint8),
                frames=self._read(_FRAMES, entry, partial(np.empty, dtype=FRAME)),
            )

    def read_labels(self, entry: int, cluster_count: int | None = None) -> ClusterLabels:
        """Without the number of the entry's clusters, they are read and counted."""
        with self._reading(entry):
            if self._labels is None:
                raise FormatError(f"it has no MC labels (branch {_LABELS!r})")
            labels = parse_labels(view_list(self._labels, entry, _RAW_BYTES).data)
            if cluster_count is None:
                cluster_count = len(view_list(self._branches[_CLUSTERS]["chip"], entry))
            if len(labels.first) - 1 != cluster_count:
                raise FormatError(f"it has {cluster_count} clusters, but MC labels for {len(labels.first) - 1}")
            return labels

    def _read(self, collection: str, entry: int, make_rows: Callable[[int], Any]) -> Any:
        columns = {field: view_list(branch, entry) for field, branch in self._branches[collection].items()}
        lengths = sorted({len(column) for column in columns.values()})
        if len(lengths) > 1:
            raise FormatError(f"the branches of {collection} disagree on their length: {lengths}")
        rows = make_rows(lengths[0])
        for field, column in columns.items():
            rows[field] = column
        return rows


class ClusterWriter(RootWriter):
    """Writes one entry per call. Either all entries have labels, or none."""

    def __init__(
        self, path: str | Path, compression: Any = FAST_COMPRESSION, provenance: Provenance = VERSION_ONLY
    ) -> None:
        super().__init__(Path(path), CLUSTER_FORMAT, provenance, compression)

    def write(self, clusters: Clusters, labels: ClusterLabels | None = None) -> None:
        branches = {
            _CLUSTERS: _collection(_CLUSTERS, clusters.compact),
            _FRAMES: _collection(_FRAMES, clusters.frames),
            _PATTERNS: Lists([len(clusters.patterns)], clusters.patterns),
        }
        if labels is not None:
            encoded = np.frombuffer(encode_labels(labels), np.uint8)
            branches[_LABELS] = Lists([len(encoded)], encoded)
        self.extend(_TREE, branches, separator=".")


def _collection(name: str, records: Rows) -> Lists:
    columns = {member: records[field].astype(dtype, copy=False) for field, (member, dtype) in _MEMBERS[name].items()}
    return Lists([len(records)], columns)
