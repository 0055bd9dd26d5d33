"""o2flow.tracking.track_points."""

import numpy as np
import pytest

from o2flow.compute.backends import open_backend
from o2flow.configs.loader import load_detector
from o2flow.its import loose_points
from o2flow.simulation.table_scoring import score_plain_tracks
from o2flow.tracking import UserError, track_points

ALICE3 = load_detector("alice3")


def arrays(sample):
    points = np.concatenate([timeframe.points.points for timeframe in sample.timeframes])
    return {name: points[name] for name in ("x", "y", "z", "frame")} | {"timeframe": sample.truth["cluster_tf"]}


def score(sample, result):
    return score_plain_tracks(sample.truth, result.tracks, result.point_indices, result.vertices, min_pt=0.3)


@pytest.fixture(scope="module")
def small(simulated):
    sample = simulated(detector=ALICE3, events=15, timeframes=2)
    return sample, track_points(**arrays(sample), detector="alice3")


@pytest.mark.parametrize("name", ["alice3", "its3"])
def test_the_examples_are_tracked_well(simulated, name):
    sample = simulated(detector=load_detector(name), events=100, seed=31)

    figures = score(sample, track_points(**arrays(sample), detector=name))

    assert figures.long_particles > 700
    assert figures.efficiency > 0.95
    assert figures.fake_rate < 0.02
    assert figures.vertex_efficiency > 0.95
    assert 0.85 < figures.q2pt_pull_width < 1.25


def test_decoded_points_of_its2_are_tracked_well(pp, make_tracker):
    points = make_tracker(open_backend("cpu"), pp.conditions).space_points(pp.timeframes[0].clusters)

    figures = score(pp, track_points(points["x"], points["y"], points["z"], frame=points["frame"], detector="its2"))

    assert figures.efficiency > 0.98
    assert figures.fake_rate < 0.01


def test_tracks_have_their_particles_momenta_and_their_points_places(small):
    sample, result = small
    tracks, first = result.tracks[result.point_indices[:, 0] >= 0], result.point_indices[:, 0]
    first = first[first >= 0]
    true = {
        name: sample.truth[f"particle_{name}"][sample.truth["cluster_particle"][first]]
        for name in ("pt", "phi", "tgl", "charge")
    }

    assert np.median(np.abs(tracks["pt"] / true["pt"] - 1)) < 0.02
    assert np.median(np.abs(tracks["eta"] - np.arcsinh(true["tgl"]))) < 0.005
    assert np.percentile(np.abs(tracks["phi"] - true["phi"]), 90) < 0.03
    assert (tracks["charge"] == true["charge"]).mean() > 0.98
    assert (result.tracks["n_points"] == (result.point_indices >= 0).sum(axis=1)).all()
    for name, values in arrays(sample).items():
        assert tracks[name] == pytest.approx(values[first], abs=0.005)


def test_neither_order_nor_numbering_changes_the_tracks(small):
    sample, expected = small
    order = np.random.default_rng(0).permutation(len(sample.truth["cluster_tf"]))
    shuffled = {name: values[order].tolist() for name, values in arrays(sample).items()}
    shuffled["frame"] = np.array(shuffled["frame"]) - 2**60

    result = track_points(**shuffled, layer=sample.truth["cluster_layer"][order], detector="ALICE3", bz=20)

    result.tracks["frame"] += 2**60
    result.vertices["frame"] += 2**60
    assert result.tracks.tobytes() == expected.tracks.tobytes()
    assert result.vertices.tobytes() == expected.vertices.tobytes()
    assert (np.where(result.point_indices < 0, -1, order[result.point_indices]) == expected.point_indices).all()


def test_frames_may_have_gaps_in_their_numbers(small):
    columns = arrays(small[0])
    columns["frame"] = columns["frame"].astype(float) * 1e9

    result = track_points(**columns, detector="alice3")

    assert len(result.tracks) == pytest.approx(len(small[1].tracks), rel=0.01)
    assert (result.tracks["frame"] == columns["frame"][result.point_indices.max(axis=1)]).all()


def test_a_gpu_gives_the_same_tracks(small, gpu):
    result = track_points(**arrays(small[0]), detector="alice3", device=gpu)

    assert result.tracks.tobytes() == small[1].tracks.tobytes()


