"""The checks of an asynchronous pass's vertices and of its AO2D file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexFile
from o2flow.io.junit import Case
from o2flow.its.records import Records
from o2flow.ops.system_test.stages import Pass
from o2flow.ops.system_test.verdicts import Arrays, judged, same_timeframes
from o2flow.simulation.scoring import wilson_interval
from o2flow.simulation.truth_files import open_truth
from o2flow.simulation.truth_names import TRUTH_FILE_NAME
from o2flow.simulation.vertex_scoring import tally_vertexing

_LOWEST_EFFICIENCY = 0.97


def collisions_found(this: Pass, sigmas: float) -> Case:
    truth = open_truth(Path(TRUTH_FILE_NAME))
    with PrimaryVertexFile(this.tracks) as file:
        pairs = zip(
            truth.entries(Path(this.tracks), Path(this.its_clusters)), map(file.read, range(len(file))), strict=True
        )
        tallies = [tally_vertexing(truth.compare(*tracks), own.vertices, own.associations) for tracks, own in pairs]
    found, findable = (int(sum(count(tally["found"]) for tally in tallies)) for count in (np.count_nonzero, len))
    if not findable:
        return judged(False, "no collision could have been found: raise NEvents")
    message = f"{found:,} of {findable:,} with at least 5 tracks; the bound is {_LOWEST_EFFICIENCY:.0%}"
    return judged(wilson_interval(found, findable, sigmas)[1] >= _LOWEST_EFFICIENCY, message, collisions=found)


def whole_aod(this: Pass) -> Case:
    """Each collision must have as many tracks in it as in the track file."""

    def by_collision(indices: Records, collisions: int) -> Arrays:
        return {"the collisions' tracks": np.bincount(indices + 1, minlength=collisions + 1)}

    with AodFile(this.aod) as aod, PrimaryVertexFile(this.tracks) as file:
        stored = (
            by_collision(
                aod.read(frame, "O2track_iu")["fIndexCollisions"], len(aod.read(frame, "O2collision")["fPosZ"])
            )
            for frame in aod.frames
        )
        entries = map(file.read, range(len(file)))
        due = (by_collision(each.associations["vertex"], len(each.vertices)) for each in entries)
        return same_timeframes(stored, due)


def aod_tables(this: Pass) -> Iterator[Arrays]:
    with AodFile(this.aod) as file:
        for frame in file.frames:
            tables = {table: file.read(frame, table) for table in file.tables(frame)}
            yield {f"{table}.{name}": values for table in tables for name, values in tables[table].items()}
