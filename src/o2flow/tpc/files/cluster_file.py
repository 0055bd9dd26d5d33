"""tpc-native-clusters.root: decoded clusters in either layout, with the tracks through them if they are known."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.numbers import converted
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.vector_reader import ListReader
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.tpc.clusters import CLUSTER, TRACK_COLUMNS, NativeClusters, Tracks, record_of
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.header import check_size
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


class ClusterFile(TreeFile):
    def __init__(self, path: str | Path, tree_name: str = "tpcrec", branch_name: str | None = None) -> None:
        """`branch_name` is for O2's layout."""
        self._branch_name = branch_name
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
        self._branches = {name: ListReader(find_branch(tree, name)) for name in required + optional}

    def read(self, entry: int) -> tuple[NativeClusters, Tracks]:
        with self._reading(entry):
            message = join_messages(self._messages, entry) if self._messages else self._join_columns(entry)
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

    def _column(self, name: str, entry: int, dtype: DTypeLike) -> NDArray[Any]:
        return converted(name, self._branches[name][entry].ravel(), dtype)

    def _read_conditions(self, entry: int) -> Conditions:
        bz, max_time_bin = (
            self._column(name, entry, dtype).item() if name in self._branches else NOT_RECORDED
            for name, dtype in _CONDITIONS.items()
        )
        return Conditions(bz, int(max_time_bin))

    def _join_columns(self, entry: int) -> NDArray[np.uint8]:
        counts = self.read_counts(entry)
        native, total = None, int(counts.sum())
        for name, field in _COLUMNS.items():
            values = self._column(name, entry, CLUSTER[field])
            if len(values) != total:
                raise FormatError(f"{name} has {len(values)} values, but {_COUNTS} adds up to {total}")
            # Only now, since damaged counts could ask for gigabytes.
            native = native or NativeClusters.with_counts(counts, Conditions())
            native.clusters[field] = values
        assert native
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
    ) -> None:
        super().__init__(path, O2_CLUSTER_FORMAT if layout == RootLayout.O2 else CLUSTER_FORMAT, provenance)
        self._tree_name, self._with_tracks = tree_name, with_tracks
        self._cluster_branches = _o2_branches if layout == RootLayout.O2 else _column_branches
        blank = NativeClusters.with_counts(np.zeros(ROWS, np.uint32), Conditions())
        self.declare(tree_name, self._entry(Timing(0), blank, Tracks()))

    def write(self, timing: Timing, native: NativeClusters, tracks: Tracks | None = None) -> None:
        self.extend(self._tree_name, self._entry(timing, native, tracks or Tracks()))

    def _entry(self, timing: Timing, native: NativeClusters, tracks: Tracks) -> Branches:
        conditions = record_of(native.conditions)
        branches = {
            "tfCounter": np.array([timing.tf_counter], np.uint32),
            "firstTForbit": np.array([timing.first_orbit], np.uint32),
            "runNumber": np.array([timing.run_number], np.uint32),
            **{name: conditions[name].copy() for name in _CONDITIONS},
            **self._cluster_branches(native),
        }
        if not self._with_tracks:
            return branches
        return branches | {
            "TPCTrack": Lists([len(tracks.lengths)], {"q2pt": tracks.q2pt, "nClusters": tracks.lengths}),
            _TRACKS["clusters"]: Lists([len(tracks.clusters)], tracks.clusters),
            _LEGS: Lists([len(tracks.legs)], tracks.legs),
        }


def _column_branches(native: NativeClusters) -> Branches:
    columns = {field: native.clusters[field] for field in _COLUMNS.values()}
    return {"TPCRow": Lists([ROWS], {"count": native.counts}), "TPCCluster": Lists([len(native.clusters)], columns)}


def _o2_branches(native: NativeClusters) -> Branches:
    return {"nTPCCluster": np.array([len(native.clusters)], np.int32), **sector_branches(native)}
