"""tpc-native-clusters.root: decoded clusters in plain columns, with the tracks through them if they are known."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.numbers import converted
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, read_entry
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.messages.headers import Timing
from o2flow.tpc.clusters import CLUSTER, TRACK_COLUMNS, NativeClusters, Tracks
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.header import check_size
from o2flow.tpc.geometry import ROWS

CLUSTER_FILE_NAME = "tpc-native-clusters.root"
CLUSTER_FORMAT = Format("tpc-clusters", 1)

_COUNTS = "TPCRow_count"
_COLUMNS = {f"TPCCluster_{field}": field for field in CLUSTER.names or ()}
_CONDITIONS = {"solenoidBz": np.float32, "maxTimeBin": np.int32}
# By the field of Tracks.
_TRACKS = {"q2pt": "TPCTrack_q2pt", "lengths": "TPCTrack_nClusters", "clusters": "TPCTrack_clusters"}
_LEGS = "TPCTrack_legs"


class ClusterFile(TreeFile):
    def __init__(self, path: str | Path, tree_name: str = "tpcrec") -> None:
        super().__init__(path, CLUSTER_FORMAT, tree_name)

    def _find_branches(self, tree: Any) -> None:
        self.has_tracks = bool(tree.keys(filter_name="TPCTrack_*"))
        required = [_COUNTS, *_COLUMNS, *(_TRACKS.values() if self.has_tracks else ())]
        optional = [name for name in (*_CONDITIONS, _LEGS) if name in tree]
        self._branches = {name: find_branch(tree, name) for name in required + optional}

    def read(self, entry: int) -> tuple[NativeClusters, Tracks]:
        with self._reading(entry):
            native = self._read_clusters(entry)
            tracks = self._read_tracks(entry) if self.has_tracks else Tracks()
            tracks.check(len(native.clusters))
            return native, tracks

    def read_counts(self, entry: int) -> NDArray[np.uint32]:
        """Per row, without reading the clusters."""
        with self._reading(entry):
            counts = self._column(_COUNTS, entry, np.uint32)
            if len(counts) != ROWS:
                raise FormatError(f"{_COUNTS} has {len(counts)} values, but the TPC has {ROWS} rows")
            check_size(int(counts.sum()))
            return counts

    def _column(self, name: str, entry: int, dtype: DTypeLike) -> NDArray[Any]:
        return converted(name, read_entry(self._branches[name], entry).ravel(), dtype)

    def _read_clusters(self, entry: int) -> NativeClusters:
        counts = self.read_counts(entry)
        bz, max_time_bin = (
            self._column(name, entry, dtype).item() if name in self._branches else NOT_RECORDED
            for name, dtype in _CONDITIONS.items()
        )
        native, total = None, int(counts.sum())
        for name, field in _COLUMNS.items():
            values = self._column(name, entry, CLUSTER[field])
            if len(values) != total:
                raise FormatError(f"{name} has {len(values)} values, but {_COUNTS} adds up to {total}")
            # Only now, since damaged counts could ask for gigabytes.
            native = native or NativeClusters.with_counts(counts, Conditions(bz, int(max_time_bin)))
            native.clusters[field] = values
        assert native
        return native

    def _read_tracks(self, entry: int) -> Tracks:
        columns = {field: self._column(name, entry, TRACK_COLUMNS[field]) for field, name in _TRACKS.items()}
        if _LEGS in self._branches:
            return Tracks(**columns, legs=self._column(_LEGS, entry, np.uint8))
        return Tracks(**columns, legs=np.zeros(len(columns["clusters"]), np.uint8))


class ClusterWriter(RootWriter):
    def __init__(
        self, path: Path, tree_name: str = "tpcrec", with_tracks: bool = False, provenance: Provenance = VERSION_ONLY
    ) -> None:
        super().__init__(path, CLUSTER_FORMAT, provenance)
        self._tree_name, self._with_tracks = tree_name, with_tracks
        blank = NativeClusters.with_counts(np.zeros(ROWS, np.uint32), Conditions())
        self.declare(tree_name, self._entry(Timing(0), blank, Tracks()))

    def write(self, timing: Timing, native: NativeClusters, tracks: Tracks | None = None) -> None:
        self.extend(self._tree_name, self._entry(timing, native, tracks or Tracks()))

    def _entry(self, timing: Timing, native: NativeClusters, tracks: Tracks) -> Branches:
        conditions, clusters = native.conditions.to_record(), native.clusters
        branches: dict[str, NDArray[Any] | Lists] = {
            "tfCounter": np.array([timing.tf_counter], np.uint32),
            "firstTForbit": np.array([timing.first_orbit], np.uint32),
            "runNumber": np.array([timing.run_number], np.uint32),
            **{name: conditions[name].copy() for name in _CONDITIONS},
            "TPCRow": Lists([ROWS], {"count": native.counts}),
            "TPCCluster": Lists([len(clusters)], {field: clusters[field] for field in _COLUMNS.values()}),
        }
        if not self._with_tracks:
            return branches
        return branches | {
            "TPCTrack": Lists([len(tracks.lengths)], {"q2pt": tracks.q2pt, "nClusters": tracks.lengths}),
            _TRACKS["clusters"]: Lists([len(tracks.clusters)], tracks.clusters),
            _LEGS: Lists([len(tracks.legs)], tracks.legs),
        }
