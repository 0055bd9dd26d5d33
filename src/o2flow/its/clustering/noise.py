"""Flags the clusters of hot pixels and of chips that burst into noise (noise.h)."""

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.its.records import Records, cluster_fields
from o2flow.its.report import counts_of, new_tallies
from o2flow.messages.table import Table

# A hot pixel, or a chip in one frame. A burst's row and column, and a pixel's frame, are -1.
NOISE_SOURCE = np.dtype([(name, "i4") for name in ("chip", "row", "column", "frame", "clusters")])
NO_NOISE = np.zeros(0, NOISE_SOURCE)

_FOUND, _COUNTS = dtype_of("its::NoiseSource"), dtype_of("its::NoiseCounts")
_FEWEST_CLUSTERS_OF_SOURCE, _PROBE_STRIDE = constant("its::kFewestHotFirings"), constant("its::kBurstProbeStride")


def flag_noise(
    backend: Backend, model: np.void, chips: int, clusters: Table, frame_starts: Array, is_noise: Array, tally: Array
) -> Array:
    """Of a whole timeframe. Returns room for the sources, in no fixed order; the tally gets their number."""
    kernels, room = backend.kernels("its"), clusters.size
    count, sources = Count(frame_starts[-1:], room), backend.empty(room // _FEWEST_CLUSTERS_OF_SOURCE, _FOUND)
    with backend.pool.level():
        buckets, counts = backend.zeros(room // 2 + 1, np.int32), backend.empty(1, _COUNTS)
        search = {"clusters": clusters, "frame_starts": frame_starts, "buckets": buckets, "counts": counts}
        search |= {"is_noise": is_noise, "sources": sources, "tally": tally}
        suspects = backend.empty(room, np.int32), backend.empty(2 * room, dtype_of("its::Firings"))
        suspected, bucket_of = Count(member_of(counts, "suspects"), room), backend.empty(room, np.int32)
        kernels.count_firings(count, search, bucket_of)
        kernels.set_hot_firings(1, search)
        kernels.list_suspects(count, search, bucket_of, *suspects)
        kernels.count_suspects(suspected, search, *suspects)
        kernels.flag_hot_pixels(suspected, search, *suspects)
        kernels.flag_bursts(room // _PROBE_STRIDE, search, model, chips)
    return sources


def bytes_needed(clusters: int, frames: int) -> int:
    """By find_noise."""
    return 36 * clusters + 4 * frames + 10_000


def find_noise(
    backend: Backend, model: np.void, chips: int, compact: Table, frame_starts: NDArray[np.int32]
) -> tuple[NDArray[np.uint8], Records]:
    """The same for a timeframe that is not loaded: its flags and its sources. It waits for the device."""
    with backend.pool.level():
        is_noise, tally = backend.empty(len(compact), np.uint8), new_tallies(backend)
        timeframe = compact.moved(backend.lend), backend.lend(frame_starts)
        sources = flag_noise(backend, model, chips, *timeframe, is_noise, tally)
        count = counts_of(backend.download(tally))[0]["noise sources"]
        return backend.download(is_noise), backend.download(sources[:count])


def describe_sources(found: Records, compact: Table, frame_starts: NDArray[np.int32]) -> Records:
    """As sorted NOISE_SOURCE records."""
    sources, is_burst = np.empty(len(found), NOISE_SOURCE), found["is_burst"] != 0
    row, column, _ = cluster_fields(compact["data"][found["cluster"]].astype(np.int32))
    sources["chip"], sources["clusters"] = compact["chip"][found["cluster"]], found["clusters"]
    sources["row"], sources["column"] = np.where(is_burst, -1, [row, column])
    sources["frame"] = np.where(is_burst, np.searchsorted(frame_starts, found["cluster"], "right") - 1, -1)
    return sources[np.lexsort([sources[name] for name in ("frame", "column", "row", "chip")])]
