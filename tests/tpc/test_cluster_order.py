import numpy as np
import pytest
from late_backend import LateBackend
from random_tpc_tracks import tracks_through
from tpc_inputs import NOMINAL

from o2flow.tpc.cluster_order import in_order
from o2flow.tpc.clusters import CLUSTER, NativeClusters
from o2flow.tpc.geometry import ROWS


def rough_clusters():
    """With ties in every field, rows that one time bin crowds, and a row too long for a CPU's warm scratch."""
    rng = np.random.default_rng(3)
    counts = rng.integers(0, 12, ROWS).astype(np.uint32)
    counts[[0, 911, 912, ROWS - 1]] = 3000, 700, 40_000, 5000
    native = NativeClusters.with_counts(counts, NOMINAL)
    for name in CLUSTER.names:
        native.clusters[name] = rng.integers(0, 2, counts.sum())
    native.clusters["timeFlagsPacked"][3000:] = rng.integers(0, 5000, counts.sum() - 3000)
    native.clusters["timeFlagsPacked"] |= rng.integers(0, 2, counts.sum(), np.uint32) << 24
    return native


def stable_order(native):
    time_flags, *others = (native.clusters[name] for name in CLUSTER.names)
    return np.lexsort([time_flags >> 24, *others[::-1], time_flags % 2**24, np.repeat(range(ROWS), native.counts)])


def check_sorts(backend):
    native = rough_clusters()
    before, order = native.message.copy(), stable_order(native)
    tracks = tracks_through([range(len(order))], native.counts)
    with in_order(backend, native) as ordered:
        assert backend.to_host(ordered.clusters.clusters).tobytes() == native.clusters[order].tobytes()
        ordered.renumber(tracks)
    assert np.array_equal(tracks.clusters, order)
    assert np.array_equal(native.message, before)


def test_rows_are_sorted_and_tracks_point_into_the_input(backend):
    check_sorts(backend)


@pytest.mark.parametrize("limit", [None, 100_000])
def test_the_host_sorts_what_exceeds_a_gpus_limit(limit):
    check_sorts(backend := LateBackend(memory_limit=limit))
    assert (backend.pool.peak > 0) == (limit is None)


@pytest.mark.parametrize("swaps", [False, True])
def test_one_pair_out_of_order_is_found(backend, swaps):
    native = rough_clusters()
    native.clusters[:] = native.clusters[stable_order(native)]
    native.clusters["timeFlagsPacked"][-2:] = [9001, 9000] if swaps else [9000, 9001]
    tracks = tracks_through([[last := len(native.clusters) - 1]], native.counts)
    with in_order(backend, native) as ordered:
        ordered.renumber(tracks)
    assert tracks.clusters.tolist() == [last - swaps]
