"""The tracker's options that only a device shows, through a real shell."""

import json
import re
import shutil
import socket
from dataclasses import replace
from pipes import fail, succeed

import numpy as np
import pytest

from o2flow.devices.its.conditions import ConditionsReader
from o2flow.io.labels import FAKE_FLAG, split_labels
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.its.files.condition_files import DICTIONARY_PATH, GEOMETRY_PATH, write_conditions
from o2flow.its.files.track_file import read_tracks
from o2flow.its.records import FrameFlag, MeanVertex, with_ranges
from o2flow.its.results import shares_clusters
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.truth import read_truth
from o2flow.track.field_object import FIELD_PATH

READER = "o2flow-its-cluster-reader-workflow"
ALONE = f"{READER} | o2flow-its-reco-workflow --clusters-from-upstream"
HOST = "o2flow-gpu-reco-workflow --input-type its-clusters --output-type its-tracks"
WRITER = "o2flow-its-track-writer-workflow"
HOSTED = f"{READER} | {HOST} | {WRITER}"
SAMPLE = SimulationOptions(timeframes=3, events=20, frames=8, seed=6, beam_x=0.05)
STREAMS, HOSTS_STREAMS = "ITSGpuTrackingParam.nStreams", "GPU_proc.nStreams"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SAMPLE)
    return directory


@pytest.fixture
def work(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "work")


def keys(*others, **of_the_tracker):
    given = [*others, *(f"ITSCATrackerParam.{name}={value}" for name, value in of_the_tracker.items())]
    return f"--configKeyValues '{';'.join(given)}'"


def entries(directory):
    return list(read_tracks(directory / "o2trac_its.root"))


def beams(log):
    return np.array(re.findall(r"Beam position computed for the TF: (\S+), (\S+)", log), float)


def test_labels_flags_memory_and_times_reach_the_user(work):
    vertexer = (
        "ITSVertexerParam.phiCut=0.001",
        "ITSVertexerParam.nIterations=2",
        "ITSVertexerParam.vertPerRofThreshold=1",
    )
    mask = ("fastMultConfig.cutRandomFraction=0.2", "fastMultConfig.cutMultVtxHigh=20")
    chosen = keys(*vertexer, *mask, clusterSharing=4, maxFramesPerSlice=3, printMemory=1, saveTimeBenchmarks=1)

    log = succeed(work, f"{ALONE} --tracking-mode async {chosen}")

    truth, written = read_truth(work / "truth.npz"), entries(work)
    flags = np.concatenate([entry.annotations.frame_flags for entry in written])
    assert set(flags) == {0, FrameFlag.MASKED_BY_CLUSTERS, FrameFlag.UPC}
    for entry in written:
        vertices, extra = entry.reconstruction.vertices, entry.annotations
        assert extra.shares_clusters.any()
        assert np.array_equal(extra.shares_clusters, shares_clusters(entry.reconstruction.track_clusters))
        assert set(vertices["frame"][extra.vertex_is_upc]) == set(np.flatnonzero(extra.frame_flags == FrameFlag.UPC))
        assert np.array_equal(extra.vertex_labels >= FAKE_FLAG, extra.vertex_purities <= 0.5)
        large = vertices["contributors"] >= 5
        events = split_labels(extra.vertex_labels[large])[1]
        assert np.abs(vertices["z"][large] - truth["event_z"][events]).max() < 0.1
        assert set(truth["event_tf"][events]) == {entry.tf_counter}
        assert extra.vertex_purities[large].mean() > 0.9

    assert "runs in async mode on CPU" in log
    assert "Its iterations: 0 " in log
    assert log.count("[WARN] fastMultConfig.cutMultVtxHigh has no effect") == log.count("has no effect") == 1
    assert log.count("cut into 3 slices") == 3
    peaks = [float(text) for text in re.findall(r"Memory pool: at most (\S+) MB used so far; limit: none", log)]
    assert 0 < peaks[0] <= peaks[1] <= peaks[2]
    times = [json.loads(line) for line in (work / "its_time_benchmarks.txt").read_text().splitlines()]
    assert [line["tfCounter"] for line in times] == [0, 1, 2]
    assert min(times[2]["ms"][stage] for stage in ("decoding", "cells", "fit")) > 0


