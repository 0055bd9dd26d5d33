"""The trend's bounds, and the statistics of its checks and of the peaks, on drawn numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.qc import checks
from o2flow.qc.facts import Facts
from o2flow.qc.peaks import K0S, fit_peak
from o2flow.qc.run import Run
from o2flow.qc.trend import MOST_STRETCHES, Trend


def trend_of(keys):
    trend = Trend()
    for run, orbit, counter in keys:
        trend.add(run, orbit, counter, {"tracks": counter})
    return trend


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 3, 200]), st.sampled_from([1, 50, 2**32]), st.integers(0, 300))
def test_a_trend_is_bounded_and_the_same_however_its_timeframes_are_shared(seed, runs, orbits, count):
    rng = np.random.default_rng(seed)
    keys = rng.integers(0, [runs, orbits, 1000], (count, 3))
    whole, (one, other) = trend_of(keys.tolist()), np.split(rng.permutation(keys), [rng.integers(count + 1)])

    assert trend_of(one.tolist()).joined_with(trend_of(other.tolist())) == whole
    assert len(whole.stretches) <= MOST_STRETCHES
    assert whole.columns()["tracks"].sum() == keys[:, 2].sum()


def drops(rates, frames, orbits_apart=32, seed=1):
    """Of collisions that differ as much as those of Pb-Pb."""
    rng, trend = np.random.default_rng(seed), Trend()
    for number, rate in enumerate(rates):
        owners = np.repeat(np.arange(frames), rng.poisson(rate, frames))
        tracks = np.bincount(owners, 6500 * rng.random(len(owners)) ** 3.3, frames).round()
        trend.add(
            1,
            orbits_apart * number,
            number,
            {"frames": frames, "tracks": tracks.sum(), "tracks_tracks": tracks @ tracks},
        )
    return [text for grade, text in checks.steadiness(trend.columns()) if grade == "doubtful"]


def test_central_collisions_and_a_fill_that_burns_off_are_no_drop_but_a_step_is():
    assert not any(
        drops([rate] * 30, frames, seed=seed) for rate, frames in ((0.75, 10), (0.02, 30)) for seed in range(5)
    )
    fill = 0.75 * np.exp(-np.linspace(0, 1.6, 300))  # over seven hours
    assert not drops(fill, 190, 10**6)
    fill[100:200] *= 0.4
    assert drops(fill, 190, 10**6)
    (found,) = drops([0.75] * 4 + [0.2] * 2 + [0.75] * 6, 190)
    assert "in timeframes 5 to 6 of 12" in found


def run_with(signal, background, seed, position=K0S.mass):
    rng, run = np.random.default_rng(seed), Run(Facts("run", ""))
    run.histograms["mass_k0s"].fill(rng.normal(position, 0.013, signal)).fill(rng.triangular(0.2, 0.3, 0.9, background))
    return run


def test_a_peak_is_fitted_with_honest_errors():
    peaks = [fit_peak(run_with(400, 5000, seed), K0S) for seed in range(40)]
    for pulls in np.transpose(
        [[(p.position - K0S.mass) / p.position_error, (p.decays - 400) / p.decays_error] for p in peaks]
    ):
        assert abs(pulls.mean()) < 0.5
        assert 0.6 < pulls.std() < 1.4
    assert np.mean([peak.width for peak in peaks]) == pytest.approx(0.013, rel=0.05)


@pytest.mark.parametrize(("signal", "background"), [(0, 60), (0, 100_000), (100, 100_000)])
def test_a_peak_that_drowns_in_its_background_is_not_judged(signal, background):
    for seed in range(15):
        run = run_with(signal, background, seed, 0.47)
        run.histograms["exposure"].values()[-1] = 30_000
        run.histograms["field"].fill(50)
        assert [each.grade for each in checks.peak(run, K0S, fit_peak(run, K0S))] == ["not judged"]


def test_a_missing_peak_is_bad_only_if_the_search_has_had_its_chance():
    def grade(candidates):
        run = run_with(0, candidates, 1)
        run.histograms["exposure"].values()[-1] = 1e6
        run.histograms["field"].fill(-50)
        return next(checks.peak(run, K0S, fit_peak(run, K0S))).grade

    assert (grade(10_000), grade(200)) == ("bad", "not judged")
