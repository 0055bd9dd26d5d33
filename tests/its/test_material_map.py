"""corrType=MAP, with the shipped map and with users' own."""

from dataclasses import replace

import numpy as np
import pytest
from its_runs import TRACKER, run, settings_of, simulated

from o2flow.compute.cpu import CpuBackend
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.tracker import Tracker
from o2flow.simulation.scoring import score_tracks

PP = {"events": 100, "seed": 41}
LOOSE = {TRACKER + "maxChi2NDF": 1e9, TRACKER + "maxChi2ClusterAttachment": 1e9}
SOUND = {
    "r_edges": [0, 60],
    "z_edges": [-80, 0, 80],
    "phi_edges": [0, np.pi, 2 * np.pi],
    "inv_x0": np.full((1, 2, 2), 0.002),
    "density": np.full((1, 2, 2), 0.04),
}


def tracker_with(path):
    detector = replace(load_detector(), material_map=path)
    tracker = Tracker(CpuBackend(), settings_of(LOOSE | {TRACKER + "corrType": "MAP"}, detector=detector))
    tracker.set_conditions(simulated(**PP).conditions)
    return tracker


def test_the_shipped_map_gives_honest_errors_of_its_own():
    sample = simulated(**PP)
    table, mapped = (run(sample, {TRACKER + "useFastMaterial": fast})[0] for fast in (1, 0))
    errors = [np.sort(result.tracks["inner"]["cov"][:, 14])[:1000] for result in (table, mapped)]
    assert 0.002 < np.median(np.abs(errors[1] / errors[0] - 1)) < 0.5
    assert 0.85 < score_tracks(sample.truth, [mapped]).q2pt_pull_width < 1.3


def test_a_track_sees_the_material_where_it_passes(tmp_path):
    only_forward_and_up = np.array([[[0, 0], [1, 0]]])
    np.savez(
        tmp_path / "map.npz", **SOUND | {name: SOUND[name] * only_forward_and_up for name in ("inv_x0", "density")}
    )

    tracks = tracker_with(tmp_path / "map.npz").run(simulated(**PP).timeframes[0].clusters)[0].tracks

    for side in 1, -1:
        for half in 1, -1:
            there = [
                (side * tracks[end]["z"] > 1) & (half * np.sin(tracks[end]["alpha"]) > 0.3)
                for end in ("inner", "outer")
            ]
            chosen = tracks[there[0] & there[1]]
            loss = np.median(chosen["outer"]["q2pt"] / chosen["inner"]["q2pt"]) - 1
            assert (loss > 0.002) == (side == half == 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"density": None}, "density"),
        ({"inv_x0": np.ones((1, 2, 3)), "density": np.ones((1, 2, 3))}, "one value for each cell"),
        ({"inv_x0": np.ones((1, 2, 2, 5)), "density": np.ones((1, 2, 2, 5))}, "one value for each cell"),
        ({"density": -SOUND["density"]}, "not negative"),
        ({"inv_x0": SOUND["inv_x0"] * np.nan}, "finite"),
        ({"phi_edges": [0, 1, 2 * np.pi]}, "equal steps"),
        ({"phi_edges": [0], "inv_x0": np.ones((1, 2, 0)), "density": np.ones((1, 2, 0))}, "at least 2 numbers"),
        ({"r_edges": [[0, 1], [59, 60]]}, "at least 2 numbers"),
        ({"z_edges": [80, 0, -80]}, "must rise"),
        ({"z_edges": [0, np.nan, 80]}, "must rise"),
        ({"z_edges": [-0.2, 0, 0.2]}, "span at least 1 cm"),
        ({"r_edges": [0, 0.6]}, "must cover the layers"),
        ({"o2flow_format": "material-map 2"}, "version 2"),
    ],
)
def test_a_damaged_map_is_refused_with_its_cause(tmp_path, changes, cause):
    np.savez(tmp_path / "map.npz", **{name: value for name, value in (SOUND | changes).items() if value is not None})
    with pytest.raises(UserError, match=rf"map\.npz: .*{cause}"):
        tracker_with(tmp_path / "map.npz")


def test_a_cut_map_is_named(tmp_path):
    (tmp_path / "map.npz").write_bytes(load_detector().material_map.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"map\.npz: it is not a complete"):
        tracker_with(tmp_path / "map.npz")


def test_a_detector_without_a_map_cannot_use_one():
    with pytest.raises(UserError, match="has none"):
        settings_of({TRACKER + "useMatCorrTGeo": 1}, detector=load_detector("alice3"))
