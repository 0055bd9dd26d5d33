"""o2flow-benchmark tpc-tracking, and the timeframes that it makes of a sample."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from tpc_samples import tpc_sample

from o2flow.errors import UserError
from o2flow.ops.benchmarks.tiling import CLUSTERS_PER_TIME_BIN, tiled
from o2flow.ops.benchmarks.tpc_tracking import checksum, device_ms, time_tpc_tracker
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.clusters import NativeClusters, starts_of
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.workflows.benchmark import main


def benchmark(*options):
    return CliRunner().invoke(main, ["tpc-tracking", "--seconds", "0", "--json", *map(str, options)])


def figures(*options):
    result = benchmark(*options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def times_of(native):
    return (native.clusters["timeFlagsPacked"] & 0xFFFFFF).astype(np.int64)


def test_a_folder_needs_only_its_clusters_and_its_field(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample(made := tmp_path / "made", SimulationOptions(tpc=True, events=6, current=12_000))
    (bare := tmp_path / "bare").mkdir()
    shutil.copy(made / "tpc-native-clusters.root", bare)
    shutil.copy(made / "ccdb/GLO/Config/GRPMagField/snapshot.root", bare / "o2sim_grpMagField.root")

    one, two = figures("--input-dir", bare), figures("--input-dir", made, "--threads", 2)
    faster = figures("--input-dir", bare, "--configKeyValues", "TPCGasParam.DriftV=2.7")
    thrice = figures("--input-dir", bare, "--clusters", 3 * one["clusters"])

    assert one["checksum"] == two["checksum"] != faster["checksum"]
    assert one["field_kg"] == pytest.approx(2.045, abs=0.001)
    assert one["clusters"] > one["attached_clusters"] > 20 * one["tracks"] > 0
    assert thrice["clusters"] == 3 * one["clusters"]
    assert 0 < sum(one["stage_ms"].values()) < 3 * one["ms_per_timeframe"]
    assert one["peak_memory_mb"] > one["pool_mb"] > 0
    assert "2 thread(s)" in two["hardware"]["backend"]


def test_without_a_folder_collisions_are_simulated():
    found = figures("--clusters", 20_000)
    assert 10_000 < found["clusters"] < 30_000
    assert found["tracks"] > 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--input-dir", "nowhere"], "nowhere/tpc-native-clusters.root"),
        (["--max-tf", 1], "--max-tf needs --input-dir"),
        (["--configKeyValues", "ITSCATrackerParam.nThreads=2"], "is no key of the TPC's tracker"),
        (["--clusters", 20_000, "--configKeyValues", "GPU_proc.forceMemoryPoolSize=1000"], "limit of 1000 bytes"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    result = benchmark(*options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_the_checksum_is_that_of_the_tracks_on_every_back_end(backend):
    sample = tpc_sample()
    native, conditions = tiled(sample.clusters, len(sample.clusters.clusters)), TrackingConditions(sample.field)
    found = time_tpc_tracker(backend, conditions, [native], 0)
    tracker = Tracker(backend)
    tracker.set_conditions(conditions)
    tracks = tracker.track(native)[0]

    assert found["checksum"] == checksum(tracks)
    assert ("device_ms" in found) == (backend.kind == "GPU")
    assert device_ms(tracker, native) > 0
    tracks.table["dedx"]["rows"][-1] += 1
    assert found["checksum"] != checksum(tracks)


def test_copies_follow_each_other_at_one_occupancy_and_a_large_sample_is_cut():
    sample = tpc_sample().clusters
    size, step = len(sample.clusters), len(sample.clusters) * 64 // CLUSTERS_PER_TIME_BIN
    copies, part = tiled(sample, round(3.2 * size)), tiled(sample, size // 2)
    rows = np.repeat(np.arange(ROWS), copies.counts)

    assert np.array_equal(copies.counts, 3 * sample.counts)
    assert (np.diff(rows << 24 | times_of(copies)) >= 0).all()
    first, end = starts_of(sample.counts)[sample.counts.argmax() :][:2]
    expected = np.tile(sample.clusters[first:end], 3)
    expected["timeFlagsPacked"] += np.repeat(np.arange(3, dtype=np.uint32) * step, end - first)
    assert np.array_equal(np.sort(copies.clusters[3 * first : 3 * end]), np.sort(expected))
    assert len(part.clusters) == pytest.approx(size / 2, abs=20)
    assert np.array_equal(part.clusters, sample.clusters[times_of(sample) <= times_of(part).max()])
    assert len(tiled(sample, 0).clusters) == 0


def test_a_sample_that_cannot_be_repeated_is_refused():
    late = NativeClusters(tpc_sample().clusters.message.copy())
    late.clusters["timeFlagsPacked"][-1] = 0xFFFFFF
    with pytest.raises(UserError, match="end after time bin 262143"):
        tiled(late, 2 * len(late.clusters))
    with pytest.raises(UserError, match="no clusters to repeat"):
        tiled(tiled(late, 0), 10)


def test_the_largest_size_is_not_passed_by_rounding(monkeypatch):
    sample = tpc_sample().clusters
    size = len(sample.clusters)
    monkeypatch.setattr("o2flow.ops.benchmarks.tiling.MAX_CLUSTERS", most := round(2.7 * size))
    assert len(tiled(sample, most).clusters) == 2 * size
