"""Fuzz targets: each kind of truth, as it becomes a score and MC tables."""

import io
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from fuzz_file_targets import small_sample, track_entry
from fuzz_tools import Trial, file_trial, spoilt_array, target

from o2flow.barrel.aod.mc import mc_tables
from o2flow.its.files.track_file import TrackEntry
from o2flow.simulation.sample import Sample
from o2flow.simulation.scoring import match_timeframe
from o2flow.simulation.truth_files import open_truth

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from kinematics_files import write_context, write_kinematics


def use(path: Path, sample: Sample, entry: TrackEntry) -> None:
    source, timeframe, rows = open_truth(path), sample.timeframes[0], np.arange(len(entry.reconstruction.tracks))
    match_timeframe(*source.compare(entry, timeframe.clusters, timeframe.labels))
    generated = source.generated(entry, timeframe.clusters)
    mc_tables(generated, np.unique(generated.collisions["bc"]), rows, rows % 2, 2)


def o2_files(folder: Path) -> tuple[Sample, TrackEntry]:
    """Each event has a particle for every track number of the sample's labels."""
    sample, tracker = small_sample()
    events, rows = len(sample.truth["event_z"]), np.arange(len(sample.truth["particle_pt"]))
    members = {"mMotherTrackId": rows // 2 - 1, "mFirstDaughterTrackId": 2 * rows + 2, "mProp": rows % 6 << 1}
    infos = [{"weight": ("f", 2), "generator_id": ("i", 1)}] * events
    columns = {name: np.tile(values, events) for name, values in members.items()}
    write_kinematics(folder / "o2sim_Kine.root", [len(rows)] * events, columns, infos=infos)
    write_context(folder / "collisioncontext.root", ["o2sim"], [(99 * n, 0, [(0, n % events)]) for n in range(6)])
    return sample, track_entry(sample, tracker)


@target
def kinematics_file(folder: Path) -> Trial:
    inputs = o2_files(folder)
    return file_trial(folder / "o2sim_Kine.root", lambda path: use(path, *inputs))


@target
def collision_context(folder: Path) -> Trial:
    inputs = o2_files(folder)
    return file_trial(folder / "collisioncontext.root", lambda path: use(path, *inputs))


@target
def truth_arrays(folder: Path) -> Trial:
    sample, tracker = small_sample()
    entry, path = replace(track_entry(sample, tracker), labels=None), folder / "truth.npz"

    def trial(rng: Random) -> None:
        name = rng.choice(list(sample.truth))
        np.savez(stream := io.BytesIO(), **sample.truth | {name: spoilt_array(rng, sample.truth[name])})
        path.write_bytes(stream.getvalue())
        use(path, sample, entry)

    return trial
