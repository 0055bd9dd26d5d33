"""The drift and the correction that the keys, the options and the conditions give."""

import logging

import numpy as np
import pytest
import tpc_calibrations as write

from o2flow.compute.slices import RefusedTimeframeError
from o2flow.devices.tpc.tracking_conditions import Standalone, TrackingConditionsSource
from o2flow.errors import UserError
from o2flow.messages.headers import Timing
from o2flow.tpc.files.drift_files import write_drift
from o2flow.tpc.files.shift_table import MAPS, write_correction
from o2flow.tpc.tracking import correction_settings as paths
from o2flow.tpc.tracking.correction import CorrectionMap, side_of
from o2flow.tpc.tracking.correction_grid import TOLERANCE
from o2flow.tpc.tracking.drift import TIME_BIN_US, Drift
from o2flow.track.field_object import FIELD

START = 1_700_000_000_000
NOW = Timing(1, 0, 0, START + 1000)
RNG = np.random.default_rng(5)
SECTOR, ROW, LENGTH = RNG.integers(36, size=4000), RNG.integers(152, size=4000), RNG.uniform(0, 255, 4000)
Y = RNG.uniform(-1, 1, 4000) * write.HALF_WIDTH[ROW]
SIDE = side_of(SECTOR)
CUBIC = write.cubic_shifts(SECTOR, ROW, SIDE * Y, LENGTH).T * [abs(SIDE), SIDE, -SIDE]


def source(folder, options=None, **keys):
    key_values = {key if "." in key else f"TPCCorrMap.{key}": str(value) for key, value in keys.items()}
    return TrackingConditionsSource(Standalone(f"file://{folder}", options, key_values, needs_field=False))


def bins(microseconds):
    return (microseconds + 0.195) / TIME_BIN_US


def assert_is_cubic_times(correction, factor):
    misses = correction.at(SECTOR, ROW, Y, LENGTH) - factor * CUBIC
    assert np.sqrt((misses**2).sum(axis=0).mean()) < TOLERANCE * max(factor, 1)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    write.write_splines(folder, paths.MAP_PATH, 1.0, luminosity=4e5, currents=2.0)
    write.write_splines(folder, paths.REFERENCE_PATH, 0.25)
    write.write_splines(folder, paths.DERIVATIVE_PATH, 0.5, luminosity=1e5, currents=0.5)
    write.write_scaler(folder, START, np.arange(3000) / 1000, np.full(3000, 4.0))
    write.write_episodes(folder, [START + 5000, START + 5020])
    return folder


def test_the_defaults_are_named_in_the_log(tmp_path, caplog):
    FIELD.write(tmp_path, [(-5.0,)])
    with caplog.at_level(logging.INFO, "o2flow"):
        conditions = (given := TrackingConditionsSource(Standalone(f"file://{tmp_path}"))).at()
        assert given.at(NOW) is conditions
    assert (conditions.field.form, conditions.field.central) == ("uniform", -5)
    assert (conditions.drift, conditions.correction) == (Drift(), None)
    assert caplog.text.count("2.58 cm/µs (the default), and its time offset 8.28 time bins (the default)") == 1
    assert caplog.text.count("not corrected: the conditions have no map") == 1


def test_the_field_is_the_solenoids_unless_it_is_called_uniform(tmp_path):
    for is_uniform, form, central in (False, "solenoid", 2.0454), (True, "uniform", 2):
        write.write_members(tmp_path, FIELD, 1, {"float mL3Current": 12_000, "bool mUniformField": is_uniform})
        field = TrackingConditionsSource(Standalone(None, field_file=FIELD.file_in(tmp_path))).at().field
        assert (field.form, field.central) == (form, pytest.approx(central))


