"""tpctracks.root: one entry per timeframe, in plain columns or in O2's classes."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.host_memory import HostBuffer
from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.labels import Labels, label_columns, labels_of_columns
from o2flow.io.numbers import converted
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.long_lists import LongListReader
from o2flow.io.root.reading import find_branch
from o2flow.io.root.tree_file import TIMING_BRANCHES, TreeFile, timing_branches
from o2flow.io.root.vector_reader import Columns, ListReader
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.tpc.files.cluster_references import RowCounts, check_lists, with_rows
from o2flow.tpc.files.o2_tracks import TRACKS, O2TrackBranches, dedx_views, o2_branches
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.track.stored_states import Momenta, outer_views, state_views

TRACK_FILE_NAME, TREE_NAME = "tpctracks.root", "tpcrec"
TRACK_FORMAT, O2_TRACK_FORMAT = Format("tpc-tracks", 1, also_read=(2,)), Format("tpc-tracks", 2)

_TRACK, _INDICES, _ROW_COUNTS = "TPCTrack", "TPCTrackCluster_index", "TPCRow_count"
_CONDITIONS = {"bz": "solenoidBz", "drift_velocity": "driftVelocity", "time_offset": "timeOffset"}  # by field


@dataclass(frozen=True)
class TrackEntry:
    timing: Timing
    tracks: TpcTracks  # on the host
    # The clusters in each row. O2's own files lack them, and the indices then count from the start of their rows.
    row_counts: RowCounts
    labels: Labels | None = None  # one per track
    # What the fit has assumed, or NaN where that is not known.
    bz: float = math.nan  # kG, at the centre
    drift_velocity: float = math.nan  # cm/µs
    time_offset: float = math.nan  # time bins


def track_views(table: Table) -> Columns:
    """Column names and where their values lie. Writing copies from these views, and reading into them."""
    dedx = dedx_views(table["dedx"])
    return {
        **state_views(table["inner"]),
        "time0": table["time0"],
        "deltaTFwd": table["time_later"],
        "deltaTBwd": table["time_earlier"],
        "chi2": table["chi2"],
        "dEdx": dedx.pop("dEdxTotTPC"),
        "dEdxMax": dedx.pop("dEdxMaxTPC"),
        "firstCluster": table["first_cluster"],
        "nClusters": table["clusters"],
        **{name: table[name] for name in ("sides", "legs", "hypothesis")},
        **{name.replace("NHits", "nHits"): column for name, column in dedx.items()},
        **outer_views(table["outer"]),
    }


class TrackWriter(RootWriter):
    """The first timeframe fixes whether there are labels."""

    def __init__(
        self,
        path: str | Path,
        tree_name: str = TREE_NAME,
        provenance: Provenance = VERSION_ONLY,
        layout: str = RootLayout.COLUMNS,
    ) -> None:
        self._has_classes = RootLayout(layout) == RootLayout.O2
        super().__init__(Path(path), O2_TRACK_FORMAT if self._has_classes else TRACK_FORMAT, provenance)
        self._tree_name, self._momenta, self._room = tree_name, Momenta(), HostBuffer()
        self._has_labels: bool | None = None

    def write(self, entry: TrackEntry) -> None:
        """Keeps no reference to it."""
        try:
            if self._has_labels == (entry.labels is None):
                raise FormatError("it differs from the first one in having MC labels")
            branches = self._branches(entry)
        except FormatError as error:
            raise UserError(f"cannot write timeframe {entry.timing.tf_counter} to {self._path}: {error}") from error
        self._has_labels = entry.labels is not None
        self.extend(self._tree_name, branches)

    def close(self) -> None:
        try:
            if self._has_labels is None:
                self.declare(self._tree_name, self._branches(TrackEntry(Timing(0), TpcTracks(), np.zeros(ROWS))))
        finally:
            super().close()

    def _branches(self, entry: TrackEntry) -> Branches:
        tracks, table, labels = entry.tracks, entry.tracks.table, entry.labels
        if entry.row_counts is None or len(entry.row_counts) != ROWS:
            raise FormatError(f"it lacks the numbers of clusters in the TPC's {ROWS} rows")
        _check(tracks, labels)
        shared: dict[str, Any] = {
            **timing_branches(*entry.timing[: len(TIMING_BRANCHES)]),
            **{name: np.array([getattr(entry, field)], np.float32) for field, name in _CONDITIONS.items()},
            "TPCRow": Lists.of({"count": entry.row_counts.astype(np.uint32)}),
        }
        if self._has_classes:
            return shared | o2_branches(tracks, entry.row_counts, labels, self._room.take)
        columns = {**track_views(table), **self._momenta.columns(table["inner"], has_field=entry.bz != 0)}
        columns |= {} if labels is None else label_columns(labels)
        return shared | {_TRACK: Lists.of(columns), "TPCTrackCluster": Lists.of({"index": tracks.clusters})}


def _check(tracks: TpcTracks, labels: Labels | None) -> None:
    check_lists(tracks)
    if labels is not None and len(labels) != len(tracks.table):
        raise FormatError(f"it has {len(labels)} MC labels for {len(tracks.table)} tracks")


class TrackFile(TreeFile):
    """What TrackWriter or O2 wrote. O2's entries are numbered by their place, and belong to run 0."""

    def __init__(self, path: str | Path, tree_name: str = TREE_NAME) -> None:
        super().__init__(path, TRACK_FORMAT, tree_name)

    def _find_branches(self, tree: Any) -> None:
        names = set(tree.keys(recursive=False))
        if not names & {TRACKS, _INDICES}:
            raise FormatError(f"its tree {tree.name!r} has no branch {_INDICES!r} or {TRACKS!r}")
        self._tracks = O2TrackBranches(tree) if TRACKS in names else _ColumnBranches(tree)
        shared = [*TIMING_BRANCHES, *_CONDITIONS.values(), _ROW_COUNTS]
        self._shared = {
            name: ListReader(find_branch(tree, name)) for name in shared if name in names or TRACKS not in names
        }

    def read(self, entry: int) -> TrackEntry:
        with self._reading(entry):
            stored = {name: branch[entry].ravel() for name, branch in self._shared.items()}

            def number(name: str, dtype: type, default: float) -> Any:
                return converted(name, stored[name], dtype).item() if name in stored else default

            row_counts = converted(_ROW_COUNTS, stored[_ROW_COUNTS], np.uint32) if _ROW_COUNTS in stored else None
            tracks, labels = self._tracks.read(entry, row_counts)
            _check(tracks, labels)
            timing = Timing(*map(number, TIMING_BRANCHES, [np.uint32] * 3, (entry, 0, 0)))
            conditions = {field: number(name, np.float32, math.nan) for field, name in _CONDITIONS.items()}
            return TrackEntry(timing, tracks, row_counts, labels, **conditions)


class _ColumnBranches:
    def __init__(self, tree: Any) -> None:
        self._labels = tree.keys(filter_name=[f"{_TRACK}_mcLabel", f"{_TRACK}_mcTrack"])
        names = [*(f"{_TRACK}_{column}" for column in track_views(Table.empty(0, TRACK))), _INDICES, *self._labels]
        self._lists = {name: LongListReader(find_branch(tree, name)) for name in names}

    def read(self, entry: int, row_counts: RowCounts) -> tuple[TpcTracks, Labels | None]:
        assert row_counts is not None
        table = Table.empty(len(self._lists[f"{_TRACK}_x"][entry]), TRACK)
        for column, view in track_views(table).items():
            if len(values := self._column(f"{_TRACK}_{column}", entry, view.dtype)) != len(view):
                raise FormatError(f"the branches of {_TRACK} disagree on their length")
            view[:] = values
        labels = {name: self._column(name, entry, "u8" if name.endswith("Label") else "i4") for name in self._labels}
        return with_rows(table, self._column(_INDICES, entry, "i4"), row_counts), labels_of_columns(labels, _TRACK)

    def _column(self, name: str, entry: int, dtype: Any) -> NDArray[Any]:
        return converted(name, self._lists[name][entry].ravel(), dtype)
