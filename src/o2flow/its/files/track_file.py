"""o2trac_its.root: one entry per timeframe, in plain columns."""

import copy
import itertools
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_branch, find_tree, root_directory, stored_format
from o2flow.io.root.writer import Branches, Lists, RootWriter
from o2flow.its.labels import FAKE_FLAG, NOT_SET, Labels, split_labels
from o2flow.its.records import FRAME, Annotations, Reconstruction, Records, empty_reconstruction, with_ranges
from o2flow.messages.table import Table

TRACK_FORMAT = Format("its-tracks", 1)

# uproot takes milliseconds for a write of any size, so small timeframes wait for each other.
_BATCH_BYTES, _BATCH_TIMEFRAMES = 8 << 20, 1000
_SCALARS = ("tfCounter", "firstTForbit", "runNumber")
_FIELD = "solenoidBz"
_LAYERS_IN_32_BITS = 8

# By field of Annotations. A file may lack any of these branches.
_ANNOTATIONS = {
    "frame_flags": "ITSROF_flags",
    "shares_clusters": "ITSTrack_sharesClusters",
    "vertex_is_upc": "Vertices_upc",
    "vertex_labels": "Vertices_mcLabel",
    "vertex_purities": "Vertices_mcPurity",
}

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TrackEntry:
    tf_counter: int
    first_orbit: int
    run_number: int
    reconstruction: Reconstruction
    labels: Labels | None = None  # one per track
    annotations: Annotations = field(default_factory=Annotations)


def _state_views(states: Table) -> Columns:
    parameters = {name: states[name] for name in ("x", "alpha", "y", "z", "snp", "tgl", "q2pt")}
    return parameters | {f"cov{index}": column for index, column in enumerate(states["cov"].T)}