@pytest.mark.parametrize(
    ("tgl", "laser", "keys", "velocity", "offset"),
    [
        ((2.6, 1.01, 10, (1.5, -0.1)), None, {}, 2.626, bins(1.4)),
        ((2.6, 1.01), None, {}, 2.626, bins(0)),
        ((2.6,), ((1.02, 1.04), 2.5), {}, 2.5 / 1.03, bins(1)),
        ((2.6,), ((1.02, 0), 2.5), {}, 2.5 / 1.02, bins(1)),
        ((2.6,), ((0, 1.3), 2.5), {}, 2.6, bins(0)),
        ((2.6, 1, 20), ((1.02, 1.04), 2.5), {}, 2.6, bins(0)),
        (None, ((1.02, 1.04),), {}, 2.58 / 1.03, bins(0)),
        ((2.6, 1, 10, (2, 0)), ((1, 1), 2.5), {"TPCGasParam.DriftV": 2.7}, 2.7, bins(2)),
        ((2.6,), None, {"TPCDetParam.DriftTimeOffset": 5}, 2.6, 5 + bins(0)),
        (None, None, {"TPCEleParam.PeakingTime": 0.26}, 2.58, 8.28 + 0.1 / TIME_BIN_US),
    ],
)
def test_a_key_wins_and_else_the_later_valid_object(tmp_path, tgl, laser, keys, velocity, offset):
    if tgl:
        write.write_tgl(tmp_path, *tgl)
    if laser:
        write.write_laser(tmp_path, *laser)
    drift = source(tmp_path, **keys).drift_at(NOW)
    assert (drift.velocity, drift.offset) == pytest.approx((velocity, offset), rel=1e-6)


def test_a_written_drift_comes_back_and_an_implausible_one_is_refused(tmp_path):
    write_drift(tmp_path, Drift(2.65, 11.5))
    drift = source(tmp_path).drift_at(NOW)
    assert (drift.velocity, drift.offset) == pytest.approx((2.65, 11.5), rel=1e-6)
    for arguments, what in ((26.0,), "velocity"), ((2.6, np.nan), "velocity"), ((2.6, 1, 1, (90, 0)), "offset"):
        write.write_tgl(tmp_path, *arguments)
        with pytest.raises(UserError, match=f"by TPC/Calib/VDriftTgl, the .*{what} must .* TPCGasParam.DriftV"):
            source(tmp_path).drift_at(NOW)
    assert source(tmp_path, **{"TPCDetParam.DriftTimeOffset": 0}).drift_at(NOW).velocity == pytest.approx(2.6)
    for key, value in ("TPCGasParam.DriftV", 0.0258), ("TPCDetParam.TPClength", 249), ("TPCGasParam.DriftVV", 2.6):
        with pytest.raises(UserError, match=key):
            source(tmp_path, **{key: value})


@pytest.mark.parametrize(
    ("lumi_type", "mode", "keys", "factor"),
    [
        (0, 0, {}, 1),
        (0, 4, {}, 0.25),
        (1, 0, {"lumiInst": 1e5, "lumiInstFactor": 2}, 0.25 + 0.5 * 0.75),
        (1, 1, {"lumiInst": 3e5, "lumiMean": 2e5, "lumiMeanRef": 4e5}, 1 + 0.25 * 0.5),
        (2, 1, {}, 1 + ((0.8995 + 4) / 2 - 2) / 0.5 * 0.5),
    ],
)
def test_splines_are_followed_and_scaled(maps, lumi_type, mode, keys, factor):
    given = source(maps, {"lumi-type": lumi_type, "corrmap-lumi-mode": mode}, **keys)
    assert_is_cubic_times(correction := given.correction_at(NOW), factor)
    assert given.correction_at(NOW) is correction


def test_a_new_rate_changes_only_the_scale(maps, tmp_path):
    for path in paths.MAP_PATH, paths.DERIVATIVE_PATH, paths.SCALER_PATH:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).symlink_to(maps / path)
    write.write_weights(tmp_path, -100, 50, [0, 0, 3])
    write.write_parameters(tmp_path, lumiMean=1, lumiMeanRef=9)
    given = source(tmp_path, {"lumi-type": 2, "corrmap-lumi-mode": 1}, lumiMeanRef=2)
    first, second = given.correction_at(NOW), given.correction_at(NOW._replace(creation=START + 2000))
    weighted = np.average(np.arange(950, 1000), weights=np.arange(50)) / 1000
    assert (first.scale, second.scale) == pytest.approx([((weighted + later + 4) / 2 - 1) / 2 for later in (0, 1)])
    assert second.nodes is first.nodes
    assert second.uploads is first.uploads
    for timing, cause in (NOW._replace(creation=START + 10**7), "none near"), (Timing(1), "has no time"):
        with pytest.raises(UserError, match=cause):
            given.correction_at(timing)


