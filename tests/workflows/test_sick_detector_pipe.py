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
