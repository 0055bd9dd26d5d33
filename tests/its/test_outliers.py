"""Clusters that may be another particle's, and the residuals that judge them."""

import ctypes
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiling import compiled
from hypothesis import given
from hypothesis import strategies as st
from its_runs import points_of, simulated, tracker_of

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import constant, dtype_of
from o2flow.its.records import Points
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker

SOURCE = """
#include "its/finding/kinks.h"
using namespace its;
extern "C" float residuals(int points, const float* kinks, const float* inverse_steps, const float* levers,
                           float* result) {
  Kinks<kMaxLayers> wide;
  Floats wide_steps[kMaxLayers], wide_levers[kMaxLayers];
  for (int j = 0; j < kMaxLayers; ++j) {
    if (j < wide.kCount) wide.angle[j] = kinks[j], wide.scattering[j] = kinks[kMaxLayers + j];
    wide.point_variance[j] = kinks[2 * kMaxLayers + j];
    wide_steps[j] = inverse_steps[j], wide_levers[j] = levers ? levers[j] : 0.f;
  }
  Residual found[kMaxLayers];
  const Floats chi2 = wide.find_residuals<true>(points, wide_steps, wide_levers, found);
  const Own own{1};
  for (int j = 0; j < points; ++j) result[2 * j] = own(found[j].miss), result[2 * j + 1] = 1 / own(found[j].weight);
  return own(chi2);
}
"""
MAX_LAYERS = constant("its::kMaxLayers")


@pytest.fixture(scope="module")
def residuals(tmp_path_factory):
    function = compiled(SOURCE, tmp_path_factory.mktemp("kinks")).residuals
    function.restype = ctypes.c_float
    return function


@given(st.integers(0, 2**32), st.integers(4, MAX_LAYERS), st.booleans())
def test_a_residual_is_that_of_a_fit_without_its_point(residuals, seed, points, has_field):
    rng = np.random.default_rng(seed)
    steps, variances = rng.uniform(1, 15, points - 1), rng.uniform(3e-4, 1e-3, points) ** 2
    scattering, position = rng.uniform(1e-4, 3e-3, points - 2) ** 2, np.cumsum([0, *steps])
    arms = np.maximum(position[:, None] - position[1:-1], 0)
    covariance = arms * scattering @ arms.T + np.diag(variances)
    measured = rng.multivariate_normal(np.zeros(points), covariance) + has_field * 1e-5 * position**2

    def fit(design):
        weighted = np.linalg.solve(covariance, design)
        errors = np.linalg.inv(design.T @ weighted)
        values = errors @ weighted.T @ measured
        return values, errors, (measured - design @ values) @ np.linalg.solve(covariance, measured - design @ values)

    def pointer(*rows):
        padded = np.array([np.pad(row, (0, MAX_LAYERS - len(row))) for row in rows], np.float32)
        return padded.ctypes.data_as(ctypes.c_void_p)

    result = np.zeros((points, 2), np.float32)
    kinks = pointer(np.diff(np.diff(measured) / steps), scattering, variances)
    levers = pointer(steps[1:] + steps[:-1]) if has_field else None
    chi2 = residuals(points, kinks, pointer(1 / steps), levers, result.ctypes.data_as(ctypes.c_void_p))

    curve = np.vander(position / position[-1], 2 + has_field)
    assert chi2 == pytest.approx(fit(curve)[2], abs=0.01)
    for point, (miss, variance) in enumerate(result.tolist()):
        values, errors, _ = fit(np.column_stack([curve, np.eye(points)[point]]))
        assert variance == pytest.approx(errors[-1, -1], rel=0.02)
        assert miss == pytest.approx(values[-1], rel=0.02, abs=0.01 * np.sqrt(variance))


