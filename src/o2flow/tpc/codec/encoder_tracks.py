"""Tracks of either kind on the device, as the struct Tracks of encode.h."""

from typing import NamedTuple

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan, list_flagged
from o2flow.errors import FormatError
from o2flow.tpc.clusters import Tracks, starts_of
from o2flow.tpc.tracking.records import TpcTracks


class TracksOnDevice(NamedTuple):
    q2pt: Array
    first: Array
    clusters: Array
    legs: Array


def on_device(backend: Backend, tracks: Tracks | TpcTracks, clusters: int) -> TracksOnDevice:
    """`clusters` is the timeframe's number of them."""
    if isinstance(tracks, TpcTracks):
        return _shared_out(backend, tracks, clusters)
    tracks.check(clusters)
    return TracksOnDevice(*map(backend.lend, (tracks.q2pt, starts_of(tracks.lengths), tracks.clusters, tracks.legs)))


def _shared_out(backend: Backend, tracks: TpcTracks, clusters: int) -> TracksOnDevice:
    """They keep their direction: the model starts radially, which suits a track's inner end."""
    kernels, table, halves, listed = backend.kernels("tpc"), tracks.table, 2 * len(tracks.table), tracks.clusters.size
    if tracks.rows.size != listed:
        raise FormatError(f"the tracks list {listed} clusters in {tracks.rows.size} rows")
    q2pt, first = backend.empty(halves, np.float32), backend.zeros(halves + 1, np.int32)
    members = backend.empty(listed, np.int32)
    with backend.pool.level():
        given = {"q2pt": table["inner"]["q2pt"], "first": table["first_cluster"], "count": table["clusters"]}
        given |= {"clusters": tracks.clusters, "rows": tracks.rows, "owners": backend.zeros(clusters, np.int32)}
        found = {name: backend.lend(values) for name, values in given.items()}
        kernels.claim_clusters(len(table), found, last_wrong := backend.zeros(1, np.int32))
        if wrong := backend.download(last_wrong)[0]:
            raise FormatError(f"track {wrong - 1} does not fit the list of clusters, or the {clusters} that there are")
        first_of_half, is_kept = backend.empty(halves + 1, np.int32), backend.empty(halves + 1, np.int32)
        kernels.measure_halves(halves, found, first_of_half, is_kept)
        total = backend.fetch(exclusive_scan(backend, first_of_half, halves))
        kept, count = list_flagged(backend, is_kept, halves)
        kernels.list_halves(count, found, kept, first_of_half, q2pt, first, members)
        n_tracks = int(backend.download(count.value)[0])
    members = members[: int(total[0])]
    return TracksOnDevice(q2pt[:n_tracks], first[: n_tracks + 1], members, backend.zeros(members.size, np.uint8))
