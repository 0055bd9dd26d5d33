"""The MC labels in tpc-native-clusters.root, in either layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.labels import ClusterLabels, join_labels, label_view
from o2flow.io.numbers import converted
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.label_branch import LabelBranch
from o2flow.io.root.reading import find_branch
from o2flow.io.root.vector_reader import ListReader
from o2flow.io.root.writer import Branches, Lists, Objects
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.geometry import SECTORS

O2_LABEL_BRANCH = "TPCClusterNativeMCTruth"
NO_LABELS = ClusterLabels(np.zeros(1, np.uint32), np.zeros(0, np.uint64))

_COUNTS, _LABELS = "TPCCluster_nLabels", "TPCClusterLabel_mcLabel"


def label_columns(labels: ClusterLabels) -> tuple[dict[str, NDArray[Any]], Branches]:
    """The further column of the clusters, and the list of their labels."""
    counts = converted("a cluster's number of MC labels", np.diff(labels.first), np.uint16)
    return {"nLabels": counts}, {"TPCClusterLabel": Lists.of({"mcLabel": labels.labels})}


def o2_label_branches(labels: ClusterLabels, row_counts: NDArray[Any]) -> Branches:
    starts, branches = starts_of(_per_sector(row_counts)), {}
    for sector in range(SECTORS):
        first = labels.first[starts[sector] : starts[sector + 1] + 1]
        view = label_view(ClusterLabels(first - first[0], labels.labels[first[0] : first[-1]]))
        branches[f"{O2_LABEL_BRANCH}_{sector}"] = Objects("o2::dataformats::IOMCTruthContainerView", [view], O2_CLASSES)
    return branches


def _per_sector(row_counts: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(row_counts.reshape(SECTORS, -1).sum(axis=1))


class LabelReader:
    """It is false for a file without labels. O2's are in one branch for all sectors, or in one for each."""

    def __init__(self, tree: Any, o2_name: str) -> None:
        names = set(tree.keys(recursive=False))
        self._columns = [ListReader(find_branch(tree, name)) for name in (_COUNTS, _LABELS) if _LABELS in names]
        self._whole = LabelBranch(tree, o2_name) if o2_name in names else None
        by_sector = {sector: f"{o2_name}_{sector}" for sector in range(SECTORS)}
        self._sectors = {sector: LabelBranch(tree, name) for sector, name in by_sector.items() if name in names}

    def __bool__(self) -> bool:
        return bool(self._columns or self._whole or self._sectors)

    def read(self, entry: int, row_counts: NDArray[Any]) -> ClusterLabels:
        if self._columns:
            counts, labels = (column[entry] for column in self._columns)
            first = np.append(0, np.cumsum(converted(_COUNTS, counts, np.uint16), dtype=np.int64))
            if len(counts) != row_counts.sum() or first[-1] != len(labels):
                raise FormatError(f"{_COUNTS} does not share out {len(labels)} labels to {row_counts.sum()} clusters")
            return ClusterLabels(first.astype(np.uint32), converted(_LABELS, labels, np.uint64))
        if self._whole:
            return _completed(self._whole.read(entry), int(row_counts.sum()))
        stored = (self._sectors[each].read(entry) if each in self._sectors else NO_LABELS for each in range(SECTORS))
        return join_labels(list(map(_completed, stored, _per_sector(row_counts).tolist())))


def _completed(labels: ClusterLabels, clusters: int) -> ClusterLabels:
    """O2's container ends with the last cluster that has a label."""
    if (missing := clusters + 1 - len(labels.first)) < 0:
        raise FormatError(f"it has MC labels for {len(labels.first) - 1} clusters where there are {clusters}")
    return ClusterLabels(np.pad(labels.first, (0, missing), "edge"), labels.labels)
