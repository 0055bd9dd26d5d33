"""tpc-native-clusters.root: decoded clusters in either layout, with the tracks through them if they are known."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.host_memory import TakeMemory
from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.labels import ClusterLabels
from o2flow.io.numbers import converted
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.long_lists import LongListReader
from o2flow.io.root.reading import find_branch
from o2flow.io.root.tree_file import TreeFile, timing_branches
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.threads import copy_in_parts
from o2flow.tpc.clusters import CLUSTER, TRACK_COLUMNS, NativeClusters, Tracks, message_size, record_of
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.header import check_size
from o2flow.tpc.files.cluster_labels import NO_LABELS, O2_LABEL_BRANCH, LabelReader, label_columns, o2_label_branches
from o2flow.tpc.files.sector_branches import O2_BRANCH_NAME, find_message_branches, join_messages, sector_branches
from o2flow.tpc.geometry import ROWS

CLUSTER_FILE_NAME = "tpc-native-clusters.root"
CLUSTER_FORMAT = Format("tpc-clusters", 1, also_read=(2,))
O2_CLUSTER_FORMAT = Format(CLUSTER_FORMAT.name, 2)

_COUNTS = "TPCRow_count"
_COLUMNS = {f"TPCCluster_{field}": field for field in CLUSTER.names or ()}
_CONDITIONS = {"solenoidBz": np.float32, "maxTimeBin": np.int32}
# By the field of Tracks.
_TRACKS = {"q2pt": "TPCTrack_q2pt", "lengths": "TPCTrack_nClusters", "clusters": "TPCTrack_clusters"}
_LEGS = "TPCTrack_legs"
_host_bytes: TakeMemory = partial(np.empty, dtype=np.uint8)  # type: ignore[assignment]


class ClusterFile(TreeFile):
    def __init__(
        self,
        path: str | Path,
        tree_name: str = "tpcrec",
        branch_name: str | None = None,
        label_branch: str | None = None,
    ) -> None:
        """The names of branches are for O2's layout."""
        self._branch_name, self._label_branch = branch_name, label_branch or O2_LABEL_BRANCH
        super().__init__(path, CLUSTER_FORMAT, tree_name)

    def _find_branches(self, tree: Any) -> None:
        self.has_tracks = bool(tree.keys(filter_name="TPCTrack_*"))
        has_columns = not self._branch_name and bool(tree.keys(filter_name=[_COUNTS, *_COLUMNS]))
        o2_name = self._branch_name or O2_BRANCH_NAME
        self._messages = [] if has_columns else find_message_branches(tree, o2_name)
        if not has_columns and not self._messages:
            ours = "" if self._branch_name else f"{_COUNTS!r}, "
            raise FormatError(f"its tree {tree.name!r} has no branch {ours}{o2_name!r} or '{o2_name}_<sector>'")
        required = [*((_COUNTS, *_COLUMNS) if has_columns else ()), *(_TRACKS.values() if self.has_tracks else ())]
        optional = [name for name in (*_CONDITIONS, _LEGS) if name in tree]
        self._branches = {name: LongListReader(find_branch(tree, name)) for name in required + optional}
        self._labels = LabelReader(tree, self._label_branch)
        self.has_labels = bool(self._labels)

    def read(self, entry: int, take_memory: TakeMemory = _host_bytes) -> tuple[NativeClusters, Tracks]:
        """In the order in which they are stored, which need not be sorted within rows."""
        with self._reading(entry):
            join = partial(join_messages, self._messages) if self._messages else self._join_columns
            message = join(entry, take_memory)
            native = NativeClusters(message, self._read_conditions(entry))
            tracks = self._read_tracks(entry) if self.has_tracks else Tracks()
            tracks.check(len(native.clusters))
            return native, tracks

    def read_counts(self, entry: int) -> NDArray[np.uint32]:
        """Per row. Of plain columns, the clusters are not read."""
        with self._reading(entry):
            if self._messages:
                return sum((branch.read(entry)[0] for branch in self._messages), np.zeros(ROWS, np.uint32))
            counts = self._column(_COUNTS, entry, np.uint32)
            if len(counts) != ROWS:
                raise FormatError(f"{_COUNTS} has {len(counts)} values, but the TPC has {ROWS} rows")
            check_size(int(counts.sum()))
            return counts

    def read_labels(self, entry: int, row_counts: NDArray[Any] | None = None) -> ClusterLabels:
        """In the order of the clusters. Without their counts, those are read."""
        row_counts = self.read_counts(entry) if row_counts is None else row_counts
        with self._reading(entry):
            if not self.has_labels:
                raise FormatError(f"it has no MC labels (branch {self._label_branch!r})")
            return self._labels.read(entry, row_counts)

    def _column(self, name: str, entry: int, dtype: DTypeLike) -> NDArray[Any]:
        return converted(name, self._branches[name][entry].ravel(), dtype)

    def _read_conditions(self, entry: int) -> Conditions:
        bz, max_time_bin = (
            self._column(name, entry, dtype).item() if name in self._branches else NOT_RECORDED
            for name, dtype in _CONDITIONS.items()
        )
        return Conditions(bz, int(max_time_bin))

    def _join_columns(self, entry: int, take_memory: TakeMemory) -> NDArray[np.uint8]:
        total = int((counts := self.read_counts(entry)).sum())

        def column(name: str) -> NDArray[Any]:
            values = self._column(name, entry, CLUSTER[_COLUMNS[name]].newbyteorder(">"))
            if len(values) != total:
                raise FormatError(f"{name} has {len(values)} values, but {_COUNTS} adds up to {total}")
            return values

        with ThreadPoolExecutor(len(_COLUMNS)) as readers:
            columns = dict(zip(_COLUMNS.values(), readers.map(column, _COLUMNS), strict=True))
        native = NativeClusters(take_memory(message_size(total)))  # Only now: damaged counts could ask for gigabytes.
        native.counts[:] = counts
        copy_in_parts(*((native.clusters[field], values) for field, values in columns.items()))
        return native.message

    def _read_tracks(self, entry: int) -> Tracks:
        columns = {field: self._column(name, entry, TRACK_COLUMNS[field]) for field, name in _TRACKS.items()}
        if _LEGS in self._branches:
            return Tracks(**columns, legs=self._column(_LEGS, entry, np.uint8))
        return Tracks(**columns, legs=np.zeros(len(columns["clusters"]), np.uint8))