def _track_views(tracks: Table, clusters: NDArray[np.int32]) -> Columns:
    """Column names and where their values lie. Writing copies from these views, and reading into them."""
    return {
        "rof": tracks["frame"],
        "nextRof": tracks["next_frame"],
        **_state_views(tracks["inner"]),
        "chi2": tracks["chi2"],
        **{f"out{name.capitalize()}": column for name, column in _state_views(tracks["outer"]).items()},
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


def _label_columns(labels: Labels) -> Columns:
    track, event, source = split_labels(labels)
    return {"mcLabel": labels, "mcTrack": track, "mcEvent": event, "mcSource": source, "mcFake": labels >= FAKE_FLAG}


def _given_or(values: Records | None, records: Sized, default: Any) -> Records:
    if values is not None and len(values) != len(records):
        raise UserError(f"{len(values)} flags or labels do not fit {len(records)} frames, tracks or vertices")
    return np.full(len(records), default) if values is None else values.astype(type(default))


def _collections(entry: TrackEntry) -> dict[str, Columns]:
    """Everything that is stored, in the stored types. Most columns are views of the entry."""
    reconstruction, labels, extra = entry.reconstruction, entry.labels, entry.annotations
    frames = _frame_views(reconstruction.track_frames)
    frames["bc"] = frames["bc"].astype(np.uint16)
    tracks = _track_views(reconstruction.tracks, reconstruction.track_clusters)
    tracks["nextRof"] = tracks["nextRof"] != 0
    if reconstruction.track_clusters.shape[1] <= _LAYERS_IN_32_BITS:
        tracks["clusterSizes"] = tracks["clusterSizes"].astype(np.uint32)
    vertices = _vertex_views(reconstruction.vertices)
    frames["flags"] = _given_or(extra.frame_flags, reconstruction.track_frames, np.uint8(0))
    tracks["sharesClusters"] = _given_or(extra.shares_clusters, reconstruction.tracks, np.False_)
    vertices["upc"] = _given_or(extra.vertex_is_upc, reconstruction.vertices, np.False_)
    if labels is not None:
        tracks |= _label_columns(labels)
        vertices |= _label_columns(_given_or(extra.vertex_labels, reconstruction.vertices, NOT_SET))
        vertices["mcPurity"] = _given_or(extra.vertex_purities, reconstruction.vertices, np.float32(0))
        del vertices["mcTrack"]
    return {"ITSROF": frames, "ITSTrack": tracks, "Vertices": vertices}


def _blank_collections(layers: int) -> dict[str, Columns]:
    return _collections(TrackEntry(0, 0, 0, empty_reconstruction(np.zeros(0, FRAME), layers)))


class TrackWriter(RootWriter):
    """The first timeframe fixes the number of layers, and whether there are labels."""

    def __init__(self, path: str | Path, tree_name: str = "o2sim", provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(Path(path), TRACK_FORMAT, provenance)
        self._tree_name = tree_name
        self._track_columns: list[str] | None = None
        self._scalars: list[tuple[int, int, int]] = []
        self._fields: list[float] = []
        self._batch: list[dict[str, Columns]] = []
        self._batch_bytes = 0

    def write(self, entry: TrackEntry) -> None:
        """Keeps no reference to it."""
        collections, tf_counter, bz = _collections(entry), entry.tf_counter, entry.annotations.bz
        self._track_columns = self._track_columns or list(collections["ITSTrack"])
        if list(collections["ITSTrack"]) != self._track_columns:
            raise UserError(
                f"cannot write {self._path}: timeframe {tf_counter} differs from the first one"
                " in its number of layers or in having MC labels"
            )
        if bz is not None and bz.shape != (1,):
            raise UserError(f"timeframe {tf_counter} has {bz.size} values of the field, not one")
        self._scalars.append((tf_counter, entry.first_orbit, entry.run_number))
        self._fields.append(np.nan if bz is None else float(bz[0]))
        self._batch_bytes += sum(column.nbytes for columns in collections.values() for column in columns.values())
        if self._batch_bytes >= _BATCH_BYTES or len(self._scalars) >= _BATCH_TIMEFRAMES:
            self._batch.append(collections)
            self._flush()
        else:
            self._batch.append(copy.deepcopy(collections))

    def close(self) -> None:
        try:
            if self._batch:
                self._flush()
            elif self._track_columns is None:
                # Without any timeframe, the tree gets the columns of the default detector.
                self.declare(self._tree_name, self._branches([_blank_collections(len(load_detector().layers))]))
        finally:
            super().close()

    def _flush(self) -> None:
        self.extend(self._tree_name, self._branches(self._batch))
        self._scalars, self._fields, self._batch, self._batch_bytes = [], [], [], 0

    def _branches(self, batch: list[dict[str, Columns]]) -> Branches:
        collections = {name: _joined([entry[name] for entry in batch]) for name in batch[0]}
        scalars = np.array(self._scalars, np.uint32).reshape(-1, len(_SCALARS)).T.copy()
        return dict(zip(_SCALARS, scalars, strict=True)) | {_FIELD: np.array(self._fields, np.float32)} | collections


def _joined(entries: list[Columns]) -> Lists:
    counts = [len(next(iter(entry.values()))) for entry in entries]
    if len(entries) == 1:
        return Lists(counts, entries[0])
    return Lists(counts, {name: np.concatenate([entry[name] for entry in entries]) for name in entries[0]})


def read_tracks(path: str | Path, tree_name: str = "o2sim", entries: slice = slice(None)) -> Iterator[TrackEntry]:
    """The entries of a file that TrackWriter wrote, read batch by batch."""
    with root_directory(Path(path)) as directory:
        TRACK_FORMAT.check(stored_format(directory))
        tree = find_tree(directory, tree_name)
        layers = len(tree.keys(filter_name=r"/^ITSTrack_cluster\d+$/"))
        layout = _blank_collections(max(layers, 1))
        names = [*_SCALARS, *(f"{name}_{column}" for name, columns in layout.items() for column in columns)]
        names = [name for name in names if name not in _ANNOTATIONS.values()]
        names += tree.keys(filter_name=["ITSTrack_mcLabel", "ITSTrack_mcTrack", _FIELD, *_ANNOTATIONS.values()])
        branches = {name: find_branch(tree, name) for name in names}
        first, end, _ = entries.indices(tree.num_entries)
        borders = np.unique(np.clip(branches["tfCounter"].entry_offsets, first, end))
        for start, stop in itertools.pairwise(borders.tolist()):
            batch = [branch.array(None, start, stop, library="np") for branch in branches.values()]
            for values in zip(*batch, strict=True):
                yield _track_entry(dict(zip(names, values, strict=True)), layers)


def _track_entry(values: Columns, layers: int) -> TrackEntry:
    frames, tracks, vertices = (len(values[name]) for name in ("ITSROF_orbit", "ITSTrack_rof", "Vertices_rof"))
    result = empty_reconstruction(np.zeros(frames, FRAME), layers, tracks, vertices)
    _fill(_track_views(result.tracks, result.track_clusters), values, "ITSTrack")
    _fill(_vertex_views(result.vertices), values, "Vertices")
    for ranges, records in (result.track_frames, result.tracks), (result.vertex_frames, result.vertices):
        if ((records["frame"] < 0) | (records["frame"] >= frames)).any():
            raise FormatError(f"a track or vertex lies outside the {frames} frames of its timeframe")
        _fill(_frame_views(ranges), values, "ITSROF")
        ranges[:] = with_ranges(ranges, np.bincount(records["frame"], minlength=frames))
    tf_counter, first_orbit, run_number = (int(values[name]) for name in _SCALARS)
    bz = None if np.isnan(values.get(_FIELD, np.nan)) else np.atleast_1d(values[_FIELD])
    annotations = Annotations(**{name: values.get(branch) for name, branch in _ANNOTATIONS.items()}, bz=bz)
    return TrackEntry(tf_counter, first_orbit, run_number, result, _labels(values), annotations)


def _labels(values: Columns) -> Labels | None:
    """Where one of hadd's inputs has no labels, it fills their branches with whatever its memory holds."""
    labels = values.get("ITSTrack_mcLabel")
    if labels is not None and not np.array_equal(split_labels(labels)[0], values.get("ITSTrack_mcTrack", ())):
        raise FormatError("its MC labels contradict each other, as when hadd has joined files with and without them")
    return labels


def _fill(views: Columns, values: Columns, collection: str) -> None:
    for name, view in views.items():
        column = values[f"{collection}_{name}"]
        if len(column) != len(view):
            raise FormatError(f"the branches of {collection} disagree on their length")
        view[:] = column
