"""The vertexer's keys, and the mean vertex."""

import numpy as np
import pytest
from its_runs import TRACKER, VERTEXER, run, simulated

from o2flow.io.labels import FAKE_FLAG, split_labels
from o2flow.its.labels import label_vertices
from o2flow.its.records import FrameFlag, MeanVertex

PP = {"events": 100, "seed": 41}
OVERRIDE = {TRACKER + "overrideBeamEstimation": "true"}


def search(keys, **sample):
    keys = {VERTEXER + key: value for key, value in keys.items()} | {TRACKER + "nIterations": 1}
    result, report = run(simulated(**PP | sample), keys)
    return result.vertices, report


def contributors(keys, **sample):
    return search(keys, **sample)[0]["contributors"].sum()


def test_delta_rof_wins_back_the_lines_with_a_late_cluster():
    ideal, (vertices, _) = contributors({}), search({"deltaRof": 1}, late_clusters=0.1)
    assert contributors({}, late_clusters=0.1) < 0.85 * ideal
    assert vertices["contributors"].sum() == pytest.approx(ideal, rel=0.05)
    truth, large = simulated(**PP, late_clusters=0.1).truth, vertices[vertices["contributors"] > 10]
    nearest = np.abs(large["z"][:, None] - truth["event_z"]) + 100 * (large["frame"][:, None] != truth["event_rof"])
    assert (nearest.min(axis=1) < 0.05).mean() > 0.95


def test_the_pair_cut_sheds_lines_that_pass_far_from_their_vertex():
    tight, medium, wide = (contributors({"pairCut": cut}) for cut in (0.01, 0.04, 1))
    assert 1.2 * tight < medium < wide == contributors({})


@pytest.mark.parametrize(("n_sigma", "tracklet_sigma", "most"), [(0.2, 0, 0.01), (0.1, 0.12, 0.013)])
def test_a_vertex_lies_within_so_many_sigmas_of_the_beam(n_sigma, tracklet_sigma, most):
    def distances(keys):
        # With a wide mean vertex, the beam does not pull the vertices to itself.
        result, _ = run(simulated(**PP), keys | OVERRIDE, mean_vertex=MeanVertex(0, 0, 0, 0.1, 0.1, 5))
        return np.hypot(result.vertices["x"], result.vertices["y"])

    cut = distances({VERTEXER + "vertNsigmaCut": n_sigma, VERTEXER + "trackletSigma": tracklet_sigma})
    assert 0.8 * most < cut.max() < most < 0.7 * distances({}).max()


def test_the_tracklets_per_cluster_are_limited():
    middle_clusters = np.count_nonzero(simulated(**PP).truth["cluster_layer"] == 1)
    pairs = [search({"maxTrackletsPerCluster": most})[1].overall.counts["tracklets"] for most in (0, 1, 100)]
    assert 0 == pairs[0] < pairs[1] <= middle_clusters < pairs[2]


def test_single_lines_become_vertices_on_the_beam():
    (usual, _), (vertices, report) = search({}), search({"allowSingleContribClusters": "true"})
    is_single = vertices["contributors"] == 1
    assert is_single.sum() > 5
    assert np.array_equal(vertices[~is_single], usual)
    assert set(np.asarray(vertices)[is_single][["x", "y"]].tolist()) == {report.beam}
    assert (np.bincount(report.contributors["vertex"])[is_single] == 1).all()


@pytest.mark.parametrize("threshold", [0, 1])
def test_the_second_pass_searches_only_frames_with_so_few_vertices(threshold):
    strict = {"phiCut": 0.0005, "tanLambdaCut": 0.001}
    first, _ = search(strict)
    vertices, report = search(strict | {"nIterations": 2, "vertPerRofThreshold": threshold})
    upc_frames = vertices["frame"][report.vertex_is_upc]
    assert np.array_equal(vertices[~report.vertex_is_upc], first)
    assert set(np.bincount(first["frame"], minlength=100)[upc_frames]) == set(range(threshold + 1))
    assert set(np.flatnonzero(report.frame_flags == FrameFlag.UPC)) == set(upc_frames)


def test_the_mean_vertex_replaces_the_survey_if_asked_and_else_guides_it():
    sample, mean = simulated(events=30, seed=46, beam_x=0.7, beam_y=-0.3), MeanVertex(0.71, -0.3, 0, 0.01, 0.01, 5)
    (unguided, _), (guided, surveyed) = run(sample, {}), run(sample, {}, mean_vertex=mean)
    seeded, taken = run(sample, OVERRIDE, mean_vertex=mean)
    assert surveyed.beam == pytest.approx((0.7, -0.3), abs=0.005)
    assert taken.beam == pytest.approx((0.71, -0.3), abs=1e-6)
    for found in guided, seeded:
        assert found.vertices["contributors"].sum() == pytest.approx(unguided.vertices["contributors"].sum(), rel=0.03)


def test_a_bias_shifts_the_mean_vertex():
    sample, mean = simulated(events=30, seed=46, beam_x=0.7, beam_y=-0.3), MeanVertex(0.5, -0.125, 0, 0.01, 0.01, 5)
    _, report = run(sample, OVERRIDE | {"mvbias.xyz[0]": "0.2", "mvbias.xyz[1]": "-0.175"}, mean_vertex=mean)
    assert report.beam == pytest.approx((0.7, -0.3), abs=1e-6)


def test_without_a_mean_vertex_the_beam_is_searched_for_even_if_that_was_to_be_spared():
    _, report = run(simulated(events=30, seed=46, beam_x=0.7, beam_y=-0.3), OVERRIDE)
    assert report.beam == pytest.approx((0.7, -0.3), abs=0.005)


def test_the_mean_vertex_stays_where_a_timeframe_has_no_collision():
    _, report = run(simulated(events=0, seed=47), {}, mean_vertex=MeanVertex(0.25, -0.125, 0, 0.01, 0.01, 5))
    assert report.beam == (0.25, -0.125)


@pytest.mark.parametrize("keys", [{}, {"deltaRof": 1}])
def test_a_vertex_is_labelled_with_the_collision_at_its_place(keys):
    sample, (vertices, report) = simulated(**PP, late_clusters=0.1), search(keys, late_clusters=0.1)
    lines = report.contributors
    labels, purities = label_vertices(len(vertices), lines["vertex"], lines["cluster"], sample.timeframes[0].labels)
    large = vertices["contributors"] > 10
    events = split_labels(labels[large])[1]
    assert (labels[large] < FAKE_FLAG).all()
    assert np.median(purities) > 0.95
    assert np.abs(vertices["z"][large] - sample.truth["event_z"][events]).max() < 0.1
    assert np.array_equal(vertices["frame"][large], sample.truth["event_rof"][events])