def test_an_m_shape_refuses_only_its_own_timeframes(maps):
    given = source(maps, {"enable-M-shape-correction": True})
    assert given.correction_at(NOW._replace(creation=START + 4940))
    with pytest.raises(RefusedTimeframeError, match="M-shaped distortion at this time"):
        given.correction_at(NOW._replace(creation=START + 4960))


def test_a_map_that_shifts_nothing_is_none_whatever_its_scaling(tmp_path):
    write.write_splines(tmp_path, paths.MAP_PATH, 0.0)
    write.write_splines(tmp_path, paths.DERIVATIVE_PATH, is_on=False)
    for mode in range(3):
        assert source(tmp_path, {"lumi-type": 1, "corrmap-lumi-mode": mode}).correction_at(NOW) is None


def test_what_cannot_be_applied_is_refused_with_a_way_out(maps, tmp_path):
    def assert_refused(cause, folder=tmp_path, lumi_type=0, mode=0, **keys):
        with pytest.raises(UserError, match=f"cannot be corrected: .*{cause}.*--tpc-shifts.*--corrmap-lumi-mode 3"):
            source(folder, {"lumi-type": lumi_type, "corrmap-lumi-mode": mode}, **keys).correction_at(NOW)

    assert_refused("needs the key TPCCorrMap.lumiInst", maps, lumi_type=1)
    assert_refused("shifts of over 100 cm", maps, lumi_type=1, lumiInst=1e9)
    assert_refused("but not TPC/Calib/CorrectionMapMCV2", maps, mode=2)
    write.write_splines(tmp_path, paths.REFERENCE_PATH, 0.5)
    assert_refused("have TPC/Calib/CorrectionMapRefV2, but not TPC/Calib/CorrectionMapV2")
    write.write_splines(tmp_path, paths.MAP_PATH, luminosity=2.0)
    assert_refused("but not TPC/Calib/CorrectionMapDerivativeV2", lumi_type=1, mode=1)
    assert_refused("at which luminosity it holds", lumi_type=1, lumiInst=1e5)
    assert_refused("TPC/Calib/Scaler is absent", lumi_type=2)
    for fault, cause in ({"factor": np.nan}, "not finite"), ({"rows": 159}, "159 rows"), ({"version": 4}, "version 4"):
        write.write_splines(tmp_path, paths.MAP_PATH, **fault)
        assert_refused(cause)
    MAPS[paths.MAP_PATH].file_in(tmp_path).write_bytes(b"no ROOT file" * 20)
    assert_refused("CorrectionMapV2")

    assert source(tmp_path, {"corrmap-lumi-mode": 3}).correction_at(NOW) is None
    assert source(tmp_path, lumiMean=-1).correction_at(NOW) is None
    (table := tmp_path / "shifts.csv").write_text("dx,dy,dz\n1,2,3\n")
    assert source(tmp_path, {"tpc-shifts": table}).correction_at(NOW).at(7, 9, 1.0, 30).tolist() == [1, 2, 3]
    with pytest.raises(UserError, match="switches the correction off"):
        source(tmp_path, {"tpc-shifts": table}, lumiMean=-1)


def test_a_written_map_comes_back(tmp_path):
    written = CorrectionMap.from_arrays(*RNG.normal(size=(3, 36, 152, 3, 2)))
    write_correction(tmp_path, written)
    np.testing.assert_allclose(source(tmp_path).correction_at(NOW).nodes, written.nodes, atol=2e-5)
