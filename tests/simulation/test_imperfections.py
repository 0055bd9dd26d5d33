"""Dead chips, misalignment, late clusters and cosmics."""

import numpy as np
import pytest

from o2flow.compute.backends import open_backend
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.defects import draw_defects
from o2flow.simulation.sample import SimulationOptions, simulate

CHIPS = 24120


def layers_with_clusters(truth):
    """Per particle, a bit for each layer."""
    bits, signal = np.zeros(len(truth["particle_pt"]), int), truth["cluster_particle"] >= 0
    np.bitwise_or.at(bits, truth["cluster_particle"][signal], 1 << truth["cluster_layer"][signal].astype(int))
    return bits


@pytest.fixture(scope="module")
def ideal():
    return simulate(SimulationOptions(timeframes=2))


def test_the_same_chips_are_silent_in_all_timeframes():
    sample = simulate(SimulationOptions(timeframes=2, events=5, dead_chips=0.25, noise=1e-5))
    dead = draw_defects(1, CHIPS, 0.25, 0).dead

    assert dead.sum() == CHIPS / 4
    for timeframe in sample.timeframes:
        firing = np.bincount(timeframe.clusters.compact["chip"], minlength=CHIPS) > 0
        assert not firing[dead].any()
        assert firing[~dead].mean() > 0.99


def test_the_truth_has_the_layers_lost_to_dead_chips(ideal):
    truth = simulate(SimulationOptions(timeframes=2, dead_chips=0.05)).truth
    still_seen = np.isin(ideal.truth["particle_pt"], truth["particle_pt"])
    lost, kept = truth["particle_lost_layers"], layers_with_clusters(truth)

    assert "particle_lost_layers" not in ideal.truth
    assert 0.1 < (lost > 0).mean() < 0.3
    assert not (lost & kept).any()
    # A merged cluster names only one of its particles.
    assert ((lost | kept) == layers_with_clusters(ideal.truth)[still_seen]).mean() > 0.99


def test_a_misaligned_chip_moves_all_its_clusters_alike(ideal):
    sample = simulate(SimulationOptions(timeframes=2, misalignment=50, noise=0))
    shifts = draw_defects(1, CHIPS, 0, 50).shifts
    tracker = Tracker(open_backend("cpu"), make_settings("sync", "pp", {}))
    tracker.set_conditions(sample.conditions)

    assert sample.conditions.chips.tobytes() == ideal.conditions.chips.tobytes()
    assert shifts.std(axis=0) == pytest.approx(50e-4, rel=0.03)
    for timeframe in sample.timeframes:
        points, chips = tracker.space_points(timeframe.clusters), timeframe.clusters.compact["chip"]
        error = np.stack([points["x"], points["y"], points["z"]], axis=1) - timeframe.true_positions
        on_chip = np.einsum("nji,nj->ni", sample.conditions.chips["to_global"][chips, :, :3], error)
        assert (on_chip[:, ::2] + shifts[chips]).std(axis=0) == pytest.approx(6e-4, abs=2e-4)


def test_late_clusters_lie_in_the_next_frame():
    truth = simulate(SimulationOptions(late_clusters=0.2, noise=0)).truth
    born = truth["event_rof"][truth["particle_event"][truth["cluster_particle"]]]
    delay, last = truth["cluster_rof"] - born, SimulationOptions().frame_count - 1

    assert delay.min() == 0
    assert truth["cluster_rof"].max() <= last
    assert (delay[born < last] == 1).mean() == pytest.approx(0.2, abs=0.02)


def test_a_cosmic_muon_is_two_legs_that_miss_the_beam_line():
    sample = simulate(SimulationOptions("cosmics", events=400, bz=0, noise=0))
    truth, positions = sample.truth, sample.timeframes[0].true_positions
    x, y, phi, event = (truth[f"particle_{name}"] for name in ("x", "y", "phi", "event"))
    upper = np.sin(phi) > 0
    _, up, down = np.intersect1d(event[upper], event[~upper], return_indices=True)

    assert truth["particle_primary"].all()
    assert len(up) > 250
    assert (truth["particle_charge"][upper][up] == -truth["particle_charge"][~upper][down]).all()
    assert np.abs(x * np.cos(phi) + y * np.sin(phi)).max() < 1e-4
    assert np.median(np.hypot(x, y)) == pytest.approx(19, abs=3)
    assert np.median(np.abs(np.sin(phi))) > 0.85
    assert len(positions) / len(sample.timeframes[0].clusters.frames) < 5

    leg = truth["cluster_particle"]
    dx, dy = positions[:, 0] - x[leg], positions[:, 1] - y[leg]
    assert (dx * np.cos(phi[leg]) + dy * np.sin(phi[leg]) > 0).all()
    assert np.median(np.abs(dy * np.cos(phi[leg]) - dx * np.sin(phi[leg]))) < 0.01