class ClusterWriter(RootWriter):
    def __init__(
        self,
        path: Path,
        tree_name: str = "tpcrec",
        with_tracks: bool = False,
        provenance: Provenance = VERSION_ONLY,
        layout: RootLayout = RootLayout.COLUMNS,
        with_labels: bool = False,
    ) -> None:
        super().__init__(path, O2_CLUSTER_FORMAT if layout == RootLayout.O2 else CLUSTER_FORMAT, provenance)
        self._tree_name, self._with_tracks, self._with_labels = tree_name, with_tracks, with_labels
        self._cluster_branches = _o2_branches if layout == RootLayout.O2 else _column_branches
        blank = NativeClusters.with_counts(np.zeros(ROWS, np.uint32), Conditions())
        self.declare(tree_name, self._entry(Timing(0), blank, Tracks(), NO_LABELS if with_labels else None))

    def write(
        self, timing: Timing, native: NativeClusters, tracks: Tracks | None = None, labels: ClusterLabels | None = None
    ) -> None:
        """Labels must be given just if the file is to have them."""
        labelled, due = (labels and len(labels.first) - 1), len(native.clusters) if self._with_labels else None
        if labelled != due:
            raise UserError(
                f"cannot write {self._path}: {labelled or 0} clusters have MC labels, and {due or 0} should"
            )
        self.extend(self._tree_name, self._entry(timing, native, tracks or Tracks(), labels))

    def _entry(self, timing: Timing, native: NativeClusters, tracks: Tracks, labels: ClusterLabels | None) -> Branches:
        conditions = record_of(native.conditions)
        branches = {
            **timing_branches(timing.tf_counter, timing.first_orbit, timing.run_number),
            **{name: conditions[name].copy() for name in _CONDITIONS},
            **self._cluster_branches(native, labels),
        }
        if not self._with_tracks:
            return branches
        return branches | {
            "TPCTrack": Lists([len(tracks.lengths)], {"q2pt": tracks.q2pt, "nClusters": tracks.lengths}),
            _TRACKS["clusters"]: Lists([len(tracks.clusters)], tracks.clusters),
            _LEGS: Lists([len(tracks.legs)], tracks.legs),
        }


def _column_branches(native: NativeClusters, labels: ClusterLabels | None) -> Branches:
    counts, listed = label_columns(labels) if labels else ({}, {})
    columns = {field: native.clusters[field] for field in _COLUMNS.values()} | counts
    return {"TPCRow": Lists([ROWS], {"count": native.counts}), "TPCCluster": Lists.of(columns), **listed}


def _o2_branches(native: NativeClusters, labels: ClusterLabels | None) -> Branches:
    listed = o2_label_branches(labels, native.counts) if labels else {}
    return {"nTPCCluster": np.array([len(native.clusters)], np.int32), **sector_branches(native), **listed}
