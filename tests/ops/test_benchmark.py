import json
import subprocess
import sys
from pathlib import Path
from pipes import shell

import pytest
from tpc_inputs import native_of, with_dropped_clusters

from o2flow.compute.cpu import CpuBackend
from o2flow.devices.its.specs import TRACKER
from o2flow.errors import UserError
from o2flow.ops.benchmarks.replay import Replay, check_counts
from o2flow.ops.benchmarks.tpc import time_decoder
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.files.compressed_file import write_flat


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    return directory, write_sample(directory, SimulationOptions(timeframes=2, events=20))


def benchmark(directory, *options):
    command = [Path(sys.executable).with_name("o2flow-benchmark"), "its", "--seconds", "0", *options]
    return subprocess.run(
        [*command, "--condition-backend", "file://ccdb"], cwd=directory, capture_output=True, text=True
    )


def test_the_figures_are_one_json_object(sample):
    directory, truth = sample
    first = json.loads(benchmark(directory, "--json", "--max-tf", "1").stdout)
    joined = json.loads(benchmark(directory, "--json", "--repeat-frames", "3", "--threads", "2").stdout)

    assert first["clusters"] == (truth["cluster_tf"] == 0).sum()
    assert (joined["timeframes"], joined["clusters"]) == (1, 3 * len(truth["cluster_tf"]))
    assert joined["tracks"] > 3 * first["tracks"] > 0
    assert "2 thread(s)" in joined["hardware"]["backend"]
    assert {"ms_per_timeframe", "latency_ms", "peak_memory_mb"} <= joined.keys()
    assert {"decoding", "cells", "roads", "fit"} <= joined["stage_ms"].keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input-dir", "nowhere"], "nowhere/o2clus_its.root"),
        (["--repeat-frames", "100000000000"], "the limits are"),
        (["--tracking-mode", "fast"], "not supported"),
    ],
)
def test_bad_input_is_one_line(sample, options, message):
    result = benchmark(sample[0], "--json", *options)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr


def test_tpc_decoding_is_timed_and_checked(tmp_path):
    figures = json.loads(shell(tmp_path, "o2flow-benchmark tpc --clusters 12345 --threads 2 --seconds 0 --json").stdout)
    assert figures["clusters_in"] == figures["clusters"] == 12345 > figures["attached_clusters"] > figures["tracks"] > 0
    assert figures["identical_to"] == ["the truth"]
    assert {"ms_per_timeframe", "latency_ms", "peak_memory_mb", "hardware"} <= figures.keys()
    assert {"track model", "sort", "download"} <= figures["stage_ms"].keys()

    write_flat(tmp_path / "x.flat", with_dropped_clusters(1, 10_000))
    figures = json.loads(shell(tmp_path, "o2flow-benchmark tpc --infile x.flat --seconds 0 --json").stdout)
    assert figures["clusters_in"] == 10_000 > figures["clusters"]


def test_the_tracker_is_timed_in_a_workflow_with_the_same_settings(tmp_path):
    """Three timeframes take turns in the source's segments, and the key changes the number of tracks."""
    write_sample(tmp_path, SimulationOptions(timeframes=3, events=120))
    keys = "ITSCATrackerParam.nThreads=1;fastMultConfig.cutRandomFraction=0.5"
    options = ("--tracking-mode", "async", "--threads", "2", "--configKeyValues", keys)
    figures = json.loads(benchmark(tmp_path, "--json", "--in-workflow", *options).stdout)

    assert figures["clusters"] * 6 > 64 * 1024
    assert figures["workflow_ms_per_timeframe"] > 0
    assert (figures["workflow_timeframes"], figures["timeframes_in_flight"]) == (15, 1)
    assert figures["ms_per_timeframe"] == figures["latency_ms"]


@pytest.mark.parametrize("clusters", [0, 50_000])
def test_the_decoder_is_timed_in_a_workflow(tmp_path, clusters):
    result = shell(tmp_path, f"o2flow-benchmark tpc --clusters {clusters} --seconds 0 --in-workflow --json")
    assert json.loads(result.stdout)["workflow_ms_per_timeframe"] > 0
    assert not list(tmp_path.iterdir())


def test_a_gpu_overlaps_timeframes_in_both_benchmarks(gpu, sample):
    options = ("--json", "--in-workflow", "--gpu-device", gpu)
    tpc = shell(sample[0], f"o2flow-benchmark tpc --clusters 200000 --seconds 0 {' '.join(options)}")
    for result, depth in (tpc, 3), (benchmark(sample[0], *options), 5):
        figures = json.loads(result.stdout)
        assert (figures["timeframes_in_flight"], figures["workflow_timeframes"]) == (depth, 24 * depth)


def test_wrong_counts_at_the_sink_have_no_time():
    replay = Replay(TRACKER, "", [{}, {}], {"tracks": "tracks"})
    with pytest.raises(UserError, match="from timeframe 2 on: tracks is 4 at its sink, and 5 without it"):
        check_counts(replay, [{"tracks": count} for count in (4, 6, 4, 4)], {"tracks": 5})


def test_a_wrong_result_has_no_time():
    with pytest.raises(UserError, match="the decoded clusters are wrong"):
        time_decoder(CpuBackend(), with_dropped_clusters(0, 10), {"the truth": native_of({})}, 0)


def test_the_transport_is_timed_in_real_workflows(tmp_path):
    figures = json.loads(shell(tmp_path, "o2flow-benchmark transport --megabytes 1 --seconds 0 --json").stdout)

    assert figures["timeframes_in"] == figures["timeframes_out"] == figures["small_timeframes"]["written"] > 0
    assert (
        min(figures[name] for name in ("ms_per_timeframe", "small_timeframes_per_second", "its_start_up_seconds")) > 0
    )
    assert {"peak_memory_mb", "stage_ms", "hardware"} <= figures.keys()


def test_the_ctf_benchmark_counts_and_checks_both_detectors(sample):
    directory, truth = sample
    options = "--input-dir . --repeat-frames 2 --clusters 5000 --threads 2 --seconds 0 --json"

    figures = json.loads(shell(directory, f"o2flow-benchmark ctf {options}").stdout)

    assert (figures["ITS"]["clusters"], figures["TPC"]["clusters"]) == (2 * len(truth["cluster_tf"]), 5000)
    assert figures["values"] == figures["ITS"]["values"] + figures["TPC"]["values"] > 3 * figures["ITS"]["clusters"]
    assert figures["values_per_second"] == pytest.approx(1000 * figures["values"] / figures["ms_per_timeframe"], 0.01)


def test_the_writer_is_timed_for_each_output_and_leaves_no_file(tmp_path):
    options = "--events 1 --clusters 5000 --timeframes 2 --seconds 0 --json"

    figures = json.loads(shell(tmp_path, f"o2flow-benchmark writer {options}").stdout)

    outputs = ["its-tracks columns", "its-tracks o2", "its-clusters columns", "tpc-clusters columns", "tpc-clusters o2"]
    assert list(figures) == [*outputs, "ctf", "hardware"]
    assert all(figures[name]["ratio"] > 0 and figures[name]["timeframes"] == 2 for name in [*outputs, "ctf"])
    assert not list(tmp_path.iterdir())
