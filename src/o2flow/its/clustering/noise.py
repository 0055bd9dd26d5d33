"""Flags the clusters of hot pixels and of chips that burst into noise (noise.h)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.its.clustering.decoding import Decoder
from o2flow.its.clustering.repeats import Timeframe, flag_repeats
from o2flow.its.records import Records, cluster_fields
from o2flow.its.report import counts_of, new_tallies
from o2flow.messages.table import Table

# A hot pixel, or a chip in one frame. A burst's row and column, and a pixel's frame, are -1.
NOISE_SOURCE = np.dtype([(name, "i4") for name in ("chip", "row", "column", "frame", "clusters")])
NO_NOISE = np.zeros(0, NOISE_SOURCE)

_FOUND, _COUNTS = dtype_of("its::NoiseSource"), dtype_of("its::NoiseCounts")
_FEWEST_CLUSTERS_OF_SOURCE, _PROBE_STRIDE = constant("its::kFewestHotFirings"), constant("its::kBurstProbeStride")


class Noise(NamedTuple):
    flags: NDArray[np.uint8]  # By cluster, with the repeats.
    sources: Records
    repeats: int


def flag_noise(
    backend: Backend, decoder: Decoder, timeframe: Timeframe, own_frames: int | Count, tally: Array
) -> Array:
    """And the repeats. Returns room for the sources, in no fixed order; the tally gets their number."""
    clusters, frame_starts, is_noise = timeframe.clusters, timeframe.frame_starts, timeframe.is_noise
    kernels, room = backend.kernels("its"), clusters.size
    count, sources = Count(frame_starts[-1:], room), backend.empty(room // _FEWEST_CLUSTERS_OF_SOURCE, _FOUND)
    with backend.pool.level():
        buckets, counts = backend.zeros(room // 2 + 1, np.int32), backend.empty(1, _COUNTS)
        search = {"clusters": clusters, "frame_starts": frame_starts, "buckets": buckets, "counts": counts}
        search |= {"is_noise": is_noise, "sources": sources, "tally": tally}
        suspects = backend.empty(room, np.int32), backend.empty(2 * room, dtype_of("its::Firings"))
        suspected, bucket_of = Count(member_of(counts, "suspects"), room), backend.empty(room, np.int32)
        kernels.count_firings(count, search, bucket_of)
        kernels.set_hot_firings(1, search, own_frames)
        kernels.list_suspects(count, search, bucket_of, *suspects)
        kernels.count_suspects(suspected, search, *suspects)
        kernels.flag_hot_pixels(suspected, search, *suspects)
        kernels.flag_bursts(room // _PROBE_STRIDE, search, decoder.model, decoder.chips)
    flag_repeats(backend, decoder.model, timeframe, tally)
    return sources


def bytes_needed(clusters: int, frames: int) -> int:
    """By find_noise."""
    return 36 * clusters + 40 * frames + 60_000


def find_noise(
    backend: Backend, decoder: Decoder, compact: Table, frame_starts: NDArray[np.int32], follows: NDArray[np.bool_]
) -> Noise:
    """The same for a timeframe that is not loaded. It waits for the device."""
    with backend.pool.level():
        is_noise, tally = backend.empty(len(compact), np.uint8), new_tallies(backend)
        starts, followers, dictionary = map(backend.lend, (frame_starts, follows, decoder.dictionary))
        timeframe = Timeframe(compact.moved(backend.lend), starts, followers, dictionary, is_noise)
        sources = flag_noise(backend, decoder, timeframe, len(frame_starts) - 1, tally)
        (counts,) = counts_of(backend.download(tally))
        return Noise(
            backend.download(is_noise), backend.download(sources[: counts["noise sources"]]), counts["repeats"]
        )


def describe_sources(found: Records, compact: Table, frame_starts: NDArray[np.int32]) -> Records:
    """As sorted NOISE_SOURCE records."""
    sources, is_burst = np.empty(len(found), NOISE_SOURCE), found["is_burst"] != 0
    row, column, _ = cluster_fields(compact["data"][found["cluster"]].astype(np.int32))
    sources["chip"], sources["clusters"] = compact["chip"][found["cluster"]], found["clusters"]
    sources["row"], sources["column"] = np.where(is_burst, -1, [row, column])
    sources["frame"] = np.where(is_burst, np.searchsorted(frame_starts, found["cluster"], "right") - 1, -1)
    return sources[np.lexsort([sources[name] for name in ("frame", "column", "row", "chip")])]
