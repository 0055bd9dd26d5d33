import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import NOMINAL, by_row, native_of, sort_key, tracks_of

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import Tracks, first_difference
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder


def truncated(value, bits, cap):
    dropped = value.bit_length() - bits
    return value if dropped <= 0 else min((value + 2 ** (dropped - 1)) >> dropped << dropped, cap)


def as_stored(cluster, modes):
    time_flags, pad, *rest = cluster
    rules = ((3, 255), (3, 255), (4, 1023), (4, 25599))
    rounded = [truncated(value, *rule) for value, rule in zip(rest, rules, strict=True)]
    if rest[3] >= 25600:  # It is saturated.
        rounded = [*rest[:2], rounded[2], rest[3]]
    return (time_flags, pad, *(rounded if modes & 1 else rest))


@st.composite
def clusters_and_tracks(draw):
    byte, short = st.integers(0, 255), st.integers(0, 65535)
    cluster = st.tuples(
        st.integers(0, 40000) | st.integers(0, 2**32 - 1), st.integers(0, 4000) | short, byte, byte, short, short
    )
    row = st.integers(0, 20) | st.integers(140, 170) | st.integers(0, 36 * 152 - 1)
    rows = draw(st.dictionaries(row, st.lists(cluster, min_size=1, max_size=5), max_size=12))
    order = draw(st.permutations(range(sum(map(len, rows.values())))))
    cuts = sorted(draw(st.sets(st.integers(0, len(order)), max_size=6)))
    members = [order[first:end] for first, end in itertools.pairwise(cuts)]
    q2pt = [draw(st.floats(-25, 25, width=32) | st.floats(allow_nan=False, width=32)) for _ in members]
    return rows, tracks_of(q2pt, members, [draw(st.sampled_from([0, 0, 0, 1])) for track in members for _ in track])


@settings(max_examples=150)
@given(
    clusters_and_tracks(),
    st.integers(0, 7),
    st.sampled_from([-5.00668, 0, 2.002672, 100]),
    st.sampled_from([0, 1, 14257, 2**18 - 1]),
)
def test_any_clusters_on_any_tracks_come_back(backend, decode, content, modes, bz, max_time_bin):
    rows, tracks = content
    compressed = Encoder(backend, modes).encode(native_of(rows, Conditions(bz, max_time_bin)), tracks)
    assert compressed.header.tracks == (len(tracks.lengths) if modes & 4 else 0)
    expected = {row: sorted((as_stored(one, modes) for one in rows[row]), key=sort_key) for row in rows}
    assert by_row(decode(compressed)) == expected


@pytest.mark.parametrize("modes", range(8))
@pytest.mark.parametrize("conditions", [NOMINAL, Conditions(2, 0), Conditions(0, 57025)], ids=str)
def test_simulated_timeframes_come_back(backend, decode, modes, conditions):
    truth, tracks = simulate_tpc(30_000, conditions, (modes,))
    compressed = Encoder(backend, modes).encode(truth, tracks)
    assert compressed.header.attached >= (0.95 * len(tracks.clusters) if modes & 4 else 0)
    assert first_difference({"decoded": decode(compressed), "true": truth}) is None


def test_the_gpu_writes_the_cpus_bytes(backend, simulated_tpc):
    here, plain = (Encoder(one).encode(*simulated_tpc).message for one in (backend, CpuBackend(1)))
    np.testing.assert_array_equal(here, plain)


def test_the_model_predicts_clusters_to_about_their_resolution(simulated_tpc):
    arrays = Encoder(CpuBackend()).encode(*simulated_tpc).arrays
    pad_misses, time_misses = arrays["padResA"].view(np.int16), (arrays["timeResA"] << 8).view(np.int32) >> 8
    assert np.median(abs(pad_misses)) < 64 / 4
    assert np.median(abs(time_misses)) < 64 / 4