@pytest.fixture
def tracks_after(backend):
    """Changes the cluster on a layer of 20 stiff, complete tracks. Returns them, and what becomes of them."""
    sample = simulated(beam_type="pp", events=20, frames=1, seed=14)
    tracker, timeframe = tracker_of(sample, {}, backend), points_of(sample)
    timeframe.points["pixels"] = 3
    result, _ = tracker.run(timeframe)
    is_clean = (
        (result.tracks["iteration"] == 0) & (result.tracks["chi2"] < 9) & (result.track_clusters >= 0).all(axis=1)
    )
    # Second hits on overlapping sensors may make a track of their own, which would take a twin.
    particles = sample.truth["cluster_particle"]
    is_clean &= np.bincount(particles + 1)[particles[result.track_clusters[:, 0]] + 1] <= 8
    before = result.track_clusters[is_clean][:20]
    assert len(before) == 20

    def change(layer, edit):
        points, frames = edit(timeframe.points.copy(), before[:, layer]), timeframe.frames.copy()
        frames["count"] = len(points)
        after = tracker.run(Points(points, frames))[0].track_clusters
        return before, np.array([after[after[:, 2] == cluster][0] for cluster in before[:, 2]])

    return change


def with_twins(depth):
    def edit(points, chosen):
        twins = points[chosen]
        twins["x"] += depth * np.cos(twins["alpha"])
        twins["y"] += depth * np.sin(twins["alpha"])
        twins["z"] += 1e-4 + depth * twins["z"] / np.hypot(twins["x"], twins["y"])
        return np.concatenate([points, twins])

    return edit


def with_pixels(count):
    def edit(points, chosen):
        points["pixels"][chosen] = count
        return points

    return edit


@pytest.mark.parametrize("layer", [0, 3, 6])
@pytest.mark.parametrize("edit", [with_twins(depth=0), with_pixels(30)], ids=["an equal competitor", "a huge cluster"])
def test_an_outlier_goes_and_no_other(tracks_after, layer, edit):
    before, after = tracks_after(layer, edit)
    before[:, layer] = -1
    assert np.array_equal(after, before)


@pytest.mark.parametrize("edit", [with_twins(depth=0.03), with_pixels(6)], ids=["an overlap", "a large cluster"])
def test_a_plausible_cluster_stays(tracks_after, edit):
    assert (tracks_after(6, edit)[1] >= 0).all()


def outliers_dropped(**weights):
    sample, settings = simulated(events=40, frames=16, seed=31), make_settings("async", "pp", {})
    tracker = Tracker(CpuBackend(), replace(settings, outlier_weights={**settings.outlier_weights, **weights}))
    tracker.set_conditions(sample.conditions)
    return tracker.run(sample.timeframes[0].clusters)[1].overall.counts["outliers"]


def test_the_configured_weights_decide():
    assert set(make_settings("async", "pp", {}).outlier_weights) == set(dtype_of("its::OutlierWeights").names)
    assert outliers_dropped(drop=np.inf, drop_if_complete=np.inf) == 0 < outliers_dropped()
    assert outliers_dropped(constant=-3) > 3 * outliers_dropped()


def test_the_script_fits_weights_that_explain_its_sample_better_than_the_shipped_ones(tmp_path):
    script, output = Path(__file__).parents[2] / "scripts/fit_outlier_weights.py", tmp_path / "weights.toml"

    text = subprocess.check_output([sys.executable, script, "--size", "0.03", "--output", output], text=True)

    shipped, fitted = map(float, re.search(r"ln likelihood +(\S+) +(\S+)", text).groups())
    value, error = map(float, re.search(r"per_misfit +\S+ +(\S+) ± (\S+)", text).groups())
    written = {name: one for table in tomllib.loads(output.read_text()).values() for name, one in table.items()}
    assert fitted > shipped
    assert value > 3 * error > 0  # Wrong hits fit worse.
    assert written["per_misfit"] == pytest.approx(value, rel=0.01)
    assert outliers_dropped(**written) < outliers_dropped()  # The simulation has no delta electrons to guard against.
