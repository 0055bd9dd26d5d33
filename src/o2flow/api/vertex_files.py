"""The files of primary vertices and of V0s, as Awkward arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import awkward
import numpy as np

from o2flow.api.arrays import Tables, by_timeframe, joined, timeframe_tables, without_rows
from o2flow.api.columns import association_columns, primary_vertex_columns, v0_columns
from o2flow.api.sources import ALL, Source, chosen_entries, files_of
from o2flow.api.track_arrays import count_entries, timing_numbers
from o2flow.barrel.files.primary_vertex_file import PRIMARY_VERTEX_FILE_NAME, PrimaryVertexEntry, PrimaryVertexFile
from o2flow.barrel.files.secondary_vertex_file import SECONDARY_VERTEX_FILE_NAME, V0Entry, V0File
from o2flow.barrel.records import ASSOCIATION, BEAM, PRIMARY_VERTEX
from o2flow.barrel.v0.records import V0
from o2flow.messages.table import Table


def read_vertices(path: Source, *, timeframes: slice = ALL) -> awkward.Array:
    """Read files like o2_primary_vertex.root, with a record for each timeframe. The arguments are read_tracks' too.

    A record has tf_counter, first_orbit, run_number, the list `vertices`, and the list `tracks`. That says for each
    row of the track file which `vertex` it has, and how it passes that. Raises UserError for a bad file.
    """
    blank = PrimaryVertexEntry(0, 0, 0, Table.empty(0, PRIMARY_VERTEX), Table.empty(0, ASSOCIATION), np.zeros(1, BEAM))
    return by_timeframe(joined(_vertex_parts(path, timeframes)) or without_rows(_vertex_tables(blank)))


def iterate_vertices(path: Source, *, timeframes: slice = ALL) -> Iterator[awkward.Array]:
    """Yield what read_vertices gives, as arrays of one timeframe each."""
    return (by_timeframe(tables) for _, tables in _vertex_parts(path, timeframes))


def read_v0s(path: Source, *, timeframes: slice = ALL) -> awkward.Array:
    """Read files like o2_secondary_vertex.root, with a record for each timeframe. The arguments are read_tracks' too.

    A record has tf_counter, first_orbit, run_number and the list `v0s`. Their `vertex`, `positive_index` and
    `negative_index` are rows of that timeframe's vertices and tracks. Raises UserError for a bad file.
    """
    blank = V0Entry(0, 0, 0, Table.empty(0, V0))
    return by_timeframe(joined(_v0_parts(path, timeframes)) or without_rows(_v0_tables(blank)))


def iterate_v0s(path: Source, *, timeframes: slice = ALL) -> Iterator[awkward.Array]:
    """Yield what read_v0s gives, as arrays of one timeframe each."""
    return (by_timeframe(tables) for _, tables in _v0_parts(path, timeframes))


def _vertex_parts(path: Source, timeframes: slice) -> Iterator[tuple[str, Tables]]:
    return _parts(files_of(path, PRIMARY_VERTEX_FILE_NAME), timeframes, PrimaryVertexFile, _vertex_tables)


def _v0_parts(path: Source, timeframes: slice) -> Iterator[tuple[str, Tables]]:
    return _parts(files_of(path, SECONDARY_VERTEX_FILE_NAME), timeframes, V0File, _v0_tables)


def _parts(
    files: list[str], timeframes: slice, kind: type[PrimaryVertexFile | V0File], tables_of: Callable[[Any], Tables]
) -> Iterator[tuple[str, Tables]]:
    for name, entries in chosen_entries(files, timeframes, count_entries):
        with kind(name) as file:
            for entry in range(len(file))[entries]:
                yield name, tables_of(file.read(entry))


def _vertex_tables(entry: PrimaryVertexEntry) -> Tables:
    tracks = association_columns(entry.associations) | {"vertex": entry.associations["vertex"].copy()}
    return timeframe_tables(timing_numbers(entry), vertices=primary_vertex_columns(entry.vertices), tracks=tracks)


def _v0_tables(entry: V0Entry) -> Tables:
    return timeframe_tables(timing_numbers(entry), v0s=v0_columns(entry.v0s, entry.v0s, "vertex"))
