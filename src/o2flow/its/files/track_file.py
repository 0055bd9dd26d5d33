"""o2trac_its.root: one entry per timeframe, in plain columns or in O2's classes."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.access import reading
from o2flow.io.formats import Format
from o2flow.io.labels import NOT_SET, Labels, label_columns, labels_of_columns
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_tree, root_directory, stored_format
from o2flow.io.root.tree_file import TIMING_BRANCHES, timing_branches
from o2flow.io.root.vector_reader import Columns, ListReader
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.o2_tracks import TRACKS, O2TrackBranches, o2_branches
from o2flow.its.frames import first_good_orbit
from o2flow.its.records import (
    FRAME,
    ITS_LAYERS,
    Annotations,
    Reconstruction,
    Records,
    empty_reconstruction,
    with_ranges,
)
from o2flow.messages.table import Table
from o2flow.track.stored_states import Momenta, outer_views, state_views

TRACK_FORMAT, O2_TRACK_FORMAT = Format("its-tracks", 1, also_read=(2,)), Format("its-tracks", 2)

# By field of Annotations: the branch, and its value where that is not known.
_SINGLES = {
    "bz": ("solenoidBz", np.full(1, np.nan, np.float32)),
    "frame_length": ("rofLengthInBC", np.zeros(1, np.int32)),
    "frame_bias": ("rofBiasInBC", np.full(1, -(2**31), np.int32)),
}
_LAYERS_IN_32_BITS, _UNKNOWN_LAYERS = 8, np.uint16(2**16 - 1)

# By field of Annotations. A file may lack any of these branches.
_ANNOTATIONS = {
    "frame_flags": "ITSROF_flags",
    "shares_clusters": "ITSTrack_sharesClusters",
    "labelled_layers": "ITSTrack_mcLayers",
    "vertex_is_upc": "Vertices_upc",
    "vertex_labels": "Vertices_mcLabel",
    "vertex_purities": "Vertices_mcPurity",
}


@dataclass(frozen=True)
class TrackEntry:
    tf_counter: int
    first_orbit: int
    run_number: int
    reconstruction: Reconstruction
    labels: Labels | None = None  # one per track
    annotations: Annotations = field(default_factory=Annotations)
    # By collection, what later stages add to the column layout. It is theirs to read.
    further: Mapping[str, Columns] = field(default_factory=dict)


def _track_views(tracks: Table, clusters: NDArray[np.int32]) -> Columns:
    """Column names and where their values lie. Writing copies from these views, and reading into them."""
    return {
        "rof": tracks["frame"],
        "nextRof": tracks["next_frame"],
        **state_views(tracks["inner"]),
        "chi2": tracks["chi2"],
        **outer_views(tracks["outer"]),
        "clusterSizes": tracks["cluster_sizes"],
        **{f"cluster{layer}": column for layer, column in enumerate(clusters.T)},
        "iteration": tracks["iteration"],
    }


def _vertex_views(vertices: Table) -> Columns:
    return {
        **{name: vertices[name] for name in "xyz"},
        **{f"cov{index}": column for index, column in enumerate(vertices["cov"].T)},
        "rof": vertices["frame"],
        "contributors": vertices["contributors"],
    }


def _frame_views(frames: Records) -> Columns:
    return {"orbit": frames["orbit"], "bc": frames["bc"]}


def _given_or(values: Records | None, records: Sized, default: Any) -> Records:
    if values is not None and len(values) != len(records):
        raise FormatError(f"{len(values)} flags or labels do not fit {len(records)} frames, tracks or vertices")
    return np.full(len(records), default) if values is None else values.astype(type(default), copy=False)


def _completed(entry: TrackEntry) -> Annotations:
    """With all that both layouts store."""
    notes, (tracks, clusters, frames, vertices, _) = entry.annotations, vars(entry.reconstruction).values()
    for values, records in (
        *((each, tracks) for each in (clusters, entry.labels, notes.labelled_layers)),
        (notes.vertexing_modes, frames),
    ):
        if values is not None and len(values) != len(records):
            raise FormatError(f"{len(values)} rows of clusters, labels or modes do not fit {len(records)} of their own")
    return replace(
        notes,
        frame_flags=_given_or(notes.frame_flags, frames, np.uint8(0)),
        shares_clusters=_given_or(notes.shares_clusters, tracks, np.False_),
        vertex_is_upc=_given_or(notes.vertex_is_upc, vertices, np.False_),
        vertex_labels=_given_or(notes.vertex_labels, vertices, NOT_SET),
        vertex_purities=_given_or(notes.vertex_purities, vertices, np.float32(0)),
    )


def _single_branches(notes: Annotations) -> Columns:
    branches = {}
    for name, (branch, unknown) in _SINGLES.items():
        value = unknown if (given := getattr(notes, name)) is None else given.astype(unknown.dtype)
        if value.shape != (1,):
            raise FormatError(f"it has {value.size} values of the {'field' if name == 'bz' else name}, not one")
        branches[branch] = value
    return branches


def _column_branches(entry: TrackEntry, notes: Annotations, momenta: Momenta) -> dict[str, Lists]:
    """One entry, in the stored types. Most columns are views of the result."""
    result, labels = entry.reconstruction, entry.labels
    frames: dict[str, Any] = _frame_views(result.track_frames) | {"flags": notes.frame_flags}
    tracks: dict[str, Any] = _track_views(result.tracks, result.track_clusters)
    vertices: dict[str, Any] = _vertex_views(result.vertices) | {"upc": notes.vertex_is_upc}
    frames["bc"] = frames["bc"].astype(np.uint16)
    tracks |= {"nextRof": tracks["nextRof"] != 0, "sharesClusters": notes.shares_clusters}
    if result.track_clusters.shape[1] <= _LAYERS_IN_32_BITS:
        tracks["clusterSizes"] = tracks["clusterSizes"][:, None].view(np.uint32)[:, 0]  # the lower halves
    if labels is not None:
        assert notes.vertex_labels is not None
        tracks |= label_columns(labels) | {"mcLayers": _given_or(notes.labelled_layers, labels, _UNKNOWN_LAYERS)}
        vertices |= label_columns(notes.vertex_labels) | {"mcPurity": notes.vertex_purities}
        del vertices["mcTrack"]
    tracks |= momenta.columns(result.tracks["inner"], notes.bz is None or bool(notes.bz[0]))
    own = {"ITSROF": frames, "ITSTrack": tracks, "Vertices": vertices}
    return {name: Lists.of(own.get(name, {}) | entry.further.get(name, {})) for name in [*own, *entry.further]}


class TrackWriter(RootWriter):
    """The first timeframe fixes the number of layers, and whether there are labels."""

    def __init__(
        self,
        path: str | Path,
        tree_name: str = "o2sim",
        provenance: Provenance = VERSION_ONLY,
        root_layout: str = RootLayout.COLUMNS,
    ) -> None:
        self._has_classes = RootLayout(root_layout) == RootLayout.O2
        super().__init__(Path(path), O2_TRACK_FORMAT if self._has_classes else TRACK_FORMAT, provenance)
        self._tree_name, self._momenta = tree_name, Momenta()
        self._kind: tuple[int, bool] | None = None

    def write(self, entry: TrackEntry) -> None:
        """Keeps no reference to it."""
        kind = entry.reconstruction.track_clusters.shape[1], entry.labels is None
        if kind != (self._kind or kind):
            raise UserError(
                f"cannot write {self._path}: timeframe {entry.tf_counter} differs from the first one"
                " in its number of layers or in having MC labels"
            )
        try:
            branches = self._branches(entry)
        except FormatError as error:
            raise UserError(f"cannot write timeframe {entry.tf_counter} to {self._path}: {error}") from error
        self._kind = kind
        self.extend(self._tree_name, branches)

    def close(self) -> None:
        try:
            if not self._kind:
                blank = empty_reconstruction(np.zeros(0, FRAME), ITS_LAYERS)
                self.declare(self._tree_name, self._branches(TrackEntry(0, 0, 0, blank)))
        finally:
            super().close()

    def _branches(self, entry: TrackEntry) -> Branches:
        notes, timing = _completed(entry), timing_branches(entry.tf_counter, entry.first_orbit, entry.run_number)
        singles = _single_branches(notes)
        if self._has_classes:
            return {**timing, **singles, **o2_branches(entry.reconstruction, entry.labels, notes)}
        return {**timing, **singles, **_column_branches(entry, notes, self._momenta)}


def read_tracks(path: str | Path, tree_name: str = "o2sim", entries: slice = slice(None)) -> Iterator[TrackEntry]:
    """The entries of a file that TrackWriter or O2 wrote, one at a time.

    O2's have no field. They are numbered by their place, start with their first frame, and belong to run 0.
    """
    with root_directory(Path(path)) as directory:
        if (stored := stored_format(directory)) is not None:
            TRACK_FORMAT.check(stored)
        tree = find_tree(directory, tree_name)
        if stored is None and TRACKS not in tree:
            raise FormatError(f"it has no format version, and no branch {TRACKS!r} as O2's track files have")
        rows = _ColumnBranches(tree) if stored == str(TRACK_FORMAT) else O2TrackBranches(tree)
        first, end, _ = entries.indices(tree.num_entries)
        # After one of O2's files, hadd keeps our label but not our further branches.
        has_timing = isinstance(rows, _ColumnBranches) or bool(tree.keys(filter_name=list(TIMING_BRANCHES)))
        singles = {name: single for name, single in _SINGLES.items() if tree.keys(filter_name=single[0])}
        names = [*(TIMING_BRANCHES if has_timing else ()), *(branch for branch, _ in singles.values())]
        scalars = {name: find_branch(tree, name).array(None, first, max(first, end), library="np") for name in names}
        for place, number in enumerate(range(first, end)):
            with reading(f"entry {number} of {path}"):
                result, labels, notes = rows.read(number)
            for name, (branch, unknown) in singles.items():
                if not np.array_equal(value := scalars[branch][place : place + 1], unknown, equal_nan=True):
                    notes = replace(notes, **{name: value})
            if has_timing:
                tf_counter, first_orbit, run_number = (int(scalars[name][place]) for name in TIMING_BRANCHES)
            else:
                tf_counter, first_orbit, run_number = number, first_good_orbit(result.track_frames) or 0, 0
            yield TrackEntry(tf_counter, first_orbit, run_number, result, labels, notes)


class _ColumnBranches:
    def __init__(self, tree: Any) -> None:
        self._layers = len(tree.keys(filter_name=r"/^ITSTrack_cluster\d+$/"))
        blank = empty_reconstruction(np.zeros(0, FRAME), max(self._layers, 1))
        names = [f"{name}_{column}" for name, views in _views(blank).items() for column in views]
        names += tree.keys(filter_name=["ITSTrack_mcLabel", "ITSTrack_mcTrack", *_ANNOTATIONS.values()])
        self._lists = {name: ListReader(find_branch(tree, name)) for name in names}

    def read(self, entry: int) -> tuple[Reconstruction, Labels | None, Annotations]:
        values = {name: lists[entry] for name, lists in self._lists.items()}
        frames, tracks, vertices = (len(values[name]) for name in ("ITSROF_orbit", "ITSTrack_rof", "Vertices_rof"))
        result = empty_reconstruction(np.zeros(frames, FRAME), self._layers, tracks, vertices)
        for collection, views in _views(result).items():
            for name, view in views.items():
                if len(column := values.pop(f"{collection}_{name}")) != len(view):
                    raise FormatError(f"the branches of {collection} disagree on their length")
                view[:] = column
        for ranges, records in (result.track_frames, result.tracks), (result.vertex_frames, result.vertices):
            if ((records["frame"] < 0) | (records["frame"] >= frames)).any():
                raise FormatError(f"a track or vertex lies outside the {frames} frames of its timeframe")
            ranges[:] = with_ranges(result.track_frames, np.bincount(records["frame"], minlength=frames))
        values = {name: column.astype(column.dtype.newbyteorder("=")) for name, column in values.items()}
        notes = Annotations(**{name: values.get(each) for name, each in _ANNOTATIONS.items()})
        if (layers := notes.labelled_layers) is not None and (len(layers) != tracks or _UNKNOWN_LAYERS in layers):
            notes = replace(notes, labelled_layers=None)
        return result, labels_of_columns(values, "ITSTrack"), notes


def _views(result: Reconstruction) -> dict[str, Columns]:
    return {
        "ITSROF": _frame_views(result.track_frames),
        "ITSTrack": _track_views(result.tracks, result.track_clusters),
        "Vertices": _vertex_views(result.vertices),
    }
