"""Timeframes of TPC tracks as Awkward arrays."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import awkward
import numpy as np

from o2flow.api.arrays import Tables, alike, by_timeframe, joined, timeframe_tables, without_rows
from o2flow.api.columns import label_fields, momentum_columns, state_columns
from o2flow.api.sources import ALL, FIRST, Source, chosen_entries, files_of
from o2flow.api.track_arrays import count_entries, field_from_bending, timing_numbers
from o2flow.errors import UserError
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.files.track_file import TRACK_FILE_NAME, TREE_NAME, TrackEntry, TrackFile
from o2flow.tpc.tracking.drift import TIME_BIN_US
from o2flow.tpc.tracking.records import SIDE_A, SIDE_C, TRACK, TpcTracks
from o2flow.track.state import HYPOTHESES


def read_tpc_tracks(path: Source, *, timeframes: slice = ALL, treename: str = TREE_NAME) -> awkward.Array:
    """Read files of TPC tracks into memory, with a record for each timeframe. Units are cm, GeV/c, kG and rad.

    A record has tf_counter, first_orbit, run_number, bz, drift_velocity, time_offset, and the list tracks.
    docs/how-to/python.md has their fields.

    A file may have either of o2flow's layouts, or be O2's own. The entries of that one count from 0, have the run
    number 0 and no drift, and take their field from the tracks' bending. Its tracks have `places_in_rows` instead of
    `clusters`.

    path: a file, a pattern, a folder, a farm's directory, a text list, or a list of these.
    timeframes: the entries to read, counted through all files, such as slice(100, 200).

    Raises UserError for a bad file.
    """
    parts = partial(_parts, files_of(path, TRACK_FILE_NAME), treename=treename)
    tables = joined(parts(timeframes)) or without_rows(joined(parts(FIRST)))
    return by_timeframe(tables or without_rows(tpc_track_tables(TrackEntry(Timing(0), TpcTracks(), np.zeros(0)))))


def iterate_tpc_tracks(path: Source, *, timeframes: slice = ALL, treename: str = TREE_NAME) -> Iterator[awkward.Array]:
    """Yield what read_tpc_tracks gives, as arrays of one timeframe each."""
    return map(by_timeframe, alike(_parts(files_of(path, TRACK_FILE_NAME), timeframes, treename)))


def tpc_track_tables(entry: TrackEntry) -> Tables:
    table, dedx = entry.tracks.table, entry.tracks.table["dedx"]
    bz = field_from_bending(table) if np.isnan(entry.bz) else entry.bz
    hypotheses = np.where((table["hypothesis"] >= 0) & (table["hypothesis"] < len(HYPOTHESES)), table["hypothesis"], -1)
    masses, charges = np.array([*HYPOTHESES.values(), (np.nan, 1)], np.float32)[hypotheses].T
    ends = awkward.index.Index64(starts_of(table["clusters"]))

    def lists(values: Any) -> Any:
        return awkward.Array(awkward.contents.ListOffsetArray(ends, awkward.contents.NumpyArray(values)))

    own = {name: table[name] for name in ("time0", "time_later", "time_earlier", "chi2", "legs", "hypothesis")}
    own |= {"dedx": dedx["total"][:, -1], "dedx_max": dedx["peak"][:, -1], "n_clusters": table["clusters"]}
    own |= {"chambers.dedx": dedx["total"][:, :-1], "chambers.dedx_max": dedx["peak"][:, :-1]}
    own |= {f"chambers.n_{name}": dedx[name][:, None].view(np.uint8) for name in ("clusters", "rows")}
    columns = {
        **momentum_columns(table["inner"], bz, (masses, charges)),
        "time": table["time0"] * np.float32(TIME_BIN_US),
        **{name: np.array(values, order="C") for name, values in own.items()},  # a view would keep the whole table
        "is_on_side_a": table["sides"] & SIDE_A != 0,
        "is_on_side_c": table["sides"] & SIDE_C != 0,
        "places_in_rows" if entry.row_counts is None else "clusters": lists(entry.tracks.clusters),
        "rows": lists(entry.tracks.rows),
        "bz": np.full(len(table), bz, np.float32),
        **state_columns(table["inner"]),
        **state_columns(table["outer"], "outer_state"),
        **label_fields(entry.labels),
    }
    conditions = {"bz": bz, "drift_velocity": entry.drift_velocity, "time_offset": entry.time_offset}
    numbers = timing_numbers(entry.timing) | {name: np.float32(value) for name, value in conditions.items()}
    return timeframe_tables(numbers, tracks=columns)


def for_encoder(tracks: awkward.Array) -> TpcTracks:
    """With only what the encoder reads."""
    if (
        not isinstance(tracks, awkward.Array)
        or tracks.ndim != 1
        or not {"state", "clusters", "rows"} <= set(tracks.fields)
    ):
        raise UserError("the tracks must be those of one timeframe, such as TpcTracker.track(clusters).tracks")
    table, lengths = Table.empty(len(tracks), TRACK), awkward.to_numpy(awkward.num(tracks.clusters))
    table["inner"]["q2pt"], table["clusters"] = awkward.to_numpy(tracks.state.q2pt), lengths
    table["first_cluster"] = starts_of(lengths)[:-1]
    clusters, rows = (awkward.to_numpy(awkward.flatten(tracks[name])) for name in ("clusters", "rows"))
    return TpcTracks(table, clusters.astype(np.int32, copy=False), rows.astype(np.uint16, copy=False))


def _parts(files: list[str], timeframes: slice, treename: str) -> Iterator[tuple[str, Tables]]:
    for name, entries in chosen_entries(files, timeframes, lambda name: count_entries(name, treename)):
        with TrackFile(name, treename) as file:
            for entry in range(len(file))[entries]:
                yield name, tpc_track_tables(file.read(entry))
