"""AO2D files as Awkward arrays."""

from collections.abc import Iterator, Mapping
from functools import partial

import awkward

from o2flow.api.aod_tables import DataFrame, blank_tables
from o2flow.api.arguments import check_device
from o2flow.api.arrays import Tables, alike, joined, without_rows
from o2flow.api.collisions import LINKS, assembled, check_table
from o2flow.api.sources import ALL, FIRST, Source, chosen_entries, files_of
from o2flow.barrel.aod.reader import AodFile
from o2flow.compute.backends import open_backend
from o2flow.io.access import reading

Bz = float | Mapping[int, float] | None

_NAME = "AO2D.root"


def read_aod(
    path: Source, *, table: str = "collisions", timeframes: slice = ALL, bz: Bz = None, device: str = "cpu"
) -> awkward.Array:
    """Read AO2D files into memory, as an array of collisions with their `tracks` and `v0s`. Units: cm, GeV/c, kG, rad.

    Collisions are places, and tracks and V0s are momenta, with the methods of the package `vector`. A V0 has its
    daughters `positive` and `negative`. With MC truth, each of them has `mc`: what was simulated, or None.
    docs/how-to/analysis.md lists all fields.

    path: a file, a pattern, a folder, a farm's directory, a text list, or a list of these.
    table: "tracks" gives all tracks in one list, also those whose `collision` is -1. The result's
        attrs["tracks_without_collision"] counts those. Further tables are "v0s", "mc_collisions" and "mc_particles".
    timeframes: the directories DF_… to read, counted through all files, such as slice(100, 200).
    bz: for a file of O2, which does not store it: the field in kG, or a dict of it by run number. Its tracks are then
        followed to their collisions, and its V0s fitted, on the `device`.

    Raises UserError for a bad file.
    """
    check_table(table)
    parts = partial(_parts, files_of(path, _NAME), bz=bz, device=device)
    return assembled(joined(parts(timeframes), LINKS) or without_rows(joined(parts(FIRST))) or blank_tables(), table)


def iterate_aod(
    path: Source, *, table: str = "collisions", timeframes: slice = ALL, bz: Bz = None, device: str = "cpu"
) -> Iterator[awkward.Array]:
    """Yield what read_aod gives, for one directory DF_… at a time. Indices count within that."""
    check_table(table)
    return map(partial(assembled, table=table), alike(_parts(files_of(path, _NAME), timeframes, bz, device)))


def _parts(files: list[str], timeframes: slice, bz: Bz, device: str) -> Iterator[tuple[str, Tables]]:
    check_device(device)
    backend = open_backend(device)
    for name, entries in chosen_entries(files, timeframes, _count):
        with AodFile(name) as file:
            for frame in file.frames[entries]:
                with reading(f"{frame} of {name}"):
                    tables = DataFrame(file, frame).tables(bz, backend)
                yield name, tables


def _count(name: str) -> int:
    with AodFile(name) as file:
        return len(file.frames)
