from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.errors import UserError
from o2flow.its.records import COMPACT_CLUSTER, FRAME, NO_TOPOLOGY, TOPOLOGY, Clusters
from o2flow.messages.table import Table

LISTED, GROUP = 0, 1
DICTIONARY = np.array([(1e-3, -2e-3, 1e-7, 2e-7, 3, False), (9, 9, 3e-7, 4e-7, 99, True)], TOPOLOGY)
CHIP = 500


@pytest.fixture(scope="module")
def tracker(backend, pp, make_tracker):
    return make_tracker(backend, replace(pp.conditions, dictionary=DICTIONARY))


def pattern(bitmap):
    bitmap = np.array(bitmap, bool)
    return bytes(bitmap.shape) + np.packbits(bitmap).tobytes()


def timeframe(ids, stream=b"", chip=CHIP, frames=None):
    """Every cluster has the address of row 100 and column 200."""
    compact = np.array([(100 | 200 << 9 | pattern_id << 19 | 1 << 30, chip) for pattern_id in ids], COMPACT_CLUSTER)
    ranges = [(0, 0, first, count) for first, count in frames or [(0, len(ids))]]
    return Clusters(Table.of(compact), np.frombuffer(stream, np.uint8), np.array(ranges, FRAME))


def position(conditions, row, column, shift_x=0, shift_z=0):
    local = [0.744912 - row * 26.88e-4 + shift_x, 0, -1.495626 + column * 29.24e-4 + shift_z, 1]
    return conditions.chips["to_global"][CHIP] @ local


def positions(points):
    return np.stack([points["x"], points["y"], points["z"]], axis=1)


def test_the_three_kinds_of_cluster(tracker, pp):
    shape = pattern([[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1]])  # mean row 1.25, mean column 1.25
    halves = pattern([[1, 1]])  # mean column 0.5, which rounds up
    points = tracker.space_points(timeframe([LISTED, GROUP, NO_TOPOLOGY, GROUP], shape + shape + halves))

    expected = [(100, 200, 1e-3, -2e-3), (100.25, 200.25), (101.25, 201.25), (100, 199.5)]
    np.testing.assert_allclose(positions(points), [position(pp.conditions, *at) for at in expected], atol=5e-6)
    np.testing.assert_allclose(points["variance_y"], [1e-7, 3e-7, 13.44e-4**2, 3e-7], rtol=1e-6)
    np.testing.assert_allclose(points["variance_z"], [2e-7, 4e-7, 14.62e-4**2, 4e-7], rtol=1e-6)
    assert points["pixels"].tolist() == [3, 4, 4, 2]
    assert points["layer"].tolist() == [3] * 4


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 400), st.sampled_from([1, 4, 30, 255]))
def test_every_pattern_of_a_stream_reaches_its_own_cluster(tracker, pp, seed, count, widest):
    rng = np.random.default_rng(seed)
    bitmaps = [rng.random(rng.integers(1, widest + 1, 2)) < 0.5 for _ in range(min(count, 5000 // widest))]
    for bitmap in bitmaps:
        bitmap[0, 0] = True
    ids = rng.permutation([NO_TOPOLOGY] * len(bitmaps) + [LISTED] * 20)

    points = tracker.space_points(timeframe(ids, b"".join(map(pattern, bitmaps))))[ids == NO_TOPOLOGY]

    assert points["pixels"].tolist() == [bitmap.sum() for bitmap in bitmaps]
    centres = [np.argwhere(bitmap).mean(axis=0) + np.array([100, 200]) for bitmap in bitmaps]
    np.testing.assert_allclose(positions(points), [position(pp.conditions, *at) for at in centres], atol=5e-6)


@settings(max_examples=60)
@given(st.binary(max_size=60), st.lists(st.sampled_from([LISTED, GROUP, NO_TOPOLOGY]), max_size=6))
def test_any_bytes_are_decoded_or_refused(tracker, stream, ids):
    position, bitmaps = 0, []
    while position + 2 <= len(stream):
        bits = stream[position] * stream[position + 1]
        bitmaps.append(np.unpackbits(np.frombuffer(stream[position + 2 :], np.uint8))[:bits])
        position += 2 + (bits + 7) // 8
    if position == len(stream) and len(bitmaps) == np.count_nonzero(ids) and all(map(np.any, bitmaps)):
        assert len(tracker.space_points(timeframe(ids, stream))) == len(ids)
    else:
        with pytest.raises(UserError, match="pattern"):
            tracker.run(timeframe(ids, stream))


def test_clusters_know_their_frame_past_empty_ones(tracker):
    frames = [(77, 0), (0, 2), (2, 0), (2, 0), (2, 1), (0, 0)]
    assert tracker.space_points(timeframe([LISTED] * 3, frames=frames))["frame"].tolist() == [1, 1, 4]


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        (timeframe([LISTED], chip=24120), "cluster 0 has chip number 24120, but the geometry has 24120 chips"),
        (timeframe([LISTED, 2]), "cluster 1 has pattern ID 2, but the dictionary has 2 entries"),
        (timeframe([GROUP, GROUP], pattern([[1]])), "need 2 patterns, but the pattern stream holds 1: .* dictionary"),
        (timeframe([LISTED], pattern([[1]])), "need 0 patterns, but the pattern stream holds 1:"),
        (timeframe([GROUP], pattern(np.ones((9, 9)))[:-1]), "holds 0 and a cut one"),
        (timeframe([GROUP], pattern([[0]])), "cluster 0 has a pattern without a pixel"),
        (timeframe([LISTED] * 3, frames=[(0, 2), (1, 2)]), "frames 0 and 1 both claim cluster 1"),
        (timeframe([LISTED], frames=[(0, -1), (-1, 2)]), "frame 0 claims -1 clusters"),
        (
            timeframe([LISTED], frames=[(0, 2**31 - 1)]),
            "claims 2147483647 clusters from number 0 on, but the timeframe has 1",
        ),
    ],
)
def test_bad_clusters_are_named(tracker, clusters, message):
    with pytest.raises(UserError, match=message):
        tracker.run(clusters)


def test_too_many_clusters_are_refused_before_any_work(tracker):
    small = timeframe([LISTED])
    with pytest.raises(UserError, match="200000001 clusters; the limit is 200000000"):
        tracker.run(replace(small, compact=Table.empty(200_000_001, COMPACT_CLUSTER)))


def test_a_geometry_of_another_detector_is_refused(backend, pp, make_tracker):
    with pytest.raises(UserError, match="has 100 chips, but ITS2 has 24120"):
        make_tracker(backend, replace(pp.conditions, chips=pp.conditions.chips[:100]))
    with pytest.raises(UserError, match="layer 1 does not lie outside"):
        make_tracker(backend, replace(pp.conditions, chips=pp.conditions.chips[::-1]))


def test_kernels_flush_denormals_and_the_caller_does_not(backend, pp, make_tracker):
    chips = pp.conditions.chips.copy()
    chips["to_global"][CHIP, 2] = 0, 0, 0, 1e-40
    tracker = make_tracker(backend, replace(pp.conditions, chips=chips, dictionary=DICTIONARY))

    assert not tracker.space_points(timeframe([LISTED] * 5000))["z"].view(np.uint32).any()
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.uint32) != 0
