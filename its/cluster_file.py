"""o2clus_its.root: O2's file, and the simulator's, which has the same leaf names as plain branches."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import uproot

from o2flow.errors import FormatError
from o2flow.files.root_file import Format, RootWriter, find_branch, find_list_branch, lists, read_entry
from o2flow.files.tree_file import TreeFile
from o2flow.its.labels import ClusterLabels, encode_labels, parse_labels
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, Records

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
    """Reads one timeframe at a time."""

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
                compact=self._read_records(_CLUSTERS, COMPACT_CLUSTER, entry),
                patterns=np.array(read_entry(self._patterns, entry), np.uint8),
                frames=self._read_records(_FRAMES, FRAME, entry),
            )

    def read_labels(self, entry: int) -> ClusterLabels:
        with self._reading(entry):
            if self._labels is None:
                raise FormatError(f"it has no MC labels (branch {_LABELS!r})")
            labels = parse_labels(read_entry(self._labels, entry, _RAW_BYTES).data)
            cluster_count = len(read_entry(self._branches[_CLUSTERS]["chip"], entry))
            if len(labels.first) - 1 != cluster_count:
                raise FormatError(f"it has {cluster_count} clusters, but MC labels for {len(labels.first) - 1}")
            return labels

    def _read_records(self, collection: str, dtype: np.dtype[Any], entry: int) -> Records:
        columns = {field: read_entry(branch, entry) for field, branch in self._branches[collection].items()}
        lengths = sorted({len(column) for column in columns.values()})
        if len(lengths) > 1:
            raise FormatError(f"the branches of {collection} disagree on their length: {lengths}")
        records = np.empty(lengths[0], dtype)
        for field, column in columns.items():
            records[field] = column
        return records


class ClusterWriter:
    """Writes one entry per call. Either all entries have labels, or none."""

    def __init__(self, path: str | Path) -> None:
        self._file = RootWriter(Path(path), CLUSTER_FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, clusters: Clusters, labels: ClusterLabels | None = None) -> None:
        branches = {
            _CLUSTERS: _collection(_CLUSTERS, clusters.compact),
            _FRAMES: _collection(_FRAMES, clusters.frames),
            _PATTERNS: lists([len(clusters.patterns)], clusters.patterns),
        }
        if labels is not None:
            encoded = np.frombuffer(encode_labels(labels), np.uint8)
            branches[_LABELS] = lists([len(encoded)], encoded)
        self._file.extend(_TREE, branches, separator=".")


def _collection(name: str, records: Records) -> Any:
    columns = {member: records[field].astype(dtype) for field, (member, dtype) in _MEMBERS[name].items()}
    return lists([len(records)], columns)
