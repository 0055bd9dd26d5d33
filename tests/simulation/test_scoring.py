import math

import numpy as np
import pytest
from click.testing import CliRunner

from o2flow.errors import UserError
from o2flow.its.files.track_file import TrackEntry, TrackWriter
from o2flow.its.records import FRAME, TRACK, VERTEX, Reconstruction
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.truth import read_truth, write_truth
from o2flow.workflows.its_score import main

LAYERS, PARTICLES = 7, 10
SHORT, SPLIT, SECONDARY, TOO_SOFT = 5, 6, 7, 8


@pytest.fixture
def truth():
    """Cluster 7·p + l is particle p's on layer l. Only particles 0 to 4 are long; the last row is noise."""
    particle = np.repeat(np.arange(PARTICLES), LAYERS).reshape(PARTICLES, LAYERS)
    frame = np.zeros_like(particle)
    particle[SHORT, 4], particle[-1], frame[SPLIT, 3:] = -1, -1, 1
    return {
        "cluster_tf": np.zeros(particle.size, np.int16),
        "cluster_rof": frame.ravel(),
        "cluster_layer": np.tile(np.arange(LAYERS), PARTICLES),
        "cluster_particle": particle.ravel(),
        "particle_event": np.zeros(PARTICLES - 1, np.int32),
        "particle_pt": np.array([0.15, 1, 1, 1, 1, 1, 1, 1, 0.05]),
        "particle_charge": np.ones(PARTICLES - 1, np.int8),
        "particle_primary": np.arange(PARTICLES - 1) != SECONDARY,
        "event_z": np.array([3.0, -3.0]),
        "event_tf": np.zeros(2, np.int16),
        "event_rof": np.zeros(2, np.int16),
    }


def reconstruction(particles_by_layer, vertex_z=3.0, vertex_frame=0):
    particles = np.array(particles_by_layer, np.int32).reshape(-1, LAYERS)
    tracks, vertices, frames = np.zeros(len(particles), TRACK), np.zeros(1, VERTEX), np.zeros(3, FRAME)
    tracks["inner"]["q2pt"], tracks["inner"]["cov"] = 1, 0.01
    vertices["z"], vertices["frame"] = vertex_z, vertex_frame
    clusters = np.where(particles < 0, -1, LAYERS * particles + np.arange(LAYERS)).astype(np.int32)
    return Reconstruction(tracks, clusters, frames, vertices, frames)


MIXED = reconstruction(
    [
        [0] * 7,
        [1] * 7,
        [1] * 4 + [-1] * 3,
        [-1] * 3 + [2] * 4,
        [4] + [3] * 6,
        [SHORT] * 4 + [-1] * 3,
        [SECONDARY] * 7,
        [PARTICLES - 1] * 7,
    ]
)


def test_the_figures_follow_their_definitions(truth):
    score = score_tracks(truth, [MIXED])

    assert (score.tracks, score.good_tracks, score.long_particles) == (8, 6, 5)
    assert (score.efficiency, score.soft_efficiency, score.hard_efficiency) == (3 / 5, 1, 2 / 4)
    assert (score.complete_efficiency, score.short_efficiency) == (2 / 5, 1 / 2)
    assert (score.fake_rate, score.duplicate_rate) == (2 / 8, 1 / 5)


def test_a_lowest_pt_applies_to_particles_and_to_tracks(truth):
    result = reconstruction([[1] * 7, [4] + [3] * 6, [3] + [4] * 6])
    result.tracks["inner"]["q2pt"][2] = -4

    score = score_tracks(truth, [result], min_pt=0.3)

    assert (score.long_particles, score.efficiency, score.tracks, score.fake_rate) == (4, 1 / 4, 2, 1 / 2)
    with pytest.raises(UserError, match="lowest pT"):
        score_tracks(truth, [result], min_pt=math.nan)


