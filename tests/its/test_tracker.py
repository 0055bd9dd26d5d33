"""What holds for every result, whatever the physics."""

import numpy as np
import pytest

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.gpu import GpuBackend
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters
from o2flow.messages.table import Table
from o2flow.ops.benchmarks.workloads import join_frames


def bits(result):
    return {name: array.tobytes() for name, array in vars(result).items()}


def run(make_tracker, backend, sample, **how):
    return make_tracker(backend, sample.conditions, **how).run(sample.timeframes[0].clusters)[0]


@pytest.mark.parametrize("threads", [2, 7])
def test_threads_do_not_change_a_bit(make_tracker, pbpb, threads):
    one, many = (run(make_tracker, CpuBackend(count), pbpb, beam_type="PbPb") for count in (1, threads))
    assert len(one.tracks) > 1000
    assert bits(one) == bits(many)


@pytest.mark.parametrize(("block_size", "team_size"), [(128, 256), (64, 64), (256, 512)])
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(
    "options",
    [
        {"beam_type": "pp", "events": 300},
        {"beam_type": "pp", "events": 100, "bz": 0},
        {"beam_type": "PbPb", "events": 8, "bz": 2, "beam_x": 0.05},
    ],
)
def test_the_gpu_gives_the_cpus_bits(make_tracker, simulated, gpu, options, mode, block_size, team_size):
    backends = CpuBackend(2), GpuBackend(gpu, block_size=block_size, team_size=team_size)
    sample, how = simulated(**options), {"mode": mode, "beam_type": options["beam_type"]}
    on_cpu, on_gpu = (run(make_tracker, backend, sample, **how) for backend in backends)
    assert len(on_cpu.tracks) > 500
    assert bits(on_cpu) == bits(on_gpu)


def test_nothing_passes_from_one_timeframe_to_the_next(backend, make_tracker, simulated, pp):
    tracker, clusters = make_tracker(backend, pp.conditions), pp.timeframes[0].clusters
    first, _ = tracker.run(clusters)
    tracker.run(simulated(beam_type="pp", events=300, seed=13, beam_x=0.1).timeframes[0].clusters)
    second, _ = tracker.run(clusters)
    allocations = backend.pool.driver_allocations
    third, _ = tracker.run(clusters)
    assert bits(first) == bits(second) == bits(third)
    assert backend.pool.driver_allocations == allocations


def test_tracks_own_their_clusters_and_lie_in_their_frames(backend, make_tracker, pbpb):
    tracker, clusters = make_tracker(backend, pbpb.conditions, beam_type="PbPb"), pbpb.timeframes[0].clusters
    (result, report), points = tracker.run(clusters), tracker.space_points(clusters)
    track, layer = np.nonzero(result.track_clusters >= 0)
    used = result.track_clusters[track, layer]

    assert len(set(used)) == len(used)
    assert np.bincount(track).min() == 4
    assert np.array_equal(points["layer"][used], layer)
    assert np.array_equal(points["frame"][used], result.tracks["frame"][track])
    sizes = result.tracks["cluster_sizes"][:, None] >> np.arange(0, 28, 4, np.uint64) & np.uint64(15)
    assert np.array_equal(sizes[track, layer], np.minimum(points["pixels"][used], 15))
    assert np.count_nonzero(sizes) == len(used)
    for records, frames in ((result.tracks, result.track_frames), (result.vertices, result.vertex_frames)):
        assert np.array_equal(records["frame"], np.repeat(np.arange(len(frames)), frames["count"]))
        assert np.array_equal(frames["first"], np.cumsum(frames["count"]) - frames["count"])
        assert np.array_equal(frames[["orbit", "bc"]], clusters.frames[["orbit", "bc"]])
    assert sum(report.rejected_by_fit.values()) < 0.01 * len(result.tracks)
    assert report.warnings() == []


def test_joined_copies_give_copies_of_the_tracks(backend, make_tracker, pp):
    tracker, clusters = make_tracker(backend, pp.conditions), pp.timeframes[0].clusters
    once, twice = tracker.run(clusters)[0].track_clusters, tracker.run(join_frames([clusters], 2))[0].track_clusters
    assert np.array_equal(twice, np.concatenate([once, np.where(once < 0, -1, once + len(clusters.compact))]))


@pytest.mark.parametrize("frames", [0, 3])
def test_a_timeframe_without_clusters(backend, make_tracker, pp, frames):
    empty = Clusters(Table.of(np.zeros(0, COMPACT_CLUSTER)), np.zeros(0, np.uint8), np.zeros(frames, FRAME))
    result, report = make_tracker(backend, pp.conditions).run(empty)
    assert result.track_clusters.shape == (0, 7)
    assert result.track_frames["count"].tolist() == result.vertex_frames["count"].tolist() == [0] * frames
    assert " - CPU Vertexer: found 0 vertices" in "".join(report.lines()).replace("GPU", "CPU")


def test_noise_gives_no_track(backend, make_tracker, simulated):
    result = run(make_tracker, backend, simulated(beam_type="pp", events=0, frames=100))
    assert len(result.tracks) == len(result.vertices) == 0
