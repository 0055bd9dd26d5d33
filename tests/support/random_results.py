"""Results of vertexing whose numbers are random, but whose indices and orders hold."""

from typing import NamedTuple

import numpy as np

from o2flow.barrel.aod.mc import MC_COLLISION, MC_PARTICLE, Generated
from o2flow.barrel.aod.records import AodRows
from o2flow.barrel.aod.rows import aod_rows
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.barrel.records import ASSOCIATION, BEAM, PRIMARY_VERTEX, TRACK_INFO, Collisions, Tracks
from o2flow.barrel.v0.records import V0, V0s
from o2flow.compute.memory import Count
from o2flow.io.labels import make_labels
from o2flow.messages.table import Table
from o2flow.track.state import TRACK_STATE

FRAME_LENGTH = 198


class Results(NamedTuple):
    states: np.ndarray
    info: np.ndarray
    vertices: np.ndarray
    associations: np.ndarray
    beam: np.ndarray
    v0s: np.ndarray


def random_rows(rng, count, dtype):
    return rng.normal(size=(count, dtype.itemsize // 4)).astype(np.float32).view(dtype).reshape(count)


def random_results(tracks=300, vertices=9, v0s=20, seed=0, frames=12):
    rng, frame_time = np.random.default_rng(seed), FRAME_LENGTH * BC_MICROSECONDS
    counts = tracks, tracks, vertices, tracks, 1, v0s if tracks and vertices else 0
    dtypes = TRACK_STATE, TRACK_INFO, PRIMARY_VERTEX, ASSOCIATION, BEAM, V0
    states, info, found, links, _, pairs = results = Results(*map(random_rows, [rng] * 6, counts, dtypes))
    roots = rng.normal(size=(tracks, 5, 5))
    states["cov"] = (roots @ roots.transpose(0, 2, 1))[:, *np.tril_indices(5)]
    info["frame"], spans_two = np.sort(rng.integers(frames, size=tracks)), rng.random(tracks) < 0.1
    info["time_range"] = (1 + spans_two) * frame_time / 2
    info["time"] = info["frame"] * frame_time + info["time_range"]
    info["its_layers"], info["its_chi2"] = rng.integers(1, 128, tracks), rng.exponential(9, tracks)
    present = info["its_layers"][:, None] >> np.arange(7) & 1
    info["its_cluster_sizes"] = (present * rng.integers(16, size=(tracks, 7))) @ 16 ** np.arange(7)
    found["frame"], found["contributors"] = np.sort(rng.integers(frames, size=vertices)), rng.integers(2, 99, vertices)
    found["time"], found["time_error"] = (found["frame"] + 0.5) * frame_time, frame_time / 12**0.5
    nearby = np.searchsorted(found["frame"], info["frame"]) + rng.integers(-2, 2, tracks)
    links["vertex"] = np.where((rng.random(tracks) < 0.2) | (nearby >= vertices), -1, np.maximum(nearby, -1))
    links["flags"] = np.where(links["vertex"] < 0, 2, rng.integers(4, size=tracks))
    if len(pairs):
        pairs["vertex"] = np.sort(rng.integers(vertices, size=v0s))
        pairs["positive"], pairs["negative"] = rng.integers(tracks, size=(2, v0s))
        pairs["type"], pairs["hypotheses"], pairs["fitted_as"] = rng.integers(1, 8, (3, v0s))
    return results


def rows_of(backend, results, spare_room=0, truncates=True):
    """AO2D's rows, on the host. The spare room is full of wild numbers."""

    def uploaded(rows):
        wild = np.full(spare_room * rows.itemsize, 0x7F, np.uint8).view(rows.dtype)
        return Table.of(np.concatenate([rows, wild])).moved(backend.upload)

    def count(rows):
        return Count(backend.upload(np.array([len(rows)], np.int32)), len(rows) + spare_room)

    with backend.pool.level():
        states, info, vertices, associations, _, v0s = map(uploaded, results)
        tracks = Tracks(states, info, None, count(results.info))
        collisions = Collisions(vertices, None, associations, None, count(results.vertices))
        rows = aod_rows(backend, tracks, collisions, V0s(v0s, count(results.v0s), None), truncates)
        sizes = map(len, (results.vertices, results.info, results.v0s))
        return AodRows(*(each.moved(backend.download)[:n] for each, n in zip(vars(rows).values(), sizes, strict=True)))


def random_truth(results, crossings=(5, 700)):
    """A particle for each track, of which all but the first have the one before as their mother."""
    tracks = len(results.info)
    collisions, particles = np.zeros(len(crossings), MC_COLLISION), np.zeros(tracks, MC_PARTICLE)
    collisions["bc"], particles["collision"] = crossings, np.arange(tracks) * len(crossings) // max(tracks, 1)
    particles["pdg"], particles["mothers"], particles["daughters"] = np.arange(tracks), -1, -1
    particles["mothers"][:, 0] = np.arange(tracks) - 1
    return Generated(collisions, particles, np.arange(tracks), make_labels(np.arange(tracks), particles["collision"]))
