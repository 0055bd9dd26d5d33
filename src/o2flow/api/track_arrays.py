"""Tracks and vertices as Awkward arrays, in the terms of an analysis."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import awkward
import numpy as np
from numpy.typing import NDArray

from o2flow.api.arguments import column
from o2flow.api.closest_approach import field_from_bending, nearest_vertices, track_helices
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.files.track_file import read_tracks as read_entries
from o2flow.its.labels import FAKE_FLAG, split_labels
from o2flow.its.plain_results import momenta, vertex_positions
from o2flow.its.records import FRAME, Records, empty_reconstruction
from o2flow.track.state import WEAKEST_FIELD

Point = Sequence[float] | NDArray[Any]
_Columns = dict[str, NDArray[Any]]

_ALL = slice(None)


def read_tracks(
    path: str | os.PathLike[str], *, timeframes: slice = _ALL, vertex: Point | None = None, treename: str = "o2sim"
) -> awkward.Array:
    """Read a track file into memory, with a record for each timeframe. Units are cm, GeV/c, kG and rad.

    A record has tf_counter, first_orbit, run_number, bz, and three lists:
    tracks: pt, eta, phi, charge, dca_xy, dca_z, vertex, frame, chi2, n_clusters and clusters; with MC labels also
        mc_track, mc_event and mc_fake.
    vertices: x, y, z, sigma_x, sigma_y, sigma_z, contributors and frame.
    frames: orbit, bc and flags.

    The file may have either of o2flow's layouts, or be O2's own. The entries of that one count from 0, have the run
    number 0, and take their field from the tracks' bending.

    timeframes: the entries to read, such as slice(100, 200).
    vertex: the point (x, y, z) to which phi, dca_xy and dca_z refer. By default each track takes the nearest vertex of
        its readout frame, whose index is its field `vertex`. Where there is none, that is -1 and the distances are NaN.

    Raises UserError for a bad file.
    """
    if not isinstance(timeframes, slice) or timeframes.step not in (None, 1):
        raise UserError(f"timeframes must be a slice without a step, such as slice(0, 10), not {timeframes!r}")
    return as_awkward(read_entries(os.fspath(path), treename, timeframes), vertex)


def as_awkward(entries: Iterable[TrackEntry], vertex: Point | None) -> awkward.Array:
    point = None if vertex is None else column("vertex", vertex, np.float64, 3)
    parts = [_tables(entry, point) for entry in entries]
    if not parts:
        blank = empty_reconstruction(np.zeros(0, FRAME), len(load_detector().layers))
        return as_awkward([TrackEntry(0, 0, 0, blank)], vertex)[:0]
    fields: dict[str, Any] = {}
    for table, columns in parts[0].items():
        joined = {name: np.concatenate([part[table][name] for part in parts]) for name in columns}
        if table == "timeframe":
            fields |= joined
        else:
            counts = [len(next(iter(part[table].values()))) for part in parts]
            fields[table] = awkward.unflatten(awkward.zip(joined, depth_limit=1), counts)
    return awkward.zip(fields, depth_limit=1)


def _tables(entry: TrackEntry, point: Records | None) -> dict[str, _Columns]:
    result, notes = entry.reconstruction, entry.annotations
    frames, vertices = result.track_frames, result.vertices
    bz = field_from_bending(result.tracks) if notes.bz is None else notes.bz[0]
    numbers = {"tf_counter": entry.tf_counter, "first_orbit": entry.first_orbit, "run_number": entry.run_number}
    flags = np.zeros(len(frames), np.uint8) if notes.frame_flags is None else notes.frame_flags
    return {
        "timeframe": {name: np.array([value], np.uint32) for name, value in numbers.items()}
        | {"bz": np.array([bz], np.float32)},
        "tracks": _track_columns(entry, float(bz), point),
        "vertices": vertex_positions(vertices) | {"frame": vertices["frame"]},
        "frames": {"orbit": frames["orbit"], "bc": frames["bc"].astype(np.uint16), "flags": flags},
    }


def _track_columns(entry: TrackEntry, bz: float, point: Records | None) -> _Columns:
    result = entry.reconstruction
    tracks, clusters, vertices = result.tracks, result.track_clusters, result.vertices
    has_field = abs(bz) >= WEAKEST_FIELD
    helices = track_helices(tracks, bz * has_field)
    if point is None:
        vertex = nearest_vertices(helices, tracks, vertices)
        # A track without a vertex gets the last entry: its direction is taken at the axis.
        passing = helices.approach({axis: np.append(vertices[axis], 0)[vertex] for axis in "xyz"})
        passing.dca_xy[vertex < 0] = passing.dca_z[vertex < 0] = np.nan
    else:
        vertex = np.full(len(tracks), -1, np.int32)
        passing = helices.approach(dict(zip("xyz", point, strict=True)))
    columns = {
        **momenta(tracks["inner"], has_field),
        **{name: values.astype(np.float32) for name, values in passing._asdict().items()},
        "vertex": vertex,
        "frame": tracks["frame"].copy(),  # a view would keep the whole records
        "chi2": tracks["chi2"].copy(),
        "n_clusters": (clusters >= 0).sum(axis=1, dtype=np.int8),
        "clusters": clusters,
    }
    if entry.labels is not None:
        mc_track, mc_event, _ = split_labels(entry.labels)
        columns |= {"mc_track": mc_track, "mc_event": mc_event, "mc_fake": entry.labels >= FAKE_FLAG}
    return columns
