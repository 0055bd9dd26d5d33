"""The encoder with the tracker's tracks, which may share clusters and cross the central electrode."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_tpc_tracks import tracks_through
from tpc_inputs import native_of

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import FormatError
from o2flow.tpc.clusters import ClustersByRow, first_difference
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.tracking.records import TpcTracks

SIDE_C = 18 * 152


def lines():
    """Two radial lines on each side: cluster 2 * row + line on side A, and 80 more on side C."""
    rows = [*range(40), *range(SIDE_C, SIDE_C + 40)]
    return native_of({row: [(6400 + line, 2100, 9, 9, 20, 80) for line in range(2)] for row in rows})


def stiff_tracks(members, native):
    tracks = tracks_through(members, native.counts)
    tracks.table["inner"]["q2pt"] = 0
    return tracks


def test_shared_clusters_go_to_one_track_and_the_electrode_parts_a_track(backend, decode):
    native = lines()
    crossing, sharing = [*range(0, 40, 2), *range(120, 160, 2)], [0, 0, 2, 3, *range(5, 30, 2)]
    compressed = Encoder(backend).encode(native, stiff_tracks([crossing, sharing, range(81, 99, 2)], native))
    assert compressed.arrays["nTrackClusters"].tolist() == [18, 20, 16]
    assert compressed.arrays["sliceA"].tolist() == [0, 18, 0]
    assert first_difference({"given": native, "decoded": decode(compressed)}) is None


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 159), min_size=1, max_size=70).map(sorted), max_size=6))
def test_any_tracks_lose_nothing_and_give_the_same_bits_from_the_device(backend, decode, members):
    native, encoder = lines(), Encoder(backend)
    tracks = tracks_through(members, native.counts)
    with backend.pool.level():
        there = TpcTracks(tracks.table.moved(backend.upload), *map(backend.upload, (tracks.clusters, tracks.rows)))
        compressed = encoder.encode(
            ClustersByRow(native.counts, backend.upload(native.clusters), native.conditions), there
        )
    assert np.array_equal(compressed.message, Encoder(CpuBackend(threads=2)).encode(native, tracks).message)
    assert first_difference({"given": native, "decoded": decode(compressed)}) is None


@pytest.mark.parametrize(
    ("column", "value"),
    [("first_cluster", -1), ("first_cluster", 13), ("clusters", 2**31 - 1), (None, 160), (None, -1)],
)
def test_tracks_that_leave_their_arrays_are_refused(backend, column, value):
    native = lines()
    tracks = stiff_tracks([range(12), range(20, 32)], native)
    (tracks.table[column] if column else tracks.clusters)[-1] = value
    with pytest.raises(FormatError, match="track 1 does not fit"):
        Encoder(backend).encode(native, tracks)
    with pytest.raises(FormatError, match="24 clusters in 23 rows"):
        Encoder(backend).encode(native, replace(tracks, rows=tracks.rows[1:]))