def test_a_timeframe_with_a_frame_that_cannot_fit_is_an_error_or_a_counted_drop(work):
    dense, limit = 1, 700_000
    with ClusterWriter(work / "o2clus_its.root") as writer:
        for number, timeframe in enumerate(simulate(SAMPLE).timeframes):
            clusters = timeframe.clusters
            all_in_one = with_ranges(clusters.frames, np.array([len(clusters.compact)] + [0] * 7))
            writer.write(replace(clusters, frames=all_in_one) if number == dense else clusters, timeframe.labels)
    assert re.search(rf"FATAL\] Timeframe {dense}: Too much memory", fail(work, f"{ALONE} {keys(maxMemory=limit)}"))

    log = succeed(work, f"{ALONE} {keys(maxMemory=limit, dropTFUponFailure='true')}")

    assert re.search(rf"ERROR\] Timeframe {dense}: Too much memory .*\.\.\.Dropping Timeframe\.\.\. \(1 so far\)", log)
    assert "ITSTracker has dropped 1 of 3 timeframes" in log
    assert re.search(rf"tfCounter {dense}\) is dropped: Too much memory.*\n.*3 read, 2 written, 1 dropped", log)
    assert "Memory pool" not in log
    assert not (work / "its_time_benchmarks.txt").exists()
    for number, entry in zip(range(3), entries(work), strict=True):
        assert entry.annotations.frame_flags.tolist() == [FrameFlag.DROPPED * (number == dense)] * 8
        for array in entry.reconstruction.tracks, entry.reconstruction.vertices, entry.labels:
            assert (len(array) == 0) == (number == dense)

    hosted = f"{HOSTED} {keys(maxMemory=limit, dropTFUponFailure='true')}"
    assert "3 read, 2 written, 1 dropped" in succeed(work, hosted)
    assert len(entries(work)) == 3
    log = fail(work, f"{ALONE} --tracking-mode async {keys(cellsPerClusterLimit=0.001, dropTFUponFailure='true')}")
    assert "All 3 timeframes were dropped, and its-track-writer has got none" in log


def add_mean_vertex(folder):
    conditions = ConditionsReader(f"file://{folder}").at()
    write_conditions(folder, replace(conditions, mean_vertex=MeanVertex(0.06, 0.01, 0, 0.01, 0.01, 5)))


def test_the_mean_vertex_is_the_beam_where_the_survey_finds_none(work):
    add_mean_vertex(work / "ccdb")

    assert beams(succeed(work, f"{ALONE} {keys('ITSVertexerParam.phiCut=0')}")).tolist() == [[0.06, 0.01]] * 3


def test_the_mean_vertex_seeds_the_beam_and_comes_from_where_the_required_objects_do(work):
    add_mean_vertex(work / "ccdb")
    remap = f"file://{work}/ccdb={FIELD_PATH},{GEOMETRY_PATH},{DICTIONARY_PATH}"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        log = succeed(work, f"{ALONE} --ccdb-meanvertex-seed --condition-backend {dead} --condition-remap {remap}")

    assert beams(log).tolist() == [[0.06, 0.01]] * 3
    assert "[WARN]" not in log


def test_a_host_says_what_it_cannot_use(work):
    log = succeed(work, f"{HOSTED} {keys(f'{STREAMS}=7', f'{HOSTS_STREAMS}=2', overrideBeamEstimation=1)}")

    assert f"no effect here: {HOSTS_STREAMS}" in log
    assert "The keys of ITSGpuTrackingParam have no effect on a CPU" in log
    assert "the conditions have no mean vertex" in log
    assert beams(log) == pytest.approx(np.array([[SAMPLE.beam_x, 0]] * 3), abs=0.01)
    assert all(len(entry.annotations.vertex_labels) > 5 for entry in entries(work))


@pytest.mark.parametrize(
    ("pipe", "key", "streams"),
    [
        (ALONE, f"{STREAMS}=7", "7 stream(s), its own"),
        (f"{READER} | {HOST}", f"{HOSTS_STREAMS}=7", "7 stream(s), borrowed from gpu-reconstruction"),
        (f"{READER} | {HOST}", f"{STREAMS}=1", "1 stream(s), borrowed from gpu-reconstruction"),
    ],
)
def test_the_gpus_streams_are_the_trackers_own_or_borrowed(gpu, work, pipe, key, streams):
    def bits():
        parts = [part for entry in entries(work) for part in (entry.reconstruction, entry.annotations)]
        return [array.tobytes() for part in parts for array in vars(part).values() if array is not None]

    succeed(work, ALONE)
    on_cpu = bits()
    (work / "o2trac_its.root").unlink()
    chosen = keys(key, "ITSGpuTrackingParam.nThreadsLayerCells[0]=64")

    log = succeed(work, f"{pipe} --gpu-device {gpu} {chosen} | {WRITER}")

    assert f"ITSTracker uses {streams}" in log
    assert re.search(r"Blocks x threads in iteration 0: .*LayerCells up to \d+ x 64,", log)
    assert bits() == on_cpu
