"""Reconstruction against the simulator's truth."""

from dataclasses import replace

import numpy as np
import pytest

from o2flow.configs.loader import Layer, load_detector
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import score_tracks
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG


@pytest.fixture
def reconstruct(backend, make_tracker):
    return lambda sample, **how: make_tracker(backend, sample.conditions, **how).run(sample.timeframes[0].clusters)


def width(values):
    return np.diff(np.percentile(values, [15.87, 84.13]))[0] / 2


@pytest.mark.parametrize("bz", [-5, 5, 2])
@pytest.mark.parametrize("beam", [(0, 0), (0.1, -0.12)])
@pytest.mark.parametrize(
    ("beam_type", "events", "efficiency", "fakes"), [("pp", 200, 0.98, 0.01), ("PbPb", 6, 0.96, 0.04)]
)
def test_tracks_vertices_and_beam_are_found(simulated, reconstruct, beam_type, events, efficiency, fakes, bz, beam):
    sample = simulated(beam_type=beam_type, events=events, seed=21, bz=bz, beam_x=beam[0], beam_y=beam[1])
    result, report = reconstruct(sample, beam_type=beam_type)
    score = score_tracks(sample.truth, [result])

    assert score.efficiency > efficiency
    assert score.complete_efficiency > efficiency - 0.03
    assert score.fake_rate < fakes
    assert score.duplicate_rate < 0.005
    assert 0.9 < score.q2pt_pull_width < 1.15
    assert report.beam == pytest.approx(beam, abs=0.005)
    # In async mode, O2's Pb-Pb cuts refuse a small vertex beside a large one.
    assert (
        score_tracks(sample.truth, [reconstruct(sample, beam_type=beam_type, mode="sync")[0]]).vertex_efficiency > 0.95
    )


def test_sync_mode_leaves_only_soft_particles(pp, reconstruct):
    sync, full = (score_tracks(pp.truth, [reconstruct(pp, mode=mode)[0]]) for mode in ("sync", "async"))
    assert sync.hard_efficiency > 0.98
    assert 0.4 < sync.soft_efficiency < 0.8 < 0.95 < full.soft_efficiency


def test_straight_tracks_without_a_field(simulated, reconstruct):
    sample = simulated(beam_type="pp", events=100, seed=22, bz=0)
    result, _ = reconstruct(sample)
    assert score_tracks(sample.truth, [result]).hard_efficiency > 0.97
    assert (result.tracks["inner"]["q2pt"] == np.float32(1 / 0.6)).all()


def test_tracks_are_found_in_frames_without_a_vertex(pp, reconstruct):
    result, report = reconstruct(pp, keys={"ITSVertexerParam.phiCut": "0", "ITSVertexerParam.tanLambdaCut": "0"})
    assert len(result.vertices) == 0
    assert report.beam == (0, 0)
    assert score_tracks(pp.truth, [result]).hard_efficiency > 0.9


def test_secondaries_are_found(pp, reconstruct):
    truth = pp.truth
    born_outside = np.hypot(truth["particle_x"], truth["particle_y"]) > 4.5
    seen_to_the_end = np.isin(np.arange(len(born_outside)), truth["cluster_particle"][truth["cluster_layer"] == 6])
    on_layer_3 = np.isin(np.arange(len(born_outside)), truth["cluster_particle"][truth["cluster_layer"] == 3])
    wanted = np.flatnonzero(born_outside & seen_to_the_end & on_layer_3 & (truth["particle_pt"] > 0.2))
    clusters = reconstruct(pp)[0].track_clusters[:, 3]
    assert len(wanted) > 50
    assert np.isin(wanted, truth["cluster_particle"][clusters[clusters >= 0]]).mean() > 0.6


@pytest.mark.parametrize("radii", [(2.4, 4.0, 19.6, 24.5), (2.4, 3.2, 4.0, 7, 12, 16, 20, 25, 30, 35, 40, 46)])
def test_the_number_of_layers_is_a_parameter(reconstruct, monkeypatch, radii):
    def layer(radius):
        strips = round(5 * radius) if radius < 10 else 4 * round(1.25 * radius)
        per_strip = 9 if radius < 5 else 24
        return Layer(radius, 0.005, 0.15, chips=strips * per_strip, half_length=per_strip * 3.015 / 2)

    detector = replace(load_detector(), name="toy", layers=tuple(map(layer, radii)))
    monkeypatch.setattr("o2flow.simulation.timeframes.load_detector", lambda: detector)
    sample = simulate(SimulationOptions(events=100, seed=23))
    result, _ = reconstruct(sample, detector=detector)

    score = score_tracks(sample.truth, [result])
    assert result.track_clusters.shape[1] == len(radii)
    assert score.long_particles > 300
    assert score.efficiency > 0.95
    assert score.fake_rate < 0.02


