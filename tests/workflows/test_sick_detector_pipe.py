"""What the user of the pipe is told of a sick detector."""

import re
from dataclasses import replace
from pipes import fail, succeed

import numpy as np
import pytest
from its_faults import only, other_geometry, random_pixels, with_pixels
from its_runs import simulated

import o2flow
from o2flow.its.files.cluster_file import ClusterWriter
from o2flow.its.files.condition_files import write_conditions
from o2flow.its.files.pixel_maps import write_time_dead_map
from o2flow.its.files.run_parameters import write_alpide_param, write_beam_type

PIPE = "o2flow-its-cluster-reader-workflow | o2flow-its-reco-workflow --clusters-from-upstream"


@pytest.fixture
def sample():
    return simulated(events=60, seed=81, bz=2.5)


def write_input(directory, timeframes, conditions):
    write_conditions(directory / "ccdb", conditions)
    with ClusterWriter(directory / "o2clus_its.root") as writer:
        for clusters in timeframes:
            writer.write(clusters)


def test_each_fault_is_named_once_and_the_noise_is_summed(tmp_path, sample):
    healthy = sample.timeframes[0].clusters
    hot = random_pixels(sample, np.random.default_rng(3), [130], 5)
    sick, _ = with_pixels(only(sample, sample.truth["cluster_layer"] != 0), lambda _: hot)
    write_input(tmp_path, [sick, healthy, sick], sample.conditions)

    log = succeed(tmp_path, PIPE)

    assert log.count("ITSTracker fits in a field of Bz = 2.5 kG") == 1
    dead, noise, total = re.findall(r"\[WARN\] (.*)", log)
    assert re.match("Timeframe 0: layer 0 ", dead)
    assert re.match(r"Timeframe 0: \d+ clusters of 5 hot pixel.* 5 on chip 130", noise)
    assert total == f"In all, {2 * len(hot) * len(healthy.frames)} clusters on 1 chip(s) were left out as noise"
    first, whole, last = map(len, o2flow.read_tracks(tmp_path / "o2trac_its.root").tracks)
    assert first == last > 0.8 * whole


def test_stray_frames_and_the_runs_conditions_reach_the_log_the_file_and_python(tmp_path):
    sample = simulated(events=30, seed=83, repeats=0.6)
    good = sample.timeframes[0].clusters
    good = replace(good, frames=good.frames.copy())
    good.frames["orbit"] += 500
    frames = np.delete(good.frames, 5)[[0, 0, 1, 2, 2, *range(3, len(good.frames) - 1)]]
    frames["orbit"][0] = 2**31
    write_input(tmp_path, [good, *[replace(good, frames=frames)] * 2], sample.conditions)
    write_beam_type(tmp_path / "ccdb", "PbPb")
    write_alpide_param(tmp_path / "ccdb", {"roFrameLengthInBC": 198})
    write_time_dead_map(tmp_path / "ccdb", {0: [1], 400: [2, 3, 4], 501: []})

    log = succeed(tmp_path, PIPE)

    assert re.findall("From timeframe (.*)", log) == [
        "0 on, the beam type is PbPb, from the conditions (GLO/Config/GRPLHCIF)",
        "0 on, a readout frame is 198 BC long, from the conditions (ITS/Config/AlpideParam)",
        "0 on, the dead maps have 3 chip(s) off",
    ]
    assert re.findall(r"\[WARN\] In all, (.*)", log) == [
        "2 readout frame(s) with a repeated time were skipped",
        "2 readout frame(s) with an impossible time were skipped",
        f"{2 * good.frames['count'][5]} clusters lay in no readout frame, and were left out",
    ]
    assert re.search(r"In all, \d+ clusters were left out as repeats", log)
    written = o2flow.read_tracks(tmp_path / "o2trac_its.root")[1]
    assert (written.first_orbit, written.frames.flags.tolist()[:6]) == (500, [32, 0, 0, 0, 16, 0])
    with pytest.warns(UserWarning, match="readout frame"):
        direct = o2flow.ItsTracker(tmp_path / "ccdb", mode="sync").track(
            list(o2flow.read_its_clusters(tmp_path / "o2clus_its.root"))[1]
        )
    assert direct.tracks.clusters.tolist() == written.tracks.clusters.tolist()


def test_a_collapse_fails_the_run_or_is_a_counted_drop(tmp_path, sample):
    healthy = sample.timeframes[0].clusters
    write_input(tmp_path, [healthy, only(sample, sample.truth["cluster_layer"] < 3)], sample.conditions)

    assert "only layers 0, 1, 2 have any" in fail(tmp_path, PIPE)
    log = succeed(tmp_path, f"{PIPE} --configKeyValues ITSCATrackerParam.dropTFUponFailure=true")
    assert "2 read, 1 written, 1 dropped" in log


def test_timeframes_that_are_too_small_to_judge_fail_together(tmp_path):
    small = simulated(events=4, seed=82)
    conditions = replace(small.conditions, chips=other_geometry(small))
    write_input(tmp_path, [small.timeframes[0].clusters] * 20, conditions)

    succeed(tmp_path, PIPE.replace(" |", " --max-tf 1 |"))
    assert "the geometry is another detector's" in fail(tmp_path, PIPE)


def test_python_warns_that_it_has_no_mean_vertex_to_use(tmp_path, sample):
    write_input(tmp_path, [sample.timeframes[0].clusters], sample.conditions)
    (clusters,) = o2flow.read_its_clusters(tmp_path / "o2clus_its.root")
    tracker = o2flow.ItsTracker(tmp_path / "ccdb", keys={"ITSCATrackerParam.overrideBeamEstimation": True})

    with pytest.warns(UserWarning, match="the conditions have no mean vertex"):
        tracks = tracker.track(clusters).tracks

    assert tracks.pt.tolist() == o2flow.ItsTracker(tmp_path / "ccdb").track(clusters).tracks.pt.tolist()
