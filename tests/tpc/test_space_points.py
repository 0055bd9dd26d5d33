"""From pad and time to a place, in the kernel and in the Python call."""

from dataclasses import replace

import numpy as np
import pytest

from o2flow.api.tpc_clusters import as_columns
from o2flow.api.tpc_points import TpcLocator
from o2flow.compute.backends import open_backend
from o2flow.errors import UserError
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.codec.conditions import UNKNOWN_CONDITIONS
from o2flow.tpc.files.drift_files import write_drift
from o2flow.tpc.geometry import PAD_WIDTH, PADS, ROW_X, ROWS
from o2flow.tpc.tracking.correction import CorrectionMap, side_of
from o2flow.tpc.tracking.drift import Drift
from o2flow.tpc.tracking.space_points import space_points


def clusters_at(rows, pads, times):
    native = NativeClusters.with_counts(np.bincount(rows, minlength=ROWS), UNKNOWN_CONDITIONS)
    native.clusters[:] = 0
    native.clusters["padPacked"], native.clusters["timeFlagsPacked"] = 64 * pads, (64 * times).astype(int) | 5 << 24
    return native


def test_the_kernel_follows_the_formulas_and_the_scaled_map(backend):
    rng, drift = np.random.default_rng(3), Drift(2.6, 5.0)
    sector, row = np.divmod(rows := np.sort([0, ROWS - 1, *rng.integers(ROWS, size=3000)]), 152)
    pads, times = rng.integers(64 * (PADS[row] + 9)) / 64, rng.integers(64 * 700, size=len(rows)) / 64
    native, collisions = clusters_at(rows, pads, times), rng.uniform(0, 100, len(rows)).astype(np.float32)
    side, length = side_of(sector), (times - 5 - collisions) * drift.cm_per_bin
    measured = np.array([ROW_X[row], side * (pads - (PADS[row] - 1) / 2) * PAD_WIDTH[row], side * (250 - length)])
    nodes, change = (CorrectionMap.from_arrays(*rng.normal(size=(3, 36, 152, 3, 4))).nodes for _ in range(2))
    scaled = CorrectionMap(nodes, change, 0.5)
    for correction in None, CorrectionMap(nodes), scaled, replace(scaled, scale=-2.0):
        points = space_points(backend, native, drift, correction, collisions, is_global=False)
        expected = measured + (correction.at(sector, row, measured[1], length) if correction else 0)
        np.testing.assert_allclose([points[name] for name in "xyz"], expected, atol=2e-4)
        np.testing.assert_array_equal(points["rows"], rows)
    on_cpu = space_points(open_backend("cpu", threads=1), native, drift, correction, collisions, is_global=False)
    assert all(points[name].tobytes() == on_cpu[name].tobytes() for name in on_cpu)


def test_the_map_takes_any_drift_length(backend):
    correction = CorrectionMap.from_function(lambda sector, row, y, length: (length / 100, 0, 0), 2, 2)
    native, times = clusters_at(np.array([ROWS - 1] * 3), np.full(3, 1023), np.zeros(3)), [np.nan, np.inf, -np.inf]
    points = space_points(backend, native, Drift(), correction, np.float32(times), is_global=False)
    np.testing.assert_allclose(points["x"] - ROW_X[-1], [0, 0, 2.6], atol=1e-4)


def test_the_call_gives_global_points_with_the_conditions(tmp_path):
    write_drift(tmp_path, Drift(2.5, 10.0))
    (shifts := tmp_path / "shifts.csv").write_text("dx,dy,dz\n1,0,-2\n")
    clusters = as_columns(clusters_at(np.array([4 * 152, 22 * 152]), np.array([32.5, 42.5]), np.array([110, 310])))
    locator, per_bin = TpcLocator(tmp_path, shifts=shifts), 2.5 * 0.199606
    points = locator.locate(clusters, 100)
    expected = [[0, 4.16], [86.225, 86.225], [248, -252 + 200 * per_bin]]
    np.testing.assert_allclose([points.x, points.y, points.z], expected, atol=1e-3)
    assert (points.sector.tolist(), points.row.tolist()) == ([4, 22], [0, 0])
    chosen = locator.locate(clusters, [300, 0, 100], indices=[1, 0, 1], frame="sector")
    np.testing.assert_allclose(chosen.z, [-252, 248 - 100 * per_bin, points.z[1]], atol=1e-3)
    np.testing.assert_allclose(chosen.y, [-4.16, 0, -4.16], atol=1e-3)
    assert len(locator.locate(clusters, indices=[]).x) == 0
    for arguments, cause in (
        ({"indices": [2]}, "must be below 2"),
        ({"indices": [-1]}, "indices"),
        ({"collision_time": [1, 2, 3]}, "must have 2 values"),
        ({"collision_time": np.nan}, "collision_time"),
        ({"frame": "local"}, "'global' or 'sector'"),
    ):
        with pytest.raises(UserError, match=cause):
            locator.locate(clusters, **arguments)


def test_the_call_accounts_for_its_arguments(tmp_path):
    for arguments, cause in (
        ({"conditions": tmp_path / "absent"}, "no folder"),
        ({"lumi_mode": 5}, "lumi_mode must be one of 0, 1, 2, 3, 4"),
        ({"keys": {"DriftV": 2.6}}, "DriftV says nothing of the drift"),
    ):
        with pytest.raises(UserError, match=cause):
            TpcLocator(**arguments)
    with pytest.warns(UserWarning, match="TPCGasParam.DiffT has no effect"):
        TpcLocator(tmp_path, keys={"TPCGasParam.DiffT": 0.02})
