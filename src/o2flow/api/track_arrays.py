"""Timeframes of tracks and vertices as Awkward arrays, in the terms of an analysis."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import awkward
import numpy as np
from numpy.typing import NDArray

from o2flow.api.arguments import column
from o2flow.api.arrays import Columns, Tables, alike, by_timeframe, joined, timeframe_tables, without_rows
from o2flow.api.columns import (
    cluster_sizes,
    distance_columns,
    label_fields,
    momentum_columns,
    primary_vertex_columns,
    state_columns,
    track_columns,
    vertex_columns,
)
from o2flow.api.sources import ALL, FIRST, Source, chosen_entries, files_of
from o2flow.barrel.chain import find_vertices
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexFile, has_collisions
from o2flow.barrel.records import ASSOCIATION, PRIMARY_VERTEX
from o2flow.compute.backends import open_backend
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.io.root.reading import find_tree, root_directory
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.files.track_file import read_tracks as read_entries
from o2flow.its.records import FRAME, ITS_LAYERS, empty_reconstruction
from o2flow.messages.table import Rows
from o2flow.track.field import Field
from o2flow.track.helix import arcs, curvature
from o2flow.track.material import tubes_of
from o2flow.track.propagator import Propagator

Point = Sequence[float] | NDArray[Any]

_NAME = "o2trac_its.root"


def read_tracks(
    path: Source, *, timeframes: slice = ALL, vertex: Point | None = None, treename: str = "o2sim"
) -> awkward.Array:
    """Read track files into memory, with a record for each timeframe. Units are cm, GeV/c, kG and rad.

    A record has tf_counter, first_orbit, run_number, bz, and the lists tracks, vertices, seeding_vertices and frames.
    docs/how-to/python.md has their fields. A track's `vertex` is the index of its primary vertex, to which dca_xy and
    dca_z refer. Without one, that is -1 and the distances are NaN. If a file lacks the primary vertices, they are found
    now, with the default keys.

    A file may have either of o2flow's layouts, or be O2's own. The entries of that one count from 0, have the run
    number 0, and take their field from the tracks' bending.

    path: a file, a pattern, a folder, a farm's directory, a text list, or a list of these.
    timeframes: the entries to read, counted through all files, such as slice(100, 200).
    vertex: a point (x, y, z) to which phi and the distances of all tracks refer instead. Their `vertex` is then -1.

    Raises UserError for a bad file.
    """
    parts = partial(_parts, files_of(path, _NAME), point=vertex, treename=treename)
    return by_timeframe(joined(parts(timeframes)) or without_rows(joined(parts(FIRST))) or _blank_tables())


def iterate_tracks(
    path: Source, *, timeframes: slice = ALL, vertex: Point | None = None, treename: str = "o2sim"
) -> Iterator[awkward.Array]:
    """Yield what read_tracks gives, as arrays of one timeframe each."""
    return map(by_timeframe, alike(_parts(files_of(path, _NAME), timeframes, vertex, treename)))


def count_entries(name: str, treename: str = "o2sim") -> int:
    with root_directory(Path(name)) as directory:
        return int(find_tree(directory, treename).num_entries)


def timing_numbers(entry: Any) -> dict[str, np.uint32]:
    return {name: np.uint32(getattr(entry, name)) for name in ("tf_counter", "first_orbit", "run_number")}


def track_tables(entry: TrackEntry, bz: float, vertices: Rows, associations: Rows) -> Tables:
    result, notes = entry.reconstruction, entry.annotations
    tracks, clusters, frames = result.tracks, result.track_clusters, result.track_frames
    at_start = momentum_columns(tracks["inner"], bz)
    columns = track_columns(tracks["inner"], associations, bz) | {
        **{name: at_start[name] for name in ("pt", "eta")},
        **state_columns(tracks["outer"], "outer_state"),
        **{name: tracks[name].copy() for name in ("frame", "chi2")},  # a view would keep the whole table
        "vertex": associations["vertex"].copy(),
        "next_frame": tracks["next_frame"] != 0,
        "n_clusters": (clusters >= 0).sum(axis=1, dtype=np.int8),
        "clusters": clusters,
        "cluster_sizes": cluster_sizes(tracks["cluster_sizes"], clusters.shape[1]),
        **label_fields(entry.labels),
    }
    flags = np.zeros(len(frames), np.uint8) if notes.frame_flags is None else notes.frame_flags
    return timeframe_tables(
        timing_numbers(entry) | {"bz": np.float32(bz)},
        tracks=columns,
        vertices=primary_vertex_columns(vertices),
        seeding_vertices=vertex_columns(result.vertices, "frame"),
        frames={"orbit": frames["orbit"], "bc": frames["bc"].astype(np.uint16), "flags": flags},
    )


def refer_to_point(tracks: Columns, states: Rows, bz: float, point: Point | None) -> None:
    if point is not None:
        carrier = Propagator(open_backend("cpu"), Field.uniform(np.nan_to_num(bz)), "pion", tubes_of(load_detector()))
        ends = carrier.to_point(states, *column("vertex", point, np.float64, 3)).values
        tracks |= distance_columns(ends) | {"phi": momentum_columns(ends, bz)["phi"]}
        tracks["vertex"][:], tracks["is_contributor"][:], tracks["is_ambiguous"][:] = -1, False, False


def _parts(files: list[str], timeframes: slice, point: Point | None, treename: str) -> Iterator[tuple[str, Tables]]:
    for name, entries in chosen_entries(files, timeframes, lambda name: count_entries(name, treename)):
        with ExitStack() as resources:
            stored, first = None, 0
            for place, entry in enumerate(read_entries(name, treename, entries)):
                if not place and has_collisions(name, treename):
                    stored = resources.enter_context(PrimaryVertexFile(name, treename))
                    first = entries.indices(len(stored))[0]
                result, notes = entry.reconstruction, entry.annotations
                bz = field_from_bending(result.tracks) if notes.bz is None else float(notes.bz[0])
                vertexed = _stored_vertices(stored, first + place, entry) if stored else _new_vertices(name, entry, bz)
                tables = track_tables(entry, bz, *vertexed)
                refer_to_point(tables["tracks"], result.tracks["inner"], bz, point)
                yield name, tables


def _stored_vertices(file: PrimaryVertexFile, number: int, entry: TrackEntry) -> tuple[Rows, Rows]:
    own = file.read(number)
    if len(own.associations) != len(entry.reconstruction.tracks):
        raise UserError(f"cannot read entry {number} of {file.path}: not each of its tracks has a collision's index")
    return own.vertices, own.associations


def _new_vertices(name: str, entry: TrackEntry, bz: float) -> tuple[Rows, Rows]:
    backend, field = open_backend("cpu"), float(np.nan_to_num(bz))
    try:
        found = find_vertices(backend, entry.reconstruction, field, first_orbit=entry.first_orbit, with_v0s=False)
    except UserError as error:
        raise UserError(f"cannot find the vertices of timeframe {entry.tf_counter} of {name}: {error}") from None
    return found.collisions, found.associations


def _blank_tables() -> Tables:
    entry = TrackEntry(0, 0, 0, empty_reconstruction(np.zeros(0, FRAME), ITS_LAYERS))
    return without_rows(track_tables(entry, 0, np.zeros(0, PRIMARY_VERTEX), np.zeros(0, ASSOCIATION)))


def field_from_bending(tracks: Rows) -> float:
    """For a file without it. The median of a few hundred tracks is good to about 1%, and none give NaN."""
    if not len(tracks):
        return np.nan
    fields = arcs(tracks["inner"], tracks["outer"])[0].curvature / curvature(tracks["inner"]["q2pt"], 1.0)
    finite = fields[np.isfinite(fields)]
    return float(np.median(finite)) if len(finite) else 0.0
