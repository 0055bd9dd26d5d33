"""TPC tracks of random numbers, through random clusters."""

import numpy as np

from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.files.track_file import TrackEntry
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TRACK, TpcTracks


def tracks_through(members, row_counts, seed=0):
    """`members` has each track's clusters."""
    rng, lengths = np.random.default_rng(seed), np.array(list(map(len, members)), np.int32)
    table = Table.of(rng.uniform(-0.9, 0.9, len(members) * TRACK.itemsize // 4).astype(np.float32).view(TRACK))
    table["first_cluster"], table["clusters"] = starts_of(lengths)[:-1], lengths
    for name, (low, end) in {"sides": (1, 4), "hypothesis": (0, 9), "legs": (1, 5)}.items():
        table[name] = rng.integers(low, end, len(members))
    clusters = np.concatenate([[], *members]).astype(np.int32)
    return TpcTracks(table, clusters, np.searchsorted(np.cumsum(row_counts), clusters, "right").astype(np.uint16))


def random_entry(seed, tracks=40, with_labels=False):
    rng = np.random.default_rng(seed)
    row_counts = rng.integers(0, 4, ROWS).astype(np.uint32)
    members = [(rng.integers(ROWS) + rng.integers(0, 4, rng.integers(1, 160)).cumsum()) for _ in range(tracks)]
    labels = rng.integers(0, 2**40, tracks).astype(np.uint64) if with_labels else None
    timing = Timing(seed, 32 * seed, 544116)
    return TrackEntry(timing, tracks_through(members, row_counts, seed), row_counts, labels, -5.0, 2.5, 8.25)