@pytest.fixture
def complete_tracks(simulated, reconstruct):
    """Good tracks of primary pions on all layers, with their clusters and particles."""
    sample = simulated(beam_type="pp", events=600, seed=24)
    result, _ = reconstruct(sample)
    particles = sample.truth["cluster_particle"][result.track_clusters]
    first = particles[:, 0]
    good = (result.track_clusters >= 0).all(axis=1) & (particles == first[:, None]).all(axis=1) & (first >= 0)
    good &= sample.truth["particle_primary"][first] & (np.abs(sample.truth["particle_pdg"][first]) == 211)
    return sample, result.tracks[good], result.track_clusters[good], first[good]


@pytest.mark.parametrize(("end", "layer"), [("inner", 0), ("outer", 6)])
def test_both_states_lie_on_their_clusters_with_honest_errors(complete_tracks, end, layer):
    sample, tracks, clusters, _ = complete_tracks
    state, (x, y, z) = tracks[end], sample.timeframes[0].true_positions[clusters[:, layer]].T
    cos, sin = np.cos(state["alpha"]), np.sin(state["alpha"])
    assert np.abs(state["alpha"]).max() <= np.float32(np.pi)
    np.testing.assert_allclose(state["x"], x * cos + y * sin, atol=1e-4)
    assert 0.85 < width((state["y"] - (y * cos - x * sin)) / np.sqrt(state["cov"][:, 0])) < 1.15
    assert 0.85 < width((state["z"] - z) / np.sqrt(state["cov"][:, 2])) < 1.15

    matrices = np.zeros((len(tracks), 5, 5))
    matrices[:, *np.tril_indices(5)] = state["cov"]
    assert np.linalg.eigvalsh(matrices).min() > 0
    assert 7 < np.median(tracks["chi2"]) < 10  # 8.3 for 9 degrees of freedom.


@pytest.mark.parametrize(("end", "start", "target"), [("inner", 0, 1), ("outer", 6, 5)])
def test_a_state_points_at_the_neighbouring_hit(complete_tracks, end, start, target):
    sample, tracks, clusters, _ = complete_tracks
    state, (x, y, z) = tracks[end], sample.timeframes[0].true_positions[clusters[:, target]].T.astype(float)
    cos, sin, cov = np.cos(state["alpha"]), np.sin(state["alpha"]), state["cov"].T
    step = x * cos + y * sin - state["x"]
    snp = state["snp"] + step * state["q2pt"] * CURVATURE_PER_Q2PT_AND_KG * sample.conditions.bz
    csp, next_csp = np.sqrt(1 - state["snp"] ** 2), np.sqrt(1 - snp**2)
    shift = step * (state["snp"] + snp) / (csp + next_csp)
    miss_y = state["y"] + shift - (y * cos - x * sin)
    miss_z = state["z"] + state["tgl"] * np.sign(step) * np.hypot(step, shift) - z
    assert width(miss_y) < 0.003
    assert width(miss_z) < 0.003
    # Seen from its end, a track that is too high comes in too steeply.
    assert (np.sign(cov[[3, 7]]) == np.sign(start - target)).mean() > 0.99


def test_soft_tracks_have_lost_energy_and_the_inner_state_gives_it_back(complete_tracks):
    sample, tracks, _, particles = complete_tracks
    true_q2pt = sample.truth["particle_charge"][particles] / sample.truth["particle_pt"][particles]
    soft = np.abs(true_q2pt) > 4
    assert np.median(tracks["inner"]["q2pt"][soft] / true_q2pt[soft]) == pytest.approx(1, abs=0.01)
    assert np.median(tracks["outer"]["q2pt"][soft] / true_q2pt[soft]) > 1.015


def test_vertices_have_honest_errors(simulated, reconstruct):
    sample = simulated(beam_type="pp", events=600, seed=24)
    vertices, truth = reconstruct(sample)[0].vertices, sample.truth
    distance = vertices["z"][:, None] - truth["event_z"]
    distance[vertices["frame"][:, None] != truth["event_rof"]] = np.inf
    nearest = distance[np.arange(len(vertices)), np.abs(distance).argmin(axis=1)]
    assert (np.abs(nearest) > 0.1).mean() < 0.05
    assert 0.6 < width(nearest / np.sqrt(vertices["cov"][:, 5])) < 1.4