def test_truncation_keeps_the_leading_bits_and_is_off_by_default(backend, decode):
    rows = {0: [(0, 0, 9, 27, 1000, 17), (1, 0, 240, 7, 31, 100), (2, 0, 0, 0, 65535, 25599)]}
    decoded = by_row(decode(Encoder(backend, 7).encode(native_of(rows), Tracks())))
    assert decoded == {0: [(0, 0, 10, 28, 1023, 18), (1, 0, 255, 7, 32, 104), (2, 0, 0, 0, 1023, 24576)]}
    assert by_row(decode(Encoder(backend).encode(native_of(rows), Tracks()))) == rows


@pytest.mark.parametrize("modes", [6, 7])
def test_a_saturated_cluster_keeps_its_packed_words(backend, decode, modes):
    rows = {
        0: [(640, 2000, 201, 27, 1023, 25600), (900, 2000, 9, 9, 1023, 40001)],
        1: [(640, 2000, 33, 9, 1023, 65535)],
    }
    compressed = Encoder(backend, modes).encode(native_of(rows), tracks_of([0.5], [[0, 2]]))
    assert compressed.header.attached == 2
    assert by_row(decode(compressed)) == rows


def test_what_a_track_stores(backend):
    # Rows 1 and 0 of sector 2, then row 0 of sector 20 on the next leg, then a pad outside the detector.
    rows = {304: [(900, 2100, 0, 0, 0, 0), (950, 60000, 0, 0, 0, 0)], 305: [(800, 2112, 0, 0, 0, 0)]}
    rows[20 * 152] = [(700, 2100, 0, 0, 0, 0)]
    tracks = tracks_of([1.0], [[2, 0, 3, 1]], legs=[0, 0, 1, 1])
    start = {"qPtA": [133], "sliceA": [2], "rowA": [1], "padA": [2112], "timeA": [800], "nTrackClusters": [3]}
    for modes, row_steps, sector_steps in (6, [151, 0], [0, 36 + 18]), (4, [0, 0], [2, 36 + 20]):
        expected = start | {"rowDiffA": row_steps, "sliceLegDiffA": sector_steps, "padDiffU": [60000]}
        arrays = Encoder(backend, modes).encode(native_of(rows), tracks).arrays
        assert {name: arrays[name].tolist() for name in expected} == expected


def test_a_track_ends_at_the_length_that_the_format_can_count(backend, decode):
    native = native_of({5: [(100, 2000, 0, 0, 0, 0)] * 70_000})
    compressed = Encoder(backend).encode(native, tracks_of([0.5], [range(70_000)]))
    assert (compressed.arrays["nTrackClusters"].tolist(), compressed.header.unattached) == ([65535], 70_000 - 65535)
    assert first_difference({"decoded": decode(compressed), "given": native}) is None


@pytest.mark.parametrize(
    ("tracks", "message"),
    [
        (tracks_of([1], [[0, 3]]), "a track has cluster 3, but there are 3"),
        (tracks_of([1], [[-1]]), "a track has cluster -1"),
        (tracks_of([1, 1], [[0, 1], [2, 1]]), "cluster 1 is on a track more than once"),
        (tracks_of([1, 1], [[0], []]), "track 1 has no clusters"),
        (tracks_of([np.nan], [[0]]), "q/pT of track 0 is not a number"),
        (tracks_of([1, 2], [[0]]), "q/pT of 2 tracks, and the lengths of 1"),
        (tracks_of([1], [[0, 1]], legs=[0]), "2 clusters and 1 legs"),
    ],
)
def test_bad_tracks_are_refused(tracks, message):
    with pytest.raises(UserError, match=message):
        Encoder(CpuBackend()).encode(native_of({0: [(0,) * 6] * 3}), tracks)


def test_counts_that_disagree_with_the_clusters_are_refused():
    native = native_of({0: [(0,) * 6] * 3})
    native.counts[9] = 1
    with pytest.raises(UserError, match="it has 3 clusters, but its rows' counts add up to 4"):
        Encoder(CpuBackend()).encode(native, Tracks())
