"""Primary vertices and V0s from tracks in memory."""

import os
import warnings
from collections.abc import Mapping

import awkward
import numpy as np

from o2flow.api.aod_tables import blank_tables
from o2flow.api.arguments import Keys, check_device, column, conditions_url, key_texts
from o2flow.api.arrays import Columns, Tables, check_none_missing, columns_of, joined
from o2flow.api.collisions import LINKS, assembled, check_table
from o2flow.api.columns import PION, SIZE_BITS, collision_columns, states_in, track_columns, v0_columns
from o2flow.barrel.chain import BarrelChain
from o2flow.barrel.checks import check_tracks
from o2flow.barrel.frame_times import timed_frames
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.barrel.primary import settings as primary
from o2flow.barrel.settings import ChainSettings, Step, chain_settings
from o2flow.barrel.v0 import settings as v0
from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.errors import UserError
from o2flow.its.frames import BC_PER_ORBIT, Readout
from o2flow.its.records import FRAME, Reconstruction, Records, empty_reconstruction, with_ranges
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

KEY_PREFIXES = (*primary.KEY_PREFIXES, *v0.KEY_PREFIXES)
_STEPS = (Step.COLLISIONS, Step.V0S)
_NEEDED = {"state", "mass", "chi2", "frame", "next_frame", "clusters", "cluster_sizes"}


def find_collisions(
    timeframes: awkward.Array | awkward.Record,
    conditions: str | os.PathLike[str] | None = None,
    *,
    tracks: awkward.Array | None = None,
    table: str = "collisions",
    keys: Keys | None = None,
    device: str = "cpu",
) -> awkward.Array:
    """Find the primary vertices and V0s of tracks in memory, and return them as read_aod does.

    timeframes: what read_tracks or ItsTracker.track gives. The tracks keep their fields.
    conditions: a folder of snapshots, for the mean vertex and the frames' length. By default the tracks tell both.
    tracks: a selection of timeframes.tracks, to be used in their place. A track's `row` is then its place in that.
    table: "collisions", "tracks" or "v0s", as for read_aod.
    keys: O2's keys of pvertexer and svertexer, such as {"pvertexer.minTracksPerVtx": 3}.
    device: "cpu", "cuda" or "hip". All give the same bits.

    Raises UserError for bad input, a bad setting or a missing GPU.
    """
    check_device(device)
    check_table(table)
    texts = key_texts(keys)
    if foreign := [key for key in texts if not key.startswith(KEY_PREFIXES)]:
        raise UserError(f"{foreign[0]} is no key of the vertexers, whose keys begin with {', '.join(KEY_PREFIXES)}")
    warn_of_idle_keys(texts)
    settings = chain_settings(_STEPS, texts)
    if not {"tracks", "frames", "bz"} <= set(getattr(timeframes, "fields", ())):
        raise UserError("the timeframes must be what read_tracks or ItsTracker.track gives")
    chosen = timeframes.tracks if tracks is None else tracks
    if not set(getattr(chosen, "fields", ())) >= _NEEDED or chosen.ndim != timeframes.frames.ndim:
        raise UserError("the tracks must be a selection of timeframes.tracks, with their lists and fields")
    if chosen.ndim > 1 and len(chosen) != len(timeframes):
        raise UserError(f"there are tracks for {len(chosen)} timeframes, not for {len(timeframes)}")
    check_none_missing(chosen)
    if awkward.any(abs(chosen.mass - PION.mass) > 1e-3):
        raise UserError("the vertexers need the tracks as the tracker has fitted them, with the mass of a pion")
    pairs = zip(timeframes, chosen, strict=True) if chosen.ndim > 1 else [(timeframes, chosen)]
    backend, reader = open_backend(device), ConditionsReader(conditions_url(conditions)) if conditions else None
    parts = (("", _tables(backend, timeframe, columns_of(own), reader, settings)) for timeframe, own in pairs)
    return assembled(joined(parts, LINKS) or blank_tables(), table)


def warn_of_idle_keys(keys: Mapping[str, str]) -> None:
    own = {key: value for key, value in keys.items() if key.startswith(KEY_PREFIXES)}
    for key in chain_settings(_STEPS, own).ignored_keys:
        warnings.warn(f"{key} has no effect on the vertexers", stacklevel=3)


def _tables(
    backend: Backend,
    timeframe: awkward.Record,
    tracks: Columns,
    reader: ConditionsReader | None,
    settings: ChainSettings,
) -> Tables:
    timing = Timing(int(timeframe.tf_counter), int(timeframe.first_orbit), int(timeframe.run_number))
    conditions, bz = reader.at(timing) if reader else None, float(np.nan_to_num(timeframe.bz))
    frames = np.zeros(len(timeframe.frames), FRAME)
    frames["orbit"], frames["bc"] = timeframe.frames.orbit, timeframe.frames.bc
    order = np.argsort(column("frame", tracks["frame"], np.uint32, below=len(frames)), kind="stable")
    tracks = {name: values[order] for name, values in tracks.items() if name != "vertex"}
    result = _reconstruction(tracks, with_ranges(frames, np.bincount(tracks["frame"], minlength=len(frames))))
    check_tracks(result.tracks, result.track_clusters, result.track_frames)
    readout = Readout(settings.its.readout_keys, (conditions and conditions.alpide_param) or {})
    chain = BarrelChain(backend, settings, bz, conditions.mean_vertex if conditions else None)
    found = chain.run(result, timed := timed_frames(result.track_frames, timing.first_orbit, readout)).tables
    vertices, associations, v0s = np.asarray(found["collisions"]), found["associations"], found["v0s"]
    crossings = np.rint(vertices["time"] / np.float64(BC_MICROSECONDS)).astype(np.int64)
    vertices["time"] -= crossings * BC_MICROSECONDS
    runs = np.full(len(vertices), timing.run_number)
    collisions = collision_columns(vertices, crossings + timed.clock.first_orbit * BC_PER_ORBIT, runs)
    tracks |= track_columns(result.tracks["inner"], associations, bz)
    return {
        "collisions": collisions | {"tf_counter": np.full(len(vertices), timing.tf_counter, np.uint32)},
        "tracks": tracks | {"collision": associations["vertex"], "row": order.astype(np.int32)},
        "v0s": v0_columns(v0s, v0s, "collision"),
    }


def _reconstruction(tracks: Columns, frames: Records) -> Reconstruction:
    count, layers = tracks["clusters"].shape
    result = empty_reconstruction(frames, layers, count)
    result.track_frames[:], result.track_clusters[:] = frames, tracks["clusters"]
    result.tracks.memory[:] = 0
    result.tracks["inner"].fill(Table.of(states_in(tracks)))
    for name in "chi2", "frame", "next_frame":
        result.tracks[name] = tracks[name]
    shifts = SIZE_BITS * np.arange(layers, dtype=np.uint64)
    result.tracks["cluster_sizes"] = (tracks["cluster_sizes"].astype(np.uint64) << shifts).sum(axis=1)
    return result
