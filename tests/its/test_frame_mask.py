"""fastMultConfig: which frames are left out."""

import time

import numpy as np
import pytest
from its_runs import MASK, TRACKER, run, settings_of, simulated

from o2flow.configs.loader import load_detector
from o2flow.its.records import FRAME, FrameFlag
from o2flow.its.seeding.frame_mask import estimate_multiplicities, masked_by_clusters

PP = {"events": 100, "seed": 41}
ACCEPTANCES = np.array([2.95, 2.46, 2.19, 2.26, 2.06, 3.1, 3.1])
CHIPS = np.array([layer.chips for layer in load_detector().layers])


def with_prefix(keys):
    return {MASK + key: value for key, value in keys.items()}


def estimate(counts, **keys):
    return estimate_multiplicities(np.array(counts), settings_of(with_prefix(keys)).mask, load_detector())


def chosen_at_random(frames=4000, first_orbit=0, **keys):
    starts = np.zeros(frames, FRAME)
    starts["orbit"], starts["bc"] = first_orbit + np.arange(frames) // 18, np.arange(frames) % 18 * 198
    return masked_by_clusters(np.zeros((frames, 7), int), starts, settings_of(with_prefix(keys)).mask, load_detector())


def assert_only_these_are_lost(result, is_masked):
    unmasked = run(simulated(**PP), {})[0]
    assert 0.1 < is_masked.mean() < 0.9
    assert np.array_equal(result.tracks, unmasked.tracks[~is_masked[unmasked.tracks["frame"]]])
    assert not is_masked[result.vertices["frame"]].any()


def test_with_fixed_noise_the_estimate_is_o2s_formula():
    counts = np.random.default_rng(1).integers(50, 900, (20, 7))
    n, a, chips = counts[:, 3:], ACCEPTANCES[3:], CHIPS[3:]
    expected = (a.sum() - 0.002 * (chips * a / n).sum(axis=1)) / (a**2 / n).sum(axis=1)
    np.testing.assert_allclose(estimate(counts, imposeNoisePerChip=0.002), expected)


def test_fitted_noise_is_told_from_particles():
    counts = np.rint([400 * ACCEPTANCES + noise * CHIPS for noise in (0, 0.01, 0.3)]).astype(int)
    np.testing.assert_allclose(estimate(counts, imposeNoisePerChip=-1), 400, rtol=0.01)
    assert estimate(counts)[2] > 600
    assert np.isnan(estimate([[9, 9, 9, 0, 0, 5, 0]], imposeNoisePerChip=0))


def test_the_estimate_takes_the_chosen_layers_and_acceptances():
    keys = {"firstLayer": 1, "lastLayer": 2, "accCorr[1]": 2, "accCorr[2]": 4, "imposeNoisePerChip": 1e-9}
    np.testing.assert_allclose(estimate([[7, 60, 120, 7, 7, 7, 7], [7, 0, 120, 0, 0, 0, 0]], **keys), 30)


def test_frames_outside_the_multiplicities_give_nothing():
    truth, counts = simulated(**PP).truth, np.zeros((len(simulated(**PP).timeframes[0].clusters.frames), 7), int)
    np.add.at(counts, (truth["cluster_rof"], truth["cluster_layer"]), 1)
    multiplicities = estimate(counts)
    low, high = np.quantile(multiplicities, [0.33, 0.77])

    result, report = run(simulated(**PP), with_prefix({"cutMultClusLow": low, "cutMultClusHigh": high}))

    is_masked = (multiplicities < low) | (multiplicities > high)
    assert np.array_equal(report.frame_flags, is_masked * FrameFlag.MASKED_BY_CLUSTERS)
    assert_only_these_are_lost(result, is_masked)
    assert f"rejected {is_masked.sum()}/{len(counts)} ROFs: random/mult.sel:{is_masked.sum()}" in str(report.lines())


def test_vertices_outside_the_window_are_not_written_and_a_frame_with_no_other_is_masked():
    every = run(simulated(**PP), {})[0].vertices
    passes = (every["contributors"] >= 20) & (every["contributors"] <= 50)

    result, report = run(simulated(**PP), with_prefix({"cutMultVtxLow": 20, "cutMultVtxHigh": 50}))

    is_masked = report.frame_flags == FrameFlag.MASKED_BY_VERTICES
    assert np.array_equal(result.vertices, every[passes])
    assert set(np.flatnonzero(is_masked)) == set(every["frame"]) - set(every["frame"][passes])
    assert_only_these_are_lost(result, is_masked)
    assert set(report.contributors["vertex"]) == set(range(passes.sum()))


def test_a_frame_masked_at_random_gives_nothing():
    result, report = run(simulated(**PP), with_prefix({"cutRandomFraction": 0.5}))
    assert_only_these_are_lost(result, report.frame_flags == FrameFlag.MASKED_BY_CLUSTERS)


def test_no_track_reaches_into_a_masked_frame():
    keys = with_prefix({"cutRandomFraction": 0.3}) | {TRACKER + "deltaRof": 1}
    result, report = run(simulated(**PP, late_clusters=0.05), keys)
    assert result.tracks["next_frame"].sum() > 50
    assert not report.frame_flags[result.tracks["frame"] + result.tracks["next_frame"]].any()


@pytest.mark.parametrize("fraction", [-1, 0.1, 0.7, 1])
def test_the_random_share_is_the_one_asked_for(fraction):
    assert chosen_at_random(cutRandomFraction=fraction).mean() == pytest.approx(max(fraction, 0), abs=0.025)


def test_the_choice_follows_from_the_seed_and_the_frames_time(monkeypatch):
    chosen = chosen_at_random(cutRandomFraction=0.5, randomSeed=5)
    assert np.array_equal(chosen_at_random(18, first_orbit=1, cutRandomFraction=0.5, randomSeed=5), chosen[18:36])
    assert 0.45 < (chosen_at_random(cutRandomFraction=0.5, randomSeed=6) == chosen).mean() < 0.55
    monkeypatch.setattr(time, "time", lambda: 5.2)
    assert np.array_equal(chosen_at_random(cutRandomFraction=0.5, randomSeed=-1), chosen)