def test_only_a_layer_lost_to_dead_chips_counts_as_lost(truth):
    assert math.isnan(score_tracks(truth, [MIXED]).one_layer_lost_efficiency)
    truth["cluster_particle"][[3, 3 * LAYERS + 1, 3 * LAYERS + 2]] = -1
    truth["particle_lost_layers"] = np.zeros(PARTICLES - 1, np.uint16)
    truth["particle_lost_layers"][[0, 3, SHORT]] = 1 << 3, 1 << 1 | 1 << 2, 1 << 4

    assert score_tracks(truth, [MIXED]).one_layer_lost_efficiency == 1 / 2


@pytest.mark.parametrize(("track", "efficiency"), [([SPLIT] * 7, 1), ([-1] * 3 + [SPLIT] * 4, 0)])
def test_a_particle_in_two_frames_must_be_found_with_every_layer(truth, track, efficiency):
    assert score_tracks(truth, [reconstruction([track])]).two_frame_efficiency == efficiency


def test_the_widths_are_those_of_the_momentum_errors(truth):
    result = reconstruction([[1] * 7] * 5000)
    result.tracks["inner"]["q2pt"] += np.random.default_rng(0).normal(0, 0.05, 5000)

    score = score_tracks(truth, [result])

    assert (score.pt_resolution, score.q2pt_pull_width) == pytest.approx((0.05, 0.5), rel=0.05)


@pytest.mark.parametrize(("z", "frame", "efficiency"), [(3.04, 1, 1), (3.06, 0, 0), (3, 2, 0), (-3, 0, 0)])
def test_a_vertex_must_be_near_in_z_and_time(truth, z, frame, efficiency):
    assert score_tracks(truth, [reconstruction([], z, frame)]).vertex_efficiency == efficiency


def test_timeframes_that_were_not_reconstructed_do_not_count(truth):
    assert math.isnan(score_tracks(truth, []).efficiency)
    assert score_tracks(truth, [reconstruction([])]).efficiency == 0


def test_tracks_of_another_sample_are_refused(truth):
    with pytest.raises(UserError, match="timeframe 1 use clusters that the sample does not have"):
        score_tracks(truth, [MIXED, MIXED])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"o2flow_format": np.array("truth 2")}, "version 2"),
        ({"event_z": np.array(["a", "b"])}, "event_z is missing or has the wrong type"),
        ({"particle_lost_layers": np.zeros(2, np.uint16)}, "particle_lost_layers has the wrong length"),
        ({"event_z": np.zeros(3)}, "event arrays differ in length"),
        ({"particle_event": np.full(PARTICLES - 1, 2)}, "particle_event has values out of range"),
    ],
)
def test_bad_truth_is_refused(tmp_path, truth, change, cause):
    np.savez(tmp_path / "truth.npz", **(truth | change))

    with pytest.raises(UserError, match=rf"truth\.npz: .*{cause}"):
        read_truth(tmp_path / "truth.npz")


def run_command(folder, tf_counter):
    with TrackWriter(folder / "tracks.root") as writer:
        writer.write(TrackEntry(tf_counter, 0, 0, MIXED))
    return CliRunner().invoke(main, [str(folder), str(folder / "tracks.root")])


def test_the_command_prints_the_figures(tmp_path, truth):
    write_truth(tmp_path / "truth.npz", truth)

    result = run_command(tmp_path, tf_counter=0)

    figures = dict(line.rsplit(maxsplit=1) for line in result.output.splitlines())
    assert (figures["efficiency"], figures["fake rate"], figures["duplicates"]) == ("60.00%", "25.00%", "20.00%")
    assert figures["vertex efficiency"] == "100.00%"


def test_the_command_names_what_it_cannot_score(tmp_path, truth):
    results = {"has no truth: none of truth.npz": run_command(tmp_path, tf_counter=0)}
    (tmp_path / "truth.npz").write_text("some text")
    results["not a complete .npz"] = run_command(tmp_path, tf_counter=0)
    write_truth(tmp_path / "truth.npz", truth)
    results["timeframe 4 where 0 is due"] = run_command(tmp_path, tf_counter=4)

    for cause, result in results.items():
        assert (result.exit_code, result.output.count("\n")) == (1, 1)
        assert cause in result.output