def test_each_setting_reaches_the_tracker(small):
    sample, usual = small

    def run(**settings):
        return track_points(**arrays(sample), detector="alice3", **settings)

    coarse, sync = np.full(len(sample.truth["cluster_tf"]), 0.01), run(mode="sync")
    for name in "sigma_rphi", "sigma_z":
        assert np.median(run(**{name: coarse}).tracks["chi2"]) < 0.9 * np.median(usual.tracks["chi2"])
    assert len(sync.tracks) < len(usual.tracks)
    assert run(keys={"ITSCATrackerParam.trackingMode": 0}).tracks.tobytes() == sync.tracks.tobytes()
    assert len(run(beam_type="PbPb").vertices) < len(usual.vertices)
    assert run(bz=-20).tracks["charge"].sum() == -usual.tracks["charge"].sum() != 0
    halved = run(keys={"fastMultConfig.cutRandomFraction": 0.5, "fastMultConfig.randomSeed": 1})
    for timeframe in 0, 1:
        assert 0 < (halved.tracks["timeframe"] == timeframe).sum() < (usual.tracks["timeframe"] == timeframe).sum()
    limit = {"ITSCATrackerParam.cellsPerClusterLimit": 0, "ITSCATrackerParam.fataliseUponFailure": False}
    assert "Too many cells" in run(keys=limit).warnings[0]
    assert "ITSVertexerParam.zCut" in run(keys={"ITSVertexerParam.zCut": 1}).warnings[0]
    assert "useDiamond is off" in run(keys={"ITSCATrackerParam.diamondPos[2]": 1}).warnings[0]


def test_without_a_field_tracks_have_no_momentum(simulated):
    sample = simulated(detector=ALICE3, events=5, bz=0)

    result = track_points(**arrays(sample), detector="alice3", bz=0)

    assert score(sample, result).hard_efficiency > 0.9
    assert np.isnan(result.tracks["pt"]).all()
    assert not result.tracks["charge"].any()


@pytest.mark.parametrize("x", [[], [0.5]])
def test_too_few_points_give_no_tracks(x):
    result = track_points(x, np.zeros(len(x)), x, detector="alice3")

    assert (len(result.tracks), len(result.vertices), result.point_indices.shape) == (0, 0, (0, 11))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": [0, np.nan]}, "point 1: y is NaN"),
        ({"z": [np.inf, np.inf]}, r"point 0: z is infinite \(1 more"),
        ({"z": np.ma.array([0, 0], mask=[0, 1])}, "point 1: z is masked"),
        ({"z": [0]}, "z has 1 values, but x has 2"),
        ({"z": [[0], [0]]}, "z must be a 1-D array of numbers"),
        ({"z": ["0", "0"]}, "z must be a 1-D array of numbers"),
        ({"z": None}, "z must be a 1-D array of numbers"),
        ({"z": [0, [0]]}, "z is no array"),
        ({"x": [0.5, 5]}, "point 1: its radius of 5 cm fits no layer of ALICE 3; the nearest is layer 3, at 3.75"),
        ({"x": [0, 1e300]}, r"point 0: its radius of 0 cm .*\(1 more"),
        ({"z": [0, -26]}, "point 1: its z of -26 cm is beyond layer 1"),
        ({"layer": [1, 2]}, "point 0: layer is 1, but its radius is that of layer 0"),
        ({"frame": [0, 0.5]}, "point 1: frame is 0.5"),
        ({"frame": [0, 1e17]}, "point 1: frame is 1e.17, which is too large"),
        ({"frame": [0, 2]}, "more than 2 frames"),
        ({"sigma_z": [0.001, 0]}, "point 1: sigma_z is 0"),
        ({"bz": np.nan}, "bz must be a number"),
        ({"device": "gpu"}, "one of cpu, cuda, hip"),
        ({"keys": {"ITSCATrackerParam.printMemory": True}}, "only for workflows"),
        ({"mode": "quick"}, "tracking mode quick"),
        ({"keys": {"ITSCATrackerParam.nThread": 2}}, "Did you mean ITSCATrackerParam.nThreads"),
    ],
)
def test_bad_input_is_refused_with_its_cause(monkeypatch, change, cause):
    monkeypatch.setattr(loose_points, "MAX_FRAMES", 2)

    with pytest.raises(UserError, match=cause):
        track_points(**{"x": [0.5, 1.2], "y": [0, 0], "z": [0, 0], "detector": "alice3"} | change)
