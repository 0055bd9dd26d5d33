"""Many clusters that give almost no tracks are an error, unless they are no collisions' or keys have asked for that."""

import numpy as np
import pytest
from its_faults import only, other_geometry
from its_runs import MASK, TRACKER, run, simulated

from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.records import MeanVertex
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.tracking import track_points

PP = {"events": 40, "seed": 71}


@pytest.mark.parametrize("keys", [{}, {"mode": "sync"}, {TRACKER + "maxFramesPerSlice": 3}, {TRACKER + "minPt": 2}])
def test_another_geometry_is_an_error_that_names_it(backend, keys):
    sample = simulated(**PP)
    with pytest.raises(UserError, match=r"clusters of about \d+ particles give only \d+ tracks.*geometry.*field.*beam"):
        run(sample, keys, backend=backend, chips=other_geometry(sample))


def test_a_key_accepts_that():
    sample = simulated(**PP)
    assert len(run(sample, {TRACKER + "minTracksPerParticle": 0}, chips=other_geometry(sample))[0].tracks) < 50


def test_a_wrong_mean_vertex_that_must_be_used_is_an_error():
    keys = {"mode": "sync", TRACKER + "overrideBeamEstimation": 1}
    with pytest.raises(UserError, match="the beam is not at the conditions' mean vertex"):
        run(simulated(**PP), keys, mean_vertex=MeanVertex(0.9, 0, 0, 0.01, 0.01, 5))


@pytest.mark.parametrize(("live", "named"), [((0, 1, 2), "0, 1, 2"), ((2, 5, 6), "2, 5, 6")])
def test_too_few_layers_are_an_error_that_names_them(live, named):
    sample = simulated(**PP)
    with pytest.raises(UserError, match=f"only layers {named} have any, and a track needs 4"):
        run(sample, {}, only(sample, np.isin(sample.truth["cluster_layer"], live)))


def test_keys_that_leave_almost_no_track_are_obeyed_and_named():
    result, report = run(simulated(**PP), {TRACKER + "maxChi2NDF": 0.05})
    usual = len(run(simulated(**PP), {})[0].tracks)
    assert len(result.tracks) < 0.05 * usual
    assert report.warnings()[0].endswith(f"since the keys cut so hard; without them there are {usual}")


def test_masked_frames_are_not_expected_to_give_tracks():
    result, report = run(simulated(**PP), {MASK + "cutRandomFraction": 1})
    assert (len(result.tracks), report.warnings()) == (0, [])


@pytest.mark.parametrize("mode", ["sync", "async", "cosmics"])
@pytest.mark.parametrize(
    "options", [{"events": 0, "frames": 100, "noise": 5e-8}, {"beam_type": "cosmics", "events": 2000}]
)
def test_noise_and_cosmic_rays_pass(options, mode):
    sample = simulated(seed=72, **options)
    assert len(sample.timeframes[0].clusters.compact) > 10_000
    assert run(sample, {"mode": mode})[1].warnings() == []


def test_noise_of_unknown_size_passes():
    rng, radii = np.random.default_rng(5), np.array([1.9, 2.52, 3.15, 19.595, 24.533, 34.359, 39.314])
    lengths = np.array([13, 13, 13, 42, 42, 73, 73])
    layer = rng.choice(7, 50_000, p=radii * lengths / (radii @ lengths))
    place, z = (
        radii[layer] * np.exp(2j * np.pi * rng.random(len(layer))),
        rng.uniform(-1, 1, len(layer)) * lengths[layer],
    )
    result = track_points(place.real, place.imag, z, frame=rng.integers(100, size=len(z)), detector="its3")
    assert (len(result.tracks), result.warnings) == (0, ())


def test_small_timeframes_are_judged_together():
    points = simulate(SimulationOptions(events=40, seed=73, detector=load_detector("its3"))).timeframes[0].points.points
    turned = (points["x"] + 1j * points["y"]) * np.exp(1j * points["layer"] ** 2)
    small = np.bincount(points["frame"])[points["frame"]] < 700
    columns = turned.real[small], turned.imag[small], points["z"][small]
    with pytest.raises(UserError, match="give only"):
        track_points(*columns, timeframe=points["frame"][small], detector="its3")
