"""Detectors of plain cylinders."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.files.point_table import read_points
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.truth import read_truth
from o2flow.workflows.sim import main

ALICE3, ITS2 = load_detector("alice3"), load_detector()


def test_points_lie_on_their_cylinders_within_the_resolution():
    sample = simulate(SimulationOptions(detector=ALICE3, events=100))
    points, (x, y, z) = sample.timeframes[0].points.points, sample.timeframes[0].true_positions.T
    signal = sample.truth["cluster_particle"] >= 0
    across = (points["y"] * x - points["x"] * y) / np.hypot(x, y)

    assert sample.conditions.bz == 20
    assert (np.diff(points["frame"]) >= 0).all()
    assert (~signal).sum() == pytest.approx(41 * 36.5e4 / (26.88e-4 * 29.24e-4) * 1e-8, rel=0.05)  # 41 frames, 36.5 m²
    for number, layer in enumerate(ALICE3.layers):
        here = points["layer"] == number
        assert np.hypot(points["x"], points["y"])[here] == pytest.approx(layer.radius, rel=1e-6)
        assert np.abs(points["z"][here]).max() <= layer.half_length
        assert across[here & signal].std() == pytest.approx(layer.resolution_y, rel=0.15)
        assert (points["z"] - z)[here & signal].std() == pytest.approx(layer.resolution_z, rel=0.15)


@pytest.mark.filterwarnings("error")
def test_without_material_and_field_particles_fly_straight():
    def empty(material):
        return replace(material, x_over_x0=0, areal_density=0)

    detector = replace(ALICE3, beam_pipe=empty(ALICE3.beam_pipe), layers=tuple(map(empty, ALICE3.layers)))
    sample = simulate(SimulationOptions(detector=detector, events=5, bz=0, noise=0))
    truth, (x, y, _) = sample.truth, sample.timeframes[0].true_positions.T
    x0, y0, phi = (truth[f"particle_{name}"][truth["cluster_particle"]] for name in ("x", "y", "phi"))

    assert np.abs((y - y0) * np.cos(phi) - (x - x0) * np.sin(phi)).max() < 1e-4


def test_the_table_holds_the_sample(tmp_path):
    arguments = ["--output-dir", str(tmp_path), "--detector", "ALICE3", "--events", "3", "--timeframes", "2"]
    assert CliRunner().invoke(main, arguments).exit_code == 0

    expected = simulate(SimulationOptions(detector=ALICE3, events=3, timeframes=2))
    points = np.concatenate([timeframe.points.points for timeframe in expected.timeframes])
    columns = read_points(tmp_path / "points.csv").columns
    assert sorted(path.name for path in tmp_path.iterdir()) == ["points.csv", "points.csv.provenance.json", "truth.npz"]
    np.testing.assert_equal(read_truth(tmp_path / "truth.npz"), expected.truth)
    np.testing.assert_equal(columns["timeframe"], expected.truth["cluster_tf"])
    for name in "frame", "layer", "x", "y", "z":
        np.testing.assert_equal(columns[name].astype(points[name].dtype), points[name])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dead_chips": 0.02}, "need chips"),
        ({"misalignment": 20}, "need chips"),
        ({"beam_x": 0.47}, "inside the beam pipe"),
        ({"timeframes": 5000}, "the limit is 50 million"),
        ({"detector": replace(ITS2, layers=(replace(ITS2.layers[0], chips=100), *ITS2.layers[1:]))}, "staves of 9"),
    ],
)
def test_what_a_detector_cannot_have_is_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        simulate(SimulationOptions(**{"detector": ALICE3} | options))


def test_only_a_sample_of_the_same_kind_is_replaced(tmp_path):
    points, clusters = SimulationOptions(detector=ALICE3, events=1), SimulationOptions(events=1)
    for name, options in ("points", points), ("points", points), ("clusters", clusters):
        write_sample(tmp_path / name, options)
    (tmp_path / "points.csv").write_text("real data")

    for name, options, cause in (
        ("points", clusters, "of points"),
        ("clusters", points, "of clusters"),
        (".", points, "exists"),
    ):
        with pytest.raises(UserError, match=cause):
            write_sample(tmp_path / name, options)
