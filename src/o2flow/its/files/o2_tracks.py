"""A timeframe's tracks and vertices in O2's classes. What these have no place for lies in branches that O2 ignores."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import host_backend
from o2flow.compute.headers import constant
from o2flow.errors import FormatError
from o2flow.io.labels import FAKE_FLAG, Labels
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.layouts import member_types, named
from o2flow.io.root.reading import find_list_branch
from o2flow.io.root.vector_reader import Columns, ListReader, VectorReader
from o2flow.io.root.writer import Vectors
from o2flow.its import event_frames
from o2flow.its.files.collections import (
    FRAME_MEMBERS,
    Collection,
    check_fit,
    event_vector,
    frame_vector,
    number_vector,
)
from o2flow.its.records import (
    FRAME,
    ITS_LAYERS,
    Annotations,
    FrameFlag,
    Reconstruction,
    Records,
    VertexingMode,
    empty_reconstruction,
    misplaced_frames,
    with_ranges,
)
from o2flow.messages.table import Rows, Table
from o2flow.threads import workers
from o2flow.track.stored_states import O2_STATE_MEMBERS, fill_from_o2, o2_state_members

TRACKS = "ITSTrack"
UNKNOWN_ITERATION = -1

_INDICES, _TRACK_FRAMES, _VERTICES, _VERTEX_FRAMES = "ITSTrackClusIdx", "ITSTracksROF", "Vertices", "VerticesROF"
_TRACK_LABELS, _VERTEX_LABELS, _PURITIES = "ITSTrackMCTruth", "ITSVertexMCTruth", "ITSVertexMCPurity"
_FLAGS, _ITERATIONS, _LAYER_FIRSTS = "ITSROF_flags", "ITSTrack_iteration", "ITSLayer_firstCluster"

_TRACK, _LABEL = "o2::its::TrackITS", "o2::MCCompLabel"
_VERTEX = "o2::dataformats::Vertex<o2::dataformats::TimeStamp<int>>"
_STATES = {"inner": "", "outer": "mParamOut."}
_POSITION = {axis: f"mPos.fCoordinates.f{axis.upper()}" for axis in "xyz"}

_COUNT_BITS, _LABELLED_SHIFT = constant("its::kClusterCountBits"), constant("its::kLabelledShift")
_NEXT_FRAME_BIT, _SHARED_BIT = constant("its::kNextFrameBit"), constant("its::kSharedBit")
_FIRST_INDEX_BITS = 32 - _COUNT_BITS
_UPC_VERTEX = 2
_PION = 2
_TRACKS_PER_PART = 1 << 15


def o2_branches(result: Reconstruction, labels: Labels | None, notes: Annotations) -> dict[str, Vectors]:
    """One entry. The notes must be `completed`."""
    assert notes.frame_flags is not None
    tracks, vertices, frames = result.tracks, result.vertices, result.track_frames
    if (layers := result.track_clusters.shape[1]) != ITS_LAYERS:
        raise FormatError(f"its tracks have {layers} layers, and O2's classes are made for the {ITS_LAYERS} of the ITS")
    modes = notes.vertexing_modes
    if modes is None:
        modes = np.where(notes.frame_flags & FrameFlag.UPC, VertexingMode.UPC, VertexingMode.STANDARD)
    layer_firsts = np.zeros(0, np.int32) if notes.layer_firsts is None else notes.layer_firsts
    words, indices = _packed_members(result, labels, notes, layer_firsts)
    members = words | _state_members(tracks)
    branches = {
        TRACKS: Vectors(_TRACK, [len(tracks)], members, O2_CLASSES),
        _INDICES: Vectors("int", [sum(map(len, indices))], indices),
        _VERTICES: Vectors(_VERTEX, [len(vertices)], _vertex_members(vertices, notes), O2_CLASSES),
        _VERTEX_FRAMES: frame_vector(_ranges(frames, vertices, "vertices"), modes),
        _TRACK_FRAMES: frame_vector(_ranges(frames, tracks, "tracks"), modes),
    }
    if labels is not None:
        assert notes.vertex_purities is not None
        events = notes.event_frames
        if events is None:
            events = event_frames.from_labels(labels, tracks["frame"], tracks["frame"] + (tracks["next_frame"] != 0))
        branches |= {
            _TRACK_LABELS: Vectors(_LABEL, [len(tracks)], {"mLabel": labels}, O2_CLASSES),
            _VERTEX_LABELS: Vectors(_LABEL, [len(vertices)], {"mLabel": notes.vertex_labels}, O2_CLASSES),
            "ITSTracksMC2ROF": event_vector(events),
            _PURITIES: number_vector("float", notes.vertex_purities),
        }
    return branches | {
        _FLAGS: number_vector("unsigned char", notes.frame_flags),
        _ITERATIONS: number_vector("int", tracks["iteration"]),
        _LAYER_FIRSTS: number_vector("int", layer_firsts),
    }


def _packed_members(
    result: Reconstruction, labels: Labels | None, notes: Annotations, layer_firsts: Records
) -> tuple[dict[str, Any], list[Records]]:
    """The members that pack several values, and the cluster indices in parts. Threads share the tracks."""
    tracks, backend, labelled = result.tracks, host_backend(), notes.labelled_layers
    if labels is None:
        labelled = np.zeros(0, np.uint16)
    elif labelled is None:
        labelled = (labels < FAKE_FLAG) * np.uint16(2**ITS_LAYERS - 1)
    columns = {
        "clusters": result.track_clusters.astype(np.int32, copy=False),
        "next_frame": tracks["next_frame"],
        "cluster_sizes": tracks["cluster_sizes"],
        "is_shared": np.asarray(notes.shares_clusters, bool).reshape(len(tracks)),
        "labelled_layers": labelled.astype(np.uint16, copy=False),
    }
    firsts = layer_firsts if len(layer_firsts) else np.zeros(ITS_LAYERS, np.int32)
    references, patterns, sizes = np.empty((3, len(tracks)), np.uint32)
    room, kernel = np.empty(result.track_clusters.shape, np.int32), backend.kernels("its").pack_o2_tracks
    outputs = {"references": references, "patterns": patterns, "sizes": sizes, "indices": room}

    def pack(rows: slice) -> Records:
        facts: dict[str, Any] = {name: backend.lend(values[rows]) for name, values in columns.items()}
        packed: dict[str, Any] = {name: backend.stand_in(values[rows]) for name, values in outputs.items()}
        totals = np.empty(2, np.uint64)
        kernel(1, len(sizes[rows]), facts | {"layer_firsts": firsts}, packed, backend.stand_in(totals))
        check_fit("the word of a track's cluster sizes", totals[1:], _NEXT_FRAME_BIT)
        return room[rows].ravel()[: totals[0]]

    parts = [slice(first, first + _TRACKS_PER_PART) for first in range(0, len(tracks), _TRACKS_PER_PART)]
    indices = list((workers().map if parts[1:] else map)(pack, parts))
    places = np.cumsum([0, *map(len, indices)])
    check_fit(f"the length of {_INDICES}", places, _FIRST_INDEX_BITS)
    for rows, place in zip(parts[1:], places[1:].tolist(), strict=False):
        references[rows] += place << _COUNT_BITS
    return {"mClusRef.mData": references, "mPattern": patterns, "mClusterSizes": sizes}, indices


def _state_members(tracks: Table) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, prefix in _STATES.items():
        members |= o2_state_members(tracks[name], prefix, _PION, 1)
    return members | {"mChi2": tracks["chi2"]}


def _vertex_members(vertices: Rows, notes: Annotations) -> dict[str, Any]:
    assert notes.vertex_is_upc is not None
    check_fit("the number of a vertex's contributors", vertices["contributors"], 16)
    return {
        **{path: vertices[axis] for axis, path in _POSITION.items()},
        "mCov": vertices["cov"],
        "mChi2": 0,
        "mNContributors": vertices["contributors"],
        "mBits": notes.vertex_is_upc * _UPC_VERTEX,
        "mTimeStamp.mTimeStamp": vertices["frame"],
    }


def _ranges(frames: Records, rows: Rows, what: str) -> Records:
    frame = rows["frame"]
    if len(frame) and (frame[0] < 0 or frame[-1] >= len(frames) or (frame[1:] < frame[:-1]).any()):
        raise FormatError(f"its {what} are not in the order of its {len(frames)} frames")
    return with_ranges(frames, np.diff(np.searchsorted(frame, np.arange(len(frames) + 1, dtype=frame.dtype))))


class O2TrackBranches:
    """Reads what `o2_branches` gives, and O2's own files, which may lack vertices."""

    def __init__(self, tree: Any) -> None:
        def vectors(name: str, class_name: str, *paths: str, optional: tuple[str, ...] = ()) -> VectorReader:
            types = member_types(class_name, O2_CLASSES)
            return VectorReader(tree, name, {path: types[path] for path in (*paths, *optional)}, optional)

        states = [prefix + member for prefix in _STATES.values() for member in O2_STATE_MEMBERS]
        self._tracks = vectors(
            TRACKS, _TRACK, *states, "mClusRef.mData", "mChi2", "mPattern", optional=("mClusterSizes",)
        )
        self._indices = ListReader(find_list_branch(tree, _INDICES, "i4"))
        self._has_vertices = _VERTICES in tree
        self._frames = [
            Collection(tree, name, FRAME_MEMBERS) for name in [_TRACK_FRAMES, *[_VERTEX_FRAMES] * self._has_vertices]
        ]
        if self._has_vertices:
            self._vertices = vectors(_VERTICES, _VERTEX, *_POSITION.values(), "mCov", "mNContributors", "mBits")
        self._labels = {
            name: vectors(name, _LABEL, "mLabel") for name in (_TRACK_LABELS, _VERTEX_LABELS) if name in tree
        }
        numbers = {_PURITIES: "f4", _FLAGS: "u1", _ITERATIONS: "i4", _LAYER_FIRSTS: "i4"}
        self._numbers = {
            name: ListReader(find_list_branch(tree, name, dtype)) for name, dtype in numbers.items() if name in tree
        }
        # Later versions of the class have given its two flags other bits.
        self._knows_flags = max(tree.file.streamers.get(_TRACK, [0])) <= named(_TRACK, O2_CLASSES).version

    def read(self, entry: int) -> tuple[Reconstruction, Labels | None, Annotations]:
        tracks, vertices = self._tracks.read(entry), self._vertices.read(entry) if self._has_vertices else {}
        frames, *vertex_frames = (each.read(entry, partial(np.empty, dtype=FRAME)) for each in self._frames)
        n_tracks, n_vertices = len(tracks["mChi2"]), len(vertices.get("mBits", ()))
        result, listed = empty_reconstruction(frames, ITS_LAYERS, n_tracks, n_vertices), self._lists(entry)

        def per_row(name: str, rows: int) -> Any:
            if (values := listed.get(name)) is not None and len(values) != rows:
                raise FormatError(f"{name} has {len(values)} values where {rows} are due")
            return values

        # O2 leaves the clusters' ranges in the frames of a timeframe of cosmics that it has given up.
        _file_under_frames(result.tracks, result.track_frames, frames if n_tracks else result.track_frames, TRACKS)
        sizes = _fill_tracks(result.tracks, tracks, self._knows_flags)
        result.tracks["iteration"] = per_row(_ITERATIONS, n_tracks) if _ITERATIONS in listed else UNKNOWN_ITERATION
        layer_firsts = per_row(_LAYER_FIRSTS, ITS_LAYERS) if len(listed.get(_LAYER_FIRSTS, ())) else [0] * ITS_LAYERS
        _fill_clusters(result.track_clusters, tracks, self._indices[entry], layer_firsts)
        is_upc = np.zeros(0, bool)
        if vertex_frames:
            is_upc = _fill_vertices(result, vertices, vertex_frames[0])
        if (flags := per_row(_FLAGS, len(frames))) is None:
            flags = np.zeros(len(frames), np.uint8)
            flags[result.vertices["frame"][is_upc]] = FrameFlag.UPC
        notes = Annotations(
            frame_flags=flags,
            shares_clusters=sizes >> _SHARED_BIT & 1 != 0 if self._knows_flags else None,
            labelled_layers=(tracks["mPattern"] >> _LABELLED_SHIFT).astype(np.uint16)
            if _TRACK_LABELS in listed
            else None,
            vertex_is_upc=is_upc,
            vertex_labels=per_row(_VERTEX_LABELS, n_vertices),
            vertex_purities=per_row(_PURITIES, n_vertices),
        )
        return result, per_row(_TRACK_LABELS, n_tracks), notes

    def _lists(self, entry: int) -> Columns:
        lists = {name: each.member(entry, "mLabel") for name, each in self._labels.items()}
        lists |= {name: each[entry] for name, each in self._numbers.items()}
        return {name: values.astype(values.dtype.newbyteorder("=")) for name, values in lists.items()}


