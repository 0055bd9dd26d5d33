"""TPC inputs that no simulation would give, and plain statements of what must come of them."""

import random
from functools import partial

import numpy as np

from o2flow.tpc.clusters import CLUSTER, NativeClusters, Tracks
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.codec.header import ARRAYS, Header
from o2flow.tpc.geometry import ROWS

NOMINAL = Conditions(-5.00668, 14257)
decoder_like_o2 = partial(Decoder, allows_dropped=True)  # rough_input needs it


def compressed_of(modes=7, conditions=NOMINAL, **arrays):
    """The arrays that are not given are zeros."""
    lengths, row_counts = arrays.get("nTrackClusters", []), arrays.get("nSliceRowClusters", [])
    header = Header(len(lengths), int(sum(lengths)), int(sum(row_counts)), len(row_counts), modes, conditions)
    return CompressedClusters.gather(header, lambda name: np.array(arrays.get(name, np.zeros(header.lengths()[name]))))


def rough_input(seed, tracks=200, modes=7, conditions=NOMINAL):
    """Valid, with tracks that skip rows, turn round, change sector, leave the detector and fail."""
    source = random.Random(seed)  # Its numbers, unlike numpy's, are the same in every version.

    def below(limit, count):
        return np.frombuffer(source.randbytes(4 * count), "<u4").astype(np.int64) % limit

    def mostly(usual, limit, one_in):
        return np.where(below(one_in, len(usual)) == 0, below(limit, len(usual)), usual)

    lengths, row_counts = 1 + below(60, tracks), below(4, ROWS) * (below(4, ROWS) == 0)
    blank = compressed_of(modes, conditions, nTrackClusters=lengths, nSliceRowClusters=row_counts)
    arrays = {name: below(2 ** (8 * values.itemsize), len(values)) for name, values in blank.arrays.items()}
    steps = len(arrays["rowDiffA"])
    arrays |= {
        "nTrackClusters": lengths,
        "nSliceRowClusters": row_counts,
        "rowA": below(152, tracks),
        "sliceA": below(36, tracks),
        "padA": below(66 * 64, tracks),
        "timeA": mostly(below(14257 * 64, tracks), 2**32, 10),
        "rowDiffA": mostly(below(3, steps), 152, 50),
        "sliceLegDiffA": np.array([1, 35, 18, 36, 37, 0])[np.minimum(below(100, steps), 5)],
        "padResA": mostly(below(64, steps) - 32, 2**16, 100) % 2**16,
        "timeResA": mostly(below(64, steps) - 32, 2**32, 100) % 2**32,
    }
    assert arrays.keys() == ARRAYS.keys()
    return compressed_of(modes, conditions, **arrays)


def with_dropped_clusters(dropped, clusters, conditions=NOMINAL):
    """Its one track is too curved to get from the first row to the last."""
    arrays = {"nTrackClusters": [1 + dropped], "rowDiffA": [151] * dropped, "qPtA": [254]}
    return compressed_of(7, conditions, nSliceRowClusters=[clusters - 1 - dropped], **arrays)


def sort_key(cluster):
    time_flags, pad, sigma_time, sigma_pad, q_max, q_tot = cluster
    return time_flags % 2**24, pad, sigma_time, sigma_pad, q_max, q_tot, time_flags >> 24


def by_row(native):
    """The rows that have clusters, as lists of tuples."""
    rows = np.split(native.clusters, np.cumsum(native.counts)[:-1])
    return {row: clusters.tolist() for row, clusters in enumerate(rows) if len(clusters)}


def native_of(rows, conditions=NOMINAL):
    counts = np.zeros(ROWS, np.uint32)
    counts[list(rows)] = [len(clusters) for clusters in rows.values()]
    native = NativeClusters.with_counts(counts, conditions)
    native.clusters[:] = np.array([cluster for row in sorted(rows) for cluster in rows[row]], CLUSTER)
    return native


def tracks_of(q2pt, members, legs=None):
    clusters = np.array([index for track in members for index in track], np.int32)
    legs = np.zeros(len(clusters), np.uint8) if legs is None else np.array(legs, np.uint8)
    return Tracks(np.array(q2pt, np.float32), np.array(list(map(len, members)), np.int32), clusters, legs)
