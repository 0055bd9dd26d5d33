"""A stage takes another's output where it lies."""

import numpy as np
import pytest
from its_runs import TRACKER, differences, run, small_sample, tracker_of
from tpc_inputs import NOMINAL

from o2flow.compute.jobs import Runner
from o2flow.compute.memory import Array
from o2flow.its.records import COMPACT_CLUSTER, TOPOLOGY, TRACK, Clusters
from o2flow.messages.table import Table
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import ClustersByRow
from o2flow.tpc.codec.decoder import Decoder, DecodingJob
from o2flow.tpc.codec.encoder import Encoder

SLICED = {TRACKER + "maxFramesPerSlice": 5}


@pytest.fixture
def traffic(overlapping_backend, monkeypatch):
    """The size of each copy between the host and the device."""
    sizes = []
    for name in ("fetch_into", "_copy_in"):
        copy = getattr(overlapping_backend, name)
        monkeypatch.setattr(
            overlapping_backend, name, lambda array, host, copy=copy: sizes.append(array.nbytes) or copy(array, host)
        )
    return sizes


@pytest.mark.parametrize("keys", [{}, SLICED])
def test_the_tracker_takes_clusters_that_lie_on_the_device(overlapping_backend, traffic, keys):
    backend, clusters = overlapping_backend, small_sample().timeframes[0].clusters
    tracker, expected = tracker_of(small_sample(), keys, backend), run(small_sample(), keys)
    there = Clusters(
        clusters.compact.moved(backend.upload_lasting), backend.upload_lasting(clusters.patterns), clusters.frames
    )
    traffic.clear()

    finish = tracker.start(there, lists_contributors=True)

    assert keys or sum(traffic) < 8 * len(clusters.frames)
    assert not differences(finish(backend.host_bytes), expected)


def test_each_slice_leaves_its_tracks_on_the_device(overlapping_backend):
    backend, parts = overlapping_backend, []
    job = tracker_of(small_sample(), SLICED, backend).job(small_sample().timeframes[0].clusters)

    for _, found in Runner(backend).outputs(job):
        q2pt = found.tracks.table["inner"]["q2pt"]
        assert isinstance(q2pt, Array)
        parts.append(backend.download(q2pt)[: backend.download(found.tracks.frame_starts)[-1]])

    assert len(parts) == 4
    assert np.concatenate(parts).tobytes() == run(small_sample(), {})[0].tracks["inner"]["q2pt"].tobytes()
    with pytest.raises(RuntimeError, match="used after its level"):
        backend.download(q2pt)


def test_the_encoder_takes_the_decoders_clusters_where_they_lie(overlapping_backend, traffic):
    backend, (native, tracks) = overlapping_backend, simulate_tpc(50_000, NOMINAL, (7,))
    encoder = Encoder(backend)
    compressed = encoder.encode(native, tracks)
    job = DecodingJob(Decoder(backend), compressed)
    traffic.clear()

    for _, decoded in Runner(backend).outputs(job):
        again = encoder.encode(
            ClustersByRow(backend.download(decoded.counts), decoded.clusters, job.conditions), tracks
        )

    assert again.message.tobytes() == compressed.message.tobytes()
    assert not {native.clusters.nbytes, native.message.nbytes} & set(traffic)


@pytest.mark.parametrize("rows", [slice(0, 0), slice(3, 20), slice(0, 70_000)])
def test_rows_of_a_table_come_down_into_one_of_another_pitch(backend, rows):
    source = Table.of(np.random.default_rng(0).integers(256, size=70_000 * TRACK.itemsize, dtype="u1").view(TRACK))
    target = Table.of(np.zeros(70_100, TRACK))
    with backend.pool.level():
        backend.fetch_rows(source.moved(backend.upload)[rows], target[5:])
        backend.wait()

    expected = np.zeros(70_100, TRACK)
    expected[5 : 5 + rows.stop - rows.start] = source[rows]
    assert target.tobytes() == expected.tobytes()


@pytest.mark.parametrize("fault", ["records", "another dtype", "a slice"])
def test_a_kernel_takes_only_a_whole_table_of_its_own_rows(backend, fault):
    with backend.pool.level():
        clusters = {
            "records": backend.empty(16, COMPACT_CLUSTER),
            "another dtype": backend.empty_table(16, COMPACT_CLUSTER.descr[::-1]),
            "a slice": backend.empty_table(16, COMPACT_CLUSTER)[1:],
        }[fault]
        others = (backend.empty(1, dtype) for dtype in ("i4", TOPOLOGY, "u1", "i4"))
        with pytest.raises(TypeError, match="must be Table<its::CompactCluster>"):
            backend.kernels("its").find_pattern_ends(0, clusters, *others)