def _file_under_frames(rows: Rows, frames: Records, stored: Records, name: str) -> None:
    counts = stored["count"].astype(np.int64)
    if len(misplaced_frames(stored)) or counts.sum() != len(rows):
        raise FormatError(f"the ranges of its frames do not share out the {len(rows)} rows of {name} in their order")
    frames[:], rows["frame"] = with_ranges(frames, counts), np.repeat(np.arange(len(frames), dtype=np.int32), counts)


def _fill_tracks(tracks: Rows, stored: Columns, knows_flags: bool) -> Records:
    """Returns the words of the cluster sizes."""
    for name, prefix in _STATES.items():
        fill_from_o2(tracks[name], stored, prefix)
    sizes: Records = stored.get("mClusterSizes", np.zeros(len(tracks), np.uint32))
    tracks["chi2"], tracks["cluster_sizes"] = stored["mChi2"], sizes & (1 << _NEXT_FRAME_BIT) - 1
    tracks["next_frame"] = sizes >> _NEXT_FRAME_BIT & knows_flags
    return sizes


def _fill_clusters(clusters: NDArray[np.int32], stored: Columns, indices: Records, layer_firsts: Any) -> None:
    reference, pattern = stored["mClusRef.mData"], stored["mPattern"] & (1 << _LABELLED_SHIFT) - 1
    places, counts = reference >> _COUNT_BITS, reference & (1 << _COUNT_BITS) - 1
    if (is_wrong := (pattern >> ITS_LAYERS != 0) | (np.bitwise_count(pattern) != counts)).any():
        track = is_wrong.argmax()
        raise FormatError(f"track {track} has {counts[track]} clusters, but the layers {pattern[track]:#b} of the ITS")
    if (is_wrong := places + counts > len(indices)).any():
        raise FormatError(f"the clusters of track {is_wrong.argmax()} lie beyond the {len(indices)} of {_INDICES}")
    if min(indices.min(initial=0), *layer_firsts) < 0:
        raise FormatError(f"{_INDICES} has a negative cluster index")
    indices = np.append(indices, np.int32(0))
    for layer in reversed(range(ITS_LAYERS)):
        is_present = pattern >> layer & 1
        clusters[:, layer] = np.where(is_present, indices.take(places) + layer_firsts[layer], -1)
        places += is_present


def _fill_vertices(result: Reconstruction, stored: Columns, frames: Records) -> NDArray[np.bool_]:
    """Returns which of them are UPC."""
    vertices = result.vertices
    if not np.array_equal(frames[["orbit", "bc"]], result.track_frames[["orbit", "bc"]]):
        raise FormatError(f"{_VERTEX_FRAMES} and {_TRACK_FRAMES} have different frames")
    # O2 also counts the vertices that its cut on the contributors has removed.
    filled = np.flatnonzero(frames["count"])
    room = np.diff(frames["first"][filled], append=len(vertices))
    frames["count"][filled] = np.minimum(frames["count"][filled], room)
    _file_under_frames(vertices, result.vertex_frames, frames, _VERTICES)
    for field, path in {**_POSITION, "cov": "mCov", "contributors": "mNContributors"}.items():
        vertices[field] = stored[path]
    return np.asarray(stored["mBits"] & _UPC_VERTEX != 0)
